"""Choosing an outbound proxy from the standard environment variables."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import unquote, unquote_to_bytes
from urllib.request import getproxies_environment

from yarl import URL

from connectors.base import NotSent
from connectors.egress import is_loopback
from connectors.http.tls import CA_VARIABLES

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
# What a child process needs in order to reach the network as the gateway does.
VARIABLES = (
    *_PROXY_VARIABLES,
    *map(str.lower, _PROXY_VARIABLES),
    *CA_VARIABLES,
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_USE_ENV_PROXY",
)
_SCHEMES = ("http", "https")


def for_url(url: URL) -> URL | None:
    """The proxy for this URL, if any. Raises `NotSent` if its variable cannot be used."""
    if not (configured := getproxies_environment()) or _is_exempt(url, configured.get("no", "")):
        return None
    own = configured.get(url.scheme)
    proxy = _parse(own or configured.get("all", ""))
    # A proxy on another machine would take a loopback address to mean its own.
    if is_loopback(url.raw_host or "") and not (proxy and is_loopback(proxy.raw_host or "")):
        return None
    if own and not proxy:
        variable = f"{url.scheme.upper()}_PROXY"
        raise NotSent(f"{variable} is not the URL of an HTTP proxy", transient=False)
    return proxy


def with_latin1_login(proxy: URL) -> URL:
    """aiohttp encodes a URL's login as Latin-1, so this makes it send the URL's own bytes."""
    if proxy.raw_user is None and proxy.raw_password is None:
        return proxy
    user, password = (
        unquote(part or "", "latin-1") for part in (proxy.raw_user, proxy.raw_password)
    )
    return proxy.with_user(user).with_password(password)


def wrote(headers: Mapping[str, str]) -> bool:
    """Whether a reply says that a proxy made it, in the standard way or in a common proxy's own."""
    return (
        "error=" in headers.get("Proxy-Status", "")
        or "X-Squid-Error" in headers
        or headers.get("Server", "").startswith("tinyproxy")
    )


def secrets() -> list[str]:
    """Each form of the proxies' passwords. A proxy's error page may repeat them."""
    found = []
    for proxy in map(_parse, getproxies_environment().values()):
        if proxy and proxy.raw_password:
            pair = unquote_to_bytes(f"{proxy.raw_user or ''}:{proxy.raw_password}")
            found += [unquote(proxy.raw_password), b64encode(pair).decode()]
    return found


def _parse(text: str) -> URL | None:
    with suppress(ValueError):  # Its text would quote the password.
        proxy = URL(text.strip() if "://" in text else f"http://{text.strip()}")
        if proxy.scheme in _SCHEMES and proxy.raw_host and proxy.port and proxy.raw_path_qs == "/":
            return None if proxy.fragment else proxy
    return None


def _is_exempt(url: URL, no_proxy: str) -> bool:
    """The standard library's own test knows neither networks nor `*.example.com`."""
    host = (url.raw_host or "").rstrip(".")
    names = (f".{host}", f".{url.host_subcomponent}:{url.port}")
    for entry in no_proxy.lower().replace(",", " ").split():
        suffix = "." + entry.strip("*.")
        if entry == "*" or any(name.endswith(suffix) for name in names):
            return True
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.strip("[]"), strict=False):
                return True
    return False
