"""Runs lists of workloads as one study, for the benchmarks of the kernels."""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

Shape = tuple[int, int, int]
Rows = dict[str, Any]  # by the name of a case


def text_of(shape: Shape) -> str:
    return "x".join(map(str, shape))


def run_each(
    args: argparse.Namespace, label: str, runs: Sequence[Sequence[str]], regime: str, budget: str
) -> list[tuple[Rows, Rows]]:
    """The measurements and the comparisons of each list of workloads."""
    path = args.keep / f"{label}.toml"
    settings = f'regime = "{regime}"\nbudget = "{budget}"\nlaunch = "graph"\ngroup_size = 16\n'
    path.write_text(
        settings + "".join(f"[[experiment]]\nworkload = {json.dumps(run)}\n" for run in runs)
    )
    saved = path.with_suffix(".json")
    command = [args.perclock, "run", path, "--json", saved, "--progress", path.with_suffix(".left")]
    with path.with_suffix(".txt").open("w") as text:
        subprocess.run(command, check=True, stdout=text)
    study = json.loads(saved.read_text())
    if study["failures"]:
        sys.exit(f"{label}: {study['failures']}")
    return [
        (
            {each["name"]: each for each in study["measurements"] if each["experiment"] == i},
            {each["candidate"]: each for each in study["comparisons"] if each["experiment"] == i},
        )
        for i in range(len(runs))
    ]


def micros(measurement: Any) -> float:
    return float(measurement["time_s"]["value"] * 1e6)


def with_interval(estimate: Any, scale: float, digits: int) -> str:
    value = estimate["value"]
    reach = max(value - estimate["low"], estimate["high"] - value)
    return f"{value * scale:.{digits}f} ±{reach * scale:.{digits}f}"
