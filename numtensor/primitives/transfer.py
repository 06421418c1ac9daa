"""Copies between devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base.layout import Layout, ordered
from numtensor.core.dispatch import apply1
from numtensor.core.primitive import LinearPrimitive, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.errors import no_values_message
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Backend, Run


class Transfer(LinearPrimitive):
    """params: the other device. Its transpose is the way back."""

    def takes_halves(self, params: Any) -> bool:
        return True

    def layout(self, operands: Values, params: str) -> Layout:
        (source,) = operands
        if source.device == "meta":  # the type is PyTorch's, which libraries catch
            raise NotImplementedError(no_values_message(f"a copy to {params}"))
        if params == "meta":
            return ordered(source.shape, source.order, source.dtype, params)
        return BACKENDS["cuda"].transfer.layout_on(source, params)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: str) -> Run:
        if out.device == "meta":
            return backend.copy.copy(out, operands[0])
        return BACKENDS["cuda"].transfer.transfer(out, operands[0])

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (to_device(g, plan.operands[0].device),)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return to_device(args[0], plan.params)


TRANSFER = Transfer("transfer")


def to_device(x: Tensor, device: str) -> Tensor:
    """`x` on a back end that `devices.resolve` gave."""
    return x if x._layout.device == device else apply1(TRANSFER, x, device)


def on_device_of(value: Tensor, target: Layout) -> Tensor:
    """A 0-d tensor on the CPU goes wherever a number may, so it follows `target` to its device. Others stay."""
    layout = value._layout
    return to_device(value, target.device) if layout.is_on_cpu and not layout.ndim else value
