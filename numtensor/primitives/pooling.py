"""Where the maximum of each window is. Max pooling is a gather at those places, which has all its derivatives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numtensor import dtypes
from numtensor.core.dispatch import apply1
from numtensor.core.primitive import Plan, Primitive, Run, Values, has_kernel
from numtensor.core.tensor import Tensor
from numtensor.kernels.windows import Windows
from numtensor.layout import Layout
from numtensor.primitives.convolution import patches
from numtensor.primitives.indexing import iota
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import AMAX, AMIN
from numtensor.primitives.views import detach, reshape


class WindowArgmax(Primitive):
    """(..., *image) to (..., *counts): the flat place in the image of each window's first maximum or NaN."""

    differentiable = False

    def layout(self, operands: Values, params: Windows) -> Layout:
        x, rank = operands[0], len(params.image)
        if x.shape[-rank:] != params.image:
            raise RuntimeError(f"{self.name}: {x} does not fit {params}")
        return x.resized(x.shape[:-rank] + params.counts, dtypes.int64)

    def kernel(self, backend: Any, out: Layout, operands: Values, params: Windows) -> Run:
        return backend.pooling.window_argmax(out, operands[0], params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply1(self, args[0], plan.params)


WINDOW_ARGMAX = WindowArgmax("window_argmax")


def composite_argmax(x: Tensor, windows: Windows) -> Tensor:
    layout, size = x._layout, math.prod(windows.image)
    taps = tuple(range(layout.ndim - len(windows.image), layout.ndim))
    values = patches(detach(x), windows, dtypes.limits(layout.dtype)[0])
    places = patches(reshape(iota(size, layout.device), windows.image), windows, size)
    hits = (values == apply1(AMAX, values, (taps, True))) | (values != values)
    return apply1(AMIN, where(hits, places, size), (taps, False))


def window_argmax(x: Tensor, windows: Windows) -> Tensor:
    """Every window must have a tap inside the image."""
    return apply1(WINDOW_ARGMAX, x, windows) if has_kernel("pooling", x) else composite_argmax(x, windows)
