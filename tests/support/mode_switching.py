"""Short jobs that switch every mode on and off, for the tests that disturb them with signals or threads."""

import sys

import numtensor as torch
from numtensor.autograd import forward_ad
from numtensor.core.observers import observed
from numtensor.core.state import state
from numtensor.func import functional_call, functionalize, grad, jvp, vmap
from numtensor.utils.checkpoint import checkpoint


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, g):
        return g * 3 * ctx.saved_tensors[0] * ctx.saved_tensors[0]


def values():
    return torch.tensor([[1.0, 2.0], [3.0, 4.0]])


def overwriting(x):
    y = x * x
    y[0] = x[1] * x[0]
    return y.mul_(x).sum()


def backward_of(function):
    x = values().requires_grad_()
    function(x).sum().backward()
    return x.grad


def hooked(x):
    y = x * x
    y.register_hook(lambda g: vmap(torch.mul)(g, values()))
    return y


def penalty(x):
    return torch.autograd.grad(overwriting(x), x, create_graph=True)[0].square()


def captured_write():
    outside = values()
    return functionalize(lambda x: x + outside[0].add_(1))(values()) + outside


LAYER = torch.nn.Linear(2, 2)
WEIGHT = LAYER.weight


def swapped_weights():
    assert LAYER.weight is WEIGHT
    return functional_call(LAYER, {"weight": values(), "bias": values()[0]}, values())


def optimiser_step():
    x = values().requires_grad_()
    torch.optim.SGD([x], 0.5).step(lambda: (x * x).sum().backward())
    return x.detach()


def compiled_twice():
    step = torch.compile(lambda x: x * x + x)
    return backward_of(step) + backward_of(step)


def blocks():
    x = values().requires_grad_()
    with torch.no_grad():
        with torch.enable_grad(), torch.inference_mode(False):
            y = x * x
        return y * x


def lending(x):
    y = x.exp()
    return y * torch.from_numpy(y.detach().numpy())


def dual_tensors():
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(forward_ad.make_dual(values(), values()) * 2).tangent


def packing(x):
    with torch.autograd.graph.save_on_cpu():
        return x * x


JOBS = {
    "dual_level": dual_tensors,
    "saved_tensors_hooks": lambda: backward_of(packing),
    "blocks": blocks,
    "backward": lambda: backward_of(penalty),
    "hook": lambda: backward_of(hooked),
    "Function": lambda: vmap(grad(lambda x: Cube.apply(x).sum()))(values()),
    "checkpoint": lambda: backward_of(lambda x: checkpoint(overwriting, x)),
    "transforms": lambda: vmap(lambda x: jvp(grad(overwriting), (x,), (x,))[1])(values()),
    "functionalize": captured_write,
    "shared with NumPy": lambda: backward_of(lending),
    "make_graph": lambda: torch.func.make_graph(lambda x: x * x)(values())(values()),
    "functional_call": swapped_weights,
    "optimiser": optimiser_step,
    "compile": compiled_twice,
}


def modes():
    return dict(vars(state)), list(observed), sys.gettrace()
