"""Products of stacks of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.base.layout import Layout, broadcast_shapes, reshaped_strides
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
    return shallow_copy(x, x._node) if x._level is None and state.level is None and not state.observers else x


def _is_column_major(x: Layout) -> bool:
    """A transposed matrix, for which PyTorch's gradient is one too, and whose copy would cost more than a view."""
    return x.numel >= LARGE and x.ndim == 2 and x.is_dense and not x.is_contiguous and not x.dtype.is_complex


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
        transposes_a, transposes_b = plan.params or (False, False)
        if self is MATMUL and not (batched[1] or transposes_a) and plan.layout.ndim == 2:
            return map_vectors(args[0], args[1], transposes_b)
        pairs = zip(args, (transposes_a, transposes_b))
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


def as_rows(x: Layout) -> Layout:
    """The dense matrix that has all its vectors along the last dim. A matrix stays as it is."""
    return x if x.ndim == 2 else x.resized((math.prod(x.shape[:-1]), x.shape[-1]))


class LinearMap(BilinearPrimitive):
    """(..., k) by one (k, n): each vector times the same matrix. params: whether that is read transposed.

    It is a `Matmul` between two reshapes. Those would go down through every level and leave a node on every tape, and
    each vmap would add two more.
    """

    dependence = DependenceKind.LINEAR_MAP
    layer_role = LayerRole.LAYER

    def takes_halves(self, params: bool) -> bool:
        return True

    def layout(self, operands: Values, params: bool) -> Layout:
        x, matrix = operands
        inputs, outputs = matrix.shape[::-1] if params else matrix.shape
        if x.shape[-1] != inputs or x.dtype is not matrix.dtype:
            raise RuntimeError(f"matmul: cannot multiply {x} by {matrix}; the inner sizes and the dtypes must match")
        return x.resized((*x.shape[:-1], outputs))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: bool) -> Run:
        x, matrix = operands
        shape = as_rows(x).shape
        if (strides := reshaped_strides(x, shape)) is not None:
            return MATMUL.kernel(backend, as_rows(out), (x.restrided(shape, strides), matrix), (False, params))
        shape = (1,) * (x.ndim - 2) + matrix.shape
        stacked = matrix.restrided(shape, matrix.broadcast_strides(shape))
        return MATMUL.kernel(backend, out, (x, stacked), (False, params))

    def transpose_first(self, plan: Plan, g: Tensor, b: Tensor) -> Tensor:
        return map_vectors(g, _own_handle(b) if state.grad_enabled else b, not plan.params)

    def transpose_second(self, plan: Plan, g: Tensor, a: Tensor) -> Tensor:
        rows = as_rows(plan.operands[0])
        as_matmul = MATMUL.plan(((False, plan.params), rows, plan.operands[1]))
        return MATMUL.transpose_second(as_matmul, reshape(g, as_matmul.layout.shape), reshape(a, rows.shape))

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        x, matrix = args
        if not batched[1]:
            return map_vectors(x, matrix, plan.params)
        rows = reshape(x, (size if batched[0] else 1, *as_rows(plan.operands[0]).shape))
        return reshape(apply2(MATMUL, rows, matrix, (False, plan.params)), (size, *plan.layout.shape))


MATMUL = Matmul("matmul")
LINEAR_MAP = LinearMap("linear_map")
UNROUNDED_MATMUL = UnroundedMatmul("unrounded_matmul")


def _is_spelt_out() -> bool:
    """Whether something studies the ops, as a trace or a sparse Jacobian does. Those know only `Matmul`."""
    if observed or state.level is None:
        return bool(observed)
    return any([level.must_see_every_op or level.is_symbolic for level in state.level.chain])


def map_vectors(x: Tensor, matrix: Tensor, transposes: bool = False, primitive: Matmul = MATMUL) -> Tensor:
    """Each vector along the last dim of `x` times one matrix, in one product. `transposes` is as for `Matmul`."""
    layout = x._layout
    if layout.ndim == 2:
        return apply2(primitive, x, matrix, (False, True) if transposes else None)
    if layout.is_contiguous and primitive is MATMUL and not _is_spelt_out():
        return apply2(LINEAR_MAP, x, matrix, transposes)
    rows = apply2(primitive, reshape(x, as_rows(layout).shape), matrix, (False, True) if transposes else None)
    return reshape(rows, (*layout.shape[:-1], rows._layout.shape[1]))


def matmul(a: Tensor, b: Tensor, primitive: Matmul = MATMUL) -> Tensor:
    """For any ranks from 2. A stack times one matrix becomes one product, and so does its gradient."""
    left = a._layout.shape
    right = b._layout.shape
    if len(left) == len(right):
        return apply2(primitive, a, b)
    if len(right) == 2:
        return map_vectors(a, b, False, primitive)
    if len(left) == 2 and right[-1] == 1:
        return swap(matmul(swap(b), swap(a), primitive))
    rank = max(len(left), len(right))
    return apply2(primitive, *(reshape(x, (1,) * (rank - x._layout.ndim) + x._layout.shape) for x in (a, b)))


def diagonal_offsets(like: Layout) -> Tensor:
    """Column minus row, for each element of a matrix."""
    return positions(like, like.ndim - 1) - positions(like, like.ndim - 2)
