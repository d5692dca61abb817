"""The FP4 GEMM against cuBLAS and its own variants, on an idle H100 or H200.

    python3 benchmarks/fp4_linear.py [--format mxfp4] [--keep FOLDER] [--model PATH] [CHECK ...]

It takes about 6 minutes. `pytorch` and `real_layers` need the installed package, and the latter a
model. docs/figures.md has the current figures.
"""

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean, mean

from bars import Figure, hold_and_keep, parser_for
from products import Rows, Shape, micros, run_each, text_of, with_interval

SHAPES = (5120, 17408), (34816, 5120), (8192, 8192), (4096, 4096)
BARS_AGAINST_CUBLAS = {256: 0.7, 1024: 0.8, 4096: 0.98}

# No N×K of these is in the built-in table.
UNTUNED = [
    (1, 7168, 7168), (1, 3584, 18944), (2, 22016, 4096), (4, 1536, 8960), (8, 12288, 3072),
    (8, 5120, 13824), (12, 2048, 8192), (16, 14336, 4096), (24, 3072, 3072), (32, 27648, 5120),
    (48, 4608, 3584), (64, 8192, 28672), (96, 11008, 4096), (128, 2880, 2880), (200, 7168, 2048),
    (384, 4096, 11008), (640, 10240, 8192), (1500, 5120, 5120), (3000, 13824, 5120),
    (6144, 3584, 3584),
]  # fmt: skip
VARIANTS = ["mma", "wgmma", *(f"wgmma{rows}" for rows in range(64, 321, 64)), "expand"]


def cases_of(kind: str, shape: Shape) -> list[str]:
    return [f"gemm,shape={text_of(shape)},name=cublas", f"{kind},shape={text_of(shape)},name=ours"]


def describe(shape: Shape, measured: Rows, compared: Rows) -> str:
    ours = measured["ours"]
    return (
        f"{text_of(shape)}: {with_interval(ours['time_s'], 1e6, 2)} µs by "
        f"{ours['configuration']['variant']}; cuBLAS {micros(measured['cublas']):.1f} µs, "
        f"so {with_interval(compared['ours']['speedup'], 1, 3)}×"
    )


def against_cublas(args: argparse.Namespace, regime: str, budget: str) -> Iterator[Figure]:
    for m, bar in BARS_AGAINST_CUBLAS.items():
        shapes = [(m, n, k) for n, k in SHAPES]
        found = run_each(
            args, f"{regime}{m}", [cases_of(args.format, s) for s in shapes], regime, budget
        )
        for shape, (measured, compared) in zip(shapes, found, strict=True):
            yield describe(shape, measured, compared), True
        gain = geometric_mean(compared["ours"]["speedup"]["value"] for _, compared in found)
        yield f"M={m}: {gain:.3f}× cuBLAS", gain >= bar


def interleaved(args: argparse.Namespace) -> Iterator[Figure]:
    return against_cublas(args, "interleaved", "0.5s")


def sustained(args: argparse.Namespace) -> Iterator[Figure]:
    return against_cublas(args, "sustained", "18s")


def dispatcher(args: argparse.Namespace) -> Iterator[Figure]:
    runs = [
        [f"{args.format},shape={text_of(shape)},variant={v},name={v}" for v in ("auto", *VARIANTS)]
        for shape in UNTUNED
    ]
    losses = []
    found = run_each(args, "dispatcher", runs, "interleaved", "0.5s")
    for shape, (measured, compared) in zip(UNTUNED, found, strict=True):
        gain, best = max((each["speedup"]["value"], name) for name, each in compared.items())
        losses.append(max(gain - 1, 0))
        chosen = measured["auto"]["configuration"]["variant"]
        yield f"{text_of(shape)}: {chosen} is {losses[-1]:.1%} slower than {best}", True
    yield f"{mean(losses):.1%} on average; at worst {max(losses):.1%}", mean(losses) <= 0.03


def pytorch(_: argparse.Namespace) -> Iterator[Figure]:
    """Small GEMMs, beside PyTorch on the dequantized weights. They have no target."""
    import torch

    import perclock

    for m, n, k in (16, 128, 128), (32, 256, 256), (64, 512, 512):
        x = torch.randn(m, k, device="cuda", dtype=torch.bfloat16)
        q = perclock.nvfp4.quantize(torch.randn(n, k, device="cuda"))
        values = perclock.nvfp4.dequantize(q).bfloat16()
        compiled = torch.compile(lambda a, b: torch.nn.functional.linear(a, b), dynamic=False)
        compiled(x, values)
        cases = {
            "eager": partial(torch.nn.functional.linear, x, values),
            "compiled": partial(compiled, x, values),
            "ours": partial(
                perclock.nvfp4.linear, x, perclock.nvfp4.prepare(q), dependent_launch=False
            ),
        }
        result = perclock.compare(cases, regime="interleaved", launch="graph", budget=1)
        for each in result.to_dict()["measurements"]:
            yield f"{m}x{n}x{k}, {each['name']}: {with_interval(each['time_s'], 1e6, 2)} µs", True


def real_layers(args: argparse.Namespace) -> Iterator[Figure]:
    """The first block of a Llama-like model, through the compiled module, against FP64."""
    if args.model is None:
        yield "skipped, for want of --model", True
        return
    import torch

    from perclock import nvfp4

    for name in "self_attn.q_proj", "mlp.gate_proj", "mlp.down_proj":
        q = nvfp4.load(args.model, f"model.layers.0.{name}")
        values = torch.tensor(nvfp4.dequantize(q), device="cuda").double()
        layer = torch.compile(nvfp4.Linear(q), fullgraph=True)
        worst = 0.0
        for m in 1, 40, 700:
            x = torch.randn(m, q.shape[1], device="cuda").bfloat16()
            exact, sizes = x.double() @ values.T, x.double().abs() @ values.abs().T
            allowed = 2**-8 * exact.abs() + (q.shape[1] + 8) * 2**-23 * sizes
            worst = max(worst, float(((layer(x) - exact).abs() / allowed).max()))
        yield f"{name} {q.shape}: the worst element is at {worst:.0%} of the bound", worst <= 1


CHECKS = (interleaved, sustained, dispatcher, pytorch, real_layers)


def main() -> int:
    parser = parser_for(__doc__, CHECKS)
    parser.add_argument("--format", choices=["nvfp4", "mxfp4"], default="nvfp4")
    parser.add_argument("--perclock", default="build/release/perclock", help="the binary")
    parser.add_argument("--model", metavar="PATH", help="a checkpoint, for real_layers")
    return hold_and_keep(parser, CHECKS)


if __name__ == "__main__":
    sys.exit(main())
