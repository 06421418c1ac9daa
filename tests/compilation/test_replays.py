"""The memory that a compiled function takes, the views that it returns, and the check of its replays."""

import pytest

import numtensor as torch
from numtensor import nn
from numtensor.compilation import folding
from numtensor.compilation.variant import Variant
from numtensor.core.observers import Observer, observing
from tests.support.compilation.calling import strict


class TestMemory:
    @staticmethod
    def addresses_used(start, steps=40):
        """How many distinct addresses a loop used. The pool gives out a freed block again, and a held one never."""
        addresses = set()

        class Spy(Observer):
            def ran(self, plan, args, out):
                addresses.add(out._address)

        def rollout(u):
            u = start(u)
            for _ in range(steps):
                u = (u * 0.5).tanh()
            return u

        compiled, u = strict(rollout), torch.ones(128, 128)
        with observing(Spy()):
            compiled._trace((True, torch.float32), (u,), {})
        return len(addresses), compiled(u), rollout(u)

    @pytest.mark.parametrize("start", [torch.clone, torch.ones_like], ids=["input", "constant"])
    def test_the_first_call_frees_temporaries(self, start):
        count, got, want = self.addresses_used(start)
        assert count < 10 and torch.equal(got, want)

    def test_the_memory_of_a_freed_temporary_is_not_taken_for_it(self):
        def f(x):
            for k in range(30):
                x = x + torch.full((128, 128), float(k)).exp().log().round()
            return x

        compiled = strict(f)
        assert [compiled(torch.full((128, 128), k))[0, 0].item() for k in (0.0, 1.0)] == [435, 436]

    def test_constants_beyond_a_bound_are_computed_on_each_call(self, monkeypatch):
        def f(x):
            for k in range(6):
                x = x + (torch.arange(1024.0) * k).flip(0)
            return x

        monkeypatch.setattr(folding, "MAX_CONSTANT_BYTES", 2 * 4096)
        compiled, x = strict(f), torch.ones(1024)
        compiled(x)
        assert torch.equal(compiled(-x), f(-x))
        assert sum(buffer.layout.nbytes for buffer in compiled._cases[0].variant.forward.constants) == 2 * 4096


@pytest.mark.parametrize(("length", "selects"), [(0, False), (2, True), (4, False)])
def test_a_constant_mask_that_is_alike_throughout_costs_nothing(length, selects):
    def f(x):
        return torch.where(torch.arange(4) < length, x, -x).cumsum(0)

    compiled, x = strict(f), torch.arange(4.0)
    compiled(x + 1)
    assert torch.equal(compiled(x), f(x))
    assert ("where" in compiled.explain().split("# inputs")[1]) == selects


class TestViews:
    @pytest.mark.parametrize("written", [lambda base: base, lambda base: base[:2]], ids=["base", "other view"])
    def test_a_view_that_it_made_a_leaf_is_protected(self, written):
        f = strict(lambda x: (written(base := x * 1), base[:1].requires_grad_()))
        for _ in range(2):
            target, leaf = f(torch.ones(3))
            with pytest.raises(RuntimeError, match="a view of the target is a leaf"):
                target.mul_(torch.tensor(3.0, requires_grad=True))
            assert leaf.is_leaf and leaf.requires_grad

    def test_a_view_of_an_input_that_it_made_a_leaf_is_protected(self):
        f = strict(lambda x: x[:1].requires_grad_())
        for _ in range(2):
            leaf = f(x := torch.ones(3))
            with pytest.raises(RuntimeError, match="a view of the target is a leaf"):
                x.mul_(torch.tensor(3.0, requires_grad=True))
            assert leaf.is_leaf

    @pytest.mark.parametrize("written", [0, 1])
    def test_a_later_write_gives_a_base_and_its_view_a_history(self, written):
        f = strict(lambda x: (base := x * 2, base[:1]))
        for _ in range(2):
            results, w = f(torch.ones(3)), torch.tensor(3.0, requires_grad=True)
            results[written].mul_(w)
            assert torch.autograd.grad(results[1 - written].sum(), w)[0].item() == 2


class TestCheck:
    @pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam])
    def test_effects_happen_once(self, kind):
        def step(model, optimizer, x):
            optimizer.zero_grad()
            (loss := model(x).square().mean()).backward()
            optimizer.step()
            return loss.detach()

        runs = []
        for f in (step, compiled := strict(step, check=True)):
            torch.manual_seed(0)
            model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.25), nn.Linear(4, 1))
            model[0].bias.requires_grad_(False)  # batch norm cancels it, and Adam would magnify the rounding
            optimizer = kind(model.parameters(), lr=0.05)
            losses = [f(model, optimizer, torch.randn(32, 3)) for _ in range(5)]
            runs.append([losses, model.state_dict(), torch.rand(1)])
        torch.testing.assert_close(*runs)
        assert compiled._cases[0].variant is not None

    def test_inputs_that_overlap(self):
        f, x = strict(lambda a, b: a.add_(1) * b, check=True), torch.zeros(4)
        assert [f(x[1:], x[:3]).tolist() for _ in range(2)] == [[0, 1, 1], [0, 4, 4]]

    @pytest.mark.parametrize(
        ("f", "message"),
        [
            (lambda x: x.sigmoid(), r"result has 0\.5 at \[0\], not 0\.73"),
            (lambda x: x.copy_(x.sigmoid()).ndim, r"input x0 has 0\.5 at \[0\], not 0\.73"),
        ],
    )
    def test_a_stale_replay_is_found(self, f, message, monkeypatch):
        monkeypatch.setenv("NUMTENSOR_CHECK_COMPILED", "1")
        compiled, replay = strict(f), Variant.__call__
        compiled(torch.ones(2))
        monkeypatch.setattr(Variant, "__call__", lambda self, tensors, numbers: replay(self, stale(tensors), numbers))

        def stale(tensors):
            tensors[0]._storage, tensors[0]._address = (zeros := torch.zeros(2))._storage, zeros._address
            return tensors

        with pytest.raises(RuntimeError, match=f"differs from eager code: {message}"):
            compiled(torch.ones(2))

    def test_an_error_is_that_of_eager_code(self):
        f = strict(lambda x, index: x[index], check=True)
        f(torch.ones(2), torch.tensor([0]))
        with pytest.raises(IndexError, match="out of bounds"):
            f(torch.ones(2), torch.tensor([5]))
