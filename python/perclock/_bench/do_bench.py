"""Triton's do_bench, on perclock's engine."""

import statistics
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, overload

from perclock._bench.case import Call, Case
from perclock._bench.options import number
from perclock._bench.run import run
from perclock._errors import FindingWarning, InputError
from perclock._result import Result

_SUMMARIES: dict[str, Callable[[list[float]], float | list[float]]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


@overload
def do_bench(
    fn: Call,
    warmup: float = ...,
    rep: float = ...,
    grad_to_none: Iterable[Any] | None = ...,
    quantiles: None = ...,
    return_mode: Literal["min", "max", "mean", "median"] = ...,
) -> float: ...


@overload
def do_bench(
    fn: Call,
    warmup: float = ...,
    rep: float = ...,
    grad_to_none: Iterable[Any] | None = ...,
    quantiles: Sequence[float] | None = ...,
    return_mode: str = ...,
) -> Any: ...


def do_bench(
    fn: Call,
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The time of one call in milliseconds, with the signature of `triton.testing.do_bench`.

    This is a burst figure: the speed of a rested GPU with a cold cache, which a hot kernel cannot
    hold for long. Every call of do_bench samples from rest in the same way, so calling it twice in
    a row is fair. For a sustained figure use `measure`, and to rank close rivals use `compare`.

    Each finding, such as work on another stream, is issued as a `FindingWarning`.

    Args:
        fn: Launches on the current stream.
        warmup: Milliseconds of warm-up, rests included. It is skipped at the GPU's top clock.
        rep: Milliseconds of sampling, rests included. At the top clock a sixth of it is used.
        grad_to_none: Tensors whose `grad` is set to None before each call.
        quantiles: Fractions from 0 to 1. They are returned as a list, or one alone as a number.
        return_mode: Without quantiles: "min", "max", "mean", "median", or "all" for every sample.
    """
    if return_mode not in _SUMMARIES:
        raise InputError(f"return_mode={return_mode!r}: expected one of {', '.join(_SUMMARIES)}")
    if quantiles is not None and not all(0 <= each <= 1 for each in quantiles):
        raise InputError(f"quantiles={quantiles!r}: expected fractions from 0 to 1")
    if isinstance(fn, list | tuple):
        raise TypeError("do_bench takes one callable; measure takes a list of them")
    burst_s = _seconds("warmup", warmup), _seconds("rep", rep)
    case = Case(fn, setup=gradient_clearer(grad_to_none))
    outcome = run("measure", [case], {"regime": "interleaved", "burst_s": burst_s})
    for finding in Result(outcome).findings:
        if finding.code != "telemetry_disagrees":  # it is about a figure that is not returned
            warnings.warn(str(finding), FindingWarning, stacklevel=2)
    return summarise([1e3 * each for each in outcome.call_times_s()], quantiles, return_mode)


def gradient_clearer(grad_to_none: Iterable[Any] | None) -> Call | None:
    tensors = [] if grad_to_none is None else list(grad_to_none)

    def clear_gradients() -> None:
        for tensor in tensors:
            tensor.grad = None

    return clear_gradients if tensors else None


def summarise(
    times: list[float], quantiles: Sequence[float] | None, return_mode: str
) -> float | list[float]:
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    values = [_quantile(sorted(times), each) for each in quantiles]
    return values[0] if len(values) == 1 else values


def _quantile(ordered: list[float], fraction: float) -> float:
    below, rest = divmod(fraction * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + (high - low) * float(rest)


def _seconds(option: str, milliseconds: float) -> float:
    if not 0 <= number(option, milliseconds) <= 120_000:
        raise InputError(f"{option}={milliseconds}: expected from 0 to 120,000 ms")
    return float(milliseconds) / 1e3
