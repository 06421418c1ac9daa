"""What only a real GPU can show: large sizes, cuBLAS, streams, and exchange with PyTorch and CuPy."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest

import numtensor as nt
from numtensor.kernels.cuda.runtime import blas
from numtensor.kernels.planning.padding import MODES
from numtensor.primitives.shape import UNPAD
from tests.support.cuda.comparing import ALL, FLOATS, same, whole, with_gradient

HUGE = 2**31 + 2**20
SLEEP = 300_000_000  # cycles, or about 0.15 s: a missed wait then reads old values


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(autouse=True)
def _emptied_cache():
    yield
    nt.cuda.empty_cache()


def test_more_elements_than_2_to_the_31():
    x = nt.ones(HUGE, dtype=nt.uint8, device="cuda")
    x[-3:] = nt.tensor([2, 3, 4], dtype=nt.uint8, device="cuda")
    assert x.sum().item() == HUGE + 6
    assert x.view(2, -1).sum(1).tolist() == [HUGE // 2, HUGE // 2 + 6]
    assert x.argmax().item() == HUGE - 1
    assert (x * 2)[-4:].tolist() == [2, 4, 6, 8]
    joined = nt.cat([x[-3:], x])
    assert (joined[:4].tolist(), joined[-4:].tolist(), joined.sum().item()) == ([2, 3, 4, 1], [1, 2, 3, 4], HUGE + 15)
    del joined
    padded = nt.pad(x, (1, 2), "reflect")
    assert (padded[-6:].tolist(), padded.sum().item()) == ([1, 2, 3, 4, 3, 2], HUGE + 12)


def test_the_backward_of_a_pad_of_more_elements_than_2_to_the_31():
    """It needs 9 GiB. The gradient that comes in is a broadcast 1."""
    shape = (HUGE // 1024, 1024)
    slope = nt.ones((), device="cuda").expand(shape[0] + 2, shape[1] + 2)
    x = UNPAD(slope, 0, params=(((1, 1), (1, 1)), "reflect"))
    assert x[-3:, -3:].tolist() == [[1, 2, 1], [2, 4, 2], [1, 2, 1]]
    assert x.sum().item() == np.float32(slope.numel())


@pytest.mark.parametrize("mode", MODES)
def test_pad_of_more_than_65535_rows(mode):
    same(with_gradient(lambda x: nt.pad(x, (2, 1, 1, 1), mode)), whole(70_001, 3, 11))


def test_cat_and_sum_of_more_than_65535_rows():
    def function(x):
        return nt.cat([x, x[:, :5]], 1), x.sum(1), x.sum(0), x[:, :3].sum(1), x.cumsum(1), x.argsort(dim=1)

    same(function, whole(70_001, 36))


@pytest.mark.parametrize("shape", [(4096, 1000), (64, 256, 255), (3_000_001, 3), (17, 300_001)], ids=str)
def test_large_sums(shape):
    same(lambda x: [x.sum(), *(x.sum(dim) for dim in range(x.ndim))], whole(*shape))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_matmul_is_on_cublas_at_full_precision(dtype, launches):
    assert blas.gemm(dtype, dtype) is not None
    a = whole(2, 300, 257, dtype=dtype, low=4097, high=4200)  # TF32 would round these
    same(
        lambda a, b: (a @ b, b.mT @ a.mT, a[:, ::2, 1:] @ b[0, 1:]), a, whole(2, 257, 129, dtype=dtype, low=-2, high=3)
    )
    assert all(kernel[0] != "matmul.tiled" for kernel in launches)


def test_matmul_stays_on_our_stream(torch, cupy):
    x = nt.zeros(64, 64, device="cuda")
    x.fill_(0) @ x
    with cupy.cuda.Stream(non_blocking=True):
        torch.cuda._sleep(SLEEP)
        assert (x.fill_(1) @ x).sum().item() == 64**3


def test_launches_do_not_wait(torch):
    x = nt.ones(64, 64, device="cuda")

    def work():
        return nt.pad(nt.cat([x, x + 1]), (1, 1), "reflect").sum()

    work(), work(), torch.cuda._sleep(1)
    nt.cuda.synchronize()
    started = time.perf_counter()
    torch.cuda._sleep(SLEEP)
    total = work()
    launched = time.perf_counter()
    assert total.item() == 3 * 64 * 66
    assert launched - started < (time.perf_counter() - started) / 2


@pytest.mark.parametrize("wrap", [lambda step: step, nt.compile(fullgraph=True)], ids=["eager", "compiled"])
def test_a_training_step_does_not_wait(wrap, torch):
    nn = nt.nn
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 5)
    model, x, labels = nn.Sequential(*layers).cuda(), whole(4, 3, 6, 6).cuda(), nt.arange(4, device="cuda")
    optimizer = nt.optim.Adam(model.parameters())

    @wrap
    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    for _ in range(6):
        step()
    torch.cuda._sleep(10 * SLEEP)
    slept = torch.cuda.Event()
    slept.record()
    step()
    assert not slept.query()
    nt.cuda.synchronize()


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_memory_is_shared_with_pytorch_and_cupy(dtype, torch, cupy):
    values = whole(3, 4, dtype=dtype)
    ours = values.cuda().T[1:]
    address, want = ours.__cuda_array_interface__["data"][0], values.T[1:].tolist()
    for theirs in (
        torch.from_dlpack(ours),
        torch.as_tensor(ours, device="cuda"),
        cupy.from_dlpack(ours),
        cupy.asarray(ours),
    ):
        assert (theirs.__cuda_array_interface__["data"][0], theirs.tolist()) == (address, want)
        for back in nt.from_dlpack(theirs), nt.as_tensor(theirs):
            assert (back.__cuda_array_interface__["data"][0], back.dtype, back.tolist()) == (address, dtype, want)


def test_a_reversed_cupy_array_is_copied(cupy):
    assert nt.as_tensor(cupy.arange(4)[::-1]).tolist() == [3, 2, 1, 0]


def test_we_wait_for_the_stream_of_a_producer(torch, cupy):
    theirs, side = torch.zeros(1000, device="cuda"), torch.cuda.Stream()
    assert nt.from_dlpack(theirs).sum().item() == 0  # it compiles now, and not while the other stream sleeps
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLEEP)
        theirs.fill_(3)
        assert nt.from_dlpack(theirs).sum().item() == 3000
    array, other = cupy.from_dlpack(theirs), cupy.cuda.Stream(non_blocking=True)
    with other, torch.cuda.stream(torch.cuda.ExternalStream(other.ptr)):
        torch.cuda._sleep(SLEEP)
        theirs.fill_(5)
        assert nt.as_tensor(array).sum().item() == 5000


def test_a_consumer_waits_for_our_stream(torch, cupy):
    ours, side = nt.zeros(1000, device="cuda"), torch.cuda.Stream()
    assert torch.from_dlpack(ours.add_(0)).sum().item() == cupy.asarray(ours).sum().item() == 0
    torch.cuda._sleep(SLEEP)
    ours.add_(3)
    with torch.cuda.stream(side):
        assert torch.from_dlpack(ours).sum().item() == 3000
    torch.cuda._sleep(SLEEP)
    ours.add_(2)
    with cupy.cuda.Stream(non_blocking=True):
        assert cupy.asarray(ours).sum().item() == 5000


def python(code, **environment):
    result = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    return result.stdout + result.stderr


def test_a_second_process_compiles_nothing():
    code = "import sys, numtensor as nt; print(nt.ones(5, device='cuda').sum().item(), 'numba' in sys.modules)"
    python(code)
    assert python(code).startswith("5.0 False")


def test_with_no_gpu_in_sight():
    code = "import numtensor as nt; print(nt.cuda.is_available(), flush=True); nt.ones(1, device='cuda')"
    output = python(code, CUDA_VISIBLE_DEVICES="")
    assert output.startswith("False")
    assert "needs an NVIDIA GPU and its driver" in output


def test_a_forked_child_gets_a_clear_error():
    code = """if True:
        import os, numtensor as nt
        x = nt.ones(1, device='cuda')
        x + x
        if os.fork():
            os.wait()
        else:
            nt.cuda.empty_cache()
            print(nt.cuda.is_available())
            for call in x.item, lambda: x + x, lambda: nt.ones(1, device='cuda'):
                try:
                    call()
                except RuntimeError as error:
                    print(error)
    """
    output = python(code)
    assert output.startswith("False") and output.count("use the 'spawn' start method") == 3, output
