"""The one object that holds a process's connections, batchers and other shared state.

Each resource is made when it is first needed. A test runs the engine without a server by opening
a `scope` of its own.
"""

import gc
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

Resource = TypeVar("Resource")

_resources: dict[Hashable, Any] = {}


def get(make: Callable[..., Resource], *arguments: Hashable) -> Resource:
    """The process's one `make(*arguments)`."""
    resource: Resource | None = _resources.get(key := (make, arguments) if arguments else make)
    if resource is None:
        resource = _resources[key] = make(*arguments)
    return resource


@asynccontextmanager
async def scope() -> AsyncIterator[None]:
    """At the end, close every resource that has an `aclose` method, and forget them all."""
    try:
        yield
    finally:
        while _resources:
            _, resource = _resources.popitem()
            if hasattr(resource, "aclose"):
                await resource.aclose()


def collect_garbage_rarely() -> None:
    """Start-up objects are never freed, and reference counting frees those of a call."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
