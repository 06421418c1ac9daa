"""Finds the formula for a pair of distributions by their classes."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from numtensor.core.tensor import Tensor
from numtensor.distributions.distribution import Distribution

_Formula = TypeVar("_Formula", bound=Callable[[Any, Any], Tensor])
_KL_REGISTRY: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Formula], _Formula]:
    """A decorator for a function that gives `kl_divergence(p, q)` for instances of these classes and their subclasses.

    The most specific pair serves a call. If one pair is more specific for `p` and another for `q`, the first does, with
    a warning.
    """
    for kind in type_p, type_q:
        if not isinstance(kind, type):
            raise TypeError(f"register_kl: expected two classes, got {kind!r}")

    def register(formula: _Formula) -> _Formula:
        _KL_REGISTRY[type_p, type_q] = formula
        return formula

    return register


def no_formula(p: Distribution, q: Distribution, when: str = "") -> NotImplementedError:
    return NotImplementedError(
        f"there is no formula for the KL divergence from {type(p).__name__} to {type(q).__name__}{when}. "
        "Add one with register_kl, or average p.log_prob(x) - q.log_prob(x) over samples of p."
    )


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over samples of `p`, in closed form, for each pair of the batch."""
    pairs = [(own, other) for own in type(p).__mro__ for other in type(q).__mro__ if (own, other) in _KL_REGISTRY]
    if not pairs:
        raise no_formula(p, q)
    best = pairs[0]
    for rival in pairs[1:]:
        is_closer_to_q = rival[1] is not best[1] and issubclass(rival[1], best[1])
        if is_closer_to_q and _KL_REGISTRY[rival] is not _KL_REGISTRY[best]:
            remedy = f"register_kl({best[0].__name__}, {rival[1].__name__})"
            warnings.warn(f"kl_divergence: two formulas fit; decide with {remedy}", RuntimeWarning, stacklevel=2)
            break
    return _KL_REGISTRY[best](p, q)
