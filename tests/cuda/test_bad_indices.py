"""A bad index raises at the next wait. Until then no value leaves the GPU, and nothing is overwritten."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import numtensor as torch
import numtensor.nn.functional as F
from numtensor.kernels.cuda.runtime import faults
from numtensor.kernels.cuda.runtime.device import gpu
from tests.support.cuda.comparing import numbered, whole
from tests.support.dropping import finalisers_in_python


def on_gpu(*values):
    return torch.tensor(values, device="cuda")


def test_it_overwrites_nothing_and_the_first_op_is_named():
    x, index = numbered(2, 3).cuda(), on_gpu(1, 3)
    x[index - 1, index] = -1
    x.gather(1, index[None] + 5)
    with pytest.raises(IndexError, match="index: index 2 is out of bounds for a dim of size 2"):
        torch.cuda.synchronize()
    assert x.tolist() == numbered(2, 3).tolist()


INDEXED_WRITES = {
    "scatter_": lambda x, index: x.scatter_(1, index[None], 0),
    "scatter_reduce_": lambda x, index: x.scatter_reduce_(0, index[:, None], x * 0, "amin", include_self=False),
    "index_add_": lambda x, index: x.index_add_(0, index, x * 2),
    "index_copy_": lambda x, index: x.index_copy_(0, index, x * 2),
    "index_fill_": lambda x, index: x.index_fill_(0, index, 0),
    "put_": lambda x, index: x.put_(index, x[0, :2] * 2),
    "masked_scatter_": lambda x, index: x.masked_scatter_(x <= index[1], x[0] * 2),
    "index_put_ with sums in 16 bits": lambda x, index: x.index_put_((index,), x * 2, accumulate=True),
}


@pytest.mark.parametrize("name", INDEXED_WRITES)
def test_an_indexed_write_is_not_left_half_done_and_none_follows_it(name):
    start = numbered(2, 3, dtype=torch.float16 if "16 bits" in name else torch.float32)
    write, x, good = INDEXED_WRITES[name], start.cuda(), on_gpu(0, 1)
    write(x, on_gpu(1, 9))
    write(x, good)
    with pytest.raises((IndexError, RuntimeError), match=f"^{name.split()[0]}: "):
        torch.cuda.synchronize()
    assert x.tolist() == start.tolist()
    assert write(x, good).tolist() == write(start, good.cpu()).tolist()


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("index_select", lambda x, index: x.index_select(0, index)),
        ("embedding", lambda x, index: F.embedding(index, x)),
        ("cross_entropy", F.cross_entropy),
        ("nll_loss", F.nll_loss),
    ],
)
def test_the_error_names_the_guilty_op_and_not_the_one_that_waits(name, call):
    spoilt = call(numbered(2, 3).cuda(), on_gpu(0, 7))
    with pytest.raises(IndexError, match=f"^{name}: .*7 is out of bounds"):
        spoilt.nonzero()


@pytest.mark.parametrize(
    "leave", [torch.Tensor.cpu, repr, bool, torch.Tensor.__dlpack__, lambda x: x.__cuda_array_interface__]
)
def test_no_value_leaves_the_gpu(leave):
    spoilt = numbered(3).cuda()[on_gpu(3)]
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        leave(spoilt)


def test_a_loop_does_not_take_the_error_for_its_end():
    x, positions = numbered(3).cuda(), on_gpu(0, 7, 1)

    class Samples:
        def __getitem__(self, number):
            return positions.tolist()[number]

    with pytest.raises(RuntimeError, match="index 7 is out of bounds"):
        for position in Samples():
            x[on_gpu(position)]


def test_the_guilty_thread_gets_the_error_although_another_waited_first():
    x = numbered(3).cuda()
    spoilt = x[on_gpu(7)]
    with ThreadPoolExecutor(1) as other, pytest.raises(IndexError, match="index 7"):
        other.submit(spoilt.tolist).result()
    with pytest.raises(IndexError, match="index 7"):
        spoilt.tolist()
    assert x.tolist() == [1, 2, 3]


def test_a_thread_learns_of_its_skipped_write_while_the_guilty_launch_has_not_returned(monkeypatch):
    x, good, bad = numbered(3).cuda(), on_gpu(0), on_gpu(7)
    run_noting = faults.run_noting
    x.grad = torch.ones_like(x)
    optimizer = torch.optim.SGD([x], lr=1)

    def step_and_read():
        optimizer.step()
        return x.tolist()

    def with_another_thread_before_it_returns(sites, launch, *words):
        def slow(*words):
            launch(*words)
            with ThreadPoolExecutor(1) as other, pytest.raises(IndexError, match=r"^gather: index 7"):
                other.submit(step_and_read).result()

        run_noting(sites, slow, *words)

    with monkeypatch.context() as patched:
        patched.setattr(faults, "run_noting", with_another_thread_before_it_returns)
        x.gather(0, bad)
    with pytest.raises(IndexError, match="index 7"):
        torch.cuda.synchronize()
    assert x.gather(0, good).item() == 1


def test_ctrl_c_while_the_record_is_cleared_does_not_lose_the_error(monkeypatch, sigint_raises):
    spoilt, upload = numbered(3).cuda()[on_gpu(7)], gpu().upload_bytes
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(gpu(), "upload_bytes", lambda *args: (upload(*args), signal.raise_signal(signal.SIGINT)))
        spoilt.tolist()
    with pytest.raises(IndexError, match="index 7"):
        spoilt.tolist()


def test_ctrl_c_cannot_be_lost_when_a_check_is_dropped():
    checks = [faults.checked(print, IndexError)]
    known = len(faults._sites)
    assert not finalisers_in_python(checks.clear)
    assert len(faults._sites) < known


def test_a_loop_with_a_grad_scaler_can_go_on_after_the_error():
    weight = whole(2, 3).cuda().requires_grad_()
    optimizer, scaler = torch.optim.SGD([weight], lr=1), torch.amp.GradScaler()

    def step(labels):
        optimizer.zero_grad()
        scaler.scale(F.nll_loss(weight, labels, reduction="sum")).backward()
        scaler.step(optimizer)
        scaler.update()

    with pytest.raises(IndexError, match="target 3"):
        step(on_gpu(0, 3))
    step(on_gpu(0, 2))
    assert (weight.cpu() - whole(2, 3)).tolist() == [[1, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("wrap", [lambda step: step, torch.compile(fullgraph=True)], ids=["eager", "compiled"])
def test_a_step_with_a_bad_label_changes_no_weight_and_no_state(wrap):
    weight = whole(2, 3).cuda().requires_grad_()
    optimizer = torch.optim.Adam([weight])

    @wrap
    def step(labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(weight, labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    def everything():
        return [each.tolist() for each in (weight, *optimizer.state[weight].values())]

    for _ in range(3):
        step(on_gpu(0, 2))
    before = everything()
    with pytest.raises(IndexError, match=r"^cross_entropy( or nll_loss)?: target 3 is out of bounds"):
        step(on_gpu(0, 3)).item()
    assert everything() == before
    step(on_gpu(0, 2))
    assert all(new != old for new, old in zip(everything(), before))


def test_a_replay_stops_its_later_writes():
    @torch.compile(fullgraph=True)
    def step(x, last, index):
        x.add_((x * 2).cumsum(0).gather(0, index).cumsum(0))
        last.copy_(x.sum())

    x, last = on_gpu(1.0, 1.0), on_gpu(0.0, 0.0, 0.0)
    step(x, last, on_gpu(0, 0))
    with pytest.raises(IndexError, match="7"):
        step(x, last, on_gpu(0, 7))
        torch.cuda.synchronize()
    assert last.tolist() == [8] * 3
    step(x, last, on_gpu(0, 0))
    assert x.tolist() == [9, 17]


def test_a_replay_of_indexed_writes_is_stopped_too():
    @torch.compile(fullgraph=True)
    def put(x, index):
        x[index] = x[index] + 1

    x, good, bad = torch.zeros(64, device="cuda"), on_gpu(1), on_gpu(64)
    for _ in range(3):
        put(x, good)
    put(x, bad)
    put(x, good)
    with pytest.raises(IndexError, match="64"):
        torch.cuda.synchronize()
    assert x.tolist() == [0, 3] + [0] * 62


@pytest.mark.parametrize(
    ("name", "options", "wrap"),
    [
        ("NAdam", {}, None),
        ("ASGD", dict(t0=0), None),
        ("NAdam", dict(differentiable=True), None),
        ("Adafactor", {}, None),
        ("Muon", dict(ns_steps=1), None),
        ("SGD", dict(momentum=0.5), torch.compile(fullgraph=True)),
    ],
    ids=["NAdam", "ASGD", "with ops", "Adafactor", "Muon", "compiled by itself"],
)
def test_no_optimiser_steps_while_an_error_waits(name, options, wrap):
    """The first round is also the one in which `compile` traces."""
    weight = numbered(2, 2).cuda()
    weight.grad = weight + 1
    optimizer = getattr(torch.optim, name)([weight], lr=0.1, **options)
    optimizer.step()
    step = wrap(optimizer.step) if wrap else optimizer.step

    def everything():
        return [each.tolist() for each in (weight, *optimizer.state[weight].values())]

    for _ in range(3 if wrap else 1):
        before = everything()
        with pytest.raises(IndexError, match="index 7"):
            weight[on_gpu(7)]
            step()
            torch.cuda.synchronize()
        assert everything() == before
        step()
        assert everything()[0] != before[0]


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_raises_before_it_takes_a_spoilt_step(search):
    weight = whole(2, 3).cuda().requires_grad_()
    optimizer = torch.optim.LBFGS([weight], line_search_fn=search)

    def closure():
        loss = F.cross_entropy(weight, on_gpu(0, 3))
        loss.backward()
        return loss

    with pytest.raises(IndexError, match="target 3"):
        optimizer.step(closure)
    assert weight.tolist() == whole(2, 3).tolist()


BAD_VALUES = {
    "binary_cross_entropy": lambda x: F.binary_cross_entropy(x, x / 9),
    "multi_margin_loss": lambda x: F.multi_margin_loss(x, on_gpu(0, 3)),
    "multilabel_margin_loss": lambda x: F.multilabel_margin_loss(x[0], on_gpu(-2, 3, 0)),
    "ctc_loss": lambda x: F.ctc_loss(x[:, None], on_gpu(3), [2], [1]),
    "embedding_bag": lambda x: F.embedding_bag(on_gpu(0, 2), x, on_gpu(0)),
    "max_unpool1d": lambda x: F.max_unpool1d(x[:1], on_gpu([0, 2, 6]), 2),
    "take": lambda x: x.take(on_gpu(6)),
    "repeat_interleave": lambda x: x.repeat_interleave(on_gpu(5, -1), 0, output_size=4),
    "masked_scatter": lambda x: x.masked_scatter(x > 0, x[0]),
    "segment_reduce": lambda x: torch.segment_reduce(x[0], "sum", offsets=on_gpu(9, -4)),
    "floor_divide": lambda x: on_gpu(6, 8).floor_divide(on_gpu(2, 0)),
    "remainder": lambda x: on_gpu(6, 8).remainder(on_gpu(2, 0)),
    "quantile": lambda x: x.quantile(x[1, 1]),
    "multinomial": lambda x: (-x).multinomial(2, replacement=True),
    "bernoulli": lambda x: x.bernoulli(),
    "poisson": lambda x: torch.poisson(-x),
    "standard_gamma": lambda x: torch.standard_gamma(-x),
}


@pytest.mark.parametrize("name", BAD_VALUES)
def test_a_bad_value_is_reported_at_the_next_wait_under_the_users_op(name):
    BAD_VALUES[name](numbered(2, 3).cuda())
    with pytest.raises((IndexError, RuntimeError), match=f"^{name}: ") as caught:
        torch.cuda.synchronize()
    assert "first wait after the op" in caught.value.__notes__[0]
    torch.cuda.synchronize()


def test_an_assertion_keeps_its_text():
    torch._assert_async(on_gpu(0), "no {key}")
    with pytest.raises(RuntimeError, match=r"no \{key}"):
        torch.cuda.synchronize()


def test_errors_that_programs_catch_are_raised_at_once():
    weight = on_gpu(1.0)
    weight.grad = on_gpu(float("inf"))
    with pytest.raises(RuntimeError, match="not finite"):
        torch.nn.utils.clip_grad_norm_(weight, 1, error_if_nonfinite=True)
    with pytest.raises(ValueError, match="scale"):
        torch.distributions.Normal(weight, -weight)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_child_is_not_asked_to_check_its_parents_indices():
    def compiled_on_the_cpu():
        return torch.compile(lambda x: x + 1)(torch.ones(1)).item()

    compiled_on_the_cpu()
    numbered(3).cuda()[on_gpu(7)]
    if not (child := os.fork()):
        try:
            os._exit(int(compiled_on_the_cpu()))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    with pytest.raises(IndexError):
        torch.cuda.synchronize()
