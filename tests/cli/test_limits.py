"""A full disk, a limit on a file's size, and too little memory."""

import json
import resource
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

STEPS = list(range(1000, 18_000, 1000))
STUDY = f'device = "host"\nworkload = "spin"\ncalls = 40\nover.steps = {STEPS}'
QUICK = ("--device", "host", "--calls", "8")


@pytest.fixture(params=["binary", "package"])
def command(request, perclock):
    """Runs either `perclock` command under one limit. Its temporary folder is its current one."""
    words = [perclock.path] if request.param == "binary" else [sys.executable, "-m", "perclock"]

    def run(*args, limit, bytes):
        return subprocess.run(
            [*words, *args],
            cwd=perclock.folder,
            env={**perclock.env, "TMPDIR": str(perclock.folder)},
            preexec_fn=lambda: resource.setrlimit(limit, (bytes, bytes)),
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


def files_of(perclock):
    return {path.name for path in perclock.folder.iterdir()}


def assert_one_error(done, says):
    assert done.returncode == 3, done.stderr
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ")
    assert says in line


def assert_resumes_whole(perclock):
    lines = (perclock.folder / "study.progress").read_text().splitlines()
    events = [json.loads(line) for line in lines]
    assert not [each for each in events if "failure" in each or "suspicion" in each]
    before = [each["group"]["measurements"] for each in events if "group" in each]
    assert 1 <= len(before) < 4

    result = perclock.result("run", "study.toml", "--resume")
    assert (result["complete"], result["failures"]) == (True, [])
    assert [m["name"] for m in result["measurements"]] == [f"steps={n}" for n in STEPS]
    assert [g["measurements"] for g in result["groups"][: len(before)]] == before


def test_a_study_that_meets_a_file_size_limit_stops_and_resumes_whole(perclock, command):
    (perclock.folder / "study.toml").write_text(STUDY)
    done = command("run", "study.toml", limit=resource.RLIMIT_FSIZE, bytes=150_000)
    assert_one_error(done, 'cannot keep progress in "study.progress": File too large')
    assert "--resume" in done.stdout
    assert_resumes_whole(perclock)


def test_a_study_that_fills_the_disk_stops_and_resumes_whole(perclock):
    (perclock.folder / "study.toml").write_text(STUDY)
    (perclock.folder / "disk").mkdir()
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=150k none disk"
    options = {"cwd": perclock.folder, "env": perclock.env, "capture_output": True, "text": True}
    if not shutil.which("unshare") or subprocess.run([*unshare, mount], **options).returncode:
        pytest.skip("it cannot mount a small disk of its own")
    script = f"""{mount} && cd disk && echo earlier > r.json
        "$0" run ../study.toml --json r.json; code=$?; cp -r . ..; exit $code"""
    perclock.env["TMPDIR"] = "."
    done = subprocess.run([*unshare, script, perclock.path], **options)
    assert_one_error(done, 'cannot keep progress in "study.progress": No space left on device')
    assert files_of(perclock) == {"disk", "r.json", "study.progress", "study.toml"}
    assert (perclock.folder / "r.json").read_text() == "earlier\n"
    assert_resumes_whole(perclock)


def test_a_script_that_finds_the_disk_full_is_not_blamed(perclock):
    (perclock.folder / "cache").symlink_to("/dev/full")
    (perclock.folder / "bench.py").write_text(
        "def make(n):\n  if n == 2: open('cache', 'wb', 0).write(b'code')\n  return int"
    )
    study = 'workload = "py,file=bench.py"\nover.n = [0, 1, 2]\ngroup_size = 2'
    (perclock.folder / "study.toml").write_text(study)
    assert_one_error(perclock.run("run", "study.toml", *QUICK), "No space left on device")
    (perclock.folder / "cache").unlink()
    result = perclock.result("run", "study.toml", "--resume", *QUICK)
    assert (len(result["measurements"]), result["failures"]) == (3, [])


@pytest.mark.parametrize("bytes", [0, 2000])
@pytest.mark.parametrize(
    "args",
    [
        ("measure", "spin", *QUICK, "--csv", "/dev/null", "--html", "out.html"),
        ("sweep", "spin", "--over", "steps=1,2", *QUICK, "--html", "out.html"),
        ("run", "shapes", *QUICK, "--html", "out.html"),
        ("report", ROOT / "tests/fixtures/h100_read.json", "-o", "out.html"),
    ],
    ids=lambda args: args[0],
)
def test_a_file_size_limit_costs_no_earlier_file_and_leaves_none(perclock, command, args, bytes):
    (perclock.folder / "out.html").write_text("earlier")
    assert_one_error(command(*args, limit=resource.RLIMIT_FSIZE, bytes=bytes), "File too large")
    assert [path.read_text() for path in perclock.folder.iterdir()] == ["earlier"]


def test_too_little_memory_at_any_point_of_reading_a_result_gives_one_line(perclock, command):
    status = "import perclock.__main__; print(open('/proc/self/status').read())"
    text = subprocess.check_output([sys.executable, "-c", status], text=True)
    least = (int(text.split("VmSize:")[1].split()[0]) << 10) + (4 << 20)  # to start at all
    if least > 1 << 30 or command("--version", limit=resource.RLIMIT_AS, bytes=least).returncode:
        pytest.skip("a sanitizer needs more address space")
    args = ("measure", "spin,steps=10", "--device", "host", "--calls", "50000")
    assert perclock.run(*args, "--json", "big.json").returncode == 0
    (perclock.folder / "out.md").write_text("earlier")

    failures = 0
    for bytes in range(least, least + (400 << 20), 4 << 20):
        done = command("report", "big.json", "-o", "out.md", limit=resource.RLIMIT_AS, bytes=bytes)
        assert files_of(perclock) == {"big.json", "out.md"}
        if done.returncode == 0:
            break
        assert_one_error(done, "too little memory")
        assert (perclock.folder / "out.md").read_text() == "earlier"
        failures += 1
    assert (failures > 1, done.returncode) == (True, 0)
