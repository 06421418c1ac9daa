"""Runs code for only the *active* samples of the running vmaps.

A batch keeps its size, so the other samples must compute something too. If they computed with their own values, they
could overflow, take the root of a negative number or use a bad index, and a zero gradient times such a slope is NaN. So
**each idle sample is a copy of the first active one**: whatever the code reads from outside is replaced by

    where(active, x, x of the first active sample, detached)

An idle sample then meets no value, slope or error that an active one does not. Its results and writes are dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply1, current
from numtensor.core.level import Level
from numtensor.core.primitive import Plan, Primitive, Values
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import mask_of, tensor_of
from numtensor.history.masks.tensors import unbroadcast
from numtensor.history.subclasses import in_class_of
from numtensor.interop.exchange import read
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.copies import full
from numtensor.primitives.pointwise import where
from numtensor.primitives.random import RANDOM
from numtensor.primitives.reductions import AMAX
from numtensor.primitives.transfer import to_device
from numtensor.primitives.views import constant, detach, expand, reshape
from numtensor.transforms.running import run_at
from numtensor.transforms.vmap import BatchLevel
from numtensor.transforms.write_back import WriteBack


class LargestOfSamples(Primitive):
    """The maximum over the samples of all vmaps, which they then share. Outside vmap it is a copy."""

    differentiable = False

    def layout(self, operands: Values, params: None) -> Layout:
        return operands[0].dense()

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: None) -> Run:
        return backend.copy.copy(out, operands[0])

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return self(apply1(AMAX, args[0], ((0,), False))) if size else full(plan.layout, 0)


LARGEST_OF_SAMPLES = LargestOfSamples("largest_of_samples")


def mapping_levels(x: Tensor) -> set[Level]:
    """The vmaps between whose samples an up-to-date tensor may differ."""
    levels: set[Level] = set()
    while x._level is not None:
        if isinstance(x._level, BatchLevel) and x._level.is_batched(x):
            levels.add(x._level)
        x = x._inner
    return levels


def holds_for_any(condition: Tensor) -> bool:
    """For a 0-d bool."""
    return bool(read(LARGEST_OF_SAMPLES(condition) if state.level else condition, "a condition"))


def selected(active: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    result = where(to_device(active, chosen._layout.device), chosen, other)
    return result if type(chosen) is Tensor else in_class_of(chosen, result)


def _of_first_active(active: Tensor, x: Tensor) -> Tensor:
    """`x` as the first active sample has it. The outermost vmap chooses among its samples that have an active one."""
    active, x = current(active), current(x)
    level = state.level
    if level is None or not mapping_levels(active):
        return x
    inner_active, inner = level.unwrap([active, x])
    with switched(level=level.parent):
        if level.is_batched(active):
            if level.is_batched(x) and inner_active._layout.numel:
                first = to_device(inner_active.int().argmax(0, keepdim=True), inner._layout.device)
                inner = reshape(inner.index_select(0, first), x._layout.shape)
            inner_active = inner_active.any()
        return level.wrap(_of_first_active(inner_active, inner), x._layout)


class MaskLevel(Level):
    """Invariant: in the inner value of each of its tensors, the idle samples are copies of the first active one."""

    returns_views = False
    is_conditional = True

    def __init__(self, name: str, active: Tensor) -> None:
        super().__init__(name)
        self.active = active
        self._levels = mapping_levels(active)
        self._replacements: dict[int, tuple[Tensor, Tensor]] = {}  # by id, each after its original

    def _replaced(self, x: Tensor) -> Tensor:
        with switched(level=self.parent, grad_enabled=True):  # it serves later reads too, whatever the mode is now
            if self._levels.isdisjoint(mapping_levels(current(x))):
                return x
            return where(to_device(self.active, x._layout.device), x, _of_first_active(self.active, detach(x)))

    def _from_outside(self, x: Tensor) -> Tensor:
        if x._level is None:
            return x
        if id(x) not in self._replacements:
            self._replacements[id(x)] = x, self._replaced(x)
        return self._replacements[id(x)][1]

    def stand_in(self, source: Tensor, layout: Layout | None = None, batch_stride: int | None = None) -> Tensor:
        tensor = super().stand_in(source, layout, batch_stride)
        tensor._inner = self._from_outside(source)
        return tensor

    def unwrap(self, values: Values) -> list[Any]:
        inner = []
        for each in values:
            if isinstance(each, Tensor):
                each = each._inner if each._level is self else self._from_outside(each)
            inner.append(each)
        return inner

    def process(self, plan: Plan, args: Values) -> Tensor:
        out = super().process(plan, args)
        if plan.primitive is RANDOM:
            out._inner = self._replaced(out._inner)
        return out

    def binds(self, tensor: Tensor) -> bool:
        return not self._levels.isdisjoint(mapping_levels(tensor))

    def write_back(self, pending: WriteBack) -> None:
        with switched(grad_enabled=pending.recorded):
            value = selected(self.active, pending.value, pending.target)
        pending._replace(value=value).run()

    def forget(self) -> None:
        """Once it has ended. Its tensors may keep it alive."""
        self._replacements.clear()


def for_active(op: str, active: Tensor, function: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """The tensors that `function` gives, which mean nothing for idle samples. At least one sample must be active."""
    level = MaskLevel(op, current(active))
    results = run_at(level, lambda: list(function()), (), {}, level.write_back)
    inner = level.unwrap(results)
    level.forget()
    return [below if type(y) is Tensor else in_class_of(y, below) for y, below in zip(results, inner)]


def only_if(
    op: str, active: Tensor, function: Callable[[], Sequence[Tensor]], defaults: Sequence[Tensor]
) -> list[Tensor]:
    """What `function` gives for the active samples, of which there is at least one, and `defaults` for the others."""
    return [selected(active, new, old) for new, old in zip(for_active(op, active, function), defaults)]


def carried_mask(derivative: Any, like: Layout) -> Tensor:
    """Where a derivative counts, in the layout of a carry. A missing one counts nowhere.

    Eager code skips a missing derivative. A loop must carry zeros for it, and those would turn an infinite slope into
    NaN.
    """
    mask = None if derivative is None else tensor_of(mask_of(derivative))
    if mask is None:
        return constant(derivative is not None, like)
    return expand(unbroadcast(mask, like.shape), like.shape)
