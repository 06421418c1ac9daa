"""The op table on the GPU: values against its references, and derivatives and vmap against the CPU's."""

import numpy as np
import pytest

import numtensor as torch
from tests.support.op_table import OPS, RANDOM_OPS, as_list, assert_matches
from tests.support.op_table.calculus import fits_in_place, floats, gradients, tracked

each_op = pytest.mark.parametrize("op", OPS, ids=str)
each_tensor_op = pytest.mark.parametrize("op", [op for op in OPS if not op.is_factory], ids=str)


def spaced_and_reversed(array):
    """A view on the GPU with gaps between the elements, an offset, and the dims in reverse order."""
    room, every_other = (
        np.ones([2 * size + 1 for size in array.shape[::-1]], array.dtype).T,
        (slice(1, None, 2),) * array.ndim,
    )
    room[every_other] = array
    return torch.from_numpy(room).cuda()[every_other]


def on_both(function, tensors, context):
    assert_matches(function(*[x.cuda() for x in tensors]), function(*tensors), context)


@each_op
def test_values(op, dtypes):
    for dtype in dtypes:
        for case in op.cases(dtype):
            tensors = case.tensors(device="cuda")
            results = case(*tensors, device="cuda")
            assert all(each.is_cuda != (op.short_name == "cpu") for each in as_list(results)), case
            assert_matches(results, case.expected(), case)
            assert_matches(tensors, case.arrays(), f"the inputs of {case}", tolerance=0)


@pytest.mark.parametrize(
    "op", [op for op in OPS if op.short_name not in ("view", "view_as") and not op.needs_its_strides], ids=str
)
def test_strided_inputs(op, all_dtypes):
    """`view` is left out because it refuses what would need a copy."""
    for case in (op.cases("float32") or op.cases("int64")) + op.some_complex_cases(all_dtypes):
        assert_matches(case(*map(spaced_and_reversed, case.arrays()), device="cuda"), case.expected(), case)


@pytest.mark.parametrize("op", [op for op in OPS if op.in_place()], ids=str)
def test_in_place(op):
    for case in filter(fits_in_place, op.cases("float32") or op.cases("int64")):
        first, *rest = case.tensors(device="cuda")
        assert case(first, *rest, function=op.in_place()) is first
        assert_matches(first, case.expected(), case)


@pytest.mark.parametrize("op", [op for op in OPS if op.is_differentiable and not op.is_factory], ids=str)
def test_first_and_second_derivatives(op, all_dtypes):
    for case in op.cases("float64") + op.some_complex_cases(all_dtypes):

        def derivatives(*tensors, case=case):
            inputs = tracked(tensors)
            first = gradients(case(*inputs), inputs, create_graph=True)
            return [*first, *gradients(first, inputs)]

        if case.is_smooth and floats(case.tensors()):
            on_both(derivatives, case.tensors(), case)


@each_tensor_op
def test_vmap(op, all_dtypes):
    along = 0 if op.needs_its_strides else -1
    for case in op.wide_cases(all_dtypes):
        in_dims = tuple(along if each.is_batchable else None for each in case.operands)
        draws = zip(case.tensors(0), case.tensors(1))
        if along in in_dims:
            inputs = [x[0] if dim is None else torch.stack(x, dim) for x, dim in zip(draws, in_dims)]
            on_both(torch.vmap(case, in_dims), inputs, case)


@pytest.mark.parametrize("op", [op for op in OPS + RANDOM_OPS if op.errors], ids=str)
def test_bad_inputs(op):
    for case in op.bad_cases():
        with pytest.raises(case.sample.error):
            case(*case.tensors(device="cuda"), device="cuda")
            torch.cuda.synchronize()


@pytest.mark.parametrize("op", RANDOM_OPS, ids=str)
def test_random_ops_draw_what_the_cpu_draws(op, dtypes):
    for dtype in dtypes:
        for case in op.cases(dtype):
            draws = []
            for device in "cuda", "cpu":
                torch.manual_seed(0)
                draws.append(case(*case.tensors(device=device), device=device))
            assert draws[0].is_cuda, case
            assert_matches(*draws, case)
