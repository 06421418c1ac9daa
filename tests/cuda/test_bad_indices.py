"""A bad index raises at the next wait. Until then no value leaves the GPU, and nothing is overwritten."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import numtensor as torch
import numtensor.nn.functional as F
from tests.support.cuda.comparing import numbered, whole


def on_gpu(*values):
    return torch.tensor(values, device="cuda")


def test_it_overwrites_nothing_and_the_first_op_is_named():
    x, index = numbered(2, 3).cuda(), on_gpu(1, 3)
    x[index - 1, index] = -1
    x.gather(1, index[None] + 5)
    with pytest.raises(IndexError, match="index: index 2 is out of bounds for a dim of size 2"):
        torch.cuda.synchronize()
    assert x.tolist() == numbered(2, 3).tolist()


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
    with pytest.raises(IndexError, match="target 3 is out of bounds"):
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


def test_checks_of_values_raise_at_once():
    x = on_gpu(6, 8)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        x //= on_gpu(2, 0)
    assert x.tolist() == [6, 8]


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
