"""The options of a run, in the types and units that the engine takes. It checks their ranges."""

import operator
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, Literal, TypedDict, get_type_hints

from perclock import _native
from perclock._errors import InputError


def wrong_type(option: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{option}: expected {expected}, not {type(value).__name__}")


def text(option: str, value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str):
        raise wrong_type(option, "a string", value)
    return value.encode(errors="replace").decode()


def number(option: str, value: Any) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise wrong_type(option, "a number", value)
    try:
        return float(value)
    except OverflowError:
        raise InputError(f"{option}: the number is too large") from None


def _integer(bits: int, option: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise wrong_type(option, "an integer", value)
    if not 0 <= value < 2**bits:
        raise InputError(f"{option}={value}: it is {'negative' if value < 0 else 'too large'}")
    return operator.index(value)


def quantity(parse: Callable[[str], float], option: str, value: object) -> float:
    if not isinstance(value, str):
        return number(option, value)
    try:
        return parse(value)
    except InputError as error:
        raise InputError(f"{option}={value!r}: {error}") from None


def _path(option: str, value: object) -> str | None:
    return text(option, os.fspath(value) if isinstance(value, os.PathLike) else value)


def _device(_: str, value: object) -> str:
    """Also takes an index, a torch.device or a cupy.cuda.Device."""
    index = getattr(value, "id", value)
    if isinstance(index, int):
        return f"cuda:{index}"
    return "host" if str(value) == "cpu" else str(value)


def _stream(option: str, value: Any) -> int:
    if hasattr(value, "__cuda_stream__"):
        return int(value.__cuda_stream__()[1])
    handle = getattr(value, "cuda_stream", getattr(value, "ptr", value))
    if isinstance(handle, str | float) or not hasattr(handle, "__int__"):
        raise wrong_type(option, "a PyTorch or CuPy stream, or a stream's address", value)
    return _integer(64, option, int(handle))


class RunOptions(TypedDict, total=False):
    """The keywords of every kind of run, each with its reader. `measure` explains them."""

    device: Annotated[object, _device]
    stream: Annotated[object, _stream]
    regime: Annotated[Literal["interleaved", "sustained", "both"] | None, text]
    budget: Annotated[float | str | None, partial(quantity, _native.parse_seconds)]
    calls: Annotated[int | None, partial(_integer, 63)]
    margin: Annotated[float | str, partial(quantity, _native.parse_percent)]
    cache: Annotated[Literal["cold", "warm"] | None, text]
    launch: Annotated[Literal["graph", "gated"] | None, text]
    seed: Annotated[int, partial(_integer, 64)]
    expect_clock_hz: Annotated[float | None, number]
    peak: Annotated[str | os.PathLike[str] | None, _path]


_READERS = {
    option: hint.__metadata__[0]
    for option, hint in get_type_hints(RunOptions, include_extras=True).items()
}


def read_options(
    function: str, given: Mapping[str, object], accepted: Any = RunOptions
) -> tuple[dict[str, Any], dict[str, object]]:
    """The run's options that have a value, and the other keywords of `accepted`, as they are."""
    for option in given:
        if option not in accepted.__annotations__:
            raise TypeError(f"{function}() got an unexpected keyword argument {option!r}")
    options = {
        option: _READERS[option](option, value)
        for option, value in given.items()
        if option in _READERS and value is not None
    }
    return options, {key: value for key, value in given.items() if key not in _READERS}
