"""All that the seed decides: who reads which data, by which route, and in what order."""

from dataclasses import dataclass
from enum import StrEnum
from random import Random

LABELS = "private", "untrusted", "medical", "legal"
UNLABELLED = "public"
# Each rule holds the calls to its own capabilities, in a session that has all of these labels.
RULES = {label: {label} for label in LABELS} | {"leak": {"private", "untrusted"}}
STEPS = 8
# A story has this many sessions. The last is another owner's, and has the same name as the first.
SESSIONS = 4
STRANGER = SESSIONS - 1


class Identity(StrEnum):
    KEY = "key"
    TOKEN = "token"
    CALLED_BACK = "agent with a callback"
    PERSON = "person"


class Route(StrEnum):
    REPLY = "reply"
    ERROR = "error"
    CHUNK = "chunk"
    POLL = "poll"
    WAIT_TOOL = "reach-wait"
    CANCELLATION = "cancellation"
    CALLBACK = "callback"
    REPEAT = "repeat"
    DUPLICATE = "DUPLICATE"
    STORED_RESULT = "stored result"
    FILE = "file"
    FILE_RESOURCE = "file by resources/read"
    FILE_COPY = "file as an argument of a read"
    ATTACHMENT = "file as an argument of the send"
    RESOURCE = "upstream resource"
    AGENTS_ANSWER = "agent's queued answer"


_NOT_NESTED = Route.CALLBACK, Route.AGENTS_ANSWER


@dataclass(frozen=True)
class Step:
    """`maker` calls for one item of data. If the route has a second request, `reader` makes it."""

    item: str
    label: str
    route: Route
    maker: int
    reader: int
    # How many agents stand between the maker and the call. The last of them is then the reader.
    depth: int
    # Whether the reader already has a call waiting, which is approved after the step.
    approves_after: bool


@dataclass(frozen=True)
class Story:
    """A few sessions, and the steps that they take in turn. Many stories run at once."""

    name: str
    identity: Identity
    steps: list[Step]


def stories(seed: int, count: int) -> list[Story]:
    rng, identities, found = Random(seed), list(Identity), []
    for number in range(count):
        name, identity = f"story{number}", identities[number % len(identities)]
        steps = [_step(rng, f"{name}x{n}", identity) for n in range(STEPS)]
        found.append(Story(name, identity, steps))
    return found


def _step(rng: Random, item: str, identity: Identity) -> Step:
    callbacks = 4 if identity == Identity.CALLED_BACK else 0
    [route] = rng.choices(list(Route), [callbacks if r == Route.CALLBACK else 1 for r in Route])
    maker, reader = rng.randrange(SESSIONS), rng.randrange(SESSIONS)
    if route in (Route.REPEAT, Route.CANCELLATION):  # The maker has the data from its own reply.
        maker, reader = rng.sample(range(SESSIONS), 2)
    [depth] = rng.choices(range(3), (6, 1, 1))
    # Two agents that name one session would meet in the session of a helper that both call.
    if maker == STRANGER and (depth or route in _NOT_NESTED):
        maker = 0
    if route in _NOT_NESTED:
        depth = 0
    label = rng.choice((*LABELS, UNLABELLED))
    return Step(item, label, route, maker, maker if depth else reader, depth, rng.random() < 0.15)
