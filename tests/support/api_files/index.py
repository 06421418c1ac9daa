"""numtensor/base/index.py, which says in which module each name is that loads on first use."""

import ast
import importlib
import re
import typing
from collections import defaultdict
from pathlib import Path

import numtensor
from numtensor.operations.declaring.declaration import DECLARATIONS, Owner, declared_so_far

PACKAGE = Path(numtensor.__file__).parent
PATH = PACKAGE / "base" / "index.py"
HEADER = """# Generated from the sources by `python -m tests.support.api_files`. Do not edit.
\"\"\"The module that has each name which loads on first use: the ops by owner, and the other names by namespace.\"\"\"
"""


def sources_with(pattern):
    """The text of each module that has a match, by its name."""
    texts = {path: path.read_text(encoding="utf-8") for path in sorted(PACKAGE.rglob("*.py"))}
    return {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): text
        for path, text in texts.items()
        if re.search(pattern, text, re.MULTILINE)
    }


def ops():
    """It does not rely on the index that is there, which may be out of date."""
    for module in sources_with(r"^from numtensor.operations.declaring.declaration import .*\bop\b|^@op\("):
        importlib.import_module(module)
    for module in (PACKAGE / "operations").glob("[a-z]*.py"):  # a family may use only the factories of another
        importlib.import_module(f"numtensor.operations.{module.stem}")
    return {
        owner: {name: DECLARATIONS[public].family for name, public in declared_so_far(owner).items()}
        for owner in typing.get_args(Owner)
    }


def imports_for_type_checkers(tree):
    for block in tree.body:
        if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
            for statement in block.body:
                for alias in statement.names if isinstance(statement, ast.ImportFrom) else ():
                    yield alias.name, statement.module


def strings_in(tree, pattern):
    """Those in the statements that start so."""
    statements = [each for each in tree.body if re.match(pattern, ast.unparse(each))]
    return {node.value for each in statements for node in ast.walk(each) if isinstance(node, ast.Constant)}


def imports():
    """The public names that a namespace imports under `if TYPE_CHECKING:`, and does not list as deferred."""
    found = {}
    for module, text in sources_with(r"^_?publish\(").items():
        tree = ast.parse(text)
        listed, deferred = strings_in(tree, "__all__"), strings_in(tree, "_?publish|_DEFERRED")
        found[module] = {
            name: f"{module}.{name}" if source == module else source
            for name, source in imports_for_type_checkers(tree)
            if (name in listed or not listed) and name not in deferred
        }
    return found


def table(name, owners):
    """A line for each module, so that changes to different families merge."""
    lines = [f"{name}: dict[str, dict[str, str]] = {{"]
    for owner, sources in sorted(owners.items()):
        names_in = defaultdict(list)
        for each, module in sorted(sources.items()):
            names_in[module].append(each)
        rows = [f'        "{module}":\n            "{" ".join(names)}",' for module, names in sorted(names_in.items())]
        lines += [f'    "{owner}": {{', *rows, "    },"] if rows else []
    return "\n".join([*lines, "}\n"])


def text():
    return "\n".join([HEADER, table("OPS", ops()), table("IMPORTS", imports())])


if __name__ == "__main__":
    PATH.write_text(text(), encoding="utf-8")
