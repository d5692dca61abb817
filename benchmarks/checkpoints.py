"""Checks `inspect` against its speed and memory targets. It needs no GPU.

    python3 benchmarks/checkpoints.py [--perclock PATH] [CHECK ...]

It needs GNU time, and writes 10 GB to the temporary folder, which must fit in the page cache.
docs/figures.md has the current figures.
"""

import argparse
import json
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bars import Figure, hold, parser_for

ROWS, COLUMNS = 17408, 5120  # 50 MB a weight


def write_checkpoint(path: Path, weights: int) -> None:
    parts = {
        "weight": ("U8", [ROWS, COLUMNS // 2], random.Random(0).randbytes(ROWS * COLUMNS // 2)),
        "weight_scale": ("F8_E4M3", [ROWS, COLUMNS // 16], b"\x38" * (ROWS * COLUMNS // 16)),
        "weight_scale_2": ("F32", [], struct.pack("<f", 1)),
    }
    header, end = {}, 0
    for layer in range(weights):
        for name, (dtype, shape, data) in parts.items():
            offsets = [end, end := end + len(data)]
            header[f"{layer}.{name}"] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.writelines(data for _ in range(weights) for _, _, data in parts.values())
        os.fsync(file)


def inspect(args: argparse.Namespace, path: Path, threads: int) -> tuple[float, float]:
    """The GB a second, and the peak MB of resident memory, of the first run that reads no disk."""
    command = ["time", "-f", "%M %I", args.perclock, "inspect", path, "--threads", str(threads)]
    for _ in range(10):
        start_s = time.monotonic()
        done = subprocess.run(command, check=True, capture_output=True)
        wall_s = time.monotonic() - start_s
        resident_kib, disk_reads = map(int, done.stderr.split())
        if disk_reads == 0:
            return path.stat().st_size / 1e9 / wall_s, resident_kib * 1024 / 1e6
    sys.exit("the file does not stay in the page cache")


def speed_and_memory(args: argparse.Namespace) -> Iterator[Figure]:
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.safetensors")
        for weights in 20, 200:
            write_checkpoint(path, weights)
            for threads in sorted({1, cores}):
                speed, memory = inspect(args, path, threads)
                size = path.stat().st_size / 1e9
                text = (
                    f"{size:.1f} GB, {threads} of {cores} cores: {speed:.2f} GB/s, {memory:.0f} MB"
                )
                yield text, speed / threads >= 1 and memory < 300


def main() -> int:
    parser = parser_for(__doc__, [speed_and_memory])
    parser.add_argument("--perclock", default="build/release/perclock", help="the program")
    return hold([speed_and_memory], parser.parse_args())


if __name__ == "__main__":
    sys.exit(main())
