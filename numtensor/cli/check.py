"""`python -m numtensor check`: lists the PyTorch names that a program uses and numtensor lacks."""

from __future__ import annotations

import ast
import enum
import functools
import importlib
import inspect
import json
import os
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numtensor.compat.aliasing import own_module
from numtensor.compat.refusals import Refused
from numtensor.compat.usage import uses_in
from numtensor.core.tensor import Tensor
from numtensor.errors import MissingMember

_SUFFIXES = (".py", ".ipynb")
_NOTEBOOK_COMMAND = re.compile(r"^([ \t]*)[%!].*", re.MULTILINE)


class Gap(enum.Enum):
    MISSING = "Missing"
    REFUSED = "Can be imported, but raise when used"
    METHOD = "Missing if the object is a tensor"


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, subfolders, names in os.walk(path):
        is_wanted = [name for name in subfolders if name[0] != "." and not Path(folder, name, "pyvenv.cfg").exists()]
        subfolders[:] = sorted(is_wanted)
        yield from (file for name in sorted(names) if (file := Path(folder, name)).suffix in _SUFFIXES)


def _parsed(file: Path) -> ast.Module:
    """The lines of a notebook are counted through its code cells."""
    source: str | bytes = file.read_bytes()
    if file.suffix == ".ipynb":
        cells = ["".join(cell["source"]) for cell in json.loads(source)["cells"] if cell["cell_type"] == "code"]
        cells = ["\n" * cell.count("\n") if cell.startswith("%%") and not _is_python(cell) else cell for cell in cells]
        source = _NOTEBOOK_COMMAND.sub(r"\1pass", "\n".join(cells))
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source, file)


def _is_python(cell: str) -> bool:
    return cell.startswith(("%%time", "%%capture", "%%prun"))


@functools.cache
def _gap(name: str, module_parts: int) -> tuple[Gap, str] | None:
    """What is wrong with a use, if anything, and the name that is at fault."""
    if name.startswith("."):
        member = inspect.getattr_static(Tensor, name[1:], None)
        is_common = any(hasattr(kind, name[1:]) for kind in (dict, list, str, slice))
        return (Gap.METHOD, name) if isinstance(member, MissingMember) and not is_common else None
    parts = name.split(".")
    module_parts = max(module_parts, 1)
    module = ".".join(parts[:module_parts])
    try:
        found: Any = own_module(module)
        if found is None:
            return Gap.MISSING, name
        for count, part in enumerate(parts[module_parts:], module_parts + 1):
            found = _member(found, part)
            if inspect.isclass(found) and issubclass(found, Refused):
                return Gap.REFUSED, ".".join(parts[:count])
    except (AttributeError, ImportError):
        return Gap.MISSING, name
    return None


def _member(owner: Any, name: str) -> Any:
    if inspect.ismodule(owner) and not hasattr(owner, name):
        return importlib.import_module(f"{owner.__name__}.{name}")
    return getattr(owner, name)


def check(paths: list[Path]) -> int:
    """Prints the gaps. The exit status is 1 if a name is missing, and 2 if a file could not be read."""
    places: dict[Gap, dict[str, set[tuple[Path, int]]]] = {gap: defaultdict(set) for gap in Gap}
    read = unread = 0
    for file in (file for path in paths for file in _files(path)):
        try:
            tree = _parsed(file)
        except (OSError, SyntaxError, ValueError, LookupError, TypeError, RecursionError, MemoryError) as error:
            print(f"{file}: cannot be read as Python: {error}", file=sys.stderr)
            unread += 1
            continue
        read += 1
        for use in uses_in(tree):
            if found := _gap(use.name, use.module_parts):
                places[found[0]][found[1]].add((file, use.line))
    if not read and not unread:
        print(f"found no .py or .ipynb file in {', '.join(map(str, paths))}", file=sys.stderr)
        return 2
    for gap, names in places.items():
        if names:
            _print_section(gap.value, names)
    missing = len(places[Gap.MISSING])
    print(f"Files read: {read}. Names missing: {missing}.")
    return 2 if unread else int(missing > 0)


def _print_section(title: str, names: dict[str, set[tuple[Path, int]]]) -> None:
    print(f"{title}:")
    width = max(map(len, names))
    for name, places in sorted(names.items()):
        file, line = min(places)
        others = f" and {len(places) - 1} more" if len(places) > 1 else ""
        print(f"  {name:{width}}  {file}:{line}{others}")
    print()
