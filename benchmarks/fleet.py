"""Checks a report over a fleet's result files against its targets. It needs no GPU.

    python3 benchmarks/fleet.py [--perclock PATH] [CHECK ...]

It needs GNU time, and writes 1 GB to the temporary folder. docs/figures.md has the current figures.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bars import Figure, hold, parser_for

RECORDED = Path(__file__).parents[1] / "tests/fixtures/h200_sustained.json"
CAUSES = "neighbour", "power_limit", "heat", "clock", "cycles"


def rank_file(rank: int, count: int, cause: str | None) -> str:
    """The recorded run as another card's: up to 1.5% off in its clock, and 8% slow with a cause."""
    result = json.loads(RECORDED.read_text())
    environment = result["environment"]
    environment["hostname"] = f"node{rank // 8}"
    environment["rank"] = {
        "launcher": "srun",
        "index": rank,
        "local_index": rank % 8,
        "count": count,
    }
    environment["device"]["uuid"] = f"GPU-{rank:08x}"
    slowdown = 1.08 if cause else 1
    clock = random.Random(rank).uniform(0.985, 1.015)
    for window in result["measurements"][0]["windows"]:
        window["elapsed_s"] *= slowdown / clock
        window["cycles"] *= slowdown if cause in ("cycles", "neighbour") else 1
    if cause == "power_limit":
        environment["device"]["power_limit_w"] = 500
    for sample in result["telemetry"]["samples"]:
        if cause == "heat":
            sample.update(event_reasons=0x20, temperature_c=88)
        if cause == "neighbour":
            sample["other_processes"] = 1
    return json.dumps(result, separators=(",", ":"))


def write_survey(folder: Path, count: int) -> dict[int, str]:
    """Returns the cause of each planted rank."""
    planted = dict(zip(random.Random(0).sample(range(count), len(CAUSES)), CAUSES, strict=True))
    folder.mkdir()
    for rank in range(count):
        (folder / f"{rank}.json").write_text(rank_file(rank, count, planted.get(rank)))
    return planted


def reported(perclock: str, folder: Path, *prefix: str) -> tuple[float, float, float]:
    """Writes FOLDER.json. Returns the seconds, the CPU's seconds, and the most megabytes held."""
    command = [*prefix, "time", "-f", "%e %U %S %M", perclock, "report"]
    done = subprocess.run(
        [*command, folder, "-o", f"{folder}.json"], check=True, capture_output=True
    )
    wall_s, user_s, system_s, resident_kib = map(float, done.stderr.split())
    return wall_s, user_s + system_s, resident_kib * 1024 / 1e6


def cost_ratio(perclock: str, small: Path, large: Path) -> float:
    """A machine's speed drifts, so ten small reports share one core with the large one."""
    one_core = "taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(reported, perclock, large, *one_core)
        small_s = statistics.mean(reported(perclock, small, *one_core)[1] for _ in range(10))
        return running.result()[1] / small_s


def many_files(args: argparse.Namespace) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folders = {count: Path(scratch, str(count)) for count in (500, 5000)}
        for count, folder in folders.items():
            planted = write_survey(folder, count)
            wall_s, _, megabytes = reported(args.perclock, folder)
            (ranking,) = json.loads(Path(f"{folder}.json").read_text())["rankings"]
            found = {card["rank"]: card["cause"] for card in ranking["cards"] if card["is_slow"]}
            yield f"{count} files: found {found}, of {planted}", found == planted
            yield (
                f"{count} files: {wall_s:.1f} s, {megabytes:.0f} MB",
                wall_s < 30 and megabytes < 1e3,
            )
        ratio = cost_ratio(args.perclock, folders[500], folders[5000])
    yield f"ten times the files take {ratio:.1f} times the CPU time", ratio < 13


def main() -> int:
    parser = parser_for(__doc__, [many_files])
    parser.add_argument("--perclock", default="build/release/perclock", help="the program")
    return hold([many_files], parser.parse_args())


if __name__ == "__main__":
    sys.exit(main())
