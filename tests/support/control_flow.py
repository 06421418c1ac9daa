"""Programs with control flow, each written once for numtensor's functions and for Python's own `if` and loops.

A program is `f(ops, x, w)`, with `x` and `w` of shape (3,), and gives a tensor of that shape. Each sample in `SAMPLES`
takes another way through it, and would meet NaN, an infinity or a bad index on the ways that it does not take.
"""

from types import SimpleNamespace

import numtensor as torch
from numtensor.base import pytree


def python_cond(pred, true_fn, false_fn, operands=()):
    return true_fn(*operands) if pred else false_fn(*operands)


def python_while(cond_fn, body_fn, carried):
    while cond_fn(*carried):
        carried = body_fn(*carried)
    return tuple(carried)


def python_scan(f, init, xs, reverse=False):
    carry, ys = init, []
    steps = range(len(pytree.leaves(xs)[0]))
    for index in reversed(steps) if reverse else steps:
        carry, y = f(carry, pytree.tree_map(lambda x, index=index: x[index], xs))
        ys.append(y)
    rows = zip(*map(pytree.leaves, ys[::-1] if reverse else ys))
    return carry, pytree.rebuild(ys[0], [None if row[0] is None else torch.stack(row) for row in rows])


PYTHON = SimpleNamespace(cond=python_cond, while_loop=python_while, scan=python_scan)
OURS = SimpleNamespace(cond=torch.cond, while_loop=torch.while_loop, scan=torch.func.scan)


def branch(ops, x, w):
    return ops.cond(x[0] > 0, lambda x: x[0].sqrt() * (w * x).sin(), lambda x: (-x[0]).log() * w * w * x, (x,))


def branch_with_containers(ops, x, w):
    def first(given):
        return {"a": given["x"] * x[0].log(), "b": (w.sin(), None)}

    def second(given):
        return {"b": (w * given["x"], None), "a": given["x"]}

    result = ops.cond(x[0] > 0, first, second, ({"x": x},))
    return result["a"] * result["b"][0]


def branch_that_writes(ops, x, w):
    y, total = x * w, torch.ones_like(x)

    def first(y):
        y[1:].mul_(x[0].sqrt())
        return y.sin()

    def second(y):
        total.add_(x * (-x[0]).sqrt())
        return total * 2

    return ops.cond(x[0] > 0, first, second, (y,)) * y + total


def branch_with_index(ops, x, w):
    index = torch.where(x[0] > 0, 1, 99)
    return ops.cond(x[0] > 0, lambda: w[index] ** 3 * x, lambda: (x * w).sin())


def loop(ops, x, w):
    def step(size, y):
        return size - 1, (y * w).sin() + (size - 1).sqrt()

    return ops.while_loop(lambda size, y: size > 1, step, (x[0].abs(), x))[1]


def loop_that_writes(ops, x, w):
    seen = torch.zeros_like(x)

    def step(i, values):
        values[i] = (x[i] * w[i]).sin()
        seen.add_(x * w * w)
        return i + 1, values

    start = torch.zeros((), dtype=torch.int64, device=x.device)
    return ops.while_loop(lambda i, _: i < x[0].abs().clamp(max=3).long(), step, (start, w * 1))[1] * (seen + 1)


def loop_with_a_singular_side(ops, x, w):
    """The root is 0 at the start and at the end, where no derivative goes through it."""

    def step(size, y, root):
        return size - 1, y * w + root.sqrt(), ((size - 2).clamp(min=0) * y.square()).sqrt()

    return ops.while_loop(lambda size, *_: size > 1, step, (x[0].abs().detach(), x, torch.zeros_like(x)))[1]


def recurrence(ops, x, w):
    def step(carry, row):
        h = (carry["h"] * w + row[0] * carry["c"]).sin()
        return {"h": h, "c": carry["c"] * row[1]}, (h.sum(), carry["c"])

    last, (sums, cs) = ops.scan(step, {"h": torch.zeros_like(x), "c": w[0]}, (x, w.cos()))
    return last["h"] * sums + cs


def reversed_recurrence(ops, x, w):
    return ops.scan(lambda c, row: ((c * row).sin(), c * w[0]), w[1], x, reverse=True)[1]


def recurrence_with_a_gradient(ops, x, w):
    force = torch.func.grad(lambda q: (q * w).cos().sum())
    return ops.scan(lambda q, dt: (q + dt * force(q), None), x, w[:2])[0]


def recurrence_with_constants(ops, x, w):
    def step(c, row):
        with torch.no_grad():
            frozen = (c * w).sin()
        return (c * row.detach() + frozen * w).sin() * c, None

    return ops.scan(step, x, w[:2])[0]


def nest(ops, x, w):
    def step(c, row):
        return ops.cond(row > 0, lambda: loop(ops, c, w) * row.sqrt(), lambda: (c * w).sin() * 3), None

    return ops.scan(step, x, x[:2])[0]


def nest_in_a_loop(ops, x, w):
    return ops.while_loop(
        lambda size, y: size > 1,
        lambda size, y: (size - 1, branch(ops, reversed_recurrence(ops, y, w), w)),
        (x[0].abs(), x),
    )[1]


PROGRAMS = [
    branch, branch_with_containers, branch_that_writes, branch_with_index, loop, loop_that_writes,
    loop_with_a_singular_side, recurrence, reversed_recurrence, recurrence_with_a_gradient, recurrence_with_constants,
    nest, nest_in_a_loop,
]  # fmt: skip
SAMPLES = [[2.4, 0.3, -0.8], [-0.6, 1.1, 0.5], [-3.3, -0.2, 0.9], [1.5, -1.2, 0.4]]
WEIGHTS = [0.7, -1.1, 0.4]


def inputs(device="cpu"):
    return [torch.tensor(each, dtype=torch.float64, device=device) for each in (SAMPLES, WEIGHTS)]


# Each of these makes of `f(x, w)` another such function.


def value(f):
    return f


def grad(f):
    return lambda x, w: sum(torch.func.grad(lambda x, w: f(x, w).sin().sum(), (0, 1))(x, w))


def jvp(f):
    return lambda x, w: torch.func.jvp(f, (x, w), (x.cos(), w.sin()))[1]


def taped(f):
    """By `autograd.grad`, on the tape of whatever level is running."""

    def gradient(x, w):
        x, w = (each if each.requires_grad else each.clone().requires_grad_() for each in (x, w))
        y = f(x, w) + x + w
        return sum(torch.autograd.grad(y.sin().sum(), (x, w), create_graph=True))

    return gradient


def functionalized(f):
    return torch.func.functionalize(f)


def composed(derivatives, program, ops):
    def f(x, w):
        return program(ops, x, w)

    for derivative in reversed(derivatives):
        f = derivative(f)
    return f


def for_each_sample(f, xs, w):
    return torch.stack([f(x, w) for x in xs])


def names(value):
    """For the ids of tests."""
    return "-".join(each.__name__ for each in value) if isinstance(value, tuple) else value.__name__
