"""Activations."""

import math

import numpy as np

from tests.support.op_table.nn.rows import NO_INTS, row
from tests.support.op_table.operands import X
from tests.support.op_table.rows import bad, call


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x, beta=1, threshold=math.inf):
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def log_softmax(x, dim):
    return x - np.logaddexp.reduce(x, dim, keepdims=True)


def elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


def activation(name, reference, *options, errors=()):
    samples = [call(X(2, 5, low=-7, high=7), *each) for each in options or [()]]
    return row(name, reference, *samples, errors=errors)


ACTIVATIONS = [
    activation("relu", lambda x: np.maximum(x, 0)),
    activation("relu6", lambda x: x.clip(0, 6)),
    activation("leaky_relu", lambda x, a=0.01: np.where(x > 0, x, a * x), (), (-2,), errors=NO_INTS),
    activation("hardtanh", lambda x, a=-1, b=1: x.clip(a, b), (), (-4, 5), errors=[bad(ValueError, X(2), 1, 0)]),
    activation("hardsigmoid", lambda x: (x / 6 + 0.5).clip(0, 1)),
    activation("hardswish", lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    activation("threshold", lambda x, limit, value: np.where(x > limit, x, value), (0.5, -3)),
    activation("hardshrink", lambda x, a: x * (abs(x) > a), (2,)),
    activation("softshrink", lambda x, a: x - x.clip(-a, a), (2,), errors=[bad(RuntimeError, X(2), -1)]),
    activation("tanhshrink", lambda x: x - np.tanh(x)),
    activation("softsign", lambda x: x / (1 + abs(x))),
    activation("elu", elu, (), (0.3,), errors=NO_INTS),
    activation("celu", lambda x, a: a * elu(x / a), (2.0,), errors=[bad(RuntimeError, X(2), 0)]),
    activation("selu", lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    activation("silu", lambda x: x * sigmoid(x), errors=NO_INTS),
    activation("softplus", softplus, (), (2, 3), (-0.5,), errors=NO_INTS),
    activation("mish", lambda x: x * np.tanh(softplus(x))),
    activation("logsigmoid", lambda x: -softplus(-x), errors=NO_INTS),
    activation("softmax", lambda x, dim: np.exp(log_softmax(x, dim)), (0,), (1,)),
    activation("softmin", lambda x, dim: np.exp(log_softmax(-x, dim)), (-1,)),
    activation("log_softmax", log_softmax, (0,), (1,)),
    activation("glu", lambda x, _: x[:1] * sigmoid(x[1:]), (0,), errors=[bad(RuntimeError, X(3))]),
    row("gelu", gelu, call(X(2, 5)), call(X(7), approximate="tanh"), errors=[bad(RuntimeError, X(2), approximate="")]),
    row(
        "prelu",
        lambda x, a: np.where(x > 0, x, a[:, None] * x),
        call(X(2, 3, 2), X(3)),
        call(X(2, 2), X(1)),
        errors=[bad(RuntimeError, X(2, 3), X(2))],
    ),
]
