"""The config and URL parsing for servers that do not use HTTP, such as databases and brokers."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from typing import ClassVar, Literal, Self, cast, get_args
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from pydantic import Field, field_validator, model_validator

from connectors import egress
from connectors.base import Config, Credential, NotSent, Variable
from connectors.http.tls import Certificates
from runtime.specs import FieldError, Spec
from runtime.translation import gettext as _

TlsMode = Literal["disable", "require", "verify-full"]


@dataclass(frozen=True)
class Scheme:
    protocol: str
    # None where the URL names a file.
    port: int | None
    # None where the URL's `sslmode` decides.
    tls: TlsMode | None = None


@dataclass(frozen=True)
class Server:
    """The connection settings for a driver. Drivers never see the URL or its options."""

    protocol: str
    host: str = ""
    port: int = 0
    socket: str = ""
    # A database, a virtual host or a file.
    path: str = ""
    user: str = ""
    password: str = field(default="", repr=False)
    tls: TlsMode = "disable"
    ca: str = ""


class Trust(Spec):
    ca: Certificates = Field(description="PEM. Trusted beside the system's own.")


class ServerConfig(Config):
    schemes: ClassVar[Mapping[str, Scheme]]

    url: str | None = Field(None, description="Without its password.")
    url_env: Variable | None = Field(
        None,
        description="An environment variable that holds the whole URL, password and all.",
    )
    tls: Trust | None = None

    @field_validator("url")
    @classmethod
    def _is_usable(cls, url: str | None) -> str | None:
        if url is not None and cls.parse_url(url).password:
            raise ValueError(_("Take the password out of the URL: it is shown and exported."))
        return url

    @model_validator(mode="after")
    def _one_url(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise FieldError(_("Give either 'url' or 'url_env'."), ("url",))
        return self

    @classmethod
    def parse_url(cls, url: str) -> Server:
        return _parse(url, cls.schemes)

    def origin(self) -> str:
        if self.url is None:
            return f"${self.url_env}"
        server = self.parse_url(self.url)
        place = server.socket or (f"{server.host}:{server.port}" if server.host else server.path)
        # A secret entered for a verified connection is withheld from one that is not.
        tls = {"disable": "", "require": "+unverified-tls", "verify-full": "+tls"}[server.tls]
        return f"{server.protocol}{tls}://{place}"

    def credentials(self) -> list[Credential]:
        return [Credential(key_env=self.url_env)] if self.url_env else []

    def reads_host(self) -> bool:
        return super().reads_host() or not self.parse_url(self.url or "").host

    def server(self, reveal: Callable[[Credential], str]) -> Server:
        try:
            server = self.parse_url(self.url or reveal(Credential(key_env=self.url_env)))
        except ValueError as error:
            raise NotSent(f"the URL in {self.url_env} is not usable ({error})") from None
        return replace(server, ca=self.tls.ca) if self.tls else server


class LoginConfig(ServerConfig):
    password: Credential | None = None
    max_connections: int = Field(10, ge=1, le=1000, description="For each process.")

    def credentials(self) -> list[Credential]:
        return super().credentials() + ([self.password] if self.password else [])

    def server(self, reveal: Callable[[Credential], str]) -> Server:
        server = super().server(reveal)
        return replace(server, password=reveal(self.password)) if self.password else server


def _parse(text: str, schemes: Mapping[str, Scheme]) -> Server:
    """Its errors quote nothing from the URL, which may hold a password."""
    try:
        url = urlsplit(text)
        port, host = url.port, (url.hostname or "").encode("idna").decode()
    except ValueError:
        raise ValueError(_("The URL's host or port is not valid.")) from None
    if (scheme := schemes.get(url.scheme)) is None:
        raise ValueError(
            _("Start the URL with one of: %(schemes)s://.")
            % {"schemes": "://, ".join(filter(None, schemes))}
        )
    if url.fragment or not unquote(text).isprintable():
        raise ValueError(_("A URL holds no control characters, and '#' only as %23."))
    if url.netloc and "@" in url.path:
        raise ValueError(_("Write '/' in a user or password as %2F, and '@' in a path as %40."))
    path = unquote(url.path.removeprefix("/"))
    if scheme.port is None:
        if url.netloc or url.query or not path.startswith("/"):
            raise ValueError(
                _("Give the file's absolute path, as in %(scheme)s:////srv/shop.db.")
                % {"scheme": url.scheme}
            )
        return Server(scheme.protocol, path=path)
    socket, mode = _options(url, scheme)
    if bool(host) == bool(socket):
        raise ValueError(_("Give either a host or, as ?socket=/path, a Unix socket."))
    egress.check_declared(host)
    tls = scheme.tls or mode or ("disable" if socket or _is_loopback(host) else "verify-full")
    user, password = unquote(url.username or ""), unquote(url.password or "")
    return Server(scheme.protocol, host, port or scheme.port, socket, path, user, password, tls)


def _options(url: SplitResult, scheme: Scheme) -> tuple[str, TlsMode | None]:
    options = dict(parse_qsl(url.query, keep_blank_values=True))
    # `host` is how PostgreSQL's own URLs name a socket.
    socket = options.pop("socket", "") or options.pop("host", "")
    mode = None if scheme.tls else options.pop("sslmode", None)
    if options:
        raise ValueError(
            _("The URL takes only: socket%(others)s.")
            % {"others": "" if scheme.tls else ", sslmode"}
        )
    if socket and (not socket.startswith("/") or "," in socket):
        raise ValueError(_("Give the absolute path of one socket."))
    if mode not in (None, *get_args(TlsMode)):
        raise ValueError(
            _("sslmode is one of: %(modes)s.") % {"modes": ", ".join(get_args(TlsMode))}
        )
    return socket, cast(TlsMode | None, mode)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
