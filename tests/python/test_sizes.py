"""over=, sweeps that compare like with like, and results that are saved and opened again."""

import csv
import time

import numpy as np
import pytest

import perclock


def spin(microseconds):
    end = time.perf_counter() + 1e-6 * microseconds
    while time.perf_counter() < end:
        pass


def taking(microseconds_for):
    def call(x):
        spin(microseconds_for(len(x)))
        return x + 1

    return call


# "mine" loses at m=16, and wins at m=1024.
CASES = {
    "eager": taking(lambda m: m),
    "mine": taking(lambda m: 150),
    "slow": taking(lambda m: 4 * m),
}
HOST = {"device": "host", "calls": 40, "margin": 0.05}


@pytest.fixture(scope="module")
def result():
    x = np.random.default_rng(0).normal(size=1024)
    return perclock.compare(
        CASES, inputs=lambda m: (x[:m],), over={"m": [16, 1024]}, flops=lambda m: m, **HOST
    )


def test_each_size_has_its_verdict_and_any_pair_can_be_asked_for(result):
    assert result.comparison("mine", m=16).speedup.value < 1
    assert result.comparison("mine", against="eager", m=1024).speedup.value > 1
    there, back = (
        result.comparison(a, against=b, m=1024) for a, b in (("mine", "slow"), ("slow", "mine"))
    )
    assert (there.baseline, there.factors["m"]) == ("slow", "1024")
    assert there.speedup.value * back.speedup.value == pytest.approx(1)
    measured = result.measurement("slow", m=16)
    assert measured.flops_per_s.value * measured.time_s.value == pytest.approx(16)


def test_the_report_is_an_answer_and_one_table(result):
    text = str(result)
    assert text.startswith('Against "eager", "mine" is ')
    assert text.count("verdict") == 1
    assert [line.split()[:2] for line in text.splitlines() if line.startswith("  m=")] == [
        [f"m={m}", name] for m in (16, 1024) for name in CASES
    ]
    assert "Measured on" in result.details()


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"candidate": "mine"}, "give the size too: m=16 or m=1024"),
        ({"candidate": "mine", "m": 17}, 'unknown value of m "17"'),
        ({"candidate": "mine", "n": 16}, "does not vary n"),
        ({"candidate": "mien", "m": 16}, "did you mean mine"),
        ({"candidate": "mine", "against": "mine", "m": 16}, "on both sides"),
    ],
)
def test_a_lookup_says_what_it_lacks(result, query, cause):
    with pytest.raises(perclock.InputError, match=cause):
        result.comparison(**query)


def test_a_saved_result_opens_as_it_was(result, tmp_path):
    result.save(tmp_path / "result.json")
    again = perclock.load(tmp_path / "result.json")
    assert (str(again), again.measurements) == (str(result), result.measurements)
    assert again.comparison("mine", against="slow", m=16) == result.comparison(
        "mine", against="slow", m=16
    )
    (tmp_path / "other.json").write_text('{"schema": "perclock-peak/1"}')
    for name, cause in ("other.json", "perclock/1"), ("missing.json", "missing.json"):
        with pytest.raises(perclock.InputError, match=cause):
            perclock.load(tmp_path / name)


def test_the_page_draws_a_line_for_each_case(result, browser, tmp_path):
    result.save(tmp_path / "report.html")
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    page.wait_for_selector("body.drawn")
    lines = (
        "document.querySelector('.js-plotly-plot').data.filter(t => t.name).map(t => [t.name, t.x])"
    )
    assert page.evaluate(lines) == [[name, [16, 1024]] for name in CASES]
    page.select_option("select[aria-label=Figure]", "Time")
    assert "time a call" in page.inner_text(".js-plotly-plot")


def test_a_case_that_is_wrong_at_one_size_is_invalid_there_alone():
    def by_blocks(x):
        out = np.zeros_like(x)
        out[: len(x) // 64 * 64] = x[: len(x) // 64 * 64]
        return out

    result = perclock.compare(
        [np.copy, by_blocks], inputs=lambda n: np.ones(n), over={"n": [128, 130]}, **HOST
    )
    assert [each.verdict == "invalid" for each in result.comparisons] == [False, True]
    assert result.findings[0].message.startswith('At n=130: "by_blocks" failed')


def test_the_sizes_that_were_measured_survive_an_exception():
    with pytest.raises(ZeroDivisionError) as caught:
        perclock.measure(abs, inputs=lambda n: (1 / n,), over={"n": [1, 0]}, **HOST)
    so_far = caught.value.perclock_result
    assert not so_far.complete
    assert so_far.measurement(n=1).time_s.value > 0


@pytest.mark.parametrize("gives_flops", [False, True])
def test_a_sweep_sets_a_kernel_against_its_rival_at_the_same_size(gives_flops, tmp_path):
    def make(kernel, m):
        microseconds = m * {"old": 3, "new": 1}[kernel]
        return perclock.Case(lambda: spin(microseconds), flops=m if gives_flops else None)

    sizes = [20, 80, 320, 640]
    result = perclock.sweep(make, over={"kernel": ["old", "new"], "m": sizes}, **HOST)
    assert [(each.baseline, each.candidate) for each in result.comparisons] == [
        (f"kernel=old,m={m}", f"kernel=new,m={m}") for m in sizes
    ]
    assert all(each.speedup.value > 1 for each in result.comparisons)
    assert "slower" not in str(result)
    assert result.comparison("new", against="old", m=320) == result.comparisons[2]
    assert result.comparison("kernel=old,m=640").baseline == "kernel=old,m=20"
    result.save(tmp_path / "table.csv")
    with (tmp_path / "table.csv").open() as file:
        assert "slower" not in {row["verdict"] for row in csv.DictReader(file)}
