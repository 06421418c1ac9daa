"""Solve Burgers' equation with a physics-informed network, and compare it with the exact solution.

    u_t + u u_x = (0.01 / pi) u_xx,    u(x, 0) = -sin(pi x),    u(-1, t) = u(1, t) = 0

The loss holds second derivatives of the network, so each step takes a third. Adam finds the shape of the solution and
LBFGS sharpens its shock. Training never sees the exact solution.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import numtensor as torch
from numtensor import nn

VISCOSITY = 0.01 / math.pi
WIDTH, DEPTH, POINTS, FINE_SCALE = 24, 4, 1000, 0.02
LBFGS_STEPS_PER_ROUND = 500


class Solution(nn.Module):
    def __init__(self):
        super().__init__()
        layers = [nn.Linear(WIDTH if i else 3, WIDTH) for i in range(DEPTH)]
        for layer in layers:
            nn.init.xavier_normal_(layer.weight, nn.init.calculate_gain("tanh"))
        self.network = nn.Sequential(*(part for layer in layers for part in (layer, nn.Tanh())), nn.Linear(WIDTH, 1))

    def forward(self, x, t):
        stretched = torch.asinh(x / FINE_SCALE) / math.asinh(1 / FINE_SCALE)  # magnifies the middle, as a mesh would
        inputs = (torch.stack([side * x, side * stretched, 2 * t - 1], dim=-1) for side in (1, -1))
        right, left = (self.network(each).squeeze(-1) for each in inputs)
        # This form meets the initial and boundary conditions exactly, so the equation is the only loss.
        # It is also odd in x, as the problem is, which keeps the shock from drifting.
        return t * (1 - x * x) * (right - left) - torch.sin(math.pi * x)


def residual(solution, x, t):
    x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
    u = solution(x, t)
    u_x, u_t = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
    (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
    return u_t + u * u_x - VISCOSITY * u_xx


def collocation_points(device):
    """Random points in the right half, crowded towards x = 0, where the shock forms."""
    spread = torch.rand(POINTS, device=device)
    return 0.1 * spread + 0.9 * spread**3, torch.rand(POINTS, device=device)


def exact(x, t):
    """The Cole-Hopf solution at the positions `x` and one time: a ratio of two integrals against a Gaussian."""
    z = np.linspace(-12, 12, 241)
    origin = np.pi * (x[:, None] - np.sqrt(4 * VISCOSITY * t) * z)
    weight = np.exp(-z * z - np.cos(origin) / (2 * np.pi * VISCOSITY))
    return -(np.sin(origin) * weight).sum(1) / weight.sum(1)


def train(solution, adam_steps, lbfgs_steps, device):
    """Returns the loss at each evaluation."""
    history = []

    @torch.compile(fullgraph=True)
    def loss_and_gradients(x, t):
        solution.zero_grad()
        loss = residual(solution, x, t).square().mean()
        loss.backward()
        return loss.detach()

    def evaluate():
        loss = loss_and_gradients(*points)
        history.append(loss.item())
        return loss

    adam = torch.optim.Adam(solution.parameters(), lr=3e-3)
    for _ in trange(adam_steps, desc=" Adam", unit="step"):
        points = collocation_points(device)
        adam.step(evaluate)
    for done in (progress := trange(0, lbfgs_steps, LBFGS_STEPS_PER_ROUND, desc="LBFGS", unit="round")):
        # New points each round, or the network would fit only these. A new objective needs a new optimiser.
        points = collocation_points(device)
        torch.optim.LBFGS(
            solution.parameters(),
            max_iter=min(LBFGS_STEPS_PER_ROUND, lbfgs_steps - done),
            history_size=50,
            tolerance_change=0,
            line_search_fn="strong_wolfe",
        ).step(evaluate)
        progress.set_postfix(loss=f"{history[-1]:.1e}", refresh=False)
    return history


def draw(path, history, adam_steps, x, t, found, wanted):
    figure = Figure(figsize=(11, 7), layout="constrained")
    (field, error), (slices, losses) = figure.subplots(2, 2)
    for axes, values, colours in (field, found, "RdBu_r"), (error, abs(found - wanted), "magma"):
        figure.colorbar(axes.pcolormesh(t, x, values.T, cmap=colours))
    field.set(title="The network's u(x, t)", xlabel="t", ylabel="x")
    error.set(title="Its distance from the exact solution", xlabel="t", ylabel="x")
    for row in (len(t) // 4, len(t) // 2, -1):
        slices.plot(x, found[row], linewidth=3, alpha=0.7, label=f"t = {t[row]:.2f}")
        slices.plot(x, wanted[row], "k--", linewidth=0.8, label="exact" if row == -1 else None)
    slices.set(title="Three moments", xlabel="x", ylabel="u", xticks=[-1, -0.5, 0, 0.5, 1])
    slices.legend()
    losses.semilogy(history, linewidth=0.6)
    losses.axvline(adam_steps, color="grey")
    losses.set(title="Adam, then LBFGS", xlabel="evaluation", ylabel="mean squared residual")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--adam-steps", type=int, default=500)
    parser.add_argument("--lbfgs-steps", type=int, default=2000)
    parser.add_argument("--out", type=Path, default=Path("pinn_burgers.png"), help="the picture to write")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if min(args.adam_steps, args.lbfgs_steps) < 0:
        parser.error("--adam-steps and --lbfgs-steps cannot be negative")

    torch.manual_seed(args.seed)
    solution = Solution().to(args.device)
    history = train(solution, args.adam_steps, args.lbfgs_steps, args.device)

    x, t = np.linspace(-1, 1, 512), np.linspace(0, 1, 101)
    with torch.no_grad():
        grid = [torch.tensor(axis, dtype=torch.float32, device=args.device) for axis in np.meshgrid(x, t)]
        found = solution(*grid).cpu().numpy()
    wanted = np.stack([exact(x, moment) for moment in t])
    print(f"\nrelative L2 error: {np.linalg.norm(found - wanted) / np.linalg.norm(wanted):.3%}")
    draw(args.out, history, args.adam_steps, x, t, found, wanted)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
