import json
import re
import signal
import time

import pytest

# A cold cache needs copies of three times the processor's, which takes seconds on a server.
QUICK = ("--device", "host", "--calls", "8", "--cache", "warm")
READY = ("operands", "window", "order", "grouped", "shapes")
STUDY = """\
name = "Mine"
workload = "read,bytes=64kB"
over.dtype = ["bf16", "f16"]
over.operands = ["normal", "zeros"]
"""


def names(records):
    return [each["name"] for each in records]


def write(perclock, text, name="study.toml"):
    (perclock.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def test_a_sweep_measures_the_whole_grid(perclock, validate):
    over = ("--over", "shape=8,16,24", "--over", "layout=nt,nn")
    result = perclock.result("sweep", "gemm,dtype=f64", *over, *QUICK)
    validate(result)
    assert [(m["flops"], m["factors"]["layout"]) for m in result["measurements"]] == [
        (2 * n**3, layout) for n in (8, 16, 24) for layout in ("nt", "nn")
    ]
    assert {effect["key"] for effect in result["experiments"][0]["effects"]} == {"shape", "layout"}
    assert list(perclock.folder.iterdir()) == []


@pytest.mark.parametrize("name", READY)
def test_a_ready_study_runs_by_name(perclock, validate, name):
    if name == "window":
        done = perclock.run("run", name, "--dry-run")
        assert "5 cases. Measuring them takes up to about 74 s" in done.stdout  # 4 × (11.1 + 7.5)
        return
    result = perclock.result("run", name, "--device", "host", "--budget", "0.2s")
    validate(result)
    planned = [case for each in result["experiments"] for case in each["cases"]]
    assert names(result["measurements"]) == names(planned)
    assert list(perclock.folder.iterdir()) == []


def test_the_operand_study_has_eight_conditions_and_a_dry_run_needs_no_gpu(perclock):
    done = perclock.run("run", "operands", "--dry-run")
    assert done.returncode == 0
    shares = [f"zeros:{share}" for share in (0.25, 0.5, 0.75, 0.9)]
    for kind in "codes", "normal", *shares, "constant", "zeros":
        assert f"gemm,operands={kind}\n" in done.stdout


def test_an_unsupported_case_is_recorded_and_the_rest_go_on(perclock):
    result = perclock.result("sweep", "gemm,shape=8", "--over", "dtype=bf16,f32,f64", *QUICK)
    assert names(result["measurements"]) == ["dtype=f32", "dtype=f64"]
    assert names(result["failures"]) == ["dtype=bf16"]
    assert result["complete"]


@pytest.mark.parametrize(
    ("fault", "says"),
    [("address", "Segmentation fault"), ("abort", "Aborted"), ("launch", "planted")],
)
def test_a_case_that_ends_its_process_does_not_lose_the_others(perclock, plugins, fault, says):
    over = ("--over", f"fault=a,b,{fault},c")
    result = perclock.result("sweep", f"so,path={plugins[0]},rounds=1", *over, *QUICK)
    assert names(result["measurements"]) == ["fault=a", "fault=b", "fault=c"]
    assert names(result["failures"]) == [f"fault={fault}"]
    assert says in result["failures"][0]["message"]


def test_a_wrong_output_fails_a_sweep_but_a_tuning_drops_it(perclock, plugins):
    args = (f"so,path={plugins[0]},rounds=1", "--over", "fault=skip,none", *QUICK)
    assert perclock.run("sweep", *args).returncode == 1
    best = perclock.result("tune", *args)["best"]
    assert best["name"] == "fault=none"
    assert perclock.run("measure", best["use"], *QUICK).returncode == 0


def test_a_study_finds_scripts_beside_its_file(perclock):
    (perclock.folder / "lab").mkdir()
    write(perclock, "def make(n): return lambda: 1 / n", "lab/bench.py")
    study = write(perclock, 'workload = "py,file=bench.py"\nover.n = [1, 0, 2]', "lab/s.toml")
    result = perclock.result("run", study, *QUICK)
    assert names(result["measurements"]) == ["n=1", "n=2"]
    assert "ZeroDivisionError" in result["failures"][0]["message"]


def test_a_script_gets_each_value_with_its_type(perclock):
    script = "def make(x):\n  print(repr(x), file=open('log', 'a'), flush=True)\n  return int"
    write(perclock, script, "bench.py")
    given = {
        **{"1": 1, "1.0": 1.0, '"1"': "1", "2.5": 2.5, "-0.0": -0.0, "1e6": 1e6, "1e22": 1e22},
        **{"0.30000000000000004": 0.1 + 0.2, "9007199254740993": 2**53 + 1, "0x10": 16},
        **{"-inf": float("-inf"), "true": True, '"true"': "true", '"None"': None, '"007"': "007"},
        **{'"[2]"': "[2]", '" é "': " é ", r'"it\u0027s\\\n"': "it's\\\n", '"Word"': "Word"},
    }
    text = f'workload = "py,file=bench.py"\nover.x = [{", ".join(given)}]'
    result = perclock.result("run", write(perclock, text), *QUICK)
    log = perclock.folder / "log"
    assert set(log.read_text().splitlines()) == {repr(each) for each in given.values()}
    assert len(set(names(result["measurements"]))) == len(given)

    log.unlink()
    perclock.result("measure", result["measurements"][1]["workload"], *QUICK)
    assert log.read_text() == "1.0\n"


def test_a_whole_float_is_a_count_to_a_built_in_key_and_is_named_as_one(perclock):
    write(perclock, "def make(steps): return int", "bench.py")
    text = 'workload = ["spin", "py,file=bench.py"]\nover.steps = [1e3, 20.0]\nseed = 1.0'
    (experiment,) = perclock.result("run", write(perclock, text), *QUICK)["experiments"]
    assert [(each["name"], each["workload"]) for each in experiment["cases"]] == [
        ("spin,steps=1000", "spin,steps=1000"),
        ("spin,steps=20", "spin,steps=20"),
        ("py,steps=1000", "py,file=bench.py,steps=1000.0"),
        ("py,steps=20", "py,file=bench.py,steps=20.0"),
    ]


def finished_groups(path):
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line)["group"] for line in lines if line.startswith('{"group"')]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_study_resumes_without_repeats_or_ratios_across_the_gap(perclock, validate, stop):
    steps = [20_000 + i for i in range(9)]
    settings = 'device = "host"\nbudget = "2s"\ngroup_size = 3'
    study = write(perclock, f'{settings}\nworkload = "spin"\nover.steps = {steps}')
    progress = perclock.folder / "study.progress"
    with perclock.start("run", study) as process:
        while process.poll() is None and not finished_groups(progress):
            time.sleep(0.01)
        process.send_signal(stop)
        process.communicate()
    before = [each for each in finished_groups(progress) if each["complete"]]
    assert 1 <= len(before) < 4
    with progress.open("a") as file:
        file.write('{"group":{"cut off in the mid')

    assert "pass --resume" in perclock.run("run", study).stderr
    changed = perclock.run("run", study, "--resume", "--seed", "1")
    assert (changed.returncode, "settings or flags" in changed.stderr) == (2, True)
    result = perclock.result("run", study, "--resume")
    validate(result)
    assert not progress.exists()

    groups = result["groups"]
    assert [g["measurements"] for g in groups[: len(before)]] == [g["measurements"] for g in before]
    assert [name for g in groups for name in names(g["measurements"][1:])] == [
        f"steps={n}" for n in steps[1:]
    ]
    for c in result["comparisons"]:
        own = groups[c["group"]]
        assert c["speedup"] in [each["speedup"] for each in own["comparisons"]]
        turns = {
            m["name"]: {w["block"] for w in m["windows"] if w["phase"] == "measured"}
            for m in own["measurements"]
        }
        assert turns[c["baseline"]] == turns[c["candidate"]] != set()


def test_a_resume_is_refused_once_the_script_has_changed(perclock):
    kill = "os.kill(os.getppid(), 9); time.sleep(9)"
    write(perclock, f"import os, time\ndef make(n):\n  if n == 2: {kill}\n  return int", "bench.py")
    study = write(perclock, 'workload = "py,file=bench.py"\nover.n = [0, 1, 2]\ngroup_size = 2')
    assert perclock.run("run", study, *QUICK).returncode == -signal.SIGKILL
    write(perclock, "def make(n): return float", "bench.py")
    done = perclock.run("run", study, "--resume", *QUICK)
    assert (done.returncode, 'script of it has changed ("bench.py")' in done.stderr) == (2, True)
    assert "run --resume" in perclock.run("report", "study.progress").stderr


def test_a_scripts_own_data_is_freed_when_its_group_ends(perclock):
    script = (
        "import sys, weakref\nclass Data: pass\ndata = Data()\n"
        "alive = vars(sys).setdefault('alive', weakref.WeakSet())\nalive.add(data)\n"
        "def make(n):\n  assert len(alive) <= 5\n  return lambda: data\n"
    )
    write(perclock, script, "bench.py")
    over = "n=" + ",".join(map(str, range(13)))
    assert perclock.result("sweep", "py,file=bench.py", "--over", over, *QUICK)["failures"] == []


@pytest.mark.parametrize("output", ["study.toml", "study.progress"])
def test_no_output_replaces_the_study_or_its_progress(perclock, output):
    done = perclock.run("run", write(perclock, STUDY), "--json", output, *QUICK)
    assert (done.returncode, (perclock.folder / "study.toml").read_text()) == (2, STUDY)


def test_a_tuning_says_if_its_candidates_do_different_work(perclock):
    done = perclock.run("tune", "gemm", "--over", "shape=8,16", *QUICK)
    assert "different amounts of work" in done.stdout


def test_a_file_that_is_not_progress_is_left_alone(perclock):
    write(perclock, "my notes\n", "study.progress")
    done = perclock.run("run", write(perclock, STUDY), *QUICK)
    assert (done.returncode, (perclock.folder / "study.progress").read_text()) == (2, "my notes\n")


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + STUDY.encode(),
        STUDY.replace("\n", "\r\n"),
        STUDY.replace("bf16", "BF16"),
        STUDY.replace("workload", "Workload").replace("zeros", " Zeros ").rstrip(),
        STUDY.replace("over.dtype", "[over]\ndtype").replace("over.operands", "operands"),
    ],
    ids=["byte-order mark", "CRLF", "BF16", "case and spaces", "table"],
)
def test_a_study_as_people_save_it_runs_like_a_clean_one(perclock, saved):
    def cases(text):
        result = perclock.result("run", write(perclock, text), *QUICK)
        return [(m["name"], m["workload"], m["operands"]) for m in result["measurements"]]

    assert cases(saved) == cases(STUDY)
    assert len(cases(saved)) == 4


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (STUDY + 'budgte = "1s"', 'line 5: unknown key "budgte"; did you mean budget?'),
        (STUDY + "[[experiment]]\n\nsed = 1", 'line 7: unknown key "sed"; did you mean seed?'),
        (STUDY.replace("over.operands", "over.operand"), "line 4: .*did you mean operands?"),
        (STUDY.replace("bytes", "byts"), "line 2: .*did you mean bytes?"),
        (STUDY.replace('"f16"', '"f61"'), "line 3: .*did you mean f16?"),
        (STUDY + "margin = 0.5", "line 5: margin: .*such as 0.5%"),
        (STUDY + "seed = ", "line 5: "),
        (STUDY + "version = 2", "line 5: version: this perclock reads version 1"),
        ("seed = 1", "needs a workload"),
        (STUDY.encode("utf-16")[:-1], "cut off or damaged"),
        ("#" * 2**21, "larger than 1MiB"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "bytes",
)
def test_a_mistake_in_a_study_is_refused_with_its_line(perclock, text, says):
    done = perclock.run("run", write(perclock, text), *QUICK)
    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch(f"error: study.toml.*{says}.*\n", done.stderr)
    assert [path.name for path in perclock.folder.iterdir()] == ["study.toml"]
