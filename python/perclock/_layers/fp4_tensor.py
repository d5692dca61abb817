"""What `nvfp4.Quantized` and `mxfp4.Quantized` share."""

import math
from typing import Any, ClassVar

from perclock._errors import InputError
from perclock._layers.arrays import Home, dtype_of, home_of, require

FP4_BLOCKS = {"nvfp4": 16, "mxfp4": 32}
INPUT_TYPES = {"bfloat16": "bf16", "float16": "f16", "float32": "f32"}

ImageShape = tuple[int, int, int]  # N, K and the length of the packed weights


class Fp4Tensor:
    _FORMAT: ClassVar[str]
    codes: Any
    scales: Any

    def __post_init__(self) -> None:
        self._check()

    @property
    def shape(self) -> tuple[int, ...]:
        """In elements."""
        return (*self.codes.shape[:-1], 2 * self.codes.shape[-1])

    @classmethod
    def _require(cls, q: object) -> None:
        if not isinstance(q, cls):
            found = f"one of {q._FORMAT}" if isinstance(q, Fp4Tensor) else f"a {type(q).__name__}"
            raise InputError(f"expected a Quantized of {cls._FORMAT}, and this is {found}")

    def _check(self) -> Home:
        home = home_of(self.codes, "codes")
        require("codes", self.codes, home, "uint8", "float4_e2m1fn_x2")
        if not self.codes.shape:
            raise InputError("codes: expected at least one axis")
        return home

    # What each format supplies.

    @classmethod
    def _empty(cls, shape: ImageShape, home: Home) -> Any:
        """To unpack such weights into."""
        raise NotImplementedError

    def _dense(self, home: Home) -> Any:
        """With contiguous arrays."""
        raise NotImplementedError

    def _view(self, home: Home) -> Any:
        """Of a dense one, which must outlive the view."""
        raise NotImplementedError

    def _values(self) -> Any:
        raise NotImplementedError


def home_of_input(x: Any) -> Home:
    """Of a tensor to quantize."""
    if isinstance(x, Fp4Tensor):
        raise InputError(f"x: it is {x._FORMAT} already; dequantize it first")
    home = home_of(x, "x")
    require("x", x, home, *INPUT_TYPES)
    if not x.shape:
        raise InputError("x: expected at least one axis")
    return home


def input_rows(x: Any, home: Home) -> tuple[Any, str]:
    """As a matrix with contiguous rows, and the name of its type."""
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    if home.strides(rows)[1] != 1 or home.strides(rows)[0] % 1:
        rows = home.contiguous(rows)
    return rows, INPUT_TYPES[dtype_of(x)]


def check_load_options(quantize: object, scale_layout: object, nibble_order: object) -> None:
    if not isinstance(quantize, bool | None):
        raise InputError(f"quantize={quantize!r}: expected True, False or None")
    for what, value in ("scale_layout", scale_layout), ("nibble_order", nibble_order):
        if not isinstance(value, str | None):
            raise InputError(f"{what}={value!r}: expected a string or None")
