"""`laplacian` and `divergence`. The op table has each op under `laplacian`, in `tests/operations/test_op_taylor.py`."""

import itertools

import pytest
from numpy.testing import assert_allclose

import numtensor as torch
from numtensor import func, nn
from numtensor.core.observers import Observer, observing

X = torch.tensor([0.3, -0.8, 1.4], dtype=torch.float64)
POINTS = torch.stack([X, X.flip(0) * 0.5])
WEIGHTS = torch.tensor([2.0, 0.0, -0.5], dtype=torch.float64)


def close(got, want, tolerance=1e-9):
    assert got.shape == want.shape
    assert_allclose(got.detach().numpy(), want.detach().numpy(), rtol=tolerance, atol=tolerance, equal_nan=False)


def field(x):
    y = x.clone()
    y[1:] *= x[:-1].tanh()
    return (y.outer(x) @ y).sin() / (1 + x.square().sum())


def by_hessian(f, weights=1):
    return lambda x: (func.hessian(f)(x).diagonal(0, -2, -1) * weights).sum(-1)


def by_jacobian(f, weights=1):
    return lambda x: (func.jacrev(f)(x).diagonal(0, -2, -1) * weights).sum(-1)


@pytest.mark.parametrize("weights", [None, WEIGHTS, WEIGHTS.tolist(), 3, WEIGHTS[:1].float()], ids=str)
def test_weights(weights):
    factors = 1 if weights is None else torch.as_tensor(weights)
    close(func.laplacian(field, weights=weights)(X), by_hessian(field, factors)(X))
    close(func.divergence(field, weights=weights)(X), by_jacobian(field, factors)(X))


def test_a_list_of_weights_may_hold_tensors():
    def wave(speed):
        return func.laplacian(field, weights=[1, 1, -(speed**2)])(X)

    by_time = func.hessian(field)(X)[:, 2, 2]
    close(func.jacrev(wave)(X[0]), -2 * X[0] * by_time)
    speed = X[0].clone().requires_grad_()
    close(torch.autograd.grad(wave(speed).sum(), speed)[0], -2 * X[0] * by_time.sum())


def test_each_argument_may_have_a_list_of_weights():
    def apart(x, rest):
        return field(torch.cat([x, rest["t"]]))

    found = func.laplacian(apart, (0, 1), weights=([2, 0], {"t": [-0.5]}))(X[:2], {"t": X[2:]})
    close(found, by_hessian(field, WEIGHTS)(X))


def test_weights_have_derivatives_and_batches():
    each = func.hessian(field)(X).diagonal(0, -2, -1)
    close(func.jacrev(lambda w: func.laplacian(field, weights=w)(X))(WEIGHTS), each)
    close(torch.vmap(lambda w: func.laplacian(field, weights=w)(X))(POINTS), POINTS @ each.T)


def test_full_output_argnums_and_aux():
    def f(scale, a, b, *, shift):
        y = scale * field(torch.cat([a[None], b["rest"].flatten()]))
        return {"y": y, "linear": a + shift, "constant": X}, (a * 2, "text")

    args = 2, X[0], {"rest": X[1:, None]}
    (laplacian, value, gradient), aux = func.laplacian(f, (1, 2), True, full_output=True)(*args, shift=1)
    close(laplacian["y"], 2 * by_hessian(field)(X))
    close(value["y"], 2 * field(X))
    assert not laplacian["linear"].any() and not laplacian["constant"].any()
    want = func.jacfwd(lambda *args: f(*args, shift=1)[0], (1, 2))(*args)
    for name in want:
        close(gradient[name][0], want[name][0])
        close(gradient[name][1]["rest"].add_(0), want[name][1]["rest"])
    assert aux == (X[0] * 2, "text")
    weighted, _ = func.laplacian(f, (1, 2), True, weights=(2, {"rest": WEIGHTS[1:, None]}))(*args, shift=1)
    close(weighted["y"], 2 * by_hessian(field, WEIGHTS)(X))


def test_arguments_of_any_size():
    close(func.laplacian(torch.sin)(X[0]), -X[0].sin())
    close(func.divergence(torch.sin)(X[0]), X[0].cos())
    close(func.laplacian(lambda x: x.exp().sum())(POINTS), POINTS.exp().sum())
    for options in ({}, {"samples": 2}, {"samples": 2, "weights": X[:0]}):
        assert func.laplacian(lambda x: x.sum().exp(), **options)(X[:0]) == 0
        assert func.divergence(torch.sin, **options)(X[:0]) == 0


def test_a_complex_wave():
    close(func.laplacian(lambda x: (1j * (x @ WEIGHTS)).exp())(X), -WEIGHTS.square().sum() * (1j * (X @ WEIGHTS)).exp())


def test_it_runs_once_and_carries_the_sum():
    rows, calls, matrix = [], [], torch.ones(7, 7)

    class Products(Observer):
        def ran(self, plan, args, out):
            if plan.primitive.name == "matmul" and out._level is None and out.is_floating_point():
                rows.append(out.numel() // 7)

    def f(x):
        calls.append(x.shape)
        return x.tanh() @ matrix

    with observing(Products()):
        func.laplacian(f)(torch.ones(7))
    assert calls == [(7,)] and sum(rows) == 7 + 2


def test_nesting():
    laplacian, nested = func.laplacian(field), by_hessian(field)
    close(func.laplacian(laplacian)(X), by_hessian(nested)(X))
    close(func.laplacian(func.laplacian(field, weights=WEIGHTS))(X), by_hessian(by_hessian(field, WEIGHTS))(X))
    close(torch.vmap(laplacian)(POINTS), torch.vmap(nested)(POINTS))
    close(func.laplacian(torch.vmap(field))(POINTS), torch.vmap(nested)(POINTS))
    third = func.jacfwd(nested)(X)
    for jacobian in (func.jacrev, func.jacfwd):
        close(jacobian(laplacian)(X), third)
        close(func.laplacian(jacobian(field))(X), third)
        close(func.divergence(jacobian(field))(X), nested(X))
    close(func.divergence(laplacian)(X), third.trace())
    close(func.laplacian(func.divergence(field))(X), third.trace())
    mixed = func.hessian(nested)(X)[:, 0, 2]
    close(func.partials(laplacian, [(1, 0, 1)])(X)[0], mixed)
    close(func.laplacian(func.partials(field, [(1, 0, 1)]))(X)[0], mixed)


def test_training_a_module():
    torch.manual_seed(0)
    layers = nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 4), nn.LayerNorm(4), nn.SiLU(inplace=True), nn.Linear(4, 1)
    model = nn.Sequential(*layers).double()
    hidden = list(model.parameters())[:-1]

    def gradients(operator, points):
        return torch.autograd.grad(torch.vmap(operator(model))(points).square().mean(), hidden)

    want = gradients(by_hessian, POINTS)
    torch.vmap(func.laplacian(model))(POINTS).square().mean().backward()
    for parameter, wanted in zip(hidden, want):
        close(parameter.grad, wanted)


def test_compiled():
    def step(w, points):
        def loss(w):
            laplacians = torch.vmap(func.laplacian(lambda x: (x * w).sum().tanh()))(points)
            return laplacians.sum() + func.divergence(lambda x: x * x * w)(points[0])

        return func.grad(loss)(w)

    compiled = torch.compile(step, fullgraph=True)
    compiled(X, POINTS)
    close(compiled(WEIGHTS, POINTS * 2), step(WEIGHTS, POINTS * 2))


def test_random_numbers_and_writes_happen_once():
    count = torch.zeros(())

    def f(x):
        count.add_(1)
        kept = nn.functional.dropout(x, 0.5)
        return kept.square(), kept

    torch.manual_seed(1)
    laplacian, kept = func.laplacian(f, has_aux=True)(torch.ones(20))
    close(laplacian, 2 * kept.square())
    assert count == 1 and 0 < kept.count_nonzero() < 20


def test_an_infinite_slope_stays_with_its_element():
    laplacian = func.laplacian(torch.sqrt)(torch.tensor([0.0, 4.0]))
    assert laplacian.tolist() == [-float("inf"), -1 / 32]
    assert func.divergence(lambda x: x.sqrt().flip(0))(torch.tensor([0.0, 4.0])) == 0


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_values_whose_squares_are_out_of_range(scale):
    def f(x, scale):
        y = x.exp() * scale
        return torch.stack([y.log(), y.sqrt() / scale**0.5, y / y.sum(), y.hypot(y[0]) / scale, y.norm() / y])

    close(func.laplacian(f)(X.float(), scale), func.laplacian(f)(X, 1), 1e-5)


def over_all_signs(estimate):
    """The exact mean of an estimate from one direction: each of its 8 sign patterns is drawn by some seed."""
    found = {}
    for seed in itertools.count():
        signs = torch.full((1, 3), 0.5, dtype=X.dtype).bernoulli(generator=torch.Generator().manual_seed(seed))
        if (key := str(signs)) not in found:
            found[key] = estimate(torch.Generator().manual_seed(seed))
        if len(found) == 8:
            return torch.stack(list(found.values()))


@pytest.mark.parametrize("weights", [None, WEIGHTS, WEIGHTS * 1e-12, WEIGHTS * 0], ids=str)
def test_estimates_are_unbiased(weights):
    factors = 1 if weights is None else weights
    scale = 1 if weights is None else weights.abs().max().item() or 1

    def laplacian(generator):
        found = func.laplacian(field, weights=weights, samples=1, generator=generator, full_output=True)(X)
        return torch.cat([found.laplacian[:, None] / scale, found.gradient], 1)

    estimates = over_all_signs(laplacian)
    close(estimates.mean(0)[:, 0], by_hessian(field, factors)(X) / scale)
    close(estimates.mean(0)[:, 1:], func.jacfwd(field)(X))
    assert estimates.std(0)[:, 1:].all()
    estimates = over_all_signs(lambda each: func.divergence(field, weights=weights, samples=1, generator=each)(X))
    close(estimates.mean(0) / scale, by_jacobian(field, factors)(X) / scale)


def test_estimates_in_many_dimensions():
    torch.manual_seed(0)
    x = torch.linspace(-1, 1, 500, dtype=torch.float64)

    def f(x):
        return x.exp().sum() + (x * x.roll(1)).sum()

    laplacian = func.laplacian(f, samples=64)
    estimates = torch.vmap(laplacian, randomness="different")(x.expand(4, -1))
    assert len(set(estimates.tolist())) > 1
    assert (estimates - x.exp().sum()).abs().max() < 25  # the standard deviation is 2 * sqrt(500 / 64) = 5.6
    assert (func.divergence(func.grad(f), samples=64)(x) - x.exp().sum()).abs() < 25
    with pytest.raises(RuntimeError, match="randomness="):
        torch.vmap(laplacian)(x[None])


@pytest.mark.parametrize("operator", [func.laplacian, func.divergence])
@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({"samples": 0}, X, "positive int"),
        ({"samples": 2.0}, X, "positive int"),
        ({"generator": torch.Generator()}, X, "only with samples"),
        ({"weights": X[:2]}, X, r"weights of shape \[2\] do not fit"),
        ({"weights": X * 1j}, X, "real tensors or numbers"),
        ({"weights": [1, 1, X[0] * 1j]}, X, "real tensors or numbers"),
        ({"weights": [1, X[1:]]}, X, "one shape"),
        ({"weights": {"a": 1}}, X, "structure"),
        ({"argnums": 1}, X, "argnums"),
        ({"has_aux": True}, X, "must return a pair"),
        ({}, X.long(), "float tensors"),
        ({}, X * 1j, "must be real"),
        ({}, (), "no tensor"),
    ],
)
def test_refusals(operator, options, x, message):
    with pytest.raises((RuntimeError, ValueError, TypeError), match=f"{operator.__name__}: .*{message}"):
        operator(torch.sin, **options)(x)


def test_a_field_has_the_shape_of_its_argument():
    close(func.divergence(lambda a, b: (a * b.sum(), b * b), (0, 1))(X[0], X[1:]), 3 * X[1:].sum())
    with pytest.raises(RuntimeError, match=r"shape \[2\] does not end in the shape of the argument, \[3\]"):
        func.divergence(lambda x: x[:2])(X)
    with pytest.raises(RuntimeError, match="structure"):
        func.divergence(lambda x: (x, x))(X)
    with pytest.raises(RuntimeError, match=r"dims \[\[2\], \[\]\] in front"):
        func.divergence(lambda a, b: (torch.stack([a, a]), b), (0, 1))(X, X)
