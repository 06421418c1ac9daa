"""Learn the solution map of Burgers' equation with a Fourier neural operator, and test it on a finer grid too.

    u_t + u u_x = 0.01 u_xx,    periodic on [0, 1),    0 <= t <= 0.5

A spectral solver makes the data from random initial conditions. The network maps an initial condition to the solution
at ten later times. Its loss is the distance from the data, plus the residual of the equation. Its layers act on Fourier
modes and on single points, so the same weights serve any grid.
"""

import argparse
import math
from pathlib import Path

from matplotlib.figure import Figure
from tqdm import trange

import numtensor as torch
import numtensor.nn.functional as F
from numtensor import nn

VISCOSITY, END, SNAPSHOTS = 0.01, 0.5, 10
POINTS, SOLVER_STEPS_PER_SNAPSHOT = 128, 25
TRAINING_SAMPLES, HELD_OUT_SAMPLES, BATCH = 1000, 100, 16
WIDTH, DEPTH, MODES = 32, 4, 16
PHYSICS_WEIGHT = 0.5


class Burgers:
    """The equation for a spectrum. Viscosity only damps each mode, which `damping` does exactly."""

    def __init__(self, points, device):
        self.points = points
        self.wavenumbers = 2 * math.pi * torch.fft.rfftfreq(points, 1 / points, device=device)

    def damping(self, time):
        return torch.exp(-VISCOSITY * time * self.wavenumbers**2)

    def advection(self, u):
        """The spectrum of -u u_x."""
        return -0.5j * self.wavenumbers * torch.fft.rfft(u * u)

    def solve(self, initial):
        """(samples, points) to (samples, snapshots, points), by Runge-Kutta steps of order 4 between the dampings."""
        dt = END / SNAPSHOTS / SOLVER_STEPS_PER_SNAPSHOT
        half, whole = self.damping(dt / 2), self.damping(dt)

        def change(spectrum):
            return dt * self.advection(torch.fft.irfft(spectrum, self.points))

        spectrum, snapshots = torch.fft.rfft(initial), []
        for _ in range(SNAPSHOTS):
            for _ in range(SOLVER_STEPS_PER_SNAPSHOT):
                a = change(spectrum)
                b = change(half * (spectrum + a / 2))
                c = change(half * spectrum + b / 2)
                d = change(whole * spectrum + half * c)
                spectrum = whole * (spectrum + a / 6) + half * (b + c) / 3 + d / 6
            snapshots.append(torch.fft.irfft(spectrum, self.points))
        return torch.stack(snapshots, dim=1)

    def residual(self, initial, later):
        """The equation, integrated by Simpson's rule from each snapshot to the next but one."""
        u = torch.cat([initial[:, None], later], dim=1)
        spectrum, advection = torch.fft.rfft(u), self.advection(u)
        dt = END / SNAPSHOTS
        once, twice = self.damping(dt), self.damping(2 * dt)
        advected = dt / 3 * (twice * advection[:, :-2] + 4 * once * advection[:, 1:-1] + advection[:, 2:])
        return torch.fft.irfft(spectrum[:, 2:] - twice * spectrum[:, :-2] - advected, self.points)


def initial_conditions(samples, points, device):
    """A Gaussian random field with mean 0 and covariance 625 (25 - Laplacian)^-2."""
    wavenumbers = 2 * math.pi * torch.arange(1, POINTS // 4, device=device)
    noise = torch.view_as_complex(torch.randn(samples, len(wavenumbers), 2, device=device)) / math.sqrt(2)
    return torch.fft.irfft(F.pad(noise * 25 / (25 + wavenumbers**2), (1, 0)), points, norm="forward")


class FourierLayer(nn.Module):
    """Mixes the channels of each low mode with a matrix of its own, and those of each point with a shared one."""

    def __init__(self):
        super().__init__()
        self.per_mode = nn.Parameter(torch.view_as_complex(torch.randn(WIDTH, WIDTH, MODES, 2)) / WIDTH)
        self.per_point = nn.Conv1d(WIDTH, WIDTH, 1)

    def forward(self, x):
        mixed = torch.einsum("bim,iom->bom", torch.fft.rfft(x)[..., :MODES], self.per_mode)
        return F.gelu(torch.fft.irfft(mixed, x.shape[-1]) + self.per_point(x))


class NeuralOperator(nn.Module):
    def __init__(self):
        super().__init__()
        layers = [FourierLayer() for _ in range(DEPTH)]
        self.network = nn.Sequential(nn.Conv1d(1, WIDTH, 1), *layers, nn.Conv1d(WIDTH, SNAPSHOTS, 1))

    def forward(self, initial):
        return self.network(initial[:, None])


def size_of(u):
    """The L2 norm of each sample."""
    return torch.linalg.vector_norm(u.flatten(1), dim=1)


def relative_error(found, wanted):
    return (size_of(found - wanted) / size_of(wanted)).mean()


def train(model, initial, later, steps):
    """Returns the two parts of the loss at each step."""
    equation = Burgers(POINTS, initial.device)
    adam = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(adam, 5e-3, total_steps=steps, pct_start=0.1)

    @torch.compile(fullgraph=True)
    def losses_and_gradients(initial, later):
        model.zero_grad()
        found = model(initial)
        data = relative_error(found, later)
        physics = (size_of(equation.residual(initial, found)) / size_of(later)).mean()
        (data + PHYSICS_WEIGHT * physics).backward()
        return torch.stack([data, physics]).detach()

    history = []
    for _ in trange(steps, unit="step"):
        batch = torch.randint(len(initial), (BATCH,), device=initial.device)
        history.append(losses_and_gradients(initial[batch], later[batch]))
        adam.step()
        schedule.step()
    return torch.stack(history)


def draw(path, history, initial, found, wanted):
    """The held-out sample with the largest error, on the finer grid."""
    worst = (size_of(found - wanted) / size_of(wanted)).argmax()
    initial, found, wanted = (each[worst].cpu().numpy() for each in (initial, found, wanted))
    x = torch.arange(len(initial)).numpy() / len(initial)
    t = torch.linspace(END / SNAPSHOTS, END, SNAPSHOTS).numpy()
    figure = Figure(figsize=(11, 7), layout="constrained")
    figure.suptitle(f"The worst held-out sample on {len(x)} points, after training on {POINTS}")
    (field, error), (slices, losses) = figure.subplots(2, 2)
    for axes, values, colours in (field, found, "RdBu_r"), (error, abs(found - wanted), "magma"):
        figure.colorbar(axes.pcolormesh(t, x, values.T, cmap=colours))
    field.set(title="The network's u(x, t)", xlabel="t", ylabel="x")
    error.set(title="Its distance from the solver's", xlabel="t", ylabel="x")
    slices.plot(x, initial, color="grey", label="input")
    for row in (1, SNAPSHOTS // 2 - 1, -1):
        slices.plot(x, found[row], linewidth=3, alpha=0.7, label=f"t = {t[row]:.2f}")
        slices.plot(x, wanted[row], "k--", linewidth=0.8, label="solver" if row == -1 else None)
    slices.set(title="Three moments", xlabel="x", ylabel="u")
    slices.legend()
    losses.semilogy(history.cpu().numpy(), linewidth=0.6, label=["distance from the data", "residual of the equation"])
    losses.set(title="Training", xlabel="step", ylabel="relative L2 norm")
    losses.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--samples", type=int, default=TRAINING_SAMPLES, help="initial conditions to train on")
    parser.add_argument("--out", type=Path, default=Path("neural_operator.png"), help="the picture to write")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if min(args.steps, args.samples) < 1:
        parser.error("--steps and --samples must be at least 1")

    torch.manual_seed(args.seed)
    initial = initial_conditions(args.samples + HELD_OUT_SAMPLES, 2 * POINTS, args.device)
    later = Burgers(2 * POINTS, args.device).solve(initial)
    model = NeuralOperator().to(args.device)
    history = train(model, initial[: args.samples, ::2], later[: args.samples, :, ::2], args.steps)

    initial, later = initial[args.samples :], later[args.samples :]
    print("\nrelative L2 error on held-out initial conditions, over all times and at the last:")
    for stride in 2, 1:
        with torch.no_grad():
            found = model(initial[:, ::stride])
        wanted = later[..., ::stride]
        overall, last = relative_error(found, wanted), relative_error(found[:, -1], wanted[:, -1])
        print(f"  {found.shape[-1]} points: {overall.item():.2%} {last.item():.2%}")
    draw(args.out, history, initial, found, later)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
