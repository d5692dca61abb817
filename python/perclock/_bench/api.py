"""measure and compare."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from perclock import _native
from perclock._bench.case import Arrays, Call, Case, Check, Work
from perclock._bench.grid import Grid, count_points, labelled_grid, points_of
from perclock._bench.inputs import Inputs
from perclock._bench.options import RunOptions, read_options, wrong_type
from perclock._bench.run import run
from perclock._errors import InputError, describe
from perclock._result import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

_T = TypeVar("_T")
PerCase: TypeAlias = _T | Mapping[str, _T | None] | None
Amount: TypeAlias = float | Callable[..., float]


class MeasureOptions(RunOptions, total=False):
    inputs: Any
    name: str | None
    setup: Call | None
    check: Check | None
    outputs: Arrays
    operands: Arrays
    flops: Amount | None
    bytes: Amount | None
    units: Amount | None
    dtype: object
    accumulate: object


class CompareOptions(RunOptions, total=False):
    inputs: Any
    tolerance: float | None
    setup: PerCase[Call]
    check: PerCase[Check]
    outputs: Arrays
    operands: Arrays
    flops: PerCase[Amount]
    bytes: PerCase[Amount]
    units: PerCase[Amount]
    dtype: object
    accumulate: object


def measure(
    work: Work | Case, *, over: Grid | None = None, **keywords: "Unpack[MeasureOptions]"
) -> Result:
    """Measures the time, cycles, clock and energy of one call.

    On a GPU this runs sustained, for a second, or for up to 10 s at the power limit.
    `Case` explains `work`, and the options from `name` to `accumulate`.

    Args:
        inputs: The callable's arguments: a tuple, a mapping of keywords, or a function that returns
            one. Calls get clones of the arrays, in rotation, so the cache is cold and yours are
            never written. The clones also give `operands` and `bytes`.
        over: Sizes, such as {"m": [16, 4096]}. There is a run for each combination. `inputs`,
            `flops`, `bytes` and `units` may then be functions of those keys.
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
    given = details.pop("inputs", None)
    return _run_over("measure", [_case(work, details)], over, options, given, None)


def compare(
    cases: Mapping[str, Work | Case] | Sequence[Work | Case],
    *,
    over: Grid | None = None,
    **keywords: "Unpack[CompareOptions]",
) -> Result:
    """Says which of 2 to 64 cases is faster, and why. The first is the baseline.

        compare({"eager": f, "mine": g}, inputs=lambda m: (x[:m], w), over={"m": [16, 4096]})

    On a GPU this runs both regimes, for a second a case, or 12 s at the power limit.

    With `inputs`, every case must return what the first does, or it is invalid. `tolerance` is the
    largest error, as a fraction of the values' scale; by default it follows their type.
    `check=lambda result, expected: ...` replaces that test, and `check=False` drops it.

    The options are those of `measure`. Each from `setup` to `accumulate` is either one value for
    every callable, or a mapping from the names of cases to their own:

        compare({"old": f, "new": g}, flops=2 * m * n * k, operands={"old": [a, b], "new": [a, c]})
    """
    options, details = read_options("compare", keywords, CompareOptions)
    given, tolerance = details.pop("inputs", None), details.pop("tolerance", None)
    return _run_over("compare", cases_of(cases, details), over, options, given, tolerance)


def inputs_of(given: object, tolerance: object, **rules: Any) -> Inputs | None:
    if given is None and tolerance is not None:
        raise InputError("tolerance: it is for the check of results that inputs= brings")
    return None if given is None else Inputs(given, tolerance, **rules)


def _run_over(
    job: str,
    cases: list[Case],
    over: Grid | None,
    options: dict[str, Any],
    given: object,
    tolerance: object,
) -> Result:
    def run_at(values: dict[str, Any]) -> _native.Outcome:
        sized = [_with_amounts(case, values) for case in cases]
        inputs = given(**values) if callable(given) and values else given
        return run(job, sized, options, inputs_of(inputs, tolerance, compares=len(cases) > 1))

    if over is None:
        return Result(run_at({}))
    if not callable(given):
        raise InputError(
            "over: it needs inputs= as a function of its keys, such as lambda m: (x[:m],)"
        )
    grid = labelled_grid(over)
    if reserved := {"workload", "regime", "against"} & set(grid):
        raise InputError(
            f'over: the key "{min(reserved)}" is perclock\'s own; give yours another name'
        )
    count = count_points(grid)
    if "budget" in options:
        options = {
            **options,
            "budget": max(options["budget"] / count, min(options["budget"], 1e-3)),
        }
    sizes = _native.Outcome.over_sizes()
    for terms, values in points_of(grid):
        try:
            sizes.add_size(terms, run_at(values))
        except BaseException as error:
            if so_far := getattr(error, "perclock_result", None):
                sizes.add_size(terms, so_far._outcome)
            else:
                sizes.mark_stopped(describe(error))
            with suppress(AttributeError):
                error.perclock_result = Result(sizes)  # type: ignore[attr-defined]
            raise
    return Result(sizes)


def _with_amounts(case: Case, values: dict[str, Any]) -> Case:
    amounts = {name: getattr(case, name) for name in ("flops", "bytes", "units")}
    return replace(case, **{k: f(**values) for k, f in amounts.items() if callable(f) and values})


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
