"""How a state_dict holds lossless experts: as their original tensors. It needs PyTorch."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from perclock._errors import InputError
from perclock._layers.fp8_scales import BLOCK_SCALES, ROW_SCALES
from perclock._layers.fusion import Tensors
from perclock.moe._image import PROJECTIONS, MatrixOf, Spec, joined
from perclock.moe._lossless import LOSSLESS_TYPES, LosslessMatrix
from perclock.moe._stored import Naming, Unit, stack_name


def units_of(spec: Spec, naming: Naming) -> Iterator[Unit]:
    suffix = (BLOCK_SCALES if spec.format == "fp8_block" else ROW_SCALES).removeprefix("weight")

    def shapes_of(name: str, rows: int, columns: int, *stack: int) -> dict[str, tuple[int, ...]]:
        shapes = {name: (*stack, *((columns, rows) if naming.transposed else (rows, columns)))}
        scales = {name + suffix: (*stack, *spec.scales_shape((rows, columns)))}
        return shapes if spec.format == "lossless" else shapes | scales

    for projection in PROJECTIONS:
        rows, columns = spec.matrix_shape(projection)
        if not naming.by_expert:
            name = stack_name(spec, projection)
            yield Unit(
                projection, range(spec.experts), shapes_of(name, rows, columns, spec.experts)
            )
        for expert in range(spec.experts) if naming.by_expert else ():
            layers = naming.layers(spec, expert, projection)
            shapes: dict[str, tuple[int, ...]] = {}
            for layer in layers:
                shapes |= shapes_of(f"{layer}.weight", rows // len(layers), columns)
            yield Unit(projection, range(expert, expert + 1), shapes)


def dtype_for(name: str, spec: Spec) -> torch.dtype:
    return torch.float32 if "_scale" in name else getattr(torch, LOSSLESS_TYPES[spec.format])


def stored_of(unit: Unit, spec: Spec, naming: Naming, matrix_of: MatrixOf) -> Tensors:
    def fields_of(expert: int) -> list[Tensor]:
        weights, scales, _ = matrix_of(expert, unit.projection)
        return [weights.T if naming.transposed else weights, *([] if scales is None else [scales])]

    if naming.by_expert:
        fields = fields_of(unit.experts[0])
        halves = zip(*(x.chunk(len(unit.shapes) // len(fields)) for x in fields), strict=True)
        stored = dict(zip(unit.shapes, (x.clone() for half in halves for x in half), strict=True))
        return {
            name: x[0, 0].clone() if name.endswith(ROW_SCALES) and bool((x == x[0]).all()) else x
            for name, x in stored.items()
        }
    stacks: list[Tensor] = []
    for expert in unit.experts:
        fields = fields_of(expert)
        stacks = stacks or [x.new_empty((spec.experts, *x.shape)) for x in fields]
        for stack, field in zip(stacks, fields, strict=True):
            stack[expert] = field
    return dict(zip(unit.shapes, stacks, strict=True))


def check_stored(name: str, tensor: Any, unit: Unit, spec: Spec) -> None:
    if not isinstance(tensor, Tensor):
        raise InputError(f"{name}: expected a tensor, and this is a {type(tensor).__name__}")
    shape, found, dtype = unit.shapes[name], tuple(tensor.shape), dtype_for(name, spec)
    is_flat = name.endswith(ROW_SCALES) and found in ((), (1,), shape[:1])
    types = (dtype, torch.bfloat16, torch.float16) if dtype == torch.float32 else (dtype,)
    if (found != shape and not is_flat) or tensor.dtype not in types:
        raise InputError(
            f"{name}: expected {dtype} of the shape {shape}, and it is {tensor.dtype} of {found}"
        )


def matrices_in(stored: Tensors, unit: Unit, spec: Spec, naming: Naming) -> list[Any]:
    """Of the unit's experts."""

    def matrix_of(weights: Tensor, scales: Tensor | None = None) -> LosslessMatrix:
        scales = None if scales is None else scales.to(weights.device)
        return LosslessMatrix(
            weights.T if naming.transposed else weights, scales, spec.format == "fp8_block"
        )

    parts = [stored[name].detach() for name in unit.shapes]
    if not naming.by_expert:
        return [matrix_of(*(x[expert] for x in parts)) for expert in unit.experts]
    step = 1 if spec.format == "lossless" else 2
    halves = [matrix_of(*parts[first : first + step]) for first in range(0, len(parts), step)]
    return [joined(*halves) if len(halves) > 1 else halves[0]]
