"""Links to the state of trusted code: NumPy's settings, and the functions of numtensor that a user may replace."""

from __future__ import annotations

import abc
import keyword
import types
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from numtensor.compilation.reads import links, purity
from numtensor.compilation.reads.paths import AccessPath, CallMethod, CompareBy, Dot, GetAttr, PassTo
from numtensor.compilation.reads.snapshot import Snapshot
from numtensor.compilation.traits import has_traits, traits_of
from numtensor.core.tensor import Tensor

_REGISTERED_CLASSES = AccessPath(CallMethod("get_cache_token"), label="which classes are registered")
_PRINT_OPTIONS = AccessPath(CallMethod("get_printoptions"), PassTo(repr), label="NumPy's print options")
_ERROR_HANDLING = AccessPath(
    CallMethod("geterr"),
    CallMethod("values"),
    PassTo(tuple),
    label="NumPy's error handling",
    comparison=CompareBy.WHOLE,
)


class TrustedFunction(NamedTuple):
    code: types.CodeType
    namespace: dict[str, Any]  # its globals


def link_library(snapshot: Snapshot, ran: Collection[TrustedFunction]) -> None:
    """Once the call has returned."""
    codes = {id(function.code) for function in ran}
    for code, namespace in ran:
        # The code of a package with traits calls functions by their public names. That beneath it has names of its own.
        if has_traits(namespace["__name__"]):
            _link_functions_named(snapshot, code, namespace, codes)
    kinds = {type(seen.value) for seen in snapshot.seen.values() if traits_of(type(seen.value)) is not None}
    for kind in {Tensor, *(next(filter(purity.is_trusted_class, kind.__mro__)) for kind in kinds)}:
        _link_methods(snapshot, kind, codes)
    if snapshot.asks_abstract_classes:
        snapshot.link(snapshot.fix(abc, "abc"), _REGISTERED_CLASSES)
    if snapshot.uses_numpy:
        snapshot.link(snapshot.fix(np, "numpy"), _ERROR_HANDLING)
    if any(function.namespace["__name__"] == "numpy._core.arrayprint" for function in ran):
        snapshot.link(snapshot.fix(np, "numpy"), _PRINT_OPTIONS)


def _link_functions_named(snapshot: Snapshot, code: types.CodeType, namespace: dict[str, Any], codes: set[int]) -> None:
    """Such as `F.linear`, in the code of `Linear.forward`."""
    for module in map(namespace.get, code.co_names):
        if type(module) is types.ModuleType and has_traits(module.__name__):
            for name in code.co_names:
                if _has_run(snapshot, vars(module).get(name), codes):
                    snapshot.link(snapshot.fix(module, module.__name__), links.own_attribute(name).whole())


def _link_methods(snapshot: Snapshot, kind: type, codes: set[int]) -> None:
    """Many methods of tensors share their code, so there only the operators go by the code alone."""
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    for name, member in members.items():
        if name.startswith("__"):
            may_be_called = True
        elif kind is Tensor:
            may_be_called = snapshot.may_have_read_attribute(name)
        else:
            may_be_called = not name.startswith("_")
        if may_be_called and _has_run(snapshot, member, codes):
            snapshot.link(snapshot.fix_class(kind), _method(name, member))


def _method(name: str, function: types.FunctionType) -> AccessPath:
    """A guard checks dozens of these, and a dot is faster than `getattr`. It is for numtensor's own methods alone."""
    is_plain_name = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    step = Dot(name) if is_plain_name and not purity.is_followed(function) else GetAttr(name)
    return AccessPath(step, label=f"$.{name}", comparison=CompareBy.WHOLE)


def _has_run(snapshot: Snapshot, function: Any, codes: set[int]) -> bool:
    """Or may have, if it is a user's function that stands in the place of numtensor's."""
    return type(function) is types.FunctionType and (
        id(function.__code__) in codes or snapshot.knows(function.__code__)
    )
