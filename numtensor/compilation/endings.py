"""Makes a pointwise kernel the ending of the product that it reads; see `kernels.cpu.endings`."""

from __future__ import annotations

from typing import Any

from numtensor.base import dtypes
from numtensor.base.layout import contiguous
from numtensor.compilation.fusion import REACH, FusedKernel, FusionGroup
from numtensor.compilation.program import LoweredOp, Ref, TraceBuffer
from numtensor.compilation.rewriting import is_a
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.conv import convolve_with_ending
from numtensor.kernels.cpu.endings import Ended, Ending, ending
from numtensor.kernels.cpu.matmul import matmul_with_ending
from numtensor.kernels.formats import FLOATS
from numtensor.kernels.planning.windows import IMAGE, RESPONSE
from numtensor.primitives.convolution import CONVOLUTIONS, Convolution
from numtensor.primitives.linalg import MATMUL, as_read

PRODUCTS = MATMUL, CONVOLUTIONS[IMAGE], CONVOLUTIONS[RESPONSE]
MIN_BYTES = 1 << 21  # a smaller result is still in the second-level caches when the product ends
MIN_BYTES_WITH_RESIDUAL = 1 << 24  # an ending fetches another large operand in short pieces, which is slower


def _is_product(op: LoweredOp) -> bool:
    if not any(is_a(op, primitive) for primitive in PRODUCTS):
        return False
    return op.out.layout.dtype in FLOATS and op.out.layout.nbytes >= MIN_BYTES and op.out.is_whole


def _view_of_result(product: FusionGroup, group: FusionGroup) -> Ref | None:
    """How the group sees the product's result, if it takes each element once, and only that orders the two."""
    out = product.ops[0].out
    views = {ref for op in group.ops for ref in (op.out, *op.reads) if ref.buffer is out.buffer}
    if len(views) != 1 or product.conflicts(group) != {out.buffer} or out.buffer not in group.reads:
        return None
    (view,) = views
    is_same = view.is_whole and view.layout.dtype is out.layout.dtype
    return view if is_same and group.frame is not None and view.layout.shape == group.frame.shape else None


def _pays(result: Ref, group: FusionGroup) -> bool:
    """A *residual* is a further operand from memory that is about as large as the product's result."""
    sizes = {ref.buffer: ref.layout.span for op in group.ops for ref in op.reads}
    made = {result.buffer, *(op.out.buffer for op in group.ops)}
    has_residual = any(2 * size > result.layout.numel for buffer, size in sizes.items() if buffer not in made)
    return not has_residual or result.layout.nbytes >= MIN_BYTES_WITH_RESIDUAL


def paired(groups: list[FusionGroup]) -> tuple[list[FusionGroup], dict[FusionGroup, FusionGroup]]:
    """The groups in an order that has each ending right after its product, and for each ending that product."""
    order: list[FusionGroup] = []
    ended: dict[FusionGroup, FusionGroup] = {}
    unpaired: dict[TraceBuffer, FusionGroup] = {}  # the products by their results, from the earliest
    for group in groups:
        is_pointwise = all(op.plan is None for op in group.ops)
        recent = order[-REACH:] if is_pointwise and any(buffer in unpaired for buffer in group.reads) else []
        for back, product in enumerate(reversed(recent), 1):
            result = product.ops[0].out
            if unpaired.get(result.buffer) is not product or not _view_of_result(product, group):
                continue
            if not _pays(result, group):
                continue
            place = len(order) - back
            between = order[place + 1 :]
            if not any(group.conflicts(other) for other in between):  # the ending can rise to the product
                order.insert(place + 1, group)
            elif not any(product.conflicts(other) for other in between):  # the product can sink to the ending
                order[place:] = [*between, product, group]
            else:
                continue
            ended[group] = unpaired.pop(result.buffer)
            break
        if group not in ended:
            order.append(group)
        if _is_product(group.ops[0]):
            unpaired[group.ops[0].out.buffer] = group
    for group in ended:  # an ending is always a formula, even of a single op
        group.kernel = group.kernel or FusedKernel(group.ops, {group.ops[0].out.buffer}, {})
    return order, ended


def _planned(product: LoweredOp, pointwise: Ending) -> Ended | None:
    assert product.plan is not None
    plan, out = product.plan, product.out.layout
    if isinstance(plan.primitive, Convolution):
        (first, second), (windows, groups) = plan.operands, plan.params
        return convolve_with_ending(plan.primitive.result, out, first, second, windows, groups, pointwise)
    a, b = as_read(plan.operands, plan.params)
    return matmul_with_ending(out, a, b, pointwise)


def kernel_with_ending(product: FusionGroup, group: FusionGroup) -> tuple[Run, list[Any]] | None:
    """One kernel for a pair, and its arguments. None if the product's planner cannot take this ending."""
    kernel, view, op = group.kernel, _view_of_result(product, group), product.ops[0]
    assert kernel is not None and view is not None
    operands = [each.layout if isinstance(each, Ref) else each.dtype for each in kernel.operands]
    pointwise = ending(kernel.formula, view.layout, operands, kernel.cost)
    planned = pointwise and _planned(op, pointwise)
    if not planned:
        group.kernel = kernel if len(group.ops) > 1 else None  # a single op has a kernel in eager code already
        return None
    room = contiguous((planned.scratch,), dtypes.uint8, "cpu")
    return planned.run, [op.out, *op.args, Ref(TraceBuffer("scratch", room), room), *kernel.operands]
