"""Plans for copies between the host and the GPU."""

from __future__ import annotations

from numtensor.base.layout import Layout, strided
from numtensor.kernels import cpu
from numtensor.kernels.backend import Run
from numtensor.kernels.cuda import copy
from numtensor.kernels.cuda.runtime import faults, memory
from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.kernels.cuda.runtime.program import nothing


def layout_on(layout: Layout, device: str) -> Layout:
    """The dense layout on `device` that keeps the order of the dims in memory."""
    return strided(layout.shape, layout.dense().strides, layout.dtype, device)


def transfer(out: Layout, source: Layout) -> Run:
    """run(out, source), where `out` is what `layout_on` gives for `source` and the other device."""
    uploads = out.device == "cuda"
    move = gpu().upload if uploads else faults.download
    if not out.numel:
        return nothing
    if source.is_dense:
        return lambda target, address: move(target, address, out.nbytes)
    pack = (cpu.BACKEND.copy.copy if uploads else copy.copy)(source.dense(), source)

    def run(target: int, address: int) -> None:
        scratch = cpu.BACKEND.memory.allocate(out.nbytes) if uploads else memory.allocate(out.nbytes)
        pack(scratch.address, address)
        move(target, scratch.address, out.nbytes)

    return run
