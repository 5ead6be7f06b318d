"""The Celery application that `celery --app` loads."""

from reach_project import database

database.check()

from reach_project.worker import app  # noqa: E402

__all__ = ["app"]
