"""Forward and backward over n parts. Ten times the parts should cost ten times as much, not a hundred."""

from itertools import product

import numtensor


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


def setup_cache():
    """Compiles in a process of its own, or the compiler's memory would count as a program's."""
    for program, n in product(*Scaling.params):
        Scaling().setup(program, n)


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
