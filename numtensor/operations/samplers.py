"""Draws from the gamma, Poisson, binomial, Cauchy, geometric and log-normal distributions.

Each is a function of its parameters and of one ordinary draw for each element, so seeds, `vmap`, `compile` and
`checkpoint` treat them like `rand`. They are worked out in float64, for the sake of the tails, and rounded once.
"""

from __future__ import annotations

import math

from numtensor.base import dtypes
from numtensor.base.layout import Layout, broadcast_shapes
from numtensor.core.dispatch import apply2, apply3
from numtensor.core.tensor import Tensor
from numtensor.history.mutation import write
from numtensor.operations.arguments.scalars import as_number, as_scalar, require_that
from numtensor.operations.arguments.tensors import require_floats
from numtensor.operations.declaring.declaration import op
from numtensor.operations.random import Generator, draw, exponentials
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import result_dtype
from numtensor.primitives.indexing import require
from numtensor.primitives.samplers import BINOMIAL_DRAW, LOG_GAMMA_DRAW, POISSON_DRAW, VON_MISES_DRAW
from numtensor.primitives.views import detach


def _in_float64(layout: Layout) -> Layout:
    return layout.resized(layout.shape, dtypes.float64)


def _uniforms(like: Layout, generator: Generator | None) -> Tensor:
    return draw("uniform", _in_float64(like), generator)


def log_of_gamma_samples(shapes: Tensor, generator: Generator | None = None) -> Tensor:
    """The logarithms of `standard_gamma`, in float64. They are exact also where the samples would underflow."""
    wide = cast(require_floats(shapes), dtypes.float64)
    require(wide >= 0, "the shapes of gamma distributions must not be negative or NaN")
    return apply2(LOG_GAMMA_DRAW, wide, _uniforms(shapes._layout, generator))


def dirichlet_samples(input: Tensor, generator: Generator | None = None) -> Tensor:
    """For the concentrations along the last dim. No element is 0 or 1, where the density may be infinite."""
    limits = dtypes.finfo(require_floats(input)._layout.dtype)
    shares = log_of_gamma_samples(input, generator).softmax(-1)
    return cast(shares, input._layout.dtype).clamp(limits.tiny, 1 - limits.eps)


def von_mises_samples(concentrations: Tensor) -> Tensor:
    """Angles about 0, in float64. They have no derivative."""
    return apply2(VON_MISES_DRAW, cast(detach(concentrations), dtypes.float64), _uniforms(concentrations._layout, None))


@op("numtensor")
def standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Samples of the gamma distributions with the shapes `input` and rate 1. PyTorch calls it `_standard_gamma`.

    A sample has derivatives of any order by its shape: those that keep its quantile fixed. It is never below the
    dtype's smallest normal number, so its logarithm is finite.

    >>> import numtensor as torch
    >>> shape = torch.tensor(3.0, requires_grad=True)
    >>> torch.standard_gamma(shape.expand(100_000), torch.Generator()).mean().backward()
    >>> print(f"{shape.grad:.1f}")  # the mean is the shape
    1.0
    """
    samples = log_of_gamma_samples(input, generator).exp()
    element = input._layout.dtype
    return cast(samples.clamp_min(dtypes.finfo(element).tiny), element)


@op("numtensor")
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Samples of the Poisson distributions with the means `input`, in its dtype. They have no derivative."""
    means = cast(detach(require_floats(input)), dtypes.float64)
    require(means >= 0, "poisson: the rates must not be negative or NaN")
    return cast(apply2(POISSON_DRAW, means, _uniforms(input._layout, generator)), input._layout.dtype)


@op("numtensor")
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The numbers of successes in `count` trials of probability `prob`, as floats. They have no derivative."""
    layouts = [count._layout, require_floats(prob)._layout]
    element = result_dtype(layouts)
    if element.is_complex:
        raise RuntimeError("count must be real, and is complex")
    trials, chances = (cast(detach(each), dtypes.float64) for each in (count, prob))
    is_count = (trials >= 0) & (trials < math.inf) & (trials == trials.floor())
    require(is_count, "binomial: each count must be a whole number that is not negative")
    require((chances >= 0) & (chances <= 1), "binomial: probabilities must lie in [0, 1]")
    on_device = min(layouts, key=lambda each: each.is_on_cpu)  # a 0-d tensor on the CPU may stand beside the GPU's
    seeds = _uniforms(on_device.resized(broadcast_shapes("binomial", [each.shape for each in layouts])), generator)
    return cast(apply3(BINOMIAL_DRAW, trials, chances, seeds), element)


@op("Tensor")
def cauchy_(self: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples from the Cauchy distribution whose quartiles are `median - sigma` and `median + sigma`."""
    wide = require_floats(self).new_empty((), dtype=dtypes.float64)
    middle, scale = as_scalar("median", median, wide), as_scalar("sigma", sigma, wide)
    require_that(scale > 0, "sigma", scale, "must be positive", RuntimeError)
    angles = (_uniforms(self._layout, generator) - 0.5) * math.pi
    write("cauchy_", self, cast(angles.tan() * scale + middle, self._layout.dtype))
    return self


@op("Tensor")
def log_normal_(self: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples whose logarithms are normal, with this mean and standard deviation."""
    wide = require_floats(self).new_empty((), dtype=dtypes.float64)
    middle, scale = as_scalar("mean", mean, wide), as_scalar("std", std, wide)
    require_that(scale > 0, "std", scale, "must be positive", RuntimeError)
    logarithms = draw("normal", _in_float64(self._layout), generator) * scale + middle
    write("log_normal_", self, cast(logarithms.exp(), self._layout.dtype))
    return self


@op("Tensor")
def geometric_(self: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the numbers of trials of probability `p` up to the first success, which counts too.

    A sample that an integer dtype cannot hold raises.
    """
    element = self._layout.dtype
    if not (element.is_integer or element.is_real_float):
        raise RuntimeError(f"takes integers or floats, not {element.name}")
    chance = as_number("p", p)
    require_that(0 < chance <= 1, "p", chance, "must lie in (0, 1]", RuntimeError)
    rate = -math.log1p(-chance) if chance < 1 else math.inf
    trials = (exponentials(_in_float64(self._layout), generator) / rate).floor() + 1
    if element.is_integer:
        too_many = float(dtypes.limits(element)[1] + 1)
        require(trials < too_many, f"geometric_: a sample does not fit {element.name}; use a wider dtype")
    write("geometric_", self, cast(trials, element))
    return self
