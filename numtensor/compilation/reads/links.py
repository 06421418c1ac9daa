"""Links: expressions on one object, which a trace evaluates and a guard repeats.

An example is `$.__dict__.get('scale', MISSING)`, where `$` stands for the object. They are source text, since a guard
is one generated function.
"""

from __future__ import annotations

import contextvars
import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor.compilation.reads import arrays, caches, purity
from numtensor.core.dispatch import current
from numtensor.core.tensor import Tensor

MISSING = object()
SEQUENCES = (list, tuple, deque)
CONTAINERS = (*SEQUENCES, dict, OrderedDict, defaultdict, set, frozenset)


def same(a: Any, b: Any) -> bool:
    """Equal in every way that can reach a result, so 1 is not 1.0 and 0.0 is not -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(b) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(b, (float, complex, range, np.inexact)):
        return repr(a) == repr(b)
    return purity.is_atom(b) and bool(a == b)


def history_of(tensor: Tensor) -> int:
    """0 without a gradient, 1 for a leaf, 2 for a result; and 3 if a backward pass would call or fill something."""
    node = (tensor if tensor._base is None and tensor._level is None else current(tensor))._node
    if node is None:
        return 0
    return 3 if node.hooks or tensor._backward_listener or (node.plan and node.tensor) else 2 if node.plan else 1


def extras(tensor: Tensor) -> tuple[str, ...]:
    """The attributes that a user gave it."""
    return tuple(name for name in vars(tensor) if not hasattr(Tensor, name))


def _made_by(tensor: Tensor) -> str | None:
    node = tensor._node
    return node.name() if node is not None and node.plan else None


def _present(variable: contextvars.ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return MISSING


def _lacks(owner: Any, template: str) -> bool:
    try:
        evaluate(template, owner)
    except (AttributeError, LookupError, ValueError):
        return True
    return False


HELPERS = {
    "MISSING": MISSING, "digest": arrays.digest, "extras": extras, "history_of": history_of, "holds": arrays.holds,
    "lacks": _lacks, "present": _present, "same": same, "entries": caches.entries, "whole": arrays.whole,
    "made_by": _made_by, "overlap": arrays.overlap,
    **{kind.__name__: kind for kind in CONTAINERS},
}  # fmt: skip


@functools.lru_cache(maxsize=4096)
def _getter(template: str) -> Callable[[Any, Any], Any]:
    return eval("lambda x, keys: " + template.replace("$", "x", 1), dict(HELPERS))


def evaluate(template: str, owner: Any, keys: Sequence[Any] = ()) -> Any:
    return _getter(template)(owner, keys)


def own_attribute(name: str) -> str:
    """The link to an entry of an object's `__dict__`."""
    return f"$.__dict__.get({name!r}, MISSING)"
