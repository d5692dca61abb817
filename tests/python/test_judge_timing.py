"""How the judge times a submission: its control, its baseline, and what may not bend them."""

import re
from collections import defaultdict
from textwrap import dedent

import pytest
from test_judge import SORT, codes

from perclock import _native
from perclock._judge.sides import Window
from perclock._judge.timing import Timed, timing_of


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
