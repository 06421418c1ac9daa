"""A linear layer as one primitive, with one node on the tape in place of three."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply1, apply2, apply3
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.observers import observed
from numtensor.core.primitive import Plan, ShortCut, Values
from numtensor.core.state import state
from numtensor.core.tensor import Tensor, shallow_copy
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.linalg import LINEAR_MAP, MATMUL, as_rows
from numtensor.primitives.pointwise import ADD
from numtensor.primitives.reductions import SUM, sum_to


def parameter_gradients(g: Tensor, x: Tensor, of_weight: Any, of_bias: Any) -> Values:
    """From the rows of the result's gradient and of the input. One whose edge is None is not computed."""
    return of_weight and apply2(MATMUL, g, x, (True, False)), of_bias and apply1(SUM, g, ((0,), False))


def _rounding_once(backend: Backend, out: Layout, operands: Values) -> Run:
    """For 16-bit floats: the product's sums stay float32 until the bias has been added."""
    sums = out.dense(out.dtype.compute)
    multiply = LINEAR_MAP.kernel(backend, sums, operands[:2], True)
    add = backend.pointwise.pointwise("add", as_rows(out), (as_rows(sums), operands[2]))

    def run(result: int, x: int, weight: int, bias: int) -> None:
        scratch = backend.memory.allocate(sums.nbytes)
        multiply(scratch.address, x, weight)
        add(result, scratch.address, bias)

    return run


class AffineMap(ShortCut):
    """(x, weight, bias) -> x @ weight.T + bias, for operands that it `takes`. params: True, as for a `LinearMap`.

    Only plain tensors reach it. A transform or an observer gets the product and the sum, which it can rewrite and fuse.
    """

    dependence = DependenceKind.LINEAR_MAP
    layer_role = LayerRole.LAYER
    saves = ((1,), (0,), ())
    drops = True  # it drops nothing, but so leaves the engine's short cut for `history/shared_layers.py`

    def takes(self, x: Layout, weight: Layout, bias: Layout) -> bool:
        return (
            (x.dtype in (dtypes.float32, dtypes.float64) or (x.dtype.is_half and x.device == "cuda"))
            and x.dtype is weight.dtype is bias.dtype
            and x.device == weight.device == bias.device
            and (x.ndim == 2 or (x.ndim > 0 and x.is_contiguous))
            and bias.ndim == 1
            and weight.shape == (bias.shape[0], x.shape[-1])
        )

    def takes_halves(self, params: bool) -> bool:
        return True

    def layout(self, operands: Values, params: bool) -> Layout:
        x, weight, bias = operands
        if not self.takes(x, weight, bias):
            raise RuntimeError(f"{self.name}: cannot map {x} by a weight like {weight} and a bias like {bias}")
        return x.resized((*x.shape[:-1], *bias.shape))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: bool) -> Run:
        if out.dtype.is_half:
            return _rounding_once(backend, out, operands)
        multiply = LINEAR_MAP.kernel(backend, out, operands[:2], params)
        add = ADD.kernel(backend, as_rows(out), (as_rows(out), operands[2]), None)

        def run(result: int, x: int, weight: int, bias: int) -> None:
            multiply(result, x, weight)
            add(result, result, bias)

        return run

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        if plan.layout.ndim == 2 and not state.grad_enabled:  # the usual case, written out for speed
            by_x = wanted[0] and apply2(MATMUL, g, saved[1])
            by_weight, by_bias = parameter_gradients(g, saved[0], wanted[1], wanted[2])
            return by_x, by_weight, by_bias
        return *LINEAR_MAP.vjp(plan, g, saved, wanted), wanted[2] and sum_to(g, plan.operands[2].shape)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        if tangents[0] is None and tangents[1] is None:
            return tangents[2]
        of_product = LINEAR_MAP.jvp(plan, tangents[:2], args[:2], out)
        return of_product if tangents[2] is None else of_product + tangents[2]


AFFINE_MAP = AffineMap("linear")
_takes = lru_cache(maxsize=1024)(AFFINE_MAP.takes)


def in_one_step(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor | None:
    """The layer's result, or None if it has to be made of a product and a sum."""
    if state.level is not None or observed or weight._base is not None or weight._level is not None:
        return None
    if not _takes(x._layout, weight._layout, bias._layout):
        return None
    # With a handle of its own, the node keeps this weight through a later `weight.data = ...`.
    return apply3(AFFINE_MAP, x, shallow_copy(weight, weight._node), bias, True)
