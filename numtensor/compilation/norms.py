"""Writes a norm over images as pointwise ops and sums, which then fuse with the activation and the residual after it.

    u = normalize(x, moments, w, b)        z = silu((x - mean) * scale * w + b)       one kernel
    z = silu(u)                   becomes
    h = silu_backward(g, u)                h, and the sums of h and of h * y          one kernel, which computes u again
    ... = normalize_backward(h, x, ...)    (h * w - level - y * slope) * scale        one kernel, in the place of h

Here y is the standardised x. Each element goes through the steps of the norm's own kernel.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from numtensor.base import dtypes
from numtensor.compilation.fusion import MAX_TOTALS
from numtensor.compilation.program import LoweredOp, Ref
from numtensor.compilation.rewriting import NewOps, Uses, is_a, planned_op
from numtensor.kernels.planning.norms import Norm
from numtensor.kernels.scalar.deferred import HOMES
from numtensor.primitives.affine_norm import CHANNEL_SUMS, NORMALIZE, NORMALIZE_BACKWARD
from numtensor.primitives.reductions import SUM
from numtensor.primitives.shape import CAT

MIN_BYTES = 1 << 18  # below that, the kernels for each channel's numbers cost more than the passes that are saved
MIN_IMAGE = 128  # elements; fused kernels take shorter rows through copies
HOMES["muladd"] = "numtensor.kernels.scalar.instructions"  # it rounds as the norm's kernel does; no op is made of it


class _Standardizer(NamedTuple):
    """y = (x * 0.5 + offset) * doubled, by halves, since the difference may overflow. Each is by sample and channel."""

    offset: Ref
    doubled: Ref
    scale: Ref


def _by_member(ref: Ref, norm: Norm) -> Ref:
    """A value for each channel, and maybe for each sample, as (samples, groups, members)."""
    samples = ref.layout.numel // (norm.groups * norm.members)
    return ref._replace(layout=ref.layout.resized((samples, norm.groups, norm.members)))


def _over_images(ref: Ref, x: Ref) -> Ref:
    """The same, ready to broadcast over x."""
    _, channels, *image = x.layout.shape
    return ref._replace(layout=ref.layout.resized((ref.layout.numel // channels, channels, *[1] * len(image))))


def _suits(op: LoweredOp) -> bool:
    assert op.plan is not None
    norm, layout = op.plan.params, op.args[0].layout
    channels = norm.groups * norm.members
    if layout.dtype is not dtypes.float32 or layout.nbytes < MIN_BYTES or norm.image < MIN_IMAGE or not norm.centres:
        return False
    if layout.shape[:2] != (norm.samples, channels) or channels * (norm.pools_samples or norm.samples) > MAX_TOTALS:
        return False
    images = op.reads[: 1 if op.plan.primitive is NORMALIZE else 2]
    return all(ref.layout.is_contiguous for ref in op.reads) and all(ref.layout.shape == layout.shape for ref in images)


def _fuses_with(op: LoweredOp | None, ref: Ref) -> bool:
    """Whether the op is pointwise, and walks this tensor as it lies."""
    if op is None or op.plan is not None or not op.vectorises:
        return False
    views = [each for each in (op.out, *op.reads) if each.buffer is ref.buffer]
    return op.out.layout.is_contiguous and op.out.layout.shape == ref.layout.shape and set(views) == {ref}


class _Rewriter:
    def __init__(self, uses: Uses) -> None:
        self._uses = uses
        self._new = NewOps("n")
        self._standardizers: dict[tuple[Ref, float, Norm], _Standardizer] = {}
        self._sums: dict[tuple[object, ...], tuple[Ref, Ref]] = {}
        self._repeated: dict[LoweredOp, LoweredOp] = {}  # for an op, the norm that it computes again

    def rewritten(self) -> list[LoweredOp]:
        uses = self._uses
        for op in uses.ops:
            if is_a(op, NORMALIZE) and _suits(op) and self._has_pointwise_reader(op):
                self._normalize(op, op.out)
                self._repeated |= dict.fromkeys(self._readers_that_repeat(op), op)
            elif is_a(op, CHANNEL_SUMS) and self._follows_pointwise_op(op):
                self._channel_sums(op)
            elif is_a(op, NORMALIZE_BACKWARD) and self._follows_pointwise_op(op):
                self._backward(op)
            elif norm := self._repeated.get(op):
                again = self._normalize(norm, self._new.fresh(norm.out.layout))
                self._new.ops.append(replace(op, args=[again if arg == norm.out else arg for arg in op.args]))
            else:
                self._new.ops.append(op)
        return self._new.ops

    def _has_pointwise_reader(self, op: LoweredOp) -> bool:
        return any(_fuses_with(reader, op.out) for reader in self._uses.readers[op.out.buffer][:1])

    def _follows_pointwise_op(self, op: LoweredOp) -> bool:
        return _suits(op) and _fuses_with(self._uses.last_writer(op.args[0], op), op.args[0])

    def _readers_that_repeat(self, op: LoweredOp) -> list[LoweredOp]:
        """Its later readers, if all can compute it again from an x that is kept anyway. Then it is never stored."""
        uses = self._uses
        _, *later = uses.readers[op.out.buffer]
        if not later or op.out.buffer in uses.needed or uses.maker(op.out) is not op:
            return []
        is_kept = uses.places[uses.readers[op.args[0].buffer][-1]] > uses.places[later[-1]]
        can_repeat = all(_fuses_with(each, op.out) and uses.stay_the_same(op.args, op, each) for each in later)
        return later if is_kept and can_repeat else []

    def _standardizer(self, moments: Ref, eps: float, norm: Norm) -> _Standardizer:
        key = moments, eps, norm
        if key not in self._standardizers or moments.buffer.alias_group.is_written:
            step = self._new.pointwise
            narrow = moments.layout.resized((1 if norm.pools_samples else norm.samples, norm.groups, norm.members))
            wide = narrow.resized(narrow.shape, dtypes.float64)
            mean = moments._replace(layout=narrow.restrided(narrow.shape, (2 * norm.groups, 2, 0)))
            deviation = step("cast", wide, mean._replace(offset=mean.offset + narrow.dtype.itemsize))
            variance = step("add", wide, step("mul", wide, deviation, deviation), eps)
            scale = step("cast", narrow, step("rsqrt", wide, variance))
            offset, doubled = step("mul", narrow, mean, -0.5), step("add", narrow, scale, scale)
            self._standardizers[key] = _Standardizer(offset, doubled, scale)
        return self._standardizers[key]

    def _standardized(self, x: Ref, moments: Ref, eps: float, norm: Norm) -> Ref:
        """Each use gets ops of its own, since y costs less to compute than to store."""
        offset, doubled, _ = (_over_images(each, x) for each in self._standardizer(moments, eps, norm))
        return self._new.pointwise("mul", x.layout, self._new.pointwise("muladd", x.layout, x, 0.5, offset), doubled)

    def _normalize(self, op: LoweredOp, out: Ref) -> Ref:
        assert op.plan is not None
        x, moments, weight, bias, eps = op.args
        y = self._standardized(x, moments, eps, op.plan.params)
        return self._new.pointwise("muladd", out, y, _over_images(weight, x), _over_images(bias, x))

    def _image_sums(self, op: LoweredOp, eps: float) -> tuple[Ref, Ref]:
        """Of g and of g * y, for each channel, and unless the norm pools them for each sample."""
        assert op.plan is not None
        (g, x, moments), norm = op.args[:3], op.plan.params
        key = (eps, norm, *[(ref, self._uses.last_writer(ref, op)) for ref in (g, x, moments)])
        if key not in self._sums:
            params = (0,) * norm.pools_samples + tuple(range(2, x.layout.ndim)), True
            total = self._new.primitive(SUM, [g], params)
            products = self._new.pointwise("mul", x.layout, g, self._standardized(x, moments, eps, norm))
            self._sums[key] = total, self._new.primitive(SUM, [products], params)
        return self._sums[key]

    def _channel_sums(self, op: LoweredOp) -> None:
        rows = []
        for sums in self._image_sums(op, op.args[3]):
            matrix = sums._replace(layout=sums.layout.resized(sums.layout.shape[:2]))
            rows.append(self._new.primitive(SUM, [matrix], ((0,), True)) if matrix.layout.shape[0] > 1 else matrix)
        self._new.ops.append(planned_op(CAT, op.out, rows, 0))

    def _backward(self, op: LoweredOp) -> None:
        assert op.plan is not None
        (g, x, moments, weight, eps), norm = op.args[:5], op.plan.params
        step = self._new.pointwise
        _, outer, _, inner = norm.sets()
        parts = []  # of g * weight along the ones and along y, negated
        for sums in self._image_sums(op, eps):
            small = _by_member(sums, norm).layout
            weighted = step("mul", small, _by_member(sums, norm), _by_member(weight, norm))
            of_set = self._new.primitive(SUM, [weighted], ((2,), True)) if norm.members > 1 else weighted
            parts.append(_over_images(step("div", small, of_set, -float(outer * inner)), x))
        level, slope = parts
        centred = step("add", x.layout, step("mul", x.layout, g, _over_images(weight, x)), level)
        along = step("muladd", x.layout, self._standardized(x, moments, eps, norm), slope, centred)
        step("mul", op.out, along, _over_images(self._standardizer(moments, eps, norm).scale, x))


def with_pointwise_norms(uses: Uses) -> list[LoweredOp]:
    """For the CPU. It changes the order of sums."""
    return _Rewriter(uses).rewritten()
