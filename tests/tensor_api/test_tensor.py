"""Tensor as a Python object: making it, converting it, sharing memory with NumPy, and its dtypes."""

import copy
import itertools
import math
import operator
import pickle

import numpy as np
import pytest

import numtensor as torch
from tests.support.op_table import ALL, assert_matches
from tests.support.op_table.promotion import result_type


@pytest.mark.parametrize(
    ("data", "dtype", "values"),
    [
        (True, torch.bool, True),
        ([True, 2], torch.int64, [1, 2]),
        (((1, 2.5),), torch.float32, [[1, 2.5]]),
        ([], torch.float32, []),
        (2**63 - 1, torch.int64, 2**63 - 1),
        (np.float64(0.1), torch.float64, 0.1),
        ([np.int8(1), np.uint8(200)], torch.int16, [1, 200]),
        ([np.ones(1), [2]], torch.float64, [[1], [2]]),
        ([torch.tensor(1), 2.5], torch.float32, [1, 2.5]),
    ],
)
def test_tensor_infers_the_dtype(data, dtype, values):
    x = torch.tensor(data)
    assert (x.dtype, x.tolist()) == (dtype, values)


def test_tensor_copies_and_drops_the_history():
    array, tracked = np.zeros(2), torch.zeros(2, requires_grad=True)
    with pytest.warns(UserWarning, match="new leaf"):
        from_array, from_tensor = torch.tensor(array), torch.tensor(tracked)
    from_array += 1
    from_tensor += 1
    assert (array.tolist(), tracked.tolist(), from_tensor.requires_grad) == ([0, 0], [0, 0], False)


def test_as_tensor_copies_only_to_convert():
    array, tracked = np.zeros(2), torch.zeros(2, requires_grad=True)
    assert np.shares_memory(torch.as_tensor(array).numpy(), array)
    assert not np.shares_memory(torch.as_tensor(array, torch.float32).numpy(), array)
    assert torch.as_tensor(tracked) is tracked
    assert torch.as_tensor(tracked, torch.float64).requires_grad


def test_data_that_is_no_array():
    circular = []
    circular.append(circular)
    for data, error in ((circular, ValueError), ([None], TypeError), ({1: 2}, TypeError), ([2**63], RuntimeError)):
        with pytest.raises(error, match="tensor"):
            torch.tensor(data)


@pytest.mark.parametrize("dtype", ALL)
def test_numpy_shares_memory_both_ways(dtype):
    array = np.zeros((3, 4), dtype)
    x = torch.from_numpy(array[1:, ::2].T)
    array[2, 0], x[1, 0] = 1, 1
    assert np.argwhere(array).tolist() == [[1, 2], [2, 0]]
    assert_matches(x, array[1:, ::2].T)
    assert np.shares_memory(np.asarray(x), array)
    assert not np.shares_memory(np.array(x), array)


@pytest.mark.parametrize("size", [3, 100_000])
def test_shared_memory_outlives_its_first_owner(size):
    array, x = torch.full((size,), 7.0).numpy(), torch.from_numpy(np.full(size, 7.0))
    for _ in range(3):  # these would take the memory if it had been freed
        torch.zeros(size), np.zeros(size)
    assert (array == 7).all()
    assert (x == 7).all()


@pytest.mark.parametrize(
    "array",
    [
        np.arange(4.0)[::-1],
        np.arange(4, dtype=">f8"),
        np.broadcast_to(np.arange(2.0), (2, 2)),
        np.frombuffer(bytearray(b"\0" + np.arange(4.0).tobytes()), offset=1),
    ],
    ids=["reversed", "big-endian", "read-only", "unaligned"],
)
def test_an_array_that_kernels_cannot_use_is_copied(array):
    x = torch.from_numpy(array)
    assert (x + 1).tolist() == (array + 1).tolist()
    assert not np.shares_memory(x.numpy(), array)


def test_numpy_refuses_to_lose_a_gradient():
    x = torch.ones(2, requires_grad=True)
    for convert in (torch.Tensor.numpy, np.asarray):
        with pytest.raises(RuntimeError, match="detach"):
            convert(x)
    assert x.numpy(force=True).tolist() == [1, 1]


@pytest.mark.parametrize("apply", [operator.add, operator.sub, operator.truediv, operator.pow, operator.lt])
def test_numpy_operands_on_either_side(apply):
    values, array = np.array([1.0, 4.0], "float32"), np.array([2.0, 3.0])
    x = torch.tensor(values)
    for other, plain in ((array, array), (np.float64(2), 2.0), (np.int64(2), 2)):
        for got, want in ((apply(x, other), apply(values, plain)), (apply(other, x), apply(plain, values))):
            assert type(got) is torch.Tensor
            assert_matches(got, want)


def test_an_array_operand_that_changes_later_does_not_change_the_gradient():
    x, array = torch.ones(2, requires_grad=True), np.array([2.0, 3.0])
    total = (x * array).sum()
    array[:] = 0
    total.backward()
    assert x.grad.tolist() == [2, 3]


def test_other_operands():
    x = torch.ones(2)
    assert (x == None) is False  # noqa: E711
    for apply in (operator.add, operator.lt, operator.matmul):
        with pytest.raises(TypeError):
            apply(x, [1, 2])


def test_promotion_of_every_pair():
    operands = [True, 1, 1.0, *(np.ones(shape, dtype) for dtype in ALL for shape in ((), (2,)))]
    for pair in itertools.product(operands, repeat=2):
        tensors = [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in pair]
        assert torch.result_type(*tensors).name == result_type(*pair).name, pair


@pytest.mark.parametrize(
    ("a", "b", "want"),
    [
        (np.ones(2, "uint8"), np.ones(2, "int8"), torch.int16),
        (np.ones(2, "int64"), np.ones(2, "float32"), torch.float32),
        (np.ones(2, "float32"), np.ones((), "float64"), torch.float32),
        (np.ones(2, "int32"), np.ones((), "float64"), torch.float64),
        (np.ones(2, "uint8"), 1, torch.uint8),
        (np.ones(2, "int64"), 1.0, torch.float32),
        (np.ones(2, "bool"), 1, torch.int64),
    ],
)
def test_arithmetic_promotes(a, b, want):
    result = torch.from_numpy(a) + b
    assert (result.dtype, result.tolist()) == (want, [2, 2])


def test_a_number_keeps_its_type_and_its_sign_of_zero():
    x = torch.tensor([True])
    assert [(x * number).dtype for number in (True, 1, 1.0)] == [torch.bool, torch.int64, torch.float32]
    assert [(x / number).item() for number in (0.0, -0.0)] == [math.inf, -math.inf]


def test_a_bool_result_is_0_or_1():
    true = torch.tensor([True, True])
    results = [true + true, torch.tensor([256, 2]).bool(), torch.tensor([0.5, math.nan]).bool(), true.sum(dtype=bool)]
    assert all((each.numpy().view("uint8") == 1).all() for each in results)


def test_the_default_dtype():
    whole = torch.arange(3)

    def made():
        results = torch.tensor(1.0), torch.zeros(1), torch.rand(1), whole / 2, whole * 0.1, whole.exp(), torch.Tensor(1)
        return {each.dtype for each in results} | {torch.get_default_dtype()}

    assert made() == {torch.float32}
    torch.set_default_dtype(torch.float64)
    try:
        assert made() == {torch.float64}
        assert (whole * 0.1)[1].item() == 0.1
    finally:
        torch.set_default_dtype(torch.float32)
    with pytest.raises(TypeError, match="a float dtype"):
        torch.set_default_dtype(torch.int64)
    assert made() == {torch.float32}


@pytest.mark.parametrize("use", [torch.ones(2).to, lambda dtype: torch.zeros(2, dtype=dtype)])
def test_complex32_is_refused_by_name(use):
    with pytest.raises(TypeError, match="dtype complex32 is not supported"):
        use(torch.chalf)


def test_sizes():
    x = torch.zeros(2, 3, 4).transpose(0, 1)
    assert x.shape == x.size() == (3, 2, 4)
    assert (len(x), x.size(-1), x.numel(), x.ndim, x.stride(), x.shape[1:].numel()) == (3, 4, 24, 3, (4, 12, 1), 8)
    assert torch.broadcast_shapes((2, 1), 3, ()) == (2, 3)
    for error, use in (
        (IndexError, lambda: x.size(3)),
        (TypeError, lambda: len(x.sum())),
        (RuntimeError, lambda: x.view(24)),
        (RuntimeError, lambda: torch.broadcast_shapes(2, 3)),
        (ValueError, lambda: torch.broadcast_shapes((-1,))),
        (torch.OutOfMemoryError, lambda: torch.zeros(2**58)),
    ):
        with pytest.raises(error):
            use()


def test_python_values():
    assert [type(torch.tensor([value]).item()) for value in (True, 1, 1.0)] == [bool, int, float]
    assert (int(torch.tensor(-2.7)), float(torch.tensor([2])), bool(torch.tensor([[0.0]]))) == (-2, 2.0, False)
    assert "abc"[torch.tensor(1)] == "b"
    for convert, shape in itertools.product((bool, float, torch.Tensor.item), (0, 2)):
        with pytest.raises(RuntimeError, match="one element"):
            convert(torch.ones(shape))
    with pytest.raises(TypeError):
        operator.index(torch.tensor(1.0))


def test_equal_and_allclose():
    x = torch.tensor([1.0, 2.0])
    assert [torch.equal(x, y) for y in (x.long(), x[None], x + 1e-6)] == [True, False, False]
    assert [torch.allclose(x, y) for y in (x + 1e-6, x + 1e-3, x * math.nan)] == [True, False, False]
    assert not torch.allclose(torch.tensor(2**62), torch.tensor(2**62 + 1), rtol=0)


def test_iteration_gives_views():
    x = torch.zeros(3, 2)
    for place, row in enumerate(x):
        row += place
    assert [row.tolist() for row in reversed(x)] == [[2, 2], [1, 1], [0, 0]]
    assert (2 in x, 3 in x, list(torch.zeros(0, 2))) == (True, False, [])
    with pytest.raises(TypeError, match="0-d"):
        iter(torch.tensor(1))


def test_hashing_is_by_identity():
    a, b = torch.ones(2), torch.ones(2)
    table = {a: "a", b: "b"}
    a += 1
    assert (table[a], table[b]) == ("a", "b")


both_copies = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


@both_copies
@pytest.mark.parametrize("dtype", ALL)
def test_copies_have_the_values_and_their_own_memory(duplicate, dtype):
    base = torch.from_numpy(np.arange(6).astype(dtype).reshape(2, 3))
    for x in (base, base.T, base[1, 1], base[:0], base[:1].expand(2, 3)):
        other = duplicate(x)
        assert_matches(other, x, tolerance=0)
        assert not np.shares_memory(other.numpy(), base.numpy())


@both_copies
def test_copies_keep_identity_attributes_and_requires_grad(duplicate):
    x = torch.ones(2, requires_grad=True)
    x.label = "weight"
    first, second = duplicate([x, x])
    assert first is second
    assert (first.label, first.requires_grad, first.is_leaf) == ("weight", True, True)
    first.sum().backward()
    assert (first.grad.tolist(), x.grad) == ([1, 1], None)


@both_copies
def test_what_describes_tensors_can_be_copied(duplicate):
    functions = [value for name in torch.__all__ if hasattr(value := getattr(torch, name), "__wrapped__")]
    for value in (torch.int8, torch.Size([2, 3]), torch.device("cpu"), torch.sin, *functions):
        assert (duplicate(value), type(duplicate(value))) == (value, type(value))


def test_deepcopy_takes_the_gradient_and_refuses_a_history():
    x = torch.ones(2, requires_grad=True)
    x.sum().backward()
    other = copy.deepcopy(x)
    other.grad += 1
    assert (other.grad.tolist(), x.grad.tolist()) == ([2, 2], [1, 1])
    with pytest.raises(RuntimeError, match="detach"):
        copy.deepcopy(x * 2)


def test_rounding_to_more_digits_than_a_float_has():
    x = torch.tensor([1e30, 2.5])
    assert x.round(decimals=10).tolist() == x.round(decimals=50).tolist() == x.tolist()
    assert x.round(decimals=-50).tolist() == [0, 0]


@pytest.mark.parametrize("scale", [1e-25, 1.5e19, 1e20, 2e38])
def test_the_spread_of_float32_values_whose_squares_are_out_of_range(scale):
    x = (torch.tensor([-1.0, 1.0, 1.0, 1.0, -1.0, 0.5]) * scale).requires_grad_()
    exact = x.detach().numpy().astype("float64")
    with np.errstate(over="ignore"):
        want = np.float32([exact.std(ddof=1), exact.var(ddof=1), exact.mean()])
    np.testing.assert_allclose([x.std().item(), *(each.item() for each in torch.var_mean(x))], want, rtol=1e-6)
    (slope,) = torch.autograd.grad(x.std(), x)
    np.testing.assert_allclose(slope.numpy(), (exact - exact.mean()) / 5 / exact.std(ddof=1), rtol=1e-6)


def test_a_shift_by_more_than_the_dtype_holds():
    x = torch.tensor([-5, 5], dtype=torch.int8)
    assert ((x << 256).tolist(), (x >> 256).tolist(), (x >> 256).dtype) == ([0, 0], [-1, 0], torch.int8)
