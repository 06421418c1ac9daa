"""as_strided and its relatives, against NumPy's own strided views."""

import numpy as np
import pytest

import numtensor as torch
from numtensor import func
from numtensor.testing import assert_close

WINDOWS = {  # size, stride and offset, in a storage of 12
    "sliding": ((4, 3), (2, 1), 1),
    "interleaved": ((3, 3), (2, 3), 0),
    "expanded": ((2, 3), (0, 4), 3),
    "to the last element": ((2, 2), (6, 1), 4),
    "one element": ((), (), 11),
    "empty": ((0, 3), (100, 100), 5),
}
each_window = pytest.mark.parametrize(("size", "stride", "offset"), WINDOWS.values(), ids=WINDOWS)


def places(size, stride, offset):
    return np.lib.stride_tricks.as_strided(np.arange(12)[offset:], size, [8 * each for each in stride]).copy()


def values():
    return torch.arange(12, dtype=torch.float64).reshape(3, 4) + 1


@each_window
@pytest.mark.parametrize("through", [lambda x: x, lambda x: x.T[1:3, 1]], ids=["the base", "a small view"])
def test_values_and_derivatives_are_those_of_indexing(size, stride, offset, through):
    index = torch.from_numpy(places(size, stride, offset))

    def observed(take):
        def loss(x):
            return (take(x * x) ** 2).sum()

        x, leaf = values(), values().requires_grad_()
        batch = torch.stack([x, -x])
        return (
            take(x), torch.autograd.grad(loss(leaf), leaf), func.hessian(loss)(x), func.vmap(take)(batch),
            func.vmap(func.grad(loss))(batch[:1]), func.functionalize(loss)(x),
        )  # fmt: skip

    got = observed(lambda x: through(x * 1).as_strided(size, stride, offset))
    assert_close(got, observed(lambda x: x.reshape(-1)[index]))


def test_it_is_a_view_that_starts_where_its_input_does():
    x = values()
    diagonal = x[1:].as_strided((2,), (5,))
    assert diagonal.storage_offset() == 4
    diagonal.zero_()
    x[2, 1] = 7
    assert diagonal.tolist() == [0, 7] and x[1, 0] == 0


def test_overlapping_windows_follow_a_recorded_write_and_refuse_their_own():
    w = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    x = values()
    windows = x.as_strided((3, 2), (1, 1))
    x.mul_(w)
    windows.sum().backward()
    assert w.grad == 1 + 2 * 2 + 2 * 3 + 4
    with pytest.raises(RuntimeError, match="share one memory location"):
        windows.add_(1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: values(),
        lambda: values()[1, 1:3],
        lambda: values()[2].detach(),
        lambda: values()[1:].data.T,
        lambda: torch.nn.Parameter(values()[1]),
        lambda: torch.view_as_complex(values().reshape(6, 2))[2:].imag,
        lambda: values().view(torch.int64)[1].view(torch.float64),
        lambda: torch.from_numpy(np.arange(1.0, 13))[5:],
    ],
)
def test_it_reaches_the_whole_storage_and_no_further(make):
    x = make()
    assert x.as_strided((12,), (1,), 0).tolist() == list(range(1, 13))
    for window in [((13,), (1,), 0), ((), (), 12), ((2, 2), (6, 1), 5), ((2,), (1 << 40,), 0), ((1,), (1,), 1 << 62)]:
        with pytest.raises(RuntimeError, match="out of bounds for a storage of 12"):
            x.as_strided(*window)


@pytest.mark.parametrize(
    ("window", "message"),
    [
        (((2,), (-1,), 1), "strides cannot be negative"),
        (((2,), (1,), -1), "storage_offset cannot be negative"),
        (((2, 2), (1,)), "same length"),
        (((-1,), (1,)), "negative"),
        (((3,), (1 << 62,)), "overflow"),
    ],
)
def test_bad_arguments(window, message):
    with pytest.raises(RuntimeError, match=message):
        values().as_strided(*window)


def test_a_sample_of_vmap_cannot_read_its_neighbour():
    with pytest.raises(RuntimeError, match=r"must stay within|out of bounds"):
        func.vmap(lambda row: row.as_strided((5,), (1,)))(values())


def test_a_compiled_call_heeds_the_offset_of_each_input():
    x, read = values().reshape(-1), torch.compile(lambda part: part.as_strided((2,), (1,), 4) * part.storage_offset())
    for start in (1, 1, 1, 2, 3, 1):
        assert read(x[start : start + 6]).tolist() == [5 * start, 6 * start]


def test_storage_offset_counts_in_elements_of_the_view():
    z = torch.zeros(3, 4, dtype=torch.complex64)
    views = z, z[1, 2:], z[1].imag, z[1].view(torch.uint8), z[2].detach(), z[2].clone()
    assert [each.storage_offset() for each in views] == [0, 6, 9, 32, 8, 0]


def test_as_strided_scatter_leaves_its_input_alone():
    x = values()
    result = x.as_strided_scatter(torch.zeros(3, dtype=torch.float64), (3,), (5,), 1)
    assert x.equal(values()) and (result.reshape(-1) == 0).nonzero().reshape(-1).tolist() == [1, 6, 11]


def test_empty_strided_has_room_for_its_strides():
    x = torch.empty_strided((2, 3), (1, 4), dtype=torch.float64)
    assert (x.stride(), x.storage_offset()) == ((1, 4), 0)
    assert x.copy_(values()[:2, :3]).as_strided((2,), (1,), 8).tolist() == [3, 7]
    with pytest.raises(RuntimeError, match="storage of 10"):
        x.as_strided((11,), (1,))
    assert x.new_empty_strided((2,), (0,), requires_grad=True).is_leaf


@pytest.mark.parametrize("dtype", ["int64", "float32", "uint8", "complex128"])
def test_a_view_as_another_dtype_has_the_same_bytes(dtype):
    x = values()
    view = x.view(getattr(torch, dtype))
    view[1] = 0
    assert x[1].tolist() == [0] * 4 and view.tolist() == x.numpy().view(dtype).tolist()


def test_a_view_as_bool_refuses_other_bytes_than_0_and_1():
    assert torch.tensor([1, 0], dtype=torch.int16).view(torch.bool).tolist() == [True, False, False, False]
    for bad in (torch.tensor([1, 2], dtype=torch.uint8), torch.tensor([-1], dtype=torch.int8), torch.ones(1)):
        with pytest.raises(RuntimeError, match="must be 0 or 1"):
            bad.view(torch.bool)
