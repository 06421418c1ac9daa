"""`cond`: one of two branches, chosen by a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor.base import dtypes, first_use, pytree
from numtensor.control.eager import is_traced
from numtensor.control.fallback import staged_or_in_python
from numtensor.control.masking import for_active, holds_for_any, mapping_levels, selected
from numtensor.control.trees import Template, own_copy, require_callable, require_sequence
from numtensor.core.dispatch import current
from numtensor.core.tensor import Tensor
from numtensor.primitives.copies import COPY
from numtensor.primitives.views import reshape


def as_condition(op: str, name: str, value: Any) -> Tensor:
    """A 0-d bool tensor of our own, which no write of the user's reaches."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{op}: {name} must be a bool or a tensor of one element, not {type(value).__name__}")
    if value._layout.numel != 1:
        raise RuntimeError(
            f"{op}: {name} must have one element, but has shape {list(value._layout.shape)}. Reduce it with any() or "
            "all(), or use vmap to decide for each element."
        )
    return current(COPY(reshape(value, ()), params=(dtypes.bool, None)))


class _Branches:
    """The two branches as functions that give flat lists of tensors. The first to run sets what the other must give."""

    def __init__(self, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any]) -> None:
        self.functions = {True: true_fn, False: false_fn}
        self.operands = operands
        self.template: Template | None = None

    def run(self, side: bool) -> list[Tensor]:
        name = "the result of true_fn" if side else "the result of false_fn"
        result = self.functions[side](*self.operands)
        if self.template is not None:
            self.template.fit_numbers_to(result)
            return self.template.matching(name, result)
        beside = [x for x in pytree.leaves(self.operands) if isinstance(x, Tensor)]
        self.template = Template("cond", name, result, beside)
        return self.template.tensors

    def with_fitted_numbers(self, first_results: Sequence[Tensor]) -> list[Tensor]:
        """A number that the first branch gave takes the dtype that the second has since shown."""
        assert self.template is not None
        return self.template.with_fitted_numbers(first_results)

    def packed(self, tensors: Sequence[Tensor]) -> Any:
        assert self.template is not None
        return self.template.filled(tensors)


def _eagerly(condition: Tensor, branches: _Branches) -> list[Tensor]:
    branches.template = None  # an attempt to trace may have set it
    takes_true = holds_for_any(condition)
    if mapping_levels(condition):
        opposite = ~condition
        if takes_true == holds_for_any(opposite):  # neither holds in an empty batch
            if_true = for_active("cond", condition, lambda: branches.run(True))
            if_false = for_active("cond", opposite, lambda: branches.run(False))
            if_true = branches.with_fitted_numbers(if_true)
            return [selected(condition, a, b) for a, b in zip(if_true, if_false)]
    return list(map(own_copy, branches.run(takes_true)))


def cond(
    pred: bool | int | float | Tensor,
    true_fn: Callable[..., Any],
    false_fn: Callable[..., Any],
    operands: tuple[Any, ...] | list[Any] = (),
) -> Any:
    """`true_fn(*operands)` if `pred` holds, and otherwise `false_fn(*operands)`.

    Unlike an `if`, it lets `pred` differ between the samples of a `vmap`, and `compile` makes it a native branch. There
    both functions must return the same containers, with tensors of the same shapes and dtypes.

    >>> import numtensor as torch
    >>> root = lambda x: torch.cond(x > 0, torch.sqrt, torch.neg, (x,))
    >>> torch.vmap(torch.func.grad(root))(torch.tensor([4.0, -4.0]))
    tensor([ 0.2500, -1.0000])
    """
    require_callable("cond", true_fn=true_fn, false_fn=false_fn)
    require_sequence("cond", "operands", operands)
    if isinstance(pred, (int, float, np.bool_)):
        return true_fn(*operands) if pred else false_fn(*operands)
    condition = as_condition("cond", "pred", pred)
    branches = _Branches(true_fn, false_fn, operands)
    if not is_traced():
        return branches.packed(_eagerly(condition, branches))
    with first_use.loading():  # eager code need not load the compiler
        from numtensor.control.entering import traced_cond
    results = staged_or_in_python(
        "cond",
        lambda: traced_cond(condition, branches.run, (true_fn, false_fn, operands)),
        lambda: _eagerly(condition, branches),
    )
    return branches.packed(results)
