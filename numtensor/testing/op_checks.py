"""check_op: one op against itself, in every way that numtensor can run it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from numtensor.autograd.checking import gradcheck
from numtensor.base import pytree
from numtensor.base.dtypes import float64
from numtensor.compilation.compiled import compile
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import values_of
from numtensor.operations.creation import zeros_like
from numtensor.operations.joining import stack
from numtensor.testing.closeness import assert_close
from numtensor.testing.transformed import derivative_by, floats_among, looped_over, nested, perturbed, vmapped
from numtensor.transforms.graph import make_graph
from numtensor.transforms.vmap import vmap
from numtensor.userops.custom_op.launch import checks_every_run

STEPS = (1e-6, 1e-4, 1e-8)  # of finite differences. One of them suits a right derivative, and none a wrong one.
TRANSFORMS = ("vmap", "grad", "jvp", "functionalize")


@contextmanager
def _checking(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error) if type(error) is AssertionError else f"{type(error).__name__}: {error}"
        raise AssertionError(f"check_op: {name} fails {what}: {cause}") from error


def _assert_same(got: Any, want: Any, check_dtype: bool = True) -> None:
    if len(got) == len(want) == 1:
        (got,) = got
        (want,) = want
    assert_close(got, want, equal_nan=True, check_dtype=check_dtype)


def _magnitude(tensors: Sequence[Tensor]) -> float:
    """Of the largest element, or 1 if all may be rounding errors around zero."""
    largest = max(float(x.detach().abs().amax()) if x.numel() else 0 for x in tensors)
    return largest if 1e-12 < largest < np.inf else 1


def _restrided(x: Tensor) -> Iterator[tuple[str, Tensor]]:
    yield "with gaps between their elements", stack([zeros_like(x), x], -1)[..., 1]
    backwards = list(range(x.ndim))[::-1]
    yield "with their dims in reverse order in memory", x.permute(backwards).contiguous().permute(backwards)


@contextmanager
def _checking_every_kernel_run() -> Iterator[None]:
    token = checks_every_run.set(True)
    try:
        yield
    finally:
        checks_every_run.reset(token)


class _OpChecker:
    """An op and its arguments. `given` are copies of the tensors among those, and `tensors` the same in float64."""

    def __init__(self, op: Callable[..., Any], args: Sequence[Any], order: int) -> None:
        self.op = op
        self.args = args
        self.leaves = pytree.leaves(args)
        owner = getattr(op, "__self__", None)  # of a Function's `apply`
        self.name = getattr(owner if isinstance(owner, type) else op, "__name__", type(op).__name__)
        self.given = [x.detach().clone() for x in self.leaves if isinstance(x, Tensor)]
        self.tensors = [x.double() if x.dtype.is_real_float else x for x in self.given]
        self.order = order if floats_among(self.given) else 0

    def with_tensors(self, tensors: Sequence[Tensor]) -> list[Any]:
        """The leaves of the arguments, with these in place of the tensors."""
        supply = iter(tensors)
        return [next(supply) if isinstance(each, Tensor) else each for each in self.leaves]

    def of_leaves(self, *leaves: Any) -> Any:
        return self.op(*pytree.rebuild(self.args, leaves))

    def run(self, *tensors: Tensor) -> list[Tensor]:
        return pytree.leaves(self.of_leaves(*self.with_tensors(tensors)))

    def check_values(self, reference: Callable[..., Any] | None) -> None:
        before = [x.clone() for x in self.given]
        with _checking(self.name, "a plain call, with every index checked"), _checking_every_kernel_run():
            want = self.run(*self.given)
            if not want or not all(isinstance(y, Tensor) for y in want):
                raise AssertionError("it must return tensors")
        with _checking(self.name, "to leave its inputs alone"):
            assert_close(self.given, before, rtol=0, atol=0, equal_nan=True)
        with _checking(self.name, "to give the same result twice"):
            _assert_same(self.run(*self.given), want)
        if reference is not None:
            expected = pytree.leaves(reference(*pytree.rebuild(self.args, self.with_tensors(before))))
            with _checking(self.name, "against the reference"):  # NumPy often answers in float64
                _assert_same(want, expected, check_dtype=all(isinstance(y, Tensor) for y in expected))
        for variants in zip(*map(_restrided, self.given)):
            with _checking(self.name, f"on inputs {variants[0][0]}"):
                _assert_same(self.run(*[x for _, x in variants]), want)
        if not floats_among(want):
            self.order = 0
        with _checking(self.name, "in float64, so call double() on its modules and the tensors that it captures"):
            results = self.run(*self.tensors)
            if self.order and any(y.dtype is not float64 for y in floats_among(results)):
                raise AssertionError("a result is float32, which is too coarse for finite differences")

    def check_derivatives(self) -> None:
        with _checking(self.name, "a backward pass, with every index checked"), _checking_every_kernel_run():
            derivative_by("grad", self.run)(*self.tensors)
        # Among all the arguments, so that messages number them as the user does.
        leaves = self.with_tensors([x.clone().requires_grad_(x.dtype.has_gradients) for x in self.tensors])
        tolerances: dict[str, Any] = {"rtol": 1e-5, "atol": 1e-7 * _magnitude(floats_among(self.run(*self.tensors)))}
        modes = {"fast_mode": True, "check_forward_ad": True, "check_batched_grad": True}
        check: Any = functools.partial(gradcheck, self.of_leaves, leaves, order=self.order, **tolerances, **modes)
        with _checking(self.name, f"the check of its derivatives up to order {self.order}"):
            if not any(check(eps=step, raise_exception=False) for step in STEPS):
                check(eps=STEPS[0])

    def check_batching(self) -> None:
        count = len(self.tensors)
        alone = [tuple(0 if k == place else None for k in range(count)) for place in range(count)]
        for dims in dict.fromkeys([(0,) * count, (-1,) * count, *alone]):
            with _checking(self.name, f"under vmap with in_dims={dims} for its tensors, against a loop"):
                _assert_same(vmapped(self.run, dims)(*self.tensors), looped_over(self.run, dims)(*self.tensors))
        with _checking(self.name, "under vmap of an empty batch"):
            empty = [y.expand(0, *y.shape) for y in self.run(*self.tensors)]
            _assert_same(vmap(self.run)(*[x.expand(0, *x.shape) for x in self.tensors]), empty)

    def check_nestings(self) -> None:
        for names in [*zip(TRANSFORMS), *itertools.product(TRANSFORMS, repeat=2)]:
            if names.count("grad") + names.count("jvp") <= self.order:
                with _checking(self.name, f"under {' of '.join(names)}, against loops and eager autograd"):
                    subject, plain = nested(names, self.run, len(self.tensors))
                    _assert_same(subject(*self.tensors), plain(*self.tensors))

    def check_replays(self) -> None:
        others = [perturbed(x, 1) for x in self.tensors]
        subjects: dict[str, Callable[..., list[Tensor]]] = {"": self.run}
        if self.order:
            subjects[" of its gradient"] = derivative_by("grad", self.run)
        for of_what, subject in subjects.items():
            with _checking(self.name, f"in a graph{of_what} from make_graph, replayed on other values"):
                graph = make_graph(subject)(*self.tensors)
                if any(step.op is values_of for step in graph.steps):
                    continue  # a Function that uses NumPy: graphs refuse other values, and compile runs it eagerly
                _assert_same(graph(*others), subject(*others))
            with _checking(self.name, f"under compile{of_what}"):
                compiled = compile(subject, fullgraph=True)
                for tensors in (self.tensors, others, self.tensors):
                    _assert_same(compiled(*tensors), subject(*tensors))


def check_op(op: Callable[..., Any], *args: Any, order: int = 2, reference: Callable[..., Any] | None = None) -> None:
    """Test a custom op in every way that it can be run, and raise AssertionError at the first failure.

    Give it small arguments. It checks the result against `reference(*args)`, if given, and on non-contiguous inputs.
    Then it checks these in float64: derivatives up to `order` with respect to every float tensor, in both modes,
    against finite differences; `vmap` against a loop; every pair of transforms; `make_graph`; and `compile`. The CPU
    kernels of custom ops also run with bounds checking.

    >>> import numtensor as torch
    >>> torch.testing.check_op(lambda x, n: x.cumsum(0) * n, torch.tensor([1.0, 2.0]), 3)
    """
    if not callable(op) or not any(isinstance(each, Tensor) for each in pytree.leaves(args)):
        raise TypeError("check_op: give the op and then its arguments one by one, with at least one tensor")
    if not isinstance(order, int) or order < 0:
        raise ValueError(f"check_op: order must be an int of at least 0, not {order!r}")
    with switched(grad_enabled=True):
        checker = _OpChecker(op, args, order)
        checker.check_values(reference)
        if checker.order:
            checker.check_derivatives()
        checker.check_batching()
        checker.check_nestings()
        checker.check_replays()
