"""Where `reach import` reads an upstream: in this process, or on the gateway at REACH_URL."""

import os
from base64 import b64encode
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reach_project.cli import installation
from reach_project.cli.client import ApiError, RemoteClient, segment
from runtime.errors import ConfigError

if TYPE_CHECKING:
    from manifests.importing.flow import ImportRequest
    from manifests.importing.proposals import Proposal
    from registry.models import Connector


@dataclass(frozen=True)
class LocalImporter:
    """It does not use the API, because a first import needs no installation."""

    installed: bool

    def stored(self, name: str) -> "Connector | None":
        from registry.models import Connector

        return Connector.objects.filter(name=name).first() if self.installed else None

    def prepare(self, request: "ImportRequest") -> "Proposal":
        from manifests.importing import flow

        return flow.prepare(
            request, actor=installation.actor(), installed=self.installed, run=flow.run_on_new_loop
        )


@dataclass(frozen=True)
class RemoteImporter:
    api: RemoteClient

    def stored(self, name: str) -> "Connector | None":
        from registry.models import Connector

        try:
            entry = self.api.call("GET", f"connectors/{segment(name)}/")
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        connector = Connector()
        connector.set_spec(Connector.parse(entry))
        return connector

    def prepare(self, request: "ImportRequest") -> "Proposal":
        from manifests.importing.operator_accounts import AccountNeeded
        from manifests.importing.proposals import Item, Proposal
        from registry.importers.sources import is_url

        body = asdict(request)
        self.api.require_person(body.pop("account_of"))
        if request.type == "http" and request.source and not is_url(request.source):
            body |= _description_files(request)
        try:
            found = self.api.call("POST", "import/", body)
        except ApiError as error:
            if entry := error.body.get("connector"):
                raise AccountNeeded(entry, is_stored=error.body["is_stored"]) from None
            raise
        return Proposal(**found | {"items": [Item(**item) for item in found["items"]]})


Importer = LocalImporter | RemoteImporter


def choose_importer() -> Importer:
    """This also sets Django up."""
    if installation.is_remote():
        api = RemoteClient()
        os.environ["REACH_PUBLIC_URL"] = api.url  # for the links that are printed
        installation.set_up_without_database()
        return RemoteImporter(api)
    if installed := installation.exists():
        installation.connect()
    else:
        installation.set_up_without_database()
    return LocalImporter(installed)


def _description_files(request: "ImportRequest") -> dict[str, Any]:
    """The description is converted here once, to find the files that it refers to."""
    from manifests.source import read_file
    from registry.importers.sources import read_openapi

    source, files = Path(request.source), {}

    def read(path: str) -> bytes:
        content = read_file(Path(path), called=path)
        name = Path(path).relative_to(source.parent.resolve()).as_posix()
        files[name] = b64encode(content).decode()
        return content

    document = read_file(source, called=request.source)
    with suppress(ConfigError):  # The gateway reports what is wrong with it.
        read_openapi(document, request.source, "https://example.com", {}, read, lambda _: None)
    return {"document": b64encode(document).decode(), "files": files}
