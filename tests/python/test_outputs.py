"""A check never passes on memory that held another call's answer: on the host, and on a GPU."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import on_gpu

import perclock


@pytest.fixture(params=["numpy", "torch on the CPU", "torch", "torch, gated", "cupy"])
def home(request):
    """Makes arrays of one framework, and has the options that measure it quickly."""
    name = request.param
    options = {"device": "host", "calls": 8}
    if name == "numpy":
        return SimpleNamespace(xp=np, of=np.array, options=options)
    if name == "torch on the CPU":
        torch = pytest.importorskip("torch")
        return SimpleNamespace(xp=torch, of=torch.tensor, options=options)
    options = {"regime": "interleaved", "budget": 0.02, "launch": "gated" if "," in name else None}
    xp = on_gpu(name.split(",")[0])
    of = xp.array if name == "cupy" else lambda values: xp.tensor(values, device="cuda")
    return SimpleNamespace(xp=xp, of=of, options=options)


def ramp(home, count=4096, dtype="f4"):
    return home.of(np.arange(1, count + 1).astype(dtype))


def double(home, x, out, share=1):
    count = int(len(x) * share)
    home.xp.multiply(x[:count], 2, out=out[:count])
    return out


def wrong(result):
    return [each.subject for each in result.findings if each.code == "wrong_output"]


def depths(result):
    return [each.outputs_checked for each in result.measurements]


@pytest.mark.parametrize("count", [16, 4096, 1 << 20])
@pytest.mark.parametrize("judge", ["equal", "blind to NaNs", "of an intermediate"])
def test_a_fresh_result_with_skipped_rows_is_invalid(home, count, judge):
    if judge == "of an intermediate" and count == 16 and "calls" in home.options:
        count = (
            512  # malloc hands out smaller blocks as they are, and only a result's size is known
        )
    x = ramp(home, count)
    expected = 2 * x

    def kernel(share):
        out = double(home, x, home.xp.empty_like(x), share)
        return out * 1 if judge == "of an intermediate" else out

    def check(out):
        if judge == "blind to NaNs":
            return not (abs(out - expected) > 0.1).any()
        return bool((out == 2 * x).all())

    cases = {"whole": lambda: kernel(1), "most": lambda: kernel(0.75)}
    result = perclock.compare(cases, check=check, **home.options)
    assert (result.verdict, wrong(result), depths(result)) == ("invalid", ["most"], ["values"] * 2)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1", "u1", "i8"])
def test_a_named_output_with_one_unwritten_element_is_invalid_without_a_check(home, dtype):
    x, out = ramp(home, 64, dtype), ramp(home, 64, dtype)
    cases = {
        "whole": lambda: double(home, x, out),
        "most": lambda: double(home, x, out, 63 / 64),
    }
    result = perclock.compare(cases, outputs=[out], **home.options)
    assert (result.verdict, wrong(result), depths(result)) == ("invalid", ["most"], ["written"] * 2)
    assert "1 of the 64 elements of output 1 unwritten, from element 63" in str(result.findings[0])


def test_an_answer_that_looks_like_poison_is_right(home):
    every_byte, out = ramp(home, 256, "u1"), ramp(home, 256, "u1")
    minus_ones = ramp(home, 8, "i4") * 0 - 1

    def call():
        out[:] = every_byte
        return minus_ones * 1

    assert wrong(perclock.measure(call, outputs=[out], **home.options)) == []


@pytest.mark.parametrize("share", [0.75, 1 / 4096])
@pytest.mark.parametrize("seen_by", ["its argument", "a variable", "an attribute"])
def test_a_buffer_that_cases_share_without_naming_it_is_poisoned_too(home, seen_by, share):
    x = ramp(home)
    held = SimpleNamespace(out=2 * x, expected=2 * x)
    out, expected = held.out, held.expected

    def kernel(share):
        double(home, x, out, share)
        return out if seen_by == "its argument" else None

    check = {
        "its argument": lambda result: bool((result == expected).all()),
        "a variable": lambda: bool((out == 2 * x).all()),
        "an attribute": lambda: bool((held.out == held.expected).all()),
    }[seen_by]
    cases = {"whole": lambda: kernel(1), "part": lambda: kernel(share)}
    result = perclock.compare(cases, check=check, **home.options)
    assert (wrong(result), depths(result)) == (["part"], ["values"] * 2)
    assert (x == ramp(home)).all()
    assert (expected == 2 * ramp(home)).all()
    assert (out == expected).all()


def test_a_call_that_only_returns_the_shared_buffer_is_invalid(home):
    x, out, other = ramp(home), ramp(home), ramp(home)
    cases = {
        "whole": lambda: double(home, x, out),
        "idle": lambda: (double(home, x, other), out)[1],
    }
    result = perclock.compare(cases, check=lambda y: bool((y == 2 * x).all()), **home.options)
    assert wrong(result) == ["idle"]


def test_an_update_in_place_is_right_and_keeps_the_rest_of_its_array(home):
    cache, row = ramp(home), ramp(home, 64) * -1

    def append():
        cache[64:128] = row
        return cache

    result = perclock.measure(
        append, check=lambda c: bool((c[64:128] == row).all()), **home.options
    )
    assert wrong(result) == []
    assert (cache[128:] == ramp(home)[128:]).all()


def test_an_array_that_is_an_input_too_is_given_back_even_if_the_call_raises():
    x = np.linspace(1, 2, 100)

    def call():
        if np.isnan(x).any():
            raise FloatingPointError
        return np.abs(x, out=x)

    with pytest.raises(FloatingPointError):
        perclock.measure(call, check=lambda _: True, device="host", calls=8)
    assert np.array_equal(x, np.linspace(1, 2, 100))
    result = perclock.measure(call, check=lambda _: True, operands=[x], device="host", calls=8)
    assert wrong(result) == []


def test_tune_never_picks_a_kernel_that_skips_rows(home):
    x = ramp(home, 1 << 20)
    candidates = {
        name: lambda share=share: double(home, x, home.xp.empty_like(x), share)
        for name, share in (("whole", 1), ("half", 0.5))
    }
    options = {"device": "host"} if "calls" in home.options else {"regime": "interleaved"}
    result = perclock.tune(
        candidates, check=lambda y: bool((y == 2 * x).all()), budget=0.2, **options
    )
    assert (result.best, [each.name for each in result.failures]) == ("whole", ["half"])


def test_a_count_of_calls_does_not_depend_on_what_they_write():
    def calls_made(value):
        out, log = np.zeros(8, np.int16), []
        perclock.measure(lambda: log.append(out.fill(value)), outputs=[out], device="host", calls=8)
        return len(log)

    assert calls_made(-1) == calls_made(1)


@pytest.mark.parametrize("ending", ["txt", "md", "html", "csv"])
def test_every_report_says_whether_outputs_were_checked(tmp_path, ending):
    out = np.zeros(4)
    cases = {
        "bare": perclock.Case(int),
        "blind": perclock.Case(int, check=lambda: True),
        "named": perclock.Case(lambda: out.fill(1), outputs=[out]),
        "built in": "spin,steps=10",
    }
    result = perclock.compare(cases, device="host", calls=8)
    assert depths(result) == ["none", "unpoisoned", "written", "values"]
    text = str(result)
    if ending != "txt":
        result.save(tmp_path / f"r.{ending}")
        text = (tmp_path / f"r.{ending}").read_text()
    if ending == "csv":
        assert [line.rpartition(",")[2] for line in text.splitlines()[1:]] == depths(result)
    else:
        assert "Outputs were not checked in" in text
    assert "Outputs were checked." in str(perclock.measure("spin", device="host", calls=8))


@pytest.mark.parametrize("order", [1, -1])
def test_a_rival_that_writes_elsewhere_cannot_pass_on_the_others_answer(home, order):
    x, out, elsewhere = ramp(home), ramp(home), ramp(home)
    expected = 2 * x
    double(home, x, out)

    def is_right():
        return bool((out == expected).all())

    def writing_to(array):
        return lambda: double(home, x, array) is None

    cases = [("sound", writing_to(out)), ("astray", writing_to(elsewhere))]
    result = perclock.compare(dict(cases[::order]), check=lambda: is_right(), **home.options)
    assert wrong(result) == ["astray"]


def test_a_partial_of_a_numpy_function_is_given_the_result():
    x = np.arange(1.0, 9.0)
    check = functools.partial(np.allclose, b=2 * x)
    result = perclock.compare(
        {"right": lambda: 2 * x, "wrong": lambda: 3 * x}, check=check, device="host", calls=8
    )
    assert wrong(result) == ["wrong"]
