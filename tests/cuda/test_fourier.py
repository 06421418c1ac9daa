import pytest

import numtensor as torch
from numtensor import fft
from numtensor.core.primitive import forget_plans
from numtensor.kernels.cuda.runtime import cufft
from numtensor.kernels.cuda.runtime import device as runtime
from numtensor.kernels.cuda.runtime.abi import SIMULATED
from numtensor.testing import assert_close
from tests.support.cuda.comparing import FLOATS, whole
from tests.support.cuda.cufft_stand_in import Cufft
from tests.support.cuda.stand_in import StandIn
from tests.support.dropping import finalisers_in_python


@pytest.fixture
def library(monkeypatch):
    """Without a GPU, the calls of cuFFT go to an imitation of it."""
    stand_in = Cufft()
    if SIMULATED:
        monkeypatch.setattr(runtime, "_gpu", StandIn(runtime.gpu()))
        monkeypatch.setattr(cufft, "_call", stand_in)
        monkeypatch.setattr(cufft, "_retired", [])
    forget_plans()
    yield stand_in
    forget_plans()
    cufft._plan.cache_clear()


def agrees(function, x):
    on_gpu = x.cuda()
    assert_close(function(on_gpu).cpu(), function(x), rtol=1e-5, atol=1e-4)
    assert on_gpu.cpu().equal(x)


def spectrum(*shape, dtype=torch.float32):
    """One that is not Hermitian."""
    return torch.view_as_complex(whole(*shape, 2, dtype=dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("dims", [(3,), (0,), (2, 3), (3, 1), (0, 1, 2, 3)], ids=str)
def test_each_kind_over_any_dims(dims, dtype, library):
    for function in fft.rfftn, fft.fftn:
        agrees(lambda x, function=function: function(x, dim=dims), whole(2, 3, 2, 3, dtype=dtype))
    for function in fft.ifftn, fft.irfftn:
        agrees(lambda x, function=function: function(x, dim=dims), spectrum(2, 3, 2, 3, dtype=dtype))


@pytest.mark.parametrize("length", [1, 2, 3, 4])
def test_irfft_ignores_what_the_cpu_ignores(length):
    agrees(lambda x: fft.irfft2(x, (3, length), norm="forward"), spectrum(2, 3, 3))


def test_a_real_source_that_is_not_aligned_as_a_complex_number():
    agrees(lambda x: fft.rfft(x[1:]), whole(7))


def test_a_graph_holds_transforms_and_keeps_their_plans(library):
    def function(x):
        return fft.irfft(fft.rfft(x) * 2, 4)

    compiled = torch.compile(function, fullgraph=True)
    for k in range(4):
        x = whole(2, 4, seed=k)
        assert_close(compiled(x.cuda()).cpu(), x * 2)
        cufft._plan.cache_clear()
        fft.fft(spectrum(k + 1).cuda())  # a new plan destroys those that nothing holds


@pytest.mark.skipif(not SIMULATED, reason="it counts the imitation's plans")
def test_plans_are_bounded(library):
    x = spectrum(cufft.KEPT_PLANS + 10).cuda()
    for length in range(1, len(x)):
        fft.fft(x[:length])
    assert cufft.KEPT_PLANS <= len(library.plans) <= cufft.KEPT_PLANS + 1


def test_ctrl_c_cannot_be_lost_when_a_plan_is_dropped(library):
    agrees(fft.fft, spectrum(5))
    retired = len(cufft._retired)
    assert not finalisers_in_python(cufft._plan.cache_clear)
    assert len(cufft._retired) > retired
