"""Whether two results are the same but for rounding. docs/method.md gives the rule."""

import math
import numbers
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, TypeAlias

from perclock._bench.clones import home_of, is_array

Leaves: TypeAlias = list[tuple[str, Any]]

# Eight steps of the 16-bit types, and a little over one of the 8-bit ones. The wide types allow for
# the order of long sums, but float32 not for TF32.
_TOLERANCES = {
    "float64": 1e-9,
    "complex128": 1e-9,
    "float32": 5e-4,
    "complex64": 5e-4,
    "float16": 2**-7,
    "bfloat16": 2**-4,
    "float8_e4m3fn": 0.15,
    "float8_e5m2": 0.3,
}

# Rounding errors are mostly far under the largest, and have no sign. From this many elements on,
# their root mean square and their bias must be that much smaller.
_MANY = 256
_RMS_SHARE = 1 / 4
_BIAS_SHARE = 1 / 8

_SHORTEST_ROW = 32
_CHUNK = 1 << 24


def type_of(value: Any) -> str:
    if not hasattr(value, "dtype"):
        return "float64" if isinstance(value, float | complex) else type(value).__name__
    return str(value.dtype).removeprefix("torch.")


def is_floating(value: Any) -> bool:
    return type_of(value) in _TOLERANCES


def default_tolerance(expected: Any, inputs: Iterable[Any]) -> float:
    """That of the coarsest type on the way. Values of 8 bits are exact, and multiply exactly."""
    if not is_floating(expected):
        return 0
    wide = (each for each in inputs if is_floating(each) and each.dtype.itemsize > 1)
    return max(_TOLERANCES[type_of(each)] for each in (expected, *wide))


def leaves_of(name: str, value: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """The arrays, numbers and strings in it, each with the way to it."""
    if is_array(value) or isinstance(value, numbers.Number | str | bytes):
        yield name, value
        return
    parts: Any = ()
    if isinstance(value, Mapping):
        parts = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, list | tuple):
        parts = enumerate(value)
    elif is_dataclass(value) and not isinstance(value, type):
        parts = ((field.name, getattr(value, field.name, None)) for field in fields(value))
    for key, part in parts if depth > 0 else ():
        yield from leaves_of(f"{name}[{key!r}]", part, depth - 1)


@dataclass(frozen=True)
class Agreement:
    """`error` is the largest, relative to the values' scale, if finite. `fault` is a clause."""

    error: float | None = None
    tolerance: float = 0
    fault: str | None = None


def compare(name: str, ours: Any, expected: Any, tolerance: float, *, strict: bool) -> Agreement:
    """With `strict`, errors that are within the tolerance must also look like rounding."""
    shape, expected_shape = (tuple(getattr(each, "shape", ())) for each in (ours, expected))
    if shape != expected_shape:
        return Agreement(fault=f"{name} has the shape {shape}, not {expected_shape}")
    if not is_array(ours) and not is_array(expected):
        return _compare_numbers(name, ours, expected, tolerance)
    if isinstance(ours, str | bytes) or isinstance(expected, str | bytes):
        return Agreement(fault=f"{name} is of the type {type_of(ours)}, not {type_of(expected)}")

    count = math.prod(shape)
    width = shape[-1] if len(shape) > 1 and shape[-1] >= _SHORTEST_ROW else 1
    a, b = (each.reshape(-1, width) for each in _in_one_framework(ours, expected))
    worst, worst_at, squares, bias = 0.0, 0, 0.0, 0.0
    rows = max(_CHUNK // width, 1)
    for first in range(0, count // width, rows):
        errors, own_bias = _errors(a[first : first + rows], b[first : first + rows], tolerance)
        if (own_worst := float(errors.max())) > worst:
            worst, worst_at = own_worst, first * width + int(errors.argmax())
        if worst <= tolerance:
            squares += float((errors * errors).sum())
            bias += own_bias * math.prod(errors.shape)

    fault = None
    if worst > tolerance:
        got, wanted = (_element(each, worst_at) for each in (a, b))
        fault = f"{name} has {got:.6g}{_place(worst_at, shape)}, where {wanted:.6g} is expected"
        if tolerance and math.isfinite(worst):
            fault += f" (an error of {_percent(worst)}, with a tolerance of {_percent(tolerance)})"
    elif strict and count >= _MANY and abs(bias / count) > _BIAS_SHARE * tolerance:
        size = "large" if bias > 0 else "small"
        fault = f"{name} is {100 * abs(bias / count):.2g}% too {size} on average, unlike rounding"
    elif strict and count >= _MANY and (rms := (squares / count) ** 0.5) > _RMS_SHARE * tolerance:
        fault = f"{name} has a typical error of {100 * rms:.2g}%, which is too much for rounding"
    return Agreement(worst if math.isfinite(worst) else None, tolerance, fault)


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.2g}%" if fraction < 0.99 else f"{100 * fraction:,.0f}%"


def _compare_numbers(name: str, ours: Any, expected: Any, tolerance: float) -> Agreement:
    if ours == expected or (ours != ours and expected != expected):
        return Agreement(0, tolerance)
    if isinstance(ours, numbers.Complex) and isinstance(expected, numbers.Complex) and expected:
        error = abs(complex(ours) / complex(expected) - 1)
        if error <= tolerance:
            return Agreement(error, tolerance)
    return Agreement(None, tolerance, f"{name} is {ours!r:.60}, where {expected!r:.60} is expected")


def _in_one_framework(ours: Any, expected: Any) -> tuple[Any, Any]:
    if home_of(ours) == home_of(expected) == "torch":
        a, b = (each.detach().to_dense() for each in (ours, expected))
        return a.to(b.device), b
    return _as_numpy(ours), _as_numpy(expected)


def _as_numpy(value: Any) -> Any:
    import numpy as np

    if home_of(value) == "torch":
        value = value.detach().to_dense().cpu()
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
    return value.get() if home_of(value) == "cupy" else np.asarray(value)


def _widened(array: Any, other: Any) -> Any:
    types = {type_of(array), type_of(other)}
    wide = "float64" if types - set(_TOLERANCES) or "float64" in types else "float32"
    if any(each.startswith("complex") for each in types):
        wide = "complex128"
    if home_of(array) == "torch":
        return array.to(getattr(sys.modules["torch"], wide))
    return array.astype(wide)


def _errors(ours: Any, expected: Any, tolerance: float) -> tuple[Any, float]:
    """Each element's, and by what share all are too large."""
    xp = sys.modules[home_of(expected) or "numpy"]
    if not tolerance and not (is_floating(ours) or is_floating(expected)):
        return xp.where(ours == expected, 0.0, math.inf), 0
    a, b = _widened(ours, expected), _widened(expected, ours)
    finite = xp.isfinite(a) & xp.isfinite(b)
    unlike = ~(finite | (a == b) | (xp.isnan(a) & xp.isnan(b)))
    a, b = xp.where(finite, a, 0), xp.where(finite, b, 0)
    # A mask's fill, such as -1e9, is no part of the scale.
    masked = (abs(b) == abs(b).max()) & (a == b)
    if int(masked.sum()) > 1:
        a, b = xp.where(masked, 0, a), xp.where(masked, 0, b)
    unit = float(abs(b).max()) or 1.0  # so that no square overflows
    a, b = a / unit, b / unit
    squares = abs(b) ** 2
    scale = xp.maximum(squares, xp.maximum(squares.mean(1)[:, None], squares.mean(0)[None, :]))
    errors = abs(a - b) / (scale**0.5 + 1e-30)
    bias = float(((a - b) * b.conj()).real.sum()) / (float(squares.sum()) or 1.0)
    return xp.where(unlike, math.inf, errors), bias


def _element(matrix: Any, index: int) -> Any:
    return _widened(matrix.reshape(-1)[index : index + 1], matrix)[0].item()


def _place(index: int, shape: tuple[int, ...]) -> str:
    places = []
    for size in reversed(shape):
        index, place = divmod(index, size)
        places.append(place)
    return f" at {places[::-1]}" if places else ""


def is_mostly_nan(value: Any) -> bool:
    if not is_array(value) or not is_floating(value) or 0 in value.shape:
        return False
    values = _in_one_framework(value, value)[0]
    return int((values != values).sum()) > math.prod(value.shape) / 2
