"""Entering and leaving a level."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base import pytree
from numtensor.core.dispatch import current
from numtensor.core.hooks import ViewLink
from numtensor.core.level import Level
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.history.leaves import unwrap_given_grads
from numtensor.history.subclasses import in_class_of
from numtensor.transforms.returning import alias_below
from numtensor.transforms.write_back import WriteBack, collect_write_backs

Defer = Callable[[WriteBack], None]


def run_at(
    level: Level, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], defer: Defer | None = None
) -> Any:
    """Call `function` with `level` as the running one. Its results are brought up to date, but not unwrapped.

    However it ends, its writes reach the tensors outside, or else go to `defer`.
    """
    links: dict[ViewLink, list[Tensor]] = {}  # those that live on further out, each with its tensors
    try:
        with switched(level=level):
            try:
                results = function(*args, **kwargs)
                if level.aliasing.links and level.returns_views:
                    links = {link: list(map(current, link.handles())) for link in level.aliasing.links}
                return pytree.tree_map(_up_to_date, results)
            finally:
                _hand_down(level, links, defer)
    finally:
        level.is_closed = True
        del level.aliasing  # or it would keep its tensors alive for as long as the level's tape


def _hand_down(level: Level, links: dict[ViewLink, list[Tensor]], defer: Defer | None) -> None:
    """Pass what the running level has done to the world outside it to the level below."""
    if level.aliasing.grad_holders:
        unwrap_given_grads(level)
    if not (level.aliasing.write_backs or links):
        return
    write_backs = collect_write_backs(level)
    with switched(level=level.parent):
        for write_back in write_backs:
            (defer or WriteBack.run)(write_back)
        for link, handles in links.items():
            if handles:
                assert level.parent is not None  # a link needs a vmap, and that is further out
                link.continue_at(level.parent, unwrap_results(level, handles))


def _up_to_date(leaf: Any) -> Any:
    return current(leaf) if isinstance(leaf, Tensor) else leaf


def unwrap_results(level: Level, tree: Any) -> Any:
    """Results with the wrappers of a level that adds no batch dim taken off."""

    def unwrap(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor) or leaf._level is not level:
            return leaf
        if leaf._alias_info.source is not None:
            return leaf._alias_info.source
        below = alias_below(level, leaf) if level.returns_views else leaf._inner
        return below if type(leaf) is Tensor else in_class_of(leaf, below)

    return pytree.tree_map(unwrap, tree)


def named_after(function: Callable[..., Any], op: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like `functools.wraps`, for any callable, and leaving its attributes behind."""
    if not callable(function):
        raise TypeError(f"{op}: expected a function, got {type(function).__name__}")
    return functools.wraps(function, assigned=("__name__", "__qualname__", "__doc__"), updated=())


def split_aux(op: str, results: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return results, None
    if not isinstance(results, tuple) or len(results) != 2:
        raise RuntimeError(f"{op}: with has_aux=True the function must return a pair (output, aux)")
    return results


def require_real_loss(op: str, loss: Tensor) -> None:
    """A seed of 1 for a complex number would give the gradient of its real part alone."""
    if loss._layout.dtype.is_complex:
        raise RuntimeError(
            f"{op}: a gradient is implied only for real scalar outputs, and this one is {loss._layout.dtype.name}; "
            "take its .real or .abs()"
        )


def tensor_leaves(op: str, what: str, tree: Any, floats: bool = False) -> list[Tensor]:
    found = pytree.leaves(tree)
    for leaf in found:
        if not isinstance(leaf, Tensor):
            error = ValueError if floats else RuntimeError
            raise error(f"{op}: {what} must be tensors, or containers of them, not {type(leaf).__name__}")
        if floats and not leaf._layout.dtype.has_gradients:
            raise RuntimeError(f"{op}: {what} must be float tensors, not {leaf._layout.dtype.name}; use .float()")
    return found


def matching_leaves(op: str, what: str, tree: Any, whose: str, like: Any) -> list[Tensor]:
    """The tensors of `tree`, which must have the structure and shapes of `like`."""
    tensor_leaves(op, what, tree)
    found = pytree.spread(tree, like, exact=True)
    if found is None:
        raise RuntimeError(
            f"{op}: {what} have the structure {pytree.describe(tree)}, and {whose} {pytree.describe(like)}"
        )
    for index, (given, wanted) in enumerate(zip(found, pytree.leaves(like))):
        if given._layout.shape != wanted._layout.shape:
            raise RuntimeError(
                f"{op}: {what} must have the shapes of {whose}, but number {index} has shape "
                f"{list(given._layout.shape)} in place of {list(wanted._layout.shape)}"
            )
    return found
