"""Triton's and Inductor's autotuners through perclock, and tune on an autotuned kernel."""

import json
import time

import pytest
from conftest import on_gpu

import perclock
from perclock._bench.autotuning import race

try:
    import triton
    import triton.language as tl
except ImportError:
    triton = None


@pytest.fixture(autouse=True)
def _own_timers_again():
    yield
    perclock.integrations.disable()


def test_a_race_ranks_more_candidates_than_a_comparison_takes_and_drops_losers():
    calls = [0] * 70

    def candidate(index):
        def call():
            calls[index] += 1
            end = time.perf_counter() + (20e-6 if index == 41 else 400e-6)
            while time.perf_counter() < end:
                pass

        return call

    times = race([candidate(index) for index in range(70)], device="host", cache="warm")
    assert times.index(min(times)) == 41
    assert calls[41] > calls[0]


def test_unknown_names_are_refused():
    for names in (), ("triton", "tritn"):
        with pytest.raises(perclock.InputError, match="triton, inductor, helion"):
            perclock.integrations.enable(*names)


def autotuned(**options):
    """Its configurations: slow, wrong, fast, and one that cannot be compiled."""
    on_gpu("torch")
    pytest.importorskip("triton")
    settings = [(50, 0), (1, 1), (1, 0), (-1, 0), (20, 0)]
    configs = [triton.Config({"rounds": r, "skipped": s}) for r, s in settings]

    @triton.autotune(configs, key=["count"], **options)
    @triton.jit
    def add_one(x, out, count, rounds: tl.constexpr, skipped: tl.constexpr):
        tl.static_assert(rounds > 0)
        at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        for _ in range(rounds):
            values = tl.load(x + at, at < count, volatile=True)
            tl.store(out + at, values + 1, at < count - 5 * skipped)
            tl.debug_barrier()

    return add_one


def test_triton_picks_through_a_race_and_keeps_its_own_picks_apart(tmp_path, monkeypatch):
    torch = on_gpu("torch")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    x, out = torch.randn(2, 1 << 20, device="cuda")
    autotuned(cache_results=True)[(1024,)](x, out, len(x))
    perclock.integrations.enable("triton")
    monkeypatch.setattr(triton.testing, "do_bench", None)
    kernel = autotuned(cache_results=True)
    kernel[(1024,)](x, out, len(x))
    assert kernel.best_config.kwargs["rounds"] == 1
    stored = [json.loads(each.read_text()) for each in tmp_path.rglob("*.autotune.json")]
    assert len(stored) == 2
    assert all(len(times) == 3 for each in stored for _, times in each["configs_timings"])


def test_tune_takes_an_autotuned_kernel_and_drops_its_wrong_configuration():
    torch = on_gpu("torch")
    kernel = autotuned()
    kernel.configs.insert(0, kernel.configs.pop(1))  # the wrong one comes first
    x, out = torch.randn(1 << 20, device="cuda"), torch.zeros(1 << 20, device="cuda")
    result = perclock.tune(kernel[(1024,)], inputs=(x, out, len(x)))
    print(result)
    assert result.best_config.kwargs == {"rounds": 1, "skipped": 0}
    failed = {each.name.split(",num_warps")[0] for each in result.failures}
    assert failed == {"rounds=1,skipped=1", "rounds=-1,skipped=0"}
    assert not out.any()


def test_inductors_timer_gives_a_kernels_time_in_milliseconds():
    torch = on_gpu("torch")
    from torch._inductor.runtime.benchmarking import benchmarker

    x = torch.randn(1 << 25, device="cuda")
    own = benchmarker.benchmark_gpu(x.neg)
    perclock.integrations.enable("inductor")
    assert benchmarker.benchmark(x.neg, device="cuda") == pytest.approx(own, rel=0.2)
    assert len(benchmarker.benchmark_gpu(x.neg, return_mode="all")) > 1
