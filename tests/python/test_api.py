"""The Python package, on the host."""

import _thread
import json
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import ROOT

import perclock

QUICK = {"device": "host", "calls": 10}


def nothing():
    pass


def codes(result):
    return [finding.code for finding in result.findings]


def normal(seed=0):
    return np.random.default_rng(seed).normal(size=(100, 100)).astype(np.float32)


def test_peaks_of_another_card_are_refused():
    path = ROOT / "tests/fixtures/ceilings/h200_peak.json"
    with pytest.raises(perclock.InputError, match="the peaks are those of NVIDIA H200"):
        perclock.measure("spin", device="host", calls=4, peak=path)


def test_importing_loads_no_framework_and_no_driver():
    program = (
        "import perclock, sys\n"
        "assert not {'torch', 'cupy', 'numpy'} & set(sys.modules)\n"
        "assert 'libcuda' not in open('/proc/self/maps').read()"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def examples_in(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    assert examples
    return examples


@pytest.mark.parametrize(
    "page", ["quick-start.md", "guides/sweep-and-tune.md", "reference/python.md"]
)
def test_the_manuals_examples_run(page):
    names = {}
    for example in examples_in(page):
        exec(example, names)
        result = names["result"]
        assert (result.complete, result.findings, result.failures) == (True, [], [])


@pytest.mark.parametrize(
    "page", ["guides/models.md", "reference/layers.md", "reference/checkpoints.md"]
)
def test_the_manuals_layers_are_made(page, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    if "models" in page:
        pytest.importorskip("transformers")
        if torch.cuda.is_available():
            pytest.skip("it needs the hub, and so runs where CI does")
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    monkeypatch.chdir(tmp_path)
    for example in examples_in(page):
        exec(example, {})


def test_a_result_agrees_with_its_file(tmp_path, validate):
    result = perclock.compare({"old": nothing, "new": "spin,steps=1000"}, flops=8, **QUICK)
    result.save(tmp_path / "r.json")
    saved = json.loads((tmp_path / "r.json").read_text())
    validate(saved)
    assert saved == result.to_dict() == pickle.loads(pickle.dumps(result)).to_dict()

    comparison = result.comparison("new", regime="interleaved")
    assert result.comparisons == [comparison]
    assert vars(comparison.speedup) == saved["comparisons"][0]["speedup"]
    assert result.verdict == saved["comparisons"][0]["verdict"]
    old = result.measurement("old")
    assert old.flops_per_s.value * old.time_s.value == pytest.approx(8)
    assert (old.energy_j, old.kernels, old.cache) == (None, None, "warm")
    assert old.unknown["energy_j"]
    assert str(result).startswith(saved["summary"][0])
    assert saved["summary"][0] in repr(result)


def test_asking_for_what_a_run_lacks_is_refused(tmp_path):
    result = perclock.compare({"old": nothing, "new": nothing}, **QUICK)
    with pytest.raises(perclock.InputError, match="new"):
        result.comparison("newer")
    with pytest.raises(perclock.InputError, match="sustained regime did not run"):
        result.measurement("old", regime="sustained")
    with pytest.raises((perclock.InputError, OSError), match="missing"):
        result.save(tmp_path / "missing" / "r.json")


def test_a_setup_precedes_every_call_and_calls_are_counted():
    log = []
    result = perclock.measure(
        lambda: log.append("call"), setup=lambda: log.append("setup"), **QUICK
    )
    assert log == ["setup", "call"] * (len(log) // 2)
    (measurement,) = result.to_dict()["measurements"]
    assert sum(w["calls"] for w in measurement["windows"] if w["phase"] == "measured") == 10


def test_a_list_of_callables_takes_turns():
    log = []
    perclock.measure([lambda i=i: log.append(i) for i in range(3)], **QUICK)
    assert sorted(log[-9:]) == [0, 0, 0, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("with_check", [True, False])
def test_a_callable_that_skips_its_work_after_the_first_call_is_invalid(with_check):
    a, out, done = normal(), np.empty((100, 100), np.float32), []

    def honest():
        np.negative(a, out)

    def cached():
        if not done:
            done.append(honest())

    check = (lambda: np.array_equal(out, -a)) if with_check else None
    result = perclock.compare([honest, cached], check=check, outputs=[out], **QUICK)
    assert result.verdict == "invalid"
    assert [(f.code, f.subject) for f in result.findings] == [("wrong_output", "cached")]


def test_a_check_can_take_the_returned_value_and_assert():
    def check(value):
        assert value == 4, "not four"

    assert codes(perclock.measure(lambda: 4, check=check, **QUICK)) == []
    assert "not four" in perclock.measure(lambda: 5, check=check, **QUICK).findings[0].message


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (normal(1), []),
        (normal(1).T, []),
        (normal(1) * 0.02, ["operands_differ"]),
        (np.zeros((100, 100), np.float32), ["operands_differ", "degenerate_operands"]),
    ],
)
def test_operands_are_read_from_the_real_buffers(other, expected):
    operands = {"old": [normal()], "new": [other]}
    result = perclock.compare({"old": nothing, "new": nothing}, operands=operands, **QUICK)
    assert codes(result) == expected


def test_operands_with_other_names_pair_by_place():
    operands = {"old": [normal()], "new": {"w": normal() * 0.02}}
    result = perclock.compare({"old": nothing, "new": nothing}, operands=operands, **QUICK)
    assert codes(result) == ["operands_differ"]


def test_lengths_and_masks_are_not_degenerate_but_zeroed_packed_weights_are():
    honest = [np.full(1000, 512, np.int32), normal() > 0]
    assert codes(perclock.measure(nothing, operands=honest, **QUICK)) == []
    zeroed = perclock.measure(nothing, operands=np.zeros(1000, np.int32), **QUICK)
    assert codes(zeroed) == ["degenerate_operands"]


def test_operands_that_decay_in_place_are_named_unless_a_setup_restores_them():
    x = normal()

    def decay():
        np.multiply(x, 1e-9, x)

    result = perclock.measure(decay, operands=[x], **QUICK)
    assert codes(result) == ["degenerate_operands"]
    assert "changed during the run" in result.notes[0]
    result = perclock.measure(decay, operands=[x], setup=lambda: np.copyto(x, normal()), **QUICK)
    assert (codes(result), result.notes) == ([], [])


def test_a_check_that_forgets_to_answer_does_not_excuse_an_unwritten_output():
    result = perclock.measure(nothing, outputs=[normal()], check=nothing, **QUICK)
    assert codes(result) == ["wrong_output"]


def test_a_check_with_nothing_to_poison_gets_a_note():
    assert "no outputs to poison" in perclock.measure(nothing, check=nothing, **QUICK).notes[0]
    assert perclock.measure(nothing, check=lambda _: True, **QUICK).notes == []


def test_too_few_calls_for_a_verdict_are_given_as_the_reason():
    result = perclock.compare([nothing, "spin"], device="host", calls=6)
    assert (result.verdict, "a verdict takes 8 calls" in str(result)) == ("unresolved", True)


def test_an_operand_is_never_poisoned():
    x = normal()
    with pytest.raises(perclock.InputError, match="an operand too"):
        perclock.measure(nothing, operands=[x], outputs=[x.T], **QUICK)
    assert np.array_equal(x, normal())


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i2", "i4", "i8"])
def test_the_statistics_of_a_strided_read_only_operand_are_numpys(dtype):
    view = np.abs(normal() * 3).astype(dtype)[::-3, 1::2]
    view.flags.writeable = False
    (seen,) = perclock.measure(nothing, operands={"w": view}, **QUICK).measurement().operands
    exact = view.astype(np.float64)
    assert (seen["name"], seen["elements"]) == ("w", view.size)
    assert seen["zero_share"] == pytest.approx((exact == 0).mean())
    assert seen["mean"] == pytest.approx(exact.mean())
    assert seen["spread"] == pytest.approx(exact.std(), rel=1e-3)


@pytest.mark.parametrize("error", [ValueError("mine"), KeyboardInterrupt(), SystemExit(4)])
def test_whatever_a_callable_raises_reaches_the_user_with_what_was_measured(error):
    calls = []

    def fails_late():
        calls.append(None)
        if len(calls) == 80:
            raise error

    with pytest.raises(type(error)) as caught:
        perclock.measure(fails_late, device="host", calls=100)
    assert caught.value is error
    assert caught.traceback[-1].name == "fails_late"
    assert not error.perclock_result.complete
    assert error.perclock_result.measurement().blocks > 0
    assert perclock.measure(nothing, **QUICK).complete


def test_ctrl_c_stops_a_run_that_never_enters_python():
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            perclock.measure("spin", device="host", budget=100)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert not caught.value.perclock_result.complete


def test_runs_may_nest_and_start_from_several_threads():
    def nested():
        return perclock.measure(nothing, **QUICK)

    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(perclock.measure, each, **QUICK) for each in (nested, "spin") * 2]
    assert all(run.result().complete for run in runs)


def test_a_run_from_a_frameworks_own_thread_is_refused_and_does_not_hang():
    errors = queue.Queue()

    def inner():
        with pytest.raises(perclock.InputError) as caught:
            perclock.measure(nothing, **QUICK)
        errors.put(caught.value)

    def backward():
        _thread.start_new_thread(inner, ())
        raise errors.get(timeout=60)

    with pytest.raises(perclock.InputError, match="call it once"):
        perclock.measure(backward, **QUICK)


def test_a_run_keeps_no_reference_to_its_callable_or_arrays():
    array = normal()
    before = sys.getrefcount(array), sys.getrefcount(nothing)
    perclock.measure(nothing, operands=[array], **QUICK)
    assert (sys.getrefcount(array), sys.getrefcount(nothing)) == before


def test_a_name_stays_text():
    result = perclock.measure(nothing, name="a\x1b[2J{}\udcff", **QUICK)
    assert "\x1b" not in str(result) + repr(result)


def test_a_rebuilt_plugin_is_loaded_anew(tmp_path, plugins):
    units = []
    for build in plugins:
        (tmp_path / "k.so").write_bytes(build.read_bytes())
        result = perclock.measure(f"so,path={tmp_path}/k.so,rounds=1", **QUICK)
        units.append(result.to_dict()["measurements"][0]["units"])
    assert units == [100, 102]


@pytest.mark.parametrize(
    ("work", "options", "error", "says"),
    [
        (None, {}, TypeError, "expected a callable"),
        (lambda x: x, {}, TypeError, "needs arguments"),
        ({"a": nothing}, {}, TypeError, "compare takes"),
        ([], {}, perclock.InputError, "empty"),
        ("gem", {}, perclock.InputError, "did you mean gemm"),
        ("spin", {"flops": 3}, perclock.InputError, "describes itself"),
        (nothing, {"flops": float("nan")}, perclock.InputError, "flops=nan"),
        (nothing, {"flops": "3"}, TypeError, "flops: expected a number"),
        (nothing, {"dtype": "bf61"}, perclock.InputError, "did you mean bf16"),
        (nothing, {"budget": "1 fortnight"}, perclock.InputError, "budget="),
        (nothing, {"calls": 0}, perclock.InputError, "calls=0"),
        (nothing, {"seed": -1}, perclock.InputError, "negative"),
        (nothing, {"regime": "sustained"}, perclock.InputError, "needs a GPU"),
        (nothing, {"operands": [[1, 2]]}, perclock.InputError, "DLPack"),
        (nothing, {"outputs": np.broadcast_to(1.0, 3)}, perclock.InputError, "read-only"),
        (nothing, {"check": lambda: 0.3}, TypeError, "True, False or None"),
    ],
)
def test_bad_requests_are_refused_by_name(work, options, error, says):
    with pytest.raises(error, match=says):
        perclock.measure(work, device="host", **options)


def test_an_option_that_reaches_no_case_is_refused():
    with pytest.raises(perclock.InputError, match="check: it is for callables"):
        perclock.compare(["spin", "spin"], check=nothing, **QUICK)
    with pytest.raises(perclock.InputError, match='no case is named "nwe"'):
        perclock.compare({"old": nothing, "new": nothing}, flops={"nwe": 1}, **QUICK)


@pytest.mark.parametrize("function", ["measure", "do_bench"])
def test_without_a_gpu_nothing_falls_back_to_the_host(function):
    done = subprocess.run(
        [sys.executable, "-c", f"import perclock; perclock.{function}(print)"],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert "perclock.DeviceError: no usable GPU" in done.stderr
