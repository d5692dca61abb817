"""Checks peak and stalls against their targets, on an idle H100 or H200 with Nsight Compute.

    python3 benchmarks/ceilings.py [--perclock PATH] [--keep FOLDER] [CHECK ...]

It takes about a minute. docs/figures.md has the current figures.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bars import Figure, hold_and_keep, parser_for

Record = dict[str, Any]


def run(args: argparse.Namespace, command: str, *more: str | Path) -> Record:
    path = args.keep / f"{command}.json"
    path.unlink(missing_ok=True)
    words = [args.perclock, command, "--json", path, *more]
    subprocess.run(words, check=False, stdout=subprocess.DEVNULL)
    return dict(json.loads(path.read_text()))


def peak(args: argparse.Namespace) -> Iterator[Figure]:
    start_s = time.monotonic()
    result = run(args, "peak")
    wall_s = time.monotonic() - start_s
    yield f"ends in {wall_s:.0f} s", wall_s <= 90 and result["complete"]

    probes = [p for p in result["probes"] if p["status"] != "unsupported" and not p["control"]]
    rates = {p["name"]: p["flop_per_clk_sm"] or float("nan") for p in probes}
    for name, nominal in ("wgmma.bf16", 4096), ("wgmma.e4m3", 8192), ("wgmma.s8", 8192):
        dense, sparse = rates[name], rates[f"{name}.sparse"]
        yield f"{name}: {dense:.1f}", 0.99 <= dense / nominal <= 1.005
        yield f"{name}.sparse: {sparse:.1f}", 1.9 <= sparse / nominal <= 2.01
    yield f"mma.bf16: {rates['mma.bf16']:.1f}", rates["mma.bf16"] >= 2650
    for name in "mma.e4m3", "mma.e4m3.acc16":
        f16 = rates[name.replace("e4m3", "f16")]
        yield f"{name}: {rates[name]:.1f}, and f16 {f16:.1f}", rates[name] <= f16

    gaps = [abs((p["zeros_flop_per_clk_sm"] or 0) / rates[p["name"]] - 1) for p in probes]
    yield f"zeros change a rate by at most {max(gaps):.3%}", all(gap <= 0.005 for gap in gaps)
    for sustained in result["sustained"]:
        (pair,) = sustained["comparisons"]
        random, zeros = (m["flops_per_s"]["value"] / 1e12 for m in sustained["measurements"])
        text = f"{pair['baseline']}: {random:.0f} TFLOPS, and {zeros:.0f} on zeros"
        yield text, pair["verdict"] == "faster"


def stalls(args: argparse.Namespace) -> Iterator[Figure]:
    """Profiles a real kernel. The tests only cover kernels with planted faults."""
    capture = args.keep / "gemm.csv"
    (kernel,) = run(args, "stalls", "gemm,shape=8192,algo=0", "--keep", capture)["kernels"]
    shares = {each["region"]: each["samples"] / kernel["samples"] for each in kernel["regions"]}
    text = ", ".join(f"{share:.1%} {region}" for region, share in shares.items())
    yield f"{kernel['name']}: {text}", shares["loop"] > 0.5 and shares["after"] > 0.005
    tensor = kernel["main_loop"]["tensor_executed"] / kernel["tensor_executed"]
    yield f"its main loop has {tensor:.1%} of the tensor instructions", tensor > 0.9


CHECKS = (peak, stalls)


def main() -> int:
    parser = parser_for(__doc__, CHECKS)
    parser.add_argument("--perclock", default="build/release/perclock", help="the binary")
    return hold_and_keep(parser, CHECKS)


if __name__ == "__main__":
    sys.exit(main())
