"""Finding the servers in a client's file, and the values of the variables that they use."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from registry.importers import documents
from registry.importers.openapi.description import Node, items, mapping, text
from runtime.errors import ConfigError

# Asks the person for a value, with this prompt. It gives "" if nobody can be asked.
Ask = Callable[[str], str]


class ConfigFile:
    def __init__(self, path: Path, content: bytes, ask: Ask) -> None:
        # Editors allow comments in these files, so there is nothing to warn of.
        root = mapping(documents.parse(content, str(path), lambda _: None))
        folder = path.absolute().parent
        self.workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
        root = mapping(root.get("mcp")) or root  # VS Code's settings.json
        # Claude Code's ~/.claude.json also lists servers for each project's folder.
        project = mapping(mapping(root.get("projects")).get(str(Path.cwd())))
        lists = root.get("servers"), root.get("mcpServers"), project.get("mcpServers")
        self.servers: dict[str, Any] = {n: s for one in lists for n, s in mapping(one).items()}
        if not self.servers:
            raise ConfigError(f"{path} lists no server under 'mcpServers' or 'servers'.")
        self._inputs: Node = {
            text(mapping(one).get("id")): one for one in items(root.get("inputs"))
        }
        self._ask = ask
        self._answers: dict[str, str] = {}

    def public_value(self, reference: str) -> str | None:
        """The value of `${reference}`, if the client or the file itself gives it."""
        predefined = {
            "workspaceFolder": str(self.workspace),
            "workspaceFolderBasename": self.workspace.name,
            "CLAUDE_PROJECT_DIR": str(self.workspace),
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        name, has_default, default = reference.partition(":-")
        if name in predefined:
            return predefined[name]
        return default if has_default and not os.environ.get(name) else None

    def private_value(self, reference: str) -> str:
        """The value of `${reference}` from the environment or the person, or else ""."""
        name = variable_name(reference)
        if not reference.startswith("input:"):
            return os.environ.get(name, "")
        if name not in self._answers:
            declared = mapping(self._inputs.get(name))
            answer = self._ask(text(declared.get("description")) or name)
            self._answers[name] = answer or text(declared.get("default"))
        return self._answers[name]


def variable_name(reference: str) -> str:
    return reference.partition(":-")[0].removeprefix("env:").removeprefix("input:")
