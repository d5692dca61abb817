"""The FP4 GEMM against Humming, cuBLAS and a bare read, in one process, on an idle H100 or H200.

    python3 benchmarks/fp4_peers.py [CHECK ...]

`few_tokens`, `more_tokens` and `untuned` need `pip install humming-kernels==0.1.21.post1`. Each
GEMM is replayed from a graph that rotates through copies of its weights, so that they are cold.
It takes about five minutes, most of them for Humming to compile.
"""

import functools
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
from bars import Figure, hold_with_pytorch
from fp4_linear import SHAPES, UNTUNED
from layers import in_turns
from torch import Tensor

import perclock

Layer = Callable[[Tensor], Tensor]
Timer = Callable[[], float]
FORMATS: dict[str, Any] = {"nvfp4": perclock.nvfp4, "mxfp4": perclock.mxfp4}
LLAMA_BLOCK = (6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)
DEPENDENT_LAUNCH = {True: None, False: False}  # the default, and off


class Setting(NamedTuple):
    name: str
    overlaps: bool  # by dependent launch


Peer = Callable[[str, Any, int], dict[Setting, list[Layer]]]  # of a format, weights and tokens


def randn(rows: int, columns: int) -> Tensor:
    """A product with such weights keeps the size of its input."""
    return (torch.randn(rows, columns, device="cuda") / math.sqrt(columns)).bfloat16()


def copies_for(q: Any) -> range:
    return range(2 + 3 * torch.cuda.get_device_properties().L2_cache_size // q.codes.nbytes)


def ours(kind: str, q: Any) -> dict[Setting, list[Layer]]:
    module = FORMATS[kind]
    copies = [module.prepare(q) for _ in copies_for(q)]
    return {
        Setting("ours", overlaps): [
            functools.partial(module.linear, weights=each, dependent_launch=dependent)
            for each in copies
        ]
        for overlaps, dependent in DEPENDENT_LAUNCH.items()
    }


def humming_layer(kind: str, q: Any) -> Any:
    """Of a matrix, or of a stack of experts."""
    from humming.layer import HummingLayer

    *experts, n, k = q.shape
    about, tensors = {"quant_method": "mxfp4"}, {"weight": q.codes, "weight_scale": q.scales}
    if kind == "nvfp4":
        about = {"quant_method": "modelopt", "quant_algo": "nvfp4"}
        tensors["weight_scale"] = q.scales.view(torch.float8_e4m3fn)
        tensors["weight_scale_2"] = q.global_scale.repeat(experts or [1])
    with torch.device("cuda"):
        layer = HummingLayer(n, k, about, None, 256, 128, *experts, torch_dtype=torch.bfloat16)
    layer.load_from_tensors(tensors)
    layer.transform()
    return layer


def humming(kind: str, q: Any, tokens: int) -> dict[Setting, list[Layer]]:
    """Its default is not always its best, so this gives each setting that wins on some shape."""
    from humming.kernel.humming import HummingKernel
    from humming.tune import get_heuristics_config

    layers, dense = [humming_layer(kind, q) for _ in copies_for(q)], {"gemm_type": "dense"}
    config = layers[0].humming_config
    usual = get_heuristics_config(config, tokens, **dense)
    changes: list[dict[str, Any]] = [{}]
    if usual["mma_type"] == "wgmma":
        changes.append({"wgmma_split_issue_wait": True})
    elif tokens <= 16 and config.shape_k % 256 == 0:
        m = usual["block_shape"][0]
        shapes = {"block_shape": (m, 64, 256), "warp_shape": (m, 64, 32)}
        changes.append(shapes | {"num_ctas_per_sm": 1, "use_stream_k": False})
        changes.append({"use_warp_spec": True, "use_tma": True})
    settings = [usual | each | {"use_pdl": pdl} for each in changes for pdl in (False, True)]
    table = json.dumps([(0, 2**30, each) for each in settings])
    HummingKernel.prepare_kernels(config.to_str(), dense, table)  # compiles them side by side
    return {
        Setting(text, each["use_pdl"]): [
            functools.partial(x, compute_config=dense, tuning_config=text) for x in layers
        ]
        for each, text in zip(settings, map(json.dumps, settings), strict=True)
    }


def replay_us(graph: Any, calls: int) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()  # the timed one is queued behind it, and so never waits for the host
    start.record()
    graph.replay()
    stop.record()
    stop.synchronize()
    return 1e3 * float(start.elapsed_time(stop)) / calls


def graphed(run: Callable[[], object], calls: int) -> Timer:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return functools.partial(replay_us, graph, calls)


def timers(cases: dict[Setting, list[Layer]], x: Tensor, values: Tensor) -> dict[Setting, Timer]:
    """Each case is first checked against the product with the weights' values."""
    expected = x.float() @ values.T
    calls = max(48 if len(x) <= 256 else 2, *map(len, cases.values()))
    for name, layers in cases.items():
        for layer in layers:
            if not (error := float((layer(x) - expected).norm() / expected.norm())) < 0.015:
                raise ArithmeticError(f"{name} is off by {error:.1%}")

    def rotate(layers: list[Layer]) -> None:
        for call in range(calls):
            layers[call % len(layers)](x)

    return {name: graphed(functools.partial(rotate, each), calls) for name, each in cases.items()}


@functools.cache
def read_us(size: int) -> float:
    result = perclock.measure(f"read,bytes={size}", regime="interleaved", budget=0.1)
    return 1e6 * float(result.measurement().time_s or "nan")


def cublas(kind: str, q: Any, _tokens: int) -> dict[Setting, list[Layer]]:
    copies = [FORMATS[kind].dequantize(q).bfloat16() for _ in copies_for(q)]
    linear = torch.nn.functional.linear
    return {Setting("cuBLAS", False): [functools.partial(linear, weight=each) for each in copies]}


class Cell(NamedTuple):
    us: float
    gain: float  # over the peer's best setting
    plain_gain: float  # the same, where neither overlaps
    text: str


def cell(name: str, found: dict[Setting, float], size: int) -> Cell:
    own, own_plain = (found.pop(Setting("ours", overlaps)) for overlaps in (True, False))
    gain = min(found.values()) / own
    plain_gain = min(us for setting, us in found.items() if not setting.overlaps) / own_plain
    text = (
        f"{name}: {own:.2f} µs, {gain:.2f}×, {read_us(size) / own:.0%} of a read; "
        f"without dependent launch {own_plain:.2f} µs, {plain_gain:.2f}×"
    )
    return Cell(own, gain, plain_gain, text)


def in_one_run(peer: Peer, kinds: Iterable[str], m: int, n: int, k: int) -> dict[str, Cell]:
    w, x = randn(n, k), randn(m, k)
    weights = {kind: FORMATS[kind].quantize(w) for kind in kinds}
    cases = {kind: ours(kind, q) | peer(kind, q, m) for kind, q in weights.items()}
    runs = {
        (kind, setting): timer
        for kind, q in weights.items()
        for setting, timer in timers(cases[kind], x, FORMATS[kind].dequantize(q)).items()
    }
    found = in_turns(runs, 20)
    return {
        kind: cell(
            f"{kind} {m}x{n}x{k}",
            {setting: found[kind, setting] for setting in cases[kind]},
            q.codes.nbytes + q.scales.nbytes,
        )
        for kind, q in weights.items()
    }


def against(peer: Peer, tokens: tuple[int, ...], least: float, bar: float) -> Iterator[Figure]:
    runs = [in_one_run(peer, FORMATS, m, n, k) for m in tokens for n, k in SHAPES]
    for kind in FORMATS:
        cells = [run[kind] for run in runs]
        yield from ((each.text, each.gain >= least) for each in cells)
        gain = geometric_mean(each.gain for each in cells)
        plain = geometric_mean(each.plain_gain for each in cells)
        yield f"{kind}, M={tokens}: {gain:.3f}×; without dependent launch {plain:.3f}×", gain >= bar
    ratio = geometric_mean(run["mxfp4"].us / run["nvfp4"].us for run in runs)
    yield f"M={tokens}: mxfp4 takes {ratio:.3f} of nvfp4's time", ratio <= 1


def few_tokens(_: None) -> Iterator[Figure]:
    return against(humming, (1, 16), 1.05, 1.25)


def more_tokens(_: None) -> Iterator[Figure]:
    return against(humming, (64, 256), 0, 1.35)


def many_tokens(_: None) -> Iterator[Figure]:
    return against(cublas, (4096,), 0, 0.98)


def untuned(_: None) -> Iterator[Figure]:
    for each in (in_one_run(humming, ["nvfp4"], *shape)["nvfp4"] for shape in UNTUNED):
        yield each.text, each.gain >= 1 / 1.05


def through(blocks: list[list[Any]], x: Tensor, dependent: bool | None) -> None:
    for block in blocks:
        for weights in block:
            x = perclock.nvfp4.linear(x[:, : weights.shape[1]], weights, dependent_launch=dependent)


def chain(_: None) -> Iterator[Figure]:
    """The four linears of 32 blocks of Llama-3.1-8B, each of which reads the one before."""
    blocks, reads = {}, {}
    for kind, module in FORMATS.items():
        block = [module.quantize(randn(n, k)) for n, k in LLAMA_BLOCK]
        blocks[kind] = [[module.prepare(q) for q in block] for _ in range(32)]
        reads[kind] = sum(read_us(q.codes.nbytes + q.scales.nbytes) for q in block)
    for tokens, bar in (1, 1.0), (16, 1.1), (128, 1.8):
        x = randn(tokens, 4096)
        runs = {
            Setting(kind, overlaps): graphed(functools.partial(through, each, x, dependent), 32)
            for kind, each in blocks.items()
            for overlaps, dependent in DEPENDENT_LAUNCH.items()
        }
        found = in_turns(runs, 20)
        for kind, read in reads.items():
            us, plain = found[Setting(kind, True)], found[Setting(kind, False)]
            text = (
                f"{kind}, M={tokens}: {us:.1f} µs a block, {us / read:.2f}× a read; "
                f"without dependent launch {plain:.1f} µs, {plain / read:.2f}×"
            )
            yield text, us <= bar * read and us <= found[Setting("nvfp4", True)]


CHECKS = few_tokens, more_tokens, many_tokens, chain, untuned


if __name__ == "__main__":
    sys.exit(hold_with_pytorch(__doc__, CHECKS))
