"""A compiled branch or loop leaves what eager code leaves: None for an unused gradient, and writes before an error."""

import copy
import warnings

import pytest

import numtensor as torch
from numtensor.autograd import outcomes
from numtensor.compilation import compiled as compiler
from numtensor.compilation.variant import Variant
from numtensor.func import scan
from numtensor.testing import assert_close

pytestmark = pytest.mark.usefixtures("fewer_kernels")


def native(f):
    return torch.compile(f, fullgraph=True)


def eager(f):
    return f


def numbers(*values):
    return torch.tensor(values, dtype=torch.float64)


def weights(count=3):
    return [numbers(0.5 + index).requires_grad_() for index in range(count)]


def branch(a, b, c, x):
    return torch.cond(x[0] > 0, lambda: (a * c).sin(), lambda: (b * c).sin())


def through_other_ops(a, b, c, x):
    first, second = a.sin(), b.sin()
    return torch.cond(x[0] > 0, lambda y: y * y, lambda y: second * c, (first,)) * c


def result_that_is_dropped(a, b, c, x):
    return torch.cond(x[0] > 0, lambda: (c * c, a * b), lambda: (a * c, b * b))[0]


def two_in_a_row(a, b, c, x):
    y = torch.cond(x[0] > 0, lambda: a * a, lambda: b * b)
    return torch.cond(x[1] > 0, lambda: y * c, lambda: c * c)


def nested(a, b, c, x):
    return torch.cond(x[0] > 0, lambda: torch.cond(x[1] > 0, lambda: a * a, lambda: b * b), lambda: c * c)


def loop(a, b, c, x):
    return torch.while_loop(lambda i, y: i < x.sum(), lambda i, y: (i + 1, (y * b).sin()), (0.0, a * c))[1]


def rotating_loop(a, b, c, x):
    return torch.while_loop(lambda i, *_: i < x.sum() + 1, lambda i, p, q, r: (i + 2, q * q, r, p), (0.0, a, b, c))[1]


def branch_in_a_scan(a, b, c, x):
    def step(y, row):
        return torch.cond(row > 0, lambda: (y * a).sin(), lambda: (y * b).sin()), y * y

    last, rows = scan(step, c, x)
    return last + rows.sum()


def batched(a, b, c, x):
    return torch.vmap(lambda row: torch.cond(row > 0, lambda: a * c, lambda: b * c))(x).sum() * c


def in_a_laplacian(a, b, c, x):
    return torch.func.laplacian(lambda y: branch(a, b, y, x).sum())(c)


SAMPLE = [branch, loop, branch_in_a_scan]
OTHERS = [through_other_ops, result_that_is_dropped, two_in_a_row, nested, rotating_loop, batched, in_a_laplacian]
PROGRAMS = [*SAMPLE, *[pytest.param(each, marks=pytest.mark.slow) for each in OTHERS]]
WAYS = [numbers(1, 1), numbers(-1, -1), numbers(1, -1), numbers(-1, 1)] * 2


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_backward_pass_from_outside(program, create_graph, traces):
    def gradients(f, x):
        given = weights()
        return torch.autograd.grad(f(*given, x).sum(), given, allow_unused=True, create_graph=create_graph)

    compiled = native(program)
    wanted = [gradients(program, x) for x in WAYS]
    assert any(each is None for grads in wanted for each in grads)
    assert_close([gradients(compiled, x) for x in WAYS], wanted)
    assert len(traces) == 1


@pytest.mark.parametrize("program", PROGRAMS)
def test_gradients_that_are_taken_inside(program, traces):
    given = weights()

    def gradients(x):
        return torch.autograd.grad(program(*given, x).sum(), given, allow_unused=True)

    compiled = native(gradients)
    wanted = list(map(gradients, WAYS))
    assert_close(list(map(compiled, WAYS)), wanted)
    assert len(traces) == len({tuple(each is None for each in grads) for grads in wanted})


@pytest.mark.parametrize("penalty", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("program", [branch, pytest.param(loop, marks=pytest.mark.slow)])
def test_an_optimiser_leaves_an_unused_parameter_alone(program, penalty, traces):
    def trained(wrap):
        given, calls = weights(), torch.zeros(1, dtype=torch.float64)
        optimizer = torch.optim.SGD(given, lr=0.01, momentum=0.5, weight_decay=0.5)

        @wrap
        def step(x):
            calls.add_(1)  # a replay that is undone must not count
            optimizer.zero_grad()
            loss = (program(*given, x) * torch.rand(1, dtype=torch.float64)).sum()
            if penalty:
                loss = torch.autograd.grad(loss, given[2], create_graph=True)[0].square().sum()
            loss.backward()
            optimizer.step()

        torch.manual_seed(0)
        seen = []
        for x in WAYS * 2:
            step(x)
            seen.append(copy.deepcopy([calls, given, [each.grad for each in given]]))
        return seen

    assert_close(trained(native), trained(eager))
    assert len(traces) <= 5


def test_one_trace_serves_where_no_gradient_can_be_none(traces):
    a, b, c = weights()
    a.grad, b.grad = torch.zeros_like(a), torch.zeros_like(b)

    @native
    def step(x):
        c.grad = None
        branch(a, b, c, x).sum().backward()

    for x in WAYS:
        step(x)
    assert len(traces) == 1


def gradients_of_gated_sum(given, gates):
    terms = [torch.cond(gate > 0, lambda w=w: w * w, lambda: gates[:1] * 1) for w, gate in zip(given, gates)]
    return torch.autograd.grad(sum(terms, given[-1]).sum(), given, allow_unused=True)


@pytest.mark.parametrize("passes", [1, 2])
def test_a_replay_that_is_undone_names_the_next_variant(passes, monkeypatch):
    given = weights()

    def gradients(x):
        return [gradients_of_gated_sum(given, gates) for gates in (x, x[:1] * x[1:])[:passes]]

    compiled = native(gradients)
    for x in WAYS[:4]:
        compiled(x)
    replays = []
    replay = Variant.__call__
    monkeypatch.setattr(Variant, "__call__", lambda *args: (replays.append(None), replay(*args))[1])
    for x in WAYS[:4]:  # each is the one that has gone unused for longest
        replays.clear()
        assert_close(compiled(x), gradients(x))
        assert len(replays) == 2


def test_more_conditions_than_an_outcome_has_bits(monkeypatch, traces):
    monkeypatch.setattr(outcomes, "BITS", 1)
    given = weights()
    compiled = native(lambda x: gradients_of_gated_sum(given, x))
    assert_close(list(map(compiled, WAYS)), [gradients_of_gated_sum(given, x) for x in WAYS])
    assert len(traces) == 4


def test_each_outcome_is_traced_and_checked(traces):
    given = weights()
    compiled = torch.compile(lambda x: gradients_of_gated_sum(given, x), check=True)
    assert_close(list(map(compiled, WAYS)), [gradients_of_gated_sum(given, x) for x in WAYS])
    assert len(traces) == 4


def test_a_replay_that_is_undone_spoils_no_graph():
    a, b, c = weights()
    optimizer = torch.optim.SGD([a, b], lr=0.1)

    @native
    def step(x):
        optimizer.zero_grad()
        branch(a, b, c.detach(), x).sum().backward()
        optimizer.step()

    for x in (*WAYS[:2], *WAYS[:3]):
        step(x)
    square = a * a
    step(WAYS[1])  # which first tries the variant that writes to a
    assert torch.autograd.grad(square, a)[0] == 2 * a


def test_no_hook_hears_of_an_untaken_branch():
    a, b, c = weights()
    b.grad = torch.zeros_like(b)
    b.register_hook(lambda g: g + 1)
    with pytest.warns(UserWarning, match="has a hook"):
        torch.compile(lambda x: branch(a, b, c, x).sum().backward())(WAYS[0])
    assert b.grad.item() == 0


def root_if_positive(w, x):
    root = (w * x).sqrt()
    return (torch.cond(x[0] > 0, lambda: root * w, lambda: x * w) + w).sum()


def root_in_a_loop(w, x):
    root = (w * x).sqrt()
    return torch.while_loop(lambda i, y: i < x[0], lambda i, y: (i + 1, y * root), (0.0, w * w))[1].sum()


@pytest.mark.parametrize("program", [root_if_positive, pytest.param(root_in_a_loop, marks=pytest.mark.slow)])
def test_an_infinite_slope_behind_code_that_did_not_run_is_dropped(program):
    (w,) = weights(1)
    compiled, slope = native(program), native(torch.func.grad(program))
    for x in (numbers(1), numbers(0), numbers(2)):
        wanted = torch.autograd.grad(program(w, x), w)[0]
        assert_close(torch.autograd.grad(compiled(w, x), w)[0], wanted)
        assert_close(slope(w.detach(), x), wanted)


def test_an_outcome_that_two_threads_have_traced_counts_once(monkeypatch):
    monkeypatch.setattr(compiler, "MAX_OUTCOMES", 2)
    given = weights()
    compiled = native(lambda x: gradients_of_gated_sum(given, x))
    compiled(WAYS[0])
    compiled._cases *= 2
    assert_close(compiled(WAYS[1]), gradients_of_gated_sum(given, WAYS[1]))


def test_too_many_outcomes_run_eagerly(monkeypatch):
    monkeypatch.setattr(compiler, "MAX_OUTCOMES", 1)
    given = weights()
    used = torch.compile(lambda x: torch.autograd.grad(branch(*given, x).sum(), given, allow_unused=True))
    assert used(WAYS[0])[1] is None
    with pytest.warns(UserWarning, match="too many different sets of gradients"):
        assert used(WAYS[1])[0] is None
    with warnings.catch_warnings(action="error"):
        assert used(WAYS[0])[1] is None


def adding_in_a_scan(total, table, places):
    scan(lambda _, place: (None, total.add_(table[place]) * 1), None, places)


def adding_in_a_while_loop(total, table, places):
    torch.while_loop(lambda i: i < 3, lambda i: (total.add_(table[places[i]]), i + 1)[1], (0,))


def adding_in_a_branch(total, table, places):
    torch.cond(places[0] >= 0, lambda: total.add_(1) * table[places], lambda: total * table[:1].expand(3))


def adding_in_a_transform(total, table, places):
    torch.vmap(lambda place: total.add_(1) * table[place])(places)


@pytest.mark.parametrize("fails_when_traced", [False, True])
@pytest.mark.parametrize(
    "adding", [adding_in_a_scan, adding_in_a_while_loop, adding_in_a_branch, adding_in_a_transform]
)
def test_the_writes_before_an_error_stay(adding, fails_when_traced, traces):
    def totals(wrap):
        total, table = numbers(0), numbers(1, 10, 100)
        f = wrap(lambda places: adding(total.mul_(2), table, places))
        if not fails_when_traced:
            f(torch.tensor([0, 1, 2]))
        with pytest.raises(IndexError):
            f(torch.tensor([2, 1, 3]))
        after_error = total.item()
        f(torch.tensor([1, 1, 1]))
        return after_error, total.item()

    assert totals(native) == totals(eager)
    assert len(traces) == 1 + fails_when_traced
