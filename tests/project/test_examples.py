"""Each example runs from its command line to its picture: the main job in full, the others briefly.

`pytest -m slow` runs the long ones in full.
"""

import gc
import importlib.util
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import numtensor as nt

for package in ("huggingface_hub", "matplotlib", "sklearn", "tqdm"):
    pytest.importorskip(package, reason="needs the examples extra")

EXAMPLES = Path(__file__).parents[2] / "examples"


def load(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example with these arguments, checks that it drew a picture, and returns what it printed."""

    def run(name, *arguments):
        picture = tmp_path / "new folder" / "picture.png"
        monkeypatch.setattr(sys, "argv", [name, "--out", str(picture), *map(str, arguments)])
        load(name).main()
        assert picture.read_bytes().startswith(b"\x89PNG")
        return capsys.readouterr().out

    return run


def figures(printed, label):
    """The numbers on the line that starts with `label`."""
    (line,) = (line for line in printed.splitlines() if line.strip().startswith(label))
    return [float(number) for number in re.findall(r"\d+\.?\d*(?:e[-+]\d+)?", line.strip().removeprefix(label))]


def test_the_penalty_keeps_digits_accurate_and_makes_them_robust(run):
    printed = run("robust_digits")
    (plain_clean, plain_attacked), (clean, attacked) = figures(printed, "plain"), figures(printed, "penalised")
    assert min(plain_clean, clean) >= 96
    assert attacked > plain_attacked + 2
    assert len(set(figures(printed, "most influential training images"))) == 10


def test_stargan_reports_on_each_colour(run):
    printed = run("stargan", "--steps", 3)
    assert [len(figures(printed, colour)) for colour in ("red", "green", "blue", "yellow")] == [2] * 4


@pytest.mark.slow
def test_stargan_paints_held_out_digits_in_the_asked_colour(run):
    printed = run("stargan")
    for colour in ("red", "green", "blue", "yellow"):
        share, pixel_error = figures(printed, colour)
        assert share >= 99
        assert pixel_error < 0.06  # a coloured blot that ignores the digit scores about 0.2


@pytest.mark.slow
def test_the_pinn_comes_within_one_percent(run):
    assert figures(run("pinn_burgers"), "relative L2 error")[0] < 1


def test_the_pinn_moves_towards_the_exact_solution(run):
    (error,) = figures(run("pinn_burgers", "--adam-steps", 50, "--lbfgs-steps", 50), "relative L2 error")
    assert error < 40  # the initial condition, held for all time, is 59% off


def test_the_exact_solution_solves_burgers_equation():
    example = load("pinn_burgers")
    u, x, h = example.exact, np.concatenate([np.linspace(-1, 1, 41), np.linspace(-0.02, 0.02, 40)]), 1e-5
    np.testing.assert_allclose(u(x, 0), -np.sin(np.pi * x), atol=1e-12)
    for t in (0.1, 0.5, 1):
        u_t, u_x = (u(x, t + h) - u(x, t - h)) / (2 * h), (u(x + h, t) - u(x - h, t)) / (2 * h)
        u_xx = (u(x + h, t) - 2 * u(x, t) + u(x - h, t)) / h**2
        np.testing.assert_allclose(u_t + u(x, t) * u_x, example.VISCOSITY * u_xx, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(u(np.array([-1.0, 1.0]), t), 0, atol=1e-12)


@pytest.mark.slow
def test_the_neural_operator_comes_within_two_percent_on_both_grids(run):
    printed = run("neural_operator")
    assert max(figures(printed, "128 points") + figures(printed, "256 points")) < 2


def test_the_neural_operator_starts_to_learn(run, monkeypatch):
    monkeypatch.setattr(nt, "compile", lambda fullgraph: lambda step: step)  # its fused kernels take long to build
    printed = run("neural_operator", "--steps", 60, "--samples", 50)
    assert figures(printed, "256 points")[0] < 60  # the untrained network is 100% off


def test_the_spectral_solver_finds_an_exact_solution():
    example = load("neural_operator")
    x, t = 2 * np.pi * np.arange(128) / 128, np.linspace(0, example.END, example.SNAPSHOTS + 1)[:, None]
    decay = np.exp(-example.VISCOSITY * 4 * np.pi**2 * t)
    # The Cole-Hopf transform of 1.05 + decay * cos(x), which solves the heat equation.
    exact = nt.tensor(4 * np.pi * example.VISCOSITY * decay * np.sin(x) / (1.05 + decay * np.cos(x))).float()
    equation, initial, later = example.Burgers(128, "cpu"), exact[:1], exact[None, 1:]
    assert (equation.solve(initial) - later).abs().max() < 1e-4
    assert equation.residual(initial, later).abs().max() < 0.1 * equation.residual(initial, 1.1 * later).abs().max()


def test_maml_adapts_better_than_joint_training(run):
    printed = run("maml", "--steps", 500)
    (_, meta_one, meta_ten, _), (_, joint_one, joint_ten, _) = figures(printed, "MAML"), figures(printed, "joint")
    assert meta_one < joint_one
    assert meta_ten < joint_ten


def test_private_training_has_a_loops_gradients_and_pays_for_noise(run):
    printed = run("private_training", "--epochs", 2)
    assert figures(printed, "relative difference between vmap's gradients and a loop's")[0] < 1e-5
    assert figures(printed, "0.0")[0] > max(60, figures(printed, "8.0")[0])


def test_private_training_clips_each_sample_over_all_parameters():
    # The first sample has norm 5 and is cut to 1. The second has norm 0.5 and stays.
    first, second = load("private_training").private_mean([nt.tensor([[3.0], [0.3]]), nt.tensor([[4.0], [0.4]])], 0)
    assert (first.item(), second.item()) == pytest.approx(((0.6 + 0.3) / 2, (0.8 + 0.4) / 2))


def test_resnet_runs_from_a_local_checkpoint(run, tmp_path):
    weights = load("resnet").ResNet18().state_dict()
    weights["fc.bias"][123] = 50
    nt.save(weights, tmp_path / "weights")
    assert run("resnet", "--weights", tmp_path / "weights", "--copies", 1).startswith("100.0%  class 123")


def test_the_diffusion_rate_is_found_within_its_error_bar(run):
    rate, error, true_rate = figures(run("diffusion", "--steps", 40), "fitted rate")
    assert abs(rate - true_rate) < 4 * error < 0.005


def test_newtons_method_rounds_the_fold_of_the_bratu_problem(run):
    printed = run("bratu_newton", "--side", 15, "--steps", 8)
    found, exact = figures(printed, "critical rate")
    assert abs(found - exact) < 0.01
    assert figures(printed, "most Newton steps")[0] <= 5  # a wrong entry would cost the quadratic convergence


@pytest.mark.slow
def test_the_critical_rate_of_the_bratu_problem_is_right_to_four_digits(run):
    printed = run("bratu_newton")
    found, exact = figures(printed, "critical rate")
    assert abs(found - exact) < 1e-4
    assert figures(printed, "Jacobian")[2] == 7  # five passes for the stencil, and one for each dense border


def test_the_plate_starts_to_bend_the_right_way(run, monkeypatch):
    monkeypatch.setattr(nt, "compile", lambda fullgraph: lambda step: step)  # its fused kernels take long to build
    assert figures(run("pinn_plate", "--steps", 20), "relative L2 error")[0] < 10


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_the_plate_comes_within_a_tenth_of_a_percent(run, seed):
    assert figures(run("pinn_plate", "--seed", seed), "relative L2 error")[0] < 0.1


def test_the_exact_deflection_solves_the_plate_equation():
    example, x, h = load("pinn_plate"), np.linspace(0, 1, 201), 1 / 200

    def laplacian(w):
        return (w[2:, 1:-1] + w[:-2, 1:-1] + w[1:-1, 2:] + w[1:-1, :-2] - 4 * w[1:-1, 1:-1]) / h**2

    found = laplacian(laplacian(example.exact(x, x)))
    np.testing.assert_allclose(found, example.load(np, x[2:-2, None], x[2:-2]), atol=2e-3)


def test_helium_starts_to_fall_below_hartree_fock(run):
    binding, error, exact = figures(run("helium_vmc", "--steps", 40, "--walkers", 256, "--samples", 20), "energy")
    assert 2.8617 + 4 * error < binding < exact + 4 * error


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_helium_comes_within_two_millihartree_and_respects_the_variational_bound(run, seed):
    binding, error, exact = figures(run("helium_vmc", "--seed", seed), "energy")
    assert error < 3e-4
    assert exact - 2e-3 < binding < exact + 4 * error


def test_the_local_energy_of_two_bare_orbitals_is_their_energy_and_their_repulsion():
    example, walkers = load("helium_vmc"), nt.randn(5, 2, 3)
    energies = example.local_energies(lambda electrons: -2 * sum(example.distances(electrons)[:2]), walkers)
    nt.testing.assert_close(energies, -4 + 1 / example.distances(walkers)[2])


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("robust_digits", "--epochs"),
        ("stargan", "--steps"),
        ("pinn_burgers", "--adam-steps"),
        ("neural_operator", "--steps"),
        ("maml", "--steps"),
        ("private_training", "--epochs"),
        ("bratu_newton", "--side"),
        ("pinn_plate", "--steps"),
        ("helium_vmc", "--steps"),
        ("resnet", "--copies"),
    ],
)
def test_a_negative_count_is_refused(run, capsys, name, option):
    with pytest.raises(SystemExit):
        run(name, option, -1)
    assert f"error: {option}" in capsys.readouterr().err


def collect_everything():
    """What Numba leaves after compiling a kernel takes several passes to free."""
    while gc.collect():
        pass


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_memory_is_flat_over_1000_gradient_penalty_steps_without_the_collector(no_collector):
    example = load("robust_digits")
    (images, labels), _ = example.load("cpu")
    model = example.new_model()
    optimiser = nt.optim.Adam(model.parameters())

    def train(steps):
        for _ in range(steps):
            batch = nt.randint(len(images), (8,))
            example.step(model, optimiser, images[batch], labels[batch], 0.3)

    train(20)
    collect_everything()
    before = sys.getallocatedblocks()  # every tensor, node and buffer holds at least one
    train(1000)
    assert gc.collect() == 0  # it finds no garbage, but empties Python's bounded lists of spare tuples
    assert sys.getallocatedblocks() - before < 100


def test_a_stargan_step_leaves_no_cycles(no_collector):
    example = load("stargan")
    model = example.StarGAN()
    domains = nt.tensor([0, 1])
    arguments = model.optimisers(), nt.randn(2, 3, example.SIZE, example.SIZE), domains, domains + 1, 0.5
    model.step(*arguments)
    collect_everything()
    model.step(*arguments)
    assert gc.collect() == 0
