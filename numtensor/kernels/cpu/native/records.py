"""Gives a Numba kernel the words of its plan by name. `Code.record` does that for the kernels of `language`."""

from __future__ import annotations

from typing import Any

from numba import int64, types
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.vectors import I64


def reader_of(kind: Any) -> Any:
    """A function from an address to the words there, as a `kind`, which is a flat NamedTuple."""
    count = len(kind._fields)
    result = types.NamedUniTuple(int64, count, kind)

    @intrinsic
    def read(typing: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first = builder.inttoptr(args[0], I64.as_pointer())
            return context.make_tuple(
                builder, result, [builder.load(builder.gep(first, [I64(k)])) for k in range(count)]
            )

        return result(int64), generate

    return read
