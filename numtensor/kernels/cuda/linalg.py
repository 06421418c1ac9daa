"""Dense linear algebra, which is computed on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base.layout import Layout
from numtensor.kernels import cpu
from numtensor.kernels.backend import Run
from numtensor.kernels.cuda.transfer import layout_on, transfer


def on_host(planner: Callable[..., Run], out: Layout, operands: Sequence[Layout]) -> Run:
    """Runs the CPU's `planner(out, *operands)` on copies."""
    result, *inputs = (layout_on(each, "cpu") for each in (out, *operands))
    downloads = [transfer(host, device) for host, device in zip(inputs, operands)]
    compute = planner(result, *inputs)
    upload = transfer(out, result)

    def run(target: int, *addresses: int) -> None:
        answer, *copies = (cpu.BACKEND.memory.allocate(each.nbytes) for each in (result, *inputs))
        for download, host, address in zip(downloads, copies, addresses):
            download(host.address, address)
        compute(answer.address, *(each.address for each in copies))
        upload(target, answer.address)

    return run


def linalg(name: str, out: Layout, operands: Sequence[Layout], options: tuple[Any, ...]) -> Run:
    return on_host(lambda result, *inputs: cpu.BACKEND.linalg.linalg(name, result, inputs, options), out, operands)
