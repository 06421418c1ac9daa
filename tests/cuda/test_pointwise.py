import math

import numpy as np
import pytest

import numtensor as torch
from numtensor.base import dtypes
from numtensor.core.primitive import PRIMITIVES
from numtensor.kernels.cuda.runtime.abi import LARGE, MAX_BLOCKS, SIMULATED, TILE
from tests.support.cuda.catalog import kernels, users_function
from tests.support.cuda.comparing import FLOATS, numbered, results, same, whole

AWKWARD = [0.0, -0.0, 0.3, -0.7, 1.0, -1.0, 2.5, -3.5, 20.0, 1e-30, 3e5, math.inf, -math.inf, math.nan]
# From these places on, the operands are a family or the order of a derivative: small whole numbers from the host.
# An infinite one would become the largest int64 on a GPU, and its loop would never end.
FIRST_ORDER = {name: 1 for name in PRIMITIVES if name.endswith("_derivative")}
FIRST_ORDER |= {
    "erfcx_ratio": 1,
    "polygamma": 1,
    "gamma_tail_moment": 2,
    "orthogonal_polynomial": 2,
    "zeta_derivative": 2,
}
LOOPS = [kernel[1:] for kernel in kernels() if kernel[0] == "pointwise.loop"]


def operand(name, position, function):
    dtype = dtypes.BY_NAME[name]
    if function.endswith("sinc") and position:  # the order of the derivative
        return whole(len(AWKWARD), dtype=dtype, low=0, high=3)
    if position >= FIRST_ORDER.get(function, math.inf):
        return whole(len(AWKWARD), dtype=dtype, low=1, high=4)
    if dtype.is_floating_point and function != "cast":
        return torch.tensor(AWKWARD, dtype=dtype).roll(3 * position)
    if dtype.is_complex and function != "cast":
        parts = torch.tensor(AWKWARD, dtype=dtype.to_real())
        return torch.complex(parts.roll(3 * position), parts.roll(2 + 5 * position))
    return whole(len(AWKWARD), dtype=dtype, seed=position) * (1.25 if dtype.is_floating_point else True)


@pytest.mark.parametrize("function", sorted({loop[0] for loop in LOOPS}))
def test_every_function_in_every_dtype(function):
    """Each device is within a few units in the last place, and only the GPU fuses a multiplication with an addition."""
    for _, result, *operands in (loop for loop in LOOPS if loop[0] == function):
        dtype, inputs = dtypes.BY_NAME[result], [operand(name, k, function) for k, name in enumerate(operands)]
        apply = (lambda x, dtype=dtype: x.to(dtype)) if function == "cast" else PRIMITIVES[function]
        if not dtype.is_exact and not SIMULATED:
            (got,), (want,) = results(apply, inputs, "cuda"), results(apply, inputs, "cpu")
            error = (1 if dtype.is_half else 16) * torch.finfo(dtype).eps
            np.testing.assert_allclose(got, want, rtol=error, atol=error if function == "sinc" else 0)
        else:
            same(apply, *inputs)


def test_a_users_own_function_and_its_derivatives():
    op = torch.elementwise(users_function)

    def function(x, scale):
        slope = torch.func.grad(lambda x, scale: op(x, scale, 0.25, 1).sum(), (0, 1))
        return op(x, scale, 0.25, 1), *slope(x, scale), torch.func.grad(lambda x: slope(x, scale)[0].sum())(x)

    same(function, whole(2, 5, dtype=torch.float64) / 4, numbered(5, dtype=torch.float64), rtol=1e-11)


def test_broadcasting_and_views():
    same(
        lambda a, b, c: torch.where(c > 0, a.mT, b[::2]) + a[:1, :, :1].mT, numbered(2, 3, 5), numbered(6), whole(5, 1)
    )


def test_more_tiles_than_blocks():
    count = (min(MAX_BLOCKS, 64) + 1) * TILE + 3
    same(lambda x: (x * 2, x[1::3] - x[:-1:3]), numbered(count))


@pytest.mark.parametrize(
    ("function", "length"),
    [
        (lambda x: x.relu(), 4),
        (lambda x: x * 0.5, 4),
        (lambda x: x + x[:, :1], 4),
        (lambda x: x[:, 4:].mul_(x[0, 4:].clone()), 4),
        (lambda x: x > x[0, 0], 4),
        (lambda x: x.double(), 2),
        (lambda x: x.to(torch.uint8), 4),
        (lambda x: x[:, 1:9] + 1, 1),  # misaligned
        (lambda x: x[:, :11] + x[:, :1], 1),
        (lambda x: x.view(-1, 6)[:, :4] + 1, 1),
        (lambda x: x[:, ::2] - x[:, 1::2], 1),
    ],
)
def test_a_large_op_moves_packs_where_its_layouts_allow(function, length, launches):
    same(function, whole(LARGE // 4 + 1, 12))
    assert [kernel[2:] for kernel in launches if kernel[0] == "fused.loop"] == [(length, "int32")]


@pytest.mark.parametrize("function", sorted({loop[0] for loop in LOOPS} - {"cast"}))
def test_large_and_small_ops_give_the_same_bits(function):
    """In float32, or else in the last dtype that the function takes."""
    loops = [loop for loop in LOOPS if loop[0] == function]
    _, _, *operands = next((loop for loop in loops if loop[-1] == "float32"), loops[-1])
    inputs = [operand(name, k, function).cuda() for k, name in enumerate(operands)]
    rows = LARGE // len(AWKWARD) // 4 * 4 + 4
    small, large = PRIMITIVES[function](*inputs), PRIMITIVES[function](*(x.repeat(rows) for x in inputs))
    np.testing.assert_array_equal(large.cpu().numpy(), np.tile(small.cpu().numpy(), rows))


def test_numbers_as_operands():
    same(
        lambda x, i: (1 - x, x * 1e39, x.double() * 0.1, i + 2**40, 7 - i.char(), torch.where(x > 0, -1.5, x)),
        whole(5),
        whole(5).long(),
    )
    with pytest.raises((OverflowError, RuntimeError), match=r"int64|overflow"):
        torch.ones(2, dtype=torch.int64, device="cuda") + 2**70


def test_in_place():
    same(lambda x, y: (x.T[1:].add_(y), x), numbered(3, 4), numbered(3))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_seed_gives_the_numbers_of_the_cpu(dtype):
    def draws(device):
        torch.manual_seed(-3)
        options = {"dtype": dtype, "device": device}
        exact = (
            torch.rand(TILE + 1, **options),
            torch.randint(-5, 2**62, (9,), device=device),
            torch.randperm(11, device=device),
        )
        return exact, torch.randn(50, **options)

    (exact, normal), (want_exact, want_normal) = draws("cuda"), draws("cpu")
    assert all(got.is_cuda and torch.equal(got.cpu(), want) for got, want in zip(exact, want_exact))
    np.testing.assert_allclose(normal.cpu().numpy(), want_normal.numpy(), rtol=16 * np.finfo(dtype.numpy).eps)
