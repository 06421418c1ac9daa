"""A hash of the source code that a kernel is made from, for the disk cache's keys on both devices.

It covers the kernel's module and all of our modules that it imports, directly or not, so a changed callee is noticed.
A warm start must not import those modules, which import Numba, and parsing them would take longer than linking the
kernels. So a regular expression finds the imports. It errs towards too many, and an import that it cannot follow is an
error and never a smaller key. Only `importlib` escapes it, so kernels must not reach their callees that way, but for
those of `scalar.deferred`, which adds their modules to the key.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PACKAGE = __name__.partition(".")[0]
_FOLDER = Path(sys.modules[_PACKAGE].__path__[0])
# The names are in brackets, or else they run to the end of the line and of any lines that continue it.
_IMPORT = re.compile(r"\n[ \t]*(?:from +(?P<parent>[\w.]+) +)?import +(?P<names>\([^)]*\)|(?:.*\\\n)*.*)")
_COMMENT = re.compile(r"#.*")
_NAME_AND_ALIAS = re.compile(r"([\w.]+|\*)(?:\s+as\s+\w+)?")


class _Module(NamedTuple):
    digest: bytes
    imports: list[str]


@cache
def digest(*modules: str) -> str:
    """One hash for these modules and all that they import. It does not depend on where the package lies."""
    return hashlib.sha256(b"".join(_read(name).digest for name in with_imports(*modules))).hexdigest()


def with_imports(*modules: str) -> list[str]:
    """The modules, and those of ours that they import directly or not, each once."""
    found = list(modules)
    for module in found:  # the list grows on the way
        found += [name for name in _read(module).imports if name not in found]
    return found


@cache
def _file(module: str) -> Path | None:
    stem = os.path.join(_FOLDER, *module.split(".")[1:])  # `Path` would cost a warm start more than the hashes do
    return next((Path(path) for path in (f"{stem}.py", f"{stem}/__init__.py") if os.path.isfile(path)), None)


@cache
def _read(module: str) -> _Module:
    path = _file(module)
    if path is None:
        raise ImportError(f"the kernel cache needs the source of {module}, and {_FOLDER} does not have it")
    text = path.read_text(encoding="utf-8")
    imports: list[str] = []
    for parent, names in _IMPORT.findall(_up_to_last_import(text)):
        if parent.startswith("."):
            raise ImportError(f"{module} has a relative import, which the kernel cache cannot follow")
        if _PACKAGE in (parent or names):
            imports += _modules_named(parent, _NAME_AND_ALIAS.findall(names))
    ours = [name for name in dict.fromkeys(imports) if name.partition(".")[0] == _PACKAGE]
    return _Module(hashlib.sha256(text.encode()).digest(), ours)


def _up_to_last_import(text: str) -> str:
    """Without comments. The search for imports would spend most of its time on the lines that follow."""
    code = "\n" + _COMMENT.sub("", text)
    bracket = code.find(")", code.rfind("import "))  # which may end that import, even after an empty line
    end = code.find("\n\n", bracket)
    return code if end < 0 else code[:end]


def _modules_named(parent: str, names: list[str]) -> list[str]:
    """The modules that `from parent import names` reads, or `import names` if there is no parent."""
    if not parent:
        return names
    path = _file(parent)
    if path is None or path.name != "__init__.py":
        return [parent]
    # From a package comes either a module, or a name that its `__init__` defines.
    return [f"{parent}.{name}" if _file(f"{parent}.{name}") else parent for name in names]
