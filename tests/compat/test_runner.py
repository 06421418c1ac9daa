"""`python -m numtensor run` and `install_as_torch`, each in a process of its own."""

import os
import pickle
import subprocess
import sys
import textwrap

import pytest

import numtensor
from numtensor.cli.main import main
from tests.support.imports import PACKAGE


def python(folder, *arguments):
    """With a package named torch on the path, as if PyTorch were installed."""
    other = folder / "installed"
    (other / "torch").mkdir(parents=True, exist_ok=True)
    (other / "torch/__init__.py").write_text("is_the_other = True")
    (other / "torch/only_there.py").write_text("")
    (other / "torch-1.0.dist-info").mkdir(exist_ok=True)
    (other / "torch-1.0.dist-info/METADATA").write_text("Name: torch\nVersion: 1.0\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(other), str(PACKAGE.parent)])}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


def run(folder, *arguments):
    return python(folder, "-m", "numtensor", "run", *arguments)


def written(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(source))
    return path


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


SURROUNDINGS = """
    import atexit, os, sys
    import torch
    spec = __spec__ and __spec__.name
    print(__name__, spec, __package__, sys.argv, os.path.abspath(__file__), os.path.abspath(sys.path[0]))
    atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
    print(torch.__name__, file=sys.stderr)
    sys.exit(3)
"""


@pytest.mark.parametrize("program", [["tool/__main__.py"], ["-m", "tool"], ["tool"]], ids=" ".join)
def test_a_program_finds_what_python_would_give_it(tmp_path, program):
    written(tmp_path / "tool/__main__.py", SURROUNDINGS)
    arguments = [*program, "--help", "-m", "--", "a b"]
    ours, plain = run(tmp_path, *arguments), python(tmp_path, *arguments)
    assert (ours.returncode, ours.stdout) == (3, plain.stdout) and "a b" in ours.stdout
    assert (ours.stderr.strip(), plain.stderr.strip()) == ("numtensor", "torch")


def test_torch_is_numtensor(tmp_path):
    written(tmp_path / "scripts/sibling.py", "import torch.nn.functional as F")
    script = """
        import importlib.metadata, importlib.util, pickle, sys
        import functorch, numtensor, sibling, torch.optim.lr_scheduler, torch.ops
        from torch.nn.modules.batchnorm import _BatchNorm
        from torch.nn.utils.weight_norm import weight_norm
        from torch.autograd.gradcheck import gradcheck

        assert torch is numtensor and sibling.F is numtensor.nn.functional and functorch.vmap is torch.vmap
        for name in "nn", "nn.modules.batchnorm", "optim.lr_scheduler":
            module = sys.modules[f"torch.{name}"]
            assert module is sys.modules[f"numtensor.{name}"] and module.__spec__.name == f"numtensor.{name}"
        assert torch.nn.utils.weight_norm is weight_norm and torch.autograd.gradcheck is gradcheck
        assert type(torch.autograd) is type(sys) and callable(torch.ops.load_library)
        assert issubclass(torch.nn.BatchNorm2d, _BatchNorm)

        assert f"{torch.int8} {torch.Size([2])} {torch.strided}" == "torch.int8 torch.Size([2]) torch.strided"
        assert importlib.metadata.version("torch") == torch.__version__ == torch.version.__version__
        assert torch.__version__.startswith("2.13.0") and torch.__version__ > "2.9" and torch.__version__ >= (2, 13)
        assert importlib.util.find_spec("torch") and importlib.util.find_spec("torch.only_there") is None
        for statement in "import torch.only_there", "from torch import only_there", "torch.only_there":
            try:
                exec(statement)
            except (ImportError, AttributeError) as error:
                print(type(error).__name__, "docs/limits.md" in str(error))
        with open("layer.pickle", "wb") as file:
            pickle.dump((torch.nn.ReLU(), torch.float32, torch.nn.functional.relu), file)
    """
    printed = succeeded(run(tmp_path, written(tmp_path / "scripts/main.py", script)))
    assert printed.splitlines() == ["ModuleNotFoundError True", "ImportError True", "AttributeError True"]
    layer, dtype, function = pickle.loads((tmp_path / "layer.pickle").read_bytes())  # here nothing is aliased
    assert (type(layer), dtype, function) == (numtensor.nn.ReLU, numtensor.float32, numtensor.nn.functional.relu)


def test_children_get_numtensor_too(tmp_path):
    script = """
        from importlib.metadata import version
        before_any_import = version("torch")
        import torch.multiprocessing as mp

        def report(index, word):
            import torch
            print(index, word, torch.__name__, before_any_import == torch.__version__, flush=True)

        if __name__ == "__main__":
            for method in {"spawn", "forkserver"} & set(mp.get_all_start_methods()):
                mp.start_processes(report, ["says"], start_method=method)
    """
    assert set(succeeded(run(tmp_path, written(tmp_path / "main.py", script))).splitlines()) == {
        "0 says numtensor True"
    }


def test_a_traceback_starts_in_the_program(tmp_path):
    done = run(tmp_path, "-c", "import torch; raise KeyError(torch.__name__)")
    assert done.returncode == 1
    assert done.stderr.splitlines()[1].startswith('  File "<string>"') and done.stderr.endswith("'numtensor'\n")


def test_nothing_is_aliased_unless_asked_and_then_only_in_time(tmp_path):
    script = """
        import sys, numtensor
        numtensor.jit, numtensor.nn.modules
        import torch
        assert torch.is_the_other
        path = list(sys.path)
        try:
            numtensor.install_as_torch()
        except RuntimeError as error:
            print(error)
        assert sys.modules["torch"] is torch and sys.path == path and not numtensor.__version__.startswith("2.13")
        del sys.modules["torch"]
        numtensor.install_as_torch()
        numtensor.install_as_torch()
        import torch.nn
        assert torch is numtensor and len(sys.path) == len(path) + 1
    """
    assert "already imported" in succeeded(python(tmp_path, written(tmp_path / "notebook.py", script)))


@pytest.mark.parametrize(
    ("arguments", "cause"), [([], "expected a script"), (["-m"], "expected a script"), (["absent.py"], "cannot open")]
)
def test_bad_commands(arguments, cause, capsys):
    before = sys.modules["__main__"], list(sys.path)
    with pytest.raises(SystemExit, match="2"):
        main(["run", *arguments])
    assert cause in capsys.readouterr().err and (sys.modules["__main__"], sys.path) == before
