"""Using a connector in the test's own process, whose environment the test can change."""

import asyncio
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from connectors.base import Outbound
from connectors.files import Files
from connectors.http import HttpConnector, client
from connectors.http.operations import HttpOperation
from connectors.http.specs import HttpConfig
from tests.harness.servers import certificate


def run(work):
    async def then_close():
        try:
            return await work
        finally:
            await client.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, then_close()).result()


def call(url, method="GET", **keys):
    connector = HttpConnector(
        HttpConfig(base_url=url, **keys), lambda one: f"value-of-{one.secret}"
    )
    outbound = Outbound("id", {}, method != "GET", 5, Files())
    return run(connector.send(HttpOperation(endpoint="/things", method=method), outbound))


@contextmanager
def tls_server(folder, status=204, **headers):
    """Yields its URL and the headers of its requests. `certificate()` is its own authority."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.headers)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    (folder / "server.pem").write_text("".join(certificate()))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "server.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://localhost:{server.server_port}", requests
        server.shutdown()
