"""functionalize: an identity level, since inside any level writes are already done out of place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply
from numtensor.core.level import Level
from numtensor.core.primitive import PRIMITIVES, Plan, Primitive, Values, View
from numtensor.core.tensor import Tensor
from numtensor.history.masks.rules import DEPENDENCES, LINEAR
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.views import clone
from numtensor.transforms.running import named_after, run_at, unwrap_results


class ViewCopy(Primitive):
    """What a view shows, in new memory."""

    def __init__(self, view: View) -> None:
        super().__init__(f"{view.name}_copy")
        self.view, self.differentiable, self.drops = view, view.differentiable, view.drops

    def _viewed(self, operands: Values, params: Any) -> Plan:
        return self.view.plan((params, *operands))

    def layout(self, operands: Values, params: Any) -> Layout:
        viewed = self._viewed(operands, params).layout
        return viewed and viewed.resized(viewed.shape)

    def reframed(self, x: Tensor, params: Any) -> Tensor:
        return self.view.reframed(x, params)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        viewed = self._viewed(operands, params)
        run = backend.copy.copy(out, viewed.layout)
        return lambda target, source: run(target, source + viewed.offset)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return self.view.vjp(self._viewed(plan.operands, plan.params), g, saved, wanted)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return clone(self.view.batch(plan, args, batched, size))


DEPENDENCES[ViewCopy] = LINEAR
_COPIES = {view: ViewCopy(view) for view in list(PRIMITIVES.values()) if isinstance(view, View)}


class ViewlessLevel(Level):
    returns_views = False

    def process(self, plan: Plan, args: Values) -> Tensor:
        primitive = _COPIES.get(plan.primitive, plan.primitive)
        return self.wrap(apply(primitive, *self.unwrap(args), params=plan.params), plan.layout)


def functionalize(func: Callable[..., Any], *, remove: str = "mutations") -> Callable[..., Any]:
    """A function with the results and effects of `func` that runs no in-place op until its end.

    Inputs and captured tensors that `func` changes are then written once each. With `remove="mutations_and_views"`
    it takes copies in place of views, too. `make_graph` shows the outcome.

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
