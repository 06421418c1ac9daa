"""When something that a compiled function read has changed, it traces again and gives no stale answer."""

import collections
import functools
import sys
import types

import numpy as np
import pytest

import numtensor as torch
from numtensor import nn
from numtensor.compilation import compiled as compiler
from tests.support.compilation.calling import X, agrees, close, strict

SCALE = 2.0
SETTINGS = {"shifts": [1.0, 2.0]}


class TestGuards:
    def test_shapes_dtypes_strides_and_python_arguments(self, traces):
        f = strict(lambda x, n=1, *, how="sum": {"y": getattr(1 / (x * n), how)(0), "size": x.shape[0]})
        cases = [(X,), (X.T,), (X.double(),), (X[:1],), (X.long(), 1), (X.long(), 1.0), (X, 0.0), (X, -0.0)]
        for args in cases * 2:
            agrees(f, *args)
        agrees(f, X + 1, how="mean")
        assert len(traces) == len(cases) + 1

    def test_grad_mode_default_dtype_and_requires_grad(self):
        f = strict(lambda x: (x * 2, torch.ones(1)))
        for x in (X, X.clone().requires_grad_()):
            agrees(f, x)
            with torch.no_grad():
                agrees(f, x)
        torch.set_default_dtype(torch.float64)
        try:
            agrees(f, X)
        finally:
            torch.set_default_dtype(torch.float32)

    def test_aliasing_among_arguments(self):
        def f(a, b):
            a.mul_(2)
            b[1:] += a[:-1]
            return a + b

        compiled = strict(f)
        for cut in [
            lambda x: (x[:4], x[4:].clone()),
            lambda x: (x[:4],) * 2,
            *(lambda x, k=k: (x[:4], x[k : k + 4]) for k in range(5)),
        ] * 2:
            got, want = torch.arange(8.0), torch.arange(8.0)
            close((compiled(*cut(got)), got), (f(*cut(want)), want))

    def test_globals_closures_attributes_and_arrays(self, monkeypatch):
        class Config:
            power = 2

            def __init__(self):
                self.table, self.weight = np.ones(3, np.float32), torch.ones(3)

            def apply(self, x):
                return x**self.power * torch.tensor(self.table) * self.weight + SETTINGS["shifts"][1]

        config, offset, module = Config(), 1.0, types.ModuleType("options")
        module.sign = 1
        f = strict(lambda x: config.apply(x) * SCALE * module.sign + offset)
        for change in [
            lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),
            lambda: monkeypatch.setitem(SETTINGS, "shifts", [1.0, 5.0]),
            lambda: setattr(Config, "power", 3),
            lambda: setattr(config, "power", 4),
            lambda: config.table.fill(2),
            lambda: config.weight.mul_(3),
            lambda: setattr(config, "weight", torch.full((3,), 7.0)),
            lambda: setattr(module, "sign", -1),
            lambda: setattr(Config, "apply", lambda self, x: x),
        ]:
            agrees(f, X)
            change()
        offset = 9.0
        agrees(f, X)

    def test_state_by_odd_routes(self, monkeypatch):
        class Base:
            power = 2

        class Derived(Base):
            def __getitem__(self, index):
                return index * gain

        def f(x):
            from options import sign

            class Local:
                scale = SCALE

            x = x**derived.power * derived[2] * sign * Local.scale * getattr(weight, "factor", 1)
            return x * table["a"] * proxy["a"] * raw[0] * sum(value for _, value in items) * len(members)

        derived, gain, options, weight = Derived(), 1.0, types.ModuleType("options"), torch.ones(1)
        table, behind, other, raw, members = collections.UserDict(a=1), {"a": 1}, {"a": 1}, bytearray([1]), {1}
        proxy, items, options.sign, compiled = types.MappingProxyType(behind), other.items(), 1, strict(f)
        monkeypatch.setitem(sys.modules, "options", options)
        for change in [
            lambda: setattr(Derived, "power", 3),
            lambda: setattr(options, "sign", -1),
            lambda: setattr(weight, "factor", 2),
            lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),
            *(functools.partial(each.update, a=2) for each in (table, behind, other)),
            lambda: raw.insert(0, 2),
            lambda: members.add(2),
        ]:
            agrees(compiled, X)
            change()
        agrees(compiled, X)
        for made in (table, derived):  # with no getattr in sight
            compiled, key = strict(lambda x, made, key: x * made[key]), "a" if made is table else 2
            agrees(compiled, X, made, key)
            table["a"], gain = 5, gain + 1
            agrees(compiled, X, made, key)

    def test_a_users_module_with_a_name_like_ours(self):
        space = {"__name__": "numtensor_trials"}
        f = strict(eval("lambda x: x * scale", space))
        for space["scale"] in (2, 3):
            agrees(f, X)

    def test_objects_that_become_one(self):
        first, second = nn.Tanh(), nn.Tanh()
        f = strict(lambda layer, x: layer(x) * (2 if layer is first else 3) * (4 if x is X else 5))
        for args in [(second, X + 1), (first, X + 1), (second, X)]:
            agrees(f, *args)

    @pytest.mark.parametrize("make", [lambda: type("Log", (), {}), lambda: lambda: 0, lambda: torch.ones(1)])
    def test_an_attribute_that_the_first_call_makes(self, make):
        def f(x):
            owner.last = x * 2

        owner, compiled = make(), torch.compile(f)
        for x in (X, -X):
            compiled(x)
            close(owner.last, x * 2)

    def test_a_cell_that_the_first_call_fills(self):
        @torch.compile
        def f(x):
            nonlocal last
            last = x * 2

        last: torch.Tensor
        f(X), f(-X)
        close(last, -2 * X)

    def test_an_eager_case_that_keeps_changing_is_not_traced_for_ever(self, traces):
        f = torch.compile(lambda x, n: x.sum().item() * n)
        with pytest.warns(UserWarning, match="reads the value"):
            assert [f(X, n) for n in range(50)] == [2.5 * n for n in range(50)]
        assert len(traces) == compiler.MAX_IDLE_TRACES

    def test_what_it_does_not_name_may_change(self, traces):
        class Trainer:
            def __init__(self):
                self.log, self.weight = [], torch.ones(3)

            @strict
            def loss(self, x):
                return (x * self.weight).sum()

        trainer = Trainer()
        for k in range(4):
            trainer.weight = torch.full((3,), float(k))
            trainer.log.append(trainer.loss(X).item())
        assert (trainer.log, len(traces)) == ([0, 2.5, 5, 7.5], 1)

    def test_variants_are_bounded(self):
        f = torch.compile(lambda x, n: x * n)
        with pytest.warns(UserWarning, match=r"args\[1\] keeps changing") as caught:
            for n in range(2, 60):
                close(f(X, n), X * n)
        assert (len(f._cases), len(caught)) == (compiler.MAX_CASES, 1)
