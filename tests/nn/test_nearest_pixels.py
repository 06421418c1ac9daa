"""Which pixels a nearest `interpolate` takes. The expected ones are those of PyTorch 2.13."""

import pytest

import numtensor as torch
from numtensor.nn.functional import interpolate


@pytest.mark.parametrize(
    ("rows", "factor", "expected"),
    [(1, 1.1, [0, 1, 2, 3]), (1, 2.2, [0, 0, 1, 1, 2, 2, 3, 3]), (130, 1.1, [0, 0, 1, 2])],
)
def test_a_small_image_that_keeps_or_doubles_its_size_is_not_shifted(rows, factor, expected):
    image = torch.arange(4.0).expand(1, 1, rows, 4)
    assert interpolate(image, scale_factor=(1, factor))[0, 0, 0].tolist() == expected
