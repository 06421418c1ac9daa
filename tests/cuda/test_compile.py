"""Fused kernels and their replay, against eager code. Without a GPU, graphs go to the driver in `stand_in`."""

import gc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import numtensor as torch
from numtensor.core.primitive import forget_plans
from numtensor.kernels.cuda.runtime import blas, graph
from numtensor.kernels.cuda.runtime import device as runtime
from numtensor.kernels.cuda.runtime.abi import SIMULATED, TILE
from numtensor.testing import assert_close
from tests.support.cuda import small_steps
from tests.support.cuda.comparing import FLOATS, numbered, whole
from tests.support.cuda.dry_run import dry_run
from tests.support.cuda.stand_in import StandIn, routine
from tests.support.cuda.users_kernel import difference, shorter
from tests.support.dropping import finalisers_in_python


class Calls(Counter):
    """How often each of the driver's functions was called. The one that `refuses` names fails."""

    refuses = None


@pytest.fixture
def calls(monkeypatch):
    if SIMULATED:
        monkeypatch.setattr(runtime, "_gpu", StandIn(runtime.gpu()))
        monkeypatch.setattr(blas, "_routine", routine)
    driver, seen = runtime.gpu(), Calls()
    call = driver.within_context

    def counted(function, *args):
        seen[function.__name__] += 1
        if function.__name__ == seen.refuses:
            return (driver.api.CUresult.CUDA_ERROR_INVALID_VALUE,)
        return call(function, *args)

    monkeypatch.setattr(driver, "within_context", counted)
    forget_plans()
    yield seen
    forget_plans()


def agrees(function, *inputs):
    """The first call is traced. Every result is kept, so each replay has other addresses and must spare the rest."""
    compiled = torch.compile(function, fullgraph=True)
    found = {function: [], compiled: []}
    for each, results in found.items():
        for k in range(3):
            args = [(x + k).cuda() for x in inputs]
            results.append((each(*args), args))
    assert_close(found[compiled], found[function], rtol=0, atol=0)
    return compiled.explain()


def layer(x, bias):
    return ((x * 0.3 + bias).tanh() - x) / 3


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("rows", [0, 1, TILE + 1])
def test_a_chain_is_one_kernel_with_the_bits_of_eager_code(dtype, rows):
    text = agrees(lambda x, bias: layer(x.T[:, ::2], bias), whole(5, rows, dtype=dtype), whole(3, dtype=dtype))
    assert "# 1 kernels" in text or not rows


def test_mixed_dtypes_and_a_tensor_with_one_value():
    def function(x, small, limit):
        above = x > limit
        return torch.where(above, (x * 40).to(torch.int8), small) * 9, ~above, above.double() + 0.1

    assert "def fused0" in agrees(function, whole(7), whole(7, dtype=torch.int8), whole())


def test_writes_to_inputs_and_views():
    def function(x, y):
        x[:, 1:].mul_(2).add_(y[1:])
        x[1:] = x[:-1] + 1
        y.copy_(y * y - 1)
        return x + y

    assert "def fused0" in agrees(function, whole(3, 4), whole(4))


@pytest.mark.parametrize("dims", [(0,), (1,), (0, 1)], ids=str)
def test_sums(dims):
    def function(x):
        y = x.T * 2 + 1
        return y.sum(dims), (y * y).mean(dims, keepdim=True)

    assert agrees(function, whole(17, 16)).count("+=") == 2


def trained(wrap):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh(), torch.nn.Dropout(0.4)).cuda()
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.1), []

    @wrap
    def step(x):
        optimizer.zero_grad()
        loss = (model(x) - 1).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    for k in range(5):
        optimizer.param_groups[0]["lr"] *= 0.9
        losses.append(step(whole(6, 2, seed=k).cuda() / 8))
    return losses, list(model.parameters()), torch.rand(2, device="cuda")


def test_a_training_step():
    assert_close(trained(torch.compile(fullgraph=True)), trained(lambda step: step))


def test_a_training_step_as_a_graph(calls):
    assert_close(trained(torch.compile(fullgraph=True)), trained(lambda step: step))
    assert calls["cuGraphLaunch"] >= 3 * calls["cuGraphInstantiate"] > 0


each_model = pytest.mark.parametrize("build", small_steps.BUILDERS, ids=lambda build: build.__name__)


@each_model
def test_a_step_of_a_typical_model_is_one_graph(build, calls, monkeypatch):
    with dry_run() as work:
        step = torch.compile(small_steps.training_step(build), fullgraph=True)
        for _ in range(2):  # the first makes the optimiser's state, and the second is traced
            step()
        monkeypatch.setattr(runtime.gpu(), "download", lambda *_: work.append("wait"))
        work.clear()
        step()
    assert work == ["copy.copy_pieces", "graph"]  # the learning rate is an input, which one launch fills in


@each_model
@pytest.mark.skipif(SIMULATED, reason="it would take a minute")
def test_those_graphs_give_the_losses_of_eager_steps(build):
    def losses(wrap):
        step = wrap(small_steps.training_step(build))
        return [step().item() for _ in range(4)]

    tolerance = 1e-2 if build is small_steps.mixed_precision else 1e-4
    assert losses(torch.compile(fullgraph=True)) == pytest.approx(losses(lambda step: step), rel=tolerance)


def several_kernels(x):
    return torch.cat([x, *(x[k : k + 1] for k in range(x.shape[0]))]).cumsum(0) * 2 + x.flip(0).repeat(2)


def test_a_graph_follows_addresses_and_their_alignment(calls):
    """The copies choose their kernel by alignment, and a cat of so many parts uploads their addresses."""
    compiled, room = torch.compile(several_kernels, fullgraph=True), numbered(20).cuda()
    for _ in range(2):  # the second call may be traced too
        compiled(room[:8])
    launched = calls["cuGraphLaunch"]
    for start in 0, 1, 4, 2, 0:
        x = room[start : start + 8]
        assert compiled(x).tolist() == several_kernels(x.cpu()).tolist()
        torch.cuda.empty_cache()
    assert (calls["cuGraphInstantiate"], calls["cuGraphLaunch"] - launched) == (1, 5)


def test_cublas_is_inside_the_graph_and_follows_addresses(calls):
    """An operand that loses its alignment can make cuBLAS choose another kernel."""
    weight, room = whole(16, 16).cuda(), whole(16 * 12 + 8).cuda()

    def function(x):
        return ((x.view(12, 16) + 1) @ weight).relu().T @ x.view(12, 16) - 1

    compiled = torch.compile(function, fullgraph=True)
    for _ in range(2):
        compiled(room[: 16 * 12])
    launched, inputs = calls["cuGraphLaunch"], [room[start : start + 16 * 12] for start in (0, 4, 1, 8, 3, 0)]
    found = [compiled(x) for x in inputs]
    assert_close(found, list(map(function, inputs)), rtol=0, atol=0)
    if runtime.gpu().capture_stream is not None:
        assert calls["cuGraphLaunch"] - launched == len(inputs)


def test_steps_that_need_the_host_lie_between_graphs(calls):
    op = torch.custom_op(difference, shape=shorter)

    def function(x, index):
        picked = (x * 2).cumsum(0).gather(0, index % 4)
        picked = op((picked + 1).cumsum(0), 2.0)
        return torch.linalg.inv(torch.diag(picked * picked + 1)).cumsum(0) * 2

    agrees(function, numbered(4), torch.tensor([3, 0, 1]))
    assert calls["cuGraphInstantiate"] >= 3


def test_a_constant_bad_index_raises_on_every_call():
    compiled = torch.compile(lambda x: x[torch.arange(3, device="cuda")], fullgraph=True)
    for _ in range(3):
        with pytest.raises(IndexError, match="index 2 is out of bounds"):
            compiled(torch.ones(2, device="cuda")).tolist()


def test_a_bad_index_in_a_graph_raises_at_the_next_wait(calls):
    compiled = torch.compile(lambda x, index: (x * 2).cumsum(0).gather(0, index).cumsum(0), fullgraph=True)
    x, good, bad = torch.ones(2, device="cuda"), *torch.tensor([[0, 0], [0, 7]]).cuda()
    compiled(x, good).tolist()
    launched = calls["cuGraphLaunch"]
    spoilt = compiled(x, bad)
    assert calls["cuGraphLaunch"] == launched + 1
    with pytest.raises(IndexError, match="gather: index 7"):
        spoilt.tolist()
    assert compiled(x, good).tolist() == [2, 4]


@pytest.mark.parametrize("name", ["cuGraphAddKernelNode", "cuGraphInstantiate", "cuGraphExecKernelNodeSetParams"])
def test_plain_launches_serve_where_the_driver_refuses(calls, name):
    calls.refuses = name
    with pytest.warns(UserWarning, match="launched one by one.*INVALID_VALUE") as caught:
        agrees(lambda x: x.add_(1).cumsum(0) * 2, whole(4))
    assert len(caught) == calls[name] == 1


def test_a_failure_of_cublas_raises_and_costs_no_graph(calls, monkeypatch):
    compiled, x = torch.compile(lambda x: (x + 1) @ x, fullgraph=True), torch.ones(2, 2, device="cuda")
    compiled(x)
    with monkeypatch.context() as patch:
        patch.setattr(blas, "_routine", lambda *_: lambda *words: blas._check(13))
        with pytest.raises(RuntimeError, match="cuBLAS failed with status 13"):
            compiled(x)
    launched = calls["cuGraphLaunch"]
    assert compiled(x).tolist() == [[4, 4], [4, 4]]
    assert calls["cuGraphLaunch"] == launched + 1


def test_two_threads(calls):
    compiled = torch.compile(lambda x: ((x * 2 + 1).sum() * x).cumsum(0), fullgraph=True)
    inputs = [whole(16, seed=k) for k in range(8)]
    compiled(inputs[0].cuda())
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda x: compiled(x.cuda()).tolist(), inputs))
    assert found == [((x * 2 + 1).sum() * x).cumsum(0).tolist() for x in inputs]
    assert calls["cuGraphLaunch"] == len(inputs)


def test_a_graph_and_its_scratch_memory_go_with_the_function(calls):
    x = whole(32).cuda()
    gc.collect()
    graph.destroy_retired()
    calls.clear()
    compiled, before = torch.compile(lambda x: (x * x + 1).sum()), torch.cuda.memory_allocated()
    assert compiled(x).item() == compiled(x).item()
    assert torch.cuda.memory_allocated() > before
    del compiled
    gc.collect()
    assert torch.cuda.memory_allocated() == before
    agrees(lambda x: (x * x + 2).sum(), whole(32))  # the next graph destroys it
    assert calls["cuGraphDestroy"] == calls["cuGraphExecDestroy"] == 1


def test_ctrl_c_cannot_be_lost_while_replays_drop_what_they_captured(calls, monkeypatch):
    monkeypatch.setattr("numtensor.kernels.cuda.replay.KEPT_RECORDINGS", 2)
    weight, batches = whole(4, 4).cuda(), whole(8, 2, 4).cuda()
    compiled = torch.compile(lambda x: (x @ weight).relu(), fullgraph=True)
    for x in batches[:3]:
        compiled(x)
    calls.clear()
    assert not finalisers_in_python(lambda: [compiled(x) for x in batches[3:]])
    assert calls["cuGraphDestroy"] >= 4 or runtime.gpu().capture_stream is None
