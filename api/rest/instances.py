"""Where an agent's instances register, send heartbeats and leave."""

import socket
from typing import Annotated, Any
from uuid import UUID

import msgspec
from django.http import HttpRequest, HttpResponse
from msgspec import Meta
from yarl import URL

from acl.actors import AgentActor
from acl.callers import Caller
from api import envelope, openapi
from api.views import AgentAPIView, reply
from audit import writer as audit
from connectors import egress
from gateway import outcomes
from gateway.outcomes import Code, Outcome, Refusal
from gateway.remote_agents import actions, instances
from gateway.remote_agents.offers import Offer
from gateway.snapshot import Snapshot
from registry.names import normalise
from runtime import jsontext, offload
from runtime.actors import Forbidden
from runtime.errors import ConfigError
from runtime.orm_threads import run_orm
from runtime.specs import Spec

# Each process compiles an offer's schemas at its first call, on the event loop.
MAX_OFFER_BYTES = 128 * 1024
_REPLIES = {200: Outcome, 404: Outcome, 413: Outcome, **openapi.LISTING_ERRORS}


class Registration(msgspec.Struct, forbid_unknown_fields=True):
    url: Annotated[str, Meta(max_length=300, description="The origin of this one process.")]
    capabilities: Annotated[list[Offer], Meta(min_length=1, max_length=actions.MAX_CAPABILITIES)]


class _Address(Spec):
    url: egress.WebUrl


class Instance(AgentAPIView):
    http_method_names = ["put", "delete"]

    @openapi.operation(
        "register_instance",
        "Register a running instance of the calling agent, and what it serves",
        body=Registration,
        replies=_REPLIES,
    )
    async def put(self, request: HttpRequest, instance_id: UUID) -> HttpResponse:
        snapshot, caller = self.snapshot, _key_holder(self.caller)
        try:
            body = request.body
            asked = await offload.in_thread_if_large(caller.agent.id, len(body), _read, body)
            address = await _locate(caller, asked, request.META.get("REMOTE_ADDR", ""))
            statuses = await run_orm(
                lambda: actions.register(
                    instance_id, address, asked.capabilities, actor=AgentActor(caller)
                )
            )
        except ConfigError as error:
            name, reason = caller.agent.name, str(error)[:1000]
            await audit.commit_event(audit.event(name, "instance.refuse", name, reason=reason))
            code = Code.DENIED if isinstance(error, Forbidden) else Code.BAD_REQUEST
            raise Refusal(code, f"Nothing was registered. {reason}") from None
        return _reply_to_instance(snapshot, caller, capabilities=statuses)

    @openapi.operation("deregister_instance", "Send an instance no more calls", replies=_REPLIES)
    async def delete(self, request: HttpRequest, instance_id: UUID) -> HttpResponse:
        caller = _key_holder(self.caller)
        await run_orm(lambda: actions.deregister(instance_id, actor=AgentActor(caller)))
        return reply(outcomes.success(None))


class Heartbeat(AgentAPIView):
    @openapi.operation("heartbeat", "Say that an instance is still running", replies=_REPLIES)
    async def post(self, request: HttpRequest, instance_id: UUID) -> HttpResponse:
        snapshot, caller = self.snapshot, _key_holder(self.caller)
        if not await instances.renew(instance_id, caller.key_id):
            raise Refusal(Code.NOT_FOUND, "You have no such instance. Register it again.")
        return _reply_to_instance(snapshot, caller)


def _key_holder(caller: Caller) -> Caller:
    """A token is refused, since it is what a host application hands to the model's side."""
    if caller.restrictions.token_id:
        raise Refusal(Code.DENIED, "An instance uses its agent's key, not a token.")
    return caller


def _read(body: bytes) -> Registration:
    try:
        asked = msgspec.convert(envelope.parse_json(body), Registration)
    except msgspec.ValidationError as error:
        raise ConfigError(f"This is not a valid registration: {error}.") from None
    names = set()
    for offer in asked.capabilities:
        offer.name = normalise(offer.name)
        if offer.name in names:
            raise ConfigError(f"'{offer.name}' is offered twice.")
        if len(jsontext.dumps(offer)) > MAX_OFFER_BYTES:
            raise ConfigError(f"'{offer.name}' is larger than {MAX_OFFER_BYTES} bytes.")
        names.add(offer.name)
    return asked


async def _locate(caller: Caller, asked: Registration, peer: str) -> actions.InstanceAddress:
    url = URL(_Address.parse({"url": asked.url}).url)
    if url.raw_path_qs != "/" or url.fragment:
        raise ConfigError("Give the URL's scheme, host and port, and no path.")
    host = url.raw_host or ""
    await run_orm(lambda: actions.check_host(caller.agent.name, asked.capabilities, host))
    try:
        found = await offload.in_thread(
            caller.agent.id, socket.getaddrinfo, host, None, type=socket.SOCK_STREAM
        )
        addresses = [str(entry[4][0]) for entry in found]
        for address in addresses:
            egress.check(host, address)
    except egress.EgressRefused as refusal:
        raise Forbidden(f"The gateway may not call {host}: {refusal}.") from None
    except (OSError, UnicodeError):
        raise ConfigError(f"The gateway cannot resolve {host}.") from None
    return actions.InstanceAddress(str(url.origin()), host, addresses, peer)


def _reply_to_instance(snapshot: Snapshot, caller: Caller, **more: Any) -> HttpResponse:
    """All that an instance needs to verify its calls, and when to report again."""
    keys = snapshot.policy.signer.public_keys()
    terms = {"agent": caller.agent.name, "keys": keys, "heartbeat_seconds": instances.HEARTBEAT_S}
    return reply(outcomes.success(terms | more))
