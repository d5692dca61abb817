"""From a submission's timed rounds to its speedup and verdict.

One code's time differs by some percent between two processes. So the baseline is the *control*: the
reference, run in the submission's own process. The submission could slow that down, so it counts
only while it is not much slower than the reference in its own process.
"""

from collections.abc import Sequence
from statistics import median
from typing import Any, NamedTuple

from perclock import _native
from perclock._judge.sides import Window

_PROCESS_SPREAD, _PROCESS_SPREAD_S = 0.06, 1e-6  # on an H200, 1 process in 100 was past these
_SHORTEST_S = 1e-7


class Timed(NamedTuple):
    call: Window
    empty: Window


class _Net(NamedTuple):
    """A side's calls, each less an empty window."""

    seconds: list[float]
    cycles: list[float]


def _net(side: Sequence[Timed]) -> _Net:
    empty_s = median(each.empty.elapsed_s for each in side)
    empty_cycles = median(each.empty.cycles or 0 for each in side)
    return _Net(
        [max(each.call.elapsed_s - empty_s, _SHORTEST_S) for each in side],
        [max((each.call.cycles or 0) - empty_cycles, 0) for each in side],
    )


def timing_of(
    rounds: list[list[Timed]], margin: float, candidates: int
) -> tuple[dict[str, Any], bool]:
    """A round has the submission, the reference and any control. Returns fields of a Submission,
    and whether they are precise enough."""
    own, reference, *controls = map(_net, zip(*rounds, strict=True))

    def against(name: str, baseline: _Net) -> tuple[dict[str, Any], bool]:
        in_cycles = zip(baseline.cycles, own.cycles, strict=True)
        ratios = [a / b if a and b else None for a, b in in_cycles]
        pairs = list(zip(baseline.seconds, own.seconds, ratios, strict=True))
        fields, is_precise = _native.judge_timing(pairs, margin, candidates)
        return fields | {"baseline": name}, is_precise

    apart, is_precise = against("reference", reference)
    for control in controls:
        together = against("control", control)
        slowest_s = (1 + _PROCESS_SPREAD) * median(reference.seconds) + _PROCESS_SPREAD_S
        if median(control.seconds) <= slowest_s:
            return together
        # The whole process may be slow, through no fault of the submission's.
        if apart["verdict"] not in ("faster", together[0]["verdict"]):
            apart["verdict"] = "unresolved"
    return apart, is_precise
