import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

TESTS = """
import pytest

@pytest.mark.parametrize("n", [10, 20])
def test_sum(perclock, n):
    assert perclock(lambda: sum(range(n)), name="sum").measurement().time_s.value > 0

def test_twice(perclock):
    perclock.compare({"int": int, "float": float}, calls=8)
    perclock.sweep("spin", over={"steps": [10, 20]})
    perclock(int, name="int")

def test_nothing():
    pass
"""


@pytest.fixture
def session(tmp_path):
    def run(*flags, tests=TESTS):
        (tmp_path / "test_it.py").write_text(tests)
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "perclock.integrations.pytest",
            "test_it.py",
        ]
        command += ["--perclock-device=host", "--perclock-budget=20ms", *flags]
        env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
        env["PYTHONPATH"] = os.pathsep.join(sys.path)
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


def rescale(path, factor):
    result = json.loads(path.read_text())
    for group in result["groups"]:
        for measurement in group["measurements"]:
            for window in measurement["windows"]:
                window["elapsed_s"] *= factor
    path.write_text(json.dumps(result))


def test_a_session_is_saved_as_one_result(session, tmp_path, validate, perclock):
    done = session("--perclock-save=run.json")
    assert done.returncode == 0, done.stdout
    assert "test_it.py::test_sum[10]: sum" in done.stdout
    result = json.loads((tmp_path / "run.json").read_text())
    validate(result)
    assert [each["name"].removeprefix("test_it.py::") for each in result["experiments"]] == [
        "test_sum[10]",
        "test_sum[20]",
        "test_twice",
        "test_twice",
        "test_twice #2",
    ]
    diff = perclock.run("diff", "run.json", "run.json", "--json", "-")
    assert len(json.loads(diff.stdout)["cases"]) == 7


def test_the_check_fails_the_session_on_a_regression_or_a_missing_case(session, tmp_path):
    session("--perclock-save=old.json")
    rescale(tmp_path / "old.json", 1e6)
    assert session("--perclock-gate=old.json").returncode == 0
    some = session("--perclock-gate=old.json", "-k", "sum")
    assert some.returncode == 1
    assert '"test_it.py::test_twice: int" (missing)' in some.stdout
    assert (
        session("--perclock-gate=old.json", "-k", "sum", "--perclock-allow=missing").returncode == 0
    )

    rescale(tmp_path / "old.json", 1e-12)
    slower = session("--perclock-gate=old.json", "--perclock-save=new.json")
    assert slower.returncode == 1
    assert '"test_it.py::test_sum[10]: sum" (slower)' in slower.stdout
    assert json.loads((tmp_path / "new.json").read_text())["complete"]


def test_the_check_counts_as_a_test_and_names_outlive_their_order(session, tmp_path):
    calls = "def test_it(perclock):\n for name in {}: perclock(int, name=name)"
    session("--perclock-save=old.json", tests=calls.format(["a", "b"]))
    rescale(tmp_path / "old.json", 1e6)
    done = session("--perclock-gate=old.json", tests=calls.format(["c", "b", "a"]))
    assert " 2 passed" in done.stdout.splitlines()[-1]

    done = session("--perclock-gate=old.json", "--junitxml=j.xml", tests=calls.format(["b"]))
    assert " 1 failed, 1 passed" in done.stdout.splitlines()[-1]
    (failure,) = ElementTree.parse(tmp_path / "j.xml").iter("failure")
    assert 'The regression check fails on "test_it.py::test_it: a" (missing).' in failure.text


def test_a_check_too_noisy_to_show_a_regression_fails_the_session(session, tmp_path):
    tests = "def test_it(perclock): perclock(int, name='int', calls=8)"
    session("--perclock-save=old.json", tests=tests)
    old = json.loads((tmp_path / "old.json").read_text())
    for window in old["groups"][0]["measurements"][0]["windows"]:
        window["elapsed_s"] *= 1e3 if window["block"] % 2 else 1e-3
    (tmp_path / "old.json").write_text(json.dumps(old))
    done = session("--perclock-gate=old.json", tests=tests)
    assert done.returncode == 1
    assert 'The regression check fails on "test_it.py::test_it: int" (inconclusive).' in done.stdout


def test_a_wrong_output_fails_its_test(session):
    done = session(tests="def test_it(perclock): perclock(int, check=lambda: False)")
    assert done.returncode == 1
    assert "failed its check" in done.stdout


def test_an_interrupted_session_keeps_what_it_measured(session, tmp_path):
    session("--perclock-save=run.json", tests=TESTS.replace("pass", "raise KeyboardInterrupt"))
    result = json.loads((tmp_path / "run.json").read_text())
    assert (result["complete"], len(result["experiments"])) == (False, 5)


def test_a_session_that_measured_nothing_keeps_the_old_file(session, tmp_path):
    (tmp_path / "run.json").write_text("precious")
    assert session("--perclock-save=run.json", "-k", "nothing").returncode == 1
    assert (tmp_path / "run.json").read_text() == "precious"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--perclock-gate=nowhere.json"], "No such file"),
        (["--perclock-gate=a.json", "--perclock-save=./a.json"], "would replace"),
        (["--perclock-device=hots"], "--perclock-device=hots: "),
        (["--perclock-budget=abc"], "--perclock-budget=abc: "),
        (["--perclock-save=no/folder/a.json"], "no/folder"),
    ],
)
def test_a_mistake_is_refused_before_any_test(session, flags, message):
    done = session(*flags)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert message in done.stderr
