"""Each op under `jet`, `partials` and `laplacian`, against nested first derivatives."""

import pytest

import numtensor as torch
from numtensor import func
from tests.support.nested_derivatives import nested_jet, nested_laplacian, nested_partial
from tests.support.op_table import OPS, assert_matches
from tests.support.op_table.calculus import floats, gradients, tracked, weights

pytestmark = pytest.mark.filterwarnings("ignore:.*discards the imaginary part")
ORDER = 4
each_op = pytest.mark.parametrize(
    "op", [op for op in OPS if op.is_differentiable and not op.is_factory and op.cases("float64")], ids=str
)


def smooth_cases(op, all_dtypes, all_ops):
    """Each as a function of its float arguments, with those arguments and the tolerance. By default, only the first."""
    cases = [case for case in op.wide_cases(all_dtypes) if case.is_smooth and floats(case.tensors())]
    for case in cases if all_ops else cases[:1]:
        tensors = case.tensors()

        def function(*values, case=case, tensors=tensors):
            supply = iter(values)
            return floats(case(*[next(supply) if x.dtype.has_gradients else x for x in tensors]))

        if results := function(*floats(tensors)):
            is_narrow = any(x.dtype.to_real() is not torch.float64 for x in (*results, *floats(tensors)))
            yield case, function, floats(tensors), 1e-3 if is_narrow else 1e-7


def on_surface(function, inputs):
    """Of two parameters, which move all inputs along curves from where they are."""

    def of_point(p):
        a, b = p[0], p[1]
        moves = [[a, b, a * b, a * a] for _ in inputs]
        return function(*[
            x + sum(weights(x, 4 * place + k) * (t * 0.5).to(x.dtype) for k, t in enumerate(each))
            for place, (x, each) in enumerate(zip(inputs, moves))
        ])  # fmt: skip

    return of_point


@each_op
def test_jet_to_fourth_order(op, all_dtypes, all_ops):
    for case, function, inputs, tolerance in smooth_cases(op, all_dtypes, all_ops):
        series = [[weights(x, ORDER * place + k) * 0.5 for k in range(ORDER)] for place, x in enumerate(inputs)]
        variants = [series]
        if all_ops and len(inputs) > 1:  # an op's family depends on which operands move
            variants += [[terms if terms is own else [None] * ORDER for terms in series] for own in series]
        for each in variants:
            values, got = func.jet(function, inputs, each)
            assert_matches(values, function(*inputs), case)
            for found, wanted in zip(got, nested_jet(function, inputs, each), strict=True):
                assert_matches(found, wanted, f"jet of {case}", tolerance=tolerance)


@each_op
def test_gradients_through_jet(op, all_dtypes, all_ops):
    for case, function, inputs, tolerance in smooth_cases(op, all_dtypes, all_ops):
        series = [[weights(x, place), None] for place, x in enumerate(inputs)]
        leaves = tracked(inputs)
        got = gradients([second for _, second in func.jet(function, leaves, series)[1]], leaves)
        want = gradients([second for _, second in nested_jet(function, leaves, series)], leaves)
        assert_matches(got, want, case, tolerance=tolerance)


@each_op
def test_laplacian_and_partials(op, all_dtypes, all_ops):
    origin = torch.zeros(2, dtype=torch.float64)
    for case, function, inputs, tolerance in smooth_cases(op, all_dtypes, all_ops):
        surface = on_surface(function, inputs)
        assert_matches(func.laplacian(surface)(origin), nested_laplacian(surface, origin), case, tolerance=tolerance)
        (got,) = func.partials(surface, [(2, 1)])(origin)
        assert_matches(got, nested_partial(surface, origin, (2, 1)), f"partials of {case}", tolerance=tolerance)
        first, *rest = inputs
        if not first.is_complex() and first.numel() <= 64:  # its directions are then the axes, which have masks

            def of_first(x, function=function, rest=rest):
                return function(x, *rest)

            got = func.laplacian(of_first)(first)
            assert_matches(got, nested_laplacian(of_first, first), f"by the first of {case}", tolerance=tolerance)
