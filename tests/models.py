"""Tiny random models of transformers, and copies of them with dequantized weights."""

import copy
from pathlib import Path

import pytest
from checkpoints import E2M1
from layers import torch

transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

EXPORTS = Path(__file__).parent / "fixtures/models"
DECODER = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 144,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
EXPERTS = DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
CONFIGS = {
    "llama": DECODER,
    "qwen2": DECODER,
    "qwen3": DECODER,
    "gemma": DECODER,
    "gemma3_text": DECODER,
    "gpt2": {"vocab_size": 96, "n_embd": 64, "n_layer": 2, "n_head": 4, "eos_token_id": 1},
    "t5": {"vocab_size": 96, "d_model": 64, "d_kv": 16, "d_ff": 144, "num_layers": 2},
}
every_family = pytest.mark.parametrize("family", CONFIGS)


def tiny(family="llama", dtype=torch.bfloat16, **changes):
    settings = CONFIGS.get(family, EXPERTS) | changes
    config = transformers.AutoConfig.for_model(family, **settings)
    kind = "AutoModelForSeq2SeqLM" if family == "t5" else "AutoModelForCausalLM"
    model = getattr(transformers, kind).from_config(config, dtype=dtype).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias") or (parameter.ndim > 1 and family != "t5"):
            parameter.data.normal_(std=0.1)
    return model


@torch.no_grad()
def logits_of(model, batch=2, length=7):
    ids = (torch.arange(batch * length, device=model.device) * 5 % 31).view(batch, length)
    more = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    return model(ids, **more).logits


def values_in(state, layer):
    """From ModelOpt's tensors, by the format's definition."""
    pairs = state[f"{layer}.weight"]
    codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten(1).long()
    scales = state[f"{layer}.weight_scale"].double().repeat_interleave(16, 1)
    table = torch.tensor(E2M1, device=codes.device)
    return table[codes] * scales * state[f"{layer}.weight_scale_2"]


def dequantized(original, converted):
    """The original in float64, with the converted model's rounded weights."""
    reference, state = copy.deepcopy(original).double(), converted.state_dict()
    for name, layer in reference.named_modules():
        if f"{name}.weight_scale_2" in state:
            values = values_in(state, name)
            layer.weight.data = values if isinstance(layer, torch.nn.Linear) else values.T
    return reference


def tensors_in(folder):
    files = sorted(Path(folder).glob("*.safetensors"))
    return dict(sorted(item for file in files for item in safetensors.load_file(file).items()))


def edit(folder, change):
    tensors = {name: each.clone() for name, each in tensors_in(folder).items()}
    change(tensors)
    safetensors.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
