"""User code that reads float values into NumPy or Python, where no transform can follow it.

Such code runs on plain tensors, once for each sample. A derivative rule that does so is still linear in its
gradients or tangents, so it can be differentiated by those, and raises if it is differentiated by anything else.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from numtensor.autograd.custom import RecordingBelow, Rule, Tensors, attach
from numtensor.base.layout import Layout
from numtensor.core.dispatch import current
from numtensor.core.overriding.classes import copy_class
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.errors import BatchedValueError
from numtensor.history.aliasing import has_derivatives
from numtensor.history.subclasses import in_class_of
from numtensor.operations.joining import stack
from numtensor.primitives.copies import clone, full
from numtensor.primitives.views import detach, narrow, reshape, zeros
from numtensor.transforms.jacobians import over_basis, split_rows
from numtensor.transforms.reverse import Tape
from numtensor.transforms.running import run_at, unwrap_results

LinearMap = Callable[[Tensors, Tensors], Tensors]  # of fixed values, and of directions in which it is linear


class Opaque(BaseException):
    """Ends an attempt to run user code inside the transforms. The user's own `except Exception` lets it pass."""


def _refuse() -> None:
    raise Opaque


def transparently(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` inside the running transforms. It raises Opaque at the first read of a float value."""
    try:
        with switched(on_read=_refuse):
            return function(*args)
    except BatchedValueError:
        raise Opaque from None


def detached(tensors: Tensors) -> Tensors:
    return {place: copy_class(x, detach(x)) for place, x in tensors.items()}


def _copies(tensors: Tensors) -> Tensors:
    return {place: copy_class(x, clone(x)) for place, x in tensors.items()}


def over_samples(function: Callable[..., Tensors], *operands: Tensors) -> Tensors:
    """`function` outside all transforms, on copies that it may write to, for operands without derivatives."""
    level: Any = state.level
    if level is None:
        with switched(grad_enabled=False, on_read=None):
            return _copies(function(*map(_copies, operands)))
    operands = tuple({place: current(x) for place, x in each.items()} for each in operands)
    is_batched = any(level.is_batched(x) for each in operands for x in each.values())

    def sample(x: Tensor, index: int) -> Tensor:
        if not level.is_batched(x):
            return level.unwrap([x])[0]
        return narrow(x._inner, 0, index, None) if level.size else zeros(x._layout)

    def samples(tensors: Tensors, index: int) -> Tensors:
        return {place: in_class_of(x, sample(x, index)) for place, x in tensors.items()}

    with switched(level=level.parent):
        rows = [
            over_samples(function, *(samples(each, index) for each in operands))
            for index in range(max(level.size, 1) if is_batched else 1)
        ]
        results = {}
        for place, layout in {place: y._layout for row in rows for place, y in row.items()}.items():
            parts = [row[place] if place in row else zeros(layout) for row in rows]
            results[place] = level.wrap(narrow(stack(parts), 0, 0, level.size) if is_batched else parts[0], layout)
    return results


def apply_linear(
    name: str, linear: LinearMap, values: Tensors, directions: Tensors, opaque_values: bool = False
) -> Tensors:
    """`linear(values, directions)` under any transform. With `opaque_values` it has no derivatives by `values`."""
    operands = [*values.values(), *directions.values()]
    differentiated = any(map(has_derivatives, operands))
    if state.level is None and not differentiated:
        with switched(on_read=None):
            return linear(values, directions)
    try:
        if not (opaque_values and differentiated):
            results = transparently(linear, values, directions)
            if not state.transposing or all(map(has_derivatives, results.values())):
                return results
            # It has detached its directions, and a transpose by reverse mode would be zero.
        else:
            results = transparently(linear, detached(values), detached(directions))
    except Opaque:
        results = over_samples(linear, detached(values), detached(directions))
    rule = _LinearRule(name, linear, values, directions, results)
    return dict(zip(results, attach(rule, *operands, *detached(results).values())))


def _in_any_grad_mode(name: str, linear: LinearMap, values: Tensors, directions: Tensors) -> Tensors:
    """`linear`, recorded even where it turns grad mode off, as one that is `once_differentiable` does."""

    def on_copies() -> Tensors:
        with switched(grad_enabled=False):  # without a history of their own, they take a write in either mode
            copies = _copies(directions)
        return linear(values, copies)

    level = RecordingBelow(name)
    return unwrap_results(level, run_at(level, on_copies, (), {}))


def transposed(name: str, linear: LinearMap, directions: dict[int, Layout]) -> LinearMap:
    """The transpose of `linear`: by reverse mode where that can follow it, and otherwise column by column."""

    def flipped(values: Tensors, cotangents: Tensors) -> Tensors:
        def asked(results: Tensors) -> Tensors:
            return {place: y for place, y in results.items() if place in cotangents}

        def followed(along: Tensors) -> Tensors:
            if any(map(has_derivatives, values.values())):  # then the user's `no_grad` says what is constant
                return asked(linear(values, along))
            return asked(_in_any_grad_mode(name, linear, values, along))

        origin = {place: full(layout.dense(), 0) for place, layout in directions.items()}
        try:
            tape = transparently(Tape, name, followed, (origin,), False)
            if all(tape.outputs):  # otherwise it has detached what it was given
                return tape.pull_back([cotangents[place] for place in tape.output], False, state.grad_enabled)[0]
        except Opaque:
            pass

        def column(units: list[Tensor]) -> Tensor:
            results = asked(apply_linear(name, linear, values, dict(zip(directions, units))))
            return sum([(y * cotangents[place]).sum() for place, y in results.items()], units[0].new_zeros(()))

        layouts = list(directions.values())
        rows = split_rows(over_basis(column, layouts, chunk_size=256), layouts)
        return {place: reshape(row, layout.shape) for row, (place, layout) in zip(rows, directions.items())}

    return flipped


class _LinearRule(Rule):
    """Its operands are the values, the directions and the results of one call of `linear`, in that order."""

    def __init__(self, name: str, linear: LinearMap, values: Tensors, directions: Tensors, results: Tensors) -> None:
        self.name = name
        self.linear = linear
        self.keys = [*values, *directions, *results]
        self.inputs = len(values) + len(directions)
        self.saves = range(len(values))
        self.outputs = range(self.inputs, len(self.keys))
        self.directions = {place: x._layout for place, x in directions.items()}

    def _by_key(self, tensors: Tensors) -> Tensors:
        return {self.keys[place]: x for place, x in tensors.items()}

    def _check_linear(self, places: Collection[int]) -> None:
        if any(place in self.saves for place in places):
            raise RuntimeError(
                f"{self.name}: trying to differentiate twice a function that is marked @once_differentiable, or whose "
                "derivative is computed outside numtensor (NumPy, item()). Write its backward with tensor ops on "
                "saved inputs and outputs, or with another autograd.Function."
            )

    def backward(self, values: Tensors, grads: Tensors, wanted: Collection[int]) -> Tensors:
        self._check_linear(wanted)
        flipped = transposed(self.name, self.linear, self.directions)
        found = apply_linear(self.name, flipped, self._by_key(values), self._by_key(grads), opaque_values=True)
        return {place: found[self.keys[place]] for place in wanted if self.keys[place] in found}

    def jvp(self, values: Tensors, tangents: Tensors) -> Tensors:
        self._check_linear(tangents)
        found = apply_linear(self.name, self.linear, self._by_key(values), self._by_key(tangents), opaque_values=True)
        return {place: found[self.keys[place]] for place in self.outputs if self.keys[place] in found}
