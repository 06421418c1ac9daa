"""Forward and backward over n parts. Ten times the parts should cost ten times as much, not a hundred."""

from itertools import product

import numtensor
from numtensor import func
from numtensor.utils.checkpoint import checkpoint_sequential


def cat_inputs(x):
    parts = [row.requires_grad_() for row in x.unbind()]
    return numtensor.autograd.grad(numtensor.cat(parts).square().sum(), parts)


def chained_ops(x):
    first = h = x[0].requires_grad_()
    for _ in range(len(x)):
        h = h.sin()
    return numtensor.autograd.grad(h.sum(), first)


def row_reads(x):
    x = x.detach().requires_grad_()
    return numtensor.autograd.grad(sum(x[i].sum() for i in range(len(x))), x)


def elements(x):
    x = x.detach().requires_grad_()
    padded = numtensor.nn.functional.pad(x, (1, 1), mode="reflect")
    return numtensor.autograd.grad(numtensor.cat([padded, padded]).square().sum(), x)


PROGRAMS = {program.__name__: program for program in (cat_inputs, chained_ops, row_reads, elements)}


def row_writes(x):
    out = numtensor.zeros_like(x)
    for i in range(1, len(x)):
        out[i] = (out[i - 1] + x[i]).sin()
    return out.square().sum()


def index_adds(x):
    out = numtensor.zeros_like(x)
    for index in numtensor.arange(len(x)).flip(0)[:, None]:
        out.index_add_(0, index, (out[index - 1] + x[index]).sin())
    return out.square().sum()


def lookups(x):
    return sum(x.index_select(0, index).sin().sum() for index in numtensor.arange(len(x))[:, None])


def second_backward(f, x):
    x = x.detach().requires_grad_()
    (slope,) = numtensor.autograd.grad(f(x), x, create_graph=True)
    return numtensor.autograd.grad(slope.square().sum(), x)


LOOPS = {loop.__name__: loop for loop in (row_writes, index_adds, lookups)}
MODES = {
    "create_graph": second_backward,
    "grad": lambda f, x: func.grad(f)(x),
    "jvp": lambda f, x: func.jvp(f, (x,), (x,)),
    "vmap_grad": lambda f, x: func.vmap(func.grad(f))(x.expand(2, *x.shape)),
    "grad_grad": lambda f, x: func.grad(lambda x: func.grad(f)(x).square().sum())(x),
}


def setup_cache():
    """Compiles in a process of its own, or the compiler's memory would count as a program's."""
    for program, n in product(*Scaling.params):
        Scaling().setup(program, n)
    for loop, mode, n in product(*Loops.params):
        Loops().setup(loop, mode, n)
    for mode, segments in product(*Checkpoints.params):
        Checkpoints().setup(mode, segments)


class Scaling:
    params = (list(PROGRAMS), [300, 3000])
    param_names = ("program", "n")
    repeat = (5, 20, 1.0)

    def setup(self, program, n):
        numtensor.manual_seed(0)
        self.x = numtensor.randn(n, 256)
        PROGRAMS[program](self.x)

    def time_backward(self, program, n):
        PROGRAMS[program](self.x)

    def peakmem_backward(self, program, n):
        PROGRAMS[program](self.x)


class Loops:
    """Each step touches one row of 4 KiB, so a copy of all the rows in each would soon take most of the time."""

    params = (list(LOOPS), list(MODES), [100, 1000])
    param_names = ("loop", "mode", "n")
    repeat = (3, 10, 1.0)

    def setup(self, loop, mode, n):
        numtensor.manual_seed(0)
        self.x = numtensor.randn(n, 1024)
        MODES[mode](LOOPS[loop], self.x)

    def time_loop(self, loop, mode, n):
        MODES[mode](LOOPS[loop], self.x)

    def peakmem_loop(self, loop, mode, n):
        MODES[mode](LOOPS[loop], self.x)


class Checkpoints:
    """64 layers with activations of 2 MiB. With one segment nothing is checkpointed."""

    params = (["grad", "vmap_grad", "grad_grad"], [1, 8])
    param_names = ("mode", "segments")
    repeat = (3, 10, 1.0)

    def setup(self, mode, segments):
        numtensor.manual_seed(0)
        self.x, weight = numtensor.randn(8192, 64), numtensor.randn(64, 64) / 8
        self.f = lambda x: checkpoint_sequential([lambda h: (h @ weight).tanh()] * 64, segments, x).square().sum()
        MODES[mode](self.f, self.x)

    def time_layers(self, mode, segments):
        MODES[mode](self.f, self.x)

    def peakmem_layers(self, mode, segments):
        MODES[mode](self.f, self.x)
