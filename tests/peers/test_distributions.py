"""Each distribution, divergence, transform and constraint against PyTorch's."""

import importlib
import inspect
import pkgutil

import numpy as np
import pytest
import torch
from scipy import stats

import numtensor
from tests.support.distributions import FAMILIES, MATRIX, TRANSFORMS, input_for, named

pytestmark = pytest.mark.filterwarnings("ignore")

# The tests at the end of this file show that numtensor is right in these.
WRONG_IN_PYTORCH = {("Kumaraswamy", "mode"), ("Weibull", "mode"), ("GeneralizedPareto", "gradient 2")}
FAILS_IN_PYTORCH = {("Multinomial", "entropy")}  # after `expand`
# PyTorch has short polynomials for Bessel functions, and in float32 it loses the variance of a nearly uniform
# ContinuousBernoulli. tests/distributions compares both with SciPy.
TOLERANCES = {
    ("VonMises", "float64"): 1e-5,
    ("ContinuousBernoulli", "float32"): 1e-3,
}


def assert_same(got, want, what, tolerance=1e-9):
    assert (tuple(got.shape), str(got.dtype).split(".")[1]) == (tuple(want.shape), str(want.dtype).split(".")[1]), what
    np.testing.assert_allclose(got.numpy(force=True), want.numpy(force=True), tolerance, tolerance, err_msg=what)


def gradients(lib, result, tensors):
    weights = lib.tensor(np.cos(np.arange(result.numel()))).reshape(result.shape)
    total = lib.where(result.isfinite(), result * weights, 0).sum() + sum(0 * each.sum() for each in tensors)
    return lib.autograd.grad(total, tensors, retain_graph=True)


def observe(lib, example, samples, dtype, batch):
    tensors = example.tensors(lib, dtype, requires_grad=True)
    made = example(lib, tensors)
    made = made.expand((*batch, *made.batch_shape)) if batch else made
    value = lib.tensor(samples)
    levels = lib.linspace(0.05, 0.9, 3, dtype=getattr(lib, dtype)).reshape(3, *(1,) * len(made.batch_shape))
    calls = {"log_prob": (value,), "cdf": (value,), "icdf": (levels,), "entropy": (), "enumerate_support": ()}
    found = {}
    for name in "mean", "mode", "variance", "stddev", *calls, *made.arg_constraints:
        try:
            result = getattr(made, name)
            result = result(*calls[name]) if name in calls else result
        except NotImplementedError:
            continue
        except (AttributeError, RuntimeError):
            if lib is torch and (type(made).__name__, name) in FAILS_IN_PYTORCH:
                continue
            raise
        found[name] = lib.as_tensor(result)
    if dtype == "float64":
        found |= {f"gradient {i}": each for i, each in enumerate(gradients(lib, found["log_prob"], tensors))}
    return made, found


@pytest.mark.parametrize(("dtype", "batch"), [("float64", ()), ("float32", (2,))], ids=["plain", "expanded"])
@pytest.mark.parametrize("example", FAMILIES, ids=str)
def test_family(example, dtype, batch, request):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(getattr(torch, dtype))  # some of PyTorch's constants have the default dtype
    numtensor.manual_seed(0)
    samples = example(numtensor, example.tensors(numtensor, dtype)).sample((4, *batch)).numpy()
    (ours, got), (theirs, want) = (observe(lib, example, samples, dtype, batch) for lib in (numtensor, torch))
    for name in "batch_shape", "event_shape", "has_rsample", "has_enumerate_support":
        assert getattr(ours, name) == getattr(theirs, name), name
    for name in "event_dim", "is_discrete":
        assert getattr(ours.support, name) == getattr(theirs.support, name), name
    assert type(ours.support).__name__ == type(theirs.support).__name__
    assert ours.sample((5,)).shape == theirs.sample((5,)).shape
    assert str(ours.sample().dtype).split(".")[1] == str(theirs.sample().dtype).split(".")[1]
    kind = type(ours).__name__
    for name in want:
        if (kind, name) not in WRONG_IN_PYTORCH:
            assert_same(
                got[name], want[name], name, TOLERANCES.get((kind, dtype), 2e-4 if dtype == "float32" else 1e-9)
            )


def test_names_signatures_and_base_classes():
    assert set(numtensor.distributions.__all__) == set(torch.distributions.__all__)
    for module in pkgutil.iter_modules(torch.distributions.__path__):
        ours, theirs = (importlib.import_module(f"{lib}.distributions.{module.name}") for lib in ("numtensor", "torch"))
        assert not [name for name in theirs.__all__ if not hasattr(ours, name)]
    for name in torch.distributions.__all__:
        ours, theirs = (getattr(lib.distributions, name) for lib in (numtensor, torch))
        if inspect.isclass(theirs):
            assert {each.__name__ for each in theirs.__mro__} - {"Generic"} <= {each.__name__ for each in ours.__mro__}
            offered = {*dir(ours), *getattr(ours, "_expanded", ())}
            assert not [each for each in dir(theirs) if each[0] != "_" and each not in offered], name
            got, want = (inspect.signature(each.__init__).parameters.values() for each in (ours, theirs))
            assert [(each.name, each.default) for each in got] == [(each.name, each.default) for each in want]


def example_of(kind):
    stand_ins = {
        "ExponentialFamily": "Wishart@covariance_matrix",
        "MultivariateNormal": "MultivariateNormal@precision_matrix",
        "TransformedDistribution": "LogisticNormal",
        "ContinuousBernoulli": "ContinuousBernoulli@logits",
    }
    return named(stand_ins.get(kind.__name__, kind.__name__))


@pytest.mark.parametrize(
    "pair", torch.distributions.kl._KL_REGISTRY, ids=lambda pair: "-".join(k.__name__ for k in pair)
)
def test_divergence(pair):
    def observe(lib):
        own, other = (example_of(kind).tensors(lib, requires_grad=True) for kind in pair)
        p = example_of(pair[0])(lib, own)
        q = example_of(pair[1])(lib, [each * 0.9 for each in other])
        if not p.event_shape and pair[0] is not pair[1]:  # each against each
            p = example_of(pair[0])(lib, [each[:, None].expand(-1, q.batch_shape[0]) for each in own])
            q = example_of(pair[1])(lib, [0.9 * each.expand(p.batch_shape) for each in other])
        result = lib.distributions.kl_divergence(p, q)
        is_generic = pair[0] is torch.distributions.ExponentialFamily  # PyTorch's gradient by p is wrong there
        return result, *gradients(lib, result, other if is_generic else own + other)

    got, want = observe(numtensor), observe(torch)
    assert_same(got[0], want[0], "divergence")
    for ours, theirs in zip(got[1:], want[1:]):
        assert_same(ours, torch.where(theirs.isnan(), torch.tensor(ours.numpy()), theirs), "gradient")


@pytest.mark.parametrize("example", TRANSFORMS, ids=str)
def test_transform(example):
    def observe(lib):
        made = example(lib)
        x = input_for(lib, made).requires_grad_()
        y = made(x)
        results = [y, made.inv(y), *gradients(lib, y, [x]), made.codomain.check(y).all()]
        if made.bijective:
            results += [made.log_abs_det_jacobian(x, y), made.inv.log_abs_det_jacobian(y, x)]
            results += gradients(lib, results[-1], [x])
        traits = [made.bijective, made.domain.event_dim, made.codomain.event_dim, type(made.codomain).__name__]
        return results, [*traits, tuple(made.forward_shape(x.shape)), tuple(made.inverse_shape(y.shape))]

    (got, our_traits), (want, their_traits) = observe(numtensor), observe(torch)
    assert our_traits == their_traits
    for place, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        assert_same(ours, theirs, f"result {place}")


def constraints_of(lib):
    c = lib.distributions.constraints
    found = {name: value for name in c.__all__ if isinstance(value := getattr(c, name), c.Constraint)}
    return found | {
        "dependent": c.real,
        "interval": c.interval(-1, 1),
        "half_open_interval": c.half_open_interval(0, 1),
        "integer_interval": c.integer_interval(0, 1),
        "greater_than": c.greater_than(lib.tensor([0.0, 1, 2])),
        "greater_than_eq": c.greater_than_eq(1),
        "less_than": c.less_than(1),
        "multinomial": c.multinomial(2),
        "independent": c.independent(c.positive, 2),
        "cat": c.cat([c.positive, c.unit_interval], -1, [2, 1]),
        "stack": c.stack([c.positive, c.real, c.unit_interval], -1),
    }


@pytest.mark.parametrize("name", constraints_of(torch))
def test_constraint_and_its_transforms(name):
    waves = np.sin(np.arange(9.0)).reshape(3, 3)
    matrices = [
        waves,
        np.eye(3),
        MATRIX,
        np.tril(MATRIX),
        -np.eye(3),
        np.diag([1, 0, 2]),
        np.full((3, 3), 1 / 3) + np.eye(3),
    ]
    ours, theirs = (constraints_of(lib)[name] for lib in (numtensor, torch))
    for matrix in np.array(matrices):
        assert_same(ours.check(numtensor.tensor(matrix)), theirs.check(torch.tensor(matrix)), str(matrix))
    for registry in "biject_to", "transform_to":
        if type(theirs) in getattr(torch.distributions, registry)._registry:
            got = getattr(numtensor.distributions, registry)(ours)(numtensor.tensor(waves))
            assert_same(got, getattr(torch.distributions, registry)(theirs)(torch.tensor(waves)), registry)
            assert ours.check(got).all()


@pytest.mark.parametrize(("name", "parameters"), [("Kumaraswamy", (4.5, 2.0)), ("Weibull", (1.0, 0.6))])
def test_pytorch_misses_these_modes(name, parameters):
    ours, theirs = (getattr(lib.distributions, name)(*parameters) for lib in (numtensor, torch))
    grid = torch.linspace(1e-4, 1 - 1e-4, 2000)
    peak = pytest.approx(grid[theirs.log_prob(grid).argmax()].item(), abs=1e-3)
    assert ours.mode.item() == peak and theirs.mode.item() != peak


def test_pytorch_draws_other_correlations_than_its_density_has():
    """Under LKJ(1) in 4 dims, each correlation is Beta(2, 2) on [-1, 1]."""

    def worst_fit(lib):
        lib.manual_seed(0)
        factors = lib.distributions.LKJCholesky(4).sample((50_000,))
        correlations = (factors @ factors.mT).numpy()
        return min(
            stats.kstest(correlations[:, i, j], stats.beta(2, 2, -1, 2).cdf).pvalue
            for i, j in zip(*np.tril_indices(4, -1))
        )

    assert worst_fit(numtensor) > 1e-4 and worst_fit(torch) < 1e-10


def test_pytorch_loses_the_gradient_of_a_divergence_by_the_log_normaliser():
    def is_right(lib):
        def divergence(df):
            p, q = (lib.distributions.Wishart(each, lib.eye(2, dtype=lib.float64)) for each in (df, 3 + 0 * df))
            return lib.distributions.kl_divergence(p, q) + 0 * df

        df = lib.tensor(5.0, dtype=lib.float64, requires_grad=True)
        return lib.autograd.gradcheck(divergence, (df,), raise_exception=False)

    assert is_right(numtensor) and not is_right(torch)


def test_pytorch_has_no_gradient_by_a_concentration_of_0():
    """The log-density at x = 1 is -1 - concentration / 2, to first order."""

    def slope(lib):
        concentration = lib.zeros((), requires_grad=True)
        log_prob = lib.distributions.GeneralizedPareto(0.0, 1.0, concentration).log_prob(lib.ones(()))
        return lib.autograd.grad(log_prob, concentration)[0].item()

    assert (slope(numtensor), slope(torch)) == (-0.5, 0)


def test_pytorch_gives_a_negative_divergence_when_it_broadcasts():
    """Half of the uniform distributions miss a part of [0, 1]."""

    def divergence(lib):
        p = lib.distributions.Beta(lib.full((2, 2), 2.0), 2.0)
        return lib.distributions.kl_divergence(p, lib.distributions.Uniform(lib.tensor([0.5, 0.0]), 1.0))

    assert divergence(numtensor).isinf().tolist() == [[True, False]] * 2
    assert divergence(torch).min() < 0


def test_pytorch_truncates_a_number_beside_an_integer_tensor():
    ours, theirs = (lib.distributions.Normal(lib.tensor(0), 1.5).scale.item() for lib in (numtensor, torch))
    assert (ours, theirs) == (1.5, 1)
