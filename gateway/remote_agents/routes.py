"""Finding the route that governs a capability name, and applying routes to the catalogue."""

from dataclasses import dataclass
from functools import cached_property

from acl.models import Key
from acl.policy import Policy
from gateway.remote_agents.models import Route
from gateway.remote_agents.specs import RouteSpec
from registry.catalogue import Catalogue, CompiledConnector, Tool
from registry.models import Capability
from registry.names import matcher
from registry.specs import CapabilitySpec

TYPE = "agent"


class Routes:
    """Every route, as the database has it now."""

    def __init__(self) -> None:
        stored = (RouteSpec.stored(route.entry()) for route in Route.objects.all())
        self._narrowest_first = sorted(
            stored, key=lambda route: (-len(route.pattern.replace("*", "")), "*" in route.pattern)
        )

    def governing(self, name: str) -> RouteSpec | None:
        """The narrowest route that matches. It inherits approval and review from wider routes."""
        matching = [
            route for route in self._narrowest_first if matcher((route.pattern,)).match(name)
        ]
        if not matching:
            return None
        approval = next((route.approval for route in matching if route.approval), None)
        review = any(route.review for route in matching)
        return matching[0].model_copy(update={"approval": approval, "review": review})

    def granting(self, agent: str, name: str) -> RouteSpec | None:
        route = self.governing(name)
        return route if route and route.enabled and route.target == agent else None


@dataclass(frozen=True)
class RouteBinding:
    """The route and the keys with which an agent serves one capability."""

    route: RouteSpec
    # An instance stops serving when the key that it registered with is revoked.
    key_ids: frozenset[str]


class RoutedTool(Tool):
    """A tool with its route's settings applied. They are never stored in the capability."""

    def __init__(
        self, capability: Capability, connector: CompiledConnector, binding: RouteBinding | None
    ) -> None:
        super().__init__(capability, connector)
        self.binding = binding
        self.enabled = self.enabled and binding is not None

    @cached_property
    def spec(self) -> CapabilitySpec:
        # `super().spec` would cache a spec with no approval, which another thread could read.
        own = self._declared()
        if self.binding is None:
            return own
        route = self.binding.route
        approval = own.approval or route.approval
        if approval and own.sensitive:
            approval = approval.model_copy(update={"when": None})
        timeout_ms = own.timeout_ms or route.timeout_ms
        spec = own.model_copy(update={"approval": approval, "timeout_ms": timeout_ms})
        spec._binding = self.binding  # type: ignore[attr-defined]
        return spec


def target_of(tool: Tool) -> str | None:
    """The agent that serves this capability, if one does."""
    return tool.connector.spec.agent if tool.connector.spec.type == TYPE else None  # type: ignore[attr-defined]


def apply_routes(catalogue: Catalogue, policy: Policy) -> Catalogue:
    """Put each agent's capabilities under their route, in a catalogue that was just loaded."""
    served = [(tool, agent) for tool in catalogue.tools.values() if (agent := target_of(tool))]
    if not served:
        return catalogue
    routes, keys = Routes(), dict[str, frozenset[str]]()
    for name in {agent for _, agent in served}:
        if (owner := policy.agents.get(name)) and owner.spec.enabled:
            active = Key.objects.filter(agent=owner.id, revoked_at=None)
            keys[name] = frozenset(active.values_list("id", flat=True))
    for tool, agent in served:
        route = routes.granting(agent, tool.name)
        binding = RouteBinding(route, keys[agent]) if route and agent in keys else None
        if not (isinstance(tool, RoutedTool) and tool.binding == binding):
            catalogue.add(RoutedTool(tool.source, tool.connector, binding))
    return catalogue
