"""Pointwise primitives whose scalar functions are in `kernels.scalar.special`, which loads on demand."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.base import dtypes
from numtensor.base.dtypes import dtype
from numtensor.core.primitive import Values
from numtensor.core.tensor import Operand, Tensor
from numtensor.kernels.scalar.deferred import HOMES
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import Partial, Pointwise, Vectorises, result_dtype


class Special(Pointwise):
    """The scalar function at `path` in that package, such as "gamma.lgamma".

    One that `loops` or branches does not run on vectors, and takes so long that a few elements are worth a thread.
    """

    def __init__(self, path: str, *partials: Partial | None, loops: bool = False) -> None:
        module, _, name = path.partition(".")
        traits: dict[str, Any] = {"cost": 128, "vectorises": Vectorises.NEVER} if loops else {"cost": 12}
        super().__init__(name, *partials, takes="floats", **traits)
        HOMES[name] = f"numtensor.kernels.scalar.special.{module}"


class InFloat64(Special):
    """It has one kernel, for float64, in which its derivatives are worked out too.

    Ops and partials call it through `on_tensors`, which rounds the result to the dtype that the operands promote to.
    """

    def operand_dtypes(self, operands: Values) -> list[dtype]:
        return [dtypes.float64] * len(operands)

    def on_tensors(self) -> Callable[..., Tensor]:
        apply = super().on_tensors()

        def rounded(*operands: Operand) -> Tensor:
            common = result_dtype([each._layout if isinstance(each, Tensor) else type(each) for each in operands])
            return cast(apply(*operands), dtypes.floating(common))

        return rounded
