"""Loops of n steps that each touch one row of a tensor, the modes to run them in, and a count of the work."""

import numtensor as torch
from numtensor import func
from numtensor.core.observers import Observer, observing
from numtensor.core.reuse import has_reused

# Each loop takes a tensor of n rows, and gives a number.


def recurrence(x):
    out = torch.zeros_like(x)
    out[0] = x[0]
    for i in range(1, len(x)):
        out[i] = torch.sin(out[i - 1].clone()) + x[i]
    return out.square().sum()


def passing_tangents_on(x):
    out = x * 2
    for i in range(1, len(x)):
        previous = out[i - 1]
        out[i] = previous + 1
    return (out * x).sin().sum()


def accumulation(x):
    out = x.sin()
    for i in range(len(x)):
        out[i] += x[i - 1].cos()
    return out.square().sum()


def columns(x):
    out = x.new_zeros(x.shape[::-1])
    for i in range(len(x)):
        out[:, i] = x[i].sin() + 0.5 * out[:, i - 1]
    return out.square().sum()


def stencil(x):
    out = x.clone()
    for i in range(1, len(x)):
        out[i, 1:-1] = (out[i - 1, 2:] + out[i - 1, :-2]).sin()
    return out.square().sum()


def through_a_kept_view(x):
    out = x.T.sin()
    rows = out.T
    for i in range(len(x)):
        rows[i] = rows[i - 1] / 2 - rows[i - 2] / 4 + x[i].cos()
    return out.square().sum()


def through_new_views(x):
    out = torch.stack([x, x], 1)
    for i in range(len(x)):
        out[:, 1][i] = (out[:, 0][i] + out.transpose(0, 1)[1][i - 1]).sin()
    return out.square().sum()


def places(x):
    """Two rows for each step, which are sometimes the same."""
    steps = torch.arange(len(x))
    return torch.stack([steps * 7 % len(x), steps * 3 % len(x)], 1)


def index_put(x):
    out = x.sin()
    for i, index in enumerate(places(x)):
        out[index] = out[index - 1].sin() + x[i]
    return out.square().sum()


def index_add(x):
    out = torch.zeros_like(x)
    for index in places(x):
        out.index_add_(0, index, (x[index] + out[index]).sin())
    return out.square().sum()


def slices(x):
    y = x.sin()
    return sum((y[i] * y.narrow(0, len(x) - 1 - i, 1) * y.T[:, i]).sum() for i in range(len(x)))


def unbound(x):
    return sum(row.sin().sum() for row in x.sin().unbind())


def gathers(x):
    y = x.sin()
    total = 0
    for index in places(x):
        spread = index[:, None].expand(2, x.shape[1])
        total = total + (y[index] * y.index_select(0, index) * y.gather(0, spread) * y.T[:, index].T).sum()
    return total


def embeddings(x):
    return sum(torch.nn.functional.embedding(index, x).sin().sum() for index in places(x))


def batched_lookups(x):
    return torch.vmap(lambda indices: sum(x[i].sin().sum() for i in indices), in_dims=1)(places(x)).sum()


def saving_rows(x):
    """In eager code its backward pass raises, since `sin` saves a part of a tensor that is written afterwards."""
    out = x.clone()
    for i in range(1, len(x)):
        out[i] = torch.sin(out[i - 1]) * out[i]
    return out.square().sum()


class Sine(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.sin()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0].cos()

    jvp = backward


def saving_rows_in_a_function(x):
    out = x.clone()
    for i in range(1, len(x)):
        out[i] = Sine.apply(out[i - 1]) + x[i]
    return out.square().sum()


LOOPS = [
    recurrence, passing_tangents_on, accumulation, columns, stencil, through_a_kept_view, through_new_views, index_put,
    index_add, slices, unbound, gathers, embeddings, batched_lookups, saving_rows, saving_rows_in_a_function,
]  # fmt: skip


# Each mode turns a function from a tensor to a number into another such function.


def _squares(y):
    return y.square().sum()


def grad(f):
    return lambda x: _squares(func.grad(f)(x))


def vjp(f):
    def pulled_back(x):
        y, pull_back = func.vjp(f, x)
        return _squares(pull_back(y)[0])

    return pulled_back


def jvp(f):
    return lambda x: func.jvp(f, (x,), (x.cos(),))[1]


def vmap(f):
    return lambda x: torch.vmap(f)(torch.stack([x, x / 2])).sum()


def jacrev(f):
    return lambda x: _squares(func.jacrev(lambda x: f(x) * x[0, :2])(x))


def _scaling_rows(f, x):
    return lambda scale: f(torch.cat([x[:1] * scale[0], x[1:] * scale[1]]))


def jacfwd(f):
    return lambda x: _squares(func.jacfwd(_scaling_rows(f, x))(x[0, :2]))


def jet(f):
    return lambda x: func.jet(f, (x,), ((x.cos(), x.sin(), x),))[1][-1]


def laplacian(f):
    return lambda x: func.laplacian(_scaling_rows(f, x))(x[0, :2])


def functionalize(f):
    return func.functionalize(f)


def create_graph(f):
    def differentiated(x):
        x = x if x.requires_grad else x.detach().requires_grad_()
        return _squares(torch.autograd.grad(f(x), x, create_graph=True)[0])

    return differentiated


def backward(f):
    def differentiated(x):
        x = x.detach().requires_grad_()
        return _squares(torch.autograd.grad(f(x), x)[0])

    return differentiated


MODES = {
    each.__name__: each
    for each in (grad, vjp, jvp, vmap, jacrev, jacfwd, jet, laplacian, functionalize, create_graph, backward)
}


def nested(modes, f):
    """For "vmap grad", `vmap(grad(f))`."""
    for name in reversed(modes.split()):
        f = MODES[name](f)
    return f


class Work(Observer):
    """Counts the elements that kernels write. Only the result of a write can be in the memory of an operand."""

    def __init__(self):
        self.elements = 0

    def ran(self, plan, args, out):
        if out._level is not None or plan.primitive.is_view:
            return
        if has_reused(plan, args, out):
            self.elements += sum(each.numel for each in plan.primitive.footprints(plan, args))
        else:
            self.elements += out.numel()

    def caused(self, effect, args, out):
        self.elements += args[0].numel() if effect.__name__ == "copy_" else 0


def work_of(f, x):
    with observing(work := Work()):
        f(x)
    return work.elements
