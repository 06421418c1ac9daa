"""Recurrent layers and transformers on the GPU give what they give on the CPU."""

import pytest

import numtensor as torch
from numtensor import nn
from numtensor.nn.utils import rnn
from tests.support.cuda.against_cpu import agree, compiled, with_gradients
from tests.support.recurrent import as_function, normal


@pytest.mark.parametrize(("name", "form"), [("LSTM", with_gradients), ("GRU", compiled)])
def test_recurrent_layers(name, form):
    function, args = as_function(name, 1, 2, steps=2, batch=1)
    agree(form(function), *args)


def test_packed_sequences_keep_their_batch_sizes_on_the_cpu():
    layer = nn.RNN(1, 2, bidirectional=True).double()

    def run(x):
        packed = rnn.pack_padded_sequence(x, [1, 2], enforce_sorted=False)
        assert packed.cpu().cuda().unsorted_indices.is_cuda and not packed.batch_sizes.is_cuda
        output, h = layer.to(x.device)(packed)
        return [*rnn.pad_packed_sequence(output), h]

    agree(run, normal(2, 2, 1))


def test_a_transformer():
    model = nn.Transformer(2, 1, 1, 1, 2, 0.0).double()
    with torch.no_grad():
        agree(lambda x: model.to(x.device)(x, x, tgt_is_causal=True), normal(2, 1, 2))
