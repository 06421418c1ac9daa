"""pad, in its five modes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from numtensor.base import dtypes
from numtensor.base.layout import Ints
from numtensor.core.dispatch import apply2
from numtensor.core.tensor import Operand, Tensor
from numtensor.kernels.planning.padding import MODES, Widths
from numtensor.operations.arguments.dims import as_ints
from numtensor.operations.declaring.declaration import op
from numtensor.operations.logic import fill_value
from numtensor.primitives.pointwise import where
from numtensor.primitives.shape import PAD
from numtensor.primitives.views import constant

DIMS_PER_PASS = 4  # a pass has up to 3 ** dims pieces


@lru_cache(maxsize=1024)
def _passes(pad: Ints, ndim: int, mode: str) -> list[tuple[Widths, str]]:
    if mode not in MODES:
        raise NotImplementedError(f"mode must be one of {', '.join(map(repr, MODES))}, not {mode!r}")
    if len(pad) % 2 or len(pad) > 2 * ndim:
        raise RuntimeError(f"widths {list(pad)} must be a (before, after) pair for each of at most {ndim} last dims")
    widths = ((0, 0),) * (ndim - len(pad) // 2) + tuple(zip(pad[-2::-2], pad[::-2]))
    if mode == "constant":
        return [(widths, mode)]
    passes = []
    if mode == "circular" and min(pad, default=0) < 0:
        passes.append((tuple((min(a, 0), min(b, 0)) for a, b in widths), "constant"))
        widths = tuple((max(a, 0), max(b, 0)) for a, b in widths)
    moving = [dim for dim, pair in enumerate(widths) if pair != (0, 0)]
    for start in range(0, len(moving) or 1, DIMS_PER_PASS):
        chosen = moving[start : start + DIMS_PER_PASS]
        passes.append((tuple(pair if dim in chosen else (0, 0) for dim, pair in enumerate(widths)), mode))
    return passes


@op("numtensor", "nn.functional")
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Operand | None = None) -> Tensor:
    """`input` with padding added. `pad` holds the widths before and after each dim, starting from the last dim.

    The modes are "constant" (filled with `value`), "reflect", "symmetric" (which repeats the edge), "replicate" and
    "circular". A width may exceed the size, as in `numpy.pad`. A negative width crops: "circular" crops first
    and wraps what is left, and the other modes pad first.

    >>> import numtensor as torch
    >>> torch.pad(torch.tensor([1, 2, 3]), (4, 1), mode="reflect")
    tensor([1, 2, 3, 2, 1, 2, 3, 2])
    """
    passes = _passes(as_ints("each width", pad), input._layout.ndim, mode)
    if value is None and len(passes) == 1:
        return apply2(PAD, input, 0, passes[0])
    fill = 0 if value is None else fill_value(value, input)
    if mode != "constant" and (isinstance(fill, Tensor) or fill):
        raise RuntimeError(f"mode {mode!r} takes no value; leave it out, or use mode 'constant'")
    if isinstance(fill, Tensor):
        inside = apply2(PAD, constant(True, input._layout.dense(dtypes.bool)), 0, passes[0])
        return where(inside, apply2(PAD, input, 0, passes[0]), fill)
    for params in passes:
        input = apply2(PAD, input, fill, params)
    return input


_pad = pad  # under a name that the argument below does not hide


@op("numtensor")
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Operand = 0) -> Tensor:
    """`pad` in the mode "constant"."""
    return _pad(input, pad, "constant", value)
