"""What the op table cannot show of the rarer layers: writes, random draws, infinities and batched indices."""

import math

import pytest

import numtensor as torch
from numtensor import nn
from numtensor.nn import functional as F
from tests.support.op_table import assert_matches

INF = math.inf


def test_max_norm_shortens_the_named_rows_in_place():
    table = nn.Embedding.from_pretrained(torch.tensor([[3.0, 4.0], [0.3, 0.4], [6.0, 8.0]]), False, max_norm=1.0)
    table(torch.tensor([0, 1, 0])).sum().backward()
    assert_matches(table.weight.detach(), torch.tensor([[0.6, 0.8], [0.3, 0.4], [6.0, 8.0]]))
    assert table.weight.grad[:, 0].tolist() == [2, 1, 0]


def test_scale_grad_by_freq_averages_the_gradients_of_a_row():
    weight = torch.ones(3, 1, requires_grad=True)
    rows = F.embedding(torch.tensor([2, 0, 2]), weight, scale_grad_by_freq=True)
    assert torch.autograd.grad(rows, weight, torch.tensor([[1.0], [5.0], [3.0]]))[0].tolist() == [[5], [0], [2]]


def test_each_sample_of_a_vmap_may_have_its_own_bags():
    weight, offsets = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([[0, 1, 3], [0, 2, 2]])
    sums = torch.vmap(lambda each: F.embedding_bag(torch.arange(3), weight, each, mode="sum"))(offsets)
    assert sums[..., 0].tolist() == [[1, 6, 0], [3, 0, 4]]


def test_a_compiled_ctc_loss_follows_its_lengths():
    log_probs, targets = torch.randn(4, 2, 3).log_softmax(-1), torch.tensor([1, 2, 1])
    compiled = torch.compile(F.ctc_loss, fullgraph=True)
    for durations, lengths in (([4, 4], [2, 1]), ([2, 4], [0, 3]), ([4, 1], [3, 0])):
        arguments = log_probs, targets, torch.tensor(durations), torch.tensor(lengths)
        assert_matches(compiled(*arguments), F.ctc_loss(*arguments))


def test_ctc_keeps_padding_and_impossible_targets_out_of_the_gradient():
    log_probs = torch.full((2, 2, 3), math.log(0.5))
    log_probs[:, :, 2], log_probs[1, 0] = -INF, math.nan
    losses = F.ctc_loss(log_probs.requires_grad_(), torch.tensor([[1, 0], [1, 1]]), (1, 2), (1, 2), reduction="none")
    assert losses.tolist() == pytest.approx([math.log(2), INF])
    (grad,) = torch.autograd.grad(losses.sum(), log_probs)
    assert grad[0, 0, 1] == -1 and grad.count_nonzero() == 1


def test_pixels_out_of_reach_may_be_infinite():
    image = torch.ones(1, 1, 1, 16)
    image[..., 0] = INF
    assert F.interpolate(image, (1, 4), mode="bilinear", antialias=True).flatten().tolist() == [INF, 1, 1, 1]
    grid = torch.tensor([[[[-INF, 0], [-3, 0], [math.nan, 0]]]])
    assert_matches(F.grid_sample(image, grid).flatten(), torch.tensor([0, 0, math.nan]))


@pytest.mark.parametrize("dropout", [nn.AlphaDropout(0.3), nn.FeatureAlphaDropout(0.3)], ids=str)
def test_alpha_dropout_keeps_mean_and_variance(dropout):
    torch.manual_seed(0)
    y = dropout(torch.randn(200, 200, 2))
    is_dropped = y == y.flatten().mode()[0]
    assert [y.mean().item(), y.var().item(), is_dropped.float().mean().item()] == pytest.approx([0, 1, 0.3], abs=0.02)
    assert is_dropped[..., 0].equal(is_dropped[..., 1]) == isinstance(dropout, nn.FeatureAlphaDropout)


def test_rrelu_draws_a_slope_for_each_element():
    torch.manual_seed(0)
    slopes = -nn.RReLU(0.2, 0.4)(-torch.ones(4000))
    assert [each.item() for each in (*slopes.aminmax(), slopes.mean())] == pytest.approx([0.2, 0.4, 0.3], abs=0.005)


def test_adaptive_softmax_agrees_with_its_full_distribution():
    torch.manual_seed(0)
    layer, x, target = nn.AdaptiveLogSoftmaxWithLoss(8, 6, [1, 3], 2.0), 9 * torch.randn(12, 8), torch.arange(12) % 6
    full = layer.log_prob(x)
    assert_matches([full.exp().sum(1), layer.predict(x)], [torch.ones(12), full.argmax(1)])
    for run in (layer, torch.vmap(layer)):
        assert_matches(run(x, target).output, full[torch.arange(12), target])
