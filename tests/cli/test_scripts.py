"""`py` workloads, which the binary hands over to the Python package."""

import json

import pytest

SCRIPT = """
import numpy as np
import perclock

print("a script may print")

def make(n=64, label="x"):
    assert isinstance(n, int) and isinstance(label, str)
    a, out = np.random.default_rng(0).normal(size=(n, n)), np.empty((n, n))
    return perclock.Case(lambda: np.dot(a, a, out), operands=[a], outputs=[out], flops=2 * n**3)

def bare():
    return lambda: None

def number():
    return 7

def raises():
    return lambda: 1 / 0
"""
CHECKOUT = """
import sys

def make(root):
    sys.path.insert(0, root)
    import kernel

    def call():
        import helper
        assert kernel.VERSION == helper.VERSION == root
    return call
"""
QUICK = ("--device", "host", "--calls", "8")


@pytest.fixture(autouse=True)
def script(perclock):
    (perclock.folder / "my bench.py").write_text(SCRIPT)


def test_keys_become_arguments_and_standard_output_holds_the_json_alone(perclock, validate):
    cases = "py,file=my bench.py,n=16,label=Wide", "py,file=my bench.py,fn=bare", "spin"
    result = perclock.result("compare", *cases, *QUICK)
    validate(result)
    assert [m["flops"] for m in result["measurements"]] == [2 * 16**3, None, None]
    assert result["measurements"][0]["check"]["elements"] == 2


def test_audit_leaves_masks_and_indices_alone_and_keys_match_in_any_case(perclock):
    (perclock.folder / "b.py").write_text(
        "import numpy as np, perclock\n"
        "def make(N):\n"
        "    return perclock.Case(int, operands=[np.ones(N), np.arange(N), np.arange(N) < 4])"
    )
    result = perclock.result("audit", "py,file=b.py,N=16", "--operands", "denormal,zeros", *QUICK)
    assert [each["mean"] for each in result["measurements"][1]["operands"]] == [0, 7.5, 0.25]


def test_audit_refills_a_scripts_operands(perclock):
    result = perclock.result("audit", "py,file=my bench.py", "--operands", "sign,zeros", *QUICK)
    operands = [m["operands"][0] for m in result["measurements"]]
    assert [each["distinct_values"] for each in operands] == [2, 1]


@pytest.fixture
def checkouts(perclock):
    for version in "old", "new":
        (perclock.folder / version / "bench").mkdir(parents=True)
        (perclock.folder / version / "kernel.py").write_text(f"VERSION = {version!r}")
        (perclock.folder / version / "bench/helper.py").write_text(f"VERSION = {version!r}")
        (perclock.folder / version / "bench/b.py").write_text(CHECKOUT)


@pytest.mark.usefixtures("checkouts")
def test_scripts_in_two_checkouts_each_import_their_own_modules_even_inside_a_call(perclock):
    cases = "py,file=old/bench/b.py,root=old", "py,file=new/bench/b.py,root=new"
    assert perclock.result("compare", *cases, cases[0], *QUICK)["complete"]


@pytest.mark.usefixtures("checkouts")
def test_a_module_that_would_stand_in_for_another_is_refused(perclock):
    cases = "py,file=old/bench/b.py,root=old", "py,file=old/bench/b.py,root=new"
    done = perclock.run("compare", *cases, *QUICK)
    assert done.returncode == 2
    assert "old/kernel.py is already imported" in done.stderr


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ("fn=absent", "no function named absent"),
        ("fn=number", "returned int"),
        ("m=3", "unexpected keyword argument 'm'"),
        ("n=wide", "AssertionError (my bench.py, line 8)"),
        ("fn=bare,operands=zeros", "no operand to fill"),
    ],
)
def test_a_script_that_gives_no_case_is_bad_input(perclock, keys, says):
    done = perclock.run("measure", f"py,file=my bench.py,{keys}", *QUICK)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert says in line


def test_a_callable_that_raises_leaves_a_file_that_says_where(perclock):
    done = perclock.run("measure", "py,file=my bench.py,fn=raises", *QUICK, "--json", "-")
    assert done.returncode == 3
    assert "ZeroDivisionError" in json.loads(done.stdout)["stop"]["message"]
    assert "my bench.py, line 19" in done.stderr
