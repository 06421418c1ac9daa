"""A loop that touches one row in each step does work in proportion to its steps, in every mode, and is still right."""

import math

import pytest

import numtensor as torch
from numtensor import func
from numtensor.core import reuse
from numtensor.testing import assert_close
from tests.support import loops
from tests.support.loops import LOOPS, nested, work_of

MODES = [
    "grad", "vjp", "jvp", "vmap", "jacrev", "jacfwd", "functionalize", "create_graph", "backward create_graph",
    "backward create_graph create_graph", "vmap grad", "grad vmap", "grad grad", "jvp grad", "grad jvp", "jvp jvp",
    "backward grad", "functionalize grad vmap", "jet", "laplacian", "grad jet", "grad vmap laplacian",
]  # fmt: skip
WIDTH = 512  # 8 rows make a large tensor


def rows(count, width=WIDTH, dtype=torch.float64):
    return (torch.arange(count * width, dtype=torch.float64).view(count, width).cos() / 2).to(dtype)


def cases(every):
    """By default one in `every`, such that each loop and each mode has some."""
    return [
        pytest.param(loop, modes, marks=[pytest.mark.slow] if (row + column) % every else [])
        for row, loop in enumerate(LOOPS)
        for column, modes in enumerate(MODES)
        if "saving_rows" not in loop.__name__ or "create_graph" not in modes
    ]


@pytest.fixture
def copying(monkeypatch):
    """Calls a function with no tensor large enough for anything but whole copies."""

    def call(f, *args):
        with monkeypatch.context() as patch:
            patch.setattr(reuse, "MIN_BYTES", math.inf)
            return f(*args)

    return call


@pytest.mark.parametrize(("loop", "modes"), cases(every=13))
def test_the_work_is_linear_and_the_result_is_that_of_copies(loop, modes, copying):
    f = nested(modes, loop)
    assert work_of(f, rows(48)) < 3.4 * work_of(f, rows(16))
    assert_close(f(rows(16)), copying(f, rows(16)), rtol=1e-9, atol=0)


def test_the_count_tells_copies_apart(copying):
    f = loops.grad(loops.recurrence)
    assert copying(work_of, f, rows(48)) > 6 * copying(work_of, f, rows(16))


def replayed_elements(compiled):
    (case,) = compiled._cases
    return sum(
        op.args[-1].layout.numel if op.run else op.out.layout.numel
        for group in case.variant.forward.groups
        for op in group.ops
    )


@pytest.mark.parametrize(
    ("loop", "modes"),
    [
        pytest.param(loop, modes, marks=[] if (loop, modes) == (loops.recurrence, "grad") else [pytest.mark.slow])
        for loop in LOOPS
        for modes in ("grad", "jvp", "vmap grad", "grad grad", "backward create_graph")
        if "saving_rows" not in loop.__name__ or "create_graph" not in modes
    ],
)
def test_a_trace_and_its_replay_are_linear(loop, modes):
    f = nested(modes, loop)
    replayed = []
    for count in (16, 48):
        compiled = torch.compile(f, fullgraph=True)
        compiled(rows(count))
        assert_close(compiled(rows(count).sin()), f(rows(count).sin()), rtol=1e-9, atol=0)
        replayed.append(replayed_elements(compiled))
    assert replayed[1] < 3.4 * replayed[0]


@pytest.mark.parametrize("loop", [loops.index_put, loops.index_add, loops.gathers])
def test_a_sparse_hessian_keeps_its_pattern(loop, copying):
    got, want = func.sparse_hessian(loop)(rows(16)), copying(func.sparse_hessian(loop), rows(16))
    assert_close([got.rows, got.columns, got.values], [want.rows, want.columns, want.values])


@pytest.fixture
def small_tensors_too(monkeypatch):
    monkeypatch.setattr(reuse, "MIN_BYTES", 0)


def twice_written(x):
    """The second write is the first that can reuse memory."""
    y = x * 1
    y[0] = 1
    y[1] = 2
    return y


@pytest.mark.usefixtures("small_tensors_too")
class TestWhatHoldsAnOldValueKeepsIt:
    X = rows(8, 3)

    @pytest.mark.parametrize("part", [slice(None), slice(1, None), 2])
    @pytest.mark.parametrize("modes", ["grad", "grad jvp", "grad vmap", "jvp grad", "grad functionalize"])
    def test_a_node(self, modes, part, copying):
        def f(x):
            y = twice_written(x)
            total = y[part].sin().sum() + (y * y).sum()
            y[2] = x[3]
            y[3] += 1
            return total * y.sum()

        assert_close(nested(modes, f)(self.X), copying(nested(modes, f), self.X))

    def test_a_tangent_that_was_passed_on(self):
        def f(x):
            y = twice_written(x)
            whole, row = y + 1, y[2] + 1
            y[2] = 0
            return whole[2], row

        assert_close(func.jvp(f, (self.X,), (self.X * 3,))[1], (self.X[2] * 3,) * 2)

    def test_a_numpy_array(self):
        def f(x):
            y = twice_written(x)
            array = y.numpy()
            y[2] = 5
            return torch.tensor(array[2])

        assert_close(func.functionalize(f)(self.X), self.X[2])

    def test_a_gradient_that_a_hook_has_seen(self):
        seen = []

        def f(x):
            y = twice_written(x)
            y[2] = 3
            y.register_hook(seen.append)
            y[3] = 4
            y[4] = 5
            return y.sum()

        func.grad(f)(self.X)
        assert seen[0][:, 0].tolist() == [1, 1, 1, 0, 0, 1, 1, 1]

    def test_an_argument_until_the_transform_ends(self):
        def f(x):
            for i in range(4):
                x[i] = 0
            return torch.tensor(array.copy())

        x = self.X.clone()
        array = x.numpy()
        assert_close(func.functionalize(f)(x), self.X)
        assert_close(x, torch.cat([torch.zeros_like(x[:4]), self.X[4:]]))

    def test_the_target_of_a_write_that_is_refused(self):
        def f(x):
            y = twice_written(x)
            row = y[2]
            with pytest.raises(IndexError):
                y[torch.tensor([2, 8])] = 7
            return y, row * 1

        assert_close(func.functionalize(f)(self.X), (twice_written(self.X), self.X[2]))


@pytest.mark.usefixtures("small_tensors_too")
class TestViews:
    X = rows(8, 3)

    def test_a_hook_can_read_one_that_was_taken_before_other_writes(self):
        def f(x):
            y = twice_written(x)
            row = y[5]
            y[2] = 3
            x.register_hook(lambda g: g * row)
            return y.sum()

        assert_close(func.grad(f)(self.X)[3], self.X[5])

    def test_one_that_is_left_behind_stays_usable(self):
        cache = []

        def f(x):
            cache.append(twice_written(self.X)[5])
            return x.sum()

        func.grad(f)(self.X)
        assert_close(cache[0] + 0, self.X[5])

    def test_results_still_share_memory(self):
        def f(x):
            y = twice_written(x)
            row = y[5]
            row.sin()
            return y, row

        for transform in (func.functionalize, torch.vmap):
            y, row = transform(f)(self.X[None].repeat(8, 1, 1))
            row.fill_(9)
            assert (y == 9).sum() == row.numel()


@pytest.mark.parametrize("modes", ["grad", "jvp", "vmap grad"])
@pytest.mark.parametrize("place", [lambda i: i, lambda i: torch.tensor([i])], ids=["ints", "tensors"])
def test_writes_to_an_argument_and_to_a_captured_tensor(modes, place):
    def work(count):
        captured = rows(count)

        def f(x):
            for i in range(1, count):
                captured[place(i)] = captured[i - 1].cos()
                x[place(i)] = x[i - 1] * captured[i]
            return x.sum()

        return work_of(nested(modes, f), rows(count))

    assert work(48) < 3.4 * work(16)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64])
def test_other_dtypes(dtype, copying):
    def f(x):
        out = x * 1
        for i in range(1, len(x)):
            out[i] = out[i - 1] / 2 + x[i]
        return out.abs().sum()

    gradient = func.grad(f)
    assert work_of(gradient, rows(96, dtype=dtype)) < 3.4 * work_of(gradient, rows(32, dtype=dtype))
    assert_close(gradient(rows(32, dtype=dtype)), copying(gradient, rows(32, dtype=dtype)))


@pytest.mark.parametrize("mode", [func.jacfwd, func.jacrev])
def test_an_element_that_a_loop_has_overwritten_spoils_no_derivative(mode, small_tensors_too):
    def f(x):
        y = x.sqrt()
        for i in range(4):
            y[i] = 0
        return y.sqrt()

    x = torch.tensor([0.0, 0, 0, 0, 1, 1, 1, 1])
    assert_close(mode(f)(x), torch.diag(x / 4))


def test_a_replay_writes_by_an_index_into_its_input():
    def step(table, index, values):
        table.index_add_(0, index, values)
        table[index - 1] = table[index]

    compiled, got, want = torch.compile(step, fullgraph=True), rows(32), rows(32)
    for index in torch.tensor([[1, 1], [0, 5], [7, 6]]):
        compiled(got, index, rows(2))
        step(want, index, rows(2))
    with pytest.raises(IndexError, match="32"):
        compiled(got, torch.tensor([3, 32]), rows(2))
    assert_close(got, want)
    assert replayed_elements(compiled) < got.numel()


@pytest.mark.parametrize("dim", [0, 1])
def test_samples_gather_from_a_tensor_that_they_share(dim):
    table, indices = rows(16), torch.tensor([[3, 0], [1, 1], [15, 2]])
    got = torch.vmap(lambda index: table.index_select(dim, index))(indices)
    assert got.is_contiguous() and got.equal(torch.stack([table.index_select(dim, index) for index in indices]))
