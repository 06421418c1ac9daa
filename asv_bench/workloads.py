"""What race.py and asv time. A step takes the library as `T`, so PyTorch and numtensor run the same text."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from . import neural_operator, operators, recurrent
from .inputs import Bfloat16, Complex, Symmetric

SIZES = {
    "small": (16,),
    "image": (8, 32, 32, 32),  # 1 MiB of float32: stays in cache
    "large": (32, 64, 64, 64),  # 32 MiB
    "matrix": (1024, 1024),
    "table": (100_000, 3),
    "matrices": (256, 16, 16),
    "pinn_small": (64, 20),  # points, layer width
    "pinn_large": (1024, 64),
    "critic": (16, 3, 32, 32),
    "fields": (32, 128, 128),
    "complex_matrix": (512, 512),
    "operator": (16, 32, 128),  # batch, layer width, points
    "sequences": (50, 32, 128, 1, 1),  # steps, batch, units, layers, directions
    "collocation": (2048, 64),  # points, layer width
    "many_dimensions": (128, 50, 256),  # points, dimensions, layer width
    "stencil": (64,),  # points along a side
}
OTHER_SIZES = {
    "odd": {
        "small": (13,), "image": (7, 29, 33, 31), "large": (31, 61, 67, 63), "matrix": (1021, 1003),
        "table": (99_991, 5), "matrices": (251, 17, 17), "pinn_small": (61, 23), "pinn_large": (1001, 67),
        "critic": (13, 3, 31, 35), "fields": (31, 127, 135), "complex_matrix": (509, 501), "operator": (15, 29, 135),
        "sequences": (47, 29, 101, 2, 2), "collocation": (2003, 67), "many_dimensions": (101, 47, 201),
        "stencil": (61,),
    },
    "smaller": {
        "small": (3,), "image": (3, 8, 24, 24), "large": (8, 32, 56, 56), "matrix": (200, 300), "table": (5000, 7),
        "matrices": (64, 5, 5), "pinn_small": (16, 8), "pinn_large": (256, 32), "critic": (4, 1, 16, 16),
        "fields": (8, 32, 32), "complex_matrix": (100, 150), "operator": (4, 16, 64), "sequences": (20, 1, 32, 1, 1),
        "collocation": (256, 32), "many_dimensions": (32, 20, 64), "stencil": (16,),
    },
    "larger": {
        "small": (160,), "image": (80, 32, 32, 32), "large": (320, 64, 64, 64), "matrix": (3200, 3200),
        "table": (1_000_000, 3), "matrices": (2560, 16, 16), "pinn_small": (640, 20), "pinn_large": (10_240, 64),
        "critic": (160, 3, 32, 32), "fields": (20, 512, 512), "complex_matrix": (1600, 1600),
        "operator": (20, 64, 512), "sequences": (50, 32, 512, 1, 1), "collocation": (8192, 96),
        "many_dimensions": (256, 100, 256), "stencil": (80,),
    },
}  # fmt: skip
FLOOR = 0.7  # the target at other sizes and dtypes
NUMPY_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
WIDTH = 3


@dataclass
class Workload:
    name: str
    target: float  # the fastest peer's time over numtensor's
    shapes: list
    step: Callable
    numpy: Callable | None = None
    jax: Callable | None = None  # timed under jax.jit
    ours: Callable | None = None  # in place of `step`, where numtensor has a tool that PyTorch lacks
    compiled: bool = False  # numtensor runs it under numtensor.compile
    up_to_signs: bool = False  # the results hold eigenvectors or singular vectors
    is_random: bool = False  # the libraries draw different numbers, so only the results' shapes must agree
    beside: str | None = None  # a workload whose time in numtensor is reported beside this one's


def leaves(*tensors):
    return [t.detach().requires_grad_() for t in tensors]


def pad(T, x, mode="reflect"):
    return T.nn.functional.pad(x, (WIDTH,) * 4, mode=mode)


def array_pad(xp, x, mode="reflect"):
    return xp.pad(x, [(0, 0)] * (x.ndim - 2) + [(WIDTH, WIDTH)] * 2, mode=NUMPY_MODES[mode])


def padded(shape):
    return (*shape[:-2], shape[-2] + 2 * WIDTH, shape[-1] + 2 * WIDTH)


def array_op(name, target, shapes, step, on_arrays, **options):
    def on_jax(J, *xs):
        return on_arrays(J.numpy, *xs)

    return Workload(name, target, shapes, step, lambda *xs: on_arrays(np, *xs), on_jax, **options)


def chain(T, x, y):
    (x,) = leaves(x)
    h = x
    for _ in range(50):
        h = h * y + y
    h.sum().backward()
    return x.grad


def pad_cat_double_grad(T, x):
    (x,) = leaves(x)
    y = T.cat([pad(T, x), pad(T, x, "replicate")], 1)
    (g,) = T.autograd.grad((y * y).sum(), x, create_graph=True)
    return T.autograd.grad((g * g).sum(), x)


def pad_and_backward(T, x, g):
    (x,) = leaves(x)
    y = pad(T, x)
    return y, T.autograd.grad(y, x, g)[0]


def jax_pad_and_backward(J, x, g):
    y, pull = J.vjp(lambda x: array_pad(J.numpy, x), x)
    return y, pull(g)[0]


def sum_backward(T, x):
    (x,) = leaves(x)
    x.sum().backward()
    return x.grad


def batched_pad_grad(T, x, w):
    return T.func.vmap(T.func.grad(lambda row: (pad(T, row).square() * w).sum()))(x)


def conv_and_backward(T, x, w):
    x, w = leaves(x, w)
    y = T.nn.functional.conv2d(x, w, padding=1)
    return y, *T.autograd.grad(y, (x, w), y.detach())


def mlp_shapes(*widths):
    return [shape for a, b in pairwise(widths) for shape in ((a, b), (b,))]


def mlp(tanh, params, h):
    for w, b in zip(params[:-2:2], params[1:-2:2]):
        h = tanh(h @ w + b)
    return h @ params[-2] + params[-1]


def burgers(u, du, ddu):
    return ((du[:, 1] + u[:, 0] * du[:, 0] - 0.01 * ddu[:, 0]) ** 2).mean()


def pinn(T, x, *params):
    x, *params = leaves(x, *params)
    u = mlp(T.tanh, params, x)
    (du,) = T.autograd.grad(u.sum(), x, create_graph=True)
    (ddu,) = T.autograd.grad(du[:, 0].sum(), x, create_graph=True)
    return T.autograd.grad(burgers(u, du, ddu), params)


def jax_pinn(J, x, *params):
    def loss(params):
        def u(x):
            return mlp(J.numpy.tanh, params, x)

        du = J.grad(lambda x: u(x).sum())
        return burgers(u(x), du(x), J.grad(lambda x: du(x)[:, 0].sum())(x))

    return J.grad(loss)(params)


def per_sample_grads(func, tanh, x, params):
    def loss(params, row):
        return (mlp(tanh, params, row) ** 2).sum()

    return func.vmap(func.grad(loss), (None, 0))(params, x)


def maml(func, tanh, x, y, params):
    def loss(params, x, y):
        return ((mlp(tanh, params, x) - y) ** 2).mean()

    def adapted_loss(params, x, y):
        stepped = tuple(p - 0.1 * g for p, g in zip(params, func.grad(loss)(params, x, y)))
        return loss(stepped, -x, y)

    return func.grad(lambda params: func.vmap(adapted_loss, (None, 0, 0))(params, x, y).mean())(params)


def gradient_penalty(T, x, *weights):
    F = T.nn.functional
    x, *weights = leaves(x, *weights)
    h = x
    for w in weights:
        h = F.silu(F.conv2d(F.pad(h, (1, 1, 1, 1), mode="reflect"), w, stride=2))
    (g,) = T.autograd.grad(h.sum(), x, create_graph=True)
    return T.autograd.grad((((g * g).sum((1, 2, 3)).sqrt() - 1) ** 2).mean(), weights)


def jax_gradient_penalty(J, x, *weights):
    def critic(h, weights):
        for w in weights:
            h = J.numpy.pad(h, [(0, 0), (0, 0), (1, 1), (1, 1)], mode="reflect")
            h = J.nn.silu(J.lax.conv(h, w, (2, 2), "VALID"))
        return h.sum()

    def penalty(weights):
        g = J.grad(critic)(x, weights)
        return (((g * g).sum((1, 2, 3)) ** 0.5 - 1) ** 2).mean()

    return J.grad(penalty)(weights)


def overhead(small, **_):
    return [
        Workload("add", 1.2, [small, small], lambda T, x, y: x + y),
        Workload("scalar_mul", 2, [small], lambda T, x: x * 0.5),
        Workload("views", 1, [(4, *small)], lambda T, x: x.t()[1:].unsqueeze(0)),
        Workload("chain_backward", 1.3, [small, small], chain),
        Workload("pad_cat_double_grad", 1.2, [(2, 3, 4, 5)], pad_cat_double_grad),
        Workload("vmap_grad", 2, [(2, 3, 4, 5), padded((3, 4, 5))], batched_pad_grad),
    ]


def seeds(image, large, table, **_):
    def pads(name, target, shape, mode):
        return array_op(name, target, [shape], lambda T, x: pad(T, x, mode), lambda xp, x: array_pad(xp, x, mode))

    def cats(name, target, shapes, dim):
        return array_op(name, target, shapes, lambda T, *xs: T.cat(xs, dim), lambda xp, *xs: xp.concatenate(xs, dim))

    def sums(name, target, shape, dims):
        return array_op(name, target, [shape], lambda T, x: x.sum(dims), lambda xp, x: x.sum(dims))

    return [
        pads("pad_constant", 1, image, "constant"),
        *(pads(f"pad_{mode}", 1.3, image, mode) for mode in ("reflect", "replicate", "circular")),
        pads("pad_reflect_large", 3, large, "reflect"),
        Workload("pad_backward", 2.5, [image, padded(image)], pad_and_backward, jax=jax_pad_and_backward),
        Workload("pad_backward_large", 4, [large, padded(large)], pad_and_backward, jax=jax_pad_and_backward),
        Workload("vmap_pad_backward", 1.7, [image, padded(image[1:])], batched_pad_grad),
        cats("cat_channels", 1, [image] * 2, 1),
        cats("cat_large", 2, [large] * 2, 1),
        cats("cat_columns", 1, [(table[0], 1)] * table[1], 1),
        sums("sum_all", 1.1, image, (0, 1, 2, 3)),
        sums("sum_all_large", 1, large, (0, 1, 2, 3)),
        sums("sum_per_channel", 1, image, (0, 2, 3)),
        sums("sum_leading", 1, large, (0,)),
        sums("sum_short_rows", 1.2, table, (1,)),
        Workload("sum_backward_large", 3, [large], sum_backward),
    ]


def kernels(image, matrix, matrices, **_):
    channels = image[1]
    return [
        array_op("tanh", 1, [image], lambda T, x: T.tanh(x), lambda xp, x: xp.tanh(x)),
        array_op("exp", 1.2, [image], lambda T, x: T.exp(x), lambda xp, x: xp.exp(x)),
        array_op("broadcast_add", 1, [image, (channels, 1, 1)], lambda T, x, b: x + b, lambda xp, x, b: x + b),
        array_op("transpose_copy", 1.2, [matrix], lambda T, x: x.t().contiguous(), lambda xp, x: x.T.copy()),
        Workload("log_softmax", 1, [matrix], lambda T, x: T.log_softmax(x, 1), jax=lambda J, x: J.nn.log_softmax(x)),
        array_op("matmul", 1, [matrix, matrix[::-1]], lambda T, a, b: a @ b, lambda xp, a, b: a @ b),
        array_op("matmul_batched", 1.2, [matrices] * 2, lambda T, a, b: a @ b, lambda xp, a, b: a @ b),
        Workload("conv_backward", 1, [image, (channels, channels, 3, 3)], conv_and_backward),
    ]


def whole_steps(pinn_small, pinn_large, critic, **_):
    """Rows of: name, target when eager, target when compiled, shapes, step, the same step for JAX."""

    def pinn_shapes(points, width):
        return [(points, 2), *mlp_shapes(2, width, width, width, width, 1)]

    return [
        ("pinn_small", 1.3, 2, pinn_shapes(*pinn_small), pinn, jax_pinn),
        ("pinn_large", 1.5, 2, pinn_shapes(*pinn_large), pinn, jax_pinn),
        (
            "per_sample_grads", 1.5, 1.2, [(64, 64), *mlp_shapes(64, 128, 128, 10)],
            lambda T, x, *params: per_sample_grads(T.func, T.tanh, x, params),
            lambda J, x, *params: per_sample_grads(J, J.numpy.tanh, x, params),
        ),
        (
            "maml", 1.5, 1.5, [(8, 20, 1), (8, 20, 1), *mlp_shapes(1, 40, 40, 1)],
            lambda T, x, y, *params: maml(T.func, T.tanh, x, y, params),
            lambda J, x, y, *params: maml(J, J.numpy.tanh, x, y, params),
        ),
        (
            "gradient_penalty", 1, 1.3, [critic, (32, critic[1], 4, 4), (64, 32, 4, 4), (128, 64, 4, 4)],
            gradient_penalty, jax_gradient_penalty,
        ),
    ]  # fmt: skip


def steps(**sizes):
    return [Workload(name, target, shapes, step) for name, target, _, shapes, step, _ in whole_steps(**sizes)]


def compiled(**sizes):
    return [
        Workload(name, target, shapes, step, jax=for_jax, compiled=True)
        for name, _, target, shapes, step, for_jax in whole_steps(**sizes)
    ]


def scientific(fields, image, complex_matrix, matrices, matrix, operator, **_):
    def everywhere(name, shapes, step, **options):
        return array_op(name, 0.9, shapes, step, step, **options)

    def product(T, a, b):
        return a @ b

    operator_shapes = neural_operator.shapes(*operator)
    return [
        everywhere("rfft2", [fields], lambda T, x: T.fft.rfft2(x)),
        everywhere("complex_mul", [Complex(image)] * 2, lambda T, a, b: a * b),
        everywhere("complex_matmul", [Complex(complex_matrix), Complex(complex_matrix[::-1])], product),
        everywhere("eigh_batched", [Symmetric(matrices)], lambda T, x: tuple(T.linalg.eigh(x)), up_to_signs=True),
        everywhere("svd_batched", [matrices], lambda T, x: tuple(T.linalg.svd(x)), up_to_signs=True),
        Workload("bfloat16_matmul", 0.9, [Bfloat16(matrix), Bfloat16(matrix[::-1])], product, beside="kernels/matmul"),
        Workload("neural_operator", 1.3, operator_shapes, neural_operator.step),
        Workload("neural_operator_compiled", 1.3, operator_shapes, neural_operator.step, compiled=True),
    ]


def layers(sequences, **_):
    return [
        Workload(kind.lower(), target, recurrent.shapes(kind, *sequences), recurrent.step(kind, *sequences))
        for kind, target in (("LSTM", 1), ("GRU", 1.5))
    ]


def eager_operators(**sizes):
    return [Workload(name, target, **fields) for name, target, _, fields in operators.rows(**sizes)]


def compiled_operators(**sizes):
    return [Workload(name, target, compiled=True, **fields) for name, _, target, fields in operators.rows(**sizes)]


def build(sizes):
    groups = {each.__name__: each for each in (overhead, seeds, kernels, steps, compiled, scientific, layers)}
    groups |= {"operators": eager_operators, "operators_jit": compiled_operators}
    return {f"{name}/{w.name}": w for name, group in groups.items() for w in group(**SIZES | sizes)}
