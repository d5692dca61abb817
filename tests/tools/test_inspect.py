import csv
import json
import os
import pickle
import shutil
import signal
import struct
import zipfile

import numpy as np
import pytest
from checkpoints import FIXTURES, ONE, nvfp4, read, unpacked, write, write_header

SHARES = ("zeros", "groups_2of4", "extra_zeros_2of4", "groups_4of8", "extra_zeros_4of8")
INDEX = "model.safetensors.index.json"


def counted(codes, sign_bit):
    non_zero = codes & (sign_bit - 1) != 0
    fours = non_zero.reshape(-1, 4).sum(1)
    pairs = non_zero.reshape(-1, 4, 2).sum(2)
    shares = np.unique(codes, return_counts=True)[1] / codes.size
    return {
        "elements": codes.size,
        "zeros": 1 - non_zero.mean(),
        "groups_2of4": (fours <= 2).mean(),
        "extra_zeros_2of4": np.maximum(fours - 2, 0).sum() / codes.size,
        "groups_4of8": ((pairs == 0).sum(1) >= 2).mean(),
        "extra_zeros_4of8": np.sort(pairs)[:, :2].sum() / codes.size,
        "entropy_bits": -(shares * np.log2(shares)).sum(),
    }


def assert_has(found, expected):
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-12, abs=1e-15)


def by_name(result):
    return {each["name"]: each for each in result["tensors"]}


@pytest.fixture
def inspect(perclock):
    return lambda tensors, *flags: perclock.result(
        "inspect", write(perclock.folder / "w.safetensors", tensors), *flags
    )


def sparse_codes(shape, sign_bit, seed=0):
    """Half are a zero, of either sign."""
    random = np.random.default_rng(seed)
    sizes = random.integers(0, sign_bit * 3 // 4, shape) * random.integers(0, 2, shape)
    return sizes + sign_bit * random.integers(0, 2, shape)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_every_format_agrees_with_numpy_and_the_total_is_weighted(inspect, threads):
    fp4 = np.tile(sparse_codes((37, 4112), 8).astype("u1"), (120, 1))  # over one piece
    fp8, halves = sparse_codes((5, 64), 128), sparse_codes((3, 7, 24), 1 << 15)
    tensors = nvfp4("a.weight", fp4[:, ::2] | fp4[:, 1::2] << 4) | {
        "b.weight": ("F8_E4M3", fp8),
        "b.weight_scale_inv": ("F32", [[2]]),
        "c.weight": ("BF16", halves),
        "d.weight": ("F16", halves.astype("u2").view("f2")),
    }
    expected = [counted(fp4, 8), counted(fp8, 128), *[counted(halves, 1 << 15)] * 2]
    result = inspect(tensors, "--threads", threads)
    assert [each["format"] for each in result["tensors"]] == ["nvfp4", "fp8", "bf16", "f16"]
    for found, counts in zip(result["tensors"], expected, strict=True):
        assert_has(found, counts)
    assert result["tensors"][0]["shape"] == [4440, 4112]
    assert result["total"]["histogram"] == np.bincount(fp4.ravel(), minlength=16).tolist()
    assert result["tensors"][1]["histogram"] == np.bincount(fp8.ravel(), minlength=256).tolist()
    sizes = [each["elements"] for each in expected]
    means = {
        key: np.average([each[key] for each in expected], weights=sizes) for key in expected[0]
    }
    assert_has(result["total"], means | {"elements": sum(sizes)})
    assert result["total"]["faults"] == []


def test_two_of_four_is_not_four_of_eight(inspect):
    result = inspect(nvfp4("alternate", [[0x01] * 8]) | nvfp4("paired", [[0x11, 0x88] * 4]))
    assert [[each[key] for key in SHARES] for each in result["tensors"]] == [
        [0.5, 1, 0, 0, 0.25],
        [0.5, 1, 0, 1, 0],
    ]


def test_what_a_shape_or_a_type_cannot_have_is_null_with_a_reason(inspect):
    found = by_name(
        inspect(
            {
                "four": ("F32", [[0, -0.0, 1, 1], [1, 1, 1, 0], [1, 1, 1, 1]]),
                "odd": ("F16", [0, 0, 1]),
                "scalar": ("BF16", 0),
                "empty": ("F16", np.zeros((0, 16))),
            }
        )
    )
    assert [found["four"][key] for key in SHARES] == [0.25, pytest.approx(1 / 3), 0.25, None, None]
    assert found["four"]["entropy_bits"] is None
    assert found["odd"]["entropy_bits"] == pytest.approx(np.log2(3) - 2 / 3)
    assert found["odd"]["unknown"]["groups_2of4"] == "K is no multiple of 4"
    assert (found["scalar"]["shape"], found["scalar"]["zeros"]) == ([], 1)
    assert (found["empty"]["elements"], found["empty"]["zeros"]) == (0, None)


@pytest.mark.parametrize("library", ["modelopt", "compressed_tensors"])
def test_the_libraries_own_checkpoints_are_read_whole(perclock, library):
    result = perclock.result("inspect", FIXTURES / library)
    stored = {
        k: v for file in (FIXTURES / library).glob("*.safetensors") for k, v in read(file).items()
    }
    assert sorted(each["format"] for each in result["tensors"]) == ["bf16"] * 5 + ["nvfp4"] * 7
    assert (result["skipped"], result["total"]["faults"]) == ([], [])
    for name, found in by_name(result).items():
        if found["format"] == "nvfp4":
            assert_has(found, counted(unpacked(stored.get(f"{name}_packed", stored.get(name))), 8))


def test_gpt_oss_has_its_logical_shape(perclock):
    (found,) = perclock.result("inspect", FIXTURES / "gpt_oss.safetensors")["tensors"]
    assert (found["name"], found["format"], found["shape"]) == (
        "experts.down_proj",
        "mxfp4",
        [2, 8, 64],
    )


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"weight_scale": ("F8_E4M3", [[0x7F, 0xFF]])}, "NaN or infinite scales: 2 of 2"),
        ({"weight_scale": ("F8_E4M3", [[0, 0xB8]])}, "negative scales: 1 of 2"),
        ({"pre_quant_scale": ("F32", [np.nan] + [-1] * 31)}, "NaN or infinite scales: 1 of 32"),
        ({"weight_scale": None}, 'the scale "weight_scale" is missing'),
        ({"weight_scale_2": None}, 'the global scale "weight_scale_2" is missing'),
        ({"weight_scale_2": ("F32", np.inf)}, '"weight_scale_2" is NaN or infinite'),
        ({"weight_scale_2": ("F32", 0)}, '"weight_scale_2" is zero'),
        ({"input_scale": ("F32", np.nan)}, '"input_scale" is NaN or infinite'),
        ({"weight": ("U8", [[1] * 116])}, "K is 232, and no multiple of 16"),
        (
            {"weight": ("F32", [1, np.nan, -np.inf]), "weight_scale": None, "weight_scale_2": None},
            "NaN or infinite values: 2 of 3",
        ),
        ({"weight_scale": ("U8", [[255]]), "weight_scale_2": None}, "is NaN or infinite"),
    ],
)
def test_a_fault_is_named(inspect, change, fault):
    tensors = {k: v for k, v in (nvfp4("weight", [[1] * 16]) | change).items() if v}
    ((found,),) = [each["faults"] for each in inspect(tensors)["tensors"]]
    assert fault in found


def test_a_tensor_of_an_unknown_type_is_listed_and_skipped(inspect):
    result = inspect(
        {
            "future": ("F3_E1M1", np.zeros(3, "u1")),
            "int4.weight": ("U8", np.zeros((2, 128))),
            "int4.weight_scale": ("F32", np.ones((4, 1))),
            "lost.weight_scale": ("F8_E4M3", [[ONE]]),
            "plain": ("F16", [1]),
        }
    )
    assert list(by_name(result)) == ["plain"]
    assert [each["name"] for each in result["skipped"]] == [
        "future",
        "int4.weight",
        "lost.weight_scale",
    ]
    assert result["skipped"][0]["reason"] == "unknown type F3_E1M1"


def test_filters_choose_by_name(perclock):
    model = FIXTURES / "modelopt"
    result = perclock.result("inspect", model, "--filter", "attn.?_proj", "--filter", "lm_head")
    assert len(result["tensors"]) == 5
    done = perclock.run("inspect", model, "--filter", "mlp", "--filter", "nothing")
    assert (done.returncode, "no weight's name holds nothing" in done.stderr) == (2, True)


def test_a_model_is_found_in_the_hubs_cache(perclock):
    model = perclock.folder / "models--org--name"
    for folder in "blobs", "refs", "snapshots/old", "snapshots/new":
        (model / folder).mkdir(parents=True)
    (model / "refs/main").write_text("new")
    for number, file in enumerate((FIXTURES / "compressed_tensors").iterdir()):
        shutil.copy(file, model / f"blobs/{number}")
        (model / "snapshots/new" / file.name).symlink_to(f"../../blobs/{number}")
    for path in model, model / "snapshots/new", model / "snapshots/new" / INDEX:
        assert len(perclock.result("inspect", path)["tensors"]) == 12


def test_a_file_that_is_no_part_of_the_model_is_named(perclock):
    for name in "model", "draft":
        write(perclock.folder / f"{name}.safetensors", {name: ("F16", [1])})
    result = perclock.result("inspect", ".")
    assert (list(by_name(result)), result["files_left_out"]) == (["model"], ["draft.safetensors"])


def test_the_report_says_what_it_is_not_and_keeps_names_as_text(perclock):
    write(perclock.folder / "w", {"=cmd()\x1b</script>": ("F16", [1, 0, 0, 1])})
    done = perclock.run("inspect", "w", "--json", "w.json", "--csv", "w.csv", "--html", "w.html")
    assert "not evidence that pruning keeps a model's quality" in done.stdout
    assert "\x1b" not in done.stdout
    assert "</script>" not in (perclock.folder / "w.html").read_text()
    (row,) = csv.DictReader((perclock.folder / "w.csv").read_text().splitlines())
    assert (row["name"][:2], row["zeros"]) == ("'=", "0.5")
    assert perclock.run("report", "w.json").stdout == done.stdout
    assert "this command reads" in perclock.run("inspect", "w", "--json", "w").stderr


def test_ctrl_c_keeps_the_weights_that_were_finished(perclock):
    size = 1 << 40  # of a sparse file, which takes no disk space
    header = {
        "first": {"dtype": "F16", "shape": [4], "data_offsets": [0, 8]},
        "huge": {"dtype": "F16", "shape": [size // 2], "data_offsets": [8, 8 + size]},
    }
    path = write_header(perclock.folder / "w", header)
    os.truncate(path, path.stat().st_size + 8 + size)
    ours, theirs = os.openpty()
    with perclock.start("inspect", path, "--json", "w.json", stderr=theirs) as process:
        assert " of 1.10 TB" in os.read(ours, 4096).decode()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    os.close(ours)
    os.close(theirs)
    path.unlink()
    result = json.loads((perclock.folder / "w.json").read_text())
    assert (result["complete"], list(by_name(result))) == (False, ["first"])


def assert_refused(perclock, path, cause):
    done = perclock.run("inspect", path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert done.stderr.startswith(f"error: {path}")
    assert cause in done.stderr


WHOLE = (FIXTURES / "gpt_oss.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "it is empty"),
        (WHOLE[:5], "truncated"),
        (WHOLE[:50], "truncated"),
        (WHOLE[:-1], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "Git LFS pointer"),
        *[(pickle.dumps({"weight": [1.0]}, protocol), "pickle") for protocol in (2, 4, 5)],
        (b"GGUF" + struct.pack("<IQQ", 3, ord("{"), 0), "GGUF"),
        (b"<!DOCTYPE html><html>", "web page"),
        (struct.pack("<Q", 1 << 62) + b"{}", "header size of 4611686018427387904 bytes is absurd"),
        (b"some other file", "not a safetensors file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_whole_checkpoint_is_refused_by_name(perclock, contents, cause):
    path = perclock.folder / "model.safetensors"
    path.write_bytes(contents)
    assert_refused(perclock, path, cause)


def entry(shape=(2,), offsets=(0, 4)):
    return {"dtype": "F16", "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"a": entry(), "b": entry(offsets=(2, 6))}, 'tensors "a" and "b" overlap'),
        ({"a": entry(shape=(3,))}, "takes 6 bytes, and its offsets span 4"),
        ({"a": entry(shape=(4,)) | {"dtype": "F4"}}, "4 elements of 4 bits"),
        ({"a": entry(shape=(1 << 32, 1 << 32, 0))}, "over 2^48 elements"),
        ({"a": entry(shape=(-2,))}, "shape is no list of counts"),
        ({"a": entry(offsets=(4, 0))}, "rising data_offsets"),
        ({"a": 1}, "needs a dtype"),
        (b'{"a": {"dtype"', "damaged or cut short"),
        (b'{"__metadata__":' + b"[" * 100_000, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_header_is_refused(perclock, header, cause):
    assert_refused(perclock, write_header(perclock.folder / "w", header, bytes(8)), cause)


@pytest.mark.parametrize("length", [0x280, ord("<"), 0x4034B50 % 65536])
def test_a_header_whose_length_looks_like_a_signature_is_read(perclock, length):
    header = json.dumps({"a": entry()}).encode().ljust(length)
    assert perclock.result("inspect", write_header(perclock.folder / "w", header, bytes(4)))[
        "tensors"
    ]


def test_folders_and_indexes_that_lack_something_are_refused(perclock):
    model = perclock.folder / "model"
    shutil.copytree(FIXTURES / "compressed_tensors", model)
    first, second = sorted(model.glob("*.safetensors"))
    second.rename(perclock.folder / "outside")
    assert_refused(perclock, model, f'the shard "{second.name}" is missing')
    for target in "../outside", str(perclock.folder / "outside"), "sub/../../outside":
        (model / INDEX).write_text(json.dumps({"weight_map": {"a": target}}))
        assert_refused(perclock, model, "points outside its folder")
    (model / INDEX).write_text(json.dumps({"weight_map": {"a": first.name}}))
    assert_refused(perclock, model, "which lacks it")
    (model / INDEX).unlink()
    assert_refused(perclock, model, "a shard is missing: there are 1 of 2")
    first.unlink()
    assert_refused(perclock, model, "no .safetensors file")
    with zipfile.ZipFile(model / "pytorch_model.bin", "w") as archive:
        archive.writestr("data.pkl", pickle.dumps({}))
    assert_refused(perclock, model, "pickle")
    os.mkfifo(model / "pipe")
    assert_refused(perclock, model / "pipe", "not a regular file")
