"""The authorization code flow with PKCE, by which a person connects an account in a browser."""

import secrets
from collections.abc import Mapping
from datetime import timedelta
from hashlib import sha256
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.actors import PersonActor
from accounts.connected import actions, discovery, oauth, registration
from accounts.connected.models import ConnectedAccount, PendingAuthorization
from accounts.connected.upstream import Upstream
from connectors.http.specs import origin
from registry.models import Connector
from runtime import keyring
from runtime.errors import ConfigError

STATE_LIFE = timedelta(minutes=10)


def begin(
    connector: Connector, session_key: str, context: dict[str, Any], *, actor: PersonActor
) -> str:
    """The address to send the browser to. Raises `NotSent` if the upstream cannot be used."""
    owner, upstream = actions.owner_of_new_account(connector, actor), Upstream(connector)
    upstream.client_secret()  # A missing secret is reported before the person gives their consent.
    found = discovery.discover(upstream)
    scopes = list(found.scopes)
    earlier = connector.accounts.filter(person=owner, client__issuer=found.server.issuer).first()
    if earlier and upstream.mcp_url and not upstream.auth.scope:
        scopes += [*earlier.scope.split(), *earlier.missing_scope.split()]
    scope = " ".join(dict.fromkeys(scopes))
    client = registration.client_for(upstream, found, scope)
    state, verifier = secrets.token_urlsafe(32), secrets.token_urlsafe(48)
    endpoint, now = found.server.authorization_endpoint, timezone.now()
    PendingAuthorization.objects.filter(expires_at__lte=now).delete()
    PendingAuthorization.objects.create(
        state_digest=_digest(state),
        session_digest=_digest(session_key),
        person=actor.user,
        client=client,
        shared=owner is None,
        requires_iss=bool(found.server.authorization_response_iss_parameter_supported),
        authorize_origin=origin(endpoint, None),
        scope=scope,
        encrypted_verifier=keyring.current().encrypt(verifier.encode()),
        context=context,
        expires_at=now + STATE_LIFE,
    )
    return oauth.authorization_url(client, endpoint, scope, state, verifier)


def claim(
    connector: str, state: str, session_key: str, *, actor: PersonActor
) -> PendingAuthorization:
    """Use up a state. It works once, for the person, browser and connector that it was made for."""
    rows = PendingAuthorization.objects.filter(
        state_digest=_digest(state),
        session_digest=_digest(session_key),
        person=actor.user,
        client__connector__name=connector,
        expires_at__gt=timezone.now(),
    )
    pending = rows.select_related("client__connector").first()
    if pending is None or not rows.delete()[0]:
        raise ConfigError(
            _(
                "This answer has expired, was used already, or was not asked for in this browser. "
                "Open the link again and press Connect."
            )
        )
    return pending


def finish(
    pending: PendingAuthorization, answer: Mapping[str, Any], *, actor: PersonActor
) -> ConnectedAccount:
    """Exchange the answer's code, and store the account. Raises `ConfigError` or `NotSent`."""
    client = pending.client
    if not _is_from_issuer(pending, answer.get("iss")):
        raise ConfigError(_("This answer is not from the server that you were sent to."))
    if "error" in answer or not answer.get("code"):
        code = oauth.error_code(answer.get("error"))
        raise ConfigError(_("The upstream gave no access: it answered %s.") % code)
    verifier = keyring.current().decrypt(pending.encrypted_verifier).decode()
    upstream = _unchanged(pending)
    try:
        issued = oauth.exchange_code(upstream, client, answer["code"], verifier)
    except oauth.Refused as error:
        if error.of_client and client.source == registration.Source.REGISTERED:
            registration.forget(client)
        raise
    return actions.connect(
        _unchanged(pending).connector,
        issued.tokens,
        expires_at=issued.expires_at,
        client=client,
        scope=pending.scope,
        actor=actor,
    )


def _unchanged(pending: PendingAuthorization) -> Upstream:
    """The connector as it is now, unless it differs from what the person agreed to."""
    connector = Connector.objects.filter(pk=pending.client.connector_id).first()
    if connector:
        upstream = Upstream(connector)
        if oauth.is_current(upstream, pending.client) and upstream.auth.shared == pending.shared:
            return upstream
    raise ConfigError(_("The connector has changed. Open the link again and press Connect."))


def _is_from_issuer(pending: PendingAuthorization, iss: str | None) -> bool:
    """The check of RFC 9207, which compares the two names exactly."""
    if iss is None:
        return not pending.requires_iss
    if pending.client.issuer:
        return iss == pending.client.issuer
    origins = pending.authorize_origin, origin(pending.client.token_url, None)
    return f"{iss}/".startswith(tuple(f"{one}/" for one in origins))


def _digest(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()
