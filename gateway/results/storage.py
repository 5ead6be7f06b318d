"""Files in Django's storage. Each is encrypted a frame at a time, and never held whole."""

import asyncio
import logging
import os
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from django.db.models.functions import Now
from django.utils import timezone

from acl.callers import Owner
from gateway.models import Blob
from gateway.results import quota
from runtime import background, keyring, offload
from runtime.errors import BackendUnavailable
from runtime.orm_threads import run_orm

# Longer than a ticket waits by default, so that a file outlasts the approval of its call.
LIFETIME = timedelta(hours=48)
FRAME = 256 * 1024
_TAG = 16
_BATCH = 1000

log = logging.getLogger(__name__)
_threads = offload.FairPool("storage", size=16, share=4)


class FileTooLarge(Exception):
    def __init__(self) -> None:
        super().__init__(f"the file is larger than {settings.REACH_MAX_FILE_BYTES} bytes")


def new_blob(owner: Owner, name: str, content_type: str) -> Blob:
    name = "".join(filter(str.isprintable, name.replace("\\", "/").rpartition("/")[2]))[:200]
    return Blob(
        id=secrets.token_hex(16),
        **owner.columns(),
        name="file" if name in ("", ".", "..") else name,
        content_type="".join(filter(str.isprintable, content_type))[:200],
        size=0,
        expires_at=timezone.now() + LIFETIME,
    )


async def save(blob: Blob, chunks: AsyncIterable[bytes], expected_size: int = 0) -> Blob:
    """Raises `FileTooLarge`, and for an upload `QuotaExceeded`. After an error nothing is kept."""
    cipher = keyring.current().cipher(blob.id.encode())
    try:
        # The row is saved first, so that the bytes are deleted later even if this process dies.
        reserved = await _reserve(blob, expected_size, expected_size or FRAME)
        await _storage(blob, _create_draft, blob.id)
        async for frame in _frames(chunks):
            if (size := blob.size + len(frame)) > settings.REACH_MAX_FILE_BYTES:
                raise FileTooLarge
            if size > reserved:
                reserved = await _reserve(blob, size, 2 * size)
            encrypted = cipher.encrypt(frame_nonce(blob.size // FRAME), frame, None)
            await _storage(blob, _append_to_draft, blob.id, encrypted)
            blob.size = size
        await _storage(blob, _store_draft, blob.id)
        _delete_soon(blob, await run_orm(partial(quota.complete, blob)))
    except BaseException:
        await asyncio.shield(background.spawn(_abandon(blob)))
        raise
    return blob


async def read(blob: Blob, start: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
    cipher, end = keyring.current().cipher(blob.id.encode()), blob.size if end is None else end
    with await _storage(blob, default_storage.open, blob.id) as file:
        await _storage(blob, file.seek, start // FRAME * (FRAME + _TAG))
        for offset in range(start - start % FRAME, end, FRAME):
            encrypted = await _storage(blob, file.read, FRAME + _TAG)
            frame = cipher.decrypt(frame_nonce(offset // FRAME), encrypted, None)
            yield frame[max(0, start - offset) : end - offset]


def delete_expired() -> None:
    """A file that cannot be deleted keeps its row, so the next clean-up tries it again."""
    expired = Blob.in_any_state.filter(expires_at__lte=Now()).order_by("agent_id")
    for agent_id, rows in groupby(expired.values_list("agent_id", "pk").iterator(), itemgetter(0)):
        while ids := [blob_id for _, blob_id in islice(rows, _BATCH)]:
            quota.discard(agent_id, ids)
            Blob.in_any_state.filter(pk__in=_delete_files(ids)).delete()


async def _reserve(blob: Blob, needed: int, wanted: int) -> int:
    reserved, evicted = await run_orm(partial(quota.reserve, blob, needed, wanted))
    _delete_soon(blob, evicted)
    return reserved


async def _abandon(blob: Blob) -> None:
    await _storage(blob, _delete_files, [blob.id])
    with suppress(BackendUnavailable):
        await run_orm(partial(quota.discard, blob.agent_id, [blob.id]))


def _delete_soon(new: Blob, evicted: list[str]) -> None:
    if evicted:
        background.spawn(_storage(new, _delete_files, evicted))


def _delete_files(ids: list[str]) -> list[str]:
    """Returns the ids of those that are gone."""
    deleted = []
    for blob_id in ids:
        try:
            _draft_path(blob_id).unlink(missing_ok=True)
            default_storage.delete(blob_id)
        except Exception as error:
            log.error("The stored file %s could not be deleted: %r", blob_id, error)
        else:
            deleted.append(blob_id)
    return deleted


class _Draft(File):  # type: ignore[type-arg]
    def temporary_file_path(self) -> str:
        """With this method, Django's own storage renames the file and does not copy it."""
        return str(self.name)


def _draft_path(blob_id: str) -> Path:
    return quota.local_folder() / f"{blob_id}.part"


def _create_draft(blob_id: str) -> None:
    quota.local_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    _draft_path(blob_id).touch(mode=0o600)


def _append_to_draft(blob_id: str, content: bytes) -> None:
    with _draft_path(blob_id).open("r+b") as file:  # This mode never recreates a deleted draft.
        file.seek(0, os.SEEK_END)
        file.write(content)


def _store_draft(blob_id: str) -> None:
    with _draft_path(blob_id).open("rb") as file:
        default_storage.save(blob_id, _Draft(file))
    _draft_path(blob_id).unlink(missing_ok=True)


async def _storage(blob: Blob, operation: Callable[..., Any], *arguments: Any) -> Any:
    """Run a storage operation in a thread. Each storage backend raises its own kinds of error."""
    try:
        return await _threads.run(blob.agent_id, partial(operation, *arguments))
    except Exception as error:
        log.error("The file storage failed: %r", error)
        raise BackendUnavailable("file storage") from error


def frame_nonce(frame: int) -> bytes:
    return frame.to_bytes(12)  # This is unique, since each blob or part has a key of its own.


async def _frames(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    pending = bytearray()
    async for chunk in chunks:
        pending += chunk
        while len(pending) >= FRAME:
            yield bytes(pending[:FRAME])
            del pending[:FRAME]
    if pending:
        yield bytes(pending)
