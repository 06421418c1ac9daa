"""The optimisers beyond SGD and Adam's nearest kin, in each of the ways that a step can run."""

import copy

import numpy as np
import pytest

import numtensor as torch
from numtensor import nn, optim
from numtensor.compilation.compiled import Compiled
from numtensor.optim import lr_scheduler
from numtensor.testing import assert_close
from tests.support.compilation.calling import strict

ELEMENTWISE = {
    "Adamax": dict(weight_decay=0.1),
    "NAdam": dict(momentum_decay=0.5),
    "RAdam": dict(betas=(0.5, 0.99)),  # which starts to adapt at step 6
    "ASGD": dict(lambd=0.3, t0=2),
    "Rprop": dict(step_sizes=(0.03, 0.15)),
}
OPTIONS = ELEMENTWISE | {"Adafactor": dict(weight_decay=0.1), "Muon": dict(ns_steps=2)}
each_optimizer = pytest.mark.parametrize("name", OPTIONS)


def sampled(*names):
    return [pytest.param(name, marks=() if name in names else pytest.mark.slow) for name in OPTIONS]


def values(seed, dtype=torch.float32):
    pairs = torch.tensor(np.random.default_rng(seed).standard_normal((3, 2, 2)))
    return (torch.view_as_complex(pairs) if dtype.is_complex else pairs[..., 0]).to(dtype).contiguous()


def make(name, param, lr=0.1, **options):
    return getattr(optim, name)([{"params": [param], **options}], lr=lr, **OPTIONS[name])


def train(optimizer, steps=range(7), step=None):
    (param,) = optimizer.param_groups[0]["params"]
    for seed in steps:
        param.grad = values(seed + 1, param.dtype)
        (step or optimizer.step)()
    return {"param": param, **optimizer.state[param]}


@each_optimizer
def test_a_step_inside_a_transform_gives_the_same_bits(name):
    inside = make(name, values(0))
    found = train(inside, step=torch.func.functionalize(inside.step))
    assert_close(found, train(make(name, values(0))), rtol=0, atol=0)


@pytest.mark.parametrize("name", sampled("NAdam", "ASGD"))
def test_rates_can_be_batched(name):
    def final(rate):
        return train(make(name, values(0), rate), range(3))["param"]

    rates = torch.tensor([0.125, 0.0625])
    assert_close(torch.vmap(final)(rates), torch.stack([final(rate) for rate in rates.tolist()]))


@pytest.mark.parametrize("name", sampled("ASGD"))
def test_a_compiled_step_is_replayed_while_a_schedule_moves_the_rate(name, monkeypatch):
    def run(wrap):
        param = nn.Parameter(values(0))
        optimizer = make(name, param)
        scheduler = lr_scheduler.ExponentialLR(optimizer, 0.9)

        @wrap
        def step(slope):
            optimizer.zero_grad()
            (param * slope).sum().backward()
            optimizer.step()

        for seed in range(8):
            step(values(seed + 1))
            scheduler.step()
        return {"param": param, **optimizer.state[param]}

    traces, trace = [], Compiled._trace
    monkeypatch.setattr(Compiled, "_trace", lambda *args: traces.append(1) or trace(*args))
    assert_close(run(strict), run(lambda step: step))
    assert len(traces) == 2  # the first makes the state


@each_optimizer
@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)])
def test_a_run_resumes_from_a_file_with_the_same_bits(name, dtype, tmp_path):
    first = make(name, values(0, dtype))
    second = make(name, train(first, range(3))["param"].clone(), lr=7.0)
    torch.save(first.state_dict(), tmp_path / "run.pt")
    second.load_state_dict(torch.load(tmp_path / "run.pt"))
    assert_close(train(second, range(3, 7)), train(first, range(3, 7)), rtol=0, atol=0)


@each_optimizer
def test_the_state_of_another_optimizer_is_refused(name):
    other = make("Rprop" if name == "Adamax" else "Adamax", values(0))
    train(other, range(1))
    with pytest.raises(ValueError, match=r"another optimiser's|eps must be a pair"):
        make(name, values(0)).load_state_dict(other.state_dict())


@pytest.mark.parametrize("name", sampled("NAdam"))
def test_a_16_bit_parameter_has_float32_state(name):
    half, single = make(name, values(0, torch.bfloat16)), make(name, values(0, torch.bfloat16).float())
    for optimizer in (half, single):
        (param,) = optimizer.param_groups[0]["params"]
        param.grad = values(1, torch.bfloat16).to(param.dtype)
        optimizer.step()
    assert_close(half.state_dict()["state"], single.state_dict()["state"], rtol=0, atol=0)
    assert torch.equal(half.param_groups[0]["params"][0], param.bfloat16())


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_a_complex_parameter_counts_as_its_parts(name):
    param = values(0, torch.complex64)
    parts = torch.view_as_real(param).clone()
    whole, split = make(name, param), make(name, parts)
    for seed in range(1, 8):
        param.grad = values(seed, torch.complex64)
        parts.grad = torch.view_as_real(param.grad)
        whole.step(), split.step()
    assert torch.equal(torch.view_as_real(param), parts)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Adafactor", "Muon"])
def test_a_complex_matrix_turns_with_its_gradient(name):
    def move(turn):
        param = values(0, torch.complex128)
        param.grad = values(1, torch.complex128) * turn
        getattr(optim, name)([param], weight_decay=0).step()
        return param - values(0, torch.complex128)

    turn = 0.6 + 0.8j
    assert_close(move(turn), move(1) * turn)
    assert (move(1).conj() * values(1, torch.complex128)).sum().real < 0


@pytest.mark.parametrize("name", sampled("NAdam", "ASGD")[:-1])  # all but Muon, which rounds to bfloat16
def test_recorded_steps_have_derivatives(name):
    def unrolled(start, rate):
        param = start.clone()
        optimizer = make(name, param, rate, differentiable=True)
        for _ in range(7):
            param.grad = param.clone().square() + 1
            optimizer.step()
        return param

    inputs = values(0, torch.float64)[:1].requires_grad_(), torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(unrolled, inputs)


X = torch.zeros(2, 2)


@pytest.mark.parametrize(
    ("make_it", "error", "words"),
    [
        (lambda: optim.SparseAdam([X]), NotImplementedError, "Use Adam"),
        (lambda: optim.Muon([X, X[0]]), ValueError, r"shape \[2\]"),
        (lambda: optim.Muon([X], adjust_lr_fn="rms"), ValueError, "adjust_lr_fn"),
        (lambda: optim.Adafactor([X], d=0.5), ValueError, "at least 1"),
        (lambda: optim.Adafactor([X], beta2_decay=0.8), ValueError, "at most 0"),
        (lambda: optim.Rprop([X], etas=(1.2, 0.5)), ValueError, "etas"),
        (lambda: optim.NAdam([X], momentum_decay=-1), ValueError, "momentum_decay"),
        (lambda: lr_scheduler.CyclicLR(optim.SGD([X]), 0.1, 1, mode="square"), ValueError, "triangular"),
        (lambda: lr_scheduler.CyclicLR(optim.Rprop([X]), 0.1, 1), ValueError, "cycle_momentum=False"),
        (lambda: lr_scheduler.ChainedScheduler([]), ValueError, "at least one"),
    ],
)
def test_bad_options(make_it, error, words):
    with pytest.raises(error, match=words):
        make_it()


def test_a_chain_can_be_a_phase_of_a_sequence():
    optimizer = optim.SGD([X], lr=1.0)
    chain = [lr_scheduler.ConstantLR(optimizer, 0.25, 2), lr_scheduler.ExponentialLR(optimizer, 0.5)]
    phases = [lr_scheduler.ConstantLR(optimizer, 0.75), lr_scheduler.ChainedScheduler(chain)]
    scheduler, rates = lr_scheduler.SequentialLR(optimizer, phases, [2]), []
    for _ in range(6):
        rates += scheduler.get_last_lr()
        scheduler.step()
    assert rates == [0.75, 0.75, 0.25, 0.125, 0.25, 0.125]


def test_swapped_in_tensors_take_the_step():
    optimizer = make("Adamax", values(0))
    before = copy.deepcopy(train(optimizer, range(2)))
    param, saved = before["param"].clone(), copy.deepcopy(optimizer.state_dict())
    with optim.swap_in_optimizer_params_and_state(optimizer, {"weight": param}, saved):
        train(optimizer, [2])
    assert_close(train(optimizer, []), before, rtol=0, atol=0)
    assert_close(train(optimizer, [2]), {"param": param, **saved["state"][0]}, rtol=0, atol=0)


def test_subclasses_that_use_the_private_parts_of_pytorch():
    from numtensor.optim.optimizer import _use_grad_for_differentiable

    class Signs(optim.Optimizer):
        def __setstate__(self, state):
            super().__setstate__(state)
            self.param_groups[0].setdefault("is_upgraded", True)

        @_use_grad_for_differentiable
        def step(self):
            self._cuda_graph_capture_health_check()
            (group,) = self.param_groups
            signs = torch._foreach_sign([param.grad for param in group["params"]])
            torch._foreach_add_(group["params"], signs, alpha=-group["lr"])

    class Halving(lr_scheduler.LRScheduler):
        def get_lr(self):
            lr_scheduler._warn_get_lr_called_within_step(self)
            return [base / 2**self.last_epoch for base in self.base_lrs]

    param = nn.Parameter(torch.zeros(2))
    optimizer, param.grad = Signs([param], {"lr": 1.0, "differentiable": False}), torch.tensor([3.0, -2.0])
    scheduler = Halving(optimizer)
    scheduler.step(), optimizer.step()
    assert param.tolist() == [-0.5, 0.5]
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.param_groups[0]["is_upgraded"]
    with pytest.warns(UserWarning, match="get_last_lr"):
        scheduler.get_lr()
