"""The commands that run the gateway, whole or in parts."""

from typing import Annotated

import typer

from reach_project.cli.installation import require_local
from reach_project.cli.terminal import print_status

app = typer.Typer()

HOST = "127.0.0.1"
PORT = 8710
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]
Workers = Annotated[int, typer.Option(min=1, help="How many web processes to run.")]


@app.command()
def demo(port: Port = PORT) -> None:
    """Run the gateway with a sample company to call."""
    from reach_project.server.demo.tour import run

    run(HOST, port)


@app.command()
def serve(host: Host = HOST, port: Port = PORT, workers: Workers = 1) -> None:
    """Migrate, then run everything until Ctrl-C.

    That includes a private Postgres and Redis, unless DATABASE_URL and REDIS_URL are set.
    """
    from reach_project.server import supervisor

    with supervisor.serving(host, port, workers) as children:
        supervisor.print_ready_message()
        supervisor.supervise(children)


@app.command()
def migrate() -> None:
    """Create the database's tables, or bring them up to date."""
    from reach_project import database
    from reach_project.server.embedded.ownership import run_for_command

    require_local()
    with run_for_command():
        database.migrate()
    print_status("The database is up to date.")


@app.command()
def web(host: Host = HOST, port: Port = PORT, workers: Workers = 1) -> None:
    """Run only the web server."""
    from reach_project import database
    from reach_project.server import processes

    processes.check_proxies()
    processes.require_free_port(host, port)
    database.check()
    processes.check_services()
    database.hold_calls_if_restored()
    processes.set_default_public_url(host, port)
    processes.exec_command(processes.web_command(host, port, workers, processes.LAME_DUCK_S))


@app.command()
def worker() -> None:
    """Run only the Celery worker and its scheduler."""
    from reach_project import database
    from reach_project.server import processes

    database.check()
    processes.check_services()
    processes.exec_command(processes.worker_command())
