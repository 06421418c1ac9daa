"""Each op's sparse Jacobian and Hessian against the dense ones, also at other values than those of the detection."""

from itertools import islice

import numpy as np
import pytest

import numtensor as torch
from numtensor import func
from tests.support.op_table import OPS, as_list
from tests.support.op_table.calculus import floats
from tests.support.op_table.rows import ALWAYS_IN_SAMPLE
from tests.support.sparse import assert_same_matrix, in_mode

pytestmark = pytest.mark.filterwarnings("ignore:.*discards the imaginary part")  # the rows of casts
each_op = pytest.mark.parametrize(
    "op", [op for op in OPS if op.cases("float64") and op.is_differentiable and not op.is_factory], ids=str
)


def as_reals(tensors):
    return torch.cat([(torch.view_as_real(x.resolve_conj()) if x.is_complex() else x).reshape(-1) for x in tensors])


def flat_function(case):
    """From a vector with all floats of the operands, and the operands themselves, to a vector of all results."""

    def function(vector, operands):
        parts = iter(vector.split([x.numel() * (1 + x.is_complex()) for x in floats(operands)]))

        def taken(like):
            part = next(parts).clone()
            part = torch.view_as_complex(part.reshape(-1, 2)) if like.is_complex() else part
            return part.reshape(like.shape).to(like.dtype)

        return as_reals(floats(as_list(case(*[taken(x) if floats([x]) else x.clone() for x in operands])))).double()

    return function


def inputs_of(case):
    """The indices and masks change with the seed too. The last call has new floats alone."""
    first, second = case.tensors(0), case.tensors(1)
    third = [new if floats([new]) else old for new, old in zip(case.tensors(2), second)]
    return [(as_reals(floats(operands)).double(), operands) for operands in (first, second, third)]


def smooth_cases(op, all_dtypes):
    for case in op.cases("float64") + op.some_complex_cases(all_dtypes):
        if case.is_smooth and floats(case.tensors()) and floats(as_list(case(*case.tensors()))):
            yield case


def tolerance_of(case):
    tensors = floats([*case.tensors(), *as_list(case(*case.tensors()))])
    return 1e-9 if all(x.dtype.to_real() is torch.float64 for x in tensors) else 1e-4


@each_op
def test_sparse_jacobians(op, all_ops, all_dtypes):
    for case in smooth_cases(op, all_dtypes) if all_ops else islice(smooth_cases(op, False), 1):
        function = flat_function(case)
        forward, reverse = in_mode("forward", function), in_mode("reverse", function)
        for vector, operands in inputs_of(case)[0 if all_ops else 1 :]:
            dense = func.jacrev(function)(vector, operands)
            for sparse in (forward, reverse):
                assert_same_matrix(sparse(vector, operands), dense, tolerance_of(case), case)


@each_op
def test_later_calls_of_the_bare_op(op, all_ops):
    """With nothing around it, a pointwise op takes the short cut that needs no vmap."""
    for case in islice(op.cases("float64"), None if all_ops else 1):
        operands = case.tensors()
        if not (case.is_smooth and operands and operands[0].is_floating_point()):
            continue
        result = as_list(case(*[x.clone() for x in operands]))[:1]
        if not any(y.dtype is operands[0].dtype is torch.float64 for y in result):
            continue

        def first_result(x, case=case, operands=operands):
            return as_list(case(x.clone(), *[each.clone() for each in operands[1:]]))[0]

        jacobian = in_mode("forward", first_result)
        for x in (operands[0], case.tensors(1)[0]):
            assert_same_matrix(jacobian(x), func.jacrev(first_result)(x), tolerance_of(case), case)


@each_op
def test_sparse_hessians(op, all_ops, all_dtypes):
    if not (all_ops or op.short_name in ALWAYS_IN_SAMPLE):
        pytest.skip("needs --all-ops")
    for case in smooth_cases(op, all_dtypes) if all_ops else islice(smooth_cases(op, False), 1):

        def loss(vector, operands, function=flat_function(case)):  # noqa: B008
            results = function(vector, operands)
            return (results.square() * torch.tensor(np.cos(np.arange(len(results))))).sum()

        sparse = func.sparse_hessian(loss)
        for vector, operands in inputs_of(case)[1:]:
            dense = func.jacrev(func.grad(loss))(vector, operands)
            assert_same_matrix(sparse(vector, operands), dense, tolerance_of(case), case)
