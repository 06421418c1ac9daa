"""Compiled calls agree with eager ones as containers, caches, NumPy's memory and the library itself change."""

import abc
import collections
import enum
import functools
import inspect
import io
import itertools
import sys
import time
import tracemalloc
import types
import typing

import numpy as np
import pytest

import numtensor as torch
import numtensor.nn.functional as F
from numtensor import nn
from tests.support.compilation.calling import strict

X = torch.tensor([1.0, 2.0])


def follows(f, *changes):
    """After each change, which must matter, a replay gives what eager code does."""
    compiled, results = strict(f), []
    for change in (lambda: None, *changes):
        change()
        results.append(f(X).tolist())
        assert [compiled(X).tolist() for _ in range(3)] == [results[-1]] * 3
        assert compiled._cases[0].variant is not None
    assert all(before != after for before, after in itertools.pairwise(results))


def sets(owner, key, value):
    return lambda: owner.__setitem__(key, value)


class TestNumpyMemory:
    @pytest.mark.parametrize("convert", [torch.tensor, torch.from_numpy])
    @pytest.mark.parametrize("is_outside", [False, True])
    def test_a_buffer_that_is_filled_again_between_ops(self, convert, is_outside):
        outside = np.zeros(2, np.float32)

        def f(x):
            buffer, total = outside if is_outside else np.zeros(2, np.float32), 0
            for k in range(3):
                buffer[:] = k
                total = total + convert(buffer) * x
            return total

        compiled = strict(f)
        assert [compiled(X).tolist() for _ in range(4)] == [[3, 6]] * 4

    def test_an_array_that_the_call_changes_through_a_tensor(self):
        array = np.zeros(1)
        f = torch.compile(lambda tensor: tensor.add_(1) * 0 + float(array[0]))
        assert [f(torch.tensor(array)).item() for _ in range(2)] == [0, 0]
        with pytest.warns(UserWarning, match="shares its memory"):
            assert [f(torch.from_numpy(array)).item() for _ in range(3)] == [1, 2, 3]

    def test_make_graph_refuses_a_buffer_that_is_filled_again(self):
        def f(x, prepare):
            buffer = np.ones(2, np.float32)
            y = x * torch.tensor(prepare(buffer))
            buffer += 1
            return y

        with pytest.raises(RuntimeError, match="changes a NumPy array"):
            torch.func.make_graph(lambda x: f(x, np.asarray))(X)
        assert torch.func.make_graph(lambda x: f(x, np.copy))(X)(X).tolist() == [1, 2]

    @pytest.mark.parametrize(
        "read",
        [
            lambda data: data.item(3, 1),
            lambda data: data.item(7),
            lambda data: data.flat[7],
            lambda data: data[min(3, 4), int(1.5)],
            lambda data: torch.from_numpy(data)[3, 1],
            lambda data: torch.as_tensor(data)[2:4].sum(),
            lambda data: torch.from_numpy(data)[3, 1].item(),
        ],
    )
    def test_a_part_of_a_huge_array(self, read):
        data = np.zeros((500_000, 2))
        follows(lambda x: x + read(data), sets(data, (3, 1), 5))
        tracemalloc.start()
        try:
            strict(lambda x: x + read(data))(X)
            assert tracemalloc.get_traced_memory()[1] < data.nbytes / 10
        finally:
            tracemalloc.stop()

    def test_the_columns_of_an_array(self):
        data = np.zeros((10_000, 2))
        follows(lambda x: x * sum(map(torch.sum, torch.from_numpy(data).unbind(1))), sets(data, (-1, 1), 1))

    def test_the_base_of_a_view(self):
        data = np.zeros(4)
        view = data[:1]
        follows(lambda x: x + view.base[3], sets(data, 3, 1))
        follows(lambda x: x + data[:1].base[2], sets(data, 2, 1))


class TestItems:
    def test_what_is_unpacked_and_never_read_may_change(self):
        @strict
        def f(batch):
            x, (scale, _), _ = batch
            return x * scale

        assert [f((X, [2, str(k)], io.StringIO())).tolist() for k in range(3)] == [[2, 4]] * 3
        assert len(f._cases) == 1
        assert f((X, [3, ""], None)).tolist() == [3, 6]

    @pytest.mark.parametrize(
        "read",
        [
            lambda table: sum(table[key][0] for key in table if key != "log"),
            lambda table: sum([value[0] for key, value in table.items() if key != "log"]),
            lambda table: sum(value[0] for value in table.values() if isinstance(value, list)),
        ],
    )
    def test_a_loop_over_a_table_that_holds_a_file(self, read):
        table = {"a": [1], "log": io.StringIO()}
        follows(lambda x: x * read(table), sets(table["a"], 0, 2), sets(table, "b", [3]))

    def test_targets_that_are_not_local_variables(self):
        rows = [([1], [2], [3])]

        def f(x):
            box = types.SimpleNamespace()
            for a, box.b, c in rows:
                x = x * a[0] * box.b[0] * c[0]
            for first, *rest in rows:
                x = x + first[0] + rest[0][0]
            return x

        follows(f, *(sets(each, 0, 7) for each in rows[0]), lambda: rows.append(rows[0]))

    def test_a_table_by_enum(self):
        kind = enum.Enum("Kind", ["SCALE", "LOG"])
        table = {kind.SCALE: 2, kind.LOG: io.StringIO()}
        follows(lambda x: x * table[kind.SCALE], sets(table, kind.SCALE, 3))

    @pytest.mark.parametrize(
        "rate",
        [
            lambda groups: next(value for group in groups for value in group.values() if type(value) is float),
            lambda groups: [*list(groups)[0].values()][1],  # noqa: RUF015
        ],
    )
    def test_a_rate_that_is_read_without_its_key(self, rate):
        weight = torch.zeros(1, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.25)
        groups = optimizer.param_groups

        @torch.compile
        def step():
            optimizer.zero_grad()
            weight.sum().backward()
            optimizer.step()
            return X * rate(groups)

        for groups[0]["lr"] in (0.25, 0.25, 0.25, 0.55):
            assert step().tolist() == pytest.approx((X * rate(groups)).tolist())


@pytest.mark.parametrize("limit", [None, 2])
def test_a_cached_function(limit):
    options = {"scale": 2.0}

    @functools.lru_cache(limit)
    def table(length):
        return torch.full((length,), options["scale"])

    def refill():
        options["scale"] = 5.0
        table.cache_clear()

    follows(lambda x: x * table(len(x)) * table(1), lambda: table(2).add_(1), refill)


class TestSettingUp:
    def test_a_cache_may_be_filled_by_what_is_not_pure(self):
        cached = functools.cache(lambda: time.time() * 0 + 2)
        f = strict(lambda x: x * cached())
        assert [f(X).tolist() for _ in range(3)] == [[2, 4]] * 3

    def test_only_one_call_in_a_row_may_be_impure(self):
        box = types.SimpleNamespace(last=None)
        f = strict(lambda x: setattr(box, "last", x + 1) or x * time.time())
        f(X)
        with pytest.raises(RuntimeError, match=r"uses time\.time"):
            f(X)

    def test_a_count_is_no_excuse(self):
        calls = []
        with pytest.raises(RuntimeError, match=r"uses time\.time"):
            strict(lambda x: calls.append(1) or x * time.time())(X)


class TestTheLibrary:
    @pytest.mark.parametrize(
        ("owner", "name"),
        [(nn.Linear, "forward"), (F, "linear"), (torch.Tensor, "tanh"), (torch.Tensor, "__mul__")],
    )
    def test_a_function_that_is_replaced(self, monkeypatch, owner, name):
        layer = nn.Sequential(nn.Linear(2, 2))

        def replace():
            monkeypatch.setattr(owner, name, lambda *_: X.neg())

        follows(lambda x: layer(x).detach().tanh() * 3, replace, monkeypatch.undo)

    def test_numpys_settings(self):
        f = strict(lambda x: x * len(str(np.ones(1) / 3)) + np.exp(-1000.0))
        assert f(X).tolist() == [12, 24]
        with np.printoptions(precision=2):
            assert f(X).tolist() == [6, 12]
        with np.errstate(under="raise"), pytest.raises(FloatingPointError):
            f(X)

    def test_the_text_of_a_layer(self):
        layer = nn.LeakyReLU(0.1)
        follows(lambda x: x * len(repr(layer)), lambda: setattr(layer, "negative_slope", 0.125))

    def test_the_state_of_a_scheduler(self):
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5)
        optimizer.step()
        follows(lambda x: x * scheduler.state_dict()["last_epoch"], scheduler.step)

    def test_where_a_tensor_comes_from(self):
        leaf, f = torch.ones(2, requires_grad=True), strict(lambda x: (x.grad_fn.name(), x._base is None))
        for x in (leaf.exp(), leaf.sin(), leaf.sin()[:]):
            assert f(x) == f(x) == f.func(x)


class TestQuestionsAboutObjects:
    def test_abstract_classes_and_protocols(self):
        class Abstract(abc.ABC):  # noqa: B024
            pass

        @typing.runtime_checkable
        class Runs(typing.Protocol):
            def run(self): ...

        thing = type("Thing", (), {})()
        follows(lambda x: x * isinstance(thing, Abstract), lambda: Abstract.register(type(thing)))
        follows(lambda x: x * isinstance(thing, Runs), lambda: setattr(thing, "run", abs))
        follows(lambda x: x * len(type(thing).__name__), lambda: setattr(type(thing), "__name__", "T"))

    def test_a_signature(self):
        def scaled(scale=2):
            pass

        follows(
            lambda x: x * inspect.signature(scaled).parameters["scale"].default,
            lambda: setattr(scaled, "__defaults__", (3,)),
        )

    def test_the_limit_of_a_deque(self):
        held = [collections.deque(maxlen=2)]
        follows(lambda x: x * held[0].maxlen, sets(held, 0, collections.deque(maxlen=3)))

    def test_the_constants_of_python(self):
        follows(lambda x: x * sys.float_info.epsilon * (sys.version_info >= (3, 11)))
