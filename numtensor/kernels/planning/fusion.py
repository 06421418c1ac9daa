"""What a fused kernel computes for one element, for any back end."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.kernels.formats import kernel_dtype

# LLVM leaves it open what a float that does not fit becomes, and x86's vector and scalar code then disagree.
# So a float goes to int32 first, from which it wraps round.
NARROW_INTEGERS = "uint8", "int8", "int16"
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


class Formula(NamedTuple):
    """Operand k is read as `xk`, and statement k gives `tk`. It holds no size, stride or number."""

    operands: tuple[str, ...]  # their dtypes
    uniform: tuple[int, ...]  # the operands that are read and have one value throughout
    loads: tuple[int, ...]  # the others that are read
    statements: tuple[tuple[str, str, tuple[str, ...]], ...]  # a scalar function, its result's dtype, its arguments
    stores: tuple[tuple[int, str], ...]  # an operand, and the value that goes there

    @property
    def walked(self) -> list[int]:
        """The operands that have a place for each element."""
        return sorted({*self.loads, *dict(self.stores)})

    def lines(self) -> list[str]:
        """The statements as Python, in which a bool is a uint8."""
        lines = []
        for index, (name, dtype, args) in enumerate(self.statements):
            if name in _SYMBOLS and not kernel_dtype(dtype).is_exact:
                text = f" {_SYMBOLS[name]} ".join(args)
            else:
                text = args[0] if name == "cast" else f"{name}({', '.join(args)})"
                if name == "cast" and dtype in NARROW_INTEGERS:
                    text = f"int32({text})"
                text = f"uint8({text} != 0)" if dtype == "bool" else f"{dtype}({text})"
            lines.append(f"t{index} = {text}")
        return lines

    def register(self) -> str:
        """A name for the kernel cache, under which `FORMULAS` has it."""
        name = hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:16]
        FORMULAS[name] = self
        return name


FORMULAS: dict[str, Formula] = {}


class Total(NamedTuple):
    """An operand that takes the sum of what is stored to it, over the dims along which `layout` stands still."""

    layout: Layout  # in the kernel's shape, over contiguous memory
    divisor: int


class LateAddress(NamedTuple):
    """An address that is known when a sequence of kernels runs: so many bytes after one of its bases."""

    base: int
    offset: int


class LateInt(NamedTuple):
    """An int that is known when a sequence of kernels runs."""

    position: int


def resolved(args: Sequence[Any], bases: Sequence[int], late: Sequence[int]) -> list[Any]:
    return [
        bases[x.base] + x.offset if type(x) is LateAddress else late[x.position] if type(x) is LateInt else x
        for x in args
    ]
