"""Sparse patterns are tight, hold for all inputs, and are found again when the function changes."""

import itertools

import numpy as np
import pytest
from scipy import sparse

import numtensor as torch
from numtensor import func, nn
from numtensor.nn import functional as F
from numtensor.transforms.sparse import colouring, patterns
from tests.support.sparse import assert_same_matrix, normal

STENCIL = torch.tensor([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]]).double()
BAND = torch.tensor(np.eye(6) + np.eye(6, k=2))
INDEX = torch.tensor([3, 0, 0, 5, 2])
MASK = torch.tensor(np.arange(36).reshape(6, 6) % 5 == 0)


@pytest.fixture
def detections(monkeypatch):
    """A list that gains an item whenever a pattern is detected."""
    found, detect = [], patterns.detect
    monkeypatch.setattr(patterns, "detect", lambda *args: found.append(None) or detect(*args))
    return found


def written(u):
    out = torch.zeros_like(u)
    out[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 1:-1] ** 2
    out[0] = u[0] - 1
    out.T[-1] += u[1]
    return out


def row_by_row(u):
    u = u.clone()
    for row in range(1, len(u)):
        u[row] = u[row - 1].sin() + u[row].roll(1)
    return u


EXACT = {
    "slices": lambda u: u[2:, ::2] * u[:-2, 1::2],
    "roll": lambda u: u.roll(1, 0) * u.roll((-1, 2), (0, 1)),
    **{
        f"pad {mode}": lambda u, mode=mode: F.pad(u[None], (2, 1, -1, 3), mode).diff(dim=2).exp()
        for mode in ("constant", "reflect", "circular")
    },
    "pad replicate": lambda u: F.pad(u[None], (2, 1, -1, 3), "replicate").exp(),
    "cat and stack": lambda u: torch.stack([torch.cat([u[:2], torch.ones(1, 6), u[3:]]), u.flip(1)], 1),
    "index": lambda u: u[INDEX] * u[INDEX.flip(0), INDEX][:, None],
    "gather": lambda u: u.gather(1, INDEX.expand(6, 5)),
    "index_add": lambda u: torch.zeros_like(u).index_add(0, INDEX, u[1:] ** 2),
    "scatter": lambda u: u.scatter(0, INDEX[:, None].expand(5, 6), u[1:].sin()),
    "boolean index": lambda u: u[MASK] ** 2,
    "constant mask": lambda u: torch.where(MASK, u, u.roll(1, 0)).tril(),
    "writes": written,
    "loop of writes": row_by_row,
    "stencil": lambda u: F.conv2d(u[None, None], STENCIL[None, None], padding=1),
    "strided groups": lambda u: F.conv1d(u.reshape(1, 4, 9), normal(6, 2, 2), stride=2, dilation=3, groups=2),
    "transposed stencil": lambda u: F.conv_transpose2d(u[None, None], STENCIL[None, None], stride=2),
    "average pooling": lambda u: F.avg_pool2d(u[None], 3, 2, 1),
    "interpolation": lambda u: F.interpolate(u[None, None], scale_factor=2),
    "batched matmul": lambda u: u.reshape(4, 3, 3) @ u.reshape(4, 3, 3).flip(0),
    "banded matrix": lambda u: BAND @ u + u @ BAND.T,
    "sums": lambda u: u.sum(0) * u.reshape(6, 2, 3).mean((1, 2)),
    "cumsum": lambda u: u.cumsum(1),
    "diff": lambda u: u.diff(2, 0),
    "unfold": lambda u: u.unfold(1, 3, 2).prod(-1) + u.diagonal()[:, None],
    "softmax": lambda u: u.softmax(0),
    "layer norm": lambda u: F.layer_norm(u, (6,)),
    "solve": lambda u: torch.linalg.solve(u.reshape(3, 3, 4)[..., :3], u.reshape(3, 3, 4)[..., 3]),
    "steps and constants": lambda u: u * u.roll(1).floor().exp() * u.T.detach(),
    "an inner vmap": torch.vmap(lambda row: row[INDEX] * row[:5]),
}


def entries_of(matrix):
    return set(zip(matrix.rows.tolist(), matrix.columns.tolist()))


def nonzeros(dense, shape):
    return set(map(tuple, dense.reshape(shape).nonzero().tolist()))


@pytest.mark.parametrize("name", EXACT)
def test_the_pattern_is_exact(name):
    u = normal(6, 6)
    found, dense = func.sparse_jacobian(EXACT[name])(u), func.jacrev(EXACT[name])(u)
    assert_same_matrix(found, dense)
    assert entries_of(found) == nonzeros(dense, found.shape)


CHOOSING = {
    "relu": lambda x: x.relu() * x.roll(1),
    "abs and max": lambda x: torch.maximum(x, x.roll(1)).abs(),
    "where": lambda x: torch.where(x > 0, x.roll(1), x.roll(-1)),
    "zero factor": lambda x: x * x.roll(1),
    "sort": lambda x: x.reshape(4, 3).sort(1).values,
    "max": lambda x: x.reshape(4, 3).max(0).values + x.reshape(4, 3).amax(0),
    "max pooling": lambda x: F.max_pool1d(x[None], 3, 2, 1),
    "computed index": lambda x: x.reshape(4, 3)[(x[:3] > 0).sum(0, True)],
    "computed write": lambda x: x.reshape(4, 3).scatter(1, x.reshape(4, 3).argmax(1, True), 0.0),
    "computed matrix": lambda x: torch.diag((x[:2] > 0).double()) @ x.reshape(2, 6),
}


@pytest.mark.parametrize("name", CHOOSING)
def test_one_pattern_holds_for_all_inputs(name, detections):
    jacobian = func.sparse_jacobian(CHOOSING[name])
    pattern = entries_of(jacobian(torch.zeros(12).double()))
    seen = set()
    for seed in range(30):
        found, dense = jacobian(normal(12, seed=seed)), func.jacrev(CHOOSING[name])(normal(12, seed=seed))
        assert_same_matrix(found, dense)
        seen |= nonzeros(dense, found.shape)
    assert len(detections) == 1
    assert seen == pattern or name == "computed matrix"  # where the zeros off the diagonal count as computed too


def test_other_float_arguments_and_parameters_do_not_shape_the_pattern(detections):
    weight, speed = torch.zeros(3, 3).double().requires_grad_(), -torch.ones(3).double()

    def f(x, matrix):
        return torch.cat([weight @ x, matrix @ x, torch.where(speed > 0, x.roll(1), x)])

    x, jacobian = normal(3), func.sparse_jacobian(f)
    first = jacobian(x, torch.zeros(3, 3).double())
    assert torch.autograd.grad(first.values.sum(), weight)[0].eq(1).all()  # of entries that are zero for now
    weight.data.copy_(normal(3, 3))
    speed.neg_()
    assert_same_matrix(jacobian(x, normal(3, 3, seed=1)), func.jacrev(f)(x, normal(3, 3, seed=1)))
    assert len(detections) == 1


@pytest.mark.parametrize("write", ["in place", "data", "numpy"])
@pytest.mark.parametrize(
    ("before", "after", "use"),
    [
        ([0, 1, 2], [2, 2, 0], lambda x, index: x[index + 0]),
        ([True, False, False], [False, True, True], lambda x, mask: torch.where(mask, x, x.roll(1))),
        (np.eye(3), np.eye(3)[::-1].copy(), lambda x, matrix: matrix @ x),
        ([[[1.0, 0.0]]], [[[0.0, 2.0]]], lambda x, taps: F.conv1d(x[None], taps.double())),
    ],
)
def test_captured_values_that_the_pattern_relies_on_may_change(write, before, after, use, detections):
    captured, x = torch.tensor(before), normal(3)

    def f(x):
        return use(x**2, captured)

    jacobian = func.sparse_jacobian(f)
    for values in (before, before, after, before):
        if write == "numpy":
            captured.numpy()[...] = values
        else:
            (captured.data if write == "data" else captured).copy_(torch.tensor(values))
        assert_same_matrix(jacobian(x), func.jacrev(f)(x))
    assert len(detections) == 2


def test_branches_on_values_and_on_python_state_are_detected_again(detections):
    settings = {"shift": 1, "scale": 2.0}

    def f(x):
        return settings["scale"] * x.roll(settings["shift"]) + (x.flip(0) if x[0] > 0 else x[x > 0].sum())

    jacobian = func.sparse_jacobian(f)
    inputs = [torch.tensor(x) for x in ([1.0, 2, 3, 4], [-1.0, 2, -3, 4], [-1.0, -2, 3, 4])]
    for shift, x, scale in itertools.product((1, 2, 1), inputs, (2.0, 0.0, 3.0)):
        settings.update(shift=shift, scale=scale)
        assert_same_matrix(jacobian(x), func.jacrev(f)(x))
    assert len(detections) == 4  # two shifts and two branches


def test_each_shape_is_detected_once(detections):
    jacobian = func.sparse_jacobian(torch.diff)
    assert [jacobian(normal(size)).shape for size in (3, 5, 3, 5)] == [(2, 3), (4, 5)] * 2
    assert len(detections) == 2


def test_a_modules_mode_changes_its_pattern_and_its_buffers_change_once():
    norm, x = nn.BatchNorm1d(2).double(), normal(3, 2)
    jacobian = func.sparse_jacobian(norm, chunk_size=1)
    assert len(jacobian(x).values) == 18
    assert norm.num_batches_tracked == 1
    norm.eval()
    assert len(jacobian(x).values) == 6
    assert_same_matrix(jacobian(x), func.jacrev(norm)(x))


def test_random_numbers_are_drawn_once_and_start_no_new_detection(detections):
    def f(x):
        y = F.dropout(x)[torch.randperm(8)]
        return y, y

    jacobian, x = func.sparse_jacobian(f, has_aux=True, chunk_size=3), normal(8)
    for _ in range(3):
        matrix, y = jacobian(x)
        torch.testing.assert_close(matrix.to_dense() @ x, y)
    assert len(detections) == 1


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.from_numpy(x.numpy()[::-1] ** 2), x.sum()

    @staticmethod
    def backward(ctx, g, h):
        return 2 * ctx.saved_tensors[0] * g.flip(0) + h


@pytest.mark.parametrize("copies", [1, 5])  # for which reverse and forward mode are the cheaper
def test_a_function_is_dense_in_what_it_takes(copies):
    def f(x):
        first, second = Reversed.apply(x[:3])
        return torch.cat([first[:2].repeat(copies), second[None] * x[3], x[4:]])

    found = func.sparse_jacobian(f)(normal(9))
    assert_same_matrix(found, func.jacrev(f)(normal(9)))
    assert len(found.values) == 6 * copies + 4 + 5


def test_a_primitive_needs_no_rule(monkeypatch):
    monkeypatch.setattr(patterns, "_MOVES", {})
    monkeypatch.setattr(patterns, "_BY_DEPENDENCE", {})
    assert_same_matrix(func.sparse_jacobian(written)(normal(4, 4)), func.jacrev(written)(normal(4, 4)))


def five_points(u):
    padded = F.pad(u, (1, 1, 1, 1))
    return padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2] - 4 * u + u.exp()


@pytest.mark.parametrize(
    ("f", "shape", "passes"),
    [
        (five_points, (13, 11), 5),
        (lambda x: five_points(x.reshape(12, 12)), (144,), 5),
        (lambda x: torch.cat([x.diff(), x.square().sum(0, True)]), (200,), 3),  # a dense row
        (lambda x: x[1:].diff() * x[0], (200,), 3),  # a dense column
        (lambda x: torch.cat([x[1:] * x[0], x.square().sum(0, True)]), (200,), 3),  # both
        (lambda x: five_points(x[1:].reshape(12, 12)) * x[0], (145,), 6),
        (lambda x: x.reshape(4, 50).square().sum(1), (200,), 1),
        (lambda x: x.square()[:, None].expand(4, 50), (4,), 1),
    ],
)
def test_few_passes(f, shape, passes):
    found = func.sparse_jacobian(f)(normal(*shape))
    assert_same_matrix(found, func.jacfwd(f)(normal(*shape)))
    assert found.passes == passes


@pytest.mark.parametrize(
    ("f", "passes"),
    [
        (lambda x: (x[1:] * x[0]).square().sum(), 2),
        (lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(), 3),
        (lambda x: (x.reshape(6, 10)[:, :1] * x.reshape(6, 10)).sin().sum(), 2),
        (lambda x: F.max_pool1d(x[None], 2).square().sum(), 2),
        (lambda x: x.abs().sum() + x.sum(), 0),
    ],
)
def test_symmetry_saves_passes(f, passes):
    found = func.sparse_hessian(f)(normal(60))
    assert_same_matrix(found, func.hessian(f)(normal(60)))
    assert found.passes == passes
    assert torch.equal(found.to_dense(), found.to_dense().T)


def test_a_hessian_that_a_users_rule_makes_asymmetric():
    class Skewed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, g: g.roll(1))

    def f(x):
        return (Skewed.apply(x) ** 3).sum()

    assert_same_matrix(func.sparse_hessian(f)(normal(4)), func.hessian(f)(normal(4)))


@pytest.mark.parametrize("seed", range(8))
def test_random_patterns(seed):
    rng = np.random.default_rng(seed)
    matrix = (rng.random((40, 40)) < 0.06) * rng.normal(size=(40, 40))
    matrix[: seed % 3] = matrix[:, : seed % 4] = 1.5
    pattern = sparse.csr_array(matrix != 0)
    colours = colouring.colour_columns(pattern, (5, 8))
    assert all(len(set(colours[row != 0])) == np.count_nonzero(row) for row in matrix)
    matrix, x = torch.tensor(matrix), normal(40)
    assert_same_matrix(func.sparse_jacobian(lambda x: matrix @ x, chunk_size=seed + 1)(x), matrix)
    assert_same_matrix(func.sparse_hessian(lambda x: x @ (matrix @ x), chunk_size=seed + 1)(x), matrix + matrix.T)


def test_a_pattern_that_cannot_fit_is_refused():
    with pytest.raises(torch.OutOfMemoryError, match=r"not sparse. At its sub .* 1.0e\+12 entries"):
        func.sparse_jacobian(lambda x: x - x.mean())(torch.ones(10**6))


@pytest.mark.slow
def test_a_million_unknowns():
    u = normal(1000, 1000)
    found = func.sparse_jacobian(five_points)(u)
    line = sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(1000, 1000))
    wanted = sparse.kronsum(line, line) + sparse.diags_array(np.exp(u.numpy().ravel()))
    assert (found.passes, len(found.values)) == (5, 5 * 10**6 - 4000)
    assert abs(found.to_scipy() - wanted).max() < 1e-12
