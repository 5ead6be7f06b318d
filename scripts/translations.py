"""Bring the console's catalogue up to date with its strings, and compile it.

The compiled file is committed, so that installing needs no gettext programs.
"""

import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.resources import files
from io import BytesIO
from pathlib import Path

import django
from babel.messages import Catalog, extract, mofile, pofile
from django.utils.translation import override, templatize

from reach_project.database import use_settings

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "console/locale/zh_Hans/LC_MESSAGES/django.po"
COMPILED = SOURCE.with_suffix(".mo")
PACKAGES = (
    *("console", "manifests", "search", "gateway", "approvals", "acl", "accounts", "registry"),
    *("audit", "runtime", "connectors"),
)
KEYWORDS = {**extract.DEFAULT_KEYWORDS, "gettext_lazy": None, "gettext_noop": None}

# One string, or its singular and plural.
Id = str | tuple[str, ...]


def updated() -> Catalog:
    """The strings in use, with the translations that they have."""
    with SOURCE.open("rb") as file:
        old = pofile.read_po(file)
    new = Catalog(old.locale, header_comment=old.header_comment, fuzzy=False)
    new.mime_headers = old.mime_headers
    for one in {*_marked(), *_named(), *_of_the_theme()}:
        known = old.get(one)
        new.add(one, known.string if known else "")
    return new


def untranslated(catalogue: Catalog) -> list[Id]:
    return [one.id for one in catalogue if one.id and not any(one.string or ())]


def compiled(catalogue: Catalog) -> bytes:
    mofile.write_mo(file := BytesIO(), catalogue)
    return file.getvalue()


def _marked() -> Iterator[Id]:
    for package in PACKAGES:
        for path in (ROOT / package).rglob("*.py"):
            if ".translation import" in (code := path.read_text()):
                yield from _in_python(code)
    yield from _in_templates(ROOT / "templates")


def _in_python(code: str) -> Iterator[Id]:
    return (found[1] for found in extract.extract("python", BytesIO(code.encode()), KEYWORDS))


def _in_templates(folder: Path) -> Iterator[Id]:
    for path in folder.rglob("*.html"):
        # `templatize` gives Python code, apart from its indentation.
        lines = templatize(path.read_text()).replace("gettext(u", "gettext(").splitlines()
        yield from _in_python("\n".join(map(str.strip, lines)))


def _of_the_theme() -> Iterator[Id]:
    """django-unfold brings no catalogue, and Django's know only some of its strings."""
    known = set()
    for path in Path(str(files("django"))).glob("**/zh_Hans/LC_MESSAGES/django.mo"):
        with path.open("rb") as file:
            known |= {_singular(one.id) for one in mofile.read_mo(file)}
    theme = Path(str(files("unfold")))
    modules = [theme / "admin.py", theme / "forms.py", *theme.glob("templatetags/*.py")]
    used = [*_in_templates(theme / "templates")]
    used += (one for path in modules for one in _in_python(path.read_text()))
    return (one for one in used if _singular(one) not in known)


def _singular(one: Id) -> str:
    return one if isinstance(one, str) else one[0]


def _named() -> Iterator[str]:
    """The strings that the console translates by a name from a model, a spec or a state."""
    from connectors.base import connector_types
    from console.display import WORDS
    from console.forms.specs import in_words
    from registry.specs import Entry, capability_spec, connector_spec
    from runtime.specs import nested_spec

    with override(None):
        for page in import_module("console.urls").site._registry.values():
            yield from (str(getattr(*where)) for where in page.names())
    yield from (word.replace("_", " ") for word in WORDS)
    for kind in connector_types():
        connector_spec(kind), capability_spec(kind)
    specs, seen = [Entry], set()
    while specs:
        if (spec := specs.pop()) not in seen:
            seen.add(spec)
            specs += [one for one in spec.__subclasses__() if "tests" not in one.__module__]
            for key, info in spec.model_fields.items():
                yield from filter(None, [info.title, in_words(key), info.description])
                specs += filter(None, [nested_spec(info.annotation)])


if __name__ == "__main__":
    use_settings()
    django.setup()
    catalogue = updated()
    with SOURCE.open("wb") as source:
        pofile.write_po(source, catalogue, width=0, sort_output=True)
    COMPILED.write_bytes(compiled(catalogue))
    if missing := untranslated(catalogue):
        sys.exit(f"Translate {len(missing)} strings in {SOURCE}, then run this again.")
