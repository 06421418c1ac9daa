"""Differential operators, each by the fastest means that a library has.

PyTorch has only nested backward passes and dense Jacobians. JAX has its own `jet`, folx for Laplacians and asdex for
sparse Jacobians. A row with a network is a physics-informed training step: the weights' gradient of the mean square of
the operator over a batch of points.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple


class Operator(NamedTuple):
    """Three ways to the same values. Each takes the library and a scalar function, and gives another function."""

    nested: Callable  # for a batch of points that requires gradients
    ours: Callable  # for one point
    jax: Callable


def _slopes(T, f, points):
    return T.autograd.grad(f(points).sum(), points, create_graph=True)[0]


def _nested_laplacian(T, f):
    def trace(points):
        columns = _slopes(T, f, points).unbind(1)
        return sum(_slopes(T, lambda _, column=column: column, points)[:, k] for k, column in enumerate(columns))

    return trace


def _folx_laplacian(J, f):
    import folx

    return lambda point: folx.forward_laplacian(f)(point).laplacian


LAPLACIAN = Operator(_nested_laplacian, lambda T, f: T.func.laplacian(f), _folx_laplacian)


def twice(operator):
    return Operator(*(lambda library, f, once=once: once(library, once(library, f)) for once in operator))


def derivative(order):
    """Of a function of one coordinate."""

    def nested(T, f, remaining=order):
        return nested(T, lambda points: _slopes(T, f, points)[:, 0], remaining - 1) if remaining else f

    def ours(T, f):
        return lambda point: T.func.partials(f, [(order,)])(point)[0]

    def with_jet(J, f):
        from jax.experimental import jet

        def highest(point):
            line = [J.numpy.full_like(point, k == 0) for k in range(order)]
            return jet.jet(f, [point], [line])[1][order - 1]

        return highest

    return Operator(nested, ours, with_jet)


def network(tanh, weights, biases):
    def f(h):
        for weight, bias in zip(weights, biases):
            h = tanh(h @ weight + bias)
        return (h @ weights[-1])[..., 0]

    return f


def training_step(operator, points, dimensions, width, layers=3):
    """The fields of a Workload. Its inputs are the points, the hidden layers' biases and the weights."""

    def by_backward(T, x, *parameters):
        weights = [each.detach().requires_grad_() for each in parameters[layers:]]
        values = operator.nested(T, network(T.tanh, weights, parameters[:layers]))(x.detach().requires_grad_())
        return T.autograd.grad(values.square().mean(), weights)

    def by_transforms(transforms, apply_operator, tanh, x, parameters):
        def loss(weights):
            values = transforms.vmap(apply_operator(network(tanh, weights, parameters[:layers])))(x)
            return (values * values).mean()

        return transforms.grad(loss)(parameters[layers:])

    return {
        "shapes": [(points, dimensions), *[(width,)] * layers, *pairwise([dimensions, *[width] * layers, 1])],
        "step": by_backward,
        "ours": lambda T, x, *rest: by_transforms(T.func, partial(operator.ours, T), T.tanh, x, rest),
        "jax": lambda J, x, *rest: by_transforms(J, partial(operator.jax, J), J.numpy.tanh, x, rest),
    }


def bratu(xp, u):
    """A five-point stencil on a torus, with a source."""
    return sum(xp.roll(u, shift, dim) - u for dim in (0, 1) for shift in (-1, 1)) + xp.exp(u)


def stencil_jacobian(side):
    """The fields of a Workload that gives the Jacobian's squared Frobenius norm. The first call finds the pattern."""

    @cache
    def sparse(T):
        return T.func.sparse_jacobian(partial(bratu, T))

    def with_asdex(J, u):
        import asdex

        matrix = asdex.jacobian(partial(bratu, J.numpy), J.numpy.zeros(u.shape, u.dtype))(u)
        return J.numpy.square(matrix.data).sum()

    return {
        "shapes": [(side, side)],
        "step": lambda T, u: T.func.jacrev(partial(bratu, T))(u).square().sum(),
        "ours": lambda T, u: sparse(T)(u).values.square().sum(),
        "jax": with_asdex,
    }


def rows(collocation, many_dimensions, stencil, **_):
    """Of: name, target when eager, target when compiled, and the other fields of a Workload."""
    points, width = collocation
    return [
        ("laplacian_3d", 1, 2, training_step(LAPLACIAN, points, 3, width)),
        ("laplacian_many_d", 1.5, 1.7, training_step(LAPLACIAN, *many_dimensions)),
        ("biharmonic_3d", 1, 2.5, training_step(twice(LAPLACIAN), points // 4, 3, width)),
        ("fourth_order", 1.2, 2, training_step(derivative(4), points, 1, width)),
        ("sixth_order", 1.2, 2.2, training_step(derivative(6), points // 2, 1, width)),
        ("sparse_jacobian", 0.3, 1.5, stencil_jacobian(*stencil)),
    ]
