"""PyTorch and Triton on a GPU: each trap, beside its honest version."""

import inspect
import signal
import time
import warnings

import pytest

import perclock

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

QUICK = {"regime": "interleaved", "budget": 0.05}


def codes(result):
    return {f.code for f in result.findings} - {"telemetry_disagrees", "clock_not_shared"}


def randn(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


class Gemm:
    def __init__(self):
        self.a, self.b, self.out = (randn(4096, 4096) for _ in range(3))
        self.expected = self.a @ self.b

    def __call__(self):
        return torch.mm(self.a, self.b, out=self.out)

    def is_right(self):
        return torch.equal(self.out, self.expected)


@pytest.fixture
def gemm():
    gemm = Gemm()
    yield gemm
    gemm.out.zero_()
    gemm()
    assert gemm.is_right(), "the GPU is no longer usable"
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


@triton.jit
def double_kernel(x, out, block: tl.constexpr):
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(out + offsets, 2 * tl.load(x + offsets))


def test_an_honest_gemm_is_replayed_traced_and_raises_nothing(gemm, validate):
    result = perclock.measure(
        gemm, flops=2 * 4096**3, dtype=torch.bfloat16, operands=[gemm.a, gemm.b],
        outputs=[gemm.out], check=gemm.is_right, **QUICK,
    )  # fmt: skip
    validate(result.to_dict())
    m = result.measurement()
    assert (codes(result), m.launch, m.cache) == (set(), "graph", "cold")
    assert m.operands[0]["spread"] == pytest.approx(gemm.a.float().std().item(), rel=1e-3)
    assert 0 < m.efficiency.value < 1
    assert m.kernels[-1].registers > 0


def test_a_triton_kernels_name_grid_and_registers_are_its_compilers():
    x, out = randn(7 * 1024), randn(7 * 1024)
    compiled = double_kernel[(7,)](x, out, 1024)
    result = perclock.measure(lambda: double_kernel[(7,)](x, out, 1024), **QUICK)
    (kernel,) = result.measurement().kernels
    assert (kernel.name, kernel.grid, kernel.block) == ("double_kernel", (7, 1, 1), (128, 1, 1))
    assert kernel.registers == max(compiled.n_regs, 16)
    assert codes(result) == set()


@pytest.mark.parametrize(("forks", "joins"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_work_on_a_side_stream_escapes_unless_it_forks_and_joins(gemm, forks, joins):
    side = torch.cuda.Stream()

    def on_side():
        main = torch.cuda.current_stream()
        if forks:
            side.wait_stream(main)
        with torch.cuda.stream(side):
            gemm()
        if joins:
            main.wait_stream(side)

    result = perclock.compare([gemm, on_side], **QUICK)
    assert codes(result) == (set() if forks and joins else {"escaped_stream"})
    assert result.comparison().cycle_speedup.value < 1.1, "its work was not counted"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        perclock.do_bench(on_side, rep=5)
    assert any("escaped_stream" in str(each.message) for each in caught) != bool(forks and joins)


def test_the_current_stream_or_a_given_one_is_measured(gemm):
    stream, seen = torch.cuda.Stream(), set()

    def call():
        seen.add(torch.cuda.current_stream().cuda_stream)
        gemm()

    assert codes(perclock.measure(call, stream=stream, **QUICK)) == set()
    with torch.cuda.stream(stream):
        assert codes(perclock.measure(call, **QUICK)) == set()
    assert seen == {stream.cuda_stream}


@pytest.mark.parametrize("habit", ["sleep", "synchronize", "item"])
def test_a_callable_that_sleeps_or_waits_is_host_bound(gemm, habit):
    then = {
        "sleep": lambda: time.sleep(0.001),
        "synchronize": torch.cuda.synchronize,
        "item": gemm.out[0, 0].item,
    }[habit]
    result = perclock.compare({"honest": gemm, "trap": lambda: (gemm(), then())}, **QUICK)
    assert [f.subject for f in result.findings if f.code == "host_bound"] == ["trap"]
    assert codes(result) == {"host_bound"}


@pytest.mark.parametrize("poisoned", [True, False])
def test_a_callable_that_skips_its_work_after_the_first_call_is_invalid(gemm, poisoned):
    cache = []

    def cached():
        if not cache:
            cache.append(gemm())

    options = {"outputs": [gemm.out], "check": gemm.is_right} if poisoned else {}
    result = perclock.compare([gemm, cached], **options, **QUICK)
    assert result.verdict == "invalid"
    assert codes(result) == ({"no_work", "wrong_output"} if poisoned else {"no_work"})
    assert "Gemm" not in {f.subject for f in result.findings if f.code in codes(result)}


@pytest.mark.parametrize("zeroed", [True, False])
def test_zero_weights_against_normal_ones_are_named(zeroed):
    x, old = randn(2048, 2048), randn(2048, 2048)
    new = torch.zeros_like(old) if zeroed else randn(2048, 2048)
    result = perclock.compare(
        {"old": lambda: x @ old, "new": lambda: x @ new},
        operands={"old": [x, old], "new": [x, new]},
        **QUICK,
    )
    assert codes(result) == ({"operands_differ", "degenerate_operands"} if zeroed else set())


def test_a_misaligned_operand_that_changes_the_kernel_is_named():
    x, aligned = randn(1024, 1024), randn(1024, 1024)
    shifted = randn(1024 * 1024 + 1)[1:].view(1024, 1024)
    result = perclock.compare([lambda: x @ aligned, lambda: x @ shifted], **QUICK)
    assert codes(result) == {"kernels_differ", "outputs_differ"}


def test_a_warm_10_mb_input_is_cache_resident_and_a_cold_or_rotating_one_is_not():
    inputs = [randn(5_000_000) for _ in range(24)]
    calls = [x.sum for x in inputs]
    assert "cache_resident" in codes(perclock.measure(calls[0], cache="warm", **QUICK))
    assert codes(perclock.measure(calls[0], **QUICK)) == set()

    lone = perclock.measure(calls[0], bytes=10e6, budget=7)
    assert (lone.measurement().cache, "cache_resident" in codes(lone)) == ("warm", True)
    rotating = perclock.measure(calls, bytes=10e6, budget=7)
    assert (rotating.measurement().cache, codes(rotating) - {"not_settled"}) == ("cold", set())


@pytest.mark.parametrize("shared", [True, False])
def test_rotating_callables_that_share_their_weights_are_cache_resident(shared):
    x, weights = randn(1, 4096), [randn(2048, 4096) for _ in range(16)]
    calls = [lambda w=weights[0] if shared else each: x @ w.T for each in weights]
    result = perclock.measure(calls, bytes=weights[0].nbytes, **QUICK)
    assert ("cache_resident" in codes(result)) == shared


def test_a_sparse_tensor_can_be_measured():
    sparse, x = torch.eye(64, device="cuda").to_sparse_csr(), torch.ones(64, 64, device="cuda")
    assert perclock.measure(lambda: sparse @ x, **QUICK).measurement().time_s


def test_a_warm_kernel_that_reads_nothing_is_not_cache_resident():
    out = randn(1)
    assert codes(perclock.measure(out.zero_, cache="warm", **QUICK)) == set()


def test_a_claim_of_too_many_flops_is_above_peak(gemm):
    assert codes(perclock.measure(gemm, flops=8 * 4096**3, dtype="bf16", **QUICK)) == {"above_peak"}


def test_what_cannot_be_captured_is_gated_and_leaves_the_framework_usable(gemm):
    weight = randn(256, 256).requires_grad_()
    for call in (
        lambda: torch.randn(1000, device="cuda"),
        lambda: (weight @ weight).sum().backward(),
    ):
        result = perclock.measure(call, **QUICK)
        assert result.measurement().launch in ("graph", "gated")
        assert codes(result) <= {"host_bound"}
    assert torch.randn(1000, device="cuda").std() > 0.5
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gemm()
    assert perclock.measure(graph.replay, **QUICK).measurement().launch == "gated"


def test_a_setup_is_not_timed(gemm):
    x = randn(1024)
    result = perclock.compare([x.neg_, perclock.Case(x.neg_, setup=gemm)], **QUICK)
    assert [len(m.kernels) for m in result.measurements] == [1, 1]
    assert result.comparison().cycle_speedup.value > 0.2  # the GEMM has 100 times the cycles


def test_a_check_sees_what_a_replayed_call_returned(gemm):
    result = perclock.measure(
        lambda: gemm.a @ gemm.b, check=lambda out: torch.equal(out, gemm.expected), **QUICK
    )
    assert (codes(result), result.measurement().launch) == (set(), "graph")


@pytest.mark.parametrize("launch", ["graph", "gated"])
def test_an_exception_at_any_call_reaches_the_user(gemm, launch):
    def calls_made(fatal_call):
        calls = 0

        def call():
            nonlocal calls
            gemm()
            calls += 1
            if calls == fatal_call:
                raise LookupError(calls)

        perclock.measure(call, calls=4, launch=launch)
        return calls

    for fatal_call in range(1, calls_made(0) + 1):
        with pytest.raises(LookupError):
            calls_made(fatal_call)


def test_ctrl_c_keeps_what_was_measured(gemm):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 1.5)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            perclock.measure(gemm, regime="interleaved", budget=5)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert not caught.value.perclock_result.complete
    assert caught.value.perclock_result.measurement().time_s


def test_1000_measurements_leak_no_gpu_memory():
    x = randn(256, 256)

    def free_after(runs):
        for run in range(runs):
            perclock.measure(lambda: x @ x, calls=2, launch=("graph", "gated")[run % 2])
        return torch.cuda.mem_get_info()[0]

    # Past the 256th, the id of a run's memory pool is an object that PyTorch can free twice.
    assert free_after(4) <= free_after(1000)


def test_do_bench_has_tritons_signature_and_return_values(gemm):
    def defaults(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    assert defaults(perclock.do_bench) == defaults(triton.testing.do_bench)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert isinstance(perclock.do_bench(gemm), float)
        middle, low, high = perclock.do_bench(gemm, quantiles=(0.5, 0.2, 0.8))
    assert low <= middle <= high
    with pytest.warns(perclock.FindingWarning, match="host_bound"):
        perclock.do_bench(lambda: gemm()[0, 0].item())

    weight = randn(64).requires_grad_()
    perclock.do_bench(lambda: weight.sum().backward(), rep=5, grad_to_none=[weight])
    assert torch.equal(weight.grad, torch.ones_like(weight))


@pytest.mark.filterwarnings("error::perclock.FindingWarning")
def test_do_bench_drives_tritons_autotuner_even_inside_a_measurement():
    x, out = randn(1 << 24), randn(1 << 24)
    configs = [triton.Config({"block": block}) for block in (2, 2048)]
    tuned = triton.autotune(configs, key=[], do_bench=perclock.do_bench)(double_kernel)
    result = perclock.measure(
        lambda: tuned[lambda meta: (len(x) // meta["block"],)](x, out),
        outputs=[out],
        check=lambda: torch.equal(out, 2 * x),
        **QUICK,
    )
    assert tuned.best_config.kwargs == {"block": 2048}
    assert codes(result) == set()
