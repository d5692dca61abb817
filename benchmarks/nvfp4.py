"""Checks the NVFP4 quantizer against its targets, on an idle H200.

    python3 benchmarks/nvfp4.py [--perclock PATH] [--keep FOLDER] [--weight PATH#TENSOR] [CHECK ...]

It takes about 5 s, and `real_weights` another 30 s. docs/figures.md has the current figures.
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


def compare(args: argparse.Namespace, label: str, *words: str) -> list[dict[str, Any]]:
    path = args.keep / f"{label}.json"
    with path.with_suffix(".txt").open("w") as text:
        subprocess.run([args.perclock, "compare", *words, "--json", path], check=True, stdout=text)
    return list(json.loads(path.read_text())["measurements"])


def one_row(args: argparse.Namespace) -> Iterator[Figure]:
    shapes = ("1x5120", "1x6144", "1x17408")
    forms = ("", ",scale_layout=128x4", ",via=f16")
    found = compare(
        args, "one_row", *(f"{GIVEN},shape={s}{f}" for s in shapes for f in forms), *BURST
    )
    times_us = iter(m["time_s"]["value"] * 1e6 for m in found)
    for shape in shapes:
        rows, tiles, cast = (next(times_us) for _ in forms)
        text = f"{shape}: {rows:.2f} µs, {tiles:.2f} tiled; {cast / rows:.2f}× as fast as by FP16"
        yield text, max(rows, tiles) <= 2.5


def large(args: argparse.Namespace) -> Iterator[Figure]:
    given = f"{GIVEN},shape=8192"
    forms = (given, f"{given},scale_layout=128x4", f"{given},via=f16", "quantize,shape=8192")
    copy, rows, tiles, cast, computed = compare(args, "large", "copy,bytes=256MiB", *forms, *BURST)
    yield f"a copy moves {copy['bytes_per_s']['value'] / 1e12:.2f} TB/s", True
    for name, each in ("rows", rows), ("tiled", tiles):
        share = each["bytes_per_s"]["value"] / copy["bytes_per_s"]["value"]
        yield f"{name}: {each['time_s']['value'] * 1e6:.1f} µs, {share:.1%} of that", share >= 0.65
    yield f"{cast['time_s']['value'] / rows['time_s']['value']:.2f}× as fast as by FP16", True
    yield f"with a computed scale: {computed['time_s']['value'] * 1e6:.1f} µs", True


def real_weights(args: argparse.Namespace) -> Iterator[Figure]:
    """A weight of N=1024 and K=4096 beside normal values. It has no target."""
    if args.weight is None:
        yield "skipped, for want of --weight", True
        return
    gemm = "gemm,shape=32768x1024x4096"
    cases = (f"{gemm},name=normal", f"{gemm},b=file:{args.weight},name=real")
    for each in compare(args, "real_weights", *cases, "--regime", "sustained"):
        tflops, mhz = each["flops_per_s"]["value"] / 1e12, each["clock_hz"]["value"] / 1e6
        yield f"{each['name']}: {tflops:.1f} TFLOPS at {mhz:.0f} MHz", True


CHECKS = (one_row, large, real_weights)


def main() -> int:
    parser = parser_for(__doc__, CHECKS)
    parser.add_argument("--perclock", default="build/release/perclock", help="the binary")
    parser.add_argument("--weight", metavar="PATH#TENSOR", help="for real_weights")
    return hold_and_keep(parser, CHECKS)


if __name__ == "__main__":
    sys.exit(main())
