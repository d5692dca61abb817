"""Which of a model's layers are converted, and why the other weights are not."""

import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.nn import Module

from perclock import _native
from perclock._errors import InputError
from perclock._layers.fp4_tensor import FP4_BLOCKS
from perclock._layers.module import PackedLinear
from perclock._models import experts
from perclock._models.account import LeftOut, lines_by_reason
from perclock._models.api import Request
from perclock._models.pretrained import converters_of, is_pretrained
from perclock.moe import Experts

_EMBEDDING, _HEAD, _TIED = "an embedding", "the output head", "tied to another weight"
_SKIPPED, _ROUTER, _ADAPTER = "skip=", "a router", "a LoRA adapter"
KEPT_WIDER = "the checkpoint keeps it wider"
_BY_DESIGN = _EMBEDDING, _HEAD, _TIED, _SKIPPED, _ROUTER, _ADAPTER, KEPT_WIDER

# Weights that cannot be converted get a warning once they are this share of the result.
_LARGE_SHARE = 0.05


def is_conv1d(module: Module) -> bool:
    """GPT-2's linear layer, whose weight is (in_features, out_features)."""
    utilities = sys.modules.get("transformers.pytorch_utils")
    return utilities is not None and type(module) is utilities.Conv1D


def is_linear(module: Module) -> bool:
    is_plain = (
        isinstance(module, torch.nn.Linear) and type(module).forward is torch.nn.Linear.forward
    )
    # Falcon's spells out the same product.
    falcon = sys.modules.get("transformers.models.falcon.modeling_falcon")
    return is_plain or is_conv1d(module) or type(module) is getattr(falcon, "FalconLinear", None)


def shape_of(module: Module) -> tuple[int, int]:
    """(N, K)."""
    return (module.nf, module.nx) if is_conv1d(module) else tuple(module.weight.shape)


def is_offloaded(module: Module) -> bool:
    return bool(getattr(getattr(module, "_hf_hook", None), "offload", False))


class Choice:
    """`reasons` has each linear layer, and each layer of experts: None if it is converted."""

    def __init__(
        self, model: Module, request: Request, dtypes: Mapping[str, torch.dtype] | None = None
    ) -> None:
        self._request = request
        self._modules = dict(model.named_modules(remove_duplicate=False))
        self._names = defaultdict(list)
        self._holders = defaultdict(set)
        for name, module in self._modules.items():
            self._names[id(module)].append(name)
            for parameter in module.parameters(recurse=False):
                self._holders[_identity(parameter)].add(id(module))
        libraries = {name: each for name, each in self._modules.items() if is_pretrained(each)}
        self._heads = [each.get_output_embeddings() for each in libraries.values()]
        # While a model loads, its weights are not tied yet.
        self._tied = {
            f"{name}.{key}".lstrip(".")
            for name, each in libraries.items()
            for pair in getattr(each, "all_tied_weights_keys", {}).items()
            for key in pair
        }
        self._rearranged = _rearranged_names(model)
        names = [*self._modules, *(name for name, _ in model.named_parameters())]
        in_experts = {
            name: experts.weight_names(model, name) if request.skip else []
            for name, each in model.named_modules()
            if experts.is_experts(each)
        }
        names += [f"{name}.{own}" for name, weights in in_experts.items() for own in weights]
        for pattern in request.skip:
            if not any(_native.matches_layer(pattern, name) for name in names):
                raise InputError(
                    f"skip: {pattern!r} matches no layer; a pattern matches whole parts of a name, "
                    "as 'mlp.down_proj' or 'layers.1?' does"
                )
        self.reasons = {
            name: self._why_not(name, each, (dtypes or {}).get(name, each.weight.dtype))
            for name, each in model.named_modules()
            if is_linear(each)
        }
        self.reasons |= {name: self._why_not_experts(name, own) for name, own in in_experts.items()}
        self._modules.clear()  # or the originals would outlive their conversion

    def _why_not(self, name: str, layer: Module, dtype: torch.dtype) -> str | None:
        return self._by_design(name, layer) or self._why_it_cannot(name, layer, dtype)

    def _why_not_experts(self, name: str, weight_names: list[str]) -> str | None:
        layer = self._modules[name]
        parameters = dict(layer.named_parameters())
        if any(self._is_skipped(layer, own_name) for own_name in weight_names):
            return _SKIPPED
        if name.endswith(".base_layer"):
            return "an adapter changes these experts; merge it first"
        if any(len(self._holders[_identity(each)]) > 1 for each in parameters.values()):
            return _TIED
        if not self._request.rounds and (reason := _why_not_lossless(layer.down_proj.dtype)):
            return reason
        stacks = [own for own in parameters if not own.endswith("bias")]
        return _why_irreplaceable(layer, stacks) or experts.why_not(
            experts.stacks_of(layer, str(self._request.weights))
        )

    def _is_skipped(self, layer: Module, own_name: str) -> bool:
        return any(
            _native.matches_layer(pattern, f"{name}.{own_name}")
            for name in self._names[id(layer)]
            for pattern in self._request.skip
        )

    def _by_design(self, name: str, layer: Module) -> str | None:
        request = self._request
        if self._is_skipped(layer, "weight"):
            return _SKIPPED
        is_head = any(layer is each for each in self._heads) or _native.is_named_as_head(name)
        if is_head and not request.converts_head:
            return _HEAD
        if len(self._holders[_identity(layer.weight)]) > 1 or f"{name}.weight" in self._tied:
            return _TIED
        if any(hasattr(self._modules[each], "experts") for each in _native.router_parents(name)):
            return _ROUTER
        return _ADAPTER if "lora_" in name else None

    def _why_it_cannot(self, name: str, layer: Module, dtype: torch.dtype) -> str | None:
        rows, columns = shape_of(layer)
        if isinstance(self._modules[name.rpartition(".")[0]], torch.nn.MultiheadAttention):
            return "MultiheadAttention would dequantize it in every call"
        if reason := _why_irreplaceable(layer, ["weight"]):
            return reason
        if not rows or not columns:
            return "it is empty"
        if self._request.weights == "lossless":
            return _why_not_lossless(dtype)
        if not dtype.is_floating_point or dtype.itemsize == 1:
            return "it is quantized already"
        if self._rearranged and self._rearranged.search(f"{name}.weight"):
            return "transformers rearranges it as it loads and saves"
        block = FP4_BLOCKS[str(self._request.weights)]
        return f"in_features is no multiple of {block}" if columns % block else None


def _why_not_lossless(dtype: torch.dtype) -> str | None:
    kind = str(dtype).removeprefix("torch.")
    return None if kind == "bfloat16" else f"it is {kind}, and lossless packs bfloat16"


def _why_irreplaceable(layer: Module, weights: list[str]) -> str | None:
    if is_offloaded(layer):
        return "its weight is offloaded; convert the model before that"
    if any(type(layer._parameters.get(name)) is not torch.nn.Parameter for name in weights):
        return "its weight is no plain parameter"
    has_hooks = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
    if has_hooks or ("forward" in vars(layer) and not hasattr(layer, "_hf_hook")):
        return "it has hooks, which a new layer would lose"
    return None


def _identity(parameter: torch.Tensor) -> object:
    """Weights can also be tied through `.data`."""
    is_plain = type(parameter) is torch.nn.Parameter and parameter.layout == torch.strided
    return (is_plain and not parameter.is_meta and parameter.data_ptr()) or id(parameter)


def _rearranged_names(model: Module) -> re.Pattern[str] | None:
    """The weights that transformers splits, joins or permutes, which codes would not survive."""
    patterns = [pattern for each in converters_of(model) for pattern in each.target_patterns]
    return re.compile("|".join(map(re.escape, patterns))) if patterns else None


def left_out_of(
    model: Module, reasons: Mapping[str, str | None], skip: Iterable[str]
) -> list[LeftOut]:
    """Every matrix or stack that the converted model still has as a parameter."""
    found = []
    for name, parameter in model.named_parameters():
        layer, _, own_name = name.rpartition(".")
        module = model.get_submodule(layer)
        if parameter.ndim < 2 or isinstance(module, PackedLinear):
            continue
        if reason := reasons.get(layer):
            pass
        elif isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag):
            reason = _EMBEDDING
        elif any(_native.matches_layer(pattern, name) for pattern in skip):
            reason = _SKIPPED
        elif "expert" in name and parameter.ndim > 2:
            reason = f"the experts of {type(module).__name__} have a forward of their own"
        elif _native.router_parents(layer):
            reason = _ROUTER
        else:
            reason = f"a weight of {type(module).__name__}, which is no plain linear layer"
        found.append(LeftOut(layer if own_name == "weight" else name, parameter.nbytes, reason))
    return found


def warn_of_large_weights(left_out: list[LeftOut], model_bytes: int) -> None:
    unable = [each for each in left_out if each.reason not in _BY_DESIGN]
    share = sum(each.bytes for each in unable) / max(model_bytes, 1)
    if share >= _LARGE_SHARE:
        lines = "\n  ".join(lines_by_reason(unable))
        warnings.warn(f"{share:.0%} of the model could not be converted:\n  {lines}", stacklevel=5)


def refuse_nothing_to_do(reasons: Mapping[str, str | None], model: Any) -> None:
    if None in reasons.values():
        return
    if not reasons:
        is_done = any(isinstance(each, PackedLinear | Experts) for each in model.modules())
        raise InputError(
            f"model: {'it is converted already' if is_done else 'it has no linear layer'}"
        )
    first: dict[str | None, str] = {}
    for name, reason in [
        *reasons.items(),
        *((x.name, x.reason) for x in left_out_of(model, reasons, ())),
    ]:
        first.setdefault(reason, name)
    causes = "; ".join(f"{name}: {reason}" for reason, name in first.items())
    done = (
        " more" if any(isinstance(each, PackedLinear | Experts) for each in model.modules()) else ""
    )
    is_cast = any(_why_not_lossless(each) in first for each in (torch.float16, torch.float32))
    remedy = "; cast it to bfloat16, or load it with dtype=torch.bfloat16" if is_cast else ""
    raise InputError(f"model: no{done} layer can be converted ({causes}){remedy}")
