import csv
import io
import itertools
import json
import shutil

import pytest
from conftest import ROOT

QUICK = ("--device", "host", "--calls", "8")
FIXTURES = ROOT / "tests/fixtures"
HOSTILE = [
    "</script><script>window.ran = 1</script>",
    "<img src=x onerror='window.ran = 1'>",
    "<a href='https://example.com'>link</a> %{x}",
    "=cmd()|' /C calc'!A0",
    "@SUM(1+1)",
    "say \"this\" & 'that'; ok",
    "[a](https://example.com) **b** `c` | <!--",
    "bell\a escape\x1b[2J line\r\nbreak",
]


def as_shown(name):
    return "".join(c if c.isprintable() else f"\\x{ord(c):02x}" for c in name)


def report(perclock, ending, *files):
    path = perclock.folder / f"report.{ending}"
    done = perclock.run("report", *map(str, files), "-o", path.name)
    assert (done.returncode, done.stderr) == (0, "")
    return path


def rows_of(path):
    return list(csv.DictReader(io.StringIO(path.read_text(), newline="")))


@pytest.fixture
def hostile(perclock):
    """A study's file in which every case, the study and a failure have a hostile name."""
    workloads = [f"spin,steps=1000,name={name}" for name in HOSTILE]
    workloads.append(f"gemm,dtype=bf16,name=-{HOSTILE[0]}")
    study = f"name = {json.dumps(HOSTILE[1])}\nworkload = {json.dumps(workloads)}"
    (perclock.folder / "s.toml").write_text(study)
    assert perclock.run("run", "s.toml", *QUICK, "--json", "r.json").returncode == 0
    return "r.json"


@pytest.mark.parametrize(
    ("path", "width"),
    list(zip(sorted(FIXTURES.glob("*.json")), itertools.cycle([1200, 380]))),
    ids=lambda value: getattr(value, "stem", value),
)
def test_a_recorded_runs_report_draws_offline_without_errors(perclock, open_page, path, width):
    page = open_page(report(perclock, "html", path), width)
    headings = page.locator("h2").all_inner_texts()
    for wanted in "Throughput against clock", "Timeline", "Method", "What this does not show":
        assert any(heading.startswith(wanted) for heading in headings)
    assert page.locator("h1 + .answer").count() == 1
    for chart in page.locator(".chart").all():
        assert chart.locator(".point").count() > 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_charts_hold_the_recorded_figures(perclock, open_page):
    path = FIXTURES / "h100_operands.json"
    recorded = json.loads(path.read_text())
    page = open_page(report(perclock, "html", path))
    assert page.locator("h2").first.inner_text() == "Findings"
    throughput, _, timeline = page.evaluate(
        "[...document.querySelectorAll('.js-plotly-plot')].map((plot) => plot.data)"
    )
    for m in recorded["measurements"]:
        (trace,) = (each for each in throughput if each.get("name") == m["name"])
        point = pytest.approx(
            (m["clock_hz"]["value"] / 1e6, m["flops_per_s"]["value"] / 1e12), rel=1e-5
        )
        assert point in list(zip(trace["x"], trace["y"], strict=True))
    traces = {each.get("name"): each for each in timeline}
    samples = recorded["telemetry"]["samples"]
    assert traces["power"]["y"] == pytest.approx([each["power_w"] for each in samples])
    assert traces["NVML's clock"]["y"] == [each["sm_clock_hz"] / 1e6 for each in samples]
    assert len(traces["power cap"]["x"]) == sum(bool(s["event_reasons"] & 4) for s in samples)


@pytest.mark.parametrize(
    "command",
    [
        "audit gemm,shape=16 --calls 8",
        "measure spin --calls 1",
        "sweep spin --over window=1ms,2ms --budget 1ms",
        "tune spin --over steps=1000,1001,3000 --calls 8",
        "sweep gemm,shape=8 --over layout=nt,nn,tn,tt --over dtype=f32,f64,f16 --calls 8",
    ],
    ids=lambda command: command[:24],
)
def test_every_kind_of_result_has_every_kind_of_report(perclock, open_page, command):
    files = ("--json", "r.json", "--html", "r.html", "--csv", "r.csv")
    done = perclock.run(*command.split(), "--device", "host", *files)
    assert done.returncode == 0
    page = open_page(perclock.folder / "r.html")
    assert page.locator(".answer").first.inner_text() == done.stdout.splitlines()[0]
    assert perclock.run("report", "r.json").stdout == done.stdout
    for ending in "html", "csv":
        direct = perclock.folder / f"r.{ending}"
        assert report(perclock, ending, "r.json").read_bytes() == direct.read_bytes()
    assert "\n| case | " in report(perclock, "md", "r.json").read_text()


def test_a_report_of_a_thousand_cases_draws(perclock, open_page):
    steps = ",".join(map(str, range(1000, 2000)))
    done = perclock.run("sweep", "spin", "--over", f"steps={steps}", *QUICK, "--html", "r.html")
    assert done.returncode == 0
    page = open_page(perclock.folder / "r.html")
    assert page.locator(".chart").first.locator(".point").count() == 1000
    page.select_option("select", index=249)
    assert "steps=1999" in page.locator(".chart").last.text_content()


def test_names_stay_text_in_html(perclock, open_page, hostile):
    page = open_page(report(perclock, "html", hostile))
    assert page.evaluate("window.ran") is None
    assert page.locator("article img, article a").count() == 0
    assert set(map(as_shown, HOSTILE)) <= set(page.locator("td").all_text_contents())
    assert page.title().startswith(HOSTILE[1])
    assert HOSTILE[5] in page.locator(".ytick").all_text_contents()


def test_names_stay_text_in_csv(perclock, hostile):
    rows = rows_of(report(perclock, "csv", hostile))
    assert [row["name"].removeprefix("'") for row in rows[:-1]] == list(map(as_shown, HOSTILE))
    assert not [cell for row in rows for cell in row.values() if cell[:1] in set("=+-@")]


def test_names_stay_text_in_markdown(perclock, hostile):
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    blocks = parser.parse(report(perclock, "md", hostile).read_text())
    spans = [each.children for each in blocks if each.type == "inline"]
    assert {part.type for span in spans for part in span} == {"text"}
    texts = {"".join(part.content for part in span).replace("\u200b", "") for span in spans}
    assert set(map(as_shown, HOSTILE)) <= texts
    html = [each.content.strip() for each in blocks if each.type == "html_block"]
    assert html == ["<details><summary>How it was measured</summary>", "</details>"]


def test_names_stay_text_on_the_terminal(perclock, hostile):
    for args in ("report", hostile), ("run", "s.toml", "--dry-run"):
        text = perclock.run(*args).stdout
        assert text.replace("\n", "").isprintable()
        assert all(as_shown(name) in text for name in HOSTILE)


def test_csv_gives_si_figures_of_several_files_and_leaves_unknown_ones_empty(perclock):
    paths = [FIXTURES / "h100_self.json", FIXTURES / "h100_read.json"]
    rows = rows_of(report(perclock, "CSV", *paths))
    recorded = [(p, m) for p in paths for m in json.loads(p.read_text())["measurements"]]
    for row, (path, m) in zip(rows, recorded, strict=True):
        assert (row["file"], row["name"], row["regime"]) == (str(path), m["name"], m["regime"])
        assert float(row["cycles"]) == pytest.approx(m["cycles"]["value"], rel=1e-6)
        assert (row["energy_j"] == "") == (m["energy_j"] is None)


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda text: text[: len(text) // 2], "it is cut off after"),
        (lambda text: text.replace("perclock/1", "perclock/2"), "perclock/2"),
        (lambda text: text.replace('"calls":1,', '"calls":0,'), "].calls is 0, but must be from 1"),
        (lambda _: "[" * 100_000, "nested over 64 deep"),
    ],
)
def test_a_damaged_result_is_refused_by_name(perclock, damage, says):
    (perclock.folder / "r.json").write_text(damage((FIXTURES / "h100_self.json").read_text()))
    done = perclock.run("report", "r.json")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: r.json: ")
    assert says in done.stderr


def test_a_report_never_replaces_its_own_input(perclock):
    path = shutil.copy(FIXTURES / "h100_self.json", perclock.folder / "r.html")
    assert perclock.run("report", "r.html", "-o", "./r.html").returncode == 2
    assert json.loads(path.read_text())["complete"]
