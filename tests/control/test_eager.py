"""What `cond`, `while_loop` and `scan` do, eagerly and for the samples of a vmap, and what they refuse."""

import collections
import subprocess
import sys

import pytest

import numtensor as torch
from numtensor.func import scan
from numtensor.testing import assert_close
from numtensor.utils.checkpoint import checkpoint
from tests.support.control_flow import OURS, PROGRAMS, PYTHON, composed, inputs, names, taped

Pair = collections.namedtuple("Pair", "first second")
YES, NO = torch.tensor(True), torch.tensor(False)


def never(*_):
    raise AssertionError("it must not run")


def test_importing_and_eager_use_load_no_compiler():
    code = """if True:
        import sys, numtensor as torch, numtensor.func
        assert not [name for name in sys.modules if name.startswith("numtensor.control")]
        torch.cond, torch.while_loop, torch.func.scan
        assert "numtensor.control.staging" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("pred", [True, 1, 0.5, YES, torch.tensor([[2.0]])])
def test_only_the_branch_that_is_taken_runs(pred):
    assert torch.cond(pred, lambda x: x + 1, never, [torch.ones(())]).item() == 2
    assert torch.cond(not pred, never, lambda: torch.ones(())).item() == 1


def test_containers_keep_their_kinds_and_numbers_become_tensors():
    x = torch.ones(2, dtype=torch.float64)
    count, state = torch.while_loop(
        lambda n, _: n < 3, lambda n, s: (n + 1, {"sum": s["sum"] + 0.1, "pair": Pair(x * n, None)}),
        [0, {"pair": Pair(x, None), "sum": 0.1}],
    )  # fmt: skip
    assert (count.item(), count.dtype) == (3, torch.int64)
    assert type(state["pair"]) is Pair and state["pair"].first.tolist() == [2, 2] and state["pair"].second is None
    assert state["sum"].item() == 0.1 + 0.1 + 0.1 + 0.1


def test_no_steps():
    x = torch.ones(2, requires_grad=True)
    (same,) = torch.while_loop(lambda x: False, never, (x,))
    assert torch.autograd.grad(same.sum(), x)[0].tolist() == [1, 1]

    table = torch.ones(0)
    carry, ys = scan(
        lambda c, i: (c * table[i], {"y": torch.outer(c, x).double()}), x, torch.ones(0, dtype=torch.int64)
    )
    assert carry.tolist() == [1, 1]
    assert (ys["y"].shape, ys["y"].dtype) == ((0, 2, 2), torch.float64)
    assert torch.autograd.grad(ys["y"].sum() + carry.sum(), x)[0].tolist() == [1, 1]
    assert torch.vmap(lambda c: scan(lambda c, _: (c, c), c, length=0)[1])(torch.ones(3, 2)).shape == (3, 0, 2)


def test_without_steps_the_function_has_no_effect():
    seen, total = [], torch.zeros(())
    with torch.autograd.detect_anomaly():
        ys = scan(lambda c, x: (seen.append(x), total.add_(1)), None, torch.ones(0))[1]
    assert (ys.shape, seen, total.item()) == ((0,), [], 0)


def test_a_step_may_write_to_its_carry_and_that_reaches_nothing_else():
    init, shared = torch.zeros(()), torch.ones(())
    assert scan(lambda c, x: (c.add_(x), c), init, torch.ones(3))[1].tolist() == [1, 2, 3]
    assert scan(lambda c, x: (shared, c.add_(x)), init, torch.ones(3))[1].tolist() == [1, 2, 2]
    torch.cond(YES, lambda: shared, never).zero_()
    assert (init.item(), shared.item()) == (0, 1)


def test_the_parameters_of_a_captured_module_get_gradients():
    cell = torch.nn.GRUCell(2, 3).double()
    xs, h = torch.randn(4, 2, dtype=torch.float64), torch.zeros(3, dtype=torch.float64)
    losses = [ops.scan(lambda h, x: (cell(x, h), h), h, xs)[1].sum() for ops in (OURS, PYTHON)]
    assert_close(*[torch.autograd.grad(loss, list(cell.parameters())) for loss in losses])


@pytest.mark.parametrize("program", PROGRAMS[::3], ids=names)
def test_inside_and_around_checkpoint(program):
    xs, w = inputs()
    want = composed((taped, taped), program, PYTHON)(xs[0], w)
    assert_close(composed((taped, taped), lambda *args: checkpoint(program, *args), OURS)(xs[0], w), want)


def test_writes_reach_only_the_samples_that_take_the_branch():
    def f(x, counts):
        torch.cond(x > 0, lambda: counts[0].add_(x), lambda: counts[1].sub_(1))
        return torch.while_loop(lambda x: x > 1, lambda x: (x - 1 + 0 * counts[2].add_(1),), (x,))

    counts = torch.zeros(3, 3)
    torch.vmap(f)(torch.tensor([3.0, -1.0, 2.0]), counts)
    assert counts.tolist() == [[3, 0, 2], [0, -1, 0], [2, 0, 1]]


def test_some_samples_cannot_write_to_what_all_share():
    shared = torch.zeros(())
    with pytest.raises(RuntimeError, match="all of them share"):
        torch.vmap(lambda x: torch.cond(x > 0, lambda: shared.add_(1), lambda: x))(torch.tensor([1.0, -1.0]))
    assert shared.item() == 0


def test_errors_come_only_from_the_samples_that_take_the_branch():
    def factor(a, is_wanted):
        return torch.cond(is_wanted, torch.linalg.cholesky, torch.zeros_like, (a,))

    matrices = torch.tensor([-1.0, 4.0]).reshape(2, 1, 1)
    assert torch.vmap(factor)(matrices, torch.tensor([False, True])).flatten().tolist() == [0, 2]
    with pytest.raises(torch.linalg.LinAlgError):
        torch.vmap(factor)(matrices, torch.tensor([True, False]))


def test_nested_vmaps_that_each_decide_a_part_of_the_condition():
    table = torch.tensor([10.0, 20.0, 30.0])

    def f(i, j):
        return torch.cond(i + j < 3, lambda: table[i + j], lambda: -table[0])

    got = torch.vmap(torch.vmap(f, (None, 0)), (0, None))(torch.tensor([9, 2, 0]), torch.tensor([5, 1, 0]))
    assert got.tolist() == [[-10, -10, -10], [-10, -10, 30], [-10, 20, 10]]


def test_an_empty_batch():
    assert torch.vmap(lambda x: torch.cond(x > 0, torch.sin, torch.cos, (x,)))(torch.ones(0)).shape == (0,)
    assert torch.vmap(lambda x: torch.while_loop(lambda x: x > 0, never, (x,)))(torch.ones(0))[0].shape == (0,)


def test_the_error_for_an_if_under_vmap_names_the_remedy():
    with pytest.raises(RuntimeError, match=r"numtensor\.cond, numtensor\.while_loop"):
        torch.vmap(lambda x: x if x > 0 else -x)(torch.ones(2))


@pytest.mark.parametrize("transform", [torch.vmap, lambda f: lambda x: torch.compile(f)(x[0])], ids=["vmap", "compile"])
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda x: x.double(), r"value 0 of the result of false_fn is float64\[\] on cpu, but .* is float32\[\]"),
        (lambda x: x.expand(2), r"is float32\[2\] on cpu"),
        (lambda x: (x, x), r"must have the structure of the result of true_fn, which is \*, but has \(\*, \*\)"),
        (lambda x: None, "is None"),
    ],
)
def test_branches_that_do_not_match(transform, other, message):
    with pytest.raises(RuntimeError, match=message):
        transform(lambda x: torch.cond(x > 0, torch.neg, other, (x,)))(torch.tensor([1.0, -1.0]))


ONES = torch.ones(2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: torch.cond(ONES > 0, never, never), RuntimeError, "pred must have one element"),
        (lambda: torch.cond("yes", never, never), TypeError, "pred must be a bool or a tensor"),
        (lambda: torch.cond(YES, ONES, never), TypeError, "true_fn must be a function"),
        (lambda: torch.cond(YES, never, never, ONES), TypeError, r"write \(x,\)"),
        (lambda: torch.while_loop(never, never, ONES), TypeError, "carried_inputs must be a tuple or a list"),
        (lambda: torch.while_loop(never, never, (object(),)), TypeError, "but has a object"),
        (lambda: torch.while_loop(torch.sum, never, (ONES,)), RuntimeError, "cond_fn must return a bool"),
        (lambda: torch.while_loop(lambda x: x > 0, never, (ONES,)), RuntimeError, "must have one element"),
        (lambda: torch.while_loop(lambda x: YES, lambda x: (x, x), (ONES,)), RuntimeError, "the structure of"),
        (lambda: torch.while_loop(lambda x: YES, lambda x: x[1:], (ONES,)), RuntimeError, r"is float32\[1\]"),
        (
            lambda: scan(lambda c, x: (c + x, x), 0, ONES),
            RuntimeError,
            r"float32\[\] on cpu, but that of init is int64",
        ),
        (lambda: scan(lambda c, x: c + x, 0.0, ONES), RuntimeError, r"must return a pair \(carry, y\)"),
        (lambda: scan(lambda c, x: (c + 1, ONES[:c]), 0, ONES), RuntimeError, "a later step's y"),
        (lambda: scan(never, 0, (ONES, ONES[1:])), ValueError, r"must be equal, but are \[2, 1\]"),
        (lambda: scan(never, 0, ONES, length=3), ValueError, "and length"),
        (lambda: scan(never, 0, length=-1), ValueError, "must not be negative"),
        (lambda: scan(never, 0), ValueError, "give the number of steps as length"),
        (lambda: scan(never, 0, YES), ValueError, "0-d"),
        (lambda: scan(never, 0, [1, 2]), TypeError, "xs must be tensors"),
        (lambda: scan(lambda c, x: (c, x.item()), 0, ONES[:0]), RuntimeError, "there are no steps"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: torch.compile(f, fullgraph=True)], ids=["eager", "compiled"])
def test_a_number_takes_the_dtype_of_the_other_branch(wrap):
    def choose(x):
        return torch.cond(x > 0, lambda: (0, 1, 0.1), lambda: (x, 2.5, x))

    chosen = wrap(torch.vmap(choose))
    for _ in range(2):
        results = chosen(torch.tensor([1.0, -1.0], dtype=torch.float64))
        assert [y.tolist() for y in results] == [[0.0, -1.0], [1.0, 2.5], [0.1, -1.0]]
    with pytest.raises(RuntimeError, match="Give both the same shape, dtype and device"):
        torch.vmap(lambda n: torch.cond(n > 0, lambda: 0.5, lambda: n))(torch.tensor([1, -1]))
