"""Reads a checkpoint's weight as NVFP4. `perclock.nvfp4` is its public home."""

from os import PathLike
from pathlib import Path

from perclock import _native
from perclock._nvfp4_format import Quantized

_BLOCK = 16


def load(path: str | PathLike[str], name: str) -> Quantized:
    """One weight of a checkpoint, as NumPy arrays.

    NVFP4 keeps its codes and scales, and MXFP4 its values wherever NVFP4 can hold them. A weight in
    FP8, MXFP8, BF16, FP16 or FP32 is quantized.

    Args:
        path: A safetensors file, an index of shards, or a model's folder.
        name: As `perclock inspect` lists it; ".weight" may be left out.
    """
    import numpy

    shape, codes, scales, global_scales = _native.nvfp4_load(Path(path).expanduser(), name)
    by_row = numpy.frombuffer(global_scales, "float32")
    return Quantized(
        numpy.frombuffer(codes, "uint8").reshape(*shape[:-1], shape[-1] // 2),
        numpy.frombuffer(scales, "uint8").reshape(*shape[:-1], shape[-1] // _BLOCK),
        by_row.reshape(shape[:-1] if by_row.size > 1 else ()),
    )
