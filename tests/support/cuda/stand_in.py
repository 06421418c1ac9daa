"""The library's `Driver` over an imitation of CUDA's API, in which the simulator runs the nodes of a graph."""

import collections
import ctypes
import enum
import os
import threading
from types import SimpleNamespace

import numpy as np

from numtensor.kernels.cuda.runtime import cache, program
from numtensor.kernels.cuda.runtime.abi import THREADS
from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.kernels.cuda.runtime.driver import LEGACY_STREAM, Driver

Product = collections.namedtuple("Product", "gemm words")
Status = enum.IntEnum("Status", ["CUDA_SUCCESS", "CUDA_ERROR_INVALID_VALUE", "CUDA_ERROR_OUT_OF_MEMORY"], start=0)


def reference_gemm(element, result):
    """cuBLAS's strided batched product as its manual defines it, with its limits on leading dimensions."""

    def matrix(address, flipped, rows, columns, leading):
        length, lines = (columns, rows) if flipped else (rows, columns)
        assert leading >= max(1, length)
        stored = np.empty((lines, length), element.numpy)
        for number, line in enumerate(stored):
            gpu().download(line.ctypes.data, address + number * leading * element.itemsize, line.nbytes)
        return (stored.T, stored, stored.conj())[flipped]

    def gemm(flip_a, flip_b, m, n, k, a, lda, a_stride, b, ldb, b_stride, c, ldc, c_stride, count):
        assert ldc >= m and result is element
        for i in range(0, count * element.itemsize, element.itemsize):
            product = matrix(a + i * a_stride, flip_a, m, k, lda) @ matrix(b + i * b_stride, flip_b, k, n, ldb)
            for number, column in enumerate(np.ascontiguousarray(product.T)):
                gpu().upload(c + i * c_stride + number * ldc * element.itemsize, column.ctypes.data, column.nbytes)

    return gemm


def routine(driver, element, result, for_capture):
    """In place of `blas._routine`."""
    gemm = reference_gemm(element, result)
    return (lambda *words: driver.api.captured.append(Product(gemm, words))) if for_capture else gemm


def _copied(node):
    """A node's launch. Like the driver, this reads the words at once, through their pointers."""
    kernel, count = node.func
    assert (node.gridDimY, node.gridDimZ, node.blockDimX, node.blockDimY, node.blockDimZ) == (1, 1, THREADS, 1, 1)
    pointers = (ctypes.POINTER(ctypes.c_int64) * count).from_address(node.kernelParams)
    return kernel, node.gridDimX, [each[0] for each in pointers]


class Api:
    CUresult, CUstream, CUDA_KERNEL_NODE_PARAMS = Status, int, SimpleNamespace
    CUstreamCaptureMode = SimpleNamespace(CU_STREAM_CAPTURE_MODE_RELAXED=2)
    captured = None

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

    def cuStreamBeginCapture(self, stream, mode):
        assert self.captured is None
        self.captured = []

    def cuStreamEndCapture(self, stream):
        graph, self.captured = self.captured, None
        return graph

    def cuGraphAddChildGraphNode(self, graph, dependencies, count, child):
        assert (dependencies, count) == (([len(graph) - 1], 1) if graph else ([], 0))
        graph += child
        return len(graph) - 1

    def cuGraphExecChildGraphNodeSetParams(self, executable, place, child):
        """It refuses where the alignment changes, as the driver does if cuBLAS then launches other kernels."""
        old, new = (bool((each.words[5] | each.words[8]) % 16) for each in (executable[place], *child))
        if old != new:
            return Status.CUDA_ERROR_INVALID_VALUE
        executable[place] = child[0]

    def cuGraphInstantiate(self, graph, flags):
        return list(graph)

    def cuGraphExecKernelNodeSetParams(self, executable, place, node):
        executable[place] = _copied(node)

    def cuGraphLaunch(self, executable, stream):
        assert stream == LEGACY_STREAM
        for node in executable:
            if isinstance(node, Product):
                node.gemm(*node.words)
            else:
                kernel, blocks, words = node
                program._launcher(*kernel)(blocks, *words)


class StandIn(Driver):
    capture_stream = 7
    capability = (9, 0)

    def __init__(self, simulator):
        self.api, self._process = Api(simulator), os.getpid()
        self.capturing = threading.RLock()
        for name in "kernel", "allocate", "lend", "free", "free_and_total", "upload_bytes", "synchronize":
            setattr(self, name, getattr(simulator, name))
        self._counts = collections.defaultdict(int)

    def function(self, name, arguments):
        count = self._counts[name, arguments] or cache.body(name, arguments).__code__.co_argcount
        self._counts[name, arguments] = count
        return ((name, *arguments), count), count

    def within_context(self, function, *args):
        result = function(*args)
        if isinstance(result, Status):
            return (result,)
        return (Status.CUDA_SUCCESS,) if result is None else (Status.CUDA_SUCCESS, result)
