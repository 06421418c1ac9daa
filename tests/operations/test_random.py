"""Random ops: their distributions, their seeds, and their meaning under vmap."""

import copy
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numtensor as torch
from tests.support.op_table import RANDOM_OPS

N = 100_000
normal_cdf = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)
each_random_op = pytest.mark.parametrize("op", [op for op in RANDOM_OPS if "empty" not in op.name], ids=str)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def seeded_generator(seed):
    return torch.Generator().manual_seed(seed)


def assert_frequencies(samples, probabilities):
    """Each count lies within five standard deviations."""
    p, total = np.array(probabilities), len(samples)
    counts = np.bincount(np.asarray(samples, "int64"), minlength=len(p))
    assert (abs(counts - total * p) <= 5 * np.sqrt(total * p * (1 - p))).all(), counts / total


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("draw", "cdf"),
    [
        (torch.rand_like, lambda x: x),
        (torch.randn_like, normal_cdf),
        (lambda x: x.uniform_(-1, 3), lambda x: (x + 1) / 4),
        (lambda x: x.normal_(2, 3), lambda x: normal_cdf((x - 2) / 3)),
        (lambda x: torch.normal(x + 2, x + 3), lambda x: normal_cdf((x - 2) / 3)),
        (lambda x: x.exponential_(2), lambda x: -np.expm1(-2 * x)),
    ],
    ids=["rand", "randn", "uniform_", "normal_", "normal", "exponential_"],
)
def test_continuous_distributions(draw, cdf, dtype):
    levels = cdf(draw(torch.zeros(N, dtype=dtype)).double().numpy())
    assert abs(np.sort(levels) - np.arange(N) / N).max() < 2.5 / math.sqrt(N)  # Kolmogorov's test, at p < 1e-5
    assert_frequencies(np.digitize(levels, [0.001, 0.999]), [0.001, 0.998, 0.001])
    cells = np.minimum(levels * 4, 3).astype(int)
    assert_frequencies(cells[::2] * 4 + cells[1::2], [1 / 16] * 16)  # neighbours are independent


@pytest.mark.parametrize(
    ("draw", "probabilities"),
    [
        (lambda: torch.randint(-2, 5, (N,)) + 2, [1 / 7] * 7),
        (lambda: torch.randint(256, (N,), dtype=torch.uint8), [1 / 256] * 256),
        (lambda: torch.randint(3 * 2**61, (N,)) // 2**61, [1 / 3] * 3),
        (lambda: torch.randint(-(2**63), 2**63 - 1, (N,)) < 0, [0.5, 0.5]),
        (lambda: torch.zeros(N, dtype=torch.int8).random_(), [1 / 128] * 128),
        (lambda: torch.zeros(N).random_(3), [1 / 3] * 3),
        (lambda: torch.bernoulli(torch.full((N,), 0.2)), [0.8, 0.2]),
        (lambda: torch.zeros(N).bernoulli_(0), [1, 0]),
        (lambda: torch.zeros(N).bernoulli_(1), [0, 1]),
        (lambda: torch.multinomial(torch.tensor([0.0, 1, 0, 3, 4, 0]), N, True), [0, 1 / 8, 0, 3 / 8, 1 / 2, 0]),
        (lambda: torch.multinomial(torch.tensor([1.0, 0, 3]).expand(N, 3), 2)[:, 1], [3 / 4, 0, 1 / 4]),
        (lambda: torch.multinomial(torch.full((3,), 1e308, dtype=torch.float64), N, True), [1 / 3] * 3),
        (lambda: torch.multinomial(torch.tensor([0, 1e-320], dtype=torch.float64).expand(9, 2), 1)[:, 0], [0, 1]),
    ],
)
def test_discrete_distributions(draw, probabilities):
    assert_frequencies(draw().numpy(), probabilities)


def test_all_permutations_are_as_likely():
    counts = Counter(tuple(torch.randperm(3).tolist()) for _ in range(3000))
    assert all(sorted(order) == [0, 1, 2] for order in counts)
    assert_frequencies(np.repeat(range(len(counts)), list(counts.values())), [1 / 6] * 6)


def test_uniform_stays_below_its_end_and_refuses_a_range_that_overflows():
    assert (torch.zeros(N).uniform_(1000, 1000.001) < 1000.001).all()
    for bound in (math.inf, 3e38):
        with pytest.raises(RuntimeError, match="uniform_"):
            torch.zeros(2).uniform_(-bound, bound)


def many_draws(case, **options):
    return [case(*case.tensors(), **options).tolist() for _ in range(4)]


@each_random_op
def test_a_seed_fixes_the_values(op):
    case = op.cases("float32")[0]
    first, second = many_draws(case), many_draws(case)
    torch.manual_seed(0)
    assert many_draws(case, generator=seeded_generator(0)) == first != second
    assert many_draws(case, generator=seeded_generator(1)) != first
    assert many_draws(case) == first  # the generators left the default stream alone


def test_near_seeds_give_unrelated_streams():
    values = [value for seed in range(-3, 4) for value in torch.randint(2**62, (99,), generator=seeded_generator(seed))]
    assert len(set(map(int, values))) == len(values)


def test_states():
    torch.rand(3)
    state, twin = torch.get_rng_state(), copy.deepcopy(torch.default_generator)
    want = torch.rand(5).tolist()
    torch.set_rng_state(state)
    assert torch.rand(5).tolist() == torch.rand(5, generator=twin).tolist() == want
    assert (torch.initial_seed(), seeded_generator(-1).initial_seed()) == (0, 2**64 - 1)
    assert torch.seed() == torch.initial_seed() != 0
    with pytest.raises(RuntimeError, match="get_state"):
        torch.set_rng_state(torch.zeros(5056, dtype=torch.uint8))
    with pytest.raises(RuntimeError, match="64 bits"):
        torch.manual_seed(2**64)


def test_threads_never_draw_the_same_numbers():
    with ThreadPoolExecutor(4) as pool:
        values = np.concatenate(list(pool.map(lambda _: torch.randint(2**62, (5000,)).numpy(), range(40))))
    assert len(np.unique(values)) == len(values)


@each_random_op
@pytest.mark.parametrize("chunk_size", [None, 5])
@pytest.mark.parametrize("batched", [False, True])
def test_randomness_under_vmap(op, batched, chunk_size):
    case = op.cases("float32")[0]
    inputs = [x.expand(12, *x.shape) if batched else x for x in case.tensors()]

    def samples(randomness):
        in_dims = (0, *[0 if batched else None] * len(inputs))
        draw = torch.vmap(
            lambda _, *tensors: case(*map(torch.clone, tensors)), in_dims, 0, randomness, chunk_size=chunk_size
        )
        return [str(row.tolist()) for row in draw(torch.zeros(12), *inputs)]

    with pytest.raises(RuntimeError, match="randomness='different'"):
        samples("error")
    assert set(samples("same")) == {str(case(*case.tensors(), generator=seeded_generator(0)).tolist())}
    assert len(set(samples("different"))) > 6


@pytest.mark.parametrize("outer", ["same", "different"])
@pytest.mark.parametrize("inner", ["same", "different"])
def test_randomness_of_nested_vmaps(outer, inner):
    values = torch.vmap(torch.vmap(torch.rand_like, randomness=inner), randomness=outer)(torch.zeros(2, 3))
    assert (len(set(values[:, 0].tolist())), len(set(values[0].tolist()))) == (
        1 if outer == "same" else 2,
        1 if inner == "same" else 3,
    )
