"""The results of sparse_jacobian and sparse_hessian, their errors, and how they nest with all else."""

import math
from unittest import mock

import numpy as np
import pytest

import numtensor as torch
from numtensor import func, nn
from numtensor.compilation.compiled import Compiled
from numtensor.testing import assert_close
from tests.support.sparse import assert_same_matrix, in_mode, normal


def chain(x):
    y = x.sin()
    y[1:] *= x[:-1]
    return y


def energy(x):
    return chain(x).square().sum()


def test_the_result():
    found = func.sparse_jacobian(lambda u: u[:, 1:] * u[:, :1])(torch.tensor([[2.0, 3.0], [0.0, 5.0]]))
    assert (found.rows.tolist(), found.columns.tolist()) == ([0, 0, 1, 1], [0, 1, 2, 3])
    assert found.values.tolist() == [3, 2, 5, 0]
    assert found.to_dense().tolist() == found.to_scipy().toarray().tolist() == [[3, 2, 0, 0], [0, 0, 5, 0]]
    assert (found.rows.dtype, found.values.dtype, found.to_scipy().dtype) == (torch.int64, torch.float32, np.float32)
    assert repr(found) == "SparseMatrix(shape=(2, 4), entries=4, passes=1)"


def test_writes_to_a_result_spoil_no_later_one():
    jacobian, x = func.sparse_jacobian(torch.diff), normal(4)
    first = jacobian(x)
    for array in (first.rows.numpy(), first.columns.numpy(), first.values.numpy(), first.to_scipy().indices):
        array[:] = 0
    assert_same_matrix(jacobian(x), func.jacrev(torch.diff)(x))


@pytest.mark.parametrize("f", [torch.ones_like, torch.argsort, lambda x: x[:0], lambda x: x.sum() + x[:0].sum()])
@pytest.mark.parametrize("size", [0, 1, 3])
def test_constant_and_empty_functions(f, size):
    found = func.sparse_jacobian(f)(normal(size))
    assert found.to_dense().shape == found.to_scipy().shape == (f(normal(size)).numel(), size)
    assert found.to_dense().sum() == (size if f(normal(size)).ndim == 0 else 0)


def test_several_inputs_and_results_nest_as_for_jacrev():
    def f(state, scale, b, *, shift):
        return {"u": state["u"].roll(shift) * b, "v": (state["v"] * scale, b.sum())}, state["u"] + 1

    args = {"u": normal(3), "v": normal(2, 2).float()}, 2.0, normal(3, seed=1)
    found, aux = func.sparse_jacobian(f, (0, 2), has_aux=True)(*args, shift=1)
    dense, wanted_aux = func.jacrev(f, (0, 2), has_aux=True)(*args, shift=1)
    assert_close(aux, wanted_aux)
    for row, dense_row in zip((found["u"], *found["v"]), (dense["u"], *dense["v"])):
        for block, wanted in zip((*row[0].values(), row[1]), (*dense_row[0].values(), dense_row[1]), strict=True):
            assert_close(block.to_dense(), wanted.reshape(block.shape))


def test_a_hessian_by_two_arguments_with_an_aux():
    def f(a, b):
        return energy(a * b[0]), b * 2

    blocks, aux = func.sparse_hessian(f, (0, 1), has_aux=True)(normal(4), normal(2))
    assert_close(aux, normal(2) * 2)
    for row, dense_row in zip(blocks, func.hessian(lambda a, b: f(a, b)[0], (0, 1))(normal(4), normal(2))):
        for block, wanted in zip(row, dense_row, strict=True):
            assert_same_matrix(block, wanted)


def test_later_calls_reuse_only_what_has_not_changed():
    rates = {"diffusion": 1.0, "power": 2.5}

    def f(u):
        return rates["diffusion"] * (u.roll(1, 0) - u) + u.abs() ** rates["power"] * u[0].relu() + u[0, 0].sin()

    jacobian = func.sparse_jacobian(f)
    for seed, change in enumerate([{}, {}, {"diffusion": 3.0}, {"power": 1.5}, {"diffusion": 0.0}, {}]):
        rates.update(change)
        assert_same_matrix(jacobian(normal(9, 2, seed=seed)), func.jacrev(f)(normal(9, 2, seed=seed)))


def test_half_precision():
    x = normal(5).bfloat16()
    jacobian = func.sparse_jacobian(torch.sin)
    assert_close([jacobian(x).values, jacobian(x).values], [x.cos()] * 2)
    found = func.sparse_jacobian(chain)(x)
    assert_close(found.to_dense(), func.jacfwd(chain)(x))
    assert found.to_scipy().dtype == np.float32


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_an_infinite_slope_spoils_no_other_entry(mode):
    def f(x):
        return x.sqrt()[:-1] + torch.where(x > 0, x.log(), x)[1:]

    jacobian = in_mode(mode, f)
    for _ in range(2):
        assert jacobian(torch.tensor([0.0, 4.0, 0.0])).values.tolist() == [math.inf, 0.25, 0.25, 1]


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_both_modes_see_no_grad_and_no_hooks(mode):
    def f(x):
        y = x * 2
        y.register_hook(lambda g: g.flip(0))
        with torch.no_grad():
            scale = x.flip(0) + 0
            y[0] = 7
        return y * scale

    assert in_mode(mode, f)(torch.tensor([1.0, 3.0])).to_dense().tolist() == [[6, 0], [0, 2]]


def test_the_function_runs_once_and_may_write_to_its_argument():
    calls = []

    def f(x):
        calls.append(None)
        y = x.square()
        x.add_(1)
        return y

    x = torch.tensor([1.0, 2.0])
    assert func.sparse_jacobian(f)(x).values.tolist() == [2, 4]
    assert (x.tolist(), len(calls)) == ([2, 3], 1)


def dense_forms(mode):
    if mode == "hessian":
        hessian = func.sparse_hessian(energy)
        return lambda x: hessian(x).to_dense(), func.hessian(energy)
    jacobian = in_mode(mode, chain)
    return lambda x: jacobian(x).to_dense(), func.jacrev(chain)


def by_backward(f):
    def gradient(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(f(x).square().sum(), x)

    return gradient


OUTER = {
    "backward": by_backward,
    "vmap": lambda f: lambda x: torch.vmap(f)(torch.stack([x, 2 * x])),
    "jvp": lambda f: lambda x: func.jvp(f, (x,), (x.cos(),)),
    "hessian": lambda f: func.hessian(lambda x: f(x).square().sum()),
    "jet": lambda f: lambda x: func.jet(f, (x,), ([x.cos(), x, x],)),
    "laplacian": func.laplacian,
    "functionalize": func.functionalize,
    "make_graph": lambda f: lambda x: func.make_graph(f)(x * 0)(x),
    "sparse_jacobian": lambda f: lambda x: func.sparse_jacobian(f)(x).to_dense(),
}


@pytest.mark.parametrize("outer", OUTER)
def test_inside_other_transforms(outer, all_nestings):
    modes = ["forward", "reverse", "hessian"]
    for mode in modes if all_nestings else [modes[list(OUTER).index(outer) % 3]]:
        sparse, dense = dense_forms(mode)
        for x in (normal(4), normal(4, seed=1)):
            assert_close(OUTER[outer](sparse)(x), OUTER[outer](dense)(x))
            assert_close(sparse(x), dense(x))


def by_autograd(x):
    return torch.autograd.grad(energy(x), x, create_graph=True)[0]


@pytest.mark.parametrize(
    "f",
    [
        func.grad(energy),
        by_autograd,
        lambda x: func.jvp(chain, (x,), (x,))[1],
        func.jacfwd(chain),
        lambda x: func.jet(chain, (x,), ([x, x, x],))[1][2],
        func.laplacian(chain),
        lambda x: func.partials(chain, [(2, 1, 0, 0)])(x)[0],
        torch.compile(chain),
    ],
)
def test_around_other_transforms(f):
    assert_same_matrix(func.sparse_jacobian(f)(normal(4)), func.jacrev(f)(normal(4)))


def test_vmap_returns_a_batch_of_matrices_even_for_batched_indices():
    def f(x, index):
        return x[index] ** 2

    xs, indices = normal(2, 3), torch.tensor([[0, 0], [2, 1]])
    jacobian = func.sparse_jacobian(f)
    assert len(jacobian(xs[0], indices[0]).values) == 2
    found = torch.vmap(jacobian)(xs, indices)
    assert_close(found.to_dense(), torch.vmap(func.jacrev(f))(xs, indices))
    with pytest.raises(RuntimeError, match="batch of matrices"):
        found.to_scipy()
    with pytest.raises(RuntimeError, match="batch dims first"):
        torch.vmap(jacobian, out_dims=1)(xs, indices).to_dense()


def test_the_values_have_gradients_by_a_modules_parameters():
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2)).double()
    found = func.sparse_jacobian(model)(normal(5, 2))
    losses = found.values.square().sum(), func.jacrev(model)(normal(5, 2)).square().sum()
    assert_close(*[torch.autograd.grad(loss, [model[0].weight, model[2].weight]) for loss in losses])
    assert found.passes == 2
    with torch.no_grad():
        assert not func.sparse_jacobian(model)(normal(5, 2)).values.requires_grad


def test_compiled_it_replays_and_notices_new_indices():
    index = torch.tensor([0, 2])

    def f(x):
        return x[index] * x[1]

    jacobian = func.sparse_jacobian(f)
    compiled = torch.compile(lambda x: jacobian(x), fullgraph=True)
    for values in ([0, 2], [3, 1]):
        index.copy_(torch.tensor(values))
        for seed in range(4):
            with mock.patch.object(Compiled, "_trace", side_effect=Compiled._trace, autospec=True) as trace:
                found = compiled(normal(4, seed=seed))
            assert_same_matrix(found, func.jacrev(f)(normal(4, seed=seed)))
        assert not trace.called
        assert len(compiled._cases) == 1


def test_compiled_it_gives_up_on_indices_that_keep_changing(monkeypatch):
    monkeypatch.setattr("numtensor.compilation.compiled.MAX_STALE_TRACES", 2)
    jacobian = func.sparse_jacobian(lambda x, index: x[index])
    compiled = torch.compile(lambda *args: jacobian(*args).columns)
    with pytest.warns(UserWarning, match="sparse pattern keep changing"):
        assert [compiled(torch.ones(6), torch.tensor([i])).item() for i in range(6)] == list(range(6))


def test_a_graph_refuses_new_indices():
    jacobian = func.sparse_jacobian(lambda x, index: x[index])
    graph = func.make_graph(lambda *args: jacobian(*args).values)(normal(3), torch.tensor([0, 1]))
    with pytest.raises(RuntimeError, match="have changed since it was traced"):
        graph(normal(3), torch.tensor([2, 1]))


def test_compiled_after_a_write_it_runs_eagerly_rather_than_rely_on_indices():
    jacobian = func.sparse_jacobian(lambda x, index: x[index])
    compiled = torch.compile(lambda x, index: jacobian(x.add_(1), index).to_dense())
    x = torch.zeros(2)
    with pytest.warns(UserWarning, match="a sparse pattern relies on"):
        compiled(x, torch.tensor([0]))
    assert (compiled(x, torch.tensor([1])).tolist(), x.tolist()) == ([[0, 1]], [2, 2])


@pytest.mark.parametrize("transform", [func.sparse_jacobian, func.sparse_hessian])
@pytest.mark.parametrize(
    ("error", "message", "f", "options", "x"),
    [
        (TypeError, "expected a function", 3, {}, torch.ones(2)),
        (ValueError, "chunk_size must be", torch.sum, {"chunk_size": 0}, torch.ones(2)),
        (RuntimeError, "argnums is 1", torch.sum, {"argnums": 1}, torch.ones(2)),
        (RuntimeError, "must return a pair", torch.sum, {"has_aux": True}, torch.ones(2)),
        (RuntimeError, "must be float tensors", torch.sum, {}, torch.arange(2)),
        (ValueError, "must be tensors", torch.sum, {}, 1.0),
        (RuntimeError, "hold no tensor", lambda x: torch.ones(()), {}, ()),
        (RuntimeError, "must be tensors", lambda x: 1.0, {}, torch.ones(2)),
        (RuntimeError, "must be real", lambda x: x.sum() * 1j, {}, torch.ones(2)),
        (RuntimeError, "must be real", lambda x: x.abs().sum(), {}, torch.ones(2) * 1j),
    ],
)
def test_bad_input(transform, error, message, f, options, x):
    with pytest.raises(error, match=f"{transform.__name__}: .*{message}"):
        transform(f, **options)(x)


def test_to_scipy_drops_no_derivative_of_a_transform():
    with pytest.raises(RuntimeError, match="no derivative can flow"):
        func.grad(lambda x: x * func.sparse_jacobian(torch.sin)(x).to_scipy().sum())(torch.ones(()))


def test_a_hessian_needs_a_scalar():
    with pytest.raises(RuntimeError, match=r"one element, not shape \[2\]"):
        func.sparse_hessian(torch.sin)(torch.ones(2))
