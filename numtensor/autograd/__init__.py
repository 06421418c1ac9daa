"""Reverse-mode derivatives of any order, with the signatures of `torch.autograd`."""

from numtensor.autograd.checking import gradcheck, gradgradcheck
from numtensor.autograd.gradients import backward, grad
from numtensor.autograd.modes import enable_grad, no_grad, set_grad_enabled
from numtensor.errors import GradcheckError

__all__ = [
    "GradcheckError", "backward", "enable_grad", "grad", "gradcheck", "gradgradcheck", "no_grad", "set_grad_enabled",
]  # fmt: skip
