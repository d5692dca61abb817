"""perclock.from_pretrained, and save_pretrained on its result."""

import json
import re
import shutil

import pytest
from layers import assert_equal_states, both_classes, relative_error, torch
from models import (
    EXPORTS,
    edit,
    every_family,
    logits_of,
    safetensors,
    tensors_in,
    tiny,
    transformers,
)

import perclock
from perclock import InputError, lossless, nvfp4

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
every_export = pytest.mark.parametrize(
    "export", ["modelopt", "modelopt_mixed", "llm_compressor", "llm_compressor_mixed"]
)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    torch.manual_seed(0)
    return request.param


def config_in(folder):
    return json.loads((folder / "config.json").read_text())


@pytest.mark.filterwarnings("ignore:plain transformers would")
@every_family
@both_classes
def test_each_family_converts_saves_and_reloads(tmp_path, device, family, kind):
    model = tiny(family).to(device)
    model.save_pretrained(tmp_path / "bf16", max_shard_size="40KB")
    streamed = perclock.from_pretrained(tmp_path / "bf16", kind, device_map=device)
    account = perclock.convert(model, kind)
    assert_equal_states(streamed.state_dict(), model.state_dict())
    assert (streamed.conversion.errors, streamed.conversion.fused) == (
        account.errors,
        account.fused,
    )

    for dialect in ["compressed-tensors", "modelopt"] if kind == "nvfp4" else [None]:
        model.save_pretrained(tmp_path / "saved", dialect=dialect)
        method = config_in(tmp_path / "saved").get("quantization_config", {}).get("quant_method")
        assert method == dialect
        again = perclock.from_pretrained(
            tmp_path / "saved", None if dialect else kind, device_map=device
        )
        assert torch.equal(logits_of(again), logits_of(model))
    assert not hasattr(model.config, "quantization_config")


@every_export
def test_an_export_gives_the_logits_of_its_librarys_dequantized_model(device, export):
    expected = safetensors.load_file(EXPORTS / "logits.safetensors", device)
    model = perclock.from_pretrained(EXPORTS / export, device_map=device, dtype=torch.float32)
    # compressed-tensors rounds the weights to BF16.
    tolerance = 1e-5 if export.startswith("modelopt") else 0.01
    assert relative_error(model(expected["tokens"]).logits.detach(), expected[export]) < tolerance

    model = perclock.from_pretrained(EXPORTS / export, "nvfp4", device_map=device)
    assert relative_error(model(expected["tokens"]).logits.detach(), expected[export]) < 0.03
    block = model.model.layers[0]
    assert type(block.mlp.up_proj) is nvfp4.Linear
    assert type(block.self_attn.k_proj) is (lossless if "mixed" in export else nvfp4).Linear
    assert type(model.lm_head) is torch.nn.Linear
    assert len(model.conversion.fused) == 4


@every_export
def test_an_export_is_saved_again_as_it_was(tmp_path, export):
    model = perclock.from_pretrained(EXPORTS / export)
    model.save_pretrained(tmp_path / "same")
    assert_equal_states(tensors_in(tmp_path / "same"), tensors_in(EXPORTS / export))
    ours, theirs = (config_in(each) for each in (tmp_path / "same", EXPORTS / export))
    assert ours["quantization_config"] == theirs["quantization_config"]

    perclock.convert(model, "nvfp4", convert_head=True)
    for dialect in "modelopt", "compressed-tensors":
        model.save_pretrained(tmp_path / "other", dialect=dialect)
        again = perclock.from_pretrained(tmp_path / "other")
        assert again.conversion.layers == model.conversion.layers | {"lm_head": "nvfp4"}
        assert relative_error(logits_of(again), logits_of(model)) < 1e-3


@pytest.mark.parametrize("source", ["llama", "gemma", "qwen2", "modelopt_mixed"])
def test_plain_transformers_reads_our_compressed_tensors(tmp_path, source):
    pytest.importorskip("compressed_tensors")
    if source == "modelopt_mixed":
        model = perclock.from_pretrained(EXPORTS / source)
    else:
        perclock.convert(model := tiny(source), "nvfp4")
    model.save_pretrained(tmp_path, dialect="compressed-tensors")
    options = {"quantization_config": transformers.CompressedTensorsConfig(run_compressed=False)}
    plain, problems = type(model).from_pretrained(tmp_path, output_loading_info=True, **options)
    assert not any(problems.values())
    assert relative_error(logits_of(plain), logits_of(model)) < 0.03


@pytest.mark.filterwarnings("ignore:.*could not be converted")
@pytest.mark.parametrize("family", ["gpt2", "qwen3_moe"])
def test_plain_transformers_refuses_what_it_would_leave_random(tmp_path, family):
    perclock.convert(model := tiny(family), "nvfp4")
    model.save_pretrained(tmp_path)
    assert torch.equal(logits_of(perclock.from_pretrained(tmp_path)), logits_of(model))
    with pytest.raises(RuntimeError):
        type(model).from_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="would leave some of these layers random"):
        model.save_pretrained(tmp_path, dialect="compressed-tensors")


@pytest.mark.parametrize("sizes", [("1GB", "20KB"), ("20KB", "1GB")])
def test_a_second_save_leaves_nothing_of_the_first(tmp_path, sizes):
    tiny().save_pretrained(tmp_path, max_shard_size=sizes[0])
    perclock.convert(model := tiny(), "nvfp4")
    with pytest.raises(InputError, match="quantized otherwise"):
        model.save_pretrained(tmp_path, variant="fp4")
    model.save_pretrained(tmp_path, max_shard_size=sizes[1])
    assert len(list(tmp_path.glob("model.safetensors*"))) == 1
    assert torch.equal(logits_of(perclock.from_pretrained(tmp_path)), logits_of(model))


def test_the_base_model_inside_a_converted_one_saves_too(tmp_path):
    perclock.convert(model := tiny(), "nvfp4")
    model.model.save_pretrained(tmp_path)
    assert_equal_states(perclock.from_pretrained(tmp_path).state_dict(), model.model.state_dict())


def test_falcons_own_linear_layers_are_converted():
    config = transformers.FalconConfig(
        vocab_size=96, hidden_size=64, num_hidden_layers=1, num_attention_heads=4
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    expected = logits_of(model)
    assert len(perclock.convert(model, "lossless").layers) == 4
    assert relative_error(logits_of(model), expected) < 0.02


LAYER = "model.layers.1.mlp.up_proj"


@pytest.mark.parametrize("source", ["bf16", "modelopt", "llm_compressor"])
def test_a_missing_extra_or_misshapen_tensor_is_named(tmp_path, source):
    whole, folder = EXPORTS / source, tmp_path / "broken"
    if source == "bf16":
        tiny("qwen2").save_pretrained(whole := tmp_path / source)
    own = [x for x in tensors_in(whole) if x.startswith(f"{LAYER}.weight")]
    others = ["model.norm.weight", "lm_head.weight", "model.layers.0.self_attn.k_proj.bias"]
    changes = [(x, lambda t, x=x: t.pop(x)) for x in own + others]
    changes += [
        (x, lambda t, x=x: t.update({x: torch.cat([t[x].reshape(t[x].shape or 1)] * 3)}))
        for x in own + others
    ]
    changes += [(LAYER, lambda t: [t.pop(x) for x in list(t) if x.startswith(LAYER)])]
    for extra in "model.extra.weight", f"{LAYER}.lora_A", f"{LAYER}.bias":
        changes += [(extra, lambda t, x=extra: t.update({x: torch.ones(16, 16)}))]
    for name, change in changes:
        shutil.copytree(whole, folder, dirs_exist_ok=True)
        edit(folder, change)
        with pytest.raises(InputError, match=re.escape(name.removesuffix("_packed"))):
            perclock.from_pretrained(folder, "nvfp4")


def test_awq_and_blocks_of_fp8_keep_their_values(tmp_path):
    original, awq, fp8 = tiny(), "model.layers.0.self_attn.k_proj", "model.layers.0.mlp.up_proj"
    original.save_pretrained(tmp_path)
    smoothing, scales = torch.rand(64) + 0.5, torch.tensor([[0.05], [0.1], [0.07]])
    q, codes = (
        nvfp4.quantize(torch.randn(32, 64) / 10),
        torch.randn(144, 64).to(torch.float8_e4m3fn),
    )
    stored = {
        f"{awq}.weight": q.codes,
        f"{awq}.weight_scale": q.scales.view(torch.float8_e4m3fn),
        f"{awq}.weight_scale_2": q.global_scale,
        f"{awq}.pre_quant_scale": smoothing,
        f"{fp8}.weight": codes,
        f"{fp8}.weight_scale_inv": scales,
    }
    edit(tmp_path, lambda tensors: tensors.update(stored))
    original.float()
    original.get_submodule(awq).weight.data = nvfp4.dequantize(q) * smoothing
    original.get_submodule(fp8).weight.data = codes.float() * scales.repeat_interleave(64, 0)[:144]
    model = perclock.from_pretrained(tmp_path, dtype=torch.float32)
    assert relative_error(logits_of(model), logits_of(original)) < 1e-5
    assert "expanded to float32" in str(model.conversion)
    model.save_pretrained(tmp_path / "again")
    assert torch.equal(logits_of(perclock.from_pretrained(tmp_path / "again")), logits_of(model))


@both_classes
def test_a_device_map_that_offloads_gives_the_same_logits(tmp_path, device, kind):
    tiny("qwen2").save_pretrained(tmp_path / "bf16")
    whole = perclock.from_pretrained(tmp_path / "bf16", kind, device_map=device, fuse=False)
    parts = "model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm", "lm_head"
    places = dict.fromkeys(parts, 0 if device == "cuda" else "cpu")
    places["model.layers.1"] = "cpu" if device == "cuda" else "disk"
    split = perclock.from_pretrained(
        tmp_path / "bf16", kind, device_map=places, offload_folder=tmp_path / "offload"
    )
    assert relative_error(logits_of(split), logits_of(whole)) < 0.02
    assert split.model.layers[1].mlp.up_proj.packed_weight.is_cpu
    automatic = perclock.from_pretrained(tmp_path / "bf16", kind, device_map="auto", fuse=False)
    assert relative_error(logits_of(automatic).cpu(), logits_of(whole).cpu()) < 0.03


def test_options_reach_transformers_and_unsupported_ones_are_refused(tmp_path):
    tiny(dtype=torch.float32).save_pretrained(tmp_path)
    model = perclock.from_pretrained(
        tmp_path, "lossless", dtype="bfloat16", use_cache=False, attn_implementation="eager"
    )
    assert (model.config.use_cache, model.config._attn_implementation) == (False, "eager")
    assert perclock.from_pretrained(tmp_path).conversion.layers == {}
    with pytest.raises(InputError, match="it is float32, and lossless packs bfloat16"):
        perclock.from_pretrained(tmp_path, "lossless")
    with pytest.raises(InputError, match="ignore_mismatched_sizes"):
        perclock.from_pretrained(tmp_path, ignore_mismatched_sizes=True)
    with pytest.raises(InputError, match="expected a model's folder"):
        perclock.from_pretrained(tmp_path / "absent")
    with pytest.raises(InputError, match="need weights="):
        perclock.from_pretrained(tmp_path, skip="down_proj")
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="load_adapter"):
        perclock.from_pretrained(tmp_path)


def test_smollm2_loads_generates_saves_and_reloads(tmp_path):
    if torch.cuda.is_available():
        pytest.skip("it runs on the CPU, and needs the hub")
    model = perclock.from_pretrained(SMOL, weights="nvfp4")
    assert len(model.conversion.errors) == 30 * 7
    assert model.conversion.mean_error <= 0.083
    model.save_pretrained(tmp_path)
    again = perclock.from_pretrained(tmp_path)
    assert torch.equal(logits_of(again), logits_of(model))
    assert again.lm_head.weight is again.model.embed_tokens.weight

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    chat = transformers.pipeline("text-generation", model=again, tokenizer=tokenizer)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    (answer,) = chat(question, max_new_tokens=8, do_sample=False)
    assert "Paris" in answer["generated_text"][-1]["content"]
