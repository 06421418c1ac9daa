"""Pointwise primitives, whose rules all follow from their partial derivatives.

A partial is a function `(f, g, ...) -> g * d out / d operand`:

    SIN = Pointwise("sin", lambda f, g, x: g * f.cos(x))

It is linear in `g`, and a pointwise op's Jacobian is diagonal, so it serves both modes: `g` is a gradient or a tangent.
Its further parameters name the values that it needs, and only those are saved: the operands `x` or `a` to `d`,
and the result `out`. Any operand but a sole one may be a Python number.

A partial does not know what its values are. It uses their arithmetic and order operators, and takes all other functions
from `f`, an `Algebra`. So one line serves eager ops, where the values are tensors, and `numtensor.elementwise`, where
they are symbolic expressions.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import cache, partial, reduce
from typing import Any, Literal, Protocol

from numtensor.base import dtypes
from numtensor.base.dtypes import Number, dtype
from numtensor.base.first_use import LazyModule
from numtensor.base.layout import Layout, broadcast_shapes, contiguous, ordered
from numtensor.core.dispatch import apply1, apply2, apply3, apply_all
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.primitive import OUT, PRIMITIVES, Plan, Primitive, Values
from numtensor.core.tensor import Operand, Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.copies import cast, clone, full
from numtensor.primitives.rule_helpers import is_final_pass, is_traced, not_for_complex
from numtensor.primitives.views import with_sample_rank

Partial = Callable[..., Any]
_POSITIONS = {"x": 0, "a": 0, "b": 1, "c": 2, "d": 3, "out": OUT}
FUSED = LazyModule("numtensor.primitives.symbolic.fused")
FUSED_RULES_FROM = 1 << 16  # elements of a gradient, from which a rule is worth a kernel of its own


class Algebra(Protocol):
    """The functions that a partial may call, on one kind of value."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """The function of any pointwise primitive, such as `f.cos`, `f.where` and `f.eq`, which stands for `==`."""

    def power(self, x: Any, exponent: Number) -> Any:
        """`x ** exponent`, in a few multiplications for the common exponents."""

    def like(self, value: Any, g: Any) -> Any:
        """An operand, which may be a Python number, as the kind of value that `g` is."""

    def zeros_like(self, g: Any) -> Any: ...

    def is_tiny(self, x: Any) -> Any:
        """Where `1 / x` overflows, or nearly does."""


class TensorAlgebra:
    """The `Algebra` of tensors."""

    eq = operator.eq  # unlike the primitives, these also take two Python numbers
    ne = operator.ne

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        primitive = PRIMITIVES.get(name)
        if not isinstance(primitive, Pointwise):
            raise AttributeError(f"there is no pointwise primitive named {name!r}")
        function = primitive.on_tensors()
        setattr(self, name, function)  # so that the next look-up finds it at once
        return function

    def power(self, x: Tensor, exponent: Number) -> Tensor:
        if exponent == 1:
            return clone(x)
        if exponent == 2:
            return self.square(x)
        if exponent == 3:
            return self.cube(x)
        if exponent in (4, -2) and x._layout.dtype.is_half:  # the square between the two steps would round or overflow
            return cast(self.power(cast(x, dtypes.float32), exponent), x._layout.dtype)
        if exponent == 4:
            return self.square(self.square(x))
        if exponent == -1:
            return self.reciprocal(x)
        if exponent == -2:
            return self.reciprocal(self.square(x))
        if exponent == 0.5:
            return self.sqrt(x)
        if exponent == -0.5:
            return self.rsqrt(x)
        return self.pow(x, exponent)

    def like(self, value: Operand, g: Tensor) -> Tensor:
        return value if isinstance(value, Tensor) else full(g._layout.resized(()), value)

    def zeros_like(self, g: Tensor) -> Tensor:
        return full(g._layout.dense(), 0)

    def is_tiny(self, x: Tensor) -> Tensor:
        return self.abs(x) < _least_normal_power_of_ten(x._layout.dtype)


@cache
def _least_normal_power_of_ten(element: dtype) -> float:
    return 10.0 ** math.ceil(math.log10(dtypes.finfo(dtypes.floating(element)).tiny))


ON_TENSORS = TensorAlgebra()


def flat(f: Algebra, g: Any) -> Any:
    """The partial of a step function. It gives zeros and not None, as in PyTorch, so the operand counts as used."""
    return f.zeros_like(g)


class Vectorises(Enum):
    """Where a loop of a scalar function runs on vectors. A call to libm or an inner loop prevents that."""

    ALWAYS = auto()
    ON_FLOATS = auto()
    NEVER = auto()


def needs_of(rule: Partial) -> tuple[int, ...]:
    """The places, among the operands and OUT, of the values that a partial takes after `f` and `g`."""
    code = rule.__code__
    return tuple(_POSITIONS[name] for name in code.co_varnames[2 : code.co_argcount])


def result_dtype(operands: Values) -> dtype:
    """PyTorch's promotion: 0-d tensors, and then numbers, count only where they are of a higher kind."""
    with_dims = [each.dtype for each in operands if type(each) is Layout and each.ndim]
    without_dims = [each.dtype for each in operands if type(each) is Layout and not each.ndim]
    numbers = [dtypes.of_number(each) for each in operands if type(each) is not Layout]
    promoted = [reduce(dtypes.promote_types, group) for group in (with_dims, without_dims, numbers) if group]
    highest = max(promoted, key=operator.attrgetter("kind"))  # the first of the highest kind
    if highest.is_complex:  # a float of a group that comes earlier keeps its precision
        return next(each for each in promoted if not each.is_exact).to_complex()
    return highest


def are_fusible(operands: Values) -> bool:
    """Whether they are a tensor of float32 or float64, and then such tensors of that dtype and real numbers."""
    common = operands[0]._layout.dtype if isinstance(operands[0], Tensor) else None
    if common is not dtypes.float32 and common is not dtypes.float64:
        return False
    for each in operands:
        if each._layout.dtype is not common if isinstance(each, Tensor) else type(each) not in (float, int):
            return False
    return True


class Pointwise(Primitive):
    """The scalar function `name` of `kernels.scalar`, with a partial for each operand, or None if it has no derivative.

    - `takes`: "numbers" refuses bools, "integers" refuses floats, and "floats" converts the others.
    - `cost`: the time for an element, in copies of it.
    - `vectorises`: `compile` fuses it with other ops only where that would not slow them down.

    It refuses complex operands, unless `primitives.complex` has named the primitive for them in its `on_complex`.
    """

    takes_cpu_scalars = True
    dependence = DependenceKind.ELEMENTWISE
    on_complex: Pointwise | None = None
    branches_on_numbers = False  # its partials have short cuts for some values of an operand that is a Python number

    def __init__(
        self,
        name: str,
        *partials: Partial | None,
        takes: Literal["any", "numbers", "integers", "floats"] = "any",
        cost: int = 1,
        vectorises: Vectorises = Vectorises.ALWAYS,
        layer_role: LayerRole = LayerRole.NONE,
        refined_by: int | None = None,
    ) -> None:
        super().__init__(name)
        self.arity = len(partials)
        self.takes = takes
        self.cost = cost
        self._vectorises = vectorises
        self.layer_role = layer_role
        self.refined_by = refined_by
        self.partials = partials
        # Plain tuples, which the backward pass unpacks faster than named ones.
        self._rules = [(operand, rule, needs_of(rule)) for operand, rule in enumerate(partials) if rule]
        self._tangent_rules = self._rules
        self.differentiable = bool(self._rules)
        needs = [needs_of(rule) if rule else () for rule in partials]
        self.saves = needs if any(needs) else ()

    def vectorises(self, out: dtype) -> bool:
        if self._vectorises is Vectorises.ON_FLOATS:
            return out.is_real_float
        return self._vectorises is Vectorises.ALWAYS

    def on_tensors(self) -> Callable[..., Tensor]:
        """A function that applies it by the dispatcher's short cuts."""
        if self.arity == 1:
            return partial(apply1, self)
        if self.arity == 2:
            return lambda a, b: apply2(self, a, b) if isinstance(a, Tensor) else self(a, b)
        if self.arity == 3:
            return lambda a, b, c: apply3(self, a, b, c) if isinstance(a, Tensor) else self(a, b, c)
        return self

    def _for_kind_of(self, operands: Values) -> Pointwise:
        if not any(each.dtype.is_complex if type(each) is Layout else each is complex for each in operands):
            return self
        if self.on_complex is None:
            raise not_for_complex(self.name)
        return self.on_complex

    def _make_plan(self, params: None, operands: tuple[Any, ...]) -> Plan:
        return Primitive._make_plan(self._for_kind_of(operands), params, operands)

    def operand_dtypes(self, operands: Values) -> list[dtype]:
        common = result_dtype(operands)
        if self.takes == "numbers" and common is dtypes.bool:
            raise RuntimeError(f"{self.name}: bool tensors are not supported; use ~, ^ or convert with .long()")
        if self.takes == "integers" and not common.is_exact:
            raise RuntimeError(f"{self.name}: takes bool and integer tensors, not {common.name}")
        return [dtypes.floating(common) if self.takes == "floats" else common] * len(operands)

    def out_dtype(self, operands: Values) -> dtype:
        return self.operand_dtypes(operands)[-1]

    def takes_halves(self, params: None) -> bool:
        return True

    def arriving_dtypes(self, operands: Values) -> list[dtype]:
        """The dtype in which the kernel takes each operand.

        Beside 16-bit tensors, numbers and 0-d tensors stay float32s: 65536 is a fine factor, though not a float16.
        """
        has_dims = any(type(each) is Layout and each.ndim and each.dtype.is_half for each in operands)

        def stays_wide(operand: Any, to: dtype) -> bool:
            return type(operand) is not Layout or (has_dims and not operand.ndim and operand.dtype is not to)

        return [to.compute if stays_wide(each, to) else to for each, to in zip(operands, self.operand_dtypes(operands))]

    def casts(self, operands: Values) -> Sequence[dtype | None] | None:
        pairs = zip(operands, self.arriving_dtypes(operands))
        casts = [to if type(each) is Layout and each.dtype is not to else None for each, to in pairs]
        return casts if any(casts) else None

    def layout(self, operands: Values, params: None) -> Layout:
        tensors = [each for each in operands if type(each) is Layout]
        if not tensors:
            raise TypeError(f"{self.name}: expected a tensor, got only numbers; convert one with numtensor.tensor")
        shape = broadcast_shapes(self.title, [each.shape for each in tensors])
        for each in tensors:  # as in PyTorch, the first full operand sets the order in memory
            if each.shape == shape and all(stride or size == 1 for size, stride in zip(shape, each.strides)):
                return ordered(shape, each.order, self.out_dtype(operands), each.device)
        return contiguous(shape, self.out_dtype(operands), tensors[0].device)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: None) -> Run:
        typed = [each if type(each) is Layout else to for each, to in zip(operands, self.arriving_dtypes(operands))]
        own = self._for_kind_of(operands)
        return backend.pointwise.pointwise(own.name, out, typed, own.cost)

    def _for_rules(self, values: Values) -> Values:
        """16-bit values as the partials get them. In float32, no step but the last can overflow or lose digits."""
        has_backward_kernel = f"{self.name}_backward" in PRIMITIVES
        if not self.saves or self.drops or has_backward_kernel:
            return values
        return [cast(each, each._layout.dtype.compute) if isinstance(each, Tensor) else each for each in values]

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        if g._layout.dtype.is_half:
            g, *saved = self._for_rules((g, *saved))
        elif g._layout.numel >= FUSED_RULES_FROM and saved and is_final_pass() and not is_traced():
            return self._fused_vjp(g, saved, wanted)
        grads: list[Tensor | None] = [None] * len(wanted)
        for operand, rule, needs in self._rules:
            if wanted[operand] is None:
                continue
            if not needs:
                grads[operand] = rule(ON_TENSORS, g)
            elif len(needs) == 1:
                grads[operand] = rule(ON_TENSORS, g, saved[needs[0]])
            elif len(needs) == 2:
                grads[operand] = rule(ON_TENSORS, g, saved[needs[0]], saved[needs[1]])
            else:
                grads[operand] = rule(ON_TENSORS, g, *map(saved.__getitem__, needs))
        return grads

    def _fused_vjp(self, g: Tensor, saved: Values, wanted: Values) -> Values:
        """For a backward pass that nothing differentiates: the steps of each rule in one pass, with the same bits."""
        grads: list[Tensor | None] = [None] * len(wanted)
        for operand, rule, needs in self._rules:
            if wanted[operand] is None:
                continue
            values = [g, *map(saved.__getitem__, needs)]
            reads_numbers = self.branches_on_numbers and not all(isinstance(each, Tensor) for each in values)
            kernel = FUSED.of_partial(self, rule) if are_fusible(values) and not reads_numbers else None
            grads[operand] = rule(ON_TENSORS, *values) if kernel is None else kernel(values)
        return grads

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        values: Values = (*args, out)
        if out._layout.dtype.is_half:
            tangents, values = self._for_rules(tangents), self._for_rules(values)
        total = None
        for operand, rule, needs in self._tangent_rules:
            tangent = tangents[operand]
            term = None if tangent is None else rule(ON_TENSORS, tangent, *map(values.__getitem__, needs))
            if term is not None:
                total = term if total is None else total + term
        return total

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        ndim = plan.layout.ndim
        for each in plan.operands:
            if type(each) is Layout and each.ndim < ndim:
                args = [with_sample_rank(arg, ndim) if has else arg for arg, has in zip(args, batched)]
                return cast(apply_all(self, args, None), plan.layout.dtype)  # with dims, a float32 scalar promotes
        return apply_all(self, args, None)


class Comparison(Pointwise):
    def out_dtype(self, operands: Values) -> dtype:
        return dtypes.bool

    def arriving_dtypes(self, operands: Values) -> list[dtype]:
        """A number is rounded like the tensor, so that `tensor(0.1) == 0.1` in every dtype."""
        return self.operand_dtypes(operands)


class Selection(Pointwise):
    """Each element of the result is that of an operand, or is constant nearby. So its slopes are 1, a share, or 0."""

    dependence = DependenceKind.SELECTION
    drops = has_constant_parts = True
