"""Loss scaling."""

import copy
import math

import pytest

import numtensor as torch
from numtensor.amp import GradScaler


def problem(**options):
    weight = torch.ones(2, requires_grad=True)
    return weight, torch.optim.SGD([weight], lr=1), GradScaler("cpu", **options)


def iterate(weight, optimizer, scaler, slope):
    optimizer.zero_grad()
    scaler.scale((weight * slope).sum()).backward()
    scaler.step(optimizer)
    scaler.update()


def test_bad_steps_are_skipped_and_the_scale_adapts():
    weight, _, scaler = parts = problem(init_scale=8, growth_interval=2)
    found = []
    for slope in 1, 1, 1, math.inf, math.nan, 1, 1e38, 1, 1:
        iterate(*parts, slope)
        found.append((weight[0].item(), scaler.get_scale()))
    assert found == [(0, 8), (-1, 16), (-2, 16), (-2, 8), (-2, 4), (-3, 4), (-3, 2), (-4, 2), (-5, 4)]


def test_it_saves_a_gradient_that_float16_would_lose():
    for enabled, want in (False, 0), (True, 2**-30):
        weight, optimizer, scaler = problem(enabled=enabled)
        with torch.autocast("cpu", torch.float16):
            y = torch.ones(1, 2) @ weight
        scaler.scale(y.float().sum() * 2**-30).backward()
        scaler.unscale_(optimizer)
        assert weight.grad.tolist() == [want, want]


def test_each_optimiser_is_judged_by_its_own_gradients():
    (good, first, scaler), (bad, second, _) = problem(), problem()
    torch.autograd.backward(scaler.scale([good.sum(), bad.sum() * math.inf]))
    scaler.unscale_(first)
    torch.nn.utils.clip_grad_value_([good], 0.5)
    scaler.step(first)
    scaler.step(second)
    scaler.update()
    assert (good.tolist(), bad.tolist(), scaler.get_scale()) == ([0.5, 0.5], [1, 1], 32768)


@pytest.mark.parametrize(("scale", "slope"), [(2.0**-126, math.nan), (2.0**127, 0)])
def test_the_scale_stays_a_normal_number(scale, slope):
    """PyTorch's shrinks to 0. It then writes 0 / 0 into the weights at the first step that is finite."""
    weight, _, scaler = parts = problem(init_scale=scale, growth_interval=1)
    for _ in range(30):
        iterate(*parts, slope)
    assert scaler.get_scale() == scale
    iterate(*parts, 1)
    assert weight.tolist() == [0, 0]


def test_state_dict():
    parts = problem(init_scale=4, growth_factor=3, backoff_factor=0.25, growth_interval=2)
    iterate(*parts, 1)
    saved = parts[2].state_dict()
    assert saved == {"scale": 4, "growth_factor": 3, "backoff_factor": 0.25, "growth_interval": 2, "_growth_tracker": 1}
    loaded = GradScaler("cpu")
    loaded.load_state_dict(saved)
    for scaler in loaded, copy.deepcopy(parts[2]):
        iterate(*parts[:2], scaler, 1)
        assert scaler.get_scale() == 12
    loaded.update(torch.tensor([5.0]))
    assert loaded.get_scale() == 5
    with pytest.raises(RuntimeError, match="disabled"):
        loaded.load_state_dict(GradScaler("cpu", enabled=False).state_dict())


def test_misuse():
    weight, optimizer, scaler = problem()
    with pytest.raises(RuntimeError, match="call step first"):
        scaler.update()
    scaler.scale(weight.sum()).backward()
    with pytest.raises(RuntimeError, match="closure"):
        scaler.step(optimizer, lambda: None)
    scaler.step(optimizer)
    for again in scaler.step, scaler.unscale_:
        with pytest.raises(RuntimeError, match="call update first"):
            again(optimizer)
    half = torch.ones(1, dtype=torch.float16, requires_grad=True)
    half.sum().backward()
    with pytest.raises(ValueError, match="keep the parameters in float32"):
        scaler.unscale_(torch.optim.SGD([half], lr=1))
    for option in {"init_scale": 0}, {"growth_factor": 1}, {"backoff_factor": 1}, {"growth_interval": 0}:
        with pytest.raises(ValueError, match="must lie"):
            GradScaler("cpu", **option)


def test_a_compiled_step_runs_eagerly_and_says_why():
    weight, _, scaler = parts = problem(init_scale=8)
    step = torch.compile(lambda slope: iterate(*parts, slope))
    with pytest.warns(UserWarning, match=r"(?s)reads the value.*scaler\.step"):
        for slope in 1, 1, 1, math.inf, 1:
            step(torch.tensor(float(slope)))
    assert (weight[0].item(), scaler.get_scale()) == (-3, 4)


def test_a_compiled_backward_pass_follows_the_scale():
    weight, optimizer, scaler = problem(init_scale=1, growth_interval=1)

    @torch.compile(fullgraph=True)
    def gradients():
        optimizer.zero_grad()
        scaler.scale(weight.sum()).backward()

    for scale in 1, 2, 4, 8:
        gradients()
        assert weight.grad.tolist() == [scale, scale]
        scaler.step(optimizer)
        scaler.update()
    assert len(gradients._cases) <= 2


def test_a_disabled_scaler_leaves_a_step_compiled():
    weight, *_ = parts = problem(enabled=False)
    step = torch.compile(lambda: iterate(*parts, 1), fullgraph=True)
    for _ in range(4):
        step()
    assert weight.tolist() == [-3, -3]
