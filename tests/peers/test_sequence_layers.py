"""Recurrent layers, packed sequences and transformers against PyTorch's, from the same state_dict."""

import inspect

import numpy as np
import pytest
import torch

import numtensor
from tests.support.op_table import assert_matches

pytestmark = pytest.mark.filterwarnings("ignore")
LENGTHS = [4, 7, 1, 4, 6]


def leaves(tree):
    return [leaf for each in tree for leaf in leaves(each)] if isinstance(tree, (tuple, list)) else [tree]


def normal(library, *shape):
    values = np.random.default_rng(sum(shape)).standard_normal(shape)
    return library.tensor(values, requires_grad=True)


def twins(make):
    ours, theirs = make(numtensor.nn).double(), make(torch.nn).double()
    assert repr(ours) == repr(theirs).replace("NonDynamicallyQuantizableLinear", "OutputProjection")
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]
    for parameter in theirs.parameters():
        parameter.detach().add_(0.1 * torch.randn_like(parameter))
    ours.load_state_dict({name: numtensor.tensor(x.numpy()) for name, x in theirs.state_dict().items()})
    return (numtensor, ours), (torch, theirs)


def with_derivatives(library, results, sources):
    """The results, their gradients without and with a graph, and the gradients of a penalty on those."""
    results = [each for each in leaves(results) if each is not None]
    loss = sum((place + 1) * each.sin().sum() for place, each in enumerate(results) if each.is_floating_point())
    plain = library.autograd.grad(loss, sources, retain_graph=True)
    first = library.autograd.grad(loss, sources, create_graph=True)
    return [*results, *plain, *first, *library.autograd.grad(sum(each.square().sum() for each in first), sources)]


def assert_same_run(make, run):
    """`run(library, module)` returns the results and the inputs."""
    found = []
    for library, module in twins(make):
        results, inputs = run(library, module)
        found.append(with_derivatives(library, results, [*leaves(inputs), *module.parameters()]))
    assert_matches(*found, tolerance=1e-9)


def initial_state(library, module, *batch):
    passes = module.num_layers * (1 + module.bidirectional)
    h = normal(library, passes, *batch, module.proj_size or module.hidden_size)
    return (h, normal(library, passes, *batch, module.hidden_size)) if module.mode == "LSTM" else h


RECURRENT = {
    "tanh": lambda nn: nn.RNN(3, 5, 2, bidirectional=True),
    "relu": lambda nn: nn.RNN(3, 5, 1, "relu", False, True),
    "lstm": lambda nn: nn.LSTM(3, 5, 2, bidirectional=True),
    "wide_lstm": lambda nn: nn.LSTM(3, 37, bias=False, batch_first=True),
    "projected": lambda nn: nn.LSTM(3, 5, 2, proj_size=2, bidirectional=True, batch_first=True),
    "gru": lambda nn: nn.GRU(3, 5, 2, bidirectional=True, batch_first=True),
    "gru_that_drops_all": lambda nn: nn.GRU(3, 5, 2, dropout=1.0),
}


@pytest.mark.parametrize("form", ["batched", "from_zero", "unbatched", "one_step", "packed"])
@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers(name, form):
    def run(library, module):
        steps = 1 if form == "one_step" else 7
        shape = (steps,) if form == "unbatched" else (5, steps) if module.batch_first else (steps, 5)
        x = given = normal(library, *shape, 3)
        if form == "from_zero":
            return module(x), x
        if form == "packed":
            given = library.nn.utils.rnn.pack_padded_sequence(x, LENGTHS, module.batch_first, enforce_sorted=False)
        hx = initial_state(library, module, *[5] * (form != "unbatched"))
        return module(given, hx), (x, hx)

    assert_same_run(RECURRENT[name], run)


@pytest.mark.parametrize("batch", [(), (4,)])
@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.RNNCell(3, 5),
        lambda nn: nn.RNNCell(3, 5, False, "relu"),
        lambda nn: nn.LSTMCell(3, 5),
        lambda nn: nn.GRUCell(3, 5),
    ],
)
def test_cells(make, batch):
    def run(library, module):
        x = normal(library, 2, *batch, 3)
        return module(x[1], module(x[0])), x

    assert_same_run(make, run)


@pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU", "RNNCell", "LSTMCell", "GRUCell"])
@pytest.mark.parametrize("given", ["float32", "bfloat16"])
def test_dtypes_under_autocast(name, given):
    def dtypes(library):
        with library.autocast("cpu"):
            results = getattr(library.nn, name)(2, 3)(library.ones(4, 2, dtype=getattr(library, given)))
        return [str(each.dtype).partition(".")[2] for each in leaves(results)]

    assert dtypes(numtensor) == dtypes(torch)


@pytest.mark.parametrize("proj_size", [0, 2])
def test_dtypes_of_a_packed_lstm_under_autocast(proj_size):
    def dtypes(library):
        packed = library.nn.utils.rnn.pack_sequence([library.ones(2, 1), library.ones(1, 1)])
        with library.autocast("cpu"):
            output, state = library.nn.LSTM(1, 3, proj_size=proj_size)(packed)
        return [str(each.dtype).partition(".")[2] for each in (output.data, *state)]

    assert dtypes(numtensor) == dtypes(torch)


def test_pytorch_packs_fewer_rows_than_it_counts_if_a_length_is_too_long():
    packed = torch.nn.utils.rnn.pack_padded_sequence(torch.ones(2, 2, 1), [3, 1])
    assert len(packed.data) < packed.batch_sizes.sum()
    with pytest.raises(RuntimeError, match="a length is 3"):
        numtensor.nn.utils.rnn.pack_padded_sequence(numtensor.ones(2, 2, 1), [3, 1])


def test_complex_weights():
    ours, theirs = (library.nn.GRU(2, 3, dtype=library.complex128) for library in (numtensor, torch))
    ours.load_state_dict({name: numtensor.tensor(x.numpy()) for name, x in theirs.state_dict().items()})
    x = np.random.default_rng(0).standard_normal((4, 2, 2)) * (1 + 0.5j)
    assert_matches(ours(numtensor.tensor(x)), theirs(torch.tensor(x)))


@pytest.mark.parametrize("batch_first", [False, True])
def test_packing_and_padding(batch_first):
    def run(library):
        rnn = library.nn.utils.rnn
        sequences = [normal(library, length, 2, 3) * (place + 1) for place, length in enumerate(LENGTHS)]
        padded = rnn.pad_sequence(sequences, batch_first, 2.5)
        packed = rnn.pack_padded_sequence(padded, library.tensor(LENGTHS), batch_first, enforce_sorted=False)
        in_order = rnn.pack_sequence(sorted(sequences, key=len, reverse=True))
        results = [
            padded,
            rnn.pad_sequence(sequences, batch_first, padding_side="left"),
            rnn.unpad_sequence(padded.clone(), library.tensor(LENGTHS), batch_first),
            packed,
            in_order,
            rnn.pack_sequence(sequences, enforce_sorted=False),
            rnn.pad_packed_sequence(packed, batch_first, -1.0, 9),
            rnn.pad_packed_sequence(in_order, batch_first),
            rnn.unpack_sequence(packed),
            rnn.PackedSequence(*packed[:3]).to(library.float64),
        ]
        return with_derivatives(library, results, sequences)

    assert_matches(run(numtensor), run(torch))


def test_pytorchs_unpad_sequence_transposes_its_argument():
    ours, theirs = numtensor.zeros(3, 2), torch.zeros(3, 2)
    numtensor.nn.utils.rnn.unpad_sequence(ours, numtensor.tensor([3, 1]))
    torch.nn.utils.rnn.unpad_sequence(theirs, torch.tensor([3, 1]))
    assert (ours.shape, theirs.shape) == ((3, 2), (2, 3))


@pytest.mark.parametrize("name", torch.nn.utils.rnn.__all__)
def test_signatures_for_packing(name):
    ours, theirs = (inspect.signature(getattr(each.nn.utils.rnn, name)).parameters for each in (numtensor, torch))
    assert [(each.name, each.default) for each in ours.values()] == [(x.name, x.default) for x in theirs.values()]


def hidden_ends(library, keys):
    return library.arange(keys) >= library.tensor([[keys], [keys - 2]])


@pytest.mark.parametrize(
    "options", [{}, {"norm_first": True, "activation": "gelu", "bias": False, "batch_first": True}]
)
def test_transformer(options):
    def run(library, module):
        src, tgt = (normal(library, *((2, n) if module.batch_first else (n, 2)), 4) for n in (5, 3))
        causal = module.generate_square_subsequent_mask(3, dtype=library.float64)
        padding = hidden_ends(library, 5)
        masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding, "tgt_mask": causal}
        masked = module(src, tgt, normal(library, 4, 5, 5).detach(), **masks, tgt_is_causal=True)
        return [masked, module(src[0], tgt[0])], (src, tgt)

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # the default has no second derivative
        assert_same_run(lambda nn: nn.Transformer(4, 2, 2, 2, 6, 0.0, **options), run)


@pytest.mark.parametrize("is_static", [False, True])
def test_multi_head_attention_forward(is_static):
    def run(library):
        q, k, v = normal(library, 3, 2, 4), normal(library, 5, 2, 6), normal(library, 5, 2, 1)
        weights = {f"{name}_proj_weight": normal(library, 4, x.shape[-1]) for name, x in zip("qkv", (q, k, v))}
        static = {"static_k": normal(library, 4, 5, 2), "static_v": normal(library, 4, 5, 2).cos()} if is_static else {}
        extra = [None] * 2 if is_static else [normal(library, 1, 1, 4)] * 2
        results = library.nn.functional.multi_head_attention_forward(
            q, k, v, 4, 2, None, normal(library, 12), *extra, True, 0.5, normal(library, 4, 4), None, False,
            hidden_ends(library, 5), use_separate_proj_weight=True, average_attn_weights=is_static, **weights, **static,
        )  # fmt: skip
        return with_derivatives(library, results, [q, *(static.values() or (k, v))])

    assert_matches(run(numtensor), run(torch), tolerance=1e-9)


@pytest.mark.parametrize("shape", [None, (3, 3), (4, 3, 3)])
def test_merge_masks(shape):
    def run(library):
        mask = shape and normal(library, *shape)
        return library.nn.MultiheadAttention(4, 2).merge_masks(mask, normal(library, 2, 3), library.ones(2, 3, 4))

    assert_matches(run(numtensor), run(torch))


def test_pytorchs_encoder_gives_padded_places_other_values_without_grad():
    def run(library, module, has_grad):
        with library.set_grad_enabled(has_grad):
            return module.eval()(normal(library, 2, 5, 4), src_key_padding_mask=hidden_ends(library, 5))

    ours, theirs = twins(lambda nn: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, batch_first=True), 1))
    assert_matches([run(*ours, False), run(*ours, True)], [run(*theirs, True)] * 2, tolerance=1e-9)
    assert not torch.allclose(run(*theirs, False), run(*theirs, True))


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("lstm", "LSTM", dict(num_layers=2, bidirectional=True, proj_size=2)),
        ("lstm", "LSTM", dict(bias=False)),
        ("gru", "GRU", dict(num_layers=2)),
        ("rnn_tanh", "RNN", dict(bidirectional=True)),
        ("rnn_relu", "RNN", dict(bias=False)),
    ],
)
def test_the_functions_of_recurrent_layers(name, kind, options):
    def run(library):
        layer = getattr(torch.nn, kind)(3, 4, **options)
        params = [normal(library, *each.shape) for each in layer.parameters()]
        passes, x = len(layer.all_weights), normal(library, 2, 5, 3)
        h = normal(library, passes, 2, layer.proj_size or 4)
        state = (h, normal(library, passes, 2, 4)) if name == "lstm" else h
        settings = params, layer.bias, layer.num_layers, 0.5, False, layer.bidirectional
        results = [
            *getattr(library, name)(x, state, *settings, True),
            *getattr(library._VF, name)(x[0], library.tensor([2, 2, 1]), state, *settings),
        ]
        if not layer.proj_size:
            row = [part[0] for part in state] if name == "lstm" else h[0]
            results += leaves(getattr(library._VF, f"{name}_cell")(x[:, 0], row, *params[: 2 + 2 * layer.bias]))
        slopes = library.autograd.grad(sum(each.sin().sum() for each in results), [x, h, *params])
        return [each.detach().numpy() for each in (*results, *slopes)]

    for ours, theirs in zip(run(numtensor), run(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10, strict=True)
