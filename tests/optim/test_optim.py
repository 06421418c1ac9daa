"""Optimisers: the fused kernels against the tensor ops, transforms, graphs, state and bad input."""

import copy
import dataclasses
import math
import pickle

import numpy as np
import pytest

import numtensor as torch
from numtensor import optim
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import ABSENT
from numtensor.optim import elementwise, lr_scheduler

CASES = [
    ("SGD", dict(lr=0.05)),
    ("SGD", dict(lr=0.02, momentum=0.8, dampening=0.3, weight_decay=0.1)),
    ("SGD", dict(lr=0.02, momentum=0.5, nesterov=True, maximize=True)),
    ("Adam", dict(lr=0.02)),
    ("Adam", dict(lr=0.02, betas=(0.0, 0.7), amsgrad=True, weight_decay=0.1)),
    ("AdamW", dict(lr=0.02)),
    ("RMSprop", dict(alpha=0.9, momentum=0.5, centered=True)),
    ("Adagrad", dict(lr=0.1, lr_decay=0.05, initial_accumulator_value=0.5)),
    ("Adadelta", dict(rho=0.7)),
]
each_case = pytest.mark.parametrize(("name", "options"), CASES, ids=[f"{n}-{'-'.join(o)}" for n, o in CASES])
ADAM_AND_SGD = [CASES[1], CASES[3]]


def values(shape, seed, dtype="float32"):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape).astype(dtype))


def make_params(dtype="float32"):
    wide = values((6, 10), 3, dtype)
    tensors = [values(s, 0, dtype) for s in [(), (0, 3), (37,), (3, 11_000)]] + [
        values((4, 5), 1, dtype).T,
        wide[:, ::2],
    ]
    return [tensor.requires_grad_() for tensor in tensors]


def give_grads(params, step):
    for param in params:
        param.grad = torch.empty_like(param).copy_(values(param.shape, step + 10, param.dtype.name))


def bits(optimizer):
    params = optimizer.param_groups[0]["params"]
    tensors = params + [value for param in params for _, value in sorted(optimizer.state.get(param, {}).items())]
    return [tensor.detach().numpy().tobytes() for tensor in tensors]


def trained(name, options, dtype="float32", step=lambda optimizer: optimizer.step()):
    params = make_params(dtype)
    optimizer = getattr(optim, name)(params, **options)
    for index in range(4):
        give_grads(params, index)
        step(optimizer)
    return optimizer


@pytest.fixture
def drop_fused_kernels(monkeypatch):
    def drop():
        monkeypatch.setitem(BACKENDS, "cpu", dataclasses.replace(BACKENDS["cpu"], update=ABSENT))
        elementwise._plans.cache_clear()

    yield drop
    elementwise._plans.cache_clear()


@pytest.mark.parametrize(
    ("name", "options", "dtype"), [(*case, "float32") for case in CASES] + [(*case, "float64") for case in ADAM_AND_SGD]
)
def test_kernel_and_tensor_ops_give_the_same_bits(name, options, dtype, drop_fused_kernels):
    fused = bits(trained(name, options, dtype))
    drop_fused_kernels()
    assert bits(trained(name, options, dtype)) == fused


@each_case
def test_dense_parameters_need_no_tensor_op(name, options, monkeypatch):
    seen = []
    monkeypatch.setattr(elementwise.ElementwiseOptimizer, "_step_with_ops", lambda *args: seen.extend(args[3]))
    trained(name, options)
    assert {param.stride() for param in seen} == {(10, 2)}


def test_adam_and_sgd_against_their_textbook_forms():
    x, y = (torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64, requires_grad=True) for _ in range(2))
    adam, sgd = optim.Adam([x], lr=0.1), optim.SGD([y], **CASES[1][1])
    p, q, m, v, velocity = np.array(x.tolist()), np.array(y.tolist()), 0, 0, None
    for t in range(1, 20):
        x.grad, y.grad = x.detach() ** 3, y.detach() ** 3
        adam.step(), sgd.step()
        m, v = 0.9 * m + 0.1 * p**3, 0.999 * v + 0.001 * p**6
        p = p - 0.1 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        velocity = q**3 + 0.1 * q if velocity is None else 0.8 * velocity + 0.7 * (q**3 + 0.1 * q)
        q = q - 0.02 * velocity
    np.testing.assert_allclose([x.tolist(), y.tolist()], [p, q], rtol=1e-12)
    assert adam.state[x]["step"].shape == () and adam.state[x]["step"].item() == 19


def test_centered_rmsprop_survives_a_steady_gradient():
    x = torch.zeros(200, requires_grad=True)
    optimizer = optim.RMSprop([x], **CASES[6][1])
    x.grad = torch.linspace(0.1, 3, 200)
    for _ in range(300):
        optimizer.step()
    assert x.isfinite().all()


@each_case
def test_step_inside_a_transform(name, options):
    inside = trained(name, options, step=lambda optimizer: torch.func.functionalize(optimizer.step)())
    assert bits(inside) == bits(trained(name, options))


@each_case
def test_graph_of_the_first_step_replays_with_moving_hyperparameters(name, options, monkeypatch):
    rates = [0.1, 0.03, 0.2, 0.01]

    def eager(optimizer):
        optimizer.param_groups[0]["lr"] = rates[len(done)]
        done.append(optimizer.step())

    done = []
    expected = bits(trained(name, options, step=eager))

    rate = torch.tensor(rates[0], dtype=torch.float64)
    plain = elementwise.hyperparameter

    def as_tensor(group, key, index=None):
        return rate if key == "lr" else torch.tensor(plain(group, key, index), dtype=torch.float64)

    monkeypatch.setattr(elementwise, "hyperparameter", as_tensor)
    params = make_params()
    optimizer = getattr(optim, name)(params, **options)
    give_grads(params, 0)
    graph = torch.func.make_graph(optimizer.step)()
    assert "values_of" not in [step.name for step in graph.steps]
    for index in range(1, 4):
        give_grads(params, index)
        rate.fill_(rates[index])
        graph()
    assert bits(optimizer) == expected


def descend(start, name="Adam", **options):
    x = start.clone().requires_grad_()
    optimizer = getattr(optim, name)([x], **options)
    for _ in range(3):
        optimizer.zero_grad()
        x.sin().sum().backward()
        optimizer.step()
    return x.detach()


def test_optimizer_made_inside_vmap_or_a_graph_has_state_of_its_own():
    starts, rates = values((3, 4), 0), torch.tensor([0.125, 0.25, 0.5])
    expected = torch.stack([descend(start, lr=rate.item()) for start, rate in zip(starts, rates)])
    assert torch.equal(torch.vmap(lambda start, rate: descend(start, lr=rate))(starts, rates), expected)
    graph = torch.func.make_graph(lambda start: descend(start, lr=0.25))(starts[0])
    assert torch.equal(graph(starts[1]), expected[1]) and torch.equal(graph(starts[1]), expected[1])


@pytest.mark.parametrize(("name", "options"), ADAM_AND_SGD)
def test_differentiable_steps(name, options):
    def unrolled(start, rate):
        x = start.clone()
        optimizer = getattr(optim, name)([x], **options | dict(lr=rate, differentiable=True))
        for _ in range(3):
            x.grad = x.clone().square() + 1
            optimizer.step()
        return x

    inputs = values((2,), 0, "float64").requires_grad_(), torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(unrolled, inputs)


def test_step_invalidates_a_graph_that_saved_the_parameter():
    x = torch.ones(3, requires_grad=True)
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    optim.SGD([x]).step()
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


def test_gradient_with_other_strides_or_in_the_parameters_memory():
    memory = torch.arange(7.0)
    x, y = memory[1:].requires_grad_(), torch.zeros(2, 3, requires_grad=True)
    x.grad, y.grad = memory[:6], torch.arange(6.0).view(3, 2).T
    optim.SGD([x, y], lr=1).step()
    assert x.tolist() == [1] * 6 and y.tolist() == [[0, -2, -4], [-1, -3, -5]]


def test_zero_grad_and_closure():
    x = torch.ones(2, requires_grad=True)
    optimizer = optim.SGD([x], lr=0.5)

    def closure():
        loss = (x * x).sum()
        loss.backward()
        return loss

    with torch.no_grad():
        assert optimizer.step(closure).item() == 2
    grad = x.grad
    optimizer.zero_grad(set_to_none=False)
    assert x.grad is grad and grad.tolist() == [0, 0] == x.tolist()
    optimizer.zero_grad()
    assert x.grad is None


@each_case
def test_state_dict_is_copied_and_converted(name, options):
    source = trained(name, options)
    target = getattr(optim, name)(
        [param.detach().clone().requires_grad_() for param in source.param_groups[0]["params"]]
    )
    target.load_state_dict(source.state_dict())
    for optimizer in (source, target):
        give_grads(optimizer.param_groups[0]["params"], 5)
        optimizer.step()
    assert bits(source) == bits(target) == bits(copy.deepcopy(source)) == bits(pickle.loads(pickle.dumps(source)))
    wide = getattr(optim, name)(make_params("float64"))
    wide.load_state_dict(source.state_dict())
    for state in wide.state.values():
        assert all(value.dtype == (torch.float32 if key == "step" else torch.float64) for key, value in state.items())


def test_a_state_dict_that_does_not_fit_changes_nothing():
    optimizer = trained("Adam", dict(lr=0.02))
    before = bits(optimizer), repr(optimizer)
    backwards = optim.Adam(make_params()[::-1], lr=0.5)
    give_grads(backwards.param_groups[0]["params"], 0)
    backwards.step()
    for saved, error, message in [
        (backwards.state_dict(), ValueError, "exp_avg has shape .* order"),
        (trained(*CASES[2]).state_dict(), ValueError, "another optimiser"),
        (optim.Adam(make_params()[:2]).state_dict(), ValueError, r"sizes \[2\].*\[6\]"),
        ({"weight": torch.ones(1)}, KeyError, "no 'state'"),
    ]:
        with pytest.raises(error, match=message):
            optimizer.load_state_dict(saved)
        assert (bits(optimizer), repr(optimizer)) == before


def test_groups_and_names():
    a, b, c = (torch.ones(1, requires_grad=True) for _ in range(3))
    optimizer = optim.SGD([{"params": [("a", a)], "lr": 1.0}, {"params": iter([("b", b)])}], lr=0.5)
    optimizer.add_param_group({"params": [("c", c)], "maximize": True})
    (a + b + c).backward()
    optimizer.step()
    assert [a.item(), b.item(), c.item()] == [0, 0.5, 1.5]
    assert [(g["params"], g["param_names"]) for g in optimizer.state_dict()["param_groups"]][2] == ([2], ["c"])
    assert "Parameter Group 2\n    dampening: 0" in repr(optimizer)


X = torch.ones(2, requires_grad=True)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: optim.SGD(X), TypeError, "iterable of tensors"),
        (lambda: optim.SGD([]), ValueError, "empty parameter list"),
        (lambda: optim.SGD([1.0]), TypeError, "is a float"),
        (lambda: optim.SGD([X * 2]), ValueError, "non-leaf"),
        (lambda: optim.SGD([{"params": {X}}]), TypeError, "order of a set"),
        (lambda: optim.SGD([{"params": X}, {"params": X}]), ValueError, "more than one"),
        (lambda: optim.SGD([{"params": X, "lr": -1}]), ValueError, "lr must be at least 0"),
        (lambda: optim.SGD([X], lr=math.nan), ValueError, "lr must be at least 0"),
        (lambda: optim.SGD([X], lr="1e-3"), TypeError, "lr must be a number"),
        (lambda: optim.SGD([X], lr=torch.ones(2)), ValueError, "one element"),
        (lambda: optim.SGD([X], nesterov=True), ValueError, "needs a momentum"),
        (lambda: optim.Adam([X], betas=(0.9, 1.0)), ValueError, "betas"),
        (lambda: optim.Adadelta([X], rho=1.5), ValueError, "between 0 and 1"),
        (lambda: optim.LBFGS([X], line_search_fn="armijo"), RuntimeError, "strong_wolfe"),
        (lambda: optim.LBFGS([{"params": X}, {"params": []}]), ValueError, "one parameter group"),
        (lambda: optim.LBFGS([X]).step(None), TypeError, "needs a closure"),
        (lambda: optim.LBFGS([X]).step(lambda: None), TypeError, "return the loss"),
        (lambda: lr_scheduler.StepLR([X], 1), TypeError, "expected an Optimizer"),
        (lambda: lr_scheduler.StepLR(optim.SGD([X]), 0), ValueError, "step_size"),
        (lambda: lr_scheduler.StepLR(optim.SGD([X]), 1, last_epoch=3), KeyError, "initial_lr"),
        (lambda: lr_scheduler.LambdaLR(optim.SGD([X]), [abs, abs]), ValueError, "2 entries for 1"),
        (lambda: lr_scheduler.OneCycleLR(optim.Adagrad([X]), 1, 10), ValueError, "cycle_momentum=False"),
        (lambda: lr_scheduler.ReduceLROnPlateau(optim.SGD([X]), mode="least"), ValueError, "mode"),
    ],
)
def test_bad_input(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_subclass_written_for_pytorch():
    class Sign(optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, dict(lr=lr))

        @torch.no_grad()
        def step(self, closure=None):
            for group in self.param_groups:
                for p in group["params"]:
                    self.state[p]["count"] = self.state[p].get("count", 0) + 1
                    p.add_(p.grad.sign(), alpha=-group["lr"])

    x = torch.tensor([1.0, -1.0], requires_grad=True)
    x.grad = x.detach() * 7
    first, second = Sign([x], 0.25), Sign([x], 9)
    first.step()
    second.load_state_dict(first.state_dict())
    second.step()
    assert x.tolist() == [0.5, -0.5] and second.state[x] == {"count": 2}


def minimize(x, function, **options):
    optimizer = optim.LBFGS([x], **options)

    def closure():
        optimizer.zero_grad()
        loss = function(x)
        loss.backward()
        return loss

    optimizer.step(closure)
    return x.detach().numpy()


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_solves_least_squares(search):
    a, b = values((20, 6), 0, "float64"), values((20,), 1, "float64")
    x = torch.zeros(6, dtype=torch.float64, requires_grad=True)
    found = minimize(
        x, lambda x: (a @ x - b).square().mean(), max_iter=100, line_search_fn=search, tolerance_change=1e-14
    )
    np.testing.assert_allclose(found, np.linalg.lstsq(a.numpy(), b.numpy())[0], atol=1e-5)


def test_line_search_backs_out_of_nan():
    x = torch.tensor([3.0], dtype=torch.float64, requires_grad=True)
    found = minimize(x, lambda x: (x - x.log()).sum(), lr=100, max_iter=50, max_eval=500, line_search_fn="strong_wolfe")
    np.testing.assert_allclose(found, 1, atol=1e-4)


def test_line_search_puts_the_parameters_back_when_the_closure_raises():
    x = torch.tensor([3.0], dtype=torch.float64, requires_grad=True)
    with pytest.raises(ZeroDivisionError):
        minimize(x, lambda x: x.square().sum() + 1 / (x.item() == 3), line_search_fn="strong_wolfe")
    assert x.item() == 3


SCHEDULES = [
    (lambda o: lr_scheduler.StepLR(o, 3, 0.5), lambda t: 0.5 ** (t // 3)),
    (lambda o: lr_scheduler.MultiStepLR(o, [2, 7, 7], 0.5), lambda t: 0.5 ** ((t >= 2) + 2 * (t >= 7))),
    (lambda o: lr_scheduler.ExponentialLR(o, 0.9), lambda t: 0.9**t),
    (lambda o: lr_scheduler.LambdaLR(o, lambda t: 1 / (t + 2)), lambda t: 1 / (t + 2)),
    (lambda o: lr_scheduler.LinearLR(o, 0.2, 1, 8), lambda t: min(0.2 + t / 10, 1)),
    (lambda o: lr_scheduler.CosineAnnealingLR(o, 4), lambda t: math.cos(math.pi * t / 8) ** 2),
    (lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 4), lambda t: math.cos(math.pi * (t % 4) / 8) ** 2),
    (
        lambda o: lr_scheduler.OneCycleLR(o, 1, 12, pct_start=0.5, anneal_strategy="linear", final_div_factor=1),
        lambda t: np.interp(t, [0, 5, 11], [0.04, 1, 0.04]),
    ),
    (
        lambda o: lr_scheduler.SequentialLR(o, [lr_scheduler.LinearLR(o, 0.5), lr_scheduler.StepLR(o, 2, 0.5)], [6]),
        lambda t: 0.5 + t / 10 if t < 6 else 0.5 ** ((t - 6) // 2),
    ),
]


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize(("make", "formula"), SCHEDULES)
def test_schedule_follows_its_formula_across_a_restart(make, formula, as_tensor):
    def fresh():
        optimizer = optim.SGD([X], lr=torch.tensor(1.0, dtype=torch.float64) if as_tensor else 1.0)
        return optimizer, make(optimizer)

    (optimizer, scheduler), rates = fresh(), []
    for epoch in range(12):
        if epoch == 5:
            saved = pickle.loads(pickle.dumps((optimizer.state_dict(), scheduler.state_dict())))
            optimizer, scheduler = fresh()
            optimizer.load_state_dict(saved[0]), scheduler.load_state_dict(saved[1])
        assert isinstance(optimizer.param_groups[0]["lr"], torch.Tensor) == as_tensor
        rates.append(float(optimizer.param_groups[0]["lr"]))
        scheduler.step()
    np.testing.assert_allclose(rates, [formula(t) for t in range(12)], atol=1e-14)


def test_plateau():
    scheduler = lr_scheduler.ReduceLROnPlateau(optim.SGD([X], lr=1.0), factor=0.5, patience=1, cooldown=1, min_lr=0.2)
    rates = [scheduler.step(loss) or scheduler.get_last_lr()[0] for loss in [3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1]]
    assert rates == [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2, 0.2]


def test_a_subclass_that_calls_its_base_runs_step_hooks_once_and_a_copy_has_none():
    class Own(optim.SGD):
        def step(self):
            log.append("step")
            return super().step()

    log, optimizer = [], Own([torch.ones(1, requires_grad=True)], lr=1)
    optimizer.register_step_pre_hook(lambda *_: log.append("before"))
    optimizer.register_step_post_hook(lambda *_: log.append("after"))
    optimizer.step()
    copy.deepcopy(optimizer).step()
    assert log == ["before", "step", "after", "step"]
    optimizer.register_step_pre_hook(lambda *_: 3)
    with pytest.raises(RuntimeError, match="args, kwargs"):
        optimizer.step()


def test_a_compiled_step_notices_a_new_hook():
    x = torch.ones(1, requires_grad=True)
    optimizer, x.grad = optim.SGD([x], lr=1), torch.ones(1)
    step = torch.compile(lambda: optimizer.step(), fullgraph=True)
    step(), step()
    optimizer.register_step_post_hook(lambda *_: x.detach().mul_(2))
    step(), step()
    assert x.item() == -10
