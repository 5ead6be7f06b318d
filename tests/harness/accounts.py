"""Connected accounts, stored directly."""

import secrets
from datetime import timedelta

from django.utils import timezone

from accounts.actors import PersonActor
from accounts.connected.models import ConnectedAccount, Tokens
from acl.allowances import allow
from acl.models import Agent
from registry.models import Connector


def new_token():
    return f"tok_{secrets.token_urlsafe(24)}"


def give_account(world, person, refresh_token=None, expires_in=None, **fields):
    """Connect the person's account, or the shared one for None, and return its token."""
    connector, token, now = Connector.objects.get(name=world.name), new_token(), timezone.now()
    stored = {
        "origin": connector.spec().origin(),
        "encrypted_tokens": Tokens(token, refresh_token).encrypted(),
        "expires_at": None if expires_in is None else now + timedelta(seconds=expires_in),
        "connected_at": now - timedelta(hours=1, microseconds=1),
    }
    ConnectedAccount.objects.update_or_create(stored | fields, connector=connector, person=person)
    return token


def give_allowance(world, person, agent=None, tenant=None):
    connector = Connector.objects.get(name=world.name)
    agent = Agent.objects.get(name=agent or world.name)
    return allow(connector, agent, tenant, actor=PersonActor(person))


def bearers(requests):
    return [one.headers.get("Authorization", "").removeprefix("Bearer ") for one in requests]
