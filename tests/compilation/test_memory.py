"""Temporaries share memory only when their lives do not meet."""

import itertools
import random
import weakref

import numpy as np
import pytest

import numtensor as torch
from numtensor.base.layout import contiguous
from numtensor.compilation import tracing
from numtensor.compilation.arena import LARGE_BYTES, arena_offsets
from numtensor.compilation.program import TraceBuffer
from tests.support.compilation.calling import close, replays, strict, whole_numbers

SHAPE = 128, 128
NBYTES = 4 * 128 * 128


def buffer_of(nbytes):
    return TraceBuffer("v", contiguous((nbytes,), torch.uint8, "cpu"))


def temporary_bytes(compiled):
    return int(compiled.explain().split(" bytes of temporaries")[0].split()[-1])


@pytest.mark.parametrize("seed", range(5))
def test_buffers_that_are_alive_together_do_not_overlap(seed):
    rng = random.Random(seed)
    sizes = [0, 5, 3000, LARGE_BYTES, 3 * LARGE_BYTES, 20 * LARGE_BYTES + 1]
    lives = {buffer_of(rng.choice(sizes)): (start, start + rng.randrange(12)) for start in range(150)}
    offsets, size = arena_offsets([[each for each in lives if index in lives[each]] for index in range(162)])
    assert all(offsets[each] + each.layout.nbytes <= size for each in lives)
    for a, b in itertools.combinations(lives, 2):
        if lives[b][0] <= lives[a][1]:
            assert offsets[a] + a.layout.nbytes <= offsets[b] or offsets[b] + b.layout.nbytes <= offsets[a]


def test_the_room_of_large_buffers_is_joined_and_split():
    halves, whole, quarters = ([buffer_of(4 * LARGE_BYTES // count) for _ in range(count)] for count in (2, 1, 4))
    assert arena_offsets([halves, whole, quarters])[1] < 4.1 * LARGE_BYTES


def test_a_result_takes_the_place_of_an_operand_that_dies():
    def f(x):
        return ((x.flip(0) + x) * x).flip(1)

    x, compiled = whole_numbers(*SHAPE), strict(f)
    close(replays(compiled, x), f(x))
    assert NBYTES <= temporary_bytes(compiled) < 2 * NBYTES


@pytest.mark.parametrize(
    "rest",
    [
        lambda y, x: ((y + x) * x, y),
        lambda y, x: ((y + x) * x).flip(0) + y,
        lambda y, x: (y + y.T) * x,
        lambda y, x: (y + y[0]) * x,
        lambda y, x: (x + y.T) * x,
    ],
    ids=["returned", "read later", "transposed too", "broadcast too", "in another order"],
)
def test_an_operand_is_kept_while_anything_needs_it(rest):
    def f(x):
        return rest(x.flip(0), x)

    x = whole_numbers(*SHAPE)
    before = x.clone()
    close(replays(strict(f), x), f(x))
    assert torch.equal(x, before)


def test_a_first_call_that_loads_weights_from_numpy_keeps_no_copies_of_them(monkeypatch):
    monkeypatch.setattr(tracing, "FIRST_BORROWED_BYTES", NBYTES)
    weights, arrays = [], []

    def f(x):
        while len(weights) < 8:
            array = np.ones(SHAPE, np.float32)
            arrays.append(weakref.ref(array))
            weights.append(torch.tensor(array))
            assert sum(each() is not None for each in arrays) <= 3
        return x + weights[-1]

    compiled = torch.compile(f)
    assert [compiled(torch.ones(())).sum().item() for _ in range(3)] == [2 * 128 * 128] * 3
    assert compiled._cases[0].variant is not None


def test_a_function_that_always_reads_much_from_numpy_is_traced_by_its_second_call(monkeypatch):
    monkeypatch.setattr(tracing, "FIRST_BORROWED_BYTES", 100)
    x, compiled = whole_numbers(*SHAPE), strict(lambda x: x + torch.tensor(np.ones(SHAPE, np.float32)))
    close(compiled(x), x + 1)
    assert not compiled._cases
    close(replays(compiled, x), x + 1)
