"""Each op's derivatives, in both modes and to third order, against finite differences."""

import pytest

import numtensor as torch
from numtensor.errors import GradcheckError
from tests.support.op_table import OPS, assert_matches
from tests.support.op_table.calculus import floats, gradients, tracked

each_float_op = pytest.mark.parametrize("op", [op for op in OPS if op.cases("float64") and not op.is_factory], ids=str)


def check_derivatives(case, order):
    inputs = tracked(case.tensors())
    results = floats(case(*inputs))
    if not case.op.is_differentiable:
        assert not any(y.requires_grad for y in results), case
    elif case.is_smooth and floats(inputs) and results and results[0].dtype.to_real() is torch.float64:
        try:
            torch.autograd.gradcheck(
                case, inputs, order=order, fast_mode=True, check_forward_ad=True, atol=1e-6, rtol=1e-5
            )
        except GradcheckError as error:
            pytest.fail(f"{case}: {error}")


@each_float_op
def test_derivatives_to_third_order(op):
    for case in op.cases("float64"):
        check_derivatives(case, 3)


@pytest.mark.parametrize("op", [op for op in OPS if op.cases("complex128") and not op.is_factory], ids=str)
def test_complex_derivatives(op, all_dtypes):
    if op.is_rarely_complex and not all_dtypes:
        pytest.skip("needs --all-dtypes")
    for case in op.cases("complex128"):
        check_derivatives(case, 3 if all_dtypes else 2)


@each_float_op
def test_float32_gradients_match_float64(op):
    for case in op.cases("float32"):
        if case.is_smooth:
            narrow = tracked(case.tensors())
            wide = tracked([x.double() if x.is_floating_point() else x for x in narrow])
            want = [g.to(x.dtype) for g, x in zip(gradients(case(*wide), wide), floats(narrow))]
            assert_matches(gradients(case(*narrow), narrow), want, case, tolerance=1e-4)
