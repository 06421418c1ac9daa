"""gradcheck: derivatives against central differences. A complex number counts as its two real parts."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from numtensor.autograd.gradients import grad
from numtensor.base import dtypes, pytree
from numtensor.core.conjugates import is_conjugate
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.errors import GradcheckError
from numtensor.interop.exchange import Array
from numtensor.operations.creation import tensor
from numtensor.transforms.forward import jvp
from numtensor.transforms.vmap import vmap

Blocks = list[list[Array]]  # by output, then input: a row for each cotangent, a column for each tangent


def _values(x: Tensor) -> Array:
    wide = np.complex128 if x.dtype.is_complex else np.float64
    return x.numpy(force=True).astype(wide, order="C").reshape(-1).view(np.float64)


def _count(x: Tensor) -> int:
    """Of its real numbers."""
    return x.numel() * (2 if x.dtype.is_complex else 1)


def _element(x: Tensor, position: int) -> str:
    """The name of one of its `_values`."""
    index, part = divmod(position, 2) if x.dtype.is_complex else (position, None)
    element = f"element {list(map(int, np.unravel_index(index, x.shape)))}"
    return element if part is None else f"the {('real', 'imaginary')[part]} part of {element}"


def _like(values: Array, x: Tensor, *lead: int) -> Tensor:
    if x.dtype.is_complex:
        values = values.view(np.complex128)
    return tensor(values.reshape((*lead, *x.shape)), dtype=x.dtype, device=x.device)


def _floats(results: Any) -> list[Tensor]:
    return [y for y in pytree.leaves(results) if isinstance(y, Tensor) and y._layout.dtype.has_gradients]


def _with_fixed_outputs(func: Callable[..., Any]) -> Callable[..., Any]:
    """`func`, which raises unless its float outputs stay like those of its first call. Others could broadcast."""
    first: list[str] = []

    def checked(*args: Any) -> Any:
        results = func(*args)
        floats = [(place, y) for place, each in enumerate(pytree.leaves(results)) for y in _floats(each)]
        found = ", ".join(f"{place}: {y._layout}" for place, y in floats)
        if not first:
            first.append(found)
        if found != first[0]:
            raise GradcheckError(
                f"gradcheck: the float outputs change from {{{first[0]}}} to {{{found}}} near the inputs, so they have "
                "no derivative there. Check at a point where their number, shapes and dtypes stay the same."
            )
        return results

    return checked


@contextmanager
def _restoring(x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Inputs move in place, since the function may have captured them. Nothing of that remains afterwards."""
    data, times = x.detach(), (x._storage.version, x._synced_at)
    original = data.clone()
    try:
        x._storage.version = int(times[0]) if is_conjugate(x) else times[0]  # it may move, since it moves back
        yield data, original
    finally:
        data.copy_(original)
        x._storage.version, x._synced_at = times


class _Jacobians:
    """The Jacobian of one function in several ways: whole, or between a few random directions."""

    def __init__(self, func: Callable[..., Any], args: Sequence[Any], rng: np.random.Generator | None) -> None:
        self.func, self.args = func, args
        self.places = [i for i, x in enumerate(args) if isinstance(x, Tensor) and x.requires_grad]
        self.inputs, self.outputs = [args[i] for i in self.places], _floats(func(*args))

        def directions(x: Tensor) -> Array:
            if rng is None:
                return np.eye(_count(x))
            drawn = rng.standard_normal((2 * (x.numel() > 0), _count(x)))
            return drawn / np.abs(drawn).max(initial=1e-9)

        self.tangents, self.cotangents = list(map(directions, self.inputs)), list(map(directions, self.outputs))
        self.is_whole = rng is None

    def _empty(self) -> Blocks:
        return [[np.zeros((len(u), len(v))) for v in self.tangents] for u in self.cotangents]

    def _along(self, directions: Array, values: Array) -> Array:
        return values if self.is_whole else directions @ values

    def _by_columns(self, slopes_along: Callable[[Tensor, Tensor], list[Array]]) -> Blocks:
        blocks = self._empty()
        for i, x in enumerate(self.inputs):
            for column, direction in enumerate(self.tangents[i]):
                for o, slope in enumerate(slopes_along(x, _like(direction, x))):
                    blocks[o][i][:, column] = self._along(self.cotangents[o], slope)
        return blocks

    def differences(self, eps: float) -> Blocks:
        def slopes_along(x: Tensor, direction: Tensor) -> list[Array]:
            sides = []
            with _restoring(x) as (data, original):
                for step in (eps, -eps):
                    data.copy_(original + direction * step)
                    sides.append(list(map(_values, _floats(self.func(*self.args)))))
            with np.errstate(invalid="ignore"):
                return [(above - below) / (2 * eps) for above, below in zip(*sides)]

        return self._by_columns(slopes_along)

    def forward(self) -> Blocks:
        def slopes_along(x: Tensor, direction: Tensor) -> list[Array]:
            def of_one(value: Tensor) -> list[Tensor]:
                return _floats(self.func(*[value if arg is x else arg for arg in self.args]))

            return list(map(_values, jvp(of_one, (x,), (direction,))[1]))

        return self._by_columns(slopes_along)

    def reverse(self, batched: bool = False) -> Blocks:
        blocks = self._empty()
        for y, seeds, row_of_blocks in zip(self.outputs, self.cotangents, blocks):

            def pull_back(seed: Tensor, y: Tensor = y) -> tuple[Tensor, ...]:
                return grad(y, self.inputs, seed, retain_graph=True, materialize_grads=True)

            if not y.requires_grad or not len(seeds):
                continue
            if batched:
                rows = zip(*vmap(pull_back)(_like(seeds, y, len(seeds))))
            else:
                rows = (pull_back(_like(seed, y)) for seed in seeds)  # type: ignore[assignment]
            for row, grads in enumerate(rows):
                for block, tangents, g in zip(row_of_blocks, self.tangents, grads):
                    block[row] = self._along(tangents, _values(g))
        return blocks

    def first_difference(self, got: Blocks, want: Blocks, rtol: float, atol: float) -> tuple[str, float, float] | None:
        for o, y in enumerate(self.outputs):
            for i, x in enumerate(self.inputs):
                for row, column in np.argwhere(~np.isclose(got[o][i], want[o][i], rtol, atol))[:1]:
                    place = f"output {o} by input {self.places[i]}, along random directions"
                    if self.is_whole:
                        place = f"{_element(y, row)} of output {o} by {_element(x, column)} of input {self.places[i]}"
                    return place, float(got[o][i][row, column]), float(want[o][i][row, column])
        return None


def _seeds_of_all(seeds: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    """A cotangent for each output, from those of the outputs that require a gradient."""
    count = sum(y.requires_grad for y in outputs)
    if len(seeds) != count:
        raise ValueError(f"gradgradcheck: {count} outputs require a gradient, but there are {len(seeds)} grad_outputs")
    given = iter(seeds)
    return [next(given) if y.requires_grad else y.new_zeros(y.shape) for y in outputs]


def _backward_pass(
    func: Callable[..., Any], args: Sequence[Any], seeds: Sequence[Tensor] | None, rng: np.random.Generator
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The function from (*args, *cotangents) to the gradients, and arguments for it."""
    places = [i for i, x in enumerate(args) if isinstance(x, Tensor) and x.requires_grad]
    func = _with_fixed_outputs(func)
    outputs = _floats(func(*args))
    if seeds is None:
        seeds = [_like(rng.uniform(-1, 1, _count(y)), y).requires_grad_() for y in outputs]
    elif len(seeds) != len(outputs):
        seeds = _seeds_of_all(seeds, outputs)

    def gradients(*both: Any) -> tuple[Any, ...]:
        live = [(y, g) for y, g in zip(_floats(func(*both[: len(args)])), both[len(args) :]) if y.requires_grad]
        if not live:
            return ()
        outputs, cotangents = zip(*live)
        return grad(outputs, [both[i] for i in places], cotangents, create_graph=True, allow_unused=True)

    return gradients, (*args, *seeds)


def _flattened(func: Callable[..., Any], nested: tuple[Any, ...]) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """With the contents of lists and dicts as arguments of their own."""
    return (lambda *flat: func(*pytree.rebuild(nested, flat))), tuple(pytree.leaves(nested))


def _arguments(op: str, func: Callable[..., Any], inputs: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    args = tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)
    inside = pytree.leaves([arg for arg in args if not isinstance(arg, Tensor)])
    if any(isinstance(x, Tensor) and x.requires_grad for x in inside):
        func, args = _flattened(func, args)
    tracked = [x for x in args if isinstance(x, Tensor) and x.requires_grad]
    if not tracked:
        raise ValueError(f"{op}: no input requires a gradient; call requires_grad_() on those to check")
    if any(x._layout.repeats_elements() for x in tracked):
        raise RuntimeError(f"{op}: the elements of an expanded input cannot move one by one; pass a clone()")
    if coarse := [x.dtype for x in tracked if x.dtype.to_real() is not dtypes.float64]:
        wide = dtypes.promote_types(coarse[0], dtypes.float64)
        message = f"{op}: finite differences in {coarse[0].name} will likely fail; use {wide.name} inputs"
        warnings.warn(message, stacklevel=3)
    return func, args


def gradcheck(
    func: Callable[..., Any], inputs: Any, *, eps: float = 1e-6, atol: float = 1e-5, rtol: float = 1e-3,
    raise_exception: bool = True, nondet_tol: float = 0.0, check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False, check_batched_grad: bool = False, check_forward_ad: bool = False,
    check_backward_ad: bool = True, fast_mode: bool = False, order: int = 1,
) -> bool:  # fmt: skip
    """Whether the derivatives of `func` up to `order` match central differences, for inputs that require grad.

    Each further order checks the backward pass of the one before, as a function of the inputs and of seeded random
    cotangents, which follow them in the numbering. `fast_mode` compares along random directions, and builds whole
    Jacobians only to report a failure. `nondet_tol`, `check_undefined_grad` and `check_grad_dtypes` are PyTorch's,
    and change nothing here. Complex numbers are checked in both of their parts, so `func` need not be holomorphic.

    >>> import numtensor as torch
    >>> x = torch.tensor([0.5, 2.0], dtype=torch.float64, requires_grad=True)
    >>> torch.autograd.gradcheck(torch.tanh, x, order=3)
    True
    """
    func, args = _arguments("gradcheck", func, inputs)
    rng = np.random.default_rng(0)
    if order < 1 or not (check_backward_ad or check_forward_ad):
        raise ValueError("gradcheck: there is nothing to check; give an order of at least 1, and one mode")

    def fault(whole: bool) -> str | None:
        ways, found = _Jacobians(_with_fixed_outputs(func), args, None if whole else rng), {}
        if check_backward_ad:
            found["reverse mode"] = ways.reverse()
        if check_batched_grad:
            found["reverse mode under vmap"] = ways.reverse(batched=True)
        if check_forward_ad:
            found["forward mode"] = ways.forward()
        numerical = ways.differences(eps)
        for mode, analytical in found.items():
            if difference := ways.first_difference(analytical, numerical, rtol, atol):
                return "{}: {mode} gives {!r} and finite differences give {!r}".format(*difference, mode=mode)
        return None

    try:
        with switched(grad_enabled=True):
            for reached in range(1, order + 1):
                if reached > 1:
                    func, args = _backward_pass(func, args, None, rng)
                if message := fault(whole=not fast_mode):
                    message = (raise_exception and fast_mode and fault(whole=True)) or message
                    raise GradcheckError(f"gradcheck: Jacobian mismatch at order {reached}, for {message}")
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def gradgradcheck(
    func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, *, gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False, check_rev_over_rev: bool = True, order: int = 2, **options: Any,
) -> bool:  # fmt: skip
    """`gradcheck` of the backward pass of `func`, so of its derivatives from the second up to `order`.

    `grad_outputs` are the cotangents, by default seeded random ones. `options` are those of `gradcheck`.
    """
    seeds = [grad_outputs] if isinstance(grad_outputs, Tensor) else grad_outputs
    with switched(grad_enabled=True):
        func, args = _arguments("gradgradcheck", func, inputs)
        gradients, both = _backward_pass(func, args, seeds, np.random.default_rng(1))
        if gen_non_contig_grad_outputs and seeds is None:
            spaced = [g.detach().unsqueeze(-1).repeat_interleave(2, -1)[..., 0] for g in both[len(args) :]]
            both = (*args, *[g.requires_grad_() for g in spaced])
    modes = {"check_forward_ad": check_fwd_over_rev, "check_backward_ad": check_rev_over_rev}
    try:
        return gradcheck(gradients, both, order=order - 1, **modes, **options)
    except GradcheckError as error:
        raise GradcheckError(f"gradgradcheck: the backward pass, of (*inputs, *grad_outputs), fails {error}") from None
