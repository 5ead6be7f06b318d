"""The manual's pages, and the examples, commands and links in them."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
_PATTERNS = "README*.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md", "docs/**/*.md"
PAGES = [page for pattern in _PATTERNS for page in sorted(ROOT.glob(pattern))]

_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Example:
    page: str
    line: int
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def named(page):
    return str(page.relative_to(ROOT))


def examples(*languages, page=None):
    return [
        Example(named(path), text.count("\n", 0, fence.start()) + 1, dedent(fence[2]))
        for path in ([ROOT / page] if page else PAGES)
        for text in [path.read_text()]
        for fence in _FENCE.finditer(text)
        if fence[1] in languages
    ]


def prose(page):
    return _FENCE.sub("", page.read_text())


def reach_commands(page):
    """Each as its words, and whether it is a whole command line rather than a mention."""
    for example in examples("sh", "console", page=page):
        for line in example.text.replace("\\\n", " ").splitlines():
            if found := re.match(r"(?:\$ |docker compose exec \w+ )?reach (.*)", line):
                yield _words(found[1]), True
    for mention in re.findall(r"`reach\s([^`]+)`", prose(page)):
        yield _words(re.sub(r"\\?\|[\w-]+|[][…]", "", mention)), False


def _words(line):
    line = re.sub(r"\$\(.*?\)", "", line)
    return shlex.split(re.split(r" [<>|]", line)[0], comments=True)


def links(page):
    """The relative ones, each as the file and the anchor that it points to."""
    for target in re.findall(r"\]\(([^):\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        file, _, anchor = target.partition("#")
        yield (page.parent / file if file else page), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
