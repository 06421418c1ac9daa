"""Standardisation, the core of batch, instance, group and layer norm."""

from __future__ import annotations

from numtensor.core.dispatch import apply1
from numtensor.core.tensor import Tensor
from numtensor.layout import Ints
from numtensor.primitives.pointwise import RSQRT, SQUARE
from numtensor.primitives.reductions import MEAN
from numtensor.primitives.views import reshape


def standardize(x: Tensor, sets: Ints, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """With `x` seen in the shape `sets` = (outer, count, inner): each of `count` sets with mean 0 and variance 1.

    Also their means and variances.
    """
    values, over = reshape(x, sets), ((0, 2), True)
    mean = apply1(MEAN, values, over)
    centred = values - mean
    var = apply1(MEAN, apply1(SQUARE, centred), over)
    out = reshape(centred * apply1(RSQRT, var + eps), x._layout.shape)
    return out, reshape(mean, sets[1:2]), reshape(var, sets[1:2])
