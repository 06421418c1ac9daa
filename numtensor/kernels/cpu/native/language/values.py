"""What a kernel computes with. Each operation emits an instruction."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba.core import cgutils

from numtensor.kernels.cpu.native import intrinsics
from numtensor.kernels.cpu.native.vectors import I32, I64

if TYPE_CHECKING:
    from numtensor.kernels.cpu.native.language.code import Code

BIT, F32, F64 = ir.IntType(1), ir.FloatType(), ir.DoubleType()
FLOAT_TYPES = {"float32": F32, "float64": F64}


def bytes_of(element: Any) -> int:
    return element.width // 8 if isinstance(element, ir.IntType) else 4 if element == F32 else 8


def type_of(element: Any, lanes: int) -> Any:
    """No lanes stand for a single value."""
    return ir.VectorType(element, lanes) if lanes else element


def suffix_of(kind: Any) -> str:
    """How LLVM's intrinsics spell a type."""
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def _liberties(instruction: str, operand: Value) -> list[str]:
    """The flags of an instruction. Vectors of integers always wrap around."""
    if operand.code.is_relaxed and instruction in ("fadd", "fsub", "fmul"):
        return ["contract"]
    if operand.code.is_relaxed and instruction in ("add", "sub", "mul") and not operand.lanes:
        return ["nsw"]
    return []


def _arithmetic(on_integers: str, on_floats: str = "", is_reflected: bool = False) -> Callable[[Value, Any], Value]:
    def emit(self: Value, other: Any) -> Any:
        if isinstance(other, Complex):
            return NotImplemented
        a, b = self.code.alike(other, self) if is_reflected else self.code.alike(self, other)
        instruction = on_integers if a.is_integer else on_floats
        return Value(self.code, getattr(self.code.builder, instruction)(a.raw, b.raw, flags=_liberties(instruction, a)))

    return emit


def _comparison(relation: str) -> Callable[[Value, Any], Value]:
    def emit(self: Value, other: Any) -> Value:
        a, b = self.code.alike(self, other)
        builder = self.code.builder
        return Value(self.code, (builder.icmp_signed if a.is_integer else builder.fcmp_ordered)(relation, a.raw, b.raw))

    return emit


class Value:
    """A number, a truth value, or a vector of either. Beside a vector, a single one stands for all lanes."""

    def __init__(self, code: Code, raw: Any) -> None:
        self.code = code
        self.raw = raw
        self.lanes: int = getattr(raw.type, "count", 0)
        self.element = raw.type.element if self.lanes else raw.type
        self.is_integer = isinstance(self.element, ir.IntType)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __rsub__ = _arithmetic("sub", "fsub", is_reflected=True)
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("", "fdiv")
    __rtruediv__ = _arithmetic("", "fdiv", is_reflected=True)
    __floordiv__ = _arithmetic("udiv")  # of integers that are not negative
    __mod__ = _arithmetic("urem")
    __and__ = _arithmetic("and_")
    __or__ = _arithmetic("or_")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("lshr")  # it shifts zeros in
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs = _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a Value is only known when the kernel runs; use Code.when or Value.select")

    def __neg__(self) -> Value:
        return 0 - self if self.is_integer else Value(self.code, self.code.builder.fneg(self.raw))

    def __invert__(self) -> Value:
        return Value(self.code, self.code.builder.not_(self.raw))

    def __abs__(self) -> Value:
        return self._function("fabs")

    def _function(self, name: str, *others: Any) -> Value:
        operands = [each.raw for each in self.code.alike(self, *others)]
        kind = operands[0].type
        return self.code.intrinsic(f"llvm.{name}.{suffix_of(kind)}", kind, *operands)

    def sqrt(self) -> Value:
        return self._function("sqrt")

    def times_plus(self, factor: Any, term: Any) -> Value:
        """With one rounding, where the CPU can."""
        return self._function("fmuladd", factor, term)

    def is_nan(self) -> Value:
        return ~self.equals(self)

    def is_finite(self) -> Value:
        return abs(self) < math.inf

    def is_index_below(self, size: Any) -> Value:
        """0 <= self < size, or `<` of unsigned integers."""
        a, b = self.code.alike(self, size)
        return Value(self.code, self.code.builder.icmp_unsigned("<", a.raw, b.raw))

    def select(self, a: Any, b: Any) -> Any:
        """`a if self else b`. Two Python numbers become the kernel's floats."""
        if isinstance(a, Complex) or isinstance(b, Complex):
            return Complex(self.select(a.real, b.real), self.select(a.imag, b.imag))
        if not isinstance(a, Value) and not isinstance(b, Value):
            a = self.code.real(a)
        a, b = self.code.alike(a, b, lanes=self.lanes)
        return Value(self.code, self.code.builder.select(self.raw, a.raw, b.raw))

    def minimum(self, other: Any) -> Value:
        return (self > other).select(other, self)

    def maximum(self, other: Any) -> Value:
        return (self < other).select(other, self)

    # Conversions

    def to(self, element: Any) -> Value:
        """Converted to another integer or float."""
        builder = self.code.builder
        grows = bytes_of(element) > bytes_of(self.element)
        if isinstance(element, ir.IntType):
            convert = (builder.sext if grows else builder.trunc) if self.is_integer else builder.fptosi
        else:
            convert = builder.sitofp if self.is_integer else builder.fpext if grows else builder.fptrunc
        return self if element == self.element else Value(self.code, convert(self.raw, type_of(element, self.lanes)))

    def viewed_as(self, element: Any) -> Value:
        """The same bits in another type of that size."""
        return Value(self.code, self.code.builder.bitcast(self.raw, type_of(element, self.lanes)))

    def bits(self) -> Value:
        return self.viewed_as(ir.IntType(8 * bytes_of(self.element)))

    # Lanes

    def spread(self, lanes: int) -> Value:
        """A single value in all lanes."""
        if self.lanes or not lanes:
            return self
        first = self.code.builder.insert_element(ir.VectorType(self.element, lanes)(ir.Undefined), self.raw, I32(0))
        return Value(self.code, first).picked([0] * lanes)

    def picked(self, lanes: Sequence[int], following: Value | None = None) -> Value:
        """These lanes of itself and a vector that follows it."""
        indices = ir.VectorType(I32, len(lanes))(list(lanes))
        second = self if following is None else following
        return Value(self.code, self.code.builder.shuffle_vector(self.raw, second.raw, indices))

    def lane(self, index: Value | int) -> Value:
        return Value(self.code, self.code.builder.extract_element(self.raw, self.code.integer(index).raw))

    def folded(self, join: Callable[[Value, Value], Value]) -> Value:
        """All the lanes joined into one value, by halves."""
        if self.lanes == 1:
            return self.lane(0)
        half = self.lanes // 2
        return join(self.picked(range(half)), self.picked(range(half, self.lanes))).folded(join)

    def across_lanes(self, join: Callable[[Value, Value], Value]) -> Value:
        """All the lanes joined, in every lane."""
        joined = self
        for step in reversed(range(self.lanes.bit_length() - 1)):
            joined = join(joined, joined.picked([lane ^ 1 << step for lane in range(self.lanes)]))
        return joined

    def _bit_for_each_lane(self) -> Value:
        return Value(self.code, self.code.builder.bitcast(self.raw, ir.IntType(self.lanes)))

    def anywhere(self) -> Value:
        """Whether a mask holds in any lane."""
        return self._bit_for_each_lane().differs(0)

    def first_lane(self) -> Value:
        """In which a mask holds."""
        builder = self.code.builder
        return Value(self.code, builder.cttz(builder.zext(self._bit_for_each_lane().raw, I64), BIT(0)))

    # What it shares with `Complex`, so that one text serves both

    imag = 0.0
    size = __abs__

    @property
    def real(self) -> Value:
        return self

    def conj(self) -> Value:
        return self

    def squared(self) -> Value:
        return self * self


class Complex:
    """A pair of values."""

    def __init__(self, real: Value, imag: Value) -> None:
        self.real = real
        self.imag = imag

    def __add__(self, other: Any) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Any) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.real * other, self.imag * other)
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.real / other, self.imag / other)
        scaled = other / other.size()  # so that its square stays in range
        return self * (scaled.conj() / scaled.squared()) / other.size()

    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)

    def size(self) -> Value:
        """|real| + |imag|, which like LAPACK we take for the modulus where a factor of 1.5 does no harm."""
        return self.real.size() + self.imag.size()

    def squared(self) -> Value:
        """The square of the modulus."""
        return self.real.squared() + self.imag.squared()


def parts_of(number: Any) -> list[Any]:
    return [number.real, number.imag] if isinstance(number, Complex) else [number]


def joined(parts: Sequence[Value]) -> Any:
    return Complex(*parts) if len(parts) == 2 else parts[0]


def transposed(square: Sequence[Value]) -> list[Value]:
    """As many vectors as each has lanes."""
    code = square[0].code
    return [Value(code, raw) for raw in intrinsics.transposed(code.builder, [each.raw for each in square])]


class Variable:
    """A number that lives across branches, or across the turns of a loop. It keeps the type of its first value."""

    def __init__(self, first: Value | Complex) -> None:
        parts = parts_of(first)
        self._like: Value = parts[0]
        self._slots = [cgutils.alloca_once(self._like.code.builder, part.raw.type) for part in parts]
        self.value = first

    @property
    def value(self) -> Any:
        code = self._like.code
        return joined([Value(code, code.builder.load(slot)) for slot in self._slots])

    @value.setter
    def value(self, new: Any) -> None:
        code = self._like.code
        for slot, part in zip(self._slots, (new.real, new.imag)):
            code.builder.store(code.alike(part, self._like)[0].raw, slot)
