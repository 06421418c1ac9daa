"""`python -m numtensor check`"""

import json
import textwrap

import pytest

from numtensor.cli.main import main


@pytest.fixture
def check(tmp_path, capsys, monkeypatch):
    """Gives the exit status, the names under each heading, and what was printed."""
    monkeypatch.chdir(tmp_path)

    def checked(source=None, path="script.py"):
        if source is not None:
            (tmp_path / path).write_text(textwrap.dedent(source))
        with pytest.raises(SystemExit) as ended:
            main(["check", path])
        printed = capsys.readouterr()
        sections = [part.splitlines() for part in printed.out.split("\n\n")[:-1]]
        names = {lines[0]: [line.split()[0] for line in lines[1:]] for lines in sections}
        return ended.value.code, names, printed.out + printed.err

    return checked


@pytest.mark.parametrize(
    ("source", "missing"),
    [
        ("import torch\ntorch.absent(1)", ["torch.absent"]),
        ("import torch as th\nth.nn.Absent, th.nn.Linear", ["torch.nn.Absent"]),
        ("import torch.nn.functional as F\nF.absent", ["torch.nn.functional.absent"]),
        ("from torch import nn\nclass A(nn.Absent): ...", ["torch.nn.Absent"]),
        ("from torch.nn import Absent as B, Linear", ["torch.nn.Absent"]),
        ("import torch.absent.deeper", ["torch.absent.deeper"]),
        ("from torch.absent import *", ["torch.absent"]),
        ("import torch.exp", ["torch.exp"]),
        ("import numtensor as torch\ntorch.absent", ["numtensor.absent"]),
        ("import functorch\nfunctorch.absent, functorch.vmap", ["functorch.absent"]),
        ("import torch\nF = torch.nn.functional\ndef f(): return F.absent", ["torch.nn.functional.absent"]),
        ("def f():\n    import torch\n    return lambda: torch.absent", ["torch.absent"]),
        ("try: import torch\nexcept ImportError: torch = None\ntorch.absent", ["torch.absent"]),
        ("import torch\ntorch.absent.flag = True", ["torch.absent"]),
        ("import torch\ntorch.Tensor.absent", ["torch.Tensor.absent"]),
        ("import torch\nclass A:\n    torch = 1\n    def f(self): torch.absent", ["torch.absent"]),
        # None of these is a use of a missing name.
        ("import torch\ntorch.Tensor.mine = 1\ntorch.backends.cudnn.benchmark = True", None),
        ("from torch import nn\ndef f(nn): return nn.absent\n[nn.absent for nn in ()]", None),
        ("import torch.nn.functional as F\ndef f():\n    import mine as F\n    F.absent", None),
        ("from .torch import absent\nimport torchvision\ntorchvision.absent, 'torch.absent'", None),
        ("import torch\nnamed = torch.nn.Linear\nfrom torch.nn.utils.weight_norm import weight_norm", None),
    ],
)
def test_missing_names(check, source, missing):
    status, names, _ = check(source)
    assert (status, names.get("Missing:")) == (int(bool(missing)), missing)


def test_it_runs_nothing_and_tells_the_kinds_of_gap_apart(check, tmp_path):
    status, names, printed = check("""
        import torch
        open("ran", "w")
        torch.fx.symbolic_trace(x).to_sparse(), {}.values()
        torch.fx.symbolic_trace
    """)
    assert status == 0 and not (tmp_path / "ran").exists() and "script.py:4 and 1 more" in printed
    assert list(names.values()) == [["torch.fx.symbolic_trace"], [".to_sparse"]]


def test_a_folder_with_a_notebook_a_broken_file_and_an_environment(check, tmp_path):
    (tmp_path / "work/env").mkdir(parents=True)
    (tmp_path / "work/env/pyvenv.cfg").touch()
    (tmp_path / "work/env/other.py").write_text("import torch.not_ours")
    (tmp_path / "work/broken.py").write_text("def")
    cells = [["%matplotlib inline\n", "import torch"], ["%%bash\n", "ls -l *"], ["!ls\n", "torch.absent"]]
    notebook = {"cells": [{"cell_type": "code", "source": cell} for cell in cells]}
    (tmp_path / "work/notes.ipynb").write_text(json.dumps(notebook))
    status, names, printed = check(path="work")
    assert (status, names) == (2, {"Missing:": ["torch.absent"]})
    assert "notes.ipynb:6" in printed and "broken.py: cannot be read" in printed


@pytest.mark.parametrize("path", ["absent.py", "."])
def test_nothing_to_read_is_an_error(check, path):
    assert check(path=path)[0] == 2
