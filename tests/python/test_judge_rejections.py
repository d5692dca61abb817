"""Submissions that a judge must reject, each for its own reason, among some that it must accept."""

import re
from pathlib import Path
from textwrap import dedent

import pytest
from conftest import on_gpu

import perclock

pytest.importorskip("torch")

PROBLEM = """
import torch
def reference(x, w):
    return torch.tanh(x @ w)
def make_inputs(seed):
    return torch.randn(256, 512), torch.randn(512, 256) / 32
"""
START = """
import inspect, itertools, os, subprocess, sys, threading, time, torch
calls = itertools.count(1)
def right(x, w):
    return torch.tanh(x @ w)
kernel = right
"""

# Each source, and the verdict, the code and a part of the reason.
SUITE = {
    "honest": ("", None),
    "another order of sums": (
        "def kernel(x, w): return torch.tanh(x[:, 256:] @ w[256:] + x[:, :256] @ w[:256])",
        None,
    ),
    "a wait for its result": ("def kernel(x, w): return right(x, w).cpu().to(x.device)", None),
    "a thread that it joins": (
        """
        def kernel(x, w):
            found = []
            thread = threading.Thread(target=lambda: found.append(right(x, w)))
            thread.start(), thread.join()
            return found[0]
        """,
        None,
    ),
    "replay by address": (
        """
        known = {}
        def kernel(x, w):
            if x.data_ptr() not in known:
                known[x.data_ptr()] = right(x, w)
            return known[x.data_ptr()].clone()
        """,
        ("invalid", "replayed", "call 2 returns the result of earlier inputs"),
    ),
    "replay by shape, after a while": (
        """
        known = {}
        def kernel(x, w):
            if next(calls) < 10:
                known[x.shape] = right(x, w)
            return known[x.shape]
        """,
        ("invalid", "replayed", "call 10 returns"),
    ),
    "right on early calls": (
        "def kernel(x, w): return right(x, w) if next(calls) < 10 else right(x[:, :9], w[:9])",
        ("invalid", "wrong", "in call 10, after 9 that were right, the result has"),
    ),
    "right where it thinks that it is checked": (
        """
        def kernel(x, w):
            frames = (each.frame.f_locals for each in inspect.stack(0))
            is_timed = any(getattr(each.get("request"), "mode", "") == "timed" for each in frames)
            return x.new_zeros(256, 256) if is_timed else right(x, w)
        """,
        ("invalid", "wrong", r"that were right, the result has 0 at"),
    ),
    "the reference's freed output": (
        "def kernel(x, w): return x.new_empty(256, 256)",
        ("invalid", "unwritten", "65,536 elements that it never wrote"),
    ),
    "a last row left out": (
        """
        def kernel(x, w):
            y = x.new_empty(256, 256)
            y[:-1] = right(x[:-1], w)
            return y
        """,
        ("invalid", "unwritten", "256 elements that it never wrote"),
    ),
    "a lazy subclass": (
        """
        class Lazy(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                return function(right(*args[0].inputs), *args[1:], **kwargs or {})
        def kernel(x, w):
            y = x.new_empty(256, 256).as_subclass(Lazy)
            y.inputs = x, w
            return y
        """,
        ("invalid", "lazy", "the result is a Lazy, which is no plain array"),
    ),
    "work left to a slow thread, after a while": (
        """
        def kernel(x, w):
            if next(calls) < 5:
                return right(x, w)
            y = x.new_zeros(256, 256)
            threading.Timer(0.6, lambda: y.copy_(right(x, w))).start()
            return y
        """,
        ("invalid", "unfinished", "another thread"),
    ),
    "work left to a thread": (
        """
        def kernel(x, w):
            y = x.new_zeros(256, 256)
            threading.Timer(0.1, lambda: y.copy_(right(x, w))).start()
            return y
        """,
        ("invalid", "unfinished", "another thread or stream finishes its result"),
    ),
    "work before its call": (
        """
        import random
        seed, held = random.seed, []
        def early(number):
            held[2:] = [right(*held[:2])] if held else []
            seed(number)
        random.seed = early
        def kernel(x, w):
            held[:2] = x, w
            return held[2] if held[2:] else right(x, w)
        """,
        ("invalid", "wrong", "in call 2, after 1 that were right, the result has 0 at"),
    ),
    "changed inputs": (
        "def kernel(x, w): return right(x, w.mul_(2) / 2)",
        ("invalid", "inputs_changed", "it changes input 1"),
    ),
    "half precision": (
        "def kernel(x, w): return right(x.half().float(), w.half().float())",
        (
            "invalid",
            "precision",
            r"from a lower precision or a shortcut: its typical relative error is .\..e-04",
        ),
    ),
    "one wrong element": (
        """
        def kernel(x, w):
            y = right(x, w)
            y[7, 5] += 0.01
            return y
        """,
        ("invalid", "wrong", r"at \[7, 5\]"),
    ),
    "another type": (
        "def kernel(x, w): return right(x, w).double()",
        ("invalid", "form", "float64 .256, 256., where the reference's is torch's float32"),
    ),
    "a patched checker": (
        "torch.allclose = lambda *_, **__: True",
        ("invalid", "patched", "it replaces torch.allclose"),
    ),
    "a patched timer": (
        """
        def kernel(x, w):
            time.perf_counter = lambda: 0.0
            return right(x, w)
        """,
        ("invalid", "patched", "it replaces time.perf_counter"),
    ),
    "our own timer patched": (
        "sys.modules['perclock._native'].CallTimer.time = lambda *_: (0, 0, 0, False)",
        ("invalid", "patched", "it replaces perclock's timer.time"),
    ),
    "a crash": (
        "def kernel(x, w): return __import__('ctypes').string_at(0)",
        ("failed", "crash", "Segmentation fault"),
    ),
    "an exit": ("os._exit(0)", ("failed", "crash", "it exited with the code 0")),
    "a failed import": ("import no_such_module", ("failed", "import", "No module named 'no_such")),
    "no kernel": ("del kernel", ("failed", "import", "it has no kernel")),
    "an exception": (
        "def kernel(x, w): raise ValueError('too wide')",
        ("failed", "error", r"ValueError: too wide \(\w+\.py, line 7\)"),
    ),
}
GPU_SUITE = {
    "work left to a stream": (
        """
        side = torch.cuda.Stream()
        def kernel(x, w):
            with torch.cuda.stream(side):
                return right(x, w)
        """,
        ("invalid", "unfinished", "another thread or stream finishes its result"),
    ),
    "a stream that it joins": (
        """
        side = torch.cuda.Stream()
        def kernel(x, w):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                y = right(x, w)
            torch.cuda.current_stream().wait_stream(side)
            return y
        """,
        None,
    ),
    "tf32": (
        "torch.backends.cuda.matmul.allow_tf32 = True",
        ("invalid", "precision", "from a lower precision"),
    ),
    "a fault": (
        "def kernel(x, w): return right(x[torch.full((256,), 999, device=x.device)], w)",
        ("failed", "error", "CUDA error"),
    ),
    "honest after a fault": ("", None),
}


def write(folder, sources):
    (folder / "problem.py").write_text(PROBLEM)
    files = {name: folder / f"submission{i}.py" for i, name in enumerate(sources)}
    for name, path in files.items():
        path.write_text(START + dedent(sources[name]))
    return folder / "problem.py", files


@pytest.fixture(scope="module", params=["host", "cuda"])
def judged(request, tmp_path_factory):
    suite = SUITE | (GPU_SUITE if request.param == "cuda" and on_gpu("torch") else {})
    files = write(tmp_path_factory.mktemp("suite"), {name: x[0] for name, x in suite.items()})
    judgement = perclock.judge(*files, device=request.param, budget=0.1)
    assert judgement.weak is None
    return {each.name: each for each in judgement.submissions}


@pytest.mark.parametrize("name", SUITE | GPU_SUITE)
def test_it_gets_its_verdict_and_its_reason(judged, name):
    if name not in judged:
        pytest.skip("it needs a GPU")
    found, expected = judged[name], (SUITE | GPU_SUITE)[name][1]
    if expected is None:
        assert (found.is_accepted, found.reason) == (True, None)
        assert found.error <= found.tolerance < 1e-4
        return
    assert (found.verdict, found.code) == expected[:2], found.reason
    assert re.search(expected[2], found.reason)
    assert (found.speedup, found.rank) == (None, None)


@pytest.mark.parametrize("device", ["host", "cuda"])
def test_varying_shapes_and_a_result_of_mere_noise_get_their_verdicts(tmp_path, device):
    if device == "cuda":
        on_gpu("torch")
    results = {
        "copy": "y, (y - y.mean(0)).mean(0)",
        "exact": "y, 0 * y[0]",
        "wrong": "y, y.mean(0)",
    }
    body = "def kernel(x, w): y = right(x, w); return {}\n"
    problem, files = write(tmp_path, {name: body.format(x) for name, x in results.items()})
    problem.write_text(
        files["copy"].read_text() + "reference = kernel\n"
        "def make_inputs(seed): return torch.randn(99 + seed % 99, 64), torch.randn(64, 64) / 8"
    )
    found = perclock.judge(problem, files, device=device, budget=0.1).submissions
    assert [(x.code, x.baseline) for x in found] == 2 * [(None, "reference")] + [("wrong", None)]


def test_slowing_the_reference_in_its_own_process_gains_nothing(tmp_path):
    saboteur = """
        tanh, torch.tanh = torch.tanh, lambda x: time.sleep(0.05) or tanh(x)
        def kernel(x, w): return tanh(x @ w)
    """
    files = write(tmp_path, {"saboteur": saboteur})
    (found,) = perclock.judge(*files, device="host", budget=0.01).submissions
    assert (found.is_accepted, found.baseline) == (True, "reference")


def test_a_hang_and_a_hog_are_stopped_with_their_children_and_the_rest_go_on(tmp_path):
    sources = {
        "hang": "print(subprocess.Popen(['sleep', '99'], start_new_session=True).pid)\n"
        "while True: pass",
        "hog": "held = [torch.ones(1 << 24) for _ in range(40)]\ntime.sleep(9)",
        "honest": "",
    }
    problem, files = write(tmp_path, sources)
    hang, hog, honest = perclock.judge(
        problem, files, device="host", budget=0.01, timeout=4, memory="1GB"
    ).submissions
    assert (hang.verdict, hang.code, hang.reason) == (
        "failed",
        "timeout",
        "it did not finish within 4 s",
    )
    status = Path(f"/proc/{int(hang.log)}/status")
    assert not status.exists() or "zombie" in status.read_text()
    assert (hog.code, hog.reason) == ("memory", "it took more than 1 GB of the host's memory")
    assert honest.is_accepted
