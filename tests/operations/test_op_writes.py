"""In-place forms and `out=` against the functional form, with their gradients."""

import pytest

import numtensor as torch
from tests.support.op_table import OPS, RANDOM_OPS, as_list, assert_matches
from tests.support.op_table.calculus import fits_in_place, gradients, in_place_on_a_copy, tracked

each_in_place_op = pytest.mark.parametrize("op", [op for op in OPS if op.in_place()], ids=str)


def spaced(like):
    """A tensor of ones, and a view of every other element in the shape of `like`."""
    base = torch.ones(*like.shape, 2, dtype=like.dtype)
    return base, base[..., 1]


@each_in_place_op
def test_in_place_values(op):
    cases = [case for dtype in ("float32", "int64", "bool", "complex128") for case in op.cases(dtype)]
    for case in filter(fits_in_place, cases):
        first, *rest = case.tensors()
        base, view = spaced(first)
        for target in (first.clone(), view.copy_(first)):
            assert case(target, *rest, function=op.in_place()) is target
            assert_matches(target, case.expected(), case)
        assert (base[..., 0] == 1).all(), case
        assert_matches(rest, case.arrays()[1:], case, tolerance=0)


@each_in_place_op
def test_in_place_gradients(op, all_dtypes):
    for case in filter(fits_in_place, op.cases("float64") + op.some_complex_cases(all_dtypes)):
        inputs, results = tracked(case.tensors()), []
        for function in (in_place_on_a_copy(case), case):
            first = gradients(function(*inputs), inputs, create_graph=True)
            results.append([*first, *gradients(first, inputs)])
        assert_matches(*results, case)


@each_in_place_op
def test_in_place_refuses_a_result_that_does_not_fit(op):
    for case in op.cases("float32") + op.cases("int64"):
        if op.is_view or case.sample.args[0] is not case.operands[0]:
            continue
        tensors = case.tensors()
        result = case(*tensors)
        if result.shape != tensors[0].shape or result.is_floating_point() > tensors[0].is_floating_point():
            with pytest.raises(RuntimeError, match=op.short_name):
                case(*tensors, function=op.in_place())
            assert_matches(tensors, case.arrays(), case, tolerance=0)


@each_in_place_op
def test_in_place_with_itself_as_each_operand(op, all_dtypes):
    """A kernel that wrote as it read would see its own results."""
    for case in filter(fits_in_place, op.cases("float64") + op.some_complex_cases(all_dtypes)):
        first, *rest = case.tensors()
        alike = [(x.shape, x.dtype) == (first.shape, first.dtype) for x in rest]
        if any(alike):
            want = case(first, *[first if same else x for x, same in zip(rest, alike)])
            got = case(first, *[first if same else x for x, same in zip(rest, alike)], function=op.in_place())
            assert_matches(got, want, case)


def with_out(case, tensors, targets):
    return case(*tensors, out=targets[0] if len(targets) == 1 else tuple(targets))


@pytest.mark.parametrize("op", [op for op in OPS if op.takes_out], ids=str)
def test_out(op, all_dtypes):
    for case in op.wide_cases(all_dtypes):
        if case.sample.kwargs.get("as_tuple"):
            continue
        inputs = tracked(case.tensors())
        want = as_list(case(*inputs))
        for targets in ([spaced(y)[1] for y in want], [y.new_empty(0) for y in want]):
            returned = as_list(with_out(case, inputs, targets))
            assert all(a is b for a, b in zip(returned, targets, strict=True)), case
            assert_matches(targets, want, case, tolerance=0)
            assert_matches(gradients(targets, inputs), gradients(case(*inputs), inputs), case)

        misfits = [y.new_ones(y.numel() + 1) for y in want]
        with pytest.raises(RuntimeError, match=op.short_name):
            with_out(case, inputs, misfits)
        assert all((each == 1).all() for each in misfits), case


@pytest.mark.parametrize("op", [op for op in RANDOM_OPS if op.takes_out and op.name != "empty"], ids=str)
def test_out_of_random_ops(op):
    case = op.cases("float32")[0]
    torch.manual_seed(1)
    want = case(*case.tensors())
    torch.manual_seed(1)
    target = spaced(want)[1]
    assert case(*case.tensors(), out=target) is target
    assert_matches(target, want, case, tolerance=0)


@pytest.mark.parametrize("name", ["zeros", "ones", "empty", "rand", "randn", "eye", "arange", "randperm"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_factory_fills_out_in_its_dtype(name, dtype):
    torch.manual_seed(1)
    want = getattr(torch, name)(3, dtype=dtype)
    torch.manual_seed(1)
    assert_matches(getattr(torch, name)(3, out=torch.empty(0, dtype=dtype)), want, tolerance=0)


def test_out_refuses_to_lose_the_fraction_and_writes_nothing():
    values, indices = torch.zeros(2), torch.zeros(2, dtype=torch.bool)
    with pytest.raises(RuntimeError, match="sort"):
        torch.sort(torch.tensor([2.5, 1.5]), out=(values, indices))
    with pytest.raises(RuntimeError, match="add"):
        torch.add(values, 0.5, out=torch.zeros(2, dtype=torch.int64))
    assert values.tolist() == [0, 0]
