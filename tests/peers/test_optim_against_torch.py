"""Each optimiser and scheduler follows PyTorch's for 50 steps, and their state_dicts are interchangeable."""

import inspect
import operator

import numpy as np
import pytest
import torch

import numtensor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STEPS = 50
OPTIMIZERS = [
    ("SGD", dict(lr=0.05)),
    ("SGD", dict(lr=0.02, momentum=0.9, weight_decay=0.01)),
    ("SGD", dict(lr=0.02, momentum=0.8, dampening=0.3)),
    ("SGD", dict(lr=0.002, momentum=0.5, nesterov=True, maximize=True)),
    ("Adam", dict(lr=0.02)),
    ("Adam", dict(lr=0.02, betas=(0.0, 0.9), weight_decay=0.1)),
    ("Adam", dict(lr=0.02, betas=(0.5, 0.7), amsgrad=True, maximize=True, eps=1e-3)),
    ("Adam", dict(lr=0.02, weight_decay=0.1, decoupled_weight_decay=True)),
    ("AdamW", dict(lr=0.02)),
    ("AdamW", dict(lr=0.02, weight_decay=0.3, amsgrad=True)),
    ("RMSprop", dict(lr=0.003)),
    ("RMSprop", dict(lr=0.001, alpha=0.9, momentum=0.5, centered=True, weight_decay=0.1, eps=1e-3)),
    ("Adagrad", dict(lr=0.1)),
    ("Adagrad", dict(lr=0.1, lr_decay=0.05, weight_decay=0.1, initial_accumulator_value=0.5, maximize=True)),
    ("Adadelta", dict()),
    ("Adadelta", dict(lr=2.0, rho=0.7, weight_decay=0.1, eps=1e-4)),
    ("Adamax", dict(lr=0.02)),
    ("Adamax", dict(betas=(0.5, 0.8), eps=1e-3, weight_decay=0.1, maximize=True)),
    ("NAdam", dict(lr=0.02, weight_decay=0.1)),
    ("NAdam", dict(momentum_decay=0.5, weight_decay=0.3, decoupled_weight_decay=True, maximize=True)),
    ("RAdam", dict(lr=0.02, eps=1e-3, weight_decay=0.1)),
    ("RAdam", dict(betas=(0.5, 0.5), weight_decay=0.3, decoupled_weight_decay=True, maximize=True)),
    ("ASGD", dict(lr=0.05)),
    ("ASGD", dict(lr=0.002, lambd=0.3, alpha=0.5, t0=4, weight_decay=0.1, maximize=True)),
    ("Rprop", dict()),
    ("Rprop", dict(etas=(0.3, 1.5), step_sizes=(1e-3, 0.02), maximize=True)),
    ("Adafactor", dict()),
    ("Adafactor", dict(lr=0.2, beta2_decay=-0.5, eps=(2.0, 0.3), weight_decay=0.3)),
    ("Adafactor", dict(lr=0.003, eps=(0.1, 2.0), d=1.2, maximize=True)),
]


def name_of(case):
    return case if isinstance(case, str) else ",".join(case) if isinstance(case, dict) else None


class Problem:
    """A small network. `rare` gets a gradient only on every third step, and `unused` never."""

    def __init__(self, lib, dtype):
        rng = np.random.default_rng(0)
        arrays = [rng.standard_normal(shape).astype(dtype) for shape in [(5, 7), (7,), (), (7,), (2,), (40, 5), (40,)]]
        self.params = [lib.tensor(array, requires_grad=True) for array in arrays[:5]]
        self.x, self.y = map(lib.tensor, arrays[5:])
        self.steps = 0

    def groups(self):
        return [{"params": self.params[:2]}, {"params": self.params[2:], "lr": 0.004}]

    def run(self, optimizer, steps):
        w, v, bias, rare, _ = self.params
        for _ in range(steps):
            optimizer.zero_grad()
            loss = ((self.x @ w).tanh() @ v + bias - self.y).square().mean()
            (loss + (rare * v).sin().sum() if self.steps % 3 == 0 else loss).backward()
            optimizer.step()
            self.steps += 1
            yield np.concatenate([param.detach().numpy().ravel() for param in self.params])


def converted(tree, lib):
    if isinstance(tree, (torch.Tensor, numtensor.Tensor)):
        return lib.tensor(tree.detach().numpy())
    if isinstance(tree, dict):
        return {key: converted(value, lib) for key, value in tree.items()}
    return [converted(value, lib) for value in tree] if isinstance(tree, list) else tree


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-4)])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=name_of)
def test_optimizer_follows_torch(name, options, dtype, tolerance):
    paths, saved = [], []
    for lib in (numtensor, torch):
        problem = Problem(lib, dtype)
        optimizer = getattr(lib.optim, name)(problem.groups(), **options)
        paths.append(list(problem.run(optimizer, STEPS)))
        saved.append(optimizer.state_dict())
    np.testing.assert_allclose(*paths, rtol=tolerance, atol=tolerance)
    ours, theirs = saved
    assert ours["param_groups"] == theirs["param_groups"]
    for index, state in ours["state"].items():
        assert set(state) - ({"step"} if "dampening" in options else set()) == set(theirs["state"][index])
        for key, expected in theirs["state"][index].items():
            assert state[key].numpy().dtype == expected.numpy().dtype
            np.testing.assert_allclose(state[key].numpy(), expected.numpy(), rtol=10 * tolerance, atol=10 * tolerance)


@pytest.mark.parametrize("libs", [(numtensor, torch), (torch, numtensor)], ids=["to torch", "from torch"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=name_of)
def test_state_dict_moves_between_libraries(name, options, libs):
    first, second = (Problem(lib, "float64") for lib in libs)
    source = getattr(libs[0].optim, name)(first.groups(), **options)
    list(first.run(source, 6))
    second.params = [converted(param, libs[1]).requires_grad_() for param in first.params]
    target = getattr(libs[1].optim, name)(second.groups())
    target.load_state_dict(converted(source.state_dict(), libs[1]))
    # Its loading widens these, so that it would leave the run that it continues.
    for state in target.state.values() if libs[1] is torch else ():
        state.update({key: state[key].float() for key in state.keys() & {"mu_product", "eta", "mu"}})
    np.testing.assert_allclose(list(second.run(target, 6)), list(first.run(source, 6)), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(("beta2_decay", "eps", "d"), [(-0.5, (0.01, 2.0), 1.0), (-0.1, (1e-8, 5.0), 3.0)])
def test_each_large_step_of_adafactor_is_torchs_from_the_same_state(beta2_decay, eps, d):
    """Such steps amplify rounding errors. Whole paths part, as do two of PyTorch's whose data differ in one bit."""
    theirs, ours = Problem(torch, "float64"), Problem(numtensor, "float64")
    source = torch.optim.Adafactor(theirs.groups(), 0.2, beta2_decay, eps, d, weight_decay=0.3)
    for _ in range(STEPS):
        ours.params = [converted(param, numtensor).requires_grad_() for param in theirs.params]
        target = numtensor.optim.Adafactor(ours.groups())
        target.load_state_dict(converted(source.state_dict(), numtensor))
        np.testing.assert_allclose(list(ours.run(target, 1)), list(theirs.run(source, 1)), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("shape", [(4, 9), (9, 4), (5, 5)])
@pytest.mark.parametrize(
    "options", [{}, dict(nesterov=False, momentum=0.5, ns_steps=3, adjust_lr_fn="match_rms_adamw")], ids=name_of
)
def test_muon_follows_torch(shape, options):
    start, *grads = np.random.default_rng(0).standard_normal((9, *shape)).astype("float32")

    def run(lib):
        param = lib.tensor(start)
        optimizer = lib.optim.Muon([param], lr=0.1, **options)
        for grad in grads:
            param.grad = lib.tensor(grad)
            optimizer.step()
        saved = optimizer.state_dict()
        return saved["param_groups"], param.tolist(), saved["state"][0]["momentum_buffer"].tolist()

    ours, theirs = run(numtensor), run(torch)
    assert ours[0] == theirs[0]
    # The order of a sum can turn a rounding to bfloat16: by 2 ** -8 of a step of 0.1, and the iterations add to that.
    np.testing.assert_allclose(ours[1], theirs[1], rtol=0, atol=4 * 0.1 * 2**-8)
    np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("kind", [None, "swa_avg_fn", "swa_multi_avg_fn", "ema_avg_fn", "ema_multi_avg_fn"])
def test_averaged_model_follows_torch(kind, use_buffers):
    batches = np.random.default_rng(0).standard_normal((6, 4, 3)).astype("float32")

    def run(lib):
        swa, model = lib.optim.swa_utils, lib.nn.BatchNorm1d(3)
        options = {kind[4:]: getattr(swa, f"get_{kind}")(*[0.75] * ("ema" in kind))} if kind else {}
        average = swa.AveragedModel(model, use_buffers=use_buffers, **options)
        for batch in map(lib.tensor, batches):
            model(batch)
            model.weight.data += batch[0]
            average.update_parameters(model)
        yield {name: value.numpy().copy() for name, value in average.state_dict().items()}
        swa.update_bn([(lib.tensor(batch), None) for batch in batches], average)
        yield {name: value.numpy() for name, value in average.state_dict().items()}

    if kind == "swa_multi_avg_fn" and use_buffers:  # PyTorch cannot average the count of batches this way
        with pytest.raises(RuntimeError):
            list(run(torch))
        ours, kind = list(run(numtensor)), None
    else:
        ours = list(run(numtensor))
    for found, expected in zip(ours, run(torch), strict=True):
        assert list(found) == list(expected)
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-5, atol=1e-6, strict=True)


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def bumpy(x):
    return (x * x * 0.05 + (3 * x).sin() * 0.3).sum() + (x[1:] * x[:-1]).cos().sum() + (x - 0.3).abs().sum() * 0.01


WOLFE = dict(line_search_fn="strong_wolfe")
LBFGS_CASES = [
    (function, options)
    for function in (rosenbrock, bumpy)
    for options in [
        dict(lr=0.1, max_iter=1),
        dict(lr=0.3, max_iter=2, history_size=3),
        dict(max_iter=1, max_eval=25, **WOLFE),
        dict(max_iter=1, max_eval=3, lr=30, history_size=5, **WOLFE),
        # Short steps. It stops before losses differ by so little that their last digit steers the search.
        dict(max_iter=2, max_eval=25, lr=0.01, history_size=2, tolerance_change=1e-5, **WOLFE),
        dict(max_iter=4, history_size=4, tolerance_change=1e-3, **WOLFE),
    ]
]
# In these two, PyTorch parts from itself when the start moves by one unit in the last place.
CHAOTIC = [LBFGS_CASES[4], LBFGS_CASES[6]]


class Search:
    def __init__(self, lib, function, options, nudge=1.0):
        start = np.random.default_rng(1).uniform(-1, 1, 12) * nudge
        self.params = [lib.tensor(part, requires_grad=True) for part in (start[:8].reshape(2, 4), start[8:])]
        self.optimizer = lib.optim.LBFGS(self.params, **options)
        self.point = lambda: lib.cat([param.reshape(-1) for param in self.params])
        self.function = function

    def closure(self):
        self.optimizer.zero_grad()
        loss = self.function(self.point())
        loss.backward()
        return loss

    def step(self):
        loss, state = self.optimizer.step(self.closure), self.optimizer.state[self.params[0]]
        return [state["n_iter"], state["func_evals"], loss.item(), *self.point().tolist()]

    def path(self):
        return [self.step() for _ in range(STEPS)]


@pytest.mark.parametrize(("function", "options"), LBFGS_CASES, ids=name_of)
def test_lbfgs_follows_torch(function, options):
    ours, theirs = (Search(lib, function, options).path() for lib in (numtensor, torch))
    if (function, options) in CHAOTIC:
        assert not np.allclose(Search(torch, function, options, 1 + 2**-52).path(), theirs, rtol=1e-6, atol=1e-6)
        ours, theirs = ours[:15], theirs[:15]
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("function", "options"), LBFGS_CASES, ids=name_of)
def test_each_lbfgs_step_is_that_of_torch_from_its_state(function, options):
    ours, theirs = (Search(lib, function, options) for lib in (numtensor, torch))
    for _ in range(STEPS):
        ours.optimizer.load_state_dict(converted(theirs.optimizer.state_dict(), numtensor))
        for own, other in zip(ours.params, theirs.params):
            own.data = converted(other, numtensor)
        np.testing.assert_allclose(ours.step(), theirs.step(), rtol=1e-9, atol=1e-9)


def test_where_torch_gives_nan():
    def steady_gradient(lib):
        x = lib.zeros(200, requires_grad=True)
        optimizer, x.grad = lib.optim.RMSprop([x], alpha=0.9, momentum=0.5, centered=True), lib.linspace(0.1, 3, 200)
        for _ in range(300):
            optimizer.step()
        return x

    def step_past_a_pole(lib):
        search = Search(lib, lambda x: (x + 2 - (x + 2).log()).sum(), dict(lr=100, max_eval=100, **WOLFE))
        search.step()
        return search.function(search.point())

    for run in (steady_gradient, step_past_a_pole):
        assert run(torch).isnan().any() and run(numtensor).isfinite().all()


def test_where_torch_is_wrong_about_tiny_gradients_and_empty_warm_ups():
    def rprop_step_size(lib):
        x = lib.zeros(1)
        optimizer, x.grad = lib.optim.Rprop([x], lr=1.0, etas=(0.5, 2.0)), lib.full((1,), 1e-30)
        optimizer.step(), optimizer.step()
        return optimizer.state[x]["step_size"].item()

    def rate_after_no_warm_up(lib):
        scheduler = lib.optim.lr_scheduler.ConstantLR(two_groups(lib), 0.5, total_iters=0)
        scheduler.step()
        return scheduler.get_last_lr()[0]

    assert (rprop_step_size(numtensor), rprop_step_size(torch)) == (2, 1)  # the sign stayed, so the step must grow
    assert (rate_after_no_warm_up(numtensor), rate_after_no_warm_up(torch)) == (0.1, 0.05)


def swa_utils_of(schedulers):
    return (torch if schedulers is torch.optim.lr_scheduler else numtensor).optim.swa_utils


SCHEDULES = {
    "step": lambda s, o: [s.StepLR(o, 7, 0.5)],
    "multi_step": lambda s, o: [s.MultiStepLR(o, [0, 5, 20, 20, 41], 0.3)],
    "exponential": lambda s, o: [s.ExponentialLR(o, 0.93)],
    "cosine": lambda s, o: [s.CosineAnnealingLR(o, 50, 1e-4)],
    "cosine_past_its_end": lambda s, o: [s.CosineAnnealingLR(o, 9, 1e-3)],
    "lambda": lambda s, o: [s.LambdaLR(o, lambda epoch: 1 / (2 + epoch))],
    "lambda_for_each_group": lambda s, o: [s.LambdaLR(o, [lambda epoch: 0.9**epoch, lambda epoch: epoch % 5])],
    "linear": lambda s, o: [s.LinearLR(o, 0.1, 0.8, 20)],
    "restarts": lambda s, o: [s.CosineAnnealingWarmRestarts(o, 6, 2, 1e-4)],
    "even_restarts": lambda s, o: [s.CosineAnnealingWarmRestarts(o, 8)],
    "one_cycle": lambda s, o: [s.OneCycleLR(o, [0.5, 0.1], epochs=5, steps_per_epoch=10)],
    "three_phases": lambda s, o: [s.OneCycleLR(o, 0.5, 60, three_phase=True, anneal_strategy="linear")],
    "constant": lambda s, o: [s.ConstantLR(o, 0.25, 15)],
    "polynomial": lambda s, o: [s.PolynomialLR(o, 44, 2.5)],
    "multiplicative": lambda s, o: [s.MultiplicativeLR(o, lambda epoch: 0.9 + epoch / 400)],
    "cyclic": lambda s, o: [s.CyclicLR(o, 0.01, [0.5, 0.1], 4, 7)],
    "halving_cycles": lambda s, o: [s.CyclicLR(o, 0.01, 0.5, 6, mode="triangular2", base_momentum=0.5)],
    "fading_cycles": lambda s, o: [s.CyclicLR(o, 0.01, 0.5, 5, mode="exp_range", gamma=0.9, cycle_momentum=False)],
    "scaled_cycles": lambda s, o: [s.CyclicLR(o, 0.01, 0.5, 5, scale_fn=lambda cycle: 1 / cycle)],
    "swa": lambda s, o: [swa_utils_of(s).SWALR(o, [0.5, 0.001], 40)],
    "linear_swa": lambda s, o: [swa_utils_of(s).SWALR(o, 0.05, 17, "linear")],
    "sudden_swa": lambda s, o: [swa_utils_of(s).SWALR(o, 0.05, 0)],
    "chained": lambda s, o: [s.ChainedScheduler([s.ConstantLR(o, 0.1, 20), s.ExponentialLR(o, 0.9)])],
    "sequential_factors": lambda s, o: [
        s.SequentialLR(o, [s.ConstantLR(o), s.PolynomialLR(o, 30), s.MultiplicativeLR(o, lambda _: 0.9)], [3, 22])
    ],
    "combined": lambda s, o: [s.ExponentialLR(o, 0.9), s.MultiStepLR(o, [10, 30]), s.CosineAnnealingLR(o, 70)],
    "sequential": lambda s, o: [
        s.SequentialLR(o, [s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 20), s.ExponentialLR(o, 0.9)], [5, 22])
    ],
}


def two_groups(lib, name="SGD"):
    a, b = (lib.zeros(1, requires_grad=True) for _ in range(2))
    return getattr(lib.optim, name)([{"params": [a]}, {"params": [b], "lr": 0.02}], lr=0.1)


def settings(optimizer):
    return [(group["lr"], group.get("momentum") or group.get("betas", [0])[0]) for group in optimizer.param_groups]


@pytest.mark.parametrize("optimizer_name", ["SGD", "Adam"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_scheduler_follows_torch(schedule, optimizer_name):
    def run(lib):
        optimizer = two_groups(lib, optimizer_name)
        schedulers = SCHEDULES[schedule](lib.optim.lr_scheduler, optimizer)
        yield settings(optimizer)
        for epoch in range(STEPS):
            if epoch == 33:
                optimizer.param_groups[0]["lr"] *= 0.5
            for scheduler in schedulers:
                scheduler.step()
            assert schedulers[-1].get_last_lr() == [group["lr"] for group in optimizer.param_groups]
            yield settings(optimizer)

    np.testing.assert_allclose(list(run(numtensor)), list(run(torch)), rtol=1e-12, atol=1e-17)


@pytest.mark.parametrize(
    "schedule", [name for name in SCHEDULES if not name.startswith(("combined", "chained", "sequential"))]
)
def test_scheduler_jumps_to_an_epoch_as_torch_does(schedule):
    def run(lib):
        optimizer = two_groups(lib)
        (scheduler,) = SCHEDULES[schedule](lib.optim.lr_scheduler, optimizer)
        for epoch in (3, 20, None, 8, 41, None, *([2.5, 19.25] if "restarts" in schedule else [])):
            scheduler.step(epoch)
            yield settings(optimizer)

    np.testing.assert_allclose(list(run(numtensor)), list(run(torch)), rtol=1e-12, atol=1e-17)


@pytest.mark.parametrize("schedule", [name for name in SCHEDULES if name != "combined"])
def test_scheduler_continues_from_a_state_dict_of_torch(schedule):
    theirs, ours = two_groups(torch), two_groups(numtensor)
    (source,), (target,) = (
        SCHEDULES[schedule](lib.optim.lr_scheduler, o) for lib, o in [(torch, theirs), (numtensor, ours)]
    )
    for _ in range(13):
        source.step()
    ours.load_state_dict(theirs.state_dict())
    target.load_state_dict(source.state_dict())
    for _ in range(30):
        source.step(), target.step()
        np.testing.assert_allclose(settings(ours), settings(theirs), rtol=1e-12, atol=1e-17)


@pytest.mark.parametrize(
    "options",
    [
        dict(patience=2),
        dict(mode="max", factor=0.5, patience=1, cooldown=3, min_lr=[0.01, 0.001]),
        dict(factor=0.7, patience=0, threshold=0.2, threshold_mode="abs", eps=1e-3),
        dict(mode="max", factor=0.7, patience=3, threshold=0.1, threshold_mode="abs"),
    ],
    ids=name_of,
)
def test_plateau_follows_torch(options):
    metrics = np.cos(np.arange(STEPS) / 6) + np.random.default_rng(0).standard_normal(STEPS) * 0.2 + 0.5

    def run(lib):
        scheduler = lib.optim.lr_scheduler.ReduceLROnPlateau(two_groups(lib), **options)
        for metric in metrics:
            scheduler.step(lib.tensor(metric))
            yield scheduler.get_last_lr()
        yield scheduler.state_dict()

    ours = list(run(numtensor))
    assert ours == list(run(torch))
    assert ours[0] != ours[-2]


@pytest.mark.parametrize("path", ["optim", "optim.lr_scheduler", "optim.swa_utils"])
def test_names_and_signatures_are_those_of_torch(path):
    ours, theirs = map(operator.attrgetter(path), (numtensor, torch))
    assert set(ours.__all__) == set(theirs.__all__)
    for name in set(ours.__all__) - {"lr_scheduler", "swa_utils"}:
        a, b = (inspect.signature(getattr(module, name)).parameters.values() for module in (ours, theirs))
        assert [(p.name, p.kind, p.default) for p in a] == [(p.name, p.kind, p.default) for p in b], name
