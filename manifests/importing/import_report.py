"""The text that describes an import: its diffs, totals and next steps."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import unified_diff
from itertools import islice
from typing import Any

from accounts.connected.addresses import connect_url
from manifests.importing.operator_accounts import AccountNeeded
from manifests.importing.proposals import Item, Proposal
from registry.models import Connector

MAX_WARNINGS = 100


def lines(proposal: Proposal, chosen: Sequence[Item]) -> Iterator[str]:
    for item in chosen if proposal.is_reimport else ():
        yield from _change(item)
    for operation, reason in proposal.skipped.items():
        yield f"Skipped {operation}: {reason}"
    warnings = proposal.warnings_for(chosen)
    yield from (f"Warning: {warning}" for warning in warnings[:MAX_WARNINGS])
    if len(warnings) > MAX_WARNINGS:
        yield f"There are {len(warnings) - MAX_WARNINGS} more warnings."
    count = Counter(item.verb for item in chosen)
    yield (
        f"{count['new']} new, {count['changed']} changed, {count['gone']} gone, "
        f"{count['same']} unchanged, {len(proposal.items) - len(chosen)} not chosen, "
        f"{len(proposal.skipped)} skipped."
    )
    if held := sum(item.verb == "new" and "sensitive" in item.after for item in chosen):
        yield f"Each call to the {held} new writes needs approval; --no-approval lifts that."
    spec = Connector.parse(proposal.connector)
    if held and spec.type == "mcp" and not proposal.connector.get("trust_hints"):
        yield "Every MCP tool counts as a write; --set trust_hints=true believes read-only hints."


def secret_steps(proposal: Proposal) -> Iterator[str]:
    spec = Connector.parse(proposal.connector)
    for credential in () if proposal.is_reimport else spec.credentials():
        if credential.secret:
            command = f"reach secret set {credential.secret}"
            yield f"Once this is applied, enter its credential with `{command}`."


def account_steps(needed: AccountNeeded, username: str | None) -> str:
    """What an operator at the command line must do before this import can work."""
    spec = Connector.parse(needed.entry)
    auth = spec.account_auth()
    is_shared = bool(auth and auth.shared)
    option = "" if is_shared else f" --account {username or 'YOUR_USERNAME'}"
    whose = "the account that all callers will share" if is_shared else "your own account"
    steps = [
        f"Open {connect_url(spec.name)} and connect {whose}, unless you have done so.",
        f"Run `reach import {spec.type} --connector {spec.name}{option}`.",
    ]
    if not needed.is_stored:
        steps.insert(0, "Apply the manifest that was printed, which holds only the connector.")
    numbered = (f"  {number}. {step}" for number, step in enumerate(steps, 1))
    return "\n".join(["The upstream lists its operations only to a connected account.", *numbered])


def _change(item: Item) -> Iterator[str]:
    if item.verb == "new":
        yield f"+ {item.name}"
    elif item.verb == "gone":
        yield f"- {item.name}: no longer offered, so it is switched off"
    elif item.verb == "changed":
        yield f"~ {item.name}"
        for key in item.changed_keys:
            yield f"    {key}:"
            before, after = (item.before or {}).get(key), item.after.get(key)
            yield from (f"      {line}" for line in diff(before, after))
        for key in item.overruled:
            yield f"    {key}: changed upstream, and your edit is kept"


def diff(before: Any, after: Any) -> list[str]:
    """A line diff. Each line starts with `+`, `-` or a space. None stands for an absent key."""
    lines = islice(unified_diff(_as_lines(before), _as_lines(after), n=2, lineterm=""), 3, None)
    return [" …" if line.startswith("@@") else line for line in lines]


def _as_lines(value: Any) -> list[str]:
    if value is None:
        return []
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return text.split("\n")
