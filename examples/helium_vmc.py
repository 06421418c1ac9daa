"""Find the ground state of the helium atom by variational Monte Carlo, with a small network as the wave function.

    H = -(laplacian by both electrons) / 2 - 2 / r1 - 2 / r2 + 1 / r12,    in hartree and bohr

Walkers sample psi^2 by the Metropolis rule. The mean of their local energies, H psi / psi, is an upper bound of the
true energy, and training lowers it. One forward pass of `laplacian` gives both derivatives that a local energy needs.
The result comes from new walkers after the training. They are independent, so the spread of their means gives the
error bar, however correlated each one's own steps are.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import numtensor as torch
from numtensor import nn
from numtensor.func import laplacian, vmap

EXACT, HARTREE_FOCK = -2.903724, -2.861680
CHARGE, WIDTH = 2, 16
STRIDE, MOVES_BETWEEN_SAMPLES, MOVES_TO_SETTLE = 0.35, 5, 300


def distances(electrons):
    """r1, r2 and r12, from positions of shape (..., 2, 3)."""
    first, second = electrons.unbind(-2)
    return [vector.square().sum(-1).sqrt() for vector in (first, second, first - second)]


class LogPsi(nn.Module):
    """The logarithm of a wave function that is symmetric in the two electrons.

    Its slopes where two particles meet are fixed, so that the kinetic energy cancels the infinite potential there.
    The network's inputs have no slope at those places, and so cannot spoil that.
    """

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1, bias=False))
        nn.init.zeros_(self.layers[-1].weight)

    def forward(self, electrons):
        r1, r2, r12 = distances(electrons)
        s1, s2, s12 = (r * r / (1 + r) for r in (r1, r2, r12))
        correction = self.layers(torch.stack([s1 + s2, (s1 - s2).square(), s12], -1))[..., 0]
        return -CHARGE * (r1 + r2) + r12 / (2 + 2 * r12) + correction


@torch.no_grad()
def local_energies(log_psi, walkers):
    curvature, _, slope = vmap(laplacian(log_psi, full_output=True))(walkers)
    kinetic = -(curvature + slope.square().sum((-2, -1))) / 2
    r1, r2, r12 = distances(walkers)
    return kinetic - CHARGE / r1 - CHARGE / r2 + 1 / r12


@torch.no_grad()
def walk(log_psi, walkers, moves):
    current = log_psi(walkers)
    for _ in range(moves):
        proposals = walkers + STRIDE * torch.randn_like(walkers)
        proposed = log_psi(proposals)
        accepted = torch.rand_like(current) < torch.exp(2 * (proposed - current))
        walkers = torch.where(accepted[:, None, None], proposals, walkers)
        current = torch.where(accepted, proposed, current)
    return walkers


def new_walkers(log_psi, count, device):
    return walk(log_psi, 0.5 * torch.randn(count, 2, 3, device=device), MOVES_TO_SETTLE)


def train(log_psi, walkers, steps):
    """Returns the mean energy at each step."""
    optimiser = torch.optim.Adam(log_psi.parameters(), lr=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    history = []
    for _ in range(steps):
        walkers = walk(log_psi, walkers, MOVES_BETWEEN_SAMPLES)
        energies = local_energies(log_psi, walkers)
        optimiser.zero_grad()
        # H is Hermitian, so the energy's gradient is this covariance, and needs no third derivative.
        (2 * (energies - energies.mean()) * log_psi(walkers)).mean().backward()
        optimiser.step()
        schedule.step()
        history.append(energies.mean().item())
    return history


def measure(log_psi, walkers, samples):
    """Each walker's mean energy."""
    totals = 0
    for _ in range(samples):
        walkers = walk(log_psi, walkers, MOVES_BETWEEN_SAMPLES)
        totals += local_energies(log_psi, walkers).cpu().numpy().astype(np.float64)
    return totals / samples


@torch.no_grad()
def density_beside(log_psi, fixed, coordinates, device):
    """psi^2 over a plane through the nucleus, for one electron while the other stays at (fixed, 0, 0)."""
    electrons = np.zeros((len(coordinates), len(coordinates), 2, 3), np.float32)
    electrons[..., 0, 0], electrons[..., 0, 1] = np.meshgrid(coordinates, coordinates)
    electrons[..., 1, 0] = fixed
    return np.exp(2 * log_psi(torch.tensor(electrons, device=device)).cpu().numpy())


def draw(path, log_psi, history, energy, error, device):
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    training, plane = figure.subplots(1, 2)
    training.plot(history, linewidth=0.8, label="the walkers' mean")
    training.axhline(HARTREE_FOCK, color="grey", linestyle=":", label=f"Hartree-Fock: {HARTREE_FOCK:.4f}")
    training.axhline(EXACT, color="black", linestyle="--", label=f"exact: {EXACT:.4f}")
    training.errorbar(len(history), energy, error, fmt="o", color="C3", label=f"result: {energy:.4f} ± {error:.4f}")
    training.set(title="Training", xlabel="step", ylabel="energy in hartree", ylim=(-2.92, -2.82))
    training.legend(loc="upper right")

    fixed, coordinates = 0.7, np.linspace(-1.5, 1.5, 151)
    density = density_beside(log_psi, fixed, coordinates, device)
    relative = np.log10(density / density.max())
    figure.colorbar(plane.contourf(coordinates, coordinates, relative, 14), label="log10 of its relative density")
    plane.plot(0, 0, "k+", label="nucleus")
    plane.plot(fixed, 0, "o", color="C3", label="the other electron")
    plane.set(title="One electron avoids the other", xlabel="x in bohr", ylabel="y in bohr", aspect="equal")
    plane.legend(loc="upper right")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=600, help="of training")
    parser.add_argument("--walkers", type=int, default=2048)
    parser.add_argument("--samples", type=int, default=300, help="of each walker's energy, after the training")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("helium_vmc.png"), help="the picture to write")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if min(args.steps, args.samples) < 1 or args.walkers < 2:
        parser.error("--steps and --samples must be at least 1, and --walkers at least 2")

    torch.manual_seed(args.seed)
    log_psi = LogPsi().to(args.device)
    history = train(log_psi, new_walkers(log_psi, args.walkers, args.device), args.steps)
    means = measure(log_psi, new_walkers(log_psi, args.walkers, args.device), args.samples)
    energy, error = means.mean(), means.std(ddof=1) / np.sqrt(len(means))
    print(f"energy: {energy:.5f} +- {error:.5f} hartree, against the exact {EXACT:.5f}")
    draw(args.out, log_psi, history, energy, error, args.device)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
