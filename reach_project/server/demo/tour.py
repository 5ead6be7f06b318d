"""`reach demo`, which starts the gateway and the sample shop, and prints calls to try."""

import json
import os
import secrets
import shlex
import socket
import sys
from pathlib import Path
from typing import NoReturn

from reach_project import home
from reach_project.server import supervisor
from reach_project.server.demo.shop import start_shop
from runtime.errors import ConfigError

MARKER = "demo"
THINGS_TO_TRY = [
    ("A read, which succeeds", "warehouse.query_stock", {"sku": "SKU-10086"}),
    (
        "A call that the rules deny",
        "order.create_order",
        {"sku": "SKU-10086", "quantity": 1, "email": "kim@example.com"},
    ),
    (
        "A refund, which waits until you approve it in the console",
        "order.refund",
        {"order_id": "ORD-1001", "amount": 640},
    ),
]


def run(host: str, port: int) -> NoReturn:
    folder = _claim_folder()
    ignored = [name for name in ("DATABASE_URL", "REDIS_URL") if os.environ.pop(name, None)]
    if ignored:
        print(f"The demo uses its own data, and ignores {' and '.join(ignored)}.", file=sys.stderr)
    token = secrets.token_urlsafe()
    os.environ.update(REACH_HOME=str(folder), DEMO_SHOP_TOKEN=token)
    with supervisor.serving(host, port) as children:
        from reach_project.server.demo import sample_data  # This needs Django to be set up.

        listener = _listen(sample_data.shop_port())
        start_shop(listener, token)
        sample_data.load(listener.getsockname()[1])
        lines = _welcome(sample_data.USER, sample_data.password(), sample_data.new_key())
        lines += _connecting(sample_data.EMPLOYEE)
        lines += ["", "To use other `reach` commands on this demo:"]
        lines += [f"  export REACH_HOME={shlex.quote(str(folder))}"]
        lines += [f"  unset {name}" for name in ignored]
        supervisor.print_ready_message(*lines)
        supervisor.supervise(children)


def _claim_folder() -> Path:
    named = os.environ.get("REACH_HOME")
    folder = home.make_private(home.folder() if named else home.default_folder("agent-reach-demo"))
    if any(folder.iterdir()) and not (folder / MARKER).exists():
        raise ConfigError(
            f"{folder} holds something other than a demo, so no sample data goes into it. "
            "Unset REACH_HOME, or point it at a new folder."
        )
    (folder / MARKER).touch()
    return folder


def _listen(usual_port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", usual_port))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def _welcome(user: str, password: str, key: str) -> list[str]:
    lines = [f"  User:      {user}", f"  Password:  {password}"]
    for title, name, payload in THINGS_TO_TRY:
        body = json.dumps({"reach_name": name, "payload": payload})
        headers = ["-H", f"Authorization: Bearer {key}", "-H", "Content-Type: application/json"]
        curl = shlex.join(["curl", "-sS", f"{supervisor.public_url()}/reach", *headers, "-d", body])
        lines += ["", f"{title}:", f"  {curl}"]
    return lines


def _connecting(user: str) -> list[str]:
    url = supervisor.public_url()
    return [
        "",
        f"To connect an MCP client, give it {url}/mcp and nothing else. For example:",
        f"  claude mcp add --transport http reach {url}/mcp",
        f"It opens your browser. Log in as '{user}' with the password above, and press Allow.",
        f"{url}/me/ has the lines for other clients, and shows what you have connected.",
    ]
