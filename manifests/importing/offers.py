"""Recording what a watched upstream offers, and finding the changes that await review."""

from django.db import transaction
from django.db.models import QuerySet

from audit.writer import record_event
from connectors.base import Discovery
from manifests.importing.proposals import Proposal, propose
from registry.actions import changed_keys
from registry.importers.models import Offer
from registry.models import Connector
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
            changed = changed_keys(offer.digests, digests)
            record_event(GATEWAY, "connector.offer", name, operations=changed[:100])
            offer.digests = digests
            offer.save(update_fields=["digests"])


def mark_reviewed(connector: Connector, proposal: Proposal) -> None:
    digests = _offered_digests(proposal)
    Offer.objects.filter(connector=connector).update(digests=digests, reviewed=list(digests))


def pending_changes(connectors: QuerySet[Connector]) -> dict[Connector, list[str]]:
    """The operations whose changes await review, for each of these connectors that has any."""
    offers = Offer.objects.filter(connector__in=connectors.values("pk")).select_related("connector")
    offers = offers.prefetch_related("connector__capabilities")
    found = {offer.connector: _pending_operations(offer) for offer in offers}
    return {connector: operations for connector, operations in found.items() if operations}


def _offered_digests(proposal: Proposal) -> dict[str, dict[str, str]]:
    offered = (item for item in proposal.items if item.verb != "gone")
    return {item.operation: item.after["imported"]["digests"] for item in offered}


def _pending_operations(offer: Offer) -> list[str]:
    new, changed = offer.digests.keys() - set(offer.reviewed), set()
    for capability in offer.connector.capabilities.all():
        if (imported := capability.settings.get("imported")) is None:
            continue
        new.discard(imported["operation"])
        if capability.enabled and offer.digests.get(imported["operation"]) != imported["digests"]:
            changed.add(imported["operation"])
    return sorted(new | changed)
