"""Asking hooks whether a call may be sent."""

from msgspec.structs import replace

from acl.hooks.compiled import hooks_at
from acl.requirements import Requirement
from audit.echo_masking import mask_echoed_values
from audit.masking import mask_text
from gateway import outcomes
from gateway.checks import labels, sequence
from gateway.execution.call_files import files_for, references_in
from gateway.hooks import protocol
from gateway.hooks.answers import NoAnswer
from gateway.hooks.protocol import Verdict
from gateway.invocation import Invocation, Origin
from gateway.outcomes import NO_DATA, Code, Outcome
from registry.specs import Approvers


async def ask_hooks(call: Invocation) -> Outcome | None:
    """The refusal of a call that a hook denies. What they require is added to `call.checks`.

    Raises `Refusal` and `BackendUnavailable`.
    """
    verdicts: dict[str, Verdict] = {}
    # A hook's labels may make more rules apply, and those may name more hooks.
    while name := next((one for one in _hooks_of(call) if one not in verdicts), None):
        verdicts[name] = await _ask(call, name)
        await _add_labels(call, verdicts[name].answer.labels or [])
        if failure := call.checks.failure:
            return failure.outcome()
    if denials := [one for one in verdicts.values() if one.answer.action == "deny"]:
        call.checks = replace(call.checks, rule=denials[0].rule)
        return _refusal(denials)
    if holds := [one for one in verdicts.values() if one.answer.action == "require_approval"]:
        added = [_requirement(call, one) for one in holds]
        call.checks = replace(call.checks, requirements=(*call.checks.requirements, *added))
    return None


def _hooks_of(call: Invocation) -> list[str]:
    return hooks_at(call.snapshot.hooks, call.checks.controls, "call")


async def _ask(call: Invocation, name: str) -> Verdict:
    found, references = await files_for(call), sorted(references_in(call.encoded_arguments))
    named = {one: file for one in references if (file := found.named(one))}
    try:
        files = await protocol.with_contents(named)
    except NoAnswer as problem:
        return Verdict.unanswered(name, problem)
    return await protocol.ask_about(call, name, call.labels, files)


async def _add_labels(call: Invocation, words: list[str]) -> None:
    """Commit them to the session, and check the call again, since conditions may read them."""
    origin = Origin(call.call_id, call.capability)
    if not (new := {word: origin for word in words if word not in call.labels}):
        return
    await labels.add(call.caller, labels.sessions_of(call.caller, call.session_id), new)
    call.labels = {**call.labels, **new}
    checks = await sequence.run_without_blocking(call, validated=call.arguments)
    call.checks = replace(checks, dropped=call.checks.dropped)


def _requirement(call: Invocation, hold: Verdict) -> Requirement:
    """The hook's message is stored unencrypted, so it is masked as the log is."""
    masked = call.tool.masker.arguments(call.arguments)
    reason = mask_echoed_values(mask_text(hold.answer.message or ""), call.arguments, masked)
    return replace(Requirement.of(hold.rule, None, Approvers(), call.caller), reason=reason)


def _refusal(denials: list[Verdict]) -> Outcome:
    is_final = any(not one.problem for one in denials)
    advice = "Do not try to reach the same end another way." if is_final else "It may work later."
    sentences = [
        *(one.sentence("denied this call") for one in denials),
        f"Nothing was sent. {advice} {NO_DATA}",
        *protocol.quoted_messages(denials),
    ]
    return outcomes.failure(Code.DENIED, " ".join(sentences), hook=denials[0].hook)
