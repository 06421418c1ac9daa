"""An optimiser's option that needs a derivative gets the right one, or the step raises."""

import inspect

import pytest

import numtensor as torch

OPTIONS = [
    (kind, name)
    for kind in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop, torch.optim.Adagrad,
                 torch.optim.Adadelta, torch.optim.Adamax, torch.optim.NAdam, torch.optim.RAdam, torch.optim.ASGD,
                 torch.optim.Rprop)
    for name, parameter in inspect.signature(kind).parameters.items()
    if type(parameter.default) in (int, float, tuple)
]  # fmt: skip
each_option = pytest.mark.parametrize(("kind", "name"), OPTIONS)


def trained(kind, name, value, differentiable):
    x = torch.tensor([1.0, -2.0], dtype=torch.float64)
    options = {"lr": 0.1} | ({"momentum": 0.5} if name == "dampening" else {})
    options[name] = (value, value * value) if name == "betas" else value
    if name in ("etas", "step_sizes"):
        options[name] = (value, 1 + value)
    optimizer = kind([x], differentiable=differentiable, **options)
    for _ in range(3):
        x.grad = x.clone().sin()
        optimizer.step()
    return x


@each_option
def test_a_recorded_step_carries_the_derivative(kind, name):
    value = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda value: trained(kind, name, value, True), value, check_forward_ad=True)


@each_option
def test_any_other_step_refuses_it(kind, name):
    value = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    with pytest.raises(RuntimeError, match="differentiable=True"):
        trained(kind, name, value, False)
    assert trained(kind, name, value.detach(), False).tolist() == trained(kind, name, 0.3, False).tolist()
