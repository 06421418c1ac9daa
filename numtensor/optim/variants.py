"""The relatives of Adam, averaged SGD and Rprop. Their formulas are in `kernels.updates`, as those of `first_order`."""

from __future__ import annotations

from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.optim.elementwise import ElementwiseOptimizer, UpdateRule, as_float64, is_on
from numtensor.optim.first_order import Rate, check_adam_options, update_rule
from numtensor.optim.optimizer import Group, Optimizer, Params, check_range


def _decaying_rule(formula: str, group: Group) -> UpdateRule:
    decays, decoupled = is_on(group["weight_decay"]), group["decoupled_weight_decay"]
    return update_rule(
        formula, ("exp_avg", "exp_avg_sq"), maximize=group["maximize"], penalty=decays and not decoupled,
        shrink=decays and decoupled,
    )  # fmt: skip


class Adamax(ElementwiseOptimizer):
    """Adam that divides by a fading maximum of the gradient's size, in place of its root mean square."""

    _settings = ("betas", 0), ("betas", 1), ("eps", None)

    def __init__(
        self, params: Params, lr: Rate = 2e-3, betas: tuple[Rate, Rate] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, foreach: bool | None = None, *, maximize: bool = False, differentiable: bool = False,
        capturable: bool = False,
    ) -> None:  # fmt: skip
        defaults = dict(
            lr=lr, betas=tuple(betas), eps=eps, weight_decay=weight_decay, foreach=foreach, maximize=maximize,
            differentiable=differentiable, capturable=capturable,
        )  # fmt: skip
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        check_adam_options(self, group)

    def _writing_method(self, group: Group) -> str:
        return "addcdiv_"

    def _rule(self, group: Group) -> UpdateRule:
        decays = is_on(group["weight_decay"])
        return update_rule("adamax", ("exp_avg", "exp_inf"), maximize=group["maximize"], penalty=decays)


class NAdam(ElementwiseOptimizer):
    """Adam with Nesterov's momentum, which grows from half of `betas[0]` at a pace set by `momentum_decay`."""

    _settings = ("betas", 0), ("betas", 1), ("eps", None), ("momentum_decay", None)

    def __init__(
        self, params: Params, lr: Rate = 2e-3, betas: tuple[Rate, Rate] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, momentum_decay: float = 4e-3, decoupled_weight_decay: bool = False, *,
        foreach: bool | None = None, maximize: bool = False, capturable: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        defaults = dict(
            lr=lr, betas=tuple(betas), eps=eps, weight_decay=weight_decay, momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay, maximize=maximize, foreach=foreach, capturable=capturable,
            differentiable=differentiable,
        )  # fmt: skip
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        check_adam_options(self, group)
        check_range(self, momentum_decay=group["momentum_decay"])

    def _writing_method(self, group: Group) -> str:
        return "addcdiv_"

    def _rule(self, group: Group) -> UpdateRule:
        return _decaying_rule("nadam", group)

    def _initial_value(self, group: Group, name: str, own: dict[str, Any]) -> float:
        return float(name == "mu_product")


class RAdam(ElementwiseOptimizer):
    """Adam with a warm-up of its own: it relies on the mean square only as far as enough gradients have been seen."""

    _settings = ("betas", 0), ("betas", 1), ("eps", None)

    def __init__(
        self, params: Params, lr: Rate = 1e-3, betas: tuple[Rate, Rate] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, decoupled_weight_decay: bool = False, *, foreach: bool | None = None,
        maximize: bool = False, capturable: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        defaults = dict(
            lr=lr, betas=tuple(betas), eps=eps, weight_decay=weight_decay, maximize=maximize, foreach=foreach,
            capturable=capturable, decoupled_weight_decay=decoupled_weight_decay, differentiable=differentiable,
        )  # fmt: skip
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        check_adam_options(self, group)

    def _rule(self, group: Group) -> UpdateRule:
        return _decaying_rule("radam", group)


class ASGD(ElementwiseOptimizer):
    """Gradient descent with a fading rate. The state `ax` is the mean of the parameter's values after step `t0`."""

    _settings = ("lambd", None), ("alpha", None), ("t0", None)

    def __init__(
        self, params: Params, lr: Rate = 1e-2, lambd: float = 1e-4, alpha: float = 0.75, t0: float = 1e6,
        weight_decay: float = 0, foreach: bool | None = None, maximize: bool = False, differentiable: bool = False,
        capturable: bool = False,
    ) -> None:  # fmt: skip
        defaults = dict(
            lr=lr, lambd=lambd, alpha=alpha, t0=t0, weight_decay=weight_decay, foreach=foreach, maximize=maximize,
            differentiable=differentiable, capturable=capturable,
        )  # fmt: skip
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        check_range(self, lr=group["lr"], lambd=group["lambd"], weight_decay=group["weight_decay"])

    def _rule(self, group: Group) -> UpdateRule:
        return update_rule("asgd", ("ax",), maximize=group["maximize"], penalty=is_on(group["weight_decay"]))

    def _initial_value(self, group: Group, name: str, own: dict[str, Any]) -> Rate:
        return as_float64(group["lr"]) if name == "eta" else float(name == "mu")


class Rprop(ElementwiseOptimizer):
    """Steps against the gradient's sign. Each element's step starts at `lr`, and stays within `step_sizes`.

    It grows by `etas[1]` while the sign stays, and shrinks by `etas[0]` when it turns. It is meant for full batches.
    """

    _settings = ("etas", 0), ("etas", 1), ("step_sizes", 0), ("step_sizes", 1)

    def __init__(
        self, params: Params, lr: Rate = 1e-2, etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50), *, capturable: bool = False, foreach: bool | None = None,
        maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        defaults = dict(
            lr=lr, etas=etas, step_sizes=step_sizes, foreach=foreach, maximize=maximize, differentiable=differentiable,
            capturable=capturable,
        )  # fmt: skip
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        check_range(self, lr=group["lr"])
        etas, sizes = group["etas"], group["step_sizes"]
        are_numbers = not any(isinstance(each, Tensor) for each in (*etas, *sizes))
        if len(etas) != 2 or (are_numbers and not 0 < etas[0] < 1 < etas[1]):
            raise ValueError(f"Rprop: etas must be a number in (0, 1) and one above 1, not {etas}")
        if len(sizes) != 2 or (are_numbers and not sizes[0] <= sizes[1]):
            raise ValueError(f"Rprop: step_sizes must be the smallest and the largest step, not {sizes}")

    def _writing_method(self, group: Group) -> str:
        return "addcmul_"

    def _rule(self, group: Group) -> UpdateRule:
        return update_rule("rprop", ("prev", "step_size"), maximize=group["maximize"])

    def _initial_value(self, group: Group, name: str, own: dict[str, Any]) -> Rate:
        return as_float64(group["lr"]) if name == "step_size" else 0.0


class SparseAdam(Optimizer):
    """Raises, since it needs sparse gradients. The class exists for libraries that name it."""

    def __init__(
        self, params: Params, lr: Rate = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:  # fmt: skip
        raise NotImplementedError(
            "SparseAdam needs sparse gradients, and numtensor has no sparse tensors. Use Adam with dense gradients; "
            "its momentum also moves the rows that a batch does not use"
        )
