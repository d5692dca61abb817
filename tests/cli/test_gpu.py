"""What needs the binary and a GPU together. Figures are checked by benchmarks/accuracy.py."""

import json
import signal
import time


def codes(result):
    return {finding["code"] for finding in result["findings"]}


def test_a_sustained_run_records_telemetry_and_energy(gpu, validate):
    result = gpu.result("measure", "gemm,shape=4096", "--budget", "7s")
    validate(result)
    (m,) = result["measurements"]
    assert m["launch"] == "graph"
    assert m["configuration"]["rank"] == 0
    assert {"rested", "heated", "warmup", "measured"} <= {w["phase"] for w in m["windows"]}
    assert "cublaslt" in result["environment"]["software"]
    assert result["telemetry"]["samples"][-1]["time_s"] > m["windows"][-1]["start_s"]
    assert m["energy_j"] or m["unknown"]["energy_j"]


def test_a_second_process_raises_shared_device(gpu):
    quick = ("measure", "spin", "--budget", "0.5s")
    assert "shared_device" not in codes(gpu.result(*quick))
    with gpu.start("measure", "spin", "--regime", "interleaved", "--budget", "60s") as neighbour:
        seen = any("shared_device" in codes(gpu.result(*quick)) for _ in range(10))
        neighbour.terminate()
    assert seen


def test_a_clock_that_is_not_locked_misses_the_expected_one(gpu):
    result = gpu.result("measure", "spin", "--budget", "0.1s", "--expect-clock", "100")
    assert "not_settled" in codes(result)


def test_ctrl_c_in_the_sustained_regime_leaves_a_valid_file(gpu, validate):
    with gpu.start("compare", "gemm", "gemm", "--budget", "60s", "--json", "r.json") as process:
        time.sleep(6)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130
    result = json.loads((gpu.folder / "r.json").read_text())
    validate(result)
    assert not result["complete"]


def test_a_fault_in_one_case_of_a_study_does_not_lose_the_others(gpu, plugins):
    workload = f"so,path={plugins[0]}"
    result = gpu.result("sweep", workload, "--over", "fault=a,address,b", "--calls", "8")
    assert [each["name"] for each in result["failures"]] == ["fault=address"]
    assert [each["name"] for each in result["measurements"]] == ["fault=a", "fault=b"]


def test_a_tunings_pick_runs_as_it_is_printed(gpu, validate):
    result = gpu.result("tune", "gemm,shape=1024", "--budget", "1s")
    validate(result)
    assert len(result["experiments"][0]["cases"]) > 1
    picked = next(m for m in result["measurements"] if m["name"] == result["best"]["name"])
    (again,) = gpu.result("measure", result["best"]["use"], "--budget", "0.1s")["measurements"]
    assert again["configuration"]["algo"] == picked["configuration"]["algo"]


def test_too_little_memory_gives_one_line(gpu):
    done = gpu.run("measure", "gemm,shape=500000")
    assert done.returncode == 3
    (line,) = done.stderr.splitlines()
    assert "too little memory: it needs 1.50 TB" in line
