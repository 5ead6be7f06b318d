"""Converting one server of a client's file to a connector's keys, with a secret for each key."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass, field
from itertools import count, pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from connectors.http.specs import RESERVED_HEADERS
from connectors.mcp.placeholders import PLACEHOLDER, placeholder
from registry.importers.mcp_clients import keys
from registry.importers.mcp_clients.config_file import ConfigFile, variable_name
from registry.importers.openapi.description import Node, items, mapping
from registry.importers.openapi.naming import snake_case
from runtime import jsontext
from runtime.errors import ConfigError

_URL_KEYS = ("url", "serverUrl", "httpUrl")
_READ_KEYS = {*_URL_KEYS, "headers", "command", "args", "env", "envFile", "cwd", "type", "disabled"}
_REFERENCE = re.compile(r"\$\{([^{}]++)\}")
_NAMED_WORD = re.compile(r"([\w-]++)(=|:(?!//) *+)(.+)", re.DOTALL)
_ENV_LINE = re.compile(
    r"""(?m)^[ \t]*+(?:export +)?(\w++) *+= *+(?:"([^"]*+)"|'([^']*+)'|(.*?)(?: #.*)?\r?$)"""
)


@dataclass
class Server:
    settings: Node = field(default_factory=dict)
    # For each secret, where the file has it, and its value. An unknown value is "".
    places: dict[str, str] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict, repr=False)
    # The file's keys that a connector has no use for.
    ignored: list[str] = field(default_factory=list)


def convert(file: ConfigFile, name: str, connector: str) -> Server:
    """Raises `ConfigError`, which never quotes a value."""
    return _Converter(file, mapping(file.servers[name]), connector).convert()


class _Converter:
    def __init__(self, file: ConfigFile, written: Node, connector: str) -> None:
        self._file, self._written, self._connector = file, written, connector
        self._server = Server(ignored=[k for k in written if k not in _READ_KEYS and written[k]])
        self._env = _texts(written.get("env"))

    def convert(self) -> Server:
        url = next(filter(None, map(self._written.get, _URL_KEYS)), None)
        if self._written.get("command"):
            settings = self._stdio()
        elif isinstance(url, str):
            settings = self._http(url.strip())
        else:
            raise ConfigError("It has neither a 'command' nor a 'url'.")
        self._server.settings = {key: value for key, value in settings.items() if value}
        return self._server

    def _stdio(self) -> Node:
        program, *words = self._words()
        if env_file := self._written.get("envFile"):
            self._env = self._read_env_file(self._path(env_file)) | self._env
        command = [program]
        for number, (before, word) in enumerate(pairwise(["", *words]), 1):
            command.append(self._argument(before, word, number))
        env, secret_env = {}, {}
        for name, value in self._env.items():
            protected = self._protect(name, value, f"the variable {name}", whole=True)
            if secret := PLACEHOLDER.fullmatch(protected):
                secret_env[name] = {"secret": secret[1]}
            else:
                env[name] = protected
        # A client starts the command in its workspace, which matters for a relative path.
        folder = self._file.workspace
        is_relative = any(w[:1] not in "/" and os.access(folder / w, os.F_OK) for w in command)
        cwd = self._written.get("cwd") or ("." if is_relative else None)
        return {
            "command": command,
            "cwd": cwd and self._path(cwd),
            "env": env,
            "secret_env": secret_env,
        }

    def _words(self) -> list[str]:
        written = _text(self._written["command"])
        program, words = self._resolve(written), []
        # Cursor also takes a whole command line here.
        if " " in written and not ("args" in self._written or shutil.which(program)):
            try:
                program, *words = shlex.split(written)
            except ValueError:
                raise ConfigError("Its 'command' is not a command line.") from None
            program = self._resolve(program)
        if "=" in program or (" " in program and keys.key_spans(program)):
            raise ConfigError(
                "Give only the program as 'command', and the rest in 'args' or 'env'."
            )
        return [program, *words, *map(_text, items(self._written.get("args")))]

    def _argument(self, before: str, word: str, number: int) -> str:
        option = before if re.fullmatch(r"--?[\w-]+", before) and word[:1] != "-" else ""
        named = _NAMED_WORD.fullmatch(word)
        if named and not keys.is_named_as_key(option, word):
            name, sign, value = named.groups()
            if sign == "=" or keys.is_named_as_key(name, value):
                return name + sign + self._protect(name, value, f"the argument {name}")
        return self._protect(option, word, f"the argument {option or number}")

    def _http(self, url: str) -> Node:
        scheme, slashes, rest = self._resolve(url, up_to_path=True).partition("://")
        host = re.split("[/?#]", rest)[0]
        user, _, address = host.rpartition("@")
        path = self._protect("", rest.removeprefix(host), "the URL", prefix=f"{scheme}://{address}")
        auths, headers = [], {}
        if user:
            pair = unquote(user if ":" in user else f"{user}:")
            auths.append(
                {
                    "type": "basic",
                    "secret": self._secret("login", pair, "the URL, as user:password"),
                }
            )
        for name, value in _texts(self._written.get("headers")).items():
            if name.lower() in RESERVED_HEADERS - {"cookie"}:
                continue
            is_bearer = name.lower() == "authorization" and value.lower().startswith("bearer ")
            if is_bearer:
                secret = self._whole(
                    "token", value[7:].strip(), f"the header {name}, after 'Bearer'"
                )
                auths.insert(0, {"type": "bearer", "secret": secret})
            elif name.lower() == "authorization" or self._holds_key(name, value):
                secret = self._whole(name, value, f"the header {name}")
                auths.append({"type": "api_key", "header": name, "secret": secret})
            else:
                headers[name] = self._protect(name, value, f"the header {name}")
        return {
            "url": f"{scheme}{slashes}{address}{path}",
            "auth": auths and auths[0],
            "extra_auth": auths[1:],
            "headers": headers,
        }

    def _holds_key(self, name: str, value: str) -> bool:
        return keys.is_named_as_key(name, value) or bool(keys.key_spans(value))

    def _whole(self, name: str, value: str, place: str) -> str:
        """The name of one secret for all of `value`. Its value is unknown if a variable's is."""
        parts = _REFERENCE.split(value)
        parts[1::2] = values = list(map(self._value, parts[1::2]))
        return self._secret(name, "".join(parts) if all(values) else "", place)

    def _protect(
        self, name: str, value: str, place: str, *, whole: bool = False, prefix: str = ""
    ) -> str:
        """`value` with a placeholder for each key. `prefix` is the text that comes before it."""
        value = _REFERENCE.sub(lambda found: self._public(found[1], found[0]), value)
        parts = _REFERENCE.split(value)
        is_key = self._holds_key(name, value) if whole else keys.is_named_as_key(name, value)
        if is_key and len(parts) == 1:
            return placeholder(self._secret(name, value, place))
        for index, part in enumerate(parts):
            if index % 2 == 0:
                parts[index] = self._protect_text(name, part, place, prefix)
            elif part in self._env and part != name:
                parts[index] = f"${{{part}}}"  # The command expands its own variables.
            else:
                secret = self._secret(
                    variable_name(part), self._value(part), f"${{{part.partition(':-')[0]}}}"
                )
                parts[index] = placeholder(secret)
        return "".join(parts)

    def _protect_text(self, name: str, text: str, place: str, prefix: str) -> str:
        for start, end in reversed(keys.key_spans(prefix + text)):
            start, end = max(start - len(prefix), 0), end - len(prefix)
            if end > 0:
                where = place if end - start == len(text) else f"the key in {place}"
                secret = self._secret(name or "key", text[start:end], where)
                text = text[:start] + placeholder(secret) + text[end:]
        return text

    def _secret(self, label: str, value: str, place: str) -> str:
        server = self._server
        stem = f"{self._connector}_{snake_case(label)[:60] or 'key'}"
        for name in (stem if number == 1 else f"{stem}_{number}" for number in count(1)):
            known = server.places.setdefault(name, place), server.values.setdefault(name, value)
            if known == (place, value):
                break
        return name

    def _value(self, reference: str) -> str:
        return self._file.public_value(reference) or self._file.private_value(reference)

    def _public(self, reference: str, otherwise: str) -> str:
        """The variable's value, if it is known not to be a key. A path on this host is not one."""
        if (value := self._file.public_value(reference)) is not None:
            return value
        return value if keys.is_path(value := self._file.private_value(reference)) else otherwise

    def _resolve(self, text: str, *, up_to_path: bool = False) -> str:
        """Fill in the variables that say where the server is, since those cannot be secrets."""
        done = 0
        while found := _REFERENCE.search(text, done):
            if up_to_path and re.search("://.*[/?#]", text[: found.start()]):
                break
            if not (value := self._value(found[1])):
                raise ConfigError(f"It needs a value for {variable_name(found[1])}.")
            text, done = (
                text[: found.start()] + value + text[found.end() :],
                found.start() + len(value),
            )
        return text

    def _path(self, written: Any) -> str:
        return str(self._file.workspace / self._resolve(_text(written)))

    def _read_env_file(self, path: str) -> dict[str, str]:
        try:
            lines = _ENV_LINE.findall(Path(path).read_text("utf-8-sig"))
        except (OSError, ValueError):
            raise ConfigError(f"Its envFile, {path}, cannot be read.") from None
        return {name: "".join(forms).strip() for name, *forms in lines}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.dumps(value).decode()


def _texts(values: Any) -> dict[str, str]:
    return {name: _text(value) for name, value in mapping(values).items() if value is not None}
