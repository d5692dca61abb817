"""The layers inside transformers, PEFT and accelerate."""

import copy
import weakref

import pytest
from layers import assert_equal_states, both_classes, relative_error, torch

from perclock import InputError, lossless, nvfp4

transformers, peft, accelerate = map(pytest.importorskip, ["transformers", "peft", "accelerate"])
pytestmark = pytest.mark.usefixtures("torch_anywhere")
PACKAGES = {"nvfp4": nvfp4, "lossless": lossless}


def llama():
    config = transformers.LlamaConfig(
        vocab_size=96,
        hidden_size=64,
        intermediate_size=144,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.1,
    )
    return transformers.LlamaForCausalLM(config).bfloat16().eval()


def projections(model):
    return [name for name, _ in model.named_modules() if name.endswith("_proj")]


def converted(model, kind):
    for name in projections(model):
        original = weakref.ref(model.get_submodule(name).weight)
        model.set_submodule(name, PACKAGES[kind].Linear.from_linear(model.get_submodule(name)))
        assert original() is None
    return model


def dequantized_copy(model, kind):
    reference = copy.deepcopy(model)
    for name in projections(reference) if kind == "nvfp4" else []:
        weight = reference.get_submodule(name).weight.data
        weight.copy_(nvfp4.dequantize(nvfp4.quantize(weight)))
    return reference


@both_classes
@pytest.mark.parametrize("shard", ["1GB", "5KB"])
def test_save_pretrained_makes_a_round_trip(tmp_path, kind, shard):
    from safetensors.torch import load_file

    model, other, ids = (
        converted(llama(), kind),
        converted(llama(), kind),
        torch.randint(96, (2, 9)),
    )
    model.save_pretrained(tmp_path, max_shard_size=shard)
    for path in tmp_path.glob("*.safetensors"):
        assert other.load_state_dict(load_file(path), strict=False).unexpected_keys == []
    assert torch.equal(other(ids).logits, model(ids).logits)


def test_what_is_saved_is_a_published_checkpoint(tmp_path):
    model, name = llama(), "model.layers.1.mlp.down_proj"
    converted(copy.deepcopy(model), "lossless").save_pretrained(tmp_path / "lossless")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "lossless")
    assert_equal_states(loaded.state_dict(), model.state_dict())

    expected = nvfp4.dequantize(nvfp4.quantize(model.get_submodule(name).weight.detach()))
    converted(model, "nvfp4").save_pretrained(tmp_path / "nvfp4")
    assert nvfp4.dequantize(nvfp4.load(tmp_path / "nvfp4", name)).tolist() == expected.tolist()


def lora_gradients(model, ids):
    torch.manual_seed(1)
    config = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(model, config)
    model(ids, labels=ids).loss.backward()
    return model, {name: each.grad for name, each in model.named_parameters() if each.requires_grad}


@both_classes
def test_lora_gets_the_gradients_of_the_dequantized_copy(kind):
    model, ids = llama(), torch.randint(96, (4, 16))
    reference = dequantized_copy(model, kind)
    _, exact = lora_gradients(copy.deepcopy(reference).double(), ids)
    _, rounded = lora_gradients(reference, ids)
    adapted, found = lora_gradients(converted(model, kind), ids)
    assert list(found) == list(exact)
    assert len(found) == 2 * 2 * 7
    errors = [
        max(relative_error(gradients[name], exact[name]) for name in exact)
        for gradients in (found, rounded)
    ]
    assert errors[0] < 1.5 * errors[1] < 0.1
    with pytest.raises(InputError, match="read-only"):
        adapted.merge_and_unload()


@both_classes
@pytest.mark.parametrize("offload", ["cpu_offload", "cpu_offload_with_hook"])
@torch.no_grad()
def test_accelerates_offloading_changes_no_output(kind, offload):
    model, ids = converted(llama(), kind), torch.randint(96, (1, 9))
    expected = model(ids).logits
    getattr(accelerate, offload)(model.cpu(), ids.device)
    for _ in range(2):
        assert torch.equal(model(ids).logits, expected)


@both_classes
def test_a_layer_that_is_more_than_its_weight_is_refused(kind):
    adapted = peft.get_peft_model(llama(), peft.LoraConfig(target_modules=["q_proj"]))
    offloaded = accelerate.cpu_offload(torch.nn.Linear(16, 16).bfloat16(), "cpu")
    for layer, message in (
        (transformers.pytorch_utils.Conv1D(64, 64).bfloat16(), "Conv1D has a forward of its own"),
        (adapted.base_model.model.model.layers[0].self_attn.q_proj, "a forward of its own"),
        (offloaded, "its weights are offloaded"),
    ):
        with pytest.raises(InputError, match=message):
            PACKAGES[kind].Linear.from_linear(layer)
