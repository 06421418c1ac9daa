"""Work for a thread with 128 KiB of stack. test_small_stacks.py runs it in a process that it can afford to lose."""

import ctypes
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

STACK_BYTES = 128 << 10


def deepest_use():
    """The most bytes of its stack that this thread has ever used. A new stack is all zeros."""
    libc, attributes = ctypes.CDLL(None), (ctypes.c_int64 * 16)()
    libc.pthread_self.restype = ctypes.c_void_p
    lowest, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert not libc.pthread_getattr_np(ctypes.c_void_p(libc.pthread_self()), attributes)
    assert not libc.pthread_attr_getstack(attributes, ctypes.byref(lowest), ctypes.byref(size))
    assert size.value == STACK_BYTES
    return len(ctypes.string_at(lowest, size.value).lstrip(b"\0"))


def measure(work):
    """Prints the bytes of stack that `work` takes. numtensor's own threads get the small stack too."""
    threading.stack_size(STACK_BYTES)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()
        print(pool.submit(deepest_use).result())


def every_op(is_sampled=False):
    from tests.support.op_table import OPS, RANDOM_OPS, as_list

    for op in OPS + RANDOM_OPS:
        for case in op.cases("float32") if op.is_in_sample or not is_sampled else ():
            tensors = case.tensors()
            if op in OPS and op.is_differentiable:
                tensors = [each.requires_grad_(each.is_floating_point()).clone() for each in tensors]
            for result in as_list(case(*tensors)):
                if getattr(result, "requires_grad", False):
                    result.sum().real.backward(retain_graph=True)


def some_ops():
    every_op(is_sampled=True)


def large_ops():
    """Large tensors have kernels and paths of their own, in LAPACK too."""
    import numtensor as torch
    from numtensor.cli import warmup
    from numtensor.kernels.cpu.matrices.lapack import SMALL_SIDE

    torch.set_num_threads(3)
    for group in warmup.GROUPS.values():
        group()
    ones = torch.ones(600, 600)
    assert (ones.T @ ones.T).eq(600).all()
    assert torch.compile(lambda x: (x.T + x) * 2, fullgraph=True)(ones).eq(4).all()
    assert torch.randperm(100_000).sort().values.equal(torch.arange(100_000))
    for side, dtype in itertools.product((SMALL_SIDE, 600), (torch.float32, torch.float64)):
        twice = 2 * torch.eye(side, dtype=dtype)
        assert torch.linalg.inv(twice).equal(twice / 4)
        assert torch.linalg.cholesky(2 * twice).equal(twice)
        assert torch.linalg.slogdet(twice / 2).logabsdet.item() == 0
    for side, dtype in itertools.product((SMALL_SIDE, 100), (torch.float64, torch.complex128)):
        stack = torch.randn(3, side, side, dtype=dtype)  # shared among the workers, whose stacks are small too
        for decomposition in (torch.linalg.eig, torch.linalg.eigh, torch.linalg.svd, torch.linalg.qr):
            decomposition(stack)
    basis = torch.nn.init.orthogonal_(torch.empty(300, 300))
    assert (basis @ basis.T).allclose(torch.eye(300), atol=1e-4)


def first_compilations():
    import numba

    import numtensor as torch

    @numba.njit
    def squares(out, x):
        for i in range(len(x)):
            out[i] = x[i] * x[i]

    x = torch.ones(2) * 3
    assert torch.custom_op(squares, shape=lambda shape: shape)(x).tolist() == [9, 9]
