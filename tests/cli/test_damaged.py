"""A damaged file is refused where it is read, by its name and its key."""

import csv
import json
import shutil
from pathlib import Path

import mutations
import pytest
from conftest import ROOT

FIXTURES = ROOT / "tests/fixtures"
GONE = object()


def edited(name, key, value):
    """The fixture with a value at a key such as `a[1].b`. A function makes it from the old one."""
    file = json.loads((FIXTURES / f"{name}.json").read_text())
    steps = mutations.steps_of(key)
    parent = mutations.parent_of(file, steps)
    if value is GONE:
        del parent[steps[-1]]
    else:
        parent[steps[-1]] = value(parent[steps[-1]]) if callable(value) else value
    return json.dumps(file)


WINDOW = "measurements[0].windows[44]"
STUDY = "stored/host_study_1"

# The fixture, the key, its new value, and what the error says after the key.
DAMAGE = [
    ("h200_warm", f"{WINDOW}.start_s", 1000, "is 1000, but the next in order, measurements["),
    ("h200_warm", f"{WINDOW}.start_s", 0, "is 0, but the one before, measurements["),
    ("h200_warm", f"{WINDOW}.elapsed_s", -1, "is -1, but must be from 0"),
    ("h200_warm", f"{WINDOW}.elapsed_s", 5e-324, "is 5e-324, but"),
    ("h200_warm", f"{WINDOW}.calls", 2**32 + 1, "is 4294967297, but must be a whole number"),
    ("h200_warm", f"{WINDOW}.calls", 1.5, "is 1.5, but must be a whole number"),
    ("h200_warm", f"{WINDOW}.cycles", "many", 'is "many", but must be a number'),
    ("h200_warm", f"{WINDOW}.cycles", 1e-29, "is 1e-29, but cycles are counted whole"),
    ("h200_warm", "measurements[1].windows", [], "is empty, but only a run that stopped"),
    ("h200_warm", f"{WINDOW}.phase", "later", 'is "later", but must be one of pilot, warmup'),
    ("h200_warm", f"{WINDOW}.flushed", GONE, "is missing"),
    ("h200_warm", "measurements[0].trace.kernels[0].grid", [1], "is a list of 1, but"),
    ("h200_warm", "measurements[1].name", "10 MB", 'is "10 MB", but an earlier measurement'),
    ("h200_warm", "measurements[1].regime", "sustained", 'is "sustained", but regimes does not'),
    ("h200_warm", "environment.device.sm_count", 0, "is 0, but"),
    ("h200_warm", "environment.revision", None, 'is null, but "unknown" beside it gives no'),
    ("h200_warm", "settings.seed", -1, "is -1, but must be a whole number from 0"),
    ("h200_sustained", "telemetry.samples[9].time_s", 1000, "is 1000, but the next in order"),
    ("h200_sustained", "measurements[0].windows[323].phase", "pilot", 'is "pilot", but'),
    ("h100_operands", "measurements", lambda old: old[:-1], "is a list of 3, but must hold every"),
    ("stored/host_audit_1", "measurements", lambda old: old[:1], "is a list of 1, but an audit"),
    (STUDY, "experiments[0].cases", [], "is empty, but"),
    (STUDY, "experiments[0].cases[1].factors", [], "is empty, but must have the same keys"),
    (STUDY, "groups[1].experiment", 2, "is 2, but experiments ends at 1"),
    (STUDY, "groups[1].measurements[0].name", "x", 'is "x", but experiments[0].cases has no'),
    (STUDY, "failures[0].experiment", 9, "is 9, but experiments ends at 1"),
    ("ceilings/h200_peak", "probes[0].runs[3].cycles", 0, "is 0, but"),
    ("ceilings/h200_peak", "sustained[1].settings.margin", -1, "is -1, but"),
    ("ceilings/h200_devices", "gpus[0].gemms", {}, "is an object, but must be a list"),
    ("stored/stalls_1", "kernels[0].regions[0].samples", 10**9, "is 1000000000, but"),
    ("stored/inspect_1", "total.zeros", 2, "is 2, but must be from 0 to 1"),
    ("stored/diff_1", "cases[0].speedup.low", 2, "is 2, but must be from 0 to the value"),
    ("stored/fleet_1", "rankings[0].cards", [], "is empty, but"),
    ("nvbench/old", "benchmarks[0].states[1].is_skipped", 0, "is 0, but must be true or false"),
]


@pytest.mark.parametrize(("name", "key", "value", "says"), DAMAGE, ids=[x[1] for x in DAMAGE])
def test_report_and_diff_name_the_file_and_the_key(perclock, name, key, value, says):
    (perclock.folder / "bad.json").write_text(edited(name, key, value))
    for words in ("report", "bad.json"), ("diff", FIXTURES / "h200_warm.json", "bad.json"):
        done = perclock.run(*words)
        assert (done.returncode, done.stdout) == (2, "")
        assert done.stderr.startswith("error: bad.json: ")
        assert f": {key} {says}" in done.stderr


@pytest.mark.parametrize("number", ["NaN", "1e999"])
def test_a_number_that_is_not_finite_is_refused_by_its_key(perclock, number):
    text = edited("h200_warm", f"{WINDOW}.cycles", "here").replace('"here"', number)
    (perclock.folder / "bad.json").write_text(text)
    done = perclock.run("report", "bad.json")
    assert done.returncode == 2
    assert f" {WINDOW}.cycles" in done.stderr


def test_a_survey_lists_damaged_files_and_goes_on(perclock):
    out = perclock.folder / "out"
    out.mkdir()
    shutil.copy(FIXTURES / "h200_warm.json", out / "good.json")
    (out / "a.json").write_text(edited("h200_warm", f"{WINDOW}.start_s", 1000))
    (out / "b.json").write_text(edited(STUDY, "experiments", []))
    assert perclock.run("report", "out", "-o", "survey.json").returncode == 0
    survey = json.loads((perclock.folder / "survey.json").read_text())
    a, b = survey["problems"]
    assert (survey["files"], a["file"], b["file"]) == (1, "out/a.json", "out/b.json")
    assert f"{WINDOW}.start_s is 1000" in a["reason"]
    assert "groups[0].experiment is 0, but experiments is empty" in b["reason"]


def test_a_coarse_timer_is_no_damage(perclock):
    """With a tick of 1,024 ns, windows can start together and take no time."""
    result = json.loads((FIXTURES / "h200_warm.json").read_text())
    first, second = result["measurements"][0]["windows"][:2]
    second["start_s"], first["elapsed_s"] = first["start_s"], 0
    samples = result["telemetry"]["samples"]
    samples[1]["time_s"] = samples[0]["time_s"]
    (perclock.folder / "r.json").write_text(json.dumps(result))
    intact = perclock.run("report", FIXTURES / "h200_warm.json").stdout
    assert perclock.run("report", "r.json").stdout == intact != ""


def test_whole_numbers_may_be_written_with_a_point(perclock):
    path = FIXTURES / "h200_warm.json"
    (perclock.folder / "r.json").write_text(
        json.dumps(json.loads(path.read_text(), parse_int=float))
    )
    assert perclock.run("report", "r.json").stdout == perclock.run("report", path).stdout != ""


def test_a_study_that_stopped_before_its_first_experiment_opens(perclock):
    study = json.loads(edited(STUDY, "stop", {"cause": "interrupted", "message": "interrupted"}))
    study.update(experiments=[], groups=[], failures=[], measurements=[], comparisons=[])
    (perclock.folder / "r.json").write_text(json.dumps(study))
    assert perclock.run("report", "r.json").stdout.startswith("Incomplete: the study")


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("stored/host_*")), ids=lambda p: p.stem)
def test_a_stored_host_run_gives_the_figures_that_it_was_saved_with(perclock, path):
    done = perclock.run("report", path, "-o", "all.csv")
    assert done.returncode == 0, done.stderr
    rows = csv.DictReader((perclock.folder / "all.csv").read_text().splitlines())
    assert [(row["name"], float(row["time_s"])) for row in rows if row["time_s"]] == [
        (each["name"], pytest.approx(each["time_s"]["value"]))
        for each in json.loads(path.read_text())["measurements"]
    ]


def test_a_share_of_the_seeded_mutations_is_read_or_refused_by_key(perclock):
    outcomes = {mutations.outcome_of(Path(perclock.path), seed) for seed in range(60)}
    assert outcomes == {"read", "refused"}
