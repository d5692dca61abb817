"""The lossless GEMM against cuBLAS and Glyd, in one process, on an idle H100 or H200.

    python3 benchmarks/lossless_peers.py [CHECK ...]

`table` needs `pip install glyd-gpu==0.32.1`. Each GEMM is replayed from a graph that rotates
through copies of its weights, so that they are cold. Ours runs without dependent launch, as the
others do. It takes about a minute.
"""

import functools
import sys
import time
from collections.abc import Callable, Iterator
from statistics import geometric_mean
from typing import Any

import torch
from bars import Figure, hold_with_pytorch
from fp4_linear import SHAPES
from fp4_peers import Layer, Setting, graphed, randn, timers
from layers import bytes_in, in_turns, llama_8b
from torch import Tensor

import perclock
from perclock import lossless

BARS = {1: 0, 16: 0, 17: 1.2, 32: 1.2, 64: 1.2, 128: 1.0}
BARS |= dict.fromkeys((256, 512, 1024, 2048, 4096), 0.8)
OURS, CUBLAS, GLYD = (Setting(name, False) for name in ("ours", "cuBLAS", "Glyd"))


def copies_of(w: Tensor, pack: Callable[[Tensor], Any]) -> list[Any]:
    return [
        pack(w) for _ in range(2 + 5 * torch.cuda.get_device_properties().L2_cache_size // w.nbytes)
    ]


def cublas(w: Tensor) -> list[Layer]:
    linear = torch.nn.functional.linear
    return [functools.partial(linear, weight=each) for each in copies_of(w, torch.clone)]


def ours(w: Tensor, scales: Tensor | None = None) -> list[Layer]:
    return [
        functools.partial(lossless.linear, weights=each, dependent_launch=False)
        for each in copies_of(w, lambda each: lossless.pack(each, scales))
    ]


def table(_: None) -> Iterator[Figure]:
    from glyd_gpu import kernels

    found: dict[int, list[dict[Setting, float]]] = {m: [] for m in BARS}
    for n, k in SHAPES:
        w = randn(n, k)
        cases: dict[Setting, list[Layer]] = {
            OURS: ours(w),
            CUBLAS: cublas(w),
            GLYD: [
                functools.partial(kernels.mma_linear, each)
                for each in copies_of(w, kernels.pack_mma12)
            ],
        }
        for m, cells in found.items():
            here = {name: each for name, each in cases.items() if name != GLYD or m <= 64}
            cells.append(us := in_turns(timers(here, randn(m, k), w.float()), 10))
            text = ", ".join(f"{name.name} {each:.1f} µs" for name, each in us.items())
            yield f"{m}x{n}x{k}: {text}", us[OURS] <= us.get(GLYD, us[OURS])
    for m, cells in found.items():
        gains = {
            name: geometric_mean(us[CUBLAS] / us[name] for us in cells)
            for name in cells[0]
            if name != CUBLAS
        }
        text = ", ".join(f"{name.name} {gain:.3f}×" for name, gain in gains.items())
        yield f"M={m}: {text}", gains[OURS] >= BARS[m]


def fp8(_: None) -> Iterator[Figure]:
    """With a scale for each row, and for each block, against cuBLAS on BF16 weights."""
    rows, blocks = Setting("by rows", False), Setting("by blocks", False)
    gains: dict[int, list[dict[Setting, float]]] = {m: [] for m in (1, 16, 32, 64, 256, 4096)}
    for n, k in SHAPES:
        w = randn(n, k)
        scale = w.abs().max().float() / 448
        codes = (w / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
        cases = {
            rows: ours(codes, scale),
            blocks: ours(codes, scale.expand(n // 128, k // 128)),
            CUBLAS: cublas((codes.float() * scale).bfloat16()),
        }
        for m, cells in gains.items():
            us = in_turns(timers(cases, randn(m, k), codes.float() * scale), 5)
            cells.append({name: us[CUBLAS] / us[name] for name in (rows, blocks)})
    for m, cells in gains.items():
        means = {name: geometric_mean(each[name] for each in cells) for name in (rows, blocks)}
        yield f"M={m}: " + ", ".join(f"{name.name} {x:.2f}×" for name, x in means.items()), True


def one_more_token(_: None) -> Iterator[Figure]:
    """The largest step in time, from any M up to 512 to the next.

    The clock drifts during the scan, so its 20 largest steps are timed again, each pair in turns.
    """
    for n, k in SHAPES:
        layers, x = ours(randn(n, k)), randn(512, k)
        runs = {
            m: graphed(functools.partial(run_all, layers * 2, x[:m]), 2 * len(layers))
            for m in range(1, len(x) + 1)
        }
        scan = {m: run() for m, run in runs.items()}
        steps = sorted((scan[m + 1] / scan[m], m) for m in range(1, len(x)))[-20:]
        pairs = {m: in_turns({"before": runs[m], "after": runs[m + 1]}, 5) for _step, m in steps}
        step, m = max((us["after"] / us["before"] - 1, m) for m, us in pairs.items())
        yield f"{n}x{k}: {step:.0%}, from {pairs[m]['before']:.1f} µs at M={m}", step <= 0.35


def run_all(layers: list[Layer], x: Tensor) -> None:
    for layer in layers:
        layer(x)


def packing(_: None) -> Iterator[Figure]:
    """Of a model with Llama-3.1-8B's dimensions, which lies on the GPU."""
    model = llama_8b()
    size = bytes_in(model)
    lossless.pack(randn(256, 256))  # the first call loads CUDA's libraries
    packers: dict[str, Callable[[], object]] = {
        "pack_model": lambda: lossless.pack_model(model, progress=False),
        "convert": lambda: perclock.convert(model, "lossless"),
    }
    for name, pack in packers.items():
        torch.cuda.synchronize()
        start_s = time.monotonic()
        pack()
        torch.cuda.synchronize()
        seconds = time.monotonic() - start_s
        yield f"{name}, {size / 1e9:.1f} GB: {seconds:.2f} s", seconds < 2


CHECKS = table, fp8, one_more_token, packing


if __name__ == "__main__":
    sys.exit(hold_with_pytorch(__doc__, CHECKS))
