"""What a link to the Connect page asks of the person who opens it. The link proves nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from accounts import memberships
from accounts.actors import PersonActor
from acl.callers import CompiledAgent
from acl.models import Agent
from connectors.base import AccountAuth
from console.pages.base import current_config
from gateway.snapshot import Snapshot
from registry.catalogue import Tool
from registry.models import Connector
from registry.specs import NAMED_READ_KEYS
from runtime.actors import Forbidden
from runtime.errors import ConfigError

MAX_TENANT = 1024


class UnknownLink(ConfigError):
    """It has one text for every cause, so that a link cannot be used to find out names."""

    def __init__(self) -> None:
        super().__init__(_("This link names nothing that you can connect."))


@dataclass(frozen=True)
class Link:
    connector: Connector
    auth: AccountAuth
    agent: Agent | None
    tenant: str
    # Whether the agent is a program or a nested agent, which needs an allowance.
    is_program: bool


def read_link(name: str, query: Mapping[str, Any], actor: PersonActor) -> Link:
    """Raises `Forbidden` for another person's link, and otherwise `UnknownLink`."""
    connector = Connector.objects.filter(name=name).first()
    auth = connector.spec().account_auth() if connector else None
    if connector and auth and auth.shared and actor.may_on("change", connector):
        return Link(connector, auth, None, "", is_program=False)
    if query.get("user", actor.name) != actor.name:
        raise Forbidden(
            _("This link is for another person. You are logged in as %s, so nothing was connected.")
            % actor.name
        )
    tenant, groups = query.get("tenant", ""), memberships.groups_of_blocking(actor.name)
    if not (connector and auth) or groups is None or "\0" in tenant or len(tenant) > MAX_TENANT:
        raise UnknownLink
    snapshot = current_config()
    if "agent" not in query:
        if not _has_use_for(snapshot, connector, groups, actor):
            raise UnknownLink
        return Link(connector, auth, None, "", is_program=False)
    # A link with an agent may give that agent access, so it must say whom it is for.
    agent = snapshot.policy.agents.get(query["agent"]) if "user" in query else None
    if agent is None or not _may_call(snapshot, agent, connector, groups):
        raise UnknownLink
    row = Agent.objects.get(pk=agent.id)
    return Link(connector, auth, row, tenant, is_program=agent.spec.sign_in is None)


def _has_use_for(
    snapshot: Snapshot, connector: Connector, groups: tuple[str, ...], actor: PersonActor
) -> bool:
    own_agents = (agent for agent in snapshot.policy.agents.values() if agent.spec.sign_in)
    return (
        actor.may_on("view", connector)
        or connector.accounts.filter(person=actor.user).exists()
        or connector.allowances.filter(person=actor.user).exists()
        or any(_may_call(snapshot, agent, connector, groups) for agent in own_agents)
    )


def _may_call(
    snapshot: Snapshot, agent: CompiledAgent, connector: Connector, groups: tuple[str, ...]
) -> bool:
    """Whether a rule could let this agent call the connector for a person in these groups."""
    if not agent.spec.enabled or (agent.spec.sign_in and not agent.admits(groups)):
        return False
    roles, index = (
        agent.roles.union(grant.role for grant in agent.grants),
        snapshot.policy.rule_index,
    )
    tools = snapshot.catalogue.tools.values()
    own = {tool.name for tool in tools if tool.source.connector_id == connector.pk}
    # A `confirm` or `context` read needs no rule of its own, and may read from another connector.
    return any(
        tool.enabled
        and index.matches(roles, None, tool.name, tool.effect).for_groups(groups).allows
        for tool in tools
        if not own.isdisjoint([tool.name, *_named_reads(tool)])
    )


def _named_reads(tool: Tool) -> list[str]:
    settings = tool.source.settings
    return [settings[key]["capability"] for key in NAMED_READ_KEYS if settings.get(key)]
