"""Checks the built-in studies and tuning against their targets, on an idle H100 or H200.

    python3 benchmarks/studies.py [--keep FOLDER] [CHECK ...]

It needs the Python package, and PyTorch for `tune_triton`. All checks together take about a quarter
of an hour.
"""

import argparse
import json
import runpy
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bars import Figure, hold_and_keep, parser_for

import perclock

Record = dict[str, Any]
GEMM = "gemm,dtype=bf16,shape=8192"


def timed(args: argparse.Namespace, label: str, *command: str) -> tuple[Record, float]:
    path = args.keep / f"{label}.json"
    path.unlink(missing_ok=True)  # or a run that fails would pass on an earlier one's result
    start_s = time.monotonic()
    program = [sys.executable, "-m", "perclock"]
    subprocess.run([*program, *command, "--json", path], check=False, stdout=subprocess.DEVNULL)
    return json.loads(path.read_text()), time.monotonic() - start_s


def ready(args: argparse.Namespace, name: str, most_s: float = 90) -> tuple[Record, Figure]:
    result, wall_s = timed(args, name, "run", name)
    whole = wall_s <= most_s and result["complete"] and not result["failures"]
    return result, (f"{wall_s:.0f} s. {' '.join(result['summary'])}", whole)


def operands(args: argparse.Namespace) -> Iterator[Figure]:
    yield ready(args, "operands", most_s=180)[1]


def shapes(args: argparse.Namespace) -> Iterator[Figure]:
    yield ready(args, "shapes")[1]


def grouped(args: argparse.Namespace) -> Iterator[Figure]:
    result, run = ready(args, "grouped")
    yield run
    zeros = next(c for c in result["comparisons"] if c["candidate"] == "grouped,b=zeros")
    gain, cycles = zeros["speedup"]["value"] - 1, zeros["cycle_speedup"]["value"] - 1
    text = f"zero weights are {gain:.1%} faster, with cycles within {abs(cycles):.2%}"
    yield text, gain >= 0.15 and abs(cycles) <= 0.03


def window(args: argparse.Namespace) -> Iterator[Figure]:
    result, run = ready(args, "window")
    yield run
    rates = {m["factors"]["window"]: m["flops_per_s"]["value"] for m in result["measurements"]}
    text = ", ".join(f"{rate / 1e12:.0f} over {length}" for length, rate in rates.items())
    yield f"TFLOPS: {text}", rates["1ms"] > 1.05 * rates["10s"]


def order(args: argparse.Namespace) -> Iterator[Figure]:
    result, run = ready(args, "order")
    yield run
    fixed, balanced = (c["verdict"] for c in result["comparisons"])
    yield f"in a fixed order the second is {fixed}", fixed in ("faster", "slower")
    yield f"in a balanced one it is {balanced}", balanced not in ("faster", "slower")


def tune_gemm(args: argparse.Namespace) -> Iterator[Figure]:
    forward, wall_s = timed(args, "tune", "tune", GEMM)
    yield f"{wall_s:.0f} s. {' '.join(forward['summary'])}", wall_s <= 90
    ranks = [m["name"] for m in forward["measurements"] if m["experiment"] == 0]
    over = "algo=" + ",".join(rank.removeprefix("algo=") for rank in reversed(ranks))
    backward, _ = timed(args, "tune_reversed", "tune", GEMM, "--over", over)

    pick, other_pick = forward["best"]["name"], backward["best"]["name"]
    ranks.sort(key=lambda rank: rank != pick)
    cases = (f"{GEMM},{rank}" for rank in ranks)
    check, _ = timed(args, "tune_check", "compare", *cases, "--regime", "sustained")
    speedups = {pick: 1.0} | {c["candidate"]: c["speedup"]["value"] for c in check["comparisons"]}
    lead = max(speedups.values()) - 1
    yield f"in a separate compare, the best is {lead:.2%} faster than {pick}", lead <= 0.01
    yield f"{pick} is {1 / speedups['algo=0'] - 1:.1%} faster than cuBLASLt's first choice", True
    gap = speedups[other_pick] - 1
    yield f"reversed, the pick is {other_pick}: {gap:+.2%}", abs(gap) <= 0.01


def tune_triton(args: argparse.Namespace) -> Iterator[Figure]:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/tune_triton.py"))
    cases = example["candidates"]()
    picks = []
    for label, field in ("triton", cases), ("triton_reversed", dict(reversed(cases.items()))):
        result = perclock.tune(field)
        result.save(args.keep / f"{label}.json")
        picks.append(result.best)
        too_large = ["OutOfResources" in failure.message for failure in result.failures]
        text = f"{sum(too_large)} of {len(field)} do not compile, and the pick is {result.best}"
        yield text, result.best is not None and 0 < len(too_large) < 50 and all(too_large)
    gap = 0.0
    if picks[0] != picks[1]:
        both = perclock.compare({str(name): cases[name] for name in picks}, regime="sustained")
        gap = float(both.comparison().speedup or "nan") - 1
    yield f"the two picks are {abs(gap):.2%} apart", abs(gap) <= 0.01


CHECKS = (operands, window, order, grouped, shapes, tune_gemm, tune_triton)


def main() -> int:
    parser = parser_for(__doc__, CHECKS)
    return hold_and_keep(parser, CHECKS)


if __name__ == "__main__":
    sys.exit(main())
