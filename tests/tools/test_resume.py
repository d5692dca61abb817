"""What `run --resume` goes on from, and what it refuses."""

import json
import shutil

import checkpoints
import numpy as np
import pytest
from conftest import ROOT

# Its second group stops the study for as long as the file "stop" is there.
SCRIPT = """
import os

def make():
    if os.path.exists("stop"):
        raise KeyboardInterrupt
    return int
"""


@pytest.fixture
def begin(perclock):
    """Measures a workload, and is then interrupted. Returns the way to resume."""

    def run(workload, *flags):
        (perclock.folder / "bench.py").write_text(SCRIPT)
        (perclock.folder / "study.toml").write_text(
            'device = "host"\ncalls = 8\ncache = "warm"\n'
            f'[[experiment]]\nworkload = "{workload}"\n'
            '[[experiment]]\nworkload = "py,file=bench.py"\n'
        )
        (perclock.folder / "stop").touch()
        done = perclock.run("run", "study.toml", *flags)
        assert (done.returncode, "--resume" in done.stdout) == (130, True), done.stderr
        (perclock.folder / "stop").unlink()
        return lambda: perclock.run("run", "study.toml", "--resume", "--json", "-", *flags)

    return run


def assert_refused(done, says):
    assert (done.returncode, done.stdout) == (2, "")
    assert says in done.stderr


def assert_whole(done):
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["complete"], len(result["groups"]), result["failures"]) == (True, 2, [])
    assert "The study was resumed" in " ".join(result["notes"])


def test_a_changed_array_is_refused_by_name_until_it_is_restored(perclock, begin):
    np.save(perclock.folder / "w.npy", np.ones((8, 8)))
    resume = begin("gemm,b=file:w.npy")
    np.save(perclock.folder / "w.npy", np.eye(8))
    assert_refused(resume(), 'the tensor file "w.npy" has changed')
    (perclock.folder / "w.npy").unlink()
    assert_refused(resume(), "w.npy")
    np.save(perclock.folder / "w.npy", np.ones((8, 8)))
    assert_whole(resume())


def test_a_changed_scale_in_another_shard_is_refused_but_not_a_tensor_that_no_case_reads(
    perclock, begin
):
    def save(global_scale, other):
        first = checkpoints.nvfp4("w.weight", np.full((8, 8), 0x22), global_scale)
        second = {"w.weight_scale_2": first.pop("w.weight_scale_2"), "other": ("F32", [other])}
        shards = {"a.safetensors": first, "b.safetensors": second}
        for file, tensors in shards.items():
            checkpoints.write(model / file, tensors)
        index = {"weight_map": {name: file for file in shards for name in shards[file]}}
        (model / "model.safetensors.index.json").write_text(json.dumps(index))

    model = perclock.folder / "model"
    model.mkdir()
    save(global_scale=1, other=1)
    resume = begin("gemm,b=file:model#w.weight")
    save(global_scale=2, other=1)
    assert_refused(resume(), '"w.weight_scale_2" in "model/b.safetensors" has changed')
    save(global_scale=1, other=2)
    assert_whole(resume())


def test_a_config_that_changes_what_a_weights_bytes_mean_is_refused(perclock, begin):
    checkpoints.write(perclock.folder / "w", checkpoints.nvfp4("w.weight", np.full((8, 8), 0x21)))
    resume = begin("gemm,b=file:w#w.weight")
    config = {"quantization_config": {"swap_weight_nibbles": True}}
    (perclock.folder / "config.json").write_text(json.dumps(config))
    assert_refused(resume(), '"w.weight" in "w" has changed')


def test_a_changed_plug_in_is_refused_by_name(perclock, begin, plugins):
    shutil.copy(plugins[0], perclock.folder / "kernel.so")
    resume = begin("so,path=kernel.so,rounds=1")
    shutil.copy(plugins[1], perclock.folder / "kernel.so")
    assert_refused(resume(), '"kernel.so"')


def test_a_changed_or_omitted_peak_file_is_refused_by_name(perclock, begin):
    peaks = json.loads((ROOT / "tests/fixtures/ceilings/h200_peak.json").read_text())
    here = perclock.result("measure", "spin", "--device", "host", "--calls", "8")
    peaks["environment"]["device"]["name"] = here["environment"]["device"]["name"]
    (perclock.folder / "peak.json").write_text(json.dumps(peaks))
    resume = begin("spin", "--peak", "peak.json")
    assert_refused(perclock.run("run", "study.toml", "--resume"), 'the peak file "peak.json"')
    (perclock.folder / "peak.json").write_text(json.dumps({**peaks, "probes": peaks["probes"][1:]}))
    assert_refused(resume(), 'the peak file "peak.json" has changed')


@pytest.mark.parametrize("tail", ['{"group":{"experi', "\0" * 99, '{"group":' + "\0" * 99 + "}\n"])
def test_a_torn_last_line_costs_nothing_before_it(perclock, begin, tail):
    resume = begin("spin")
    with (perclock.folder / "study.progress").open("a") as file:
        file.write(tail)
    assert_whole(resume())


def test_damage_before_the_last_line_is_refused_and_left_as_it_is(perclock, begin):
    resume = begin("spin")
    progress = perclock.folder / "study.progress"
    damaged = progress.read_text().replace('{"group":', '{"group"', 1)
    progress.write_text(damaged)
    assert_refused(resume(), '"study.progress" is damaged')
    assert progress.read_text() == damaged
