"""A write through `.data` makes backward raise if it changes a saved element, and only then."""

import copy
import inspect
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numtensor as T
from numtensor.core.data_writes import LARGE, MOST_COMPARED

MODIFIED = "modified by an inplace operation"


def saving(part):
    """A function that gives the gradient of a product which has saved `part`: the values that it has now."""
    weight = T.ones_like(part, requires_grad=True)
    loss = (part * weight).sum()
    return lambda: T.autograd.grad(loss, weight, retain_graph=True)[0].tolist()


def assign(x, index):
    x.data[index] = -1.0


def add_to(x, index):
    x.data[index] += 1


def one_hot(index):
    return T.arange(4) == index


WRITES = {
    "int": assign,
    "augmented": add_to,
    "slice": lambda x, i: assign(x, slice(i, i + 1)),
    "list": lambda x, i: assign(x, [i]),
    "mask": lambda x, i: assign(x, one_hot(i)),
    "data of a view": lambda x, i: x[i].data.mul_(2),
    "view of a view": lambda x, i: x.data.view(2, 2).T[i % 2, i // 2].zero_(),
    "out": lambda x, i: T.neg(T.ones(1), out=x.data[i : i + 1]),
    "masked_fill_": lambda x, i: x.data.masked_fill_(one_hot(i), 0),
    "index_fill_": lambda x, i: x.data.index_fill_(0, T.tensor([i]), 0),
    "index_copy_": lambda x, i: x.data.index_copy_(0, T.tensor([i]), T.zeros(1)),
    "scatter_add_": lambda x, i: x.data.scatter_add_(0, T.tensor([i]), T.ones(1)),
    "arithmetic": lambda x, i: x.data.add_(one_hot(i)),
    "copy_": lambda x, i: x.data.copy_(x + one_hot(i)),
    "all indices": lambda x, i: x.data.index_put_((T.arange(4),), x + one_hot(i)),
    "clamp_": lambda x, i: x.data.clamp_(max=T.where(one_hot(i), 0.0, 9.0)),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_counts_only_where_it_lands(write):
    x = T.tensor([1.0, 2.0, 3.0, 4.0])
    gradient = saving(x[::2])
    write(x, 1)
    write(x, 3)
    assert gradient() == [1, 3]
    write(x, 2)
    write(x, 1)
    with pytest.raises(RuntimeError, match=MODIFIED):
        gradient()


def test_clipping_that_changes_nothing_is_harmless():
    x = T.tensor([0.5, float("nan"), 0.0])
    gradient = saving(x)
    x.data.clamp_(-1, 1)
    assert_allclose(gradient(), [0.5, np.nan, 0])
    x.data.masked_fill_(x == 0, -0.0)
    with pytest.raises(RuntimeError, match="masked_fill_"):
        gradient()


def test_a_mask_that_each_call_applies_to_a_weight_is_harmless():
    weight, mask = T.full((2 * LARGE,), 3.0, requires_grad=True), T.arange(2 * LARGE) % 2

    def masked_layer(x):
        weight.data *= mask
        return weight * x

    assert T.autograd.grad(masked_layer(masked_layer(1.0)).sum(), weight)[0][:2].tolist() == [0, 6]


def test_a_write_of_the_same_values_still_gives_views_a_history():
    alias, source = T.ones(2).data, T.ones(2, requires_grad=True)
    first, gradient = alias[:1], saving(alias)
    alias.copy_(source)
    assert T.autograd.grad(first, source)[0].tolist() == [1, 0] and gradient() == [1, 1]


def test_a_large_update_keeps_no_mask():
    x = T.ones(LARGE)
    gradient = saving(x[1:])
    x.data.add_(T.arange(LARGE))
    assert x._storage.version.log.nbytes < 1000
    with pytest.raises(RuntimeError, match="add_ through"):
        gradient()


def test_backward_and_dropping_a_graph_end_the_need_to_log():
    program = """
import numtensor as T
from numtensor.core.tape import anything_saved
x = T.ones(1, requires_grad=True)
y = (x * x).exp()
y.backward(retain_graph=True)
assert anything_saved()
y.backward()
x * x
x.data.add_(1)
assert not anything_saved() and type(x._storage.version) is int
"""
    subprocess.run([sys.executable, "-c", program], check=True)  # other tests may have left graphs in this process


@pytest.mark.parametrize("was_written", [False, True])
def test_assigning_data_with_the_same_values_hides_no_write(was_written):
    x = T.ones(2)
    gradient = saving(x)
    if was_written:
        x.data[0] = 2
    x.data = x.data.clamp(-5, 5)
    if not was_written:
        assert gradient() == [1, 1]
        x.data[0] = 2
    with pytest.raises(RuntimeError, match=MODIFIED):
        gradient()


def test_an_ordinary_write_is_not_hidden_by_later_ones_through_data():
    x = T.ones(3)
    gradient = saving(x[:1])
    x.data[1] = 2
    x.mul_(2)
    x.data[2] = 2
    with pytest.raises(RuntimeError, match="operation: mul_"):
        gradient()


def test_a_reshaping_is_not_hidden_by_a_later_write_through_data():
    x = T.arange(6.0).view(3, 2)
    top = x[:2]
    gradient = saving(top)
    top.t_()
    x.data[2] = 0
    top.sum()  # brings the view up to date
    with pytest.raises(RuntimeError, match="operation: t_"):
        gradient()


def test_assigning_data_counts_if_it_is_other_memory():
    x = T.ones(2)
    gradient = saving(x)
    x.data = x.data.float()
    assert gradient() == [1, 1]
    x.data = T.zeros(2)
    x.data = x.data.float()
    with pytest.raises(RuntimeError, match=r"an assignment to \.data"):
        gradient()


def test_tensors_that_were_given_parts_of_one_buffer_are_independent():
    flat, first, second = T.ones(4), T.empty(2), T.empty(2)
    first.data, second.data = flat[:2], flat[2:]
    gradient = saving(first)
    second.add_(1)
    assert gradient() == [1, 1]
    flat.add_(1)
    with pytest.raises(RuntimeError, match=MODIFIED):
        gradient()


def test_an_alias_of_another_size_of_element_is_never_trusted():
    array = np.ones(4, np.float64)
    wide, narrow = T.from_numpy(array), T.from_numpy(array.view(np.float32))
    gradient = saving(wide[1:2])
    narrow.data[3] = 7
    wide.data[0] = 7
    with pytest.raises(RuntimeError, match=MODIFIED):
        gradient()


@pytest.mark.parametrize("harmless", [0, 10 * MOST_COMPARED])
def test_the_error_names_the_line_that_wrote(harmless):
    x = T.ones(1000)
    gradient = saving(x[:1])
    line = inspect.currentframe().f_lineno + 1
    x.data[:2].mul_(3)
    for index in range(harmless):
        x.data[1 + index] = 2
    with pytest.raises(
        RuntimeError, match=rf'operation: mul_ through \.data in ".*test_data_writes.py", line {line}\.'
    ):
        gradient()


@pytest.mark.parametrize("name", ["add_", "fill_", "copy_", "clamp_"])
def test_the_error_names_an_ordinary_write(name):
    x = T.ones(2)
    gradient = saving(x)
    getattr(x, name)(2.0)
    T.ones(2).mul_(2)
    with pytest.raises(RuntimeError, match=f"operation: {name}"):
        gradient()


@pytest.mark.parametrize("seed", range(6))
def test_random_writes_against_a_record_of_each_element(seed):
    rng = np.random.default_rng(seed)
    x, written_at, saved = T.ones(40, 30), np.full((40, 30), -1), []

    def region():
        starts = rng.integers((40, 30))
        return tuple(slice(start, start + rng.integers(1, 4), rng.integers(1, 3)) for start in starts.tolist())

    def check():
        for step, index, values, gradient in saved:
            if (written_at[index] >= step).any():
                with pytest.raises(RuntimeError, match=MODIFIED):
                    gradient()
            else:
                assert gradient() == values

    for step in range(120):
        index = region()
        saved.append((step, index, x[index].tolist(), saving(x[index])))
        index = region() if step % 3 else tuple(rng.integers((40, 30), size=(2, 2)).T.tolist())
        x.data[index] = step + 2.0
        written_at[index] = step
        if step in (3, 10, 90, 119):
            check()


@pytest.mark.parametrize("index", [lambda i: i % 1000, lambda i: [i % 1000]], ids=["ints", "lists"])
def test_many_writes_take_bounded_memory(index):
    x = T.ones(1001)
    gradient = saving(x[1000:])
    x.data[index(0)] = 0
    tracemalloc.start()
    try:
        for step in range(3000):
            x.data[index(step)] = 0
        blocks = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*data_writes.py")])
    finally:
        tracemalloc.stop()
    assert sum(block.size for block in blocks.traces) < 50_000
    assert gradient() == [1]


def test_an_update_and_a_clip_in_each_step_keep_one_mask():
    x = T.ones(100_000)
    gradient = saving(x[:1])
    for _ in range(20):
        x.data.add_(1).clamp_(max=50)
    log = x._storage.version.log
    assert log.nbytes + log.times.nbytes < 2 * len(x)
    with pytest.raises(RuntimeError, match="add_ through"):
        gradient()


def test_a_copy_of_data_is_an_ordinary_tensor():
    x = copy.deepcopy(T.ones(2).data)
    gradient = saving(x[:1])
    x[1] = 2
    with pytest.raises(RuntimeError, match="operation: setitem\\."):
        gradient()


def test_a_write_to_another_sample_of_a_vmap_counts():
    x, weight = T.ones(3, 2), T.ones(1, requires_grad=True)
    loss, pull_back = T.func.vjp(lambda weight: T.vmap(lambda row: row[:1] * weight)(x).sum(), weight)
    x.data[:, 1] = 5
    assert pull_back(T.ones(()))[0].tolist() == T.autograd.grad(loss, weight, retain_graph=True)[0].tolist() == [3]
    x.data[2, 0] = 5
    for backward in (lambda: pull_back(T.ones(())), loss.backward):
        with pytest.raises(RuntimeError, match=MODIFIED):
            backward()


class FillColumn(T.autograd.Function):
    @staticmethod
    def forward(ctx, table, values, column):
        ctx.column = column
        table.data[:, column] = values
        return table

    @staticmethod
    def backward(ctx, g):
        rest = g.clone()
        rest[:, ctx.column] = 0
        return rest, g[:, ctx.column], None


def test_the_stages_of_a_runge_kutta_step_have_derivatives_of_every_order():
    def filled(y, rate):
        stages = FillColumn.apply(y.new_zeros(2, 4), y, 0)
        for i in range(1, 4):
            stages = FillColumn.apply(stages, (stages[:, :i] @ rate[:i]).sin(), i)
        return stages

    y, rate = (T.linspace(0.2, 1, n, dtype=T.float64, requires_grad=True) for n in (2, 3))
    assert T.autograd.gradcheck(filled, (y, rate), order=2, check_forward_ad=True)


@pytest.mark.parametrize("write", [WRITES["int"], WRITES["index_fill_"]])
def test_a_graph_repeats_a_write_through_data(write):
    def product(weight):
        stages = T.ones(2)
        result = stages[:1] * weight
        write(stages, 1)
        return result

    weight = T.ones(1, requires_grad=True)
    assert T.autograd.grad(T.func.make_graph(product)(weight)(weight), weight)[0].item() == 1


def test_only_the_wanted_gradients_count():
    a, b = T.full((1,), 2.0, requires_grad=True), T.full((1,), 3.0, requires_grad=True)
    product = a * b
    b.data.zero_()
    assert T.autograd.grad(product, b, retain_graph=True)[0].item() == 2
    with pytest.raises(RuntimeError, match=MODIFIED):
        T.autograd.grad(product, a)


def test_an_optimisers_step_is_named_and_spares_the_rest_of_a_flat_vector():
    own, first, second = (T.nn.Parameter(T.ones(1)) for _ in range(3))
    T.nn.utils.vector_to_parameters(T.ones(2), [first, second])
    by_own, by_first, by_second = (saving(x) for x in (own, first, second))
    own.grad, first.grad = T.ones(1), T.ones(1)
    T.optim.SGD([own, first], lr=1.0).step()
    assert by_second() == [1]
    for gradient in (by_own, by_first):
        with pytest.raises(RuntimeError, match=r"operation: (an optimiser's )?step"):
            gradient()
