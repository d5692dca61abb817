"""`perclock.from_pretrained`, through the quantizer interface of transformers."""

import copy
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from perclock._errors import InputError
from perclock._models.api import Request
from perclock._models.loading import Loading
from perclock._models.saving import find_file

_HUB_OPTIONS = "cache_dir", "local_files_only", "proxies", "revision", "subfolder", "token"
_UNSUPPORTED = (
    "distributed_config",
    "gguf_file",
    "ignore_mismatched_sizes",
    "quantization_config",
    "state_dict",
    "tp_plan",
    "tp_size",
)


@register_quantization_config("perclock")
class _Config(QuantizationConfigMixin):  # type: ignore[misc]
    """It exists only while a model loads. No checkpoint names it."""

    def __init__(self, request: Request, variant: str | None, narrows: bool) -> None:
        self.quant_method = "perclock"
        self.request, self.variant, self.narrows = request, variant, narrows

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": self.quant_method}


@register_quantizer("perclock")
class _Quantizer(HfQuantizer):  # type: ignore[misc]
    is_trainable = True

    def is_serializable(self) -> bool:
        return True

    def update_dtype(self, dtype: torch.dtype) -> torch.dtype:
        is_narrowed = self.quantization_config.narrows and dtype == torch.float32
        return torch.bfloat16 if is_narrowed else dtype

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str], **_: Any
    ) -> None:
        first, variant = Path(checkpoint_files[0]), self.quantization_config.variant
        if first.suffix != ".safetensors":
            raise InputError(
                f"{first}: it is no safetensors file; load the model with transformers, "
                "and call perclock.convert"
            )
        index = first.with_name(f"model.safetensors.index{f'.{variant}' if variant else ''}.json")
        self._model, self._path = model, index if len(checkpoint_files) > 1 else first

    def update_weight_conversions(self, weight_conversions: list[Any]) -> list[Any]:
        """Only now is it known which layer a name in the checkpoint means."""
        model = self._model
        renamings = [each for each in weight_conversions if isinstance(each, WeightRenaming)]
        converters = [each for each in weight_conversions if isinstance(each, WeightConverter)]

        def rename(name: str, slots: dict[str, Any] | None) -> tuple[str, bool]:
            key, pattern = rename_source_key(
                name, renamings, converters, model.base_model_prefix, slots
            )
            if slots and key not in slots and name in slots:
                return name, False
            return key, pattern is not None

        self.loading = Loading(model, self._path, self.quantization_config.request, rename)
        self.own_ignored_keys = model._keys_to_ignore_on_load_unexpected
        model._keys_to_ignore_on_load_unexpected = {
            *(self.own_ignored_keys or ()),
            *self.loading.ignored_keys,
        }
        return weight_conversions

    def param_element_size(self, model: Any, param_name: str, param: torch.Tensor) -> float:
        return self.loading.stand_in_bytes.get(param_name, param.element_size())


def load(source: str, request: Request, options: dict[str, Any]) -> Any:
    for name in _UNSUPPORTED:
        if options.get(name):
            raise InputError(f"{name}=: perclock.from_pretrained does not support it")
    if source.startswith((".", "/")) and not Path(source).is_dir():
        raise InputError(f"{source}: expected a model's folder, or a name on the hub")
    wants_information = options.pop("output_loading_info", False)
    hub_options = {name: options[name] for name in _HUB_OPTIONS if name in options}
    if find_file(source, "adapter_config.json", hub_options):
        raise InputError(
            f"{source}: it holds a PEFT adapter; load its base model, and then call load_adapter"
        )
    config, options = _config_of(source, options)
    stored_config = _take_quantization_config(config)
    # The checkpoint's reader looks for it beside the weights, and transformers does not fetch it.
    hf_quant_config = find_file(source, "hf_quant_config.json", hub_options)

    narrows = (
        request.rounds
        and not (
            stored_config or hf_quant_config or options.get("dtype") or options.get("torch_dtype")
        )
        and str(options.get("device_map")) not in ("None", "cpu")
        and torch.cuda.is_available()
    )
    model, information = _class_of(config, options).from_pretrained(
        source,
        config=config,
        quantization_config=_Config(request, options.get("variant"), narrows),
        output_loading_info=True,
        **options,
    )
    quantizer = model.hf_quantizer
    quantizer.remove_quantization_config(model)  # from here on it is like any converted model
    model._keys_to_ignore_on_load_unexpected = quantizer.own_ignored_keys
    loading: Loading = quantizer.loading
    loading.check(model, information["missing_keys"], information["unexpected_keys"])
    model.conversion = loading.finish(model)

    model._origin = origin = loading.origin
    origin.config = stored_config
    if hf_quant_config:
        origin.hf_quant_config = Path(hf_quant_config).read_text(encoding="utf-8-sig")
    # A token must not end up in a pickle of the model.
    origin.hub_options = {
        x: hub_options[x]
        for x in ("cache_dir", "local_files_only", "subfolder")
        if x in hub_options
    }
    return (model, information) if wants_information else model


def _config_of(source: str, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """And the options that are left once it has taken its own, such as `use_cache`."""
    given = options.pop("config", None)
    if isinstance(given, transformers.PreTrainedConfig):
        return copy.deepcopy(given), options
    shared = *_HUB_OPTIONS, "trust_remote_code", "force_download"
    kept = {
        x: options.pop(x) for x in ("dtype", "torch_dtype", "attn_implementation") if x in options
    }
    config, rest = transformers.AutoConfig.from_pretrained(
        given or source, return_unused_kwargs=True, **options
    )
    rest = {name: value for name, value in rest.items() if name in options}
    return config, rest | kept | {name: options[name] for name in shared if name in options}


def _take_quantization_config(config: Any) -> dict[str, Any] | None:
    found = None
    for each in config.get_text_config(decoder=True), config:
        found = vars(each).pop("quantization_config", None) or found
    layout = "checkpoint_weight_scale_layout", "swap_weight_nibbles"  # we save the usual one
    return (
        {key: value for key, value in dict(found).items() if key not in layout} if found else None
    )


def _class_of(config: Any, options: dict[str, Any]) -> Any:
    """The one that wrote the checkpoint, or else the most likely."""
    remote = getattr(config, "auto_map", None) or {}
    for name in config.architectures or ():
        if hasattr(transformers, name) and not (remote and options.get("trust_remote_code")):
            return getattr(transformers, name)
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    is_causal = (
        "AutoModelForCausalLM" in remote or type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    )
    return transformers.AutoModelForCausalLM if is_causal else transformers.AutoModel
