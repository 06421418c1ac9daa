"""`utils.checkpoint` gives the derivatives and the side effects of the plain call, and lets the saved tensors go."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import numtensor as torch
from numtensor import nn
from numtensor.autograd import grad
from numtensor.utils.checkpoint import checkpoint, checkpoint_sequential


def plainly(function, *args):
    return function(*args)


def leaf(*shape):
    values = np.random.default_rng(0).standard_normal(shape or (3,))
    return torch.tensor(values, requires_grad=True)


def agrees(program, rtol=0, atol=0):
    """`program(call)` gives tensors, which by default must have the same bits with and without a checkpoint."""
    results = []
    for call in plainly, checkpoint:
        torch.manual_seed(0)
        results.append(list(program(call)))
    torch.testing.assert_close(*results, rtol=rtol, atol=atol)


def storages_held(result):
    """The ids of the storages that the graph behind `result` keeps alive."""
    found, seen, stack = set(), set(), [result._node]
    while stack:
        each = stack.pop()
        if isinstance(each, torch.Tensor):
            found |= {id(each._storage)} if each.numel() > 1 else set()
        elif id(each) not in seen and (isinstance(each, (tuple, list, dict)) or _is_part_of_a_graph(each)):
            seen.add(id(each))
            stack += gc.get_referents(each)
    return found


def _is_part_of_a_graph(value):
    return type(value).__name__ in ("Node", "_Recomputed", "Dropped", "RecordedBuffer")


def residual(x):
    y = (x * 2).relu_()
    y += x.t().sin()
    return nn.functional.dropout(y.tanh(), 0.5).exp() * 3


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, g):
        return 2 * g * ctx.saved_tensors[0]


def written_in_part(x):
    y = x * 1
    y[0] = x[1].sin()
    y[[1, 2]] = x[:2].cos()
    y.copy_(y.t())
    return (y + 1).sin().exp()


def written_by_numpy(x):
    scale, total = torch.zeros(3, dtype=torch.float64), 0
    array = scale.numpy()
    for number in 1, 2:
        array[:] = number
        total = total + (x + scale).sin().cos()
    return total


def written_through_dlpack(x):
    shift = torch.zeros(3, dtype=torch.float64)
    np.from_dlpack(shift)[:] = 2
    return (x + shift).sin().cos()


def with_an_inner_gradient(x):
    (slope,) = grad((x * 2).sin().sum(), x, create_graph=True)
    return (slope * x).tanh()


BODIES = {
    "writes and draws": residual,
    "partial writes": written_in_part,
    "writes by NumPy": written_by_numpy,
    "writes through DLPack": written_through_dlpack,
    "a Function": lambda x: Square.apply((x + 1).sin()).cos(),
    "an inner gradient": with_an_inner_gradient,
    "transforms": lambda x: torch.vmap(torch.func.grad(lambda row: row.sin().prod()))(x * 2).exp(),
    "indices and shapes from values": lambda x: (x * 2)[x > 0].sort().values.cumsum(0).sin() * x.abs().max().item(),
    "nested": lambda x: checkpoint(residual, checkpoint(residual, x.sin()).cos()).sin(),
    "empty tensors": lambda x: torch.cat([(x[:0] * 2).sin(), x.cos()]).exp(),
}


@pytest.mark.parametrize("body", BODIES)
def test_three_orders_of_derivatives_are_those_of_the_plain_call(body):
    def program(call):
        y = x = leaf(3, 3)
        y = call(BODIES[body], x)
        for _ in range(3):
            (y,) = grad(y.square().sum(), x, create_graph=True)
            yield y
        yield torch.rand(1)

    agrees(program)


def test_a_compiled_function_inside():
    f, x = torch.compile(lambda y: y.sin() * y), leaf()
    torch.testing.assert_close(*(grad(call(lambda x: f(f(x * 2)).cos(), x).sum(), x) for call in (plainly, checkpoint)))


def test_it_composes_with_transforms_and_repeated_passes():
    def f(x, w):
        def inner(h):
            h = (h * w).tanh()
            return (h * 2).sin_() * checkpoint(torch.exp, h)

        return checkpoint(inner, x * w, use_reentrant=False)

    assert torch.autograd.gradcheck(f, (leaf(), leaf(1)), order=3, check_batched_grad=True, check_forward_ad=True)


@pytest.mark.parametrize("body", ["writes and draws", "a Function", "nested"])
def test_only_the_input_is_kept(body):
    x = leaf(3, 3)
    assert storages_held(checkpoint(BODIES[body], x)) == {id(x._storage)}
    assert len(storages_held(residual(x))) > 2


def test_weights_from_a_pickle_save_as_much_memory():
    def net(depth):
        layers = nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(50, 50), nn.Tanh())))
        return pickle.loads(pickle.dumps(layers.double()))  # its memory is NumPy's

    def program(call):
        layers = net(3)
        return grad(call(layers, x).sum(), [x, *layers.parameters()])

    x = leaf(60, 50)
    agrees(program)
    assert len(storages_held(checkpoint(net(3), x))) == 7  # the input, and each layer's weight and bias


def test_temporaries_die_at_once_and_the_input_after_backward():
    def f(x):
        temporary = weakref.ref(x * 2)
        assert temporary() is None
        return x.sin().cos()

    y = checkpoint(f, leaf() * 2).sum()
    assert len(storages_held(y)) == 1
    y.backward()
    assert not storages_held(y)


def test_python_state_may_change_before_backward():
    def program(call):
        x, ops, generator = leaf(), [torch.cos, torch.sin, torch.tanh], torch.Generator().manual_seed(1)
        numbers, y = np.random.default_rng(0), x
        for scale in 1.0, 2.0, 3.0:
            y = call(lambda h: ops.pop()(h * scale + numbers.random() + torch.rand(3, generator=generator)), y)  # noqa: B023
        return *grad(y.sum(), x), torch.rand(1, generator=generator)

    agrees(program)


def test_weights_that_were_swapped_for_the_call():
    class Net(nn.Linear):
        def forward(self, x, call):
            return call(lambda x: nn.functional.linear(x, self.weight).sin(), x)

    def program(call):
        net, fast = Net(3, 2).double(), leaf(2, 3)
        return grad(torch.func.functional_call(net, {"weight": fast * 2}, (leaf(), call)).sum(), fast)

    agrees(program)


def test_layers_with_state_move_it_once_for_each_call():
    torch.manual_seed(0)
    layers = nn.utils.spectral_norm(nn.Linear(3, 3)), nn.BatchNorm1d(3), nn.Dropout(), nn.Tanh()
    start = nn.Sequential(*layers).double()

    def program(call):
        net, x = copy.deepcopy(start), leaf(5, 3)
        (call(net, x) * call(net, x * 2)).sum().backward()
        return x.grad, *net.buffers(), *(each.grad for each in net.parameters())

    agrees(program, rtol=1e-12, atol=1e-12)  # under an observer another kernel moves the running statistics


def test_a_wide_batch_norm_in_eval_and_then_in_training():
    def program(call):
        layer, x = nn.BatchNorm1d(2048).double(), leaf(3, 2048)
        y = call(lambda x: layer.eval()(x).sin(), x)
        layer.train()(x)
        return grad(y.sum(), x)

    agrees(program)


@pytest.mark.parametrize("size", [0, 3, 4096])
def test_constants_may_move_on_in_place(size):
    def program(call):
        x, time, array = leaf(size), torch.zeros(()), np.zeros(size)
        y = x
        for _ in range(3):
            y = call(lambda y, t: ((y + t).sin() + torch.from_numpy(array)).cos(), y, time)
            time += 0.5
            array[:] += 1
        return grad(y.sum(), x)

    agrees(program)


def test_a_result_may_be_overwritten():
    x = leaf()
    y = checkpoint(torch.exp, x)
    y += 1
    assert torch.equal(grad(y.sum(), x)[0], x.exp())


def test_a_changed_weight_is_refused():
    x, bias = leaf(), leaf()
    y = checkpoint(lambda x: (x + bias).sin(), x)
    with torch.no_grad():
        bias += 1
    with pytest.raises(RuntimeError, match=r"checkpoint: .* modified by an inplace operation: add_"):
        y.sum().backward()


def test_another_thread_may_draw_meanwhile():
    x, is_done = leaf(64), threading.Event()

    def draw():
        while not is_done.is_set():
            torch.rand(1)

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        for _ in range(200):
            y = checkpoint(lambda x: x * torch.rand_like(x), x)
            assert torch.equal(grad(y.sum(), x)[0] * x, y)
    finally:
        is_done.set()
        thread.join()


def test_a_sequence_in_segments():
    steps, x = [lambda x: (x * torch.rand_like(x)).sin()] * 5, leaf()

    def program(call):
        y = checkpoint_sequential(steps, 1 if call is plainly else 3, x)
        return grad(y.sum(), x)

    agrees(program)
