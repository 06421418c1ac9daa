"""Notes what the GPU is asked to do, in place of doing it. No kernel is compiled, and tensors get no values."""

from contextlib import contextmanager
from unittest import mock

from numtensor.core.primitive import forget_plans
from numtensor.history.masks import sparse
from numtensor.history.writes import in_memory
from numtensor.kernels.cuda.runtime import blas, cufft, program
from numtensor.kernels.cuda.runtime.graph import CudaGraph
from numtensor.primitives import affine_norm, pooling, scatter_into, whole_norm, writes
from numtensor.primitives.symbolic import joint

_WITH_PLANS_OF_THEIR_OWN = affine_norm, in_memory, joint, pooling, scatter_into, sparse, whole_norm, writes


def _forget_all_plans():
    forget_plans()
    for module in _WITH_PLANS_OF_THEIR_OWN:
        for value in vars(module).values():
            if hasattr(value, "cache_clear") and value.__module__ == module.__name__:
                value.cache_clear()


@contextmanager
def dry_run():
    """Gives a list of the kernels' names, with "cuBLAS", "cuFFT" and "graph" for those calls."""
    work, launcher, routine = [], program._launcher, blas._routine

    def noting(name):
        return lambda *_: work.append(name)

    def dry_launcher(*kernel):
        def launch(*words):  # a plan that outlives the block must work
            return work.append(kernel[0]) if program._launcher is dry_launcher else launcher(*kernel)(*words)

        return launch

    def dry_routine(driver, element, result, for_capture):
        return routine(driver, element, result, True) if for_capture else noting("cuBLAS")

    _forget_all_plans()
    try:
        with (
            mock.patch.object(program, "_launcher", dry_launcher),
            mock.patch.object(blas, "_routine", dry_routine),
            mock.patch.object(cufft, "execute", noting("cuFFT")),
            mock.patch.object(CudaGraph, "launch", noting("graph")),
        ):
            yield work
    finally:
        _forget_all_plans()
