"""The optimisers' formulas, each written once: back ends compile them on scalars, and `optim` runs them on tensors.

A formula gets an element `p` of the parameter, its gradient `g` and three elements of state, all of one dtype,
and returns the new `p` and state. `step` counts from 1; it and the hyperparameters are float64.
Options are fixed when a formula is built, so a formula never branches on a value.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

Formula = Callable[..., Any]


class Arithmetic(NamedTuple):
    """What the formulas need beyond Python's operators."""

    narrow: Callable[[Any], Any]  # from float64 to the parameter's dtype
    sqrt: Callable[[Any], Any]
    maximum: Callable[[Any, Any], Any]
    minimum: Callable[[Any, Any], Any]
    callable_from_formulas: Callable[[Formula], Formula]


def build(name: str, options: Collection[str], on: Arithmetic) -> Formula:
    """update(p, g, state, step, lr, weight_decay, settings) -> (p, state). `state` and `settings` are triples."""
    formula, narrow = on.callable_from_formulas(_FORMULAS[name](options, on)), on.narrow
    maximize, penalty, shrink = "maximize" in options, "penalty" in options, "shrink" in options

    def update(p: Any, g: Any, state: Any, step: Any, lr: Any, weight_decay: Any, settings: Any) -> Any:
        if maximize:
            g = -g
        if penalty:
            g = g + p * narrow(weight_decay)
        if shrink:
            p = p * narrow(1.0 - lr * weight_decay)
        return formula(p, g, state, step, lr, settings)

    return on.callable_from_formulas(update)


def _sgd(options: Collection[str], on: Arithmetic) -> Formula:
    narrow, minimum = on.narrow, on.minimum
    heavy, dampened, nesterov = "momentum" in options, "dampening" in options, "nesterov" in options

    def sgd(p: Any, g: Any, state: Any, step: Any, lr: Any, settings: Any) -> Any:
        velocity, momentum, dampening = state[0], settings[0], settings[1]
        if heavy:
            push = g * narrow(1.0 - dampening * minimum(step - 1.0, 1.0)) if dampened else g  # the first one in full
            velocity = velocity * narrow(momentum) + push
            g = g + velocity * narrow(momentum) if nesterov else velocity
        return p - g * narrow(lr), (velocity, state[1], state[2])

    return sgd


def _adam(options: Collection[str], on: Arithmetic) -> Formula:
    narrow, sqrt, maximum, amsgrad = on.narrow, on.sqrt, on.maximum, "amsgrad" in options

    def adam(p: Any, g: Any, state: Any, step: Any, lr: Any, settings: Any) -> Any:
        (mean, square, peak), (beta1, beta2, eps) = state, settings
        mean = mean * narrow(beta1) + g * narrow(1.0 - beta1)
        square = square * narrow(beta2) + g * narrow(1.0 - beta2) * g
        if amsgrad:
            peak = maximum(peak, square)
        spread = sqrt(peak if amsgrad else square) * narrow(1.0 / sqrt(1.0 - beta2**step)) + narrow(eps)
        return p - mean / spread * narrow(lr / (1.0 - beta1**step)), (mean, square, peak)

    return adam


def _rmsprop(options: Collection[str], on: Arithmetic) -> Formula:
    narrow, sqrt, heavy, centered = on.narrow, on.sqrt, "momentum" in options, "centered" in options
    maximum = on.maximum

    def rmsprop(p: Any, g: Any, state: Any, step: Any, lr: Any, settings: Any) -> Any:
        (square, velocity, mean), (alpha, eps, momentum) = state, settings
        variance = square = square * narrow(alpha) + g * narrow(1.0 - alpha) * g
        if centered:
            mean = mean * narrow(alpha) + g * narrow(1.0 - alpha)
            variance = maximum(square - mean * mean, narrow(0.0))  # a steady gradient can round it below zero
        move = g / (sqrt(variance) + narrow(eps))
        if heavy:
            move = velocity = velocity * narrow(momentum) + move
        return p - move * narrow(lr), (square, velocity, mean)

    return rmsprop


def _adagrad(options: Collection[str], on: Arithmetic) -> Formula:
    narrow, sqrt = on.narrow, on.sqrt

    def adagrad(p: Any, g: Any, state: Any, step: Any, lr: Any, settings: Any) -> Any:
        total, lr_decay, eps = state[0] + g * g, settings[0], settings[1]
        rate = narrow(lr / (1.0 + (step - 1.0) * lr_decay))
        return p - g / (sqrt(total) + narrow(eps)) * rate, (total, state[1], state[2])

    return adagrad


def _adadelta(options: Collection[str], on: Arithmetic) -> Formula:
    narrow, sqrt = on.narrow, on.sqrt

    def adadelta(p: Any, g: Any, state: Any, step: Any, lr: Any, settings: Any) -> Any:
        keep, take, eps = narrow(settings[0]), narrow(1.0 - settings[0]), narrow(settings[1])
        square = state[0] * keep + g * take * g
        move = sqrt(state[1] + eps) / sqrt(square + eps) * g
        return p - move * narrow(lr), (square, state[1] * keep + move * take * move, state[2])

    return adadelta


_FORMULAS = {"sgd": _sgd, "adam": _adam, "rmsprop": _rmsprop, "adagrad": _adagrad, "adadelta": _adadelta}
