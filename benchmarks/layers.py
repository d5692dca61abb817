"""Compares the PyTorch layers with `torch.nn.Linear`: host time, decoding speed and memory.

    python3 benchmarks/layers.py [CHECK ...]

It needs transformers, and a GPU of 48 GB or more.
"""

import copy
import functools
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any, TypeVar

import torch
import transformers
from bars import Figure, hold_with_pytorch

import perclock
from perclock import lossless, nvfp4

Key = TypeVar("Key")
LAYERS = {"nvfp4": nvfp4.Linear, "lossless": lossless.Linear}
SHAPES = (5120, 17408), (34816, 5120), (8192, 8192), (4096, 4096)


def dense_layer(rows: int, columns: int) -> torch.nn.Linear:
    return torch.nn.Linear(columns, rows, bias=False, device="cuda", dtype=torch.bfloat16)


def tokens(count: int, columns: int) -> torch.Tensor:
    return torch.randn(count, columns, device="cuda", dtype=torch.bfloat16)


def in_turns(runs: dict[Key, Callable[[], float]], rounds: int) -> dict[Key, float]:
    """The median of each, after one round to warm up."""
    seen: dict[Key, list[float]] = {name: [] for name in runs}
    for turn in range(rounds + 1):
        for name in reversed(runs) if turn % 2 else runs:
            seen[name].append(runs[name]())
    return {name: median(values[1:]) for name, values in seen.items()}


def host_us(model: torch.nn.Module, x: torch.Tensor, layers: int) -> float:
    """Of one layer. So few launches never fill the driver's queue, so the host never waits."""
    calls = 192 // layers
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        model(x)
    return 1e6 * (time.perf_counter() - start) / (calls * layers)


@torch.no_grad()
def host_time(_: None) -> Iterator[Figure]:
    """A lone layer hides in the cost of entering a compiled graph, so a chain is timed too."""
    for mode, depth in ("eager", 1), ("compiled", 1), ("compiled", 16):
        dense = [dense_layer(4096, 4096) for _ in range(depth)]
        chains = {"dense": dense} | {
            name: [kind.from_linear(each) for each in dense] for name, kind in LAYERS.items()
        }
        for count in 1, 16:
            torch.compiler.reset()
            runs: dict[str, Callable[[], float]] = {}
            for name, chain in chains.items():
                model = chain[0] if depth == 1 else torch.nn.Sequential(*chain)
                if mode == "compiled":
                    model = torch.compile(model, fullgraph=True, dynamic=False)
                runs[name] = functools.partial(host_us, model, tokens(count, 4096), depth)
            us = in_turns(runs, 21)
            for name in LAYERS:
                ratio = us[name] / us["dense"]
                yield (
                    f"{name}, {mode}, {depth} in a row, M={count}: {us[name]:.1f} µs against "
                    f"{us['dense']:.1f}, {ratio:.2f}×",
                    ratio <= 1.2,
                )


@torch.no_grad()
def gpu_time(_: None) -> Iterator[Figure]:
    """A layer reads its global scale on the GPU, where `nvfp4.linear` passes it from the host."""
    for rows, columns in SHAPES:
        q = nvfp4.quantize(dense_layer(rows, columns).weight)
        copies = 2 + (160 << 20) // q.codes.nbytes
        layers: list[Any] = [nvfp4.Linear(q) for _ in range(copies)]
        prepared = [nvfp4.prepare(q) for _ in range(copies)]
        for count in 1, 16, 256:
            x = tokens(count, columns)
            cases = {
                "function": [functools.partial(nvfp4.linear, x, each) for each in prepared],
                "layer": [functools.partial(each, x) for each in layers],
            }
            result = perclock.compare(cases, regime="interleaved", budget=0.15)
            ratio = 1 / float(result.comparison().speedup or "nan")
            us = 1e6 * float(result.measurement("layer").time_s or "nan")
            yield f"{count}×{rows}×{columns}: {us:.2f} µs, {ratio:.3f}× the function", ratio <= 1.02


def llama_8b() -> Any:
    """Llama-3.1-8B's dimensions, with random weights."""
    config = transformers.LlamaConfig(
        vocab_size=128256, intermediate_size=14336, num_key_value_heads=8
    )
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def convert(model: Any, kind: Any) -> None:
    for name in [name for name, _ in model.named_modules() if name.endswith("_proj")]:
        model.set_submodule(name, kind.from_linear(model.get_submodule(name)))


def bytes_in(model: Any) -> int:
    return sum(each.nbytes for each in (*model.parameters(), *model.buffers()))


def tokens_per_s(model: Any, steps: int = 16) -> float:
    output = model(torch.randint(1000, (1, 16), device="cuda"))
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        output = model(output.logits[:, -1:].argmax(-1), past_key_values=output.past_key_values)
    torch.cuda.synchronize()
    return steps / (time.perf_counter() - start)


@torch.no_grad()
def whole_model(_: None) -> Iterator[Figure]:
    models = {"dense": llama_8b()}
    size, largest = bytes_in(models["dense"]), models["dense"].model.layers[0].mlp.up_proj.weight
    for name, kind in LAYERS.items():
        before = torch.cuda.memory_allocated()
        model = models[name] = copy.deepcopy(models["dense"])
        torch.cuda.reset_peak_memory_stats()
        convert(model, kind)
        extra = (torch.cuda.max_memory_allocated() - before - size) / largest.nbytes
        yield f"converting to {name} peaks {extra:.2f} layers above {size / 1e9:.2f} GB", extra <= 2
        counted, held = torch.cuda.memory_allocated() - before, bytes_in(model)
        yield (
            f"{name} holds {held / 1e9:.2f} GB, and PyTorch counts {counted / 1e9:.2f}",
            held <= counted <= 1.02 * held,
        )
    speeds = in_turns({name: functools.partial(tokens_per_s, it) for name, it in models.items()}, 6)
    for name in LAYERS:
        ratio = speeds[name] / speeds["dense"]
        yield (
            f"{name} decodes {speeds[name]:.1f} tokens/s against {speeds['dense']:.1f}, "
            f"{ratio:.2f}×",
            ratio >= 0.95,
        )


@torch.no_grad()
def full_card(_: None) -> Iterator[Figure]:
    """A model that fills 85% of the card is converted, and its state_dict made."""
    torch.cuda.empty_cache()
    count = int(0.85 * torch.cuda.mem_get_info()[1]) // (2 * 16384 * 8192)
    model = torch.nn.ModuleDict({f"{i}_proj": dense_layer(16384, 8192) for i in range(count)})
    convert(model, nvfp4.Linear)
    saved = sum(name.endswith(".weight") for name in model.state_dict())
    yield f"{saved} of {count} layers converted and saved", saved == count


CHECKS = (host_time, gpu_time, whole_model, full_card)


if __name__ == "__main__":
    sys.exit(hold_with_pytorch(__doc__, CHECKS))
