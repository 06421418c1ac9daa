"""The arguments of the transforms, what works inside them, and what they refuse."""

import collections
import weakref

import numpy as np
import pytest

import numtensor as torch
from numtensor import func, vmap

ROWS = torch.arange(6.0).reshape(3, 2)
Point = collections.namedtuple("Point", "x y")


def names(graph):
    return [step.name for step in graph.steps]


class TestVmap:
    @pytest.mark.parametrize("chunk_size", [None, 1, 2, 5])
    def test_dims_and_containers(self, chunk_size):
        def f(point, extras, *, shift):
            return {"sum": point.x + point.y * extras["scale"] + shift, "rest": [extras["label"], torch.ones(2)]}

        mapped = vmap(f, (Point(0, -1), None), {"sum": 1, "rest": [None, 0]}, chunk_size=chunk_size)
        result = mapped(Point(ROWS, ROWS.T), {"scale": 2, "label": "kept"}, shift=1)
        assert result["sum"].equal(3 * ROWS.T + 1)
        assert (result["rest"][0], result["rest"][1].shape) == ("kept", (3, 2))

    def test_nested(self):
        assert vmap(vmap(torch.dot, (None, 0)), (0, None))(ROWS, ROWS).equal(ROWS @ ROWS.T)

    def test_backward_inside(self):
        def f(row):
            row = row.clone().requires_grad_()
            (row**3).sum().backward()
            return row.grad

        assert vmap(f)(ROWS).equal(3 * ROWS**2)

    def test_gradients_by_a_captured_tensor_inside(self):
        w = torch.ones(2, requires_grad=True)
        assert vmap(lambda row: torch.autograd.grad((row * w).sum(), w)[0])(ROWS).equal(ROWS)
        with pytest.raises(RuntimeError, match="each sample has its own gradient"):
            vmap(lambda row: (row * w).sum().backward() or row)(ROWS)
        assert w.grad is None

    def test_a_batched_int_selects_a_view(self):
        def f(i, value):
            x = torch.arange(6.0).reshape(3, 2)
            row, again = x[i], x[i, 1]
            x[i][0] = value
            x[i] += 1
            row.mul_(value)
            x[0] = 9
            return torch.cat([x.flatten(), row, again[None]])

        places, values = torch.tensor([2, 0, -2]), torch.tensor([3.0, 4.0, 5.0])
        for g in (f, func.grad(lambda i, value: f(i, value).square().sum(), 1)):
            assert vmap(g)(places, values).equal(torch.stack([g(*sample) for sample in zip(places, values)]))

    def test_writes_reach_a_batched_input_and_never_a_shared_one(self):
        rows, shared = ROWS.clone(), torch.zeros(2)
        vmap(lambda row: row.mul_(2), chunk_size=2)(rows)
        with pytest.raises(RuntimeError, match="all of them share"):
            vmap(lambda row: shared.add_(row))(rows)
        assert (rows.equal(2 * ROWS), shared.tolist()) == (True, [0, 0])

    @pytest.mark.parametrize(
        ("f", "remedy"),
        [
            (lambda row: row if row.sum() > 0 else -row, "numtensor.where"),
            (lambda row: row * row.sum().item(), "keep it a tensor"),
            (lambda row: row[row > 0], "masked_fill"),
            (lambda row: row + torch.rand(2), "randomness="),
            (lambda row: torch.tensor(row.numpy()), "autograd.Function"),
        ],
    )
    def test_says_what_to_use_instead(self, f, remedy):
        with pytest.raises(RuntimeError, match=remedy):
            vmap(f)(ROWS)

    @pytest.mark.parametrize(
        ("options", "args", "error", "message"),
        [
            ({}, (ROWS, ROWS.T), ValueError, r"sizes \[3, 2\]"),
            ({"in_dims": (0,)}, (ROWS, ROWS), ValueError, "does not match the arguments"),
            ({"in_dims": 2}, (ROWS, ROWS), ValueError, r"shape \[3, 2\]"),
            ({"in_dims": None}, (ROWS, ROWS), ValueError, "no positional argument is mapped"),
            ({}, (ROWS, 2), ValueError, "use None"),
            ({"out_dims": 2}, (ROWS, ROWS), IndexError, "out_dims is 2"),
            ({"out_dims": None}, (ROWS, ROWS), ValueError, "differs between samples"),
            ({"chunk_size": 0}, (ROWS, ROWS), ValueError, "chunk_size"),
        ],
    )
    def test_bad_input(self, options, args, error, message):
        with pytest.raises(error, match=message):
            vmap(torch.add, **options)(*args)


class TestDerivatives:
    def test_grad_with_argnums_containers_and_aux(self):
        def f(scale, params, unused):
            return (params["w"] ** 2).sum() * scale, {"label": params["w"] + 1}

        (by_params, by_unused), (value, aux) = func.grad_and_value(f, (1, -1), True)(2, {"w": ROWS[1]}, ROWS[0])
        assert (by_params["w"].tolist(), by_unused.tolist(), value.item()) == ([8, 12], [0, 0], 26)
        assert (aux["label"].tolist(), aux["label"].requires_grad) == ([3, 4], False)

    @pytest.mark.parametrize("inner", ["grad", "jvp"])
    @pytest.mark.parametrize("outer", ["grad", "jvp"])
    def test_nested_derivatives_do_not_mix_their_variables(self, inner, outer):
        one = torch.tensor(1.0)
        slope = {"grad": lambda f, x: func.grad(f)(x), "jvp": lambda f, x: func.jvp(f, (x,), (one,))[1]}
        assert slope[outer](lambda x: x * slope[inner](lambda y: x + y, x), one).item() == 1

    def test_no_grad_stops_recording_and_not_tangents(self):
        def f(x):
            with torch.no_grad():
                constant = x * 2
            return constant * x

        x = torch.tensor(3.0, requires_grad=True)
        assert (func.grad(f)(x).item(), func.jvp(f, (x,), (x / 3,))[1].item()) == (6, 12)
        with torch.no_grad():
            assert (func.grad(f)(x).item(), func.grad(f)(x).requires_grad) == (6, False)

    def test_forward_mode_keeps_no_tape(self):
        def f(x):
            middle = x * 2
            alive, y = weakref.ref(middle), middle.sin()
            del middle
            assert alive() is None
            return y

        assert func.jvp(f, (ROWS,), (ROWS,))[1].allclose((2 * ROWS).cos() * 2 * ROWS)

    @pytest.mark.parametrize(
        ("call", "message"),
        [
            (lambda: func.grad(torch.sin)(ROWS), r"0-d tensor, not shape \[3, 2\]"),
            (lambda: func.grad(torch.sum)(ROWS.long()), "float tensors"),
            (lambda: func.grad(torch.sum, 1)(ROWS), "argnums is 1"),
            (lambda: func.grad(torch.sum, has_aux=True)(ROWS), "pair"),
            (lambda: func.jvp(torch.Tensor.zero_, (ROWS,), (ROWS[0],)), r"shape \[2\] in place of \[3, 2\]"),
            (lambda: func.jvp(torch.sin, ROWS, ROWS), "tuple"),
            (lambda: func.jvp(torch.ones_like, (ROWS,), (ROWS,), strict=True), "strict"),
            (lambda: func.vjp(torch.sin, ROWS)[1]((ROWS, ROWS)), "structure"),
        ],
    )
    def test_bad_input(self, call, message):
        with pytest.raises(RuntimeError, match=message):
            call()
        assert ROWS.sum().item() == 15


TRANSFORMS = {
    "vmap": lambda f: vmap(f)(ROWS),
    "grad": lambda f: func.grad(f)(ROWS),
    "jvp": lambda f: func.jvp(f, (ROWS,), (ROWS,)),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
class TestLeaving:
    def test_an_escaped_tensor_raises(self, transform):
        kept = []
        transform(lambda x: kept.extend([x * 2, torch.ones(2) * 2]) or x.sum())
        assert (kept[1] + 1).tolist() == [3, 3]
        with pytest.raises(RuntimeError, match="escaped"):
            kept[0] + 1

    def test_an_exception_keeps_earlier_writes(self, transform):
        counter = torch.zeros(2)

        def f(x):
            counter[0] += 1
            raise KeyError

        with pytest.raises(KeyError):
            transform(f)
        assert (counter.numpy().tolist(), torch.is_grad_enabled()) == ([1, 0], True)


class TestGraphs:
    @staticmethod
    def writes(x):
        y = x.clone()
        y[0].mul_(2)
        x.add_(y)
        return y.sum()

    def test_functionalize_leaves_one_write_at_the_end(self):
        assert names(func.make_graph(self.writes)(ROWS.clone())).count("copy_") == 2
        kept = names(func.make_graph(func.functionalize(self.writes))(ROWS.clone()))
        assert (kept.count("copy_"), kept[-1], "slice" in kept) == (1, "copy_", True)

    def test_a_graph_repeats_effects_and_can_be_transformed(self):
        graph, x = func.make_graph(self.writes)(ROWS.clone()), torch.ones(3, 2)
        assert (graph(x).item(), x.tolist()) == (8, [[3, 3], [2, 2], [2, 2]])
        assert vmap(func.grad(graph))(torch.ones(2, 3, 2))[1].tolist() == [[2, 2], [1, 1], [1, 1]]

    def test_a_graph_repeats_backward_and_draws_anew(self):
        w = torch.ones(2, requires_grad=True)
        graph = func.make_graph(lambda x: (w * x).sum().backward() or torch.rand(4))(ROWS[1])
        assert not graph(ROWS[2]).equal(graph(ROWS[2]))
        assert w.grad.tolist() == [10, 13]

    def test_a_graph_refuses_what_it_was_not_traced_for(self):
        graph = func.make_graph(lambda x, n: x * n if x.sum() > 0 else x)(ROWS, 2)
        assert graph(ROWS + 1, 2).equal(2 * ROWS + 2)
        for args, message in [((-ROWS, 2), "read the value"), ((ROWS, 3), "traced for 2"), ((ROWS.T, 2), "traced for")]:
            with pytest.raises(RuntimeError, match=message):
                graph(*args)


@pytest.mark.parametrize("chunk_size", [None, 1, 2])
def test_writes_do_not_depend_on_chunk_size(chunk_size):
    count, x = torch.zeros(()), torch.tensor([1.0, 2.0, 3.0, 4.0])
    y = torch.vmap(lambda a, b: a.add_(b * count.add_(1)), chunk_size=chunk_size)(x[1:], x[:-1])
    assert (y.tolist(), x.tolist(), count.item()) == ([3, 5, 7], [1, 3, 5, 7], 1)
    x = torch.tensor([1.0, 2.0, 3.0])
    assert torch.func.jacfwd(lambda x: x.square_(), chunk_size=chunk_size)(x).diagonal().tolist() == [2, 4, 6]
    assert x.tolist() == [1, 4, 9]


def test_a_graph_tells_an_input_from_the_same_tensor_captured():
    scale = torch.tensor(3.0)
    assert torch.func.make_graph(lambda x: x * scale)(scale)(torch.tensor(2.0)).item() == 6


def test_a_tensor_that_is_passed_and_captured_cannot_become_a_leaf_in_a_trace():
    x = torch.tensor([1.0, 2.0])
    with pytest.raises(RuntimeError, match="both an argument and captured"):
        torch.func.make_graph(lambda a: torch.autograd.grad((a.requires_grad_() * x).sum(), a))(x)


def test_a_traced_function_sees_the_grad_of_its_input_and_changes_its_shape():
    def f(x):
        (x * x).backward()
        return x.grad

    graph = torch.func.make_graph(f)(torch.tensor(1.0, requires_grad=True))
    assert graph(torch.tensor(3.0, requires_grad=True)).item() == 6
    x = torch.ones(2, 3)
    torch.func.make_graph(lambda x: x.t_())(x)
    assert x.shape == (3, 2)


@pytest.mark.parametrize(
    "transform",
    [
        torch.vmap,
        torch.func.functionalize,
        lambda f: torch.vmap(torch.func.functionalize(f), chunk_size=1),
        lambda f: lambda x: torch.func.jvp(f, (x,), (x,))[0],
    ],
)
def test_a_hook_from_inside_acts_in_a_backward_pass_outside(transform):
    def f(x):
        y = x * 2
        z = y.square().sum()
        y.register_hook(lambda g: g / g.amax(-1, keepdim=True))
        y.register_hook(lambda g: g * 0).remove()
        return z

    x = torch.tensor([[1.0, 2.0], [1.0, 4.0]], requires_grad=True)
    transform(f)(x).sum().backward()
    assert x.grad.tolist() == torch.func.grad(lambda x: transform(f)(x).sum())(x).tolist() == [[1, 2], [0.5, 2]]


def test_a_hook_on_a_sample_cannot_stay_on_the_batch():
    with pytest.raises(RuntimeError, match="clone"):
        torch.vmap(lambda x: x.register_hook(print))(torch.ones(2, requires_grad=True))


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize])
def test_a_result_retains_its_grad_outside(transform):
    def f(x):
        y = x * 2
        y.retain_grad()
        return y

    y = transform(f)(torch.ones(2, requires_grad=True))
    (y * y).sum().backward()
    assert y.grad.tolist() == [4, 4]


class TestGraphsOfLeaves:
    def test_an_input_is_told_from_the_same_leaf_captured(self):
        w, other = torch.nn.Parameter(torch.tensor(3.0)), torch.tensor(2.0, requires_grad=True)
        func.make_graph(lambda x: x * w * isinstance(x, torch.nn.Parameter))(w)(other).backward()
        assert (w.grad.item(), other.grad.item()) == (2, 3)
        assert func.make_graph(func.grad(lambda x: x * w))(w)(other).item() == 3

    @pytest.mark.parametrize("derive", [lambda w: w, lambda w: w * 1], ids=["the same", "computed from it"])
    def test_a_backward_pass_is_repeated_only_where_histories_meet_as_they_did(self, derive):
        def f(x):
            return torch.autograd.grad(x * w * w, w, retain_graph=True)[0]

        w, other = torch.tensor(3.0, requires_grad=True), torch.tensor(2.0, requires_grad=True)
        kin = derive(w)
        joined, apart = func.make_graph(f)(kin), func.make_graph(f)(other)
        assert (joined(kin).item(), apart(other * 2).item()) == (27, 24)
        for graph, x in (joined, other), (apart, kin):
            with pytest.raises(RuntimeError, match="sharing history"):
                graph(x)

    def test_backward_is_not_repeated_where_it_would_fill_another_grad(self):
        w, u = torch.tensor(3.0, requires_grad=True), torch.tensor(2.0, requires_grad=True)
        leaf, plain = torch.tensor(1.0, requires_grad=True), torch.tensor(1.0)
        for traced, given in (plain, u), (leaf, u * 2), (leaf * 2, u * 2):
            graph = func.make_graph(lambda x: (x * w).backward())(traced)
            with pytest.raises(RuntimeError, match="being leaves"):
                graph(given)
        assert u.grad is None

    def test_a_step_on_a_parameter_that_is_also_an_input(self):
        def step(x):
            optimizer.zero_grad()
            (x * w).backward()
            optimizer.step()

        w = torch.nn.Parameter(torch.tensor(4.0))
        optimizer = torch.optim.SGD([w], 0.25)
        graph = func.make_graph(step)(w)
        assert (w.item(), w.grad.item()) == (2, 8)
        graph(w)
        assert (w.item(), w.grad.item()) == (1, 4)

    @pytest.mark.parametrize("assigns_data", [False, True])
    def test_the_trace_leaves_its_effects_on_the_given_tensor(self, assigns_data):
        def f(x):
            x.requires_grad_().square().sum().backward()
            x.data.add_(1)
            if assigns_data:
                x.data = x.data.clone()
            with torch.no_grad():
                x.t_()

        x = torch.tensor([[1.0, 2.0]])
        func.make_graph(f)(x)
        x.sum().backward()
        assert (x.tolist(), x.grad.tolist()) == ([[2], [3]], [[3], [5]])


def through(transform):
    """`transform` as a wrapper that changes neither results nor effects."""
    return {
        "functionalize": func.functionalize,
        "twice": lambda f: func.functionalize(func.functionalize(f)),
        "jvp": lambda f: lambda x: func.jvp(f, (x,), (x,))[0],
        "vjp": lambda f: lambda x: func.vjp(f, x)[0],
    }[transform]


@pytest.mark.parametrize("transform", ["functionalize", "twice", "jvp", "vjp"])
class TestViewsThatCrossATransform:
    @pytest.mark.parametrize(
        "take",
        [
            lambda x, i: x[i],
            lambda x, i: x[i][1:],
            lambda x, i: x[1:][i - 1, None],
            lambda x, i: x.mul_(2)[:, i % 2],
            lambda x, i: x[i].mul_(2),
            lambda x, i: x[i].detach(),
            lambda x, i: x.mul_(2).detach()[i],
        ],
    )
    def test_a_result_stays_a_view_also_by_a_batched_int(self, transform, take):
        def f(i, scale, wrap):
            x = ROWS * scale
            part = wrap(lambda x: take(x, i))(x)
            part.add_(10)
            x.mul_(3)
            return torch.cat([x.flatten(), part.flatten()])

        samples = torch.tensor([2, 0, 1]), torch.tensor([3.0, 4.0, 5.0])
        for g in (f, func.grad(lambda *args: f(*args).square().sum(), 1)):
            want = torch.stack([g(*sample, lambda f: f) for sample in zip(*samples)])
            assert torch.stack([g(*sample, through(transform)) for sample in zip(*samples)]).equal(want)
            assert vmap(g, (0, 0, None))(*samples, through(transform)).equal(want)

    def test_a_selection_by_a_batched_int_is_a_view_further_in(self, transform):
        def f(i):
            x = ROWS.clone()
            row = x[i]
            seen = through(transform)(lambda x: torch.cat([row.add_(10) * 1, x.mul_(2).flatten(), row]))(x)
            vmap(lambda element: element.neg_())(row)
            return torch.cat([seen, x.flatten()])

        assert vmap(f)(torch.tensor([2, 0])).equal(torch.stack([f(2), f(0)]))


@pytest.mark.parametrize("transform", ["functionalize", "twice", "jvp", "vjp"])
def test_results_share_memory_as_they_do_eagerly(transform):
    def f(x):
        y = x.mul_(2) + 1
        alias = y[1:].detach()
        alias.mul_(2)
        return x[1:], x.detach()[0], y, alias

    def run(wrap):
        memory = np.arange(8.0)
        results = wrap(f)(torch.from_numpy(memory[::2]))
        return [each.add_(1).tolist() for each in results + results], memory.tolist()

    assert run(through(transform)) == run(lambda f: f)
    assert run(lambda f: func.make_graph(through(transform)(f))(torch.zeros(8).double()[::2])) == run(lambda f: f)


@pytest.mark.parametrize("transform", ["functionalize", "twice", "jvp", "vjp"])
def test_a_detached_result_with_a_new_history_keeps_both_it_and_its_memory(transform):
    def loss(w):
        x = torch.ones(2)
        alias = through(transform)(lambda x: x.detach().mul_(w))(x)
        x.add_(1)
        return (alias * x).sum()

    w = torch.tensor(3.0, requires_grad=True)
    assert (loss(w).item(), torch.autograd.grad(loss(w), w)[0].item(), func.jacfwd(loss)(w).item()) == (32, 8, 8)


def test_reshape_copies_a_selection_by_a_batched_int_where_it_would_copy_the_view():
    def f(i):
        x = torch.zeros(2, 2, 2)
        x[:, i].reshape(4).add_(1)
        x[i].reshape(4).add_(2)
        return x

    assert vmap(f)(torch.tensor([1, 0])).equal(torch.stack([f(1), f(0)]))


@pytest.mark.parametrize("in_dims", [(0, 0), (0, None), (None, 0)])
def test_the_gradients_of_a_product_read_its_operands_transposed_to_any_order(in_dims):
    def derivatives(product):
        def deepen(function):
            return lambda a, b: sum((g * g).sin().sum() for g in torch.func.grad(function, (0, 1))(a, b))

        third = torch.func.grad(deepen(deepen(lambda a, b: product(a, b).tanh().sum())), (0, 1))
        return torch.vmap(lambda a, b: torch.func.jvp(third, (a, b), (a.cos(), b.cos())), in_dims)(a, b)

    torch.manual_seed(0)
    shapes = [(1, 2, 3), (2, 3, 4)]
    a, b = (torch.randn(shape if dim is None else (5, *shape)).double() / 2 for shape, dim in zip(shapes, in_dims))
    expected = derivatives(lambda a, b: (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2))
    torch.testing.assert_close(derivatives(torch.matmul), expected)


def test_one_tensor_given_as_two_inputs_gets_two_gradients():
    x = torch.tensor([1.0, 2.0])
    first, second = torch.func.grad(lambda a, b: (a * b).sum(), (0, 1))(x, x)
    first.zero_()
    assert second.tolist() == [1.0, 2.0]
