"""Finds a model's experts in a checkpoint, stored one by one or in stacks."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from perclock._models import experts
from perclock._models.checkpoint import Checkpoint, Weight
from perclock._models.experts import ExpertsJob, Stacks
from perclock.moe._image import FORMATS, PROJECTIONS, Projection, Spec, joined, part_of
from perclock.moe._lossless import LosslessMatrix
from perclock.moe._stored import Naming, stack_name

_OF_ONE = re.compile(r"(.+)\.(\d+\.(?:gate_proj|up_proj|down_proj|w1|w2|w3))\.weight")
_OF_ALL = "gate_up_proj", "up_proj", "down_proj"
FP8_FORMATS = "fp8", "fp8_block"

# Of a module, by names such as "3.up_proj" or "down_proj".
Parts = dict[str, Weight]


def parts_by_module(
    checkpoint: Checkpoint, modules: set[str], key_of: Callable[[str], str]
) -> dict[str, Parts]:
    """`key_of` gives the model's name for a name in the checkpoint."""

    @functools.cache
    def module_of(prefix: str, own_name: str) -> str | None:
        keys = key_of(f"{prefix}.0.{own_name}.weight"), key_of(f"{prefix}.down_proj")
        return next((x for x in (key.rpartition(".")[0] for key in keys) if x in modules), None)

    found: dict[str, Parts] = defaultdict(dict)
    for weight in checkpoint.weights if modules else ():
        if one := _OF_ONE.fullmatch(weight.name):
            module, part = module_of(one[1], one[2].partition(".")[2]), one[2]
        else:
            module, _, part = key_of(weight.name).rpartition(".")
        if module in modules and (one or part in _OF_ALL):
            # Two stacks that transformers joins are left to it.
            found[module][part if part not in found[module] else weight.name] = weight
    return found


class StoredExperts:
    """One module's. It checks that they are all there, and all alike."""

    def __init__(self, checkpoint: Checkpoint, parts: Parts, stacks: Stacks, usual: Naming) -> None:
        assert stacks.spec is not None
        self._checkpoint, self._parts, self._stacks = checkpoint, parts, stacks
        self._spec: Spec = stacks.spec
        self._usual = usual
        self._read_stack: dict[Projection, Any] = {}
        part, first = next(iter(parts.items()))
        self._is_stacked = part in _OF_ALL
        self._naming = usual if self._is_stacked else experts.naming_like(part.partition(".")[2])
        if stacks.is_interleaved and not self._is_stacked:
            raise checkpoint.refusal(first.name, "this model's experts must be stored in stacks")
        shapes = self._shapes()
        for name, weight in parts.items():
            if name not in shapes:
                raise checkpoint.refusal(weight.name, "it is no part of these experts")
            if weight.shape not in shapes[name] and weight.shape != self._as_floats(name, weight):
                needed = self._as_floats(name, weight) or shapes[name][0]
                raise checkpoint.refusal(
                    weight.name, f"it is {weight.shape}, and the model needs {needed}"
                )
            if weight.is_smoothed:
                raise checkpoint.refusal(weight.name, "experts cannot have a pre_quant_scale")
            if (weight.is_fp4 or first.is_fp4) and weight.format != first.format:
                raise checkpoint.refusal(
                    weight.name, f"it is {weight.format}, and {first.name!r} is {first.format}"
                )
        for name in sorted(shapes.keys() - parts.keys()):
            raise checkpoint.refusal(first.name.replace(part, name), "it is missing")

    def _shapes(self) -> dict[str, list[list[int]]]:
        spec, shapes = self._spec, {}
        for projection in PROJECTIONS:
            rows, columns = spec.matrix_shape(projection)
            if self._is_stacked:
                shapes[stack_name(spec, projection)] = [[spec.experts, rows, columns]]
            for expert in () if self._is_stacked else range(spec.experts):
                layers = self._naming.layers(spec, expert, projection)
                shapes |= {name: [[rows // len(layers), columns]] for name in layers}
        return shapes

    def _as_floats(self, name: str, weight: Weight) -> list[int] | None:
        """The shape of a stack of floats with K first, if this may be one."""
        if not self._is_stacked or weight.is_quantized:
            return None
        rows, columns = self._spec.matrix_shape("down" if name == "down_proj" else "gate_up")
        return [self._spec.experts, columns, rows]

    def job(self) -> ExpertsJob:
        naming = self._usual if self._spec.format == "lossless" else self._naming
        return ExpertsJob(self._spec, naming, self._stacks.dtype, self._read)

    def _read(self, expert: int, projection: Projection) -> Any:
        spec = self._spec
        if not self._is_stacked:
            layers = self._naming.layers(spec, expert, projection)
            halves = [self._whole(self._parts[name]) for name in layers]
            if len(halves) == 1:
                return halves[0]
            return torch.cat(halves) if isinstance(halves[0], torch.Tensor) else joined(*halves)
        weight = self._parts[stack_name(spec, projection)]
        if projection not in self._read_stack:
            self._read_stack[projection] = self._whole(weight)
        is_last = expert == spec.experts - 1
        stack = self._read_stack.pop(projection) if is_last else self._read_stack[projection]
        if weight.is_fp4:
            return part_of(stack, expert, spec.experts)
        matrix, (rows, columns) = stack[expert], spec.matrix_shape(projection)
        is_square = rows == columns and not weight.is_quantized
        return matrix.T if (self._has_k_first() if is_square else len(matrix) != rows) else matrix

    def _has_k_first(self) -> bool:
        """Of a square stack of floats: as the other stack lies, or else as the model's does."""
        for name, weight in self._parts.items():
            if weight.shape[1] != weight.shape[2] and not weight.is_quantized:
                return weight.shape == self._as_floats(name, weight)
        return self._stacks.is_transposed

    def _whole(self, weight: Weight) -> Any:
        if self._spec.format in FP8_FORMATS:
            codes, scales = self._checkpoint.stored(weight).values()
            return LosslessMatrix(codes, scales, self._spec.format == "fp8_block")
        if not weight.is_fp4:
            return self._checkpoint.values(weight)
        return FORMATS[self._spec.format].Quantized(*self._checkpoint.stored(weight).values())
