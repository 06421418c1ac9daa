"""Learn weights from which a few gradient steps on ten points fit any sine wave (model-agnostic meta-learning).

The meta-gradient passes through the inner gradient step, so it is of second order, and `vmap` runs a batch of tasks
at once. The baseline is the same network trained on all tasks jointly, and then adapted in the same way.
"""

import argparse
import math
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure
from tqdm import trange

import numtensor as torch
import numtensor.nn.functional as F
from numtensor import nn
from numtensor.func import functional_call, grad, vmap

SHOTS, TASKS_PER_STEP, TEST_TASKS, TEST_STEPS = 10, 16, 200, 10
INNER_RATE = 0.01
TEST_RATES = (0.001, 0.003, 0.01, 0.02, 0.04)  # each model is shown at its best one, to be fair to the baseline


def new_tasks(count, device):
    """Random sine waves, as one function from x [count, n, 1] to y."""
    amplitude = 0.1 + 4.9 * torch.rand(count, 1, 1, device=device)
    phase = math.pi * torch.rand(count, 1, 1, device=device)
    return lambda x: amplitude * torch.sin(x + phase)


def sample(waves, count, device):
    x = 10 * torch.rand(count, SHOTS, 1, device=device) - 5
    return x, waves(x)


def new_network():
    return nn.Sequential(nn.Linear(1, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 1))


def error(network, weights, x, y):
    return F.mse_loss(functional_call(network, weights, (x,)), y)


def adapt(network, weights, x, y, rate):
    gradients = grad(error, argnums=1)(network, weights, x, y)
    return {name: weight - rate * gradients[name] for name, weight in weights.items()}


def meta_loss(network, support, query):
    """The error on each task's query points, after one step on its support points."""

    def of_task(support, query):
        return error(network, adapt(network, dict(network.named_parameters()), *support, INNER_RATE), *query)

    return vmap(of_task)(support, query).mean()


def joint_loss(network, support, query):
    return sum(F.mse_loss(network(x), y) for x, y in (support, query)) / 2


def train(loss, steps, name, device):
    network = new_network().to(device)
    optimiser = torch.optim.Adam(network.parameters(), lr=5e-3)
    fade = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)

    @torch.compile(fullgraph=True)
    def step():
        waves = new_tasks(TASKS_PER_STEP, device)
        optimiser.zero_grad()
        loss(network, sample(waves, TASKS_PER_STEP, device), sample(waves, TASKS_PER_STEP, device)).backward()
        optimiser.step()

    for _ in trange(steps, desc=f"{name:>5}", unit="step"):
        step()
        fade.step()
    return network


def predictions(network, grid, rate, x, y):
    """What the network says on the grid before and after each step on one task's points."""
    path = [{name: weight.detach() for name, weight in network.named_parameters()}]
    for _ in range(TEST_STEPS):
        path.append(adapt(network, path[-1], x, y, rate))
    return torch.stack([functional_call(network, weights, (grid,)) for weights in path])


def evaluate(network, support, grid, truth):
    """The rate that ends best, the mean error after each step at that rate, and the predictions."""
    trials = []
    for rate in TEST_RATES:
        predicted = vmap(partial(predictions, network, grid, rate))(*support)
        errors = (predicted - truth[:, None]).square().mean((0, 2, 3)).nan_to_num(math.inf)  # a high rate can diverge
        trials.append((rate, errors.tolist(), predicted))
    return min(trials, key=lambda trial: trial[1][-1])


def draw(path, results, support, grid, truth):
    figure = Figure(figsize=(11, 7), layout="constrained")
    curves, *tasks = figure.subplots(2, 2).flat
    grid, truth, x, y = (tensor[..., 0].cpu().numpy() for tensor in (grid, truth, *support))
    for name, (_, errors, predicted) in results.items():
        curves.semilogy(errors, "o-", label=name)
        for task, axes in enumerate(tasks):
            axes.plot(grid, predicted[task, -1, :, 0].cpu().numpy(), label=name)
    for task, axes in enumerate(tasks):
        axes.plot(grid, truth[task], "k--", linewidth=0.8, label="true wave")
        axes.plot(x[task], y[task], "k^", label="points given")
        axes.set(title=f"A new wave, after {TEST_STEPS} steps")
    curves.set(title=f"{TEST_TASKS} new waves", xlabel="gradient steps", ylabel="mean squared error")
    curves.legend()
    tasks[0].legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--out", type=Path, default=Path("maml.png"), help="the picture to write")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    torch.manual_seed(args.seed)
    waves = new_tasks(TEST_TASKS, args.device)
    support, grid = sample(waves, TEST_TASKS, args.device), torch.linspace(-5, 5, 100, device=args.device)[:, None]
    results = {
        name: evaluate(train(loss, args.steps, name, args.device), support, grid, waves(grid))
        for name, loss in {"MAML": meta_loss, "joint": joint_loss}.items()
    }

    print(f"\nerror on new waves   before   after 1 step   after {TEST_STEPS}   best rate")
    for name, (rate, errors, _) in results.items():
        print(f"{name:18} {errors[0]:8.2f} {errors[1]:14.2f} {errors[-1]:10.2f} {rate:11}")
    draw(args.out, results, support, grid, waves(grid))
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
