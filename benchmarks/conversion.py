"""What converting costs: a real model's perplexity, and the command's memory. It needs no GPU.

    python3 benchmarks/conversion.py [CHECK ...] [--model NAME] [--text FILE]

The default text is the Python language reference, as every Python has it in `pydoc_data.topics`
(Python Software Foundation License). `command_memory` needs 14 GB of disk.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from bars import Figure, hold, parser_for
from safetensors.torch import save_file

import perclock
from perclock import nvfp4

WINDOWS, WINDOW_TOKENS = 16, 1024


def with_usual_scales(name: str) -> Any:
    """As ModelOpt rounds, with no search."""
    model = perclock.from_pretrained(name)
    for layer in [each for each, _ in model.named_modules() if each.endswith("_proj")]:
        model.set_submodule(layer, nvfp4.Linear.from_linear(model.get_submodule(layer)))
    return model


@torch.no_grad()
def perplexity(args: argparse.Namespace) -> Iterator[Figure]:
    """Windows are spread evenly over the text. Activations are float32, so only weights differ."""
    text = args.text.read_text(encoding="utf-8-sig") if args.text else "\n".join(topics.values())
    ids = transformers.AutoTokenizer.from_pretrained(args.model)(
        text, return_tensors="pt"
    ).input_ids
    windows = ids[0].unfold(0, WINDOW_TOKENS, WINDOW_TOKENS)
    windows = windows[:: max(len(windows) // WINDOWS, 1)][:WINDOWS, None]
    found = {}
    for kind in "bf16", "lossless", "nvfp4", "nvfp4 without the search":
        weights: Any = None if kind == "bf16" else kind
        model = (
            with_usual_scales(args.model)
            if " " in kind
            else perclock.from_pretrained(args.model, weights)
        )
        model.float()
        found[kind] = math.exp(sum(float(model(x, labels=x).loss) for x in windows) / len(windows))
        yield f"{kind}: {found[kind]:.3f}, {found[kind] / found['bf16'] - 1:+.1%}", True
        if kind == "nvfp4":
            error = model.conversion.mean_error
            yield f"its mean weight error is {error:.2%}", error <= 0.083


def command_memory(_: argparse.Namespace) -> Iterator[Figure]:
    # A child's peak starts at its parent's size, so a small process starts the command.
    child = "os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:])"
    peak_of = f"import os, sys; print(os.wait4({child}, 0)[2].ru_maxrss)"
    weight, peaks = torch.randn(30518, 16384).bfloat16(), []
    for gigabytes in 1, 10:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "config.json").write_text("{}")
            for i in range(gigabytes):
                save_file({f"layers.{i}.proj.weight": weight}, folder / f"{i}.safetensors")
            command = "perclock", "convert", scratch, f"{scratch}/out", "--to", "nvfp4"
            start_s = time.monotonic()
            out = subprocess.check_output([sys.executable, "-c", peak_of, *command], text=True)
            peaks.append(1024 * int(out.split()[-1]))
            seconds = time.monotonic() - start_s
            yield (
                f"{gigabytes} GB takes {seconds:.0f} s, in {peaks[-1] / 1e6:.0f} MB",
                (folder / "out").exists() and peaks[-1] <= 1.05 * peaks[0],
            )


CHECKS = perplexity, command_memory


def main() -> int:
    parser = parser_for(__doc__, CHECKS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path)
    args = parser.parse_args()
    print(f"Python {sys.version.split()[0]}, transformers {transformers.__version__}")
    return hold(args.checks or CHECKS, args)


if __name__ == "__main__":
    sys.exit(main())
