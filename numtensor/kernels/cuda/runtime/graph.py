"""A chain of launches as a CUDA graph. It is built node by node, because the legacy stream cannot be captured."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from numtensor.base.interrupts import QuietFinaliser, uninterrupted
from numtensor.kernels.cuda.runtime.abi import THREADS
from numtensor.kernels.cuda.runtime.driver import LEGACY_STREAM, Driver
from numtensor.kernels.cuda.runtime.recording import Launch, LibraryCall

_retired: list[tuple[Driver, Callable[..., Any], Any]] = []  # graphs that nothing refers to, and what destroys each


def destroy_retired() -> None:
    """Each new graph does this. At the moment when a graph is dropped, Python code would swallow Ctrl-C."""
    while True:
        try:
            driver, destroy, handle = _retired.pop()
        except IndexError:  # a test beforehand would not do, since another thread may be quicker
            return
        driver.within_context(destroy, handle)


def _owned(owner: Any, driver: Driver, handle: Any, destroy: Callable[..., Any]) -> Any:
    vars(owner).setdefault("finalisers", []).append(QuietFinaliser(partial(_retired.append, (driver, destroy, handle))))
    destroy_retired()
    return handle


class KernelNode:
    """A launch as the driver takes it."""

    def __init__(self, driver: Driver, launch: Launch) -> None:
        self.driver = driver
        self.words = (ctypes.c_int64 * len(launch.words))(*launch.words)
        start = ctypes.addressof(self.words)
        self.pointers = (ctypes.c_void_p * len(launch.words))(*range(start, start + 8 * len(launch.words), 8))
        self.parameters = parameters = driver.api.CUDA_KERNEL_NODE_PARAMS()
        parameters.func, _ = driver.function(launch.kernel[0], launch.kernel[1:])
        parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ = launch.blocks, 1, 1
        parameters.blockDimX, parameters.blockDimY, parameters.blockDimZ = THREADS, 1, 1
        parameters.kernelParams = ctypes.addressof(self.pointers)

    def add_to(self, graph: Any, before: list[Any]) -> Any:
        return self.driver.call(self.driver.api.cuGraphAddKernelNode, graph, before, len(before), self.parameters)

    def put_at(self, executable: Any, place: Any) -> bool:
        self.driver.call(self.driver.api.cuGraphExecKernelNodeSetParams, executable, place, self.parameters)
        return True


class CapturedNode:
    """What a call of cuBLAS launches, as a graph of its own."""

    def __init__(self, driver: Driver, call: LibraryCall) -> None:
        self.driver, self.call = driver, call

    @cached_property
    def graph(self) -> Any:
        with self.driver.capturing:
            return _owned(self, self.driver, uninterrupted(self._capture), self.driver.api.cuGraphDestroy)

    def _capture(self) -> Any:
        driver, api = self.driver, self.driver.api
        driver.call(
            api.cuStreamBeginCapture, driver.capture_stream, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        )
        try:
            self.call.function(*self.call.words)
        finally:
            graph = driver.call(api.cuStreamEndCapture, driver.capture_stream)
        return graph

    def add_to(self, graph: Any, before: list[Any]) -> Any:
        return self.driver.call(self.driver.api.cuGraphAddChildGraphNode, graph, before, len(before), self.graph)

    def put_at(self, executable: Any, place: Any) -> bool:
        """For other addresses cuBLAS may choose other kernels, and the driver then refuses the update."""
        api = self.driver.api
        (status,) = self.driver.within_context(api.cuGraphExecChildGraphNodeSetParams, executable, place, self.graph)
        return bool(status == api.CUresult.CUDA_SUCCESS)


Node = KernelNode | CapturedNode


def node(driver: Driver, launch: Launch | LibraryCall) -> Node:
    return KernelNode(driver, launch) if isinstance(launch, Launch) else CapturedNode(driver, launch)


class CudaGraph:
    """It serves one thread at a time. The driver lets a launch that is in flight outlive it."""

    def __init__(self, driver: Driver, nodes: Sequence[Node]) -> None:
        self.driver = driver
        api = driver.api
        graph = _owned(self, driver, driver.call(api.cuGraphCreate, 0), api.cuGraphDestroy)  # updates name its nodes
        self.places: list[Any] = []
        for each in nodes:
            self.places.append(each.add_to(graph, self.places[-1:]))
        self.executable = _owned(self, driver, driver.call(api.cuGraphInstantiate, graph, 0), api.cuGraphExecDestroy)

    def replace(self, position: int, new: Node) -> bool:
        """Whether the graph could take the new node. Launches of the graph that were made before are not affected."""
        return new.put_at(self.executable, self.places[position])

    def launch(self) -> None:
        self.driver.call(self.driver.api.cuGraphLaunch, self.executable, self.driver.api.CUstream(LEGACY_STREAM))
