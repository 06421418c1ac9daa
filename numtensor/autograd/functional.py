"""Derivatives of a function at a point, with the signatures of `torch.autograd.functional`.

Inputs and outputs are a tensor or a tuple of them. Results have a history only with `create_graph`. With `strict`, an
output that is independent of an input raises, and otherwise gives zeros.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numtensor.autograd.gradients import grad
from numtensor.base import pytree
from numtensor.base.namespaces import publish
from numtensor.core.overriding.classes import copy_class
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.errors import BatchedValueError
from numtensor.history.leaves import variable
from numtensor.operations.creation import ones_like, zeros_like
from numtensor.operations.joining import stack
from numtensor.primitives.complex import from_parts
from numtensor.primitives.pointwise import where
from numtensor.primitives.views import detach, reshape
from numtensor.transforms.forward import RecordedTangentLevel, push_forward
from numtensor.transforms.jacobians import jacfwd, over_basis, require_real_side
from numtensor.transforms.running import require_real_loss

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Many = tuple[Tensor, ...]
ROWS_AT_A_TIME = 256


def _many(op: str, what: str, value: Any) -> Many:
    items = value if isinstance(value, tuple) else (value,)
    for item in items:
        if not isinstance(item, Tensor):
            raise TypeError(f"{op}: {what} must be a tensor or a tuple of tensors, not {type(item).__name__}")
    return items


def _as_given(items: Sequence[Any], like: Any) -> Any:
    return tuple(items) if isinstance(like, tuple) else items[0]


def _vectors(op: str, v: Any, like: Many) -> Many:
    if v is None:
        if len(like) != 1 or like[0].numel() != 1:
            raise RuntimeError(f"{op}: v can be left out only where it would have a single element")
        require_real_loss(op, like[0])
        return (ones_like(like[0]),)
    given, wanted = ([list(x.shape) for x in each] for each in (_many(op, "v", v), like))
    if given != wanted:
        raise RuntimeError(f"{op}: v must have shapes {wanted}, not {given}")
    return _many(op, "v", v)


def _at(op: str, inputs: Any, create_graph: bool, compute: Callable[[Many], Any]) -> Any:
    """`compute` on inputs that require a gradient, each with a node of its own."""
    given = _many(op, "inputs", inputs)
    with switched(grad_enabled=True):
        results = compute(tuple([copy_class(x, variable(x if create_graph else detach(x))) for x in given]))
    return results if create_graph else pytree.tree_map(detach, results)


def _pull_back(op: str, ys: Many, xs: Many, seeds: Sequence[Tensor], create_graph: bool, strict: bool) -> Many:
    live = [(y, seed) for y, seed in zip(ys, seeds) if y.requires_grad]
    grads: Sequence[Any] = [None] * len(xs)
    if live:
        grads = grad([y for y, _ in live], xs, [seed for _, seed in live], True, create_graph, allow_unused=True)
    if strict and (len(live) < len(ys) or any(g is None for g in grads)):
        raise RuntimeError(f"{op}: an output is independent of an input, which strict=True forbids")
    return tuple([zeros_like(x) if g is None else g for g, x in zip(grads, xs)])


def _gradient(op: str, func: Callable[..., Any], xs: Many, strict: bool) -> tuple[Tensor, Many]:
    y = func(*xs)
    if not isinstance(y, Tensor) or y.numel() != 1:
        raise RuntimeError(f"{op}: the function must return a single tensor with a single element")
    require_real_loss(op, y)
    return y, _pull_back(op, (y,), xs, [ones_like(y)], True, strict)


def vjp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output, and the product of `v` with its Jacobian."""

    def compute(xs: Many) -> Any:
        ys = _many("vjp", "outputs", output := func(*xs))
        return output, _as_given(_pull_back("vjp", ys, xs, _vectors("vjp", v, ys), create_graph, strict), inputs)

    return _at("vjp", inputs, create_graph, compute)


def jvp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output, and the product of its Jacobian with `v`, by forward mode."""

    def checked(*xs: Tensor) -> Any:
        ys = _many("jvp", "outputs", output := func(*xs))
        if strict:
            _pull_back("jvp", ys, xs, [ones_like(y) for y in ys], False, True)
        return output

    def compute(xs: Many) -> Any:
        level = RecordedTangentLevel("jvp")
        return push_forward(level, checked, xs, _vectors("jvp", v, xs), has_aux=False, strict=strict)[:2]

    return _at("jvp", inputs, create_graph, compute)


def _jacobian_of(op: str, y: Tensor, xs: Many, create_graph: bool, strict: bool) -> list[Tensor]:
    def row(seeds: list[Tensor]) -> Many:
        asked = where(seeds[0] != 0, y, 0)  # the other rows are dropped, so their slopes do not matter
        return _pull_back(op, (asked,), xs, seeds, create_graph, strict)

    require_real_side(op, "results", [y._layout])
    try:
        rows = over_basis(row, [y._layout], chunk_size=ROWS_AT_A_TIME)
    except BatchedValueError:  # a hook looks at the values of a gradient
        rows = map(stack, zip(*[row([unit]) for unit in over_basis(lambda units: units[0], [y._layout])]))
    return [reshape(part, y._layout.shape + x._layout.shape) for part, x in zip(rows, xs)]


def _along_real_axes(func: Callable[..., Any], xs: Many) -> tuple[Callable[..., Any], Many]:
    """`func` as a function of the real parts of its inputs. If it is holomorphic, that has the same derivative."""

    def of_real_parts(*parts: Tensor) -> Any:
        return func(*[from_parts(part, x.imag) if x.is_complex() else part for part, x in zip(parts, xs)])

    return of_real_parts, tuple([x.real for x in xs])


def _check_strategy(op: str, strategy: str) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"{op}: the strategy must be 'reverse-mode' or 'forward-mode', not {strategy!r}")


def jacobian(
    func: Callable[..., Any], inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:  # fmt: skip
    """For each output and each input, the block of shape `output.shape + input.shape`. It is always vectorised.

    >>> import numtensor as torch
    >>> torch.autograd.functional.jacobian(lambda x: x * x, torch.tensor([1.0, 2.0])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """
    _check_strategy("jacobian", strategy)

    def compute(xs: Many) -> Any:
        if strategy == "forward-mode" and not strict:
            moved, starts = _along_real_axes(func, xs)
            return jacfwd(moved, tuple(range(len(xs))) if isinstance(inputs, tuple) else 0, randomness="same")(*starts)
        ys = _many("jacobian", "outputs", output := func(*xs))
        return _as_given([_as_given(_jacobian_of("jacobian", y, xs, create_graph, strict), inputs) for y in ys], output)

    return _at("jacobian", inputs, create_graph, compute)


def hessian(
    func: Callable[..., Any], inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:  # fmt: skip
    """For each pair of inputs, the block of second derivatives of a function with one number as its result."""
    _check_strategy("hessian", outer_jacobian_strategy)
    require_real_side("hessian", "inputs", [x._layout for x in _many("hessian", "inputs", inputs)])

    def gradient(*xs: Tensor) -> Any:
        return _as_given(_gradient("hessian", func, xs, strict)[1], inputs)

    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def _hessian_product(op: str, func: Callable[..., Any], inputs: Any, v: Any, create_graph: bool, strict: bool) -> Any:
    def compute(xs: Many) -> Any:
        y, grads = _gradient(op, func, xs, strict)
        return y, _as_given(_pull_back(op, grads, xs, _vectors(op, v, xs), create_graph, strict), inputs)

    return _at(op, inputs, create_graph, compute)


def vhp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output, and the product of `v` with the Hessian."""
    return _hessian_product("vhp", func, inputs, v, create_graph, strict)


def hvp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output, and the product of the Hessian with `v`, by forward over reverse mode."""

    def compute(xs: Many) -> Any:
        def gradient(*at: Tensor) -> tuple[Any, Tensor]:
            y, grads = _gradient("hvp", func, at, strict)
            return _as_given(grads, inputs), y

        level = RecordedTangentLevel("hvp")
        _, product, y = push_forward(level, gradient, xs, _vectors("hvp", v, xs), has_aux=True, strict=strict)
        return y, product

    return _at("hvp", inputs, create_graph, compute)


publish(__name__)
