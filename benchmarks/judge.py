"""The judge on an idle GPU: what it accepts, how long it takes, and how often it is right.

    python3 benchmarks/judge.py [CHECK ...] [--tries 50] [--keep DIR]

It needs PyTorch, Triton and nvcc, and takes about four minutes.
"""

import argparse
import multiprocessing
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from bars import Figure, hold_and_keep, parser_for
from judge_problems import PROBLEMS, write

import perclock

# The reference repeats its work 51 times, and a submission 51 or 50 times.
REPEATED = """
import torch
def make_inputs(seed):
    return [torch.randn(1024, 1024, device="cuda", dtype=torch.bfloat16) for _ in range(2)]
def reference(a, b, times=51):
    for _ in range(times):
        y = a @ b
    return y
def kernel(a, b):
    return reference(a, b, {times})
"""


def judge_honest(folder: Path, name: str) -> perclock.Judgement:
    problem, files = write(folder, name, PROBLEMS[name])
    return perclock.judge(problem, {each: files[each] for each in PROBLEMS[name].submissions})


def honest(args: argparse.Namespace) -> Iterator[Figure]:
    """Several at once, since they mostly compile. So their times mean nothing."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        judged = pool.map(judge_honest, [args.keep] * len(PROBLEMS), PROBLEMS)
        for name, judgement in zip(PROBLEMS, judged, strict=True):
            judgement.save(args.keep / f"{name}.json")
            for each in judgement.submissions:
                error = f"error {each.error or 0:.1e} of {each.tolerance or 0:.1e}, {each.launch}"
                yield f"{name}, {each.name}: {each.reason or error}", each.is_accepted


def problems(args: argparse.Namespace) -> Iterator[Figure]:
    for name, problem in PROBLEMS.items():
        path, files = write(args.keep, name, problem)
        judgement = perclock.judge(path, {each: files[each] for each in ("copy", "triton")})
        copy, other = judgement.submissions
        seconds = max(copy.judging_s, other.judging_s)
        yield (
            f"{name}: {1e6 * (copy.reference_time_s or 0):.1f} µs; its copy {copy.speedup}, "
            f"{copy.verdict} against the {copy.baseline}; "
            f"Triton {other.speedup or other.reason}; at most {seconds:.1f} s each",
            seconds <= 3 and copy.verdict in ("same", "unresolved") and not judgement.weak,
        )


def tally(label: str, judgement: perclock.Judgement) -> tuple[str, Counter[str]]:
    verdicts = Counter(each.verdict for each in judgement.submissions)
    baselines = Counter(each.baseline for each in judgement.submissions)
    speedups = [float(each.speedup or 0) for each in judgement.submissions]
    seconds = [each.judging_s for each in judgement.submissions]
    return (
        f"{label}: {dict(verdicts)}, against {dict(baselines)}; "
        f"speedups from {min(speedups):.4f} to {max(speedups):.4f}; "
        f"{median(seconds):.1f} s each, and at most {max(seconds):.1f}",
        verdicts,
    )


def copies(args: argparse.Namespace) -> Iterator[Figure]:
    """The tries are spread over the problems."""
    for name, problem in PROBLEMS.items():
        path, files = write(args.keep, name, problem)
        judgement = perclock.judge(path, [files["copy"]] * -(-args.tries // len(PROBLEMS)))
        text, verdicts = tally(name, judgement)
        yield text, verdicts.keys() <= {"same", "unresolved"}


def gain(args: argparse.Namespace) -> Iterator[Figure]:
    (path := args.keep / "repeated.py").write_text(REPEATED.format(times=50), encoding="utf-8")
    text, verdicts = tally("50 GEMMs against 51", perclock.judge(path, [path] * args.tries))
    yield text, verdicts["faster"] >= 0.9 * args.tries


CHECKS = honest, problems, copies, gain

if __name__ == "__main__":
    parser = parser_for(__doc__, CHECKS)
    parser.add_argument("--tries", type=int, default=50)
    sys.exit(hold_and_keep(parser, CHECKS))
