"""A resumed schedule gives the rates and momenta of one that never stopped."""

import copy

import pytest

import numtensor as torch
from numtensor.optim import lr_scheduler as schedules

STOP, END = 6, 12


def warm_up_and_decay(optimizer, **options):
    parts = [schedules.LinearLR(optimizer, 0.1, total_iters=3), schedules.CosineAnnealingLR(optimizer, 10)]
    return schedules.SequentialLR(optimizer, parts, [3], **options)


SCHEDULES = {
    "step": lambda o, **options: schedules.StepLR(o, 3, 0.5, **options),
    "multi-step": lambda o, **options: schedules.MultiStepLR(o, [0, 2, 6, 9], 0.5, **options),
    "exponential": lambda o, **options: schedules.ExponentialLR(o, 0.9, **options),
    "linear": lambda o, **options: schedules.LinearLR(o, 0.1, total_iters=9, **options),
    "cosine": lambda o, **options: schedules.CosineAnnealingLR(o, 10, 0.01, **options),
    "restarts": lambda o, **options: schedules.CosineAnnealingWarmRestarts(o, 2, 2, **options),
    "lambda": lambda o, **options: schedules.LambdaLR(o, lambda epoch: 1 / (2 + epoch), **options),
    "one cycle": lambda o, **options: schedules.OneCycleLR(o, 2.0, 20, **options),
    "constant": lambda o, **options: schedules.ConstantLR(o, 0.5, 8, **options),
    "polynomial": lambda o, **options: schedules.PolynomialLR(o, 10, 2.0, **options),
    "multiplicative": lambda o, **options: schedules.MultiplicativeLR(o, lambda epoch: 1 - epoch / 50, **options),
    "cyclic": lambda o, **options: schedules.CyclicLR(o, 1.0, 3.0, 2, 3, "triangular2", **options),
    "sequential": warm_up_and_decay,
    "plateau": lambda o: schedules.ReduceLROnPlateau(o, patience=1, factor=0.5),
}


def new_optimizer(rate=1.0):
    return torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=rate, momentum=0.9)


def run(optimizer, schedulers, epochs):
    """The rate and the momentum of each epoch."""
    seen = []
    for _ in range(epochs):
        seen += [float(optimizer.param_groups[0][key]) for key in ("lr", "momentum")]
        for each in schedulers:
            each.step(*[1.0] * isinstance(each, schedules.ReduceLROnPlateau))
    return seen


def interrupted(makers, rate=1.0, by_hand=None):
    """The states at the stop, and what follows them."""
    optimizer = new_optimizer(rate)
    schedulers = [make(optimizer) for make in makers]
    run(optimizer, schedulers, STOP)
    if by_hand:
        optimizer.param_groups[0]["lr"] = by_hand
    states = copy.deepcopy([each.state_dict() for each in (optimizer, *schedulers)])
    return states, pytest.approx(run(optimizer, schedulers, END - STOP), rel=1e-6)


def resumed(order, makers, states, rate=1.0):
    """In `order`, m makes the schedulers, s loads them, o loads the optimiser, and c copies them all."""
    optimizer, schedulers = new_optimizer(rate), []
    for action in order:
        if action == "m":
            schedulers = [make(optimizer) for make in makers]
        elif action == "c":
            optimizer, schedulers = copy.deepcopy((optimizer, schedulers))
        elif action == "o":
            optimizer.load_state_dict(states[0])
        else:
            for scheduler, state in zip(schedulers, states[1:]):
                scheduler.load_state_dict(state)
    return run(optimizer, schedulers, END - STOP)


@pytest.mark.parametrize("order", ["mos", "mso", "oms", "ms", "omos", "omss", "omcs", "mcs"])
@pytest.mark.parametrize("rate", [float, torch.tensor])
@pytest.mark.parametrize("name", SCHEDULES)
def test_any_order_of_making_and_loading(name, rate, order):
    states, rest = interrupted([SCHEDULES[name]], rate(1.0))
    assert resumed(order, [SCHEDULES[name]], states, rate(1.0)) == rest


@pytest.mark.parametrize("order", ["mos", "mso", "oms", "ocms", "omcs"])
@pytest.mark.parametrize("by_hand", [None, 0.1, 0.37])
def test_several_schedulers_and_a_rate_set_by_hand(order, by_hand):
    makers = [SCHEDULES[name] for name in ("linear", "plateau", "exponential")]
    states, rest = interrupted(makers, by_hand=by_hand)
    assert resumed(order, makers, states) == rest


@pytest.mark.parametrize("loads_first", [False, True])
def test_a_rate_set_by_hand_while_resuming_stands(loads_first):
    (saved, schedule), _ = interrupted([SCHEDULES["linear"]])
    optimizer = new_optimizer()
    if loads_first:
        optimizer.load_state_dict(saved)
    scheduler = SCHEDULES["linear"](optimizer)
    optimizer.param_groups[0]["lr"] = 0.003
    scheduler.load_state_dict(schedule)
    assert optimizer.param_groups[0]["lr"] == 0.003


class OwnStep(schedules.LRScheduler):
    """As many published warm-ups do, it sets the rates itself."""

    def step(self):
        self.last_epoch += 1
        self.optimizer.param_groups[0]["lr"] = self.base_lrs[0] * (self.last_epoch + 1) / END


@pytest.mark.parametrize("order", ["mos", "mso", "oms"])
def test_a_subclass_with_a_step_of_its_own(order):
    states, rest = interrupted([OwnStep])
    assert resumed(order, [OwnStep], states) == rest


def test_a_new_schedule_starts_from_the_loaded_rate():
    (saved, _), _ = interrupted([SCHEDULES["step"]])
    optimizer = new_optimizer()
    optimizer.load_state_dict(saved)
    assert SCHEDULES["linear"](optimizer).get_last_lr() == [0.025]


@pytest.mark.parametrize("saved_at", [0, STOP - 1, STOP])
@pytest.mark.parametrize("name", [each for each in SCHEDULES if each != "plateau"])
def test_resuming_by_last_epoch(name, saved_at):
    _, rest = interrupted([SCHEDULES[name]])
    earlier, optimizer = new_optimizer(), new_optimizer()
    run(earlier, [SCHEDULES[name](earlier)], saved_at)
    optimizer.load_state_dict(earlier.state_dict())
    if not saved_at:
        optimizer.param_groups[0]["lr"] = optimizer.param_groups[0]["initial_lr"]
    assert run(optimizer, [SCHEDULES[name](optimizer, last_epoch=STOP - 1)], END - STOP) == rest
