"""Finds the PyTorch names that source code uses, without running it."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Iterator
from typing import NamedTuple

from numtensor.compat.aliasing import ROOTS

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (*_FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef)

# For each variable, the dotted PyTorch name that it holds, or None if it holds something else.
_Variables = ChainMap[str, str | None]


class Use(NamedTuple):
    name: str  # such as "torch.nn.LSTM", or ".to_sparse" for a method of an object of unknown type
    line: int
    module_parts: int = 0  # how many of its parts an import statement needs to be modules


def _is_pytorch(dotted: str) -> bool:
    return dotted.partition(".")[0] in (*ROOTS, "numtensor")


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """In the order of the source. A scope inside this one is given, but not entered."""
    waiting = [*ast.iter_child_nodes(scope)][::-1]
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, _SCOPES):
            waiting += [*ast.iter_child_nodes(node)][::-1]


def _dotted(node: ast.AST, variables: _Variables) -> str | None:
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    start = variables.get(node.id) if isinstance(node, ast.Name) else None
    return start and ".".join([start, *reversed(attributes)])


def _imports(node: ast.AST) -> Iterator[tuple[str, str, Use]]:
    """For each name of an import statement: the variable, what it then holds, and what must exist."""
    if isinstance(node, ast.Import):
        for each in node.names:
            root = each.name.partition(".")[0]
            use = Use(each.name, each.lineno, each.name.count(".") + 1)
            yield each.asname or root, each.name if each.asname else root, use
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        for each in node.names:
            name = module if each.name == "*" else f"{module}.{each.name}"
            yield each.asname or each.name, name, Use(name, each.lineno, module.count(".") + 1)


def _bind(nodes: list[ast.AST], variables: _Variables) -> None:
    """A variable that a scope also sets to something else, as in an `except`, still counts as the PyTorch name."""
    own = variables.maps[0]
    shared = {name for node in nodes if isinstance(node, (ast.Global, ast.Nonlocal)) for name in node.names}
    for node in nodes:
        for variable, held, _ in _imports(node):
            own[variable] = held if _is_pytorch(held) else own.get(variable)
        match node:
            case ast.Assign(targets=[ast.Name(id=variable)], value=value) if alias := _dotted(value, variables):
                own[variable] = own.get(variable) or alias
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) if name not in shared:
                own.setdefault(name, None)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                own.setdefault(name, None)


def uses_in(tree: ast.Module) -> Iterator[Use]:
    waiting: list[tuple[ast.AST, _Variables]] = [(tree, ChainMap())]
    while waiting:
        scope, outer = waiting.pop()
        nodes = list(_own_nodes(scope))
        variables = outer.new_child()
        _bind(nodes, variables)
        if isinstance(
            scope, ast.ClassDef
        ):  # its methods do not see its variables, and its body first sees the outer ones
            variables = ChainMap({name: held for name, held in variables.maps[0].items() if held}, *outer.maps)
        # Only the longest chain of attributes is a use. In an assignment, its last attribute need not exist yet.
        inner = {id(node.value) for node in nodes if isinstance(node, ast.Attribute) and type(node.ctx) is ast.Load}
        for node in nodes:
            yield from (use for _, held, use in _imports(node) if _is_pytorch(held))
            if isinstance(node, _SCOPES):
                waiting.append((node, outer if isinstance(scope, ast.ClassDef) else variables))
            elif isinstance(node, ast.Attribute) and type(node.ctx) is ast.Load and id(node) not in inner:
                if name := _dotted(node, variables):
                    yield Use(name, node.lineno)
            elif isinstance(node, ast.Call) and type(node.func) is ast.Attribute and not _dotted(node.func, variables):
                yield Use(f".{node.func.attr}", node.lineno)
