"""The table of dtypes, and what becomes of a row that no kernel knows."""

import itertools
import math

import numpy as np
import pytest

import numtensor as torch
from numtensor.base import dtypes
from numtensor.base.layout import contiguous
from numtensor.core.tensor import allocate
from numtensor.kernels.cpu.runtime.memory import as_array
from numtensor.serialization.format import ELEMENT_TYPES
from tests.support.made_up_dtypes import COMPUTING, MADE_UP, added, assert_refused
from tests.support.op_table import promotion

IN_NUMPY = [each for each in dtypes.ALL if each.names.numpy]


@pytest.mark.parametrize("a", IN_NUMPY, ids=str)
def test_the_lattice_gives_pytorchs_promotions(a):
    for b in IN_NUMPY:
        assert dtypes.promote_types(a, b).numpy == promotion.promote(a.name, b.name)


def test_promotion_does_not_depend_on_the_order():
    promote = dtypes.promote_types
    for a, b, c in itertools.product(dtypes.ALL, repeat=3):
        assert promote(a, b) is promote(b, a)
        assert promote(promote(a, b), c) is promote(a, promote(b, c))


def test_the_two_halves_meet_in_float32():
    assert dtypes.promote_types(dtypes.float16, dtypes.bfloat16) is dtypes.float32
    assert dtypes.promote_types(dtypes.bfloat16, dtypes.int64) is dtypes.bfloat16
    assert dtypes.promote_types(dtypes.bfloat16, dtypes.float64) is dtypes.float64
    assert dtypes.promote_types(dtypes.bfloat16, dtypes.complex64) is dtypes.complex64


def test_a_row_without_edges_promotes_with_no_other(monkeypatch):
    with pytest.raises(TypeError, match="no dtype holds both posit64 and float64"):
        dtypes.promote_types(added(monkeypatch, MADE_UP["posit64"]), dtypes.float64)


@pytest.mark.parametrize("dtype", IN_NUMPY, ids=str)
def test_a_row_agrees_with_numpy(dtype):
    like = np.dtype(dtype.name)
    assert (dtype.numpy, dtype.itemsize, dtype.storage.itemsize) == (like, like.itemsize, like.itemsize)
    assert dtype.is_signed == (like.kind in "ifc")
    assert dtype.is_integer == (like.kind in "iu")
    assert dtype.is_exact == (like.kind in "biu")
    assert dtype.has_gradients == (like.kind in "fc")
    assert dtype.is_real_float == dtype.is_floating_point == (like.kind == "f")
    assert dtype.is_complex == (like.kind == "c")
    assert dtype.is_half == (like == np.float16)
    assert dtype.compute is (dtypes.float32 if dtype.is_half else dtype)
    assert dtype.accumulator is {"f": dtypes.float64, "c": dtypes.complex128}.get(like.kind, dtypes.int64)


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_finfo_agrees_with_numpy(name):
    ours, theirs = torch.finfo(dtypes.BY_NAME[name]), np.finfo(name)
    for fact in ("bits", "eps", "min", "max", "tiny", "smallest_normal"):
        assert getattr(ours, fact) == float(getattr(theirs, fact))
    assert ours.resolution == 10.0**-theirs.precision


def test_no_two_element_types_share_a_name():
    for field in ("numpy", "pytorch", "safetensors"):
        names = [name for each in dtypes.NAMES_IN_FILES.values() if (name := getattr(each, field))]
        assert len(names) == len(set(names))


def test_the_names_that_files_hold_stay_as_they_are():
    assert ELEMENT_TYPES == {
        "BOOL": "bool", "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64", "I8": "int8", "I16": "int16",
        "I32": "int32", "I64": "int64", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
        "C64": "complex64",
    }  # fmt: skip


def test_a_number_overflows_where_it_would_round_to_infinity():
    threshold = 2.0**128 - 2.0**103
    assert np.isfinite(np.float32(dtypes.convert("op", math.nextafter(threshold, 0), dtypes.float32)))
    assert dtypes.convert("op", 1.7976931348623157e308, dtypes.float64) == 1.7976931348623157e308
    with pytest.raises(RuntimeError, match="without overflow"):
        dtypes.convert("op", -threshold, dtypes.float32)


@pytest.mark.parametrize("op", COMPUTING)
@pytest.mark.parametrize("name", MADE_UP)
def test_a_dtype_without_kernels_is_refused(monkeypatch, name, op):
    assert_refused(op, added(monkeypatch, MADE_UP[name]), "cpu")


@pytest.mark.parametrize("name", MADE_UP)
def test_a_dtype_without_kernels_can_be_moved(monkeypatch, name):
    dtype = added(monkeypatch, MADE_UP[name])
    bits = np.arange(12, dtype=f"u{dtype.itemsize}").reshape(3, 4)
    x = allocate(contiguous(bits.shape, dtype, "cpu"))
    as_array(x._layout, x._address).view(bits.dtype)[...] = bits
    y = torch.cat([x.T.flip(0), x.T[torch.tensor([1])]]).contiguous()
    assert y.dtype is dtype
    np.testing.assert_array_equal(as_array(y._layout, y._address).view(bits.dtype), [*bits.T[::-1], bits.T[1]])
