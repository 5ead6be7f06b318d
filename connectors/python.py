"""The Python connector, which runs functions in the gateway's own processes."""

import asyncio
import inspect
import json
import logging
import pkgutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from pydantic import Field, field_validator

from connectors import large_replies
from connectors.base import (
    Answered,
    BaseConnector,
    Config,
    Credential,
    NotSent,
    Operation,
    Outbound,
    PerhapsSent,
    SendError,
)
from runtime import jsontext
from runtime.translation import gettext as _

THREADS = 32

log = logging.getLogger(__name__)


class PythonConfig(Config):
    def origin(self) -> str:
        return "in-process"

    def reads_host(self) -> bool:
        return True


class PythonOperation(Operation):
    handler: str = Field(description="A function's dotted path, such as shop.stock.count.")

    @field_validator("handler")
    @classmethod
    def _is_a_dotted_path(cls, handler: str) -> str:
        """Check only the syntax. An import runs code, so only the sending process does it."""
        names = handler.replace(":", ".", 1).split(".")
        if len(names) < 2 or not all(map(str.isidentifier, names)):
            raise ValueError(_("Give a dotted path, such as shop.stock.count."))
        return handler


class PythonConnector(BaseConnector[PythonConfig, PythonOperation]):
    config_type = PythonConfig
    operation_type = PythonOperation

    def __init__(self, config: PythonConfig, reveal: Callable[[Credential], str]) -> None:
        super().__init__(config, reveal)
        # A separate pool, so that stuck handlers cannot use up the event loop's default threads.
        self._threads = ThreadPoolExecutor(THREADS, "handler")
        self._handlers: dict[str, tuple[Callable[..., Any], inspect.Signature]] = {}

    async def send(self, operation: PythonOperation, outbound: Outbound) -> Any:
        in_thread = partial(asyncio.get_running_loop().run_in_executor, self._threads)
        path = operation.handler
        if path not in self._handlers:
            self._handlers[path] = await in_thread(_load, path)
        handler, signature = self._handlers[path]
        try:
            signature.bind(**outbound.arguments)
        except TypeError as error:
            raise Answered(400, f"The arguments do not fit the handler: {error}.") from None
        # The handler gets a copy, because the next attempt and the audit row use the same
        # arguments.
        call = partial(handler, **jsontext.loads(jsontext.dumps(outbound.arguments)))
        try:
            result = call() if inspect.iscoroutinefunction(handler) else await in_thread(call)
            if inspect.isawaitable(result):
                result = await result
        except SendError:
            raise
        except (Exception, SystemExit) as error:
            log.exception("The handler %s failed", path)
            cause = f"its handler raised {type(error).__name__}"
            raise PerhapsSent(cause, transient=False) from None
        try:
            # The standard encoder refuses sets, dates and NaN, which ours would quietly convert.
            encoded = json.dumps(result, allow_nan=False).encode()
            return await large_replies.parse(jsontext.loads, encoded)
        except (TypeError, ValueError, RecursionError) as error:
            cause = f"its handler's result is not JSON: {error}"
            raise PerhapsSent(cause, transient=False) from None

    async def probe(self) -> None:
        """There is no connection to test."""

    async def close(self) -> None:
        self._threads.shutdown(wait=False)


def _load(path: str) -> tuple[Callable[..., Any], inspect.Signature]:
    try:
        handler = pkgutil.resolve_name(path)
        return handler, inspect.signature(handler)
    except (Exception, SystemExit):
        log.exception("The handler %s cannot be loaded", path)
        raise NotSent("its handler cannot be loaded", transient=False) from None
