"""The harness that runs PyTorch's op samples passes an op only if it has compared something."""

import pytest

import numtensor
from tests.peers import conformance

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def run(capsys):
    """The harness's exit status, and the lines that it printed."""
    return lambda *arguments: (conformance.main(arguments), capsys.readouterr().out.splitlines())


def test_an_op_that_agrees_passes(run):
    status, (summary,) = run("abs", "-c", "values,grad2")
    assert status == 0 and summary.endswith("1 of 1 ops")


def test_an_op_that_differs_fails(run, monkeypatch):
    monkeypatch.setattr(numtensor, "abs", numtensor.neg)
    status, lines = run("abs", "-c", "strided")
    assert status == 1 and "differ" in lines[0]


@pytest.mark.parametrize("dtype", ["complex128", "bfloat16"])
def test_another_dtype_is_compared(dtype, run, monkeypatch):
    assert run("neg", "--dtype", dtype)[0] == 0
    monkeypatch.setattr(numtensor, "neg", lambda x: -x.conj() if x.is_complex() else -x.float())
    assert run("neg", "--dtype", dtype)[0] == 1


def test_the_number_of_samples_can_be_bounded(run):
    assert run("add", "-c", "strided,grad", "--most", "2") == (0, ["4 of 4 comparisons agree; 1 of 1 ops"])


def test_an_op_whose_samples_are_all_passed_over_fails_beside_one_that_agrees(run, monkeypatch):
    monkeypatch.setattr(conformance, "in_scope", lambda name, sample: name != "neg")
    status, (fault, summary) = run("abs", "neg", "-c", "strided")
    assert status == 1 and summary.endswith("1 of 2 ops")
    assert fault.startswith("neg strided: compared nothing: OutOfScope")


@pytest.mark.parametrize("broken", [lambda call: 1 / 0, lambda call: []], ids=["raises", "gives no result"])
def test_a_check_that_compares_nothing_fails_beside_one_that_agrees(broken, run, monkeypatch):
    monkeypatch.setitem(conformance.CHECKS, "grad", broken)
    status, (fault, _) = run("abs", "-c", "strided,grad")
    assert status == 1 and fault.startswith("abs grad: compared nothing")


def test_an_op_to_which_no_check_applies_fails(run):
    status, (fault, _) = run("abs", "isnan", "-c", "grad")
    assert (status, fault) == (1, "isnan: compared nothing: no check applies")


def test_functions_methods_and_operators_are_compared_without_being_listed():
    ops = conformance.shared_ops(numtensor)
    assert {"add", "F.pad", "linalg.solve", "view", "mT", "__getitem__", "__rdiv__"} <= set(ops)
    assert len(ops) > 290
