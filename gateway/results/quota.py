"""The limit on what one agent keeps in the file storage, and the count of what it has there.

A file is counted before its bytes are written. These functions block, so run them in a thread.
"""

import heapq
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import copy
from datetime import timedelta
from itertools import count
from pathlib import Path

from django.conf import settings
from django.core.files.storage import FileSystemStorage, storages
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from gateway.models import Blob, BlobState, StorageUse
from runtime.orm_threads import execute

DEFAULT_LIMIT = 5 * 2**30
# Even an empty file takes a block of the disk and a row.
MIN_FILE_BYTES = 4096
# If a process dies while it writes a file, the room is given back after this long.
WRITING_LIFETIME = timedelta(hours=2)
_OWNERS_AT_ONCE = 1000
_PAGE = 200

_ADD = """
    INSERT INTO gateway_storageuse AS used (agent_id, tenant, "user", total, uploads)
    VALUES (%s, %s, %s, %s, %s)
    ON CONFLICT (agent_id, tenant, "user") DO UPDATE
    SET total = used.total + excluded.total, uploads = used.uploads + excluded.uploads
"""
_USE = """
    SELECT coalesce(sum(total), 0)::bigint, coalesce(sum(uploads), 0)::bigint
    FROM gateway_storageuse WHERE agent_id = %s
"""
_DISCARD = f"""
    WITH discarded AS (
        UPDATE gateway_blob SET state = 'discarded', expires_at = now()
        WHERE id = ANY(%s) AND state <> 'discarded'
        RETURNING agent_id, tenant, "user", capability, greatest(size, {MIN_FILE_BYTES}) AS size
    )
    UPDATE gateway_storageuse AS used
    SET total = used.total - freed.total, uploads = used.uploads - freed.uploads
    FROM (
        SELECT agent_id, tenant, "user", sum(size) AS total,
            coalesce(sum(size) FILTER (WHERE capability = ''), 0) AS uploads
        FROM discarded GROUP BY 1, 2, 3
    ) AS freed
    WHERE (used.agent_id, used.tenant, used."user") = (freed.agent_id, freed.tenant, freed."user")
"""


class QuotaExceeded(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(
            f"this agent's uploads would take more than its limit of {limit} bytes. "
            "Each upload is deleted when it expires, which makes room again"
        )


def local_folder() -> Path:
    """Where files are written: the storage's own folder, or the temporary one if it has none."""
    storage = storages["default"]
    is_local = isinstance(storage, FileSystemStorage)
    return Path(storage.path("") if is_local else tempfile.gettempdir())


def free_bytes(folder: Path) -> int:
    """The free space on the disk that holds this folder, or that will hold it."""
    return shutil.disk_usage(next(filter(Path.exists, (folder, *folder.parents)))).free


def current_limit() -> int:
    return settings.REACH_MAX_STORED_BYTES or min(DEFAULT_LIMIT, free_bytes(local_folder()) // 4)


def reserve(blob: Blob, needed: int, wanted: int) -> tuple[int, list[str]]:
    """Count `needed` bytes for a file that is being written, or up to `wanted` if they are free.

    Returns the bytes that it counted, and the ids of the results that it discarded to make room.
    Raises `QuotaExceeded`, but only for an upload.
    """
    row, limit, needed = copy(blob), current_limit(), max(needed, MIN_FILE_BYTES)
    with _locked(blob.agent_id):
        total, uploads = _use_without(blob)
        if blob.is_upload and uploads + needed > limit:
            raise QuotaExceeded(limit)
        row.state, row.expires_at = BlobState.WRITING, timezone.now() + WRITING_LIFETIME
        row.size = max(needed, min(wanted, limit - total))
        return row.size, _save_and_make_room(row, limit - total)


def complete(blob: Blob) -> list[str]:
    """Count the file at its final size, and make it readable. Returns the discarded results."""
    limit = current_limit()
    if _use_of(blob.agent_id)[0] <= limit and _store_if_counted(blob):
        return []
    with _locked(blob.agent_id):
        total, _ = _use_without(blob)
        return _save_and_make_room(blob, limit - total)


def discard(agent_id: int, ids: Collection[str]) -> None:
    """Stop counting these files of one agent. Their rows stay until their bytes are deleted."""
    with _locked(agent_id):
        execute(_DISCARD, [list(ids)])
        StorageUse.objects.filter(agent_id=agent_id, total=0).delete()


@contextmanager
def _locked(agent_id: int) -> Iterator[None]:
    with transaction.atomic():
        execute("SELECT pg_advisory_xact_lock(hashtext('storage quota'), %s::int)", [agent_id])
        yield


def _use_without(blob: Blob) -> tuple[int, int]:
    """Take this file out of the count. Returns the agent's bytes in all, and in uploads."""
    execute(_DISCARD, [[blob.id]])
    return _use_of(blob.agent_id)


def _store_if_counted(blob: Blob) -> bool:
    """A file that has exactly the size that was reserved changes no count, and needs no lock."""
    fields = {name: value for name, value in vars(blob).items() if name not in ("id", "_state")}
    row = Blob.in_any_state.filter(pk=blob.pk, state=BlobState.WRITING, size=blob.size)
    return bool(row.update(**fields))


def _use_of(agent_id: int) -> tuple[int, int]:
    [(total, uploads)] = execute(_USE, [agent_id])
    return total, uploads


def _save_and_make_room(row: Blob, room: int) -> list[str]:
    size = max(row.size, MIN_FILE_BYTES)
    row.save()
    execute(_ADD, [row.agent_id, row.tenant, row.user, size, size if row.is_upload else 0])
    if evicted := _choose_results(row, size - room) if size > room else []:
        execute(_DISCARD, [evicted])
    return evicted


def _choose_results(new: Blob, excess: int) -> list[str]:
    """Take the oldest result of the owner who stores the most, until `excess` bytes are free."""
    uses = StorageUse.objects.filter(agent_id=new.agent_id, total__gt=F("uploads"))
    largest = uses.order_by("-total", "pk")[:_OWNERS_AT_ONCE]
    owners = [(-use.total, use.pk, _oldest_results(use, new)) for use in largest]
    chosen = []
    while excess > 0 and owners:
        negative_total, use_id, results = heapq.heappop(owners)
        if oldest := next(results, None):
            chosen.append(oldest[0])
            excess -= (size := max(oldest[1], MIN_FILE_BYTES))
            heapq.heappush(owners, (negative_total + size, use_id, results))
    return chosen


def _oldest_results(use: StorageUse, new: Blob) -> Iterator[tuple[str, int]]:
    """The ids and sizes of an owner's results. The new one's reply may name its call's files."""
    results = Blob.objects.filter(**use.owner.columns()).exclude(capability="").exclude(pk=new.pk)
    if new.call_id:
        results = results.exclude(call_id=new.call_id, is_result=False)
    rows = results.order_by("expires_at").values_list("pk", "size")
    for start in count(step=_PAGE):
        if not (page := list(rows[start : start + _PAGE])):
            return
        yield from page
