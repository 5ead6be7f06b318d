"""What the page that confirms a deletion says: what prevents it, and what it will break."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.contrib.auth.models import Group
from django.db.models import PROTECT, QuerySet
from django.utils import timezone
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from accounts.group_references import all_references
from accounts.providers.models import IdentityProvider
from acl.models import Agent, Rule
from acl.specs import EVERYONE
from gateway.models import Call, State
from gateway.remote_agents.models import Route
from gateway.validation.references import Draft, find_problems
from registry.models import Capability, Connector, Secret
from registry.names import matcher
from runtime.actors import Actor

MAX_LIST_CHARS = 400

# A sentence that ends in a colon, and the names that follow it. It is shown if there are any.
Finding = tuple[str, Iterable[object]]


def obstacles(targets: Sequence[Any], actor: Actor) -> list[str]:
    model = type(targets[0])
    users = (
        one.related_model.objects.filter(**{f"{one.field.name}__in": targets})
        for one in model._meta.related_objects
        if one.on_delete is PROTECT
    )
    problems = find_problems({model: Draft(dropped=targets)}, actor)
    return [
        *_sentences((_("These still use it, so remove them first:"), rows) for rows in users),
        *(str(problem.error) for problem in problems),
    ]


def consequences(targets: Sequence[Any], actor: Actor) -> list[str]:
    """It names only what the actor may see."""
    find = _FINDERS.get(type(targets[0]))
    return _sentences(find(targets, actor)) if find else []


def _sentences(findings: Iterable[Finding]) -> list[str]:
    lists = ((text, ", ".join(sorted({str(one) for one in names}))) for text, names in findings)
    return [f"{text} {Truncator(names).chars(MAX_LIST_CHARS)}" for text, names in lists if names]


def _of_capabilities(capabilities: Sequence[Capability], actor: Actor) -> Iterator[Finding]:
    names = {one.name for one in capabilities}
    others = set(Capability.objects.values_list("name", flat=True)) - names

    def matches_only_these(pattern: str) -> bool:
        covers = matcher((pattern,)).match
        return any(map(covers, names)) and not any(map(covers, others))

    rules = (
        rule
        for rule in actor.restrict(Rule.objects.all())
        for key in ("allow", "deny", "match")
        if any(map(matches_only_these, rule.settings.get(key, ())))
    )
    yield _("A pattern of these rules will match nothing:"), rules
    yield _waiting(Call.objects.filter(capability__in=names), actor)


def _of_agents(agents: Sequence[Agent], actor: Actor) -> Iterator[Finding]:
    names = {one.name for one in agents}
    keys = (key.pk for one in agents for key in actor.restrict(one.keys.filter(revoked_at=None)))
    yield _("These keys will stop working:"), keys
    clients = (actor.restrict(one.client_connections.select_related("person")) for one in agents)
    people = (client.person for rows in clients for client in rows)
    yield _("The clients of these people will be disconnected:"), people
    grants = (actor.restrict(one.grants.filter(expires_at__gt=timezone.now())) for one in agents)
    yield _("These temporary roles will end:"), (one.role for rows in grants for one in rows)
    routes = (one for one in actor.restrict(Route.objects.all()) if one.settings["target"] in names)
    yield _("These routes will have no agent:"), routes
    yield _waiting(Call.objects.filter(agent_name__in=names), actor)


def _of_rules(rules: Sequence[Rule], actor: Actor) -> Iterator[Finding]:
    agents = list(actor.restrict(Agent.objects.all()))

    def under(*keys: str) -> Iterator[Agent]:
        having = (rule for rule in rules if rule.enabled and any(map(rule.settings.get, keys)))
        roles = {role for rule in having for role in rule.settings["role"]}
        return (one for one in agents if roles & {EVERYONE, *one.settings.get("roles", ())})

    yield _("These agents will lose what only this allows:"), under("allow")
    yield _("This will no longer restrict or control these agents:"), under("deny", "match")


def _of_connectors(connectors: Sequence[Connector], actor: Actor) -> Iterator[Finding]:
    accounts = (actor.restrict(one.accounts.select_related("person")) for one in connectors)
    people = (one.person or _("One shared account") for rows in accounts for one in rows)
    yield _("These accounts at the upstream will be disconnected:"), people


def _of_secrets(secrets: Sequence[Secret], actor: Actor) -> Iterator[Finding]:
    names = {one.name for one in secrets}
    given = actor.restrict(Connector.objects.filter(secrets__in=secrets))
    users = (one for one in given if any(c.secret in names for c in one.spec().credentials()))
    yield _("Calls through these connectors will fail:"), users


def _of_routes(routes: Sequence[Route], _actor: Actor) -> Iterator[Finding]:
    yield _("Calls to these patterns will reach no agent:"), (r.settings["pattern"] for r in routes)


def _of_groups(groups: Sequence[Group], _actor: Actor) -> Iterator[Finding]:
    names = {one.name for one in groups}
    members = (person for one in groups for person in one.user_set.all())
    yield _("These people will lose the rights that it gives:"), members
    entries = (one.entry for one in all_references() if one.group in names)
    yield _("These will name a group that has no members:"), entries


def _of_providers(providers: Sequence[IdentityProvider], _actor: Actor) -> Iterator[Finding]:
    people = (one.person for p in providers for one in p.identities.select_related("person"))
    yield _("These people will no longer log in through it:"), people


def _waiting(calls: QuerySet[Call], actor: Actor) -> Finding:
    waiting = actor.restrict(calls.filter(state__in=(State.AWAITING_APPROVAL, State.QUEUED)))
    names = waiting.order_by().values_list("capability", flat=True).distinct()
    return _("The open tickets and queued calls of these capabilities will not be sent:"), names


_FINDERS: dict[type, Any] = {
    Capability: _of_capabilities,
    Agent: _of_agents,
    Rule: _of_rules,
    Connector: _of_connectors,
    Secret: _of_secrets,
    Route: _of_routes,
    Group: _of_groups,
    IdentityProvider: _of_providers,
}
