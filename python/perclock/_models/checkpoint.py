"""A checkpoint's weights as PyTorch's tensors, read one at a time and never mapped."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from perclock import _native
from perclock._errors import InputError
from perclock._layers.fp8_scales import BLOCK_SCALES, SCALE_BLOCK, grid_of
from perclock._layers.fusion import Tensors

_TYPES = {
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F32": torch.float32,
    "F8_E4M3": torch.float8_e4m3fn,
    "U8": torch.uint8,
}


class Weight(NamedTuple):
    position: int
    name: str
    format: str
    shape: list[int]  # in elements; if it is quantized, K is last
    tensors: list[str]  # the codes first
    faults: list[str]
    scales: str | None
    is_smoothed: bool
    scale_block: tuple[int, int]  # the rows and columns that share a scale

    @property
    def is_fp4(self) -> bool:
        return self.format in ("nvfp4", "mxfp4", "fp4")

    @property
    def is_quantized(self) -> bool:
        return self.format not in ("bf16", "f16", "f32") or self.is_smoothed


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._native = _native.Checkpoint(path)
        self.tensors = self._native.tensors()
        self.weights = [Weight(i, *each) for i, each in enumerate(self._native.weights())]
        faults = {each.name: "; ".join(each.faults) for each in self.weights if each.faults}
        for name, cause in (faults | self._native.refused()).items():
            raise self.refusal(name, cause)
        self.bytes = sum(size for _, _, size in self.tensors.values())

    def refusal(self, name: str, cause: str) -> InputError:
        return InputError(f"{self._path}: weight {name!r}: {cause}")

    def can_read(self, name: str) -> bool:
        return self.tensors[name][0] in _TYPES

    def read(self, name: str) -> Tensor:
        dtype, shape, _ = self.tensors[name]
        tensor = torch.empty(shape, dtype=_TYPES[dtype], device="cpu")
        self._native.read(name, tensor.data_ptr())
        return tensor

    def values(self, weight: Weight) -> Tensor:
        if not weight.is_quantized:
            return self.read(weight.name)
        values = torch.empty(weight.shape, dtype=torch.float32, device="cpu")
        self._native.decode(weight.position, values.data_ptr())
        return values

    def format_of_layer(self, weight: Weight) -> str | None:
        """Of a layer that holds the quantized weight as it is, if there is one."""
        if weight.is_fp4:
            return "mxfp4" if weight.format == "mxfp4" and not weight.is_smoothed else "nvfp4"
        if weight.format != "fp8" or weight.is_smoothed or len(weight.shape) != 2:
            return None
        if weight.scales is None:
            return "fp8"
        dtype, shape, _ = self.tensors[weight.scales]
        rows = weight.shape[0]
        if dtype not in ("F32", "BF16", "F16"):
            return None
        if weight.scales.endswith(BLOCK_SCALES) and tuple(shape) == grid_of(weight.shape) == (1, 1):
            return "fp8_block"
        if shape in ([], [1], [1, 1], [rows], [rows, 1]):
            return "fp8"
        axes = zip(weight.scale_block, weight.shape, strict=True)
        has_blocks = all(min(x, extent) == min(SCALE_BLOCK, extent) for x, extent in axes)
        return "fp8_block" if has_blocks else None

    def stored(self, weight: Weight) -> Tensors:
        """As that layer's state_dict has it."""
        if weight.format == "fp8":
            scales = (
                self.read(weight.scales).float() if weight.scales else torch.ones(1, device="cpu")
            )
            if not bool((scales.isfinite() & (scales >= 0)).all()):
                raise self.refusal(weight.name, "it has a scale that is negative or not finite")
            codes = self.read(weight.tensors[0]).view(torch.float8_e4m3fn)
            if self.format_of_layer(weight) == "fp8_block":
                return {"weight": codes, BLOCK_SCALES: scales.reshape(grid_of(weight.shape))}
            return {"weight": codes, "weight_scale": scales.reshape(-1)}
        if self.format_of_layer(weight) == "mxfp4":
            (*rows, _), *parts = self._native.mxfp4(weight.position)
            tensors = (torch.frombuffer(x, dtype=torch.uint8).view(*rows, -1) for x in parts)
            return dict(zip(("weight", "weight_scale"), tensors, strict=True))
        (*rows, _), codes, block_scales, global_scales, smoothing = self._native.nvfp4(
            weight.position
        )
        stored = {
            "weight": torch.frombuffer(codes, dtype=torch.uint8).view(*rows, -1),
            "weight_scale": torch.frombuffer(block_scales, dtype=torch.float8_e4m3fn).view(
                *rows, -1
            ),
            "weight_scale_2": torch.frombuffer(global_scales, dtype=torch.float32),
        }
        if smoothing:
            stored["pre_quant_scale"] = torch.frombuffer(smoothing, dtype=torch.float32)
        return stored
