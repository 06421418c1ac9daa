"""Integer arithmetic for drivers. Python's rules for negative numbers would cost compile time and run time."""

from __future__ import annotations

from typing import Any

from numba import int64, types
from numba.extending import intrinsic


@intrinsic
def divide(typing: Any, a: Any, b: Any) -> Any:
    """`divmod(a, b)` for a >= 0 and b > 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, signature.return_type, [builder.udiv(*args), builder.urem(*args)])

    return types.UniTuple(int64, 2)(int64, int64), generate
