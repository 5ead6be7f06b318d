"""The ASGI application that uvicorn loads."""

from django.core.asgi import get_asgi_application

from reach_project.database import use_settings

use_settings()
console = get_asgi_application()

from api.asgi import FastPath  # noqa: E402
from console.request_limits import RequestLimits  # noqa: E402
from console.submissions import finishing_posts  # noqa: E402

application = FastPath(RequestLimits(finishing_posts(console)))
