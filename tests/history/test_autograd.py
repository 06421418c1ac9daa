"""The engine and the ways into it."""

import gc
import weakref

import pytest

import numtensor as torch
from numtensor.autograd import grad


def leaf(*values):
    return torch.tensor(values or (0.5, -1.0, 2.0), dtype=torch.float64, requires_grad=True)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


class TestBackward:
    def test_accumulates_into_a_dense_gradient_of_its_own(self):
        a, b, seed = leaf(), leaf(), torch.ones(3, dtype=torch.float64)
        (a + b).backward(seed)
        first = a.grad
        (a + b).sum().backward()
        a.grad[0] = 7
        assert (a.grad is first, a.grad.tolist(), b.grad.tolist(), seed.tolist()) == (True, [7, 2, 2], [2] * 3, [1] * 3)

    def test_inputs_limit_who_gets_a_gradient(self):
        a, b = leaf(), leaf()
        middle = a * 2
        torch.autograd.backward([(middle * b).sum(), b.sum()], inputs=[middle, b])
        assert (a.grad, middle.grad.tolist(), b.grad.tolist()) == (None, [0.5, -1, 2], [2, -1, 5])

    def test_second_pass_needs_retain_graph(self):
        x = leaf()
        y = (x * x).sum()
        y.backward(retain_graph=True)
        y.backward()
        with pytest.raises(RuntimeError, match="retain_graph=True"):
            y.backward()
        assert x.grad.tolist() == [2, -4, 8]

    def test_saved_tensors_are_freed_as_it_passes_them(self, no_collector):
        x = leaf()
        early = x * 2
        late = early.sin()
        y, alive, seen = (late * late).sum(), weakref.ref(late), []
        early.register_hook(lambda g: seen.append(alive()))
        del late
        assert alive() is not None
        y.backward()
        assert seen == [None]

    def test_graphs_have_no_cycles(self, no_collector):
        x = leaf()
        y = x.exp().tanh()
        (g,) = grad(y.sum(), x, create_graph=True)
        nodes = [weakref.ref(each.grad_fn) for each in (y, g)]
        del y, g
        assert [node() for node in nodes] == [None, None]

    def test_deep_graph_runs_and_is_freed(self):
        y = x = leaf(1.0)
        for _ in range(100_000):
            y = y + x
        y.backward()
        del y
        assert x.grad.item() == 100_001

    def test_an_error_changes_no_gradient(self):
        a, b = leaf(), leaf()
        early = a * 2
        early.register_hook(lambda g: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            (early + b).sum().backward()
        assert (a.grad, b.grad, torch.is_grad_enabled()) == (None, None, True)

    def test_gradient_has_the_dtype_of_its_leaf(self):
        x = torch.ones(2, requires_grad=True)
        (x * leaf(2.0, 3.0)).sum().backward()
        assert (x.grad.dtype, x.grad.tolist()) == (torch.float32, [2, 3])

    @pytest.mark.parametrize(
        ("call", "message"),
        [
            (lambda x: (x * 2).backward(), "only for scalar outputs"),
            (lambda x: (x * 2).backward(torch.ones(2)), r"shape \[3\] and its gradient \[2\]"),
            (lambda x: x.detach().sum().backward(), "does not require grad"),
            (lambda x: grad(x.sum(), x.detach()), "input 0 does not require grad"),
            (lambda x: grad(x.sum(), [x, leaf()]), "input 1 appears to not have been used"),
            (lambda x: x.long().requires_grad_(), "only float tensors"),
            (lambda x: (x * 2).requires_grad_(False), "only a leaf"),
            (lambda x: setattr(x, "grad", torch.ones(3)), "cannot take"),
            (lambda x: x.numpy(), r"detach\(\)"),
        ],
    )
    def test_bad_input(self, call, message):
        with pytest.raises(RuntimeError, match=message):
            call(leaf())


class TestGrad:
    def test_unused_inputs(self):
        x, unused = leaf(), leaf(1.0)
        assert grad(x.sum(), [x, unused], allow_unused=True)[1] is None
        assert grad(x.sum(), [x, unused], materialize_grads=True)[1].tolist() == [0]

    def test_intermediate_inputs_and_differentiable_grad_outputs(self):
        x, seed = leaf(), leaf(1.0, 2.0, 3.0)
        middle = x * 3
        by_middle, by_x = grad(middle * middle, [middle, x], seed, create_graph=True)
        assert (by_middle.tolist(), by_x.tolist(), x.grad) == ([3, -12, 36], [9, -36, 108], None)
        assert grad(by_middle.sum(), seed)[0].tolist() == [3, -6, 12]

    def test_batched_grad_outputs(self):
        x = leaf()
        (rows,) = grad(x * x, x, torch.eye(3, dtype=torch.float64), is_grads_batched=True)
        assert rows.equal(torch.diag(2 * x))

    @pytest.mark.parametrize("container", [lambda x: x, lambda x: [x], lambda x: {x}])
    def test_no_grad_vars_cut_for_one_call(self, container):
        x = leaf()
        middle = x * 2
        y = (middle * x).sum()
        assert grad(y, x, retain_graph=True, no_grad_vars=container(middle))[0].equal(2 * x)
        assert grad(y, x)[0].equal(4 * x)


class TestLeaves:
    def test_hooks_replace_the_gradient_until_removed(self):
        x = leaf()
        middle = x * 2
        middle.retain_grad()
        with middle.register_hook(lambda g: g * 10), x.register_hook(lambda g: g + 1):
            middle.sum().backward(retain_graph=True)
        assert (middle.grad.tolist(), x.grad.tolist()) == ([10] * 3, [21] * 3)
        assert grad(middle.sum(), x)[0].tolist() == [2] * 3

    def test_modes(self):
        x = leaf()

        @torch.no_grad()
        def steps():
            yield (x * 2).requires_grad
            with torch.enable_grad():
                yield (x * 2).requires_grad

        assert [(inside, torch.is_grad_enabled()) for inside in steps()] == [(False, True), (True, True)]
        with torch.set_grad_enabled(False):
            assert (x * 2).grad_fn is None
        assert (x * 2).grad_fn.name() == "MulBackward"

    def test_data_shares_memory_and_can_be_replaced(self):
        x = leaf()
        x.data.mul_(2)
        assert x.tolist() == [1, -2, 4]
        x.data = torch.ones(2)
        (x * x).sum().backward()
        assert (x.is_leaf, x.grad.tolist(), x.grad.dtype) == (True, [2, 2], torch.float32)


class TestAnomaly:
    def test_names_the_op_and_the_line(self):
        with torch.autograd.detect_anomaly():
            root = leaf(0.0, 1.0).sqrt()
            with pytest.raises(RuntimeError, match=r"(?s)SqrtBackward.*test_autograd.py.*root = leaf"):
                (root * 0).sum().backward()
        (leaf(0.0).sqrt() * 0).sum().backward()

    def test_names_where_the_forward_pass_made_it(self):
        def loss(x):
            logarithm = x.log()
            return (logarithm * 2).sum()

        with torch.autograd.set_detect_anomaly(True), pytest.raises(RuntimeError, match=r"(?s)'log' made.*x.log\(\)"):
            torch.vmap(torch.func.grad(loss))(torch.tensor([[1.0], [-1.0]]))

    def test_a_masked_nan_is_none(self):
        x = leaf()
        with torch.autograd.detect_anomaly():
            torch.where(x > 0, x.log(), 0).sum().backward()
        assert x.grad.tolist() == [2, 0, 0.5]

    def test_names_a_function(self):
        class Broken(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 1)
            backward = staticmethod(lambda ctx, g: g * torch.nan)

        with torch.autograd.detect_anomaly(), pytest.raises(RuntimeError, match=r"(?s)BrokenBackward.*Broken.apply"):
            Broken.apply(leaf()).sum().backward()


def test_a_hook_that_writes_to_its_gradient_changes_no_other():
    x, w = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    y = x * 1
    y.register_hook(lambda g: g.mul_(2))
    (y + w).sum().backward()
    assert (x.grad.tolist(), w.grad.tolist()) == ([2, 2], [1, 1])


def test_a_saved_tensor_that_is_detached_in_place_keeps_its_part_in_higher_derivatives():
    x = torch.tensor(1.0, requires_grad=True)
    y = x * 2
    z = y * y * x
    y.detach_()
    (slope,) = torch.autograd.grad(z, x, create_graph=True)
    assert torch.autograd.grad(slope, x)[0].item() == 24


def test_a_leaf_that_changes_shape_keeps_its_hooks_and_refuses_older_graphs():
    x = torch.ones(2, requires_grad=True)
    x.register_hook(lambda g: g * 2)
    earlier = x.sum()
    with torch.no_grad():
        x.unsqueeze_(0)
    with pytest.raises(RuntimeError, match="changed in place"):
        earlier.backward()
    x.sum().backward()
    assert x.grad.tolist() == [[2, 2]]


def test_inputs_may_be_a_dict():
    x, w = torch.tensor(2.0, requires_grad=True), torch.tensor(3.0, requires_grad=True)
    grads = torch.autograd.grad(x * w, {"x": x, "w": w})
    assert {name: g.item() for name, g in grads.items()} == {"x": 3, "w": 2}
    (x * w).backward(inputs={"w": w})
    assert (x.grad, w.grad.item()) == (None, 2)


def test_the_graph_of_a_products_gradient_keeps_a_weight_whose_data_is_replaced():
    x, seed = torch.ones(1, 2, requires_grad=True), torch.ones(1, 2, requires_grad=True)
    weight = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    (slope,) = torch.autograd.grad(x @ weight, x, seed, create_graph=True)
    weight.data = weight.data * 2
    assert torch.autograd.grad(slope.sum(), seed)[0].tolist() == [[4.0, 6.0]]
