"""measure and compare."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from perclock._bench.case import Arrays, Call, Case, Check, Work
from perclock._bench.options import RunOptions, read_options, wrong_type
from perclock._bench.run import run
from perclock._errors import InputError
from perclock._result import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

_T = TypeVar("_T")
PerCase: TypeAlias = _T | Mapping[str, _T | None] | None


class MeasureOptions(RunOptions, total=False):
    name: str | None
    setup: Call | None
    check: Check | None
    outputs: Arrays
    operands: Arrays
    flops: float | None
    bytes: float | None
    units: float | None
    dtype: object
    accumulate: object


class CompareOptions(RunOptions, total=False):
    setup: PerCase[Call]
    check: PerCase[Check]
    outputs: Arrays
    operands: Arrays
    flops: PerCase[float]
    bytes: PerCase[float]
    units: PerCase[float]
    dtype: object
    accumulate: object


def measure(work: Work | Case, **keywords: "Unpack[MeasureOptions]") -> Result:
    """Measures the time, cycles, clock and energy of one call.

    On a GPU this runs sustained for about 20 s. For a quick figure, give `budget=0.3`.
    `Case` explains `work`, and the options from `name` to `accumulate`.

    Args:
        device: "cuda:N", a GPU's UUID, or "host" to time CPU code. By default the current GPU.
        stream: A PyTorch or CuPy stream, or a stream's address. By default the current one.
        regime: "interleaved" (short windows), "sustained" (until the clock settles) or "both".
        budget: The time to spend, in seconds or as "300ms". By default, until it is precise.
        calls: In place of a budget, the exact number of timed calls, interleaved and gated.
        margin: Smaller differences count as the same: a fraction, or as "0.5%".
        cache: "cold" by default, but "warm" for callables on the host.
        launch: By default calls are replayed from a CUDA graph where they can be captured, so
            their Python code runs only a few times. With "gated" it runs for every call.
        seed: Seeds the run order, and the operands of workload strings.
        expect_clock_hz: Checks each window against a clock that an administrator has locked.
        peak: A file from `perclock peak --json`. Efficiency is then against its measured peaks.

    Raises:
        InputError: The request was wrong.
        DeviceError: There is no usable GPU, or it failed.
        BaseException: Whatever the callable raised, or KeyboardInterrupt. If measuring had begun,
            the exception's `perclock_result` holds what was measured.
    """
    options, details = read_options("measure", keywords, MeasureOptions)
    if isinstance(work, Mapping):
        raise TypeError("measure takes one callable; compare takes a mapping of them")
    return Result(run("measure", [_case(work, details)], options))


def compare(
    cases: Mapping[str, Work | Case] | Sequence[Work | Case],
    **keywords: "Unpack[CompareOptions]",
) -> Result:
    """Says which of 2 to 64 cases is faster, and why. The first is the baseline.

    On a GPU this runs both regimes, for about 12 s a case. For a quick answer, give
    `regime="interleaved"`.

    The options are those of `measure`. Each from `setup` to `accumulate` is either one value for
    every callable, or a mapping from the names of cases to their own:

        compare({"old": f, "new": g}, flops=2 * m * n * k, operands={"old": [a, b], "new": [a, c]})
    """
    options, details = read_options("compare", keywords, CompareOptions)
    return Result(run("compare", cases_of(cases, details), options))


def cases_of(
    cases: Mapping[str, Work | Case] | Sequence[Work | Case], details: Mapping[str, object]
) -> list[Case]:
    """Each with its share of the options that describe cases."""
    if isinstance(cases, Mapping):
        named = [_case(work, {"name": str(name)}) for name, work in cases.items()]
    elif isinstance(cases, Sequence) and not isinstance(cases, str):
        named = [_case(work, {}) for work in cases]
    else:
        raise wrong_type("cases", 'a mapping such as {"old": f, "new": g}, or a list', cases)
    _check_reach(details, named)
    return [_case(case, _share(details, case)) for case in named]


def _case(work: Work | Case, details: Mapping[str, Any]) -> Case:
    given = {key: value for key, value in details.items() if value is not None}
    return replace(work, **given) if isinstance(work, Case) else Case(work, **given)


def _check_reach(details: Mapping[str, object], cases: list[Case]) -> None:
    """An option that reaches no case is a mistake."""
    names = [case.name for case in cases if case.name is not None]
    for option, value in details.items():
        if value is not None and cases and all(isinstance(case.work, str) for case in cases):
            raise InputError(f"{option}: it is for callables; workload strings describe themselves")
        for name in value if isinstance(value, Mapping) else ():
            if str(name) not in names:
                known = ", ".join(names) or "none, so give the cases as a mapping too"
                raise InputError(
                    f'{option}: a mapping here is by case, and no case is named "{name}"; '
                    f"the names are {known}"
                )


def _share(details: Mapping[str, object], case: Case) -> dict[str, object]:
    """One case's share of compare's options. The case's own value overrides a common one."""
    share = {}
    for option, value in details.items():
        if isinstance(value, Mapping):
            share[option] = {str(name): own for name, own in value.items()}.get(case.name or "")
        elif not isinstance(case.work, str) and getattr(case, option) is None:
            share[option] = value
    return share
