"""Checks that includes run one way, as the diagram in CONTRIBUTING.md shows."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder may include only itself and those before it.
LAYERS = ["base", "formats", "kernels", "bench", "tools", "cli"]
BENCH = [
    "model", "stats", "device", "analysis", "engine", "workloads", "store", "report", "run", "api",
]  # fmt: skip
SHARED_BY_TOOLS = {"common", "workloads"}

# The kernels build without these.
BENCH_LIBRARIES = ("boost/", "Eigen/", "cupti", "nvml", "CLI/", "toml", "xxhash")

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')


def objection(file: tuple[str, ...], include: str) -> str | None:
    """Why a file, given by the parts of its path, may not include that."""
    (layer, folder, *_), (other, other_folder, *_) = (*file, ""), (*include.split("/"), "")
    if other == "..":
        return "an include starts from src/"
    if LAYERS.index(layer) < LAYERS.index("bench") and include.startswith(BENCH_LIBRARIES):
        return "the kernels build without that library"
    if other not in LAYERS:
        return None
    if LAYERS.index(other) > LAYERS.index(layer):
        return f"{layer}/ may not include {other}/"
    if (layer, other) == ("bench", "kernels"):
        return "bench/ may not include kernels/"
    if layer == other == "tools" and other_folder not in {folder, *SHARED_BY_TOOLS}:
        return "one tool may not include another"
    if layer == other == "bench" and BENCH.index(other_folder) > BENCH.index(folder):
        return f"bench/{folder}/ may not include bench/{other_folder}/"
    if folder == "analysis" and include.startswith(("bench/device/", "base/cuda/")):
        return "analysis is a pure function of a recording, and may not reach a device"
    return None


def violations(source: Path) -> Iterator[str]:
    for path in sorted(source.rglob("*")):
        if path.suffix not in {".cpp", ".hpp", ".cu", ".cuh"}:
            continue
        file = path.relative_to(source).parts
        if file[0] not in LAYERS or (file[0] == "bench" and file[1] not in BENCH):
            yield f"{path}: its folder is not a layer; add it to check_layers.py"
            continue
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
            if (match := INCLUDE.match(line)) and (why := objection(file, match[1])):
                yield f"{path}:{number}: {why}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(sys.argv[1]))) or 0)
