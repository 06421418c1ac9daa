"""The table of element types, and PyTorch's rules for promoting them.

Code asks a dtype the question that it means:

    has_gradients   can a tensor of it require a gradient?               floats and complex numbers
    is_exact        does it count, with no rounding, NaN or infinity?    bool and integers
    is_integer      can it be an index or a label?                       integers
    is_real_float   is it inexact and ordered?                           floats
    is_half         is it stored in 16 bits, and computed in float32?    float16 and bfloat16

Whether a kernel takes it is not the dtype's to say: see `kernels.formats` and `kernels.backend.Capability`. A new row
is therefore safe at once. Its tensors can be viewed and copied, and each op refuses them until it has a kernel.
"""

from __future__ import annotations

import builtins
import math
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from numtensor.base import printed_names

Number = builtins.bool | int | float


class Kind(IntEnum):
    """A higher kind outranks a lower one in promotion, whatever their sizes."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


class Names(NamedTuple):
    """What others call an element type. None where they lack it, or where numtensor reads no such data."""

    numpy: str | None
    pytorch: str | None  # as in FloatTensor and FloatStorage
    safetensors: str | None
    dlpack: int | None  # the type code, which goes with the number of bits


class Row(NamedTuple):
    name: str
    kind: Kind
    storage: str  # the NumPy type as which kernels load and store an element
    compute: str  # the dtype of arithmetic on one element
    accumulator: str  # the dtype of the totals of sums and products
    promotes_to: tuple[str, ...]  # the next dtypes up in the lattice of promotion
    names: Names


# fmt: off
TABLE = (
    #   name          kind          storage       compute       accumulator   promotes to
    Row("bool",       Kind.BOOL,    "uint8",      "bool",       "int64",      ("uint8", "int8"),
        Names("bool", "Bool", "BOOL", 6)),
    Row("uint8",      Kind.INTEGER, "uint8",      "uint8",      "int64",      ("int16",),
        Names("uint8", "Byte", "U8", 1)),
    Row("int8",       Kind.INTEGER, "int8",       "int8",       "int64",      ("int16",),
        Names("int8", "Char", "I8", 0)),
    Row("int16",      Kind.INTEGER, "int16",      "int16",      "int64",      ("int32",),
        Names("int16", "Short", "I16", 0)),
    Row("int32",      Kind.INTEGER, "int32",      "int32",      "int64",      ("int64",),
        Names("int32", "Int", "I32", 0)),
    Row("int64",      Kind.INTEGER, "int64",      "int64",      "int64",      ("float16", "bfloat16"),
        Names("int64", "Long", "I64", 0)),
    Row("float32",    Kind.FLOAT,   "float32",    "float32",    "float64",    ("float64", "complex64"),
        Names("float32", "Float", "F32", 2)),
    Row("float64",    Kind.FLOAT,   "float64",    "float64",    "float64",    ("complex128",),
        Names("float64", "Double", "F64", 2)),
    Row("float16",    Kind.FLOAT,   "uint16",     "float32",    "float64",    ("float32",),
        Names("float16", "Half", "F16", 2)),
    Row("bfloat16",   Kind.FLOAT,   "uint16",     "float32",    "float64",    ("float32",),
        Names(None, "BFloat16", "BF16", 4)),
    Row("complex64",  Kind.COMPLEX, "complex64",  "complex64",  "complex128", ("complex128",),
        Names("complex64", "ComplexFloat", "C64", 5)),
    Row("complex128", Kind.COMPLEX, "complex128", "complex128", "complex128", (),
        Names("complex128", "ComplexDouble", None, 5)),
)
# fmt: on
_FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}
# Element types that a checkpoint may hold, though no tensor has them.
_ONLY_IN_FILES = {
    "uint16": Names("uint16", None, "U16", None),
    "uint32": Names("uint32", None, "U32", None),
    "uint64": Names("uint64", None, "U64", None),
}
NAMES_IN_FILES = {row.name: row.names for row in TABLE} | _ONLY_IN_FILES


class dtype:
    """The type of a tensor's elements. There is one object for each type."""

    # Answers are stored, since the dispatcher reads some of them for every op.
    __slots__ = (
        "_overflows_from", "_row", "has_gradients", "is_complex", "is_exact", "is_floating_point", "is_half",
        "is_integer", "is_real_float", "is_signed", "itemsize", "kind", "name", "names", "numpy", "storage",
    )  # fmt: skip
    name: str
    names: Names
    kind: Kind
    itemsize: int
    storage: np.dtype[Any]
    numpy: np.dtype[Any]  # of an array that shares a tensor's memory
    has_gradients: builtins.bool
    is_exact: builtins.bool
    is_integer: builtins.bool
    is_real_float: builtins.bool
    is_floating_point: builtins.bool  # PyTorch's name for `is_real_float`
    is_half: builtins.bool
    is_complex: builtins.bool
    is_signed: builtins.bool
    _row: Row
    _overflows_from: float  # of a float: the least size that rounds to infinity

    def __new__(cls, *args: Any) -> Self:
        raise TypeError("dtype: there are no others than numtensor's own, such as numtensor.float32")

    @property
    def compute(self) -> dtype:
        return BY_NAME[self._row.compute]

    @property
    def accumulator(self) -> dtype:
        return BY_NAME[self._row.accumulator]

    @property
    def has_wider_accumulator(self) -> builtins.bool:
        """If so, totals of floats and of their squares cannot overflow. If not, kernels must rescale them."""
        return self.accumulator is not self

    def to_real(self) -> dtype:
        """The dtype of the real and imaginary parts. For a real dtype, that is itself."""
        return _PARTS.get(self, self)

    def to_complex(self) -> dtype:
        """The least complex dtype that holds this float or complex one."""
        if self.is_exact:
            raise RuntimeError(f"to_complex: {self.name} has no complex counterpart; convert to a float dtype first")
        return _least_upper_bound(self, complex64)

    def __repr__(self) -> str:
        return f"{printed_names.package}.{self.name}"

    def __reduce__(self) -> str:
        return self.name


def from_row(row: Row) -> dtype:
    new = object.__new__(dtype)
    new._row = row
    new.name = row.name
    new.names = row.names
    new.kind = row.kind
    new.storage = np.dtype(row.storage)
    new.itemsize = new.storage.itemsize
    # What NumPy lacks is a record with one field. It does no arithmetic on those, and they keep their name.
    new.numpy = np.dtype(row.names.numpy) if row.names.numpy else np.dtype([(row.name, row.storage)], align=True)
    new.is_exact = row.kind in (Kind.BOOL, Kind.INTEGER)
    new.has_gradients = not new.is_exact
    new.is_integer = row.kind is Kind.INTEGER
    new.is_real_float = new.is_floating_point = row.kind is Kind.FLOAT
    new.is_half = row.compute != row.name
    new.is_complex = row.kind is Kind.COMPLEX
    new.is_signed = not new.is_exact or new.storage.kind == "i"
    new._overflows_from = _overflow_threshold(new) if new.is_real_float else math.inf
    return new


def _float_format(floats: dtype) -> tuple[int, int]:
    """The bits of the fraction, and the highest exponent."""
    fraction_bits = _FRACTION_BITS[floats.name]
    exponent_bits = 8 * floats.itemsize - 1 - fraction_bits
    return fraction_bits, (1 << exponent_bits - 1) - 1


def _overflow_threshold(floats: dtype) -> float:
    """Half an ulp above the largest finite number. For float64 that is infinity."""
    fraction_bits, highest = _float_format(floats)
    return (2 - 2.0 ** -(fraction_bits + 1)) * 2.0**highest


ALL = tuple(map(from_row, TABLE))
bool, uint8, int8, int16, int32, int64, float32, float64, float16, bfloat16, complex64, complex128 = ALL
_PARTS = {complex64: float32, complex128: float64}
BY_NAME = {each.name: each for each in ALL}
default = float32


class RefusedDtype:
    """A PyTorch dtype that numtensor lacks. It exists so that using it gives an error with its name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"{printed_names.package}.{self.name}"


def refusal(op: str, name: str) -> TypeError:
    return TypeError(f"{op}: dtype {name} is not supported. The dtypes are {', '.join(BY_NAME)}; convert to one.")


def check(op: str, value: Any) -> dtype:
    """The dtype that a `dtype=` argument stands for."""
    if type(value) is dtype:
        return value
    if isinstance(value, RefusedDtype):
        raise refusal(op, value.name)
    if value is float or value is int or value is builtins.bool or value is complex:
        return {float: float64, int: int64, builtins.bool: bool, complex: complex128}[value]
    raise TypeError(f"{op}: dtype must be a numtensor dtype such as numtensor.float32, not {value!r}")


def numpy_name(value: np.dtype[Any]) -> str:
    return bfloat16.name if value == bfloat16.numpy else value.name


def from_numpy(op: str, value: np.dtype[Any]) -> dtype:
    name = numpy_name(value) if value.names else value.name
    if name not in BY_NAME:
        raise refusal(op, name)
    return BY_NAME[name]


def of_number(number_type: type) -> dtype:
    if number_type is complex:
        return default.to_complex()
    return bool if number_type is builtins.bool else int64 if number_type is int else default


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest dtype that holds both, where any float outranks any integer."""
    return _least_upper_bound(check("promote_types", type1), check("promote_types", type2))


def _upper_bounds(lowest: dtype) -> set[dtype]:
    """`lowest`, and all that lies above it in the lattice."""
    return {lowest}.union(*(_upper_bounds(BY_NAME[name]) for name in lowest._row.promotes_to))


@cache
def _least_upper_bound(a: dtype, b: dtype) -> dtype:
    """For uint8 and int8 the common bounds are int16 and all above it, so the least is int16."""
    common = _upper_bounds(a) & _upper_bounds(b)
    for each in common:
        if _upper_bounds(each) == common:
            return each
    raise TypeError(f"promote_types: no dtype holds both {a.name} and {b.name}; convert one of them")


def floating(value: dtype) -> dtype:
    """The dtype of a quotient or a root of such elements."""
    return default if value.is_exact else value


def limits(value: dtype) -> tuple[Number, Number]:
    """The lowest value and the highest."""
    if value.is_complex:
        raise TypeError(f"dtype {value.name} has no order")
    if value.is_real_float:
        return -math.inf, math.inf
    if value is bool:
        return False, True
    bits = 8 * value.itemsize - value.is_signed
    return -(1 << bits) * value.is_signed, (1 << bits) - 1


def convert(op: str, number: Number | complex, to: dtype) -> Any:
    """`number` as the Python type that matches `to`, refusing one that would overflow."""
    if to is bool:
        return builtins.bool(number)
    if to.is_complex:
        return complex(convert(op, number.real, to.to_real()), convert(op, number.imag, to.to_real()))
    if number.imag:
        raise RuntimeError(f"{op}: value {number} cannot be converted to {to.name}; use a complex dtype")
    number = number.real
    if to.is_real_float:
        if not to._overflows_from <= abs(number) < math.inf:
            return float(number)
    else:
        low, high = limits(to)
        if (-high if to is uint8 else low) - 1 < number < high + 1:  # as in PyTorch, -1 is 255 in uint8
            return int(number)
    raise RuntimeError(f"{op}: value {number} cannot be converted to {to.name} without overflow; use a wider dtype")


class finfo:
    """The range and precision of a float dtype, or of the parts of a complex one."""

    def __init__(self, type: dtype | None = None) -> None:
        chosen = default if type is None else check("finfo", type).to_real()
        if not chosen.is_real_float:
            raise TypeError(f"finfo: {chosen.name} is no float dtype; use iinfo")
        fraction_bits, highest = _float_format(chosen)
        self.dtype, self.bits = chosen.name, 8 * chosen.itemsize
        self.eps = 2.0**-fraction_bits
        self.resolution = 10.0 ** math.ceil(math.log10(self.eps))
        self.max = (2 - self.eps) * 2.0**highest
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - highest)

    def __repr__(self) -> str:
        facts = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")
        return f"finfo({', '.join(f'{fact}={getattr(self, fact):g}' for fact in facts)}, dtype={self.dtype})"


class iinfo:
    """The range of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        chosen = check("iinfo", type)
        if not chosen.is_integer:
            raise TypeError(f"iinfo: {chosen.name} is no integer dtype; use finfo for floats")
        self.dtype, self.bits = chosen.name, 8 * chosen.itemsize
        self.min, self.max = map(int, limits(chosen))
