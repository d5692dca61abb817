"""MXFP4 tensors, and how they are made."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from perclock import _native
from perclock._errors import InputError
from perclock._layers.arrays import Home, require
from perclock._layers.fp4_tensor import (
    Fp4Tensor,
    ImageShape,
    check_load_options,
    home_of_input,
    input_rows,
)

_BLOCK = 32


@dataclass(frozen=True, eq=False, repr=False)
class Quantized(Fp4Tensor):
    """An MXFP4 tensor of shape (..., K). A value is code × 2^(scale − 127), or NaN under 255.

    Attributes:
        codes: uint8, (..., K/2). Two E2M1 codes a byte, the even column in the low half.
        scales: uint8 holding E8M0, (..., K/32).
    """

    __module__ = "perclock.mxfp4"  # which pickles name
    _FORMAT = "mxfp4"

    codes: Any
    scales: Any

    def __repr__(self) -> str:
        return f"<MXFP4 {self.shape}, in {self._check()}>"

    def _check(self) -> Home:
        home = super()._check()
        require("scales", self.scales, home, "uint8", "float8_e8m0fnu")
        found = tuple(self.scales.shape)
        if self.shape[-1] == _BLOCK and found == self.shape[:-1]:
            raise InputError("codes: they are in blocks, as gpt-oss's; join their last two axes")
        if found != (expected := _scales_shape(self.shape)):
            raise InputError(f"scales: {self.shape} values need {expected}, not {found}")
        return home

    @classmethod
    def _empty(cls, shape: ImageShape, home: Home) -> "Quantized":
        return _empty_of(shape[:2], home)

    def _dense(self, home: Home) -> "Quantized":
        return Quantized(home.contiguous(self.codes), home.contiguous(self.scales))

    def _view(self, home: Home) -> tuple[int, int, int, int]:
        *leading, columns = self.shape
        return math.prod(leading), columns, home.address(self.codes), home.address(self.scales)

    def _values(self) -> Any:
        return dequantize(self)


def _scales_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    _native.mxfp4_scale_bytes(math.prod(shape[:-1]), shape[-1])  # it refuses a wrong shape
    return (*shape[:-1], shape[-1] // _BLOCK)


def _empty_of(shape: tuple[int, ...], home: Home) -> Quantized:
    scales = home.empty(_scales_shape(shape), "uint8")
    return Quantized(home.empty((*shape[:-1], shape[-1] // 2), "uint8"), scales)


def quantize(x: Any, *, search: bool = False) -> Quantized:
    """Quantizes along the last axis, whose length is a multiple of 32.

    Args:
        x: bfloat16, float16 or float32. Rows may be strided.
        search: Also tries half of each block's scale, and keeps it if that errs less. Otherwise the
            scale is the least that clips nothing, as in ModelOpt.
    """
    home = home_of_input(x)
    with home.current():
        out = _empty_of(tuple(x.shape), home)
        rows, dtype = input_rows(x, home)
        values = home.address(rows), dtype, len(rows), int(home.strides(rows)[0]), 1
        _native.mxfp4_quantize(values, out._view(home), bool(search), home.stream())
    return out


def dequantize(q: Quantized) -> Any:
    """Its values, as float32."""
    Quantized._require(q)
    home = q._check()
    with home.current():
        kept, values = q._dense(home), home.empty(q.shape, "float32")
        _native.mxfp4_dequantize(kept._view(home), home.address(values), home.stream())
    return values


def load(
    path: str | PathLike[str],
    name: str,
    *,
    quantize: bool | None = None,
    scale_layout: Literal["rows", "128x4"] | None = None,
    nibble_order: Literal["low_first", "high_first"] | None = None,
) -> Quantized:
    """One weight of a checkpoint, as NumPy arrays with K last. MXFP4 keeps its bytes.

    The arguments are those of `nvfp4.load`. By default, another weight is rounded only if the
    checkpoint has no FP4.
    """
    import numpy

    check_load_options(quantize, scale_layout, nibble_order)
    shape, codes, scales = _native.mxfp4_load(
        Path(path).expanduser(), name, quantize, scale_layout, nibble_order
    )
    return Quantized(
        numpy.frombuffer(codes, "uint8").reshape(*shape[:-1], shape[-1] // 2),
        numpy.frombuffer(scales, "uint8").reshape(*shape[:-1], shape[-1] // _BLOCK),
    )
