"""FP8 weights with a scale for each block of 128×128: packed, in layers, and in models."""

import copy
import json
import pickle

import pytest
from conftest import on_gpu
from experts import random_fp8
from layers import assert_equal_states, relative_error, torch
from models import edit, logits_of, tensors_in, tiny, transformers

import perclock
from perclock import InputError, lossless, moe

anywhere = pytest.mark.usefixtures("torch_anywhere")
SIZES = {"hidden_size": 256, "intermediate_size": 384, "head_dim": 64, "moe_intermediate_size": 128}


@anywhere
@pytest.mark.parametrize("shape", [(300, 1000), (5, 129), (129, 3), (256, 256)])
def test_the_codes_and_the_scales_come_back_bit_for_bit(shape):
    codes, scales, _ = random_fp8(*shape, by_blocks=True)
    packed = lossless.pack(codes, scales)
    assert torch.equal(lossless.unpack(packed).view(torch.uint8), codes.view(torch.uint8))
    assert torch.equal(packed.scales, scales)


def test_they_add_little_to_the_size():
    codes, scales, _ = random_fp8(1024, 1024, by_blocks=True)
    assert lossless.pack(codes, scales).nbytes < 1.003 * lossless.pack(codes).nbytes


def test_other_blocks_are_refused():
    codes, _, _ = random_fp8(256, 384, by_blocks=True)
    with pytest.raises(InputError, match=r"\(2, 3\) for blocks of 128×128, and not \(3, 2\)"):
        lossless.pack(codes, torch.ones(3, 2))


def test_no_variant_rounds_the_weights():
    on_gpu("torch")
    with torch.device("cuda"):
        codes, scales, values = random_fp8(384, 1024, by_blocks=True)
        packed = lossless.pack(codes, scales)
        for tokens in 1, 16, 100, 3000:
            x = torch.randn(tokens, 1024).half()
            y = lossless.linear(x, packed)
            assert relative_error(y, x.double() @ values.T) < 2**-11
    with pytest.raises(InputError, match="would round weights under block scales"):
        lossless.linear(x, packed, variant="expand")


@anywhere
def test_a_layer_holds_the_published_tensors():
    codes, scales, values = random_fp8(200, 384, by_blocks=True)
    layer, x = lossless.Linear(lossless.pack(codes, scales)), torch.randn(7, 384).bfloat16()
    state = {"weight": codes, "weight_scale_inv": scales}
    assert relative_error(layer(x), x.double() @ values.T) < 2**-8

    by_rows = lossless.Linear(lossless.pack(codes, torch.rand(200)))
    (from_shards := copy.deepcopy(by_rows)).load_state_dict({"weight_scale_inv": scales}, False)
    (renamed := copy.deepcopy(by_rows)).load_state_dict({"weight": codes, "weight_scale": scales})
    (both := copy.deepcopy(layer)).load_state_dict(state | {"weight_scale": scales[0, 0]}, False)
    empty = copy.deepcopy(layer).to("meta").to_empty(device=x.device)
    assert empty.state_dict()["weight_scale_inv"].shape == (2, 3)
    empty.load_state_dict(state)
    for each in layer, from_shards, renamed, both, empty, pickle.loads(pickle.dumps(layer)):
        assert_equal_states(each.state_dict(), state)
        assert torch.equal(each(x), layer(x))


def publish(family, folder, **changes):
    """As DeepSeek and Qwen lay out FP8. Returns the model on its values, in float32."""
    tiny(family, torch.float32, **SIZES | changes).save_pretrained(folder)
    stored = {}

    def dequantized(tensors):
        for name in [x for x in tensors if x.endswith("_proj.weight")]:
            codes, scales, values = random_fp8(*tensors[name].shape, by_blocks=True)
            stored.update({name: codes, f"{name}_scale_inv": scales})
            tensors[name] = values.float()

    edit(folder, dequantized)
    reference = copy.deepcopy(type(tiny(family)).from_pretrained(folder))
    edit(folder, lambda tensors: tensors.update(stored))
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
    }
    (folder / "config.json").write_text(json.dumps(config))
    return reference


@pytest.mark.parametrize(
    ("family", "changes", "fusions"),
    [
        ("qwen3", {}, 4),
        ("qwen3", {"head_dim": 32}, 2),
        ("qwen3_moe", {}, 2),
        ("qwen3_moe", {"hidden_size": 128}, 2),
    ],
)
def test_a_published_checkpoint_runs_and_saves_as_it_is(
    tmp_path, torch_anywhere, family, changes, fusions
):
    device = torch.empty(0).device.type
    reference = publish(family, tmp_path / "in", **changes).to(device)
    model = perclock.from_pretrained(tmp_path / "in", device_map=device)
    assert set(model.conversion.layers.values()) == {"fp8_block"}
    assert len(model.conversion.fused) == fusions
    assert any(isinstance(x, moe.Experts) for x in model.modules()) == (family == "qwen3_moe")
    assert relative_error(logits_of(model), logits_of(reference)) < 1e-4

    model.save_pretrained(tmp_path / "out")
    assert_equal_states(tensors_in(tmp_path / "out"), tensors_in(tmp_path / "in"))
    configs = (json.loads((tmp_path / x / "config.json").read_text()) for x in ("in", "out"))
    assert next(configs)["quantization_config"] == next(configs)["quantization_config"]

    # The kernels take 16 bits. Rounding can change a router's choice, and so a few positions.
    for batch, length in (9, 1), (4, 25):
        found = logits_of(model.half(), batch, length).flatten(0, 1)
        exact = logits_of(reference, batch, length).flatten(0, 1)
        assert ((found - exact).norm(dim=1) / exact.norm(dim=1)).median() < 0.005


def test_plain_transformers_reads_what_is_saved_after_some_were_expanded(tmp_path):
    reference = publish("qwen3_moe", tmp_path / "in", moe_intermediate_size=64)
    with pytest.raises(InputError, match="the experts' sizes are no multiples of 128; pass"):
        perclock.from_pretrained(tmp_path / "in")
    model = perclock.from_pretrained(tmp_path / "in", "lossless", dtype="bfloat16")
    model.save_pretrained(tmp_path / "out")
    options = {"quantization_config": transformers.FineGrainedFP8Config(dequantize=True)}
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out", **options)
    errors = (logits_of(theirs) - logits_of(reference)).norm(dim=2) / logits_of(reference).norm(
        dim=2
    )
    assert errors.median() < 0.05


def test_a_missing_scale_is_named(tmp_path):
    publish("qwen3", tmp_path)
    name = "model.layers.1.mlp.up_proj.weight_scale_inv"
    edit(tmp_path, lambda tensors: tensors.pop(name))
    with pytest.raises(InputError, match=f'the scale "{name}" or .* is missing'):
        perclock.from_pretrained(tmp_path)


def test_a_changed_scale_is_saved_under_its_checkpoints_name(tmp_path):
    publish("qwen3", tmp_path / "in")
    edit(tmp_path / "in", lambda t: t.update({x.removesuffix("_inv"): t.pop(x) for x in list(t)}))
    model, name = (
        perclock.from_pretrained(tmp_path / "in"),
        "model.layers.1.mlp.up_proj.weight_scale",
    )
    model.load_state_dict({f"{name}_inv": torch.ones(3, 2)}, strict=False)
    model.save_pretrained(tmp_path / "out")
    expected = tensors_in(tmp_path / "in") | {name: torch.ones(3, 2)}
    assert_equal_states(tensors_in(tmp_path / "out"), expected)


def test_from_linear_takes_the_scales_that_a_layer_holds():
    codes, scales, values = random_fp8(256, 384, by_blocks=True)
    layer = torch.nn.Linear(384, 256, bias=False)
    layer.weight = torch.nn.Parameter(codes, requires_grad=False)
    layer.register_buffer("weight_scale_inv", scales)
    x = torch.randn(3, 384)
    assert relative_error(lossless.Linear.from_linear(layer)(x), x.double() @ values.T) < 1e-5


@pytest.mark.parametrize("dialect", ["compressed-tensors", "modelopt"])
def test_they_are_saved_beside_rounded_layers(tmp_path, dialect):
    publish("qwen3", tmp_path / "in")
    model = perclock.from_pretrained(tmp_path / "in", "nvfp4", skip="self_attn")
    assert set(model.conversion.layers.values()) == {"nvfp4", "fp8_block"}
    model.save_pretrained(tmp_path / "out", dialect=dialect)
    again = perclock.from_pretrained(tmp_path / "out")
    assert again.conversion.layers == model.conversion.layers
    assert relative_error(logits_of(again), logits_of(model)) < 1e-5
