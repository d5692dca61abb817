"""Checks the HTML report of a large result against its target. It needs no GPU.

    build/deps/venv/bin/python benchmarks/reports.py

It needs Chromium and Playwright, which `./run test` installs. docs/figures.md has the figure.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bars import Figure, hold, parser_for
from playwright.sync_api import sync_playwright


def thousand_cases(args: argparse.Namespace) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        result, report = Path(scratch, "r.json"), Path(scratch, "r.html")
        steps = "steps=" + ",".join(str(1000 + 100 * i) for i in range(1000))
        sweep = ["sweep", "spin", "--over", steps, "--device", "host", "--budget", "30s"]
        subprocess.run([args.perclock, *sweep, "--json", result], check=True, capture_output=True)
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        start_s = time.monotonic()
        subprocess.run([args.perclock, "report", result, "-o", report], check=True)
        written_s = time.monotonic() - start_s
        page.goto(report.as_uri())
        page.wait_for_selector("body.drawn")
        total_s = time.monotonic() - start_s
        yield f"written in {written_s:.1f} s, and drawn after {total_s:.1f} s", total_s <= 5


def main() -> int:
    parser = parser_for(__doc__, [thousand_cases])
    parser.add_argument("--perclock", default="build/release/perclock", help="the program")
    return hold([thousand_cases], parser.parse_args())


if __name__ == "__main__":
    sys.exit(main())
