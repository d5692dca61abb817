"""Checks `diff` against its targets, on an idle H100 or H200. Each run is its own process.

    python3 benchmarks/regression_check.py [--perclock BIN] [--keep DIR] [--budget TIME] [CHECK ...]

It takes about 5 minutes, and needs the tests' plug-ins beside the binary. docs/figures.md has the
current figures.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bars import Figure, hold_and_keep, parser_for

RUNS = 5
IDLE_S = 15

# At 8192³ these two take equal cycles, and the second draws more power.
COOL, HOT = "gemm,algo=1", "gemm,algo=3"

MEASURED: set[Path] = set()  # by this process, since --keep may hold an earlier build's


def measured(args: argparse.Namespace, label: str, workload: str) -> Path:
    path: Path = args.keep / f"{label}.json"
    if path not in MEASURED:
        MEASURED.add(path)
        command = [args.perclock, "measure", f"{workload},name=kernel", "--budget", args.budget]
        subprocess.run([*command, "--json", path], check=True, stdout=subprocess.DEVNULL)
    return path


def judged(args: argparse.Namespace, old: Path, new: Path) -> tuple[str, Any]:
    command = [args.perclock, "diff", old, new, "--json", "-"]
    done = subprocess.run(command, capture_output=True, check=False)
    (case,) = json.loads(done.stdout)["cases"]
    assert done.returncode == case["fails"], done.stderr
    text = (
        f"{new.stem}: {case['change']}, cause {case['cause']}; "
        f"speedup {case['speedup']['value']:.4f} "
        f"({case['speedup']['low']:.4f} to {case['speedup']['high']:.4f}), "
        f"by cycles {case['cycle_speedup']['value']:.4f}"
    )
    return text, case


def unchanged(args: argparse.Namespace) -> Iterator[Figure]:
    old = measured(args, "old", COOL)
    for run in range(RUNS):
        from_idle = run % 2 == 1
        time.sleep(IDLE_S * from_idle)
        new = measured(args, f"{'idle' if from_idle else 'hot'}{run}", COOL)
        text, case = judged(args, old, new)
        yield text, not case["fails"]


def more_power(args: argparse.Namespace) -> Iterator[Figure]:
    old = measured(args, "old", COOL)
    for run in range(RUNS):
        text, case = judged(args, old, measured(args, f"power{run}", HOT))
        yield text, case["fails"] and abs(case["cycle_speedup"]["value"] - 1) < 0.005


def other_operands(args: argparse.Namespace) -> Iterator[Figure]:
    sparse = measured(args, "sparse", f"{COOL},operands=zeros:0.9")
    text, case = judged(args, sparse, measured(args, "old", COOL))
    yield text, case["cause"] == "operands" and not case["fails"]


def planted(args: argparse.Namespace) -> Iterator[Figure]:
    """A dependent chain of 102 steps a round, for one of 100."""
    plugins = Path(args.perclock).parent
    old = measured(args, "chain", f"so,path={plugins / 'plugin_100.so'}")
    for run in range(RUNS):
        new = measured(args, f"longer{run}", f"so,path={plugins / 'plugin_102.so'}")
        text, case = judged(args, old, new)
        yield text, case["fails"]


CHECKS = (unchanged, more_power, other_operands, planted)


def main() -> int:
    parser = parser_for(__doc__, CHECKS)
    parser.add_argument("--perclock", default="build/release/perclock", help="the binary")
    parser.add_argument("--budget", default="10s", help="of each run")
    return hold_and_keep(parser, CHECKS)


if __name__ == "__main__":
    sys.exit(main())
