"""Products of stacks of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.base.layout import Layout, broadcast_shapes
from numtensor.core.dispatch import apply2
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.observers import observed
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state
from numtensor.core.tensor import Tensor, shallow_copy
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.complex import conjugate
from numtensor.primitives.copies import cast
from numtensor.primitives.families.bilinear import BilinearPrimitive
from numtensor.primitives.indexing import positions
from numtensor.primitives.views import reshape, swap

Transposes = tuple[bool, bool] | None
LARGE = 4096  # elements


def as_read(operands: Values, params: Transposes) -> list[Layout]:
    """The layouts, with the last two dims exchanged in those that are read transposed."""
    return [
        x.restrided((*x.shape[:-2], *x.shape[:-3:-1]), (*x.strides[:-2], *x.strides[:-3:-1])) if is_transposed else x
        for x, is_transposed in zip(operands, params or (False, False))
    ]


def _own_handle(x: Tensor) -> Tensor:
    """The same value and history, which a later `x.data = ...` leaves alone, as it would a transposed view."""
    return shallow_copy(x, x._node) if x._level is None and state.level is None and not observed else x


def _is_column_major(x: Layout) -> bool:
    """And large enough for a copy of it to cost more than a view."""
    return x.numel >= LARGE and x.strides[-2] == 1 < x.strides[-1] and x.shape[-2] > 1 and not x.dtype.is_complex


class Matmul(BilinearPrimitive):
    """(..., m, k) by (..., k, n), of one rank and dtype. Leading dims broadcast.

    params: None, or for each operand whether it is read transposed. That spares a gradient two views and their nodes.
    A complex operand is then also conjugated, which is just what the gradients `g @ b.mH` and `a.mH @ g` need.
    """

    dependence = DependenceKind.MATRIX_PRODUCT
    layer_role = LayerRole.LAYER

    def takes_halves(self, params: Transposes) -> bool:
        return True

    def layout(self, operands: Values, params: Transposes) -> Layout:
        a, b = as_read(operands, params)
        if a.ndim != b.ndim or a.shape[-1] != b.shape[-2] or a.dtype is not b.dtype:
            raise RuntimeError(f"matmul: cannot multiply {a} by {b}; the inner sizes and the dtypes must match")
        return a.resized((*broadcast_shapes("matmul", (a.shape[:-2], b.shape[:-2])), a.shape[-2], b.shape[-1]))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Transposes) -> Run:
        a, b = as_read(operands, params)
        return backend.matmul.matmul(out, a, b, params if params and out.dtype.is_complex else (False, False))

    def _gradient(self, operand: Layout, x: Tensor, y: Tensor, transposes_x: bool, transposes_y: bool) -> Tensor:
        """A product that lies in memory as the operand does. That of `weight.T` is then not copied into `.grad`."""
        if _is_column_major(operand):
            return swap(apply2(self, y, x, (not transposes_y, not transposes_x)))
        return apply2(self, x, y, (transposes_x, transposes_y))

    def transpose_first(self, plan: Plan, g: Tensor, b: Tensor) -> Tensor:
        if state.grad_enabled:
            b = _own_handle(b)
        transposes_a, transposes_b = plan.params or (False, False)
        if transposes_a:
            return self._gradient(plan.operands[0], b, g, transposes_b, True)
        return self._gradient(plan.operands[0], g, b, False, not transposes_b)

    def transpose_second(self, plan: Plan, g: Tensor, a: Tensor) -> Tensor:
        if state.grad_enabled:
            a = _own_handle(a)
        transposes_a, transposes_b = plan.params or (False, False)
        if transposes_b:
            return self._gradient(plan.operands[1], g, a, True, transposes_a)
        return self._gradient(plan.operands[1], a, g, not transposes_a, False)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        if all(batched):
            return apply2(self, args[0], args[1], plan.params)
        pairs = zip(args, plan.params or (False, False))
        a, b = (conjugate(swap(x)) if is_transposed else x for x, is_transposed in pairs)
        return matmul(a, b, self)


class UnroundedMatmul(Matmul):
    """Of 16-bit floats, with the float32 sums as its result. A bias or a factor then comes before the one rounding."""

    def layout(self, operands: Values, params: Transposes) -> Layout:
        rounded = super().layout(operands, params)
        return rounded.resized(rounded.shape, rounded.dtype.compute)

    def transpose_first(self, plan: Plan, g: Tensor, b: Tensor) -> Tensor:
        return MATMUL.transpose_first(plan, cast(g, b._layout.dtype), b)

    def transpose_second(self, plan: Plan, g: Tensor, a: Tensor) -> Tensor:
        return MATMUL.transpose_second(plan, cast(g, a._layout.dtype), a)


MATMUL = Matmul("matmul")
UNROUNDED_MATMUL = UnroundedMatmul("unrounded_matmul")


def matmul(a: Tensor, b: Tensor, primitive: Matmul = MATMUL) -> Tensor:
    """For any ranks from 2. A stack times one matrix becomes one product, and so does its gradient."""
    left = a._layout.shape
    right = b._layout.shape
    if len(left) == len(right):
        return apply2(primitive, a, b)
    if len(right) == 2:
        return reshape(apply2(primitive, reshape(a, (math.prod(left[:-1]), left[-1])), b), (*left[:-1], right[1]))
    if len(left) == 2 and right[-1] == 1:
        return swap(matmul(swap(b), swap(a), primitive))
    rank = max(len(left), len(right))
    return apply2(primitive, *(reshape(x, (1,) * (rank - x._layout.ndim) + x._layout.shape) for x in (a, b)))


def diagonal_offsets(like: Layout) -> Tensor:
    """Column minus row, for each element of a matrix."""
    return positions(like, like.ndim - 1) - positions(like, like.ndim - 2)
