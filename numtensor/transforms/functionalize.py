"""functionalize: an identity level, since inside any level writes are already done out of place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.core.dispatch import apply
from numtensor.core.level import Level
from numtensor.core.primitive import Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.primitives.view_copies import copying
from numtensor.transforms.running import named_after, run_at, unwrap_results


class ViewlessLevel(Level):
    returns_views = False

    def process(self, plan: Plan, args: Values) -> Tensor:
        primitive = copying(plan.primitive) if plan.primitive.is_view else plan.primitive
        return self.wrap(apply(primitive, *self.unwrap(args), params=plan.params), plan.layout)


def functionalize(func: Callable[..., Any], *, remove: str = "mutations") -> Callable[..., Any]:
    """Return a function like `func` in which every in-place op is replaced by one that makes a new tensor.

    Inputs and captured tensors that `func` changes are written once each, at the end. With
    `remove="mutations_and_views"`, views are replaced by copies too. `make_graph` shows the outcome.

    >>> import numtensor as torch
    >>> x = torch.zeros(2)
    >>> torch.func.functionalize(lambda x: x.add_(1) * 2)(x), x
    (tensor([2., 2.]), tensor([1., 1.]))
    """
    if remove not in ("mutations", "mutations_and_views"):
        raise RuntimeError(f"functionalize: remove must be 'mutations' or 'mutations_and_views', not {remove!r}")

    @named_after(func, "functionalize")
    def functional(*args: Any, **kwargs: Any) -> Any:
        level = (Level if remove == "mutations" else ViewlessLevel)("functionalize")
        return unwrap_results(level, run_at(level, func, args, kwargs))

    return functional
