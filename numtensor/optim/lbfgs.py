"""Limited-memory BFGS."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.scalars import refuse_derivatives
from numtensor.operations.creation import zeros_like
from numtensor.operations.joining import cat
from numtensor.optim.line_search import Trial, strong_wolfe
from numtensor.optim.optimizer import Group, Optimizer, Params, check_range, run_closure
from numtensor.optim.overridden import write_step
from numtensor.primitives.retyping import as_complex, as_real

LEAST_CURVATURE = 1e-10  # a step with less says nothing reliable about the Hessian


class LBFGS(Optimizer):
    """A quasi-Newton method for a loss without noise. One `step(closure)` runs up to `max_iter` iterations.

    It treats all parameters as one vector, so it takes one group. `line_search_fn` is None or "strong_wolfe".

    >>> import numtensor as torch
    >>> x = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    >>> optimizer = torch.optim.LBFGS([x], max_iter=100, line_search_fn="strong_wolfe")
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2
    ...     loss.backward()
    ...     return loss
    >>> first_loss = optimizer.step(closure)
    >>> [round(value, 3) for value in x.tolist()]
    [1.0, 1.0]
    """

    def __init__(
        self, params: Params, lr: float | Tensor = 1, max_iter: int = 20, max_eval: int | None = None,
        tolerance_grad: float = 1e-7, tolerance_change: float = 1e-9, history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:  # fmt: skip
        defaults = dict(
            lr=lr, max_iter=max_iter, max_eval=max_iter * 5 // 4 if max_eval is None else max_eval,
            tolerance_grad=tolerance_grad, tolerance_change=tolerance_change, history_size=history_size,
            line_search_fn=line_search_fn,
        )  # fmt: skip
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS: it treats all parameters as one vector, so it takes only one parameter group")
        super().add_param_group(param_group)

    def _check_options(self, group: Group) -> None:
        check_range(self, lr=group["lr"], history_size=group["history_size"])
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: line_search_fn must be None or 'strong_wolfe', not {group['line_search_fn']!r}")

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]  # libraries read this signature
        """Minimise `closure`, which clears the gradients, calls `backward` and returns the loss.

        It returns the loss from the first call of `closure`.
        """
        if closure is None:
            raise TypeError("LBFGS.step: it needs a closure that computes the loss, calls backward() and returns it")
        refuse_derivatives("LBFGS.step: lr", self.param_groups[0]["lr"])
        with switched(grad_enabled=False):
            return self._minimize(closure, self.param_groups[0])

    def _minimize(self, closure: Callable[[], Any], group: Group) -> Any:
        params, tolerance = group["params"], group["tolerance_change"]
        memory = self.state[params[0]]
        calls_before = memory.setdefault("func_evals", 0)
        memory.setdefault("n_iter", 0)

        def evaluate() -> tuple[Any, Tensor]:
            loss = run_closure(closure)
            if loss is None:
                raise TypeError("LBFGS.step: the closure must return the loss")
            memory["func_evals"] += 1
            grad = cat([as_real(zeros_like(p) if p.grad is None else p.grad).reshape(-1) for p in params])
            return loss, grad.to(grad.dtype.compute)

        def is_stationary(grad: Tensor) -> bool:
            return not grad.numel() or _largest(grad) <= group["tolerance_grad"]

        first_loss, grad = evaluate()
        loss = float(first_loss)
        if is_stationary(grad):
            return first_loss
        for remaining in reversed(range(group["max_iter"])):
            direction, length = _direction(memory, grad, group["history_size"]), float(group["lr"])
            if not memory["n_iter"]:
                length *= min(1.0, 1.0 / grad.abs().sum().item())
            memory.update(n_iter=memory["n_iter"] + 1, d=direction, t=length, prev_flat_grad=grad, prev_loss=loss)
            slope, reach = grad.dot(direction).item(), _largest(direction)
            if slope > -tolerance:
                break
            if group["line_search_fn"]:
                budget = group["max_eval"] - (memory["func_evals"] - calls_before)
                origin = Trial(0.0, loss, slope, grad)
                length, loss, _, grad = _search(params, evaluate, direction, origin, length, reach, budget)
                memory["t"] = length
            _move(params, params, direction, length)
            if not remaining:
                break
            if not group["line_search_fn"]:
                value, grad = evaluate()
                loss = float(value)
            stalled = reach * abs(length) <= tolerance or abs(loss - memory["prev_loss"]) < tolerance
            if stalled or memory["func_evals"] - calls_before >= group["max_eval"] or is_stationary(grad):
                break
        return first_loss


def _largest(vector: Tensor) -> float:
    return vector.abs().max().item()


def _move(params: list[Tensor], starts: list[Tensor], direction: Tensor, length: float) -> None:
    parts = (direction * length).split([as_real(param).numel() for param in params])
    for param, start, part in zip(params, starts, parts):
        reals = as_real(start)
        moved = reals + part.view(reals.shape)
        write_step(param, as_complex(moved) if param.is_complex() else moved)


def _search(
    params: list[Tensor], evaluate: Callable[[], tuple[Any, Tensor]], direction: Tensor, origin: Trial, length: float,
    reach: float, budget: int,
) -> Trial:  # fmt: skip
    starts = [param.clone() for param in params]

    def attempt(length: float) -> Trial:
        _move(params, starts, direction, length)
        loss, grad = evaluate()
        return Trial(length, float(loss), grad.dot(direction).item(), grad)

    try:
        return strong_wolfe(attempt, origin, length, reach, budget)
    finally:
        for param, start in zip(params, starts):
            param.copy_(start)


def _direction(memory: dict[str, Any], grad: Tensor, history_size: int) -> Tensor:
    """Learn from the last step, and apply the estimate of the inverse Hessian to -grad. The keys are PyTorch's."""
    if not memory["n_iter"]:
        memory.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    changes, steps, weights = history = memory["old_dirs"], memory["old_stps"], memory["ro"]
    change, step = grad - memory["prev_flat_grad"], memory["d"] * memory["t"]
    curvature = change.dot(step)
    if curvature > LEAST_CURVATURE:
        for kept, newest in zip(history, (change, step, 1 / curvature)):
            kept.append(newest)
            del kept[: max(len(kept) - history_size, 0)]
        memory["H_diag"] = curvature / change.dot(change)
    direction, shares = -grad, []
    for change, step, weight in zip(*map(reversed, history)):
        shares.append(step.dot(direction) * weight)
        direction -= change * shares[-1]
    direction *= memory["H_diag"]
    for change, step, weight in zip(changes, steps, weights):
        direction += step * (shares.pop() - change.dot(direction) * weight)
    return direction
