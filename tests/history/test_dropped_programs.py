"""Random chains of ops whose dropped rows are poisoned, against the same chain on harmless values.

A program runs stages on a matrix, each of which keeps the rows apart, and then drops some rows. The derivatives must
not depend on what those rows held, by the input or by the weight, at any order and under any transform.
"""

import math
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numtensor as torch
from numtensor import func

F = torch.nn.functional
ROWS, WIDTH = 5, 4
POISONS = (math.nan, math.inf, -math.inf, 0.0, -1.0, 1e300)


def overwritten_column(x, w):
    y = x.clone()
    y[:, 1] = y[:, 0].clone().exp()
    return y


def written_row_by_row(x, w):
    y = torch.zeros_like(x)
    for row in range(ROWS):
        y[row] = x[row].abs().sqrt()
    return y


STAGES = {
    "sqrt": lambda x, w: x.abs().sqrt(),
    "log": lambda x, w: (x * x).log(),
    "exp": lambda x, w: (x / 4).exp(),
    "quotient": lambda x, w: w[0] / (x * x + x.abs()),
    "power": lambda x, w: x.abs() ** w[1].abs(),
    "tanh": lambda x, w: x.tanh() * x,
    "gelu": lambda x, w: F.gelu(x) + 1,
    "relu": lambda x, w: (x @ w).relu() + 0.5,
    "where": lambda x, w: torch.where(x > 0.7, x.log() + 2, x * w[2]),
    "clamp": lambda x, w: (x * w[3]).clamp(-0.9, 1.1),
    "transposed": lambda x, w: (x.T * w[:, :1]).T,
    "reshaped": lambda x, w: x.reshape(-1).sin().reshape(ROWS, WIDTH) + 2,
    "flipped": lambda x, w: x.flip(1) * x,
    "halves": lambda x, w: torch.cat([part.abs().sqrt() for part in x.chunk(2, 1)[::-1]], 1),
    "stacked": lambda x, w: torch.stack([row.cos() + 2 for row in x]),
    "padded": lambda x, w: F.pad(x, (1, -1), value=0.5) * x,
    "gathered": lambda x, w: x[:, [2, 0, 0, 1]].square(),
    "sorted": lambda x, w: x.sort(1).values * x,
    "overwritten": overwritten_column,
    "row by row": written_row_by_row,
    "sum": lambda x, w: x / x.square().sum(1, keepdim=True),
    "amax": lambda x, w: x * x.amax(1)[:, None],
    "prod": lambda x, w: x + x.tanh().prod(1, keepdim=True),
    "cumulative": lambda x, w: x.cumsum(1) + x.tanh().cumprod(1),
    "norm": lambda x, w: x / x.norm(dim=1, keepdim=True),
    "3-norm": lambda x, w: x * x.norm(3, dim=1)[:, None],
    "std": lambda x, w: x * x.std(1, keepdim=True),
    "softmax": lambda x, w: x.softmax(1),
    "log_softmax": lambda x, w: x.T.log_softmax(0).T,
    "logsumexp": lambda x, w: x - x.logsumexp(1, keepdim=True),
    "layer_norm": lambda x, w: F.layer_norm(x, (WIDTH,), w[0], w[1]),
    "rms_norm": lambda x, w: F.rms_norm(x, (WIDTH,), w[2]),
    "linear": lambda x, w: F.linear(x, w, w[0]),
    "from the left": lambda x, w: (w @ x.T).T,
    "batched product": lambda x, w: (x.reshape(ROWS, 2, 2) @ (x.reshape(ROWS, 2, 2).mT + w[:2, :2])).flatten(1),
    "solve": lambda x, w: torch.linalg.solve(w + 2 * torch.eye(WIDTH), x.T).T,
    "triangle": lambda x, w: torch.linalg.solve_triangular(w + 1, x.T, upper=True).T,
    "convolution": lambda x, w: F.conv1d(x[:, None], w[None, :1, :3], padding=1)[:, 0],
}


def zeroed(y, index):
    y = y.clone()
    y[index] = 0
    return y


def ignored(y, kept):
    return F.cross_entropy(y, torch.where(kept, 1, -100), reduction="none")


# Each drops the first and the last row, which `kept` does not hold.
DROPS = {
    "where": lambda y, kept: torch.where(kept[:, None], y, 0),
    "masked_fill": lambda y, kept: y.masked_fill(~kept[:, None].expand(ROWS, WIDTH), 1.0),
    "slice": lambda y, kept: y[1:-1],
    "rows one by one": lambda y, kept: y[1] * y[2] + y.T[:, 3],
    "index": lambda y, kept: y[[3, 1, 2, 1]],
    "gather": lambda y, kept: y.gather(0, torch.tensor([[1, 2, 3, 1], [3, 3, 2, 2]])),
    "crop": lambda y, kept: F.pad(y, (0, 0, -1, -1)),
    "triangles": lambda y, kept: y.tril(-1).triu(-3)[:-1],
    "overwritten slice": lambda y, kept: zeroed(y, slice(None, None, ROWS - 1)),
    "overwritten by index": lambda y, kept: zeroed(y, [0, ROWS - 1]),
    "overwritten by mask": lambda y, kept: zeroed(y, ~kept),
    "ignored label": ignored,
}


def gradients(f, x, w):
    x, w = x.clone().requires_grad_(), w.clone().requires_grad_()
    return torch.autograd.grad(f(x, w), (x, w), materialize_grads=True)


def third_order(f, x, w):
    x, w = x.clone().requires_grad_(), w.clone().requires_grad_()
    y, found = f(x, w), []
    for _ in range(3):
        found += torch.autograd.grad(y, (x, w), create_graph=True, materialize_grads=True)
        y = found[-2].sin().sum() + found[-1].sin().sum()
    return found


def compiled(f, x, w):
    step = torch.compile(lambda x, w: gradients(f, x, w), fullgraph=True)
    step(torch.full_like(x, 0.5), w)  # a trace that saw harmless values must serve the others
    return step(x, w)


def hessian_product(f, x, w):
    return func.jvp(func.grad(f, (0, 1)), (x, w), (torch.ones_like(x), torch.ones_like(w)))[1]


BOTH = 0, 1
WAYS = {
    "backward": gradients,
    "third order": third_order,
    "vmap of grad": lambda f, x, w: func.vmap(func.grad(f, BOTH), (0, None))(torch.stack([x, x * 1.01]), w),
    "grad of vmap": lambda f, x, w: gradients(lambda x, w: func.vmap(f, (0, None))(x[None], w).sum(), x, w),
    "jacfwd": lambda f, x, w: func.jacfwd(f, BOTH)(x, w),
    "jvp of grad": hessian_product,
    "grad of jvp": lambda f, x, w: gradients(lambda x, w: func.jvp(f, (x, w), (torch.ones_like(x), w))[1], x, w),
    "hessian": lambda f, x, w: sum(func.hessian(f, BOTH)(x, w), ()),
    "jacrev of jacrev": lambda f, x, w: func.jacrev(func.jacrev(f, 1), BOTH)(x, w),
    "functionalize": lambda f, x, w: gradients(func.functionalize(f, remove="mutations_and_views"), x, w),
    "compile": compiled,
}


def check(seed, way):
    chance, rng = random.Random(seed), np.random.default_rng(seed)
    stages, drop = chance.choices(list(STAGES), k=chance.randint(1, 4)), chance.choice(list(DROPS))
    kept = torch.tensor([False, *[True] * (ROWS - 2), False])

    def program(x, w):
        for name in stages:
            x = STAGES[name](x, w)
        return DROPS[drop](x, kept).sin().sum()

    harmless, w = rng.uniform(0.4, 1.2, (ROWS, WIDTH)), torch.tensor(rng.uniform(0.3, 0.9, (WIDTH, WIDTH)))
    poisoned = harmless.copy()
    poisoned[0], poisoned[-1] = chance.choice(POISONS), chance.choices(POISONS, k=WIDTH)
    reference = gradients if way == "compile" else WAYS[way]
    wanted, got = reference(program, torch.tensor(harmless), w), WAYS[way](program, torch.tensor(poisoned), w)
    for have, want in zip(got, wanted, strict=True):
        have, want = have.detach().numpy(), want.detach().numpy()
        assert_allclose(have, want, 1e-7, 1e-9, equal_nan=False, err_msg=f"{stages}, then {drop}")


@pytest.mark.parametrize("way", WAYS)
def test_derivatives_do_not_depend_on_dropped_rows(way):
    first = 1000 * list(WAYS).index(way)
    for seed in range(first, first + (3 if way == "compile" else 40)):
        check(seed, way)


@pytest.mark.parametrize("drop", DROPS)
def test_masks_hide_nothing_that_counts(drop):
    """The comparison above would pass if both sides lost the same terms. Central differences would not."""
    rng, kept = np.random.default_rng(0), torch.tensor([False, *[True] * (ROWS - 2), False])
    stages = list(STAGES.values())[list(DROPS).index(drop) :: len(DROPS)]
    x, w = (torch.tensor(rng.uniform(0.4, 0.9, (rows, WIDTH)), requires_grad=True) for rows in (ROWS, WIDTH))

    def program(x, w):
        return DROPS[drop](sum(stage(x.exp() / 2, w.sqrt()) for stage in stages), kept)

    assert torch.autograd.gradcheck(program, (x, w), order=2, check_forward_ad=True)
    wanted = torch.autograd.functional.jacobian(program, (x, w))
    for jacobian in (func.jacrev, func.jacfwd):
        torch.testing.assert_close(jacobian(program, BOTH)(x, w), wanted)
