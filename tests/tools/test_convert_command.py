"""perclock convert. PyTorch serves only to make its inputs, and to read its results."""

import json
import os
import resource
import signal
import time

import numpy as np
import pytest
from checkpoints import write_header
from layers import assert_equal_states, relative_error, torch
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

from perclock import convert, from_pretrained


def converted(perclock, *args):
    done = perclock.run("convert", *map(str, args))
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(perclock, *args, **options):
    before = sorted(perclock.folder.rglob("*"))
    done = perclock.run("convert", *map(str, args), **options)
    assert (done.returncode in (2, 3), done.stdout) == (True, "")
    assert sorted(perclock.folder.rglob("*")) == before
    return done.stderr


def large_model(folder, layers):
    """Of zeros, which take no room on the disk."""
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    size, entries = 2 * 2048 * 4096, {}
    for i in range(layers):
        entry = {"dtype": "BF16", "shape": [2048, 4096], "data_offsets": [i * size, (i + 1) * size]}
        entries[f"layers.{i}.proj.weight"] = entry
    path = folder / "model.safetensors"
    write_header(path, entries)
    os.truncate(path, path.stat().st_size + layers * size)


@pytest.mark.filterwarnings("ignore:plain transformers would")
@every_family
@pytest.mark.parametrize("dialect", ["compressed-tensors", "modelopt"])
def test_it_writes_what_python_does(perclock, tmp_path, family, dialect):
    model = tiny(family)
    model.save_pretrained(tmp_path / "in", max_shard_size="50KB")
    text = converted(
        perclock, "in", "out", "--to", "nvfp4", "--dialect", dialect, "--shard-size", "20kB"
    )
    account = convert(model, "nvfp4")
    model.save_pretrained(tmp_path / "python", dialect=dialect)
    assert_equal_states(tensors_in(tmp_path / "out"), tensors_in(tmp_path / "python"))
    assert f"Weight error: {account.mean_error:.1%} on average" in text
    assert (tmp_path / "out/hf_quant_config.json").exists() == (dialect == "modelopt")
    assert torch.equal(logits_of(from_pretrained(tmp_path / "out")), logits_of(model))

    converted(perclock, "out", "back", "--to", "bf16")
    plain = type(model).from_pretrained(tmp_path / "back")
    assert relative_error(logits_of(plain), logits_of(model)) < 0.05


def test_plain_transformers_reads_it_and_the_other_files_come_along(perclock, tmp_path):
    pytest.importorskip("compressed_tensors")
    model, source = tiny("gemma"), tmp_path / "in"
    model.save_pretrained(source)
    (tmp_path / "blob").write_text("{}")
    (source / "tokenizer.json").symlink_to(tmp_path / "blob")
    (source / "pytorch_model.bin").write_text("the same weights again")
    config = json.loads((source / "config.json").read_text()) | {"limit": [0, float("inf")]}
    (source / "config.json").write_text(json.dumps(config))
    (tmp_path / "out").mkdir()
    (source / "2_Dense").mkdir()
    text = converted(perclock, "in", "out/", "--to", "nvfp4", "--skip", "down_proj")
    assert "down_proj.weight and 1 more: --skip" in text
    assert text.endswith("\nNot copied: 2_Dense\nNot copied: pytorch_model.bin\n")

    files = {each.name for each in (tmp_path / "out").iterdir() if not each.is_symlink()}
    assert files == {"config.json", "generation_config.json", "tokenizer.json", "model.safetensors"}
    written = json.loads((tmp_path / "out/config.json").read_text())
    assert written == config | {"quantization_config": written["quantization_config"]}
    plain, problems = type(model).from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(problems.values())
    convert(model, "nvfp4", skip="down_proj")
    assert relative_error(logits_of(plain), logits_of(model)) < 0.03


@pytest.mark.parametrize(
    "export", ["modelopt", "modelopt_mixed", "llm_compressor", "llm_compressor_mixed"]
)
@pytest.mark.parametrize("flags", ["bf16", "nvfp4", "nvfp4 --dialect modelopt"])
def test_an_export_keeps_its_logits_in_any_form(perclock, tmp_path, export, flags):
    converted(perclock, EXPORTS / export, "out", "--to", *flags.split())
    expected = safetensors.load_file(EXPORTS / "logits.safetensors")
    model = from_pretrained(tmp_path / "out", dtype=torch.float32)
    assert relative_error(model(expected["tokens"]).logits.detach(), expected[export]) < 0.01
    if (export, flags) == ("modelopt", "nvfp4"):
        ours, theirs = (tensors_in(each) for each in (tmp_path / "out", EXPORTS / export))
        layer = "model.layers.0.mlp.up_proj"
        assert ours[f"{layer}.input_global_scale"] == 1 / theirs[f"{layer}.input_scale"]


@pytest.mark.filterwarnings("ignore:.*could not be converted")
@pytest.mark.parametrize("family", ["gpt2", "qwen3_moe"])
def test_it_writes_no_dialect_that_plain_transformers_would_misread(perclock, tmp_path, family):
    (model := tiny(family)).save_pretrained(tmp_path / "in")
    assert "NVFP4 (modelopt)" in converted(perclock, "in", "out", "--to", "nvfp4")
    convert(model, "nvfp4")
    assert torch.equal(logits_of(from_pretrained(tmp_path / "out")), logits_of(model))
    flags = "--to", "nvfp4", "--dialect", "compressed-tensors"
    assert "leave some layers random" in converted(perclock, "out", "other", *flags)


@pytest.mark.filterwarnings("ignore:.*could not be converted")
def test_a_layers_experts_are_converted_together_or_not_at_all(perclock, tmp_path):
    (model := tiny("qwen3_moe")).save_pretrained(tmp_path / "in")
    converted(perclock, "in", "out", "--to", "mxfp4", "--skip", "0.mlp.experts.2.up_proj")
    convert(model, "mxfp4", skip="0.mlp.experts")
    assert torch.equal(logits_of(from_pretrained(tmp_path / "out")), logits_of(model))
    tiny("gpt_oss", num_local_experts=4).save_pretrained(tmp_path / "stacks")
    assert "only perclock.from_pretrained" in converted(perclock, "stacks", "rest", "--to", "nvfp4")


def test_granites_router_stays_and_its_experts_are_never_left_random(perclock, tmp_path):
    (model := tiny("granitemoe", intermediate_size=32)).save_pretrained(tmp_path / "in")
    said = converted(perclock, "in", "out", "--to", "nvfp4")
    assert "router.layer.weight and 1 more: a router" in said
    assert "input_linear.weight and 3 more: a stack of experts" in said
    convert(model, "nvfp4")
    model.save_pretrained(tmp_path / "fp4")
    assert "only as stacks" in refusal(perclock, "fp4", "back", "--to", "bf16")


def test_a_layer_that_transformers_renames_is_still_left_out(perclock, tmp_path):
    pytest.importorskip("compressed_tensors")
    vision = {"hidden_size": 32, "intermediate_size": 48, "image_size": 8, "patch_size": 4}
    vision |= {"num_hidden_layers": 1, "num_attention_heads": 2, "model_type": "clip_vision_model"}
    config = transformers.LlavaConfig(vision_config=vision, text_config=tiny().config)
    model = transformers.LlavaForConditionalGeneration(config).bfloat16()
    model.save_pretrained(tmp_path / "in")
    converted(perclock, "in", "out", "--to", "nvfp4")
    _, problems = type(model).from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(problems.values())


def test_it_overwrites_nothing_and_leaves_nothing_when_it_fails(perclock, tmp_path):
    tiny().save_pretrained(tmp_path / "in")
    to = "--to", "nvfp4"
    assert "nothing is overwritten" in refusal(perclock, "in", "in", *to)
    assert "nothing is overwritten" in refusal(perclock, "in", "in/config.json", *to)
    assert "needs --to" in refusal(perclock, "in", "out")
    assert "BF16 already" in refusal(perclock, "in", "out", "--to", "bf16")
    assert "matches no layer" in refusal(perclock, "in", "out", *to, "--skip", "down")
    assert "hf download" in refusal(perclock, "org/name", "out", *to)

    def small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert "File too large" in refusal(perclock, "in", "out", *to, preexec_fn=small_files)
    name = "model.layers.1.self_attn.v_proj.weight"
    edit(tmp_path / "in", lambda tensors: tensors[name][0].fill_(np.nan))
    assert f'"{name}": it holds NaN' in refusal(perclock, "in", "out", *to)
    (tmp_path / "in/adapter_config.json").write_text("{}")
    assert "PEFT adapter" in refusal(perclock, "in", "out", *to)


def test_an_interrupt_leaves_nothing(perclock, tmp_path):
    large_model(tmp_path / "in", 200)
    with perclock.start("convert", "in", "out", "--to", "nvfp4") as process:
        while not list(tmp_path.glob(".out*/model.safetensors")) and process.poll() is None:
            time.sleep(0.01)
        assert not (tmp_path / "out").exists()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert [each.name for each in tmp_path.iterdir()] == ["in"]
