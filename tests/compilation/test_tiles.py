"""A run of kernels that takes a batch a tile at a time gives what the ops give one by one."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import numtensor as torch
from numtensor.compilation import tiling
from tests.support.compilation.calling import close, replays, strict, whole_numbers

WIDTH = 16


@pytest.fixture
def small_tiles(monkeypatch):
    """Small batches get tiles, whether or not that pays."""
    monkeypatch.setattr(tiling, "TILE_BYTES", 1024)
    monkeypatch.setattr(tiling, "MIN_ROWS_TRAFFIC", 0)


def loops(compiled):
    return [line for line in compiled.explain().splitlines() if line.startswith("for tile in")]


def agrees_in_tiles(f, *args, runs=1):
    compiled = strict(f)
    close(replays(compiled, *args), f(*args))
    assert len(loops(compiled)) == runs


def gradients(x, w):
    def loss(w):
        h = (x @ w) * x
        return ((h @ w) * h).sum()

    return torch.func.grad(loss)(w), x @ w


@pytest.mark.parametrize("rows", [64, 61, 65])
@pytest.mark.parametrize("transposed", [False, True])
def test_gradients_add_up_over_the_tiles(small_tiles, rows, transposed):
    x = whole_numbers(WIDTH, rows).T if transposed else whole_numbers(rows, WIDTH)
    agrees_in_tiles(gradients, x, whole_numbers(WIDTH, WIDTH))


def test_rows_are_followed_through_reshapes_slices_and_short_sums(small_tiles):
    def f(x, w):
        h = (x.flatten(0, 1) @ w).view(x.shape)
        y = h.sum(1) @ w.T
        return y, (h[:, 1] @ w).sum(0), h[:, :, :2].sum(2, keepdim=True), h @ h.mT

    agrees_in_tiles(f, whole_numbers(50, 3, WIDTH), whole_numbers(WIDTH, WIDTH))


@pytest.mark.parametrize(
    "mix",
    [
        lambda h: h * h.sum(0),
        lambda h: h * h[0],
        lambda h: h * h.view(WIDTH, -1).T,
        lambda h: h[1:] * h[:-1],
        lambda h: h.flip(0),
        lambda h: h @ (h.T @ h),
    ],
    ids=["sum", "first row", "view across rows", "neighbours", "flip", "gram matrix"],
)
def test_an_op_that_mixes_rows_waits_for_all_tiles(small_tiles, mix):
    def f(x, w):
        return mix(x @ w @ w) @ w @ w

    agrees_in_tiles(f, whole_numbers(128, WIDTH), whole_numbers(WIDTH, WIDTH), runs=2)


def test_rows_are_gathered_and_joined_in_their_tiles_and_a_bad_index_still_raises(small_tiles):
    def messages(x, edges, w):
        return torch.cat([x[edges[0]], x[edges[1]]], 1) @ w @ w.T

    def unchecked(x, edges, w):
        return x.gather(0, edges[0, :, None].expand(-1, WIDTH)) @ w[:WIDTH] @ w.T

    x, edges, w = whole_numbers(9, WIDTH), torch.randint(9, (2, 70)), whole_numbers(2 * WIDTH, WIDTH)
    bad = edges.clone()
    bad[0, 50] = 9
    for f, in_tiles in ((messages, 3), (unchecked, 0)):
        compiled = strict(f)
        close(replays(compiled, x, edges, w), f(x, edges, w))
        assert loops(compiled) and len(re.findall(r"\n    \w+ = (cat|gather)", compiled.explain())) == in_tiles
        with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
            compiled(x, bad, w)


def test_a_weight_is_written_after_all_tiles_have_read_it(small_tiles):
    def step(x, w):
        y = x @ w @ w
        w -= (x.T @ y).sign()
        return y @ w

    x, w = whole_numbers(128, WIDTH), whole_numbers(WIDTH, WIDTH)
    compiled, own = strict(step), w.clone()
    for _ in range(3):
        close((compiled(x, own), own), (step(x, w), w))
    assert loops(compiled)


def test_a_result_with_a_history_has_tiles_in_both_directions(small_tiles):
    def f(x, w):
        return ((x @ w) * x) @ w

    x, w = whole_numbers(70, WIDTH).requires_grad_(), whole_numbers(WIDTH, WIDTH).requires_grad_()
    compiled = strict(f)
    close(*(torch.autograd.grad(y, (x, w), x.detach()) for y in (replays(compiled, x, w), f(x, w))))
    assert loops(compiled)


def test_a_batch_that_outgrows_the_cache_gets_tiles_with_the_same_bits_on_any_threads(three_threads):
    x, w = torch.randn(30_001, WIDTH), torch.randn(WIDTH, WIDTH)
    compiled = strict(gradients)
    results = [replays(compiled, x, w)]
    with ThreadPoolExecutor(3) as pool:
        results += pool.map(lambda _: compiled(x, w), range(3))
    torch.set_num_threads(1)
    results.append(replays(strict(gradients), x, w))
    assert loops(compiled)
    assert all(torch.equal(a, b) for result in results for a, b in zip(result, results[0]))
    for got, want in zip(results[0], gradients(x.double(), w.double())):
        assert (got - want).norm() < 1e-6 * want.norm()


@pytest.mark.parametrize(("rows", "width"), [(100, WIDTH), (4000, 256)], ids=["small batch", "large weights"])
def test_there_are_no_tiles_where_they_would_not_pay(rows, width):
    compiled = strict(gradients)
    compiled(torch.ones(rows, width), torch.ones(width, width))
    assert not loops(compiled)


def write_column(a, b, w):
    a = a.clone()
    a[:, 0] = b[:, 1]
    return a


MOVES = [
    lambda a, b, w: a @ w,
    lambda a, b, w: a @ w.T,
    lambda a, b, w: (w @ a.T).T,
    lambda a, b, w: a + b,
    lambda a, b, w: a * b[:, 2:3],
    lambda a, b, w: a + b[3],
    lambda a, b, w: a + b.sum(1, keepdim=True),
    lambda a, b, w: a + b.sum(0) / 64,
    lambda a, b, w: a @ (a.T @ b + b.T @ b) / 1024,
    lambda a, b, w: (a[:, :, None] * b[:, None, :3]).mT.contiguous().sum(1),
    lambda a, b, w: (a.reshape(-1, 4, 4) @ b.reshape(-1, 4, 4).mT).flatten(1),
    lambda a, b, w: (a.reshape(-1, 4) @ w[:4, :4]).reshape(a.shape),
    lambda a, b, w: a.reshape(WIDTH, -1).T + b,
    lambda a, b, w: torch.where(a > 0, a, b),
    write_column,
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_generated_programs(small_tiles, seed):
    rng = random.Random(seed)
    program = [(rng.choice(MOVES), rng.randrange(k + 1)) for k in range(8)]

    def f(x, w):
        values = [x @ w @ w]
        for move, other in program:
            values.append(move(values[-1], values[other], w))
        return values[-1].sum(), values[4]

    step = torch.func.grad(f, argnums=(0, 1), has_aux=True)
    args = [torch.randn(rows, WIDTH, dtype=torch.float64) / 4 for rows in (rng.choice([32, 48, 67]), WIDTH)]
    compiled = strict(step)
    close(replays(compiled, *args), step(*args))
    assert loops(compiled)
