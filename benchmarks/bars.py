"""What the benchmarks share: named checks that yield figures, each with a target ("bar")."""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

Figure = tuple[str, bool]  # what was measured, and whether it meets its bar
Context = TypeVar("Context")
Check = Callable[[Context], Iterator[Figure]]

TRIALS = 20


def parser_for(about: str, checks: Sequence[Check[Context]]) -> argparse.ArgumentParser:
    """Its `checks` are those that were named, or none."""
    known = {check.__name__: check for check in checks}

    def named(name: str) -> Check[Context]:
        if name not in known:
            raise argparse.ArgumentTypeError(f"unknown check: {name}")
        return known[name]

    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="*", type=named, metavar="CHECK", help=", ".join(known))
    return parser


def hold(checks: Sequence[Check[Context]], context: Context) -> int:
    """Prints each figure, and returns the exit code."""
    missed = 0
    for check in checks:
        for figure, met in check(context):
            print(f"{'ok  ' if met else 'MISS'} {check.__name__}: {figure}", flush=True)
            missed += not met
    return 1 if missed else 0


def hold_with_pytorch(about: str, checks: Sequence[Check[None]]) -> int:
    """For checks without options. It first names the card and PyTorch's version."""
    args = parser_for(about, checks).parse_args()
    import torch

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    return hold(args.checks or checks, None)


def hold_and_keep(
    parser: argparse.ArgumentParser, checks: Sequence[Check[argparse.Namespace]]
) -> int:
    """For checks that write their result files to the folder `keep` of their arguments."""
    parser.add_argument("--keep", type=Path, help="a folder for the result files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.keep = args.keep or Path(scratch)
        args.keep.mkdir(parents=True, exist_ok=True)
        return hold(args.checks or checks, args)
