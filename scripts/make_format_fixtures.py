"""Write tests/fixtures/formats: expected values for the quantizers and the checkpoint reader.

Every expected byte comes from the library that defines it. No GPU is needed:

    pip install torch==2.16.0 nvidia-modelopt==0.49.0 compressed-tensors==0.21.0 \\
        torchao==0.18.0 transformers==5.27.1 accelerate==1.16.0 safetensors==0.8.0
    python scripts/make_format_fixtures.py

The real weights are slices of SmolLM2-135M-Instruct by Hugging Face, under the Apache License 2.0:
https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct
"""

import shutil
from pathlib import Path
from typing import Any

import torch

if not hasattr(torch.jit, "script"):  # gone from PyTorch; ModelOpt uses it on one backward pass
    vars(torch.jit)["script"] = lambda function: function

import compressed_tensors.quantization as ctq
import modelopt.torch.quantization as mtq
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP8QTensor, NVFP4QTensor
from safetensors.torch import load_file, save_file
from torch import Tensor
from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx
from torchao.prototype.mx_formats.utils import to_blocked
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OUT = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "formats"
DECODED = ("model.layers.0.self_attn.k_proj", "model.layers.0.mlp.down_proj")
TOKENS = torch.arange(32)[None]  # the calibration input

Tensors = dict[str, Tensor]


def save(name: str, tensors: Tensors) -> None:
    save_file({k: v.contiguous().clone() for k, v in tensors.items()}, OUT / f"{name}.safetensors")


def full_mantissa(x: Tensor) -> Tensor:
    """Widen BF16 to F32, with noise in the 16 new bits."""
    noise = torch.randint(1 << 16, x.shape, dtype=torch.int32)
    return (x.float().view(torch.int32) | noise).view(torch.float32)


def neighbours(x: Tensor) -> Tensor:
    """[rows, n] to [rows, 3, n]: one ulp nearer to zero, the value, and one ulp further."""
    return torch.stack([x.nextafter(0 * x), x, x.nextafter(2 * x)], dim=1)


def ties() -> Tensor:
    """E2M1 ties under each of the 126 positive E4M3 scales, then the 125 ties between those."""
    scales = torch.arange(1, 127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()[:, None]
    half = neighbours(scales * torch.tensor([6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5]))
    half[:, :, 0] = 6 * scales  # fixes each block's scale; 6 × 448 makes the global scale 1
    midpoints = (scales[:-1] + scales[1:]) / 2
    between = neighbours(6 * midpoints * torch.arange(-8, 8) / 8)
    return torch.cat([torch.cat([half, -half], dim=2), between]).flatten(1)


def zeros(real: Tensor) -> Tensor:
    x = real[:4, :64].clone()
    x[0, :16] = 0.0
    x[0, 32:48] = -0.0
    x[1, 0::4], x[1, 1::4], x[1, 2::4] = -0.0, -1e-6, 1e-6
    x[2] = 0.0
    x[2, 17], x[2, 63] = -0.25, 0.25
    return x


def tiny() -> Tensor:
    """Scales from 2^-5 to below E4M3's range, then F32 subnormals. The global scale is 1."""
    maxima = [2688.0, *(6 * m * 2.0**e for e in range(-6, -14, -1) for m in (2, 1.7, 1.5, 1.2))]
    maxima += [1e-10, 1e-30, 2.0**-126, 2.0**-127, 2.0**-140, 2.0**-146, 2.0**-149]
    return (torch.tensor(maxima)[:, None] * (torch.arange(-8, 8) / 8)).reshape(-1, 64)


def nvfp4_decode(codes: Tensor, scales: Tensor, global_scale: Tensor) -> Tensor:
    packed = NVFP4QTensor((codes.shape[0], 2 * codes.shape[1]), torch.float32, codes)
    return packed.dequantize(scale=scales, double_scale=global_scale, block_sizes={-1: 16})


def write_quantizer(real: Tensor) -> None:
    cases = {  # name: (input, the global scale if it is given)
        "real_bf16": (real[:40, :192], None),
        "real_f16": (full_mantissa(real[40:56, :96]).half(), None),
        "real_f32": (full_mantissa(real[56:72, :96]), None),
        "ties": (ties(), None),
        "zeros": (zeros(real), None),
        "tiny": (tiny(), None),
        "given_small": (real[72:88, :96], torch.tensor(1.1e-4)),
        "given_large": (real[88:104, :96], torch.tensor(7.3)),
        # Near ties, where the order of the FP32 operations decides the result.
        "given_ties": (ties() * 0.3, torch.tensor(0.3)),
    }
    out = {}
    for name, (x, given) in cases.items():
        q, scales, g = NVFP4QTensor.quantize(x.clone(), 16, weights_scaling_factor_2=given)
        out[f"{name}.input"], out[f"{name}.codes"] = x, q._quantized_data
        out[f"{name}.scales"], out[f"{name}.global_scale"] = scales.view(torch.uint8), g
        if name == "real_bf16":
            out[f"{name}.decoded"] = nvfp4_decode(q._quantized_data, scales, g)
    out["tiled.rows"] = torch.randint(1, 256, (130, 5), dtype=torch.uint8)
    out["tiled.tiles"] = to_blocked(out["tiled.rows"]).flatten()
    save("quantizer", out)


def mxfp4(x: Tensor) -> tuple[Tensor, Tensor]:
    scales, codes = to_mx(x.contiguous(), torch.float4_e2m1fn_x2, 32, ScaleCalculationMode.RCEIL)
    return codes.view(torch.uint8), scales.view(torch.uint8)


def write_mx(real: Tensor) -> None:
    x = real[:130, :160].float()
    x[1, 32:64] = 0.0
    out = {"input": x}
    out["mxfp4.codes"], out["mxfp4.scales"] = mxfp4(x.clone())
    for name, (q, scales) in {
        "mxfp8": MXFP8QTensor.quantize(x.clone()),
        "fp8_block": FP8QTensor.quantize(x.clone(), block_sizes={-2: 128, -1: 128}),
        "fp8_tensor": FP8QTensor.quantize(x.clone()),
    }.items():
        out[f"{name}.codes"], out[f"{name}.scales"] = q._quantized_data.view(torch.uint8), scales
    save("mx", out)


def write_gpt_oss(real: Tensor) -> None:
    codes, scales = mxfp4(real[:16, :64])
    blocks, scales = codes.reshape(2, 8, 2, 16), scales.reshape(2, 8, 2)
    save("gpt_oss", {"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scales})
    decoded = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    save("gpt_oss_decoded", {"experts.down_proj": decoded.transpose(1, 2)})


def small_llama(weights: Tensors, hidden_size: int = 64, intermediate_size: int = 160) -> Any:
    config = LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=32,
        hidden_size=hidden_size,
        intermediate_size=intermediate_size,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        dtype=torch.bfloat16,
    )
    model = LlamaForCausalLM(config).to(torch.bfloat16).eval()
    for name, parameter in model.named_parameters():
        parameter.copy_(weights[name][tuple(slice(n) for n in parameter.shape)])
    return model


def read_checkpoint(folder: Path) -> Tensors:
    return {k: v for shard in folder.glob("*.safetensors") for k, v in load_file(shard).items()}


def write_modelopt(model: Any) -> None:
    folder = OUT / "modelopt"
    mtq.quantize(model, mtq.NVFP4_DEFAULT_CFG, lambda m: m(TOKENS))
    export_hf_checkpoint(model, export_dir=folder)
    stored = read_checkpoint(folder)
    parts = ("weight", "weight_scale", "weight_scale_2")
    out = {f"{m}.weight": nvfp4_decode(*(stored[f"{m}.{p}"] for p in parts)) for m in DECODED}
    save("modelopt_decoded", out)


def calibrate(linear: Any, inputs: tuple[Tensor]) -> None:
    """Feed minima and maxima to compressed-tensors, which has no observers of its own."""
    linear.input_global_scale.copy_(generate_gparam(*inputs[0].aminmax()))
    linear.weight_global_scale.copy_(generate_gparam(*linear.weight.aminmax()))
    low, high = linear.weight.unflatten(1, (-1, 16)).aminmax(dim=2)
    args = linear.quantization_scheme.weights
    linear.weight_scale.copy_(calculate_qparams(low, high, args, linear.weight_global_scale)[0])


def write_compressed_tensors(model: Any) -> None:
    folder = OUT / "compressed_tensors"
    config = ctq.QuantizationConfig(config_groups={"NVFP4": ["Linear"]}, ignore=["lm_head"])
    ctq.apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "quantization_scheme"):
            module.register_forward_pre_hook(calibrate)
    model.apply(ctq.disable_quantization)(TOKENS)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder, max_shard_size="20KB")
    compressor.update_config(folder)
    compressor.decompress_model(model)
    stored, out = read_checkpoint(folder), {}
    for name in DECODED:
        module = model.get_submodule(name)
        shape, args = module.weight.shape, module.quantization_scheme.weights
        values = unpack_fp4_from_uint8(stored[f"{name}.weight_packed"], *shape, torch.float32)
        scales, g = stored[f"{name}.weight_scale"].float(), stored[f"{name}.weight_global_scale"]
        out[f"{name}.weight"] = ctq.dequantize(values, scales, args=args, global_scale=g)
        out[f"{name}.weight.decompressed"] = module.weight
    save("compressed_tensors_decoded", out)


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    weights = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16).state_dict()
    real = weights["model.layers.10.mlp.up_proj.weight"]
    torch.manual_seed(0)
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    write_quantizer(real)
    write_mx(real)
    write_gpt_oss(real)
    write_modelopt(small_llama(weights))
    write_compressed_tensors(small_llama(weights))
    for unused in OUT.glob("*/generation_config.json"):
        unused.unlink()


if __name__ == "__main__":
    main()
