"""On files that nvbench wrote on an H200. Expected figures are from the tables that it printed."""

import csv
import json

import pytest
from conftest import ROOT

FILES = ROOT / "tests/fixtures/nvbench"
SMALL, LARGE = "gemm N=4096 dtype=bfloat16", "gemm N=8192 dtype=bfloat16"


def written(name):
    return json.loads((FILES / f"{name}.json").read_text())


def states_of(result):
    return [state for benchmark in result["benchmarks"] for state in benchmark["states"]]


def datum(state, tag):
    return next(each for each in state["summaries"] if each["tag"] == tag)["data"][0]


@pytest.fixture
def diff(perclock):
    def run(old, new, *flags):
        for name, result in ("old.json", old), ("new.json", new):
            (perclock.folder / name).write_text(json.dumps(result))
        done = perclock.run("diff", "old.json", "new.json", "--json", "-", *flags)
        found = json.loads(done.stdout)
        assert done.returncode == (not found["passes"])
        return found["passes"], {case["name"]: case for case in found["cases"]}

    return run


def test_a_report_gives_its_figures_and_says_what_it_lacks(perclock):
    text = " ".join(perclock.run("report", FILES / "old.json").stdout.split())
    assert text.startswith("nvbench timed 5 of 6 cases on NVIDIA H200.")
    assert f'"{LARGE}" is 16.3% slower in a batch' in text  # 1.623270 ms over 1.395877
    assert '"gemm N=8192 dtype=float16" was skipped: one type is enough at this size.' in text
    assert "What nvbench's file lacks: Cycles," in text

    assert perclock.run("report", FILES / "old.json", "-o", "a.csv").returncode == 0
    lines = (perclock.folder / "a.csv").read_text().splitlines()
    rows = {row["name"]: row for row in csv.DictReader(lines)}
    assert float(rows[SMALL]["cold_time_s"]) == pytest.approx(177.214e-6, rel=1e-5)
    assert float(rows[SMALL]["batch_time_s"]) == pytest.approx(200.195e-6, rel=1e-5)
    assert float(rows[SMALL]["cold_noise"]) == pytest.approx(0.0037, abs=5e-5)
    assert (rows[SMALL]["cold_samples"], rows[SMALL]["cold_bytes_per_s"]) == ("2822", "")
    assert float(rows["copy Elements=2^28"]["cold_bytes_per_s"]) == pytest.approx(4.227e12, 1e-3)
    assert float(rows["on_cpu"]["cpu_time_s"]) == pytest.approx(659.106e-6, rel=1e-5)


def test_a_report_holds_both_tools_results_and_keeps_names_as_text(perclock, open_page):
    result = written("old")
    result["benchmarks"][0]["name"] = "<script>alert(1)</script>"
    (perclock.folder / "n.json").write_text(json.dumps(result), encoding="utf-16")
    perclock.run("report", "n.json", ROOT / "tests/fixtures/h100_read.json", "-o", "r.html")
    text = open_page(perclock.folder / "r.html").inner_text("body")
    assert "<script>alert(1)</script> N=4096" in text
    assert "Measurement on NVIDIA H100" in text


def test_a_second_run_of_the_same_code_passes(diff):
    passes, cases = diff(written("old"), written("same"))
    assert passes
    assert len(cases) == 5  # not the one that both skipped


def test_a_slower_gemm_fails_and_no_cause_is_claimed(diff, perclock):
    passes, cases = diff(written("old"), written("slow"))
    assert not passes
    assert [name for name, case in cases.items() if case["fails"]] == [
        SMALL,
        LARGE,
        "gemm N=4096 dtype=float16",
    ]
    case = cases[SMALL]
    assert case["speedup"]["value"] == pytest.approx(4096 / 5120, rel=0.01)
    assert (case["cause"], case["cycle_speedup"], case["nvbench_time"]) == (None, None, "cold")
    text = " ".join(perclock.run("diff", "old.json", "new.json").stdout.split())
    assert "nvbench's files have no cycles" in text


def test_a_slower_batch_alone_fails(diff):
    new = written("old")
    datum(states_of(new)[0], "nv/batch/time/gpu/mean")["value"] = "220e-6"
    case = diff(written("old"), new)[1][SMALL]
    assert (case["change"], case["nvbench_time"]) == ("slower", "batch")


def test_a_time_that_the_new_run_lacks_is_missing(diff):
    new = written("old")
    state = states_of(new)[0]
    state["summaries"] = [each for each in state["summaries"] if "/batch/" not in each["tag"]]
    case = diff(written("old"), new)[1][SMALL]
    assert (case["change"], case["fails"]) == ("missing", True)
    assert "nvbench's batch time" in case["explanation"]
    assert diff(written("old"), new, "--allow", "missing")[0]


@pytest.mark.parametrize(("batch", "change"), [("198e-6", "faster"), ("202e-6", "unresolved")])
def test_a_clear_gain_stands_unless_the_other_time_leans_against_it(diff, batch, change):
    new = written("old")
    datum(states_of(new)[0], "nv/cold/time/gpu/mean")["value"] = "140e-6"
    datum(states_of(new)[0], "nv/batch/time/gpu/mean")["value"] = batch
    assert diff(written("old"), new)[1][SMALL]["change"] == change


def test_a_state_that_throws_is_skipped_anew_or_ran_once_is_missing(diff):
    passes, cases = diff(written("broken"), written("broken"))
    assert not passes
    assert cases["broken"]["explanation"].endswith("RuntimeError: the kernel does not build.")

    new = written("old")
    states_of(new)[0].update(is_skipped=True, skip_reason="too slow", summaries=None)
    assert diff(written("old"), new)[1][SMALL]["change"] == "missing"
    assert diff(new, written("old"))[1][SMALL]["change"] == "added"

    passes, cases = diff(written("old"), written("profile"), "--allow", "missing")
    assert not passes
    assert "too few samples" in cases["copy Elements=2^28"]["explanation"]


def test_cases_match_across_devices_and_another_model_is_unlike(diff):
    new = written("old")
    new["devices"].append({**new["devices"][0], "id": 3, "name": "NVIDIA H100"})
    copy = new["benchmarks"][1]
    (state,) = copy["states"]
    copy["devices"] = [3, 0]
    copy["states"] = [{**state, "device": 3, "name": "Device=3 Elements=2^28"}, state]
    cases = diff(written("old"), new)[1]
    assert cases["copy Elements=2^28"]["change"] == "unlike"
    assert cases["copy Device=0 Elements=2^28"]["change"] == "added"


def test_the_two_tools_are_unlike_unless_that_is_allowed(diff):
    ours = json.loads((ROOT / "tests/fixtures/h200_sustained.json").read_text())
    ours["measurements"][0]["name"] = LARGE
    passes, cases = diff(written("old"), ours, "--allow", "missing")
    assert (passes, cases[LARGE]["change"]) == (False, "unlike")
    case = diff(written("old"), ours, "--allow", "missing,unlike")[1][LARGE]
    assert (case["judged_by"], case["regime"], case["nvbench_time"]) == (
        "time",
        "sustained",
        "batch",
    )
    assert case["old_time_s"]["value"] == pytest.approx(1.623270e-3, rel=1e-5)


@pytest.mark.parametrize("value", ["nan", "inf", "-1", "0", "", "fast", None, []])
def test_a_time_that_is_no_number_is_unknown(diff, value):
    new = written("old")
    datum(states_of(new)[-1], "nv/cpu_only/time/cpu/mean")["value"] = value
    assert diff(written("old"), new)[1]["on_cpu"]["change"] == "missing"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:9000], "not a whole nvbench result"),
        (lambda text: text.replace('"major": 1', '"major": 2'), "version 2 of nvbench's JSON"),
        (lambda text: text.replace('"id": 0', '"id": 7'), "device is 0, but devices has no such"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(perclock, damage, message):
    (perclock.folder / "n.json").write_text(damage((FILES / "old.json").read_text()))
    done = perclock.run("report", "n.json")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_survey_says_why_it_cannot_use_one(perclock):
    assert "does not say which card" in perclock.run("report", FILES).stderr
