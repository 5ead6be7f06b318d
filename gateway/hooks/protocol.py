"""The request that a hook gets, and what its answer means for a call."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from uuid import uuid4

from django.conf import settings

from acl.hooks.compiled import CompiledHook
from acl.hooks.specs import Stage
from connectors import large_replies, webhooks
from connectors.base import SendError
from connectors.files import File
from gateway.hooks.answers import Answer, NoAnswer, parse_answer
from gateway.invocation import Invocation
from runtime import jsontext, large_json
from runtime.tracing import traced

# For all the files of one request together.
MAX_FILE_BYTES = 10 * 1024 * 1024
# An answer at the stage `result` may be as large as an upstream's reply, since it may replace one.
MAX_CALL_ANSWER_BYTES = 64 * 1024


class Verdict(NamedTuple):
    """One hook's answer about one call."""

    hook: str
    answer: Answer
    # Why the hook gave no answer, in which case `answer` is a denial.
    problem: str = ""

    @classmethod
    def unanswered(cls, hook: str, problem: object) -> "Verdict":
        return cls(hook, Answer("deny"), str(problem))

    @property
    def rule(self) -> str:
        """What the log and tickets show in place of a rule's name."""
        return f"(hook {self.hook})"

    def sentence(self, did: str) -> str:
        if self.problem:
            return f"The hook '{self.hook}' gave no answer, so it {did}: {self.problem}."
        return f"The hook '{self.hook}' {did}."


def quoted_messages(verdicts: Iterable[Verdict]) -> list[str]:
    """Each message is a JSON string, so that it cannot pass for the gateway's own words."""
    return [
        f"The hook '{one.hook}' said: {jsontext.dumps(one.answer.message).decode()}"
        for one in verdicts
        if one.answer.message
    ]


async def ask_about(
    call: Invocation, name: str, labels: Iterable[str], more: Mapping[str, Any]
) -> Verdict:
    hook = call.snapshot.hooks.get(name, "it does not exist")
    if isinstance(hook, str):
        return Verdict.unanswered(name, hook)
    question = new_question(
        hook.spec.stage,
        call.caller.agent.name,
        call.caller.restrictions.user,
        call.capability,
        call.arguments,
        sorted(labels),
    )
    try:
        return Verdict(name, await ask(hook, question | dict(more), call.caller.agent.id))
    except NoAnswer as problem:
        return Verdict.unanswered(name, problem)


def new_question(
    stage: Stage,
    agent: str,
    user: str | None,
    capability: str,
    arguments: dict[str, Any],
    labels: Sequence[str],
) -> dict[str, Any]:
    return {
        "stage": stage,
        "agent": agent,
        "user": user,
        "capability": capability,
        "arguments": arguments,
        "labels": labels,
    }


@traced("hook", "CLIENT")
async def ask(hook: CompiledHook, question: Mapping[str, Any], agent: int | None = None) -> Answer:
    """Ask once. Raises `NoAnswer`."""
    spec = hook.spec
    limit = MAX_CALL_ANSWER_BYTES if spec.stage == "call" else settings.REACH_MAX_REPLY_BYTES
    try:
        body = await webhooks.deliver(
            spec.url,
            secret=hook.secret,
            message_id=str(uuid4()),
            body=jsontext.dumps(question),
            read=limit + 1,
            timeout_s=spec.timeout_ms / 1000,
            agent=agent,
        )
        if len(body) > limit:
            raise NoAnswer(f"its reply is larger than {limit} bytes")
        if len(body) <= large_json.LARGE_BYTES:
            return parse_answer(body)
        return await large_replies.run(len(body), parse_answer, body, agent=agent)
    except SendError as error:
        raise NoAnswer(error) from None


async def with_contents(files: Mapping[str, File]) -> dict[str, Any]:
    """The `files` of a question, from files by reference. A hook could not fetch them itself.

    Raises `NoAnswer`, since a hook must not allow what it has not seen, and `BackendUnavailable`.
    """
    if sum(file.size for file in files.values()) > MAX_FILE_BYTES:
        raise NoAnswer(f"a hook cannot be shown more than {MAX_FILE_BYTES} bytes of files")
    shown = [
        {
            "file": reference,
            "name": file.name,
            "content_type": file.content_type,
            "base64": b64encode(b"".join([chunk async for chunk in file.chunks()])).decode(),
        }
        for reference, file in files.items()
    ]
    return {"files": shown} if shown else {}
