"""Checks perclock's own accuracy against its targets, on an idle H100 or H200.

    python3 benchmarks/accuracy.py [--perclock PATH] [--keep FOLDER] [CHECK ...]

All checks together take about six minutes. docs/figures.md has the current figures.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bars import TRIALS, Figure, hold, parser_for

Json = dict[str, Any]

GEMM = "gemm,dtype=bf16,shape=8192,layout=nt,algo=0,workspace=32MiB"
BURST = ("--regime", "interleaved", "--budget", "0.3s")


@dataclass
class Bench:
    perclock: str
    folder: Path

    def run(self, label: str, *args: str, rest_s: float = 1.5) -> Json:
        """One process, from idle. The result gains its wall time and its terminal text."""
        time.sleep(rest_s)
        path = self.folder / f"{label}.json"
        start = time.monotonic()
        text = subprocess.check_output([self.perclock, *args, "--json", path], text=True)
        wall_s = time.monotonic() - start
        path.with_suffix(".txt").write_text(text)
        return {**json.loads(path.read_text()), "wall_s": wall_s, "text": text}

    def trials(self, label: str, *args: str, rest_s: float = 1.5) -> list[Json]:
        return [
            self.run(f"{label}-{seed}", *args, "--seed", str(seed), rest_s=rest_s)
            for seed in range(TRIALS)
        ]


def codes(result: Json) -> set[str]:
    return {finding["code"] for finding in result["findings"]}


def gap(estimate: Json) -> float:
    return float(estimate["value"] - 1)


def audit(bench: Bench) -> Iterator[Figure]:
    result = bench.run("audit")
    zeros = next(c for c in result["comparisons"] if c["candidate"] == "zeros")
    cycles = [m["cycles"]["value"] for m in result["measurements"]]
    spread = max(cycles) / min(cycles) - 1
    efficiency = sorted(m["efficiency"]["value"] for m in result["measurements"])
    low, high = efficiency[0], efficiency[-1]
    yield f"on {result['environment']['device']['name']}", True
    yield f"ends in {result['wall_s']:.1f} s", result["wall_s"] <= 60
    yield f"zeros are {gap(zeros['speedup']):.1%} faster", gap(zeros["speedup"]) >= 0.1
    yield f"cycles agree within {spread:.2%}", spread <= 0.005
    yield f"efficiency is {low:.1%} to {high:.1%}", low >= 0.91 and high <= 0.94
    yield "names the clock as the cause", "The clock is the cause" in result["text"]


def self_interleaved(bench: Bench) -> Iterator[Figure]:
    pairs = [r["comparisons"][0] for r in bench.trials("self", "compare", GEMM, GEMM, *BURST)]
    for key, bar in ("speedup", 0.003), ("cycle_speedup", 0.0005):
        errors = [abs(gap(c[key])) for c in pairs]
        covered = sum(c[key]["low"] <= 1 <= c[key]["high"] for c in pairs)
        yield (
            f"{key}: median error {statistics.median(errors):.3%}, worst {max(errors):.3%}, "
            f"{covered} of {TRIALS} intervals hold 1",
            max(errors) <= bar,
        )
    winners = sum(c["verdict"] in {"faster", "slower"} for c in pairs)
    yield f"a winner in {winners} of {TRIALS}", winners == 0


def self_small(bench: Bench) -> Iterator[Figure]:
    """Small workloads rotate over copies, whose places in memory must not decide a verdict."""
    for index, case in enumerate(("read,bytes=4MB", "copy,bytes=10MB", "gemm,shape=16x4096x4096")):
        pairs = [
            bench.run(
                f"small-{index}-{seed}", "compare", case, case, *BURST, "--seed", seed, rest_s=0
            )["comparisons"][0]
            for seed in "0123"
        ]
        worst = max(abs(gap(c["speedup"])) for c in pairs)
        yield f"{case}: worst error {worst:.3%} in {len(pairs)} runs", worst <= 0.003


def self_sustained(bench: Bench) -> Iterator[Figure]:
    for seed in "0", "1", "2":
        result = bench.run(
            f"sustained-{seed}", "compare", GEMM, GEMM, "--regime", "sustained", "--seed", seed
        )
        speedup = result["comparisons"][0]["speedup"]
        half_width = (speedup["high"] - speedup["low"]) / 2
        yield (
            f"error {gap(speedup):+.2%} ±{half_width:.2%} in {result['wall_s']:.1f} s",
            abs(gap(speedup)) <= 0.005 and half_width <= 0.01 and result["wall_s"] <= 40,
        )


def spin(bench: Bench) -> Iterator[Figure]:
    probe = bench.run("spin", "measure", "spin,steps=100000", *BURST)
    step_s = probe["measurements"][0]["time_s"]["value"] / 100_000
    launch_s = 0.75e-6
    for call_s, extra in (2e-3, 0.01), (5e-6, 0.05):
        steps = round((call_s - launch_s) / step_s / 200) * 200
        cases = f"spin,steps={steps}", f"spin,steps={round(steps * (1 + extra))}"
        results = bench.trials(f"spin-{steps}", "compare", *cases, *BURST, rest_s=0)
        found = sum(r["comparisons"][0]["verdict"] == "slower" for r in results)
        seen = statistics.median(1 / r["comparisons"][0]["speedup"]["value"] - 1 for r in results)
        time_us = results[0]["measurements"][0]["time_s"]["value"] * 1e6
        yield (
            f"{extra:.0%} more steps at {time_us:.4g} µs a call: {seen:.2%} slower, "
            f"called so in {found} of {TRIALS}",
            found == TRIALS,
        )


def regimes(bench: Bench) -> Iterator[Figure]:
    result = bench.run("regimes", "compare", GEMM, f"{GEMM},operands=zeros:0.9")
    interleaved, sustained = (gap(c["speedup"]) for c in result["comparisons"])
    yield f"90% zeros are {interleaved:+.2%} interleaved", abs(interleaved) < 0.02
    yield f"and {sustained:+.1%} sustained", sustained > 0.08
    yield f"with {sorted(codes(result))}", {"regimes_disagree", "operands_differ"} <= codes(result)

    large = "gemm,shape=16384"
    result = bench.run(
        "large", "compare", large, f"{large},operands=zeros:0.9", "--regime", "interleaved"
    )
    verdict = result["comparisons"][0]["verdict"]
    yield (
        f"at 16384³: {verdict}, with {sorted(codes(result))}",
        verdict == "unresolved" and "clock_not_shared" in codes(result),
    )


def cycles(bench: Bench) -> Iterator[Figure]:
    (gemm,) = bench.run("gemm", "measure", GEMM)["measurements"]
    (read,) = bench.run("read", "measure", "read,bytes=1GB", "--budget", "7s")["measurements"]
    sensitivity = [m["clock_sensitivity"]["value"] for m in (gemm, read)]
    yield f"clock sensitivity of the GEMM is {sensitivity[0]:.2f}", sensitivity[0] > 0.8
    yield f"and of a 1 GB read {sensitivity[1]:.2f}", sensitivity[1] < 0.4

    ncu = ["ncu", "--clock-control", "none", "--metrics", "sm__cycles_elapsed.avg"]
    only_the_gemm = ["--kernel-name", "regex:nvjet|gemm", "--launch-count", "8", "--kill", "yes"]
    report = subprocess.run(
        [*ncu, *only_the_gemm, bench.perclock, "measure", GEMM, *BURST],
        capture_output=True,
        text=True,
    ).stdout
    counts = re.findall(r"sm__cycles_elapsed\.avg +cycle +([\d,.]+)", report)
    theirs = statistics.mean(float(count.replace(",", "")) for count in counts)
    ours = gemm["cycles"]["value"]
    yield (
        f"{ours:,.0f} cycles against Nsight Compute's {theirs:,.0f} ({ours / theirs - 1:+.2%})",
        abs(ours / theirs - 1) <= 0.01,
    )


def neighbour(bench: Bench) -> Iterator[Figure]:
    command = [bench.perclock, "measure", GEMM, "--regime", "interleaved", "--budget", "60s"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as other:
        try:
            result = bench.run("shared", "measure", GEMM, *BURST, rest_s=3)
        finally:
            other.terminate()
    yield f"beside a second process: {sorted(codes(result))}", "shared_device" in codes(result)


CHECKS = (audit, self_interleaved, self_small, self_sustained, spin, regimes, cycles, neighbour)


def main() -> int:
    parser = parser_for(__doc__, CHECKS)
    parser.add_argument("--perclock", default="build/release/perclock", help="the binary")
    parser.add_argument("--keep", type=Path, help="keep the result files in this folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.perclock, args.keep or Path(scratch))
        bench.folder.mkdir(parents=True, exist_ok=True)
        return hold(args.checks or CHECKS, bench)


if __name__ == "__main__":
    sys.exit(main())
