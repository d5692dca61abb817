"""Compares a callable's cold-cache figures with a plain CUDA graph over rotating buffers.

    python3 benchmarks/cold_cache.py [CHECK ...]

All checks together take about a minute on an idle H100 or H200. docs/figures.md has the figures.
"""

import ctypes
import functools
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median

import torch
import triton
import triton.language as tl
from bars import Figure, hold_with_pytorch

import perclock

Call = Callable[[], object]
WIDTH = 4096


@triton.jit
def rms_norm(x: tl.tensor, weight: tl.tensor, out: tl.tensor, width: tl.constexpr) -> None:
    at = tl.program_id(0) * width + tl.arange(0, width)
    row = tl.load(x + at).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + 1e-6) * tl.load(weight + tl.arange(0, width))
    tl.store(out + at, (row * scale).to(tl.bfloat16))


@triton.jit
def row_sums(x: tl.tensor, out: tl.tensor, width: tl.constexpr, policy: tl.constexpr) -> None:
    at = tl.program_id(0) * width + tl.arange(0, width)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + at, eviction_policy=policy)))


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def kernel(kind: str, mib: int) -> Call:
    """On buffers of its own, of `mib` each."""
    rows = (mib << 20) // (2 * WIDTH)
    x, out, weight = randn(rows, WIDTH), randn(rows, WIDTH), randn(WIDTH)
    other = randn(rows, WIDTH) if kind == "add" else x
    calls: dict[str, Call] = {
        "fill": lambda: out.fill_(1.5),
        "copy": lambda: out.copy_(x),
        "RMSNorm": lambda: rms_norm[(rows,)](x, weight, out, WIDTH, num_warps=8),
        "add": lambda: torch.add(x, other, out=out),
        "sum": lambda: row_sums[(rows,)](x, out, WIDTH, "", num_warps=8),
    }
    return calls[kind]


def gemm(size: int) -> Call:
    a, b, out = (randn(size, size) for _ in range(3))
    return lambda: torch.mm(a, b, out=out)


def rotating_us(make: Callable[[], Call], mib: int) -> float:
    """By PyTorch's graphs and events alone, over 1 GiB of buffers, on a GPU that has rested."""
    calls = [make() for _ in range(1024 // mib)]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        calls[0]()
    with torch.cuda.graph(graph, stream=stream):
        for call in 2 * calls:
            call()
    times_ms = []
    for _ in range(9):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        time.sleep(0.03)
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times_ms.append(start.elapsed_time(end))
    return float(1e3 * median(times_ms) / (2 * len(calls)))


def time_us(result: perclock.Result, name: str | None = None) -> float:
    return 1e6 * float(result.measurement(name).time_s or "nan")


def against_graph(label: str, make: Callable[[], Call], mib: int) -> tuple[str, float, float]:
    """A line, the graph's time, and the larger of perclock's two errors."""
    truth = rotating_us(make, mib)
    call = make()
    result = perclock.measure(call, regime="interleaved", budget=0.1)
    cold, burst = time_us(result), 1e3 * perclock.do_bench(call)
    dirty = result.to_dict()["measurements"][0]["dirty_share"]
    line = (
        f"{label}: graph {truth:.2f} µs, measure {cold:.2f} ({cold / truth - 1:+.1%}), "
        f"do_bench {burst:.2f} ({burst / truth - 1:+.1%}); dirty share {dirty:.2f}"
    )
    return line, truth, max(abs(cold - truth), abs(burst - truth))


def writers(_: None) -> Iterator[Figure]:
    for kind in "fill", "copy", "RMSNorm", "add":
        for mib in 8, 32, 128:
            make = functools.partial(kernel, kind, mib)
            line, truth, error = against_graph(f"{kind} of {mib} MiB", make, mib)
            yield line, error <= max(0.04 * truth, 0.3)


def readers_and_gemms(_: None) -> Iterator[Figure]:
    """They must not be charged for write-backs. A lone call also meets a cold instruction cache."""
    makers = [(f"sum of {mib} MiB", functools.partial(kernel, "sum", mib), mib) for mib in (8, 128)]
    makers += [(f"GEMM {n}³", functools.partial(gemm, n), 6 * n * n >> 20) for n in (2048, 4096)]
    for label, make, mib in makers:
        line, truth, error = against_graph(label, make, mib)
        yield line, error <= max(0.04 * truth, 0.3)


class AccessPolicyWindow(ctypes.Structure):
    _fields_ = (
        ("base", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("hit_ratio", ctypes.c_float),
        ("hit", ctypes.c_int),
        ("miss", ctypes.c_int),
        ("rest_of_the_union", ctypes.c_char * 40),
    )


def persisting(_: None) -> Iterator[Figure]:
    """The same loads of 4 MiB, plain and marked to stay in L2."""
    x, other, out = randn(512, WIDTH), randn(512, WIDTH), randn(512)
    set_attribute = ctypes.CDLL("libcuda.so.1").cuStreamSetAttribute

    def read(source: torch.Tensor, policy: str = "") -> None:
        row_sums[(512,)](source, out, WIDTH, policy)

    def through_a_window() -> None:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        set_attribute(stream, 1, ctypes.byref(AccessPolicyWindow(x.data_ptr(), x.nbytes, 1, 2, 1)))
        read(x)
        set_attribute(stream, 1, ctypes.byref(AccessPolicyWindow()))

    for name, marked in ("evict_last", lambda: read(x, "evict_last")), ("window", through_a_window):
        cases = {"plain": lambda: read(other), name: marked}
        result = perclock.compare(
            cases, regime="interleaved", budget=0.3, stream=torch.cuda.Stream()
        )
        plain, kept = time_us(result, "plain"), time_us(result, name)
        yield (
            f"{name}: {kept:.2f} µs against {plain:.2f}, {result.verdict}",
            abs(kept - plain) < 0.1,
        )


def beside_a_rival(_: None) -> Iterator[Figure]:
    """Inductor loads the input that both share with evict_last."""
    x, out, weight = randn(WIDTH, WIDTH), randn(WIDTH, WIDTH), randn(WIDTH)
    compiled = torch.compile(lambda: torch.nn.functional.rms_norm(x, (WIDTH,), weight, 1e-6))
    result = perclock.compare(
        {
            "triton": lambda: rms_norm[(WIDTH,)](x, weight, out, WIDTH, num_warps=8),
            "rival": compiled,
        },
        budget=18,  # which measures the clock sensitivity
    )
    ours = result.measurement("triton")
    assert ours.time_s is not None
    reach = max(
        abs((each or 0) / ours.time_s.value - 1) for each in (ours.time_s.low, ours.time_s.high)
    )
    yield f"sustained: {1e6 * ours.time_s.value:.2f} µs ±{reach:.1%}", reach < 0.02
    sensitivity = float(ours.clock_sensitivity or "nan")
    yield f"clock sensitivity {sensitivity:.2f}", abs(sensitivity) < 0.4


def against_itself(_: None) -> Iterator[Figure]:
    """Each case has its own dirty share measured, whose noise must not decide a verdict."""
    for kind, mib in ("RMSNorm", 8), ("RMSNorm", 32), ("add", 8), ("add", 32):
        call = kernel(kind, mib)
        results = [
            perclock.compare([call, call], regime="interleaved", budget=0.1, seed=seed)
            for seed in range(10)
        ]
        winners = sum(each.verdict in ("faster", "slower") for each in results)
        times = [1e6 * float(m.time_s or "nan") for each in results for m in each.measurements]
        shares = [m["dirty_share"] for each in results for m in each.to_dict()["measurements"]]
        line = (
            f"{kind} of {mib} MiB: {min(times):.2f} to {max(times):.2f} µs, dirty share "
            f"{min(shares):.2f} to {max(shares):.2f}, {winners} winners"
        )
        yield line, winners == 0


CHECKS = (writers, readers_and_gemms, persisting, against_itself, beside_a_rival)


if __name__ == "__main__":
    sys.exit(hold_with_pytorch(__doc__, CHECKS))
