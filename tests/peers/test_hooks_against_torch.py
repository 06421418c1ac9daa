"""Dual tensors, the graph and its hooks behave as PyTorch's do."""

import pytest

import numtensor
from tests.support.hook_programs import PROGRAMS, leaf, plain

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda each: each.__name__)
def test_a_program_sees_the_same(program):
    assert plain(program(numtensor)) == plain(program(torch))


def test_pytorch_misses_a_write_to_a_tensor_that_a_pack_hook_has_kept():
    def slope(library):
        x = leaf(library)
        hidden = x * 1
        with library.autograd.graph.saved_tensors_hooks(lambda saved: saved, lambda packed: packed):
            y = hidden * hidden
        hidden.detach().zero_()
        return library.autograd.grad(y.sum(), x)[0].tolist()

    assert slope(torch) == [0, 0, 0]  # and not 2 * x
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        slope(numtensor)
