"""The command line: `python -m numtensor COMMAND`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from numtensor.cli import check, info, run, warmup


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["run"]:
        return run.run(arguments[1:])
    parser = argparse.ArgumentParser(prog="python -m numtensor")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", help="run a script or a module, with `import torch` giving numtensor")
    checking = commands.add_parser("check", help="list the PyTorch names that a program uses and numtensor lacks")
    checking.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a script, a notebook or a folder")
    commands.add_parser("info", help="print versions, CPU features, threads, devices and the kernel cache")
    warming = commands.add_parser("warmup", help="compile the common CPU kernels into the cache")
    warming.add_argument("--only", nargs="+", choices=list(warmup.GROUPS), default=list(warmup.GROUPS))
    warming.add_argument("--dtype", choices=("float32", "float64"), default="float32")
    args = parser.parse_args(arguments)
    if args.command == "info":
        info.print_info()
    elif args.command == "check":
        sys.exit(check.check(args.paths))
    else:
        warmup.warm_up(args.only, args.dtype)
