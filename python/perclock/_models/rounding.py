"""Rounds a model's weights to FP4, and measures the error."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from perclock import _native, mxfp4, nvfp4
from perclock._errors import InputError

_ERROR_CHUNK = 1 << 24


def largest_magnitude(name: str, weight: Tensor) -> float:
    if weight.is_meta:
        return 0
    least, most = map(float, weight.aminmax())
    if not math.isfinite(least) or not math.isfinite(most):
        raise InputError(f"{name}: it holds NaN or infinity; skip= leaves it as it is")
    return max(most, -least)


class Rounding:
    """Of the matrices of one layer."""

    def __init__(self, format: str) -> None:
        self._format = format
        self._squares: list[tuple[float, float]] = []  # of errors, and of values

    def quantize(self, weight: Tensor, largest: float) -> Any:
        """`largest` is the magnitude of all the weights that share its global scale."""
        weight = weight.float() if weight.dtype == torch.float64 else weight
        q: Any = (
            nvfp4.quantize(weight, _native.shared_global_scale(largest), search=True)
            if self._format == "nvfp4"
            else mxfp4.quantize(weight, search=True)
        )
        step = max(_ERROR_CHUNK // weight.shape[1], 1)
        for rows in (slice(first, first + step) for first in range(0, len(weight), step)):
            values = weight[rows].float()
            errors = replace(q, codes=q.codes[rows], scales=q.scales[rows])._values().sub_(values)
            unit = max(largest_magnitude("", values), torch.finfo(torch.float32).tiny)
            sums = (float((each / unit).square_().sum()) for each in (errors, values))  # in float32
            self._squares.append((next(sums) * unit**2, next(sums) * unit**2))
        return q

    @property
    def error(self) -> float | None:
        """The norm of the error over that of the weights. None if nothing was rounded."""
        if not self._squares:
            return None
        of_errors, of_values = map(sum, zip(*self._squares, strict=True))
        return math.sqrt(of_errors / of_values) if of_values else 0.0
