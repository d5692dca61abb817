"""The multipliers of FP8 weights: one for all, one for each row, or one for each square block."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from perclock._errors import InputError
from perclock._layers.arrays import Home, require

SCALE_BLOCK = 128
PANEL_ROWS = 32  # for so many, a lossless image has a pair of block scales

# Their names in a state_dict. Both multiply.
ROW_SCALES, BLOCK_SCALES = "weight_scale", "weight_scale_inv"


def grid_of(shape: Sequence[int]) -> tuple[int, int]:
    """The shape of a matrix's block scales."""
    return -(-shape[0] // SCALE_BLOCK), -(-shape[1] // SCALE_BLOCK)


def are_block_scales(scales: Any, shape: Sequence[int]) -> bool:
    return tuple(getattr(scales, "shape", ())) == grid_of(shape) != (1, 1)


def check_scales(scales: Any, home: Home, shape: Sequence[int]) -> None:
    if isinstance(scales, Real):
        if not abs(float(scales)) <= 3.4e38:
            raise InputError(f"scales={scales}: it must be a finite FP32 number")
        return
    require("scales", scales, home, "float32", "bfloat16", "float16")
    found, rows, grid = tuple(scales.shape), shape[0], grid_of(shape)
    if math.prod(found) != 1 and found not in ((rows,), (rows, 1), grid):
        raise InputError(
            f"scales: expected one, or one for each of {rows} rows, or {grid} for blocks of "
            f"{SCALE_BLOCK}×{SCALE_BLOCK}, and not {found}"
        )


def full_scales(scales: Any, home: Home, shape: Sequence[int], by_blocks: bool) -> Any:
    """A new array of float32, with one for each block or for each row."""
    full = home.empty(grid_of(shape) if by_blocks else shape[:1], "float32")
    is_number = isinstance(scales, Real)
    full.reshape(-1)[:] = float(scales) if is_number else scales.reshape(-1)
    return full


def scaled(codes: Any, scales: Any, by_blocks: bool) -> Any:
    """Of PyTorch's tensors, in float32."""
    values = codes.float()
    if not by_blocks:
        return values.mul_(scales.reshape(-1, 1))
    rows, columns = values.shape
    by_column = scales.repeat_interleave(SCALE_BLOCK, 1)[:, :columns]
    return values.mul_(by_column.repeat_interleave(SCALE_BLOCK, 0)[:rows])
