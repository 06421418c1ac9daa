"""A chain of launches as a CUDA graph. It is built node by node, because the legacy stream cannot be captured."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.kernels.cuda.abi import THREADS
from numtensor.kernels.cuda.driver import LEGACY_STREAM, Driver
from numtensor.kernels.cuda.recording import Launch


def _destroy(driver: Driver, function: Callable[..., Any], handle: Any) -> None:
    with contextlib.suppress(RuntimeError):  # in a forked child, or after a fault, there is nothing left to free
        driver.call(function, handle)


class Graph:
    """It serves one thread at a time. The driver lets a launch that is in flight outlive it."""

    def __init__(self, driver: Driver, launches: Sequence[Launch]) -> None:
        self.driver, self.launches, api = driver, list(launches), driver.api
        graph = self._owned(driver.call(api.cuGraphCreate, 0), api.cuGraphDestroy)  # updates name its nodes
        self.nodes: list[Any] = []
        for launch in launches:
            before = self.nodes[-1:]
            self.nodes.append(driver.call(api.cuGraphAddKernelNode, graph, before, len(before), self._node(launch)))
        self.executable = self._owned(driver.call(api.cuGraphInstantiate, graph, 0), api.cuGraphExecDestroy)

    def _owned(self, handle: Any, destroy: Callable[..., Any]) -> Any:
        weakref.finalize(self, _destroy, self.driver, destroy, handle).atexit = False
        return handle

    def _node(self, launch: Launch) -> Any:
        """Valid until this thread packs other words. The driver copies them."""
        node = self.driver.api.CUDA_KERNEL_NODE_PARAMS()
        node.func, _ = self.driver.function(launch.kernel[0], launch.kernel[1:])
        node.gridDimX, node.gridDimY, node.gridDimZ = launch.blocks, 1, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = THREADS, 1, 1
        node.kernelParams = self.driver.parameters.packed(launch.words)
        return node

    def replace(self, place: int, launch: Launch) -> None:
        """Launches of the graph that were made before are not affected."""
        if launch != self.launches[place]:
            update = self.driver.api.cuGraphExecKernelNodeSetParams
            self.driver.call(update, self.executable, self.nodes[place], self._node(launch))
            self.launches[place] = launch

    def launch(self) -> None:
        self.driver.call(self.driver.api.cuGraphLaunch, self.executable, self.driver.api.CUstream(LEGACY_STREAM))
