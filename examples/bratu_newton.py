"""Follow the solutions of the Bratu problem round its fold, by Newton's method with a sparse Jacobian.

    u_xx + u_yy + rate * exp(u) = 0 on the unit square,    u = 0 on its edge

It models a reacting slab, which has two steady temperatures below a critical rate, and ignites above it. The rate
cannot lead round that fold, so it is one more unknown, and one more equation fixes the mean temperature. The Jacobian
is then a five-point stencil with a dense row and a dense column, and nobody has to write it down.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.interpolate import CubicSpline
from scipy.sparse.linalg import spsolve

import numtensor as torch
from numtensor.nn import functional as F

CRITICAL_RATE = 6.808124423  # of the continuous problem
HIGHEST_MEAN, TOLERANCE, MOST_ITERATIONS = 1.3, 1e-12, 20


def temperature(unknowns):
    """The inner points of the grid. The last unknown is the rate."""
    side = round((len(unknowns) - 1) ** 0.5)
    return unknowns[:-1].reshape(side, side)


def residual(unknowns, mean):
    u, rate = temperature(unknowns), unknowns[-1]
    edged = F.pad(u, (1, 1, 1, 1))
    neighbours = edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2]
    cell_area = 1 / (len(u) + 1) ** 2
    balance = neighbours - 4 * u + cell_area * rate * u.exp()
    return torch.cat([balance.flatten(), (cell_area * u.sum() - mean)[None]])


jacobian = torch.func.sparse_jacobian(residual)  # it finds the pattern in its first call, and keeps it


def newton(unknowns, mean):
    """The solution with this mean, and the largest residual before each step and after the last."""
    errors = []
    for _ in range(MOST_ITERATIONS):
        values = residual(unknowns, mean)
        errors.append(values.abs().max().item())
        if errors[-1] < TOLERANCE:
            return unknowns, errors
        step = spsolve(jacobian(unknowns, mean).to_scipy(), values.cpu().numpy(), permc_spec="MMD_AT_PLUS_A")
        unknowns = unknowns - torch.from_numpy(step).to(unknowns.device)
    raise SystemExit(f"Newton's method did not converge at the mean {mean:.2f}; take more --steps")


def fold(means, rates):
    """The highest rate, between the points that were computed."""
    curve = CubicSpline(means, rates)
    return curve(curve.derivative().roots(extrapolate=False)).max(initial=max(rates))


def draw(path, solutions, errors, critical_rate, small_matrix):
    figure = Figure(figsize=(10, 8), layout="constrained")
    (branch, field), (pattern, convergence) = figure.subplots(2, 2)
    branch.plot([each[-1].item() for each in solutions], [temperature(each).max().item() for each in solutions], ".-")
    branch.axvline(critical_rate, color="grey", linestyle="--", label=f"ignition at {critical_rate:.4f}")
    branch.set(title="Two solutions for each rate below the fold", xlabel="rate", ylabel="highest temperature")
    branch.legend(loc="center left")
    hottest = F.pad(temperature(solutions[-1]), (1, 1, 1, 1)).cpu().numpy()
    figure.colorbar(field.imshow(hottest, cmap="inferno", extent=(0, 1, 0, 1), origin="lower"))
    field.set(title=f"The hot solution at the rate {solutions[-1][-1].item():.2f}", xlabel="x", ylabel="y")
    pattern.spy(small_matrix.to_scipy(), markersize=3)
    pattern.xaxis.tick_bottom()
    pattern.set(title=f"The Jacobian on a small grid, from {small_matrix.passes} passes")
    pattern.set(xlabel="unknown", ylabel="equation")
    for each in errors:
        convergence.semilogy(each, ".-", color="C0", alpha=0.4)
    convergence.set(title="Newton's method at each point of the branch", xlabel="iteration", ylabel="largest residual")
    convergence.set_xticks(range(max(map(len, errors))))
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--side", type=int, default=127, help="inner grid points along each side")
    parser.add_argument("--steps", type=int, default=26, help="points on the branch of solutions")
    parser.add_argument("--out", type=Path, default=Path("bratu_newton.png"), help="the picture to write")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if min(args.side, args.steps) < 1:
        parser.error("--side and --steps must be at least 1")

    means = np.linspace(0, HIGHEST_MEAN, args.steps + 1).tolist()
    solutions, errors = [torch.zeros(args.side**2 + 1, dtype=torch.float64, device=args.device)], []
    for mean in means[1:]:
        solution, own_errors = newton(solutions[-1], mean)
        solutions.append(solution)
        errors.append(own_errors)

    matrix = jacobian(solutions[-1], means[-1])
    critical_rate = fold(means, [each[-1].item() for each in solutions])
    print(f"Jacobian: {matrix.shape[1]} unknowns, {len(matrix.values)} entries, {matrix.passes} passes")
    print(f"most Newton steps: {max(map(len, errors)) - 1}")
    print(f"critical rate: {critical_rate:.5f}, against {CRITICAL_RATE:.5f} without a grid")
    draw(args.out, solutions, errors, critical_rate, jacobian(solutions[0].new_ones(7 * 7 + 1), 0.0))
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
