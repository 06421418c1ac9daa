import itertools

import pytest

import numtensor as torch
from numtensor.kernels.cuda.runtime import blas
from numtensor.kernels.cuda.runtime.abi import PATCH, SIDE
from tests.support.cuda.comparing import ALL, FLOATS, same, whole
from tests.support.cuda.stand_in import reference_gemm

LINES = SIDE * PATCH
VIEWS = (
    lambda x: x,
    lambda x: x.mT.contiguous().mT,
    lambda x: x.repeat_interleave(2, -1)[..., ::2],
    lambda x: torch.pad(x, (1, 2))[..., 1:-2],
    lambda x: x[..., :1, :].expand(x.shape),
)
SHAPES = [
    ((3, 4), (4, 5)), ((1, 4), (4, 1)), ((3, 1), (1, 5)), ((3, 0), (0, 2)), ((2, 3, 4), (2, 4, 2)),
    ((2, 1, 3, 2), (1, 3, 2, 2)), ((1, 3, 2), (3, 2, 2)),
]  # fmt: skip


def check_layouts(left, right, dtype):
    same(
        lambda a, b: [f(a) @ g(b) for f, g in itertools.product(VIEWS, VIEWS)],
        whole(*left, dtype=dtype),
        whole(*right, dtype=dtype),
    )


@pytest.fixture
def tiled(monkeypatch, launches):
    monkeypatch.setattr(blas, "gemm", lambda element, result: None)
    yield
    assert any(kernel[0] == "matmul.tiled" for kernel in launches)


@pytest.mark.parametrize("dtype", ALL[1:], ids=str)
def test_the_tiled_kernel_across_tiles(dtype, tiled):
    same(torch.matmul, whole(LINES + 1, 2 * SIDE + 1, dtype=dtype), whole(2 * SIDE + 1, LINES + 3, dtype=dtype))


@pytest.mark.parametrize(("left", "right"), SHAPES, ids=str)
def test_the_tiled_kernel_on_any_layout(left, right, tiled):
    check_layouts(left, right, torch.float32)


@pytest.mark.parametrize(("left", "right"), [each for each in SHAPES if 0 not in each[0]], ids=str)
def test_what_cublas_is_asked(left, right, monkeypatch, launches):
    monkeypatch.setattr(blas, "gemm", reference_gemm)
    check_layouts(left, right, torch.float64)
    assert all(kernel[0] != "matmul.tiled" for kernel in launches)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_linear_algebra_on_the_host(dtype):
    def function(a, b):
        return torch.linalg.solve(a.mT, b[:, ::2]), torch.linalg.cholesky(a), *torch.linalg.slogdet(a)

    same(function, torch.eye(3, dtype=dtype) * 4 + 1, whole(3, 4, dtype=dtype))
    with pytest.raises(RuntimeError, match="singular"):
        torch.linalg.inv(torch.ones(2, 2, dtype=dtype, device="cuda"))
