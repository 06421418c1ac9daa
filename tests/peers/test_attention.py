"""Attention beyond one tile and the losses over classes against PyTorch's, and where its fused attention is wrong."""

import numpy as np
import pytest
import torch

import numtensor
from tests.support.op_table import assert_matches

RANDOM = np.random.default_rng(0)
QUERY, KEY, VALUE = (RANDOM.standard_normal((2, heads, length, 8)) for heads, length in ((4, 70), (2, 130), (2, 130)))
SHOWN = abs(np.arange(70)[:, None] * 3 - np.arange(130)) < 20  # the last queries see no key


def attended(library, mask=None, **options):
    inputs = [library.tensor(x, requires_grad=True) for x in (QUERY, KEY, VALUE)]
    mask = None if mask is None else library.tensor(mask)
    result = library.nn.functional.scaled_dot_product_attention(*inputs, mask, enable_gqa=True, **options)
    return [result, *library.autograd.grad(result.sin().sum(), inputs)]


@pytest.mark.parametrize(
    "options",
    [{"scale": 0.1}, {"is_causal": True}, {"mask": SHOWN}, {"mask": np.where(SHOWN, 0.5, -np.inf)}],
    ids=list,
)
def test_attention(options):
    assert_matches(attended(numtensor, **options), attended(torch, **options))


def test_causal_attention_with_a_mask_and_more_keys_than_queries():
    assert_matches(attended(numtensor, SHOWN, is_causal=True), attended(torch, SHOWN & np.tri(70, 130, dtype=bool)))


def test_the_gradient_of_a_row_that_the_lowest_float_masks():
    """Its weights are even. PyTorch's kernel adds log(130) to that float, loses it, and takes each weight as 1."""
    mask = np.where(SHOWN, 0, np.finfo(np.float64).min)
    ours, fused = attended(numtensor, mask), attended(torch, mask)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        assert_matches(ours, attended(torch, mask))
    assert abs(fused[3].numpy() - ours[3].numpy()).max() > 1


@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("has_labels", [True, False])
def test_cross_entropy_with_all_options(has_labels, reduction):
    target = QUERY.argmax(1) if has_labels else abs(QUERY)

    def loss(library):
        x, weight = library.tensor(QUERY[::-1].copy(), requires_grad=True), library.tensor(np.arange(4.0))
        options = {"ignore_index": 2 if has_labels else -100, "reduction": reduction, "label_smoothing": 0.2}
        result = library.nn.functional.cross_entropy(x, library.tensor(target), weight, **options)
        return [result, *library.autograd.grad(result.sin().sum(), x)]

    assert_matches(loss(numtensor), loss(torch))
