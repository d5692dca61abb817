"""`save_pretrained` of a converted model: a standard checkpoint, with its config and tokenizer."""

import functools
import itertools
import json
import shutil
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from perclock import _native
from perclock._errors import InputError
from perclock._layers.fp4_module import Fp4Linear
from perclock._layers.fp8_scales import BLOCK_SCALES, ROW_SCALES, SCALE_BLOCK
from perclock._layers.fusion import Tensors
from perclock._layers.module import PackedLinear
from perclock._models.choice import is_linear
from perclock.moe import Experts
from perclock.moe._image import PROJECTIONS
from perclock.moe._stored import stack_name

_COMPRESSED_TENSORS = "compressed-tensors"
_IGNORE_KEYS = {"fp8": "modules_to_not_convert", _COMPRESSED_TENSORS: "ignore"}
_TOKENIZER_FILES = (
    "tokenizer_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
)


@dataclass
class Origin:
    """What a quantized checkpoint had beyond its layers' weights. It is saved again as it was."""

    formats: dict[str, str] = field(default_factory=dict)  # of its quantized layers, by name
    dialect: str | None = None
    config: dict[str, Any] | None = None
    hf_quant_config: str = ""
    tensors: Tensors = field(default_factory=dict)  # the scales of activations and the KV cache
    scales: dict[str, tuple[str, torch.Tensor]] = field(default_factory=dict)  # by layer
    hub_options: dict[str, Any] = field(default_factory=dict)


def install(model: Any) -> None:
    model.save_pretrained = functools.partial(save_pretrained, model)


def save_pretrained(
    model: Any, save_directory: Any, *args: Any, dialect: str | None = None, **options: Any
) -> None:
    """transformers' own, with `dialect`: "compressed-tensors" or "modelopt"."""
    save = functools.partial(type(model).save_pretrained, model, save_directory, *args)
    if getattr(model, "_hf_peft_config_loaded", False):  # it saves only the adapter
        save(**options)
        return
    folder = Path(save_directory)
    if folder.is_file():
        raise InputError(f"{folder}: it is a file; name a folder")
    origin: Origin = getattr(model, "_origin", None) or Origin()
    state = dict(options.pop("state_dict", None) or model.state_dict())
    config, hf_quant_config = _export(model, state, origin, dialect)
    entries = _entry_files(folder, options.get("variant"))
    _refuse_other_variants(folder, entries, config)

    folder.mkdir(parents=True, exist_ok=True)
    if options.get("is_main_process", True):
        # One from an earlier save would contradict the new tensors.
        (folder / "hf_quant_config.json").unlink(missing_ok=True)
        if hf_quant_config:
            (folder / "hf_quant_config.json").write_text(hf_quant_config, encoding="utf-8")
        _copy_tokenizer(model, origin, folder)
    earlier = {each: each.stat().st_mtime_ns for each in entries if each.exists()}
    # Only meanwhile, since an unconverted model may have the same config object.
    if config:
        model.config.quantization_config = config
    try:
        save(state_dict=state, **options)
    finally:
        if config:
            del model.config.quantization_config
    # transformers would leave one file beside new shards, and load that in their place.
    if options.get("is_main_process", True) and all(each.exists() for each in entries):
        for path, written in earlier.items():
            if path.stat().st_mtime_ns == written:
                path.unlink()


def _entry_files(folder: Path, variant: str | None) -> tuple[Path, Path]:
    """A checkpoint starts at one of them."""
    tag = f".{variant}" if variant else ""
    return folder / f"model{tag}.safetensors", folder / f"model.safetensors.index{tag}.json"


def _refuse_other_variants(folder: Path, own: tuple[Path, Path], config: Any) -> None:
    """They share config.json, which says how all of them are quantized."""
    found = (x for each in (None, "*") for x in _entry_files(Path(), each))
    others = {x for each in found for x in folder.glob(each.name) if "-of-" not in x.name} - {*own}
    path = folder / "config.json"
    if (
        others
        and path.exists()
        and json.loads(path.read_bytes()).get("quantization_config") != config
    ):
        raise InputError(f"{min(others)}: it is quantized otherwise; name another folder")


def _export(
    model: Any, state: Tensors, origin: Origin, dialect: str | None
) -> tuple[dict[str, Any] | None, str]:
    """Renames the tensors of `state`. Returns the config, and the text of hf_quant_config.json."""
    formats, stacks, ignored = _formats_of(model, state)
    fp4 = [name for name, each in formats.items() if each != "fp8" and name not in stacks]
    needing = [
        x
        for x in fp4
        if formats[x] == "nvfp4"
        and (f"{x}.pre_quant_scale" in state or state[f"{x}.weight_scale_2"].numel() > 1)
    ]
    needing += stacks
    # Under compressed-tensors, plain transformers leaves these random. It refuses ModelOpt's.
    is_misread = any(_native.matches_layer("experts", name) for name in state) or any(
        isinstance(each, Fp4Linear) and each._was_conv1d for each in model.modules()
    )
    chosen = (
        dialect or origin.dialect or ("modelopt" if needing or is_misread else _COMPRESSED_TENSORS)
    )
    first = next((each for each in formats.values() if each != "fp8"), "nvfp4")
    text, hf_quant_config = _native.export_config(chosen, first, ignored, False)
    if not formats:
        return None, ""
    if needing and chosen == _COMPRESSED_TENSORS:
        raise InputError(
            f'{needing[0]}: compressed-tensors cannot hold its tensors; pass dialect="modelopt"'
        )
    if is_misread and dialect == _COMPRESSED_TENSORS:
        warnings.warn("plain transformers would leave some of these layers random", stacklevel=3)

    for name in fp4:
        state.pop(f"{name}.input_scale", None)
    for name in fp4 if chosen == _COMPRESSED_TENSORS else ():
        state[f"{name}.weight_packed"] = state.pop(f"{name}.weight")
        if (scale := state.pop(f"{name}.weight_scale_2", None)) is not None:
            state[f"{name}.weight_global_scale"] = 1 / scale.reshape(1)
    if formats == origin.formats and dialect in (None, origin.dialect):
        _restore(state, origin, formats)
        return origin.config, origin.hf_quant_config
    ignore = _IGNORE_KEYS.get((origin.config or {}).get("quant_method", ""))
    if (
        origin.config
        and ignore
        and dialect is None
        and set(formats.values()) == {"fp8"}
        and formats.items() <= origin.formats.items()
    ):  # the others were expanded
        _restore(state, origin, formats)
        return origin.config | {ignore: [*(origin.config.get(ignore) or ()), *ignored]}, ""
    if dialect is None and formats == dict.fromkeys(stacks, "mxfp4"):  # as gpt-oss is published
        return {"quant_method": "mxfp4", "modules_to_not_convert": ignored}, ""
    config = json.loads(text)
    if set(formats.values()) != {first}:
        _list_each_format(config, formats, state)
        hf_quant_config = ""
    return config, hf_quant_config


def _formats_of(model: Any, state: Tensors) -> tuple[dict[str, str], list[str], list[str]]:
    """Of each quantized matrix or stack; the names of those stacks; and the wider layers."""
    formats: dict[str, str] = {}
    stacks, ignored = [], []
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, Experts):
            spec, naming = module._spec, module._naming
            own = [stack_name(spec, each) for each in PROJECTIONS]
            if spec.format == "lossless":
                ignored.append(name)
                continue
            if naming.by_expert:
                places = itertools.product(range(spec.experts), PROJECTIONS)
                own = [layer for place in places for layer in naming.layers(spec, *place)]
            else:
                stacks += [f"{name}.{each}" for each in own]
            formats |= {f"{name}.{each}": spec.format.removesuffix("_block") for each in own}
        elif isinstance(module, Fp4Linear):
            formats[name] = module._QUANTIZED._FORMAT
        elif isinstance(module, PackedLinear) and _fp8_scales_key(name, state) in state:
            formats[name] = "fp8"
        elif isinstance(module, PackedLinear) or is_linear(module) or _is_router(name, module):
            ignored.append(name)
    return formats, stacks, ignored


def _fp8_scales_key(layer: str, state: Tensors) -> str:
    return f"{layer}.{BLOCK_SCALES if f'{layer}.{BLOCK_SCALES}' in state else ROW_SCALES}"


def _is_router(name: str, module: Any) -> bool:
    """Other engines make it a linear layer."""
    return bool(_native.router_parents(name)) and "weight" in module._parameters


def _restore(state: Tensors, origin: Origin, formats: dict[str, str]) -> None:
    """A scale gets back its name and shape; and if it has not changed, its type and last bit."""
    expanded = origin.formats.keys() - formats.keys()
    state |= {key: x for key, x in origin.tensors.items() if key.rpartition(".")[0] not in expanded}
    for layer in origin.scales.keys() - expanded:
        name, tensor = origin.scales[layer]
        key = _fp8_scales_key(layer, state) if origin.formats[layer] == "fp8" else f"{layer}.{name}"
        ours, theirs = (each.cpu().float().flatten() for each in (state[key], tensor))
        is_fp8 = origin.formats[layer] == "fp8"
        ours = ours.expand_as(theirs) if is_fp8 and len(ours) == 1 else ours
        is_same = ours.shape == theirs.shape and torch.equal(1 / ours, 1 / theirs)
        if is_same or (is_fp8 and ours.shape == theirs.shape):
            del state[key]
            state[f"{layer}.{name}"] = tensor if is_same else ours.reshape(tensor.shape).clone()


def _list_each_format(config: dict[str, Any], formats: dict[str, str], state: Tensors) -> None:
    groups = config["config_groups"] = {}
    algorithms = {name: f"W4A16_{each.upper()}" for name, each in formats.items()}
    for kind in sorted(set(formats.values()) - {"fp8"}):
        alone = json.loads(_native.export_config(config["quant_method"], kind, [], False)[0])
        targets = [name for name, each in formats.items() if each == kind]
        groups[kind] = alone["config_groups"]["group_0"] | {"targets": targets}
    for name in (name for name, each in formats.items() if each == "fp8"):
        key = _fp8_scales_key(name, state)
        scales, is_modelopt = state.pop(key), config["quant_method"] != _COMPRESSED_TENSORS
        weights: dict[str, Any] = {"num_bits": 8, "type": "float", "symmetric": True}
        if key.endswith(BLOCK_SCALES):
            strategy, algorithms[name] = "block", "FP8_PB_WO"
            weights["block_structure"] = [SCALE_BLOCK, SCALE_BLOCK]
            scales = scales[:, None, :, None] if is_modelopt else scales
        elif scales.numel() > 1:
            strategy, algorithms[name] = "channel", "FP8_PER_CHANNEL_PER_TOKEN"
        else:
            strategy, algorithms[name] = "tensor", "FP8"
            scales = scales if is_modelopt else scales.reshape(1)
        weights["strategy"], state[f"{name}.{ROW_SCALES}"] = strategy, scales
        group = {"format": "float-quantized", "weights": weights, "targets": []}
        groups.setdefault(f"fp8_{strategy}", group)["targets"].append(name)
    if config["quant_method"] == _COMPRESSED_TENSORS:
        config["format"] = "mixed-precision"
    else:
        config["quant_algo"] = "MIXED_PRECISION"
        config["quantized_layers"] = {name: {"quant_algo": x} for name, x in algorithms.items()}


def _copy_tokenizer(model: Any, origin: Origin, folder: Path) -> None:
    """From where the model came, unless the folder has a tokenizer already."""
    source = model.config.name_or_path
    if not source or any((folder / name).exists() for name in _TOKENIZER_FILES[:2]):
        return
    options = {"revision": getattr(model.config, "_commit_hash", None), **origin.hub_options}
    # A folder that has gone is no name on a hub.
    if not Path(source).is_dir() and not options["revision"]:
        return
    for name in _TOKENIZER_FILES:
        if found := find_file(source, name, options):
            shutil.copyfile(found, folder / name)


def find_file(source: str, name: str, options: dict[str, Any]) -> str | None:
    """In a folder or on a hub. None if the model has no such file."""
    from transformers.utils import cached_file

    with suppress(OSError):
        return str(cached_file(source, name, **options) or "") or None
    return None
