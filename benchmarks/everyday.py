"""How long an answer takes with default settings, and how good it is, on an idle H100 or H200.

    python3 benchmarks/everyday.py [CHECK ...]

All checks together take about six minutes. docs/figures.md has the current figures.
"""

import functools
import itertools
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any, TypeVar
from unittest import mock

import torch
import triton
import triton.language as tl
from bars import Figure, hold_with_pytorch
from cold_cache import WIDTH, kernel, randn, rms_norm
from own_kernels import chain, gemm, twice

import perclock

try:
    import helion
    import helion.language as hl
except ImportError:
    helion = None

T = TypeVar("T")


def timed(action: Callable[[], T]) -> tuple[T, float]:
    torch.cuda.synchronize()
    start_s = time.monotonic()
    return action(), time.monotonic() - start_s


def against_a_long_run(run: Callable[..., perclock.Result], most_s: float) -> Iterator[Figure]:
    time.sleep(1)
    quick, wall_s = timed(run)
    long = run(budget=30)
    watts = max(float(each.power_w or 0) for each in quick.measurements)
    yield f"takes {wall_s:.2f} s, at up to {watts:.0f} W", wall_s <= most_s
    for name in dict.fromkeys(each.name for each in quick.measurements):
        ours, theirs = (float(each.measurement(name).time_s or "nan") for each in (quick, long))
        error = ours / theirs - 1
        yield f"{name}: {1e6 * ours:.3f} µs, {error:+.2%} from a 30 s run", abs(error) <= 0.005


def short_kernel(_: None) -> Iterator[Figure]:
    call = functools.partial(chain[(1,)], 320, torch.zeros(1, device="cuda"))
    call()
    yield from against_a_long_run(functools.partial(perclock.measure, call, name="chain"), 1.5)


def three_norms(_: None) -> Iterator[Figure]:
    def eager(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * w

    def fused(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.rms_norm(x, w.shape, w, 1e-6)

    def own(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        rms_norm[(len(x),)](x, w, out, WIDTH, num_warps=8)
        return out

    inputs = randn(4096, WIDTH), randn(WIDTH)
    cases = [eager, fused, own]
    for each in cases:
        each(*inputs)
    yield from against_a_long_run(functools.partial(perclock.compare, cases, inputs=inputs), 4)


def hot_gemm(_: None) -> Iterator[Figure]:
    yield from against_a_long_run(functools.partial(perclock.measure, gemm(), name="GEMM"), 10)


def do_bench(_: None) -> Iterator[Figure]:
    out = torch.zeros(1, device="cuda")
    calls = {f"a chain of {n}": functools.partial(chain[(1,)], n, out) for n in (320, 32000)}
    for name, call in (calls | {"an RMSNorm of 8 MiB": kernel("RMSNorm", 8)}).items():
        call()
        time.sleep(1)
        ours, theirs = (
            median(timed(functools.partial(timer, call))[1] for _ in range(5))
            for timer in (perclock.do_bench, triton.testing.do_bench)
        )
        yield f"{name} takes {1e3 * ours:.0f} ms, and Triton's {1e3 * theirs:.0f}", ours <= theirs
    worst = max(twice(perclock.do_bench)[0] for _ in range(5))
    yield f"two calls on a hot GEMM differ by {worst:.2%} at worst", worst <= 0.01


def jax_softmax(_: None) -> Iterator[Figure]:
    """The kernel's duration is from PyTorch's profiler, which keeps CUPTI: run this last."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    softmax = jax.jit(jax.nn.softmax)
    xs = [jax.random.normal(jax.random.key(seed), (4096, 4096)) for seed in range(4)]
    ours = float(perclock.measure(lambda: softmax(xs[0])).measurement().time_s or "nan")
    calls = 100
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        jax.block_until_ready([softmax(xs[call % 4]) for call in range(calls)])
    theirs = 1e-6 * sum(event.device_time for event in profile.events()) / calls
    yield f"{1e6 * ours:.2f} µs, and its kernel {1e6 * theirs:.2f}", abs(ours / theirs - 1) <= 0.05


@triton.jit
def tiled_gemm(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    size: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    group, place = (
        tl.program_id(0) // (8 * size // columns),
        tl.program_id(0) % (8 * size // columns),
    )
    i = (group * 8 + place % 8) * rows + tl.arange(0, rows)[:, None]
    j = place // 8 * columns + tl.arange(0, columns)[None, :]
    total = tl.zeros((rows, columns), tl.float32)
    for start in range(0, size, depth):
        k = start + tl.arange(0, depth)
        total = tl.dot(
            tl.load(a + i * size + k[None, :]), tl.load(b + j * size + k[:, None]), total
        )
    tl.store(c + i * size + j, total.to(tl.bfloat16))


def gemm_configs() -> list[triton.Config]:
    tiles = (128, 256, 8), (256, 128, 8), (128, 128, 4), (128, 128, 8), (64, 256, 4), (64, 128, 4)
    pipelines = (32, 3), (32, 4), (32, 5), (64, 3), (64, 4)
    return [
        triton.Config({"rows": m, "columns": n, "depth": k}, num_warps=warps, num_stages=stages)
        for (m, n, warps), (k, stages) in itertools.product(tiles, pipelines)
    ]


def triton_autotune(_: None) -> Iterator[Figure]:
    size = 4096
    arguments = (*(randn(size, size) for _ in range(3)), size)
    configs = gemm_configs()

    def grid(meta: dict[str, int]) -> tuple[int]:
        return (size // meta["rows"] * (size // meta["columns"]),)

    def launch(config: triton.Config) -> None:
        tiled_gemm[grid](*arguments, **config.all_kwargs())

    def pick(order: list[triton.Config]) -> triton.Config:
        tuned = triton.autotune(order, key=["size"])(tiled_gemm)
        tuned[grid](*arguments)
        return tuned.best_config

    for config in configs:
        launch(config)
    trials = []
    for seed in range(10):
        order = random.Random(seed).sample(configs, len(configs))
        theirs = timed(functools.partial(pick, order))
        perclock.integrations.enable("triton")
        trials.append((timed(functools.partial(pick, order)), theirs))
        perclock.integrations.disable()

    picks = list(dict.fromkeys(config for trial in trials for config, _ in trial))
    cases = {
        str(config): functools.partial(launch, config) for config in (picks + configs)[:2] + picks
    }
    sustained = perclock.compare(cases, regime="sustained", check=False)
    for (ours, our_s), (theirs, their_s) in trials:
        a, b = (1e6 * float(sustained.measurement(str(x)).time_s or "nan") for x in (ours, theirs))
        yield (
            f"ours {a:.1f} µs in {our_s:.2f} s; Triton's {b:.1f} µs in {their_s:.2f} s",
            a <= 1.01 * b and our_s <= 1.5 * their_s,
        )


def counting(module: str, name: str) -> Any:
    """Counts the calls of one of perclock's timers."""
    target = sys.modules[f"perclock.integrations.{module}"]
    return mock.patch.object(target, name, wraps=getattr(target, name))


def inductor(_: None) -> Iterator[Figure]:
    a, b = randn(1024, 1024), randn(1024, 1024)
    perclock.integrations.enable("inductor")
    compiled = torch.compile(lambda: (a @ b).relu(), mode="max-autotune-no-cudagraphs")
    with counting("_inductor", "sample") as timer, torch._inductor.utils.fresh_cache():
        out, wall_s = timed(compiled)
    perclock.integrations.disable()
    is_right = torch.allclose(out, (a @ b).relu(), rtol=0.02, atol=0.1)
    yield f"timed {timer.call_count} candidates, in {wall_s:.0f} s", is_right and timer.called


def helion_search(_: None) -> Iterator[Figure]:
    if helion is None:
        yield "Helion cannot be imported", False
        return
    perclock.integrations.enable("helion")

    @helion.kernel(autotune_effort="quick", autotune_max_generations=1)
    def double(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        for tile in hl.tile(x.size()):
            out[tile] = 2 * x[tile]
        return out

    x = randn(4096, 4096)
    with counting("_helion", "race") as timer:
        out, wall_s = timed(lambda: double(x))
    perclock.integrations.disable()
    yield (
        f"ran {timer.call_count} races, in {wall_s:.0f} s",
        torch.equal(out, 2 * x) and timer.called,
    )


CHECKS = (
    short_kernel,
    three_norms,
    hot_gemm,
    do_bench,
    triton_autotune,
    inductor,
    helion_search,
    jax_softmax,
)


if __name__ == "__main__":
    sys.exit(hold_with_pytorch(__doc__, CHECKS))
