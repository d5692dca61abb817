"""Timers for autotuners, which have many candidates and little time. They give milliseconds."""

from collections.abc import Sequence

from perclock._bench.case import Call, Case
from perclock._bench.run import run

# Their closures often hold a stream's address, which a capture would miss, so no graph is used.
_LEAN = {"regime": "interleaved", "lean": True, "cache": "cold"}


def race(calls: Sequence[Call], **options: object) -> list[float]:
    """A time for each, of which the least is the pick. Clear losers' times are rough."""
    if not calls:
        return []
    cases = [Case(call, name=str(index)) for index, call in enumerate(calls)]
    outcome = run("compare", cases, {**_LEAN, "race": True, **options})
    return [1e3 * each for each in outcome.race_times_s()]


def sample(call: Call, setup: Call | None, milliseconds: float) -> list[float]:
    """For a tuner that hands over one candidate at a time: as do_bench, from a rested GPU."""
    outcome = run(
        "measure", [Case(call, setup=setup)], {**_LEAN, "burst_s": (0, milliseconds / 1e3)}
    )
    return [1e3 * each for each in outcome.call_times_s()]
