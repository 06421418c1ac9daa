"""The kernels of norms, pools and interpolation: their short cuts, their edges, and values that are not finite."""

import contextlib
import gc
import math
import weakref

import numpy as np
import pytest

import numtensor as torch
from numtensor import func, nn
from numtensor.kernels.planning import resampling as tables
from numtensor.kernels.planning.resampling import Axis
from numtensor.nn import functional as F
from numtensor.nn.functional.windows import fitted
from numtensor.primitives import resampling
from numtensor.primitives.pooling import composite_argmax
from tests.support.compilation.calling import kernels, replays, strict
from tests.support.op_table import assert_matches
from tests.support.op_table.calculus import gradients, tracked
from tests.support.thread_counts import on_one_and_three_threads


def normal(*shape, dtype=torch.float64):
    return torch.tensor(np.random.default_rng(shape).standard_normal(shape), dtype=dtype)


LAYERS = {
    "batch": (lambda: nn.BatchNorm2d(19), (3, 19, 5, 7)),
    "batch of rows": (lambda: nn.BatchNorm1d(37), (9, 37)),
    "instance": (lambda: nn.InstanceNorm1d(3), (2, 3, 40)),
    "group": (lambda: nn.GroupNorm(2, 6), (3, 6, 601)),
    "layer": (lambda: nn.LayerNorm((3, 7)), (150, 3, 7)),
    "layer without bias": (lambda: nn.LayerNorm(21, bias=False), (5, 21)),
    "rms": (lambda: nn.RMSNorm(21), (5, 21)),
    "max_pool": (lambda: nn.MaxPool2d(3, 2, 1), (2, 3, 9, 40)),
}


def training_then_inference(name, block):
    make, shape = LAYERS[name]
    layer = make().double()
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.copy_(normal(*parameter.shape))
    x = (normal(*shape) + 3).requires_grad_()
    with block:
        y = layer(x)
        inputs = [x, *layer.parameters()]
        found = [y, *torch.autograd.grad(y, inputs, y.detach().cos(), retain_graph=True), *layer.buffers()]
        (slope,) = torch.autograd.grad((y * y * y).sum(), x, create_graph=True)
        found += torch.autograd.grad(slope, inputs, x.detach().sin())
        with torch.no_grad():
            return [*found, layer.eval()(x)]


@pytest.mark.parametrize("name", LAYERS)
def test_one_kernel_gives_what_an_observer_sees_in_several(name):
    at_once = training_then_inference(name, contextlib.nullcontext())
    assert_matches(at_once, training_then_inference(name, torch.profiler.profile()), tolerance=1e-12)


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "max_pool"])
def test_a_norm_saves_nothing_large_but_its_input(name):
    make, shape = LAYERS[name]
    x, saved = normal(*shape).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        make().double()(x)
    assert [each.data_ptr() for each in saved if each.numel() >= x.numel()] == [x.data_ptr()]


def test_running_statistics_that_a_graph_has_saved_become_stale():
    layer, weight = nn.BatchNorm1d(3).double(), normal(3).requires_grad_()
    loss = (layer.running_var * weight).sum()
    layer(normal(4, 3))
    with pytest.raises(RuntimeError, match="batch_norm"):
        loss.backward()


@pytest.mark.parametrize("eps", [1e-5, 0.0])
def test_a_dropped_row_does_not_spoil_the_gradient_of_the_weight(eps):
    x, weight = normal(3, 5), normal(5).requires_grad_()
    x[1] = math.nan
    keep = torch.tensor([True, False, True])
    got = gradients(torch.where(keep[:, None], F.layer_norm(x, 5, weight, eps=eps), 0).sum(), [weight])
    assert_matches(got, gradients(F.layer_norm(x[keep], 5, weight, eps=eps).sum(), [weight]))


def test_a_dropped_channel_spoils_no_gradient():
    def by_input_and_weight(middle):
        x, squares = tracked([normal(4, 3), torch.tensor([4.0, middle, 9], dtype=torch.float64)])
        y = F.layer_norm(x, 3, squares.sqrt(), squares.log())
        return gradients(torch.where(torch.tensor([True, False, True]), y, 0), [x, squares])

    assert_matches(by_input_and_weight(-1), by_input_and_weight(1))


@pytest.mark.parametrize("name", ["instance", "max_pool"])
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_compiled_code_has_one_kernel_too(name, needs_gradient):
    make, shape = LAYERS[name]
    layer, x = make(), normal(*shape).requires_grad_(needs_gradient)
    compiled = strict(lambda x: layer(x))
    got, want = replays(compiled, x), layer(x)
    assert len(kernels(compiled)) == 1
    assert_matches(got, want, tolerance=0)
    if needs_gradient:
        assert_matches(gradients(got, [x]), gradients(want, [x]), tolerance=0)


def test_the_gradients_of_a_weight_over_many_float32_rows_stay_accurate():
    def by_weight_and_bias(dtype):
        x, weight, bias = tracked([normal(50_000, 3, dtype=torch.float32).to(dtype), *torch.ones(2, 3, dtype=dtype)])
        return torch.autograd.grad(F.layer_norm(x, 3, weight, bias), [weight, bias], x.detach() + 100)

    got, want = by_weight_and_bias(torch.float32), by_weight_and_bias(torch.float64)
    np.testing.assert_allclose(got[1], want[1], rtol=2e-7)
    np.testing.assert_allclose(got[0], want[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("taps", "stride", "padding", "dilation"),
    [
        (3, 2, 1, (1, 2)),
        ((2, 19), (1, 5), (1, 9), 1),
        pytest.param((2, 3), (3, 7), 1, 2, marks=pytest.mark.slow),
        *(pytest.param(3, stride, 1, 1, marks=pytest.mark.slow) for stride in (1, 3, 4)),
    ],
)
def test_the_first_maximum_or_nan_of_a_window_wins(taps, stride, padding, dilation):
    choices = [-math.inf, -0.0, 0.0, 1.0, math.inf, math.nan]
    x = torch.tensor(np.random.default_rng(0).choice(choices, (3, 7, 45), p=[0.5, 0.2, 0.2, 0.07, 0.01, 0.02]))
    x[0] = -math.inf
    windows = fitted((7, 45), (taps, taps) if isinstance(taps, int) else taps, stride, padding, dilation, True)
    want = composite_argmax(x, windows)
    maxima, places = F.max_pool2d(x, taps, stride, padding, dilation, True, True)
    assert places.tolist() == want.tolist()
    assert repr(maxima.flatten(1).tolist()) == repr(x.flatten(1).gather(1, want.flatten(1)).tolist())


def test_an_infinity_reaches_only_the_results_that_weigh_it():
    x = normal(1, 1, 4, 4)
    x[0, 0, 1, 1] = math.inf
    expected = [[row in (1, 2, 3) and column in (1, 2, 3) for column in range(7)] for row in range(7)]
    y = F.interpolate(x, 7, mode="bilinear", align_corners=True)[0, 0]
    assert (y == math.inf).tolist() == (~y.isfinite()).tolist() == expected


def test_nearest_pixels_keep_their_bits():
    x = torch.tensor([[[-0.0, 5e-324, math.nan, -math.inf]]], dtype=torch.float64)
    assert repr(F.interpolate(x, scale_factor=2).tolist()) == repr(x.repeat_interleave(2, 2).tolist())


@pytest.mark.parametrize("value", [3.0, 2.0**1023])
def test_the_mean_of_equal_pixels_is_exact(value):
    x = torch.full((1, 23, 23), value, dtype=torch.float64)
    for y in (F.avg_pool2d(x, 7), F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), F.adaptive_avg_pool2d(x, 5)):
        assert y.unique().tolist() == [value]


def test_pixels_that_no_result_reads_spoil_no_gradient():
    x = torch.tensor([[[4.0, -1, 4, 0]]], dtype=torch.float64)
    for shrink in (lambda y: F.interpolate(y, 2), lambda y: F.avg_pool1d(y, 1, 2)):
        assert func.grad(lambda x, shrink=shrink: shrink(x.sqrt()).sum())(x).tolist() == [[[0.25, 0, 0.25, 0]]]


def test_weights_that_cancel_drop_no_gradient():
    axis = Axis.of_table(2, np.array([[0, 1], [0, 1], [0, 1]]), np.array([[1.0, 1], [-1, 1], [1, 1]]))
    factors = torch.tensor([1.0, 3, 0], dtype=torch.float64)

    def loss(x):
        y = resampling.resampled(x.sqrt(), (axis,))
        return torch.where(factors > 0, y * factors, 0).sum()

    assert func.grad(loss)(torch.ones(2, dtype=torch.float64)).tolist() == [-1, 2]


def test_what_grid_sample_does_not_use_spoils_no_gradient():
    def by_pixels_and_grid(spoiled):
        x, grid = torch.ones(1, 3, 2, 4, dtype=torch.float64), torch.full((1, 1, 2, 2), -0.4, dtype=torch.float64)
        x[..., 3] = x[:, 1] = grid[:, :, 1] = spoiled
        x, grid = tracked([x, grid])
        y = F.grid_sample(x.sqrt(), grid, align_corners=True)
        counts = torch.tensor([[True, False], [False, False], [True, False]])[:, None]
        return gradients(torch.where(counts, y, 0), [x, grid])

    assert_matches(by_pixels_and_grid(math.nan), by_pixels_and_grid(1))
    x = torch.tensor([[[[4.0, 4, -1]]]], dtype=torch.float64, requires_grad=True)
    F.grid_sample(x.sqrt(), torch.tensor([[[[-0.5, 0]]]]).double(), align_corners=True).backward()
    assert x.grad.tolist() == [[[[0.125, 0.125, 0]]]]


def test_a_graph_of_grid_sample_can_be_transformed():
    def function(x, grid):
        return F.grid_sample(x, grid, align_corners=False)

    x, grid = normal(2, 2, 3, 4, 5), normal(2, 2, 3, 2, 2)
    graph = func.make_graph(function)(x[0], grid[0])
    for transform in (torch.vmap, lambda f: lambda x, grid: func.jvp(f, (x[0], grid[0]), (x[1], grid[1]))):
        assert_matches(transform(graph)(x, grid), transform(function)(x, grid))


@pytest.mark.parametrize(
    "resize",
    [
        lambda x: F.interpolate(x, 150, mode="linear"),
        lambda x: F.interpolate(x, 250),
        lambda x: F.avg_pool1d(x, 2),
        lambda x: F.adaptive_avg_pool1d(x, 70),
    ],
    ids=["linear", "nearest", "average", "adaptive"],
)
def test_ever_new_sizes_do_not_pile_up_tables(resize, monkeypatch, request):
    gc.disable()  # or a collection would hide tables that lie in cycles
    request.addfinalizer(gc.enable)
    for module in (resampling, tables):
        monkeypatch.setattr(module, "MOST_KEPT_TAPS", 1000)
    alive, make = weakref.WeakSet(), Axis.__init__
    monkeypatch.setattr(Axis, "__init__", lambda axis, *args: alive.add(axis) or make(axis, *args))
    for size in range(200, 240):
        resize(normal(1, 1, size).requires_grad_()).sum().backward()
    assert 0 < len(alive) <= 20  # of 80: five for the plans and five for the function, and their transposes


def test_a_few_long_rows_get_no_tables(monkeypatch):
    monkeypatch.delattr(Axis, "of_table")
    x = normal(1, 2, 5000)
    assert_matches(F.avg_pool1d(x, 2), x.view(1, 2, 2500, 2).mean(3))
    assert_matches(F.interpolate(x, scale_factor=2), x.repeat_interleave(2, 2))


@pytest.mark.parametrize("size", [(3, 4), (7, 2)])
def test_shrinking_in_channels_last(size):
    def results(memory_format):
        x = normal(2, 19, 7, 9).contiguous(memory_format=memory_format).requires_grad_()
        found = [F.adaptive_avg_pool2d(x, size), F.interpolate(x, size, mode="bilinear")]
        assert all(y.is_contiguous() for y in found)
        return [*found, *gradients(found[0] * found[1], [x])]

    assert_matches(results(torch.channels_last), results(torch.contiguous_format))


@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_grid_sample_tells_more_pixels_apart_than_float32_can(padding):
    image = torch.zeros(1, 1, 4097, 4097)
    image[0, 0, -1, -3:] = torch.tensor([1.0, 2, 3])
    grid = torch.tensor([[[[1 - back / 2048, 1] for back in (2, 1, 0)]]])
    assert F.grid_sample(image, grid, "bilinear", padding, align_corners=True).tolist() == [[[[1, 2, 3]]]]


def test_a_few_samples_need_no_copy_of_an_expanded_image():
    image, grid = normal(1, 1, 1, 1).expand(3, 2, 200_000, 200_000), torch.zeros(3, 1, 5, 2, dtype=torch.float64)
    assert F.grid_sample(image, grid, align_corners=True).unique().tolist() == [image[0, 0, 0, 0].item()]


def test_windows_too_long_for_the_kernel():
    x = normal(8, 9000)
    assert_matches(F.avg_pool1d(x, 3000), x.view(8, 3, 3000).mean(2))
    assert_matches(F.adaptive_avg_pool1d(x, 3), x.view(8, 3, 3000).mean(2))


def test_the_bits_do_not_depend_on_the_threads():
    def results():
        x, weight = tracked([normal(12, 16, 24, 24), normal(16)])
        y = F.interpolate(F.group_norm(x, 4, weight, weight), 16, mode="bicubic")
        y = F.max_pool2d(F.layer_norm(y, 16, weight, weight), 3, 2, 1)
        return [y, *gradients(y, [x, weight])]

    assert_matches(*on_one_and_three_threads(results), tolerance=0)
