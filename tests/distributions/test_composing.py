"""Distributions under higher derivatives, vmap and compile."""

import contextlib
import functools
import warnings

import pytest

import numtensor as torch
from numtensor import distributions as d
from numtensor.compilation import fusion
from numtensor.distributions import utils
from numtensor.testing import assert_close
from tests.support.distributions import FAMILIES, TRANSFORMS, input_for

ALWAYS = {"Normal", "Beta", "Categorical", "MultivariateNormal@covariance_matrix", "StickBreakingTransform"}


def sampled(examples):
    """A few by default, and all with --slow."""
    return [
        pytest.param(each, id=each.name, marks=() if each.name in ALWAYS else pytest.mark.slow) for each in examples
    ]


def seeded(draw):
    torch.manual_seed(0)
    return draw()


def uses_gamma(example):
    """Such samples have the derivatives of a fixed quantile, and not those of a fixed seed."""
    names = "Gamma", "Chi2", "InverseGamma", "Beta", "Dirichlet", "StudentT", "FisherSnedecor", "Wishart"
    return example.name.partition("@")[0] in names


def smooth_results(example, value, with_sample):
    """A function of the parameters, with all that the family offers."""
    fixed = example(torch, [each * 0.9 for each in example.tensors(torch)])

    def results(*tensors):
        made = example(torch, tensors)
        reads = [lambda: made.log_prob(value), made.entropy, lambda: made.cdf(value)]
        if example.name not in ("Uniform", "Pareto", "TransformedDistribution"):  # infinite, or of other transforms
            reads.append(lambda: d.kl_divergence(made, fixed))
        reads += [lambda: seeded(made.rsample)] if with_sample else []
        found = []
        for read in reads:
            with contextlib.suppress(NotImplementedError):
                found.append(read().flatten())
        return torch.cat(found)

    return results


def assert_three_derivatives(function, tensors):
    """Along one line, by turns in reverse and in forward mode, against differences of the order below."""
    steps = [torch.arange(1.0, each.numel() + 1).cos().reshape(each.shape).double() for each in tensors]

    def lower(t):
        return function(*[start + t * step for start, step in zip(tensors, steps)]).sin().sum()

    def forward(function):
        return lambda t: torch.func.jvp(function, (t,), (torch.ones_like(t),))[1]

    t, h = torch.zeros((), dtype=torch.float64), 1e-6
    for derive in torch.func.grad, forward, torch.func.grad:
        higher = derive(lower)
        assert_close(higher(t), (lower(t + h) - lower(t - h)) / (2 * h), rtol=1e-4, atol=1e-5)
        lower = higher


@pytest.mark.parametrize("example", sampled(FAMILIES))
def test_derivatives(example):
    with_sample = not uses_gamma(example) and "StraightThrough" not in example.name
    results = smooth_results(example, seeded(example(torch).sample), with_sample)
    assert_three_derivatives(results, example.tensors(torch))


@pytest.mark.parametrize("example", sampled(filter(uses_gamma, FAMILIES)))
def test_gradients_through_gamma_samples_are_those_of_an_expectation(example):
    """The score function gives another estimate of the same gradient."""
    count = 5000
    first, *rest = example.tensors(torch)
    each_its_own = first.expand(count, *first.shape).clone().requires_grad_()
    made = example(torch, [each_its_own, *rest])
    samples = seeded(made.rsample)
    payoffs = utils._sum_rightmost(samples.atan(), len(made.event_shape))
    by_path, by_score = payoffs, (payoffs - payoffs.mean(0)).detach() * made.log_prob(samples.detach())
    (gaps,) = torch.autograd.grad((by_path - by_score).sum(), each_its_own)
    assert (gaps.mean(0).abs() < 5 * gaps.std(0) / count**0.5).all()


@pytest.mark.parametrize("example", sampled(FAMILIES))
def test_samples_have_no_tangent(example):
    tensors = tuple(example.tensors(torch))
    assert not torch.func.jvp(lambda *own: example(torch, own).sample().double(), tensors, tensors)[1].any()
    assert not example(torch, example.tensors(torch, requires_grad=True)).sample().requires_grad


@pytest.mark.parametrize("example", sampled(FAMILIES))
def test_vmap(example):
    batches = [torch.stack([each, each * 0.99]) for each in example.tensors(torch)]
    results = smooth_results(example, seeded(example(torch).sample), with_sample=False)
    assert_close(torch.vmap(results)(*batches), torch.stack([results(*own) for own in zip(*batches)]))

    def draw(*tensors):
        return example(torch, tensors).sample((40,))

    twice = [torch.stack([each] * 2) for each in example.tensors(torch)]
    assert torch.equal(*torch.vmap(draw, randomness="same")(*twice))
    assert not torch.equal(*torch.vmap(draw, randomness="different")(*twice))
    assert not torch.equal(*torch.vmap(lambda _: draw(*example.tensors(torch)), randomness="different")(torch.ones(2)))


def replayed(function):
    """A compiled function that fails where it would run eagerly."""
    compiled = torch.compile(function)

    def call(*arguments):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return compiled(*arguments)

    return call


@pytest.fixture
def fewer_kernels(all_fusions, monkeypatch):
    if not all_fusions:
        monkeypatch.setattr(fusion, "MAX_OPS", 1)


@pytest.mark.usefixtures("fewer_kernels")
@pytest.mark.parametrize("example", sampled(FAMILIES))
def test_compile(example):
    def step(*tensors):
        made = example(torch, tensors)
        samples = made.rsample((2,)) if made.has_rsample else made.sample((2,))
        loss = made.log_prob(samples).sum()
        return samples, loss, *torch.autograd.grad(loss, tensors)

    compiled = replayed(step)
    for factor in 1, 0.9, 0.8:
        tensors = [(each * factor).requires_grad_() for each in example.tensors(torch)]
        assert_close(seeded(functools.partial(compiled, *tensors)), seeded(functools.partial(step, *tensors)))


@pytest.mark.usefixtures("fewer_kernels")
@pytest.mark.parametrize("example", sampled(TRANSFORMS))
def test_transforms(example):
    transform = example(torch)
    x = input_for(torch, transform)

    def results(x):
        y = transform(x)
        found = [y, transform.inv(y), *([transform.log_abs_det_jacobian(x, y)] if transform.bijective else [])]
        return torch.cat([each.flatten() for each in found])

    assert_three_derivatives(results, [x])
    assert_close(torch.vmap(results)(torch.stack([x, x / 2]))[1], results(x / 2))
    compiled = replayed(results)
    for each in x, x / 2, x / 3:
        assert_close(compiled(each), results(each))


@pytest.mark.usefixtures("fewer_kernels")
def test_a_compiled_call_sees_a_distribution_change():
    prior, x = d.Normal(0.0, 1.0), torch.ones(2)
    compiled = replayed(lambda x: prior.log_prob(x) + d.kl_divergence(d.Normal(x, 2.0), prior))
    for change in lambda: None, lambda: prior.loc.add_(1), lambda: setattr(prior, "scale", torch.tensor(3.0)):
        change()
        assert_close(compiled(x), prior.log_prob(x) + d.kl_divergence(d.Normal(x, 2.0), prior))


@pytest.mark.usefixtures("fewer_kernels")
@pytest.mark.parametrize("wrap", [torch.vmap, replayed, lambda f: torch.func.grad(lambda x: f(x).sum())])
def test_validation_holds_everywhere(wrap):
    entropy = wrap(lambda scale: d.Normal(0.0, scale).entropy())
    for _ in range(2):
        entropy(torch.tensor([1.0, 2.0]))
    with pytest.raises(ValueError, match="scale must satisfy GreaterThan"):
        entropy(torch.tensor([1.0, -2.0]))


def test_a_lazy_value_outlives_neither_a_transform_nor_no_grad():
    probs = torch.tensor([0.25, 0.75], requires_grad=True)
    choice = d.Categorical(probs)
    torch.vmap(choice.log_prob)(torch.tensor([0, 1]))
    assert "logits" not in vars(choice)
    with torch.no_grad():
        assert choice.logits is choice.logits
    assert_close(torch.autograd.grad(choice.log_prob(torch.tensor(0)), probs)[0], torch.tensor([3.0, -1.0]))
