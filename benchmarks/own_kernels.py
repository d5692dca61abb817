"""Measures the installed Python package on an idle H100 or H200, beside Triton's do_bench.

    python3 benchmarks/own_kernels.py [--plugins FOLDER] [CHECK ...]

All checks together take about two minutes. docs/figures.md has the current figures.
"""

import argparse
import functools
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from unittest import mock

import torch
import triton
import triton.language as tl
from bars import TRIALS, Figure, hold, parser_for

import perclock

Call = Callable[[], object]


def rest() -> None:
    torch.cuda.synchronize()
    time.sleep(1)


def value(estimate: perclock.Estimate | None) -> float:
    return float("nan") if estimate is None else estimate.value


def spread(errors: list[float]) -> str:
    return f"median {median(errors):.3%}, worst {max(errors):.3%}"


@functools.cache
def gemm() -> Call:
    a, b = (torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    torch.mm(a, b)
    return lambda: torch.mm(a, b)


def twice(do_bench: Callable[[Call], float]) -> tuple[float, float]:
    """Two calls in a row from idle: the difference of their figures, and their wall time."""
    call = gemm()
    rest()
    start_s = time.monotonic()
    first, second = do_bench(call), do_bench(call)
    return abs(second / first - 1), time.monotonic() - start_s


def against_itself(_: argparse.Namespace) -> Iterator[Figure]:
    """Each trial gives the GEMM to compare, to perclock's do_bench and to Triton's."""
    pairs, ours, theirs, alarms = [], [], [], 0
    for seed in range(TRIALS):
        cases = {"first": gemm(), "second": gemm()}
        rest()
        pairs.append(perclock.compare(cases, regime="interleaved", budget=0.3, seed=seed))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ours.append(twice(perclock.do_bench))
        alarms += sum(each.category is perclock.FindingWarning for each in caught)
        theirs.append(twice(triton.testing.do_bench))

    times = [abs(value(each.comparison().speedup) - 1) for each in pairs]
    cycles = [abs(value(each.comparison().cycle_speedup) - 1) for each in pairs]
    winners = sum(each.verdict in ("faster", "slower") for each in pairs)
    yield f"compare, time: {spread(times)}", all(error <= 0.003 for error in times)
    yield f"compare, cycles: {spread(cycles)}", all(error <= 0.0005 for error in cycles)
    yield f"compare names a winner in {winners} of {TRIALS}", winners == 0

    errors = [error for error, _ in ours]
    yield f"Triton's do_bench twice: {spread([error for error, _ in theirs])}", True
    yield f"perclock's do_bench twice: {spread(errors)}", median(errors) < 0.01
    yield f"and warns in {alarms} of {2 * TRIALS} calls", alarms == 0
    our_s, their_s = (median(wall_s for _, wall_s in trials) / 2 for trials in (ours, theirs))
    yield f"a call takes {our_s:.3f} s, and Triton's {their_s:.3f} s", our_s <= 3 * their_s


def short_calls(_: argparse.Namespace) -> Iterator[Figure]:
    """With one short call a window, whatever a window itself costs must not decide a verdict."""
    for elements in 100_000, 5_000_000, 50_000_000:
        call = torch.randn(elements, device="cuda", dtype=torch.bfloat16).neg
        results = [
            perclock.compare([call, call], regime="interleaved", budget=0.1, seed=seed)
            for seed in range(TRIALS)
        ]
        errors = [abs(value(each.comparison().speedup) - 1) for each in results]
        winners = sum(each.verdict in ("faster", "slower") for each in results)
        time_us = 1e6 * value(results[0].measurements[0].time_s)
        yield f"{time_us:.3g} µs against itself: {spread(errors)}; {winners} winners", winners == 0


@triton.jit
def store_one(out: tl.tensor) -> None:
    tl.store(out, 1.0)


def one_store(_: argparse.Namespace) -> Iterator[Figure]:
    out = torch.zeros(1, device="cuda")

    def call() -> None:
        store_one[(1,)](out)

    interleaved = perclock.measure(call, regime="interleaved", budget=0.3)
    figures_us = {
        "measure, sustained": 1e6 * value(perclock.measure(call, budget=7).measurement().time_s),
        "measure, interleaved": 1e6 * value(interleaved.measurement().time_s),
        "do_bench": 1e3 * perclock.do_bench(call),
    }
    for way, time_us in figures_us.items():
        yield f"{way}: {time_us:.2f} µs", time_us < 1.5
    yield f"Triton's do_bench: {1e3 * triton.testing.do_bench(call):.2f} µs", True


@triton.jit(do_not_specialize=["steps"])
def chain(steps: int, out: tl.tensor) -> None:
    x = tl.full((1,), 1.0, tl.float32)
    for _ in range(steps):
        x = x * 0.999 + 0.5
    tl.store(out + tl.arange(0, 1), x)


def coarse_timer(_: argparse.Namespace) -> Iterator[Figure]:
    """An emulated timer with a 1,024 ns step. The card's own timer is the reference."""
    out = torch.zeros(1, device="cuda")

    def runs(steps: tuple[int, int], count: int, rehearsed: bool) -> list[perclock.Result]:
        cases = {str(n): functools.partial(chain[(1,)], n, out) for n in steps}
        with mock.patch.dict(os.environ, PERCLOCK_REHEARSE=str(int(rehearsed))):
            return [
                perclock.compare(cases, regime="interleaved", budget=0.3, seed=seed)
                for seed in range(count)
            ]

    def time_s(results: list[perclock.Result], case: int) -> list[float]:
        return [value(each.measurements[case].time_s) for each in results]

    first = runs((320, 640), 3, rehearsed=False)
    short_s, long_s = median(time_s(first, 0)), median(time_s(first, 1))
    steps = 320 + 16 * round(0.05 * short_s / (long_s - short_s) * 20), 320
    own, coarse = runs(steps, 30, rehearsed=False), runs(steps, 100, rehearsed=True)
    true_s, true_gap = median(time_s(own, 1)), median(value(r.comparison().speedup) for r in own)
    for name, results in ("own timer", own), ("coarse timer", coarse):
        errors = [abs(each / true_s - 1) for each in time_s(results, 1)]
        yield f"{name}, {1e6 * true_s:.2f} µs: {spread(errors)}", median(errors) <= 0.01
        gaps = [each.comparison().speedup for each in results]
        least, most = min(map(value, gaps)) - 1, max(map(value, gaps)) - 1
        yield (
            f"a gap of {true_gap - 1:.2%} reads {least:.2%} to {most:.2%}",
            least >= true_gap - 1.01 and most <= true_gap - 0.99,
        )
        times = [each.measurements[1].time_s for each in results]
        for what, truth, estimates in ("gap", true_gap, gaps), ("time", true_s, times):
            covered = sum(bool(x and (x.low or 0) <= truth <= (x.high or 0)) for x in estimates)
            yield (
                f"{covered} of {len(results)} intervals hold the {what}",
                covered >= 0.93 * len(results),
            )


def two_builds(args: argparse.Namespace) -> Iterator[Figure]:
    """One source with the same symbols, built with 100 and with 102 steps a round."""
    cases = [f"so,path={args.plugins}/plugin_{steps}.so" for steps in (100, 102)]
    results = [
        perclock.compare(cases, regime="interleaved", budget=0.3, seed=seed)
        for seed in range(TRIALS)
    ]
    found = sum(each.verdict == "slower" for each in results)
    seen = median(1 / value(each.comparison().speedup) - 1 for each in results)
    yield f"2% more steps: {seen:.2%} slower, called so in {found} of {TRIALS}", found == TRIALS


CHECKS = (against_itself, short_calls, one_store, coarse_timer, two_builds)


def main() -> int:
    parser = parser_for(__doc__, CHECKS)
    parser.add_argument("--plugins", type=Path, default="build/release", help="the tests' build")
    args = parser.parse_args()
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}"
    )
    return hold(args.checks or CHECKS, args)


if __name__ == "__main__":
    sys.exit(main())
