"""check_op: one op against itself, in every way that numtensor can run it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from numtensor import func
from numtensor.autograd.checking import gradcheck
from numtensor.autograd.gradients import grad
from numtensor.base import pytree
from numtensor.base.dtypes import float64
from numtensor.compilation.compiled import compile
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import values_of
from numtensor.operations.creation import tensor, zeros_like
from numtensor.operations.joining import stack
from numtensor.testing.closeness import assert_close
from numtensor.userops.custom_op.launch import strictly

Function = Callable[..., list[Tensor]]  # of tensors alone
SAMPLES = 3
STEPS = (1e-6, 1e-4, 1e-8)  # of finite differences. One of them suits a right derivative, and none a wrong one.
TRANSFORMS = ("vmap", "grad", "jvp", "functionalize")


@contextmanager
def _checking(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error) if type(error) is AssertionError else f"{type(error).__name__}: {error}"
        raise AssertionError(f"check_op: {name} fails {what}: {cause}") from error


def _same(got: Any, want: Any, check_dtype: bool = True) -> None:
    if len(got) == len(want) == 1:
        (got,), (want,) = got, want
    assert_close(got, want, equal_nan=True, check_dtype=check_dtype)


def _floats(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x for x in tensors if x.dtype.has_gradients]


def _moved(x: Tensor, sample: int) -> Tensor:
    """Other values, near enough to stay in the op's domain. Integers may be indices, and stay as they are."""
    return x if x.dtype.is_exact else x * (1 - sample / 64)


def _magnitude(tensors: Sequence[Tensor]) -> float:
    """Of the largest element, or 1 if all may be rounding errors around zero."""
    largest = max(float(x.detach().abs().amax()) if x.numel() else 0 for x in tensors)
    return largest if 1e-12 < largest < np.inf else 1


def _weights(x: Tensor, seed: int) -> Tensor:
    return tensor(np.random.default_rng(seed).uniform(-1, 1, x.shape), dtype=x.dtype, device=x.device)


def _restrided(x: Tensor) -> Iterator[tuple[str, Tensor]]:
    yield "with gaps between their elements", stack([zeros_like(x), x], -1)[..., 1]
    backwards = list(range(x.ndim))[::-1]
    yield "with their dims in reverse order in memory", x.permute(backwards).contiguous().permute(backwards)


def _batches(tensors: Sequence[Tensor], dims: Sequence[int | None]) -> list[Tensor]:
    return [x if dim is None else stack([_moved(x, k) for k in range(SAMPLES)], dim) for x, dim in zip(tensors, dims)]


def _mapped(function: Function, dims: Sequence[int | None]) -> Function:
    return lambda *tensors: func.vmap(function, tuple(dims))(*_batches(tensors, dims))


def _looped(function: Function, dims: Sequence[int | None]) -> Function:
    def looped(*tensors: Tensor) -> list[Tensor]:
        rows = [
            function(*[x if dim is None else _moved(x, k) for x, dim in zip(tensors, dims)]) for k in range(SAMPLES)
        ]
        return [stack(column) for column in zip(*rows)]

    return looped


def _of_floats(function: Function, tensors: Sequence[Tensor]) -> Function:
    def partial(*floats: Tensor) -> list[Tensor]:
        supply = iter(floats)
        return _floats(function(*[next(supply) if x.dtype.has_gradients else x for x in tensors]))

    return partial


def _loss(results: Sequence[Tensor]) -> Any:
    """It is curved, so that a linear op has higher derivatives to get wrong."""
    return sum((y.sin() * _weights(y, seed)).sum() for seed, y in enumerate(results))


def _derivative(name: str, function: Function) -> Function:
    def gradient(*tensors: Tensor) -> list[Tensor]:
        return func.grad(lambda floats: _loss(_of_floats(function, tensors)(*floats)))(_floats(tensors))

    def tangent(*tensors: Tensor) -> list[Tensor]:
        floats = _floats(tensors)
        directions = tuple(map(_weights, floats, itertools.count()))
        return func.jvp(_of_floats(function, tensors), tuple(floats), directions)[1]

    return gradient if name == "grad" else tangent


def _eager_gradient(function: Function) -> Function:
    def gradient(*tensors: Tensor) -> list[Tensor]:
        floats = [x.clone() if x.requires_grad else x.clone().requires_grad_() for x in _floats(tensors)]
        loss = _loss(_of_floats(function, tensors)(*floats))
        if not loss.requires_grad:
            return list(map(zeros_like, floats))
        return list(grad(loss, floats, create_graph=True, materialize_grads=True))

    return gradient


def _nested(names: Sequence[str], function: Function, count: int) -> tuple[Function, Function]:
    """`function` under these transforms; and the same with loops, eager autograd and no functionalize."""
    subject = plain = function
    for name in reversed(names):
        if name == "vmap":
            subject, plain = _mapped(subject, [0] * count), _looped(plain, [0] * count)
        elif name == "functionalize":
            subject = func.functionalize(subject, remove="mutations_and_views")
        else:
            subject = _derivative(name, subject)
            plain = _eager_gradient(plain) if name == "grad" else _derivative(name, plain)
    return subject, plain


@contextmanager
def _watching_kernels() -> Iterator[None]:
    token = strictly.set(True)
    try:
        yield
    finally:
        strictly.reset(token)


class _Battery:
    def __init__(self, op: Callable[..., Any], args: Sequence[Any], order: int) -> None:
        self.op, self.args, self.leaves = op, args, pytree.leaves(args)
        owner = getattr(op, "__self__", None)  # of a Function's `apply`
        self.name = getattr(owner if isinstance(owner, type) else op, "__name__", type(op).__name__)
        self.given = [x.detach().clone() for x in self.leaves if isinstance(x, Tensor)]
        self.tensors = [x.double() if x.dtype.is_real_float else x for x in self.given]
        self.order = order if _floats(self.given) else 0

    def with_tensors(self, tensors: Sequence[Tensor]) -> list[Any]:
        supply = iter(tensors)
        return [next(supply) if isinstance(each, Tensor) else each for each in self.leaves]

    def of_leaves(self, *leaves: Any) -> Any:
        return self.op(*pytree.rebuild(self.args, leaves))

    def run(self, *tensors: Tensor) -> list[Tensor]:
        return pytree.leaves(self.of_leaves(*self.with_tensors(tensors)))

    def values(self, reference: Callable[..., Any] | None) -> None:
        before = [x.clone() for x in self.given]
        with _checking(self.name, "a plain call, with every index checked"), _watching_kernels():
            want = self.run(*self.given)
            if not want or not all(isinstance(y, Tensor) for y in want):
                raise AssertionError("it must return tensors")
        with _checking(self.name, "to leave its inputs alone"):
            assert_close(self.given, before, rtol=0, atol=0, equal_nan=True)
        with _checking(self.name, "to give the same result twice"):
            _same(self.run(*self.given), want)
        if reference is not None:
            expected = pytree.leaves(reference(*pytree.rebuild(self.args, self.with_tensors(before))))
            with _checking(self.name, "against the reference"):  # NumPy often answers in float64
                _same(want, expected, check_dtype=all(isinstance(y, Tensor) for y in expected))
        for variants in zip(*map(_restrided, self.given)):
            with _checking(self.name, f"on inputs {variants[0][0]}"):
                _same(self.run(*[x for _, x in variants]), want)
        self.order = self.order if _floats(want) else 0
        with _checking(self.name, "in float64, so call double() on its modules and the tensors that it captures"):
            results = self.run(*self.tensors)
            if self.order and any(y.dtype is not float64 for y in _floats(results)):
                raise AssertionError("a result is float32, which is too coarse for finite differences")

    def derivatives(self) -> None:
        with _checking(self.name, "a backward pass, with every index checked"), _watching_kernels():
            _derivative("grad", self.run)(*self.tensors)
        # Among all the arguments, so that messages number them as the user does.
        leaves = self.with_tensors([x.clone().requires_grad_(x.dtype.has_gradients) for x in self.tensors])
        tolerances: dict[str, Any] = {"rtol": 1e-5, "atol": 1e-7 * _magnitude(_floats(self.run(*self.tensors)))}
        modes = {"fast_mode": True, "check_forward_ad": True, "check_batched_grad": True}
        check: Any = functools.partial(gradcheck, self.of_leaves, leaves, order=self.order, **tolerances, **modes)
        with _checking(self.name, f"the check of its derivatives up to order {self.order}"):
            if not any(check(eps=step, raise_exception=False) for step in STEPS):
                check(eps=STEPS[0])

    def batching(self) -> None:
        count = len(self.tensors)
        alone = [tuple(0 if k == place else None for k in range(count)) for place in range(count)]
        for dims in dict.fromkeys([(0,) * count, (-1,) * count, *alone]):
            with _checking(self.name, f"under vmap with in_dims={dims} for its tensors, against a loop"):
                _same(_mapped(self.run, dims)(*self.tensors), _looped(self.run, dims)(*self.tensors))
        with _checking(self.name, "under vmap of an empty batch"):
            empty = [y.expand(0, *y.shape) for y in self.run(*self.tensors)]
            _same(func.vmap(self.run)(*[x.expand(0, *x.shape) for x in self.tensors]), empty)

    def nestings(self) -> None:
        for names in [*zip(TRANSFORMS), *itertools.product(TRANSFORMS, repeat=2)]:
            if names.count("grad") + names.count("jvp") <= self.order:
                with _checking(self.name, f"under {' of '.join(names)}, against loops and eager autograd"):
                    subject, plain = _nested(names, self.run, len(self.tensors))
                    _same(subject(*self.tensors), plain(*self.tensors))

    def replays(self) -> None:
        others = [_moved(x, 1) for x in self.tensors]
        subjects = {"": self.run} | ({" of its gradient": _derivative("grad", self.run)} if self.order else {})
        for of_what, subject in subjects.items():
            with _checking(self.name, f"in a graph{of_what} from make_graph, replayed on other values"):
                graph = func.make_graph(subject)(*self.tensors)
                if any(step.op is values_of for step in graph.steps):
                    continue  # a Function that uses NumPy: graphs refuse other values, and compile runs it eagerly
                _same(graph(*others), subject(*others))
            with _checking(self.name, f"under compile{of_what}"):
                compiled = compile(subject, fullgraph=True)
                for tensors in (self.tensors, others, self.tensors):
                    _same(compiled(*tensors), subject(*tensors))


def check_op(op: Callable[..., Any], *args: Any, order: int = 2, reference: Callable[..., Any] | None = None) -> None:
    """Raises AssertionError unless `op(*args)` is right in every way that it can be run. Give small arguments.

    It checks the result against `reference(*args)`, if given, and on strided inputs. Then, in float64: derivatives up
    to `order` by every float tensor, in both modes, against finite differences; vmap against a loop; every pair of
    transforms; make_graph; and compile. Custom ops' CPU kernels also run with their indices checked.

    >>> import numtensor as torch
    >>> torch.testing.check_op(lambda x, n: x.cumsum(0) * n, torch.tensor([1.0, 2.0]), 3)
    """
    if not callable(op) or not any(isinstance(each, Tensor) for each in pytree.leaves(args)):
        raise TypeError("check_op: give the op and then its arguments one by one, with at least one tensor")
    if not isinstance(order, int) or order < 0:
        raise ValueError(f"check_op: order must be an int of at least 0, not {order!r}")
    with switched(grad_enabled=True):
        battery = _Battery(op, args, order)
        battery.values(reference)
        if battery.order:
            battery.derivatives()
        battery.batching()
        battery.nestings()
        battery.replays()
