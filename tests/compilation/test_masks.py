"""What one side of a compiled call drops does not count on the other side either."""

import pytest

import numtensor as torch

DROPS = {
    "where": lambda y: torch.where(y > 0, y, 0).sum(),
    "slice": lambda y: y[1:].sum(),
    "index": lambda y: y[torch.arange(1, 2)].sum(),
}


@pytest.mark.parametrize("drop", DROPS.values(), ids=DROPS)
@pytest.mark.parametrize("compiled_part", ["root", "drop"])
def test_masks_cross_the_edge_of_a_compiled_call(drop, compiled_part):
    root = torch.compile(lambda x: x.sqrt(), fullgraph=True) if compiled_part == "root" else torch.sqrt
    drop = torch.compile(drop, fullgraph=True) if compiled_part == "drop" else drop
    for _ in range(3):  # the first call runs eagerly
        x = torch.tensor([0.0, 4.0], requires_grad=True)
        assert torch.autograd.grad(drop(root(x)), x)[0].tolist() == [0, 1 / 4]
        (slope,) = torch.autograd.grad(drop(root(x)), x, create_graph=True)
        assert torch.autograd.grad(slope.sum(), x)[0].tolist() == [0, -1 / 32]


def test_a_compiled_backward_pass_follows_the_values_of_each_call():
    drop = torch.compile(DROPS["where"], fullgraph=True)
    for values, wanted in (([1.0, 4.0], [0.5, 0.25]), ([0.0, 4.0], [0, 0.25]), ([4.0, 0.0], [0.25, 0])):
        x = torch.tensor(values, requires_grad=True)
        assert torch.autograd.grad(drop(x.sqrt()), x)[0].tolist() == wanted


def test_the_input_of_tanh_may_be_overwritten_in_a_compiled_call():
    def f(x):
        y = x * 2
        z = y.tanh()
        y += 1
        return (z * y).sum()

    compiled, x = torch.compile(f, fullgraph=True), torch.tensor([0.5, -1.0], requires_grad=True)
    for _ in range(3):
        torch.testing.assert_close(torch.autograd.grad(compiled(x), x), torch.autograd.grad(f(x), x))
