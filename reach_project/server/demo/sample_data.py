"""The demo's catalogue, agents and people. A later start keeps what was edited since."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.contrib.auth.models import Group, User

from accounts.groups import create_group
from accounts.people import change_person, create_person
from acl.actions import create_key
from acl.models import Agent
from manifests.apply import apply_files
from registry.actions import save_entry
from registry.models import Capability, Connector
from runtime import keyring
from runtime.actors import SystemActor

ACTOR = SystemActor("demo")
USER = "admin"
AGENT: dict[str, Any] = {"name": "ops_bot", "roles": ["ops_agent"]}
# Nobody may approve their own call, so a second person connects the client.
EMPLOYEE = "employee"
GROUP = "staff"
SIGN_IN_AGENT: dict[str, Any] = {
    "name": "shop_assistant",
    "description": "The shop's staff connect their own MCP clients as this agent.",
    "roles": ["ops_agent"],
    "sign_in": {"groups": [GROUP]},
}
# Only some of the shop's data is untrusted or private, and the rules in support.yaml say which.
DATA_FLOW = {"untrusted": False, "private": False, "sends": "writes"}


def shop_port() -> int:
    """Where the shop listened last time, or 0."""
    return urlsplit(_shop().get("base_url", "")).port or 0


def load(port: int) -> None:
    shop = {"data_flow": DATA_FLOW} | _shop()
    shop |= {
        "base_url": f"http://127.0.0.1:{port}",
        "auth": {"type": "bearer", "key_env": "DEMO_SHOP_TOKEN"},
    }
    save_entry(Connector, shop, actor=ACTOR, manifest="")
    if not Capability.objects.exists():
        apply_files([Path(__file__).with_name("catalogue.yaml")], actor=ACTOR)
    if not Capability.objects.filter(name__startswith="support.").exists():
        apply_files([Path(__file__).with_name("support.yaml")], actor=ACTOR)
    if not Group.objects.filter(name=GROUP).exists():
        create_group(GROUP, (), actor=ACTOR)
    _agent(SIGN_IN_AGENT)


def new_key() -> str:
    return create_key(_agent(AGENT), actor=ACTOR)[1]


def password() -> str:
    """The password of both people. It is derived from a key, so it need not be stored."""
    derived = keyring.current().digest(b"demo password", b"").hex()[:20]
    _ensure_person(USER, derived, superuser=True)
    _ensure_person(EMPLOYEE, derived, superuser=False)
    return derived


def _ensure_person(name: str, password: str, *, superuser: bool) -> None:
    user = User.objects.filter(username=name).first()
    if user is None:
        joined = [GROUP, "approvers"] if superuser else [GROUP]
        create_person(name, password, joined, superuser=superuser, actor=ACTOR)
        return
    groups, is_known = {group.name for group in user.groups.all()}, user.check_password(password)
    if not (user.is_active and is_known and GROUP in groups):
        change_person(
            name,
            email=user.email,
            groups=groups | {GROUP},
            superuser=superuser or user.is_superuser,
            active=True,
            password="" if is_known else password,
            actor=ACTOR,
        )


def _agent(entry: dict[str, Any]) -> Agent:
    agent = Agent.objects.filter(name=entry["name"]).first()
    return agent or save_entry(Agent, entry, actor=ACTOR, manifest="").target


def _shop() -> dict[str, Any]:
    connector = Connector.objects.filter(name="shop").first()
    return connector.entry() if connector else {"name": "shop", "type": "http"}
