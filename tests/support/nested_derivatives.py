"""What `jet`, `partials` and `laplacian` mean, by nesting `jvp`. Each function returns a list of tensors."""

import math

import numtensor as torch
from numtensor import func


def along(function, direction):
    return lambda x: func.jvp(function, (x,), (direction,))[1]


def nested_jet(function, primals, series):
    """For each result, its derivatives along the polynomial curve."""

    def on_curve(t):
        return function(*[x + offset(t, terms, x) for x, terms in zip(primals, series)])

    def offset(t, terms, x):
        return sum(v * (t**k / math.factorial(k)).to(x.dtype) for k, v in enumerate(terms, 1) if v is not None)

    zero, by_order = torch.zeros((), dtype=torch.float64, device=primals[0].device), []
    for _ in series[0]:
        on_curve = along(on_curve, torch.ones_like(zero))
        by_order.append(on_curve(zero))
    return [list(each) for each in zip(*by_order)]


def nested_partial(function, x, index):
    for axis, order in zip(torch.eye(x.numel(), dtype=x.dtype, device=x.device), index):
        for _ in range(order):
            function = along(function, axis.reshape(x.shape))
    return function(x)


def nested_laplacian(function, x):
    axes = torch.eye(x.numel(), dtype=x.dtype, device=x.device).reshape(x.numel(), *x.shape)
    return [each.sum(0) for each in torch.vmap(lambda axis: along(along(function, axis), axis)(x))(axes)]
