"""Profiles for the operations that have a server or credentials of their own."""

from urllib.parse import urlsplit

from connectors.base import Discovery
from connectors.http.specs import MAX_PROFILES, Profile
from registry.importers.loosening import Warn
from registry.importers.openapi.description import Description, Node, Unsupported
from registry.importers.openapi.naming import snake_case
from registry.importers.openapi.operations import Operation
from registry.importers.openapi.security import Security
from runtime.translation import gettext as _


class Profiles:
    def __init__(
        self,
        description: Description,
        operations: list[Operation],
        base_url: str,
        known: Node,
        warn: Warn,
    ) -> None:
        """`known` is the connector's entry so far. An import never changes a stored connector."""
        self._base, self._usual = base_url.rstrip("/"), description.servers()
        root = description.root
        self._names_a_host = bool(root.get("servers")) and any(map(_origin, self._usual))
        # A base URL that the description does not know, such as a proxy's, may serve anything.
        self._is_described = self._base in self._usual or any(
            self._base in operation.servers for operation in operations
        )
        self._stored = known.get("profiles", {}) if "base_url" in known else None
        self._warn = warn
        self._names: dict[str, str] = {}
        self._entries: dict[str, Node] = {}

    def key(self, operation: Operation, usual: Security, own: Security) -> Node:
        """The capability's `profile` key, if it needs one."""
        server, entry = self._server(operation), own.difference(usual)
        if not (server or entry):
            return {}
        words = [urlsplit(server).hostname or ""] if server else []
        words += [own.label] if entry else []
        entry = ({"base_url": server} if server else {}) | entry
        Profile.parse(entry)
        name = self._name("_".join(words), entry)
        if self._stored is not None and name not in self._stored:
            if server:
                raise Unsupported(
                    _(
                        "it is served from %(server)s; give the connector a profile '%(name)s' "
                        "with that base_url, and import again"
                    )
                    % {"server": server, "name": name}
                )
            return {}
        return {"profile": name}

    def add_to(self, found: Discovery) -> None:
        used = {entry.get("profile") for entry in found.capabilities.values()}
        if profiles := {name: entry for name, entry in self._entries.items() if name in used}:
            found.connector["profiles"] = profiles
        servers = {one.get("base_url") for one in profiles.values() if "anonymous" not in one}
        for server in sorted(filter(None, servers)) if self._stored is None else ():
            self._warn(f"Some operations go to {server}, with the connector's credentials.")

    def _name(self, words: str, entry: Node) -> str:
        if (name := self._names.get(identity := repr(entry))) is None:
            if len(self._entries) == MAX_PROFILES:
                raise Unsupported(
                    _("a connector has at most %(limit)s profiles") % {"limit": MAX_PROFILES}
                )
            name = snake_case(words)[:80].strip("_") or "profile"
            while name in self._entries:
                name += f"_{len(self._entries) + 1}"
            self._names[identity], self._entries[name] = name, entry
        return name

    def _server(self, operation: Operation) -> str | None:
        """The operation's base URL, unless that is the connector's."""
        if self._base in operation.servers:
            return None
        own, usual = operation.servers[0], self._usual
        # Lists of one length give the same stages, such as production and then test.
        if is_paired := self._base in usual and len(operation.servers) == len(usual):
            own = operation.servers[usual.index(self._base)]
        if is_paired or self._base == usual[0]:
            return own if _origin(own) else _origin(self._base) + own
        if self._is_described:
            raise Unsupported(
                _(
                    "it is served from %(server)s; import it as another connector, with that base "
                    "URL"
                )
                % {"server": own}
            )
        if operation.servers == usual:
            return None
        if _origin(own) in ("", _origin(usual[0])):
            # A relative URL, or one on the description's own host, moves with the base URL.
            prefix, path = self._base.removesuffix(urlsplit(usual[0]).path), urlsplit(own).path
            moved = prefix + path if prefix != self._base else _origin(self._base) + path
            return None if moved == self._base else moved
        if not self._names_a_host:
            return own
        # Credentials for a test or private installation must not go to the vendor's public host.
        self._warn(f"{operation.key} goes to the base URL, though it is described as at {own}.")
        return None


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}" if parts.netloc else ""
