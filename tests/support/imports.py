"""What a module of the package imports, read from its source."""

import ast
import functools
from pathlib import Path

import numtensor

PACKAGE = Path(numtensor.__file__).parent


def imports(node):
    """The dotted names that a module imports when it runs, inside functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    else:
        for_types_only = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
        for child in node.orelse if for_types_only else ast.iter_child_nodes(node):
            yield from imports(child)


@functools.cache
def imported_by(path):
    return [name.split(".") for name in imports(ast.parse((PACKAGE / path).read_text(encoding="utf-8")))]
