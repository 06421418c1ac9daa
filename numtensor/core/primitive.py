"""Primitives own all kernels and all rules. Plans remember what their shape rules worked out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Ints, Layout
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.tensor import Tensor
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Backend, Run

Values = Sequence[Any]  # one for each operand: a tensor, a number or None
Keep = tuple[bool, ...] | None  # whether a node saves each of three operands, and its result; or nothing
OUT = -1  # in `saves`, and so in `saved`: the primitive's result
MAX_CACHED_OPERANDS = 1 << 15
PRIMITIVES: dict[str, Primitive] = {}
_cached_operands = _longest_key = 0


class Plan:
    """One primitive applied to given layouts and parameters."""

    __slots__ = (
        "casts", "drops", "keeps", "layout", "offset", "operands", "params", "primitive", "rounds", "run", "saves",
    )  # fmt: skip

    def __init__(self, primitive: Any, params: Any, operands: tuple[Any, ...], layout: Any = None) -> None:
        self.primitive, self.params, self.operands = primitive, params, operands
        self.layout: Layout = layout
        self.offset = 0  # of a view, in bytes
        self.casts: Sequence[dtype | str | None] | None = None  # for each operand, a dtype or device to go to first
        self.rounds = False  # the casts widen 16-bit floats, so the result goes back to the layout's dtype
        self.run: Run | None = None
        self.saves: Sequence[Sequence[int]] = primitive.saves
        self.drops: bool = primitive.drops
        self.keeps: Sequence[Keep] = ()  # by the bits of the operands that want a gradient; empty if it has none


class DeferredSum(NamedTuple):
    """A gradient whose terms wait until all have arrived at their node, so that one kernel can compute and add them.

    Only the engine sees one. It has the shape and dtype of its node.
    """

    terms: tuple[Any, ...]  # tensors, and whatever else `total` understands
    total: Callable[[Sequence[Any]], Tensor]


@cache
def _keeps(*saves: Ints) -> list[Keep]:
    """For each set of operands that want a gradient, written as bits."""
    keeps: list[Keep] = []
    for wanted in range(8):
        needs = {place for operand, places in enumerate(saves) if wanted >> operand & 1 for place in places}
        keeps.append((0 in needs, 1 in needs, 2 in needs, OUT in needs) if needs else None)
    return keeps


class Primitive:
    """An op with its whole contract. Rules are written with other primitives, so they transform too.

    `operands` holds a Layout for each tensor and the type of each Python number. `params` is hashable and
    holds no floats: those are operands, so that a plan serves every value.
    """

    is_view: ClassVar[bool] = False
    is_view_at_any_address: ClassVar[bool] = False  # one as a wider dtype copies an operand that is not aligned to it
    writes: ClassVar[bool] = False  # it is a `primitives.writes.Writing`, whose result may take an operand's memory
    keeps_operand: ClassVar[bool] = True  # a node or a tangent may hold on to its first operand, other than as a view
    differentiable = True
    takes_cpu_scalars: ClassVar[bool] = False  # beside operands on the GPU, it moves 0-d ones there
    saves: Sequence[Sequence[int]] = ()  # for each operand, which operands its gradient needs
    refined_by: int | None = None  # a saved operand that only adds digits: once overwritten, the rule gets None for it
    needs_result = True  # or else that operand is enough, for as long as it is not overwritten

    # For `compile` and `checkpoint`, which drop, reorder and repeat kernels.
    may_raise = False  # the kernel checks values, so it runs even if its result is unused, and before later writes
    may_have_state: ClassVar[bool] = False  # running the kernel again might give another result

    # For the masks of dropped elements, and for gradients that are zero outside a region.
    dependence = DependenceKind.UNKNOWN
    layer_role = LayerRole.NONE
    passes_sparse_gradients: ClassVar[bool] = False  # `vjp` may wait until such a gradient reaches the view's base
    drops = False  # the result may ignore elements of an operand, so its gradient starts a mask
    defers: ClassVar[bool] = False  # it has a `deferred_vjp`, and says `drops` to leave the engine's short cut
    has_constant_parts = False  # elements of the result may ignore an operand, so tangents start one

    def __init__(self, name: str) -> None:
        self.name = name
        self.plans: dict[Any, Plan] = {}
        PRIMITIVES[name] = self

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def title(self) -> str:
        """Its name for people. That of a generated primitive ends in a hash."""
        return self.name

    def casts(self, operands: Values) -> Sequence[dtype | None] | None:
        """The dtypes that operands must be converted to first, if any must."""
        return None

    def takes_halves(self, params: Any) -> bool:
        """Whether the kernel takes float16 and bfloat16. If not, the primitive and its rules see float32 copies."""
        return False

    def layout(self, operands: Values, params: Any) -> Layout:
        """The dense layout of the result. It raises for operands that the kernel could not take safely."""
        raise NotImplementedError

    def reframed(self, x: Tensor, params: Any) -> Tensor:
        """A copy of `x` in a layout that will do, for a plan that has no layout."""
        raise NotImplementedError

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        raise NotImplementedError

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        """The gradient for each operand that is wanted. The engine undoes broadcasting and casts."""
        raise NotImplementedError

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        """The result's tangent, where None is zero."""
        raise NotImplementedError

    def deferred_vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        """Of a primitive that `defers`: `vjp`, which may give a `DeferredSum` for an operand that is no leaf."""
        raise NotImplementedError

    def fills(self, params: Any) -> bool:
        """Of a linear op: whether some elements of the result come from no operand."""
        return False

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        """The result for all samples. Operands that are `batched`, and the result, have the batch dim in front."""
        raise NotImplementedError

    def __call__(self, *args: Any, params: Any = None) -> Tensor:
        """Apply the primitive. `core.dispatch` attaches it."""
        raise NotImplementedError

    def plan(self, key: tuple[Any, ...]) -> Plan:
        """The plan for a key of (params, *operands)."""
        global _cached_operands, _longest_key
        plan = self.plans.get(key)
        if plan is None:
            plan = self._make_plan(key[0], key[1:])
            _cached_operands, _longest_key = _cached_operands + len(key), max(_longest_key, len(key))
            if _cached_operands > MAX_CACHED_OPERANDS + 4 * _longest_key:  # a huge cat must not evict itself
                forget_plans()
            self.plans[key] = plan
        return plan

    def _make_plan(self, params: Any, operands: tuple[Any, ...]) -> Plan:
        devices = {each.device for each in operands if type(each) is Layout}
        if len(devices) > 1:
            return self._plan_across_devices(params, operands)
        plan = Plan(self, params, operands, self.layout(operands, params))
        plan.casts = self.casts(operands)
        if plan.casts is None and not self.takes_halves(params):
            wider = [each.dtype.compute if type(each) is Layout and each.dtype.is_half else None for each in operands]
            if any(wider):
                plan.casts, plan.rounds = wider, plan.layout.dtype.is_half
        if self.differentiable and plan.layout and plan.layout.dtype.has_gradients and len(operands) <= 3:
            plan.keeps = _keeps(*map(tuple, self.saves))
        return plan

    def _plan_across_devices(self, params: Any, operands: tuple[Any, ...]) -> Plan:
        on_cpu = [type(each) is Layout and each.is_on_cpu for each in operands]
        devices = sorted({each.device for each in operands if type(each) is Layout})
        moves_scalars = self.takes_cpu_scalars and devices[:-1] == ["cpu"]
        if not moves_scalars or any(each.ndim for each, moves in zip(operands, on_cpu) if moves):
            raise RuntimeError(f"{self.name}: tensors are on {' and '.join(devices)}; move them with .to()")
        plan = Plan(self, params, operands)
        plan.casts = [devices[-1] if moves else None for moves in on_cpu]
        return plan


class LinearPrimitive(Primitive):
    """A primitive that is linear in its first operand. Its `vjp` is its transpose, and forward mode is the op itself.

    One that is linear in several operands at once, as `cat` is, applies itself to all their tangents in its own `jvp`.
    """

    dependence = DependenceKind.LINEAR

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        return self(tangents[0], *args[1:], params=plan.params)


class View(LinearPrimitive):
    """A primitive whose result shares its one operand's memory."""

    is_view = is_view_at_any_address = True
    keeps_operand = False

    def view(self, source: Layout, params: Any) -> tuple[Layout, int] | None:
        """The result's layout and its offset in elements, or None if no view of `source` will do."""
        raise NotImplementedError

    def _make_plan(self, params: Any, operands: tuple[Any, ...]) -> Plan:
        plan = Plan(self, params, operands)
        if (found := self.view(operands[0], params)) is not None:
            plan.layout = found[0]
            plan.offset = found[1] * plan.layout.dtype.itemsize if plan.layout.numel else 0
        return plan


def backend_of(x: Tensor) -> Backend:
    return BACKENDS[x._layout.device]


class ShortCut(Primitive):
    """A faster kernel for plain tensors. Under a transform its caller uses other ops, so it needs no batch rule."""


def forget_plans() -> None:
    global _cached_operands
    _cached_operands = 0
    for primitive in list(PRIMITIVES.values()):
        primitive.plans.clear()
