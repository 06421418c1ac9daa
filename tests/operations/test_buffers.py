"""Tensors on other objects' memory, tensors that change their size, and the small questions about both."""

import array

import numpy as np
import pytest

import numtensor as torch


def test_frombuffer_shares_the_bytes_that_it_is_told_to():
    memory = array.array("i", [1, 2, 3, 4])
    x = torch.frombuffer(memory, dtype=torch.int32, count=2, offset=4)
    x += 10
    assert memory.tolist() == [1, 12, 13, 4]
    assert torch.frombuffer(bytearray(b"\x80\x3f"), dtype=torch.bfloat16).tolist() == [1]
    assert torch.frombuffer(bytearray(b"\0\7\0"), dtype=torch.int16, offset=1).tolist() == [7]


def test_frombuffer_leaves_bytes_unchanged():
    constant = bytes([1, 2])
    assert torch.frombuffer(constant, dtype=torch.uint8).add_(1).tolist() == [2, 3]
    assert list(constant) == [1, 2]


@pytest.mark.parametrize("options", [{"offset": 8}, {"offset": -4}, {"offset": 1}, {"count": 3}, {"count": 0}], ids=str)
def test_frombuffer_stays_within_the_buffer(options):
    with pytest.raises(ValueError, match="buffer of 8"):
        torch.frombuffer(bytearray(8), dtype=torch.int32, **options)


@pytest.mark.parametrize("make", [torch.zeros, np.zeros, lambda n: array.array("f", [0] * n)])
@pytest.mark.parametrize("copy", [None, False, True])
def test_asarray_shares_unless_it_is_to_copy(make, copy):
    source = make(2)
    torch.asarray(source, copy=copy).add_(1)
    assert source[0] == (0 if copy else 1)


def test_asarray_refuses_a_copy_that_was_forbidden():
    for source in [1.0], np.zeros(2), torch.zeros(2):
        with pytest.raises(ValueError, match="copy=False"):
            torch.asarray(source, dtype=torch.int64, copy=False)


def test_asarray_keeps_a_history_unless_told_otherwise():
    x = torch.ones(2, requires_grad=True)
    torch.asarray(x, dtype=torch.float64, copy=True).sum().backward()
    assert x.grad.tolist() == [1, 1]
    assert not torch.asarray(x, requires_grad=False).requires_grad and x.requires_grad
    assert torch.asarray([1.0], requires_grad=True).requires_grad
    assert torch.asarray(np.float64(0.5)).dtype == torch.float64


def test_resize_shows_the_storage_while_that_has_room():
    x = torch.arange(6.0)
    alias = x[:]
    assert x.resize_(2, 2) is x and x.tolist() == [[0, 1], [2, 3]]
    assert x.resize_((5,)).tolist() == [0, 1, 2, 3, 4]
    x[0] = 9
    assert alias[0] == 9
    assert x.resize_as_(torch.zeros(2, 4)).tolist() == [[9, 1, 2, 3], [4, 5, 0, 0]]
    assert torch.empty(0).resize_(2).tolist() == [0, 0]
    assert torch.arange(4).view(2, 2).T.resize_(3).tolist() == [0, 1, 2]
    assert torch.arange(4)[2:].resize_(3).tolist() == [2, 3, 0]


def test_resize_cannot_lead_to_a_wrong_gradient():
    w, x = torch.ones(2, requires_grad=True), torch.ones(2)
    with pytest.raises(RuntimeError, match="requires grad"):
        w.resize_(3)
    with pytest.raises(RuntimeError, match="inside a transform"):
        torch.vmap(lambda row: row.resize_(3))(torch.ones(2, 2))
    y = (w * x).sum()
    x.resize_(1)
    with pytest.raises(RuntimeError):
        y.backward()


def test_dim_order_is_that_of_empty_permuted():
    x = torch.empty_permuted((2, 3, 4), (2, 0, 1))
    assert (x.shape, x.stride(), x.dim_order()) == ((2, 3, 4), (3, 1, 6), (2, 0, 1))


def test_python_functions_of_elements():
    x = torch.arange(4).view(2, 2).T
    assert x.apply_(lambda a: a * a).tolist() == [[0, 4], [1, 9]]
    assert x.map_(torch.tensor([10, 20]), lambda a, b: b - a).tolist() == [[10, 16], [9, 11]]
    with pytest.raises(RuntimeError, match="no derivatives"):
        torch.ones(1, requires_grad=True).clone().apply_(abs)


def test_questions():
    kinds = [torch.bool, torch.int64, torch.float16, torch.complex64]
    assert [[torch.can_cast(a, b) for b in kinds] for a in kinds] == np.tri(4, dtype=bool).T.tolist()
    assert torch.can_cast(torch.float64, torch.float16)
    assert [torch.tensor([value]).is_nonzero() for value in (0, 2)] == [False, True]
    assert [torch.ones(2).is_same_size(torch.ones(n)) for n in (1, 2)] == [False, True]
    assert [torch.ones(1, dtype=each).is_signed() for each in (torch.uint8, torch.int8)] == [False, True]
