"""Taylor mode and Laplacians, inside and outside control flow, sparse Jacobians and recomputation."""

import pytest
from numpy.testing import assert_allclose

import numtensor as torch
from numtensor import func
from numtensor.utils.checkpoint import checkpoint
from tests.support.nested_derivatives import nested_jet, nested_laplacian

POINTS = torch.tensor([[0.3, 0.8], [-1.4, 0.2], [2.0, 0.5]], dtype=torch.float64)


def close(got, want):
    assert_allclose(got.detach().numpy(), want.detach().numpy(), rtol=1e-9, atol=1e-9, equal_nan=False)


def third(f):
    return lambda x: func.jet(f, (x,), ([1, x, None],))[1][2]


def nested_third(f):
    return lambda x: nested_jet(lambda x: [f(x)], [x], [[torch.ones_like(x), x, None]])[0][2]


def by_nesting(f):
    return lambda x: nested_laplacian(lambda x: [f(x)], x)[0]


def branch(x):
    return torch.cond(x[0] > 0, lambda x: x.sqrt() * x[1], lambda x: x.sin() * x[0], (x,))


def loop(x):
    return torch.while_loop(lambda y: y.square().sum() < 9, lambda y: (y * 2 + x.tanh() * y[0].cos(),), (x,))[0]


def scanned(x):
    return func.scan(lambda carry, step: ((carry * step).tanh() + x, carry.prod()), x, x)[1]


def late(x):
    """Its carry starts as a constant at which the slope is infinite."""
    return func.scan(lambda carry, row: (carry.sqrt() + row * row, carry), x.new_zeros(()), x)[0]


def recomputed(x):
    return checkpoint(lambda y: (y * x[0]).tanh().exp(), x * 2)


def slopes(x):
    return func.sparse_jacobian(lambda y: y.sin() * y[0])(x).values


OPERATORS = [(third, nested_third), (func.laplacian, by_nesting)]


@pytest.mark.parametrize("f", [branch, loop, scanned, recomputed, slopes])
@pytest.mark.parametrize(("operator", "reference"), OPERATORS, ids=["jet", "laplacian"])
def test_outside(f, operator, reference):
    want = torch.stack([reference(f)(x) for x in POINTS])
    close(torch.stack([operator(f)(x) for x in POINTS]), want)
    close(torch.vmap(operator(f))(POINTS), want)
    close(operator(torch.vmap(f))(POINTS), want)
    close(*(func.grad(lambda x, each=each: each(f)(x).sum())(POINTS[1]) for each in (operator, reference)))


@pytest.mark.slow
@pytest.mark.parametrize("f", [branch, loop, scanned, late, slopes])
@pytest.mark.parametrize(("operator", "reference"), OPERATORS, ids=["jet", "laplacian"])
def test_outside_and_compiled(f, operator, reference):
    compiled = torch.compile(operator(f), fullgraph=True)
    for x in POINTS:
        close(compiled(x), reference(f)(x))


@pytest.mark.slow
def test_a_traced_loop_carries_the_whole_series():
    def size(order):
        return len(str(func.make_graph(lambda x: func.jet(scanned, (x,), ([1] * order,))[1])(POINTS[0])))

    assert size(8) < 6 * size(4)


@pytest.mark.slow
@pytest.mark.parametrize("f", [branch, loop, scanned])
def test_compiled_partials_and_their_gradients(f):
    def step(points):
        return torch.vmap(func.grad(lambda x: sum(func.partials(f, [(2, 1), (0, 2)])(x)).sum()))(points)

    compiled = torch.compile(step, fullgraph=True)
    for points in (POINTS, POINTS.flip(0) * 0.9):
        close(compiled(points), step(points))


def field(x):
    return (x * x[0]).sin() * x.relu().square()


@pytest.mark.parametrize(("operator", "reference"), OPERATORS, ids=["jet", "laplacian"])
def test_inside(operator, reference, slow):
    def uses(g):
        def f(x):
            chosen = torch.cond(x[0] > 0, g, torch.cos, (x,))
            return func.scan(lambda carry, _: (g(carry).tanh(), carry), chosen, x)[0]

        return f

    got, want = uses(operator(field)), uses(reference(field))
    close(torch.vmap(got)(POINTS), torch.vmap(want)(POINTS))
    close(func.jacrev(got)(POINTS[0]), func.jacrev(want)(POINTS[0]))
    if slow:
        compiled = torch.compile(got, fullgraph=True)
        for x in POINTS:
            close(compiled(x), want(x))

    residual = torch.vmap(operator(field))
    jacobian = func.sparse_jacobian(residual)
    for points in (-POINTS.abs(), POINTS):  # at the first, all slopes are 0 but the pattern is the same
        found = jacobian(points)
        close(found.to_dense().reshape(3, 2, 3, 2), func.jacrev(residual)(points))
        assert len(found.values) <= 12
