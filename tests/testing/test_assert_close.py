import math

import numpy as np
import pytest

from numtensor import from_numpy
from numtensor.testing import assert_close


def tensor(values, dtype="float32"):
    return from_numpy(np.array(values, dtype))


@pytest.mark.parametrize(
    ("actual", "expected", "options"),
    [
        (tensor([1.000005, math.inf]), tensor([1, math.inf]), {}),
        (tensor([math.nan]), tensor([math.nan]), {"equal_nan": True}),
        (tensor([1.000005]), tensor([1], "float64"), {"check_dtype": False}),
        (tensor([3], "uint8"), tensor([4], "uint8"), {"rtol": 0, "atol": 1}),
        ({"a": [tensor(1), None, 2]}, {"a": (np.float32(1), None, 2.0)}, {}),
        (tensor([]), tensor([]), {}),
    ],
)
def test_close(actual, expected, options):
    assert assert_close(actual, expected, **options) is None


@pytest.mark.parametrize(
    ("actual", "expected", "options", "message"),
    [
        (tensor([[1, 2.5, 9]]), tensor([[1, 2, 3]]), {}, r"2 of 3 .* is 6, at index \[0, 2\]: got 9.0, expected 3.0"),
        (tensor([1.000005], "float64"), tensor([1], "float64"), {}, "rtol=1e-07"),
        (tensor([math.nan]), tensor([math.nan]), {}, "got nan"),
        (tensor([math.nan]), tensor([1]), {"equal_nan": True}, "got nan"),
        (tensor([1]), tensor([math.inf]), {}, "expected inf"),
        (tensor([2**62 + 1], "int64"), tensor([2**62], "int64"), {}, "difference is 1,"),
        (tensor([True], "bool"), tensor([False], "bool"), {}, "got True"),
        (tensor([1]), tensor(1), {}, r"shapes differ: \[1\] and \[\]"),
        (tensor([1]), tensor([1], "float64"), {}, "dtypes differ"),
        (tensor([1, 1, 1])[::2], tensor([1, 1]), {"check_stride": True}, "strides differ"),
        ({"a": [1, 2]}, {"a": [1]}, {}, r"in item \['a'\], the lengths differ"),
        ({"a": 1}, {"b": 1}, {}, "keys differ"),
        (None, 1, {}, "only one is None"),
        (1, 2, {"msg": "mine"}, "^mine$"),
        (1, 2, {"msg": "mine: {}".format}, "^mine: 1 of 1"),
    ],
)
def test_not_close(actual, expected, options, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, expected, **options)


def test_bad_arguments():
    with pytest.raises(ValueError, match="both rtol and atol"):
        assert_close(1, 1, rtol=0.1)
    with pytest.raises(TypeError, match="cannot compare a str"):
        assert_close("a", "a")
