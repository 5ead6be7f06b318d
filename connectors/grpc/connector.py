"""The gRPC connector. It imports the client, and with it grpcio, on first use."""

import asyncio
import re
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from connectors.base import BaseConnector, Credential, Discovery, NotSent, Operation, Outbound
from connectors.servers import Scheme, Server, ServerConfig
from runtime.specs import FieldError
from runtime.translation import gettext as _

if TYPE_CHECKING:
    from connectors.grpc.client import Client


class Auth(Credential):
    type: Literal["bearer", "api_key"]
    header: str | None = Field(
        None,
        pattern=r"^[A-Za-z0-9_.-]+$",
        description="For api_key: the metadata key. x-api-key by default.",
    )

    @model_validator(mode="after")
    def _header_fits_the_type(self) -> Self:
        if self.header and self.type != "api_key":
            raise FieldError(_("'header' goes with type 'api_key' only."), ("header",))
        return self


class GrpcConfig(ServerConfig):
    schemes = {
        "grpc": Scheme("grpc", 80, "disable"),
        "grpcs": Scheme("grpc", 443, "verify-full"),
        "http": Scheme("grpc", 80, "disable"),
        "https": Scheme("grpc", 443, "verify-full"),
        "": Scheme("grpc", 443),
    }

    url: str | None = Field(
        None, description="host:port, which means TLS except on loopback; or grpc:// or grpcs://."
    )
    auth: Auth | None = None
    descriptor_set: str | None = Field(
        None,
        description="The absolute path of a file from protoc --include_imports "
        "--descriptor_set_out. Without it, the server is asked by reflection.",
    )

    @field_validator("descriptor_set")
    @classmethod
    def _is_absolute_path(cls, path: str | None) -> str | None:
        if path is not None and not path.startswith("/"):
            raise ValueError(_("Give the file's absolute path."))
        return path

    @classmethod
    def parse_url(cls, url: str) -> Server:
        server = super().parse_url(url if "://" in url else f"//{url}")
        if server.path or server.user or server.password or server.tls == "require":
            raise ValueError(_("Give only a host and a port; credentials go in 'auth'."))
        return server

    def credentials(self) -> list[Credential]:
        return super().credentials() + ([self.auth] if self.auth else [])

    def reads_host(self) -> bool:
        return super().reads_host() or self.descriptor_set is not None


class GrpcOperation(Operation):
    method: str = Field(description="Such as shop.v1.Stock/Count.")

    @field_validator("method")
    @classmethod
    def _names_a_service(cls, method: str) -> str:
        if not re.fullmatch(r"/?\w+(\.\w+)*/\w+", method, re.ASCII):
            raise ValueError("Give package.Service/Method.")
        return method.removeprefix("/")


class GrpcConnector(BaseConnector[GrpcConfig, GrpcOperation]):
    config_type = GrpcConfig
    operation_type = GrpcOperation
    console_may_add = True

    def __init__(self, config: GrpcConfig, reveal: Callable[[Credential], str]) -> None:
        super().__init__(config, reveal)
        self._server = config.server(reveal)
        self._client: Client | None = None
        self._metadata: tuple[tuple[str, str], ...] = ()
        if auth := config.auth:
            secret = reveal(auth)
            if not (secret.isascii() and secret.isprintable()):
                raise NotSent("its credential is not printable ASCII")
            bearer = "authorization", f"Bearer {secret}"
            api_key = (auth.header or "x-api-key").lower(), secret
            self._metadata = (bearer if auth.type == "bearer" else api_key,)

    async def send(self, operation: GrpcOperation, outbound: Outbound) -> Any:
        return await (await self._loaded()).send(operation.method, outbound)

    async def probe(self) -> None:
        await (await self._loaded()).probe()

    async def discover(self) -> Discovery:
        return await (await self._loaded()).discover()

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def _loaded(self) -> "Client":
        if self._client is None:
            driver = await asyncio.to_thread(import_module, "connectors.grpc.client")
            self._client = self._client or driver.Client(
                self._server, self._metadata, self.config.descriptor_set
            )
        return self._client
