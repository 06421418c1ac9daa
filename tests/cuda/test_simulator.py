"""The simulator refuses what a GPU refuses, and the checks on compiled kernels catch what they are meant to."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numtensor as torch
from numtensor.kernels.cuda.native import intrinsics
from numtensor.kernels.cuda.runtime import program
from numtensor.kernels.cuda.runtime.simulator import IllegalAccess
from tests.cuda.assemble import faults
from tests.support.cuda.comparing import untouched


def test_accesses_outside_a_tensor_or_misaligned():
    x = torch.arange(6.0, device="cuda")
    assert intrinsics.load(np.float32, x._address + 20) == 5
    for address in x._address + 24, x._address - 4, x._address + 2, np.zeros(4).ctypes.data:
        with pytest.raises(IllegalAccess):
            intrinsics.load(np.float32, address)
        with pytest.raises(IllegalAccess):
            intrinsics.store(np.float32, address, 0)
    with pytest.raises(IllegalAccess, match="multiple of 16"):
        intrinsics.load_wide(np.empty(4, np.float32), 0, 4, x._address + 4)


def test_a_fault_in_a_kernel_reaches_the_caller():
    x = torch.zeros(4, dtype=torch.int64, device="cuda")
    with pytest.raises(IllegalAccess):
        program.for_each(("generate.iota",), 5)(x._address)


def test_new_memory_is_not_zero():
    torch.zeros(5, device="cuda")
    assert untouched(5, torch.float32).isnan().all()


def test_a_32_bit_index_does_not_wrap():
    with pytest.raises(OverflowError):
        intrinsics.index_type("int32")(2**31)


@given(st.data(), st.sampled_from([32, 64]))
def test_division_by_multiplying_is_exact(data, bits):
    index, top = f"int{bits}", 2 ** (bits - 1) - 1
    by = data.draw(st.integers(1, top))
    _, multiplier, shift = program.divisor(by, index)
    assert -top - 1 <= multiplier <= top
    for dividend in 0, by - 1, by, top, top // by * by, top // by * by - 1, data.draw(st.integers(0, top)):
        assert intrinsics.quotient(intrinsics.index_type(index), dividend, multiplier, shift) == dividend // by


def test_the_inspection_of_compiled_kernels():
    clean, wide = (
        "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads",
        "\tld.global.v4.f32 {%f1}, [%rd1];\n",
    )
    add, tree = ("pointwise.loop", "add", *["float32"] * 3), ("reduce.tree", "sum", "float32")
    assert (
        faults(add, "\tadd.f32 %f1, %f2, %f3;", clean)
        == faults(tree, wide + "\tadd.f64 %fd1, %fd2, %fd3;", clean)
        == []
    )
    assert faults(add, "\t@%p1 mul.f64 %fd1, %fd2, %fd3;", clean) == ["float64 arithmetic: mul.f64"]
    assert faults(tree, wide, clean.replace("0 bytes spill stores", "8 bytes spill stores")) == ["8 bytes spill stores"]
    assert faults(tree, wide + "\tdiv.s64 %rd1, %rd2, %rd3;", clean) == ["an integer division: div.s64"]
    assert faults(tree, "", clean) == ["no 16-byte load"]
