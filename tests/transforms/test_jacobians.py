"""Every way to a Jacobian or Hessian, against ones worked out by hand."""

import pytest

import numtensor as torch
from numtensor import func
from numtensor.autograd import Hessian, Jacobian, functional

A, B = torch.tensor([1.0, 2.0]), torch.tensor(3.0)
BLOCKS = [[[[6, 0], [0, 12]], [1, 4]], [[1, 1], 0]]
SECOND = [[[[6, 0], [0, 6]], [2, 4]], [[2, 4], 0]]


def pair(a, b):
    return a * a * b, a.sum()


def scalar(a, b):
    return (a * a * b).sum()


def listed(tree):
    if isinstance(tree, dict):
        return {key: listed(value) for key, value in tree.items()}
    return tree.tolist() if isinstance(tree, torch.Tensor) else [listed(each) for each in tree]


@pytest.mark.parametrize(
    "jacobian",
    [
        lambda f: func.jacrev(f, (0, 1)),
        lambda f: func.jacrev(f, (0, 1), chunk_size=2),
        lambda f: func.jacfwd(f, (0, 1)),
        lambda f: func.jacfwd(f, (0, 1), chunk_size=2),
        lambda f: lambda *xs: functional.jacobian(f, xs),
        lambda f: lambda *xs: functional.jacobian(f, xs, vectorize=True, strategy="forward-mode"),
    ],
)
def test_jacobian(jacobian):
    assert listed(jacobian(pair)(A, B)) == BLOCKS
    assert listed(jacobian(func.grad(scalar, (0, 1)))(A, B)) == SECOND


def test_hessian():
    assert listed(func.hessian(scalar, (0, 1))(A, B)) == SECOND
    for strategy in ("reverse-mode", "forward-mode"):
        assert listed(functional.hessian(scalar, (A, B), outer_jacobian_strategy=strategy)) == SECOND


@pytest.mark.parametrize("jacobian", [func.jacrev, func.jacfwd])
def test_containers_and_aux(jacobian):
    blocks, aux = jacobian(lambda p: ({"y": p["a"] * p["b"]}, p["a"] + 1), has_aux=True)({"a": A, "b": B})
    assert (listed(blocks), aux.tolist()) == ({"y": {"a": [[3, 0], [0, 3]], "b": [1, 2]}}, [2, 3])


def test_products():
    v = (torch.tensor([1.0, -1.0]), torch.tensor(2.0))
    assert listed(functional.vjp(pair, (A, B), v)) == [[[3, 12], 3], [[8, -10], -3]]
    assert listed(functional.jvp(pair, (A, B), v)) == [[[3, 12], 3], [[8, -4], 0]]
    assert listed(functional.vhp(scalar, (A, B), v)) == listed(functional.hvp(scalar, (A, B), v)) == [15, [[10, 2], -2]]


def test_linearize_runs_the_function_once():
    calls = []
    value, linear = func.linearize(lambda a, b: calls.append(1) or pair(a, b), A, B)
    assert listed(linear(torch.tensor([1.0, -1.0]), torch.tensor(2.0))) == [[8, -4], 0]
    assert listed(torch.vmap(linear, (0, None))(torch.eye(2), B * 0)[0]) == BLOCKS[0][0]
    assert (listed(value), calls) == ([[3, 12], 3], [1])


@pytest.mark.parametrize("name", functional.__all__)
def test_functional_has_a_history_only_with_create_graph(name):
    x = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)

    def derivative(x, **options):
        result = getattr(functional, name)(torch.sin, x, **options)
        return result[1] if isinstance(result, tuple) else result

    with torch.no_grad():
        assert derivative(x).item() == pytest.approx((-x.sin() if "h" in name else x.cos()).item())
    assert not derivative(x).requires_grad
    assert torch.autograd.gradcheck(lambda x: derivative(x, create_graph=True), x)


@pytest.mark.parametrize("name", functional.__all__)
def test_functional_strict(name):
    v = {"vjp": (B,), "jacobian": (), "hessian": ()}.get(name, ((A, B),))
    getattr(functional, name)(lambda a, b: a.exp().sum(), (A, B), *v)
    with pytest.raises(RuntimeError, match="strict=True"):
        getattr(functional, name)(lambda a, b: a.exp().sum(), (A, B), *v, strict=True)


def test_functional_jacobian_with_a_hook_that_reads_values():
    def f(x):
        (y := x * x).register_hook(lambda g: g * g.sum().item())
        return y

    assert functional.jacobian(f, A).tolist() == [[2, 0], [0, 4]]


class TestLazy:
    WHOLE = torch.tensor([[6.0, 0, 1], [0, 12, 4], [1, 1, 0]])

    @pytest.mark.parametrize(
        "index", [0, -1, slice(None), (1, 2), (slice(1, None), 0), (..., 1), ([2, 0], slice(2)), slice(0, 0)]
    )
    def test_indexing(self, index):
        assert Jacobian(pair, [A, B])[index].equal(self.WHOLE[index])

    def test_computes_only_new_rows(self):
        rows = []

        class Counts(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 1)
            backward = staticmethod(lambda ctx, g: rows.append(g.tolist().index(1)) or g)

        J = Jacobian(Counts.apply, torch.ones(5))
        assert (J.shape, rows) == ((5, 5), [])
        assert (J[3, 3].item(), J[2:4].sum().item(), J[3, 0].item(), rows) == (1, 2, 0, [3, 2])
        with pytest.raises(IndexError):
            J[5]

    def test_batched_and_differentiable(self):
        x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
        H = Hessian(lambda x: x[:, :1] ** 2 * x[:, 1:], x, is_batched=True)
        assert (H.shape, H[:].tolist(), H[1, 0].tolist()) == ((2, 2, 2), [[[4, 2], [2, 0]], [[8, 6], [6, 0]]], [8, 6])
        assert torch.autograd.grad(H[:, 0, 0].sum(), x)[0].tolist() == [[0, 2], [0, 2]]

    def test_bad_input(self):
        with pytest.raises(RuntimeError, match="one number"):
            Hessian(torch.sin, A)
        with pytest.raises(RuntimeError, match="one size in dim 0"):
            Jacobian(pair, [A, B], is_batched=True)


@pytest.mark.parametrize(
    "slope",
    [
        lambda f, x: torch.autograd.functional.jacobian(f, x, create_graph=True),
        lambda f, x: torch.autograd.functional.jvp(f, x, create_graph=True)[1],
        lambda f, x: torch.autograd.functional.vjp(f, x, create_graph=True)[1],
        lambda f, x: torch.autograd.Jacobian(f, x)[0, 0],
    ],
)
def test_tangents_flow_through_derivatives_at_a_point(slope):
    assert torch.func.jacfwd(lambda x: slope(lambda x: x**3, x))(torch.tensor(2.0)).item() == 12


def test_no_grad_makes_constants_in_every_product_of_autograd_functional():
    def f(x):
        y = x * 1
        with torch.no_grad():
            constant = x * x
            y *= 5
        return constant * y * y

    x, functional = torch.tensor(2.0), torch.autograd.functional
    assert functional.jvp(f, x)[1].item() == functional.vjp(f, x)[1].item() == 80
    assert functional.hvp(f, x)[1].item() == functional.vhp(f, x)[1].item() == 8
