"""Inside transforms, and in a backward pass that is recorded, `checkpoint` lowers the peak and changes no value."""

import sys

import pytest

import numtensor as torch
from numtensor import func
from numtensor.core.observers import Observer, observing
from numtensor.nn.functional import dropout
from numtensor.testing import assert_close
from numtensor.utils.checkpoint import checkpoint, checkpoint_sequential
from tests.support import loops
from tests.support.loops import nested

MODES = [
    "grad", "vjp", "vmap grad", "grad vmap", "grad grad", "jvp grad", "grad jet", "grad laplacian",
    "backward create_graph",
]  # fmt: skip
MORE_MODES = [
    "jacrev", "grad jvp", "jacfwd grad", "grad vmap laplacian", "backward vmap", "backward grad", "grad functionalize",
    "grad grad grad",
]  # fmt: skip
X = torch.linspace(-1, 1, 16 * 32, dtype=torch.float64).view(16, 32)
WEIGHT = torch.linspace(0, 500, 32 * 32, dtype=torch.float64).sin().view(32, 32) / 4


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


class Peak(Observer):
    """The most bytes of the results of kernels that anything else held at one time."""

    def __init__(self):
        self.storages, self.sizes, self.bytes = {}, {}, 0
        self.unused = self._counts({0: object()})[0]

    def _counts(self, table):
        return dict(zip(table, map(sys.getrefcount, table.values())))

    def references_to(self, storage):
        return int(id(storage) in self.storages)

    def ran(self, plan, args, out):
        if out._level is None and not plan.primitive.is_view:
            self.storages[id(out._storage)], self.sizes[id(out._storage)] = out._storage, out.nbytes
            self._look()

    def _look(self):
        for key in [key for key, count in self._counts(self.storages).items() if count == self.unused]:
            del self.storages[key], self.sizes[key]
        self.bytes = max(self.bytes, sum(self.sizes.values()))


@pytest.fixture
def peak_of(monkeypatch):
    """Recomputing runs bare kernels, of which no observer hears. So their memory is noted as it is allocated."""
    from numtensor.utils import recomputation

    allocate = recomputation.allocate

    def measure(f):
        def noted(layout):
            out = allocate(layout)
            peak.storages[id(out._storage)], peak.sizes[id(out._storage)] = out._storage, layout.nbytes
            peak._look()
            return out

        monkeypatch.setattr(recomputation, "allocate", noted)
        torch.manual_seed(0)
        with observing(peak := Peak()):
            result = f(X)
        return result, peak.bytes

    return measure


def layer(h):
    return dropout((h @ WEIGHT).tanh(), 0.1) + h.sin()


def plainly(function, *args):
    return function(*args)


def network(call, layer=layer):
    def block(h):
        for _ in range(3):
            h = layer(h)
        return h

    def f(x):
        for _ in range(8):
            x = call(block, x)
        return x.square().sum()

    return f


@pytest.fixture(autouse=True)
def allowing_draws(monkeypatch):
    vmap, jacfwd = torch.vmap, func.jacfwd
    monkeypatch.setattr(torch, "vmap", lambda f: vmap(f, randomness="different"))
    monkeypatch.setattr(func, "jacfwd", lambda f: jacfwd(f, randomness="same"))


@pytest.mark.parametrize("modes", [*MODES, *slow(*MORE_MODES)])
def test_the_peak_is_halved_and_the_values_are_the_same(modes, peak_of):
    want, plain = peak_of(nested(modes, network(plainly)))
    got, peak = peak_of(nested(modes, network(checkpoint)))
    assert_close(got, want, rtol=0, atol=0)
    assert peak < plain / 2


def test_a_sequence(peak_of):
    def gradient(segments):
        return func.grad(lambda x: checkpoint_sequential([layer] * 25, segments, x).square().sum())

    (want, plain), (got, peak) = peak_of(gradient(1)), peak_of(gradient(5))
    assert_close(got, want, rtol=0, atol=0)
    assert peak < plain / 2


class Cube(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x**3

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, g):
        return 3 * g * ctx.saved_tensors[0] ** 2


def with_writes(h):
    y = h.cos()
    y[0] = y[1].sin()
    y += h
    return y.tanh()


LAYERS = {
    "a Function": lambda h: Cube.apply(h.sin()).cos(),
    "writes": with_writes,
    "nested": lambda h: checkpoint(layer, h.sin()).cos(),
    "a transform": lambda h: func.grad(lambda h: layer(h).sin().sum())(h),
}


@pytest.mark.parametrize("modes", ["vmap grad", *slow("grad", "grad grad")])
@pytest.mark.parametrize("name", LAYERS)
def test_other_layers(name, modes, peak_of):
    want, plain = peak_of(nested(modes, network(plainly, LAYERS[name])))
    got, peak = peak_of(nested(modes, network(checkpoint, LAYERS[name])))
    assert_close(got, want, rtol=0, atol=0)
    assert peak < plain * 0.7


@pytest.mark.parametrize("modes", ["grad", *slow("grad grad", "jvp grad")])
@pytest.mark.parametrize("loop", [loops.saving_rows, loops.index_add])
def test_a_loop_of_writes_stays_linear(loop, modes):
    x = torch.linspace(-1, 1, 48 * 512, dtype=torch.float64).view(48, 512)
    f = nested(modes, lambda x: checkpoint(checkpoint, loop, x))
    assert loops.work_of(f, x) < 3.4 * loops.work_of(f, x[:16])
    assert_close(f(x), nested(modes, loop)(x), rtol=0, atol=0)


def test_a_pull_back_can_be_called_again_and_raises_after_a_write_to_the_input():
    x = X.repeat(8, 1)
    _, pull_back = func.vjp(lambda x: checkpoint(lambda h: (h * 2).sin(), x), x)
    for _ in range(2):
        assert_close(pull_back(torch.ones_like(x))[0], 2 * (x * 2).cos())
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pull_back(torch.ones_like(x))


def test_a_sparse_pattern_still_knows_its_indices():
    index = torch.tensor([1, 2, 0])
    assert func.sparse_jacobian(lambda x: checkpoint(lambda h: h.sin()[index], x))(X[0, :3]).columns.tolist() == [
        1,
        2,
        0,
    ]
