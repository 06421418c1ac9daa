"""What the tables in `paths`, `regrouped` and `refused` say of each module.

Tools walk `sys.modules` and ask each module for some attribute, and an import would break their loop. So the answer
"no such name" must import nothing: `base/namespaces.py` runs this file and the tables without importing them, and none
of them may import anything that `import numtensor` has not.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any


class Listing:
    def __init__(self) -> None:
        self.places: dict[str, tuple[str, str]] = {}  # for each name, its source and its name there
        self.refusals: dict[str, str] = {}  # for each name, the reason
        self.prefixes: list[tuple[str, str]] = []  # a source, and how the names start that come from its `__all__`
        self.submodules: set[str] = set()

    def may_have(self, name: str) -> bool:
        is_named = name in self.places or name in self.refusals or name in self.submodules
        return is_named or any(name.startswith(prefix) for _, prefix in self.prefixes)


def _full(path: str) -> str:
    return f"numtensor.{path}" if path and not path.startswith(":") else f"numtensor{path}"


def read_tables(run_file: Callable[[str], dict[str, Any]]) -> dict[str, Listing]:
    modules: dict[str, Listing] = defaultdict(Listing)
    tables = run_file("regrouped")["REGROUPED"], *run_file("paths")["TABLES"]
    for path, row in (each for table in tables for each in table.items()):
        listing = modules[_full(path)]
        for source, entry in ((_full(source), entry) for source, entries in row.items() for entry in entries.split()):
            name, _, original = entry.partition("=")
            if name.endswith("*"):
                listing.prefixes.append((source, name[:-1]))
            else:
                listing.places[name] = source, original or name
    for reason, table in run_file("refused")["REFUSED"].items():
        for path, names in table.items():
            modules[_full(path)].refusals |= dict.fromkeys(names.split(), reason)
    for module in list(modules):
        while "." in module:
            module, _, child = module.rpartition(".")
            modules[module].submodules.add(child)
    return dict(modules)
