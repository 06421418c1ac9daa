"""The primitives behind `custom_op`."""

from __future__ import annotations

import itertools
import operator
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numtensor.autograd.custom import Tensors
from numtensor.autograd.opaque import LinearMap, apply_linear, transposed
from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout, Size, contiguous
from numtensor.core.dispatch import apply
from numtensor.core.primitive import OUT, Plan, Primitive, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import result_dtype
from numtensor.primitives.views import expand, reshape
from numtensor.transforms.jacobians import over_basis
from numtensor.transforms.vmap import vmap
from numtensor.userops.custom_op.launch import UserKernel

MANY_COLUMNS = 10_000
_serial_numbers = itertools.count()


class MissingDerivative(RuntimeError):
    """An op was given no rule for a derivative that is needed."""


class CustomCall(NamedTuple):
    """The params of a custom op."""

    ints: Ints = ()  # the values of its int operands, on which the shape may depend
    depth: int = 0  # it is mapped over so many leading dims of every tensor
    shape: Ints | None = None  # of one sample of a transpose's result

    def __repr__(self) -> str:
        return f"mapped_dims={self.depth}" + ("" if self.shape is None else f", shape={self.shape}")


@dataclass(frozen=True)
class UserRules:
    """What the user said about an op, apart from its kernels."""

    shape: Callable[..., Any] | None = None
    dtype: dtypes.dtype | None = None
    backward: Callable[..., Any] | None = None
    batch: Callable[..., Any] | None = None
    grid: Callable[..., Any] | None = None


def _floats(operands: Values) -> list[Layout]:
    return [each for each in operands if type(each) is Layout and not each.dtype.is_exact]


class CustomOp(Primitive):
    """Its operands are all the arguments of the user's kernel after the output. params: a `CustomCall`."""

    may_have_state = may_raise = True

    def __init__(self, kernels: dict[str, UserKernel], rules: UserRules) -> None:
        first = next(iter(kernels.values()))
        self.label = first.name
        self.parameters = list(first.signature.parameters)[1:]
        super().__init__(f"custom op {next(_serial_numbers)}")  # users' names need not be unique
        self.name = f"custom_{self.label}"
        self.kernels = kernels
        self.rules = rules
        if rules.backward is not None:
            self.saves = [(*range(len(self.parameters)), OUT)] * len(self.parameters)

    def _precision(self, operands: Values) -> dtypes.dtype:
        floats = _floats(operands)
        return result_dtype(floats) if floats else dtypes.floating(dtypes.int64)

    def casts(self, operands: Values) -> Sequence[dtypes.dtype | None] | None:
        common = self._precision(operands)
        floats = _floats(operands)
        casts = [common if each in floats and each.dtype is not common else None for each in operands]
        return casts if any(casts) else None

    def _described(self, operands: Values, params: CustomCall) -> list[Any]:
        """The arguments as the user's `shape` and `grid` see them."""
        ints = iter(params.ints)
        described: list[Any] = []
        for each in operands:
            if type(each) is Layout:
                described.append(each.size[params.depth :])
            elif each is float:  # one plan serves all its values
                described.append(None)
            else:
                described.append(each(next(ints)))  # an int or a bool
        return described

    def _sample_shape(self, operands: Values, params: CustomCall) -> Ints:
        if params.shape is not None or self.rules.shape is None:
            return params.shape or ()
        found = self.rules.shape(*self._described(operands, params))
        try:
            return tuple(map(operator.index, found))
        except TypeError:
            raise TypeError(f"{self.label}: shape must return a tuple of ints, not {found!r}") from None

    def layout(self, operands: Values, params: CustomCall) -> Layout:
        first = next(each for each in operands if type(each) is Layout)
        if first.device not in self.kernels:
            raise RuntimeError(
                f"{self.label}: it has no kernel for {first.device}; give custom_op one, or move the tensors with .to()"
            )
        shape = first.shape[: params.depth] + self._sample_shape(operands, params)
        return contiguous(shape, self.rules.dtype or self._precision(operands), first.device)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: CustomCall) -> Run:
        described = self._described(operands, params)
        grid = None
        if self.rules.grid is not None and out.device == "cuda":
            grid = tuple(self.rules.grid(Size(out.shape[params.depth :]), *described))
        as_float = self._precision(operands).compute.numpy.type  # so that a number does not widen float32 arithmetic
        given: list[Any] = []
        for each, value in zip(operands, described):
            if type(each) is Layout:
                given.append(each)
            elif each is float:
                given.append(as_float)
            else:
                given.append(lambda _, value=value: value)
        return self.kernels[out.device].planned(out, given, params.depth, grid)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        whole = [
            expand(arg, (size, *arg._layout.shape)) if isinstance(arg, Tensor) and not has else arg
            for arg, has in zip(args, batched)
        ]
        if self.rules.batch is None or plan.params.depth:
            return apply(self, *whole, params=plan.params._replace(depth=plan.params.depth + 1))
        result = self.rules.batch(*whole)
        return self._checked("the result of batch", result, plan.layout.resized((size, *plan.layout.shape)))

    def _checked(self, what: str, value: Any, like: Layout) -> Tensor:
        if not isinstance(value, Tensor):
            raise TypeError(f"{self.label}: {what} must be a tensor, not a {type(value).__name__}")
        if (value._layout.shape, value._layout.device) != (like.shape, like.device):
            raise RuntimeError(
                f"{self.label}: {what} must have shape {list(like.shape)} on {like.device}, "
                f"but has shape {list(value._layout.shape)} on {value._layout.device}"
            )
        return cast(value, like.dtype)

    def _missing(self, place: int, cause: str) -> MissingDerivative:
        return MissingDerivative(
            f"{self.label}: its derivative by {self.parameters[place]} is needed, but {cause}; "
            "or detach() that argument"
        )

    def _backward(self, plan: Plan, values: Values, places: Sequence[int]) -> tuple[LinearMap, Tensors]:
        """The user's backward as a function of fixed tensors and of {OUT: gradient}, and those tensors."""
        backward = self.rules.backward
        count = len(self.parameters)
        if backward is None:
            raise self._missing(places[0], "it has none. Give custom_op a backward, or a transpose if the op is linear")
        numbers = {place: each for place, each in enumerate(values) if not isinstance(each, Tensor)}

        def of_sample(fixed: Tensors, directions: Tensors) -> Tensors:
            given = [directions[OUT], fixed[count], *((fixed | numbers)[place] for place in range(count))]
            versions = [each._storage.version for each in given if isinstance(each, Tensor)]
            found = backward(*given)
            if versions != [each._storage.version for each in given if isinstance(each, Tensor)]:
                raise RuntimeError(f"{self.label}: backward wrote to one of its arguments; clone() that first")
            grads = dict(enumerate(found if isinstance(found, (tuple, list)) else [found]))
            if len(grads) > count:
                raise RuntimeError(f"{self.label}: backward returned {len(grads)} gradients for {count} arguments")
            for place in places:
                if grads.get(place) is None:
                    raise self._missing(place, "backward returned none. Return one in its place")
            what = "the gradient that backward returns for {}".format
            return {k: self._checked(what(self.parameters[k]), grads[k], fixed[k]._layout) for k in places}

        def linear(fixed: Tensors, directions: Tensors) -> Tensors:
            return apply_linear(self.label, of_sample, fixed, directions)

        for _ in range(plan.params.depth):
            linear = vmap(linear)
        return linear, {place: each for place, each in enumerate(values) if isinstance(each, Tensor)}

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        linear, fixed = self._backward(plan, saved, [place for place, want in enumerate(wanted) if want is not None])
        grads = linear(fixed, {OUT: g})
        return [grads.get(place) for place in range(len(wanted))]

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        along = {place: tangent for place, tangent in enumerate(tangents) if tangent is not None}
        linear, fixed = self._backward(plan, [*args, out], list(along))
        try:
            return transposed(self.label, linear, {OUT: plan.layout})(fixed, along)[OUT]
        except MissingDerivative:  # backward calls an op that has no derivative, but it is still linear
            pass

        def column(units: list[Tensor]) -> Tensor:
            terms = [(grad * along[place]).sum() for place, grad in linear(fixed, {OUT: units[0]}).items()]
            return sum(terms[1:], terms[0])

        if plan.layout.numel > MANY_COLUMNS:
            warnings.warn(
                f"{self.label}: forward mode runs backward once for each of {plan.layout.numel} results, because "
                "backward calls a custom op that has no derivative. Give that op a transpose.",
                stacklevel=2,
            )
        return reshape(over_basis(column, [plan.layout], chunk_size=64), plan.layout.shape)


class LinearCustomOp(CustomOp):
    """It is linear in its first operand. Its transpose takes the same others."""

    transpose: LinearCustomOp

    def __init__(self, kernels: dict[str, UserKernel], rules: UserRules) -> None:
        super().__init__(kernels, rules)
        self.saves = [range(1, len(self.parameters))] + [()] * (len(self.parameters) - 1)

    def _only_the_first(self, asked: Values) -> None:
        for place, each in enumerate(asked):
            if place and each is not None:
                raise self._missing(place, "a transpose covers only the first argument. Give custom_op a backward")

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        self._only_the_first(wanted)
        ints, depth, shape = plan.params
        wanted_shape = plan.operands[0].shape[depth:]
        if shape is not None:
            op = self.transpose
            params = CustomCall(ints, depth)
        elif wanted_shape == plan.layout.shape[depth:] and self._is_symmetric():
            op = self  # which keeps the batch rule
            params = plan.params
        else:
            op = self.transpose
            params = CustomCall(ints, depth, wanted_shape)
        return [apply(op, g, *saved[1 : len(wanted)], params=params)] + [None] * (len(wanted) - 1)

    def _is_symmetric(self) -> bool:
        theirs = {device: kernel.given for device, kernel in self.transpose.kernels.items()}
        return theirs == {device: kernel.given for device, kernel in self.kernels.items()}

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        self._only_the_first(tangents)
        return apply(self, tangents[0], *args[1:], params=plan.params)
