"""Formatting untrusted text for a terminal, and a network address for a client or a person."""

from unicodedata import category


def printable(text: str) -> str:
    """One line, with control and invisible characters escaped, since a terminal may obey them."""
    return text if text.isprintable() else "".join(map(_escape, text))


def _escape(character: str) -> str:
    if character.isprintable() or category(character) == "Zs":
        return character
    return character.encode("unicode_escape").decode()


def join_host_port(host: str, port: int) -> str:
    """`host:port`, with an IPv6 address in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
