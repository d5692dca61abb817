"""perclock.mxfp4: its quantizer, checkpoints, GEMM and models."""

import json

import numpy as np
import pytest
from bounds import assert_within_bound
from checkpoints import E2M1
from conftest import ROOT, on_gpu
from layers import assert_equal_states, relative_error, torch
from models import EXPORTS, every_family, logits_of, safetensors, tensors_in, tiny

import perclock
from perclock import InputError, mxfp4, nvfp4

FIXTURES = ROOT / "tests/fixtures/formats"
anywhere = pytest.mark.usefixtures("torch_anywhere")


def values_of(codes, scales):
    """By the format's definition."""
    elements = torch.stack([codes & 15, codes >> 4], -1).flatten(-2).long()
    factors = (scales.double() - 127).exp2().masked_fill(scales == 255, np.nan)
    return torch.tensor(E2M1, device=codes.device)[elements] * factors.repeat_interleave(32, -1)


def assert_same(a, b):
    torch.testing.assert_close(a.double(), b.double(), rtol=0, atol=0, equal_nan=True)


@anywhere
def test_it_gives_torchaos_bytes():
    theirs = safetensors.load_file(FIXTURES / "mx.safetensors", str(torch.get_default_device()))
    q = mxfp4.quantize(theirs["input"])
    assert_same(q.codes, theirs["mxfp4.codes"].view(torch.uint8))
    assert_same(q.scales, theirs["mxfp4.scales"].view(torch.uint8))
    assert_same(mxfp4.dequantize(q), values_of(q.codes, q.scales))


@anywhere
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_the_search_finds_the_best_of_all_scales_on_any_device(dtype):
    x = (torch.randn(50, 200) * torch.randn(50, 1).mul(2).exp2()).to(dtype)[:, 3:195]
    q, on_host = mxfp4.quantize(x, search=True), mxfp4.quantize(x.cpu(), search=True)
    assert_same(q.codes.cpu(), on_host.codes)
    assert_same(q.scales.cpu(), on_host.scales)
    blocks = x.double().reshape(-1, 32)
    grids = torch.tensor(E2M1) * torch.arange(-20.0, 20).exp2()[:, None]
    least = (blocks[..., None, None] - grids).square().amin(-1).sum(1).amin(-1)
    found = (mxfp4.dequantize(q).reshape(-1, 32) - blocks).square().sum(1)
    assert float(found.sum()) == pytest.approx(float(least.sum()), rel=1e-4)


@anywhere
@pytest.mark.parametrize("search", [False, True])
def test_the_largest_values_stay_finite(search):
    x = torch.tensor([[1.0, -1.0] * 16]) * torch.finfo(torch.bfloat16).max
    assert_same(mxfp4.dequantize(mxfp4.quantize(x, search=search)), x.sign() * 1.5 * 2.0**127)


@anywhere
def test_a_layer_keeps_every_scale_in_any_row():
    scales = torch.randint(256, (70, 90), dtype=torch.uint8)
    codes = torch.randint(256, (70, 1440), dtype=torch.uint8)
    codes[5], codes[:, 32:48] = 0, 0x88
    state = mxfp4.Linear(mxfp4.Quantized(codes, scales)).state_dict()
    assert_same(values_of(*state.values()), values_of(codes, scales))
    assert_same(state["weight_scale"][6:, 3:], scales[6:, 3:])


@anywhere
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("tiny_scale", [110, 60, 0])
def test_one_tiny_block_loses_nothing(dtype, tiny_scale):
    q = mxfp4.quantize(8 * torch.randn(40, 2880))
    q.scales[3, 7] = tiny_scale
    x = torch.randn(5, 2880).to(dtype)
    x[0] = 0
    x[0, 7 * 32 : 8 * 32] = 64
    assert_within_bound(mxfp4.Linear(q)(x), x, values_of(q.codes, q.scales))


def test_weights_beyond_fp32_give_a_finite_product():
    on_gpu("torch")
    codes = torch.tensor([[0x77] * 16 + [0x22] * 16] * 8, dtype=torch.uint8, device="cuda")
    scales = torch.tensor([[254, 127]] * 8, dtype=torch.uint8, device="cuda")
    x = torch.tensor([[0] * 32 + [1] * 32], dtype=torch.bfloat16, device="cuda")
    assert mxfp4.linear(x, mxfp4.prepare(mxfp4.Quantized(codes, scales))).tolist() == [[32] * 8]


@anywhere
def test_gpt_oss_is_decoded_exactly():
    q = mxfp4.load(FIXTURES / "gpt_oss.safetensors", "experts.down_proj")
    expected = safetensors.load_file(FIXTURES / "gpt_oss_decoded.safetensors")["experts.down_proj"]
    np.testing.assert_array_equal(mxfp4.dequantize(q), expected.float().numpy())
    for codes, scales, values in zip(q.codes, q.scales, expected, strict=True):
        layer = mxfp4.Linear(mxfp4.Quantized(codes, scales), device=torch.get_default_device())
        assert_same(layer(torch.eye(layer.in_features).bfloat16()).T.cpu(), values)


def test_the_functions_take_numpy_weights_and_give_gradients():
    on_gpu("torch")
    q = mxfp4.quantize(np.random.default_rng(0).normal(size=(72, 2880)).astype("f4"))
    prepared, values = mxfp4.prepare(q), torch.tensor(mxfp4.dequantize(q), device="cuda")
    x, grad = (torch.randn(5, n, device="cuda").bfloat16() for n in (2880, 72))
    (y := mxfp4.linear(x.requires_grad_(), prepared)).backward(grad)
    assert_within_bound(y.detach(), x.detach(), values)
    assert_within_bound(x.grad, grad, values.T)
    assert torch.equal(mxfp4.linear(x.detach(), mxfp4.Linear(q).prepared), y)
    with pytest.raises(InputError, match="must be NVFP4"):
        mxfp4.linear(mxfp4.quantize(x.detach()), prepared)


def test_each_mistake_is_named():
    with pytest.raises(InputError, match="multiple of 32"):
        mxfp4.quantize(torch.ones(4, 48))
    with pytest.raises(InputError, match="join their last two axes"):
        mxfp4.Quantized(np.zeros((4, 3, 16), "u1"), np.zeros((4, 3), "u1"))
    with pytest.raises(InputError, match="a Linear of its own"):
        mxfp4.Linear(nvfp4.quantize(torch.ones(4, 32)))
    with pytest.raises(InputError, match="of mxfp4, and this is one of nvfp4"):
        mxfp4.dequantize(nvfp4.quantize(torch.ones(4, 32)))
    with pytest.raises(InputError, match="nvfp4 already; dequantize it first"):
        mxfp4.quantize(nvfp4.quantize(torch.ones(4, 32)))
    with pytest.raises(InputError, match="from_linear"):
        mxfp4.Linear(torch.nn.Linear(32, 32))
    name = "model.layers.0.mlp.up_proj"
    with pytest.raises(InputError, match="keeps it in nvfp4; pass quantize=True"):
        mxfp4.load(EXPORTS / "modelopt", name)
    exact = nvfp4.dequantize(nvfp4.load(EXPORTS / "modelopt", name))
    rounded = mxfp4.load(EXPORTS / "modelopt", name, quantize=True)
    np.testing.assert_array_equal(rounded.codes, mxfp4.quantize(exact).codes)


@pytest.mark.parametrize("name", ["a.weight_scale_2", "a.weight_packed", "a.down_proj_blocks"])
def test_a_lone_shard_of_an_fp4_checkpoint_is_not_rounded_unasked(tmp_path, name):
    shard = tmp_path / "model-00002-of-00002.safetensors"
    safetensors.save_file({"lm_head.weight": torch.ones(4, 32, device="cpu").bfloat16()}, shard)
    assert (mxfp4.dequantize(mxfp4.load(shard, "lm_head")) == 1).all()
    index = {"lm_head.weight": shard.name, name: "model-00001-of-00002.safetensors"}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    with pytest.raises(InputError, match="pass quantize=True"):
        mxfp4.load(shard, "lm_head")


@pytest.mark.filterwarnings("ignore:plain transformers would", "ignore:.*could not be converted")
@every_family
@pytest.mark.parametrize("dialect", ["compressed-tensors", "modelopt"])
def test_a_model_converts_saves_and_reloads_as_the_command_does(request, tmp_path, family, dialect):
    command, model = request.getfixturevalue("perclock"), tiny(family)
    model.save_pretrained(tmp_path / "in")
    streamed = perclock.from_pretrained(tmp_path / "in", "mxfp4")
    assert 0.1 < perclock.convert(model, "mxfp4").mean_error < 0.12
    assert_equal_states(streamed.state_dict(), model.state_dict())
    model.save_pretrained(tmp_path / "python", dialect=dialect)
    assert (
        command.run("convert", "in", "out", "--to", "mxfp4", "--dialect", dialect).returncode == 0
    )
    assert_equal_states(tensors_in(tmp_path / "out"), tensors_in(tmp_path / "python"))

    again = perclock.from_pretrained(tmp_path / "out")
    assert set(again.conversion.layers.values()) == {"mxfp4"}
    assert torch.equal(logits_of(again), logits_of(model))
    again.save_pretrained(tmp_path / "again")
    assert_equal_states(tensors_in(tmp_path / "again"), tensors_in(tmp_path / "out"))
    assert command.run("convert", "out", "back", "--to", "bf16").returncode == 0
    plain = type(model).from_pretrained(tmp_path / "back")
    assert relative_error(logits_of(plain), logits_of(model)) < 0.05


@pytest.mark.parametrize("dialect", ["compressed-tensors", "modelopt"])
def test_the_command_turns_it_into_nvfp4_without_loss(request, tmp_path, dialect):
    command, model = request.getfixturevalue("perclock"), tiny(intermediate_size=128)
    with torch.no_grad():
        for weight in model.parameters():
            weight *= 2.0 ** -(torch.arange(len(weight)) % 12).view(-1, *[1] * (weight.ndim - 1))
    perclock.convert(model, "mxfp4")
    model.save_pretrained(tmp_path / "mx")
    assert command.run("convert", "mx", "nv", "--to", "nvfp4", "--dialect", dialect).returncode == 0
    stored = tensors_in(tmp_path / "mx")
    layers = [name.removesuffix(".weight_packed") for name in stored if name.endswith("_packed")]
    assert len(layers) >= 7
    for name in layers:
        expected = values_of(stored[f"{name}.weight_packed"], stored[f"{name}.weight_scale"])
        assert_same(torch.tensor(nvfp4.dequantize(nvfp4.load(tmp_path / "nv", name))), expected)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_plain_transformers_reads_it(tmp_path, is_mixed):
    pytest.importorskip("compressed_tensors")
    model = tiny(intermediate_size=128)
    if is_mixed:
        perclock.convert(model, "nvfp4", skip="mlp")
    perclock.convert(model, "mxfp4")
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    assert config["format"] == ("mixed-precision" if is_mixed else "mxfp4-pack-quantized")
    plain, problems = type(model).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(problems.values())
    assert relative_error(logits_of(plain), logits_of(model)) < 0.03
    assert torch.equal(logits_of(perclock.from_pretrained(tmp_path)), logits_of(model))
