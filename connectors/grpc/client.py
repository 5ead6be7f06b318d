"""The gRPC client: its channel, JSON to and from protobuf, and statuses as send errors."""

import asyncio
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import grpc
from django.conf import settings
from google.protobuf import json_format, message_factory
from google.protobuf.message import DecodeError
from grpc import StatusCode
from yarl import URL

from connectors import egress, large_replies
from connectors.base import Answered, Discovery, NotSent, Outbound, PerhapsSent, ToolFailed
from connectors.dialling import dial, trusted_pem
from connectors.grpc import descriptors, discovery
from connectors.grpc.descriptors import Descriptors, Reflection
from connectors.grpc.values import check_message
from connectors.http import proxies
from connectors.http.client import CONNECT_TIMEOUT_S, MAX_HEADER_BYTES, UNREACHABLE
from connectors.large_replies import Spool, check_size
from connectors.redaction import shortened
from connectors.servers import Server
from runtime import jsontext, large_json, offload
from runtime.background import spawn
from runtime.formatting import join_host_port

# The statuses that mean a definite failure. A method can return any of them after it has acted.
_FAILURES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.UNIMPLEMENTED: 405,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.ABORTED: 409,
}
_CHANNEL_OPTIONS = [
    ("grpc.enable_retries", 0),
    # Otherwise a new channel would inherit the back-off of the one that it replaces.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_metadata_size", MAX_HEADER_BYTES),
    ("grpc.primary_user_agent", "agent-reach"),
]
_CLOSE_GRACE_S = 3600
# Protobuf's JSON form is written in Python, and takes about a second for each megabyte.
_MAX_INLINE_BYTES = 16_384


class _Method:
    def __init__(self, name: str, schema: Descriptors) -> None:
        service, _, method = name.partition("/")
        try:
            self.descriptor = schema.services[service].methods_by_name[method]
        except KeyError:
            raise NotSent(f"it has no method {name}", transient=False) from None
        if self.descriptor.client_streaming:
            raise NotSent(f"{name} takes a stream, which a call cannot give", transient=False)
        self._pool = self.descriptor.containing_service.file.pool
        self._request = message_factory.GetMessageClass(self.descriptor.input_type)
        self._reply = message_factory.GetMessageClass(self.descriptor.output_type)

    def encode(self, arguments: dict[str, Any]) -> bytes:
        if discovery.is_wrapped(self.descriptor.input_type):
            arguments = arguments.get("value", {})
        try:
            message = json_format.ParseDict(arguments, self._request(), descriptor_pool=self._pool)
        except (json_format.ParseError, TypeError, ValueError, OverflowError) as error:
            raise Answered(400, f"The arguments do not fit the request: {error}") from None
        if not message.IsInitialized():
            raise Answered(400, "The arguments lack a field that the request requires.")
        check_message(self.descriptor.input_type, arguments)
        if inexact := set(_inexact_as_doubles(arguments)):
            # A 64-bit field is printed with all its digits, and a double without them.
            printed = json_format.MessageToJson(message, descriptor_pool=self._pool)
            if not inexact <= set(re.findall(r"-?\d{16,}", printed)):
                raise Answered(400, "An integer this large would be rounded in this field.")
        return message.SerializeToString()

    def decode(self, raw: bytes) -> Any:
        try:
            return json_format.MessageToDict(
                self._reply.FromString(raw),
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
                descriptor_pool=self._pool,
            )
        except (DecodeError, json_format.Error, TypeError, ValueError) as error:
            raise PerhapsSent(f"its reply cannot be read: {error}", transient=False) from None


class Client:
    def __init__(
        self, server: Server, metadata: tuple[tuple[str, str], ...], descriptor_set: str | None
    ) -> None:
        self._server, self._metadata, self._descriptor_set = server, metadata, descriptor_set
        self._channel: grpc.aio.Channel | None = None
        self._methods: dict[str, _Method] = {}
        self._preparing = asyncio.Lock()

    async def send(self, name: str, outbound: Outbound) -> Any:
        channel, method = self._channel, self._methods.get(name)
        if not (channel and method and _is_ready(channel)):
            channel, method = await self._prepared(name, outbound.seconds_left)
        arguments, metadata = outbound.arguments, self._metadata
        request = await _convert(method.encode, arguments, len(jsontext.dumps(arguments)))
        if outbound.is_write:
            metadata = (*metadata, ("idempotency-key", outbound.call_id))
        streams = method.descriptor.server_streaming
        begin: Any = (channel.unary_stream if streams else channel.unary_unary)(f"/{name}")
        reply = Spool()
        try:
            call = begin(request, timeout=outbound.seconds_left, metadata=metadata)
            if streams:
                return await _read_stream(call, method, outbound)
            reply.write(await call)
        except grpc.aio.AioRpcError as error:
            raise _failure(error, outbound.is_write) from None
        del call  # It holds a copy of the reply, which may now have to wait.
        if reply.size <= _MAX_INLINE_BYTES:
            return method.decode(reply.content())
        raw = await reply.read()
        return await large_replies.in_thread(len(raw), large_json.call_and_pack, method.decode, raw)

    async def probe(self) -> None:
        channel = await self._connected()
        if self._descriptor_set:
            await asyncio.to_thread(descriptors.from_file, self._descriptor_set)
        else:
            await Reflection(channel, self._metadata).services()

    async def discover(self) -> Discovery:
        if self._descriptor_set:
            schema = await asyncio.to_thread(descriptors.from_file, self._descriptor_set)
            return discovery.discover(dict.fromkeys(schema.services, schema))
        reflection = Reflection(await self._connected(), self._metadata)
        names = filter(discovery.is_offered, await reflection.services())
        return discovery.discover(await reflection.describe_each(names))

    async def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            await channel.close(_CLOSE_GRACE_S)

    async def _prepared(self, name: str, seconds_left: float) -> tuple[grpc.aio.Channel, _Method]:
        try:
            # Giving up just before the deadline proves that nothing was sent.
            async with asyncio.timeout(seconds_left * 0.9), self._preparing:
                channel = await self._connected()
                if name not in self._methods:
                    self._methods[name] = _Method(name, await self._descriptors(name, channel))
                return channel, self._methods[name]
        except TimeoutError:
            raise NotSent(UNREACHABLE) from None

    async def _connected(self) -> grpc.aio.Channel:
        if self._channel and _is_ready(self._channel):
            return self._channel
        if stale := self._channel:
            spawn(stale.close(_CLOSE_GRACE_S))
        # A server that has restarted may have another address, and other messages.
        self._channel, self._methods = None, {}
        channel = self._channel = await _dial(self._server)
        return channel

    async def _descriptors(self, name: str, channel: grpc.aio.Channel) -> Descriptors:
        if self._descriptor_set:
            return await asyncio.to_thread(descriptors.from_file, self._descriptor_set)
        return await Reflection(channel, self._metadata).describe(name.partition("/")[0])


def _is_ready(channel: grpc.aio.Channel) -> bool:
    return channel.get_state() is grpc.ChannelConnectivity.READY


async def _dial(server: Server) -> grpc.aio.Channel:
    scheme, authority = "http" if server.tls == "disable" else "https", _authority(server)
    proxy = None if server.socket else proxies.for_url(URL(f"{scheme}://{authority}"))
    if proxy is None:
        return await dial(server, partial(_open_channel, server))
    if proxy.scheme != "http":
        raise NotSent("gRPC cannot use a proxy whose URL starts with https://", transient=False)
    try:
        for address in await egress.resolve_for_proxy(server.host):
            egress.check(server.host, address)
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            return await _open_channel(server, server.host, proxy)
    except egress.EgressRefused as refusal:
        raise NotSent(str(refusal), transient=False) from None
    except OSError:
        raise NotSent(f"{UNREACHABLE} through the outbound proxy") from None


def _authority(server: Server) -> str:
    return join_host_port(server.host, server.port)


async def _open_channel(server: Server, address: str, proxy: URL | None = None) -> grpc.aio.Channel:
    """Connect before any call, because a call's status does not show whether it was sent."""
    options = [
        *_CHANNEL_OPTIONS,
        ("grpc.max_receive_message_length", settings.REACH_MAX_REPLY_BYTES),
        ("grpc.enable_http_proxy", int(proxy is not None)),
    ]
    if server.socket:
        target = f"unix:{address}"
    elif proxy:
        target = f"dns:///{_authority(server)}"
        # Without a port, the library would take the proxy's to be 443.
        login = proxy.raw_authority.rpartition("@")[0]
        place = join_host_port(proxy.raw_host or "", proxy.port or 80)
        options.append(("grpc.http_proxy", f"http://{login}{'@' if login else ''}{place}"))
    else:
        target = f"ipv{6 if ':' in address else 4}:{join_host_port(address, server.port)}"
        # TLS also uses this name for SNI and verification.
        options.append(("grpc.default_authority", _authority(server)))
    if server.tls == "disable":
        channel = grpc.aio.insecure_channel(target, options)
    else:
        credentials = grpc.ssl_channel_credentials(trusted_pem(server) or None)
        channel = grpc.aio.secure_channel(target, credentials, options)
    try:
        while (state := channel.get_state(True)) is not grpc.ChannelConnectivity.READY:
            if state is grpc.ChannelConnectivity.TRANSIENT_FAILURE:
                raise ConnectionError
            await channel.wait_for_state_change(state)
    except BaseException:
        await channel.close(None)
        raise
    return channel


def _inexact_as_doubles(value: Any) -> Iterator[str]:
    """The integers in `value` that a double cannot hold, as text."""
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _inexact_as_doubles(item)
    elif isinstance(value, int) and float(value) != value:
        yield str(value)


async def _convert(convert: Callable[[Any], Any], message: Any, size: int) -> Any:
    if size > _MAX_INLINE_BYTES:
        return await offload.in_thread(large_replies.current_agent(), convert, message)
    return convert(message)


async def _read_stream(
    call: "grpc.aio.UnaryStreamCall[bytes, bytes]", method: _Method, outbound: Outbound
) -> Any:
    lines, size, began, outbound.is_chunks = Spool(), 0, False, True
    try:
        async for raw in call:
            began, chunk = True, await _convert(method.decode, raw, len(raw))
            if outbound.emit:
                await outbound.emit(chunk)
                continue
            lines.write(jsontext.dumps(chunk) + b"\n")
            size += max(len(raw), 64)  # An empty message has no bytes, but its fields are printed.
            check_size(size)
    except grpc.aio.AioRpcError as error:
        # An error can overtake the messages before it, so none proves that a write was refused.
        if not (began or outbound.is_write) or error.code() is StatusCode.DEADLINE_EXCEEDED:
            raise
        cause = f"its stream broke off with {_status_text(error)}"
        transient = error.code() not in _FAILURES and not (began and outbound.emit)
        raise PerhapsSent(cause, transient=transient) from None
    finally:
        call.cancel()
    if outbound.emit:
        return None
    return await large_replies.parse(jsontext.loads_own_lines, await lines.read())


def _failure(error: grpc.aio.AioRpcError, is_write: bool) -> Exception:
    match code := error.code():
        case StatusCode.DEADLINE_EXCEEDED:
            return TimeoutError()
        case StatusCode.UNAVAILABLE:
            return PerhapsSent("it is unavailable, or the connection to it was lost")
        case StatusCode.RESOURCE_EXHAUSTED:
            # The library also gives this status for a reply that is too large to send or to
            # receive.
            if is_write or "larger than max" in (error.details() or ""):
                return PerhapsSent(f"it ended with {_status_text(error)}", transient=False)
            return Answered(429, _status_text(error))
    if code in _FAILURES:
        return ToolFailed(_FAILURES[code], _status_text(error))
    return Answered(500, _status_text(error))


def _status_text(error: grpc.aio.AioRpcError) -> str:
    # For UNAVAILABLE the library's own text names the address.
    details = "" if error.code() is StatusCode.UNAVAILABLE else error.details() or ""
    return f"{error.code().name}: {shortened(details, 1000)}".removesuffix(": ")
