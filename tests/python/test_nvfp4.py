import numpy as np
import pytest
from checkpoints import E2M1, FIXTURES, ONE, nvfp4, read, unpacked, widened, write
from conftest import on_gpu

from perclock import InputError
from perclock.nvfp4 import Quantized, dequantize, load, quantize

MODELOPT = read(FIXTURES / "quantizer.safetensors")


@pytest.fixture(params=["numpy", "torch", "torch on a GPU", "cupy"])
def place(request):
    """Copies a NumPy array to a framework."""
    if request.param == "numpy":
        return np.array
    if request.param == "torch":
        return pytest.importorskip("torch").tensor
    if request.param == "cupy":
        return on_gpu("cupy").array
    torch = on_gpu("torch")
    return lambda array: torch.tensor(array, device="cuda")


def assert_same(found, expected):
    assert (type(found), found.dtype, found.device) == (
        type(expected),
        expected.dtype,
        expected.device,
    )
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("case", ["real_f16", "real_f32", "ties", "given_ties"])
def test_it_gives_modelopts_bytes_in_the_callers_framework(place, case):
    scale = MODELOPT[f"{case}.global_scale"]
    for given in [float(scale), place(scale)] if case.startswith("given") else [None]:
        q = quantize(place(MODELOPT[f"{case}.input"]), given)
        for part in "codes", "scales", "global_scale":
            assert_same(getattr(q, part), place(MODELOPT[f"{case}.{part}"]))


def test_a_quantized_made_by_hand_decodes_to_modelopts_values(place):
    codes, scales, scale = (MODELOPT[f"real_bf16.{x}"] for x in ("codes", "scales", "global_scale"))
    for global_scale in float(scale), place(scale), place(np.full(40, scale)):
        values = dequantize(Quantized(place(codes), place(scales), global_scale))
        assert_same(values, place(MODELOPT["real_bf16.decoded"]))


def test_views_and_tiles_and_other_ranks_give_the_values_of_a_copy(place):
    values = np.random.default_rng(0).standard_normal((6, 32, 96), "f4")
    views = (
        lambda x: x,
        lambda x: x[0, 0],
        lambda x: x[:, 1::3, 16:48],
        lambda x: x[0, :, 1:33],
        lambda x: x[0, :, ::2],
        lambda x: x[0].T,
        lambda x: x[:0],
    )
    for view in views:
        expected = dequantize(quantize(view(values).copy()))
        for layout in "rows", "128x4":
            q = quantize(view(place(values)), scale_layout=layout)
            assert q.shape == expected.shape
            assert_same(dequantize(q), place(expected))


def test_a_bfloat16_parameter_gives_modelopts_bytes(torch_anywhere):
    torch = torch_anywhere
    weight = torch.tensor(widened(MODELOPT["real_bf16.input"])).bfloat16()
    q = quantize(torch.nn.Parameter(weight))
    for part in "codes", "scales", "global_scale":
        assert_same(getattr(q, part), torch.tensor(MODELOPT[f"real_bf16.{part}"]))


def test_pytorchs_own_fp4_and_fp8_types_decode_as_their_bytes_do(torch_anywhere):
    torch = torch_anywhere
    codes, scales, scale, decoded = (
        torch.tensor(MODELOPT[f"real_bf16.{x}"])
        for x in ("codes", "scales", "global_scale", "decoded")
    )
    q = Quantized(codes.view(torch.float4_e2m1fn_x2), scales.view(torch.float8_e4m3fn), scale)
    assert_same(dequantize(q), decoded)


def test_a_tensor_without_dense_memory_or_beside_numpys_is_refused():
    torch = pytest.importorskip("torch")
    for x in torch.ones(2, 32, device="meta"), torch.ones(2, 32).to_sparse():
        with pytest.raises(InputError, match="expected a dense array"):
            quantize(x)
    with pytest.raises(InputError, match="global_scale: it is in numpy on the CPU"):
        quantize(torch.ones(2, 32), np.ones((), "f4"))


def test_pytorch_captures_both_in_a_graph():
    torch = on_gpu("torch")
    x = torch.zeros(40, 192, device="cuda", dtype=torch.bfloat16)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = dequantize(quantize(x, scale_layout="128x4"))
    x.copy_(torch.tensor(widened(MODELOPT["real_bf16.input"])))
    graph.replay()
    assert y.tolist() == MODELOPT["real_bf16.decoded"].tolist()


ONES = np.ones((2, 32), "f4")
BYTES = np.ones((2, 16), "u1")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: quantize(np.ones((4, 232), "f4")), r"multiple of 16 \(nearest: 224 or 240\)"),
        (lambda: quantize(np.ones(16)), "it is float64"),
        (lambda: quantize(ONES.astype(">f4")), "it is >f4"),
        (lambda: quantize([1.0] * 16), "this list is none"),
        (lambda: quantize(np.float32(1)), "at least one axis"),
        (lambda: quantize(ONES, 0), "positive, finite"),
        (lambda: quantize(ONES, np.array(np.nan, "f4")), "positive, finite"),
        (lambda: quantize(ONES, ONES), "expected one, and it has 64"),
        (lambda: quantize(ONES, scale_layout="tiles"), '"rows" or "128x4"'),
        (lambda: Quantized(BYTES, BYTES, 1), r"need \(2, 2\), not \(2, 16\)"),
        (lambda: Quantized(BYTES, np.ones(512, "u1"), 1), 'pass scale_layout="128x4"'),
        (lambda: Quantized(BYTES, BYTES[:, :2], ONES[0]), "one for each of 2 rows"),
        (lambda: dequantize(Quantized(BYTES, BYTES[:, :2], -ONES[:, 0])), "positive, finite"),
        (lambda: dequantize(ONES), "expected a Quantized"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_modelopts_checkpoint_decodes_to_its_own_values():
    for name, expected in read(FIXTURES / "modelopt_decoded.safetensors").items():
        np.testing.assert_array_equal(dequantize(load(FIXTURES / "modelopt", name)), expected)


def test_compressed_tensors_divisor_becomes_a_multiplier():
    decoded = read(FIXTURES / "compressed_tensors_decoded.safetensors")
    for layer in "model.layers.0.self_attn.k_proj", "model.layers.0.mlp.down_proj":
        values = dequantize(load(FIXTURES / "compressed_tensors", layer))
        # Multiplying by a reciprocal rounds once more than its division does.
        np.testing.assert_allclose(values, decoded[f"{layer}.weight"], rtol=2**-22, atol=0)
        bits = values.view("u4")
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        np.testing.assert_array_equal(rounded, decoded[f"{layer}.weight.decompressed"])


def test_gpt_oss_keeps_its_values():
    q = load(FIXTURES / "gpt_oss.safetensors", "experts.down_proj")
    expected = read(FIXTURES / "gpt_oss_decoded.safetensors")["experts.down_proj"]
    np.testing.assert_array_equal(dequantize(q), expected)


def test_a_plain_weight_is_quantized():
    q = load(FIXTURES / "quantizer.safetensors", "real_bf16.input")
    np.testing.assert_array_equal(q.codes, MODELOPT["real_bf16.codes"])


def test_a_stack_of_experts_has_a_global_scale_for_each(tmp_path):
    pairs = np.arange(3 * 2 * 8, dtype="u1").reshape(3, 2, 8)
    q = load(write(tmp_path / "w", nvfp4("w", pairs, [1, 2, 8])), "w")
    np.testing.assert_array_equal(dequantize(q), E2M1[unpacked(pairs)] * [[[1]], [[2]], [[8]]])


@pytest.mark.parametrize("shape", [(128,), (128, 1), (1, 128), (1, 1, 128, 1)])
def test_fp8_scales_are_told_apart_by_their_shape_where_their_number_is_the_same(tmp_path, shape):
    scales = np.tile([1, 2], 64)
    tensors = {
        "w": ("F8_E4M3", np.full((128, 16384), ONE)),
        "w_scale": ("F32", scales.reshape(shape)),
    }
    expected = scales[:, None] if shape[0] == 128 else scales.repeat(128)
    assert np.allclose(dequantize(load(write(tmp_path / "w", tensors), "w")), expected)


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        (nvfp4("w", BYTES, np.inf), 'the scale "w_scale_2" is NaN or infinite'),
        (nvfp4("w", BYTES) | {"w_scale": ("F8_E4M3", np.full((2, 2), 0xB8))}, "negative scales"),
        ({"w": ("F8_E4M3", np.ones((16, 16))), "w_scale": ("F32", [[1] * 16])}, "not a scale for"),
        (dict(list(nvfp4("w", BYTES).items())[:2]), 'the global scale "w_scale_2" is missing'),
        ({"w": ("I32", [1])}, "unknown type I32"),
        ({"w": ("F16", 1)}, "multiple of 16"),
        ({"w2": ("F16", [1])}, 'no weight "w"'),
        ({}, 'no weight "w"'),
    ],
)
def test_a_weight_that_cannot_be_loaded_is_named(tmp_path, tensors, cause):
    with pytest.raises(InputError, match=cause):
        load(write(tmp_path / "w", tensors), "w")
