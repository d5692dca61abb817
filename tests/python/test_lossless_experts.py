"""Experts without loss: `perclock.moe` on BF16 and FP8, and in models."""

import copy
import pickle

import pytest
from conftest import on_gpu
from experts import GATES, Layer, random_matrix
from layers import assert_equal_states, relative_error, torch
from models import edit, logits_of, tensors_in, tiny

import perclock
from perclock import InputError, lossless, moe

anywhere = pytest.mark.usefixtures("torch_anywhere")
every_kind = pytest.mark.parametrize("kind", ["lossless", "fp8", "fp8_block"])
SIZES = {"intermediate_size": 96, "num_local_experts": 4}


def layer_of(kind, activation="silu"):
    sizes = {"hidden": 256, "intermediate": 128} if kind == "fp8_block" else {}
    return Layer(kind, activation, biases=True, **sizes)


@anywhere
@every_kind
@pytest.mark.parametrize("activation", [*GATES, "relu2"])
def test_it_computes_the_definition(kind, activation):
    layer = layer_of(kind, activation)
    experts = moe.prepare(*layer.arguments, **layer.options)
    other = torch.bfloat16 if kind == "lossless" else torch.float16
    for batch, dtype in ((), torch.bfloat16), ((3, 7), other), ((300,), torch.bfloat16):
        x, ids, weights = layer.inputs(*batch, top_k=8, dtype=dtype)
        y = moe.forward(x, experts, ids, weights)
        assert relative_error(y, layer(x, ids, weights)) < torch.finfo(dtype).eps


@anywhere
@pytest.mark.parametrize("interleaved", [False, True])
def test_every_bit_pattern_comes_back(interleaved):
    patterns = torch.randperm(2**16).to(torch.int16).view(torch.bfloat16)
    gate_up, down = patterns.view(2, 256, 128), torch.randn(2, 128, 128).bfloat16()
    state = moe.Experts(gate_up, down, interleaved=interleaved).state_dict()
    assert torch.equal(state["gate_up_proj"].view(torch.int16), gate_up.view(torch.int16))
    assert torch.equal(state["down_proj"], down)


@anywhere
@pytest.mark.parametrize("kind", ["fp8", "fp8_block"])
def test_the_scales_of_interleaved_rows_stay_with_them(kind):
    layer = Layer(kind, hidden=256, intermediate=256)
    matrices = [random_matrix(kind, 512, 256) for _ in range(layer.count)]
    layer.gate_up = [torch.cat([values[::2], values[1::2]]) for _, values in matrices]
    module = moe.Experts([each for each, _ in matrices], layer.arguments[1], interleaved=True)
    for dtype in torch.float16, torch.float32:
        inputs = layer.inputs(9, dtype=dtype)
        for each in module, pickle.loads(pickle.dumps(module)):
            assert relative_error(each(*inputs), layer(*inputs)) < 2**-10


def test_it_takes_seven_tenths_of_the_size():
    gate_up, down = (torch.randn(2, n, k).bfloat16() for n, k in ((1024, 768), (768, 512)))
    assert moe.prepare(gate_up, down).nbytes < 0.705 * (gate_up.nbytes + down.nbytes)


@anywhere
@every_kind
def test_the_state_dict_loads_in_any_way(kind):
    layer, another = layer_of(kind), layer_of(kind)
    module, inputs = moe.Experts(*layer.arguments, **layer.options), layer.inputs(6)
    state = module.state_dict()
    if kind != "lossless":
        up, suffix = layer.arguments[0][3][1], "_inv" if kind == "fp8_block" else ""
        assert torch.equal(state["3.up_proj.weight"].float(), lossless.unpack(up).float())
        assert torch.equal(state[f"3.up_proj.weight_scale{suffix}"].flatten(), up.scales.flatten())

    other, device = moe.Experts(*another.arguments, **another.options), inputs[0].device
    for name, tensor in state.items():  # as from shards
        other.load_state_dict({name: tensor}, strict=False)
    (empty := copy.deepcopy(module).to("meta").to_empty(device=device)).load_state_dict(state)
    (assigned := copy.deepcopy(module).to("meta")).load_state_dict(state, assign=True)
    for each in other, empty, assigned, pickle.loads(pickle.dumps(module)), copy.deepcopy(module):
        assert_equal_states(each.state_dict(), state)
        assert torch.equal(each(*inputs), module(*inputs))
    with pytest.raises(RuntimeError, match=r"expected torch\.\w+ of the shape"):
        module.load_state_dict({name: each.double() for name, each in state.items()})


@anywhere
def test_gradients_and_other_types_dequantize():
    layer = layer_of("lossless")
    module = moe.Experts(*layer.arguments, **layer.options)
    x, ids, weights = layer.inputs(6, dtype=torch.float16)
    assert relative_error(module(x, ids, weights), layer(x, ids, weights)) < 2**-10
    x, grad = x.float().requires_grad_(), torch.randn(6, 160)
    ours, exact = (torch.autograd.grad(f(x, ids, weights), x, grad)[0] for f in (module, layer))
    assert relative_error(ours, exact) < 1e-5


def test_layers_of_other_lengths_share_their_compiled_code():
    torch.compiler.reset()
    layers = [Layer("lossless") for _ in range(12)]
    modules = [moe.Experts(*each.arguments) for each in layers]
    assert len({len(each.packed_weight) for each in modules}) > 8  # dynamo's limit
    inputs = layers[0].inputs(3)
    for module in modules:
        compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
        assert torch.equal(compiled(*inputs), module(*inputs))


@every_kind
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_graph_captures_it_even_where_it_dequantizes(kind, dtype):
    on_gpu("torch").manual_seed(0)
    with torch.device("cuda"):
        layer = layer_of(kind)
        module, inputs = (
            moe.Experts(*layer.arguments, **layer.options),
            layer.inputs(6, dtype=dtype),
        )
        module(*inputs)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = module(*inputs)
        for held, new in zip(inputs, layer.inputs(6, dtype=dtype), strict=True):
            held.copy_(new)
    graph.replay()
    assert relative_error(y, layer(*inputs)) < 2**-7


def test_matrices_that_do_not_go_together_are_named():
    def prepare(first, second, hidden=256):
        gate_up, down = random_matrix(first, 256, hidden), random_matrix(second, hidden, 128)
        return moe.prepare([gate_up[0]], [down[0]])

    assert prepare("fp8_block", "fp8_block", hidden=128).shape == (1, 128, 128)
    with pytest.raises(InputError, match=r"gate_up\[0\]: expected lossless .* it is fp8 of"):
        prepare("fp8", "lossless")
    with pytest.raises(InputError, match=r"gate_up\[0\]: expected nvfp4 .* it is lossless of"):
        prepare("lossless", "nvfp4")
    with pytest.raises(
        InputError, match="hidden size is 160, and fp8_block needs a multiple of 128"
    ):
        prepare("fp8_block", "fp8_block", hidden=160)
    with pytest.raises(InputError, match=r"a bfloat16 array .* Tensor of float32"):
        moe.prepare(torch.ones(1, 32, 16), torch.ones(1, 16, 16))


@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_moe", "mixtral"])
def test_a_converted_model_keeps_its_state_and_saves_its_checkpoint(
    tmp_path, torch_anywhere, family
):
    original, device = (
        tiny(family, **({} if family == "qwen3_moe" else SIZES)),
        torch.empty(0).device,
    )
    original.save_pretrained(tmp_path / "in")
    perclock.convert(converted := copy.deepcopy(original), "lossless")
    loaded = perclock.from_pretrained(tmp_path / "in", "lossless", device_map=device.type)
    exact = logits_of(copy.deepcopy(original).float(), 4, 25).flatten(0, 1)
    for i, model in enumerate((converted, loaded)):
        assert sum(isinstance(each, moe.Experts) for each in model.modules()) == 2
        assert_equal_states(*(dict(sorted(x.state_dict().items())) for x in (model, original)))
        model.load_state_dict(original.state_dict())
        model.save_pretrained(tmp_path / str(i))
        assert_equal_states(tensors_in(tmp_path / str(i)), tensors_in(tmp_path / "in"))
        errors = (logits_of(model, 4, 25).flatten(0, 1) - exact).norm(dim=1) / exact.norm(dim=1)
        assert errors.median() < 0.02


def test_fp8_experts_that_no_layer_holds_are_expanded_on_request(tmp_path):
    tiny("qwen3_moe").save_pretrained(tmp_path)
    e5m2 = torch.float8_e5m2
    edit(tmp_path, lambda t: t.update({n: x.to(e5m2) for n, x in t.items() if ".experts." in n}))
    with pytest.raises(
        InputError, match=r"cannot run as they are stored: .*; pass weights='lossless'"
    ):
        perclock.from_pretrained(tmp_path)
    state = perclock.from_pretrained(tmp_path, "lossless").state_dict()
    stored = tensors_in(tmp_path)["model.layers.1.mlp.experts.2.down_proj.weight"]
    assert torch.equal(state["model.layers.1.mlp.experts.down_proj"][2], stored.bfloat16())
