"""The op table itself against PyTorch: its references, and its exception types."""

import pytest
import torch

from tests.support.op_table import ALL, COMPLEX, OPS, RANDOM_OPS, assert_matches

pytestmark = pytest.mark.filterwarnings("ignore")
UNLIKE_PYTORCH_IN_COMPLEX = {
    "bincount": "it drops the weights' imaginary parts",
    "cholesky_inverse": "for a factor with a complex diagonal, its result is not even Hermitian",
}


@pytest.mark.parametrize("op", OPS, ids=str)
def test_references_give_pytorchs_answers(op):
    compared = 0
    dtypes = ALL if op.name in UNLIKE_PYTORCH_IN_COMPLEX else (*ALL, *COMPLEX)
    for case in [case for dtype in dtypes for case in op.cases(dtype) if not case.sample.difference]:
        try:
            got = case(*case.tensors(library=torch), library=torch)
        except (RuntimeError, TypeError):  # numtensor takes more dtypes, modes and widths
            continue
        assert_matches(got, case.expected(), case)
        compared += 1
    assert compared


@pytest.mark.parametrize("op", OPS + RANDOM_OPS, ids=str)
def test_bad_inputs_have_pytorchs_exception_types(op):
    for case in op.bad_cases():
        try:
            case(*case.tensors(library=torch), library=torch)
            raised = None
        except Exception as error:
            raised = error
        assert isinstance(raised, case.sample.error) != bool(case.sample.difference), f"{case}: {raised!r}"
