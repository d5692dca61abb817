import csv
import json

import pytest
from conftest import ROOT

FIXTURES = ROOT / "tests/fixtures"


def recorded(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


def slowed(result, factor):
    """Every window takes longer, in as many more cycles."""
    for measurement in result["measurements"]:
        for window in measurement["windows"]:
            window["elapsed_s"] *= factor
            window["cycles"] *= factor
    return result


def with_extra_keys(value):
    if isinstance(value, list):
        return [with_extra_keys(each) for each in value]
    if isinstance(value, dict):
        return {**{k: with_extra_keys(v) for k, v in value.items()}, "x-ci": {"labels": ["[{"]}}
    return value


@pytest.fixture
def diff(perclock):
    def run(old, new, *flags):
        for name, result in ("old.json", old), ("new.json", new):
            (perclock.folder / name).write_text(json.dumps(result))
        return perclock.run("diff", "old.json", "new.json", *flags)

    return run


@pytest.mark.parametrize(
    "name",
    [
        *(f"h100_{each}" for each in ("read", "operands", "self", "long_calls")),
        *(f"h200_{each}" for each in ("grouped", "order", "cycle_spike", "warm")),
    ],
)
def test_a_run_passes_against_itself(diff, name):
    done = diff(recorded(name), recorded(name))
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "The regression check passes.")


def unsteady(result, regime):
    """That regime's blocks take turns at being slower and faster."""
    for measurement in result["measurements"]:
        for window in measurement["windows"] if measurement["regime"] == regime else []:
            factor = 1.3 if window["block"] % 2 else 1 / 1.3
            window["elapsed_s"] *= factor
            window["cycles"] *= factor
    return result


def test_a_regression_that_sustained_noise_hides_fails_by_its_interleaved_figures(diff):
    old = unsteady(recorded("h100_operands"), "sustained")
    done = diff(old, slowed(unsteady(recorded("h100_operands"), "sustained"), 1.3), "--json", "-")
    assert done.returncode == 1
    for case in json.loads(done.stdout)["cases"]:
        assert (case["change"], case["regime"]) == ("slower", "interleaved")
        assert case["speedup"]["value"] == pytest.approx(1 / 1.3, rel=1e-3)
    assert diff(old, old).returncode == 0


@pytest.mark.parametrize("factor", [1, 1.3])
def test_runs_too_noisy_to_show_a_regression_never_pass(diff, perclock, factor):
    old, new = (unsteady(recorded("h200_sustained"), "sustained") for _ in range(2))
    done = diff(old, slowed(new, factor), "--json", "d.json")
    assert done.returncode == 1
    assert done.stdout.startswith('The regression check fails on "kernel" (inconclusive).')
    assert "Measure for longer" in done.stdout
    assert json.loads((perclock.folder / "d.json").read_text())["passes"] is False
    assert perclock.run("report", "d.json").stdout == done.stdout
    assert diff(old, new, "--allow", "inconclusive").returncode == 1


def test_a_pass_says_the_worst_slowdown_and_a_missing_case_how_to_allow_it(diff):
    old = recorded("h200_sustained")
    text = diff(old, old, "--spread", "20%").stdout
    assert 'At the worst end of its interval, "kernel" would be 20.0% slower.' in text
    fewer = recorded("h100_self")
    for each in fewer["measurements"]:
        if each["name"] == fewer["comparisons"][0]["candidate"]:
            each["name"] = "renamed"
    assert "pass --allow missing." in diff(recorded("h100_self"), fewer).stdout


def test_heat_in_both_runs_and_a_new_finding_are_remarked_on(diff):
    hot = recorded("h200_sustained")
    for sample in hot["telemetry"]["samples"]:
        sample["event_reasons"] = 0x20
    assert "slowed the card in both runs" in " ".join(diff(hot, hot).stdout.split())
    impossible = slowed(recorded("h200_sustained"), 0.5)
    assert "the finding above_peak" in " ".join(diff(hot, impossible).stdout.split())
    assert "above_peak" not in diff(impossible, impossible).stdout


def test_a_regression_fails_by_name_in_every_format(diff, perclock):
    outputs = "--json", "d.json", "--markdown", "d.md", "--csv", "d.csv", "--html", "d.html"
    old, new = recorded("h100_read"), slowed(recorded("h100_read"), 1.1)
    name = "a|b <script>*c*"
    old["measurements"][0]["name"] = new["measurements"][0]["name"] = name
    done = diff(old, new, *outputs)
    assert done.returncode == 1
    assert done.stdout.startswith(f'The regression check fails on "{name}" (slower).')

    found = json.loads((perclock.folder / "d.json").read_text())
    (case,) = found["cases"]
    assert (found["schema"], found["passes"]) == ("perclock-diff/1", False)
    assert (case["change"], case["cause"], case["judged_by"]) == ("slower", "code", "time")
    assert case["speedup"]["value"] == pytest.approx(1 / 1.1, rel=1e-3)
    (row,) = csv.DictReader((perclock.folder / "d.csv").read_text().splitlines())
    assert (row["name"], float(row["speedup"])) == (name, case["speedup"]["value"])
    assert name not in (perclock.folder / "d.md").read_text()
    assert "a|b &#60;script&#62;*c*" in (perclock.folder / "d.html").read_text()
    assert perclock.run("report", "d.json").stdout == done.stdout
    assert diff(old, new, "--margin", "15%").returncode == 0


def test_unlike_gpus_fail_by_name_unless_allowed(diff):
    old, new = recorded("h100_self"), recorded("h100_self")
    new["environment"]["device"]["name"] = "NVIDIA H200"
    done = diff(old, new)
    assert done.returncode == 1
    assert "It ran on NVIDIA H100 80GB HBM3, and now on NVIDIA H200." in done.stdout
    assert diff(old, new, "--allow", "missing", "--allow", "incomplete,unlike").returncode == 0


def test_two_runs_on_the_host(perclock):
    for name, steps in ("old", 1000), ("new", 100_000):
        work = f"spin,steps={steps}"
        perclock.run("measure", work, "--device", "host", "--budget", "0.1s", "--json", name)
    done = perclock.run("diff", "old", "new", "--json", "-")
    (case,) = json.loads(done.stdout)["cases"]
    assert (case["name"], case["judged_by"], case["cycle_speedup"]) == ("spin", "time", None)
    assert done.returncode == case["fails"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["h100_self.json"], "two result files"),
        (["h100_self.json", "nowhere.json"], "nowhere.json: No such file"),
        (["ceilings", "h100_self.json"], "it is a folder"),
        (["ceilings/h200_peak.json", "h100_self.json"], "it times no cases"),
        (["h100_self.json", "h100_self.json", "--allow", "mising"], "did you mean missing"),
        (["h100_self.json", "h100_self.json", "--spread", "200%"], "from 0% to 100%"),
        (["h100_self.json", "h100_read.json", "--json", "h100_self.json"], "this command reads"),
    ],
)
def test_a_mistake_is_bad_input_and_no_regression(perclock, words, message):
    for name in "h100_self.json", "h100_read.json", "ceilings/h200_peak.json":
        (perclock.folder / name).parent.mkdir(exist_ok=True)
        (perclock.folder / name).write_bytes((FIXTURES / name).read_bytes())
    done = perclock.run("diff", *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize("name", ["h100_read", "h200_order", "ceilings/h200_peak"])
@pytest.mark.parametrize(
    "rewrite",
    [
        lambda r: json.dumps(r, sort_keys=True, separators=(",", ":")).encode(),
        lambda r: (
            json.dumps(r, indent="\t", separators=(",", " : ")).replace("\n", "\r\n").encode()
        ),
        lambda r: json.dumps(r, ensure_ascii=False).encode("utf-8-sig"),
        lambda r: json.dumps(r, ensure_ascii=False).encode("utf-16"),
        lambda r: ("\ufeff" + json.dumps(r, ensure_ascii=False)).encode("utf-16-be"),
        lambda r: json.dumps(r, ensure_ascii=False).encode("utf-32"),
        lambda r: json.dumps(with_extra_keys(r)).encode(),
    ],
    ids=["sorted", "indented", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "extra keys"],
)
def test_a_result_that_another_tool_rewrote_says_the_same(perclock, name, rewrite):
    (perclock.folder / "r.json").write_bytes(rewrite(recorded(name)))
    done = perclock.run("report", "r.json")
    assert (done.stderr, done.stdout) == (
        "",
        perclock.run("report", FIXTURES / f"{name}.json").stdout,
    )
