"""The proxies of a production deployment: nginx and PgBouncer."""

import signal
from pathlib import Path
from urllib.parse import quote

from reach_project import home
from reach_project.server.embedded.services import _access
from tests.harness.requirements import require_program
from tests.harness.servers import Listening, write_certificate

SHIPPED = Path(__file__).parents[2] / "deploy" / "nginx.conf"
NGINX_MAIN = """
daemon off; pid nginx.pid; events {}
http {
  access_log off; include reach.conf;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
  uwsgi_temp_path t; scgi_temp_path t;
}
"""
POOLER = """
[databases]
reach = host={postgres} port=5432 user=reach
[pgbouncer]
unix_socket_dir = {own}
auth_type = any
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
"""


class Nginx(Listening):
    """Runs the shipped configuration, with only its ports changed."""

    name = "nginx"
    gateway_ports = ()

    def config(self):
        config = SHIPPED.read_text()
        for usual, port in zip((8443, 8711, 8712), (self.port, *self.gateway_ports), strict=True):
            config = config.replace(f":{usual}", f":{port}")
        return config

    def launch(self, lock):
        (self.home / "reach.conf").write_text(self.config())
        (self.home / "nginx.conf").write_text(NGINX_MAIN)
        write_certificate(home.make_private(self.home / "reach"))
        return self.run(
            require_program("nginx"), "-e", "stderr", "-p", self.home, "-c", "nginx.conf"
        )


class PlainNginx(Nginx):
    """Adds TLS to another server, with nginx's default limits, such as 1 MiB for a body."""

    def __init__(self, folder, upstream_url):
        super().__init__(folder)
        self.upstream_url = upstream_url

    def config(self):
        return f"""server {{
            listen 127.0.0.1:{self.port} ssl;
            ssl_certificate reach/server.crt; ssl_certificate_key reach/server.key;
            client_body_buffer_size 1m;
            location / {{ proxy_pass {self.upstream_url}; }}
        }}"""


class PgBouncer(Listening):
    """Runs in transaction mode, and rotates the server sessions that a client gets."""

    name = "pgbouncer"
    stop_signal = signal.SIGKILL

    def __init__(self, installation, folder):
        super().__init__(folder)
        self.postgres = home.postgres_socket_folder(installation.home)
        self.own = home.make_private(folder / "pool")
        self.url = f"postgresql://reach@{quote(str(self.own), safe='')}:6432/reach"

    def launch(self, lock):
        # PgBouncer refuses to run as root, as Postgres does.
        with _access(self.postgres, self.own) as ([postgres, own], options):
            (self.own / "ini").write_text(POOLER.format(postgres=postgres, own=own))
            return self.run(require_program("pgbouncer"), f"{own}/ini", **options)

    def is_ready(self):
        return (self.own / ".s.PGSQL.6432").exists()
