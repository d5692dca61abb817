"""Write tests/fixtures/models: tiny exports, and the logits of their libraries' dequantized models.

No GPU is needed:

    pip install llmcompressor==0.15.0 nvidia-modelopt==0.49.0
    python scripts/make_model_fixtures.py

The weights are random. Activations stay unquantized for the logits, as they do in perclock.
"""

import copy
import shutil
from pathlib import Path
from typing import Any

import modelopt.torch.quantization as mtq
import torch
from compressed_tensors.quantization import disable_quantization, preset_name_to_scheme
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, CompressedTensorsConfig, Qwen2Config

OUT = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "models"
TOKENS = torch.arange(0, 32, 3)[None]


def tiny_model() -> Any:
    config = Qwen2Config(
        architectures=["Qwen2ForCausalLM"],
        vocab_size=32,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    for name, parameter in model.named_parameters():
        parameter.normal_(mean=1 if "norm" in name else 0, std=0.15)
    return model


def by_modelopt(folder: Path, is_mixed: bool) -> Any:
    model, plain = tiny_model(), tiny_model().float()
    config = copy.deepcopy(mtq.NVFP4_DEFAULT_CFG)
    for kind in ("weight", "input") if is_mixed else ():
        fp8 = {"num_bits": (4, 3), "axis": None}
        config["quant_cfg"].append({"quantizer_name": f"*self_attn*{kind}_quantizer", "cfg": fp8})
    mtq.quantize(model, config, lambda each: each(TOKENS))
    export_hf_checkpoint(model, export_dir=folder)
    stored = load_file(folder / "model.safetensors")
    for name, parameter in plain.named_parameters():
        codes, scales = stored[name], stored.get(f"{name}_scale")
        if codes.dtype == torch.uint8:
            values = NVFP4QTensor(parameter.shape, torch.float32, codes).dequantize(
                torch.float32,
                scale=scales,
                double_scale=stored[f"{name}_scale_2"],
                block_sizes={-1: 16},
            )
        elif scales is not None:
            values = FP8QTensor(parameter.shape, torch.float32, codes).dequantize(scale=scales)
        else:
            values = codes
        parameter.copy_(values)
    return plain


def by_llm_compressor(folder: Path, is_mixed: bool) -> Any:
    targets = {"FP8_DYNAMIC": ["re:.*self_attn.*_proj"], "NVFP4": ["re:.*mlp.*_proj"]}
    groups = {
        f"group_{i}": preset_name_to_scheme(*each)
        for i, each in enumerate((targets if is_mixed else {"NVFP4": ["Linear"]}).items())
    }
    model = tiny_model()
    samples = torch.utils.data.DataLoader([{"input_ids": TOKENS[0]}])
    recipe = QuantizationModifier(config_groups=groups, ignore=["lm_head"])
    model.save_pretrained(folder / "source")
    model = AutoModelForCausalLM.from_pretrained(folder / "source")
    oneshot(model=model, dataset=samples, recipe=recipe, processor=object(), pipeline="basic")
    model.save_pretrained(folder, save_compressed=True)
    shutil.rmtree(folder / "source")
    plain = AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=CompressedTensorsConfig(run_compressed=False)
    )
    return torch.nn.Module.float(plain.apply(disable_quantization))


def main() -> None:
    torch.set_grad_enabled(False)
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    logits = {"tokens": TOKENS}
    for library, export in ("modelopt", by_modelopt), ("llm_compressor", by_llm_compressor):
        for name, is_mixed in (library, False), (f"{library}_mixed", True):
            logits[name] = export(OUT / name, is_mixed)(TOKENS).logits
    save_file(logits, OUT / "logits.safetensors")
    for pattern in "*/generation_config.json", "*/recipe.yaml":
        for unused in OUT.glob(pattern):
            unused.unlink()


if __name__ == "__main__":
    main()
