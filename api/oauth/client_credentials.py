"""The client credentials grant: an agent's key for a token that is narrowed to one task."""

from typing import Annotated, Literal

import msgspec
from django.http import HttpRequest
from msgspec import Meta

from acl import tokens
from acl.callers import TokenRestrictions
from acl.signing import MAX_LIFETIME
from acl.specs import AgentSpec, Budget
from api import authentication
from api.envelope import Text
from api.oauth import forms
from api.oauth.forms import OAuthFailure
from audit import writer as audit
from gateway import snapshot
from registry.names import checked_pattern
from runtime import jsontext
from runtime.errors import ConfigError


class TokenRequest(msgspec.Struct):
    grant_type: Annotated[str, Meta(examples=["client_credentials"])]
    client_id: Annotated[str, Meta(description="The agent's name; or use HTTP Basic.")] = ""
    client_secret: Annotated[str, Meta(description="One of its keys.")] = ""
    scope: Annotated[str | None, Meta(description="Patterns, separated by spaces.")] = None
    resource_hint: Annotated[str | None, Meta(description="A JSON object.")] = None
    cost_budget: Annotated[
        str | None, Meta(description="A number for the session, or {per_session, per_day}.")
    ] = None
    user: Text | None = None
    tenant: Text | None = None
    session_id: Text | None = None
    expires_in: Annotated[int, Meta(ge=1, le=MAX_LIFETIME.seconds)] = tokens.LIFETIME_S
    code: Annotated[str, Meta(description="For the authorization_code grant.")] = ""
    code_verifier: Annotated[str, Meta(description="For the authorization_code grant.")] = ""
    redirect_uri: Annotated[str, Meta(description="For the authorization_code grant.")] = ""
    refresh_token: Annotated[str, Meta(description="For the refresh_token grant.")] = ""


class TokenReply(msgspec.Struct, omit_defaults=True):
    access_token: str
    token_type: Literal["Bearer"]
    expires_in: int
    scope: str
    # Only a person's client gets one.
    refresh_token: str | None = None


async def grant(request: HttpRequest, form: forms.Form) -> TokenReply:
    asked = _read(form)
    name, key = forms.basic_credentials(request) or (asked.client_id, asked.client_secret)
    policy = (await snapshot.current()).policy
    holder = policy.by_key(key)
    if holder is None or holder.agent.name != name:
        await authentication.audit_rejection(request, key)
        raise OAuthFailure("invalid_client", "Give the agent's name and one of its current keys.")
    restrictions = _restrictions(asked)
    try:
        token = tokens.issue(policy, holder, restrictions, asked.expires_in)
    except tokens.Widens as widens:
        code = "invalid_scope" if widens.parameter == "scope" else "invalid_request"
        raise OAuthFailure(code, f"{widens.parameter}: {widens}") from None
    authentication.record_use(holder.key_id)
    details = {"key_id": holder.key_id, "narrowing": restrictions, "expires_in": asked.expires_in}
    await audit.commit_event(audit.event(name, "token.issue", token.id, **details))
    return TokenReply(token.text, "Bearer", asked.expires_in, " ".join(token.scopes))


def _read(form: forms.Form) -> TokenRequest:
    """An empty limit is refused, since ignoring it would give a wider token.

    The exception is `scope`, which stock libraries send empty when they are given none.
    """
    forms.refuse_unknown_narrowing(form, TokenRequest.__struct_fields__)
    given = {name: values[0] for name, values in form.items() if values[0].strip()}
    for name in forms.NARROWING:
        if name in form and name not in given and name != "scope":
            raise forms.invalid(f"'{name}' is empty; give it a value or leave it out")
    try:
        return msgspec.convert(given, TokenRequest, strict=False)
    except msgspec.ValidationError as error:
        raise forms.invalid(error) from None


def _restrictions(asked: TokenRequest) -> TokenRestrictions:
    try:
        scopes = asked.scope and tuple(map(checked_pattern, asked.scope.split()))
    except ValueError as error:
        raise OAuthFailure("invalid_scope", str(error)) from None
    try:
        cost = jsontext.loads(asked.cost_budget or "{}")
        wanted = AgentSpec.parse(
            {
                "name": "token",
                "resource_hint": jsontext.loads(asked.resource_hint or "{}"),
                "cost_budget": cost if isinstance(cost, dict) else {"per_session": cost or 0},
            }
        )
    except (jsontext.BadJson, ConfigError) as error:
        raise OAuthFailure("invalid_request", f"resource_hint or cost_budget: {error}") from None
    budget = wanted.cost_budget or Budget()
    if asked.cost_budget and not budget.document():
        raise OAuthFailure(
            "invalid_request", "cost_budget sets no limit; give one or leave it out."
        )
    return TokenRestrictions(
        scopes=scopes or None,
        resource_hint=wanted.resource_hint or None,
        budget_per_session=budget.per_session,
        budget_per_day=budget.per_day,
        user=asked.user,
        tenant=asked.tenant,
        session_id=asked.session_id,
    )
