"""A compiled function gives the eager answer or a clear error, never a stale one."""

import collections
import copy
import functools
import pickle
import random
import sys
import threading
import types
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numtensor as torch
from numtensor import func, nn
from numtensor.base import pytree
from numtensor.compilation import compiled as compiler

X = torch.tensor([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])
SCALE = 2.0
SETTINGS = {"shifts": [1.0, 2.0]}


@pytest.fixture
def traces(monkeypatch):
    """Grows by one with each trace."""
    made, trace = [], compiler.Compiled._trace
    monkeypatch.setattr(compiler.Compiled, "_trace", lambda *args: made.append(1) or trace(*args))
    return made


def close(got, want):
    assert pytree.describe(got) == pytree.describe(want)
    for a, b in zip(pytree.leaves(got), pytree.leaves(want)):
        if isinstance(b, torch.Tensor):
            assert (a.shape, a.dtype, a.requires_grad) == (b.shape, b.dtype, b.requires_grad)
            assert_allclose(a.numpy(force=True), b.numpy(force=True), rtol=1e-5, atol=1e-6)
        else:
            assert a == b


def strict(f):
    return torch.compile(f, fullgraph=True)


def agrees(compiled, *args, **kwargs):
    for _ in range(2):
        close(compiled(*args, **kwargs), compiled.func(*args, **kwargs))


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
        assert (len(f._cases), len(caught)) == (compiler.MAX_VARIANTS, 1)


def model_and_optimizer(kind):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.25), nn.Linear(4, 1)).double()
    return model, kind(model.parameters(), lr=0.05)


def penalised_step(model, optimizer, x):
    optimizer.zero_grad()
    y = model(x.requires_grad_())
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    loss = y.square().mean() + slope.square().mean()
    loss.backward()
    optimizer.step()
    return loss


class TestState:
    @pytest.mark.parametrize("kind", [functools.partial(torch.optim.SGD, momentum=0.9), torch.optim.AdamW])
    def test_training_follows_the_eager_curve(self, kind, traces):
        runs = []
        for step in (penalised_step, strict(penalised_step)):
            model, optimizer = model_and_optimizer(kind)
            model[0].bias.requires_grad_(False)  # batch norm cancels it, and Adam would magnify the rounding
            scheduler, losses = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8), []
            for index in range(12):
                losses.append(step(model, optimizer, x := torch.randn(8, 3, dtype=torch.float64)))
                scheduler.step()
                if index == 3:
                    saved = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
                if index == 7:
                    model.load_state_dict(saved[0])
                    optimizer.load_state_dict(saved[1])
            grads = [p.grad for p in model.parameters()]
            runs.append([losses, model.state_dict(), optimizer.state_dict()["state"], grads, x, x.grad, torch.rand(1)])
        close(*runs)
        assert len(traces) == 2  # the first makes the optimiser's state
        with pytest.raises(RuntimeError, match="second time"):
            losses[-1].backward()

    def test_train_eval_and_replaced_parameters(self):
        runs = []
        for wrap in (lambda model: model, strict):
            plain, _ = model_and_optimizer(torch.optim.SGD)
            model, outputs = wrap(plain), []
            for change in [
                model.train, model.eval, model.train, plain.eval,
                lambda plain=plain: setattr(plain[0], "weight", nn.Parameter(torch.ones(4, 3).double())),
                lambda plain=plain: setattr(plain[4].bias, "data", torch.ones(1).double()),
                lambda plain=plain: plain.__setitem__(2, nn.ReLU()),
                lambda plain=plain: plain[0].register_forward_hook(lambda module, args, y: y * 2),
            ]:  # fmt: skip
                change()
                for _ in range(2):
                    outputs.append(model(X.double()))
                    outputs[-1].square().sum().backward()
            runs.append([outputs, model.state_dict(), [p.grad for p in plain.parameters()]])
        close(*runs)

    def test_grad_accumulates_and_is_reset(self):
        w = torch.ones(3, requires_grad=True)
        f = strict(lambda x: (w * x).sum().backward())
        for reset in (lambda: setattr(w, "grad", None), lambda: w.grad.zero_()) * 2:
            reset()
            f(X)
            first = w.grad
            f(X)
            f(X)
            assert (w.grad is first, w.grad.tolist()) == (True, (3 * X.sum(0)).tolist())

    def test_data_can_be_assigned(self):
        w = torch.ones(3, requires_grad=True)

        @strict
        def f(x):
            w.data = w.data + x
            return w.detach() * 2

        assert [f(torch.ones(3))[0].item() for _ in range(3)] == [4, 6, 8]

    def test_data_can_be_swapped(self):
        a, b = torch.zeros(1), torch.ones(1)

        @strict
        def swap():
            a.data, b.data = b.data, a.data

        assert [swap() or (a.item(), b.item()) for _ in range(3)] == [(1, 0), (0, 1), (1, 0)]

    def test_one_step_serves_many_optimisers(self, traces):
        @strict
        def step(w, optimizer):
            optimizer.zero_grad()
            w.square().sum().backward()
            optimizer.step()

        members = [(w := nn.Parameter(X.clone()), torch.optim.SGD([w], 0.25, momentum=0.5)) for _ in range(5)]
        for member in members * 3:
            step(*member)
        close([w.detach() for w, _ in members], [-0.25 * X] * 5)
        assert len(traces) == 6

    @pytest.mark.parametrize("kind", [functools.partial(torch.optim.SGD, momentum=0.9), torch.optim.Adam])
    def test_a_scheduler_may_move_the_momentum(self, kind, traces):
        def step(w, optimizer):
            optimizer.zero_grad()
            w.square().sum().backward()
            optimizer.step()

        runs = []
        for f in (step, strict(step)):
            optimizer = kind([w := nn.Parameter(X.clone())], lr=0.1)
            scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=12)
            for _ in range(10):
                f(w, optimizer), scheduler.step()
            runs.append(w)
        close(*runs)
        assert len(traces) == 3

    def test_an_lbfgs_closure_is_traced_once(self, traces):
        optimizer = torch.optim.LBFGS([w := nn.Parameter(X.clone())], max_iter=3)

        @strict
        def closure():
            optimizer.zero_grad()
            (loss := (w * w * w * w).sum()).backward()
            return loss

        assert optimizer.step(closure) > optimizer.step(closure)
        assert len(traces) == 1

    def test_draws_are_those_of_eager_code(self):
        own = torch.Generator()

        def f(x):
            torch.rand(5)
            noise = torch.vmap(lambda row: torch.randn(3), randomness="same", chunk_size=1)(x)
            return x + noise, torch.randint(9, (4,), generator=own), torch.rand(2) - torch.rand(2)

        runs = []
        for g in (f, strict(f)):
            torch.manual_seed(1), own.manual_seed(2)
            runs.append([g(X) for _ in range(3)])
        close(*runs)

    def test_results_are_the_callers_own(self):
        def f(x):
            y = x * 2
            return y, y[0], x * 2, torch.zeros(2), x, x[1], x.clone()

        compiled, x = strict(f), X.clone()
        earlier = [compiled(x) for _ in range(3)]
        y, row, again, zeros, same, view, clone = earlier.pop()
        for each in (y, zeros, view):
            each.fill_(7)
        assert (row[0].item(), same is x, x[1, 0].item()) == (7, True, 7)
        close([again, clone, earlier[1][:4], compiled(X)], [2 * X, X, f(X)[:4], f(X)])

    def test_a_write_is_noticed_by_an_outer_graph(self):
        f, w = strict(lambda x: x.add_(1)), torch.ones(3, requires_grad=True)
        f(torch.ones(3))
        y = (w * (x := torch.ones(3))).sum()
        f(x)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            y.backward()

    def test_errors_come_before_later_writes(self):
        total = torch.zeros(3)

        @strict
        def f(index):
            doubled = total * 2
            X[index]
            total.copy_(doubled + 1)

        f(torch.tensor([0])), f(torch.tensor([1]))
        with pytest.raises(IndexError, match="index 5 is out of bounds"):
            f(torch.tensor([5]))
        assert total.tolist() == [3, 3, 3]

    def test_threads(self):
        f, wrong = strict(lambda x: (x @ x).tanh().sum(0) * 2), []

        def work(k):
            x = torch.full((128, 128), k / 128)
            wrong.extend(k for _ in range(100) if not f(x).allclose(f.func(x)))

        threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        assert not wrong


class TestComposition:
    @staticmethod
    def f(x, w):
        y = (x * w).tanh()
        return y.sum(0) * w, (y * y).mean()

    def test_derivatives_from_outside(self, traces):
        x, w = X.double().requires_grad_(), X[0].double().requires_grad_()
        options = {"order": 3, "check_batched_grad": True, "check_forward_ad": True}
        assert torch.autograd.gradcheck(strict(self.f), (x, w), **options)
        grads = []
        for f in (self.f, *[strict(self.f)] * 3):
            a, b = f(x * w, w)
            grads.append(torch.autograd.grad(a.sum() + b, (x, w)))
        close(grads[1:], grads[:1] * 3)
        assert len(traces) == 2

    def test_double_backward_repeats_draws_and_not_writes(self):
        runs = []
        for wrap in (lambda f: f, strict):
            torch.manual_seed(0)
            count, x = torch.zeros(()), X.clone().requires_grad_()
            f = wrap(lambda x, count=count: (x * torch.rand(3) * count.add_(1).clone()) ** 3)
            slopes = [torch.autograd.grad(y.sum(), x, create_graph=True)[0] for y in [f(x), f(x), f(x)]]
            runs.append([torch.autograd.grad(sum(slopes).sum(), x), count, torch.rand(1)])
        close(*runs)

    def test_transforms_inside_and_outside(self):
        def loss(w, row):
            return self.f(row, w)[1]

        want = torch.vmap(func.grad(loss), (None, 0))(X[0], X)
        close(torch.vmap(func.grad(strict(loss)), (None, 0))(X[0], X), want)
        inside = strict(torch.vmap(func.grad(strict(loss)), (None, 0)))
        close([inside(X[0], X), inside(X[0], X)], [want, want])

    @pytest.mark.parametrize("written", [0, 1])
    def test_results_that_are_views_of_each_other(self, written):
        def f(x):
            y = x * 2
            return y.T, y[0]

        grads = []
        for g in (f, *[strict(f)] * 2):
            results = g(x := X.clone().requires_grad_())
            results[written].mul_(3)
            grads.append(torch.autograd.grad(results[1 - written].sum(), x))
        close(grads[1:], grads[:1] * 2)

    @pytest.mark.parametrize(
        "ask",
        [
            lambda x, features, loss: torch.autograd.grad(loss, features),
            lambda x, features, loss: torch.autograd.grad(loss, x, no_grad_vars=features, allow_unused=True),
            lambda x, features, loss: loss.backward(inputs=features),
            lambda x, features, loss: features.retain_grad() or loss.backward(),
            lambda x, features, loss: features.register_hook(torch.neg) and loss.backward(),
        ],
    )
    def test_a_result_is_not_asked_for_a_gradient_that_passes_through_it_inside(self, ask):
        f, x = strict(lambda x: (y := x * 2, y.square().sum())), X.clone().requires_grad_()
        f(x)
        features, loss = f(x)
        ask(x, features, features.sum())
        features, loss = f(x)
        with pytest.raises(RuntimeError, match="passes through it inside"):
            ask(x, features, loss + features.sum())

    def test_a_clone_still_protects_what_backward_needs(self):
        f, grads = strict(lambda w, x: (w * x.clone()).exp().clone()), []
        for g in (f.func, f, f):
            y = g(w := X.clone().requires_grad_(), x := X.clone())
            x.zero_(), y.add_(1)
            grads.append(torch.autograd.grad(y.sum(), w))
        close(grads[1:], grads[:1] * 2)

    def test_related_inputs_keep_their_history(self):
        def slope(a, b):
            return torch.autograd.grad((a * b).sum(), a, retain_graph=True)[0]

        f, a, other = torch.compile(slope), X.clone().requires_grad_(), X.clone().requires_grad_()
        agrees(f, a, other * 2)
        with pytest.warns(UserWarning, match="graph from outside"):
            agrees(f, a, a * 2)

    def test_a_compiled_module_copies_and_pickles(self):
        model = strict(nn.Linear(3, 2))
        for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert isinstance(other, nn.Linear) and other.weight is not model.weight
            close([other(X), other(X)], [model(X), model(X)])

    def test_explain_shows_fewer_kernels_than_ops(self):
        f = strict(lambda x: (x.sin(), ((x * 2).exp() + (x * 2).exp() * torch.ones(3)).sum())[1])
        agrees(f, torch.ones(20, 3))
        traced, kernels = f.explain().split("# inputs")
        assert "sin(" in traced and "# 1 kernels" in kernels and kernels.count("exp(") == 1


class Counter:
    calls = 0

    def __call__(self, x):
        self.calls += 1
        return x * self.calls


def branches(x):
    return x if x.sum() > 0 else -x


def catches(x):
    try:
        return torch.linalg.cholesky(-x[:1, :1])
    except torch.linalg.LinAlgError:
        return x[:1, :1] * 0


def draws_from(source):
    return lambda x: x * next(source)


FALLBACKS = {
    "value": (lambda: branches, r"(?s)reads the value.*test_compile.py.*x.sum\(\) > 0"),
    "mask": (lambda: lambda x: x[x > 0], "reads the value"),
    "caught": (lambda: catches, "catches an error"),
    "counter": (Counter, "each call changes function.calls"),
    "iterator": (lambda: draws_from(iter(range(99))), "uses source, a range_iterator"),
    "numpy": (lambda: np.random.seed(0) or (lambda x: x * np.random.rand()), r"uses np\.random\.rand,"),
    "python": (lambda: random.seed(0) or (lambda x: x * random.random()), r"uses random\.random\S+, a Random"),
    "seed": (lambda: lambda x: x + torch.rand(3, generator=torch.manual_seed(1)), "seeds a generator"),
}


@pytest.mark.parametrize(("make", "message"), FALLBACKS.values(), ids=FALLBACKS)
def test_what_cannot_be_replayed_runs_eagerly_with_one_warning(make, message):
    inputs = [X, -X] * 4
    want = list(map(make(), inputs))
    with pytest.warns(UserWarning, match=message) as caught:
        close(list(map(torch.compile(make()), inputs)), want)
    assert len(caught) == 1
    with pytest.raises(RuntimeError, match=message), warnings.catch_warnings(action="error"):
        list(map(strict(make()), inputs))


def test_a_change_of_the_grad_mode_is_not_lost():
    f = torch.compile(lambda: torch.set_grad_enabled(False) and None)
    with pytest.warns(UserWarning, match="leaves the grad mode"):
        for _ in range(2):
            with torch.enable_grad():
                f()
                assert not torch.is_grad_enabled()


@pytest.mark.parametrize("shape", [(7,), (3, 5, 2), (70, 1031), (2, 3, 130, 257)])
@pytest.mark.parametrize("transposed", [False, True])
def test_fused_kernels_on_any_layout(shape, transposed):
    def f(x, row, column, out):
        y = (x * row + column).abs()
        out[..., ::2] = y * 2
        return y > 1, y.sum(), y.mean(0), (y * x).sum(-1)

    def draw(*shape):
        return torch.randint(-4, 5, shape).float()  # whole numbers, whose sum is the same in any order

    torch.manual_seed(0)
    x = draw(*shape[::-1]).T if transposed else draw(*shape)
    args, compiled, runs = (x, draw(shape[-1]), draw(*shape[:-1], 1)), strict(f), []
    for g in (f, compiled, compiled):
        out = torch.zeros(*shape[:-1], 2 * shape[-1])
        runs.append((g(*args, out), out))
    close(runs[2], runs[0])


def test_fused_sines_have_the_bits_of_eager_code():
    def f(x):
        x.copy_((x * 3).sin() * (x + 1).cos())

    compiled, got = strict(f), torch.linspace(-50, 50, 5000)
    compiled(got)
    got[[7, 4000]] = torch.tensor([1e30, 3e9])  # these take another loop
    want = got.clone()
    compiled(got), f(want)
    assert torch.equal(got, want) and "# 1 kernels" in compiled.explain()
