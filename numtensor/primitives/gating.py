"""The gated linear unit. As a composite, its backward pass would add the gradient of each half to a tensor of zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import Plan, Primitive, ShortCut, Values
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.composite import composite
from numtensor.primitives.families.pointwise import Algebra, are_fusible
from numtensor.primitives.reductions import SUM
from numtensor.primitives.rule_helpers import is_final_pass, is_traced
from numtensor.primitives.shape import cat
from numtensor.primitives.views import dims_in_batch, narrow, reshape


@composite
def _glu(f: Algebra, value: Any, gate: Any) -> Any:
    return value * f.sigmoid(gate)


@composite
def _glu_by_gate(f: Algebra, g: Any, value: Any, gate: Any) -> Any:
    return g * (value * f.sigmoid_backward(1.0, gate))


def _halves(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    size = x._layout.shape[dim] // 2
    return narrow(x, dim, 0, size), narrow(x, dim, size, size)


def _half(pairs: Layout, dim: int) -> tuple[Layout, int]:
    """The layout of either member of the pairs along a dim, and the bytes from the first to the second."""
    shape = [1 if each == dim else size for each, size in enumerate(pairs.shape)]
    return pairs.restrided(shape, pairs.strides), pairs.strides[dim] * pairs.dtype.itemsize


class Gate(Primitive):
    """A reduction over a dim of size 2, which holds a value and its gate. params: that dim in a tuple, and True."""

    dependence = DependenceKind.REDUCTION
    saves = ((0,),)

    def layout(self, operands: Values, params: tuple[Ints, bool]) -> Layout:
        return SUM.layout(operands, params)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[Ints, bool]) -> Run:
        half, distance = _half(operands[0], *params[0])
        run = _glu.primitive.kernel(backend, out, (half, half), None)
        return lambda target, pairs: run(target, pairs, pairs + distance)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        (dim,) = plan.params[0]
        if is_final_pass() and not is_traced():
            return (apply2(GATE_BACKWARD, g, saved[0], dim),)
        value, gate = _halves(saved[0], dim)
        return (cat([_glu(g, gate), _glu_by_gate(g, value, gate)], dim),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        (dim,) = plan.params[0]
        (value, gate), (of_value, of_gate) = _halves(args[0], dim), _halves(tangents[0], dim)
        return _glu(of_value, gate) + _glu_by_gate(of_gate, value, gate)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply1(self, args[0], (dims_in_batch(plan.params[0]), True))


class GateBackward(ShortCut):
    """(g, pairs): both halves of the gradient, each written to its place. params: the dim."""

    differentiable = False

    def layout(self, operands: Values, params: int) -> Layout:
        return operands[1].resized(operands[1].shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        (target, to_second), (half, to_gate) = _half(out, params), _half(operands[1], params)
        by_value = _glu.primitive.kernel(backend, target, (operands[0], half), None)
        by_gate = _glu_by_gate.primitive.kernel(backend, target, (operands[0], half, half), None)

        def run(result: int, g: int, pairs: int) -> None:
            by_value(result, g, pairs + to_gate)
            by_gate(result + to_second, g, pairs, pairs + to_gate)

        return run


GATE = Gate("gate")
GATE_BACKWARD = GateBackward("gate_backward")


def gated(x: Tensor, dim: int) -> Tensor:
    """The first half along `dim` times the sigmoid of the second."""
    # Transforms and `compile` do better with a pointwise op, which they can expand and fuse.
    if state.level is not None or is_traced() or not are_fusible((x,)) or not x._layout.is_contiguous:
        return _glu(*_halves(x, dim))
    shape = x._layout.shape
    before, size, after = shape[:dim], shape[dim] // 2, shape[dim + 1 :]
    return reshape(apply1(GATE, reshape(x, (*before, 2, size, *after)), ((dim,), True)), (*before, size, *after))
