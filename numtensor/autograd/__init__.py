"""Reverse-mode derivatives of any order, with the signatures of `torch.autograd`."""

from typing import TYPE_CHECKING

from numtensor.autograd.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from numtensor.base.namespaces import publish
from numtensor.errors import GradcheckError

if TYPE_CHECKING:  # each is imported on first use
    from numtensor.autograd import function, functional
    from numtensor.autograd.anomaly import detect_anomaly, set_detect_anomaly
    from numtensor.autograd.checking import gradcheck, gradgradcheck
    from numtensor.autograd.function import Function, once_differentiable
    from numtensor.autograd.gradients import backward, grad
    from numtensor.autograd.lazy import Hessian, Jacobian
    from numtensor.autograd.multithreading import is_multithreading_enabled, set_multithreading_enabled
    from numtensor.autograd.variable import Variable

__all__ = [
    "Function",
    "GradcheckError",
    "Hessian",
    "Jacobian",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "function",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "is_multithreading_enabled",
    "no_grad",
    "once_differentiable",
    "set_detect_anomaly",
    "set_grad_enabled",
    "set_multithreading_enabled",
]  # fmt: skip

publish(__name__, deferred={name: f"{__name__}.{name}" for name in ("forward_ad", "graph")})
