"""The tiled kernel of attention against the composite form."""

import dataclasses
import math
from pathlib import Path

import numpy as np
import pytest

import numtensor as torch
from numtensor import func, nn
from numtensor.core.observers import Observer, observing
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import ABSENT
from numtensor.kernels.cpu import attention
from numtensor.kernels.host import host_has
from numtensor.nn import functional as F
from numtensor.testing import assert_close
from tests.support.op_table.calculus import gradients, tracked, weights
from tests.support.processes import pytest_as_on

attend = F.scaled_dot_product_attention


def normal(*shape, seed=0):
    return torch.tensor(np.random.default_rng((seed, *shape)).standard_normal(shape))


def operands(lead=(2,), queries=70, keys=130, width=16, value_width=16):
    shapes = (queries, width), (keys, width), (keys, value_width)
    return [normal(*lead, *shape, seed=seed) for seed, shape in enumerate(shapes)]


def with_gradients(function, tensors):
    inputs = tracked(tensors)
    result = function(*inputs)
    return [result, *torch.autograd.grad(result, inputs, normal(*result.shape, seed=9).to(result.dtype))]


@pytest.fixture
def check(monkeypatch):
    """Compares a computation with itself on a back end that lacks the kernel."""

    def check(compute, tolerance=1e-10):
        monkeypatch.setattr(attention, "SMALL", math.inf)  # the kernel then takes any size
        with torch.profiler.profile() as profile:
            tiled = compute()
        assert "attention" in profile.table(row_limit=1000)
        with monkeypatch.context() as patch, torch.profiler.profile() as profile:
            patch.setitem(BACKENDS, "cpu", dataclasses.replace(BACKENDS["cpu"], attention=ABSENT))
            assert_close(tiled, compute(), rtol=tolerance, atol=tolerance, equal_nan=True)
        assert "attention" not in profile.table(row_limit=1000)
        return tiled

    return check


def band(queries, keys, reach):
    return (torch.arange(queries)[:, None] - torch.arange(keys)).abs() <= reach


def additive(shown, hidden=-math.inf):
    return torch.where(shown, normal(*shown.shape), hidden)


CASES = {
    "plain": ({}, {}),
    "odd widths": ({"width": 3, "value_width": 37}, {"scale": -0.7}),
    "one key": ({"keys": 1, "width": 1, "value_width": 1}, {}),
    "no heads": ({"lead": (), "queries": 300, "keys": 270}, {"is_causal": True}),
    "causal, more keys": ({}, {"is_causal": True}),
    "causal, more queries": ({"queries": 200, "keys": 67}, {"is_causal": True}),
    "band": ({"queries": 200, "keys": 200}, {"attn_mask": band(200, 200, 9)}),
    "blind queries": ({"queries": 200, "keys": 70}, {"attn_mask": band(200, 70, 9)}),
    "additive": ({}, {"attn_mask": additive(band(70, 130, 30))}),
    "lowest float": ({"queries": 200, "keys": 70}, {"attn_mask": additive(band(200, 70, 9), -1e308)}),
    "padding": ({"lead": (3, 2)}, {"attn_mask": torch.arange(130) < torch.tensor([0, 5, 130]).view(3, 1, 1, 1)}),
    "left padding and causal": ({"keys": 70}, {"attn_mask": torch.arange(70) >= 66, "is_causal": True}),
    "transposed mask": ({}, {"attn_mask": band(130, 70, 40).T}),
    "mask of queries": ({}, {"attn_mask": additive(torch.arange(70)[:, None] % 3 > 0)}),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, check):
    sizes, options = CASES[name]
    check(lambda: with_gradients(lambda *xs: attend(*xs, **options), operands(**sizes)))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("seed", range(40))
def test_random_sizes(seed, dtype, check):
    rng = np.random.default_rng(seed)
    queries, keys = (int(rng.choice([1, 17, 64, 65, 200, 1100])) for _ in range(2))
    widths = [int(rng.choice([1, 8, 24, 64, 100, 300])) for _ in range(2)]
    tensors = [x.to(dtype) for x in operands((int(rng.integers(1, 4)),), queries, keys, *widths)]
    shown = band(queries, keys, int(rng.choice([0, 70, 500])))
    options = {"attn_mask": [None, shown, additive(shown).to(dtype)][seed % 3], "is_causal": seed % 4 == 0}
    check(lambda: with_gradients(lambda *xs: attend(*xs, **options), tensors), 1000 * torch.finfo(dtype).eps)


def test_float32_with_the_strides_of_a_model(check):
    def function(x):
        q, k, v = x.unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4).unbind()
        return attend(q, k, v, is_causal=True).transpose(1, 2).flatten(2)

    check(lambda: with_gradients(function, [normal(2, 128, 3 * 2 * 64).float()]), 1e-5)


def test_broadcasts_groups_and_columns_that_are_apart(check):
    q, k, v = normal(2, 6, 16, 70).mT, normal(3, 9, 32)[..., ::2], normal(2, 3, 9, 16)
    mask = additive(normal(6, 1, 9) > -1)
    check(lambda: with_gradients(lambda *xs: attend(*xs, mask, enable_gqa=True), [q, k, v]))
    check(lambda: with_gradients(lambda *xs: attend(*xs, enable_gqa=True), [q, k, v[:, :2]]))
    check(lambda: with_gradients(attend, [q[0, 0], k, v]))
    check(lambda: torch.autograd.grad(attend(q.requires_grad_(), k[:1], v[:, :1]).sum(), q))


@pytest.mark.parametrize("place", range(5))
def test_one_operand_alone_needs_a_gradient(place, check):
    tensors = [*operands(), additive(band(70, 130, 30)), torch.tensor(0.3, dtype=torch.float64)]

    def function(x):
        *others, scale = [*tensors[:place], x, *tensors[place + 1 :]]
        return attend(*others, scale=scale)

    check(lambda: with_gradients(func.make_graph(function)(tensors[place]), [tensors[place]]))


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"attn_mask": band(130, 130, 3)}], ids=list)
@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("place", range(3))
def test_an_infinity_or_nan_spreads_as_in_the_composite_form(place, value, options, check):
    tensors = operands(queries=130)
    tensors[place][0, 100, 2] = value
    found = check(lambda: [x.isfinite() for x in with_gradients(lambda *xs: attend(*xs, **options), tensors)])
    assert all(x[1].all() for x in found) and not found[0][0].all()


def test_values_near_the_largest_float_do_not_overflow(check):
    q, k, v = operands()
    (found,) = check(lambda: [attend(q / 9, k, v.sigmoid() * 1.7e308)])
    assert found.isfinite().all()


def test_a_query_that_sees_no_key_keeps_its_nan_out_of_all_gradients(check):
    x, k, v = operands()
    x[:, 40:] = math.nan
    mask = torch.arange(70)[:, None] < 40
    found = check(lambda: with_gradients(lambda w, *xs: attend(x @ w, *xs, mask), [normal(16, 16), k, v]))
    assert all(each.isfinite().all() for each in found)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("dropped", ["rows", "heads", "columns"])
def test_dropped_results_keep_their_nan_out_of_the_gradients(dropped, is_compiled):
    clean = operands(queries=70, keys=70)
    q, k, v = spoiled = [x.clone() for x in clean]
    kept = {"rows": np.s_[:, :50], "heads": np.s_[0], "columns": np.s_[..., :5]}[dropped]
    for part in {"rows": [q[:, 50:], k[:, 50:]], "heads": [q[1], k[1], v[1]], "columns": [v[..., 5:]]}[dropped]:
        part.fill_(math.nan)

    def step(*xs):
        inputs = [x.detach().requires_grad_() for x in xs]
        return torch.autograd.grad(attend(*(x.sinh() for x in inputs), is_causal=True)[kept].sum(), inputs)

    run = torch.compile(step, fullgraph=True) if is_compiled else step
    run(*clean)
    assert_close(run(*spoiled), step(*clean))


def up_to_third_order(function, tensors):
    inputs = tracked(tensors)
    found = last = [function(*inputs)]
    for _ in range(3):
        last = gradients([y.tanh() for y in last], inputs, create_graph=True)
        found = found + last
    return found


def small(*xs):
    return attend(*xs, is_causal=True)


slope = func.grad(lambda *xs: small(*xs).sum())
TRANSFORMS = {
    "third order": lambda *xs: up_to_third_order(lambda *ys: small(*ys, xs[3]), xs[:3]),
    "vmap": lambda q, k, v, m: with_gradients(
        lambda *xs: torch.vmap(small, (None, 0, None, 0))(*xs, torch.stack([m, m.T])), [q, k, v]
    ),
    "per sample": lambda q, k, v, m: torch.vmap(func.grad(lambda *xs: small(*xs).sin().sum(), (0, 1, 2)))(q, k, v),
    "jacrev": lambda *xs: func.jacrev(small, (0, 2))(*xs),
    "jvp of a graph": lambda *xs: func.jvp(func.make_graph(small)(*xs), xs, tuple(map(weights, xs))),
    "gradient of a graph": lambda *xs: with_gradients(func.make_graph(small)(*xs[:3]), xs[:3]),
    "jet of a graph": lambda *xs: func.jet(func.make_graph(small)(*xs), xs, [[weights(x), x] for x in xs]),
    "sparse": lambda q, k, v, m: func.sparse_jacobian(lambda x: small(x, k * x, v * x))(q).to_dense(),
    "jvp of a recorded gradient": lambda *xs: func.jvp(func.make_graph(slope)(*xs[:3]), xs[:3], xs[:3]),
    "checkpoint": lambda *xs: with_gradients(lambda *ys: torch.utils.checkpoint.checkpoint(small, *ys), xs[:3]),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name, check):
    tensors = [*operands((2,), 7, 7, 2, 2), additive(normal(7, 7) > -0.5)]
    check(lambda: TRANSFORMS[name](*tensors), 1e-8)


def dropped(q, k, v, p=0.3):
    torch.manual_seed(1)
    return attend(q, k, v, dropout_p=p)


def test_dropout_drops_independent_weights_and_rescales_the_others():
    q, k, _ = operands(queries=200, keys=130)
    identity = torch.eye(130, dtype=torch.float64)
    factors = dropped(q, k, identity) / attend(q, k, identity)
    kept = (factors > 0).double()
    assert_close(factors, kept / 0.7)
    noise = (kept - 0.7) / math.sqrt(0.21)
    for statistic in (noise, noise[0] * noise[1], noise[:, 1:] * noise[:, :-1], noise[..., 1:] * noise[..., :-1]):
        assert abs(statistic.mean()) < 4 / math.sqrt(statistic.numel())
    assert not torch.equal(attend(q, k, identity, dropout_p=0.3), dropped(q, k, identity))
    assert not dropped(q, k, identity, 1).any()


def test_all_derivatives_of_dropout_drop_the_same_weights():
    q, k, _ = tensors = operands()
    factors = (dropped(q, k, torch.eye(130, dtype=torch.float64)) > 0).double() / 0.7

    def formula(q, k, v):
        return ((q @ k.mT / 4).softmax(-1) * factors) @ v

    for derive in (with_gradients, up_to_third_order, lambda f, xs: func.jvp(f, tuple(xs), tuple(xs))):
        assert_close(derive(dropped, tensors), derive(formula, tensors))


def test_dropout_in_a_compiled_loop():
    q, k, v = operands((), 7, 7, 2, 2)

    def run(q):
        return func.scan(lambda x, _: (attend(x, k, v, dropout_p=0.3), x.sum()), q, torch.zeros(3))[0]

    compiled = torch.compile(run, fullgraph=True)
    found = []
    for each in (compiled, compiled, run):
        torch.manual_seed(1)
        found.append(with_gradients(each, [q]))
    assert_close(found[1], found[2])


def test_dropout_under_vmap_and_compile():
    q, k, v = operands((), 7, 7, 2, 2)
    for randomness in ("same", "different"):
        a, b = torch.vmap(lambda q: attend(q, k, v, dropout_p=0.5), randomness=randomness)(q.expand(2, 7, 2))
        assert torch.equal(a, b) == (randomness == "same")
    compiled = torch.compile(lambda q: attend(q, k, v, dropout_p=0.3), fullgraph=True)
    first = compiled(q)
    assert not torch.equal(first, compiled(q))
    torch.manual_seed(1)
    assert_close(compiled(q), dropped(q, k, v))


def test_the_result_may_be_changed_in_place(check):
    check(lambda: with_gradients(lambda *xs: attend(*xs).mul_(2), operands()))


@pytest.mark.parametrize("lead", [(2,), (2, 1)])
def test_what_pytorch_does_not_save_may_be_changed_before_backward(lead, check):
    def decode(q, k, v):
        unvisited = torch.ones(130, dtype=torch.bool)
        q = q.clone()
        for step in range(2):
            mixed = attend(q, k, v, unvisited.expand(70, 130))
            q = q + mixed if len(lead) == 2 else q.add_(mixed)
            unvisited[step::3] = False
        return q

    check(lambda: with_gradients(decode, operands(lead)))


def test_the_same_bits_on_any_number_of_threads():
    tensors, before = operands((1,), 600, 1100), torch.get_num_threads()
    found = []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            found.append(with_gradients(attend, tensors))
    finally:
        torch.set_num_threads(before)
    assert_close(*found, rtol=0, atol=0)


def test_a_causal_layer_with_dropout_and_padding_makes_nothing_quadratic():
    length, sizes = 512, []

    class Sizes(Observer):
        def ran(self, plan, args, out):
            sizes.append(0 if plan.primitive.is_view else out.numel())

    layer = nn.TransformerEncoderLayer(16, 1, 16, batch_first=True, dtype=torch.float64)
    with observing(Sizes()):
        padding = torch.arange(length)[None] > 400
        layer(normal(1, length, 16), src_key_padding_mask=padding, is_causal=True).sum().backward()
    assert 0 < max(sizes) <= length * 3 * 16


@pytest.mark.parametrize("options", [{}, {"add_bias_kv": True, "add_zero_attn": True}], ids=list)
def test_multi_head_attention_gives_the_same_without_its_weights(options):
    layer, x = nn.MultiheadAttention(4, 2, 0.2, dtype=torch.float64, **options), normal(7, 2, 4)
    padding = torch.arange(7) >= torch.tensor([[3], [7]])
    for masks in ({"is_causal": True}, {"attn_mask": ~band(7, 7, 1)}, {"attn_mask": additive(band(7, 7, 1))}):
        torch.manual_seed(0)
        with_weights = layer(x, x, x, padding, True, **masks)
        torch.manual_seed(0)
        assert_close(layer(x, x, x, padding, False, **masks), (with_weights[0], None))


@pytest.mark.slow
@pytest.mark.skipif(not host_has("avx2"), reason="it runs code for older x86 CPUs")
@pytest.mark.parametrize("name", ["haswell", "x86-64"])
def test_narrower_vectors(name):
    files = [__file__, str(Path(__file__).with_name("test_class_losses.py"))]
    chosen = "values_and_gradients or float32_with or dropout_drops or every_option or rows_and_of or subnormal"
    pytest_as_on(name, *files, "-k", chosen)
