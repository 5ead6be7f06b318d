"""One session's calls and changes of labels, in the order of time, a page at a time."""

from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from django.db.models import Q, QuerySet

from acl.callers import CLIENT_PREFIX
from audit.models import CallRecord, Event

PAGE_SIZE = 200


@dataclass(frozen=True)
class Timeline:
    key: str
    # The latest row of each call, and the events, oldest first.
    entries: list[CallRecord | Event]
    # The `until` of the page before this one, if there is one.
    earlier: datetime | None

    @property
    def first_call(self) -> CallRecord | None:
        return next((entry for entry in self.entries if isinstance(entry, CallRecord)), None)

    @property
    def session_id(self) -> str:
        """A person's client is one session, whatever ids its calls name."""
        if (call := self.first_call) is None:
            return ""
        sign_in = (call.narrowing or {}).get("sign_in")
        return CLIENT_PREFIX + sign_in["connection"] if sign_in else call.session_id


def page(
    records: QuerySet[CallRecord], events: QuerySet[Event], key: str, until: datetime | None
) -> Timeline | None:
    """The newest entries up to and including `until`. None if the viewer may see none."""
    in_time = Q(timestamp__lte=until) if until else Q()
    calls = records.filter(in_time, session_key=key).defer("input_args", "output_summary")
    changes = events.filter(in_time, subject=key, action__startswith="label.")
    rows: list[CallRecord | Event] = [
        *calls.order_by("-timestamp")[: PAGE_SIZE + 1],
        *changes.order_by("-timestamp")[: PAGE_SIZE + 1],
    ]
    rows.sort(key=attrgetter("timestamp", "pk"))
    # Several entries may have the same time, so a page ends between two times.
    earlier = rows[-PAGE_SIZE - 1].timestamp if len(rows) > PAGE_SIZE else None
    entries = [row for row in rows if earlier is None or row.timestamp > earlier]
    return Timeline(key, entries, earlier) if rows else None
