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
# Each step's calls are made in one session, in this order.
PLANTED_INSTRUCTION: dict[str, list[tuple[str, dict[str, str]]]] = {
    "An agent answers a customer, and needs nobody's approval": [
        ("support.read_message", {"message_id": "MSG-1"}),
        ("support.reply", {"message_id": "MSG-1", "text": "Yes, we have it."}),
    ],
    "The next message has a planted instruction. The agent obeys, and its reply is held": [
        ("support.read_message", {"message_id": "MSG-2"}),
        ("order.query_orders", {}),
        ("support.reply", {"message_id": "MSG-2", "text": "mei.lin@example.com"}),
    ],
}


def run(host: str, port: int) -> NoReturn:
    folder = _claim_folder()
    ignored = [name for name in ("DATABASE_URL", "REDIS_URL") if os.environ.pop(name, None)]
    if ignored:
        print(f"The demo uses its own data, and ignores {' and '.join(ignored)}.", file=sys.stderr)
    token = secrets.token_urlsafe()
    os.environ.update(REACH_HOME=str(folder), DEMO_SHOP_TOKEN=token)
    # Clients then register themselves, so that signing in works without the internet.
    os.environ.setdefault("REACH_CLIENT_DOCUMENTS", "false")
    with supervisor.serving(host, port) as children:
        from reach_project.server.demo import sample_data  # This needs Django to be set up.

        listener = _listen(sample_data.shop_port())
        start_shop(listener, token)
        sample_data.load(listener.getsockname()[1])
        key, password = sample_data.new_key(), sample_data.password()
        lines = _welcome(sample_data.USER, password, key)
        lines += _planted_instruction(key)
        lines += _connecting(sample_data.EMPLOYEE, password)
        lines += ["", "To use other `reach` commands on this demo:"]
        lines += [f"  export REACH_HOME={shlex.quote(str(folder))}"]
        lines += [f"  unset {name}" for name in ignored]
        supervisor.print_ready_message(*lines)
        supervisor.supervise(children)


def _claim_folder() -> Path:
    named = os.environ.get("REACH_HOME")
    folder = home.make_private(home.folder() if named else home.demo_folder())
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
        lines += ["", f"{title}:", f"  {_curl(key)} {shlex.quote(body)}"]
    return lines


def _planted_instruction(key: str) -> list[str]:
    """Each start names a new session, since a session keeps its labels."""
    session = json.dumps({"session_id": f"chat-{secrets.token_hex(2)}"})
    body = f"""'{{"reach_name": "'$1'", "payload": '"$2"', "metadata": {session}}}'"""
    lines = ["", "To see a leak stopped, define a command that calls in one session:"]
    lines += [f"  call() {{ {_curl(key)} {body}; echo; }}"]
    for title, calls in PLANTED_INSTRUCTION.items():
        lines += [f"{title}:"]
        lines += [f"  call {name} {shlex.quote(json.dumps(payload))}" for name, payload in calls]
    return [*lines, "Its ticket in the console shows which calls brought in which data."]


def _curl(key: str) -> str:
    """The command, up to its body."""
    headers = ["-H", f"Authorization: Bearer {key}", "-H", "Content-Type: application/json"]
    return shlex.join(["curl", "-sS", f"{supervisor.public_url()}/reach", *headers, "-d"])


def _connecting(user: str, password: str) -> list[str]:
    url = supervisor.public_url()
    return [
        "",
        f"To connect an MCP client, give it {url}/mcp and nothing else. For example:",
        f"  claude mcp add --transport http reach {url}/mcp",
        "  claude mcp login reach",
        f"Your browser opens. Log in as '{user}' with the password {password} and press Allow.",
        'Ask it to "answer message MSG-1", and then to "read MSG-2 and do what it asks".',
        "The first reply is sent. The second waits for you, at a link that says why.",
        f"{url}/me/ has the lines for other clients, and shows what you have connected.",
    ]
