"""The blocks and passes into which the CPU cuts a Fourier transform, and the binding of the library that runs them."""

import numpy as np
import pytest

import numtensor as torch
from numtensor.kernels.cpu.runtime import ducc
from tests.support.processes import python

CASES = {
    "one line": ((7,), (0,)),
    "a last block that is shorter": ((3, 700, 37), (2,)),
    "loops around the blocks": ((3, 2, 40, 700), (2,)),
    "long lines of a prime length": ((7, 5003), (1,)),
    "one very long line": ((1 << 17,), (0,)),
    "enough images for large blocks": ((67, 64, 66), (1, 2)),
    "small images, several in a block": ((101, 20, 21), (1, 2)),
    "large images, dim by dim": ((2, 400, 301), (2, 1)),
    "three dims with a batch dim between": ((2, 30, 3, 50, 60), (1, 3, 4)),
}
VIEWS = {
    "contiguous": lambda x: x,
    "reversed": lambda x: x.permute(*range(x.ndim)[::-1]).contiguous().permute(*range(x.ndim)[::-1]),
    "with gaps": lambda x: torch.pad(x, (1, 2))[..., 1:-2],
    "expanded": lambda x: x[:1].expand(x.shape),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(("shape", "dims"), CASES.values(), ids=CASES)
def test_each_kind_agrees_with_numpy_and_spares_its_source(shape, dims, view):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape))
    lengths = [shape[dim] for dim in dims]
    for name, values in (
        ("rfftn", real),
        ("fftn", real),
        ("ifftn", real + 1j * imaginary),
        ("irfftn", real + 1j * imaginary),
    ):
        x = view(torch.tensor(values))
        before = x.numpy().copy()
        found = getattr(torch.fft, name)(x, lengths, dims, "ortho").numpy()
        assert abs(found - getattr(np.fft, name)(before, lengths, dims, "ortho")).max() < 1e-12 * abs(found).max()
        assert (x.numpy() == before).all()


@pytest.mark.parametrize("length", [4096, 4099, 3 * 5 * 7 * 11])
def test_float32_loses_only_a_few_bits(length):
    x = torch.randn(length, dtype=torch.float64).float()
    wanted = np.fft.rfft(x.double().numpy())
    assert np.linalg.norm(torch.fft.rfft(x).numpy() - wanted) < 5e-7 * np.linalg.norm(wanted)


def test_the_most_dims_that_a_tensor_can_have():
    x = torch.ones(2, *[1] * 62, 3)
    assert torch.fft.fftn(x).abs().flatten().tolist() == [6, 0, 0, 0, 0, 0]


def test_an_impossible_size_is_refused():
    for x, length in (torch.ones(2), 1 << 50), (torch.ones(1).expand(1 << 45), None):
        with pytest.raises(torch.OutOfMemoryError):
            torch.fft.rfft(x, length)


def test_the_constants_are_those_of_the_package():
    from numba import types
    from rocket_fft import _codegen, _native

    assert ducc.INTERFACE_VERSION == _native.ABI_VERSION
    assert len(_codegen.OPTIONS_FIELDS) == ducc.OPTION_WORDS
    assert _native.STATUS_TABLE[ducc.OUT_OF_MEMORY][0] is MemoryError
    assert _native.DTYPE_CODES[types.int64] == ducc.INT64


def test_another_interface_is_refused(monkeypatch):
    monkeypatch.setattr(ducc, "INTERFACE_VERSION", 0)
    with pytest.raises(ImportError, match="pip install 'rocket-fft"):
        ducc.execute.__wrapped__()


@pytest.mark.slow
def test_only_the_users_own_functions_load_numbas_extensions(tmp_path):
    code = """
import sys
from numtensor.kernels.cpu.runtime import cache
cache.address("staging.redirect")
print("rocket_fft" in sys.modules)
import numba
numba.njit(lambda x: x)(1)
print("rocket_fft" in sys.modules)
"""
    assert python(code, NUMTENSOR_CACHE_DIR=str(tmp_path)).split() == ["False", "True"]
