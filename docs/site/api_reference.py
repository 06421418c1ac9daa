"""A Sphinx extension that gives autodoc the names in tests/project/public_api.txt, and checks that none is lost.

It writes one page for each namespace, and one for Tensor, into docs/api/. Signatures and text come from autodoc.
"""

import inspect
import pkgutil
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging

HERE = Path(__file__).resolve().parent
RECORD = HERE.parents[1] / "tests/project/public_api.txt"
PAGES = HERE.parent / "api"

# Not listed as members: a constructor is the signature of its class, and the others are not called by name.
OBJECT_PROTOCOL = re.compile(
    r"__(init|new|init_subclass|repr|str|format|hash|dir|(get|set|del)attr"
    r"|(get|set)state|reduce|reduce_ex|copy|deepcopy)__"
)
INTERNAL_CONSTRUCTORS = {"numtensor.dtype", "numtensor.memory_format", "numtensor.func.Graph"}


@dataclass
class Entry:
    """One name of a namespace, as the template needs it."""

    name: str
    value: Any
    kind: str  # "class", "function" or "data"
    members: list[str]
    original: str | None  # for an alias, the path of the object under its own name
    base: str | None  # the nearest public base class, whose members are not repeated
    hides_constructor: bool

    @property
    def signature(self) -> str:
        """For a class that is public under another name than its own, of which autodoc would show nothing."""
        return str(inspect.signature(self.value, eval_str=True))


def public_names() -> dict[str, list[str]]:
    """For the path of each namespace and class, the names in it."""
    names = defaultdict(list)
    for line in RECORD.read_text(encoding="utf-8").splitlines()[1:]:
        path = "numtensor." + re.split("[(:]", line)[0]
        owner, _, name = path.rpartition(".")
        if not OBJECT_PROTOCOL.fullmatch(name):
            names[owner].append(name)
    return dict(names)


def namespaces() -> dict[str, dict[str, Any]]:
    """For the path of each public module, its public objects by name."""
    found = {}
    for path, names in public_names().items():
        owner = pkgutil.resolve_name(path)
        if inspect.ismodule(owner):
            found[path] = {name: getattr(owner, name) for name in sorted(names, key=str.lower)}
    return dict(sorted(found.items()))


def original_paths() -> dict[int, str]:
    """By `id`, the path under which each class and function is described: its own name, in the first namespace."""
    own_names, other_names = {}, {}
    for module, objects in namespaces().items():
        for name, value in objects.items():
            if kind_of(value) != "data":
                paths = own_names if value.__name__ == name else other_names
                paths.setdefault(id(value), f"{module}.{name}")
    return other_names | own_names


def kind_of(value: Any) -> str:
    if inspect.isclass(value):
        return "class"
    return "function" if inspect.isroutine(value) else "data"


def entries_by_namespace() -> dict[str, list[Entry]]:
    members = public_names()
    originals = original_paths()

    def entry(module: str, name: str, value: Any) -> Entry:
        path = f"{module}.{name}"
        original = originals.get(id(value), path)
        bases = [originals[id(base)] for base in getattr(value, "__mro__", ())[1:] if id(base) in originals]
        return Entry(
            name=name,
            value=value,
            kind=kind_of(value),
            members=members.get(path, []),
            original=None if original == path else original,
            base=bases[0] if bases else None,
            hides_constructor=path in INTERNAL_CONSTRUCTORS,
        )

    return {
        module: [entry(module, name, value) for name, value in objects.items() if not inspect.ismodule(value)]
        for module, objects in namespaces().items()
    }


def write_pages(app: Sphinx) -> None:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE / "templates"), trim_blocks=True)
    entries = entries_by_namespace()
    tensor = next(entry for entry in entries["numtensor"] if entry.name == "Tensor")
    entries["numtensor"].remove(tensor)

    pages = {}
    for module in entries:
        pages[module] = templates.get_template("namespace.rst.jinja").render(module=module, entries=entries[module])
    pages["numtensor.Tensor"] = templates.get_template("tensor.rst.jinja").render(
        members=[name for name in tensor.members if not name.startswith("__")],
        operators=[name for name in tensor.members if name.startswith("__")],
    )

    PAGES.mkdir(exist_ok=True)
    for stale in PAGES.glob("*.rst"):
        stale.unlink()
    for title, text in pages.items():
        (PAGES / f"{title}.rst").write_text(text, encoding="utf-8")


def list_pages(app: Sphinx, page: str, source: list[str]) -> None:
    if page == "docs/api":
        pages = [f"api/{title}" for title in sorted([*namespaces(), "numtensor.Tensor"])]
        source[0] += "\n".join(["", "## All names", "", "```{toctree}", ":maxdepth: 1", "", *pages, "```", ""])


def always_outdated(app: Sphinx, *changes: Any) -> list[str]:
    """Sphinx rereads only changed files, but the list of pages also changes with the namespaces."""
    return ["docs/api"]


def escape_bars(app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """In our docstrings |x| is an absolute value. In reStructuredText it would be a substitution."""
    in_example = False
    for number, line in enumerate(lines):
        in_example = bool(line) and (in_example or line.startswith(">>>"))
        if not in_example:
            lines[number] = re.sub(r"(`[^`]*`)|\|", lambda match: match[1] or r"\|", line)


def check_coverage(app: Sphinx, environment: BuildEnvironment) -> None:
    """Warn of each public name that has no entry. The members of an alias are found under the original."""
    described = environment.domains["py"].objects
    originals = original_paths()
    for owner, names in public_names().items():
        owner = originals.get(id(pkgutil.resolve_name(owner)), owner)
        for name in names:
            if f"{owner}.{name}" not in described:
                logging.getLogger(__name__).warning("the API reference lacks %s.%s", owner, name)


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_pages)
    app.connect("source-read", list_pages)
    app.connect("env-get-outdated", always_outdated)
    app.connect("autodoc-process-docstring", escape_bars)
    app.connect("env-check-consistency", check_coverage)
