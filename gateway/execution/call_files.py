"""The files that a call names in its arguments, and those that its upstream returns."""

import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import msgspec

from connectors.base import PerhapsSent
from connectors.files import FILE_PREFIX, File, Files
from gateway.invocation import Invocation
from gateway.models import Blob
from gateway.outcomes import Code, Refusal
from gateway.results import handling, release, storage
from gateway.results.redaction import files as file_redaction
from gateway.results.redaction.detectors import detectors_for

MAX_FILES = 100
WITHHELD = (
    "The call succeeded, but a file in its result is withheld: a rule hides some kinds of data, "
    "and the file cannot be searched for them. Tell the user so. Calling again will not help."
)

_PREFIX = FILE_PREFIX.encode()
# In JSON, a quote with no backslash before it begins or ends a string.
_REFERENCE = re.compile(rb'(?<!\\)"(%s[0-9a-f]{1,64})"' % _PREFIX)


class CallFiles(Files):
    def __init__(self, call: Invocation, named: dict[str, Blob]) -> None:
        self._call, self._named = call, named
        self.has_withheld = False

    def named(self, argument: Any) -> File | None:
        if isinstance(argument, str) and (blob := self._named.get(argument)):
            return File(blob.name, blob.content_type, blob.size, partial(release.file, blob))
        return None

    async def keep(self, name: str, content_type: str, chunks: AsyncIterator[bytes]) -> Any:
        call, redact = self._call, self._call.redact
        name, content_type = map(redact.result, (name, content_type))
        demanded, chunks = handling.before_result(call), redact.file(chunks)
        if demanded.redacts:  # Before they are shortened, which could cut a value.
            name, content_type = detectors_for(demanded).redacted([name, content_type])
        blob = storage.new_blob(call.caller.owner, name, content_type)
        blob.capability, blob.session_id = call.tool.name, call.session_id
        blob.call_id, call.kept_files = call.call_id, (*call.kept_files, blob.id)
        blob.handling = msgspec.to_builtins(demanded)
        if demanded.redacts:
            chunks = file_redaction.redacted(demanded, blob, chunks)
        try:
            return (await storage.save(blob, chunks)).described()
        except file_redaction.Unsearchable as error:
            self.has_withheld = True
            return {"withheld": str(error), "name": blob.name, "content_type": blob.content_type}
        except storage.FileTooLarge as error:
            raise PerhapsSent(str(error), transient=False) from None


def references_in(encoded: bytes) -> set[str]:
    """The references to files in a JSON text."""
    found = _REFERENCE.findall(encoded) if _PREFIX in encoded else ()
    return {reference.decode() for reference in found}


async def files_for(call: Invocation) -> Files:
    """Raises `Refusal` if an argument refers to a file that the caller does not have."""
    if not (references := references_in(call.encoded_arguments)):
        return CallFiles(call, {})
    if len(references) > MAX_FILES:
        raise Refusal(Code.TOO_LARGE, f"A call may name at most {MAX_FILES} files.")
    named = await release.find_blobs(call.snapshot, call.caller.naming(call.session_id), references)
    if missing := sorted(references - named.keys()):
        message = f"You have no file {missing[0]}; it may have expired. Upload it again."
        raise Refusal(Code.VALIDATION_ERROR, message, problems=[{"path": "", "message": message}])
    call.file_labels = frozenset().union(*(handling.of_blob(one).labels for one in named.values()))
    return CallFiles(call, named)
