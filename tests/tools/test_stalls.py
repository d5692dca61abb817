"""The captures are of tests/plugins/planted.cu, whose kernels' names say what was planted."""

import csv
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from conftest import ROOT

PLANTED = ROOT / "tests/fixtures/h200_planted.csv"
GEMM = PLANTED.with_name("h200_gemm.csv")
HEAD = '"Kernel Name","k"\nAddress,Source,# Samples,Instructions Executed,stall_wait\n'
SLOW_PARTS = {
    "slow_prologue": "before",
    "slow_loop": "loop",
    "slow_epilogue": "after",
    "persistent": "after",
}


def kernels_of(result):
    return {kernel["name"].split("(")[0]: kernel for kernel in result["kernels"]}


def shares_of(kernel):
    return {each["region"]: each["samples"] / kernel["samples"] for each in kernel["regions"]}


def assert_finds_what_was_planted(result):
    assert len(result["kernels"]) == 5
    kernels = kernels_of(result)
    for name, region in SLOW_PARTS.items():
        assert shares_of(kernels[name])[region] > 0.5, name
        assert kernels[name]["conflicts"] == [], name
    assert shares_of(kernels["persistent"])["beside"] > 0.1
    assert kernels["persistent"]["main_loop"]["depth"] == 2
    worst = kernels["eight_way_conflict"]["conflicts"][0]
    assert (worst["sass"][:3], worst["region"]) == ("LDS", "loop")
    assert worst["shared"]["wavefronts"] == 8 * worst["shared"]["ideal"]


def test_a_recorded_capture_shows_what_was_planted(perclock):
    assert_finds_what_was_planted(perclock.result("stalls", "--from", PLANTED))


def test_a_live_capture_shows_what_was_planted(gpu):
    if not shutil.which("ncu"):
        pytest.skip("Nsight Compute is missing")
    done = gpu.run("stalls", "--json", "-", "--", Path(gpu.path).with_name("planted"))
    assert done.returncode == 0, done.stderr
    assert_finds_what_was_planted(json.loads(done.stdout))
    (chain,) = gpu.result("stalls", "spin")["kernels"]
    assert shares_of(chain)["loop"] > 0.9


def test_in_a_cublas_gemm_the_loop_holds_every_wgmma_and_none_of_the_epilogue(perclock):
    """Its loop has two copies, and each tile's epilogue branches straight back into them."""
    (kernel,) = perclock.result("stalls", "--from", GEMM)["kernels"]
    rows = list(csv.DictReader(GEMM.read_text().splitlines()[1:]))
    wgmmas = sum(int(row["Instructions Executed"]) for row in rows if "HGMMA" in row["Source"])
    stores = [i for i, row in enumerate(rows) if "STSM" in row["Source"]]
    regions = {each["region"]: each for each in kernel["regions"]}
    assert kernel["main_loop"]["tensor_executed"] == wgmmas
    assert regions["after"]["instructions"] > stores[-1] - stores[0]
    assert list(regions) == ["before", "loop", "after", "beside"]
    for region in regions.values():
        assert sum(region["reasons"].values()) == region["samples"]


def test_the_answer_names_the_conflict_and_says_what_a_share_is(perclock):
    done = perclock.run("stalls", "--from", PLANTED, "--kernel", "conflict", "--json", "r.json")
    assert "The worst is 8-way: LDS" in done.stdout
    assert "shares of warp samples, not of time" in done.stdout
    assert perclock.run("report", "r.json").stdout == done.stdout


def test_another_loop_can_be_made_the_main_one(perclock):
    chosen = ("stalls", "--from", PLANTED, "--kernel", "slow_epilogue")
    last = perclock.result(*chosen)["kernels"][0]["loops"][-1]
    (kernel,) = perclock.result(*chosen, "--loop", hex(last["offset"]))["kernels"]
    assert shares_of(kernel)["loop"] > 0.5


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
        lambda text: f"==PROF== Connected to process 7\nloss, 0.5\n{text}\n\n".encode(),
        lambda text: re.sub(r'"(\d+)"', lambda count: f'"{int(count[1]):,}"', text).encode(),
        lambda text: re.sub(r'"(\d+)"', r"\1.0", text).encode(),
    ],
    ids=["windows", "chatter", "grouped digits", "data frame"],
)
def test_a_capture_reads_alike_however_it_was_saved(perclock, resave):
    (perclock.folder / "c.csv").write_bytes(resave(GEMM.read_text()))
    clean = perclock.result("stalls", "--from", GEMM)
    assert perclock.result("stalls", "--from", "c.csv")["kernels"] == clean["kernels"]


def test_a_capture_that_is_cut_anywhere_before_a_kernels_end_is_refused(perclock):
    lines = PLANTED.read_text().splitlines(keepends=True)
    end = max(i for i, line in enumerate(lines[:80]) if "EXIT" in line and "@" not in line)
    for count in range(2, end + 1):
        for ragged in "", lines[count][:40]:
            (perclock.folder / "c.csv").write_text("".join(lines[:count]) + ragged)
            done = perclock.run("stalls", "--from", "c.csv")
            assert (done.returncode, "cut short" in done.stderr) == (2, True), count


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "not Nsight Compute's source page"),
        ("name,time\ngemm,3\n", "not Nsight Compute's source page"),
        ('"ID","Kernel Name","Metric Name"\n"0","k","Duration"\n', "not Nsight Compute's source"),
        ('"Kernel Name","k",\n"Address","Source"\n"0x0","EXIT"\n', 'no column "# Samples"'),
        (
            HEAD + "0x0,EXIT,many,1,0\n",
            'line 3: "many" is not a count',
        ),
        (HEAD + "0x0,EXIT,7.5,1,0\n", '"7.5" is not a count'),
        (HEAD + "0x10,EXIT,9,1,0\n0x0,MOV R0,1,1,0\n", "rows are missing, or were sorted"),
        (HEAD.replace(",", ";"), "not separated by commas"),
    ],
)
def test_a_foreign_table_is_refused(perclock, text, says):
    (perclock.folder / "c.csv").write_text(text)
    done = perclock.run("stalls", "--from", "c.csv")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert line.startswith("error: c.csv: ")
    assert says in line


def test_kernels_of_one_name_are_numbered(perclock):
    (perclock.folder / "c.csv").write_text(f"{HEAD}0x0,EXIT,3,1,3\n{HEAD}0x0,EXIT,5,1,5\n")
    (kernel,) = perclock.result("stalls", "--from", "c.csv", "--kernel", "[2]")["kernels"]
    assert (kernel["name"], kernel["samples"]) == ("[2] k", 5)


def with_ncu(perclock, log):
    """A stand-in that records its arguments, writes that log, and replays the planted capture."""
    script = perclock.folder / "ncu"
    script.write_text(f"""#!/usr/bin/env python3
import json, sys
from pathlib import Path
after = dict(zip(sys.argv, sys.argv[1:]))
if "--import" in after:
    sys.exit(print(Path({str(PLANTED)!r}).read_text(), end=""))
Path("arguments.json").write_text(json.dumps(sys.argv[1:]))
print("the command's own output")
Path(after["--log-file"]).write_text({log!r})
if "ERROR" in {log!r}:
    sys.exit(1)
Path(after["--export"]).touch()
""")
    script.chmod(0o755)
    perclock.env["PATH"] = f"{perclock.folder}{os.pathsep}{perclock.env['PATH']}"


def test_a_command_reaches_ncu_word_for_word_with_the_clocks_left_alone(perclock):
    with_ncu(perclock, "")
    command = ["echo", "$(touch ran); a b", "--json", "x"]
    assert perclock.run("stalls", "--keep", "c.csv", "--", "true").returncode == 0
    done = perclock.run("stalls", "--json", "-", "--", *command)
    assert len(json.loads(done.stdout)["kernels"]) == 5
    arguments = json.loads((perclock.folder / "arguments.json").read_text())
    assert (arguments[:2], arguments[-4:]) == (["--clock-control", "none"], command)
    assert (perclock.folder / "c.csv").read_text() == PLANTED.read_text()


def test_a_missing_permission_says_how_to_get_it(perclock):
    with_ncu(perclock, "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")
    done = perclock.run("stalls", "--", "true")
    assert done.returncode == 3
    assert "NVreg_RestrictProfilingToAdminUsers=0" in done.stderr


def test_a_missing_ncu_says_how_to_get_it(perclock):
    perclock.env["PATH"] = ""
    done = perclock.run("stalls", "--", "/bin/true")
    if "is missing" not in done.stderr and Path("/usr/local/cuda/bin/ncu").exists():
        pytest.skip("the toolkit has Nsight Compute")
    assert done.returncode == 3
    assert "ncu is missing. Install it" in done.stderr
