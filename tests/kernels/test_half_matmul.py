"""Products of 16-bit floats: summed in float32 and rounded once, whichever way the operands are read."""

import json
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numtensor as torch
from numtensor.core.primitive import forget_plans
from numtensor.kernels import host
from numtensor.kernels.cpu import tiling
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.planning.pairs import BFLOAT16_PAIRS

# (batch, m, k, n): each is cut, packed or turned in a way of its own.
SHAPES = [
    ((), 1, 1, 1), ((), 3, 70, 5), ((), 1, 700, 1100), ((), 37, 6, 9), ((), 33, 35, 16), ((), 100, 1100, 201),
    ((), 70, 9000, 2), ((), 16, 20_000, 16), ((), 300, 70, 3), ((3,), 40, 18, 64), ((2,), 20, 0, 7),
    ((2,), 66, 129, 70),
]  # fmt: skip
VIEWS = (
    lambda x: x,
    lambda x: x.mT.contiguous().mT,
    lambda x: torch.stack([x, x * np.nan], -1)[..., 0],
    lambda x: torch.pad(x, (1, 2, 1, 1), value=np.nan)[..., 1:-1, 1:-2],
)


@pytest.fixture
def pairs(monkeypatch):
    """A CPU that lacks the instruction runs an emulation of it in the same kernels."""
    asked = []
    address = cache.address
    monkeypatch.setattr(tiling, "multiplies_pairs", lambda element: element is torch.bfloat16)
    monkeypatch.setattr(cache, "address", lambda *key: asked.append(key[:2]) or address(*key))
    forget_plans()
    yield
    forget_plans()
    assert ("matmul.tile", BFLOAT16_PAIRS) in asked


def check_all_shapes(dtype):
    """The values are small whole numbers, so sums in float32 are exact. Most results must then be rounded."""
    rng = np.random.default_rng(0)
    for batch, m, k, n in SHAPES:
        a, b = (rng.integers(-2, 5, (*batch, *shape)).astype(float) for shape in ((m, k), (k, n)))
        want = torch.from_numpy(a @ b).to(dtype).float().numpy()
        for left in (view(torch.from_numpy(a).to(dtype)) for view in VIEWS):
            for right in (view(torch.from_numpy(b).to(dtype)) for view in VIEWS):
                got = left @ right
                assert got.dtype is dtype
                assert_array_equal(got.float().numpy(), want, f"{m, k, n} {left.stride()} {right.stride()}")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_any_shape_and_strides(dtype):
    check_all_shapes(dtype)


def test_any_shape_and_strides_in_pairs(pairs):
    check_all_shapes(torch.bfloat16)


def test_a_sum_may_leave_the_range_of_float16_on_its_way():
    a = torch.tensor([[256.0] * 600 + [-256.0] * 599]).expand(20, -1).half()
    assert (a @ torch.full((1199, 16), 200.0).half()).float().unique().tolist() == [51200]


def test_pairs_flush_subnormal_numbers_and_keep_the_special_ones(pairs):
    a = torch.zeros(16, 2)
    a[:4, 1] = torch.tensor([1e-39, 1e-30, np.inf, np.nan])
    b = torch.zeros(2, 16)
    b[1, :2] = torch.tensor([2.0**100, 2.0**-30])
    got = (a.bfloat16() @ b.bfloat16()).float()
    want = [[0, 0], [a[1, 1].bfloat16().item() * 2.0**100, 0], [np.inf, np.inf], [np.nan, np.nan]]
    assert_array_equal(got[:4, :2].numpy(), want)


@pytest.mark.parametrize(
    ("name", "features", "chosen"),
    [("znver4", "+avx512bf16", True), ("znver5", "+avx512bf16", True), ("znver4", "-avx512bf16", False),
     ("sapphirerapids", "+avx512bf16", False)],
)  # fmt: skip
def test_pairs_are_chosen_only_where_they_are_faster(name, features, chosen, monkeypatch):
    for module in (host, tiling):
        monkeypatch.setattr(module, "host_cpu", lambda: (name, features))
    assert tiling.multiplies_pairs(torch.bfloat16) == chosen
    assert not tiling.multiplies_pairs(torch.float16)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the target is an x86 CPU")
def test_the_inner_loops_for_zen_4_keep_their_sums_in_registers():
    target = {"NUMBA_CPU_NAME": "znver4", "NUMBA_CPU_FEATURES": "+avx512f,+avx512bw,+avx512vl,+avx512bf16"}
    command = [sys.executable, "-m", "tests.support.inner_loops"]
    done = subprocess.run(command, env=os.environ | target, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for kernel, loop in json.loads(done.stdout).items():
        on_vectors = [line for line in loop if "%zmm" in line]
        products = [line for line in on_vectors if line.startswith("vdpbf16ps")]
        assert len(products) == 24, kernel
        assert len(on_vectors) <= 24 + 4 + 6, kernel  # four vectors of b, and six elements of a
        assert not any("%rsp" in line for line in on_vectors), kernel
