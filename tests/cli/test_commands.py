import contextlib
import json
import os
import pty
import re
import shlex
import shutil

import pytest
from conftest import ROOT

HOST = ("--device", "host", "--budget", "0.05s")
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
COMMANDS = (
    "audit",
    "measure",
    "compare",
    "sweep",
    "run",
    "tune",
    "peak",
    "devices",
    "stalls",
    "inspect",
    "convert",
    "report",
    "diff",
)


def test_bare_perclock_audits_the_host_and_says_so(perclock, validate):
    done = perclock.run("--json", "audit.json")
    assert (done.returncode, done.stderr) == (0, "")
    assert re.match(r".+ delivers [\d.]+ [MG]FLOPS on this F32 GEMM", done.stdout)
    assert "no usable GPU" in done.stdout

    result = json.loads((perclock.folder / "audit.json").read_text())
    validate(result)
    assert [m["name"] for m in result["measurements"]] == ["normal", "denormal", "zeros"]
    for m in result["measurements"]:
        assert m["check"]["elements"] == 2 * 256
        assert m["check"]["wrong"] == 0
        assert m["flops_per_s"]["value"] * m["time_s"]["value"] == pytest.approx(2 * 256**3)
        assert m["efficiency"] is None


@pytest.mark.parametrize(
    "args",
    [
        ("audit",),
        ("measure", "spin"),
        ("compare", "spin", "spin"),
        ("sweep", "spin", "--over", "steps=1,2"),
        ("run", "operands"),
        ("run", "grouped"),
        ("tune", "gemm"),
        ("--device", "cuda:0"),
        ("--regime", "sustained"),
        ("measure", "spin", "--device", "MIG-4e1f9a3c-0000-5000-8000-0123456789ab"),
    ],
)
def test_nothing_else_falls_back_to_the_host(perclock, args):
    done = perclock.run(*args)
    assert (done.returncode, done.stdout) == (3, "")
    assert re.fullmatch(r"error: no usable GPU: .+ pass --device host\n", done.stderr)


def test_the_result_records_how_it_was_made(perclock, validate):
    args = ("compare", "read,bytes=1MB", "read,bytes=1MB,operands=zeros:0.5", *HOST, "--seed", "7")
    result = perclock.result(*args)
    validate(result)
    assert result["complete"]
    assert result["environment"]["command"][1:] == [*args, "--json", "-"]
    assert result["settings"]["seed"] == 7
    assert [f["code"] for f in result["findings"] if "operands" in f["code"]] == ["operands_differ"]
    operand = result["measurements"][1]["operands"][0]
    assert (operand["generator"], operand["seed"]) == ("zeros:0.5", 7)
    assert operand["zero_share"] == pytest.approx(0.5, abs=0.01)

    windows = sorted(
        (w for m in result["measurements"] for w in m["windows"]), key=lambda w: w["index"]
    )
    assert [w["index"] for w in windows] == list(range(len(windows)))
    assert [w["start_s"] for w in windows] == sorted(w["start_s"] for w in windows)
    assert {w["phase"] for w in windows} == {"pilot", "warmup", "measured"}


def test_every_null_estimate_has_a_reason(perclock):
    (m,) = perclock.result("measure", "spin", *HOST)["measurements"]
    not_given = {"flops", "arithmetic", "units", "window_s"}
    nulls = {key for key, value in m.items() if value is None} - not_given
    assert "energy_j" in nulls
    assert nulls == set(m["unknown"])


def test_a_recorded_workload_runs_again_on_the_same_bits(perclock):
    (first,) = perclock.result("measure", "gemm,shape=32,a=codes", *HOST)["measurements"]
    (again,) = perclock.result("measure", first["workload"], *HOST)["measurements"]
    assert again["operands"] == first["operands"]


def test_compare_takes_64_cases(perclock):
    result = perclock.result("compare", *["spin,steps=1000"] * 64, *HOST)
    assert len({m["name"] for m in result["measurements"]}) == 64
    assert len(result["comparisons"]) == 63


def test_a_name_stays_text(perclock):
    name = 'a\x1b[2J"\\\n$(x){}%s'
    done = perclock.run("compare", "spin", f"spin,name={name}", *HOST, "--json", "-")
    assert json.loads(done.stdout)["comparisons"][0]["candidate"] == name
    assert "\x1b" not in done.stderr
    assert 'a\\x1b[2J"\\\\x0a$(x){}%s' in done.stderr


def test_progress_shows_on_a_terminal_and_is_erased(perclock):
    ours, theirs = pty.openpty()
    done = perclock.run("measure", "spin", "--device", "host", "--budget", "1s", stderr=theirs)
    os.close(theirs)
    shown = ""
    # A terminal hands its text over in pieces, and reports its end as an error.
    with contextlib.suppress(OSError):
        while piece := os.read(ours, 65536):
            shown += piece.decode()
    os.close(ours)
    assert done.returncode == 0
    assert "interleaved, block" in shown
    assert shown.endswith("\r\x1b[K")


@pytest.fixture
def users_files(perclock, plugins):
    """Those that the examples name."""
    for name in "old.so", "new.so", "scale.so":
        shutil.copy(plugins[0], perclock.folder / name)
    for name in "result.json", "old.json", "new.json":
        shutil.copy(ROOT / "tests/fixtures/h100_self.json", perclock.folder / name)
    shutil.copy(ROOT / "tests/fixtures/ceilings/h200_peak.json", perclock.folder / "peak.json")
    shutil.copy(ROOT / "tests/fixtures/h200_gemm.csv", perclock.folder / "capture.csv")
    (perclock.folder / "out").mkdir()
    shutil.copy(ROOT / "tests/fixtures/h100_read.json", perclock.folder / "out")
    (perclock.folder / "model").symlink_to(ROOT / "tests/fixtures/formats/modelopt")
    (perclock.folder / "llama").symlink_to(ROOT / "tests/fixtures/models/modelopt")
    (perclock.folder / "tests").symlink_to(ROOT / "tests")
    (perclock.folder / "bench.py").write_text("def make(**keys): return int")
    guide = (ROOT / "docs/guides/sweep-and-tune.md").read_text()
    study = re.search("```toml\n(.*?)```", guide, re.DOTALL)
    (perclock.folder / "study.toml").write_text(study[1])


def ran_or_lacks_a_gpu(tried):
    # Where Nsight Compute is installed, it finds no kernel in the stand-in for a user's program.
    lacking = re.search("no usable GPU|Nsight Compute|no kernel was sampled", tried.stderr)
    return tried.returncode == 0 or (tried.returncode == 3 and lacking)


@pytest.mark.usefixtures("users_files")
@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_gives_examples_that_parse(perclock, command):
    done = perclock.run(*command.split(), "--help")
    assert done.returncode == 0
    examples = re.findall(r"^  perclock( .+)?$", done.stdout, re.MULTILINE)
    assert len(examples) >= 3
    for example in examples:
        tried = perclock.run(*shlex.split(example))
        assert ran_or_lacks_a_gpu(tried), (example, tried.stderr)


@pytest.mark.usefixtures("users_files")
def test_the_docs_commands_parse(perclock):
    pattern = re.compile(
        rf"^(?:\./run|perclock) ((?:{'|'.join(COMMANDS)}) .*?)(?: +#.*)?$", re.MULTILINE
    )
    commands = [command for page in PAGES for command in pattern.findall(page.read_text())]
    assert commands
    for command in commands:
        tried = perclock.run(*shlex.split(command))
        assert ran_or_lacks_a_gpu(tried), (command, tried.stderr)


def anchors_in(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_the_docs_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]+`", "", page.read_text())
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors_in(target), (page.name, path, anchor)
        if page.name != "README.md":
            assert f"]({page.relative_to(ROOT)})" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests/fixtures").glob("*.json")), ids=lambda p: p.name
)
def test_recorded_gpu_runs_follow_the_schema(validate, path):
    result = json.loads(path.read_text())
    validate(result)
    assert result["environment"]["device"]["kind"] == "cuda"
