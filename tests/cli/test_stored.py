"""Files that a release stored still open, whole. The tuning table's test is in C++."""

import csv
import json
import shutil

import pytest
from conftest import ROOT

FIXTURES = ROOT / "tests/fixtures"

# Each file, the records that become the rows of its CSV, and the keys that are columns too.
LISTINGS = {
    "stored/diff_1": (lambda f: f["cases"], ["name", "change", "cause", "explanation"]),
    "stored/fleet_1": (
        lambda f: f["rankings"][0]["cards"],
        ["file", "hostname", "rank", "time_s", "cycles", "cause"],
    ),
    "stored/inspect_1": (lambda f: f["tensors"], ["name", "format", "elements"]),
    "stored/judge_1": (lambda f: f["submissions"], ["name", "verdict", "rank", "code", "reason"]),
    "stored/stalls_1": (lambda f: f["kernels"][0]["regions"], ["samples", "instructions"]),
    "ceilings/h200_peak": (lambda f: f["probes"], ["name", "ptx"]),
    "ceilings/h200_devices": (lambda f: f["gpus"][0]["gemms"], ["dtype", "layout", "algorithms"]),
}


@pytest.mark.parametrize("name", LISTINGS)
def test_a_stored_listing_keeps_every_record(perclock, name):
    path = FIXTURES / f"{name}.json"
    records_of, keys = LISTINGS[name]
    records = records_of(json.loads(path.read_text()))
    done = perclock.run("report", path, "-o", "all.csv")
    assert done.returncode == 0, done.stderr
    rows = list(csv.DictReader((perclock.folder / "all.csv").read_text().splitlines()))
    assert len(rows) == len(records) > 0
    for row, record in zip(rows, records, strict=True):
        for key in keys:
            stored = record[key]
            assert (row[key] == "") if stored is None else (type(stored)(row[key]) == stored), key


def test_a_stored_study_runs(perclock):
    shutil.copy(FIXTURES / "stored/study_1.toml", perclock.folder)
    done = perclock.run("run", "study_1.toml", "--details", "--json", "study.json")
    assert done.returncode == 0, done.stderr
    by_shape, two = json.loads((perclock.folder / "study.json").read_text())["experiments"]
    assert [case["name"] for case in by_shape["cases"]] == [
        f"shape={shape},b={b}" for shape in (32, 64) for b in ("normal", "zeros:0.9")
    ]
    assert [case["name"] for case in two["cases"]] == ["read", "copy"]
    assert (by_shape["group_size"], by_shape["settings"]["budget_s"]) == (2, 0.1)
    assert {"calls": 8, "cache": "warm", "margin": 0.01}.items() <= two["settings"].items()
    assert "with a cold cache and seed 7:\n  gemm," in done.stdout
    assert "Two workloads, with a warm cache and seed 7:\n  read," in done.stdout
