"""Bend a square plate with a physics-informed network, whose loss holds fourth derivatives.

    w_xxxx + 2 w_xxyy + w_yyyy = load on the unit square,    w = 0 and no bending moment on its edge

The left side is `laplacian(laplacian(w))`, which runs the network once, forwards. The network sees only the equation.
Navier's double sine series gives the exact deflection to compare with.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import numtensor as torch
from numtensor import nn
from numtensor.func import laplacian, vmap

WIDTH, POINTS_PER_SIDE = 24, 24
LOWEST_STIFFNESS = 4 * np.pi**4  # load over deflection, for the plate's softest mode


def load(xp, x, y):
    """A heap off the centre and a smaller one, which thin out towards the edge. `xp` is NumPy or numtensor."""
    large = xp.exp(-((x - 0.25) ** 2 + (y - 0.7) ** 2) / 0.04)
    small = xp.exp(-((x - 0.75) ** 2 + (y - 0.25) ** 2) / 0.04)
    return xp.sin(np.pi * x) * xp.sin(np.pi * y) * (2 * large + small)


def midpoints(count):
    return (np.arange(count) + 0.5) / count


def exact(x, y, modes=64):
    """The deflection on the grid of these coordinates. Each sine mode of the load bends the plate by itself."""
    waves, nodes = np.pi * np.arange(1, modes + 1), midpoints(4 * modes)
    projection = np.sin(np.outer(waves, nodes)) * 2 / len(nodes)
    amplitudes = projection @ load(np, nodes[:, None], nodes) @ projection.T
    stiffness = (waves[:, None] ** 2 + waves**2) ** 2
    return np.sin(np.outer(x, waves)) @ (amplitudes / stiffness) @ np.sin(np.outer(waves, y))


class Plate(nn.Module):
    """The deflection at one point. It is odd about each edge, so it and its second derivatives are zero there."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1)
        )

    def forward(self, point):
        sines, cosines = torch.sin(np.pi * point), torch.cos(np.pi * point)
        return sines[0] * sines[1] * self.layers(cosines)[0] / LOWEST_STIFFNESS


def grid(coordinates, device):
    pairs = np.stack(np.meshgrid(coordinates, coordinates, indexing="ij"), -1)
    return torch.tensor(pairs.reshape(-1, 2), dtype=torch.float32, device=device)


def train(plate, points, steps):
    """Returns the loss at each evaluation."""
    loads = load(torch, *points.T)
    loads_square = loads.square().mean()

    @torch.compile(fullgraph=True)
    def loss_with_gradients(points, loads):
        residual = vmap(laplacian(laplacian(plate)))(points) - loads
        loss = residual.square().mean() / loads_square
        loss.backward()
        return loss.detach()

    optimiser = torch.optim.LBFGS(
        plate.parameters(), max_iter=steps, tolerance_grad=0, tolerance_change=0, line_search_fn="strong_wolfe"
    )
    losses = []

    def closure():
        optimiser.zero_grad()
        loss = loss_with_gradients(points, loads)
        losses.append(loss.item())
        return loss

    optimiser.step(closure)
    return losses


def draw(path, coordinates, found, wanted, losses):
    figure = Figure(figsize=(10, 8), layout="constrained")
    *maps, training = figure.subplots(2, 2).flat
    error = 100 * (found - wanted) / wanted.max()
    fields = (
        ("The load", load(np, coordinates[:, None], coordinates), {"cmap": "Greys"}),
        ("The network's deflection, times 1,000", 1000 * found, {"cmap": "viridis"}),
        ("Its error, in % of the peak", error, {"cmap": "RdBu_r", "vmin": -abs(error).max(), "vmax": abs(error).max()}),
    )
    for axes, (title, values, colours) in zip(maps, fields):
        figure.colorbar(axes.imshow(values.T, extent=(0, 1, 0, 1), origin="lower", **colours))
        axes.set(title=title, xlabel="x", ylabel="y")
    training.semilogy(losses)
    training.set(title="Training by L-BFGS", xlabel="evaluation", ylabel="mean squared residual, relative to the load")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=1000, help="iterations of L-BFGS")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("pinn_plate.png"), help="the picture to write")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    torch.manual_seed(args.seed)
    plate = Plate().to(args.device)
    losses = train(plate, grid(midpoints(POINTS_PER_SIDE), args.device), args.steps)

    coordinates = np.linspace(0, 1, 101)  # not the points that it was trained on
    wanted = exact(coordinates, coordinates)
    with torch.no_grad():
        found = vmap(plate)(grid(coordinates, args.device)).reshape(wanted.shape).cpu().numpy()
    print(f"relative L2 error: {100 * np.linalg.norm(found - wanted) / np.linalg.norm(wanted):.4f}%")
    draw(args.out, coordinates, found, wanted, losses)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
