"""Checks lossless.linear and lossless.pack against their targets, on an idle H200.

    python3 benchmarks/lossless.py [--perclock PATH] [--keep FOLDER] [--model PATH] [CHECK ...]

It takes about 3 minutes. `real_weights` and `packing` need PyTorch, the installed package, and a
Llama-like model in one safetensors file of BF16. docs/figures.md has the current figures.
"""

import argparse
import json
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bars import Figure, hold_and_keep, parser_for
from products import Rows, Shape, micros, run_each, text_of, with_interval

WEIGHTS = (19456, 2560), (34816, 5120)
OTHER_SHAPES = [
    (1, 4096, 4096), (1, 5120, 17408), (16, 19456, 2560), (16, 34816, 5120), (64, 19456, 2560),
    (1024, 19456, 2560), (4096, 19456, 2560),
]  # fmt: skip


def size_of(measurement: Any) -> float:
    sizes = measurement["configuration"]
    return float(sizes["packed_bytes"] / sizes["plain_bytes"])


def describe(measured: Rows, compared: Rows, baseline: str) -> str:
    ours = measured["ours"]
    return (
        f"size {size_of(ours):.4f}; {with_interval(ours['time_s'], 1e6, 2)} µs, "
        f"{baseline} {with_interval(measured[baseline]['time_s'], 1e6, 2)} µs, "
        f"so {with_interval(compared['ours']['speedup'], 1, 3)}×; "
        f"{ours['cycles_per_unit']['value']:.2f} cycles per 64 weights, "
        f"over a floor of {ours['dram_floor_per_unit']:.2f}"
    )


def against_baselines(
    args: argparse.Namespace, label: str, cases: list[tuple[Shape, str]], has_bars: bool = True
) -> Iterator[Figure]:
    """Each case is a shape, and the operand kind of its weights."""
    runs = []
    for shape, weights in cases:
        keys = f"shape={text_of(shape)},b={weights}"
        runs.append(
            [
                f"gemm,{keys},name=cuBLAS",
                f"lossless,{keys},name=ours",
                f"lossless,{keys},variant=plain,name=plain",
            ]
        )
        runs.append(
            [
                f"lossless,dtype=e4m3,{keys},variant=plain,name=plain",
                f"lossless,dtype=e4m3,{keys},name=ours",
                f"read,bytes={shape[1] * shape[2]},name=read",
            ]
        )
    found = run_each(args, label, runs, "interleaved", "0.5s")
    for (shape, _), bf16, fp8 in zip(cases, found[::2], found[1::2], strict=True):
        size, speedup = size_of(bf16[0]["ours"]), bf16[1]["ours"]["speedup"]["low"]
        text = f"BF16 {text_of(shape)}: {describe(*bf16, 'cuBLAS')}"
        text += f"; plain {micros(bf16[0]['plain']):.2f} µs"
        yield text, not has_bars or (size <= 0.76 and speedup >= 1.2)

        size, speedup = size_of(fp8[0]["ours"]), fp8[1]["ours"]["speedup"]["low"]
        share = micros(fp8[0]["read"]) / micros(fp8[0]["plain"])
        text = f"FP8 {text_of(shape)}: {describe(*fp8, 'plain')}; plain is {share:.1%} of a read"
        yield text, not has_bars or (size <= 0.94 and speedup >= 0.9 and share >= 0.8)


def gaussian(args: argparse.Namespace) -> Iterator[Figure]:
    cases = [((m, n, k), "normal") for n, k in WEIGHTS for m in (1, 8)]
    return against_baselines(args, "gaussian", cases)


def other_shapes(args: argparse.Namespace) -> Iterator[Figure]:
    return against_baselines(args, "other", [(shape, "normal") for shape in OTHER_SHAPES], False)


def tensors_of(path: str) -> dict[str, Any]:
    import torch

    whole = bytearray(Path(path).read_bytes())
    start = 8 + struct.unpack_from("<Q", whole)[0]
    entries = json.loads(whole[8:start])
    data = torch.frombuffer(whole, dtype=torch.bfloat16, offset=start)
    return {
        name: data[entry["data_offsets"][0] // 2 : entry["data_offsets"][1] // 2].view(
            entry["shape"]
        )
        for name, entry in entries.items()
        if entry.get("dtype") == "BF16"
    }


def tiled_layer(args: argparse.Namespace, n: int, k: int) -> Any:
    """The gate and up projections of the model's middle layer, repeated along both axes."""
    import torch

    tensors = tensors_of(args.model)
    gates = [name for name in tensors if name.endswith("mlp.gate_proj.weight")]
    middle = sorted(gates, key=lambda name: (len(name), name))[len(gates) // 2]
    both = torch.cat([tensors[middle], tensors[middle.replace("gate_", "up_")]])
    return both.repeat(-(-n // both.shape[0]), -(-k // both.shape[1]))[:n, :k].contiguous()


def real_weights(args: argparse.Namespace) -> Iterator[Figure]:
    if args.model is None:
        yield "skipped, for want of --model", True
        return
    import torch

    with tempfile.TemporaryDirectory() as scratch:
        cases = []
        for n, k in WEIGHTS:
            entry = {"dtype": "BF16", "shape": [n, k], "data_offsets": [0, 2 * n * k]}
            header = json.dumps({"weight": entry}).encode()
            path = Path(scratch, f"{n}x{k}.safetensors")
            with path.open("wb") as file:
                file.write(struct.pack("<Q", len(header)) + header)
                file.write(tiled_layer(args, n, k).view(torch.int16).numpy().tobytes())
            cases += [((m, n, k), f"file:{path}") for m in (1, 8)]
        yield from against_baselines(args, "real", cases)


def packing(args: argparse.Namespace) -> Iterator[Figure]:
    """From the start of the call to its end, copies included. The slowest of three counts."""
    if args.model is None:
        yield "skipped, for want of --model", True
        return
    import torch

    from perclock import lossless

    large = tiled_layer(args, *WEIGHTS[1])
    scales = large.float().abs().amax(1, keepdim=True) / 448
    models = {
        "the model": {name: w for name, w in tensors_of(args.model).items() if w.dim() == 2},
        "BF16 34816x5120": {"w": large},
        "FP8 34816x5120": {"w": (large / scales).to(torch.float8_e4m3fn), "w_scale": scales},
    }
    for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
        lossless.pack(large[:32].to(device))  # the first call loads CUDA's libraries
        for label, on_cpu in models.items():
            model = {name: w.to(device) for name, w in on_cpu.items()}
            size = sum(w.nbytes for w in model.values())
            times_s = []
            for _ in range(3):
                start_s = time.monotonic()
                packed = lossless.pack_model(model, progress=False)
                times_s.append(time.monotonic() - start_s)
            speed = size / 1e6 / max(times_s)
            share = sum(each.nbytes for each in packed.values()) / size
            text = f"{label}, {size / 1e6:.0f} MB on the {device}: {speed:.0f} MB/s, to {share:.4f}"
            yield text, speed >= 500


CHECKS = (gaussian, real_weights, other_shapes, packing)


def main() -> int:
    parser = parser_for(__doc__, CHECKS)
    parser.add_argument("--perclock", default="build/release/perclock", help="the binary")
    parser.add_argument("--model", metavar="PATH", help="a safetensors file")
    return hold_and_keep(parser, CHECKS)


if __name__ == "__main__":
    sys.exit(main())
