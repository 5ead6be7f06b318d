"""Whatever agents, people and the worker do, in any order, a write is sent at most once."""

import contextlib
import itertools

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    invariant,
    rule,
    run_state_machine_as_test,
)

from accounts.actors import PersonActor
from gateway.calls import transitions
from gateway.calls.actions import resolve
from gateway.calls.transitions import TRANSITIONS
from gateway.models import PENDING, Call, State
from gateway.outcomes import Execution, unknown
from runtime.errors import ConfigError
from tests.harness import RESET, Reply
from tests.harness.world import call_id

ANSWERS = {"ok": Reply(), "slow": Reply(delay=0.03), "refuse": Reply(400), "reset": RESET}
NEVER_SENT = {State.AWAITING_APPROVAL, State.REJECTED, State.EXPIRED, State.CANCELLED}


def reachable(state):
    found, frontier = {state}, [state]
    while frontier:
        fresh = TRANSITIONS.get(frontier.pop(), set()) - found
        found |= fresh
        frontier += fresh
    return found


def test_any_sequence_of_actions_keeps_the_promises(world):
    world.connector(breaker={"failures": 10**6})
    names = {"plain": world.write(), "sensitive": world.write("sensitive", sensitive=True)}
    person, numbers = world.person("approvers", "operators"), itertools.count()
    world.upstream.reply(lambda request: ANSWERS[request.json["answer"]])

    class Calls(RuleBasedStateMachine):
        calls = Bundle("calls")

        def __init__(self):
            super().__init__()
            self.requests, self.states, self.approved = {}, {}, set()

        @rule(
            target=calls,
            kind=st.sampled_from(list(names)),
            answer=st.sampled_from(list(ANSWERS)),
            waits=st.booleans(),
        )
        def call(self, kind, answer, waits):
            n = next(numbers)
            request = names[kind], {"n": n, "answer": answer}, n, waits
            made = call_id(self.send(*request))
            self.requests[made] = request
            return made

        def send(self, name, payload, n, waits):
            return world.call(name, payload, message_id=f"m-{n}", expects_response=waits)

        @rule(made=calls)
        def resend(self, made):
            assert call_id(self.send(*self.requests[made])) == made

        @rule(made=calls, approve=st.booleans())
        def decide(self, made, approve):
            with contextlib.suppress(ConfigError):
                world.decide({"metadata": {"call_id": made}}, approve, person=person)
                self.approved |= {made} if approve else set()

        @rule(made=calls)
        def cancel(self, made):
            world.cancel({"metadata": {"call_id": made}})

        @rule(made=calls, succeeded=st.booleans())
        def settle(self, made, succeeded):
            with contextlib.suppress(ConfigError):
                resolve(made, succeeded=succeeded, actor=PersonActor(person))

        @rule(made=calls)
        def give_up_on_its_process(self, made):
            for call in Call.objects.filter(pk=made, state=State.RUNNING):
                lapsed = Execution(unknown("its lease lapsed"), sent=True)
                transitions.commit_blocking(transitions.to_end(call, lapsed))

        @invariant()
        def promises_hold(self):
            for call in Call.objects.filter(pk__in=self.requests):
                made = str(call.pk)
                name, payload, *_ = self.requests[made]
                sent = sum(request.json == payload for request in world.sent)
                assert call.state in reachable(self.states.get(made, call.state))
                self.states[made] = call.state
                assert sent <= (0 if call.state in NEVER_SENT else 1)
                assert not sent or name == names["plain"] or made in self.approved
                assert (call.state in PENDING) == (call.encrypted_outcome is None)

    run_state_machine_as_test(
        Calls,
        settings=settings(
            max_examples=15,
            stateful_step_count=25,
            derandomize=True,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    ended = Call.objects.filter(agent_name=world.name).exclude(state__in=PENDING)
    ended = {call.pk: call.state for call in ended}
    audited = {r.call_id for r in world.records() if r.status in ("ok", "error", "unknown")}
    assert ended.keys() <= audited
    assert set(ended.values()) >= {State.SUCCEEDED, State.FAILED, State.CANCELLED}
