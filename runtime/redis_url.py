"""Reading `REDIS_URL`, and turning it into the options of redis-py and of Celery."""

from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

from runtime.errors import ConfigError
from runtime.formatting import join_host_port

SENTINEL_PORT = 26379
TIMEOUTS: dict[str, Any] = {"socket_timeout": 2, "socket_connect_timeout": 2}
_FORMS = "redis://HOST, rediss://HOST, unix://PATH or redis+sentinel://HOST,HOST/SERVICE"


@dataclass(frozen=True, repr=False)
class RedisUrl:
    # The URL of one server. With Sentinel, its host is the first sentinel and is not used.
    server: SplitResult
    sentinels: list[tuple[str, int]] = field(default_factory=list)
    # The name under which the sentinels know the primary.
    service: str = ""
    sentinel_password: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            url = urlsplit(text)
            if url.scheme in ("redis", "rediss", "unix"):
                _ = url.port  # Reading the port validates it.
                return cls(url)
            return cls._parse_sentinels(url)
        except ValueError:  # The URL is not quoted, since it may hold a password.
            raise ConfigError(f"REDIS_URL must have the form {_FORMS}.") from None

    @classmethod
    def _parse_sentinels(cls, url: SplitResult) -> Self:
        login, at, hosts = url.netloc.rpartition("@")
        addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
        service, _, database = url.path.strip("/").partition("/")
        is_complete = service and all(address.hostname for address in addresses)
        if not (is_complete and url.scheme in ("redis+sentinel", "rediss+sentinel")):
            raise ValueError
        query = dict(parse_qsl(url.query))
        password = query.pop("sentinel_password", None)
        scheme, netloc = url.scheme.removesuffix("+sentinel"), login + at + addresses[0].netloc
        return cls(
            SplitResult(scheme, netloc, f"/{database}", urlencode(query), ""),
            [(str(address.hostname), address.port or SENTINEL_PORT) for address in addresses],
            unquote(service),
            password,
        )

    @property
    def uses_tls(self) -> bool:
        return self.server.scheme == "rediss"

    def server_url(self) -> str:
        url = self.server
        return f"{url.scheme}://{url.netloc}{url.path}?{url.query}"

    def sentinel_options(self) -> dict[str, Any]:
        """The sentinels have a password of their own, and the same TLS options as the servers."""
        options = {"password": self.sentinel_password, **TIMEOUTS}
        if self.uses_tls:
            tls = {
                key: text for key, text in parse_qsl(self.server.query) if key.startswith("ssl_")
            }
            checks_name = tls.get("ssl_check_hostname", "").lower() != "false"
            options |= tls | {"ssl": True, "ssl_check_hostname": checks_name}
        return options

    def broker_url(self) -> str:
        """The URL in the form that Celery expects, once for each sentinel if there are any."""
        url = self.server
        options = dict(parse_qsl(url.query))
        if "db" in options:
            options["virtual_host"] = options.pop("db")
        if self.uses_tls:
            # Unlike redis-py, Celery checks no certificate unless it is told to.
            options.setdefault("ssl_cert_reqs", "required")
        end = f"{url.path}?{urlencode(options)}".removesuffix("?")
        if not self.sentinels:
            return f"{'redis+socket' if url.scheme == 'unix' else url.scheme}://{url.netloc}{end}"
        login = "".join(url.netloc.rpartition("@")[:2])
        return ";".join(f"sentinel://{login}{join_host_port(*one)}{end}" for one in self.sentinels)

    def broker_options(self) -> dict[str, Any]:
        # The braces put all of Celery's keys in one hash slot, as Redis Cluster requires.
        options = TIMEOUTS | {"socket_timeout": 5, "global_keyprefix": "reach:{celery}:"}
        if self.sentinels:
            options |= {"master_name": self.service, "sentinel_kwargs": self.sentinel_options()}
        return options
