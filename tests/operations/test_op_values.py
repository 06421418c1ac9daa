"""Each op against its NumPy reference."""

import inspect
from dataclasses import replace

import numpy as np
import pytest

import numtensor as torch
from tests.support.op_table import OPS, RANDOM_OPS, as_list, assert_matches

each_op = pytest.mark.parametrize("op", OPS, ids=str)

# These give Python values or change a setting. test_tensor.py, test_printing.py and test_random.py cover them.
NOT_TENSOR_OPS = {
    "allclose", "equal", "result_type", "broadcast_shapes", "get_default_dtype", "set_default_dtype",
    "set_printoptions", "manual_seed", "item", "tolist", "numpy", "to_numpy", "half", "bfloat16", "cuda", "__array__",
    "__float__", "__repr__", "__format__", "__reduce__", "__copy__", "__deepcopy__",
    # test_strided.py and test_conjugates.py have these.
    "empty_strided", "new_empty_strided", "storage_offset", "is_complex", "is_conj", "is_neg", "__complex__",
    # And test_buffers.py these.
    "asarray", "frombuffer", "resize_", "resize_as_", "dim_order", "apply_", "map_", "can_cast", "is_nonzero",
    "is_same_size", "is_signed",
}  # fmt: skip


def test_every_public_op_has_a_row():
    covered = [form for op in OPS + RANDOM_OPS for form in (op.function(), op.in_place())]
    covered.append(torch.Tensor.split)  # the function, with another name for one argument
    public = [(name, getattr(module, name)) for module in (torch, torch.linalg) for name in module.__all__]
    missing = [
        name
        for name, value in [*public, *vars(torch.Tensor).items()]
        if inspect.isfunction(value) and "numtensor.operations." in inspect.unwrap(value).__globals__["__name__"]
        if value not in covered and name not in NOT_TENSOR_OPS
    ]
    assert not missing, f"add rows to tests/support/op_table for {missing}"


@pytest.mark.every_op
@each_op
def test_values(op, dtypes, all_ops):
    taken = [dtype for dtype in dtypes if op.cases(dtype)]
    for dtype in taken if all_ops or op.is_in_sample else taken[:1]:
        for case in op.cases(dtype):
            tensors = case.tensors()
            assert_matches(case(*tensors), case.expected(), case)
            assert_matches(tensors, case.arrays(), f"the inputs of {case}", tolerance=0)


def spaced_and_reversed(array):
    """With gaps between the elements, an offset, and the dims in reverse order."""
    room = np.ones([2 * size + 1 for size in array.shape[::-1]], array.dtype).T
    view = room[(*[slice(1, None, 2)] * array.ndim, ...)]
    view[...] = array
    return torch.from_numpy(view)


def repeating(array):
    """With a stride of 0 in the first dim."""
    return torch.from_numpy(array[:1]).expand(array.shape) if array.ndim and array.size else torch.from_numpy(array)


@pytest.mark.parametrize("op", [op for op in OPS if not op.needs_its_strides], ids=str)
def test_strided_inputs(op, all_dtypes):
    if op.short_name in ("view", "view_as"):  # they refuse what would need a copy
        op = replace(op, name=op.name.replace("view", "reshape"))
    for case in (op.cases("float32") or op.cases("int64")) + op.some_complex_cases(all_dtypes):
        assert_matches(case(*map(spaced_and_reversed, case.arrays())), case.expected(), case)
        tensors = [
            repeating(array) if each.label.startswith("[") else torch.from_numpy(array)
            for each, array in zip(case.operands, case.arrays())
        ]
        assert_matches(case(*tensors), case.expected([x.numpy() for x in tensors]), f"{case}, expanded")


@each_op
def test_only_views_share_memory(op):
    may_return_input = op.short_name in ("contiguous", "cpu", "__pos__", "to", "float", "__getitem__", "einsum")
    for case in op.cases("float32") or op.cases("int64") or op.cases("complex128"):
        tensors = case.tensors()
        for result in as_list(case(*tensors)):
            shares = any(np.shares_memory(result.numpy(), x.numpy()) for x in tensors)
            assert shares == (op.is_view and result.numel() > 0) or may_return_input, case


@pytest.mark.parametrize("op", RANDOM_OPS, ids=str)
def test_random_values_lie_within_their_bounds(op, dtypes):
    torch.manual_seed(0)
    for dtype in dtypes:
        for case in op.cases(dtype):
            result = case(*case.tensors()).numpy()
            low, high = case.expected()
            assert (result.shape, result.dtype) == (low.shape, low.dtype), case
            assert not ((result < low) | (result > high)).any(), case
