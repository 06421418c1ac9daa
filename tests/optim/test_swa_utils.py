"""Averaged models."""

import pickle

import pytest

import numtensor as torch
from numtensor import nn
from numtensor.optim import swa_utils
from tests.support.compilation.calling import strict


@pytest.mark.parametrize("wrap", [lambda step: step, strict], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("options", "expected"), [({}, 8.5), ({"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.5)}, 15 + 2**-15)]
)
def test_the_average_of_counting_weights(options, expected, wrap):
    model = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(model.weight)
    average = swa_utils.AveragedModel(model, **options)

    @wrap
    def step():
        model.weight.detach().add_(1)
        average.update_parameters(model)

    for _ in range(16):
        step()
    copy = pickle.loads(pickle.dumps(average))
    assert copy.n_averaged == 16 and copy(torch.tensor([1.0, 0.0])).item() == expected


def test_a_compiled_step_follows_a_change_of_the_average():
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    average = swa_utils.AveragedModel(model, avg_fn=swa_utils.get_ema_avg_fn(0.5))
    step = strict(lambda: average.update_parameters(model))
    step(), step()
    nn.init.ones_(model.weight)
    step()
    average.avg_fn = swa_utils.get_ema_avg_fn(0.75)
    step()
    assert average.module.weight.item() == 0.625
    average.use_buffers, average.avg_fn = True, None
    step()
    assert average.module.weight.item() == pytest.approx(0.7)


def test_another_model_is_refused_before_anything_is_written():
    average = swa_utils.AveragedModel(nn.Linear(2, 1))
    before = average.module.weight.clone()
    with pytest.raises(ValueError, match="number or shape"):
        average.update_parameters(nn.Linear(2, 1, bias=False))
    assert torch.equal(average.module.weight, before) and average.n_averaged == 0


def test_update_bn_restores_modes_and_momenta():
    model = nn.Sequential(nn.BatchNorm1d(1, momentum=0.3), nn.Identity())
    model[0].eval()
    swa_utils.update_bn([torch.tensor([[0.0], [2.0]]), [torch.tensor([[4.0], [8.0]]), "label"]], model)
    assert model[0].running_mean.item() == 3.5 and model[0].running_var.item() == pytest.approx(5)
    assert model[0].momentum == 0.3 and [each.training for each in model.modules()] == [True, False, True]
    with pytest.raises(ValueError, match="no batch"):
        swa_utils.update_bn(iter([]), model)
    assert model[0].running_mean.item() == 3.5
