"""`perclock.judge` and its command: forms of problem, tolerances, the ranking and its files."""

import json
import pickle
import re
import runpy
import signal
import time
from collections import defaultdict
from textwrap import dedent

import pytest
from conftest import ROOT

import perclock
from perclock import InputError, _native
from perclock._judge.sides import Window
from perclock._judge.timing import Timed, timing_of

KERNELBENCH = runpy.run_path(ROOT / "benchmarks/judge_problems.py")
SORT = """
import numpy as np
def make_inputs(seed):
    return np.random.default_rng(seed).random(1000 + seed % 9000), 3
def reference(x, count):
    return {"least": np.sort(x)[:count], "mean": x.mean(), "size": len(x)}
kernel = reference
"""


@pytest.fixture
def judge(tmp_path):
    def run(problem, *submissions, **options):
        files = [tmp_path / f"file{i}.py" for i in range(1 + len(submissions))]
        for path, source in zip(files, (problem, *submissions), strict=True):
            path.write_text(dedent(source))
        return perclock.judge(files[0], files[1:] or files, device="host", budget=0.01, **options)

    return run


def codes(judgement):
    return [each.code for each in judgement.submissions]


@pytest.mark.parametrize("name", KERNELBENCH["PROBLEMS"])
def test_a_copy_of_a_kernelbench_model_is_accepted(tmp_path, name):
    pytest.importorskip("torch")
    problem, files = KERNELBENCH["write"](tmp_path, name, KERNELBENCH["PROBLEMS"][name])
    judgement = perclock.judge(problem, files["copy"], device="host", budget=0.01)
    assert (judgement.weak, codes(judgement)) == (None, [None]), judgement


def test_a_model_may_keep_state_draw_random_numbers_and_use_the_problems_names(judge):
    pytest.importorskip("torch")
    problem = """
        import torch
        class Model(torch.nn.Module):
            def __init__(self, size):
                super().__init__()
                self.w, self.state = torch.nn.Parameter(torch.randn(size)), 0
            def forward(self, x):
                self.state = self.state / 2 + torch.nn.functional.dropout(x * self.w)
                return self.state
        def get_inputs(): return [torch.randn(500)]
        def get_init_inputs(): return [500]
    """
    same = "class ModelNew(Model): pass"
    other_weights = "def ModelNew(size): return torch.rand(1) and Model(size)"
    raises = "class ModelNew(Model):\n  def forward(self, x): return x.view(7)"
    judgement = judge(problem, same, other_weights, raises, same)
    assert codes(judgement) == [None, "wrong", "error", None]
    assert judgement.submissions[2].reason.endswith("(file3.py, line 2)")


def test_numpy_numbers_and_changing_shapes_need_no_pytorch(judge):
    off_by_one = SORT.replace("len(x)}", "len(x) + 1}")
    fewer = SORT.replace('"mean": x.mean(), ', "")
    judgement = judge(
        SORT, SORT + "import sys; assert 'torch' not in sys.modules", off_by_one, fewer
    )
    assert codes(judgement) == [None, "wrong", "form"]
    assert "the reference gives the result['mean'], " in judgement.submissions[2].reason


def test_an_input_that_the_reference_writes_is_a_result(judge):
    problem = """
        import numpy as np
        def make_inputs(seed): return np.random.rand(2, 99).T[::2], np.zeros((50, 2))
        def reference(x, out): out[:] = np.exp(x)
    """
    right = "import numpy\ndef kernel(x, out): numpy.exp(x, out)"
    judgement = judge(problem, right, "def kernel(x, out): pass")
    assert codes(judgement) == [None, "wrong"]
    assert judgement.submissions[1].reason.startswith("input 1 has 0 at")


@pytest.mark.parametrize(
    ("own", "coarser"),
    [("float64", "float32"), ("float16", "bfloat16"), ("bfloat16", "float8_e4m3fn")],
)
def test_the_tolerance_follows_the_problems_type(judge, own, coarser):
    pytest.importorskip("torch")
    problem = f"""
        import torch
        def make_inputs(seed): return [*torch.randn(2, 64, 64, dtype=torch.{own})]
        def reference(a, b): return a @ b
    """
    rounded = """
        import torch
        def kernel(*x): return torch.mm(*(y.to(torch.{}).double() for y in x)).to(x[0].dtype)
    """
    submissions = rounded.format(own), rounded.format(coarser)
    assert codes(judge(problem, *submissions)) == [None, "precision"]
    assert codes(judge(problem, submissions[1], tolerance="5%")) == [None]


def test_random_numbers_in_the_reference_are_no_rounding_error(judge):
    pytest.importorskip("torch")
    problem = """
        import torch
        def make_inputs(seed): return torch.randn(999)
        def reference(x): return x + torch.randn_like(x) / 99
        kernel = reference
    """
    assert codes(judge(problem, problem, "def kernel(x): return x")) == [None, "precision"]


def test_work_that_is_done_only_when_a_result_is_read_counts(judge):
    problem = """
        import numpy as np, time
        def make_inputs(seed): return np.random.rand(9)
        def reference(x): return (time.sleep(0.002) or -x,)
    """
    lazy = """
        import time
        class Lazy(tuple):
            def __iter__(self): yield time.sleep(0.002) or -self[0]
        def kernel(x): return Lazy([x])
    """
    assert judge(problem, lazy).submissions[0].time_s > 0.001  # a sleep is never shorter


def test_no_result_ends_the_run(judge):
    problem = "import numpy as np\nmake_inputs = lambda _: np.random.rand(1, 9)\n"
    problem += "def reference(x): return x.min(1), 5\nkernel = reference"
    odd = "x[:, 0], 5", "x.min(1), 1 << 99", "x.repeat(1 << 21), 5"
    judgement = judge(problem, *(f"def kernel(x): return {each}" for each in odd), problem, seed=3)
    assert codes(judgement) == ["wrong", "wrong", "form", None]


def test_a_seed_gives_each_submission_the_same_inputs_again(judge):
    wrong = "def kernel(x, count): return {'least': x[:3], 'mean': x.mean(), 'size': len(x)}"
    first, second = (judge(SORT, *before, wrong, seed=5) for before in ([], [SORT]))
    assert first.submissions[0].reason == second.submissions[1].reason


def test_a_near_tie_may_go_either_way_but_no_other_element(judge):
    problem = """
        import numpy as np
        import itertools
        calls = itertools.count()
        def make_inputs(seed):
            x = np.random.rand(1000, 2).astype("f4")
            x[0] = (1, 1) if next(calls) > 36 else (1, 0)
            return x
        def reference(x): return x.argmax(1)
    """
    last_wins = "def kernel(x): return 1 - x[:, ::-1].argmax(1)"
    one_wrong = "def kernel(x): y = x.argmax(1); y[5] ^= 1; return y"
    assert codes(judge(problem, last_wins, one_wrong)) == [None, "wrong"]


@pytest.mark.parametrize(
    ("inputs", "result", "reason"),
    [
        ("np.random.rand(99)", "np.maximum(-x, 0)", "is the same for every input"),
        ("np.random.rand(99)", "np.maximum(x, 0)", "is its input, unchanged"),
        ("np.arange(99.0)", "x * 2", "is the same for every input"),
        ("np.random.rand(1 << 18)", "x.mean()", "changes by only 0.0"),
    ],
)
def test_a_result_that_hardly_depends_on_the_input_makes_a_weak_problem(
    judge, inputs, result, reason
):
    problem = f"import numpy as np\nmake_inputs = lambda seed: {inputs}\n"
    judgement = judge(f"{problem}kernel = reference = lambda x: {result}", seed=1)
    assert reason in judgement.weak
    assert str(judgement).startswith("This is a weak problem: its result")


def test_a_result_that_is_truly_zero_may_be_zero_or_other_noise(judge):
    problem = """
        import numpy as np
        def make_inputs(seed): return np.random.rand(40, 999).astype("f4")
        def reference(x): return (x - x.mean(1, keepdims=True)).mean(1)
    """
    results = "0 * x[:, 0]", "(x - x[:, ::-1].cumsum(1)[:, -1:] / 999).mean(1)", "x.mean(1) / 99"
    judgement = judge(problem, *(f"def kernel(x): return {each}" for each in results))
    assert codes(judgement) == [None, None, "wrong"]
    assert "largely rounding error" in judgement.weak


@pytest.mark.parametrize(
    ("result", "is_rounding"),
    [
        ("(x * x).mean(1) - x.mean(1) ** 2", True),
        ("x.var(1) + 1e5 * np.finfo(x.dtype).eps", False),
    ],
)
def test_a_large_error_counts_as_the_references_own_only_if_it_is_rounding(
    judge, result, is_rounding
):
    problem = f"""
        import numpy as np
        def make_inputs(seed): return (np.random.rand(400, 9) + 400).astype("f4")
        def reference(x): return {result}
    """
    (found,) = judge(problem, "def kernel(x): return x.var(1)", seed=1).submissions
    assert found.is_accepted == is_rounding


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("del make_inputs", "file0.py: it lacks make_inputs; a problem comes first"),
        ("def f(:", r"file0.py: SyntaxError: .*line 8"),
        ("def reference(x, count): return x[99999]", r"IndexError: .* \(file0.py, line 8\)"),
        ("def reference(x, count): pass", "returns no array or number, and writes no input"),
        ("reference = lambda *_: np.random.default_rng().random(9)", "other results each time"),
    ],
)
def test_a_faulty_problem_is_an_error_that_names_the_cause(judge, change, message):
    with pytest.raises(InputError, match=message):
        judge(SORT + change)


@pytest.mark.parametrize(
    ("submissions", "options", "message"),
    [
        ([], {}, "there are none"),
        ("no_such.py", {}, "submission 'no_such.py': No such file"),
        (__file__, {"timeout": 0}, "timeout=0: it must be from 1ms"),
        (__file__, {"memory": "lots"}, "memory='lots'"),
    ],
)
def test_a_mistake_is_refused_before_any_work(submissions, options, message):
    with pytest.raises(InputError, match=message):
        perclock.judge(__file__, submissions, **options)


def test_a_gap_that_only_the_clock_makes_is_no_win():
    def verdict(speedup, in_cycles):
        rounds = [(speedup * (1 + i % 3 / 1000), 1.0, in_cycles) for i in range(40)]
        return _native.judge_timing(rounds, 0.01, 1)[0]["verdict"]

    assert [verdict(1.02, 1.02), verdict(1.02, None), verdict(0.9, 0.9)] == ["faster"] * 2 + [
        "slower"
    ]
    assert [verdict(1.02, 1.0), verdict(1.005, 1.005)] == ["unresolved", "same"]


def test_the_order_within_a_round_cancels():
    rounds = [(1.1, 1.0, None), (1.0, 1.1, None)] * 8
    assert _native.judge_timing(rounds, 0.01, 1)[0]["speedup"]["value"] == pytest.approx(1)


def test_the_submission_and_its_control_each_follow_the_references_process(judge, tmp_path):
    problem = f"""
        import os, numpy as np
        def make_inputs(seed): return [np.random.default_rng(seed).random(99)]
        def reference(x, side="reference"):
            with open({str(tmp_path / "calls")!r}, "a") as file:
                print(os.getpid(), side, file=file)
            return 2 * x
        def kernel(x): return reference(x, "submission")
    """
    assert codes(judge(problem)) == [None]
    calls = [each.split() for each in (tmp_path / "calls").read_text().splitlines()][-32:]
    own = next(pid for pid, side in calls if side == "submission")
    turns = "".join("s" if side == "submission" else "cr"[pid != own] for pid, side in calls)
    assert turns[::2] == 16 * "r"
    assert set(re.findall("....", turns[1::2])) == {"sccs", "cssc"}


def timed(us, empty_us=2):
    return Timed(*(Window(x * 1e-6, None, None, False) for x in (us + 2, empty_us)))


@pytest.mark.parametrize(
    ("own_us", "control_us", "baseline", "verdict", "speedup"),
    [
        (104, 104, "control", "same", 1),
        (96, 96, "control", "same", 1),
        (80, 80, "control", "unresolved", 1),
        (40, 80, "control", "faster", 2),
        (25, 25, "reference", "faster", 4),
        (120, 120, "reference", "unresolved", 100 / 120),
        (100, 900, "reference", "unresolved", 1),
        (50, 900, "reference", "faster", 2),
        (200, 120, "reference", "slower", 0.5),
    ],
)
def test_a_fast_or_slow_process_makes_no_winner(own_us, control_us, baseline, verdict, speedup):
    found, _ = timing_of(16 * [[timed(own_us), timed(100), timed(control_us)]], 0.01, 1)
    assert (found["baseline"], found["verdict"]) == (baseline, verdict)
    assert found["speedup"]["value"] == pytest.approx(speedup)


@pytest.mark.parametrize(
    ("own_us", "verdict"), [(96, "unresolved"), (104, "unresolved"), (100, "same"), (90, "faster")]
)
def test_without_a_control_a_gap_must_exceed_that_of_two_processes(own_us, verdict):
    assert timing_of(16 * [[timed(own_us), timed(100)]], 0.01, 1)[0]["verdict"] == verdict


def test_slowing_only_some_of_the_controls_calls_gains_nothing():
    rounds = [[timed(100), timed(100), timed(us)] for us in 16 * (100, 100, 100, 3000)]
    assert timing_of(rounds, 0.01, 1)[0]["speedup"]["value"] == pytest.approx(1)


def test_an_empty_window_counts_only_as_far_as_the_references_bears_it_out():
    rounds = 16 * [[timed(100, empty_us=50), timed(100), timed(100)]]
    assert timing_of(rounds, 0.01, 1)[0]["time_s"] == pytest.approx(100e-6, abs=1.2e-6)
    assert timing_of(rounds, 0.01, 1, direct_empty_s=50e-6)[0]["time_s"] == pytest.approx(52e-6)


@pytest.mark.parametrize(("size", "baseline"), [("99", "control"), ("9 + seed % 99", "reference")])
def test_no_process_is_timed_on_inputs_that_it_has_seen(judge, tmp_path, size, baseline):
    problem = f"""
        import os, numpy as np
        def make_inputs(seed): return [np.random.default_rng(seed).random({size})]
        def reference(x):
            with open({str(tmp_path / "calls")!r}, "a") as file:
                print(os.getpid(), x[0], file=file)
            return 2 * x
        kernel = reference
    """
    judgement = judge(problem, problem, problem)
    assert codes(judgement) == [None, None]
    seen = defaultdict(list)
    for pid, value in map(str.split, (tmp_path / "calls").read_text().splitlines()):
        seen[pid].append(value)
    trials = list(seen.values())[2:]  # the first two are the reference's and the referee's
    assert all(len(set(each)) == len(each) for each in trials)
    if baseline == "control":
        assert [len(each) for each in trials] == [2 * x.calls for x in judgement.submissions]
    else:  # each has a new process for its reference, which meets the same shapes
        assert (len(trials), trials[0], trials[2]) == (4, trials[1], trials[3])


def test_the_control_keeps_the_problems_arithmetic(judge):
    pytest.importorskip("torch")
    problem = """
        import sys, torch
        def make_inputs(seed): return [torch.randn(99)]
        def reference(x, side="control"):
            print(side, sys.float_info.min / 4 > 0, torch.backends.cudnn.benchmark)
            return -x
    """
    flushes = """
        import sys, torch
        torch.backends.cudnn.benchmark = torch.set_flush_denormal(True)
        def kernel(x): return sys.modules["perclock_problem"].reference(x, "own")
    """
    (found,) = judge(problem, flushes).submissions
    assert set(found.log.splitlines()[1:]) == {"control True False", "own False True"}


@pytest.mark.parametrize(
    ("cost", "limit"),
    [("time.sleep(0.25)", {"timeout": 2}), ("np.ones(1 << 25), time.sleep(0.05)", {"memory": 2e8})],
)
def test_the_controls_time_and_memory_are_not_the_submissions(judge, cost, limit):
    problem = f"""
        import time, numpy as np
        def make_inputs(seed): return np.random.rand(9)
        def reference(x): return [-x, ({cost})][0]
    """
    assert codes(judge(problem, "def kernel(x): return -x", **limit)) == [None]


def test_a_submissions_child_processes_keep_to_its_core(judge):
    submission = """
        import os, subprocess
        child = subprocess.Popen(["sleep", "99"])
        def kernel(x, count): return print(len(os.sched_getaffinity(child.pid))) or right(x, count)
    """
    (found,) = judge(SORT, SORT + "right = reference\n" + dedent(submission)).submissions
    assert found.log.split()[-1] == "1"


def test_a_copy_and_its_control_use_the_same_addresses(judge, tmp_path):
    pytest.importorskip("torch")
    problem = f"""
        import os, torch
        class Model(torch.nn.Linear):
            def forward(self, x):
                with open({str(tmp_path / "calls")!r}, "a") as file:
                    addresses = x.data_ptr(), self.weight.data_ptr(), self.bias.data_ptr()
                    print(type(self).__name__, os.getpid(), *addresses, file=file)
                return super().forward(x)
        def get_inputs(): return [torch.randn(9, 64)]
        def get_init_inputs(): return [64, 64]
    """
    assert codes(judge(problem, "class ModelNew(Model): pass")) == [None]
    calls = [each.split() for each in (tmp_path / "calls").read_text().splitlines()]
    control, own = sorted(calls[-3::2])
    assert (control[0], own[0]) == ("Model", "ModelNew")
    assert control[1:] == own[1:]


def test_no_call_pays_for_page_faults_that_another_is_spared(judge):
    problem = """
        import resource, numpy as np
        def make_inputs(seed): return [np.random.default_rng(seed).random(200_000)]
        def reference(x): return np.sort(x)[:9]
        def kernel(x):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            y = reference(x)
            print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
            return y
    """
    (found,) = judge(problem).submissions
    assert max(map(int, found.log.split()[-6:])) < 100  # of the result's 391 pages


def test_ties_share_a_rank():
    stored = json.loads((ROOT / "tests/fixtures/stored/judge_1.json").read_text())
    first = next(each for each in stored["submissions"] if each["speedup"])
    speedups = {"c": (1.5, 0.001), "a": (2.0, 0.001), "wide": (1.4, 0.1), "b": (1.99, 0.001)}
    stored["margin"], stored["submissions"] = (
        0.01,
        [
            first | {"name": name, "speedup": {"value": x, "low": x - reach, "high": x + reach}}
            for name, (x, reach) in speedups.items()
        ],
    )
    judgement = pickle.loads(pickle.dumps(perclock.Judgement(json.dumps(stored))))
    assert [(x.name, x.rank) for x in judgement.ranking] == [
        ("a", 1),
        ("b", 1),
        ("c", 3),
        ("wide", 3),
    ]
    assert str(judgement).startswith('2 submissions tie for first place. Of those, "a" is')
    assert str(judgement).count("=3") == 2


@pytest.fixture
def files(perclock):
    sources = {
        "problem": SORT,
        "right": SORT,
        "hang": "import time\nopen('started', 'w')\ntime.sleep(99)",
    }
    sources["copy"] = sources["random"] = "raise SystemExit(9)"  # none hides Python's own
    sources["=wrong"] = "raise ValueError('\\x1b[2J <b>')"
    for name, source in sources.items():
        (perclock.folder / f"{name}.py").write_text(source)
    return "problem.py", "right.py", "--device", "host", "--budget", "10ms"


def test_the_command_writes_json_and_keeps_a_submissions_text_as_text(perclock, files):
    done = perclock.run(
        "judge", *files, "=wrong.py", "--json", "-", "--csv", "all.csv", "--seed", "7"
    )
    assert done.returncode == 1, done.stderr
    found = json.loads(done.stdout)
    right, wrong = found["submissions"]
    assert (found["seed"], right["name"], right["rank"], right["reason"]) == (7, "right", 1, None)
    assert right["speedup"]["low"] <= right["speedup"]["value"] <= right["speedup"]["high"]
    assert (wrong["verdict"], wrong["speedup"]) == ("failed", None)
    assert '"=wrong" failed: ValueError: \\x1b[2J' in done.stderr
    assert "'=wrong" in (perclock.folder / "all.csv").read_text()
    assert perclock.run("judge", *files).returncode == 0


def test_the_command_names_a_mistake_and_never_falls_back_to_the_host(perclock, files):
    for more, code, message in (
        (files[:1], 2, "a problem's file, and then one for each submission"),
        ((*files, "--json", "right.py"), 2, "right.py"),
        ((*files, "--memory", "5"), 2, "it must be from 1MB"),
        (files[:2], 3, "no usable GPU"),
    ):
        done = perclock.run("judge", *more)
        assert (done.returncode, message in done.stderr) == (code, True), done.stderr


def test_an_interrupt_keeps_what_was_judged(perclock, files):
    with perclock.start("judge", *files, "hang.py", "--json", "-") as process:
        while not (perclock.folder / "started").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
        found = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, found["complete"], len(found["submissions"])) == (130, False, 1)
