import json

import pytest

QUICK = ("--regime", "interleaved", "--budget", "0.1s")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("measure nvfp4,shape=4096x4096x232", "multiple of 16 (nearest: 224 or 240)"),
        ("measure nvfp4,shape=2000000x16x16", "up to 1048576"),
        ("measure nvfp4,variant=wgma", "did you mean wgmma"),
        ("measure nvfp4,dtype=e4m3", "type of activations"),
        ("measure nvfp4 --device host", "nvfp4 needs a GPU"),
        ("tune gemm --table t.json", "variants of one nvfp4"),
        ("tune nvfp4 --over shape=64,128 --table t.json", "variants of one nvfp4"),
    ],
)
def test_a_mistake_is_refused_before_any_work(perclock, words, message):
    done = perclock.run(*words.split())
    assert (done.returncode, list(perclock.folder.iterdir())) == (2, [])
    assert message in done.stderr


def test_a_file_that_is_no_table_is_left_alone(perclock):
    (perclock.folder / "notes.json").write_text("{}")
    done = perclock.run("tune", "nvfp4", "--table", "notes.json")
    assert done.returncode == 2
    assert "no tuning table" in done.stderr
    assert (perclock.folder / "notes.json").read_text() == "{}"


def test_the_dispatcher_follows_what_tune_entered(gpu):
    gpu.env = {**gpu.env, "PERCLOCK_NVFP4_TABLE": "mine.json"}
    work = "nvfp4,shape=24x1000x1040"
    tuned = gpu.run("tune", work, "--table", "mine.json", *QUICK)
    assert tuned.returncode == 0, tuned.stderr
    table = json.loads((gpu.folder / "mine.json").read_text())
    assert [(e["m"], e["n"], e["k"]) for e in table["entries"]] == [(24, 1000, 1040)]

    table["entries"][0]["variant"] = "expand"  # which no tuning would pick here
    (gpu.folder / "mine.json").write_text(json.dumps(table))
    done = gpu.run("measure", work, "--details", *QUICK)
    assert "ran as expand, because mine.json has this shape" in done.stdout
