"""Spares the copy that `pad` makes for a convolution, or that `cat` makes for `pad`."""

from __future__ import annotations

import itertools

from numtensor.compilation.program import LoweredOp, Ref
from numtensor.compilation.rewriting import Uses, is_a, planned_op
from numtensor.kernels.planning.windows import IMAGE, RESPONSE, WEIGHT, Windows
from numtensor.primitives.convolution import CONVOLUTIONS
from numtensor.primitives.shape import CAT, PAD, UNPAD

MIN_PIECE_BYTES = 1 << 17  # that a kernel of its own pads, on average


def _border_of_zeros(op: LoweredOp) -> list[int] | None:
    """The widths before each spatial dim, if the op only adds zeros round images, or only crops such a border."""
    assert op.plan is not None
    widths, mode = op.plan.params
    is_zero = mode == "constant" and repr(op.args[1]) in ("0", "0.0")  # which -0.0 is not
    pads_samples_or_channels = any(map(any, widths[:2]))
    if not is_zero or pads_samples_or_channels or min(map(min, widths), default=-1) < 0:
        return None
    return [before for before, _ in widths[2:]] if op.args[0].layout.numel and op.out.layout.numel else None


def _within(windows: Windows, image: Ref, border: list[int]) -> Windows:
    """The same windows over an image without its border."""
    padding = tuple(old + more for old, more in zip(windows.padding, border))
    return windows._replace(image=image.layout.shape[2:], padding=padding)


def _convolution_without_pad(op: LoweredOp, uses: Uses) -> list[LoweredOp] | None:
    """A convolution adds a border of zeros by itself."""
    assert op.plan is not None
    pad = uses.maker(op.args[0])
    if pad is None or not is_a(pad, PAD) or pad.out != op.args[0] or (border := _border_of_zeros(pad)) is None:
        return None
    image, (windows, groups) = pad.args[0], op.plan.params
    if not uses.stay_the_same([image], pad, op):
        return None
    return [planned_op(op.plan.primitive, op.out, [image, op.args[1]], (_within(windows, image, border), groups))]


def _gradient_without_border(unpad: LoweredOp, uses: Uses) -> list[LoweredOp] | None:
    conv = uses.maker(unpad.args[0])
    if conv is None or conv.plan is None or not is_a(conv, CONVOLUTIONS[IMAGE]) or conv.out != unpad.args[0]:
        return None
    border, (windows, groups) = _border_of_zeros(unpad), conv.plan.params
    if border is None or not uses.is_only_for(conv.out, unpad) or not uses.stay_the_same(conv.args, conv, unpad):
        return None
    return [planned_op(conv.plan.primitive, unpad.out, conv.args, (_within(windows, unpad.out, border), groups))]


def _parts_padded(pad: LoweredOp, uses: Uses) -> list[LoweredOp] | None:
    """Each part of a `cat` goes straight to its place, in a piece for each index of the dims before the joined one."""
    cat = uses.maker(pad.args[0])
    if cat is None or cat.plan is None or pad.plan is None or not is_a(cat, CAT) or cat.out != pad.args[0]:
        return None
    dim, (widths, mode), out = cat.plan.params, pad.plan.params, pad.out
    indices = list(map(range, out.layout.shape[:dim]))
    pieces = len(cat.args) * out.layout.resized(out.layout.shape[:dim]).numel
    if any(map(any, widths[: dim + 1])) or out.layout.nbytes < pieces * MIN_PIECE_BYTES:
        return None
    if not uses.is_only_for(cat.out, pad) or not uses.stay_the_same(cat.args, cat, pad):
        return None
    ops = []
    start = out.offset
    for index, part in itertools.product(itertools.product(*indices), cat.args):
        layout = part.layout.restrided(part.layout.shape[dim:], part.layout.strides[dim:])
        skipped = sum(at * stride for at, stride in zip(index, part.layout.strides)) * layout.dtype.itemsize
        source = Ref(part.buffer, layout, part.offset + skipped)
        ops.append(planned_op(PAD, out._replace(offset=start), [source, pad.args[1]], (widths[dim:], mode)))
        start += ops[-1].out.layout.nbytes
    out.buffer.is_written = True
    return ops


def _rewritten(op: LoweredOp, uses: Uses) -> list[LoweredOp] | None:
    if is_a(op, CONVOLUTIONS[RESPONSE]) or is_a(op, CONVOLUTIONS[WEIGHT]):
        return _convolution_without_pad(op, uses)
    if is_a(op, UNPAD):
        return _gradient_without_border(op, uses)
    return _parts_padded(op, uses) if is_a(op, PAD) and _border_of_zeros(op) is None else None


def with_pads_folded(uses: Uses) -> list[LoweredOp]:
    """It leaves dead ops, and may change the order of a convolution's sums."""
    return [each for op in uses.ops for each in _rewritten(op, uses) or [op]]
