"""The configuration under test, and its callers' credentials.

It is set up in a separate process, because Django can be set up on only one installation.
"""

import json
import secrets
import subprocess
import sys
from pathlib import Path
from typing import Any

import msgspec

from bench.chaos.labels.plan import LABELS, RULES
from bench.installation import Installation

ROLE = GROUP = "storyteller"
PROGRAM, OTHER_PROGRAM, CALLED_BACK, SIGN_IN = (f"story_{end}" for end in "abcd")
# The agents of a chain, in order. Each serves one capability, `NAME.work`.
HELPERS = "story_helper1", "story_helper2"
_ANYTHING = {"type": "object", "additionalProperties": True}


class Credentials(msgspec.Struct):
    keys: dict[str, str]
    # For each person, the tokens of three connected clients.
    people: list[list[str]]


def install(installation: Installation, upstream: str, people: int) -> Credentials:
    path = installation.scratch / "labels.json"
    path.write_text(json.dumps(_manifest(upstream)))
    command = [sys.executable, "-m", __name__, str(path), str(people)]
    output = subprocess.check_output(command, env=installation.env)
    return msgspec.json.decode(output, type=Credentials)


def _manifest(upstream: str) -> dict[str, object]:
    programs = [{"name": name} for name in (PROGRAM, OTHER_PROGRAM, *HELPERS)]
    agents: list[dict[str, Any]] = [
        *programs,
        {"name": CALLED_BACK, "callback_url": f"{upstream}/callback"},
        {"name": SIGN_IN, "sign_in": {"groups": [GROUP]}},
    ]
    shared = {"connector": "notes", "input_schema": _ANYTHING, "timeout_ms": 30_000}
    return {
        "connectors": [
            {"name": "notes", "base_url": upstream},
            {"name": "notes_mcp", "type": "mcp", "url": f"{upstream}/mcp"},
        ],
        "capabilities": [shared | capability for capability in _capabilities()],
        "agents": [agent | {"roles": [ROLE]} for agent in agents],
        "routes": [{"pattern": f"{one}.*", "target": one, "timeout_ms": 30_000} for one in HELPERS],
        "acl": {"rules": [rule | {"role": ROLE} for rule in _rules()]},
    }


def _capabilities() -> list[dict[str, Any]]:
    text, post = {"type": "string"}, {"method": "POST", "endpoint": "/send"}
    notes = [
        {"name": f"notes.by_{fact}.{verb}", "method": method, "endpoint": "/note"}
        for fact in ("args", "result")
        for verb, method in (("read", "GET"), ("write", "POST"))
    ]
    resource = {
        "name": "notes.by_args.resource",
        "connector": "notes_mcp",
        "uri_template": "notes://{label}/{item}",
        "input_schema": {"type": "object", "properties": {"label": text, "item": text}},
    }
    copy = {
        "name": "notes.copy",
        "method": "POST",
        "effect": "read",
        "endpoint": "/copy",
        "body": "raw",
        "body_from": "file",
        "input_schema": {"type": "object", "properties": {"file": text}},
    }
    sends = [post | {"name": f"outbox.{rule}.send"} for rule in RULES]
    reviewed = [post | {"name": f"outbox.{rule}.reviewed", "sensitive": True} for rule in RULES]
    return [*notes, resource, copy, *sends, *reviewed]


def _rules() -> list[dict[str, Any]]:
    labelling = [
        {
            "name": f"story_{label}_by_{fact}",
            "match": f"notes.by_{fact}.*",
            "when": f"{fact}.label == '{label}'",
            "label": label,
        }
        for label in LABELS
        for fact in ("args", "result")
    ]
    holding = [
        {
            "name": f"story_hold_{rule}",
            "match": f"outbox.{rule}.*",
            "when": " && ".join(f"'{label}' in session.labels" for label in sorted(labels)),
            "require_approval": {"groups": [GROUP]},
        }
        for rule, labels in RULES.items()
    ]
    access = {"name": "story_access", "allow": ["notes.*", "outbox.*", "story_helper*"]}
    return [access, *labelling, *holding]


def _install(path: Path, people: int) -> Credentials:
    from django.contrib.auth.models import Group, User

    from acl.actions import create_key
    from acl.models import Agent
    from acl.signing import Signer
    from bench.people import connect_client
    from manifests.apply import apply_files
    from runtime.actors import SystemActor

    actor, group, signer = SystemActor("bench"), Group.objects.create(name=GROUP), Signer.load()
    apply_files([path], actor)
    agents = {agent.name: agent for agent in Agent.objects.filter(name__startswith="story_")}
    shared, tokens = agents.pop(SIGN_IN), []
    for _ in range(people):
        person = User.objects.create(username=f"person_{secrets.token_hex(6)}", is_staff=True)
        person.groups.add(group)
        tokens.append([connect_client(signer, person, shared) for _ in range(3)])
    keys = {name: create_key(agent, actor=actor)[1] for name, agent in agents.items()}
    return Credentials(keys, tokens)


if __name__ == "__main__":
    from reach_project import database

    database.check()
    print(msgspec.json.encode(_install(Path(sys.argv[1]), int(sys.argv[2]))).decode())
