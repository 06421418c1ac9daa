"""float16 and bfloat16 on their ways in and out: NumPy, DLPack, text and files."""

import copy
import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numtensor as torch

each_half = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


def every_value(dtype):
    return torch.from_numpy(np.arange(1 << 16, dtype=np.uint16).view(np.int16)).view(dtype)


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()))


def test_float16_converts_as_in_numpy():
    x = every_value(torch.float16)
    assert_array_equal(x.float().numpy(), x.numpy().astype(np.float32))
    finite = x.numpy()[:0x7C00].astype(np.float64)
    ties = (finite[1:] + finite[:-1]) / 2
    for numbers in ties, ties * (1 + 1e-12), ties * (1 - 1e-12), ties.astype(np.float32):
        assert_array_equal(torch.from_numpy(numbers).half().numpy(), numbers.astype(np.float16))


def test_bfloat16_rounds_once_with_ties_to_even():
    finite = every_value(torch.bfloat16)[:0x7F80].double().numpy()
    ties = (finite[1:] + finite[:-1]) / 2
    below = np.arange(len(ties))
    for factor, bits in (1, below + below % 2), (1 + 1e-12, below + 1), (1 - 1e-12, below):
        assert_array_equal(torch.from_numpy(ties * factor).bfloat16().view(torch.int16).numpy(), bits)


def test_numpy_shares_float16_and_lacks_bfloat16():
    array = np.zeros(2, np.float16)
    for number, tensor in enumerate((torch.from_numpy(array), torch.from_dlpack(array)), 1):
        tensor.fill_(number)
        assert array.tolist() == [number] * 2
        assert np.shares_memory(np.from_dlpack(tensor), array)
    with pytest.raises(TypeError, match=r"NumPy has no bfloat16; convert with tensor.float\(\)"):
        torch.ones(2, dtype=torch.bfloat16).numpy()


@each_half
def test_dlpack_shares_them(dtype):
    x = torch.zeros(2, 3, dtype=dtype).T
    shared = torch.from_dlpack(x.__dlpack__())
    x.fill_(1.5)
    assert (shared.dtype, shared.stride(), shared.tolist()) == (dtype, (1, 3), [[1.5] * 2] * 3)


@each_half
def test_printing(dtype):
    x = torch.tensor([0.5, -2.25], dtype=dtype)
    assert repr(x) == f"tensor([ 0.5000, -2.2500], dtype={dtype})"
    assert f"{x[1]:.1f} {x[0]}" == "-2.2 0.5"
    assert repr(torch.finfo(dtype)).endswith(f"tiny={torch.finfo(dtype).tiny:g}, dtype={dtype.name})")


@each_half
@pytest.mark.parametrize("copied", [through_a_file, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_keep_every_bit_and_the_views(dtype, copied):
    x = every_value(dtype)
    whole, part, loaded_dtype = copied([x, x[2::4], dtype])
    assert whole.dtype is part.dtype is loaded_dtype is dtype
    assert whole.view(torch.int16).equal(x.view(torch.int16))
    part.fill_(3)
    assert whole[6].item() == 3


@each_half
def test_views_that_leave_gaps_are_saved(dtype):
    x = torch.arange(8, dtype=dtype)
    assert [each.tolist() for each in through_a_file([x[::2], x[::3]])] == [[0, 2, 4, 6], [0, 3, 6]]
