import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numtensor as torch
from numtensor.kernels.cuda import pad as planner
from numtensor.kernels.cuda.runtime.abi import THREADS, TILE
from numtensor.kernels.planning.padding import MODES
from tests.support.cuda.comparing import FLOATS, ONE_OF_EACH_SIZE, numbered, same, whole, with_gradient

NUMPY_MODES = {"replicate": "edge", "circular": "wrap"}


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE, ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_pad_agrees_with_numpy(mode, dtype):
    x = numbered(2, 3, 53, dtype=dtype)
    for before, after in (1, 1), (16, 11), (3, 0):  # rows of a whole number of packs, and not
        got = torch.pad(x.cuda(), (before, after, 2, 1), mode).cpu().numpy()
        want = np.pad(x.numpy(), ((0, 0), (2, 1), (before, after)), NUMPY_MODES.get(mode, mode))
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "widths"),
    [
        ((5 * TILE + 3,), (5, 2)),
        ((2, 6, 24), (2, 2, 1, 1)),
        ((2, 3, 4, 9), (1, 2, 2, 1, 1, 1)),
        ((2, 2, 3, 2, 3), (1, 0, 1, 1, 0, 1, 1, 1, 1, 0)),  # unpad takes three passes
        ((3, 2, 17), (0, 0, 0, 0, 2, 1)),
        ((2, 3), (11, 8, 7, 0)),  # several periods
        ((3, 1), (2, 3)),
        ((4, 19), (-3, 4, 1, -2)),
        ((0, 3), (1, 1)),
        ((2, THREADS + 1, 64), (2, 2, 1, 2)),  # the edges of long rows have threads of their own
        ((THREADS + 3, 147), (5, 1)),
        ((THREADS, 131), (-3, 2)),
    ],
    ids=str,
)
def test_pad_and_its_backward(shape, widths, mode, dtype):
    same(with_gradient(lambda x: torch.pad(x, widths, mode)), numbered(*shape, dtype=dtype))


@pytest.mark.parametrize("mode", MODES)
def test_views_as_input_and_as_gradient(mode):
    def function(x, weights):
        view = x.requires_grad_()[:, 1:, 1::2].mT
        y = torch.pad(view, (2, 1, 1, 2), mode)
        return (
            y,
            *torch.autograd.grad(y, x, weights.permute(2, 1, 0), retain_graph=True),
            *torch.autograd.grad(y.sum(), x),
        )

    same(function, numbered(2, 14, 9), whole(16, 7, 2))


@pytest.mark.parametrize("value", [-0.0, 2.5, float("nan"), float("-inf")])
def test_the_fill_value_keeps_its_bits(value):
    for dtype in FLOATS:
        got = torch.pad(torch.empty(2, 0, dtype=dtype, device="cuda"), (2, 7), value=value)
        assert got.cpu().numpy().tobytes() == np.full((2, 9), value, dtype.numpy).tobytes()


@st.composite
def cases(draw):
    shape = draw(st.lists(st.integers(1, 4), max_size=2)) + [draw(st.integers(1, 26))]
    widths = []
    for size in reversed(shape[draw(st.integers(0, len(shape) - 1)) :]):
        before = draw(st.integers(1 - size, 7))
        widths += before, draw(st.integers(1 - size - min(before, 0), 7))
    return shape, widths, draw(st.sampled_from(MODES))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(cases(), st.sampled_from(FLOATS))
def test_any_widths(case, dtype):
    shape, widths, mode = case
    same(with_gradient(lambda x: torch.pad(x, widths, mode)), numbered(*shape, dtype=dtype))


def test_the_backward_gives_the_same_bits_every_time():
    x = torch.randn(2, 5, TILE + 1, device="cuda", requires_grad=True)
    y = torch.pad(x, (9, 9, 3, 3), "replicate")
    weights = torch.randn_like(y)
    runs = {torch.autograd.grad(y, x, weights, retain_graph=True)[0].cpu().numpy().tobytes() for _ in range(4)}
    assert len(runs) == 1


@pytest.mark.parametrize("mode", MODES)
def test_the_kernels_with_64_bit_indices(mode, monkeypatch):
    monkeypatch.setattr(planner, "index_type", lambda *_: "int64")
    same(with_gradient(lambda x: torch.pad(x, (3, 30, 1, 2), mode)), numbered(2, 3, 23))
