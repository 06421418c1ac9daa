"""Each example runs from its command line to its picture, and the main job reaches its figures."""

import importlib.util
import re
import sys
from pathlib import Path

import pytest

for package in ("matplotlib", "sklearn", "tqdm"):
    pytest.importorskip(package, reason="needs the examples extra")

EXAMPLES = Path(__file__).parents[1] / "examples"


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


def test_zero_epochs_are_refused(run, capsys):
    with pytest.raises(SystemExit):
        run("robust_digits", "--epochs", 0)
    assert "--epochs must be at least 1" in capsys.readouterr().err


def test_the_diffusion_rate_is_found_within_its_error_bar(run):
    rate, error, true_rate = figures(run("diffusion", "--steps", 40), "fitted rate")
    assert abs(rate - true_rate) < 4 * error < 0.005
