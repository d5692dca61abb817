import json
import shutil
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(__file__).parents[2] / "include"


@pytest.fixture(params=["host", "cuda"])
def run(request, plugins):
    """Runs a command on either device, beside old.so and new.so."""
    program = request.getfixturevalue("perclock" if request.param == "host" else "gpu")
    shutil.copy(plugins[0], program.folder / "old.so")
    shutil.copy(plugins[1], program.folder / "new.so")

    def run(*args):
        done = program.run(*args, "--device", request.param, "--calls", "12", "--json", "-")
        return done.returncode, json.loads(done.stdout) if done.stdout else done.stderr

    return run


def codes(result):
    return [finding["code"] for finding in result["findings"]]


def test_two_builds_with_the_same_symbols_each_run_their_own_code(run, validate):
    code, result = run("compare", "so,path=old.so", "so,path=new.so")
    validate(result)
    assert code == 0
    assert [m["units"] for m in result["measurements"]] == [100_000, 102_000]
    assert [m["check"]["wrong"] for m in result["measurements"]] == [0, 0]


def test_cases_of_one_library_keep_their_own_options(run):
    _, result = run("compare", "so,path=old.so,rounds=3", "so,path=old.so,rounds=50")
    assert [m["units"] for m in result["measurements"]] == [300, 5000]


def test_audit_fills_a_plugins_inputs(run):
    _, result = run("audit", "so,path=old.so", "--operands", "normal,zeros")
    assert [m["operands"][0]["zero_share"] for m in result["measurements"]] == [0, 1]


def test_a_plugin_that_skips_its_work_is_invalid(run):
    code, result = run("compare", "so,path=old.so", "so,path=old.so,fault=skip")
    assert (code, result["comparisons"][0]["verdict"]) == (1, "invalid")
    assert "wrong_output" in codes(result)


def test_a_launch_that_fails_ends_the_run_with_its_message(run):
    code, result = run("measure", "so,path=old.so,fault=launch")
    assert (code, result["complete"]) == (3, False)
    assert "planted" in result["stop"]["message"]


@pytest.mark.parametrize(
    ("workload", "says"),
    [
        ("so", "needs a path"),
        ("so,path=missing.so", "No such file"),
        ("so,path=.", "not a regular file"),
        ("so,path=old.so,ronds=3", "did you mean rounds?"),
        ("so,path=old.so,rounds=0", "rounds must be positive"),
        ("so,path=old.so,fault=type", "f33"),
    ],
)
def test_bad_workloads_are_refused(run, workload, says):
    code, error = run("measure", workload)
    assert code == 2
    assert says in error


def test_a_plugin_that_forgets_its_stream_is_still_timed(gpu, plugins):
    cases = [f"so,path={plugins[0]}{fault}" for fault in ("", ",fault=stream")]
    result = gpu.result("compare", *cases, "--budget", "0.1s")
    assert result["measurements"][1]["trace"]["on_default_stream"]
    assert result["comparisons"][0]["cycle_speedup"]["value"] == pytest.approx(1, abs=0.1)


def build(folder, body, *flags):
    source = f"""
        #include <perclock/plugin.h>
        static const char* launch(void* s, const PerclockBuffers* b, struct CUstream_st* t) {{
          return 0;
        }}
        {body}"""
    command = ["cc", "-std=c99", "-shared", "-fPIC", f"-I{INCLUDE}", "-xc", "-", "-o", "c.so"]
    subprocess.run([*command, *flags], input=source, text=True, cwd=folder, check=True)


def test_two_plugins_that_link_their_own_library_of_one_name_are_refused(perclock):
    body = """
        int kernel(void);
        int use(void) { return kernel(); }
        const PerclockPlugin perclock_plugin = {1, 2, .launch = launch};"""
    for version in "old", "new":
        folder = perclock.folder / version
        folder.mkdir()
        build(folder, f"int kernel(void) {{ return {ord(version[0])}; }}")
        (folder / "c.so").rename(folder / "libkernel.so")
        build(folder, body, "-L.", "-lkernel", "-Wl,-rpath,$ORIGIN")

    quick = "--device", "host", "--calls", "4"
    assert perclock.result("compare", "so,path=old/c.so", "so,path=old/c.so", *quick)["complete"]
    done = perclock.run("compare", "so,path=old/c.so", "so,path=new/c.so", *quick)
    assert done.returncode == 2
    assert "old/libkernel.so, which would run in its place" in done.stderr


def test_a_c_plugin_needs_only_a_launch(perclock):
    build(perclock.folder, "const PerclockPlugin perclock_plugin = {1, 2, .launch = launch};")
    result = perclock.result("measure", "so,path=c.so", "--device", "host", "--calls", "4")
    assert result["measurements"][0]["bytes"] is None


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("", "does not define perclock_plugin"),
        ("const PerclockPlugin perclock_plugin = {9, 2, .launch = launch};", "version 9"),
        ("const PerclockPlugin perclock_plugin = {1, 2};", "no launch"),
        ("const PerclockPlugin perclock_plugin = {1, 1, .launch = launch};", "on the host"),
        ("int absent(void); int f(void) { return absent(); }", "absent"),
    ],
)
def test_a_library_that_is_no_plugin_is_refused(perclock, body, says):
    build(perclock.folder, body)
    done = perclock.run("measure", "so,path=c.so", "--device", "host")
    assert done.returncode == 2
    assert says in done.stderr


@pytest.mark.parametrize(("keep", "says"), [(0, "not a shared library"), (5000, "cut short")])
def test_a_damaged_library_is_refused(perclock, plugins, keep, says):
    (perclock.folder / "cut.so").write_bytes(plugins[0].read_bytes()[:keep])
    done = perclock.run("measure", "so,path=cut.so", "--device", "host")
    assert done.returncode == 2
    assert says in done.stderr
