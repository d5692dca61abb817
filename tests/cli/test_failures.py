import json
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("args", "code", "says"),
    [
        ("measure gemm,shpe=64", 2, "did you mean shape?"),
        ("measure gemm,dtype=bf61", 2, "did you mean bf16?"),
        ("measure gemm,shape=64x0x64", 2, "shape=64x0x64: expected a whole number from 1"),
        ("measure gemm,shape=4294967296", 2, "from 1 to 2147483647"),
        ("measure gemm,shape=2000000000", 2, "overflows"),
        ("measure gemm,shape=1000000 --device host", 3, "too little memory: it needs 12.0 TB"),
        ("mesure gemm", 2, "did you mean measure?"),
        ("measure gemm --budgte 1s", 2, "did you mean --budget?"),
        ("measure gemm --budget", 2, "--budget"),
        ("measure gemm --budget 0", 2, "--budget 0: expected from 1ms to 30min"),
        ("measure spin --device host --budget 5min", 2, "at most 120s"),
        ("audit gemm,a=sign,b=sign", 2, "nothing to vary"),
        ("measure gemm --margin 0.5", 2, "such as 0.5%"),
        ("measure gemm --seed -1", 2, "--seed"),
        ("measure gemm --regime fast", 2, "valid: interleaved, sustained, both"),
        ("measure gemm --regime sustained --budget 1s", 2, "needs 7s"),
        ("measure gemm --device gpu0", 2, "expected host, cuda:N"),
        ("measure spin --device host --regime both", 2, "needs a GPU"),
        ("measure spin --device host --expect-clock 1200", 2, "needs a GPU"),
        ("measure spin --device host --json missing/r.json", 2, "cannot write"),
        ("compare spin spin --json spin,steps=5", 2, "expected a file name"),
        ("measure", 2, "takes one workload"),
        ("measure spin spin", 2, "compare takes several"),
        ("compare spin", 2, "2 to 64 workloads, not 1"),
        ("compare" + " spin" * 65, 2, "2 to 64 workloads, not 65"),
        ("audit spin", 2, "spin has none"),
        ("measure grouped,groups=3,rows=1:2", 2, "groups=3, but rows= lists 2"),
        ("measure grouped,rows=0:0", 2, "no group has a row"),
        ("measure grouped,shape=100", 2, "multiples of 128"),
        ("sweep gemm", 2, "needs something to vary"),
        ("sweep gemm --over shpe=1,2", 2, "did you mean shape?"),
        ("sweep gemm --over dtype=bf16,bf61", 2, "did you mean bf16?"),
        ("sweep gemm --over shape=64,64", 2, "given twice"),
        ("sweep gemm,a=sign,b=sign --over operands=normal,zeros", 2, "the same workload"),
        ("sweep gemm --md a.md", 2, 'unknown flag "--md" (valid'),
        ("sweep gemm --over shape=64,layout=nn", 2, "its own --over"),
        ("sweep gemm --over window=1ms,2min", 2, "from 0.1ms to 60s"),
        ("sweep gemm --over window --regime sustained", 2, "a regime of its own"),
        ("sweep spin" + "".join(f" --over k{i}=1,2" for i in range(70)), 2, "at most 10000 cases"),
        ("run operand", 2, "did you mean operands?"),
        ("run missing.toml", 2, "missing.toml: No such file"),
        ("tune spin --device host", 2, "nothing to choose from"),
        ("tune spin spin,steps=5 --device host --objective energy", 2, "on a GPU"),
        ("tune gemm --objective power", 2, "valid: time, energy"),
        ("report missing.json", 2, "missing.json: No such file"),
        ("report missing.json -o out.pdf", 2, ".html, .md or .csv"),
        ("measure spin --json r --csv ./r", 2, "two outputs go to"),
        ("audit --operands normal,zeroes", 2, "did you mean zeros?"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_gives_one_clear_line(perclock, args, code, says):
    done = perclock.run(*args.split())
    assert (done.returncode, done.stdout) == (code, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ")
    assert says in line


def test_an_allocation_that_the_system_refuses_gives_one_line(perclock):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))

    done = perclock.run("measure", "copy,bytes=400MB", "--device", "host", preexec_fn=limit)
    assert done.returncode == 3
    (line,) = done.stderr.splitlines()
    assert "too little memory" in line


def wait_until_busy(process, cpu_seconds):
    while process.poll() is None:
        fields = Path(f"/proc/{process.pid}/stat").read_text().split()
        if (int(fields[13]) + int(fields[14])) / 100 >= cpu_seconds:
            return
        time.sleep(0.02)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_leaves_a_valid_file_marked_incomplete(perclock, validate, stop):
    args = ("compare", "spin", "spin", "--device", "host", "--budget", "100s", "--json", "r.json")
    with perclock.start(*args, preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL)) as process:
        wait_until_busy(process, 0.6)
        process.send_signal(stop)
        out, _ = process.communicate()
    assert process.returncode == 130
    assert out.startswith("Incomplete: the run was interrupted.")

    assert [path.name for path in perclock.folder.iterdir()] == ["r.json"]
    result = json.loads((perclock.folder / "r.json").read_text())
    validate(result)
    assert (result["complete"], result["stop"]["cause"]) == (False, "interrupted")
    assert all(m["blocks"] > 0 and m["time_s"] for m in result["measurements"])


def test_a_run_under_nohup_outlives_its_terminal(perclock):
    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    args = ("measure", "spin", "--device", "host", "--budget", "2s", "--json", "-")
    with perclock.start(*args, preexec_fn=nohup) as process:
        wait_until_busy(process, 0.1)
        assert process.poll() is None
        process.send_signal(signal.SIGHUP)
        out, _ = process.communicate()
    assert (process.returncode, json.loads(out)["complete"]) == (0, True)


def test_an_interrupt_while_operands_are_made_leaves_one_too(perclock, validate):
    with perclock.start(
        "measure", "read,bytes=200MB", "--device", "host", "--json", "-"
    ) as process:
        wait_until_busy(process, 0.2)
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate()
    assert process.returncode == 130
    result = json.loads(out)
    validate(result)
    assert (result["complete"], result["measurements"]) == (False, [])


def test_a_refused_run_leaves_an_earlier_result_alone(perclock):
    (perclock.folder / "r.json").write_text("earlier")
    assert perclock.run("measure", "gemm,shape=0", "--json", "r.json").returncode == 2
    assert [path.read_text() for path in perclock.folder.iterdir()] == ["earlier"]


def test_a_result_whose_folder_vanished_is_saved_elsewhere(perclock):
    (perclock.folder / "out").mkdir()
    perclock.env["TMPDIR"] = str(perclock.folder)
    args = ("measure", "spin", "--device", "host", "--budget", "2s", "--json", "out/r.json")
    with perclock.start(*args) as process:
        wait_until_busy(process, 0.1)
        shutil.rmtree(perclock.folder / "out")
        _, err = process.communicate()
    assert process.returncode == 3
    assert json.loads(Path(err.split("the result is in ")[1].strip()).read_text())["complete"]


def test_a_reader_that_leaves_early_does_not_cost_the_file(perclock):
    args = ("measure", "spin", "--device", "host", "--budget", "0.2s", "--json", "r.json")
    with perclock.start(*args) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert json.loads((perclock.folder / "r.json").read_text())["complete"]
