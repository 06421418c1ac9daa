import pytest

from tests.support.made_up_dtypes import COMPUTING, MADE_UP, added, assert_refused


@pytest.mark.parametrize("op", COMPUTING)
@pytest.mark.parametrize("name", MADE_UP)
def test_a_dtype_without_kernels_is_refused(monkeypatch, name, op):
    assert_refused(op, added(monkeypatch, MADE_UP[name]), "cuda")
