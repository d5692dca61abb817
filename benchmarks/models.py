"""A model of Llama-3.1-8B's dimensions in transformers: loading, generating and prefill.

    python3 benchmarks/models.py [--batch 1 16] [--models bf16 lossless] [--folder DIR]

It needs a GPU of 60 GB or more, and 17 GB of disk. The weights are random, and the head is BF16.
Each model has a process of its own, so that they compile at once. They are timed in turns.
The baseline is BF16 as transformers loads and runs it. BF16 also runs in perclock's loop.
With `--models`, the first one is the baseline, and only compiled generating is timed.
"""

import argparse
import functools
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import transformers
from bars import Figure, hold, parser_for
from layers import bytes_in, in_turns, llama_8b

import perclock

BASELINE = "bf16 in transformers"
MODELS = BASELINE, "bf16", "nvfp4", "lossless"
LEAST_SPEEDUPS = {("compiled", 1, "nvfp4"): 2.1, ("compiled", 1, "lossless"): 1.3}
LEAST_SPEEDUPS |= {("prefill", 1, "nvfp4"): 0.9}
SHARD_BYTES = 4_000_000_000
NEW_TOKENS = {"compiled": 256, "eager": 16}
PREFILL_TOKENS = 2048


@functools.cache
def loaded(folder: Path, weights: str) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if weights == BASELINE:
        return transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cuda")
    kind: Any = None if weights == "bf16" else weights
    return perclock.from_pretrained(folder, kind, device_map="cuda")


def loading_costs(folder: Path, weights: str) -> tuple[float, int, int, int]:
    """Seconds, the model's bytes, and the most that loading added on the GPU and on the host."""
    torch.zeros(1, device="cuda")
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    start_s = time.monotonic()
    size = bytes_in(loaded(folder, weights))
    host = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - pages * os.sysconf(
        "SC_PAGESIZE"
    )
    return time.monotonic() - start_s, size, torch.cuda.max_memory_reserved(), host


def tokens_per_s(folder: Path, weights: str, batch: int, mode: str) -> float:
    count = NEW_TOKENS.get(mode, PREFILL_TOKENS)
    return float(speed_of(loaded(folder, weights), batch, mode, count))


@torch.no_grad()
def speed_of(model: Any, batch: int, mode: str, count: int) -> float:
    """In tokens a second. Generating is timed whole, with its prompt of 16 tokens."""
    ids = torch.randint(1000, (batch, count if mode == "prefill" else 16), device="cuda")
    repeats = 4 if mode == "prefill" else 1
    torch.cuda.synchronize()
    start_s = time.perf_counter()
    if mode == "prefill":
        for _ in range(repeats):
            model(ids, logits_to_keep=1)
    else:
        cache = "dynamic" if mode == "eager" else "static"
        out = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=count,
            eos_token_id=None,
            cache_implementation=cache,
        )
        assert out.shape[1] == 16 + count
    torch.cuda.synchronize()
    return repeats * batch * count / (time.perf_counter() - start_s)


def write_checkpoint(folder: Path) -> None:
    transformers.logging.disable_progress_bar()
    llama_8b().save_pretrained(folder, max_shard_size=SHARD_BYTES)


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_together(folder: Path, batches: list[int], models: list[str]) -> Iterator[Figure]:
    with ExitStack() as stack:
        workers = {(x, n): stack.enter_context(new_process()) for x in models for n in batches}
        costs = {key: each.submit(loading_costs, folder, key[0]) for key, each in workers.items()}
        compiled = [
            each.submit(tokens_per_s, folder, *key, "compiled") for key, each in workers.items()
        ]
        for weights in (each for each in models if each in MODELS[2:]):
            seconds, size, gpu, host = costs[weights, batches[0]].result()
            yield (
                f"{weights}: {size / 1e9:.2f} GB, loaded in {seconds:.0f} s with at most "
                f"{gpu / 1e9:.2f} GB on the GPU and {host / 1e9:.2f} GB on the host",
                gpu <= size + 2e9 and host <= 2 * SHARD_BYTES,
            )
        for each in compiled:
            each.result()

        def run(weights: str, batch: int, mode: str) -> float:
            worker = workers[weights, batch]
            return float(worker.submit(tokens_per_s, folder, weights, batch, mode).result())

        for batch in batches:
            modes = ["compiled", "eager", *(["prefill"] if batch == 1 else [])]
            for mode in modes if BASELINE in models else modes[:1]:
                runs: dict[str, Callable[[], float]] = {
                    x: functools.partial(run, x, batch, mode)
                    for x in models
                    if x != "bf16" or mode == "compiled"
                }
                yield from speedups(in_turns(runs, 3), mode, batch)


def speedups(speeds: dict[str, float], mode: str, batch: int) -> Iterator[Figure]:
    baseline = next(iter(speeds))
    for weights, speed in speeds.items():
        ratio = speed / speeds[baseline]
        text = f"{weights}, {mode}, batch {batch}: {speed:.1f} tokens/s, {ratio:.2f}×"
        if baseline != "bf16" and "bf16" in speeds and weights in MODELS[2:]:
            text += f", and {speed / speeds['bf16']:.2f}× BF16 in the same loop"
        least = LEAST_SPEEDUPS.get((mode, batch, weights), 0) if baseline == BASELINE else 1
        yield text, ratio >= least


def llama(args: argparse.Namespace) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.folder or Path(scratch)
        if not (folder / "config.json").exists():
            with new_process() as writer:
                writer.submit(write_checkpoint, folder).result()
        memory = torch.cuda.get_device_properties().total_memory
        at_once = max(memory // (15_000_000_000 * len(args.models)), 1)
        for first in range(0, len(args.batch), at_once):
            yield from run_together(folder, args.batch[first : first + at_once], args.models)


def main() -> int:
    parser = parser_for(__doc__, [llama])
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--folder", type=Path, help="keeps the checkpoint, for another run")
    args = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, transformers {transformers.__version__}")
    return hold([llama], args)


if __name__ == "__main__":
    sys.exit(main())
