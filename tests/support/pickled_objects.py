"""One of each kind of object that users pickle, and how to use it.

The last release wrote `tests/migrations/pickles_4b3927b.xz`. To add a release, put it first on the path
and call `write`.
"""

import contextlib
import importlib
import lzma
import pickle
from functools import partial

import numtensor as torch
from numtensor import nn, optim
from numtensor.optim import lr_scheduler
from numtensor.utils import data
from tests.support.nn_layers import LAYERS, inputs_for

NAMESPACES = ["", ".autograd", ".autograd.functional", ".cuda", ".distributed", ".func", ".linalg", ".nn"]
NAMESPACES += [".nn.functional", ".nn.init", ".nn.utils", ".optim", ".optim.lr_scheduler", ".testing", ".utils.data"]
OPTIMIZERS = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "RMSprop", "LBFGS"]
SCHEDULERS = {
    "StepLR": (2,),
    "MultiStepLR": ([1, 3],),
    "ExponentialLR": (0.5,),
    "LinearLR": (),
    "CosineAnnealingLR": (5,),
    "CosineAnnealingWarmRestarts": (2,),
    "OneCycleLR": (0.1, 10),
}


def rows():
    return torch.arange(6.0).reshape(3, 2).sin()


def doubled(module, inputs, output):
    return 2 * output


def network():
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 1))
    for parameter in model.parameters():
        nn.init.constant_(parameter, 0.1).data.add_(torch.arange(parameter.numel()).reshape(parameter.shape) / 7)
    return model


def train(model, optimizer, scheduler=None):
    def loss():
        optimizer.zero_grad()
        value = model(rows()).square().sum()
        value.backward()
        return value

    for _ in range(2):
        optimizer.step(loss)
        if scheduler:
            scheduler.step()
    return [optimizer.param_groups[0]["lr"], model(rows())]


def run_under_way(optimizer_name, scheduler_name=None):
    model = network()
    optimizer = getattr(optim, optimizer_name)(model.parameters(), lr=0.01)
    scheduler = scheduler_name and getattr(lr_scheduler, scheduler_name)(optimizer, *SCHEDULERS[scheduler_name])
    train(model, optimizer, scheduler)
    return model, optimizer, scheduler


def hooked():
    model = network()
    return model, model.register_forward_hook(doubled)


def call_with_and_without_hook(pair):
    model, handle = pair
    with_hook = model(rows())
    handle.remove()
    return [with_hook, model(rows())]


def used_generator():
    generator = torch.Generator().manual_seed(3)
    torch.rand(2, generator=generator)
    return generator


def dataset():
    return data.TensorDataset(rows(), torch.arange(3))


def call(function):
    return function(rows())


# For each name: what makes the object, and what uses it.
CASES = {
    "tensors": (
        lambda: [rows().T, rows().double().requires_grad_(), nn.Parameter(rows()), rows() > 0, torch.tensor(3)],
        lambda tensors: [(type(x).__name__, x.requires_grad, x) for x in tensors],
    ),
    "values": (
        lambda: [torch.int8, torch.device("cpu"), torch.Size([2, 3]), torch.channels_last, torch.strided],
        lambda values: [repr(each) for each in values],
    ),
    "limits": (lambda: (torch.finfo(torch.float32), torch.iinfo(torch.int8)), lambda pair: [pair[0].eps, pair[1].max]),
    "max": (lambda: rows().max(0), lambda result: [result.values, result.indices]),
    "slogdet": (lambda: rows()[:2].slogdet(), lambda result: [result.sign, result.logabsdet]),
    "keys": (lambda: network().load_state_dict({}, strict=False), lambda result: result.missing_keys),
    "state_dict": (lambda: network().state_dict(), lambda state: list(state.items())),
    "generator": (used_generator, lambda generator: torch.rand(2, generator=generator)),
    "hook": (hooked, call_with_and_without_hook),
    "weight_norm": (lambda: nn.utils.weight_norm(network()[0]), call),
    "spectral_norm": (lambda: nn.utils.spectral_norm(network()[0], n_power_iterations=50), call),
    "compiled function": (lambda: torch.compile(torch.tanh), call),
    "compiled module": (lambda: torch.compile(network()), call),
    "containers": (
        lambda: [nn.ModuleList([network()]), nn.ModuleDict({"a": network()}), nn.ParameterList([rows()])],
        lambda containers: [list(each.state_dict().items()) for each in containers],
    ),
    "datasets": (
        lambda: [data.Subset(dataset(), [2, 0]), dataset() + dataset()],
        lambda datasets: [each[1] for each in datasets],
    ),
    "loader": (lambda: data.DataLoader(dataset(), 2, shuffle=True, generator=used_generator()), list),
    **{name: (partial(run_under_way, name), lambda run: train(*run)) for name in OPTIMIZERS},
    **{name: (partial(run_under_way, "Adam", name), lambda run: train(*run)) for name in SCHEDULERS},
    **{
        str(layer): (partial(layer.build, torch), lambda module, layer=layer: module(*inputs_for(layer, torch)))
        for layer in LAYERS
    },
}


def public_things():
    """Functions and classes, by the path under which a program finds them."""
    for suffix in NAMESPACES:
        namespace = importlib.import_module(f"numtensor{suffix}")
        yield from ((f"numtensor{suffix}.{name}", getattr(namespace, name)) for name in namespace.__all__)
    yield from ((f"numtensor.Tensor.{name}", getattr(torch.Tensor, name, None)) for name in dir(torch.Tensor))


def used(case, thing):
    torch.manual_seed(1)
    return CASES[case][1](thing)


def recorded():
    """Each pickle, with what its object gave when it was used afterwards, in plain lists and numbers."""
    objects, names = {}, {}
    for case, (make, _) in CASES.items():
        torch.manual_seed(0)
        thing = make()
        objects[case] = pickle.dumps(thing), plain(used(case, thing))
    for path, thing in public_things():
        with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):  # then no user has stored it
            if callable(thing) and not path.rpartition(".")[2].startswith("_"):
                names[path] = pickle.dumps(thing)
    return {"objects": objects, "names": names}


def plain(value):
    """A flat list of the numbers and strings in it, with the dtype and the shape of each tensor."""
    if isinstance(value, torch.Tensor):
        return [str(value.dtype), *value.shape, *value.detach().flatten().tolist()]
    if isinstance(value, (list, tuple)):
        return [leaf for each in value for leaf in plain(each)]
    return [value]


def write(path):
    with lzma.open(path, "wb") as file:
        pickle.dump(recorded(), file)
