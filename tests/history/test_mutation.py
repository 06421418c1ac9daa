"""Writes: what they refuse, what the tape notices, and what they cost."""

import gc
import weakref

import numpy as np
import pytest

import numtensor as torch
from numtensor import func
from numtensor.kernels.cpu.runtime import memory

CONTEXTS = {
    "eager": lambda f: f(),
    "functionalize": lambda f: func.functionalize(f)(),
    "vmap": lambda f: torch.vmap(lambda _: f(), out_dims=None)(torch.ones(2)),
}


@pytest.mark.parametrize("context", CONTEXTS.values(), ids=CONTEXTS)
@pytest.mark.parametrize(
    ("write", "error", "message"),
    [
        (lambda x, w: w.add_(1), RuntimeError, "leaf tensor.*no_grad"),
        (lambda x, w: w[:2].zero_(), RuntimeError, "view of a leaf"),
        (lambda x, w: w.__setitem__([0], 1), RuntimeError, "leaf"),
        (lambda x, w: x.expand(2, 3).add_(1), RuntimeError, r"expand.*clone\(\)"),
        (lambda x, w: x.unfold(0, 2, 1).zero_(), RuntimeError, "share one memory location"),
        (lambda x, w: x.__setitem__([0, 3], 1), IndexError, "index 3 is out of bounds"),
        (lambda x, w: x.__setitem__(-4, 1), IndexError, "index -4 is out of bounds"),
        (lambda x, w: x.scatter_(0, torch.tensor([0, 5]), 1.0), RuntimeError, "index 5 is out of bounds"),
        (lambda x, w: x.__setitem__([0, 1], torch.ones(3)), RuntimeError, "broadcast"),
        (lambda x, w: x.add_(torch.ones(2, 3)), RuntimeError, "does not fit"),
        (lambda x, w: x.long().mul_(0.5), RuntimeError, "cannot be stored"),
        (lambda x, w: torch.max(torch.ones(3, 2), 1, out=(x, torch.ones(2).long())), RuntimeError, "shape"),
    ],
)
def test_refused_before_anything_is_written(context, write, error, message):
    x, w = torch.full((3,), 5.0), torch.full((3,), 5.0, requires_grad=True)
    with pytest.raises(error, match=message):
        context(lambda: write(x, w))
    assert x.tolist() == w.tolist() == [5, 5, 5]


@pytest.mark.parametrize("context", CONTEXTS.values(), ids=CONTEXTS)
def test_updates_of_a_leaf_under_no_grad(context):
    w = torch.ones(3, requires_grad=True)

    @torch.no_grad()
    def step(w=w):
        w -= torch.ones(3) / 2
        w.mul_(4).add_(torch.ones(3), alpha=2)
        w[0] = 7
        w[1:2].zero_()

    context(step)
    (w * w).sum().backward()
    assert (w.is_leaf, w.grad.tolist()) == (True, [14, 0, 8])


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.add_(1),
        lambda x: x.detach()[1:].zero_(),
        lambda x: x.__setitem__([0], 2.0),
        lambda x: torch.from_numpy(x.numpy()).mul_(2),
        lambda x: x.unsqueeze_(0),
        lambda x: func.functionalize(x.neg_)(),
    ],
)
def test_a_changed_saved_tensor_is_caught(change):
    w, x = torch.ones(3, requires_grad=True), torch.ones(3)
    y = (w * x).sum()
    change(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_an_overlapping_source_is_read_first():
    x = torch.arange(100_000.0)
    x[1:] += x[:-1]
    assert np.array_equal(x.numpy()[1:], 2 * np.arange(1, 100_000) - 1)


def test_empty_out_takes_the_shape():
    out = torch.empty(0, dtype=torch.float64)
    assert torch.add(torch.ones(2, 2), 1, out=out) is out
    assert (out.tolist(), out.dtype) == ([[2, 2], [2, 2]], torch.float64)


def large_allocations(monkeypatch):
    """A list that gets the bytes of each new storage of more than 8 KiB."""

    def counted(nbytes, *is_checked):
        if nbytes > 8192:
            sizes.append(nbytes)
        return take(nbytes, *is_checked)

    torch.empty(1)  # the first call replaces `take`
    take, sizes = memory.take, []
    monkeypatch.setattr(memory, "take", counted)
    return sizes


@pytest.mark.parametrize("index", [lambda i: i, lambda i: slice(i, i + 1), lambda i: [i]], ids=["int", "slice", "list"])
def test_a_loop_of_writes_and_its_backward_allocate_linearly(index, monkeypatch):
    sizes = large_allocations(monkeypatch)
    n, width = 200, 64
    x, y = torch.ones(n, width, requires_grad=True), torch.zeros(n, width)
    for i in range(1, n):
        y[index(i)] = y[i - 1] + x[i]
    y[-1].sum().backward()
    assert x.grad.sum().item() == (n - 1) * width
    assert n * width * 4 <= sum(sizes) < 12 * n * width * 4


def test_a_log_of_writes_makes_no_reference_cycle():
    def f(x):
        y = x * 1
        y.detach().add_(1)
        y.mul_(2)
        made.append(weakref.ref(y))
        return y.sum()

    made = []
    gc.disable()
    try:
        torch.vmap(f)(torch.ones(2, 3))
        assert made[0]() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "write",
    [
        lambda y, i, row: y.index_add_(0, i, row),
        lambda y, i, row: y.index_copy_(0, i, row),
        lambda y, i, row: y.scatter_(0, i[:, None].expand(row.shape), row),
        lambda y, i, row: y.T.scatter_add_(1, i.expand(row.T.shape), row.T),
    ],
)
def test_loops_of_gathers_and_scatters_allocate_linearly(write, monkeypatch):
    def run(x):
        y = torch.zeros(n, width)
        for i in torch.arange(n)[:, None]:
            write(y, n - 1 - i, x[i] * 2 + x.index_select(0, i // 2) + x[0])
        return (y * torch.arange(n)[:, None]).sum()

    n, width = 100, 64
    x = torch.rand(n, width, requires_grad=True)
    want, value = func.grad_and_value(run)(x.detach())
    sizes = large_allocations(monkeypatch)
    (total := run(x)).backward()
    assert total.allclose(value) and x.grad.equal(want)
    assert n * width * 4 <= sum(sizes) < 20 * n * width * 4
    with pytest.raises(IndexError, match="index -1 is out of bounds"):
        write(torch.zeros(n, width), torch.tensor([-1]), torch.ones(1, width))


@pytest.mark.parametrize("name", ["scatter", "scatter_add", "scatter_add_", "index_add", "index_copy_"])
def test_an_empty_index_keeps_the_source_in_the_graph(name):
    weight, target = torch.ones((), requires_grad=True), torch.tensor([-0.0, 2.0])
    result = getattr(target, name)(0, torch.zeros(0, dtype=torch.int64), torch.zeros(0) * weight)
    result.sum().backward()
    assert (str(result.tolist()), weight.grad.item()) == ("[-0.0, 2.0]", 0)


@pytest.mark.parametrize(
    ("read", "is_linear"),
    [
        (lambda x, i: x.T[:, i], True),
        (lambda x, i: x[1:].view(-1)[i], True),
        (lambda x, i: x[torch.tensor([i, 0, 0]), torch.tensor([1, 2, 2])], True),
        (lambda x, i: x[torch.tensor([i, 1]), 3::2], True),
        (lambda x, i: x.T[1:].gather(1, torch.full((40, 2), i)), True),
        (lambda x, i: x.take(torch.tensor([i, -1])), True),
        (lambda x, i: x[:, 1:][i], False),
        (lambda x, i: x.unfold(1, 3, 1).index_select(0, torch.tensor([i])), False),
    ],
)
def test_a_loop_of_reads_that_each_take_a_new_view(read, is_linear, monkeypatch):
    def run(x):
        return sum(read(x, i).square().sum() * i for i in range(n))

    n, width = 100, 64
    x = torch.randint(9, (n, width)).float().requires_grad_()
    (want,) = torch.autograd.grad(run(x), x, create_graph=True)  # which adds nothing in place
    sizes = large_allocations(monkeypatch)
    run(x).backward()
    assert x.grad.equal(want)
    if is_linear:
        assert n * width * 4 <= sum(sizes) < 6 * n * width * 4


@pytest.mark.parametrize("context", CONTEXTS.values(), ids=CONTEXTS)
@pytest.mark.parametrize(
    "write", [lambda x, w: x.mul_(w), lambda x, w: x[1:].copy_(w), lambda x, w: x.__setitem__([0], w)]
)
def test_a_view_that_was_made_a_leaf_refuses_a_history_through_its_base(context, write):
    def f():
        x = torch.ones(3)
        leaf = x[:2].requires_grad_()
        x.add_(1)
        x[2] = w
        with pytest.raises(RuntimeError, match=r"a view of the target is a leaf.*clone\(\)"):
            write(x, w)
        assert (x.tolist(), torch.autograd.grad(leaf.square().sum(), leaf)[0].tolist()) == ([2, 2, 5], [4, 4])
        del leaf
        write(x, w)

    w = torch.tensor(5.0, requires_grad=True)
    context(f)


def test_a_view_that_was_made_a_leaf_refuses_a_tangent_through_its_base():
    x = torch.ones(3)
    leaf = x[:2].requires_grad_()
    with pytest.raises(RuntimeError, match="a view of the target is a leaf"):
        func.jvp(lambda w: x.mul_(w).sum() + leaf.sum(), (torch.tensor(2.0),), (torch.tensor(1.0),))
    assert x.tolist() == [1, 1, 1]
