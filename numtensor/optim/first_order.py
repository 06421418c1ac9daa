"""SGD and the adaptive methods. Their formulas are in `kernels.updates`.

`foreach`, `fused` and `capturable` choose among PyTorch's implementations, and change nothing here.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.optim.elementwise import ElementwiseOptimizer, UpdateRule, is_on, refuse_learnt_options
from numtensor.optim.optimizer import Group, Params, check_range

Rate = float | Tensor


@cache
def update_rule(formula: str, state: tuple[str | None, ...], counts_steps: bool = True, **options: bool) -> UpdateRule:
    chosen = tuple(name for name, wanted in options.items() if wanted)
    return UpdateRule(formula, chosen, (*state, None, None, None)[:3], counts_steps)


def check_adam_options(owner: object, group: Group) -> None:
    check_range(owner, lr=group["lr"], eps=group["eps"], weight_decay=group["weight_decay"])
    betas = group["betas"]
    if len(betas) != 2 or any(not isinstance(beta, Tensor) and not 0 <= beta < 1 for beta in betas):
        raise ValueError(f"{type(owner).__name__}: betas must be two numbers in [0, 1), not {betas}")
    check_range(owner, 1, beta1=betas[0], beta2=betas[1])


class SGD(ElementwiseOptimizer):
    """Gradient descent, with optional momentum: `v = momentum * v + (1 - dampening) * g; p -= lr * v`.

    >>> import numtensor as torch
    >>> x = torch.tensor([1.0, -2.0], requires_grad=True)
    >>> optimizer = torch.optim.SGD([x], lr=0.25)
    >>> x.square().sum().backward()
    >>> optimizer.step()
    >>> x.tolist()
    [0.5, -1.0]
    """

    _settings = ("momentum", None), ("dampening", None)

    def __init__(
        self, params: Params, lr: Rate = 1e-3, momentum: float = 0, dampening: float = 0, weight_decay: Rate = 0,
        nesterov: bool = False, *, maximize: bool = False, foreach: bool | None = None, differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:  # fmt: skip
        defaults = dict(
            lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay, nesterov=nesterov,
            maximize=maximize, foreach=foreach, differentiable=differentiable, fused=fused,
        )  # fmt: skip
        if nesterov and (not is_on(momentum) or is_on(dampening)):
            raise ValueError("SGD: nesterov=True needs a momentum above 0 and no dampening")
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        check_range(self, lr=group["lr"], momentum=group["momentum"], weight_decay=group["weight_decay"])

    def _rule(self, group: Group) -> UpdateRule:
        heavy = is_on(group["momentum"])
        dampened = heavy and is_on(group["dampening"])  # then the first step differs, so steps are counted
        return update_rule(
            "sgd", ("momentum_buffer",) if heavy else (), dampened, momentum=heavy, dampening=dampened,
            nesterov=heavy and group["nesterov"], maximize=group["maximize"], penalty=is_on(group["weight_decay"]),
        )  # fmt: skip

    def _initial_value(self, group: Group, name: str, own: dict[str, Any]) -> float:
        return float(name == "step" and "momentum_buffer" in own)


class Adam(ElementwiseOptimizer):
    """Steps along a running mean of the gradient, divided by the root of a running mean of its square."""

    _settings = ("betas", 0), ("betas", 1), ("eps", None)

    def __init__(
        self, params: Params, lr: Rate = 1e-3, betas: tuple[Rate, Rate] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, amsgrad: bool = False, *, foreach: bool | None = None, maximize: bool = False,
        capturable: bool = False, differentiable: bool = False, fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:  # fmt: skip
        defaults = dict(
            lr=lr, betas=tuple(betas), eps=eps, weight_decay=weight_decay, amsgrad=amsgrad, maximize=maximize,
            foreach=foreach, capturable=capturable, differentiable=differentiable, fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )  # fmt: skip
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        check_adam_options(self, group)

    def _writing_method(self, group: Group) -> str:
        return "addcdiv_"

    def _rule(self, group: Group) -> UpdateRule:
        decays, amsgrad = is_on(group["weight_decay"]), group["amsgrad"]
        decoupled = group["decoupled_weight_decay"] or isinstance(self, AdamW)
        return update_rule(
            "adam", ("exp_avg", "exp_avg_sq", "max_exp_avg_sq" if amsgrad else None), amsgrad=amsgrad,
            maximize=group["maximize"], penalty=decays and not decoupled, shrink=decays and decoupled,
        )  # fmt: skip


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameter by `lr * weight_decay`, and stays out of the running means."""

    def __init__(
        self, params: Params, lr: Rate = 1e-3, betas: tuple[Rate, Rate] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 1e-2, amsgrad: bool = False, *, maximize: bool = False, foreach: bool | None = None,
        capturable: bool = False, differentiable: bool = False, fused: bool | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, foreach=foreach, maximize=maximize, capturable=capturable,
            differentiable=differentiable, fused=fused, decoupled_weight_decay=True,
        )  # fmt: skip


class RMSprop(ElementwiseOptimizer):
    """Divides the gradient by the root of a running mean of its square or, if `centered`, of its variance."""

    _settings = ("alpha", None), ("eps", None), ("momentum", None)

    def __init__(
        self, params: Params, lr: Rate = 1e-2, alpha: float = 0.99, eps: float = 1e-8, weight_decay: float = 0,
        momentum: float = 0, centered: bool = False, capturable: bool = False, foreach: bool | None = None,
        maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        defaults = dict(
            lr=lr, momentum=momentum, alpha=alpha, eps=eps, centered=centered, weight_decay=weight_decay,
            capturable=capturable, foreach=foreach, maximize=maximize, differentiable=differentiable,
        )  # fmt: skip
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        check_range(self, **{name: group[name] for name in ("lr", "alpha", "eps", "weight_decay", "momentum")})

    def _writing_method(self, group: Group) -> str:
        return "add_" if is_on(group["momentum"]) else "addcdiv_"

    def _rule(self, group: Group) -> UpdateRule:
        heavy, centered = is_on(group["momentum"]), group["centered"]
        return update_rule(
            "rmsprop", ("square_avg", "momentum_buffer" if heavy else None, "grad_avg" if centered else None),
            momentum=heavy, centered=centered, maximize=group["maximize"], penalty=is_on(group["weight_decay"]),
        )  # fmt: skip


class Adagrad(ElementwiseOptimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    _settings = ("lr_decay", None), ("eps", None)

    def __init__(
        self, params: Params, lr: Rate = 1e-2, lr_decay: float = 0, weight_decay: float = 0,
        initial_accumulator_value: float = 0, eps: float = 1e-10, foreach: bool | None = None, *,
        maximize: bool = False, differentiable: bool = False, fused: bool | None = None,
    ) -> None:  # fmt: skip
        defaults = dict(
            lr=lr, lr_decay=lr_decay, eps=eps, weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value, foreach=foreach, maximize=maximize,
            differentiable=differentiable, fused=fused,
        )  # fmt: skip
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        names = ("lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")
        check_range(self, **{name: group[name] for name in names})
        if not group["differentiable"]:
            refuse_learnt_options(self, [group["initial_accumulator_value"]])

    def _writing_method(self, group: Group) -> str:
        return "addcdiv_"

    def _rule(self, group: Group) -> UpdateRule:
        return update_rule("adagrad", ("sum",), maximize=group["maximize"], penalty=is_on(group["weight_decay"]))

    def _initial_value(self, group: Group, name: str, own: dict[str, Any]) -> Rate:
        return group["initial_accumulator_value"] if name == "sum" else 0.0


class Adadelta(ElementwiseOptimizer):
    """Scales the gradient by the ratio of two running root mean squares: of the steps, and of the gradients."""

    _settings = ("rho", None), ("eps", None)

    def __init__(
        self, params: Params, lr: Rate = 1.0, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0,
        foreach: bool | None = None, *, capturable: bool = False, maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        defaults = dict(
            lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize, capturable=capturable,
            foreach=foreach, differentiable=differentiable,
        )  # fmt: skip
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        check_range(self, lr=group["lr"], eps=group["eps"], weight_decay=group["weight_decay"])
        check_range(self, 1, rho=group["rho"])

    def _rule(self, group: Group) -> UpdateRule:
        decays = is_on(group["weight_decay"])
        return update_rule("adadelta", ("square_avg", "acc_delta"), maximize=group["maximize"], penalty=decays)
