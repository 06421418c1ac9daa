"""Each op under compile: traced on some values, and replayed on others."""

import warnings

import pytest

import numtensor as torch
from numtensor.compilation import fusion
from tests.support.op_table import OPS, RANDOM_OPS, as_list, assert_matches
from tests.support.op_table.calculus import fits_in_place, floats, gradients, in_place_on_a_copy, tracked, weights


@pytest.fixture(autouse=True)
def fewer_kernels(request, monkeypatch):
    """Nearly every case would compile fused kernels of its own, so by default one op in eight does."""
    op = request.node.callspec.params["op"]
    if not request.config.getoption("--all-fusions") and (op not in OPS or OPS.index(op) % 8):
        monkeypatch.setattr(fusion, "MAX_OPS", 1)


def replayed(function, *calls):
    """The results of the last call. Only a value that Python reads may keep it from being a replay."""
    compiled = torch.compile(function)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "(?s)compile: .* Python reads the value of a tensor")
        results = [compiled(*tensors) for tensors in calls][-1]
    assert len(compiled._cases) == 1
    return results


@pytest.mark.parametrize("op", OPS, ids=str)
def test_values_and_gradients(op):
    for case in op.cases("float64") or op.cases("int64"):
        body = in_place_on_a_copy(case) if fits_in_place(case) else case

        def results(*tensors, body=body):
            return as_list(body(*tensors))

        def with_gradients(*tensors, results=results):
            ys = results(*(inputs := tracked(tensors)))
            seeds = [weights(y, place) for place, y in enumerate(floats(ys))]
            return [y.detach() if isinstance(y, torch.Tensor) else y for y in ys] + gradients(
                floats(ys), floats(inputs), seeds
            )

        function = with_gradients if case.is_smooth and floats(case.tensors()) else results
        got = replayed(function, case.tensors(seed=1), case.tensors())
        assert_matches(got, function(*case.tensors()), case)


@pytest.mark.parametrize("op", RANDOM_OPS, ids=str)
def test_draws(op):
    for case in op.cases("float64"):
        runs = []
        for run in (lambda f, *calls: [f(*tensors) for tensors in calls][-1], replayed):
            torch.manual_seed(0)
            runs.append(as_list(run(lambda *tensors, case=case: case(*tensors), case.tensors(), case.tensors())))
        assert_matches(*runs, case, tolerance=0)
