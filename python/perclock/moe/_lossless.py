"""One matrix of a lossless expert."""

from typing import Any, NamedTuple

from perclock._layers.arrays import Home, dtype_of, home_of
from perclock._layers.fp8_scales import full_scales

# By the format of a layer: the type of its weights.
LOSSLESS_TYPES = {"lossless": "bfloat16", "fp8": "float8_e4m3fn", "fp8_block": "float8_e4m3fn"}


class LosslessMatrix(NamedTuple):
    """BF16 weights; or FP8 ones, with a scale for all, for each row, or for each block."""

    weights: Any
    scales: Any = None
    by_blocks: bool = False

    def dense_in(self, home: Home, by_blocks: bool) -> "LosslessMatrix":
        """Contiguous there, with the weights as bytes, and a scale for each block or each row."""
        source = home_of(self.weights, "weights")
        with source.current():
            data = source.view(source.contiguous(self.weights), "uint8")
            scales = self.scales
            if scales is not None:
                scales = full_scales(scales, source, self.weights.shape, by_blocks)
        return LosslessMatrix(
            home.take(data), None if scales is None else home.take(scales), by_blocks
        )

    def above(self, other: "LosslessMatrix") -> "LosslessMatrix":
        """One matrix of both, which have one shape and type."""
        home, by_blocks = home_of(self.weights, "weights"), self.by_blocks or other.by_blocks
        with home.current():
            upper, lower = (each.dense_in(home, by_blocks) for each in (self, other))
            data = _stacked(home, upper.weights, lower.weights)
            scales = None if self.scales is None else _stacked(home, upper.scales, lower.scales)
        return LosslessMatrix(data.view(self.weights.dtype), scales, by_blocks)


def _stacked(home: Home, upper: Any, lower: Any) -> Any:
    both = home.empty((2 * len(upper), *upper.shape[1:]), dtype_of(upper))
    both[: len(upper)], both[len(upper) :] = upper, lower
    return both
