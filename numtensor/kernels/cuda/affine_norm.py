"""Plans for norms together with their weights and biases."""

from __future__ import annotations

from collections.abc import Sequence

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cuda.runtime.program import bits
from numtensor.kernels.cuda.sets import Dim, Schedule, on_contiguous
from numtensor.kernels.planning.norms import Norm


def _by_set(norm: Norm) -> list[Dim]:
    """The norm's own sets, with the channel as the side offset."""
    return [
        Dim(norm.samples, within=norm.pools_samples),
        Dim(norm.groups, within=False, side=norm.members),
        Dim(norm.members, within=True, side=1),
        Dim(norm.image, within=True),
    ]


def _by_channel(norm: Norm) -> list[Dim]:
    """Channels as the sets, with the place of the moments as the side offset."""
    return [
        Dim(norm.samples, within=True, side=0 if norm.pools_samples else 2 * norm.groups),
        Dim(norm.groups, within=False, side=2),
        Dim(norm.members, within=False),
        Dim(norm.image, within=True),
    ]


def normalize(tensors: Sequence[Layout], norm: Norm) -> Run:
    """run(out, x, moments, weight, bias, eps)"""
    element = tensors[0].dtype
    launch = Schedule("normalization.normalize", element, _by_set(norm)).map_only()

    def run(out: int, x: int, moments: int, weight: int, bias: int, eps: float) -> None:
        launch(out, x, 0, moments, bits(eps, element), weight, bias)

    return on_contiguous(run, tensors)


def channel_sums(tensors: Sequence[Layout], norm: Norm) -> Run:
    """run(out, g, x, moments, eps) gives the gradients of the bias and of the weight."""
    element = tensors[0].dtype
    channels = norm.groups * norm.members
    launch = Schedule("normalization.channel_sums", element, _by_channel(norm)).totalled(maps=False)

    def run(out: int, g: int, x: int, moments: int, eps: float) -> None:
        launch(out, g, x, moments, bits(eps, element), channels)

    return on_contiguous(run, tensors)


def normalize_backward(tensors: Sequence[Layout], norm: Norm) -> Run:
    """run(out, g, x, moments, weight, eps[, channel sums]). Channel sums, where channels are the sets, save a pass."""
    element = tensors[0].dtype
    schedule = Schedule("normalization.backward", element, _by_set(norm))
    has_sums = len(tensors) == 5
    row_bytes = norm.groups * element.itemsize
    launch = schedule.map_only() if has_sums else schedule.totalled(maps=True)

    def run(out: int, g: int, x: int, moments: int, weight: int, eps: float, sums: int = 0) -> None:
        launch(out, g, x, moments, bits(eps, element), weight, sums, sums + row_bytes, int(not norm.centres))

    return on_contiguous(run, tensors[:4])
