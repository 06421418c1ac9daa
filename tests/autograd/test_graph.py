"""The graph's nodes and edges, and the hooks on them and on saved tensors."""

import gc
import weakref

import pytest

import numtensor as torch
from numtensor.autograd import forward_ad, graph
from numtensor.utils.checkpoint import checkpoint
from tests.support import hook_programs as programs
from tests.support.hook_programs import leaf, plain


def as_lists():
    return graph.saved_tensors_hooks(lambda saved: saved.tolist(), torch.tensor)


def as_fives():
    """Backward shows whether it used what was unpacked."""
    return graph.saved_tensors_hooks(lambda saved: saved.shape, lambda shape: torch.full(shape, 5.0))


class TestNodes:
    def test_a_walker_finds_each_leaf_once(self):
        layer, x = programs.linear(torch), leaf(torch)
        found = [(layer(x) * layer(x)).sum().grad_fn]
        for node in found:
            found += [each for each, _ in node.next_functions if each is not None and each not in found]
        leaves = [node.variable for node in found if type(node).__name__ == "AccumulateGrad"]
        assert sorted(map(id, leaves)) == sorted(map(id, (x, layer.weight, layer.bias)))

    def test_a_node_keeps_its_identity_and_notes_while_nobody_holds_it(self):
        y = leaf(torch) * 2 * 3
        y.grad_fn.next_functions[0][0].metadata["note"] = id(y.grad_fn.next_functions[0][0])
        node = y.grad_fn.next_functions[0][0]
        assert node.metadata == {"note": id(node)} and y.grad_fn.metadata == {}
        with pytest.raises(AttributeError, match="leaf has been freed"):
            _ = node.next_functions[0][0].variable

    def test_the_results_of_a_function_share_a_node(self):
        assert programs.walking_the_graph(torch)[:7] == (0, 1, 1, True, True, "PairBackward", "PairBackward")

    def test_edges_stand_for_tensors(self):
        by_total, by_x = [8, 16, 24], [32, 64, 96]
        assert plain(programs.gradient_edges(torch)) == [[by_total, by_total, by_x], [[4, 4, 4]], by_x, 1]
        x = leaf(torch)
        with pytest.raises(RuntimeError, match="has no result 1"):
            torch.autograd.grad((y := x * 2).sum(), graph.GradientEdge(y.grad_fn, 1))

    def test_increment_version_spoils_what_was_saved(self):
        x = leaf(torch)
        y = (x * x).sum()
        graph.increment_version([x])
        with pytest.raises(RuntimeError, match="inplace operation: increment_version"):
            y.backward()


class TestNodeHooks:
    def test_they_replace_gradients_differentiably(self):
        seen, slope, nothing, retained, second = plain(programs.node_hooks(torch))
        assert seen == [[[[8, 8, 8], [24]], [[4, 4, 4]]]]
        assert (slope, nothing, retained, second) == ([8, 16, 24], None, [2, 2, 2], [[8, 8, 8], [24]])

    def test_a_function_gets_a_gradient_for_each_result(self):
        seen, _ = plain(programs.hooks_on_a_function(torch))
        assert seen == [[[1, 1, 1], None], [[8, 10, 12], [2, 4, 6]]]

    def test_those_of_a_leaf_run_only_when_it_accumulates(self):
        seen = plain(programs.hooks_on_a_leaf(torch))
        assert seen[:5] == ["tensor", "tensor", "before", [True, [4, 8, 12], False], [[], [4, 8, 12], [4, 8, 12]]]

    def test_an_optimiser_steps_in_backward(self):
        assert plain(programs.optimiser_in_backward(torch)) == [[[-1, 0, 1], [2, 3, 4]], [0, 0], None]

    @pytest.mark.parametrize("call", [lambda function, x: function(x), checkpoint])
    def test_a_leaf_is_filled_as_soon_as_its_gradient_is_whole(self, call):
        """So a hook that steps and drops the gradient saves memory."""
        seen = []
        first, shared, last = leaf(torch, 2.0), leaf(torch, 3.0), leaf(torch, 4.0)

        def step(own):
            seen.append(own.grad.item())
            own.grad = None
            own.detach().zero_()

        def model(x):
            hidden = x * first * shared
            hidden.register_hook(lambda _: seen.append("hidden"))
            return hidden * shared * last

        for each in (first, shared, last):
            each.register_post_accumulate_grad_hook(step)
        call(model, torch.ones(1)).backward()
        assert seen == [18, "hidden", 48, 36]

    def test_a_graph_does_not_replay_without_the_hook_of_a_function(self):
        def doubled_slope(x):
            product, _ = programs.two_results(torch)(x, x)
            product.grad_fn.register_hook(lambda grads, _: (grads[0] * 3, grads[1]))
            return product

        traced = torch.func.make_graph(doubled_slope)(leaf(torch))
        with pytest.raises(RuntimeError, match="hook"):
            traced(leaf(torch))

    def test_a_leaf_whose_grad_was_read_early_still_runs_its_hook_once(self):
        seen = []
        x, late = leaf(torch), leaf(torch)
        hidden = x * 2
        hidden.register_hook(lambda _: seen.append(late.grad.tolist()))
        late.register_post_accumulate_grad_hook(lambda own: seen.append(own is late))
        (hidden * late).sum().backward(inputs=[x, late])
        assert seen == [[2, 4, 6], True]

    def test_a_group_runs_once_in_each_pass(self):
        ones, twos, rising = [1, 1, 1], [2, 2, 2], [1, 2, 3]
        expected = [rising, [[2, 4, 6], [2, 4, 6], rising], ones, [twos, None, ones], ones]
        assert plain(programs.hooks_on_several_tensors(torch)) == expected

    @pytest.mark.parametrize("writes", [False, True])
    def test_slices_and_dropped_elements_arrive_dense_and_clean(self, writes):
        seen = []
        x = leaf(torch, -1.0, 4.0, 4.0)
        root = x.sqrt()
        part = root[:2]
        for node in (root.grad_fn, part.grad_fn):
            node.register_prehook(lambda grads: seen.append(grads[0].tolist()))
            node.register_hook(lambda grads, _: [grads[0].mul_(2)] if writes else None)
        torch.where(x[:2] > 0, part, 0).sum().backward()
        assert (seen, x.grad.tolist()) == ([[0, 1], [0, 1 + writes, 0]], [0, 1 if writes else 0.25, 0])

    def test_a_prehook_can_stop_a_gradient(self):
        x, other = leaf(torch), leaf(torch)
        y = x * 2
        y.grad_fn.register_prehook(lambda _: (None,))
        graph.get_gradient_edge(other).node.register_prehook(lambda _: (None,))
        (y + x + other).sum().backward()
        assert x.grad.tolist() == [1, 1, 1] and other.grad is None

    @pytest.mark.parametrize(
        ("result", "message"),
        [(1, "tuple of gradients"), ((), "returned 0"), ((torch.ones(1),), "turned a gradient"), ((1,), "not int")],
    )
    def test_a_bad_result_raises(self, result, message):
        y = leaf(torch) * 2
        y.grad_fn.register_prehook(lambda _: result)
        with pytest.raises((TypeError, RuntimeError), match=message):
            y.sum().backward()

    def test_inside_transforms_they_run_or_raise(self):
        def loss(x):
            y = x * x
            y.grad_fn.register_prehook(lambda grads: (grads[0] * 2,))
            return y.sum()

        assert torch.vmap(torch.func.grad(loss))(torch.tensor([[1.0], [2.0]])).tolist() == [[4], [8]]
        with pytest.raises(RuntimeError, match="would miss this hook"):
            torch.vmap(loss)(leaf(torch))
        with pytest.raises(RuntimeError, match="only a leaf accumulates"):
            (leaf(torch) * 2).register_post_accumulate_grad_hook(print)


class TestSavedTensors:
    def test_the_innermost_hooks_apply_to_any_order(self):
        seen, slope, (second,) = plain(programs.packing_saved_tensors(torch))
        assert seen == [[1, 2, 3], [2, 3, 4], [1.414, 2.449, 3.464]]
        assert (slope, second) == ([5, 16, 33], [8, 14, 20])

    def test_the_graph_holds_no_memory_of_its_own(self):
        x = leaf(torch)
        with as_lists():
            hidden = x * 2
            y = (hidden * hidden).sum()
        alive = weakref.ref(hidden)
        del hidden
        assert alive() is None
        assert torch.autograd.grad(y, x)[0].tolist() == [8, 16, 24]

    def test_what_was_packed_is_freed_by_backward(self):
        copies = weakref.WeakSet()
        gc.disable()
        try:
            with graph.saved_tensors_hooks(lambda saved: copies.add(copy := saved.clone()) or copy, lambda x: x):
                y = leaf(torch).sqrt().sum()
            assert len(copies) == 1
            y.backward()
            assert not copies
        finally:
            gc.enable()

    def test_a_write_spoils_only_memory_that_the_hooks_have_kept(self):
        x = leaf(torch)
        hidden = x * 1
        with as_lists():
            copied = (hidden * hidden).sum()
        with graph.save_on_cpu():
            kept = (hidden * hidden).sum()
        hidden.zero_()
        assert torch.autograd.grad(copied, x, retain_graph=True)[0].tolist() == [2, 4, 6]
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            kept.backward()

    def test_every_tape_uses_what_was_unpacked(self):
        x, pair = leaf(torch), programs.two_results(torch)
        assert plain(programs.lossy_packing(torch)) == [[[10, 10, 10]]] * 2
        with as_fives():
            for square in (lambda x: x * x, lambda x: pair(x, x)[0]):
                assert torch.vmap(torch.func.grad(square))(x).tolist() == [10, 10, 10]
                assert torch.autograd.grad(checkpoint(square, x).sum(), x)[0].tolist() == [10, 10, 10]
                with forward_ad.dual_level():
                    assert torch.autograd.grad(square(x).sum(), x)[0].tolist() == [10, 10, 10]
        with as_lists():
            assert torch.func.hessian(lambda x: (x * x * x).sum())(x).diagonal().tolist() == [6, 12, 18]

    def test_bad_hooks_raise(self):
        x = leaf(torch)
        for unpack, message in [(lambda _: 1, "must return a tensor"), (lambda saved: saved[:1], "must restore")]:
            with graph.saved_tensors_hooks(lambda saved: saved, unpack), pytest.raises(Exception, match=message):
                (x * x).sum().backward()
        with graph.saved_tensors_hooks(torch.zero_, print), pytest.raises(RuntimeError, match="modified its input"):
            x.sqrt()
        with as_lists(), pytest.raises(RuntimeError, match="a graph cannot repeat"):
            torch.func.make_graph(lambda x: x * x)(x)

    def test_they_can_be_disabled(self):
        with graph.disable_saved_tensors_hooks("not here"), pytest.raises(RuntimeError, match="not here"), as_lists():
            pass
        with as_lists(), pytest.raises(RuntimeError, match="not now"), graph.disable_saved_tensors_hooks("not now"):
            pass


@pytest.mark.filterwarnings("ignore:compile")
class TestCompile:
    """Each test first gets a replay, which must then not take the place of a call with hooks."""

    @pytest.mark.parametrize("backward_inside", [False, True])
    @pytest.mark.parametrize(
        "register",
        [
            lambda x, hook: x.register_post_accumulate_grad_hook(hook),
            lambda x, hook: graph.get_gradient_edge(x).node.register_hook(hook),
            lambda x, hook: graph.get_gradient_edge(x).node.register_prehook(hook),
            lambda x, hook: graph.register_multi_grad_hook([x], hook),
        ],
    )
    def test_hooks_on_a_leaf_run_in_each_call(self, register, backward_inside):
        seen, x = [], leaf(torch)
        compiled = torch.compile(lambda: (x * x).sum().backward() if backward_inside else (x * x).sum())
        step = compiled if backward_inside else lambda: compiled().backward()
        for _ in range(3):
            step()
        with register(x, lambda *_: seen.append(1)):
            for _ in range(3):
                step()
        step()
        assert (len(seen), x.grad.tolist()) == (3, [14, 28, 42])

    def test_hooks_that_a_call_sets_run_in_each_call(self):
        def with_node_hook(x):
            y = x * x
            y.grad_fn.register_prehook(lambda grads: (grads[0] * 5 / x,))
            return y

        def with_pack_hook(x):
            with as_fives():
                return x * x

        for function in map(torch.compile, (with_node_hook, with_pack_hook)):
            for x in (leaf(torch, 1.0), leaf(torch, 2.0), leaf(torch, 4.0)):
                assert torch.autograd.grad(function(x), x)[0].item() == 10

    def test_hooks_around_a_replay_run(self):
        square, x = torch.compile(lambda x: x * x, fullgraph=True), leaf(torch)
        square(x)
        y = square(x)
        assert y.grad_fn.next_functions[0][0].variable is x
        y.grad_fn.register_hook(lambda inputs, _: (inputs[0] + 1,))
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == [3, 5, 7]
        with as_fives():
            assert torch.autograd.grad(square(x).sum(), x)[0].tolist() == [10, 10, 10]
