"""The published layouts in which a state_dict holds experts. It needs PyTorch."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from perclock._errors import InputError
from perclock._layers.arrays import dtype_of
from perclock._layers.fp4_tensor import FP4_BLOCKS
from perclock._layers.fusion import Tensors
from perclock.moe._image import FORMATS, PROJECTIONS, MatrixOf, Projection, Spec, joined, part_of


class Naming(NamedTuple):
    """With `by_expert`, each half of each expert is stored like a linear layer, as in "0.up_proj".

    Otherwise all experts are stacked: MXFP4 as in gpt-oss, and NVFP4 as ModelOpt exports that.
    `_stored_lossless` has the functions below for lossless experts.
    """

    gate: str = "gate_proj"
    up: str = "up_proj"
    down: str = "down_proj"
    by_expert: bool = True
    interleaved: bool = False  # only a stack's rows can be
    transposed: bool = False  # whether a lossless stack has K first

    def layers(self, spec: Spec, expert: int, projection: Projection) -> list[str]:
        halves = [self.gate, self.up] if spec.is_gated else [self.up]
        return [f"{expert}.{name}" for name in ([self.down] if projection == "down" else halves)]


def stack_name(spec: Spec, projection: Projection) -> str:
    """As in transformers."""
    return f"{projection if spec.is_gated or projection == 'down' else 'up'}_proj"


class Unit(NamedTuple):
    """Tensors that are packed together, with their shapes: one projection of some experts."""

    projection: Projection
    experts: range
    shapes: dict[str, tuple[int, ...]]


def units_of(spec: Spec, naming: Naming) -> Iterator[Unit]:
    is_nvfp4, count = spec.format == "nvfp4", spec.experts
    for projection in PROJECTIONS:
        (rows, columns), name = spec.matrix_shape(projection), stack_name(spec, projection)
        blocks = columns // FP4_BLOCKS[spec.format]
        if not naming.by_expert:
            shapes: dict[str, tuple[int, ...]] = {
                f"{name}_blocks": (count, rows, blocks, 16),
                f"{name}_scales": (count, rows, blocks),
            }
            if is_nvfp4:
                shapes = {
                    name: (count, columns // 2, rows),
                    f"{name}_weight_scale": (count, blocks, rows),
                    f"{name}_weight_scale_2": (),
                }
            yield Unit(projection, range(count), shapes)
        for expert in range(count) if naming.by_expert else ():
            layers, shapes = naming.layers(spec, expert, projection), {}
            for layer in layers:
                shapes[f"{layer}.weight"] = rows // len(layers), columns // 2
                shapes[f"{layer}.weight_scale"] = rows // len(layers), blocks
                shapes |= {f"{layer}.weight_scale_2": ()} if is_nvfp4 else {}
            yield Unit(projection, range(expert, expert + 1), shapes)


def dtype_for(name: str, spec: Spec) -> torch.dtype:
    if name.endswith("weight_scale_2"):
        return torch.float32
    is_e4m3 = spec.format == "nvfp4" and name.endswith("weight_scale")
    return torch.float8_e4m3fn if is_e4m3 else torch.uint8


def _fewest(scales: Tensor) -> Tensor:
    """Without the last axes along which they are all equal."""
    while scales.ndim and bool((scales == scales[..., :1]).all()):
        scales = scales[..., 0]
    return scales.clone()


def stored_of(unit: Unit, spec: Spec, naming: Naming, matrix_of: MatrixOf) -> Tensors:
    matrices = [matrix_of(expert, unit.projection) for expert in unit.experts]
    fields = ["codes", "scales", *(["global_scale"] if spec.format == "nvfp4" else [])]
    if naming.by_expert:
        count = len(unit.shapes) // len(fields)
        halves = [part_of(matrices[0], i, count) for i in range(count)]
        parts = [getattr(half, field).clone() for half in halves for field in fields]
    else:
        parts = [torch.stack([getattr(each, field) for each in matrices]) for field in fields]
        if spec.format == "nvfp4":
            parts[:2] = (each.mT.contiguous() for each in parts[:2])
    return {
        name: part.view(shape).view(dtype_for(name, spec)) if shape else _fewest(part)
        for (name, shape), part in zip(unit.shapes.items(), parts, strict=True)
    }


def check_stored(name: str, tensor: Any, unit: Unit, spec: Spec) -> None:
    if not isinstance(tensor, Tensor):
        raise InputError(f"{name}: expected a tensor, and this is a {type(tensor).__name__}")
    shape, found = unit.shapes[name], tuple(tensor.shape)
    own = "float8_e4m3fn" if spec.format == "nvfp4" else "float8_e8m0fnu"
    types = "uint8", own if "scale" in name else "float4_e2m1fn_x2"
    if shape and (found != shape or dtype_of(tensor) not in types):
        raise InputError(
            f"{name}: expected {spec.format.upper()} bytes of the shape {shape}, "
            f"and it is {tensor.dtype} of {found}"
        )
    rows = spec.matrix_shape(unit.projection)[0] * len(unit.experts) * 3 // len(unit.shapes)
    if not shape and tensor.numel() not in (1, len(unit.experts), rows):
        raise InputError(f"{name}: expected a scale for each matrix or row, and it is {found}")


def matrices_in(stored: Tensors, unit: Unit, spec: Spec, naming: Naming) -> list[Any]:
    """Of the unit's experts."""
    kind, (rows, _) = FORMATS[spec.format].Quantized, spec.matrix_shape(unit.projection)
    parts = [
        stored[name].view(torch.uint8) if shape else stored[name].float().flatten()
        for name, shape in unit.shapes.items()
    ]
    if naming.by_expert:
        step = 3 if spec.format == "nvfp4" else 2
        halves = [kind(*parts[first : first + step]) for first in range(0, len(parts), step)]
        return [joined(*halves) if len(halves) > 1 else halves[0]]
    if spec.format == "mxfp4":
        stack = kind(parts[0].flatten(2), parts[1])
    else:
        by_row = parts[2].repeat_interleave(spec.experts * rows // len(parts[2]))
        stack = kind(parts[0].mT.contiguous(), parts[1].mT.contiguous(), by_row)
    return [part_of(stack, i, spec.experts) for i in unit.experts]
