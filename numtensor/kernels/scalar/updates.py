"""The optimisers' formulas, each written once: back ends compile them on scalars, and `optim` runs them on tensors.

A formula gets an element `p` of the parameter, its gradient `g` and three elements of state, all of one dtype,
and returns the new `p` and state. `step` counts from 1; it and the hyperparameters are float64.
Options are fixed when a formula is built, so a formula never branches on a value.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

Formula = Callable[..., Any]
SETTING_COUNT = 5  # a formula that needs fewer ignores the last ones


class Arithmetic(NamedTuple):
    """What the formulas need beyond Python's operators."""

    narrow: Callable[[Any], Any]  # from float64 to the parameter's dtype
    sqrt: Callable[[Any], Any]
    sign: Callable[[Any], Any]
    maximum: Callable[[Any, Any], Any]
    minimum: Callable[[Any, Any], Any]
    callable_from_formulas: Callable[[Formula], Formula]


def build(name: str, options: Collection[str], on: Arithmetic) -> Formula:
    """update(p, g, state, step, lr, weight_decay, settings) -> (p, state). `state` is a triple."""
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
        (mean, square, peak), (beta1, beta2, eps, _, _) = state, settings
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
        (square, velocity, mean), (alpha, eps, momentum, _, _) = state, settings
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


def _adamax(options: Collection[str], on: Arithmetic) -> Formula:
    narrow, maximum = on.narrow, on.maximum

    def adamax(p: Any, g: Any, state: Any, step: Any, lr: Any, settings: Any) -> Any:
        beta1, beta2, eps, _, _ = settings
        mean = state[0] * narrow(beta1) + g * narrow(1.0 - beta1)
        peak = maximum(state[1] * narrow(beta2), maximum(g, -g) + narrow(eps))
        return p - mean / peak * narrow(lr / (1.0 - beta1**step)), (mean, peak, state[2])

    return adamax


def _nadam(options: Collection[str], on: Arithmetic) -> Formula:
    narrow, sqrt = on.narrow, on.sqrt

    def nadam(p: Any, g: Any, state: Any, step: Any, lr: Any, settings: Any) -> Any:
        beta1, beta2, eps, gradient_weight, mean_weight = settings
        mean = state[0] * narrow(beta1) + g * narrow(1.0 - beta1)
        square = state[1] * narrow(beta2) + g * narrow(1.0 - beta2) * g
        spread = sqrt(square) * narrow(1.0 / sqrt(1.0 - beta2**step)) + narrow(eps)
        move = g * narrow(lr * gradient_weight) + mean * narrow(lr * mean_weight)
        return p - move / spread, (mean, square, state[2])

    return nadam


def _radam(options: Collection[str], on: Arithmetic) -> Formula:
    narrow, sqrt, sign, maximum = on.narrow, on.sqrt, on.sign, on.maximum

    def radam(p: Any, g: Any, state: Any, step: Any, lr: Any, settings: Any) -> Any:
        beta1, beta2, eps, _, _ = settings
        mean = state[0] * narrow(beta1) + g * narrow(1.0 - beta1)
        square = state[1] * narrow(beta2) + g * narrow(1.0 - beta2) * g
        # How many gradients the mean square rests on, now and in the end. Up to 5 it is not used.
        faded = beta2**step
        limit = 2.0 / (1.0 - beta2) - 1.0
        length = maximum(limit - 2.0 * step * faded / (1.0 - faded), 5.0)
        limit = maximum(limit, length)
        adaptive = sign(length - 5.0)  # 0 or 1
        trust = (length - 4.0) * (length - 2.0) * limit / ((limit - 4.0) * (limit - 2.0) * length)
        rate = lr / (1.0 - beta1**step) * (adaptive * sqrt(trust * (1.0 - faded)) + (1.0 - adaptive))
        spread = sqrt(square) * narrow(adaptive) + narrow(eps * adaptive + (1.0 - adaptive))
        return p - mean / spread * narrow(rate), (mean, square, state[2])

    return radam


def _asgd(options: Collection[str], on: Arithmetic) -> Formula:
    narrow, sign = on.narrow, on.sign

    def asgd(p: Any, g: Any, state: Any, step: Any, lr: Any, settings: Any) -> Any:
        decay, rate, weight, _, _ = settings
        p = p * narrow(1.0 - decay * rate) - g * narrow(rate)
        average = state[0] * narrow(sign(1.0 - weight))  # so that a weight of 1 gives an exact copy
        return p, (average + (p - average) * narrow(weight), state[1], state[2])

    return asgd


def _rprop(options: Collection[str], on: Arithmetic) -> Formula:
    narrow, sign, maximum, minimum = on.narrow, on.sign, on.maximum, on.minimum

    def rprop(p: Any, g: Any, state: Any, step: Any, lr: Any, settings: Any) -> Any:
        shrinkage, growth, smallest, largest, _ = settings
        zero, one = narrow(0.0), narrow(1.0)
        agreement = sign(g) * sign(state[0])
        goes_on, turns = maximum(agreement, zero), maximum(-agreement, zero)  # each 0 or 1
        factor = goes_on * narrow(growth) + turns * narrow(shrinkage) + (one - goes_on - turns)
        size = minimum(maximum(state[1] * factor, narrow(smallest)), narrow(largest))
        return p - sign(g) * (one - turns) * size, (g * (one - turns), size, state[2])

    return rprop


_FORMULAS = {
    each.__name__.removeprefix("_"): each
    for each in (_sgd, _adam, _rmsprop, _adagrad, _adadelta, _adamax, _nadam, _radam, _asgd, _rprop)
}
