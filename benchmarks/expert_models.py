"""A model of gpt-oss-20b's dimensions in transformers: generating, prefill and memory.

    python3 benchmarks/expert_models.py [--batch 1 16]

It needs a GPU of 70 GB or more. The weights are random. As in the published model, only the experts
are MXFP4. Each model has a process of its own, so that they compile at once, and they are timed in
turns. The baseline is BF16 as transformers runs it.
"""

import argparse
import functools
import gc
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
import transformers
from bars import Figure, hold, parser_for
from layers import bytes_in, in_turns
from models import new_process, speed_of

import perclock

MODELS = "mxfp4", "bf16"
TOKENS = {"compiled": 96, "eager": 16, "prefill": 2048}


@functools.cache
def built(weights: str) -> tuple[Any, float]:
    """And the seconds that converting it took."""
    transformers.logging.set_verbosity_error()
    config = transformers.GptOssConfig(num_hidden_layers=24, num_local_experts=32)
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    torch.cuda.synchronize()
    start_s = time.monotonic()
    if weights == "mxfp4":
        perclock.convert(model, "mxfp4", skip="self_attn")
    seconds = time.monotonic() - start_s
    gc.collect()
    torch.cuda.empty_cache()
    return model, seconds


def size_of(weights: str) -> str:
    model, seconds = built(weights)
    converted = f", converted in {seconds:.0f} s" if weights != "bf16" else ""
    return f"{weights}: {bytes_in(model) / 1e9:.2f} GB{converted}"


def tokens_per_s(weights: str, batch: int, mode: str) -> float:
    torch.cuda.reset_peak_memory_stats()
    return float(speed_of(built(weights)[0], batch, mode, TOKENS[mode]))


def run_together(batches: list[int]) -> Iterator[Figure]:
    with ExitStack() as stack:
        workers = {(x, n): stack.enter_context(new_process()) for x in MODELS for n in batches}
        compiled = []
        for weights in MODELS:  # in turn, since each starts as BF16
            sizes = [workers[weights, n].submit(size_of, weights) for n in batches]
            yield from ((text, True) for text in {each.result() for each in sizes})
            compiled += [
                workers[weights, n].submit(tokens_per_s, weights, n, "compiled") for n in batches
            ]
        for each in compiled:
            each.result()

        def run(weights: str, batch: int, mode: str) -> float:
            return float(
                workers[weights, batch].submit(tokens_per_s, weights, batch, mode).result()
            )

        for batch in batches:
            for mode in ["compiled", "eager", *(["prefill"] if batch == 1 else [])]:
                runs: dict[str, Callable[[], float]] = {
                    x: functools.partial(run, x, batch, mode) for x in MODELS
                }
                speeds = in_turns(runs, 3)
                for weights, speed in speeds.items():
                    peak = workers[weights, batch].submit(torch.cuda.max_memory_allocated).result()
                    text = f"{weights}, {mode}, batch {batch}: {speed:.1f} tokens/s, "
                    yield f"{text}{speed / speeds['bf16']:.2f}×, at most {peak / 1e9:.1f} GB", True


def gpt_oss(args: argparse.Namespace) -> Iterator[Figure]:
    at_once = max(torch.cuda.get_device_properties().total_memory // 70_000_000_000, 1)
    for first in range(0, len(args.batch), at_once):
        yield from run_together(args.batch[first : first + at_once])


def main() -> int:
    parser = parser_for(__doc__, [gpt_oss])
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 16])
    args = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, transformers {transformers.__version__}")
    return hold([gpt_oss], args)


if __name__ == "__main__":
    sys.exit(main())
