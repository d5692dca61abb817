"""Lossless expert layers against PyTorch's grouped BF16 GEMM, on an idle H100 or H200.

    python3 benchmarks/lossless_experts.py

Routing is uniform, and the weights are cold. Our time is the whole layer's. PyTorch's is that of
its two GEMMs and the activation, on tokens that are sorted already.
"""

import functools
import sys
import time
from collections.abc import Iterator

import torch
from bars import Figure, hold_with_pytorch
from experts import TOKENS, Model, Run, randn, routings_for, timer_of
from layers import in_turns
from torch import Tensor

from perclock import lossless, moe

MODEL = Model("Qwen3-30B-A3B", "lossless", 128, 8, 2048, 768, "silu")


def grouped(stacks: list[Tensor], x: Tensor, ids: Tensor) -> tuple[Run, Tensor]:
    """And the row of each slot in its result."""
    slots = ids.flatten().argsort()
    tokens = x[slots // MODEL.top_k]
    ends = ids.flatten().bincount(minlength=MODEL.experts).cumsum(0).int()

    def run() -> Tensor:
        gate, up = torch._grouped_mm(tokens, stacks[0].mT, ends).chunk(2, 1)
        return torch._grouped_mm(torch.nn.functional.silu(gate) * up, stacks[1].mT, ends)

    return run, slots.argsort().view(ids.shape)


def as_fp8(stack: Tensor) -> list[lossless.Packed]:
    """With block scales."""
    blocks = stack.unflatten(1, (-1, 128)).unflatten(3, (-1, 128))
    scales = blocks.abs().amax((2, 4), keepdim=True).float() / 448
    codes = (blocks / scales).to(torch.float8_e4m3fn).view(stack.shape)
    return [lossless.pack(*each) for each in zip(codes, scales[:, :, 0, :, 0], strict=True)]


def layers(_: None) -> Iterator[Figure]:
    shapes = (2 * MODEL.intermediate, MODEL.hidden), (MODEL.hidden, MODEL.intermediate)
    stacks = [randn(MODEL.experts, n, k, std=k**-0.5) for n, k in shapes]
    size, fp8 = sum(each.nbytes for each in stacks), [as_fp8(each) for each in stacks]
    start_s = time.monotonic()
    ours = {"BF16": moe.prepare(*stacks)}
    seconds = time.monotonic() - start_s
    yield f"{size / 1e9:.2f} GB pack to {ours['BF16'].nbytes / size:.3f} in {seconds:.2f} s", True
    ours["FP8"] = moe.prepare(fp8[0], fp8[1])
    for tokens in TOKENS:
        x, shares = randn(tokens, MODEL.hidden), randn(tokens, MODEL.top_k).float().softmax(1)
        routings, touched = routings_for(MODEL, size // MODEL.experts // 2, tokens, False)
        theirs, rows = zip(*(grouped(stacks, x, ids) for ids in routings), strict=True)
        slots = theirs[0]().float()
        timers = {"PyTorch": timer_of("PyTorch", list(theirs), slots, touched)}
        for name, experts in ours.items():
            runs: list[Run] = [
                functools.partial(moe.forward, x, experts, y, shares) for y in routings
            ]
            expected = (slots[rows[0]] * shares[:, :, None]).sum(1)
            timers[name] = timer_of(
                name, runs, expected, touched, 0.015 if name == "BF16" else 0.07
            )
        us = in_turns(timers, 10)
        cells = (f"{name} {us[name]:.1f} µs, {us['PyTorch'] / us[name]:.2f}×" for name in ours)
        yield f"{tokens} tokens: PyTorch {us['PyTorch']:.1f} µs; {'; '.join(cells)}", True


if __name__ == "__main__":
    sys.exit(hold_with_pytorch(__doc__, (layers,)))
