"""Each op in float16 and bfloat16 gives its float32 result, rounded once."""

import pytest

import numtensor as torch
import numtensor.nn.functional as F
from tests.support.op_table import OPS, RANDOM_OPS
from tests.support.op_table.calculus import fits_in_place
from tests.support.op_table.halves import HALVES, half_cases, parametrize_in_halves, refuses_halves

ROUNDED = [op for op in OPS if not refuses_halves(op)]


@pytest.mark.parametrize("op", [op for op in OPS + RANDOM_OPS if refuses_halves(op)], ids=str)
def test_refusals_name_the_remedy(op):
    for dtype in HALVES:
        case = half_cases(op, dtype)[0]
        with pytest.raises(RuntimeError, match=rf"{dtype.name}.*float\(\)"):
            case.narrow(*case.tensors)


@pytest.mark.usefixtures("all_dtypes")
class TestEachOp:
    def pytest_generate_tests(self, metafunc):
        ops, one_in = {
            "test_values": (ROUNDED, 16),
            "test_in_place": ([op for op in ROUNDED if op.in_place()], 16),
            "test_two_derivatives": ([op for op in ROUNDED if op.is_differentiable and not op.is_factory], 32),
            "test_random_values_lie_within_their_bounds": ([op for op in RANDOM_OPS if not refuses_halves(op)], 4),
        }[metafunc.function.__name__]
        parametrize_in_halves(metafunc, ops, one_in)

    def test_values(self, op, dtype):
        for case in half_cases(op, dtype):
            case.check_values()

    def test_in_place(self, op, dtype):
        for case in half_cases(op, dtype):
            if fits_in_place(case.wide):
                first, *rest = case.tensors
                want = case.narrow(first, *rest).to(first.dtype, copy=True)
                assert case.narrow(first, *rest, function=op.in_place()) is first
                torch.testing.assert_close(first, want, rtol=0, atol=0, equal_nan=True, msg=repr(case))

    def test_two_derivatives(self, op, dtype):
        for case in half_cases(op, dtype):
            if case.wide.is_smooth:
                case.check_gradients()

    def test_random_values_lie_within_their_bounds(self, op, dtype):
        torch.manual_seed(0)
        for case in half_cases(op, dtype):
            result = case.narrow(*case.tensors)
            low, high = (torch.tensor(bound) for bound in case.wide.expected())
            assert result.shape == low.shape and result.dtype in (dtype, low.dtype), case
            assert not ((result < low.to(result.dtype)) | (result > high.to(result.dtype))).any(), case


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_nextafter_takes_one_step_of_the_dtype(dtype):
    limits = torch.finfo(dtype)
    start, goal = torch.tensor([[1, 1, 0, limits.max], [2, 0, -1, torch.inf]], dtype=dtype)
    assert start.nextafter(goal).tolist() == [1 + limits.eps, 1 - limits.eps / 2, -limits.tiny * limits.eps, torch.inf]


def test_a_product_may_overflow_before_its_factor_or_its_bias():
    x = torch.full((1, 1, 8), 100.0, dtype=torch.float16)
    bias = torch.tensor([-40_000.0]).half()
    assert torch.baddbmm(bias, x, x.mT, beta=0, alpha=0.5).item() == 40_000
    assert F.linear(x, x[0], bias).item() == F.conv1d(x, x, bias).item() == 40_000
    assert torch.vmap(F.linear, (0, 0, None))(x, x, bias).item() == 40_000
    assert torch.func.jvp(F.linear, (x, x[0], bias), (x, x[0] * 0, bias))[1].item() == 40_000


def test_an_inverse_square_whose_square_overflows():
    assert (torch.tensor(512.0).half() ** -2).item() == 2**-18


def test_many_small_terms_written_to_one_element_all_count():
    places, ones = torch.zeros(1000, dtype=torch.int64), torch.ones(1000, dtype=torch.bfloat16)
    assert torch.zeros(9000).bfloat16().index_put_((places,), ones, accumulate=True)[0].item() == 1000
    assert torch.zeros(9000).bfloat16().index_add_(0, places, ones)[0].item() == 1000


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_writes_at_indices(dtype):
    x = torch.zeros(3, dtype=dtype)
    x[torch.tensor([2, 0])] = torch.tensor([1.5, -2], dtype=dtype)
    assert x.tolist() == [-2, 0, 1.5]
