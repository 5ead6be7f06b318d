"""Choosing credentials from a description's security schemes and parameters."""

import re
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

from audit.sensitive_names import is_credential_name
from connectors.http.specs import HEADER_NAME
from registry.importers.openapi.description import Description, Node, items, join_url, mapping, text
from registry.importers.openapi.naming import snake_case
from registry.importers.openapi.operations import Operation

_PLACES = ("header", "query", "cookie")
_CREDENTIAL = re.compile(
    r"(x_)?(authorization|(api|app|access|auth|private|subscription)_?(key|token)|token|key)"
)
# These headers change or confirm a login, and give no access by themselves.
_SUPPLEMENT = re.compile(r"(?i)sudo|impersonat|otp\b|2fa|mfa")
# Gitea and Forgejo ask for the prefix `token` in these words, and take `Bearer` as well.
_TAKES_BEARER = re.compile(r'(?i)bearer|prepended with "token"')


@dataclass(frozen=True)
class Security:
    """The credentials that a request carries: the connector's, or one operation's."""

    # The first is `auth`, and the others are `extra_auth`.
    credentials: tuple[Node, ...]
    # The places and names of the keys that the description's schemes define.
    keys: frozenset[tuple[str, str]]
    # A credential that most operations list among their parameters.
    common: str | None
    # Words for the name of a profile with these credentials.
    label: str = ""

    @property
    def auth(self) -> Node | None:
        return self.credentials[0] if self.credentials else None

    def entry(self) -> Node:
        keys = {"auth": self.auth, "extra_auth": list(self.credentials[1:])}
        return deepcopy({key: value for key, value in keys.items() if value})

    def difference(self, usual: "Security") -> Node:
        """The keys of a profile that sends these credentials in place of the usual ones."""
        if self.credentials == usual.credentials:
            return {}
        entry = self.entry() or {"anonymous": True}
        if self.auth == usual.auth and "extra_auth" in entry:
            del entry["auth"]
        return entry

    def is_credential(self, place: str, name: str) -> bool:
        """A `token` in a header is a credential, but in a query it may be a page cursor."""
        if place == "path":
            return False
        in_header = place == "header" and _CREDENTIAL.fullmatch(snake_case(name))
        return bool(in_header) or name == self.common or (place, name.lower()) in self.keys

    def sends(self, place: str, name: str) -> bool:
        """Whether one of the credentials fills this parameter on every request."""
        return (place, name.lower()) in map(_place, self.credentials)


class Schemes:
    """A description's security schemes, and which of them each operation needs."""

    def __init__(
        self, description: Description, operations: Sequence[Operation], base_url: str, name: str
    ) -> None:
        """`name` starts the name of each secret. By default it is made from the title."""
        root = self._root = description.root
        title = snake_case(text(mapping(root.get("info")).get("title")).lower())[:40].strip("_")
        self._prefix = name or title or "api"
        written = mapping(root.get("components")).get(
            "securitySchemes", root.get("securityDefinitions")
        )
        schemes = {key: _dereference(description, node) for key, node in mapping(written).items()}
        self._schemes, self._auths = schemes, _ranked_auths(schemes, root, operations, base_url)
        self._secrets: dict[str, str] = {}
        keys = frozenset(
            (text(scheme.get("in")), text(scheme.get("name")).lower())
            for scheme in schemes.values()
            if scheme.get("type") == "apiKey"
        )
        uses = _credential_parameters(operations)
        counts = Counter(name for _, name in uses.elements())
        common = next((name for name, n in counts.most_common(1) if n * 2 > len(operations)), None)
        for (place, key), _ in uses.most_common():
            auth = _auth({"type": "apiKey", "in": place, "name": key}, base_url, [])
            if auth and not self._auths and (place == "header" or key == common):
                self._auths = {key: auth}
        self._usual = self._usual_requirement(operations)
        # What the connector sends.
        self.usual = Security(self._credentials(self._usual), keys, common)
        elsewhere = any(key == common and not self.usual.sends(at, key) for at, key in uses)
        if (auth := self.usual.auth) and elsewhere and auth["type"] != "basic":
            auth["parameter"] = common

    def for_operation(self, operation: Operation) -> Security:
        if operation.node.get("security") == []:
            own = replace(self.usual, credentials=(), label="anonymous")
        elif (choices := self._requirements(operation)) and not any(map(self._is_met, choices)):
            rank = list(self._auths).index
            names = min(choices, key=lambda one: (len({*one} - {*self._usual}), rank(one[0])))
            own = replace(self.usual, credentials=self._credentials(names), label="_".join(names))
        else:
            own = self.usual
        return self._with_required_keys(own, operation)

    def _with_required_keys(self, own: Security, operation: Operation) -> Security:
        """Some descriptions give a credential only as a required parameter."""
        for parameter in operation.parameters:
            place, name = text(parameter.get("in")), text(parameter.get("name"))
            is_needed = parameter.get("required") is True and own.is_credential(place, name)
            if not is_needed or own.sends(place, name):
                continue
            if self.usual.sends(place, name) or name == own.common:
                own = own if own.credentials else self.usual
            if own.sends(place, name) or name == (own.auth or {}).get("parameter"):
                continue
            if auth := _auth({"type": "apiKey", "in": place, "name": name}, "", []):
                same = (key for key, one in self._auths.items() if _place(one) == _place(auth))
                auth["secret"] = self._secret(next(same, name))
                label = f"{own.label}_{name}" if own.credentials else name
                own = replace(own, credentials=(*own.credentials, auth), label=label)
        return own

    def _requirements(self, operation: Operation) -> list[tuple[str, ...]]:
        """The sets of schemes that it accepts, each with its best first. Any one is enough."""
        written = items(operation.node.get("security", self._root.get("security")))
        found = [tuple(name for name in self._auths if name in mapping(one)) for one in written]
        # A requirement that names only unusable schemes is no choice, unlike an empty one.
        return [names for names, one in zip(found, written, strict=True) if names or not one]

    def _usual_requirement(self, operations: Sequence[Operation]) -> tuple[str, ...]:
        """The schemes that most often go together with the best one."""
        best = tuple(self._auths)[:1]
        counts = Counter(
            names for one in operations for names in self._requirements(one) if names[:1] == best
        )
        return max(counts, key=lambda names: (counts[names], -len(names)), default=best)

    def _is_met(self, names: tuple[str, ...]) -> bool:
        return all(any(self._is_same(name, sent) for sent in self._usual) for name in names)

    def _is_same(self, one: str, other: str) -> bool:
        """A token from an OAuth flow is a bearer token, under whichever scheme it is sent."""
        kinds = {self._schemes.get(name, {}).get("type") for name in (one, other)}
        places = {_place(self._auths[name]) for name in (one, other)}
        return one == other or (len(places) == 1 and bool(kinds & {"oauth2", "openIdConnect"}))

    def _credentials(self, names: tuple[str, ...]) -> tuple[Node, ...]:
        """One for each place. Only the first may fetch tokens, so such a one is put first."""
        by_place: dict[tuple[str, str], Node] = {}
        for name in sorted(names, key=lambda name: "token_url" not in self._auths[name]):
            if (place := _place(auth := self._auths[name])) not in by_place:
                auth["secret"] = self._secret(name)
                by_place[place] = auth
        return tuple(by_place.values())

    def _secret(self, scheme: str) -> str:
        if scheme not in self._secrets:
            word = snake_case(scheme)[:60].strip("_") if self._secrets else "credential"
            name = f"{self._prefix}_{word or 'credential'}"
            while name in self._secrets.values():
                name += f"_{len(self._secrets) + 1}"
            self._secrets[scheme] = name
        return self._secrets[scheme]


def _place(auth: Node) -> tuple[str, str]:
    given = ((place, auth[place].lower()) for place in _PLACES if place in auth)
    return next(given, ("header", "authorization"))


def _dereference(description: Description, scheme: object) -> Node:
    reference = text(mapping(scheme).get("$ref"))
    return mapping(description.target(reference) if reference.startswith("#") else scheme)


def _credential_parameters(operations: Sequence[Operation]) -> Counter[tuple[str, str]]:
    uses: Counter[tuple[str, str]] = Counter()
    for operation in operations:
        for parameter in operation.parameters:
            place, name = text(parameter.get("in")), text(parameter.get("name"))
            prose = text(parameter.get("description"))
            # A bare `key` or `token` outside a header may well name a record or a page.
            vague = name.lower() in ("key", "token") and place != "header"
            explained = re.search(r"(?i)auth|api.?(key|token)|access.token|credential", prose)
            if (
                place != "path"
                and _CREDENTIAL.fullmatch(snake_case(name))
                and (explained or not vague)
            ):
                uses[place, name] += 1
    return uses


def _ranked_auths(
    schemes: Node, root: Node, operations: Sequence[Operation], base_url: str
) -> dict[str, Node]:
    """The usable schemes, by how many operations accept them and how well they suit a gateway."""
    uses: Counter[str] = Counter()
    scopes: dict[str, dict[str, None]] = {name: {} for name in schemes}
    for operation in operations:
        for requirement in items(operation.node.get("security", root.get("security"))):
            for name, needed in mapping(requirement).items():
                uses[name] += 1
                scopes.get(name, {}).update(dict.fromkeys(map(text, items(needed))))
    ranked = []
    for name, scheme in schemes.items():
        if auth := _auth(scheme, base_url, list(scopes[name])):
            is_key = is_credential_name(text(scheme.get("name")) or "Authorization")
            score = (uses[name] + 1) * _weight(scheme, auth)
            ranked.append(((score, auth["type"] != "basic", is_key), name, auth))
    ranked.sort(key=lambda entry: entry[0], reverse=True)
    return {name: auth for _, name, auth in ranked}


def _weight(scheme: Node, auth: Node) -> float:
    weight = 1.0
    if "query" in auth or "cookie" in auth:  # A URL ends up in logs, and a session cookie expires.
        weight *= 0.6
    if auth["type"] == "bearer" and scheme.get("type") in ("oauth2", "openIdConnect"):
        weight *= 0.5  # It needs a person's login.
    is_deprecated = scheme.get("deprecated") or scheme.get("x-deprecated")
    if is_deprecated or "deprecated" in text(scheme.get("description")).lower():
        weight *= 0.4
    if _SUPPLEMENT.search(text(scheme.get("name"))):
        weight *= 0.1
    return weight


def _auth(scheme: Node, base_url: str, scopes: list[str]) -> Node | None:
    place, name = scheme.get("in"), text(scheme.get("name"))
    match scheme.get("type"), text(scheme.get("scheme")).lower():
        case ("basic", _) | ("http", "basic"):
            return {"type": "basic"}
        case ("http", "bearer") | ("openIdConnect", _):
            return {"type": "bearer"}
        case ("apiKey", _) if (place, name.lower()) == ("header", "authorization") and (
            _TAKES_BEARER.search(text(scheme.get("description")))
        ):
            return {"type": "bearer"}
        case ("apiKey", _) if place in _PLACES and re.match(HEADER_NAME, name):
            return {"type": "api_key", place: name}
        case ("oauth2", _):
            flows = mapping(scheme.get("flows"))
            flow = scheme if scheme.get("flow") == "application" else flows.get("clientCredentials")
            if not (url := text(mapping(flow).get("tokenUrl"))):
                return {"type": "bearer"}
            auth = {"type": "oauth2", "token_url": join_url(f"{base_url}/", url)}
            return auth | {"scope": " ".join(scopes)} if scopes else auth
    return None
