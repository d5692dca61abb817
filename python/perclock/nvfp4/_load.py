"""Reads a checkpoint's weight as NVFP4."""

from os import PathLike
from pathlib import Path
from typing import Literal

from perclock import _native
from perclock._layers.fp4_tensor import check_load_options
from perclock.nvfp4._format import Quantized

_BLOCK = 16


def load(
    path: str | PathLike[str],
    name: str,
    *,
    quantize: bool | None = None,
    scale_layout: Literal["rows", "128x4"] | None = None,
    nibble_order: Literal["low_first", "high_first"] | None = None,
) -> Quantized:
    """One weight of a checkpoint, as NumPy arrays with K last and scales in rows.

    NVFP4 and MXFP4 keep their values. A layer is refused if a tensor beside it, its config or its
    file's metadata could change what it means, and is not applied.

    Args:
        path: A safetensors file, an index of shards, or a model's folder.
        name: As `perclock inspect` lists it; ".weight" may be left out.
        quantize: Whether to round a weight that NVFP4 cannot hold exactly. By default that is done
            only to a weight of 8 bits or more, in a checkpoint that has no NVFP4.
        scale_layout: How the file stores block scales, where it does not say so itself.
        nibble_order: Likewise, which half of a byte holds the even column.
    """
    import numpy

    check_load_options(quantize, scale_layout, nibble_order)
    shape, codes, scales, global_scales, pre_quant_scale = _native.nvfp4_load(
        Path(path).expanduser(), name, quantize, scale_layout, nibble_order
    )
    by_row = numpy.frombuffer(global_scales, "float32")
    return Quantized(
        numpy.frombuffer(codes, "uint8").reshape(*shape[:-1], shape[-1] // 2),
        numpy.frombuffer(scales, "uint8").reshape(*shape[:-1], shape[-1] // _BLOCK),
        by_row.reshape(shape[:-1] if by_row.size > 1 else ()),
        pre_quant_scale=numpy.frombuffer(pre_quant_scale, "float32") if pre_quant_scale else None,
    )
