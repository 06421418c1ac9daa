"""Links to the state of trusted code: NumPy's settings, and the functions of numtensor that a user may replace."""

from __future__ import annotations

import abc
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from numtensor.compilation.reads import purity
from numtensor.compilation.reads.links import own_attribute
from numtensor.compilation.reads.snapshot import Snapshot
from numtensor.core.tensor import Tensor
from numtensor.nn.module import Module
from numtensor.optim.optimizer import Optimizer

# The code of layers and optimisers calls functions by their public names. The code beneath it has names of its own.
_UPPER_LAYERS = ("numtensor.nn.", "numtensor.optim.")


def link_library(snapshot: Snapshot, ran: Iterable[tuple[types.CodeType, dict[str, Any]]]) -> None:
    """Once the call has returned. `ran` has the code and the globals of each trusted function that it ran."""
    ran = list(ran)
    codes = {id(code) for code, _ in ran}
    for code, namespace in ran:
        if namespace["__name__"].startswith(_UPPER_LAYERS):
            _link_functions_named(snapshot, code, namespace, codes)
    kinds = {type(seen.value) for seen in snapshot.seen.values() if issubclass(type(seen.value), (Module, Optimizer))}
    for kind in {Tensor, *(next(filter(purity.is_trusted_class, kind.__mro__)) for kind in kinds)}:
        _link_methods(snapshot, kind, codes)
    if snapshot.asks_abstract_classes:
        snapshot.link(snapshot.fix(abc, "abc"), "$.get_cache_token()", "which classes are registered")
    if snapshot.uses_numpy:
        snapshot.link(snapshot.fix(np, "numpy"), "tuple($.geterr().values())", "NumPy's error handling", whole=True)
    if any(namespace["__name__"] == "numpy._core.arrayprint" for _, namespace in ran):
        snapshot.link(snapshot.fix(np, "numpy"), "repr($.get_printoptions())", "NumPy's print options")


def _link_functions_named(snapshot: Snapshot, code: types.CodeType, namespace: dict[str, Any], codes: set[int]) -> None:
    """Such as `F.linear`, in the code of `Linear.forward`."""
    for module in map(namespace.get, code.co_names):
        if type(module) is types.ModuleType and module.__name__.startswith(_UPPER_LAYERS):
            for name in code.co_names:
                if _has_run(snapshot, vars(module).get(name), codes):
                    snapshot.link(snapshot.fix(module, module.__name__), own_attribute(name), f"$.{name}", whole=True)


def _link_methods(snapshot: Snapshot, kind: type, codes: set[int]) -> None:
    """Many methods of tensors share their code, so there only the operators go by the code alone."""
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    for name, member in members.items():
        is_special = name.startswith("__")
        may_be_called = is_special or (snapshot.has_named(name) if kind is Tensor else not name.startswith("_"))
        if may_be_called and _has_run(snapshot, member, codes):
            snapshot.link(snapshot.fix_class(kind), f"$.{name}", whole=True)


def _has_run(snapshot: Snapshot, function: Any, codes: set[int]) -> bool:
    """Or may have, if it is a user's function that stands in the place of numtensor's."""
    return type(function) is types.FunctionType and (
        id(function.__code__) in codes or snapshot.knows(function.__code__)
    )
