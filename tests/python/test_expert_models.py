"""Mixtures of experts in transformers: converted, loaded as they are published, and saved."""

import copy
import json

import pytest
from checkpoints import E2M1
from layers import assert_equal_states, relative_error, torch
from models import edit, logits_of, safetensors, tensors_in, tiny, transformers

import perclock
from perclock import InputError, moe, mxfp4, nvfp4

SIZES = {"intermediate_size": 96, "num_local_experts": 4}
FAMILIES = {"gpt_oss": SIZES, "qwen3_moe": {}, "mixtral": SIZES}
every_family = pytest.mark.parametrize("family", FAMILIES)
both_formats = pytest.mark.parametrize("kind", ["nvfp4", "mxfp4"])


@pytest.fixture
def device(torch_anywhere):
    return torch.empty(0).device.type


def tiny_mixture(family, **changes):
    """In float32, so that no rounding changes a router's choice. The experts outweigh the rest."""
    model = tiny(family, torch.float32, **FAMILIES.get(family, {}) | changes)
    for name, parameter in model.named_parameters():
        parameter.data *= 4 if ".experts." in name else 1
    return model


def values_of(pairs, scales, scale=1):
    """By the formats' definition."""
    codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2).long()
    factors = (
        (scales.float() - 127).exp2() if scales.dtype == torch.uint8 else scales.float() * scale
    )
    table = torch.tensor(E2M1, device=codes.device)
    return table[codes] * factors.repeat_interleave(codes.shape[-1] // scales.shape[-1], -1)


def dequantized_copy(source, folder):
    """Plain transformers on the values of a checkpoint, in any of the layouts."""
    tensors = tensors_in(source)
    for name in list(tensors):
        if name.endswith("_blocks"):
            parts = tensors.pop(name).flatten(2), tensors.pop(name.replace("blocks", "scales"))
            tensors[name.removesuffix("_blocks")] = values_of(*parts).mT.contiguous()
        elif name.endswith(".weight_scale"):
            key, scales = name.removesuffix("_scale"), tensors.pop(name)
            scale = tensors.pop(f"{name}_2", 1) / tensors.pop(f"{key}_global_scale", 1)
            codes = tensors.pop(f"{key}_packed", tensors.get(key))
            tensors[key] = values_of(codes, scales, scale)
        elif name.endswith("_weight_scale"):
            key, scale = name.removesuffix("_weight_scale"), tensors.pop(f"{name}_2")
            values = values_of(tensors[key].mT, tensors.pop(name).mT, scale.view(-1, 1, 1))
            tensors[key] = values.mT.contiguous()
    folder.mkdir()
    kept = {name: each for name, each in tensors.items() if not name.endswith("input_scale")}
    safetensors.save_file(kept, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((source / "config.json").read_text())
    del config["quantization_config"]
    (folder / "config.json").write_text(json.dumps(config))
    model, problems = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(problems.values())
    return model


def publish(family, folder):
    """As OpenAI lays out gpt-oss, and ModelOpt the others. Only the experts are quantized."""
    tiny_mixture(family).save_pretrained(folder)

    def quantize(tensors):
        for name in [x for x in tensors if ".experts." in x and not x.endswith("bias")]:
            if family == "gpt_oss":
                q = mxfp4.quantize(tensors.pop(name).mT)
                tensors[f"{name}_blocks"] = q.codes.unflatten(2, (-1, 16))
                tensors[f"{name}_scales"] = q.scales
                continue
            q = nvfp4.quantize(tensors[name])
            tensors[name], tensors[f"{name}_scale_2"] = q.codes, q.global_scale
            tensors[f"{name}_scale"] = q.scales.view(torch.float8_e4m3fn)
            tensors[name.replace("weight", "input_scale")] = torch.rand(())

    edit(folder, quantize)
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = (
        {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "lm_head"]}
        if family == "gpt_oss"
        else {
            "quant_method": "modelopt",
            "quant_algo": "NVFP4",
            "ignore": ["*self_attn*", "lm_head"],
        }
    )
    (folder / "config.json").write_text(json.dumps(config))


def experts_in(model):
    return [each for each in model.modules() if isinstance(each, moe.Experts)]


@every_family
def test_a_published_checkpoint_gives_its_dequantized_models_logits(tmp_path, device, family):
    publish(family, tmp_path / "in")
    model = perclock.from_pretrained(tmp_path / "in", device_map=device)
    reference = dequantized_copy(tmp_path / "in", tmp_path / "values").to(device)
    assert len(experts_in(model)) == 2
    assert relative_error(logits_of(model), logits_of(reference)) < 1e-5

    model.save_pretrained(tmp_path / "out")
    assert_equal_states(tensors_in(tmp_path / "out"), tensors_in(tmp_path / "in"))
    configs = (json.loads((tmp_path / x / "config.json").read_text()) for x in ("in", "out"))
    assert next(configs)["quantization_config"] == next(configs)["quantization_config"]

    # The kernels take 16 bits. Rounding can change a router's choice, and so a few positions.
    for batch, length in (1, 1), (4, 25):
        found = logits_of(model.half(), batch, length).flatten(0, 1)
        exact = logits_of(reference, batch, length).flatten(0, 1)
        assert ((found - exact).norm(dim=1) / exact.norm(dim=1)).quantile(0.9) < 0.005


@every_family
@both_formats
def test_it_converts_saves_and_reloads(tmp_path, device, family, kind):
    model = tiny_mixture(family)
    model.save_pretrained(tmp_path / "floats")
    account = perclock.convert(model, kind)
    assert account.layers["model.layers.1.mlp.experts"] == kind
    assert 0.07 < account.errors["model.layers.1.mlp.experts"] < 0.12
    assert {x.reason for x in account.left_out} == {"an embedding", "the output head", "a router"}
    streamed = perclock.from_pretrained(
        tmp_path / "floats", kind, device_map=device, dtype="float32"
    )
    assert_equal_states(streamed.state_dict(), model.state_dict())

    model.save_pretrained(tmp_path / "out")
    expected = logits_of(dequantized_copy(tmp_path / "out", tmp_path / "values").to(device))
    assert relative_error(logits_of(model), expected) < 1e-5
    again = perclock.from_pretrained(tmp_path / "out", device_map=device)
    assert torch.equal(logits_of(again), logits_of(model))


def test_plain_transformers_reads_gpt_oss_with_only_its_experts_in_mxfp4(tmp_path):
    perclock.convert(model := tiny_mixture("gpt_oss"), "mxfp4", skip="self_attn")
    model.save_pretrained(tmp_path)
    options = {
        "quantization_config": transformers.Mxfp4Config(dequantize=True),
        "device_map": "cpu",
    }
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, **options).float()
    assert relative_error(logits_of(model), logits_of(theirs)) < 1e-5
    with pytest.raises(InputError, match="compressed-tensors cannot hold"):
        model.save_pretrained(tmp_path / "other", dialect="compressed-tensors")


def test_experts_go_through_compressed_tensors_too(tmp_path):
    perclock.convert(model := tiny_mixture("qwen3_moe"), "nvfp4")
    with pytest.warns(UserWarning, match="plain transformers"):
        model.save_pretrained(tmp_path / "out", dialect="compressed-tensors")
    assert "model.layers.0.mlp.experts.3.up_proj.weight_packed" in tensors_in(tmp_path / "out")
    expected = logits_of(dequantized_copy(tmp_path / "out", tmp_path / "values"))
    assert relative_error(logits_of(perclock.from_pretrained(tmp_path / "out")), expected) < 1e-5


@pytest.mark.parametrize(
    ("family", "changes", "activation"),
    [
        ("qwen3_moe", {"hidden_act": "gelu"}, "gelu"),
        ("qwen3_moe", {"hidden_act": "gelu_pytorch_tanh"}, "gelu_tanh"),
        ("nemotron_h", {"layers_block_type": ["moe", "moe"], "n_routed_experts": 4}, "relu2"),
    ],
)
def test_the_activation_is_the_models_own(tmp_path, family, changes, activation):
    shared = {"moe_shared_expert_intermediate_size": 32, "use_cache": False}
    perclock.convert(model := tiny_mixture(family, **shared, **changes), "nvfp4")
    assert f"activation={activation})" in str(model)
    model.save_pretrained(tmp_path / "out")
    expected = logits_of(dequantized_copy(tmp_path / "out", tmp_path / "values"))
    assert relative_error(logits_of(model), expected) < 1e-5


def test_experts_that_stay_are_never_passed_over_in_silence(tmp_path):
    for kind, changes, cause in (
        ("nvfp4", {"hidden_act": "relu"}, "the kernels lack these experts' activation"),
        ("mxfp4", {"moe_intermediate_size": 48}, "no multiples of 32"),
    ):
        tiny("qwen3_moe", **changes).save_pretrained(tmp_path)
        with pytest.warns(UserWarning, match=cause):
            assert not experts_in(perclock.from_pretrained(tmp_path, kind))
    account = perclock.convert(model := tiny("qwen3_moe"), "nvfp4", skip="0.mlp.experts.2.up_proj")
    assert len(experts_in(model)) == 1
    assert "skip=" in str(account)


def test_a_faulty_expert_is_an_error_that_names_it(tmp_path):
    name = "model.layers.1.mlp.experts.2.up_proj"

    def without(tensors):
        return {key: tensors.pop(key) for key in list(tensors) if key.startswith(name)}

    for cause, change in {
        r"2\.up_proj\.weight': it is missing": without,
        r"7\.up_proj\.weight': it is no part": lambda t: t.update(
            {key.replace(".2.up", ".7.up"): x.clone() for key, x in without(dict(t)).items()}
        ),
        r"2\.up_proj\.weight': it is \[16, 64\]": lambda t: t.update(
            {key: x[:16] if x.ndim else x for key, x in without(t).items()}
        ),
        r"2\.up_proj\.weight': it is f32, and": lambda t: (
            without(t),
            t.update({f"{name}.weight": torch.ones(32, 64)}),
        ),
    }.items():
        publish("qwen3_moe", tmp_path)
        edit(tmp_path, change)
        with pytest.raises(InputError, match=cause):
            perclock.from_pretrained(tmp_path)
    (model := tiny("qwen3_moe")).save_pretrained(tmp_path)
    edit(tmp_path, without)
    with pytest.raises(InputError, match=r"2\.up_proj\.weight': it is missing"):
        perclock.from_pretrained(tmp_path)
    model.model.layers[1].mlp.experts.down_proj.data[3, 0, 0] = torch.nan
    with pytest.raises(InputError, match=r"1\.mlp\.experts\.down_proj: it holds NaN"):
        perclock.convert(model, "nvfp4")
    assert not experts_in(model)


@pytest.mark.parametrize("intermediate", [32, 64])
def test_a_square_stack_lies_as_the_other_does(tmp_path, intermediate):
    model = tiny_mixture("qwen3_moe", moe_intermediate_size=intermediate)
    model.save_pretrained(tmp_path, save_original_format=False)
    edit(tmp_path, lambda t: t.update({n: x.mT.contiguous() for n, x in t.items() if x.ndim == 3}))
    perclock.convert(model, "nvfp4")
    assert torch.equal(logits_of(perclock.from_pretrained(tmp_path, "nvfp4")), logits_of(model))


def test_a_router_with_a_linear_layer_inside_stays():
    account = perclock.convert(tiny("hunyuan_v1_moe"), "nvfp4")
    assert {x.name: x.reason for x in account.left_out}["model.layers.0.mlp.gate.wg"] == "a router"


@pytest.mark.filterwarnings("ignore")
def test_an_adapter_of_experts_is_never_dropped(tmp_path):
    peft = pytest.importorskip("peft")
    tiny_mixture("qwen3_moe").save_pretrained(tmp_path / "base")
    config = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    adapted = peft.get_peft_model(perclock.from_pretrained(tmp_path / "base"), config)
    adapted.save_pretrained(tmp_path / "adapter")
    expected = logits_of(adapted)
    assert "merge it first" in str(perclock.convert(adapted, "nvfp4"))
    assert relative_error(logits_of(adapted), expected) < 0.5

    model = perclock.from_pretrained(tmp_path / "base", "nvfp4")
    expected = logits_of(model)
    with pytest.raises(InputError, match="packed ones take no LoRA"):
        model.load_adapter(str(tmp_path / "adapter"))
    assert torch.equal(logits_of(model), expected)
    with pytest.raises(RuntimeError, match="packed ones take no LoRA"):
        peft.PeftModel.from_pretrained(model, tmp_path / "adapter")


def test_fp8_experts_can_be_rounded(tmp_path):
    (model := tiny("qwen3_moe")).save_pretrained(tmp_path)
    fp8 = torch.float8_e4m3fn
    edit(tmp_path, lambda t: t.update({n: x.to(fp8) for n, x in t.items() if ".experts." in n}))
    for name, parameter in model.named_parameters():
        parameter.data = parameter.to(fp8).bfloat16() if ".experts." in name else parameter.data
    perclock.convert(model, "nvfp4")
    assert torch.equal(logits_of(perclock.from_pretrained(tmp_path, "nvfp4")), logits_of(model))


def test_offloaded_experts_stay_packed_on_the_host(tmp_path, device):
    publish("gpt_oss", tmp_path / "in")
    parts = "model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm", "lm_head"
    places = dict.fromkeys(parts, 0 if device == "cuda" else "cpu")
    places["model.layers.1"] = "cpu" if device == "cuda" else "disk"
    options = {"device_map": places, "offload_folder": tmp_path / "offload"}
    split, whole = (
        perclock.from_pretrained(tmp_path / "in", **x) for x in (options, {"device_map": device})
    )
    assert relative_error(logits_of(split), logits_of(whole)) < 1e-5
    assert experts_in(split)[1].packed_weight.is_cpu


@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_moe"])
def test_it_generates_and_passes_gradients_to_the_embeddings(tmp_path, device, family):
    perclock.convert(model := tiny_mixture(family), "mxfp4")
    model.save_pretrained(tmp_path / "out")
    reference = dequantized_copy(tmp_path / "out", tmp_path / "values").to(device)
    ids = torch.tensor([[5, 9, 2]])
    for each in model, reference:
        each(ids, labels=ids).loss.backward()
    grads = (each.get_input_embeddings().weight.grad for each in (model, reference))
    assert relative_error(*grads) < 1e-4

    options = {"max_new_tokens": 6, "do_sample": False, "eos_token_id": None}
    half = copy.deepcopy(model).half()
    found = half.generate(ids, cache_implementation="static", **options)
    assert torch.equal(found, reference.generate(ids, **options))
