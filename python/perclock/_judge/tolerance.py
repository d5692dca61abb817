"""How far a result may lie from the reference's. It follows the reference's own rounding error."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from perclock._bench.clones import home_of
from perclock._layers.arrays import dtype_of

EPSILONS = {
    "float64": 2**-52,
    "complex128": 2**-52,
    "float32": 2**-23,
    "complex64": 2**-23,
    "float16": 2**-10,
    "bfloat16": 2**-7,
    "float8_e4m3fn": 2**-3,
    "float8_e5m2": 2**-2,
}

# Typical errors: one that is seldom rounding, and one near the 1 that a true result of zero gives.
LARGE_ERROR, _ALL_NOISE = 0.05, 0.75
_CHUNK = 1 << 24


class Error(NamedTuple):
    """Relative to an element's size plus the typical one. Unequal integers have an error of 1."""

    typical: float  # the root mean square
    worst: float


class Tolerance(NamedTuple):
    scale: float  # the typical size of an element
    own: float | None  # the reference's typical error, if it is known
    allowed: Error

    def covers(self, error: Error) -> bool:
        return error.typical <= self.allowed.typical and error.worst <= self.allowed.worst


def module_of(array: Any) -> Any:
    return sys.modules[home_of(array) or "numpy"]


def cast(array: Any, dtype: str) -> Any:
    if home_of(array) == "torch":
        return array.to(getattr(sys.modules["torch"], dtype))
    return array.astype(dtype)


def widened(array: Any, bits: int) -> Any:
    """Floats, to at least that many bits."""
    epsilon = EPSILONS.get(dtype_of(array), 0)
    if epsilon <= EPSILONS[f"float{bits}"]:
        return array
    return cast(array, f"complex{2 * bits}" if "complex" in dtype_of(array) else f"float{bits}")


def element_errors(ours: Any, expected: Any, scale: float) -> Any:
    if dtype_of(expected) not in EPSILONS:
        return cast(ours != expected, "float32")
    a, b = widened(ours, 32), widened(expected, 32)
    is_equal = (a == b) | ((a != a) & (b != b))
    return module_of(b).where(is_equal, 0, abs(a - b) / (abs(b) + scale))


def _chunks(array: Any) -> Iterator[Any]:
    flat = array.reshape(-1)
    return (flat[first : first + _CHUNK] for first in range(0, len(flat), _CHUNK))


def error_of(ours: Any, expected: Any, scale: float) -> Error:
    squares = worst = 0.0
    for a, b in zip(_chunks(ours), _chunks(expected), strict=True):
        errors = element_errors(a, b, scale)
        if not (largest := float(errors.max())) < math.inf:
            return Error(math.inf, math.inf)
        squares, worst = squares + float((errors * errors).sum()), max(worst, largest)
    return Error(math.sqrt(squares / max(math.prod(expected.shape), 1)), worst)


def scale_of(array: Any) -> float:
    """The root mean square of its start, without a mask's fill, such as −10⁹."""
    if dtype_of(array) not in EPSILONS or 0 in array.shape:
        return 0
    flat = array.reshape(-1)
    sizes = abs(widened(flat[:: len(flat) // _CHUNK * 2 + 1], 64))
    sizes = sizes[sizes < math.inf]
    largest = float(sizes.max()) if len(sizes) else 0
    if largest == 0:
        return 0
    rest = sizes[sizes < largest]
    if len(rest) < len(sizes) - 1 and len(rest) and 0 < float(rest.max()) < largest / 100:
        sizes, largest = rest, float(rest.max())
    return largest * math.sqrt(float(((sizes / largest) ** 2).mean()))


def is_large(dtype: str, own: Sequence[Error]) -> bool:
    """Too large for rounding, as a rule."""
    most = LARGE_ERROR if dtype in EPSILONS else 0.25
    return any(each.typical >= most for each in own)


def typical_of(errors: Sequence[Error]) -> float:
    return math.sqrt(sum(each.typical**2 for each in errors) / max(len(errors), 1))


def tolerance_for(
    dtype: str, scale: float, own: Sequence[Error], is_measured: bool, given: float | None
) -> Tolerance:
    """`own` has the reference's errors against a wider run: all of them, if `is_measured`."""
    epsilon = EPSILONS.get(dtype, 0)
    is_measured = is_measured and bool(own)
    typical = typical_of(own)
    worst = max((each.worst for each in own), default=0)
    taken = typical if is_measured else max(typical, epsilon * (16 if epsilon < 1e-6 else 0.5))
    # Another order of a long sum can cost FP32 tens of times more, which is still far under TF32.
    # The 16-bit types sum in FP32 anyway, and FP16 is only eight times finer than BF16.
    allowed = max(4 * max(taken, epsilon / 4), min(32 * max(taken, epsilon), 2**-14))
    allowed = 32 * typical if typical > _ALL_NOISE else allowed
    allowed = allowed if given is None or not epsilon else given
    return Tolerance(
        scale, typical if is_measured else None, Error(allowed, 8 * max(worst, allowed))
    )
