"""A rate or a factor that needs a derivative keeps it through a schedule."""

import pytest

import numtensor as torch
from numtensor.optim import lr_scheduler

SCHEDULES = {
    "step": lambda optimizer, a: lr_scheduler.StepLR(optimizer, 2, a),
    "multi-step": lambda optimizer, a: lr_scheduler.MultiStepLR(optimizer, [1, 3], a),
    "exponential": lambda optimizer, a: lr_scheduler.ExponentialLR(optimizer, a),
    "linear": lambda optimizer, a: lr_scheduler.LinearLR(optimizer, a),
    "cosine": lambda optimizer, a: lr_scheduler.CosineAnnealingLR(optimizer, 5, a),
    "restarts": lambda optimizer, a: lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 3, eta_min=a),
    "lambda": lambda optimizer, a: lr_scheduler.LambdaLR(optimizer, lambda epoch: a**epoch),
    "constant": lambda optimizer, a: lr_scheduler.ConstantLR(optimizer, a, 2),
    "polynomial": lambda optimizer, a: lr_scheduler.PolynomialLR(optimizer, 10, a),
    "multiplicative": lambda optimizer, a: lr_scheduler.MultiplicativeLR(optimizer, lambda epoch: a),
    "cyclic": lambda optimizer, a: lr_scheduler.CyclicLR(optimizer, 0.1, a, 2),
    "one cycle": lambda optimizer, a: lr_scheduler.OneCycleLR(optimizer, a, 10),
}


@pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=SCHEDULES)
def test_derivatives_by_the_rate_and_by_an_option(schedule):
    def trained(rate, option):
        x = torch.ones(2, dtype=torch.float64)
        optimizer = torch.optim.SGD([x], lr=rate.clone(), differentiable=True)
        scheduler = schedule(optimizer, option)
        for _ in range(4):
            x.grad = x.clone().sin()
            optimizer.step()
            scheduler.step()
        return x

    inputs = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in (0.4, 0.3)]
    assert torch.autograd.gradcheck(trained, inputs, check_forward_ad=True)


def test_a_plateau_refuses_to_lower_a_learnt_rate():
    optimizer = torch.optim.SGD([torch.ones(1)], lr=torch.tensor(0.1, requires_grad=True), differentiable=True)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
    scheduler.step(torch.tensor(1.0, requires_grad=True))
    with pytest.raises(RuntimeError, match="needs a derivative"):
        scheduler.step(1.0)
