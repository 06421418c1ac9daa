"""The time of one step of a compiled `scan` or `while_loop`. Run as a module, it shows that of `jax.lax` beside it."""

import functools
import importlib.util

import numpy as np

import numtensor

from . import race

STEPS = 1000


class Numtensor:
    xp = numtensor
    tensor = staticmethod(numtensor.from_numpy)

    def __init__(self):
        self.scan, self.while_loop, self.grad = numtensor.func.scan, numtensor.while_loop, numtensor.func.grad

    def compiled(self, function):
        return numtensor.compile(function, fullgraph=True)


class Jax:
    def __init__(self):
        self.jax = jax = importlib.import_module("jax")
        self.xp, self.tensor, self.scan, self.grad = jax.numpy, jax.device_put, jax.lax.scan, jax.grad

    def while_loop(self, test, body, carried):
        return self.jax.lax.while_loop(lambda each: test(*each), lambda each: body(*each), carried)

    def compiled(self, function):
        jitted = self.jax.jit(function)
        return lambda *args: jitted(*args).block_until_ready()


def smoothing(L, xs):
    return L.scan(lambda mean, x: (0.9 * mean + 0.1 * x, mean), xs[0], xs)[1]


def rnn(L, weight, xs):
    return L.scan(lambda h, x: (L.xp.tanh(h @ weight * 0.05 + x), None), xs[0], xs)[0]


def rnn_gradient(L, weight, xs):
    return L.grad(lambda weight: rnn(L, weight, xs).sum())(weight)


def pendulum(L, angle, speed):
    def step(time, angle, speed):
        speed = speed - 0.01 * L.xp.sin(angle)
        return time + 1, angle + 0.01 * speed, speed

    return L.while_loop(lambda time, *_: time < STEPS, step, (L.xp.zeros_like(angle[0]), angle, speed))[1]


LOOPS = {
    "scan_smoothing": (smoothing, [(STEPS, 16)]),
    "scan_rnn": (rnn, [(128, 128), (STEPS, 32, 128)]),
    "scan_rnn_gradient": (rnn_gradient, [(128, 128), (STEPS, 32, 128)]),
    "while_pendulum": (pendulum, [(16,), (16,)]),
    "while_pendulum_large": (pendulum, [(4096,), (4096,)]),
}


def prepared(library, name):
    function, shapes = LOOPS[name]
    rng = np.random.default_rng(0)
    tensors = [library.tensor(rng.uniform(-1, 1, shape).astype(np.float32)) for shape in shapes]
    return functools.partial(library.compiled(functools.partial(function, library)), *tensors)


class ControlFlow:
    params = (list(LOOPS),)
    param_names = ("loop",)

    def setup(self, name):
        if not hasattr(numtensor, "while_loop"):
            raise NotImplementedError  # asv's way to skip an old commit
        self.call = prepared(Numtensor(), name)

    def track_time_per_step(self, name):
        return race.best_seconds(self.call) / STEPS

    track_time_per_step.unit = "seconds"


def main():
    libraries = [Numtensor(), *([Jax()] if importlib.util.find_spec("jax") else [])]
    print(f"{'µs for each step':24}", *(f"{type(library).__name__.lower():>10}" for library in libraries))
    for name in LOOPS:
        calls = [prepared(library, name) for library in libraries]
        results = [np.asarray(call()) for call in calls]
        np.testing.assert_allclose(results[0], results[-1], atol=1e-2 * abs(results[-1]).max())
        print(f"{name:24}", *(f"{race.best_seconds(call) / STEPS * 1e6:10.3f}" for call in calls), flush=True)


if __name__ == "__main__":
    main()
