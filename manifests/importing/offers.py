"""Recording what a watched upstream offers, and finding the changes that await review."""

from collections import defaultdict

from django.db import transaction
from django.db.models import QuerySet

from audit.writer import record_event
from connectors.base import Discovery
from manifests.importing.proposals import Proposal, propose
from registry.importers.models import Offer
from registry.models import Capability, Connector
from runtime.actors import GATEWAY


def record_offer(name: str, found: Discovery) -> None:
    """The first offer counts as reviewed, since the import that came before could see all of it."""
    with transaction.atomic():
        if (connector := Connector.objects.filter(name=name).first()) is None:
            return
        digests = _offered_digests(propose(connector.entry(), found))
        first = {"digests": digests, "reviewed": list(digests)}
        offer, _ = Offer.objects.select_for_update().get_or_create(first, connector=connector)
        if offer.digests != digests:
            changed = [
                op for op in offer.digests | digests if offer.digests.get(op) != digests.get(op)
            ]
            record_event(GATEWAY, "connector.offer", name, operations=changed[:100])
            offer.digests = digests
            offer.save(update_fields=["digests"])


def mark_reviewed(connector: Connector, proposal: Proposal) -> None:
    digests = _offered_digests(proposal)
    Offer.objects.filter(connector=connector).update(digests=digests, reviewed=list(digests))


def pending_changes(connectors: QuerySet[Connector]) -> dict[Connector, list[str]]:
    """The operations whose changes await review, for each of these connectors that has any."""
    offers = Offer.objects.filter(connector__in=connectors.values("pk")).select_related("connector")
    imported = defaultdict[int, list[Capability]](list)
    for capability in Capability.objects.filter(connector__in=[o.connector for o in offers]):
        if "imported" in capability.settings:
            imported[capability.connector_id].append(capability)
    found = {o.connector: _pending_operations(o, imported[o.connector_id]) for o in offers}
    return {connector: operations for connector, operations in found.items() if operations}


def _offered_digests(proposal: Proposal) -> dict[str, dict[str, str]]:
    offered = (item for item in proposal.items if item.verb != "gone")
    return {item.operation: item.after["imported"]["digests"] for item in offered}


def _pending_operations(offer: Offer, capabilities: list[Capability]) -> list[str]:
    new, changed = offer.digests.keys() - set(offer.reviewed), set()
    for capability in capabilities:
        imported = capability.settings["imported"]
        new.discard(imported["operation"])
        if capability.enabled and offer.digests.get(imported["operation"]) != imported["digests"]:
            changed.add(imported["operation"])
    return sorted(new | changed)
