"""The tiled kernels of attention against the composite form in float64 on the CPU. Sizes follow those of a tile."""

import dataclasses
import math

import pytest

import numtensor as torch
from numtensor import func, nn
from numtensor.base.layout import contiguous
from numtensor.core.observers import Observer, observing
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import ABSENT
from numtensor.kernels.cuda import attention as planner
from numtensor.kernels.cuda.attention_words import tile_length
from numtensor.kernels.cuda.runtime.abi import SIMULATED
from numtensor.nn import functional as F
from numtensor.testing import assert_close
from tests.support.cuda.against_cpu import agree, compiled, names, normal, transformed, with_gradients
from tests.support.cuda.comparing import untouched
from tests.support.op_table.calculus import gradients, tracked

attend = F.scaled_dot_product_attention
TILE = tile_length(4)
LONG = (1 if SIMULATED else 3) * TILE + 3  # some full tiles and a partial one
SHARED = 2 * planner.LEAST_TILES * TILE - 1  # long enough for a sweep in two shares
FORWARD, BACKWARD, SURVEY = "attention.forward", "attention.backward", "attention_survey.survey"
JOIN_RESULTS, JOIN_GRADIENTS = "attention_shares.join_results", "attention_shares.join_gradients"


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(planner, "is_worthwhile", lambda *_: True)


@pytest.fixture
def check(monkeypatch, launches, any_size):
    """Gives the GPU's results, on the CPU."""

    def check(function, *tensors):
        launches.clear()
        got = [each.cpu() for each in function(*[x.cuda() for x in tensors])]
        assert FORWARD in names(launches)
        with monkeypatch.context() as patch:
            patch.setitem(BACKENDS, "cpu", dataclasses.replace(BACKENDS["cpu"], attention=ABSENT))
            wanted = function(*[x.double() if x.is_floating_point() else x for x in tensors])
        tolerance = 2e-5 if tensors[0].dtype is torch.float32 else 1e-11
        assert_close(got, wanted, rtol=tolerance, atol=tolerance, equal_nan=True, check_dtype=False)
        return got

    return check


def operands(lead=(), queries=LONG, keys=LONG, width=3, value_width=2, dtype=torch.float32):
    shapes = (queries, width), (keys, width), (keys, value_width)
    return [normal(*lead, *shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def trained(mask=None, **options):
    """The result and its gradients. The mask needs none, or the composite form would run."""

    def function(q, k, v):
        return attend(q, k, v, None if mask is None else mask.to(q.device), **options)

    def results(*tensors):
        inputs = tracked(tensors)
        y = function(*inputs)
        return [y, *torch.autograd.grad(y, inputs, normal(*y.shape, seed=9).to(y))]

    return results


def band(queries, keys, reach):
    return (torch.arange(queries)[:, None] - torch.arange(keys)).abs() <= reach


def additive(shown, hidden=-math.inf):
    return torch.where(shown, normal(*shown.shape), hidden)


def own(launches):
    return [name for name in names(launches) if name.startswith("attention")]


CASES = {
    "plain": ({"keys": LONG + 2}, {"scale": -0.7}),
    "causal": ({"queries": LONG + TILE}, {"is_causal": True}),
    "one key": ({"queries": 2, "keys": 1, "width": 1, "value_width": 1}, {}),
    "whole tiles": ({"queries": TILE, "keys": TILE, "width": TILE, "value_width": TILE}, {}),
    "wide keys": ({"queries": 3, "keys": 2, "width": 2 * TILE + 1}, {}),
    "wide values": ({"queries": 2, "keys": TILE - 1, "value_width": 2 * TILE + 4}, {}),
    "band, with blind queries": ({"queries": LONG + TILE}, {"mask": band(LONG + TILE, LONG, 2)}),
    "transposed additive mask": ({}, {"mask": additive(band(LONG, LONG, TILE // 2)).T}),
    "mask of queries": ({"keys": 3}, {"mask": additive(torch.arange(LONG)[:, None] % 3 > 0)}),
    "left padding and causal": ({}, {"mask": torch.arange(LONG) > TILE, "is_causal": True}),
    "padding": ({"lead": (2,), "queries": 2}, {"mask": torch.arange(LONG) < torch.tensor([0, 5]).view(2, 1, 1)}),
}
IN_FLOAT64 = ("causal", "wide values", "transposed additive mask") if SIMULATED else tuple(CASES)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, torch.float32) for name in CASES] + [(name, torch.float64) for name in IN_FLOAT64],
    ids=str,
)
def test_values_and_gradients(name, dtype, check):
    sizes, options = CASES[name]
    check(trained(**options), *operands(**sizes, dtype=dtype))


def test_few_queries_share_their_sweep(check, launches):
    """The queries see both shares, only the first tile's, only the last tile's, and none."""
    keys = torch.arange(SHARED)
    mask = torch.stack([keys >= 0, keys < 2, keys == SHARED - 1, keys < 0])
    q, k, v = operands((2,), 4, SHARED)
    check(trained(mask), q, k, v)
    assert own(launches) == [SURVEY, FORWARD, JOIN_RESULTS, SURVEY, BACKWARD, JOIN_GRADIENTS, BACKWARD]
    v[0, TILE, 0] = math.nan  # in a share of which the second query sees nothing
    check(lambda *xs: [attend(*xs)], q[:, :3], k, v, mask[:3])


def test_few_keys_share_their_sweep(check, launches):
    check(trained(is_causal=True), *operands((2,), SHARED, 3))
    assert own(launches) == [SURVEY, FORWARD, SURVEY, BACKWARD, BACKWARD, JOIN_GRADIENTS]


def test_a_step_takes_five_launches(launches):
    inputs, slope = tracked([x.cuda() for x in operands((1, 1), 3, 3)]), normal(1, 1, 3, 2).cuda()
    launches.clear()
    torch.autograd.grad(attend(*inputs), inputs, slope)
    assert names(launches) == [FORWARD, "copy.copy_pieces", SURVEY, BACKWARD, BACKWARD]


def test_broadcasts_groups_and_strides(check):
    def grouped(q, k, v):
        return trained(enable_gqa=True)(q.mT, k[..., ::2], v[..., 1:])

    check(grouped, normal(4, 4, 3), normal(2, 2, 8), normal(2, 2, 5))
    check(trained(), normal(3, 2), normal(2, 1, 2, 2), normal(2, 2, 1))


def test_offsets_beyond_32_bits(check):
    def function(q, k, v):
        if k.is_cuda:
            room = untouched((1 << 30) + 8, torch.float32)
            k = room.as_strided((2, 3), (1 << 30, 1)).copy_(k)
            v = room.as_strided((2, 2), (1, 1 << 30), 4).copy_(v)
        return trained()(q, k, v)

    check(function, *operands(queries=2, keys=2))
    torch.cuda.empty_cache()


@pytest.mark.parametrize("place", range(3))
def test_one_operand_alone_needs_a_gradient(place, check):
    def function(*tensors):
        x = tensors[place].requires_grad_()
        return torch.autograd.grad(attend(*tensors).sum(), x)

    check(function, *operands((2,), 2, 3))


@pytest.mark.parametrize("options", [{"is_causal": True}, {"mask": band(LONG, LONG, 0)}], ids=list)
@pytest.mark.parametrize(("place", "row", "value"), [(0, 1, math.nan), (1, -1, math.inf), (2, -1, math.inf)])
def test_an_infinity_or_nan_spreads_as_in_the_composite_form(place, row, value, options, check):
    """It lies where only tiles that are hidden can take it to some of the results."""
    tensors = operands()
    tensors[place][row, 1] = value
    found = check(lambda *xs: [x.cpu().isfinite() for x in trained(**options)(*xs)], *tensors)
    assert not all(x.all() for x in found)


@pytest.mark.parametrize("keys", [LONG, SHARED])
def test_values_near_the_largest_float_do_not_overflow(keys, check):
    q, k, v = operands(queries=2, keys=keys)
    check(lambda *xs: [attend(*xs)], q / 9, k, v.sigmoid() * 3e38)


def test_a_mask_of_the_lowest_float_hides_nothing_from_a_query_that_has_no_other_keys(check):
    check(trained(additive(band(4, 2, 0), torch.finfo(torch.float32).min)), *operands(queries=4, keys=2))


def test_a_query_that_sees_no_key_keeps_its_nan_out_of_all_gradients(check):
    q, k, v = operands(queries=3, keys=2)
    q[2] = math.nan
    assert all(x.isfinite().all() for x in check(trained(torch.arange(3)[:, None] < 2), q, k, v))


def test_dropped_results_keep_their_nan_out_of_the_gradients(any_size):
    q, k, v = operands(queries=3, keys=3)
    q[2] = k[2] = math.nan
    agree(with_gradients(lambda *xs: attend(*xs, is_causal=True)[:2]), q, k, v)


def second_derivatives(function):
    def results(*tensors):
        inputs = tracked(tensors)
        return gradients([x.square() for x in gradients(function(*inputs), inputs, create_graph=True)], inputs)

    return results


def per_sample(function):
    gradient = func.grad(lambda *xs: function(*xs).sin().sum(), (0, 1, 2))
    return lambda q, k, v: torch.vmap(gradient, (0, None, None))(torch.stack([q, -q]), k, v)


@pytest.mark.parametrize("transform", [second_derivatives, per_sample, compiled])
def test_rules(transform, check):
    check(transform(lambda *xs: attend(*xs, is_causal=True)), *operands((), 3, 3, 2, 2, torch.float64))


def test_tangents(any_size):
    agree(transformed(attend), *operands((), 2, 2, 2, 1, torch.float64))


def test_a_compiled_step_with_shares_and_dropout(any_size):
    def seeded(function, tensors):
        torch.manual_seed(1)
        return function(*tensors)

    step = with_gradients(lambda *xs: attend(*xs, dropout_p=0.3))
    tensors = operands(queries=2, keys=SHARED)
    replayed = torch.compile(step, fullgraph=True)
    replayed(*[-x.cuda() for x in tensors])
    assert_close(seeded(replayed, [x.cuda() for x in tensors]), seeded(step, tensors), check_device=False)


@pytest.mark.parametrize(("p", "dtype"), [(0.3, torch.float32), (0.8, torch.float64), (1, torch.float32)], ids=str)
def test_dropout_drops_what_the_cpu_drops(p, dtype, any_size):
    def dropped(*tensors):
        torch.manual_seed(1)
        return trained(dropout_p=p)(*tensors)

    length = LONG if p < 0.5 else 5
    agree(dropped, *operands((), length, length, dtype=dtype))


@pytest.mark.parametrize("need_weights", [False, True])
def test_multi_head_attention_drops_what_the_cpu_drops(need_weights):
    layer = nn.MultiheadAttention(2, 2, 0.4)

    def run(x):
        torch.manual_seed(1)
        return layer.to(x.device)(x, x, x, need_weights=need_weights)[0]

    agree(with_gradients(run), normal(3, 2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_floats_are_computed_in_float32(dtype, launches):
    tensors = [x.to(dtype) for x in operands(queries=3, keys=3)]
    assert_close(trained()(*[x.cuda() for x in tensors]), trained()(*tensors), check_device=False)
    assert (FORWARD, "float32", 1) in launches


@pytest.mark.skipif(SIMULATED, reason="the simulator has no races to show, and would take minutes")
@pytest.mark.parametrize(("width", "dtype"), [(TILE, torch.float32), (2 * TILE, torch.float32), (TILE, torch.float64)])
def test_the_sizes_of_a_model_give_the_same_bits_each_time(width, dtype, check):
    tensors = operands((), SHARED, SHARED, width, width, dtype)
    first, second = (check(trained(is_causal=True), *tensors) for _ in range(2))
    assert_close(first, second, rtol=0, atol=0)


def test_nothing_is_quadratic():
    length, sizes = 3 * TILE if SIMULATED else 16 * TILE, []
    inputs = tracked([x.cuda() for x in operands((1, 1), length, length, 2, 2)])
    padding = torch.arange(length, device="cuda") < length - 2

    class Sizes(Observer):
        def ran(self, plan, args, out):
            sizes.append(0 if plan.primitive.is_view else out.numel())

    with observing(Sizes()):
        attend(*inputs, padding, 0.1, True).sum().backward()
    assert max(sizes) == 3 * inputs[0].numel()


@pytest.mark.parametrize(
    ("queries", "keys", "width", "dtype", "is_fused"),
    [
        (8 * TILE, 8 * TILE, TILE, torch.float32, True),
        (4 * TILE, 4 * TILE, TILE, torch.float32, False),
        (TILE - 1, 1 << 20, 1, torch.float32, False),
        (8 * TILE, 8 * TILE, TILE, torch.float64, False),
        (64 * TILE, 64 * TILE, TILE, torch.float64, True),
        (32 * TILE, 32 * TILE, 4 * TILE, torch.float32, False),
        (256 * TILE, 256 * TILE, 4 * TILE, torch.float32, True),
    ],
)
def test_which_shapes_keep_the_composite_form(queries, keys, width, dtype, is_fused):
    query, key = (contiguous((1000, length, width), dtype, "cuda") for length in (queries, keys))
    assert planner.is_worthwhile(query, key, key, 1) == is_fused


@pytest.mark.parametrize("samples", [planner.FEW_PAIRS, planner.FEW_PAIRS + 1])
def test_small_heads_are_fused_only_while_they_are_few(samples, launches):
    agree(torch.vmap(attend), *operands((samples,), 2, 2, 1, 1))
    assert (FORWARD in names(launches)) == (samples == planner.FEW_PAIRS)
