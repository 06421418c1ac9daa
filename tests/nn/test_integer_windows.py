"""Integers take the composite forms of convolution and pooling, whose kernels change with the size."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numtensor as T
from numtensor.nn import functional as F


def integers(*shape):
    return T.from_numpy(np.random.default_rng(len(shape)).integers(0, 4, shape))


@pytest.mark.parametrize("dtype", [T.int64, T.uint8])
def test_a_large_transposed_convolution_with_short_rows(dtype):
    x, weight = integers(2, 4, 8, 8, 8), integers(4, 8, 3, 3, 3)
    expected = F.conv_transpose3d(x.double(), weight.double()).long().to(dtype)
    assert_array_equal(F.conv_transpose3d(x.to(dtype), weight.to(dtype)), expected)


@pytest.mark.parametrize("dtype", [T.int32, T.bool])
def test_a_large_fold_with_short_rows(dtype):
    columns = integers(8, 16 * 9, 64) // 3
    expected = F.fold(columns.double(), 10, 3).to(dtype)
    assert_array_equal(F.fold(columns.to(dtype), 10, 3).numpy().view(np.uint8), expected.numpy().view(np.uint8))


def test_large_integers_are_not_rounded():
    large = T.tensor([[[2**60 + 1]]])
    assert F.conv_transpose1d(large, T.ones_like(large)).item() == 2**60 + 1
    assert F.fold(large, 1, 1).item() == 2**60 + 1
