"""A complex parameter is trained as its real and imaginary parts would be."""

import io

import pytest

import numtensor as torch
from numtensor import nn, optim
from numtensor.testing import assert_close

OPTIMIZERS = {
    "SGD": dict(lr=0.1, momentum=0.9, weight_decay=0.1),
    "Adam": dict(lr=0.1, amsgrad=True),
    "AdamW": dict(lr=0.1),
    "RMSprop": dict(centered=True, momentum=0.5),
    "Adagrad": dict(initial_accumulator_value=0.5),
    "Adadelta": dict(),
    "LBFGS": dict(max_iter=3, line_search_fn="strong_wolfe"),
}


def start():
    return torch.tensor([[1 + 2j, 3 - 1j], [0.5j, -2 + 0.25j]], dtype=torch.complex128)


def train(optimizer, steps=3, wrap=lambda step: step):
    (param,) = optimizer.param_groups[0]["params"]

    def closure():
        optimizer.zero_grad()
        pairs = torch.view_as_real(param) if param.is_complex() else param
        loss = (pairs[..., 0] * pairs[..., 1] - 1).square().sum()
        loss.backward()
        return loss

    step = wrap(lambda: optimizer.step(closure))
    for _ in range(steps):
        step()
    return param.detach()


def optimizer_of(name, value):
    return getattr(optim, name)([nn.Parameter(value)], **OPTIMIZERS[name])


@pytest.mark.parametrize("has_gaps", [False, True])  # with gaps, the step is made of ops
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_it_moves_as_its_parts_would(name, has_gaps):
    value = torch.stack([start(), start()], -1)[..., 0] if has_gaps else start()
    want = train(optimizer_of(name, torch.view_as_real(start())))
    assert not want.equal(torch.view_as_real(start()))
    assert_close(torch.view_as_real(train(optimizer_of(name, value))), want, rtol=1e-13, atol=0)


@pytest.mark.filterwarnings("error")
def test_a_compiled_step_agrees():
    assert_close(train(optimizer_of("AdamW", start()), 5, torch.compile), train(optimizer_of("AdamW", start()), 5))


def test_training_resumes_from_a_checkpoint():
    first, file = optimizer_of("AdamW", start()), io.BytesIO()
    second = optimizer_of("AdamW", train(first).clone())
    torch.save(first.state_dict(), file)
    file.seek(0)
    second.load_state_dict(torch.load(file))
    assert train(second).equal(train(first))
    narrow = optimizer_of("AdamW", start().cfloat())
    narrow.load_state_dict(first.state_dict())
    assert narrow.state_dict()["state"][0]["exp_avg"].dtype is torch.complex64


def test_gradients_are_clipped_by_their_norm_or_part_by_part():
    param = nn.Parameter(torch.zeros(2, dtype=torch.complex128))
    param.grad = torch.tensor([3 + 4j, -12j], dtype=torch.complex128)
    assert nn.utils.clip_grad_norm_([param], 6.5).item() == 13
    assert param.grad.tolist() == pytest.approx([1.5 + 2j, -6j])
    nn.utils.clip_grad_value_([param], 1.75)
    assert param.grad.tolist() == pytest.approx([1.5 + 1.75j, -1.75j])
