"""Bad input raises PyTorch's exception type, names the op, and changes nothing."""

import pytest

import numtensor as torch
from tests.support.op_table import OPS, RANDOM_OPS, Case, assert_matches

each_op = pytest.mark.parametrize("op", OPS + RANDOM_OPS, ids=str)


def assert_refused(case, error, tensors, **options):
    originals = [x.clone() for x in tensors if isinstance(x, torch.Tensor)]
    try:
        case(*tensors, **options)
    except error as raised:
        # An operator has no name to give.
        assert case.op.short_name.lstrip("_") in str(raised) or case.op.short_name.startswith("__"), f"{case}: {raised}"
    except Exception as raised:
        pytest.fail(f"{case} raised {raised!r} in place of {error.__name__}")
    else:
        pytest.fail(f"{case} raised nothing for {tensors}")
    assert_matches([x for x in tensors if isinstance(x, torch.Tensor)], originals, case, tolerance=0)


@each_op
def test_bad_inputs(op):
    for case in op.bad_cases():
        assert_refused(case, case.sample.error, case.tensors())
        if op.in_place():
            assert_refused(case, case.sample.error, case.tensors(), function=op.in_place())
        if op.name == "Tensor.__setitem__":  # on the tensor itself, where the row takes a copy
            (target, *rest), _ = case.arguments(case.tensors())
            with pytest.raises(case.sample.error):
                target.__setitem__(*rest)
            assert_matches(target, case.arrays()[0], case, tolerance=0)


@pytest.mark.parametrize("op", [op for op in OPS + RANDOM_OPS if not op.cases("complex128")], ids=str)
def test_complex_tensors_are_refused_unless_the_row_takes_them(op):
    real_cases = [case for case in op.cases("float64") if any(each.dtype is None for each in case.operands)]
    for real in real_cases[:1]:
        case = Case(op, real.sample, "complex128")
        with pytest.raises((TypeError, RuntimeError), match="complex"):
            case(*case.tensors())


@pytest.mark.parametrize("op", [op for op in OPS + RANDOM_OPS if "__" not in op.name and not op.through], ids=str)
def test_other_objects_in_place_of_a_tensor(op):
    for case in op.cases("float32") or op.cases("int64"):
        for place in range(op.name.startswith("Tensor."), len(case.operands)):
            for stranger in (object(), {1.0: 2.0}):
                tensors = case.tensors()
                tensors[place] = stranger
                assert_refused(case, (TypeError, IndexError) if op.name == "index_put" else TypeError, tensors)
