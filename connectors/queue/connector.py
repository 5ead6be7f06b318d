"""The queue connector, which publishes a call's arguments to an AMQP broker or to Redis."""

from typing import Annotated, Any, Protocol, Self

from pydantic import AfterValidator, Field, model_validator

from connectors.base import Operation, Outbound, PerhapsSent
from connectors.http.client import CONNECT_TIMEOUT_S
from connectors.pooling import PooledConnection, PooledConnector
from connectors.servers import LoginConfig, Scheme
from runtime import jsontext
from runtime.specs import FieldError
from runtime.translation import gettext as _


def _short(name: str) -> str:
    if not 0 < len(name.encode()) <= 255:
        raise ValueError(_("Give a name of 1 to 255 bytes."))
    return name


Name = Annotated[str, AfterValidator(_short)]


class QueueConfig(LoginConfig):
    schemes = {
        "amqp": Scheme("amqp", 5672, "disable"),
        "amqps": Scheme("amqp", 5671, "verify-full"),
        "redis": Scheme("redis", 6379, "disable"),
        "rediss": Scheme("redis", 6379, "verify-full"),
    }

    url: str | None = Field(
        None, description="Such as amqps://user@host/vhost or rediss://host/0, with no password."
    )


class QueueOperation(Operation):
    queue: Name | None = Field(None, description="An AMQP queue, or a Redis list.")
    exchange: Name | None = Field(None, description="An AMQP exchange.")
    routing_key: Name | None = Field(None, description="For an exchange.")
    stream: Name | None = Field(None, description="A Redis stream.")

    @model_validator(mode="after")
    def _one_destination(self) -> Self:
        if [self.queue, self.exchange, self.stream].count(None) != 2:
            raise FieldError(_("Give one of 'queue', 'exchange' and 'stream'."), ("queue",))
        if self.routing_key and not self.exchange:
            raise FieldError(_("'routing_key' goes with 'exchange' only."), ("routing_key",))
        if getattr(self, "effect", None) == "read":
            raise FieldError(_("Sending a message is a write."), ("effect",))
        return self


class Publisher(PooledConnection, Protocol):
    """One connection. Each method raises a `SendError`, or `OSError` when it is lost."""

    async def ping(self) -> None: ...

    async def publish(self, to: QueueOperation, message_id: str, body: bytes) -> dict[str, Any]:
        """Wait for the broker's confirmation, and return any details that come with it."""


class QueueConnector(PooledConnector[QueueOperation, Publisher]):
    config_type = QueueConfig
    operation_type = QueueOperation
    console_may_add = True
    driver_package = "connectors.queue"

    async def send(self, operation: QueueOperation, outbound: Outbound) -> Any:
        body = jsontext.dumps(outbound.arguments)
        try:
            async with self.lend(lambda p: p.ping(), outbound.seconds_left) as publisher:
                receipt = await publisher.publish(operation, outbound.call_id, body)
        except OSError:
            raise PerhapsSent("the connection was lost before the broker confirmed") from None
        return {"confirmed": True, "message_id": outbound.call_id, **receipt}

    async def probe(self) -> None:
        async with self.lend(lambda p: p.ping(), CONNECT_TIMEOUT_S * 2):
            pass
