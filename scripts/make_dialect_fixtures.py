"""Write tests/fixtures/dialects: checkpoints whose tensors alone do not tell what a weight means.

It needs the packages of make_format_fixtures.py, and no GPU:

    pip install comfy-kitchen==0.2.44 diffusers
    python scripts/make_dialect_fixtures.py

Each folder is a checkpoint, cut down to a few layers. FOLDER.safetensors holds their values, as the
library decodes them. ModelOpt and compressed-tensors export their folders themselves. In two, only
the tensors come from a library:

- comfy: comfy-kitchen quantizes and decodes. The markers are written as ComfyUI's ops.py does.
- deepseek_v4: torchao and ModelOpt quantize, and transformers decodes. The names and the config are
  written as transformers' quantizer_finegrained_fp8.py reads them.
"""

import copy
import json
import shutil
from pathlib import Path
from typing import Any

import make_format_fixtures as formats  # first, since it prepares PyTorch for ModelOpt
import torch
from make_format_fixtures import TOKENS, Tensors, read_checkpoint, small_llama

# isort: split
import compressed_tensors.quantization as ctq
import compressed_tensors.transform as ctt
import modelopt.torch.quantization as mtq
from comfy_kitchen.tensor import TensorCoreFP8Layout, TensorCoreMXFP8Layout, TensorCoreNVFP4Layout
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization.utils import calculate_qparams
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.export.unified_export_hf import _postprocess_safetensors
from modelopt.torch.quantization.nn.modules import tensor_quantizer
from modelopt.torch.quantization.qtensor import MXFP8QTensor, NVFP4QTensor
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoModelForCausalLM, Llama4ForCausalLM, Llama4TextConfig
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

OUT = formats.OUT.parent / "dialects"
DOWN = "model.layers.0.mlp.down_proj"
OUTPUT = "model.layers.0.self_attn.o_proj"
EXPERTS = "model.layers.0.feed_forward.experts"


def save(path: str, tensors: Tensors) -> None:
    (OUT / path).parent.mkdir(exist_ok=True)
    copies = {name: x.contiguous().clone() for name, x in tensors.items()}
    save_file(copies, OUT / f"{path}.safetensors", {"format": "pt"})


def cut_down(folder: Path, *layers: str) -> Tensors:
    kept = {name: x for name, x in read_checkpoint(folder).items() if name.startswith(layers)}
    for unused in [*folder.glob("*.safetensors*"), *folder.glob("generation_config.json")]:
        unused.unlink()
    save(f"{folder.name}/model", kept)
    return kept


def export(name: str, model: Any, config: Any, *layers: str) -> Tensors:
    mtq.quantize(model, copy.deepcopy(config), lambda m: m(TOKENS))
    export_hf_checkpoint(model, export_dir=OUT / name)
    return cut_down(OUT / name, *layers)


def decode(codes: Tensor, scales: Tensor, global_scale: Tensor, block: int = 16) -> Tensor:
    packed = NVFP4QTensor((*codes.shape[:-1], 2 * codes.shape[-1]), torch.float32, codes)
    values = packed.dequantize(scale=scales, double_scale=global_scale, block_sizes={-1: block})
    # ModelOpt decodes the code of -0 as 0, and the tests compare bits.
    is_minus_zero = torch.stack([codes & 15, codes >> 4], -1).flatten(-2) == 8
    return values.masked_fill(is_minus_zero, -0.0)


def parts(stored: Tensors, layer: str) -> tuple[Tensor, Tensor, Tensor]:
    weight = f"{layer}.weight"
    return stored[weight], stored[f"{weight}_scale"], stored[f"{weight}_scale_2"]


def round_to_nvfp4(x: Tensor, block: int, *_: Any) -> Tensor:
    q, scales, global_scale = NVFP4QTensor.quantize(x.clone(), block)
    return decode(q._quantized_data, scales, global_scale, block).to(x.dtype)


def write_modelopt_algorithms(weights: Tensors) -> None:
    # AWQ's search rounds with a CUDA kernel. ModelOpt's own CPU quantizer stands in for it.
    tensor_quantizer.dynamic_block_quant = round_to_nvfp4
    model = small_llama(weights)
    original = model.get_submodule(OUTPUT).weight.clone()
    stored = export("modelopt_awq", model, mtq.NVFP4_AWQ_LITE_CFG, OUTPUT)
    true_map = decode(*parts(stored, OUTPUT)) * stored[f"{OUTPUT}.pre_quant_scale"].float()
    save("modelopt_awq", {f"{OUTPUT}.weight": true_map, "original": original})

    stored = export("modelopt_block_32", small_llama(weights), mtq.W4A8_NVFP4_FP8_CFG, OUTPUT)
    save("modelopt_block_32", {f"{OUTPUT}.weight": decode(*parts(stored, OUTPUT), block=32)})

    wide = small_llama(weights, hidden_size=128, intermediate_size=256)
    export("modelopt_w4a8", wide, mtq.W4A8_AWQ_BETA_CFG, OUTPUT)


def small_llama4(real: Tensor) -> Any:
    config = Llama4TextConfig(
        architectures=["Llama4ForCausalLM"],
        vocab_size=32,
        hidden_size=32,
        intermediate_size=48,
        intermediate_size_mlp=48,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=16,
        num_local_experts=2,
        dtype=torch.bfloat16,
    )
    model = Llama4ForCausalLM(config).to(torch.bfloat16).eval()
    for stack in model.get_submodule(EXPERTS).parameters():
        stack.copy_(real.flatten()[: stack.numel()].view(stack.shape))
    return model


def write_modelopt_experts(real: Tensor) -> None:
    """The model keeps a stack as [experts, K, N]. The values are saved as [experts, N, K]."""
    name = f"{EXPERTS}.down_proj"
    original = small_llama4(real).get_parameter(name).mT
    stored = export("modelopt_experts", small_llama4(real), mtq.NVFP4_DEFAULT_CFG, name)
    codes, scales = (stored[each].mT.contiguous() for each in (name, f"{name}_weight_scale"))
    values = decode(codes, scales, stored[f"{name}_weight_scale_2"])
    save("modelopt_experts", {name: values, "original": original})
    for folder, config in {
        "modelopt_experts_fp8": mtq.FP8_DEFAULT_CFG,
        "modelopt_experts_fp8_rows": mtq.FP8_PER_CHANNEL_PER_TOKEN_CFG,
    }.items():
        export(folder, small_llama4(real), config, name)


def write_modelopt_swizzled(real: Tensor) -> None:
    """One file, before and after the step that ends the export of a diffusion model."""
    tensors = {}
    for layer, x in {"whole": real[:128, :256], "ragged": real[128:168, :96]}.items():
        q, scales, global_scale = NVFP4QTensor.quantize(x.clone(), 16)
        tensors[f"{layer}.weight"], tensors[f"{layer}.weight_scale"] = q._quantized_data, scales
        tensors[f"{layer}.weight_scale_2"] = global_scale
    save("modelopt_unprocessed/model", tensors)
    config = json.loads((formats.OUT / "modelopt/config.json").read_text())["quantization_config"]
    swizzled: dict[str, Any] = {"enable_swizzle_layout": True}
    marked: dict[str, Any] = {
        "enable_layerwise_quant_metadata": True,
        "padding_strategy": "row_col",
    }
    for folder, options in {
        "modelopt_swizzled": swizzled,
        "modelopt_swizzled_marked": swizzled | marked,
        "modelopt_unswizzled_marked": marked,
    }.items():
        save(f"{folder}/model", tensors)
        _postprocess_safetensors(OUT / folder, hf_quant_config=config, **options)


def write_comfy(real: Tensor) -> None:
    tensors, values = {}, {}
    for name, layout, x, options in [
        ("nvfp4", TensorCoreNVFP4Layout, real[:128, :64], {}),
        ("mxfp8", TensorCoreMXFP8Layout, real[:32, :96], {}),
        ("float8_e5m2", TensorCoreFP8Layout, real[:16, :32], {"dtype": torch.float8_e5m2}),
    ]:
        codes, params = layout.quantize(x.float().contiguous(), **options)
        for suffix, tensor in layout.state_dict_tensors(codes, params).items():
            tensors[f"{name}.weight{suffix}"] = tensor
        marker = json.dumps({"format": name}).encode()
        tensors[f"{name}.comfy_quant"] = torch.tensor(list(marker), dtype=torch.uint8)
        values[f"{name}.weight"] = layout.dequantize(codes, params)
    save("comfy/model", tensors)
    save("comfy", values)


def write_deepseek(real: Tensor) -> None:
    fp4, fp4_scales = formats.mxfp4(real[:8, :64])
    fp8, fp8_scales = MXFP8QTensor.quantize(real[8:40, :64].clone())
    tensors, values = {}, {}
    for layer, (codes, scales) in {
        "ffn.experts.0.w1": (fp4.view(torch.int8), fp4_scales),
        "ffn.experts.0.w2": (fp4.view(torch.float4_e2m1fn_x2), fp4_scales),
        "attn.wq_a": (fp8._quantized_data, fp8_scales[:2]),
    }.items():
        tensors[f"{layer}.weight"] = codes
        tensors[f"{layer}.scale"] = scales.view(torch.float8_e8m0fnu)
        values[f"{layer}.weight"] = Fp8Dequantize(None)._dequantize_one(
            codes, tensors[f"{layer}.scale"], torch.float32
        )
    save("deepseek_v4/model", tensors)
    save("deepseek_v4", values)
    config = {"quant_method": "fp8", "scale_fmt": "ue8m0", "weight_block_size": [16, 32]}
    (OUT / "deepseek_v4/config.json").write_text(json.dumps({"quantization_config": config}))


def compress(name: str, model: Any, *layers: str) -> Tensors:
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(OUT / name)
    compressor.update_config(OUT / name)
    return cut_down(OUT / name, *layers)


def write_compressed_tensors_rotated(model: Any) -> None:
    """down_proj rotates its input at run time. o_proj's rotation is fused into it."""
    down, output = ["re:.*down_proj$"], ["re:.*o_proj$"]
    steps = [
        ctt.TransformArgs(targets=down, location="input"),
        ctt.TransformArgs(targets=down + output, location="weight_input", inverse=True),
    ]
    scheme = ctt.TransformScheme(type="hadamard", head_dim=16, apply=steps)
    ctt.apply_transform_config(model, ctt.TransformConfig(config_groups={"R4": scheme}))
    config = ctq.QuantizationConfig(config_groups={"NVFP4": ["Linear"]}, ignore=["lm_head"])
    ctq.apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "quantization_scheme"):
            module.register_forward_pre_hook(formats.calibrate)
    model.apply(ctq.disable_quantization)(TOKENS)
    compress("compressed_tensors_rotated", model, DOWN, OUTPUT)


def write_compressed_tensors_blocks(model: Any) -> None:
    """Blocks of 32×80 give down_proj a 2×2 grid of scales, which the shapes do not explain."""
    args = ctq.QuantizationArgs(type="float", strategy="block", block_structure=[32, 80])
    scheme = ctq.QuantizationScheme(targets=[DOWN], weights=args)
    ctq.apply_quantization_config(model, ctq.QuantizationConfig(config_groups={"blocks": scheme}))
    layer = model.get_submodule(DOWN)
    blocks = layer.weight.view(2, 32, 2, 80)
    layer.weight_scale.copy_(calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args)[0])
    stored = compress("compressed_tensors_blocks", model, DOWN)
    scales = stored[f"{DOWN}.weight_scale"].float()
    values = ctq.dequantize(stored[f"{DOWN}.weight"], scales, args=args)
    save("compressed_tensors_blocks", {f"{DOWN}.weight": values})


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    weights = AutoModelForCausalLM.from_pretrained(formats.MODEL, dtype=torch.bfloat16).state_dict()
    real = weights["model.layers.10.mlp.up_proj.weight"]
    torch.manual_seed(0)
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    write_comfy(real)
    write_deepseek(real)
    write_modelopt_swizzled(real)
    write_compressed_tensors_rotated(small_llama(weights))
    write_compressed_tensors_blocks(small_llama(weights))
    write_modelopt_experts(real)
    write_modelopt_algorithms(weights)


if __name__ == "__main__":
    main()
