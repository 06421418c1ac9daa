"""Each op under vmap against a loop, for every choice of batched operands."""

import importlib
import itertools
import pkgutil

import pytest

import numtensor as torch
from numtensor import primitives
from numtensor.core.primitive import PRIMITIVES, Primitive, ShortCut
from numtensor.errors import BatchedValueError
from tests.support.op_table import OPS, as_list, assert_matches
from tests.support.op_table.calculus import floats, gradients, has_sizing_operand, looped, tracked

each_op = pytest.mark.parametrize("op", [op for op in OPS if not op.is_factory], ids=str)
SIZE = 2  # like many of the samples' own sizes, so that a mixed-up dim gives wrong values and no error


def batchings(case):
    """(tensors, in_dims) for each subset of operands. The batch dim is first and last in turn."""
    draws = list(zip(*(case.tensors(seed) for seed in range(SIZE))))
    choices = [(False, True) if each.is_batchable else (False,) for each in case.operands]
    for turn, chosen in enumerate(filter(any, itertools.product(*choices))):
        in_dims = tuple(-((turn + place) % 2) if has else None for place, has in enumerate(chosen))
        yield [parts[0] if dim is None else torch.stack(parts, dim) for parts, dim in zip(draws, in_dims)], in_dims


@each_op
def test_forward_and_backward_through_vmap(op, all_dtypes):
    for case in op.wide_cases(all_dtypes):
        for tensors, in_dims in batchings(case):
            inputs, context = tracked(tensors), f"{case} with in_dims {in_dims}"
            got, want = torch.vmap(case, in_dims)(*inputs), looped(case, inputs, in_dims, SIZE)
            assert_matches(got, want, context)
            if case.is_smooth:
                assert_matches(gradients(got, inputs), gradients(want, inputs), f"the gradients of {context}")


@each_op
def test_backward_inside_vmap(op, all_dtypes):
    for case in op.wide_cases(all_dtypes):

        def per_sample(*tensors, case=case):
            inputs = tracked(tensors)
            return gradients(case(*inputs), inputs)

        for tensors, in_dims in batchings(case) if floats(case.tensors()) else ():
            got = torch.vmap(per_sample, in_dims)(*tensors)
            assert_matches(got, looped(per_sample, tensors, in_dims, SIZE), f"{case} with in_dims {in_dims}")


@each_op
def test_a_batch_of_no_samples(op, all_dtypes):
    for case in op.wide_cases(all_dtypes):
        tensors = case.tensors()
        in_dims = tuple(0 if each.is_batchable else None for each in case.operands)
        if 0 in in_dims:
            empty = [x if dim is None else x.expand(0, *x.shape) for x, dim in zip(tensors, in_dims)]
            want = [y.expand(0, *y.shape) for y in as_list(case(*tensors))]
            assert_matches(torch.vmap(case, in_dims)(*empty), want, case)


def test_an_operand_that_sets_a_shape_cannot_be_batched():
    found = [case for op in OPS for case in op.wide_cases(False) if has_sizing_operand(case)]
    assert found
    for case in found:
        with pytest.raises(BatchedValueError, match=r"where|output_size|index_add"):
            torch.vmap(case)(*[x.expand(SIZE, *x.shape) for x in case.tensors()])


def test_every_primitive_has_a_batch_rule():
    """Apart from those that take no tensor, short cuts that no vmap reaches, and nodes of the tape that never run."""
    for module in pkgutil.walk_packages(primitives.__path__, "numtensor.primitives."):  # they load on first use
        importlib.import_module(module.name)
    runnable = [each for each in PRIMITIVES.values() if each.is_view or type(each).kernel is not Primitive.kernel]
    lacking = [each for each in runnable if type(each).batch is Primitive.batch and not isinstance(each, ShortCut)]
    assert {each.name for each in lacking} == {"full", "iota", "random"}
