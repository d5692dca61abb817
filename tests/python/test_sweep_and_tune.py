import csv
import json
import pickle

import numpy as np
import pytest

import perclock

QUICK = {"device": "host", "calls": 8}


def nothing():
    pass


def test_sweep_hands_the_function_the_values_themselves(validate):
    seen = set()

    def make(m, kind):
        seen.add((m, kind))
        return perclock.Case(nothing, flops=m)

    result = perclock.sweep(make, over={"m": (1, 16, 256), "kind": [int, (2, 3)]}, **QUICK)
    validate(result.to_dict())
    assert seen == {(m, kind) for m in (1, 16, 256) for kind in (int, (2, 3))}
    m = result.measurement("m=16,kind=(2, 3)")
    assert m.factors == {"m": "16", "kind": "(2, 3)"}
    assert m.flops_per_s.value * m.time_s.value == pytest.approx(16)
    assert result.comparison(m.name).baseline == "m=16,kind=int"
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_sweep_hands_a_script_the_values_themselves(tmp_path):
    script, log = tmp_path / "bench.py", tmp_path / "log"
    script.write_text(
        f"def make(x):\n  print(repr(x), file=open({str(log)!r}, 'a'), flush=True)\n  return int"
    )
    values = [1, 1.0, "1", 0.1 + 0.2, True, "true", None, "None", float("inf"), "inf", " a", "b"]
    result = perclock.sweep(f"py,file={script}", over={"x": values}, **QUICK)
    assert set(log.read_text().splitlines()) == {repr(each) for each in values}
    assert result.measurement("x=b").factors == {"x": "b"}


def test_sweep_takes_a_workload_string_and_windows():
    result = perclock.sweep("spin", over={"window": [0.001, "2ms"]}, device="host", budget=0.001)
    assert [(m.name, m.regime) for m in result.measurements] == [
        ("window=0.001", "from_idle"),
        ("window=2ms", "from_idle"),
    ]


def test_a_sweep_names_unequal_operands_unless_it_made_them_so():
    def make(share):
        values = np.random.default_rng(0).normal(size=10_000)
        return perclock.Case(nothing, operands=[np.where(abs(values) < share, 0, values)])

    (finding,) = perclock.sweep(make, over={"share": [0, 1]}, **QUICK).findings
    assert finding.code == "operands_differ"
    over = {"operands": ["normal", "zeros:0.5"]}
    assert perclock.sweep("read,bytes=64kB", over=over, **QUICK).findings == []


def test_a_case_that_raises_at_any_stage_is_recorded():
    def make(fatal_call):
        calls = iter(range(fatal_call - 1, -1, -1))
        assert fatal_call > 0, "not made"
        return lambda: 1 / next(calls)

    result = perclock.sweep(make, over={"fatal_call": [1000, 0, 1, 9, 1001]}, **QUICK)
    assert [m.factors["fatal_call"] for m in result.measurements] == ["1000", "1001"]
    assert [(f.name, f.message.split(":")[0]) for f in result.failures] == [
        ("fatal_call=0", "AssertionError"),
        ("fatal_call=1", "ZeroDivisionError"),
        ("fatal_call=9", "ZeroDivisionError"),
    ]
    with pytest.raises(perclock.InputError, match="failed: AssertionError: not made"):
        result.measurement("fatal_call=0")


def test_ctrl_c_ends_a_sweep_and_keeps_its_finished_cases():
    def make(n):
        if n == 7:
            raise KeyboardInterrupt
        return nothing

    with pytest.raises(KeyboardInterrupt) as caught:
        perclock.sweep(make, over={"n": range(9)}, **QUICK)
    kept = caught.value.perclock_result
    assert (kept.complete, len(kept.measurements)) == (False, 5)


def test_tune_drops_candidates_that_raise_or_are_wrong(validate):
    out = np.zeros(4)
    result = perclock.tune(
        {"raises": lambda: 1 / 0, "idle": nothing, "right": lambda: out.fill(7)},
        outputs=[out],
        check=lambda: bool((out == 7).all()),
        **QUICK,
    )
    validate(result.to_dict())
    assert result.best == "right"
    assert [failure.name for failure in result.failures] == ["raises", "idle"]
    assert result.measurement().experiment == "confirm"


def test_tune_takes_more_candidates_than_one_run_holds():
    result = perclock.tune(lambda n: nothing, over={"n": range(100)}, **QUICK)
    assert len([m for m in result.measurements if m.experiment == "screen"]) == 100
    assert result.measurement(result.best).experiment == "confirm"


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: perclock.sweep(nothing, over={}, **QUICK), "nothing to vary"),
        (lambda: perclock.sweep(nothing, over={"m": []}, **QUICK), "m has no values"),
        (lambda: perclock.sweep(nothing, over={"m": 3}, **QUICK), "a list of values"),
        (lambda: perclock.sweep(nothing, over={"m": [1, "1"]}, **QUICK), "both written 1"),
        (lambda: perclock.sweep(nothing, over={"m": range(10**12)}, **QUICK), "at most 10,000"),
        (lambda: perclock.tune({}, **QUICK), "no candidates"),
        (lambda: perclock.tune({"a": nothing}, "energy", **QUICK), "on a GPU"),
    ],
)
def test_bad_requests_are_refused_by_name(call, says):
    with pytest.raises((perclock.InputError, TypeError), match=says):
        call()


def test_save_picks_the_format_by_the_ending(tmp_path):
    result = perclock.compare({"old": nothing, "new": nothing}, **QUICK)
    for ending in "json", "html", "csv", "md":
        result.save(tmp_path / f"r.{ending}")
    assert json.loads((tmp_path / "r.json").read_text()) == result.to_dict()
    assert (tmp_path / "r.html").read_text().startswith("<!doctype html>")
    assert (tmp_path / "r.md").read_text().startswith("## Comparison on ")
    with (tmp_path / "r.csv").open() as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["old", "new"]


def test_the_report_draws_inline_in_a_notebook(tmp_path, open_page):
    name = '"></iframe><b>bold'
    cell = perclock.compare({"old": nothing, name: nothing}, **QUICK)._repr_html_()
    (tmp_path / "notebook.html").write_text(f"<!doctype html><meta charset=utf-8>{cell}")
    frame = open_page(tmp_path / "notebook.html", frame=1)
    assert name in frame.locator("td").all_text_contents()
    assert frame.page.locator("b").count() == 0
