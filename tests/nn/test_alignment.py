"""The kernels of `ctc_loss` against its form in simpler ops, which the GPU runs."""

from types import SimpleNamespace

import pytest

import numtensor as torch
from numtensor.kernels.backend import ABSENT
from numtensor.nn import functional as F
from numtensor.primitives import alignment
from numtensor.testing import assert_close


def derivatives(logits, targets, durations, lengths, order):
    losses = F.ctc_loss(logits.log_softmax(2), targets, durations, lengths, reduction="none", zero_infinity=True)
    found = [losses, *torch.autograd.grad(losses.sin().sum(), logits, retain_graph=True)]
    last = losses
    for _ in range(order):
        (last,) = torch.autograd.grad(last.sin().sum(), logits, create_graph=True)
        found.append(last)
    return found


@pytest.mark.parametrize(("steps", "width", "order"), [(1, 0, 1), (4, 2, 3), (45, 19, 1)])
def test_kernels_and_composite_agree(steps, width, order, monkeypatch):
    torch.manual_seed(0)
    logits = torch.randn(steps, 4, 3, dtype=torch.float64, requires_grad=True)
    args = logits, torch.randint(1, 3, (4, width)), [steps, steps, steps // 2, 1], [width, width // 2, 0, width], order
    by_kernel = derivatives(*args)
    monkeypatch.setattr(alignment, "backend_of", lambda x: SimpleNamespace(alignment=ABSENT))
    assert_close(by_kernel, derivatives(*args))


def test_a_dropped_sample_may_be_nan():
    logits = torch.randn(5, 2, 3, dtype=torch.float64)
    logits[:, 1] = torch.nan
    targets = torch.tensor([[1, 2], [2, 1]])
    losses = F.ctc_loss(logits.requires_grad_().log_softmax(2), targets, [5, 5], [2, 2], reduction="none")
    (grad,) = torch.autograd.grad(losses[0], logits)
    assert losses[1].isnan() and grad.isfinite().all() and not grad[:, 1].any()
