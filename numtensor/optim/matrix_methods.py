"""Optimisers that look at a whole parameter at once, written with tensor ops. They never read a tensor's value."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numtensor.base import dtypes
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.mutation import STEP, write
from numtensor.operations.creation import zeros, zeros_like
from numtensor.optim.built_in import BuiltInOptimizer, step_count
from numtensor.optim.elementwise import as_float64, hyperparameter, is_on, refuse_learnt_options
from numtensor.optim.first_order import Rate
from numtensor.optim.optimizer import Group, Params, check_range, run_closure
from numtensor.optim.overridden import write_step
from numtensor.primitives.complex import conjugate
from numtensor.primitives.copies import cast, clone

Shapes = dict[str, tuple[int, ...]]
State = dict[str, Tensor]


class _WholeTensorOptimizer(BuiltInOptimizer):
    """Each step shrinks a parameter by `lr * weight_decay`, and then subtracts a move."""

    def _shapes(self, param: Tensor) -> Shapes:
        """Of the parameter's state, by name."""
        raise NotImplementedError

    def _zeros(self, param: Tensor, shape: tuple[int, ...]) -> Tensor:
        raise NotImplementedError

    def _move(self, group: Group, lr: Any, value: Tensor, grad: Tensor, own: State) -> tuple[Tensor, State]:
        """What to subtract, and the new state."""
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a `.grad`. A `closure` is called first, and its result is returned."""
        loss = None if closure is None else run_closure(closure)
        for group in self.param_groups:
            is_recorded = bool(group.get("differentiable"))
            if not is_recorded:
                for name in self.defaults:
                    option = hyperparameter(group, name)
                    refuse_learnt_options(self, list(option) if isinstance(option, (tuple, list)) else [option])
            with switched(grad_enabled=is_recorded):
                lr = as_float64(hyperparameter(group, "lr"))
                for param in group["params"]:
                    if (grad := param.grad) is not None and param.numel():
                        self._update(group, lr, param, grad)
        return loss

    def _update(self, group: Group, lr: Any, param: Tensor, grad: Tensor) -> None:
        own, shapes = self.state[param], self._shapes(param)
        if not own:
            with self._making_state(param):
                for name, shape in shapes.items():
                    own[name] = step_count(0.0, param) if name == "step" else self._zeros(param, shape)
        read = clone if state.grad_enabled else lambda value: value  # a tape may save what is overwritten next
        wide = param.dtype.compute
        value = cast(read(param), wide)
        move, new = self._move(group, lr, value, cast(read(grad), wide), {name: read(own[name]) for name in shapes})
        if is_on(group["weight_decay"]):
            value = value * (1.0 - lr * as_float64(group["weight_decay"]))
        write_step(param, value - move)
        for name, each in new.items():
            write(STEP, own[name], each)

    def _check_state(self, group: Group, param: Tensor, loaded: dict[str, Any]) -> None:
        shapes = self._shapes(param)
        self._check_shapes(param, loaded, shapes, required=shapes)


def _squared_size(x: Tensor) -> Tensor:
    return (x.abs() if x.is_complex() else x).square()


def _root_mean_square(x: Tensor, at_least: Any) -> Tensor:
    return _squared_size(x).mean().clamp(min=at_least * at_least).sqrt()


class Adafactor(_WholeTensorOptimizer):
    """Scales the gradient as RMSprop does, but keeps a matrix's mean squares only for each row and each column.

    A step is at most `lr * max(eps[1], rms(parameter))` in root mean square, times `d`. `eps[0]` bounds the divisor
    from below, and is by default the precision of the state's dtype.
    """

    def __init__(
        self, params: Params, lr: Rate = 1e-2, beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3), d: float = 1.0, weight_decay: float = 0.0, *,
        foreach: bool | None = None, maximize: bool = False,
    ) -> None:  # fmt: skip
        defaults = dict(
            lr=lr, beta2_decay=beta2_decay, eps=eps, d=d, weight_decay=weight_decay, foreach=foreach, maximize=maximize
        )
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        check_range(self, lr=group["lr"], weight_decay=group["weight_decay"])
        if not isinstance(group["eps"], (tuple, list)) or len(group["eps"]) != 2:
            raise ValueError(f"Adafactor: eps must be a pair, such as (None, 1e-3), not {group['eps']}")
        check_range(self, **{f"eps[{k}]": each for k, each in enumerate(group["eps"]) if k or each is not None})
        if not group["beta2_decay"] <= 0:
            raise ValueError(f"Adafactor: beta2_decay must be at most 0, not {group['beta2_decay']}")
        if not group["d"] >= 1:
            raise ValueError(f"Adafactor: d must be at least 1, not {group['d']}")

    def _shapes(self, param: Tensor) -> Shapes:
        if param.ndim < 2:
            return {"step": (), "variance": param.shape}
        *batch, rows, columns = param.shape
        return {"step": (), "row_var": (*batch, rows, 1), "col_var": (*batch, 1, columns)}

    def _zeros(self, param: Tensor, shape: tuple[int, ...]) -> Tensor:
        return zeros(shape, dtype=param.dtype.compute.to_real(), device=param.device)

    def _move(self, group: Group, lr: Any, value: Tensor, grad: Tensor, own: State) -> tuple[Tensor, State]:
        new = {"step": own["step"] + 1}
        step = cast(new["step"], dtypes.float64)
        squares = _squared_size(grad)
        floor, smallest_scale = group["eps"]
        if floor is None:
            floor = dtypes.finfo(squares.dtype).eps
        weight = cast(step ** group["beta2_decay"], squares.dtype)
        if grad.ndim < 2:
            variance = new["variance"] = own["variance"].lerp(squares, weight)
        else:
            rows = new["row_var"] = own["row_var"].lerp(squares.mean(-1, keepdim=True), weight)
            columns = new["col_var"] = own["col_var"].lerp(squares.mean(-2, keepdim=True), weight)
            variance = rows / rows.mean(-2, keepdim=True).clamp(min=floor) * columns
        direction = grad * variance.clamp(min=floor * floor).rsqrt()
        rate = cast(step.rsqrt().clamp(max=lr), squares.dtype) * _root_mean_square(value, smallest_scale)
        rate = rate * group["d"] / _root_mean_square(direction, group["d"])
        return direction * (-rate if group["maximize"] else rate), new


class Muon(_WholeTensorOptimizer):
    """Steps along the momentum of a matrix, with its singular values brought near 1. Give other parameters to AdamW.

    That takes `ns_steps` Newton-Schulz iterations, in bfloat16 for a real matrix. The rate is scaled by
    `sqrt(max(1, rows / columns))`, or with `adjust_lr_fn="match_rms_adamw"` by `0.2 * sqrt(max(rows, columns))`.
    """

    def __init__(
        self, params: Params, lr: Rate = 1e-3, weight_decay: float = 0.1, momentum: float = 0.95, nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315), eps: float = 1e-7, ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:  # fmt: skip
        defaults = dict(
            lr=lr, weight_decay=weight_decay, momentum=momentum, nesterov=nesterov, ns_coefficients=ns_coefficients,
            eps=eps, ns_steps=ns_steps, adjust_lr_fn=adjust_lr_fn,
        )  # fmt: skip
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        check_range(self, **{name: group[name] for name in ("lr", "weight_decay", "momentum", "eps", "ns_steps")})
        if len(group["ns_coefficients"]) != 3:
            raise ValueError(f"Muon: ns_coefficients must be three numbers, not {group['ns_coefficients']}")
        if (name := group["adjust_lr_fn"]) not in (None, "original", "match_rms_adamw"):
            raise ValueError(f"Muon: adjust_lr_fn must be None, 'original' or 'match_rms_adamw', not {name!r}")
        for param in group.get("params", ()):
            if param.ndim != 2:
                raise ValueError(
                    f"Muon: it optimises matrices, but a parameter has shape {list(param.shape)}; "
                    "give such parameters to another optimiser, such as AdamW"
                )

    def _shapes(self, param: Tensor) -> Shapes:
        return {"momentum_buffer": param.shape}

    def _zeros(self, param: Tensor, shape: tuple[int, ...]) -> Tensor:
        return zeros_like(param, dtype=param.dtype.compute)

    def _move(self, group: Group, lr: Any, value: Tensor, grad: Tensor, own: State) -> tuple[Tensor, State]:
        momentum = as_float64(hyperparameter(group, "momentum"))
        velocity = own["momentum_buffer"].lerp(grad, 1.0 - momentum)
        direction = _near_orthogonal(grad.lerp(velocity, momentum) if group["nesterov"] else velocity, group)
        rows, columns = value.shape
        if group["adjust_lr_fn"] == "match_rms_adamw":
            scale = 0.2 * math.sqrt(max(rows, columns))
        else:
            scale = math.sqrt(max(1, rows / columns))
        return cast(direction, value.dtype) * (lr * scale), {"momentum_buffer": velocity}


def _near_orthogonal(matrix: Tensor, group: Group) -> Tensor:
    """Applies an odd polynomial of degree 5 to the singular values, `ns_steps` times."""
    if matrix.shape[0] > matrix.shape[1]:  # the Gram matrix is then the smaller of the two
        return _near_orthogonal(matrix.T, group).T
    linear, cubic, quintic = group["ns_coefficients"]
    x = matrix if matrix.is_complex() else cast(matrix, dtypes.bfloat16)
    x = x / x.norm().clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = x @ (conjugate(x) if x.is_complex() else x).T
        x = x.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
