"""`perclock.judge` and its command: forms of problem, tolerances, the ranking and its files."""

import json
import pickle
import runpy
import signal
import time

import pytest
from conftest import ROOT

import perclock
from perclock import InputError

KERNELBENCH = runpy.run_path(ROOT / "benchmarks/judge_problems.py")
SORT = """
import numpy as np
def make_inputs(seed):
    return np.random.default_rng(seed).random(1000 + seed % 9000), 3
def reference(x, count):
    return {"least": np.sort(x)[:count], "mean": x.mean(), "size": len(x)}
kernel = reference
"""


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


@pytest.mark.parametrize("rows", ["40", "40 + seed % 40"])
def test_a_result_that_is_truly_zero_may_be_zero_or_other_noise(judge, rows):
    problem = f"""
        import numpy as np
        def make_inputs(seed): return np.random.rand({rows}, 999).astype("f4")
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
