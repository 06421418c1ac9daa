"""What the tests of subclasses expect is what PyTorch does."""

import pytest

from tests.support.overriding import EXPECTED

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("program", EXPECTED, ids=lambda each: each.__name__)
def test_pytorch_gives_what_is_expected(program):
    assert program(torch) == EXPECTED[program]
