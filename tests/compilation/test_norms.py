"""A compiled norm is joined into one kernel, or fused with its neighbours, and gives what eager code gives."""

import copy

import pytest

import numtensor as torch
from numtensor import nn
from numtensor.compilation import norms
from tests.support.compilation.calling import kernels, replays, strict

slow = pytest.mark.slow
SHAPE = 3, 6, 12, 12


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(norms, "MIN_BYTES", 1)


def with_random_weights(module):
    for each in module.parameters():
        each.detach().uniform_(0.5, 1.5)
    return module


def assert_near(got, want):
    for a, b in zip(got, want, strict=True):
        assert (a - b).abs().max() <= 1e-5 * b.abs().max()


def named(compiled, *names):
    return sum(f" = {name}(" in line for line in kernels(compiled) for name in names)


def compiled_like_eager(model, x):
    def step(model, x, g):
        y = model(x)
        return y.detach(), *torch.autograd.grad(y, (x, *model.parameters()), g)

    twin, compiled, g = copy.deepcopy(model), strict(step), torch.randn_like(model(x))
    twin.load_state_dict(model.state_dict())
    got, want = replays(compiled, model, x, g), [step(twin, x, g) for _ in range(2)][1]
    assert torch.equal(got[0], want[0])
    assert_near([*got, *model.buffers()], [*want, *twin.buffers()])
    return compiled


@pytest.mark.parametrize(
    ("norm", "activation"),
    [
        pytest.param(nn.GroupNorm(2, 6), nn.ReLU(True), id="group"),
        pytest.param(nn.BatchNorm2d(6), nn.SiLU(), id="batch", marks=slow),
        pytest.param(nn.BatchNorm2d(6), nn.ReLU(True), id="batch, in place", marks=slow),
        pytest.param(nn.InstanceNorm2d(6, affine=True), nn.GELU(), id="instance", marks=slow),
    ],
)
def test_a_norm_fuses_with_its_activation_in_both_directions(norm, activation):
    x = (3 * torch.randn(SHAPE) + 7).requires_grad_()
    compiled = compiled_like_eager(with_random_weights(nn.Sequential(norm, activation)), x)
    assert not named(compiled, "normalize", "channel_sums", "normalize_backward")


@pytest.mark.parametrize(
    "norm",
    [
        pytest.param(nn.GroupNorm(2, 6), id="group"),
        pytest.param(nn.LayerNorm(12), id="layer", marks=slow),
        pytest.param(nn.BatchNorm2d(6), id="batch", marks=slow),
        pytest.param(nn.RMSNorm(12), id="rms", marks=slow),
    ],
)
def test_a_lone_norm_is_one_kernel_in_each_direction(norm):
    compiled = compiled_like_eager(with_random_weights(norm), torch.randn(SHAPE, requires_grad=True))
    assert named(compiled, "normalize", "normalize_backward") == 2
    assert not named(compiled, "moments", "rms_moments", "channel_sums")


@slow
def test_a_norm_is_not_computed_again_from_weights_that_have_changed():
    norm = with_random_weights(nn.GroupNorm(2, 6)).requires_grad_(False)

    def f(x):
        y = norm(x)
        first = y.relu().flip(0)
        norm.weight.neg_()
        return (y * first).flip(0) + x

    x, compiled = torch.randn(SHAPE), strict(f)
    want = [f(x), f(x)][1]
    assert torch.equal(replays(compiled, x), want)


@slow
def test_a_fused_norm_keeps_the_range_of_the_eager_one():
    model = nn.Sequential(nn.GroupNorm(2, 6), nn.ReLU()).requires_grad_(False)
    x = torch.randn(SHAPE).sign() * 3e38
    assert torch.equal(replays(strict(lambda x: model(x)), x), model(x))
    assert model(x).isfinite().all()


@slow
@pytest.mark.parametrize("layer", [nn.Conv2d(6, 4, 3), nn.ConvTranspose2d(6, 4, 3)], ids=["plain", "transposed"])
def test_a_convolution_adds_its_own_bias(layer):
    compiled = compiled_like_eager(layer, torch.randn(SHAPE, requires_grad=True))
    assert named(compiled, "biased_conv", "biased_conv_image") == 1 and not named(compiled, "add")
