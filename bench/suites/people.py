"""People: what signing in, rules by group and a person's own upstream token cost a read."""

from collections.abc import Callable, Iterator
from functools import partial

from bench import people, product, stock
from bench.load import FailedRun, Result, Target
from bench.processes import resident_mb
from bench.product import Product
from bench.suite import Bench, Row, summarise

PEOPLE = 5000
CONNECTIONS = 32


def run(bench: Bench) -> Iterator[Row]:
    upstream = bench.stack.enter_context(stock.upstream())
    ours = bench.stack.enter_context(product.serving())
    key, person = _with_key(ours, upstream), people.target(ours, upstream, PEOPLE)
    bench.warm_up(key, CONNECTIONS)
    memory_before = resident_mb(ours.pid("web"))
    seconds = 2.0
    while person.load(CONNECTIONS, seconds).calls < PEOPLE:  # Everyone is then in the cache.
        seconds *= 2

    def while_signing_in(target: Target) -> Result:
        with people.signing_in(ours.installation):
            return bench.measure(target, CONNECTIONS)

    trials: dict[str, Callable[[], Result]] = {
        "key": partial(bench.measure, key, CONNECTIONS),
        "people": partial(bench.measure, person, CONNECTIONS),
        "key, during sign-ins": partial(while_signing_in, key),
        "people, during sign-ins": partial(while_signing_in, person),
    }
    title, generation = f"Reads, {CONNECTIONS} connections", _generation(ours)
    results = summarise(title, bench.interleave(title, trials))
    if _generation(ours) != generation:
        raise FailedRun("Signing in made the processes compile their configuration again.")
    for measure, suffix in [
        (f"Reads by {PEOPLE:,} people with their own upstream tokens, against a key's", ""),
        (f"The same during {people.SIGN_INS_A_SECOND} sign-ins a second", ", during sign-ins"),
    ]:
        share = results[f"people{suffix}"].calls_per_s / results[f"key{suffix}"].calls_per_s
        yield Row(measure, share, "{:.1%}", must=0.9)
    memory = resident_mb(ours.pid("web"))
    yield Row("Memory of the web worker", memory, "{:.0f} MB")
    yield Row("Its growth since the first person's call", memory - memory_before, "{:.0f} MB")


def _with_key(ours: Product, upstream: str) -> Target:
    ours.declare("stock.query", upstream, auth={"type": "bearer", "secret": "stock"})
    ours.installation.reach("secret", "set", "stock", "--connector", "stock_query", input="s" * 43)
    return ours.target("stock.query")


def _generation(ours: Product) -> object:
    return ours.installation.rows("SELECT generation FROM runtime_installation")
