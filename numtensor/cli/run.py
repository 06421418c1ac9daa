"""`python -m numtensor run`: runs a program as `python` would, but `import torch` gives it numtensor."""

from __future__ import annotations

import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from numtensor.compat.aliasing import install_as_torch

USAGE = "usage: python -m numtensor run (SCRIPT | -m MODULE | -c CODE) [ARGS ...]"


def run(arguments: list[str]) -> None:
    """All that follows the program's name is the program's, so argparse, which would take `--help`, is not used."""
    match arguments:
        case ["-h" | "--help", *_]:
            print(f"{USAGE}\n\nRuns a program as python would, but `import torch` gives it numtensor.")
        case ["-m", module, *rest]:
            _start(["-m", *rest], os.getcwd())
            runpy._run_module_as_main(module)  # type: ignore[attr-defined]  # what `python -m` itself calls
        case ["-c", code, *rest]:
            main = _start(["-c", *rest], "")
            exec(compile(code, "<string>", "exec", dont_inherit=True), vars(main))
        case [script, *_] if not script.startswith("-"):
            _run_script(script, arguments)
        case _:
            _refuse("expected a script, -m MODULE or -c CODE")


def _refuse(reason: str) -> None:
    print(f"{USAGE}\npython -m numtensor run: error: {reason}", file=sys.stderr)
    sys.exit(2)


def _run_script(script: str, argv: list[str]) -> None:
    path = os.path.abspath(script)
    if pkgutil.get_importer(path) is not None:  # a folder or a zip file, with a __main__.py
        _start(argv, path)
        if path not in sys.path:
            sys.path.insert(1, path)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        _refuse(f"cannot open {script!r}: {error.strerror}")
    main = _start(argv, os.path.dirname(os.path.realpath(path)))
    vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def _start(argv: list[str], folder: str) -> ModuleType:
    """Sets Python up as for a new program, and gives its `__main__`.

    That module stays in `sys.modules` to the end, unlike `runpy`'s, since threads and exit handlers pickle from it.
    """
    sys.argv[:] = argv
    if not sys.flags.safe_path:
        sys.path[0] = folder
        # numtensor may have been found in the working folder, and children that import it are given this path.
        home = os.path.dirname(sys.modules["numtensor"].__path__[0])
        if home not in sys.path:
            sys.path.append(home)
    install_as_torch()
    sys.excepthook = _show_error
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=sys.modules["builtins"], __annotations__={})
    return main


def _show_error(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """Prints a traceback from the program's own first frame on."""
    entry = traceback
    while entry is not None:
        if entry.tb_frame.f_globals is globals():
            traceback = entry.tb_next
        entry = entry.tb_next
    sys.__excepthook__(kind, error.with_traceback(traceback), traceback)
