"""Dropout. Under vmap it needs `randomness=`, like every random op."""

from __future__ import annotations

import math
from typing import Any

from numtensor.base.layout import Ints
from numtensor.core.tensor import Tensor
from numtensor.nn.functional.activations import SELU_ALPHA, SELU_SCALE
from numtensor.operations.arguments.scalars import as_number
from numtensor.operations.arguments.tensors import require_floats, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.random import rand
from numtensor.primitives.composite import composite
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import Algebra
from numtensor.primitives.pointwise import where


def check_probability(p: float) -> float:
    """No derivative by `p` is given: that of one draw is far from that of the mean, since the mask has none."""
    p = as_number("p", p)
    if not 0 <= p <= 1:
        raise ValueError(f"the probability of dropping must lie in [0, 1], not {p}")
    return p


@composite
def _factors(f: Algebra, draws: Any, p: Any, scale: Any) -> Any:
    return f.where(draws >= p, scale, 0)


def _dropped(x: Tensor, shape: Ints, p: float, training: bool, inplace: bool) -> Tensor:
    p = check_probability(p)
    if not p or not training:
        return x
    dtype = require_floats(x)._layout.dtype
    draws = rand(shape, dtype=dtype.compute, device=x._layout.device)
    scale = 1 / (1 - p) if p < 1 else 0
    if dtype.is_half:  # rounded to 16 bits, the scale would bias the mean
        kept = cast(draws >= p, dtype)
        return x.mul_(kept).mul_(scale) if inplace else x * kept * scale
    factors = _factors(draws, p, scale)
    return x.mul_(factors) if inplace else x * factors


@op("nn.functional")
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and divide the others by 1 - p."""
    return _dropped(input, input._layout.shape, p, training, inplace)


def _channels(x: Tensor, spatial: int) -> Ints:
    return require_rank("input", x, spatial + 1, spatial + 2)._layout.shape[:-spatial] + (1,) * spatial


@op("nn.functional")
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, L) or (C, L)."""
    return _dropped(input, _channels(input, 1), p, training, inplace)


@op("nn.functional")
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, H, W). As in PyTorch, any other rank also counts as (N, C, ...)."""
    shape = require_rank("input", input, 2)._layout.shape
    return _dropped(input, shape[:2] + (1,) * (len(shape) - 2), p, training, inplace)


@op("nn.functional")
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    return _dropped(input, _channels(input, 3), p, training, inplace)


def _saturated(x: Tensor, shape: Ints, p: float, training: bool, inplace: bool) -> Tensor:
    p = check_probability(p)
    if not p or not training:
        return x
    kept = rand(shape, dtype=require_floats(x)._layout.dtype, device=x._layout.device) >= p
    floor = -SELU_ALPHA * SELU_SCALE
    scale = 1 / math.sqrt((1 - p) * (1 + p * floor**2)) if p < 1 else 0.0
    result = (where(kept, x, floor) - p * floor) * scale
    return x.copy_(result) if inplace else result


@op("nn.functional", widens=True)
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout for `selu` networks. It sets elements to the floor of `selu`, and restores mean 0 and variance 1."""
    return _saturated(input, input._layout.shape, p, training, inplace)


@op("nn.functional", widens=True)
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels of (N, C, ...)."""
    shape = require_rank("input", input, 2 if training else 0)._layout.shape
    return _saturated(input, shape[:2] + (1,) * (len(shape) - 2), p, training, inplace)
