"""Whole models at the sizes that people train on a CPU: the race's rows `models/`, and compiled, `models_jit/`."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from . import networks
from .inputs import Indices
from .workloads import Workload, leaves

NODES, EDGES = 2000, 20_000


def regression(T, network, x):
    return (network(x) - 0.25).square().mean()


def gradient_penalty(T, network, images):
    """A Wasserstein critic's loss, which pulls the length of its gradient towards 1."""
    (images,) = leaves(images)
    total_score = network(images).sum()
    lengths = T.autograd.grad(total_score, images, create_graph=True)[0].flatten(1).norm(dim=1)
    return (lengths - 1).square().mean() + total_score / 1000


def poisson_residual(T, network, points):
    """The Laplacian takes one backward pass for each coordinate."""
    (points,) = leaves(points)

    def slopes(values):
        return T.autograd.grad(values.sum(), points, create_graph=True)[0]

    first = slopes(network(points))
    residual = -1
    for k in range(points.shape[1]):
        residual = residual + slopes(first[:, k])[:, k]
    return residual.square().mean()


def trajectory_energy(T, field, state, steps=25):
    """Classical Runge-Kutta steps from time 0 to 1, each written into the trajectory."""
    h = 1 / steps
    trajectory = state.new_zeros(steps, *state.shape)
    for step in range(steps):
        stages = [field(state)]
        for fraction in 0.5, 0.5, 1:
            stages.append(field(state + (fraction * h) * stages[-1]))
        state = state + (h / 6) * (stages[0] + 2 * stages[1] + 2 * stages[2] + stages[3])
        trajectory[step] = state
    return trajectory.square().mean()


def message_passing(T, network, features, senders, receivers, rounds=3):
    for _ in range(rounds):
        messages = network(T.cat([features[senders], features[receivers]], dim=1))
        features = features + 0.1 * T.zeros_like(features).index_add(0, receivers, messages)
    return features.square().mean()


def training(loss):
    """A step that returns the loss, and the gradient that has come furthest: that of the first weight."""

    def step(T, network, *inputs):
        network.zero_grad()
        value = loss(T, network, *inputs)
        value.backward()
        return value.detach(), next(network.parameters()).grad

    return step


def inference(T, network, x):
    network.eval()
    with T.no_grad():
        return network(x)


def per_sample_gradients(T, network, images):
    def score(weights, image):
        return T.func.functional_call(network, weights, image.unsqueeze(0)).logsumexp(dim=1).sum()

    weights = {name: weight.detach() for name, weight in network.named_parameters()}
    return tuple(T.func.vmap(T.func.grad(score), in_dims=(None, 0))(weights, images).values())


def hessians(T, network, points):
    at_one_point = T.func.hessian(lambda point: network(point).sum())
    return T.func.vmap(at_one_point)(points).detach()


class Model(NamedTuple):
    network: Callable
    step: Callable
    inputs: list
    eager_target: float
    compiled_target: float


def _perceptron(*widths):
    return partial(networks.perceptron, widths=widths)


_FIT = training(regression)
_GRAPH = [(NODES, 32), *[Indices((EDGES,), NODES)] * 2]
MODELS = {
    "resnet18_train": Model(networks.resnet18, _FIT, [(8, 3, 112, 112)], 1.6, 1.9),
    "resnet18_infer": Model(networks.resnet18, inference, [(1, 3, 224, 224)], 1.5, 1.8),
    "mobile_train": Model(networks.mobile, _FIT, [(8, 3, 64, 64)], 3, 4.5),
    "unet_train": Model(networks.unet, _FIT, [(4, 3, 64, 64)], 1.8, 2.2),
    "generator_train": Model(networks.generator, _FIT, [(16, 256, 4, 4)], 1.7, 2),
    "critic_penalty": Model(networks.critic, training(gradient_penalty), [(8, 3, 64, 64)], 1.5, 1.8),
    "transformer_train": Model(networks.decoder, _FIT, [(8, 256, 256)], 1.3, 1.4),
    "transformer_long": Model(networks.decoder, _FIT, [(1, 2048, 256)], 1.3, 1.4),
    "mlp_train": Model(_perceptron(784, 512, 512, 10), _FIT, [(128, 784)], 1.7, 2),
    "laplacian_10d": Model(_perceptron(10, 128, 128, 128, 1), training(poisson_residual), [(512, 10)], 2.3, 3.2),
    "neural_ode": Model(_perceptron(4, 64, 4), training(trajectory_energy), [(32, 4)], 2.7, 30),
    "graph_network": Model(_perceptron(64, 64, 32), training(message_passing), _GRAPH, 2.5, 3.5),
    "per_sample_cnn": Model(networks.digit_classifier, per_sample_gradients, [(64, 1, 28, 28)], 2.5, 3.5),
    "hessians": Model(_perceptron(12, 64, 64, 1), hessians, [(256, 12)], 2.2, 7),
}


def _workload(name, model, compiled):
    @cache
    def network(T, dtype):
        return networks.with_fixed_weights(T, model.network(T), dtype)

    def step(T, x, *others):
        return model.step(T, network(T, x.dtype), x, *others)

    target = model.compiled_target if compiled else model.eager_target
    return Workload(name, target, model.inputs, step, compiled=compiled)


def build():
    eager = {f"models/{name}": _workload(name, model, False) for name, model in MODELS.items()}
    return eager | {f"models_jit/{name}": _workload(name, model, True) for name, model in MODELS.items()}
