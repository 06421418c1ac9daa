"""Each layer against PyTorch's, from the same state_dict; and the cases in which numtensor differs on purpose."""

import importlib
import inspect
import io
import math

import numpy as np
import pytest
import torch

import numtensor
from tests.support.module_overrides import EXPECTED, versioned
from tests.support.nn_layers import LAYERS, inputs_for
from tests.support.op_table import as_list, assert_matches

pytestmark = pytest.mark.filterwarnings("ignore")
ONCE_DIFFERENTIABLE = {
    "Hardsigmoid",
    "EmbeddingBag",
    "MultiMarginLoss",
    "MultiLabelMarginLoss",
}  # in PyTorch


def share_state(theirs, ours):
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]
    for parameter in theirs.parameters():
        parameter.detach().add_(0.3 * torch.randn_like(parameter))
    ours.load_state_dict({name: numtensor.tensor(x.numpy()) for name, x in theirs.state_dict().items()})


def observed(library, module, inputs):
    """Results, first and second derivatives and state, for two calls in training and one after."""
    found = []
    for training in (True, True, False):
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        sources = [x for x in (*inputs, *module.parameters()) if x.requires_grad]
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # the default has no second derivative
            nested = as_list(module.train(training)(*(x.clone() for x in inputs)))
        results = [x for part in nested for x in as_list(part)]
        first = library.autograd.grad(results[0].sin().sum(), sources, create_graph=True)
        found += [*results, *first, *(x.clone() for x in module.state_dict().values())]
        if type(module).__name__ not in ONCE_DIFFERENTIABLE:
            found += library.autograd.grad(first[0].square().sum(), sources[0])
    return found


# PyTorch's gradients of those two need more care, which they get in test_rarer_layers.py.
@pytest.mark.parametrize("layer", [each for each in LAYERS if each.name not in ("CTCLoss", "CrossMapLRN2d")], ids=str)
def test_layers_match_from_the_same_state(layer):
    theirs, ours = layer.build(torch), layer.build(numtensor)
    text = repr(ours).replace("inplace=True", "") if layer.name in ("Hardsigmoid", "Hardswish") else repr(ours)
    assert text == repr(theirs).replace("NonDynamicallyQuantizableLinear", "OutputProjection")
    share_state(theirs, ours)
    got = observed(numtensor, ours, inputs_for(layer, numtensor))
    assert_matches(
        got, observed(torch, theirs, inputs_for(layer, torch)), tolerance=1e-7 if "Hard" in layer.name else 1e-9
    )


@pytest.mark.parametrize("name", ["spectral_norm", "weight_norm"])
@pytest.mark.parametrize("layer", [each for each in LAYERS if each.name in ("Linear", "ConvTranspose2d")], ids=str)
def test_reweighted_layers_match(name, layer):
    theirs, ours = (getattr(library.nn.utils, name)(layer.build(library)) for library in (torch, numtensor))
    share_state(theirs, ours)
    got = observed(numtensor, ours, inputs_for(layer, numtensor))
    assert_matches(got, observed(torch, theirs, inputs_for(layer, torch)), tolerance=1e-9)


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.Linear(300, 2000),
        lambda nn: nn.Bilinear(20, 5, 2000),
        lambda nn: nn.Conv2d(8, 2000, 3, groups=2),
        lambda nn: nn.ConvTranspose2d(8, 2000, 3, groups=2),
        lambda nn: nn.Embedding(100, 100),
        lambda nn: nn.MultiheadAttention(1024, 2, kdim=32, add_bias_kv=True),
        lambda nn: nn.MultiheadAttention(64, 2),
        lambda nn: nn.LSTM(8, 300, proj_size=8),
        lambda nn: nn.GRUCell(8, 400),
        lambda nn: nn.BatchNorm1d(3),
        lambda nn: nn.PReLU(3),
    ],
)
def test_initial_weights_have_pytorchs_spread(make):
    torch.manual_seed(0), numtensor.manual_seed(0)
    for ours, theirs in zip(make(numtensor.nn).parameters(), make(torch.nn).parameters(), strict=True):
        for power in (1, 4):
            sizes = [(x.abs() ** power).mean().item() ** (1 / power) for x in (ours, theirs)]
            assert sizes[0] == pytest.approx(sizes[1], rel=0.1)


@pytest.mark.parametrize("path", ["nn", "nn.functional", "nn.init", "nn.utils"])
def test_signatures_are_pytorchs(path):
    def described(function):
        defaults = [(each.name, each.default) for each in inspect.signature(function).parameters.values()]
        return [(name, default.__name__ if inspect.isfunction(default) else default) for name, default in defaults]

    importlib.import_module("torch.nn.utils.prune")  # PyTorch loads it only on request
    ours, theirs = (eval(path, vars(library)) for library in (numtensor, torch))
    differing = set()
    for name in ours.__all__:
        try:
            want = described(getattr(theirs, name))
        except (TypeError, ValueError):  # a module, or a built-in
            continue
        if described(getattr(ours, name)) != want and want != described(lambda *args, **kwargs: None):
            differing.add(name)
    # Ours take `out=` or more kinds of argument.
    assert differing == {"nn.functional": {"normalize", "sigmoid", "tanh"}}.get(path, set())


def test_nearest_picks_pytorchs_pixels():
    for size, dtype in [(size, dtype) for size in range(1, 72, 3) for dtype in (np.float32, np.float64)]:
        x = np.arange(size, dtype=dtype).reshape(1, 1, size)
        for options in [{"size": count} for count in range(1, 60)] + [{"scale_factor": f} for f in (1.1, 1.7, 2.3, 3)]:
            got, want = (T.nn.functional.interpolate(T.tensor(x), **options) for T in (numtensor, torch))
            assert_matches(got, want, f"{size} {dtype} {options}")


def slope(library, function, value):
    x = library.tensor([value], dtype=library.float64, requires_grad=True)
    return library.autograd.grad(function(library.nn.functional, x).sum(), x)[0].item()


def test_where_pytorch_is_wrong():
    def loss(F, x):
        return F.binary_cross_entropy(x, x.new_ones(1))

    assert slope(numtensor, loss, 1e-20) == pytest.approx(-1e20) != slope(torch, loss, 1e-20)
    exact = -10 * math.erfc(10 / math.sqrt(2)) / 2
    ours, theirs = (T.nn.functional.gelu(T.tensor(-10.0, dtype=T.float64)).item() for T in (numtensor, torch))
    assert ours == pytest.approx(exact, rel=1e-13, abs=0) and theirs == 0
    ours, theirs = (T.nn.functional.silu(T.tensor(-math.inf)).item() for T in (numtensor, torch))
    assert ours == 0 and math.isnan(theirs)


@pytest.mark.parametrize("case", EXPECTED)
def test_overrides_and_hooks_work_as_pytorchs(case):
    assert case(numtensor) == case(torch)


def test_a_file_of_pytorch_tells_each_module_its_version():
    file, model = io.BytesIO(), versioned(numtensor)
    torch.save(versioned(torch).apply(lambda each: [x.detach().fill_(1) for x in each.parameters()]).state_dict(), file)
    model.load_state_dict(numtensor.load(io.BytesIO(file.getvalue())))
    assert model[1].seen[2] == 2
