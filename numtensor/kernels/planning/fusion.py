"""What a fused kernel computes for one element, for any back end."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from numtensor.base.dtypes import BY_NAME
from numtensor.base.layout import Layout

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

    def with_uniform(self, operands: Iterable[int]) -> Formula:
        """For a loop along which these operands stand still."""
        still = set(operands).intersection(self.loads).difference(dict(self.stores))
        loads = tuple(k for k in self.loads if k not in still)
        return self._replace(uniform=(*self.uniform, *sorted(still)), loads=loads)

    def dtype_of(self, value: str) -> str:
        index = int(value[1:])
        return self.operands[index] if value.startswith("x") else self.statements[index][1]

    def numbers(self, values: Sequence[str]) -> list[str]:
        """Python for the numbers that these values stand for. A 16-bit float is held as its bits."""
        types = map(self.dtype_of, values)
        return [f"from_{dtype}({value})" if BY_NAME[dtype].is_half else value for value, dtype in zip(values, types)]

    def lines(self) -> list[str]:
        """The statements as Python, in which a bool is a uint8. Each rounds to its dtype, as the eager op does."""
        lines = []
        for index, (name, dtype, values) in enumerate(self.statements):
            args = self.numbers(values)
            if name in _SYMBOLS and not BY_NAME[dtype].is_exact:
                text = f" {_SYMBOLS[name]} ".join(args)
                text = f"{dtype}({text})" if BY_NAME[dtype].is_half else text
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
