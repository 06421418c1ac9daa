"""repr and format."""

import math

import pytest

import numtensor as torch


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: torch.tensor(3), "tensor(3)"),
        (lambda: torch.tensor([True, False]), "tensor([ True, False])"),
        (lambda: torch.tensor([-1.0, 20.0]), "tensor([-1., 20.])"),
        (lambda: torch.tensor([0.5, -0.0]), "tensor([ 0.5000, -0.0000])"),
        (lambda: torch.tensor([1e-5, 1.0]), "tensor([1.0000e-05, 1.0000e+00])"),
        (lambda: torch.tensor([1.5, math.nan, -math.inf]), "tensor([1.5000,    nan,   -inf])"),
        (lambda: torch.tensor(0.5, dtype=torch.float64), "tensor(0.5000, dtype=numtensor.float64)"),
        (lambda: torch.tensor([[1], [20]], dtype=torch.int8), "tensor([[ 1],\n        [20]], dtype=numtensor.int8)"),
        (lambda: torch.zeros(0), "tensor([])"),
        (lambda: torch.zeros(0, 2).long(), "tensor([], size=(0, 2), dtype=numtensor.int64)"),
        (lambda: torch.ones(1, requires_grad=True), "tensor([1.], requires_grad=True)"),
        (lambda: torch.ones(1, requires_grad=True) * 2, "tensor([2.], grad_fn=<MulBackward>)"),
        (lambda: torch.arange(2000), "tensor([   0,    1,    2, ..., 1997, 1998, 1999])"),
        (lambda: torch.ones(1).expand(10**12), "tensor([1., 1., 1., ..., 1., 1., 1.])"),
    ],
)
def test_repr(make, text):
    assert repr(make()) == str(make()) == text


def test_print_options():
    x = torch.arange(30) / 4
    assert max(map(len, repr(x).splitlines())) <= 80
    torch.set_printoptions(precision=2, threshold=10, edgeitems=1)
    try:
        assert repr(x) == "tensor([0.00, ..., 7.25])"
        with pytest.raises(ValueError, match="edgeitems"):
            torch.set_printoptions(precision=1, edgeitems=0)
        assert repr(x[1]) == "tensor(0.25)"
    finally:
        torch.set_printoptions(precision=4, threshold=1000, edgeitems=3)


def test_format():
    loss = torch.tensor(0.125, requires_grad=True)
    assert f"{loss:.2e} {loss} {torch.tensor([7]):03d} {torch.arange(2)}" == "1.25e-01 0.125 007 tensor([0, 1])"
    with pytest.raises(TypeError, match="one number"):
        format(torch.ones(2), ".2f")


def test_printing_under_vmap_shows_all_samples():
    seen = []
    torch.vmap(lambda x: seen.append(repr(x)) or x)(torch.arange(2))
    assert seen == ["tensor([0, 1], batch_dims=1)"]
