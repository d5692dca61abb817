"""Holds the NVFP4 quantizer to its bars, on an idle H200.

    python3 benchmarks/nvfp4.py [--perclock PATH] [--keep FOLDER] [CHECK ...]

It takes about 15 s. docs/nvfp4.md has the current figures.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from bars import Figure, hold_and_keep, parser_for

GIVEN = "quantize,dtype=bf16,global_scale=0.002"
BURST = ("--regime", "interleaved", "--launch", "graph", "--budget", "0.5s")


def compare(args: argparse.Namespace, label: str, *workloads: str) -> list[dict[str, Any]]:
    path = args.keep / f"{label}.json"
    command = [args.perclock, "compare", *workloads, *BURST, "--json", path]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return list(json.loads(path.read_text())["measurements"])


def one_row(args: argparse.Namespace) -> Iterator[Figure]:
    shapes = ("1x5120", "1x6144", "1x17408")
    forms = ("", ",scale_layout=128x4", ",via=f16")
    found = compare(args, "one_row", *(f"{GIVEN},shape={s}{f}" for s in shapes for f in forms))
    times_us = iter(m["time_s"]["value"] * 1e6 for m in found)
    for shape in shapes:
        rows, tiles, cast = (next(times_us) for _ in forms)
        text = f"{shape}: {rows:.2f} µs, {tiles:.2f} tiled; {cast / rows:.2f}× as fast as by FP16"
        yield text, max(rows, tiles) <= 2.5


def large(args: argparse.Namespace) -> Iterator[Figure]:
    given = f"{GIVEN},shape=8192"
    forms = (given, f"{given},scale_layout=128x4", f"{given},via=f16", "quantize,shape=8192")
    copy, rows, tiles, cast, computed = compare(args, "large", "copy,bytes=256MiB", *forms)
    yield f"a copy moves {copy['bytes_per_s']['value'] / 1e12:.2f} TB/s", True
    for name, each in ("rows", rows), ("tiled", tiles):
        share = each["bytes_per_s"]["value"] / copy["bytes_per_s"]["value"]
        yield f"{name}: {each['time_s']['value'] * 1e6:.1f} µs, {share:.1%} of that", share >= 0.65
    yield f"{cast['time_s']['value'] / rows['time_s']['value']:.2f}× as fast as by FP16", True
    yield f"with a computed scale: {computed['time_s']['value'] * 1e6:.1f} µs", True


CHECKS = (one_row, large)


def main() -> int:
    parser = parser_for(__doc__, CHECKS)
    parser.add_argument("--perclock", default="build/release/perclock", help="the binary")
    return hold_and_keep(parser, CHECKS)


if __name__ == "__main__":
    sys.exit(main())
