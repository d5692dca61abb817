"""From a submission's timed rounds to its speedup and verdict.

One code's time differs by some percent between two processes. So the baseline is the *control*: the
reference, run in the submission's own process. The submission could change the times of that
process, so they count only while they are near those of the reference's.
"""

from collections.abc import Sequence
from statistics import median
from typing import Any, NamedTuple

from perclock import _native
from perclock._judge.sides import Window

_PROCESS_SPREAD, _PROCESS_SPREAD_S = 0.06, 1e-6  # on an H200, 1 process in 100 was past these
_LUCKIEST = 2  # no process is so many times faster by chance
_SHORTEST_S = 1e-7


class Timed(NamedTuple):
    call: Window
    empty: Window


class _Net(NamedTuple):
    """A side's calls, each less an empty window."""

    seconds: list[float]
    cycles: list[float]


def _spread_s(usual_s: float) -> float:
    return _PROCESS_SPREAD * usual_s + _PROCESS_SPREAD_S


def _net(side: Sequence[Timed], usual_empty_s: float) -> _Net:
    empty_s = median(each.empty.elapsed_s for each in side)
    empty_cycles = median(each.empty.cycles or 0 for each in side)
    if empty_s > (most_s := usual_empty_s + _spread_s(usual_empty_s)):
        empty_s, empty_cycles = most_s, empty_cycles * most_s / empty_s
    return _Net(
        [max(each.call.elapsed_s - empty_s, _SHORTEST_S) for each in side],
        [max((each.call.cycles or 0) - empty_cycles, 0) for each in side],
    )


def timing_of(
    rounds: list[list[Timed]], margin: float, candidates: int, direct_empty_s: float | None = None
) -> tuple[dict[str, Any], bool]:
    """A round has the submission, the reference and any control. Returns fields of a Submission,
    and whether they are precise enough.

    `direct_empty_s` is the reference's empty window without a gate, if the submission has none.
    """
    first, *others = zip(*rounds, strict=True)
    empty_s = median(each.empty.elapsed_s for each in others[0])
    own = _net(first, direct_empty_s or empty_s)
    reference, *controls = (_net(each, empty_s) for each in others)

    def against(name: str, baseline: _Net) -> tuple[dict[str, Any], bool]:
        in_cycles = zip(baseline.cycles, own.cycles, strict=True)
        ratios = [a / b if a and b else None for a, b in in_cycles]
        pairs = list(zip(baseline.seconds, own.seconds, ratios, strict=True))
        fields, is_precise = _native.judge_timing(pairs, margin, candidates)
        return fields | {"baseline": name}, is_precise

    apart, is_precise = against("reference", reference)
    usual_s = apart["reference_time_s"]
    if not controls:
        if apart["verdict"] != "same" and abs(apart["time_s"] - usual_s) <= _spread_s(usual_s):
            apart["verdict"] = "unresolved"
        return apart, is_precise
    together, is_precise_together = against("control", controls[0])
    control_s = together["reference_time_s"]
    if abs(control_s - usual_s) <= _spread_s(usual_s):
        return together, is_precise_together
    # The whole process may be fast or slow by chance, or through the submission.
    doubt = {} if apart["verdict"] == together["verdict"] else {"verdict": "unresolved"}
    if usual_s / _LUCKIEST < control_s < usual_s:
        return together | doubt, is_precise_together
    return apart if apart["verdict"] == "faster" else apart | doubt, is_precise
