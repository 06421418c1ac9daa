"""Under `compile`, branches and loops are native, and do all that eager code does."""

import _thread
import copy
import random
import threading
import warnings

import numpy as np
import pytest

import numtensor as torch
from numtensor.compilation.assembling import ARENA
from numtensor.control.python_state import PythonState
from numtensor.func import scan
from numtensor.kernels.cpu import replay
from numtensor.kernels.planning.routines import Assign
from numtensor.testing import assert_close
from tests.support.control_flow import OURS, PYTHON, branch, inputs, loop, recurrence

pytestmark = pytest.mark.usefixtures("fewer_kernels")
YES, NO = torch.tensor(True), torch.tensor(False)


def native(f):
    return torch.compile(f, fullgraph=True)


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64).squeeze(0)


def repeated(step, x, count):
    return torch.while_loop(lambda i, x: i < count, lambda i, x: (i + 1, step(x)), (0, x))[1]


def test_the_program_does_not_grow_with_the_steps():
    def lines(length):
        f = native(torch.func.grad(lambda xs: scan(lambda c, x: ((c + x).sin(), c), 0.0, xs)[1].sum()))
        f(torch.ones(length, dtype=torch.float64))
        return len(f.explain().splitlines())

    assert lines(3) == lines(30_000) < 60


def test_any_number_of_steps_replays_with_its_gradient(traces):
    """The stack of carries must grow on the way."""
    slope = native(torch.func.grad(lambda x, count: repeated(lambda y: y * x, x, count)))
    for count in (2, 0, 50_000, 1):
        assert_close(slope(doubles(1.00001), torch.tensor(count)), doubles((count + 1) * 1.00001**count))
    assert len(traces) == 1


@pytest.mark.parametrize("reads_the_old_value", [False, True])
def test_a_large_carry_is_changed_in_place(reads_the_old_value, monkeypatch):
    def filled(table):
        def step(i, buffer):
            new = buffer.clone()
            new[i] = table[i].sin()
            new[0, 1:] = 2
            if reads_the_old_value:
                new[0, 0] = buffer.sum()
            return i + 1, new

        return torch.while_loop(lambda i, _: i < 5, step, (0, torch.ones_like(table)))[1]

    made, routine = [], replay.routine
    monkeypatch.setattr(replay, "routine", lambda instructions: made.append(instructions) or routine(instructions))
    table = torch.rand(50, 2, dtype=torch.float64)
    assert_close(native(filled)(table), filled(table))
    slope = torch.func.grad(lambda table: filled(table).sin().sum())
    assert_close(native(slope)(table), slope(table))
    # Each carry that is not changed in place has a second block of memory, with which it changes places.
    swaps = [each for each in made[0] if type(each) is Assign and each.value.base > ARENA]
    assert len(swaps) == 3 * (2 + reads_the_old_value)


def test_carries_that_read_each_other_while_they_are_written():
    def step(i, a, b):
        before = a.clone()
        a[i] = b[i] * 2
        b[i + 1] = before[i] + a[i]
        a[0] = b[i + 1].sin()
        return i + 1, a, b

    def f(x):
        return torch.while_loop(lambda i, *_: i < 3, step, (0, x, x.cos()))[1:]

    x = torch.rand(8, dtype=torch.float64)
    for each in (f, torch.func.grad(lambda x: sum(f(x)).sin().sum())):
        assert_close(native(each)(x), each(x))


def test_only_the_branch_that_is_taken_runs(traces):
    table = torch.arange(3.0)

    def f(index):
        endless = lambda: torch.while_loop(lambda x: x >= 0, lambda x: x + 0, (torch.zeros(()),))[0]  # noqa: E731
        picked = torch.cond(index < 5, lambda: table[index], lambda: torch.zeros(()))
        return picked + torch.cond(index < 0, lambda: endless() + torch.ones(2)[torch.tensor(7)], lambda: table[0])

    compiled = native(f)
    assert [compiled(torch.tensor(index)).item() for index in (9, 2)] == [0, 2]
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        compiled(torch.tensor(4))
    assert len(traces) == 1


def test_the_guard_covers_the_branch_that_was_not_taken():
    settings = {"scale": 2.0, "shift": torch.zeros(())}
    f = native(lambda pred, x: torch.cond(pred, lambda: x, lambda: x * settings["scale"] + settings["shift"]))
    f(YES, torch.ones(()))
    settings["shift"] = torch.ones(())
    assert f(NO, torch.ones(())).item() == 3
    settings["scale"] = 5.0
    assert f(NO, torch.ones(())).item() == 6


def test_ctrl_c_stops_an_endless_loop(sigint_raises):
    f = native(lambda x, count: repeated(torch.sin, x, count))
    f(doubles(1.0), torch.tensor(1))
    timer = threading.Timer(0.05, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        f(doubles(1.0), torch.tensor(2**62))
    assert f(doubles(0.0), torch.tensor(3)).item() == 0


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.Linear(3, 3)
        self.norm = torch.nn.BatchNorm1d(3)
        self.drop = torch.nn.Dropout(0.3)

    def forward(self, ops, xs):
        def step(h, x):
            h = self.drop(self.norm(self.cell(h) + x)).tanh()
            return ops.cond(h.sum() > 0, torch.sin, self.cell, (h,)), h

        last, hs = ops.scan(step, torch.zeros_like(xs[0]), xs)
        return ops.while_loop(lambda h: h.norm() > 0.5, lambda h: (h * self.cell(h).sigmoid(),), (last + hs[1],))[0]


@pytest.mark.parametrize("penalty", [False, True])
def test_a_training_step_with_dropout_and_running_statistics(penalty, traces):
    def trained(ops, model, wrap):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        @wrap
        def step(xs):
            optimizer.zero_grad()
            loss = model(ops, xs.requires_grad_()).square().sum()
            if penalty:
                loss = loss + torch.autograd.grad(loss, xs, create_graph=True)[0].square().sum()
            loss.backward()
            optimizer.step()
            return loss.detach()

        torch.manual_seed(0)
        return [step(torch.randn(3, 4, 3, dtype=torch.float64)) for _ in range(4)], model.state_dict(), torch.rand(2)

    torch.manual_seed(1)
    model = Model().double()
    assert_close(trained(OURS, copy.deepcopy(model), native), trained(PYTHON, model, lambda f: f))
    assert len(traces) <= 2


def test_an_optimiser_that_steps_only_if_the_gradient_is_finite():
    w = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([w], lr=0.5)

    @native
    def step(x):
        optimizer.zero_grad()
        (w * x).sum().backward()
        torch.cond(w.grad.isfinite().all(), optimizer.step, lambda: None)

    for value in (torch.nan, 1.0, torch.inf, 2.0):
        step(torch.full((2,), value))
    assert w.tolist() == [-0.5, -0.5]


@pytest.mark.parametrize("randomness", [None, "same", "different"])
def test_random_numbers_are_those_of_eager_code(randomness):
    def walk(x):
        before = torch.rand(())
        end, steps = torch.while_loop(lambda x, n: x < 3, lambda x, n: (x + torch.rand(()), n + 1), (x, 0))
        noise = scan(lambda c, _: (c, torch.cond(x > 1, lambda: torch.rand(2), lambda: torch.rand(3)[1:])), x, length=3)
        return before, end, steps, noise[1], torch.rand(())

    f = walk if randomness is None else torch.vmap(walk, randomness=randomness)
    starts = [torch.tensor(each) for each in ([[0.0, 2.5], [2.0, 2.0], [9.0, 0.5]] if randomness else [0.0, 2.0, 9.0])]
    runs = []
    for each in (f, native(f)):
        torch.manual_seed(0)
        runs.append([*map(each, starts), torch.rand(2)])
    assert_close(*runs)
    assert runs[1][0][3].unique().numel() == (12 if randomness else 6)


def test_vmap_refuses_random_numbers_in_a_body_by_default():
    with warnings.catch_warnings(action="ignore"), pytest.raises(RuntimeError, match="randomness="):
        torch.compile(torch.vmap(lambda x: scan(lambda c, _: (c + torch.rand(()), None), x, length=2)[0]))(
            torch.ones(2)
        )


def test_a_mask_from_outside_keeps_padded_steps_out_of_the_gradient():
    def loss(xs):
        logs = scan(lambda c, x: (c, (x * c).sqrt()), xs[0], xs)[1]
        return torch.where(xs > 0, logs, 0).sum()

    xs = doubles(1.0, 4.0, -1.0)
    assert native(torch.func.grad(loss))(xs).tolist() == [2, 0.25, 0]


def test_operands_and_results_may_be_written_before_backward():
    def f(x):
        h = x * 1
        last, ys = scan(lambda c, row: (c + row, c), h[0], h)
        h += ys.mul_(2)
        return torch.autograd.grad(h.sum() + last, x)[0]

    x = torch.ones(3, requires_grad=True)
    assert_close(native(f)(x), f(x))


def test_results_require_gradients_as_in_eager_code():
    f = torch.compile(lambda x: scan(lambda c, _: ((c[0] + 1, c[1] * x), None), (0.0, 1.0), length=2)[0], check=True)
    for _ in range(2):
        assert [y.requires_grad for y in f(torch.ones((), requires_grad=True))] == [False, True]


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x.cos())
        return x.sin()

    @staticmethod
    def backward(ctx, g):
        return -g * ctx.saved_tensors[0]


def test_a_function_in_a_body_keeps_its_rule():
    def by_scan(x):
        return scan(lambda c, _: (Reversal.apply(c), None), x, length=3)[0]

    def by_while(x):
        return repeated(Reversal.apply, x, 3)

    grad, x = torch.func.grad, doubles(0.5)
    assert_close(native(grad(grad(by_scan)))(x), grad(grad(by_scan))(x))
    assert_close(native(grad(by_while))(x), grad(by_while)(x))
    with pytest.warns(UserWarning, match="has a Function, and is differentiated twice"):
        assert_close(torch.compile(grad(grad(by_while)))(x), grad(grad(by_while))(x))


@pytest.mark.parametrize("wrap", [native, torch.vmap], ids=["compile", "vmap"])
@pytest.mark.parametrize("program", [branch, loop, recurrence])
def test_taylor_mode_and_laplacians(program, wrap):
    xs, w = inputs()

    def derivatives(ops, x):
        def f(x):
            return program(ops, x, w)

        return torch.stack([*torch.func.jet(f, (x,), ((w, x, w),))[1], torch.func.laplacian(f)(x)])

    want = torch.stack([derivatives(PYTHON, x) for x in xs])
    ours = wrap(lambda x: derivatives(OURS, x))
    assert_close(ours(xs) if wrap is torch.vmap else torch.stack(list(map(ours, xs))), want)


def test_sparse_jacobians_keep_their_pattern():
    def smoothed(x):
        return scan(lambda c, _: (c + c.roll(1).sin(), None), x, length=2)[0]

    def chosen(x):
        return torch.cond(x[0] > 0, smoothed, torch.exp, (x,))

    def entries(f):
        jacobian = torch.func.sparse_jacobian(f)
        return lambda x: ((found := jacobian(x)).to_dense(), len(found.rows))

    x = torch.linspace(1, 2, 8, dtype=torch.float64)
    assert_close(native(entries(smoothed))(x), (torch.func.jacrev(smoothed)(x), 24))
    compiled = torch.compile(entries(chosen), fullgraph=True)
    for y in (x, -x):
        assert_close(compiled(y), (torch.func.jacrev(chosen)(y), 24))


# Bodies that cannot be traced


def counts_in_a_variable(x):
    count = 0

    def step(y):
        nonlocal count
        count += 1
        return y * count

    return repeated(step, x, 3) + count


def fills_a_list(x):
    seen = []
    repeated(lambda y: seen.append(y) or y * 2, x, 3)
    return sum(seen)


def fills_a_list_in_the_other_branch(x):
    seen = []
    return torch.cond(x > 0, lambda: x, lambda: seen.append(x) or x) + len(seen)


class Tally:
    count = 0

    def step(self, y):
        self.count += 1
        return y * self.count


def counts_in_an_attribute(x):
    return repeated(Tally().step, x, 3)


def writes_to_an_array(x):
    count = np.zeros(1)
    return repeated(lambda y: y * np.add(count, 1, out=count)[0], x, 3)


def advances_an_iterator(x):
    factors = iter([2, 3, 4, 5])
    return repeated(lambda y: y * next(factors), x, 3)


def reads_a_value(x):
    return repeated(lambda y: y * 2 if y < 3 else y + 1, x, 3)


def reads_what_it_writes(x):
    total = torch.ones(())
    return repeated(lambda y: y * total.item() + total.add_(1), x, 3)


def writes_through_an_alias(x):
    both = x.repeat(2)
    first = both[0]
    return repeated(lambda y: y * first + both.add_(1)[1], x, 3)


def writes_to_its_row(x):
    xs = x.repeat(2)
    return scan(lambda c, row: (c + row.mul_(2), None), x, xs)[0] + xs.sum()


def is_impure(x):
    return repeated(lambda y: y + random.random(), x, 3)


def seeds_a_generator(x):
    return repeated(lambda y: y + torch.rand((), generator=torch.Generator().manual_seed(1)), x, 3)


def registers_a_hook(x):
    def step(y):
        y.register_hook(lambda g: g * 3)
        return y * 2

    x = x.clone().requires_grad_()
    return torch.autograd.grad(repeated(step, x, 3), x)[0]


def differentiates_through_earlier_steps(x):
    w = x.clone().requires_grad_()
    return repeated(lambda y: y * w + torch.autograd.grad(y * w, w, retain_graph=True)[0], x, 3).detach()


def calls_backward(x):
    w = x.clone().requires_grad_()
    repeated(lambda y: (y * w).backward() or y * 2, x, 3)
    return w.grad


def clears_a_gradient_in_the_other_branch(x):
    w = x.clone().requires_grad_()
    w.grad = x * 2
    torch.cond(x > 0, lambda: None, lambda: setattr(w, "grad", None))
    return w.grad


def catches_an_error(x):
    def step(y):
        try:
            return torch.linalg.cholesky(y.reshape(1, 1)).sum() - 1.2
        except RuntimeError:
            return -y

    return repeated(step, x, 3)


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (counts_in_a_variable, "changes count"),
        (fills_a_list, "changes seen"),
        (fills_a_list_in_the_other_branch, "changes seen"),
        (counts_in_an_attribute, "changes count"),
        (writes_to_an_array, "changes count"),
        (advances_an_iterator, "iterator .* through factors"),
        (reads_a_value, "Python reads the value"),
        (reads_what_it_writes, "writes to a tensor that Python reads"),
        (writes_through_an_alias, "through another tensor"),
        (writes_to_its_row, "its row of xs"),
        (is_impure, "random"),
        (seeds_a_generator, "Generator"),
        (registers_a_hook, "registers a hook"),
        (differentiates_through_earlier_steps, "earlier steps"),
        (calls_backward, "cannot be traced"),
        (clears_a_gradient_in_the_other_branch, r"changes a \.grad"),
        (catches_an_error, "may catch an error"),
    ],
)
def test_what_cannot_be_traced_runs_in_python_with_a_warning(f, reason):
    compiled = torch.compile(f)
    with pytest.warns(UserWarning, match=reason):
        for value in (1.0, 2.0):
            random.seed(0)
            want = f(torch.tensor(value))
            random.seed(0)
            assert_close(compiled(torch.tensor(value)), want)


def test_a_branch_that_is_not_taken_prints_nothing(capsys):
    with pytest.warns(UserWarning, match="print"):
        torch.compile(lambda pred: torch.cond(pred, lambda: None, lambda: print("no")))(YES)
    assert not capsys.readouterr().out


def test_a_body_may_set_up_state_in_the_first_call(traces):
    cache = {}

    def step(y):
        if "scale" not in cache:
            cache["scale"] = torch.full((), 2.0)
        return y * cache["scale"]

    f = native(lambda x, count: repeated(step, x, count))
    assert [f(torch.ones(()), torch.tensor(count)).item() for count in (1, 2, 3, 4)] == [2, 4, 8, 16]
    assert len(traces) == 2


def test_tracing_leaves_alone_what_another_thread_changes_meanwhile():
    class Trainer:
        def __init__(self):
            self.batches = []

        def step(self, y):
            return y * 2

    trainer = Trainer()
    before = PythonState(trainer.step)
    trainer.batches.append(1)
    trainer.is_done = True
    assert before.undo_changes() is None
    assert vars(trainer) == {"batches": [1], "is_done": True}


def test_an_optimiser_may_make_its_state_in_a_branch():
    def trained(wrap):
        w = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.Adam([w], lr=0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            (w * x).square().sum().backward()
            torch.cond(w.grad.isfinite().all(), optimizer.step, lambda: None)

        for value in (1.0, 2.0, torch.inf, 3.0):
            step(torch.full((2,), value))
        return w

    assert_close(trained(native), trained(lambda f: f))


def test_the_warning_about_an_if_names_the_remedy():
    with pytest.warns(UserWarning, match=r"numtensor\.cond, numtensor\.while_loop"):
        torch.compile(lambda x: x if x > 0 else -x)(torch.ones(()))
