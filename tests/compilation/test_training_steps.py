"""A compiled step leaves parameters, gradients, buffers and generators as the eager one does."""

import copy
import functools
import threading

import pytest

import numtensor as torch
from numtensor import nn
from tests.support.compilation.calling import X, close, replays, strict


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

    @pytest.mark.parametrize("overwritten", [0, 1], ids=["input", "result"])
    def test_sigmoid_needs_only_its_input_or_its_result(self, overwritten):
        def f(x):
            pair = (doubled := x * 2), doubled.sigmoid()
            pair[overwritten].add_(1)
            return pair[0] * pair[1]

        x = X.clone().requires_grad_()
        close(torch.autograd.grad(replays(strict(f), x).sum(), x), torch.autograd.grad(f(x).sum(), x))

    @pytest.mark.parametrize(
        ("spoil", "message"),
        [(lambda y, x: y.add_(1), "modified by an inplace"), (lambda y, x: torch.autograd.grad(y, x), "second time")],
        ids=["overwritten", "freed"],
    )
    def test_no_backward_pass_skips_a_result_whose_history_is_lost(self, spoil, message):
        def f(x, other):
            y = x.sum().exp()
            spoil(y, x)
            return y, other.detach() * 2

        x, other = X.clone().requires_grad_(), X.clone().requires_grad_()
        loss = replays(strict(f), x, other)[0] + (x + other).sum()
        assert torch.autograd.grad(loss, other, retain_graph=True)[0].equal(torch.ones(2, 3))
        with pytest.raises(RuntimeError, match=message):
            torch.autograd.grad(loss, x)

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
