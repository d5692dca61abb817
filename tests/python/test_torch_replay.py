"""On a GPU: a graph never changes what is measured, and each figure is held against others."""

import functools
import itertools
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import pytest
from test_torch import QUICK, Gemm, pytestmark, randn, tl, torch, triton  # noqa: F401

import perclock


@triton.jit
def chain(steps, out):
    x = tl.full((1,), 1.0, tl.float32)
    for _ in range(tl.minimum(tl.load(steps), 100_000).to(tl.int32)):
        x = x * 0.999 + 0.5
    tl.store(out + tl.arange(0, 1), x)


@triton.jit(do_not_specialize=["steps"])
def released_early(steps, out, overlap: tl.constexpr):
    if overlap:
        tl.extra.cuda.gdc_launch_dependents()
    x = tl.full((1,), 1.0, tl.float32)
    for _ in range(steps):
        x = x * 0.999 + 0.5
    tl.store(out + 1 + tl.arange(0, 1), x)
    if overlap:
        tl.extra.cuda.gdc_wait()
    tl.store(out + tl.arange(0, 1), x)


@pytest.fixture
def out():
    return torch.zeros(2, device="cuda")


@pytest.fixture
def cycles_of_a_chain(out):
    steps = torch.tensor([40_000], device="cuda")
    return perclock.measure(lambda: chain[(1,)](steps, out), **QUICK).measurement().cycles.value


def findings(result):
    """In a new process, pytest's own has the GPU open too."""
    return [
        each
        for each in result.findings
        if each.code != "telemetry_disagrees" and "had the GPU open" not in each.message
    ]


def codes(result):
    return {each.code for each in findings(result)}


def in_a_new_process(function, prelude=""):
    program = f"from test_torch_replay import *\n{prelude}\n{function.__name__}()"
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("every", [1, 24])
@pytest.mark.parametrize("pinned", [True, False])
def test_a_temporary_upload_is_timed_by_plain_calls(out, cycles_of_a_chain, pinned, every):
    turns, steps = itertools.count(), torch.tensor([40_000], device="cuda")

    def call():
        if next(turns) % every == 0:
            steps.copy_(torch.tensor([40_000], pin_memory=pinned), non_blocking=True)
        chain[(1,)](steps, out)

    m = perclock.measure(call, **QUICK).measurement()
    assert m.launch == "gated"
    assert m.cycles.value == pytest.approx(cycles_of_a_chain, rel=0.15)
    assert torch.ones(3, pin_memory=True).cuda(non_blocking=True).sum() == 3


@pytest.mark.parametrize("first", range(0, 16, 5))
def test_a_call_that_waits_every_16th_time_gets_its_time(out, cycles_of_a_chain, first):
    turns, steps = itertools.count(first), torch.tensor([40_000], device="cuda")

    def call():
        chain[(1,)](steps, out)
        if next(turns) % 16 == 15:
            out[0].item()

    result = perclock.measure(call, budget=0.3)
    assert (result.measurement().launch, codes(result)) == ("gated", {"host_bound"})
    assert result.measurement().cycles.value == pytest.approx(cycles_of_a_chain, rel=0.15)
    with pytest.warns(perclock.FindingWarning, match="host_bound"):
        assert perclock.do_bench(call) > 0


def test_an_argument_that_changes_from_call_to_call_is_not_frozen(out):
    steps = itertools.count(1000)
    result = perclock.measure(lambda: released_early[(1,)](next(steps), out, False), **QUICK)
    assert (result.measurement().launch, codes(result)) == ("gated", set())


def test_a_state_that_each_call_replaces_stays_right():
    state, calls = torch.zeros(1000, device="cuda"), 0

    def step():
        nonlocal state, calls
        state, calls = state + 1, calls + 1

    assert perclock.measure(step, **QUICK).measurement().launch == "gated"
    assert (state == calls).all()


@pytest.mark.parametrize("launch", ["graph", "gated"])
def test_calls_that_overlap_get_their_latency_and_their_period(out, launch):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("programmatic dependent launch needs sm_90")
    cases = {
        "plain": lambda: released_early[(1,)](10_000, out, False),
        "early": lambda: released_early[(1,)](10_000, out, True, launch_pdl=True),
    }
    result = perclock.compare(cases, cache="warm", launch=launch, **QUICK)
    plain, early = result.measurements
    assert (codes(result), plain.overlapped_s) == ({"calls_overlap"}, None)
    assert early.cycles.value == pytest.approx(plain.cycles.value, rel=0.1)
    assert early.overlapped_s < early.time_s.value / 4


def test_work_on_the_default_stream_never_runs_before_what_it_reads():
    x, total, calls = torch.ones(1000, device="cuda"), torch.zeros(1000, device="cuda"), 0

    def call():  # as an extension that launches on stream 0 does
        nonlocal calls
        one = x.clone()
        with torch.cuda.stream(torch.cuda.default_stream()):
            total.add_(one)
        calls += 1

    assert perclock.measure(call, **QUICK).measurement().launch == "gated"
    assert (total == calls).all()


def test_a_call_that_forks_and_joins_is_replayed_many_to_a_window():
    x, y, side = randn(1024), randn(1024), torch.cuda.Stream()

    def call():
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            x.neg_()
        main.wait_stream(side)
        y.neg_()

    result = perclock.measure(call, cache="warm", **QUICK)
    assert (result.measurement().launch, result.notes) == ("graph", [])


def run_beside_another_thread(stream, call, work):
    stop, failures = threading.Event(), []

    def other():
        try:
            with torch.cuda.stream(stream):
                while not stop.is_set():
                    work()
                    stream.synchronize()
        except RuntimeError as error:
            failures.append(error)

    work()
    thread = threading.Thread(target=other)
    thread.start()
    try:
        result = perclock.measure(call, **QUICK)
    finally:
        stop.set()
        thread.join()
    assert failures == []
    return [each.message for each in findings(result) if each.code == "shared_device"]


def named_without_a_trace():
    gemm, x, side = Gemm(), randn(8), torch.cuda.Stream()
    assert "another profiler" in perclock.measure(gemm, **QUICK).measurement().unknown["kernels"]

    for work in gemm, gemm.out.neg_:

        def escapes(work=work):
            with torch.cuda.stream(side):
                work()
            x.neg_()

        assert "escaped_stream" in codes(perclock.measure(escapes, **QUICK))

    def partly_on_the_default_stream():
        x.neg_()
        with torch.cuda.stream(torch.cuda.default_stream()):
            x.neg_()

    assert perclock.measure(partly_on_the_default_stream, **QUICK).measurement().launch == "gated"
    upload = perclock.measure(lambda: torch.ones(3).pin_memory().cuda(non_blocking=True), **QUICK)
    assert upload.measurement().launch == "gated"
    assert torch.ones(3, pin_memory=True).cuda(non_blocking=True).sum() == 3
    work = functools.partial(released_early[(1,)], 50_000, torch.zeros(2, device="cuda"), False)
    for stream in torch.cuda.default_stream(), side:
        assert "Another thread" in run_beside_another_thread(stream, gemm, work)[0]
    test_correct_code_raises_nothing()


def test_traps_are_still_named_once_pytorchs_profiler_holds_cupti():
    in_a_new_process(named_without_a_trace, "with torch.profiler.profile(): randn(8).neg_()")


def beside_pytorchs_profiler():
    gemm = Gemm()

    def kernels_seen(action):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            returned = action()
            gemm.out.cos_()
            torch.cuda.synchronize()
        return returned, [event.name for event in profile.events()]

    assert perclock.measure(gemm, **QUICK).measurement().kernels
    for _ in range(2):
        result, names = kernels_seen(lambda: perclock.measure(gemm, calls=4))
        assert "another profiler" in result.measurement().unknown["kernels"]
        assert any("cos" in name for name in names)
        assert perclock.measure(gemm, **QUICK).measurement().time_s
    assert any("cos" in name for name in kernels_seen(gemm)[1])


def test_pytorchs_profiler_keeps_its_records_and_works_afterwards():
    in_a_new_process(beside_pytorchs_profiler)  # it holds CUPTI until its process ends


def under_another_allocator():
    x = randn(1024, 1024)
    expected = x * 2

    def doubles(rows):
        out = torch.empty_like(x)
        torch.mul(x[:rows], 2, out=out[:rows])
        return out

    cases = {"all": lambda: doubles(1024), "most": lambda: doubles(768)}
    result = perclock.compare(cases, check=lambda y: torch.equal(y, expected), **QUICK)
    assert [each.subject for each in findings(result)] == ["most"], result
    result = perclock.measure(lambda: x * 2 + 1, **QUICK)
    assert (codes(result), result.notes) == (set(), []), result
    assert perclock.do_bench(lambda: x @ x) > 0
    assert torch.equal(x * 2, expected)


@pytest.mark.parametrize("setting", ["backend:cudaMallocAsync", "expandable_segments:True"])
def test_pytorchs_other_allocators_change_no_answer(monkeypatch, setting):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", setting)
    in_a_new_process(under_another_allocator)


def named_with_a_trace():
    for stream in torch.cuda.default_stream(), torch.cuda.Stream():
        (message,) = run_beside_another_thread(stream, Gemm(), randn(4096, 4096).cos_)
        assert "elementwise_kernel" in message
    fills_every_sm = randn(16384, 16384).cos_
    assert run_beside_another_thread(torch.cuda.Stream(), randn(8).neg_, fills_every_sm)


def test_another_threads_work_is_named_and_not_disturbed():
    in_a_new_process(named_with_a_trace)


def test_a_ranking_that_host_time_reverses_says_so_first():
    x = randn(16, 4096)

    def lean_on_the_gpu():
        for _ in range(30):
            x.view(-1)
        x.neg_()

    result = perclock.compare({"two": lambda: x.neg_().neg_(), "one": lean_on_the_gpu}, **QUICK)
    assert result.verdict == "faster"
    assert "host time reverses" in result.to_dict()["summary"][0]


@pytest.mark.parametrize("fragmented", [False, True])
def test_do_bench_works_while_pytorchs_cache_holds_all_free_memory(fragmented):
    x = randn(1 << 20)
    x.neg_()
    torch.cuda.empty_cache()
    spare = (64 if fragmented else 4) << 20
    torch.empty(torch.cuda.mem_get_info()[0] - spare, dtype=torch.uint8, device="cuda")
    pins_the_segment = [randn(1 << 24) for _ in range(2 * fragmented)]
    try:
        assert perclock.do_bench(x.neg_) > 0
    finally:
        del pins_the_segment
        torch.cuda.empty_cache()


def test_correct_code_raises_nothing():
    block = torch.nn.TransformerEncoderLayer(
        2048, 16, 8192, dropout=0, batch_first=True, device="cuda", dtype=torch.bfloat16
    )
    x = randn(4, 1024, 2048)

    def forward():
        with torch.no_grad():
            return block(x)

    for call, launches in (
        (forward, {"graph"}),
        (lambda: block(x), {"graph"}),
        (lambda: block(x).float().square().mean().backward(), {"graph", "gated"}),
        (lambda: x[0, :16] @ block.linear1.weight.T.detach(), {"graph"}),
        (lambda: x * 2 + 1, {"graph"}),
        (lambda: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6), {"graph"}),
    ):
        result = perclock.measure(call, **QUICK)
        assert (codes(result), result.notes) == (set(), []), result
        assert result.measurement().launch in launches, result
        with warnings.catch_warnings():
            warnings.simplefilter("error", perclock.FindingWarning)
            warnings.filterwarnings("ignore", ".*had the GPU open")
            perclock.do_bench(call, warmup=5, rep=20)
