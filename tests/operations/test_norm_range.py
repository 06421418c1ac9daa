"""Norms and their kin over the whole range of floats, and at their kinks.

A function that is homogeneous has a known value at any scale, so a plain float64 formula at scale 1 is the reference.
"""

import math

import numpy as np
import pytest

import numtensor as torch
from numtensor import func, nn
from numtensor.nn import functional as F

both_floats = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
HESSIANS = {
    f"{outer.__name__} of {inner.__name__}": lambda f, outer=outer, inner=inner: outer(inner(f))
    for outer in (func.jacrev, func.jacfwd)
    for inner in (func.jacrev, func.jacfwd)
}


def sample(*shape, seed=0):
    """Exact in float32, and between 0.5 and 2 in size."""
    rng = np.random.default_rng(seed)
    return torch.tensor(rng.uniform(0.5, 1.99, shape) * rng.choice([-1, 1], shape), dtype=torch.float32).double()


def scales(dtype):
    """Powers of two whose squares leave the range."""
    return [2.0**exponent for exponent in ((-100, -70, 70, 100) if dtype is torch.float32 else (-900, -520, 520, 900))]


def top(dtype):
    """The scale at which a `sample` only just fits."""
    return 2.0 ** (127 if dtype is torch.float32 else 1023)


def assert_close(got, want, dtype):
    want = want.detach().numpy()
    tolerance = 200 * torch.finfo(dtype).eps
    np.testing.assert_allclose(got.detach().double().numpy(), want, tolerance, tolerance * abs(want).max(), False)


def plain_norm(x, p=2, dim=-1):
    return (x.abs() ** p).sum(dim, keepdim=True) ** (1 / p)


def plain_standardize(x, dim, eps=0):
    gaps = x - x.mean(dim, keepdim=True)
    return gaps / (gaps.square().mean(dim, keepdim=True) + eps).sqrt()


def plain_std(x):
    return plain_norm(x - x.mean(-1, keepdim=True)) / math.sqrt(x.shape[-1] - 1)


def by_p(p):
    return 1, lambda x: x.norm(p, -1, True), lambda x: plain_norm(x, p)


def plain_cosine(x):
    return (x * x.flip(0)).sum(1) / (plain_norm(x) * plain_norm(x.flip(0)))[:, 0]


def learnable_eps(x):
    return F.layer_norm(x, 6, eps=x.new_zeros((), requires_grad=True))


# The degree, the function, and its plain formula.
HOMOGENEOUS = {
    **{f"norm {p}": by_p(p) for p in (2, 1, 3, 4, 1.5, 0.5, -1, -2.5, 20)},
    "frobenius": (1, torch.linalg.matrix_norm, lambda x: x.square().sum().sqrt()),
    "cdist": (1, lambda x: torch.cdist(x[:2], x[2:]), lambda x: plain_norm(x[:2, None] - x[2:])[..., 0]),
    "pairwise": (1, lambda x: F.pairwise_distance(x[0], x[1], eps=0), lambda x: plain_norm(x[0] - x[1])[0]),
    "std": (1, lambda x: x.std(-1, keepdim=True), plain_std),
    "normalize": (0, lambda x: F.normalize(x, eps=0), lambda x: x / plain_norm(x)),
    "normalize 3": (0, lambda x: F.normalize(x, 3, eps=0), lambda x: x / plain_norm(x, 3)),
    "cosine": (0, lambda x: F.cosine_similarity(x, x.flip(0), eps=0), plain_cosine),
    "layer": (0, lambda x: F.layer_norm(x, 6, eps=0), lambda x: plain_standardize(x, 1)),
    "layer, composite": (0, learnable_eps, lambda x: plain_standardize(x, 1)),
    "batch": (0, lambda x: F.batch_norm(x, None, None, training=True, eps=0), lambda x: plain_standardize(x, 0)),
    "group": (0, lambda x: F.group_norm(x, 1, eps=0), lambda x: plain_standardize(x, 1)),
    "instance": (0, lambda x: F.instance_norm(x[None], eps=0)[0], lambda x: plain_standardize(x, 1)),
    "rms": (0, lambda x: F.rms_norm(x, 6, eps=0), lambda x: x / plain_norm(x) * math.sqrt(6)),
}


def value_and_slopes(function, x, scale=1.0, degree=0):
    """The value, a gradient and a second derivative, each brought back to scale 1."""
    x, root = x.clone().requires_grad_(), scale**0.5
    y = function(x)
    # The cotangents are such that every true result is in range.
    seed = root ** (1 - degree)
    (first,) = torch.autograd.grad(y, x, sample(*y.shape, seed=1).to(x.dtype) * seed, create_graph=True)
    (second,) = torch.autograd.grad(first, x, sample(*x.shape, seed=2).to(x.dtype) * scale)
    return y.double() / scale**degree, first.double() * seed, second.double() * seed


@both_floats
@pytest.mark.parametrize("name", HOMOGENEOUS)
def test_values_and_derivatives_at_every_scale(name, dtype):
    degree, function, plain = HOMOGENEOUS[name]
    x = sample(4, 6)
    value, first, second = value_and_slopes(plain, x)
    for scale in (1.0, *scales(dtype)):
        got = value_and_slopes(function, (x * scale).to(dtype), scale, degree)
        assert_close(got[0], value, dtype)
        assert_close(got[1], first, dtype)
        assert_close(got[2] + 1, second + 1, dtype)  # for p = 1 it is 0


@both_floats
@pytest.mark.parametrize("name", [name for name, (degree, *_) in HOMOGENEOUS.items() if not degree])
def test_elements_at_the_top_of_the_range(name, dtype):
    _, function, plain = HOMOGENEOUS[name]
    x = sample(4, 6)
    assert_close(function((x * top(dtype)).to(dtype)), plain(x), dtype)


@both_floats
@pytest.mark.parametrize("p", [2, 3])
def test_the_gradient_of_a_norm_that_overflows(p, dtype):
    x, gradient = sample(50), func.grad(lambda x: x.norm(p))
    assert (x * top(dtype)).to(dtype).norm(p) == math.inf
    assert_close(gradient((x * top(dtype)).to(dtype)), func.grad(lambda x: plain_norm(x, p)[0])(x), dtype)


@both_floats
def test_a_tiny_gradient_through_a_tiny_norm(dtype):
    scale, x = scales(dtype)[0], sample(5)
    for p in (2, 3):
        got = func.grad(lambda x, p=p: x.norm(p) ** 2)((x * scale).to(dtype))
        assert_close(got.double() / scale, func.grad(lambda x, p=p: plain_norm(x, p)[0] ** 2)(x), dtype)


@both_floats
@pytest.mark.parametrize(
    ("shape", "dim"),
    [((3, 70_000), 1), ((70_000, 3), 0), ((3000, 3), 1), ((300, 40), 1), ((300, 40), 0), ((5, 4, 7), (0, 2))],
)
def test_each_plan_of_the_length_kernel(shape, dim, dtype):
    x = sample(*shape)
    want = plain_norm(x, 2, dim)
    choices = torch.tensor([1.0, 0.0, *scales(dtype)], dtype=torch.float64)
    own = choices[torch.arange(want.numel()) % 6].roll(2).view(want.shape) if want.numel() > 3 else None
    own = choices[[2, 0, 5]].view(want.shape) if own is None else own
    got = torch.linalg.vector_norm((x * own).to(dtype), 2, dim, True)
    np.testing.assert_allclose(got.double(), want * own, rtol=math.sqrt(x.numel()) * torch.finfo(dtype).eps)


@pytest.mark.parametrize("p", [0.5, 1.1])
def test_the_slope_of_an_element_that_is_tiny_beside_the_norm(p):
    got = func.grad(lambda x: x.norm(p))(torch.tensor([1e30, -1e-20]))
    assert got.tolist() == pytest.approx([1, -(1e-50 ** (p - 1))], rel=1e-5)


@pytest.mark.parametrize(("p", "want"), [(math.inf, [0, -math.inf]), (-math.inf, [math.inf, 0])])
def test_an_extreme_norm_gives_the_other_elements_nothing(p, want):
    x = torch.tensor([1.0, -2.0], requires_grad=True)
    assert torch.autograd.grad(x.norm(p), x, torch.tensor(math.inf))[0].tolist() == want


@pytest.mark.filterwarnings("error")
def test_the_largest_float_prints():
    assert "1.0000e+308" in str(torch.tensor([1e308], dtype=torch.float64))


@both_floats
def test_norms_of_special_values(dtype):
    tiny = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
    x = torch.tensor([[3 * tiny, 4 * tiny], [math.inf, 1], [math.inf, math.nan], [0, 0], [3, 4]], dtype=dtype)
    np.testing.assert_array_equal(x.norm(dim=1), [5 * tiny, math.inf, math.nan, 0, 5])
    np.testing.assert_allclose(x.norm(1000, dim=1), [4 * tiny, math.inf, math.nan, 0, 4], rtol=1e-6)
    assert func.grad(torch.norm)(x[0]).tolist() == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize("name", ["norm 2", "norm 3", "normalize", "rms"])
def test_range_under_vmap_and_compile(name):
    degree, function, plain = HOMOGENEOUS[name]
    x, scale = sample(2, 4, 6), 2.0**100
    want = torch.stack([plain(each) for each in x]) * scale**degree
    compiled = torch.compile(torch.vmap(function), fullgraph=True)
    compiled(x.float())
    for transformed in (torch.vmap(function), compiled):
        assert_close(transformed((x * scale).float()), want, torch.float32)


def test_the_spread_of_float64s():
    x = sample(1000)
    assert_close((x * 2.0**1023).std() / 2.0**1023, plain_std(x)[0], torch.float64)
    assert_close((x * 2.0**510).var() / 2.0**1020, plain_std(x)[0] ** 2, torch.float64)
    constant = torch.full((3,), 1.1e200, dtype=torch.float64)
    assert (constant.var().item(), constant.std().item()) == (0, 0)


@both_floats
def test_a_huge_constant_is_standardised_to_zero(dtype):
    x = torch.full((7, 7), 1.1 * top(dtype) / 64, dtype=dtype)
    found = F.layer_norm(x, 7), F.batch_norm(x, None, None, training=True), F.layer_norm(x, 7, eps=x.new_tensor(1e-5))
    assert [y.count_nonzero().item() for y in found] == [0, 0, 0]


def test_a_running_variance_that_fits_though_the_batch_variance_does_not():
    x, var = sample(8, 2), torch.zeros(2)
    F.batch_norm((x * 2.0**66).float(), torch.zeros(2), var, training=True, momentum=2.0**-10)
    assert_close(var.double() / 2.0**122, x.var(0), torch.float32)


@both_floats
@pytest.mark.parametrize("p", [2, 1, 3, math.inf])
def test_clipping_keeps_the_direction_of_exploded_gradients(p, dtype):
    slopes = sample(2, 300)
    total = slopes.norm(p).item()
    for scale in (*scales(dtype), top(dtype)):
        for limit in (1e-6, 5.0, math.inf):
            parameters = [torch.zeros(300, dtype=dtype, requires_grad=True) for _ in slopes]
            for parameter, slope in zip(parameters, slopes):
                parameter.grad = (slope * scale).to(dtype)
            found = nn.utils.clip_grad_norm_(parameters, limit, p)
            assert found.item() == pytest.approx(torch.tensor(total * scale, dtype=dtype).item(), rel=1e-5, abs=0)
            factor = scale if scale < 1 or limit == math.inf else limit / total
            assert_close(torch.stack([each.grad for each in parameters]).double() / factor, slopes, dtype)


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_reweighted_layers_do_not_depend_on_the_scale_of_their_weight(scale):
    def results(reweight, name, scale):
        torch.manual_seed(0)
        layer = reweight(nn.Linear(3, 2))
        weight = getattr(layer, name)
        weight.detach().mul_(scale)
        y = layer(sample(3).float())
        return y, torch.autograd.grad(y.sum(), weight)[0] * scale

    for case in ((nn.utils.weight_norm, "weight_v"), (nn.utils.spectral_norm, "weight_orig")):
        for got, want in zip(results(*case, scale), results(*case, 1.0)):
            assert_close(got, want.double(), torch.float32)


AT_ZERO = {
    **{f"norm {p}": lambda x, p=p: x.norm(p) for p in (2, 1, 1.5, 3, 4, 0.5, -2, math.inf)},
    "std": lambda x: (x + 1).std(),
    "cdist": lambda x: torch.cdist(x[None], torch.zeros(1, 3, dtype=x.dtype)).sum(),
}


@pytest.mark.parametrize("name", AT_ZERO)
def test_at_zero_the_first_derivative_is_zero_and_the_second_is_nan(name):
    x, norm = torch.zeros(3, dtype=torch.float64), AT_ZERO[name]
    for function in (norm, lambda x: norm(x) ** 2):
        assert func.jacrev(function)(x).tolist() == func.jacfwd(function)(x).tolist() == [0, 0, 0]
        for hessian in HESSIANS.values():
            assert hessian(function)(x).diagonal().isnan().all()
        for product in (torch.autograd.functional.hvp, torch.autograd.functional.vhp):
            assert product(function, x, sample(3))[1].isnan().all()


@pytest.mark.parametrize("modes", HESSIANS)
@pytest.mark.parametrize("p", [2, 3, 1.5])
def test_the_distance_of_a_point_to_itself_spoils_no_hessian(modes, p):
    def energy(q):
        return (1 / (torch.cdist(q, q, p) + torch.eye(3))).sum() / 2

    def plain(q):
        return sum(1 / plain_norm(q[i] - q[j], p)[0] for i in range(3) for j in range(i))

    assert_close(HESSIANS[modes](energy)(sample(3, 2)), func.hessian(plain)(sample(3, 2)), torch.float64)


@pytest.mark.parametrize("modes", HESSIANS)
def test_normalize_is_smooth_at_zero(modes):
    hessian = HESSIANS[modes](lambda x: F.normalize(x, dim=0, eps=0.5).square().sum())(torch.zeros(2))
    assert hessian.tolist() == [[8, 0], [0, 8]]


def test_a_gradient_penalty_with_a_dead_sample_stays_finite():
    weight, x = sample(2, 2).abs().requires_grad_(), torch.tensor([[1.0, 2], [-1, -1]]).double().requires_grad_()
    (slope,) = torch.autograd.grad((x @ weight).relu().norm(dim=1).sum(), x, create_graph=True)
    (got,) = torch.autograd.grad((slope.norm(dim=1) - 1).square().sum(), weight)
    want = func.grad(lambda w: (plain_norm(w @ (x[0] @ w / plain_norm(x[0] @ w))) - 1).square().sum())(weight)
    assert_close(got, want, torch.float64)


@pytest.mark.parametrize("layer", [nn.BatchNorm1d, nn.InstanceNorm1d])
def test_backward_through_eval_after_a_call_in_training(layer):
    layer, x = layer(2, eps=0.0, affine=True, track_running_stats=True).double(), sample(4, 2, 3)
    y = layer.eval()(x)
    layer.train()(x)
    assert_close(torch.autograd.grad(y.sum(), layer.weight)[0], x.sum((0, 2)), torch.float64)


LEARNT = {
    "p": lambda x, a: x.norm(a, 1),
    "cdist p": lambda x, a: torch.cdist(x[:2], x[2:] + 5, a),
    "normalize p": lambda x, a: F.normalize(x, a),
    "normalize eps": lambda x, a: F.normalize(x / 10, eps=a),
    "pairwise eps": lambda x, a: F.pairwise_distance(x, x.flip(0), eps=a),
    "correction": lambda x, a: x.std(correction=a) + x.var(correction=a),
    "layer eps": lambda x, a: F.layer_norm(x, 3, eps=a),
    "batch eps": lambda x, a: F.batch_norm(x, None, None, training=True, eps=a),
    "rms eps": lambda x, a: F.rms_norm(x, 3, eps=a),
}


@pytest.mark.parametrize("name", LEARNT)
def test_a_learnt_number_gets_its_derivatives(name):
    x, function = sample(4, 3), LEARNT[name]
    for value in (1.0, 2.0, 2.7):
        number = torch.tensor(value, dtype=torch.float64, requires_grad=True)
        assert_close(function(x, number), function(x, value), torch.float64)
        assert torch.autograd.gradcheck(function, (x.clone().requires_grad_(), number))
    assert torch.autograd.gradgradcheck(function, (x.clone().requires_grad_(), number))


def test_a_learnt_p_beside_zeros():
    x, p = torch.tensor([[0.0, 2, 1], [0, 0, 0]]).double(), torch.tensor(2.0).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda p: x.norm(p, 1), (p,))
    assert_close(func.hessian(lambda x: x.norm(p))(x[0]), func.hessian(torch.norm)(x[0]), torch.float64)


def test_numbers_that_cannot_be_learnt_are_refused():
    x, number = sample(4, 2), torch.tensor(1.0, requires_grad=True)
    for call in (
        lambda: F.batch_norm(x, x[0].clone(), x[0].abs(), training=True, momentum=number),
        lambda: nn.utils.clip_grad_norm_(x, number),
        lambda: nn.utils.clip_grad_norm_(x, 1, number),
        lambda: nn.utils.clip_grad_value_(x, number),
        lambda: torch.linalg.matrix_norm(x, number),
        lambda: x.norm(number * math.inf),
    ):
        with pytest.raises(RuntimeError, match="derivative"):
            call()


@pytest.mark.parametrize("size", [3, 20])
def test_each_of_many_small_sets_gets_its_own_scale(size):
    rng = np.random.default_rng(0)
    values, g = rng.standard_normal((2, 3001, size))
    values *= np.geomspace(1e-3, 1e3, 3001)[:, None]
    x = torch.tensor(values, requires_grad=True)
    y = torch.nn.functional.rms_norm(x, (size,), eps=0.0)
    scale = np.mean(values**2, 1, keepdims=True) ** -0.5
    unit = values * scale
    np.testing.assert_allclose(y.detach(), unit, 1e-12)
    (slope,) = torch.autograd.grad(y, x, torch.tensor(g))
    np.testing.assert_allclose(slope.numpy() / scale, g - unit * np.mean(g * unit, 1, keepdims=True), atol=1e-12)
