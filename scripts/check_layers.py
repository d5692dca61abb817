"""Checks that includes run one way: a folder of src/ may include only those listed above it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    "core",
    "stats",
    "formats",
    "runtime",
    "kernels",
    "device",
    "analysis",
    "engine",
    "workloads",
    "io",
    "app",
    "api",
    "cli",
]

# Analysis is a pure function of a recording, so it may not reach a device at all.
FORBIDDEN = {"analysis": {"runtime", "kernels", "device"}}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^/">]+)/')


def violations(source: Path) -> Iterator[str]:
    for path in sorted(source.rglob("*")):
        if path.suffix not in {".cpp", ".hpp", ".cu", ".cuh"}:
            continue
        layer = path.relative_to(source).parts[0]
        if layer not in LAYERS:
            yield f"{path}: {layer} is not a layer; add it to LAYERS in check_layers.py"
            continue
        barred = {"..", *LAYERS[LAYERS.index(layer) + 1 :], *FORBIDDEN.get(layer, ())}
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
            if (match := INCLUDE.match(line)) and match[1] in barred:
                yield f"{path}:{number}: {layer}/ may not include {match[1]}/"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(sys.argv[1]))) or 0)
