"""A pointwise kernel that runs on each finished block of a product gives what it gives on the whole result."""

import pytest

import numtensor as torch
import numtensor.nn.functional as F
from numtensor.compilation import endings, overwriting
from numtensor.kernels.cpu import endings as planner
from tests.support.compilation.calling import close, kernels, replays, strict, whole_numbers

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(endings, "MIN_BYTES", 1)
    monkeypatch.setattr(endings, "MIN_BYTES_WITH_RESIDUAL", 1)
    monkeypatch.setattr(overwriting, "MIN_BYTES", 1)
    monkeypatch.setattr(planner, "SHORTEST_ROW", 2)


def count_endings(compiled):
    return sum("on each block" in line for line in kernels(compiled))


def agrees(f, *args, count=1):
    compiled = strict(f)
    close(replays(compiled, *args), f(*args))
    assert count_endings(compiled) == count


def layer(x, w, bias, residual):
    return (x @ w + bias).relu() + residual


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [((70,), 9, 64), ((3, 500), 300, 64), ((300,), 300, 640), pytest.param((130,), 70, 333, marks=slow)],
    ids=["one panel", "chunks of the depth", "blocks of columns", "ragged"],
)
def test_each_element_of_a_matrix_product_is_ended_once(three_threads, rows, depth, columns):
    x, w = whole_numbers(*rows, depth), whole_numbers(columns, depth).T
    agrees(layer, x, w, whole_numbers(columns), whole_numbers(*rows, columns))


def test_a_stack_of_products_is_ended():
    agrees(layer, whole_numbers(3, 40, 9), whole_numbers(3, 9, 64), whole_numbers(64), whole_numbers(3, 40, 64))


def test_a_product_in_shares_of_its_depth_is_ended_only_when_those_are_added_up():
    agrees(layer, whole_numbers(32, 9000), whole_numbers(9000, 64), whole_numbers(64), whole_numbers(32, 64), count=0)


def test_an_ending_does_not_overwrite_what_the_product_still_reads():
    def f(x, w, bias):
        h = x.flip(0)
        sums = h @ w
        return (sums + bias).relu() + h, sums

    agrees(f, whole_numbers(600, 384), whole_numbers(384, 384), whole_numbers(384))


def test_a_kernel_that_writes_to_an_operand_of_the_product_is_no_ending():
    def f(x, w):
        x += x @ w

    x, w = whole_numbers(600, 384), whole_numbers(384, 384)
    compiled, own = strict(f), x.clone()
    for _ in range(2):
        compiled(own, w), f(x, w)
    assert torch.equal(own, x) and not count_endings(compiled)


@slow
def test_a_product_does_not_move_past_a_write_to_its_operand():
    def f(x, w):
        x = x.clone()
        sums = x @ w
        x[0] = 5
        return sums * x.sum(0)

    agrees(f, whole_numbers(48, 64), whole_numbers(64, 64), count=0)


@slow
@pytest.mark.parametrize(
    ("rest", "count"),
    [
        (lambda y: y.relu().T.contiguous(), 1),
        (lambda y: y + y.T, 0),
        (lambda y: y[1:].relu(), 0),
        (lambda y: (y.relu_(), y > 1), 1),
        (lambda y: y.view(4, 16, 4, 16).transpose(1, 2).double(), 1),
        (lambda y: (y.relu(), y), 1),
    ],
    ids=["transposed copy", "two views", "part", "in place", "other dtype", "both"],
)
def test_views_of_the_result(rest, count):
    agrees(lambda x, w: rest(x @ w), whole_numbers(64, 9), whole_numbers(9, 64), count=count)


@slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.Conv2d(3, 8, 3, padding=1),
        lambda: torch.nn.Conv2d(8, 8, 3, groups=8),
        lambda: torch.nn.ConvTranspose2d(3, 8, 4, 2),
    ],
    ids=["dense", "depthwise", "transposed"],
)
def test_batch_norm_is_the_ending_of_a_convolution_and_follows_its_statistics(make):
    conv, norm = make(), torch.nn.BatchNorm2d(8).eval()
    x = torch.randn(2, conv.in_channels, 12, 12)

    @torch.no_grad()
    def infer(x):
        return F.relu(norm(conv(x)), inplace=True)

    compiled = strict(infer)
    replays(compiled, x)
    for each in (norm.running_mean, norm.running_var, norm.weight, conv.weight):
        each.detach().uniform_(0.5, 1)
        close(replays(compiled, x), infer(x))
    assert count_endings(compiled) == 1
