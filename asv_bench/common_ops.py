"""More rows for race.py: ops that models use besides those of workloads.py, so that the losses show too."""

import numpy as np

from .inputs import Indices
from .workloads import FLOOR, SIZES, Workload, leaves

IMAGE, MATRIX = SIZES["image"], SIZES["matrix"]


def on_arrays_too(name, shapes, step, on_arrays=None):
    """NumPy and JAX run `step` as well, or `on_arrays` where they spell it differently."""
    form = on_arrays or step
    return Workload(name, FLOOR, shapes, step, lambda *xs: form(np, *xs), lambda jax, *xs: form(jax.numpy, *xs))


def largest_five(N, x):
    return N.sort(N.partition(x, x.shape[1] - 5)[:, -5:])[:, ::-1]


def layer(name, shapes, forward):
    """A function of `nn.functional`, with the gradients of all its float inputs."""
    seeds = {}

    def step(T, *xs):
        xs = [leaves(x)[0] if x.is_floating_point() else x for x in xs]
        y = forward(T.nn.functional, *xs)
        if T not in seeds:
            seeds[T] = T.tensor(np.random.default_rng(1).standard_normal(y.shape), dtype=y.dtype)
        return y, *T.autograd.grad(y, [x for x in xs if x.requires_grad], seeds[T])

    return Workload(f"{name}_backward", FLOOR, shapes, step)


def build():
    rows, channels, places = (2048, 256), [IMAGE[1:2]] * 2, Indices(MATRIX, 1024)
    table, entries = (10_000, 64), Indices((8192,), 10_000)
    chosen = [
        on_arrays_too("sin", [IMAGE], lambda T, x: T.sin(x)),
        on_arrays_too("pow", [IMAGE], lambda T, x: abs(x) ** 1.7),
        on_arrays_too("atan2", [IMAGE] * 2, lambda T, y, x: T.atan2(y, x)),
        on_arrays_too("remainder", [IMAGE], lambda T, x: x % 0.125),
        Workload("erfc", FLOOR, [IMAGE], lambda T, x: T.erfc(x)),
        on_arrays_too("outer_product", [(1024, 1), (1024,)], lambda T, x, y: x * y),
        on_arrays_too("matrix_vector", [(4096, 4096), (4096,)], lambda T, x, y: x @ y),
        on_arrays_too("amax_rows", [MATRIX], lambda T, x: T.amax(x, 1)),
        on_arrays_too("argmax_short_rows", [(4096, 10)], lambda T, x: x.argmax(1)),
        on_arrays_too("cumsum", [MATRIX], lambda T, x: x.cumsum(1)),
        on_arrays_too("norm_rows", [MATRIX], lambda T, x: x.norm(2, dim=1), lambda N, x: N.linalg.norm(x, axis=1)),
        on_arrays_too("sort", [rows], lambda T, x: x.sort().values, lambda N, x: N.sort(x)),
        on_arrays_too("topk", [(256, 1024)], lambda T, x: x.topk(5).values, largest_five),
        on_arrays_too("index_vector", [(100_000,), Indices((200_000,), 100_000)], lambda T, x, i: x[i]),
        on_arrays_too(
            "gather", [MATRIX, places], lambda T, x, i: x.gather(1, i), lambda N, x, i: N.take_along_axis(x, i, 1)
        ),
        Workload("scatter_add", FLOOR, [MATRIX, places], lambda T, x, i: x.scatter_add(0, i, x)),
        Workload("index_add", FLOOR, [table, entries, (8192, 64)], lambda T, x, i, y: x.index_add(0, i, y)),
        layer("embedding", [entries, table], lambda F, i, w: F.embedding(i, w)),
        layer("linear", [(256, 512), (512, 512), (512,)], lambda F, *xs: F.linear(*xs)),
        layer("layer_norm", [rows, (256,), (256,)], lambda F, x, w, b: F.layer_norm(x, (256,), w, b)),
        layer("group_norm", [IMAGE, *channels], lambda F, x, w, b: F.group_norm(x, 8, w, b)),
        layer("batch_norm", [IMAGE, *channels], lambda F, x, w, b: F.batch_norm(x, None, None, w, b, True)),
        layer("softmax", [rows], lambda F, x: F.softmax(x, 1)),
        layer("cross_entropy", [(256, 100), Indices((256,), 100)], lambda F, x, i: F.cross_entropy(x, i)),
        layer("gelu", [IMAGE], lambda F, x: F.gelu(x)),
        layer("max_pool", [IMAGE], lambda F, x: F.max_pool2d(x, 2)),
        layer("depthwise_conv", [IMAGE, (32, 1, 3, 3)], lambda F, x, w: F.conv2d(x, w, padding=1, groups=32)),
        layer(
            "conv_transpose", [(8, 64, 16, 16), (64, 32, 4, 4)], lambda F, x, w: F.conv_transpose2d(x, w, None, 2, 1)
        ),
        layer("attention", [(8, 4, 128, 32)] * 3, lambda F, *xs: F.scaled_dot_product_attention(*xs)),
    ]
    return {f"ops/{workload.name}": workload for workload in chosen}
