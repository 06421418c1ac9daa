"""Steps that the rules of many primitives share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numtensor.core.dispatch import current
from numtensor.core.observers import may_be_transformed_later, observed
from numtensor.core.primitive import Values
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.kernels.cpu.runtime.memory import as_array
from numtensor.primitives.views import expand, zeros


def all_batched(args: Values, batched: Sequence[bool], size: int) -> list[Tensor]:
    """For a batch rule: the operands, of which those that all samples share are expanded over the batch."""
    return [arg if has else expand(arg, (size, *arg._layout.shape)) for arg, has in zip(args, batched)]


def or_zeros(tangents: Values, args: Values) -> list[Tensor]:
    """For a forward rule: the tangents, with zeros in place of each None."""
    return [zeros(arg._layout) if tangent is None else tangent for tangent, arg in zip(tangents, args)]


def sum_of_terms(*terms: Tensor | None) -> Tensor:
    """For a forward rule, which has a term for each operand with a tangent, and None for the others."""
    first, *rest = [term for term in terms if term is not None]
    return sum(rest, first)


def is_differentiated(x: Tensor) -> bool:
    """Whether an op on it would be recorded, or carry a tangent, at any level."""
    x = current(x)
    while x._node is None or not state.grad_enabled:
        if x._level is None or x._tangent is not None:
            return x._level is not None
        x = x._inner
    return True


def has_tangent(x: Tensor) -> bool:
    """At any level."""
    x = current(x)
    while x._level is not None and x._tangent is None:
        x = x._inner
    return x._level is not None


def count_samples(x: Tensor) -> int:
    """How many samples a tensor that is not empty stands for, under all the vmaps that batch it."""
    whole = current(x)
    while whole._level is not None:
        whole = whole._inner
    return whole._layout.numel // x._layout.numel


def is_unseen(*tensors: Tensor | None) -> bool:
    """Whether no transform or observer needs to hear of ops on these. One kernel may then do the work of several."""
    if state.level is not None or observed:
        return False
    return not any([each._level for each in tensors if each is not None])


def is_final_pass() -> bool:
    """In a rule: whether nothing will differentiate or batch its ops, so that it may use a kernel without rules."""
    return not state.grad_enabled and state.level is None and not may_be_transformed_later()


def is_traced() -> bool:
    """Whether the ops that run now will be replayed on other values."""
    return bool(observed) and any(observer.traces for observer in state.observers)


def can_see(x: Tensor) -> bool:
    """Whether the values of ops on it may choose between two ways to a result."""
    return x._level is None and state.level is None and x._layout.is_on_cpu and not is_traced()


def is_seen_within(x: Tensor, bound: float) -> bool:
    """Whether all elements of a tensor that one `can_see` are 0, or have a size between `bound` and its inverse."""
    if x._level is not None or not x._layout.numel:
        return False
    sizes = np.abs(as_array(x._layout, x._address))
    if not sizes.max() < bound:
        return False
    return bool(sizes.min() > 1 / bound or not sizes[sizes <= 1 / bound].any())


def not_for_complex(name: str) -> Exception:
    """For an op that needs an order, or has no complex kernel."""
    return RuntimeError(f"{name}: takes real numbers, not complex ones; apply it to .real, .imag or .abs()")
