"""The library's `Driver` over an imitation of CUDA's API, in which the simulator runs the nodes of a graph."""

import collections
import ctypes
import enum
import os
from types import SimpleNamespace

from numtensor.kernels.cuda import cache, program
from numtensor.kernels.cuda.abi import THREADS
from numtensor.kernels.cuda.driver import LEGACY_STREAM, Driver

Status = enum.IntEnum("Status", ["CUDA_SUCCESS", "CUDA_ERROR_INVALID_VALUE", "CUDA_ERROR_OUT_OF_MEMORY"], start=0)


def _copied(node):
    """A node's launch. Like the driver, this reads the words at once, through their pointers."""
    kernel, count = node.func
    assert (node.gridDimY, node.gridDimZ, node.blockDimX, node.blockDimY, node.blockDimZ) == (1, 1, THREADS, 1, 1)
    pointers = (ctypes.POINTER(ctypes.c_int64) * count).from_address(node.kernelParams)
    return kernel, node.gridDimX, [each[0] for each in pointers]


class Api:
    CUresult, CUstream, CUDA_KERNEL_NODE_PARAMS = Status, int, SimpleNamespace

    def __init__(self, simulator):
        self.cuMemcpyHtoD, self.cuMemcpyDtoH = simulator.upload, simulator.download

    def cuGraphDestroy(self, graph):
        graph.clear()

    def cuGraphExecDestroy(self, executable):
        executable.clear()

    def cuGraphCreate(self, flags):
        return []

    def cuGraphAddKernelNode(self, graph, dependencies, count, node):
        assert (dependencies, count) == (([len(graph) - 1], 1) if graph else ([], 0))
        graph.append(_copied(node))
        return len(graph) - 1

    def cuGraphInstantiate(self, graph, flags):
        return list(graph)

    def cuGraphExecKernelNodeSetParams(self, executable, place, node):
        executable[place] = _copied(node)

    def cuGraphLaunch(self, executable, stream):
        assert stream == LEGACY_STREAM
        for kernel, blocks, words in executable:
            program._launcher(*kernel)(blocks, *words)


class StandIn(Driver):
    def __init__(self, simulator):
        self.api, self._process = Api(simulator), os.getpid()
        for name in "kernel", "allocate", "lend", "free", "free_and_total", "upload_bytes", "synchronize", "_lock":
            setattr(self, name, getattr(simulator, name))
        self._counts = collections.defaultdict(int)

    def function(self, name, arguments):
        count = self._counts[name, arguments] or cache.body(name, arguments).__code__.co_argcount
        self._counts[name, arguments] = count
        return ((name, *arguments), count), count

    def within_context(self, function, *args):
        return Status.CUDA_SUCCESS, function(*args)
