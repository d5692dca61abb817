"""Takes the linear layers of a checkpoint from transformers' loader, which reads the rest."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from perclock import _native
from perclock._errors import InputError
from perclock._layers.fp4_tensor import FP4_BLOCKS
from perclock._layers.fusion import Tensors
from perclock._models import choice, experts
from perclock._models.account import Conversion
from perclock._models.api import Request
from perclock._models.checkpoint import Checkpoint, Weight
from perclock._models.experts import ExpertsJob
from perclock._models.in_memory import job_of, run_jobs
from perclock._models.replace import Job
from perclock._models.saving import Origin
from perclock._models.stored_experts import FP8_FORMATS, Parts, StoredExperts, parts_by_module
from perclock.moe._image import PROJECTIONS
from perclock.moe._stored import stack_name

# The model's name for a name in the checkpoint, and whether transformers also rearranges the data.
# With names to look among, it adds or removes the base model's prefix.
Rename = Callable[[str, dict[str, Any] | None], tuple[str, bool]]

# For planning a device map.
_BYTES_PER_WEIGHT = {
    "lossless": 2 * 0.72,
    "fp8": 0.92,
    "fp8_block": 0.92,
    "nvfp4": 9 / 16,
    "mxfp4": 17 / 32,
}
_WITH_EXCEPTIONS = 1.04


class Loading:
    """Made for an empty model. Each weight that it takes has a stand-in until `finish`."""

    def __init__(self, model: Any, path: Path, request: Request, rename: Rename) -> None:
        self._checkpoint = checkpoint = Checkpoint(path)
        self._request, self._rename = request, rename
        self._slots = model.state_dict()
        self._jobs: dict[str, Job | ExpertsJob] = {}
        self._expanded: dict[str, tuple[Weight, torch.dtype]] = {}
        self._dtypes = _float32_layers(model)
        self._has_fp4 = any(each.is_fp4 for each in checkpoint.weights)
        self._reasons = (
            choice.Choice(model, request, self._dtypes).reasons if request.weights else {}
        )
        self._notes: list[str] = []
        self.origin = Origin()
        self.stand_in_bytes: dict[str, float] = {}

        # By the checkpoint's name of a matrix that belongs to one expert: the model's.
        self._expert_layers: dict[str, str] = {}

        taken, taken_weights = [], self._take_all_experts(model)
        for weight in checkpoint.weights:
            if weight.position in taken_weights or self._take(model, weight):
                taken += weight.tensors
        if self.origin.formats or self._has_fp4:
            taken += self._take_activation_scales()
        if request.rounds and self._has_fp4:
            self._reasons = {name: why or choice.KEPT_WIDER for name, why in self._reasons.items()}
        if request.weights and not self._jobs:
            choice.refuse_nothing_to_do(self._reasons, model)
        self.ignored_keys = {self._pattern_for(name) for name in taken}
        self._shapes = {name: each.shape for name, each in model.state_dict().items()}

    def _pattern_for(self, name: str) -> str:
        """One serves all of a layer's experts, since transformers tries each on every key."""
        pattern = f"^{re.escape(self._rename(name, None)[0])}$"
        if name.rpartition(".")[0] not in self._expert_layers:
            return pattern
        return re.sub(r"\\\.\d+(?=(\\\.\w+){2}\$)", r"\\.\\d+", pattern)

    def _take_all_experts(self, model: Any) -> set[int]:
        """Returns the positions of their weights."""
        modules = {name for name, each in model.named_modules() if experts.is_experts(each)}
        found = parts_by_module(
            self._checkpoint, modules, lambda x: self._rename(x, self._slots)[0]
        )
        return {
            weight.position
            for name, parts in found.items()
            if self._take_experts(model, name, parts)
            for weight in parts.values()
        }

    def _take_experts(self, model: Any, name: str, parts: Parts) -> bool:
        checkpoint, module = self._checkpoint, model.get_submodule(name)
        quantized = [each for each in parts.values() if each.is_quantized]
        held = next((checkpoint.format_of_layer(x) for x in quantized if x.is_fp4), None)
        obstacle = ""
        if not held and not (self._request.rounds and self._converts(name)):
            held, obstacle = self._fp8_format_of(module, parts)
        if not quantized and any(weight.name == part for part, weight in parts.items()):
            return False  # transformers joins them first
        stacks = experts.stacks_of(module, held or str(self._request.weights))
        usual = experts.naming_of(model, name, stacks)
        if not held and not self._converts(name):
            if quantized:
                way_out = (
                    f"nor can they be converted ({self._reasons[name]})"
                    if name in self._reasons
                    else "pass weights='lossless' to expand them, or 'nvfp4' to round them"
                )
                cause = f"these experts cannot run as they are stored: {obstacle}; {way_out}"
                raise checkpoint.refusal(quantized[0].name, cause)
            if stacks.spec is not None:  # transformers would not name a faulty one
                StoredExperts(checkpoint, parts, stacks, usual)
            return False
        if reason := experts.why_not(stacks):
            raise checkpoint.refusal(quantized[0].name, reason)
        job = self._jobs[name] = StoredExperts(checkpoint, parts, stacks, usual).job()
        if quantized and job.format == "lossless":
            self._notes.append(f"Some experts were expanded to bfloat16 and packed: {obstacle}.")
        for part, weight in parts.items():
            if weight.name.endswith(f"{part}.weight"):
                self._expert_layers[weight.name.removesuffix(".weight")] = f"{name}.{part}"
            if weight.is_quantized:
                self._remember(f"{name}.{part}", weight)
        for projection in PROJECTIONS:
            _put_stand_in(module, stack_name(job.spec, projection), job.dtype)
        self.stand_in_bytes[f"{name}.down_proj"] = job.spec.nbytes * (
            _WITH_EXCEPTIONS if job.spec.is_lossless else 1
        )
        return True

    def _fp8_format_of(self, module: Any, parts: Parts) -> tuple[str | None, str]:
        """In which a packed layer holds them all as they are; or else why none does."""
        names = {self._checkpoint.format_of_layer(each): each.name for each in parts.values()}
        format, *others = names
        if others:
            return None, f"{names[format]!r} and {names[others[0]]!r} differ in format"
        if format not in FP8_FORMATS:
            return None, "each must be an E4M3 matrix, scaled whole, by rows or by 128×128 blocks"
        reason = experts.why_not(experts.stacks_of(module, format))
        return (None, reason) if reason else (format, "")

    def _take(self, model: Any, weight: Weight) -> bool:
        key, is_rearranged = self._rename(weight.name, self._slots)
        name = key.removesuffix(".weight")
        if key not in self._slots:
            return False  # transformers tells whether it is extra, or may be ignored
        if not weight.is_quantized and (is_rearranged or not self._converts(name)):
            return False
        if is_rearranged or name == key or len(weight.shape) != 2:
            kind = type(model.get_submodule(key.rpartition(".")[0])).__name__
            raise self._checkpoint.refusal(
                weight.name, f"it is quantized, and no packed layer can stand for this {kind}"
            )
        layer = model.get_submodule(name)
        is_transposed = choice.is_conv1d(layer) and not weight.is_fp4
        shape = choice.shape_of(layer)
        if (expected := list(shape[::-1] if is_transposed else shape)) != weight.shape:
            raise self._checkpoint.refusal(
                weight.name, f"it is {weight.shape}, and the model needs {expected}"
            )
        if key in model.all_tied_weights_keys.values():
            raise self._checkpoint.refusal(
                weight.name, "it is quantized, and another weight is tied to it"
            )
        model.all_tied_weights_keys.pop(key, None)

        dtype = self._dtypes.get(name, layer.weight.dtype)
        if job := self._job_for(name, layer, weight, dtype, is_transposed):
            self._jobs[name] = job
            bytes_each = _BYTES_PER_WEIGHT[job.format]
        else:
            self._expanded[name] = weight, dtype
            bytes_each = dtype.itemsize
        if weight.is_quantized:
            self._remember(name, weight)
        self.stand_in_bytes[key] = bytes_each * shape[0] * shape[1]
        _put_stand_in(layer, "weight", dtype)
        return True

    def _converts(self, name: str) -> bool:
        is_kept = self._request.rounds and self._has_fp4
        return self._reasons.get(name, "") is None and not is_kept

    def _job_for(
        self, name: str, layer: Any, weight: Weight, dtype: torch.dtype, is_transposed: bool
    ) -> Job | None:
        checkpoint, wanted, shape = self._checkpoint, self._request.weights, choice.shape_of(layer)
        held = checkpoint.format_of_layer(weight) if choice.is_linear(layer) else None
        is_rounded = self._request.rounds and self._converts(name)
        if held and not is_transposed and (weight.is_fp4 or not is_rounded):
            read = functools.partial(checkpoint.stored, weight)
            return Job(held, shape, dtype, read, can_fuse=not weight.is_smoothed)
        if not wanted or not self._converts(name):
            return None

        def read_values() -> Tensors:
            values = checkpoint.values(weight)
            values = values.t() if is_transposed else values
            return {"weight": values if is_rounded else values.to(dtype)}

        return Job(wanted, shape, dtype, read_values)

    def _remember(self, name: str, weight: Weight) -> None:
        checkpoint, origin = self._checkpoint, self.origin
        origin.formats[name] = weight.format
        if weight.is_fp4:
            is_packed = weight.tensors[0].endswith("_packed")
            origin.dialect = "compressed-tensors" if is_packed else "modelopt"
        if len(weight.shape) > 2:
            return
        for tensor in weight.tensors:
            own_name = tensor.rpartition(".")[2]
            is_fp8_scale = weight.format == "fp8" and tensor == weight.scales
            is_global_scale = own_name in ("weight_global_scale", "weight_scale_2")
            if (is_global_scale or is_fp8_scale) and checkpoint.can_read(tensor):
                origin.scales[name] = own_name, checkpoint.read(tensor)
        if weight.format in FP4_BLOCKS and weight.scales:
            (rows, columns), shape = weight.shape, checkpoint.tensors[weight.scales][1]
            is_usual = shape == [rows, columns // FP4_BLOCKS[weight.format]]
            if not is_usual or not weight.scales.endswith(".weight_scale"):
                origin.formats[name] = "in another layout"  # so its config no longer holds

    def _take_activation_scales(self) -> list[str]:
        taken = []
        for name in filter(_native.is_about_activations, self._checkpoint.tensors):
            if self._rename(name, self._slots)[0] in self._slots:
                continue
            taken.append(name)
            layer, _, own_name = name.rpartition(".")
            key = self._expert_layers.get(layer) or self._rename(f"{layer}.weight", self._slots)[0]
            layer = key.removesuffix(".weight")
            if self._checkpoint.can_read(name):
                self.origin.tensors[f"{layer}.{own_name}"] = self._checkpoint.read(name)
        return taken

    def check(self, model: Any, missing: set[str], unexpected: set[str]) -> None:
        """transformers would leave a random layer, and with a quantizer it checks no shapes."""
        faults = [f"{name!r} is missing" for name in sorted(missing)]
        faults += [
            f"{name!r} is no part of a {type(model).__name__}" for name in sorted(unexpected)
        ]
        for name, tensor in model.state_dict().items():
            if (shape := self._shapes.get(name, tensor.shape)) != tensor.shape:
                faults.append(
                    f"{name!r} is {list(tensor.shape)}, and the model needs {list(shape)}"
                )
        if faults:
            more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
            raise InputError(
                f"{model.config.name_or_path}: the tensor {'; '.join(faults[:5])}{more}"
            )

    def finish(self, model: Any) -> Conversion:
        for name, (weight, dtype) in self._expanded.items():
            layer = model.get_submodule(name)
            if choice.is_offloaded(layer):
                raise self._checkpoint.refusal(
                    weight.name, f"its {weight.format} cannot be offloaded"
                )
            values = self._checkpoint.values(weight).to(dtype).to(layer.weight.device)
            if choice.is_conv1d(layer) and weight.is_fp4:
                values = values.t().contiguous()
            del layer.weight
            layer.weight = torch.nn.Parameter(values)
        # Those that transformers had to rearrange are in memory now.
        for name in self._reasons.keys() - self._jobs.keys() - self._expanded.keys():
            if self._converts(name) and not choice.is_offloaded(model.get_submodule(name)):
                self._jobs[name] = job_of(model, name, self._request)
        account = run_jobs(model, self._jobs, self._request, self._reasons, self._checkpoint.bytes)
        account.notes.extend(self._notes[:1])
        if self._expanded:
            name, (weight, dtype) = next(iter(self._expanded.items()))
            account.notes.append(
                f"{len(self._expanded)} weights, such as {name!r} in {weight.format}, have no "
                f"packed layer, and were expanded to {str(dtype).removeprefix('torch.')}."
            )
        return account


def _put_stand_in(layer: Any, name: str, dtype: torch.dtype) -> None:
    delattr(layer, name)
    layer.register_buffer(name, torch.empty(1, 1, dtype=dtype, device="meta"), persistent=False)
    layer._is_hf_initialized = True


def _float32_layers(model: Any) -> dict[str, torch.dtype]:
    """Those that the model keeps wide, as T5 does where float16 would overflow."""
    patterns = list(model._keep_in_fp32_modules_strict or ())
    if model.dtype == torch.float16:
        patterns += model._keep_in_fp32_modules or ()
    return {
        name: torch.float32
        for name, _ in model.named_modules()
        if any(_native.matches_layer(pattern, name) for pattern in patterns)
    }
