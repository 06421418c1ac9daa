"""`cat`, `pad` and their gradients give the same without the copies that `compile` spares."""

import math

import pytest

import numtensor as torch
import numtensor.nn.functional as F
from numtensor.compilation import padding, placing
from tests.support.compilation.calling import close, kernels, replays, strict, whole_numbers

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(placing, "MIN_PART_BYTES", 0)
    monkeypatch.setattr(placing, "MIN_ROW", 2)
    monkeypatch.setattr(padding, "MIN_PIECE_BYTES", 0)


def count_of(name, f, *args):
    """How many kernels of that name are left."""
    compiled = strict(f)
    close(replays(compiled, *args), f(*args))
    return sum(f" = {name}(" in line for line in kernels(compiled))


def written_later(x):
    part = x.flip(0)
    joined = torch.cat([part, x])
    joined += 1
    return joined, part.flip(1)


def part_written_later(x):
    part = x.flip(0)
    joined = torch.cat([part, x])
    part += 1
    return joined, part.flip(1)


@pytest.mark.parametrize(
    ("f", "left"),
    [
        (lambda x: torch.cat([-x, x, x * x], 1), 0),
        (lambda x: torch.cat([(y := x.flip(0)), y.T.flip(0), x]), 0),
        (lambda x: torch.cat([torch.cat([x.flip(0), x.flip(1)]), x]), 0),
        (lambda x: torch.cat([(y := x.flip(0)), y]), 1),
        (lambda x: (torch.cat([(y := x.flip(0)), x]), torch.cat([x, y])), 1),
        (lambda x: (torch.cat([(y := x.flip(0)), x]), y), 1),
        (lambda x: torch.cat([x.flip(0).T, x]), 1),
        (written_later, 1),
        (part_written_later, 1),
    ],
    ids=["pointwise", "whole", "nested", "twice", "in two", "returned", "transposed", "written", "part written"],
)
def test_parts_are_made_in_their_places_if_nothing_else_could_tell(f, left):
    assert count_of("cat", f, whole_numbers(16, 16)) == left


@pytest.mark.parametrize(
    ("parts", "left"),
    [
        (lambda x: (x[:, :8], x[:, 8:]), 0),
        (lambda x: (x[:, :8], x[:, 4:12]), 1),
        pytest.param(lambda x: (x[:8], x[8:]), 0, marks=slow),
        pytest.param(lambda x: (x[:, :4], x[:, 4:8]), 1, marks=slow),
        pytest.param(lambda x: (x[:8, :8], x[:8, 8:]), 1, marks=slow),
        pytest.param(lambda x: (x[:, ::2], x[:, 1::2]), 1, marks=slow),
    ],
    ids=["columns", "overlapping", "rows", "half of the columns", "half of the rows", "interleaved"],
)
def test_gradients_of_slices_need_no_zeros_if_they_fill_the_whole(parts, left):
    gradient = torch.func.grad(lambda x: math.prod(parts(x)).sum())
    assert count_of("assemble", gradient, whole_numbers(16, 16)) == left


@pytest.mark.parametrize(
    ("widths", "options", "left"),
    [
        ((0, 1, 2, 0), {}, 0),
        pytest.param((4, 0, 0, 5), {"stride": 2, "padding": 1}, 0, marks=slow),
        pytest.param((1, 2, 3, 4), {"dilation": 2, "groups": 4}, 0, marks=slow),
        pytest.param((-1, 2, 0, 0), {}, 1, marks=slow),
    ],
)
def test_a_convolution_adds_a_border_of_zeros_itself(widths, options, left):
    def step(x, w):
        y, pull = torch.func.vjp(lambda x, w: F.conv2d(F.pad(x, widths), w, **options), x, w)
        return y, pull(y)

    args = whole_numbers(2, 4, 9, 10), whole_numbers(4, 4 // options.get("groups", 1), 3, 3)
    assert count_of("pad", step, *args) == count_of("unpad", step, *args) == left


@slow
@pytest.mark.parametrize("groups", [1, 4])
def test_an_infinite_weight_meets_the_zeros_of_a_border_that_is_spared(groups):
    x, w = torch.ones(2, 4, 9, 20), torch.ones(4, 4 // groups, 3, 3)
    w[0, 0, 0, 0] = math.inf
    assert count_of("pad", lambda x, w: F.conv2d(F.pad(x, (2, 0, 3, 0)), w, groups=groups), x, w) == 0


@pytest.mark.parametrize(("dim", "value", "left"), [(0, 1, 0), (1, 1, 0), (2, 1, 1)])
def test_the_parts_of_a_cat_are_padded_into_their_places(dim, value, left):
    def f(x, y):
        return F.pad(torch.cat([x, y.mT], dim), (1, 2, 2, 0), value=value)

    assert count_of("cat", f, whole_numbers(3, 2, 5, 5), whole_numbers(3, 2, 5, 5)) == left
