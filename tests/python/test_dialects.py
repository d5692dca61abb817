"""A layer is read wholly or refused by name, by `load`, `inspect` and `file:` operands alike."""

import json
import shutil

import numpy as np
import pytest
from checkpoints import (
    DIALECTS,
    E2M1,
    FIXTURES,
    ONE,
    e4m3,
    nvfp4,
    read,
    unpacked,
    widened,
    write,
)

from perclock import InputError, mxfp4
from perclock.nvfp4 import Quantized, dequantize, load, quantize

DOWN = "model.layers.0.mlp.down_proj"
OUTPUT = "model.layers.0.self_attn.o_proj"
STACK = "model.layers.0.feed_forward.experts.down_proj"
PAIRS = np.random.default_rng(0).integers(0, 256, (4, 32), "u1")
VALUES = E2M1[unpacked(PAIRS)]
LAYER = nvfp4("a.b.weight", PAIRS)
FP8 = {"a.b.weight": ("F8_E4M3", PAIRS % 0x7F), "a.b.weight_scale": ("F32", 2)}
PLAIN = {"a.b.weight": ("F32", VALUES)}
MARKED = {"_quantization_metadata": json.dumps({"layers": {"whole": {"format": "nvfp4"}}})}


def operand(perclock, place):
    workload = f"read,dtype=f32,operands=file:{place}"
    return perclock.run("measure", workload, "--device", "host", "--calls", "8", "--json", "-")


def assert_read(perclock, path, name, expected, kind):
    """The operand's fingerprint covers its bits, and so their order."""
    np.save(perclock.folder / "expected.npy", expected)
    ours, theirs = (operand(perclock, place) for place in (f"{path}#{name}", "expected.npy"))
    assert ours.returncode == 0, ours.stderr
    ours, theirs = (json.loads(x.stdout)["measurements"][0]["operands"][0] for x in (ours, theirs))
    assert ours["fingerprint"] == theirs["fingerprint"]

    listing = perclock.result("inspect", path)
    (found,) = (x for x in listing["tensors"] if x["name"] in (name, f"{name}.weight"))
    assert (found["format"], found["shape"], found["faults"]) == (kind, [*expected.shape], [])
    if kind.endswith("fp4"):
        np.testing.assert_array_equal(dequantize(load(path, name, quantize=False)), expected)
    return found


def assert_refused(perclock, path, name, cause):
    with pytest.raises(InputError) as refusal:
        load(path, name)
    done = operand(perclock, f"{path}#{name}")
    listing = perclock.result("inspect", path)
    (skipped,) = (x for x in listing["skipped"] if x["name"].startswith(name))
    assert (done.returncode, listing["total"]["faults"]) == (2, [])
    for message in str(refusal.value), done.stderr:
        assert all(part in message for part in (str(path), name, cause)), message
    assert cause in skipped["reason"]


@pytest.fixture
def model(tmp_path):
    def save(tensors, config=None, metadata=None):
        folder = tmp_path / "model"
        folder.mkdir(exist_ok=True)
        write(folder / "model.safetensors", tensors, metadata)
        if config is not None:
            (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
        return folder

    return save


def marker(**entries):
    return {"a.b.comfy_quant": ("U8", list(json.dumps(entries).encode()))}


def stored_layer(folder, layer):
    """Its tensors, for `write`."""
    stored = read(DIALECTS / folder / "model.safetensors")
    names = [f"{layer}.weight{ending}" for ending in ("", "_scale", "_scale_2")]
    types = "U8", "F8_E4M3", "F32"
    return {name: (dtype, stored[name]) for name, dtype in zip(names, types, strict=True)}


def unprocessed_values(layer):
    (_, codes), (_, scales), (_, global_scale) = stored_layer(
        "modelopt_unprocessed", layer
    ).values()
    return E2M1[unpacked(codes)] * (e4m3(scales) * global_scale).repeat(16, 1)


@pytest.mark.parametrize(
    ("folder", "name", "kind"),
    [
        ("comfy", "nvfp4.weight", "nvfp4"),
        ("comfy", "mxfp8.weight", "mxfp8"),
        ("comfy", "float8_e5m2.weight", "fp8_e5m2"),
        ("deepseek_v4", "ffn.experts.0.w1.weight", "mxfp4"),
        ("deepseek_v4", "ffn.experts.0.w2.weight", "mxfp4"),
        ("deepseek_v4", "attn.wq_a.weight", "fp8"),
        ("modelopt_awq", f"{OUTPUT}.weight", "nvfp4"),
        ("modelopt_block_32", f"{OUTPUT}.weight", "nvfp4"),
        ("modelopt_experts", STACK, "nvfp4"),
        ("compressed_tensors_blocks", f"{DOWN}.weight", "fp8"),
    ],
)
def test_a_dialect_gives_its_librarys_values(perclock, folder, name, kind):
    expected = read(DIALECTS / f"{folder}.safetensors")[name]
    assert_read(perclock, DIALECTS / folder, name, expected, kind)


def distance(values, original):
    return np.linalg.norm(values - original) / np.linalg.norm(original)


def test_awq_gives_the_map_of_the_layer_that_was_quantized():
    original = widened(read(DIALECTS / "modelopt_awq.safetensors")["original"])
    q = load(DIALECTS / "modelopt_awq", OUTPUT)
    assert distance(dequantize(q), original) < 0.12
    assert distance(dequantize(Quantized(q.codes, q.scales, q.global_scale)), original) > 0.2


def test_a_pre_quant_scale_stays_apart_from_a_weight_that_is_quantized(model):
    by_column = np.arange(1, 65, dtype="f4")
    q = load(model(PLAIN | {"a.b.pre_quant_scale": ("F32", by_column)}), "a.b")
    np.testing.assert_array_equal(q.pre_quant_scale, by_column)
    np.testing.assert_allclose(dequantize(q), dequantize(quantize(VALUES)) * by_column)
    with pytest.raises(InputError, match=r"pre_quant_scale: expected \(64,\), not \(63,\)"):
        Quantized(q.codes, q.scales, 1.0, pre_quant_scale=by_column[1:])


@pytest.mark.parametrize("folder", ["modelopt_experts_fp8", "modelopt_experts_fp8_rows"])
def test_modelopts_fp8_experts_have_k_last(perclock, folder):
    stored = read(DIALECTS / folder / "model.safetensors")
    scales = stored[f"{STACK}_weight_scale"]
    values = e4m3(stored[STACK]).swapaxes(1, 2) * scales.reshape(2 if scales.size > 1 else 1, -1, 1)
    original = widened(read(DIALECTS / "modelopt_experts.safetensors")["original"])
    assert distance(values, original) < 0.04
    assert_read(perclock, DIALECTS / folder, STACK, values, "fp8")


def test_a_transposed_stacks_groups_run_along_k(perclock, model):
    pairs = np.tile(np.array([0x21, 0x00], "u1"), (3, 70, 68))
    tensors = {
        name.replace("_s", "_weight_s"): (dtype, x.swapaxes(1, 2) if np.ndim(x) else x)
        for name, (dtype, x) in nvfp4("w", pairs).items()
    }
    found = assert_read(perclock, model(tensors), "w", E2M1[unpacked(pairs)], "nvfp4")
    assert (found["groups_2of4"], found["groups_4of8"]) == (1, 1)


@pytest.mark.parametrize("layer", ["whole", "ragged"])
@pytest.mark.parametrize("export", ["swizzled", "swizzled_marked", "unswizzled_marked"])
def test_modelopts_diffusion_exports_give_the_values_that_went_in(perclock, export, layer):
    expected = unprocessed_values(layer)
    if export.endswith("marked"):  # these also have their rows padded
        expected = np.pad(expected, ((0, -len(expected) % 16), (0, 0)))
    assert_read(perclock, DIALECTS / f"modelopt_{export}", layer, expected, "nvfp4")


def test_swizzled_scales_that_nothing_marks_need_scale_layout(perclock, model):
    tensors, expected = stored_layer("modelopt_swizzled", "whole"), unprocessed_values("whole")
    assert_refused(perclock, model(tensors), "whole", "pass scale_layout=")
    values = dequantize(load(model(tensors), "whole", scale_layout="128x4"))
    np.testing.assert_array_equal(values, expected)
    stated = model(tensors, {"checkpoint_weight_scale_layout": "swizzled"})
    assert_read(perclock, stated, "whole", expected, "nvfp4")


@pytest.mark.parametrize("order", ["low_first", "high_first"])
def test_a_marker_that_writers_of_both_nibble_orders_use_needs_the_order(perclock, model, order):
    tensors, expected = stored_layer("modelopt_swizzled", "whole"), unprocessed_values("whole")
    if order == "high_first":
        pairs = tensors["whole.weight"][1]
        tensors["whole.weight"] = "U8", pairs << 4 | pairs >> 4
    path = model(tensors, metadata=MARKED)
    assert_refused(perclock, path, "whole", "pass nibble_order=")
    np.testing.assert_array_equal(dequantize(load(path, "whole", nibble_order=order)), expected)
    with pytest.raises(InputError, match="keeps it in nvfp4; pass quantize=True"):
        mxfp4.load(path, "whole", nibble_order=order)
    path = model(tensors, {"swap_weight_nibbles": order == "high_first"}, MARKED)
    assert_read(perclock, path, "whole", expected, "nvfp4")


def test_a_layout_is_never_guessed(perclock, model):
    random = np.random.default_rng(0)
    tensors = nvfp4("a.b.weight", random.integers(0, 256, (128, 128)))
    tensors["a.b.weight_scale"] = "F8_E4M3", random.integers(1, 127, (128, 16))
    path = model(tensors, metadata={"quantization_config": '{"quant_algo": "NVFP4"}'})
    assert_refused(perclock, path, "a.b", "its codes do not show which")

    in_rows = stored_layer("modelopt_unprocessed", "whole")
    in_rows["whole.comfy_quant"] = marker(format="nvfp4")["a.b.comfy_quant"]
    assert_refused(perclock, model(in_rows), "whole", "its comfy_quant marker means 128x4")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scale_layout": "128x4"}, 'does not fit the scale layout "128x4"'),
        ({"scale_layout": "tiles"}, "unknown scale_layout"),
        ({"nibble_order": 1}, "nibble_order=1"),
        ({"quantize": "yes"}, "quantize='yes'"),
    ],
)
def test_a_bad_option_is_refused(model, options, cause):
    with pytest.raises(InputError, match=cause):
        load(model(LAYER), "a.b", **options)


def test_fused_experts_have_a_global_scale_for_gate_and_one_for_up(perclock, model):
    pairs, scales = np.stack([PAIRS] * 3), np.array([[1, 2], [3, 4], [5, 6]], "f4")
    path = model(nvfp4("gate_up_proj", pairs, scales))
    assert_read(perclock, path, "gate_up_proj", VALUES * scales.repeat(2, 1)[..., None], "nvfp4")
    (path / "config.json").write_text('{"model_type": "gpt_oss"}')  # its rows alternate
    assert_refused(perclock, path, "gate_up_proj", "which rows each global scale serves")


@pytest.mark.parametrize(
    ("tensors", "expected", "kind"),
    [
        ({"a.b.weight": ("F4", PAIRS)}, VALUES, "fp4"),
        (LAYER | {"a.b.weight": ("F4", PAIRS)}, VALUES, "nvfp4"),
        (
            LAYER | {"a.b.weight_scale": ("F8_E4M3", [[ONE + 8, ONE]] * 4)},
            VALUES * np.repeat([2, 1], 32),
            "nvfp4",
        ),
        ({"a.b.weight": FP8["a.b.weight"]}, e4m3(PAIRS % 0x7F), "fp8"),
        (
            {"a.b.weight": FP8["a.b.weight"], "a.b.scale_weight": ("F32", [2])},
            2 * e4m3(PAIRS % 0x7F),
            "fp8",
        ),
        (
            FP8 | {"a.b.weight": ("U8", PAIRS % 0x7F)} | marker(format="float8_e4m3fn"),
            2 * e4m3(PAIRS % 0x7F),
            "fp8",
        ),
        (
            {"a.b.weight": ("F8_E5M2", PAIRS % 0x7C), "a.b.weight_scale": ("U8", [[128]] * 4)},
            2 * ((PAIRS % 0x7C).astype("u2") << 8).view("f2").astype("f4"),
            "mxfp8_e5m2",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_ways_to_store_a_weight_give_its_values(perclock, model, tensors, expected, kind):
    assert_read(perclock, model(tensors), "a.b", expected.astype("f4"), kind)


def test_the_index_decides_which_tensors_count(perclock, tmp_path):
    stale = {name: (dtype, np.ones_like(x)) for name, (dtype, x) in LAYER.items()}
    stale["a.b.pre_quant_scale"] = "F32", np.full(64, 3)
    write(tmp_path / "old.safetensors", stale | {"norm": ("F32", [1])})
    write(tmp_path / "new.safetensors", LAYER)
    shards = dict.fromkeys(LAYER, "new.safetensors") | {"norm": "old.safetensors"}
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": shards}))
    for path in tmp_path, tmp_path / "new.safetensors":
        assert_read(perclock, path, "a.b", VALUES, "nvfp4")
    skipped = perclock.result("inspect", tmp_path)["skipped"]
    assert {x["name"] for x in skipped if "stale" in x["reason"]} == set(stale)
    with pytest.raises(InputError, match="it is stale"):
        load(tmp_path / "old.safetensors", "a.b")

    index.write_text(
        json.dumps({"weight_map": shards | {"a.b.pre_quant_scale": "old.safetensors"}})
    )
    assert_read(perclock, tmp_path, "a.b", 3 * VALUES, "nvfp4")
    assert_refused(
        perclock, tmp_path / "new.safetensors", "a.b", '"a.b.pre_quant_scale" in another'
    )


def test_modelopts_int4_is_named_for_what_it_is(perclock, tmp_path):
    assert_refused(perclock, DIALECTS / "modelopt_w4a8", OUTPUT, '"quant_algo": "W4A8_AWQ"')
    alone = shutil.copy(DIALECTS / "modelopt_w4a8/model.safetensors", tmp_path)
    assert_refused(perclock, alone, OUTPUT, "it is INT4")


def test_only_a_rotation_at_run_time_refuses_a_layer(perclock):
    path = DIALECTS / "compressed_tensors_rotated"
    assert_refused(perclock, path, DOWN, "transform_config")
    assert_refused(perclock, path, DOWN, "R4_input.weight")
    stored = read(path / "model.safetensors")
    np.testing.assert_array_equal(load(path, OUTPUT).codes, stored[f"{OUTPUT}.weight_packed"])


ROW = "F32", np.ones(64)
INTEGERS = "I32", np.ones((4, 8))


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        (LAYER | {"a.b.weight_zero_point": ("U8", [0, 1])}, "weight_zero_point"),
        (LAYER | {"a.b.weight_g_idx": ("I32", np.arange(64) % 4)}, "weight_g_idx"),
        (LAYER | {"a.b.weight_shape": ("I64", [4, 60])}, "weight_shape"),
        (LAYER | {"a.b.svdquant_lora_a": ROW}, "svdquant_lora_a"),
        (LAYER | {"a.b.not_invented_yet": ROW}, "not_invented_yet"),
        (LAYER | {"a.b.pre_quant_scale": ("F32", [1, 2])}, "pre_quant_scale"),
        (LAYER | {"a.b.weight_scale": ("F8_E8M0", np.ones((4, 4)))}, "F8_E8M0 4x4"),
        (LAYER | {"a.b.weight_scale": ("F8_E4M3", np.ones((1, 4)))}, "F8_E4M3 1x4"),
        (LAYER | marker(format="nvfp4", convrot=True), '"convrot": true'),
        (LAYER | marker(format="svdquant_w4a4"), "svdquant_w4a4"),
        (LAYER | {"a.b.comfy_quant": ("U8", [123])}, "cannot be read"),
        (FP8 | {"a.b.weight_scale_2": ("F32", 3)}, "weight_scale_2"),
        (FP8 | {"a.b.weight_scale": ("F32", np.ones((2, 2)))}, "weight_block_size"),
        (PLAIN | {"a.b.weight_scale": ("F32", 2)}, "weight_scale"),
        (PLAIN | {"a.b.forward_hadamard_matrix": ROW}, "hadamard"),
        ({"a.b.qweight": INTEGERS, "a.b.qzeros": INTEGERS, "a.b.scales": ROW}, "integers"),
        ({"a.b.weight": ("I8", np.ones((4, 8))), "a.b.weight_scale": ("F32", 1)}, "integers"),
        ({"a.b.weight": ("U8", PAIRS), "a.b.weight.absmax": ROW}, "absmax"),
        ({"a.b.compressed": ("F32", VALUES), "a.b.bitmask": ("U8", PAIRS)}, "bitmask"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sibling_that_is_not_applied_is_named(perclock, model, tensors, cause):
    path = model(tensors | nvfp4("a.c.weight", PAIRS))
    assert_refused(perclock, path, "a.b", cause)
    np.testing.assert_array_equal(dequantize(load(path, "a.c")), VALUES)


def rotation(location, *targets, ignore=()):
    step = {"location": location, "targets": targets, "ignore": ignore}
    return {"transform_config": {"config_groups": {"R": {"type": "hadamard", "apply": [step]}}}}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"quant_method": "fp_quant"}, '"quant_method": "fp_quant"'),
        ({"quant_algo": "NVFP4_SVD"}, "NVFP4_SVD"),
        ({"quantized_layers": {"a": {"quant_algo": "NVFP4_SVD"}}}, "NVFP4_SVD"),
        ({"config_groups": {"g": {"targets": ["Linear"], "weights": {"type": "int"}}}}, '"int"'),
        ({"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        ({"algo_config": [{"name": "rotation"}]}, "algo_config"),
        ({"not_invented_yet": "\x1b[2J"}, '"not_invented_yet": "\\u001b[2J"'),
        (rotation("input", "Linear"), "transform_config"),
        (rotation("output", r"re:.*\.b$"), "transform_config"),
        (rotation("input", "re:(unclosed"), "transform_config"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_config_entry_that_is_not_applied_is_named(perclock, model, config, cause):
    path = model(LAYER | {"norm.weight": ROW}, config)
    assert_refused(perclock, path, "a.b", cause)
    assert [x["name"] for x in perclock.result("inspect", path)["tensors"]] == ["norm.weight"]


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("hf_quant_config.json", '{"quantization": {"quant_algo": "IQ2_S"}}', "IQ2_S"),
        ("config.json", '{"text_config": {"quantization_config": {"bits": 4}}}', '"bits": 4'),
        ("config.json", '{"quantization_config": {', "config.json cannot be read"),
        ("config.json", "[" * 100_000, "nested over 16 deep"),
    ],
    ids=["hf_quant_config", "text_config", "cut short", "nested"],
)
def test_each_place_of_a_config_is_read(perclock, model, file, text, cause):
    path = model(LAYER)
    (path / file).write_text(text)
    assert_refused(perclock, path / "model.safetensors", "a.b", cause)


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"quantization_config": '{"method": "svdquant"}'}, "svdquant"),
        ({"_quantization_metadata": '{"layers": {"b": {"format": "int8_tensorwise"}}}'}, "int8"),
        ({"scales_swizzled": "true"}, "scales_swizzled"),
    ],
)
def test_metadata_that_is_not_applied_is_named(perclock, model, metadata, cause):
    assert_refused(perclock, model(LAYER, metadata=metadata), "a.b", cause)


def test_what_cannot_change_a_weight_refuses_nothing(perclock, model):
    names = "bias", "input_scale", "k_scale", "v_scale", "output_scale", "input_quantizer._amax"
    tensors = LAYER | {f"a.b.{name}": ("F32", 1) for name in names}
    tensors |= {"a.b.weight_zero_point": ("U8", [0, 0]), "a.b.weight_shape": ("I64", [4, 64])}
    config = {
        "kv_cache_scheme": {"type": "int"},
        "quantized_layers": {"a.c": {"quant_algo": "W4A16_AWQ"}},
        "sparsity_config": {"format": "dense", "sparsity_structure": "2:4"},
        "not_invented_yet": None,
    }
    for transform in (
        rotation("weight_input", "Linear"),
        rotation("input", "re:.*down_proj$", "re:(.*)*(.*)*x"),
        rotation("input", "Linear", ignore=["re:a"]),
    ):
        path = model(tensors)
        whole = {"quantization_config": config | transform, "time_step_limit": [0, float("inf")]}
        (path / "config.json").write_text(json.dumps(whole, indent=1), "utf-8-sig", newline="\r\n")
        assert_read(perclock, path, "a.b", VALUES, "nvfp4")
        assert perclock.result("inspect", path)["skipped"] == []


@pytest.mark.parametrize(
    ("tensors", "config", "fault"),
    [
        ({"a.b.weight": FP8["a.b.weight"]}, {"quant_method": "fp8"}, "is missing"),
        ({"a.b.weight": FP8["a.b.weight"], "c.weight_scale": ROW}, None, "is missing"),
        (LAYER | {"a.b.weight_scale": ("F8_E4M3", np.ones((4, 2)))}, {"group_size": 16}, "4x2"),
    ],
)
def test_scales_that_the_checkpoint_promises_are_damaged_if_absent(
    perclock, model, tensors, config, fault
):
    (found,) = perclock.result("inspect", model(tensors, config))["total"]["faults"]
    assert fault in found
    with pytest.raises(InputError, match=fault):
        load(model(tensors, config), "a.b")


def test_mxfp4_is_exact_or_refused_however_far_apart_its_scales_are(perclock, model):
    def stored(exponents):
        tensors = {"w_blocks": ("U8", PAIRS.reshape(4, 2, 16)), "w_scales": ("U8", exponents)}
        values = VALUES * np.exp2(np.repeat(exponents, 32, 1) - 127.0).astype("f4")
        return model(tensors), values

    path, values = stored([[120, 103], [60, 61], [200, 190], [127, 127]])
    assert_read(perclock, path, "w", values, "mxfp4")
    path, values = stored([[120, 102], *[[120, 120]] * 3])
    with pytest.raises(InputError, match=r'weight "w": .* over 2\^17.* quantize=True'):
        load(path, "w")
    assert distance(dequantize(load(path, "w", quantize=True)), values) < 0.12


def test_a_layer_that_an_nvfp4_checkpoint_keeps_wider_is_rounded_only_on_request(model):
    with pytest.raises(InputError, match=r"keeps it in bf16.* quantize=True"):
        load(FIXTURES / "modelopt", "lm_head")
    original = widened(read(FIXTURES / "modelopt/model.safetensors")["lm_head.weight"])
    assert (
        distance(dequantize(load(FIXTURES / "modelopt", "lm_head", quantize=True)), original) < 0.12
    )
    with pytest.raises(InputError, match="keeps it in fp8"):
        load(model(FP8), "a.b", quantize=False)
