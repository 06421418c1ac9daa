"""Find how fast heat spreads through a plate with slots cut in it, from a noisy picture of its temperature.

One time step is a Numba stencil, made into an op by `custom_op`. Newton's method needs the first and the second
derivative of the misfit through all the steps, and the second also gives the estimate its error bar.
"""

import argparse
import math
from pathlib import Path

import numba
from matplotlib.figure import Figure

import numtensor as torch

SIZE, NOISE = 64, 0.02
TRUE_RATE, FIRST_GUESS, STABLE_RATE = 0.17, 0.02, 0.25  # the share of a difference that flows in one step


@numba.njit
def heat_step(out, heat, rate, metal):
    """Heat flows between neighbouring cells of metal. None crosses an edge or a slot."""
    rows, columns = heat.shape
    for i in range(rows):
        for j in range(columns):
            out[i, j] = heat[i, j]
            for k, m in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
                if 0 <= k < rows and 0 <= m < columns and metal[i, j] and metal[k, m]:
                    out[i, j] += rate[()] * (heat[k, m] - heat[i, j])


def heat_step_backward(grad, out, heat, rate, metal):
    """The step is symmetric in the heat and linear in the rate. Written with the op, this has derivatives too."""
    flow = diffuse(heat, torch.ones_like(rate), metal) - heat
    return diffuse(grad, rate, metal), (grad * flow).sum(), None


diffuse = torch.custom_op(heat_step, shape=lambda heat, rate, metal: heat, backward=heat_step_backward)


@torch.elementwise
def hot_spot(x, y, centre_x, centre_y, radius=0.16):
    distance = math.hypot(x - centre_x, y - centre_y) / radius
    return math.cos(math.pi / 2 * distance) ** 2 if distance < 1 else 0


def new_plate():
    """The heat at the start, and where there is metal."""
    y, x = torch.meshgrid(*[torch.linspace(0, 1, SIZE, dtype=torch.float64)] * 2, indexing="ij")
    slots = ((x - 0.4).abs() < 0.02) & (y < 0.55) | ((y - 0.55).abs() < 0.02) & (x > 0.6)
    return 4 * (hot_spot(x, y, 0.2, 0.45) + hot_spot(x, y, 0.68, 0.75)) * ~slots, ~slots


def simulate(heat, rate, metal, steps):
    for _ in range(steps):
        heat = diffuse(heat, rate, metal)
    return heat


def fit(misfit):
    """Newton's method. Returns every guess with its misfit, and the standard error of the last."""
    rate, path = torch.tensor(FIRST_GUESS, dtype=torch.float64), []
    for _ in range(30):
        rate = rate.detach().requires_grad_()
        value = misfit(rate)
        (slope,) = torch.autograd.grad(value, rate, create_graph=True)
        (curvature,) = torch.autograd.grad(slope, rate)
        path.append((rate.item(), value.item()))
        print(f"rate {rate.item():.6f}   misfit {value.item():12.1f}")
        move = slope / curvature.abs()
        if move.abs() < 1e-7:
            break
        rate = (rate - move).clamp(0, STABLE_RATE)
    return path, curvature.rsqrt().item()


def draw(path, plates, metal, rates, misfits, guesses, title):
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=[1.2, 1])
    for axes, (name, heat) in zip(top.subplots(1, len(plates)), plates.items()):
        shown = heat.masked_fill(~metal, math.nan).numpy()
        image = axes.imshow(shown, cmap="inferno", vmin=0)
        axes.set(title=name, xticks=[], yticks=[], facecolor="lightsteelblue")
        top.colorbar(image, ax=axes, location="bottom", label="temperature", shrink=0.8)
    axes = bottom.subplots()
    axes.semilogy(rates.numpy(), misfits.numpy(), label="misfit, by vmap over the rate")
    axes.semilogy(*zip(*guesses), "o", label="Newton's steps")
    axes.axvline(TRUE_RATE, color="gray", linestyle=":", label="true rate")
    axes.set(title=title, xlabel="rate", ylabel="negative log-likelihood")
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=200, help="time steps between the start and the picture")
    parser.add_argument("--out", type=Path, default=Path("diffusion.png"), help="the picture to write")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    torch.manual_seed(args.seed)
    start, metal = new_plate()
    true_rate = start.new_tensor(TRUE_RATE)
    torch.testing.check_op(diffuse, torch.rand(3, 4), true_rate, torch.arange(12).view(3, 4) != 5)
    observed = simulate(start, true_rate, metal, args.steps) + NOISE * torch.randn_like(start)

    def misfit(rate):
        return ((simulate(start, rate, metal, args.steps) - observed) / NOISE).square().sum() / 2

    guesses, error = fit(misfit)
    rate = guesses[-1][0]
    summary = f"fitted rate {rate:.5f} +- {error:.5f}, true rate {TRUE_RATE}"
    print(summary)

    rates = torch.linspace(FIRST_GUESS / 2, STABLE_RATE, 80, dtype=torch.float64)
    plates = {"At the start": start}
    plates["First guess"] = simulate(start, start.new_tensor(FIRST_GUESS), metal, args.steps)
    plates["Observed"], plates["Fitted"] = observed, simulate(start, start.new_tensor(rate), metal, args.steps)
    draw(args.out, plates, metal, rates, torch.vmap(misfit)(rates), guesses, summary.capitalize())
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
