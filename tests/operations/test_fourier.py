"""What the rows of the op table leave out about Fourier transforms and windows."""

import math

import pytest

import numtensor as torch
from numtensor import fft
from numtensor.signal import windows
from numtensor.testing import assert_close


@pytest.mark.filterwarnings("error")
def test_a_step_with_transforms_is_replayed():
    weight = torch.randn(3, dtype=torch.complex64, requires_grad=True)

    def step(x):
        y = fft.irfft(fft.rfft(x)[:, :3] * weight, x.shape[-1])
        return torch.autograd.grad(y, weight, x)

    compiled = torch.compile(step, fullgraph=True)
    for x in torch.randn(3, 2, 8):
        assert_close(compiled(x.clone()), step(x))
    assert "irfft" in compiled.explain()


def test_a_dropped_row_of_infinities_leaves_the_gradient_finite():
    x = torch.tensor([[1.0, 4.0, 9.0], [0.0, 0.0, 0.0]], requires_grad=True)
    fft.irfft(fft.rfft(x.sqrt()), 3)[0].sum().backward()
    assert_close(x.grad, torch.tensor([[1 / 2, 1 / 4, 1 / 6], [0, 0, 0]]))


def test_one_kept_bin_keeps_its_whole_row():
    """Run on ones, the transposed transform would give zeros for all samples but the first."""
    x = torch.ones(2, 4, requires_grad=True)
    kept = torch.tensor([[True], [False]])
    (torch.where(kept, fft.fft(x.log()).real, 0) * torch.arange(4)).sum().backward()
    assert_close(x.grad, torch.tensor([[6.0, -2, -2, -2], [0, 0, 0, 0]]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_floats_are_transformed_in_float32(dtype):
    x = torch.randn(2, 6).to(dtype).requires_grad_()
    for function in fft.fft, fft.rfft2, fft.irfft, lambda x: x.stft(4, return_complex=True):
        assert function(x).equal(function(x.float()))
    fft.rfft(x).real.sum().backward()
    assert x.grad.dtype is dtype


def test_real_transforms_refuse_complex_tensors_and_no_dims():
    with pytest.raises(RuntimeError, match="rfft: takes a real tensor"):
        fft.rfft(torch.ones(2, dtype=torch.complex64))
    with pytest.raises(RuntimeError, match="at least one dim"):
        fft.irfftn(torch.ones(2), dim=())
    assert fft.fftn(torch.tensor(2.0)).item() == 2 + 0j


def test_an_empty_signal_can_be_padded():
    assert fft.rfft(torch.ones(2, 0), 2).tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize(("n_fft", "hop", "width"), [(16, 4, 16), (15, 4, 9), (8, 1, 5)])
def test_istft_undoes_stft_with_any_batch_dims(n_fft, hop, width):
    x = torch.randn(2, 3, 50, dtype=torch.float64)
    framing = n_fft, hop, width, torch.hamming_window(width, dtype=torch.float64)
    assert_close(x.stft(*framing, return_complex=True).istft(*framing, length=50), x)


def test_istft_pads_to_a_length_beyond_its_frames():
    spectra = torch.ones(8).stft(4, 4, center=False, return_complex=True)
    assert spectra.istft(4, 4, center=False, length=10).tolist() == [1] * 8 + [0] * 2


def test_istft_refuses_real_spectra_and_uncovered_samples():
    with pytest.raises(RuntimeError, match="view_as_complex"):
        torch.istft(torch.ones(3, 4, 2), 4)
    with pytest.raises(RuntimeError, match="uncovered"):
        torch.istft(torch.ones(3, 4, dtype=torch.complex64), 4, window=torch.hann_window(4), center=False)


@pytest.mark.slow
def test_the_parameters_of_windows_and_frequencies_have_derivatives():
    options = {"dtype": torch.float64}

    def all_of(p):
        return torch.cat([
            windows.gaussian(4, std=p, **options),
            windows.exponential(4, center=p, tau=p, sym=False, **options),
            windows.general_hamming(4, alpha=p, **options),
            windows.kaiser(4, beta=p, **options),
            fft.fftfreq(3, p, **options),
        ])  # fmt: skip

    assert torch.autograd.gradcheck(all_of, torch.tensor(1.3, requires_grad=True, **options))


def test_a_steep_kaiser_window_is_finite_in_float32():
    """i0(150) is beyond float32. The second value is SciPy's."""
    assert torch.kaiser_window(5, False, 150.0).tolist() == pytest.approx([0, 2.0120e-9, 1, 2.0120e-9, 0], rel=1e-4)


def test_windows_are_exactly_symmetric():
    for window in windows.hann, windows.blackman, windows.nuttall, windows.cosine:
        values = window(101, dtype=torch.float64)
        assert values.equal(values.flip(0))
        assert math.isclose(values[50].item(), 1)
