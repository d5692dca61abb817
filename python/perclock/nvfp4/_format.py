"""NVFP4 tensors, and how they are made."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from perclock import _native
from perclock._errors import InputError
from perclock._layers.arrays import Home, require
from perclock._layers.fp4_tensor import Fp4Tensor, ImageShape, home_of_input, input_rows

_BLOCK = 16


@dataclass(frozen=True, eq=False, repr=False)
class Quantized(Fp4Tensor):
    """An NVFP4 tensor of shape (..., K). A value is code × (scale × global scale).

    Attributes:
        codes: uint8, (..., K/2). Two E2M1 codes a byte, the even column in the low half.
        scales: uint8 holding E4M3. (..., K/16) in the layout "rows"; flat and padded in "128x4".
        global_scale: A multiplier: a number, or a float32 array of one, or of one for each row.
        scale_layout: "rows", or "128x4" as cuBLASLt and CUTLASS read it.
        pre_quant_scale: None, or float32 of shape (K,) that multiplies each column, as in AWQ.
    """

    __module__ = "perclock.nvfp4"  # which pickles name
    _FORMAT = "nvfp4"

    codes: Any
    scales: Any
    global_scale: Any
    scale_layout: Literal["rows", "128x4"] = "rows"
    pre_quant_scale: Any = None

    def __repr__(self) -> str:
        return f"<NVFP4 {self.shape}, scale_layout={self.scale_layout!r}, in {self._check()}>"

    def _check(self) -> Home:
        home = super()._check()
        require("scales", self.scales, home, "uint8", "float8_e4m3fn")
        expected = _scales_shape(self.shape, self.scale_layout)
        found = tuple(self.scales.shape)
        if found != expected and (len(expected) > 1 or math.prod(found) != expected[0]):
            hint = '; for tiled ones, pass scale_layout="128x4"' if len(found) == 1 else ""
            raise InputError(f"scales: {self.shape} values need {expected}, not {found}{hint}")
        _check_global_scale(self.global_scale, home, math.prod(self.shape[:-1]))
        if self.pre_quant_scale is not None:
            require("pre_quant_scale", self.pre_quant_scale, home, "float32")
            if (found := tuple(self.pre_quant_scale.shape)) != self.shape[-1:]:
                raise InputError(f"pre_quant_scale: expected {self.shape[-1:]}, not {found}")
        return home

    @classmethod
    def _empty(cls, shape: ImageShape, home: Home) -> "Quantized":
        rows, columns, _ = shape
        return cls(
            home.empty((rows, columns // 2), "uint8"),
            home.empty((rows, columns // _BLOCK), "uint8"),
            home.empty((rows,) if _native.nvfp4_has_row_scales(shape) else (), "float32"),
        )

    def _dense(self, home: Home) -> "Quantized":
        """Its global scale becomes an array too."""
        scale = self.global_scale
        return Quantized(
            home.contiguous(self.codes),
            home.contiguous(self.scales),
            home.scalar(float(scale)) if isinstance(scale, Real) else home.contiguous(scale),
            self.scale_layout,
            self.pre_quant_scale,
        )

    def _view(self, home: Home) -> tuple[int, int, str, int, int, int, bool]:
        codes, scales, scale = map(home.address, (self.codes, self.scales, self.global_scale))
        rows, per_row = math.prod(self.shape[:-1]), math.prod(self.global_scale.shape) > 1
        return rows, self.shape[-1], self.scale_layout, codes, scales, scale, per_row

    def _values(self) -> Any:
        return dequantize(self)


def quantize(
    x: Any,
    global_scale: Any = None,
    scale_layout: Literal["rows", "128x4"] = "rows",
    *,
    search: bool = False,
) -> Quantized:
    """Quantizes along the last axis, whose length is a multiple of 16, to ModelOpt's bytes.

    Args:
        x: bfloat16, float16 or float32. Rows may be strided.
        global_scale: A multiplier: a number, or a float32 array of one beside `x`. By default it is
            the largest finite size in `x` over 2688. Given, it makes this one launch on a GPU.
        scale_layout: "rows", or "128x4" for cuBLASLt and CUTLASS.
        search: Takes for each block the scale with the least squared error, and not ModelOpt's.
    """
    home = home_of_input(x)
    scales_shape = _scales_shape(tuple(x.shape), scale_layout)
    if global_scale is not None:
        _check_global_scale(global_scale, home, 1)
    with home.current():
        out = Quantized(
            home.empty((*x.shape[:-1], x.shape[-1] // 2), "uint8"),
            home.empty(scales_shape, "uint8"),
            home.empty((), "float32"),
            scale_layout,
        )
        rows, dtype = input_rows(x, home)
        is_number = isinstance(global_scale, Real)
        _native.nvfp4_quantize(
            home.address(rows),
            dtype,
            int(home.strides(rows)[0]),
            out._view(home),
            float(global_scale) if is_number else None,
            None if is_number or global_scale is None else home.address(global_scale),
            bool(search),
            home.stream(),
        )
    return out


def dequantize(q: Quantized) -> Any:
    """Its values, as float32, with any `pre_quant_scale` applied."""
    Quantized._require(q)
    home = q._check()
    with home.current():
        kept = q._dense(home)
        values = home.empty(q.shape, "float32")
        _native.nvfp4_dequantize(kept._view(home), home.address(values), home.stream())
        if q.pre_quant_scale is not None:
            values *= q.pre_quant_scale
    return values


def _scales_shape(shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    if layout not in ("rows", "128x4"):
        raise InputError(f'scale_layout={layout!r}: expected "rows" or "128x4"')
    count = _native.nvfp4_scale_bytes(math.prod(shape[:-1]), shape[-1], layout)
    return (*shape[:-1], shape[-1] // _BLOCK) if layout == "rows" else (count,)


def _check_global_scale(scale: Any, home: Home, rows: int) -> None:
    if isinstance(scale, Real):
        if not 2.0**-150 < float(scale) < 2.0**128:
            raise InputError(f"global_scale={scale}: it must be a positive, finite FP32 number")
        return
    if isinstance(scale, str):
        raise InputError(f"global_scale={scale!r}: expected a number, or None to compute it")
    require("global_scale", scale, home, "float32")
    if math.prod(scale.shape) not in (1, rows):
        wanted = "one" if rows == 1 else f"one, or one for each of {rows} rows"
        raise InputError(f"global_scale: expected {wanted}, and it has {math.prod(scale.shape)}")
