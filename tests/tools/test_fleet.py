import csv
import json
import os
import shutil
import socket
import subprocess

import pytest
from conftest import ROOT

BRIEF = ("measure", "spin", "--device", "host", "--budget", "50ms")
OWN_FILE = ("--json", "out/{host}-{rank}.json")


@pytest.fixture
def planted(perclock, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import fleet

    return fleet.write_survey(perclock.folder / "out", 40)


def survey(perclock):
    done = perclock.run("report", "out", "-o", "survey.json")
    assert done.returncode == 0, done.stderr
    return json.loads((perclock.folder / "survey.json").read_text())


def test_each_planted_card_is_found_with_its_cause(perclock, planted):
    (ranking,) = survey(perclock)["rankings"]
    assert {c["rank"]: c["cause"] for c in ranking["cards"] if c["is_slow"]} == planted
    times = [card["time_s"] for card in ranking["cards"]]
    assert times == sorted(times, reverse=True)

    text = perclock.run("report", "out").stdout
    assert text.startswith("Of 40 devices, 5 are slow.")
    assert "under a limit of 500 W where most have 700 W" in text
    assert perclock.run("report", "survey.json").stdout == text
    perclock.run("report", "out", "-o", "all.csv")
    assert len(list(csv.DictReader((perclock.folder / "all.csv").read_text().splitlines()))) == 40
    perclock.run("report", "out", "-o", "all.md")
    page = (perclock.folder / "all.md").read_text()
    assert page.count("the slowest first\n") == page.count("the slowest first: all 40\n") == 1


def test_missing_ranks_and_damaged_files_are_listed_and_the_rest_count(perclock, planted):
    out = perclock.folder / "out"
    for rank in 0, 7, 8, 9:
        (out / f"{rank}.json").unlink()
    (out / "39.json").write_text((out / "39.json").read_text()[:5000])
    (out / "notes.txt").write_text("no result")
    shutil.copy(ROOT / "tests/fixtures/h100_read.json", out)
    found = survey(perclock)
    assert found["missing_ranks"] == ["0, 7 to 9, 39 of 40 (srun)"]
    assert [each["file"] for each in found["problems"]] == ["out/39.json"]
    assert [(r["name"], len(r["cards"])) for r in found["rankings"]] == [
        ("kernel", 35),
        ("read", 1),
    ]


def test_a_gpu_counts_once_and_other_work_is_ranked_apart(perclock, planted):
    out = perclock.folder / "out"
    shutil.copy(out / "1.json", out / "again.json")
    larger = json.loads((out / "0.json").read_text())
    larger["measurements"][0]["flops"] *= 2
    (out / "0.json").write_text(json.dumps(larger))
    found = survey(perclock)
    assert found["files"] == 40
    assert [len(each["cards"]) for each in found["rankings"]] == [1, 39]
    reasons = {each["file"]: each["reason"] for each in found["problems"]}
    assert "the same GPU as in out/1.json" in reasons.pop("out/again.json")
    assert "is ranked apart" in reasons.pop("out/0.json")
    assert not reasons


def test_a_survey_says_what_it_cannot_tell(perclock):
    out = perclock.folder / "out"
    out.mkdir()
    result = json.loads((ROOT / "tests/fixtures/h200_sustained.json").read_text())
    (out / "steady.json").write_text(json.dumps(result))
    assert "nothing is compared" in " ".join(perclock.run("report", "out").stdout.split())

    result["environment"]["device"]["uuid"] = "erratic"
    windows = result["measurements"][0]["windows"]
    for place, window in enumerate(windows):
        window["elapsed_s"] *= 0.5 if place * 8 // len(windows) % 2 else 2.4
    (out / "erratic.json").write_text(json.dumps(result))
    erratic, steady = survey(perclock)["rankings"][0]["cards"]
    assert (erratic["uuid"], erratic["is_slow"]) == ("erratic", True)
    assert erratic["time_low_s"] < steady["time_s"] < steady["time_high_s"] < erratic["time_s"]
    text = " ".join(perclock.run("report", "out").stdout.split())
    assert "interval reaches the median" in text
    assert "nothing is compared" not in text


def test_a_wide_scatter_does_not_hide_a_slow_card_among_few(perclock):
    (perclock.folder / "out").mkdir()
    for name, factor in ("fast", 0.97), ("usual", 1), ("slow", 1.08):
        result = json.loads((ROOT / "tests/fixtures/h200_sustained.json").read_text())
        result["environment"]["device"]["uuid"] = name
        for window in result["measurements"][0]["windows"]:
            window["elapsed_s"] *= factor
        (perclock.folder / f"out/{name}.json").write_text(json.dumps(result))
    (ranking,) = survey(perclock)["rankings"]
    assert [(c["uuid"], c["cause"]) for c in ranking["cards"] if c["is_slow"]] == [
        ("slow", "clock")
    ]


def test_a_folder_without_a_figure_is_refused(perclock):
    (perclock.folder / "out").mkdir()
    assert "holds no .json file" in perclock.run("report", "out").stderr
    (perclock.folder / "out/a.json").write_text("")
    done = perclock.run("report", "out")
    assert done.returncode == 2
    assert "no file has a figure; out/a.json: " in done.stderr


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ("SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_STEP_NUM_TASKS=8", ["srun", 5, 1, 8]),
        ("SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=8", None),  # a batch script
        ("PMI_RANK=2 MPI_LOCALRANKID=2 PMI_SIZE=3", ["mpirun", 2, 2, 3]),
        (
            "SLURM_PROCID=1 SLURM_LOCALID=0 SLURM_STEP_NUM_TASKS=2 "
            "RANK=9 LOCAL_RANK=1 WORLD_SIZE=16",
            ["torchrun", 9, 1, 16],
        ),
        ("RANK=captain LOCAL_RANK=0 WORLD_SIZE=2", None),
    ],
)
def test_a_rank_writes_its_own_file(perclock, validate, variables, rank):
    perclock.env |= dict(each.split("=") for each in variables.split())
    assert perclock.run(*BRIEF, *OWN_FILE).returncode == 0
    name = f"out/{socket.gethostname()}-{rank[1] if rank else 0}.json"
    result = json.loads((perclock.folder / name).read_text())
    validate(result)
    found = result["environment"]["rank"]
    assert (found and list(found.values())) == rank


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is missing")
def test_a_survey_under_mpirun_with_one_rank_killed(perclock):
    # mpirun would end the other ranks with it, so each runs under a shell that outlives it.
    script = (
        'if [ "$OMPI_COMM_WORLD_RANK" = 2 ]; then timeout -s KILL 0.5 "$@" --budget 20s; '
        'else "$@"; fi; true'
    )
    launch = ["mpirun", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo", "-n", "4"]
    env = {**os.environ, "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    env["OMPI_MCA_plm_rsh_agent"] = "false"  # all ranks are local, and ssh may be missing
    command = [*launch, "sh", "-c", script, "sh", perclock.path, *BRIEF, *OWN_FILE]
    done = subprocess.run(command, cwd=perclock.folder, env=env, capture_output=True, timeout=100)
    assert done.returncode == 0, done.stderr
    found = survey(perclock)
    assert found["missing_ranks"] == ["2 of 4 (mpirun)"]
    assert sorted(card["rank"] for card in found["rankings"][0]["cards"]) == [0, 1, 3]


@pytest.mark.skipif(not shutil.which("slurmd") or os.geteuid(), reason="it needs Slurm, and root")
def test_a_survey_under_srun_with_one_rank_killed(perclock):
    alone = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*alone, "true"], check=False).returncode:
        pytest.skip("namespaces are not allowed here")
    script = (
        'if [ "$SLURM_PROCID" = 2 ]; then (sleep 0.5; kill -KILL $$) & exec "$@" --budget 20s; fi; '
        'exec "$@"'
    )
    launch = [*alone, ROOT / "tests/tools/in_slurm.sh", "srun", "--ntasks", "4"]
    command = [*launch, "sh", "-c", script, "sh", perclock.path, *BRIEF, *OWN_FILE]
    done = subprocess.run(command, cwd=perclock.folder, capture_output=True, timeout=100)
    assert b"task 2: Killed" in done.stderr
    found = survey(perclock)
    assert found["missing_ranks"] == ["2 of 4 (srun)"]
    assert sorted(card["rank"] for card in found["rankings"][0]["cards"]) == [0, 1, 3]


@pytest.mark.parametrize(
    ("name", "warned"), [("a.json", [1]), ("{host}.json", [1, 3]), ("{rank}.json", [])]
)
def test_ranks_that_would_share_a_file_say_so(perclock, name, warned):
    errors = []
    for rank in range(4):
        perclock.env |= {"RANK": str(rank), "LOCAL_RANK": str(rank % 2), "WORLD_SIZE": "4"}
        errors.append(perclock.run(*BRIEF, "--json", name).stderr)
    assert [rank for rank, text in enumerate(errors) if "may replace" in text] == warned


def test_a_rank_warns_of_a_name_that_it_cannot_fill_in(perclock):
    perclock.env |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
    assert "are filled in" in perclock.run(*BRIEF, "--json", "{hostname}-{rank}.json").stderr
    assert "are filled in" not in perclock.run(*BRIEF, *OWN_FILE).stderr


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("measure spin --device all --json one.json", 2, "needs {rank} in its name"),
        ("peak --device all", 2, "goes with audit, measure and compare"),
        ("measure spin --device all", 3, "no usable GPU"),
    ],
)
def test_all_devices_refuses_what_it_cannot_do(perclock, words, code, message):
    done = perclock.run(*words.split())
    assert done.returncode == code
    assert message in done.stderr


def test_all_devices_are_measured_and_ranked(gpu):
    done = gpu.run("measure", "spin", "--device", "all", "--budget", "0.2s", *OWN_FILE)
    assert done.returncode == 0, done.stderr
    count = len(gpu.result("devices")["gpus"])
    assert done.stdout.startswith(f"Of {count} device")
    cards = survey(gpu)["rankings"][0]["cards"]
    assert len({card["uuid"] for card in cards}) == count
    assert gpu.run("measure", "spin,steps=0x", "--device", "all").returncode == 2
    assert gpu.run("measure", "--device", "all", "--budget", "1ms", "--", "spin").returncode == 0


@pytest.mark.parametrize(
    "launch",
    [
        "mpirun --allow-run-as-root --oversubscribe --mca plm_rsh_agent false -n {}",
        "torchrun --master-addr 127.0.0.1 --no-python --nproc-per-node {}",
    ],
    ids=["mpirun", "torchrun"],
)
def test_each_rank_of_a_launcher_takes_its_own_gpu(gpu, launch):
    count = len(gpu.result("devices")["gpus"])
    words = launch.format(count).split()
    if not shutil.which(words[0]):
        pytest.skip(f"{words[0]} is missing")
    command = [*words, gpu.path, "measure", "gemm", "--budget", "0.2s", *OWN_FILE]
    subprocess.run(command, cwd=gpu.folder, check=True, timeout=100)
    found = survey(gpu)
    assert (found["files"], found["missing_ranks"], found["problems"]) == (count, [], [])
    first = next((gpu.folder / "out").iterdir())
    assert json.loads(first.read_text())["environment"]["rank"]["launcher"] == words[0]
