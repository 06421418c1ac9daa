"""Recurrent layers: the fused form against separate ops, under transforms, and with bad input."""

import copy
import math
import pickle

import pytest

import numtensor as torch
from numtensor import func, nn
from numtensor.core.observers import Observer, observing
from numtensor.core.primitive import forget_plans
from numtensor.kernels.cpu import recurrence as planner
from numtensor.nn.recurrence import running, spans
from numtensor.nn.utils import rnn
from tests.support.cuda.against_cpu import to_third_order, transformed, with_gradients
from tests.support.op_table import assert_matches
from tests.support.recurrent import as_function, normal

slow = pytest.mark.slow
gated = pytest.mark.parametrize("name", ["LSTM", pytest.param("GRU", marks=slow)])
each_layer = pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LSTM", {"bidirectional": True}),
        ("LSTM", {"proj_size": 2, "bias": False}),
        pytest.param("LSTM", {"bidirectional": True, "proj_size": 2}, marks=slow),
        ("GRU", {"bidirectional": True}),
        pytest.param("LSTM", {"num_layers": 2}, marks=slow),
        pytest.param("RNN", {"bidirectional": True}, marks=slow),
        pytest.param("RNN", {"nonlinearity": "relu", "num_layers": 2}, marks=slow),
    ],
    ids=str,
)


class Work(Observer):
    """The primitives that ran on plain tensors, and the elements that they made."""

    def __init__(self, function, *args):
        self.names, self.elements = [], 0
        with observing(self):
            self.result = function(*args)

    def ran(self, plan, args, out):
        if out._level is None:
            self.names.append(plan.primitive.name)
            self.elements += 0 if plan.primitive.is_view else out.numel()


@pytest.fixture
def assert_fused_is_composite(monkeypatch):
    def check(function, *args, tolerance=1e-9):
        fused = function(*args)
        with monkeypatch.context() as patch:
            patch.setattr(running, "can_fuse", lambda driven: False)
            composite = function(*args)
        assert_matches(fused, composite, tolerance=tolerance)
        return fused

    return check


@each_layer
@pytest.mark.parametrize("form", [with_gradients, to_third_order, transformed])
def test_the_fused_form_is_the_composite(name, options, form, assert_fused_is_composite):
    function, args = as_function(name, 2, 3, **options)
    assert_fused_is_composite(form(function), *args)


@gated
def test_first_gradients_take_the_same_few_ops_at_any_length(name):
    def names(steps):
        function, (x, *rest) = as_function(name, 2, 3, steps=steps)
        gradient = func.grad(lambda x: function(x, *rest).square().sum())
        return Work(lambda: (with_gradients(function)(x, *rest), torch.vmap(gradient)(torch.stack([x, x])))).names

    assert names(20) == names(40)
    assert names(20).count("recurrence_backward") == 2


@gated
@pytest.mark.parametrize("units", [75, pytest.param(200, marks=slow), pytest.param(530, marks=slow)])
@pytest.mark.parametrize("dtype", [torch.float64, pytest.param(torch.float32, marks=slow)], ids=str)
def test_each_way_of_cutting_the_work_gives_the_same_bits(name, units, dtype, monkeypatch, assert_fused_is_composite):
    function, args = as_function(name, 3, units, steps=4, batch=51, dtype=dtype, bidirectional=True)
    step = with_gradients(function)
    want = assert_fused_is_composite(step, *args, tolerance=1e-9 if dtype is torch.float64 else 1e-3)
    before = torch.get_num_threads()
    try:
        for threads, cached_bytes in [(1, 0), (3, 0), (3, math.inf)]:
            torch.set_num_threads(threads)
            monkeypatch.setattr(planner, "CACHED_WEIGHT_BYTES", cached_bytes)
            forget_plans()
            assert all(map(torch.equal, step(*args), want))
    finally:
        torch.set_num_threads(before)


@gated
def test_weights_with_gaps_and_a_call_without_grad(name):
    function, args = as_function(name, 2, 3, bidirectional=True)
    want = with_gradients(function)(*args)
    with_gaps = with_gradients(lambda *args: function(*[torch.stack([x, x], -1)[..., 1] for x in args]))
    assert_matches([function(*args), *with_gaps(*args)], [want[0], *want])


def test_saturated_gates_keep_their_small_slopes(assert_fused_is_composite):
    function, (x, *rest) = as_function("LSTM", 1, 1, steps=2, batch=1, bias=False)
    rest[2] = torch.ones_like(rest[2])
    slope = assert_fused_is_composite(lambda: with_gradients(function)(x * 0 + 60, *rest)[1].abs().log())
    assert slope.isfinite().all() and (slope < -50).all()


def test_a_gradient_penalty_through_an_lstm_matches_finite_differences():
    function, args = as_function("LSTM", 2, 2, batch=1)

    def penalty(x, *rest):
        (slope,) = torch.autograd.grad(function(x, *rest).sum(), x, create_graph=True)
        return (slope.norm() - 1).square()

    assert torch.autograd.gradcheck(penalty, [each.requires_grad_() for each in args])


@pytest.mark.parametrize("mapped", [[0], [1], [2], [3], [0, 1, 2, 3, 4, 5]], ids=str)
def test_vmap_over_a_gru_is_a_loop(mapped):
    function, args = as_function("GRU", 2, 3)
    dims = tuple(-1 if place in mapped else None for place in range(len(args)))
    samples = [[x * scale if place in mapped else x for place, x in enumerate(args)] for scale in (1, -0.5, 2)]
    stacked = [torch.stack(each, -1) if place in mapped else each[0] for place, each in enumerate(zip(*samples))]

    def looped(*args):
        return torch.stack(
            [function(*[x if dim is None else x[..., k] for x, dim in zip(args, dims)]) for k in range(3)]
        )

    assert_matches(with_gradients(torch.vmap(function, dims))(*stacked), with_gradients(looped)(*stacked))


@pytest.mark.parametrize("form", [with_gradients, pytest.param(to_third_order, marks=slow)])
def test_compiled_and_checkpointed_steps(form):
    function, args = as_function("LSTM", 2, 3, bidirectional=True)
    recomputed = form(lambda *args: torch.utils.checkpoint.checkpoint(function, *args, use_reentrant=False))
    assert_matches(recomputed(*args), form(function)(*args))
    step = torch.compile(form(function), fullgraph=True)
    step(*[x.flip(0) for x in args])
    assert_matches(step(*args), form(function)(*args))


def test_a_compiled_module_sees_new_weights_and_modes():
    layer, x = nn.GRU(2, 3, 2, dropout=1.0).double(), normal(4, 2, 2)
    step = torch.compile(lambda x: layer(x)[0], fullgraph=True)
    for change in (layer.train, layer.eval, lambda: setattr(layer, "bias_hh_l1", nn.Parameter(normal(9)))):
        change()
        assert_matches([step(x), step(x)], [layer(x)[0]] * 2)


@pytest.mark.parametrize("is_fused", [True, False])
@pytest.mark.parametrize("form", [to_third_order, pytest.param(transformed, marks=slow)])
def test_work_is_linear_in_the_length(form, is_fused, monkeypatch):
    monkeypatch.setattr(running, "can_fuse", lambda driven: is_fused)

    def work(steps):
        function, args = as_function("LSTM", 2, 3, steps=steps)
        found = Work(form(function), *args)
        return len(found.names), found.elements

    for short, middle, long in zip(work(4), work(8), work(12)):
        assert long - middle <= 1.02 * (middle - short)


@gated
@pytest.mark.parametrize("create_graph", [False, True])
def test_nans_after_the_end_of_a_sequence_stay_out_of_the_gradients(name, create_graph):
    layer, x = getattr(nn, name)(2, 3, 2).double(), normal(4, 2, 2)
    counts = (torch.arange(4)[:, None] < torch.tensor([4, 2]))[..., None]

    def gradients(padding):
        loss = torch.where(counts, layer(torch.where(counts, x, padding))[0], 0).square().sum()
        return torch.autograd.grad(loss, list(layer.parameters()), create_graph=create_graph)

    assert_matches(gradients(math.nan), gradients(0.0))
    assert layer(torch.where(counts, x, math.nan))[1][0].isnan().any()


def test_results_can_be_overwritten_before_backward():
    layer, x = nn.LSTM(2, 3).double(), normal(4, 2, 2)

    def gradients(relu):
        output, (h, c) = layer(x)
        return torch.autograd.grad(sum(relu(each).sum() for each in (output, h, c)), list(layer.parameters()))

    assert_matches(gradients(nn.ReLU(inplace=True)), gradients(torch.relu))


@pytest.mark.parametrize("lengths", [pytest.param([2, 4, 1, 4], marks=slow), [1, 9, 1, 2, 1, 6]], ids=str)
@gated
def test_packed_sequences_are_run_as_if_alone(name, lengths, monkeypatch):
    monkeypatch.setattr(spans, "_FREE_PADDING", 0)
    layer = getattr(nn, name)(2, 3, bidirectional=True).double()

    def h_of(last):
        return last[0] if name == "LSTM" else last

    def packed(*sequences):
        output, last = layer(rnn.pack_sequence(sequences, enforce_sorted=False))
        return torch.cat([*rnn.unpack_sequence(output), h_of(last).transpose(0, 1).flatten(1)])

    def alone(*sequences):
        outputs, lasts = zip(*map(layer, sequences))
        return torch.cat([*outputs, *(h_of(last).reshape(1, -1) for last in lasts)])

    sequences = [normal(length, 2, seed=seed) for seed, length in enumerate(lengths)]
    for form in (with_gradients, transformed):
        assert_matches(form(packed)(*sequences), form(alone)(*sequences))


def test_a_compiled_function_follows_a_list_of_lengths():
    layer, x = nn.GRU(2, 3, bidirectional=True).double(), normal(4, 2, 2)

    def last(x, lengths):
        return layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))[1]

    compiled = torch.compile(last, fullgraph=True)
    for scale, lengths in enumerate([[2, 4], [2, 4], [3, 1]], 1):
        assert_matches(compiled(x * scale, lengths), last(x * scale, lengths))


def test_one_long_sequence_does_not_pad_the_others():
    batch_sizes = [500] + [2] * 3000 + [1] * 5000
    found = spans.cut_into_spans(batch_sizes, may_pad=True)
    assert [size for span in found for size in span.batch_sizes] == batch_sizes and len(found) < 4
    assert sum(len(span.batch_sizes) * span.batch_sizes[0] for span in found) < 2 * sum(batch_sizes)


@slow
@pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU", "GRUCell"])
def test_16_bits_stay_close_to_32(name):
    layer, x = getattr(nn, name)(4, 8), normal(50, 4, dtype=torch.float32)
    want = layer(x)[0]
    with torch.autocast("cpu"):
        mixed = layer(x)[0]
    mixed.sum().backward()
    halves = copy.deepcopy(layer).bfloat16()(x.bfloat16())[0]
    assert halves.dtype is torch.bfloat16 and all(each.grad.dtype is torch.float32 for each in layer.parameters())
    assert 0 < (mixed - want).abs().max() < 0.02 and (halves - want).abs().max() < 0.02


def test_copies_pickles_and_empty_batches():
    layer, x = nn.LSTM(2, 3, proj_size=1).double(), normal(4, 2, 2)
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_matches(other(x)[0], layer(x)[0])
        assert other.all_weights == [list(other.parameters())]
    assert layer(x[:, :0])[0].shape == (4, 0, 1)
    packed = rnn.pack_padded_sequence(x, [1, 4], enforce_sorted=False)
    assert_matches(pickle.loads(pickle.dumps(packed)), packed)


def with_weight(layer, **weights):
    return func.functional_call(layer, weights, torch.ones(4, 1, 2))


X, H = torch.ones(4, 2, 2), torch.ones(1, 2, 3)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "hidden_size must be at least 1", lambda: nn.LSTM(2, 0)),
        (TypeError, "hidden_size must be an int", lambda: nn.GRU(2, 3.0)),
        (ValueError, "proj_size", lambda: nn.LSTM(2, 3, proj_size=3)),
        (ValueError, "only an LSTM", lambda: nn.RNNBase("GRU", 2, 3, proj_size=1)),
        (ValueError, "dropout", lambda: nn.LSTM(2, 3, 2, dropout=True)),
        (ValueError, "nonlinearity", lambda: nn.RNNCell(2, 3, nonlinearity="gelu")),
        (ValueError, "3 dims", lambda: nn.GRU(2, 3)(X[None])),
        (RuntimeError, "input_size 5", lambda: nn.GRU(5, 3)(X)),
        (ValueError, "float64", lambda: nn.GRU(2, 3)(X.double())),
        (RuntimeError, "at least one step", lambda: nn.GRU(2, 3)(X[:0])),
        (RuntimeError, "h_0 must be", lambda: nn.GRU(2, 3, batch_first=True)(X, H)),
        (RuntimeError, "c_0 must be", lambda: nn.LSTM(2, 3)(X, (H, H[:, :1]))),
        (RuntimeError, "c_0 is float64", lambda: nn.LSTM(2, 3)(X, (H, H.double()))),
        (TypeError, "a pair", lambda: nn.LSTM(2, 3)(X, H)),
        (RuntimeError, "without a batch", lambda: nn.GRU(2, 3)(X[0], H)),
        (RuntimeError, "weight_hh_l0 must have shape", lambda: with_weight(nn.GRU(2, 3), weight_hh_l0=H[0])),
        (RuntimeError, "state must be", lambda: nn.GRUCell(2, 3)(X[0], H[:, 0])),
        (RuntimeError, "enforce_sorted", lambda: rnn.pack_padded_sequence(X, [1, 2])),
        (RuntimeError, "at least one element", lambda: rnn.pack_padded_sequence(X, [1, 0])),
        (RuntimeError, "a length is 5", lambda: rnn.pack_padded_sequence(X, [5, 1])),
        (RuntimeError, "3 lengths for 2", lambda: rnn.pack_padded_sequence(X, [1, 1, 1])),
        (RuntimeError, "whole numbers", lambda: rnn.pack_padded_sequence(X, [1.5, 1])),
        (ValueError, "total_length", lambda: rnn.pad_packed_sequence(rnn.pack_sequence([X]), total_length=3)),
        (RuntimeError, "batch_sizes", lambda: nn.GRU(2, 3)(rnn.PackedSequence(X[:, 0], torch.tensor([1, 3])))),
        (RuntimeError, "differ only", lambda: rnn.pad_sequence([X, H])),
        (RuntimeError, "activation", lambda: nn.TransformerEncoderLayer(2, 1, activation="silu")),
    ],
)
def test_bad_input(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_a_recorded_gradient_can_be_differentiated():
    layer = nn.GRU(2, 2, dtype=torch.float64).requires_grad_(False)
    x = torch.randn(3, 1, 2, dtype=torch.float64)
    slope = func.grad(lambda x: layer(x)[0].sum())
    torch.testing.assert_close(func.jvp(func.make_graph(slope)(x), (x,), (x,)), func.jvp(slope, (x,), (x,)))
