"""Puts packed layers in the place of a model's own, a few at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from perclock import _native, lossless, mxfp4, nvfp4
from perclock._layers.fp4_tensor import FP4_BLOCKS
from perclock._layers.fp8_scales import SCALE_BLOCK
from perclock._layers.fusion import Tensors
from perclock._layers.module import LayerFacts
from perclock._models import experts
from perclock._models.choice import is_conv1d, is_offloaded
from perclock._models.experts import ExpertsJob
from perclock._models.rounding import Rounding, largest_magnitude
from perclock._models.shared_inputs import Sharing, shared_inputs

_LAYERS: dict[str, Any] = {
    "nvfp4": nvfp4.Linear,
    "mxfp4": mxfp4.Linear,
    "lossless": lossless.Linear,
    "fp8": lossless.Linear,
    "fp8_block": lossless.Linear,
}

# So that each part of a fused output starts on 16 bytes, as other kernels may expect.
_FUSED_ROW_STEP = 8


@dataclass(frozen=True)
class Job:
    """`read` gives the layer's stored tensors. For FP4 it may give a `weight` of floats alone."""

    format: str
    shape: tuple[int, int]
    dtype: torch.dtype
    read: Callable[[], Tensors]
    can_fuse: bool = True


def bytes_of(model: Module) -> int:
    return sum(each.nbytes for each in (*model.parameters(), *model.buffers()))


class Replacer:
    def __init__(self, model: Module, jobs: Mapping[str, Job | ExpertsJob], fuses: bool) -> None:
        self.errors: dict[str, float] = {}
        self.fused: list[tuple[str, ...]] = []
        self._model = model
        ordered = [(name, jobs[name]) for name, _ in model.named_modules() if name in jobs]
        self._jobs = {name: job for name, job in ordered if isinstance(job, Job)}
        self._experts = {name: job for name, job in ordered if isinstance(job, ExpertsJob)}
        places = defaultdict(list)
        for parent in model.modules():
            for own_name, child in parent._modules.items():
                places[id(child)].append((parent, own_name))
        self._places = {name: places[id(model.get_submodule(name))] for name in jobs}
        self._launches = {name: Sharing((name,), False) for name in jobs}
        for sharing in self._fusions() if fuses else ():
            self._launches |= dict.fromkeys(sharing.children, sharing)

    def run(self) -> None:
        for name, job in self._experts.items():
            self._replace_experts(name, job)
        for unit in self._units():
            stored = {name: self._jobs[name].read() for name in unit}
            self._quantize(stored)
            for launch in dict.fromkeys(self._launches[name] for name in unit):
                self._replace(launch, [stored.pop(name) for name in launch.children])

    def _fusions(self) -> Iterator[Sharing]:
        for prefix, parent in self._model.named_modules():
            if isinstance(parent, torch.nn.ModuleList | torch.nn.Sequential) or not parent._modules:
                continue
            for children, may_stride in shared_inputs(type(parent)):  # type: ignore[arg-type]
                alike = defaultdict(list)
                for name in (f"{prefix}.{child}".lstrip(".") for child in children):
                    if (job := self._jobs.get(name)) and self._can_fuse(name):
                        alike[job.format, job.shape[1], job.dtype, self._device_of(name)].append(
                            name
                        )
                yield from (Sharing(tuple(names), may_stride) for names in alike.values())

    def _can_fuse(self, name: str) -> bool:
        job, layer = self._jobs[name], self._model.get_submodule(name)
        is_plain = len(self._places[name]) == 1 and not is_offloaded(layer) and not is_conv1d(layer)
        step = SCALE_BLOCK if job.format == "fp8_block" else _FUSED_ROW_STEP
        return is_plain and job.can_fuse and job.shape[0] % step == 0

    def _device_of(self, name: str) -> torch.device:
        layer = self._model.get_submodule(name)
        weight = layer.down_proj if name in self._experts else layer.weight
        return torch.device("cpu") if is_offloaded(layer) else weight.device

    def _units(self) -> list[list[str]]:
        """The layers that share a launch or a global scale, and so are read together."""
        units: dict[str, list[str]] = {}
        for name in self._jobs:
            keys = {_native.scale_group_of(each) for each in self._launches[name].children}
            merged = list(dict.fromkeys([*(x for key in keys for x in units.get(key, ())), name]))
            units |= dict.fromkeys([*keys, *map(_native.scale_group_of, merged)], merged)
        return list({id(each): each for each in units.values()}.values())

    def _quantize(self, stored: dict[str, Tensors]) -> None:
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, own in stored.items():
            if self._jobs[name].format in FP4_BLOCKS and len(own) == 1:
                weight = own.pop("weight").to(self._device_of(name))
                groups[_native.scale_group_of(name)][name] = weight
        for group in groups.values():
            largest = max(largest_magnitude(f"{name}.weight", x) for name, x in group.items())
            for name, weight in group.items():
                kind = _LAYERS[self._jobs[name].format]
                if weight.is_meta:
                    stored[name] = kind(weight)._stored()
                    continue
                rounding = Rounding(self._jobs[name].format)
                stored[name] = kind._stored_of(rounding.quantize(weight, largest))
                self.errors[name] = rounding.error or 0.0

    def _replace(self, launch: Sharing, parts: list[Tensors]) -> None:
        names = launch.children
        olds = [self._model.get_submodule(name) for name in names]
        facts = [
            LayerFacts(*self._jobs[name].shape, _tensor_of(old, "bias"), self._jobs[name].dtype)
            for name, old in zip(names, olds, strict=True)
        ]
        kind = _LAYERS[self._jobs[names[0]].format]
        device = self._device_of(names[0])
        smoothing = parts[0].pop("pre_quant_scale", None)
        layers = kind._from_stored(parts, facts, device, launch.may_stride)
        if smoothing is not None:
            layers[0].pre_quant_scale = smoothing.to(device)
        for name, old, new in zip(names, olds, layers, strict=True):
            new._was_conv1d = is_conv1d(old)
            self._put(name, old, new)
        if len(names) > 1:
            self._places[names[0]][0][0].register_forward_pre_hook(layers[0]._fusion)
            self.fused.append(names)

    def _replace_experts(self, name: str, job: ExpertsJob) -> None:
        old = self._model.get_submodule(name)
        new, error = experts.packed(name, job, self._device_of(name), partial(_tensor_of, old))
        if error is not None:
            self.errors[name] = error
        self._put(name, old, new)

    def _put(self, name: str, old: Module, new: Module) -> None:
        new.training = old.training
        _follow_device_map(old, new)
        for parent, own_name in self._places[name]:
            parent._modules[own_name] = new


def _tensor_of(layer: Module, name: str) -> Any:
    if getattr(layer, name) is not None and is_offloaded(layer):
        return layer._hf_hook.weights_map[name]
    return getattr(layer, name)


def _follow_device_map(old: Module, new: Module) -> None:
    """accelerate offloads tensors by their names in a state_dict, which a packed layer lacks."""
    if is_offloaded(old):
        new.register_forward_pre_hook(_fetch)
        new.register_forward_hook(_release, always_call=True)
    elif hasattr(old, "_hf_hook"):
        from accelerate.hooks import add_hook_to_module

        add_hook_to_module(new, old._hf_hook)


def _fetch(layer: Module, arguments: tuple[Tensor, ...]) -> None:
    layer.to(arguments[0].device)


def _release(layer: Module, *_: object) -> None:
    layer.cpu()
