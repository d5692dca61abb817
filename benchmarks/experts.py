"""Expert layers against Humming and a bare read, in one process, on an idle H100 or H200.

    python3 benchmarks/experts.py [CHECK ...]

It needs `pip install humming-kernels==0.1.21.post1`. Each layer is replayed from a graph that moves
one routing to other experts in turn, so that their weights are cold. Our time is the whole layer's.
Humming's is that of its faster layout, and leaves out the sort, the biases and gpt-oss's clamp.
"""

import functools
import json
import math
import sys
from collections.abc import Callable, Iterator
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from bars import Figure, hold_with_pytorch
from fp4_peers import FORMATS, Timer, graphed, humming_layer, read_us
from layers import in_turns
from torch import Tensor

import perclock

TOKENS = 1, 16, 256, 4096
LAYOUTS = "indexed", "grouped_contiguous"
Run = Callable[[], Tensor]


class Model(NamedTuple):
    name: str
    format: str
    experts: int
    top_k: int
    hidden: int
    intermediate: int
    activation: Any


MODELS = (
    Model("gpt-oss-120b", "mxfp4", 128, 4, 2880, 2880, "clamped_swiglu"),
    Model("Qwen3.5-35B-A3B", "nvfp4", 256, 8, 2048, 512, "silu"),
)


def randn(*shape: int, std: float = 1) -> Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(std=std)


class Weights:
    def __init__(self, model: Model) -> None:
        self.model = model
        shapes = (2 * model.intermediate, model.hidden), (model.hidden, model.intermediate)
        quantize = FORMATS[model.format].quantize
        self.stacks = [quantize(randn(model.experts, n, k, std=k**-0.5)) for n, k in shapes]
        names = ("gate_up_bias", "down_bias") if model.activation == "clamped_swiglu" else ()
        self.biases = {x: randn(model.experts, n) for x, (n, _) in zip(names, shapes, strict=False)}
        gate_up, down = self.stacks
        self.ours = perclock.moe.prepare(gate_up, down, model.activation, **self.biases)
        self.expert_bytes = sum(q.codes[0].nbytes + q.scales[0].nbytes for q in self.stacks)

    @functools.cached_property
    def humming(self) -> list[Any]:
        return [humming_layer(self.model.format, q) for q in self.stacks]

    def expected(self, x: Tensor, ids: Tensor, shares: Tensor, is_plain: bool) -> Tensor:
        """In FP32. A plain layer has a SiLU gate, and no biases."""
        y = torch.zeros_like(x, dtype=torch.float32)
        gate_up, down = (FORMATS[self.model.format].dequantize(q) for q in self.stacks)
        for expert in ids.unique().tolist():
            tokens, slots = torch.where(ids == expert)
            sums = x[tokens].float() @ gate_up[expert].T
            if is_plain or not self.biases:
                gate, up = sums.chunk(2, 1)
                out = (torch.nn.functional.silu(gate) * up) @ down[expert].T
            else:
                gate, up = (sums + self.biases["gate_up_bias"][expert]).chunk(2, 1)
                gate, up = gate.clamp(max=7), up.clamp(-7, 7) + 1
                out = (gate * torch.sigmoid(1.702 * gate) * up) @ down[expert].T
                out += self.biases["down_bias"][expert]
            y[tokens] += shares[tokens, slots, None] * out
        return y


weights_of = functools.cache(Weights)


def routings_for(
    model: Model, expert_bytes: int, tokens: int, is_skewed: bool
) -> tuple[list[Tensor], int]:
    """And the bytes of the experts that one touches. Skewed, 80% of tokens keep to a tenth."""
    scores = torch.rand(tokens, model.experts, device="cuda")
    if is_skewed:
        is_popular = torch.arange(model.experts, device="cuda") < round(model.experts / 10)
        keeps = torch.arange(tokens, device="cuda") % 5 < 4
        scores += keeps[:, None] == is_popular
    touched, places = scores.topk(model.top_k).indices.unique(return_inverse=True)
    size = len(touched) * expert_bytes
    turns = 1 + math.ceil(3 * torch.cuda.get_device_properties().L2_cache_size / size)
    order = torch.randperm(model.experts, device="cuda")
    return [order.roll(-turn * len(touched))[places] for turn in range(turns)], size


@triton.jit
def gate_kernel(sums: tl.tensor, out: tl.tensor, size: tl.tensor, width: tl.constexpr) -> None:
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    gates = sums + at + at // width * width
    gate = tl.load(gates, at < size).to(tl.float32)
    tl.store(out + at, gate * tl.sigmoid(gate) * tl.load(gates + width, at < size), at < size)


@triton.jit
def gather_kernel(
    source: tl.tensor,
    rows: tl.tensor,
    shares: tl.tensor,
    out: tl.tensor,
    width: tl.constexpr,
    count: tl.constexpr,
) -> None:
    """Each output row is the weighted sum of `count` rows."""
    first, at = tl.program_id(1) * count, tl.program_id(0) * 1024 + tl.arange(0, 1024)
    sums = tl.zeros((1024,), tl.float32)
    for i in tl.static_range(count):
        row = tl.load(source + tl.load(rows + first + i) * width + at, at < width)
        sums += row * tl.load(shares + first + i)
    tl.store(out + tl.program_id(1) * width + at, sums, at < width)


def gathered(source: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
    out = source.new_empty(len(shares), width := source.shape[1])
    gather_kernel[triton.cdiv(width, 1024), len(out)](
        source, rows, shares, out, width, shares.shape[1]
    )
    return out


def humming_run(weights: Weights, layout: str, x: Tensor, ids: Tensor, shares: Tensor) -> Run:
    from humming.testing.data import generate_moe_tensors
    from humming.tune import get_heuristics_config

    def gemm(layer: Any, top_k: int) -> Callable[[Tensor], Tensor]:
        tuning = get_heuristics_config(layer.humming_config, ids.numel(), gemm_type=layout)
        tensors = generate_moe_tensors(ids.int(), model.experts, layout, tuning["block_shape"][0])
        names = "expert_layout", "sorted_ids", "expert_ids", "num_tokens_padded"
        options = {"compute_config": {"gemm_type": layout}, "tuning_config": json.dumps(tuning)}
        return functools.partial(
            layer, top_k=top_k, **options | dict(zip(names, tensors[1:], strict=True))
        )

    model, is_indexed = weights.model, layout == "indexed"
    gate_up, down = map(gemm, weights.humming, (model.top_k if is_indexed else 1, 1))
    slots = torch.arange(ids.numel(), device="cuda") if is_indexed else ids.flatten().argsort()
    tokens, rows, ones = slots // model.top_k, slots.argsort(), shares.new_ones(len(slots), 1)

    def run() -> Tensor:
        sums = gate_up(x if is_indexed else gathered(x, tokens, ones))
        hidden = sums.new_empty(len(sums), model.intermediate)
        gate_kernel[(triton.cdiv(hidden.numel(), 1024),)](
            sums, hidden, hidden.numel(), model.intermediate
        )
        return gathered(down(hidden), rows, shares)

    return run


def timer_of(
    name: str, runs: list[Run], expected: Tensor, size: int, tolerance: float = 0.015
) -> Timer:
    """It first checks each token under the first routing."""
    outputs = [run() for run in runs]
    error = float(((outputs[0] - expected).norm(dim=1) / expected.norm(dim=1)).max())
    if not error < tolerance:
        raise ArithmeticError(f"{name} is off by {error:.1%}")
    calls = runs * math.ceil(3e9 / size / len(runs))
    return graphed(lambda: [run().shape for run in calls], len(calls))


def cell(model: Model, tokens: int, is_skewed: bool) -> tuple[float, str]:
    """Our gain over Humming."""
    torch.manual_seed(tokens)
    weights = weights_of(model)
    x, shares = randn(tokens, model.hidden), randn(tokens, model.top_k).float().softmax(1)
    routings, size = routings_for(model, weights.expert_bytes, tokens, is_skewed)
    plain = weights.expected(x, routings[0], shares, is_plain=True)
    own: list[Run] = [
        functools.partial(perclock.moe.forward, x, weights.ours, ids, shares) for ids in routings
    ]
    # The graphs read tensors that these hold.
    theirs = {at: [humming_run(weights, at, x, ids, shares) for ids in routings] for at in LAYOUTS}
    timers = {name: timer_of(name, runs, plain, size) for name, runs in theirs.items()}
    timers["ours"] = timer_of("ours", own, weights.expected(x, routings[0], shares, False), size)
    found = in_turns(timers, 20)
    us, best = found["ours"], min(LAYOUTS, key=found.__getitem__)
    gain = found[best] / us
    return gain, (
        f"{model.name}, {tokens} tokens: {us:.1f} µs, {gain:.2f}× Humming's {found[best]:.1f} "
        f"({best}), {read_us(size) / us:.0%} of a read of {size / 1e6:.0f} MB"
    )


def table(is_skewed: bool, bars: dict[int, tuple[float, float]]) -> Iterator[Figure]:
    """`bars` has the least gain of a cell, and of the two models' mean."""
    for tokens, (least, bar) in bars.items():
        cells = [cell(model, tokens, is_skewed) for model in MODELS]
        yield from ((text, gain >= least) for gain, text in cells)
        mean = geometric_mean(gain for gain, _ in cells)
        yield f"{tokens} tokens: {mean:.2f}×", mean >= bar


def uniform(_: None) -> Iterator[Figure]:
    return table(False, {1: (0, 1.3), 16: (1, 1.1), 256: (1, 1.1), 4096: (0, 1)})


def skewed(_: None) -> Iterator[Figure]:
    return table(True, dict.fromkeys(TOKENS, (0.95, 0)))


if __name__ == "__main__":
    sys.exit(hold_with_pytorch(__doc__, (uniform, skewed)))
