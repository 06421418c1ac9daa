"""The examples give PyTorch's answers when their text runs with nothing changed but the import."""

import types
from pathlib import Path

import numpy as np
import pytest
import torch

import numtensor

for package in ("huggingface_hub", "matplotlib", "sklearn", "tqdm"):
    pytest.importorskip(package, reason="needs the examples extra")

EXAMPLES = Path(__file__).parents[2] / "examples"


def on_both(name):
    """The example as it is, and with `torch` for `numtensor`."""
    path = EXAMPLES / f"{name}.py"
    ours, theirs = types.ModuleType(name), types.ModuleType(name)
    exec(compile(path.read_text(), path, "exec"), vars(ours))
    exec(compile(path.read_text().replace("numtensor", "torch"), path, "exec"), vars(theirs))
    assert (ours.torch, theirs.torch) == (numtensor, torch)
    return ours, theirs


def twins(ours, theirs):
    """The two models in float64, with PyTorch's weights in both."""
    ours, theirs = ours.double(), theirs.double()
    ours.load_state_dict({key: numtensor.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    return ours, theirs


def assert_close(ours, theirs, tolerance=1e-9):
    np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), rtol=0, atol=tolerance)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_stargans_first_five_steps():
    examples = on_both("stargan")
    models = twins(*(example.StarGAN() for example in examples))
    initial = {key: value.clone() for key, value in models[1].state_dict().items()}
    histories = []
    for example, model in zip(examples, models):
        rng, tensor = np.random.default_rng(0), example.torch.tensor
        optimisers, history = model.optimisers(), []
        for ink in example.load_ink("cpu").double().split(example.BATCH)[:5]:
            source, target = map(tensor, rng.integers(len(example.COLOURS), size=(2, example.BATCH)))
            blend = tensor(rng.random((example.BATCH, 1, 1, 1)))
            history.append(list(model.step(optimisers, example.paint(ink, source), source, target, blend).values()))
        histories.append(history)
    assert np.shape(histories) == (2, 5, 3)
    assert np.all(histories), "a loss of zero would leave its backward untested"
    np.testing.assert_allclose(*histories, rtol=1e-9)
    for key, value in models[1].state_dict().items():
        assert not torch.equal(value, initial[key]), key
        assert_close(models[0].state_dict()[key], value)


def test_the_main_jobs_first_steps_and_influences():
    examples = on_both("robust_digits")
    influences = []
    for example, model in zip(examples, twins(*(example.new_model() for example in examples))):
        (images, labels), _ = example.load("cpu")
        optimiser = example.torch.optim.SGD(model.parameters(), example.LEARNING_RATE, example.MOMENTUM)
        for batch in zip(images.double().split(64), labels.split(64)):
            example.step(model, optimiser, *batch, penalty=0.3)
        influences.append(example.influence(model, images[:200].double(), labels[:200]))
    assert_close(*influences)


def test_the_pinns_gradient():
    examples = on_both("pinn_burgers")
    models = twins(*(example.Solution() for example in examples))
    points = np.random.default_rng(0).random((2, 50))
    for example, model in zip(examples, models):
        example.residual(model, *example.torch.tensor(points)).square().mean().backward()
    for ours, theirs in zip(*(model.parameters() for model in models), strict=True):
        assert_close(ours.grad, theirs.grad)


def test_the_neural_operators_data_and_gradient():
    examples = on_both("neural_operator")
    models = [example.NeuralOperator() for example in examples]
    models[0].load_state_dict({key: numtensor.tensor(value.numpy()) for key, value in models[1].state_dict().items()})
    values = examples[1].initial_conditions(3, 128, "cpu").numpy()
    solutions = []
    for example, model in zip(examples, models):
        equation, initial = example.Burgers(128, "cpu"), example.torch.tensor(values)
        solutions.append(equation.solve(initial))
        found = model(initial)
        residuals = example.size_of(equation.residual(initial, found))
        (example.relative_error(found, solutions[-1]) + residuals.mean()).backward()
    assert_close(*solutions, 1e-4)
    for ours, theirs in zip(*(model.parameters() for model in models), strict=True):
        assert_close(ours.grad, theirs.grad, 1e-3 * theirs.grad.abs().max().item())


def test_mamls_second_order_gradient():
    examples = on_both("maml")
    models = twins(*(example.new_network() for example in examples))
    tasks = np.random.default_rng(0).standard_normal((2, 2, 4, 10, 1))
    for example, model in zip(examples, models):
        example.meta_loss(model, *(tuple(pair) for pair in example.torch.tensor(tasks))).backward()
    for ours, theirs in zip(*(model.parameters() for model in models), strict=True):
        assert_close(ours.grad, theirs.grad)


def test_pretrained_resnets_logits():
    examples = on_both("resnet")
    path = examples[0].hf_hub_download(*examples[0].WEIGHTS)
    ours, theirs = (
        example.pretrained(path)(example.torch.stack([example.load_photograph(name) for name in ("china", "flower")]))
        for example in examples
    )
    assert_close(ours, theirs, 1e-3)
    # Both sides run the same text, so only a sensible answer shows that the text is ResNet-18.
    assert set(ours[0].topk(2).indices.tolist()) <= {442, 483, 663, 698}  # bell cote, castle, monastery, palace
