"""inputs=: clones, rotation, restoring, and each case's result against the first's."""

import functools

import numpy as np
import pytest

import perclock
from perclock._bench.inputs import clone_count

HOST = {"device": "host", "calls": 8}


def normal(*shape, dtype="f4"):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def fault_of(result):
    assert result.verdict == "invalid"
    return " ".join(each.message for each in result.findings if each.code == "wrong_output")


def assert_valid(result):
    assert [each.message for each in result.findings if each.code == "wrong_output"] == []
    assert result.verdict != "invalid"
    assert result.measurements[-1].outputs_checked == "values"


@pytest.fixture
def torch(torch_anywhere):
    return torch_anywhere


def compare_by_default(torch, reference, candidate, *inputs):
    options = {} if inputs[0].is_cuda else HOST
    return perclock.compare({"first": reference, "second": candidate}, inputs=inputs, **options)


def rms_norm(x, w, columns=None):
    mean = x.float()[:, :columns].square().sum(-1, keepdim=True) / x.shape[-1]
    return (x.float() * (mean + 1e-6).rsqrt() * w).to(x.dtype)


def attention(q, k, v, scale=0.125, causal=True):
    scores = q @ k.mT * scale
    if causal:
        later = scores.new_ones(scores.shape[-2:]).triu(1).bool()
        scores = scores.masked_fill(later, float("-inf"))
    return scores.softmax(-1) @ v


def arrays(torch):
    def randn(*shape, dtype=torch.bfloat16):
        return torch.randn(shape).to(dtype)

    return {
        "norm": (randn(128, 4096), randn(4096)),
        "gemm": (randn(64, 2048), randn(2048, 64)),
        "gemm32": (randn(64, 2048, dtype=torch.float32), randn(2048, 64, dtype=torch.float32)),
        "gemm16": (randn(32, 1024, dtype=torch.float16), randn(1024, 32, dtype=torch.float16)),
        "qkv": tuple(randn(2, 256, 64) for _ in range(3)),
        "rows": (randn(64, 4096),),
        "rows32": (randn(64, 8192, dtype=torch.float32),),
        "slice": (randn(64, 256)[:, :128],),
    }


def planted_faults(torch):
    kept = []

    def without_last_row(x, w):
        out = torch.empty_like(x)
        out[:-1] = rms_norm(x[:-1], w)
        return out

    def zeros_in_the_tail(x):
        out = x.softmax(-1)
        out[:, -3:] = 0
        return out

    def cached(x, w):
        kept.extend([] if kept else [rms_norm(x, w)])
        return kept[0].clone()

    def as_if_contiguous(x):
        return 2 * x.as_strided(x.shape, (x.shape[1], 1))

    return {
        "an unwritten row": ("norm", rms_norm, without_last_row),
        "a dropped tail of columns": ("rows", lambda x: x.softmax(-1), zeros_in_the_tail),
        "a dropped tail of K": ("gemm", torch.mm, lambda a, b: a[:, :-8] @ b[:-8]),
        "a dropped tail of a mean": ("norm", rms_norm, functools.partial(rms_norm, columns=4000)),
        "a wrong stride": ("slice", lambda x: 2 * x, as_if_contiguous),
        "a stale result": ("norm", rms_norm, cached),
        "a missing scale": ("qkv", attention, functools.partial(attention, scale=1)),
        "a missing mask": ("qkv", attention, functools.partial(attention, causal=False)),
        "a missing weight": ("norm", rms_norm, lambda x, w: rms_norm(x, 1)),
        "a lower precision": (
            "gemm32",
            torch.mm,
            lambda a, b: a.bfloat16().float() @ b.bfloat16().float(),
        ),
    }


def honest_pairs(torch):
    functional = torch.nn.functional

    def split_k(a, b):
        return sum(x @ y for x, y in zip(a.chunk(4, 1), b.chunk(4, 0), strict=True))

    def stepwise_softmax(x):
        powers = (x - x.amax(-1, keepdim=True)).exp()
        return powers / powers.sum(-1, keepdim=True)

    def stepwise_norm(x, w):
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w

    def fused_attention(q, k, v):
        return functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]

    def fused_norm(x, w):
        return functional.layer_norm(x, w.shape, w)

    def stepwise_layer_norm(x, w):
        return (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True, correction=0)).sqrt() * w

    return {
        "a sum in reverse": ("rows32", lambda x: x.sum(-1), lambda x: x.flip(-1).sum(-1)),
        "a running sum": ("rows32", lambda x: x.sum(-1), lambda x: x.cumsum(-1)[:, -1]),
        "split-K in FP32": ("gemm32", torch.mm, split_k),
        "split-K in FP16": ("gemm16", torch.mm, split_k),
        "split-K in BF16": ("gemm", torch.mm, split_k),
        "a BF16 GEMM in FP32": ("gemm", torch.mm, lambda a, b: (a.float() @ b.float()).to(a.dtype)),
        "BF16 softmax": ("rows", lambda x: x.softmax(-1), stepwise_softmax),
        "BF16 attention": ("qkv", fused_attention, attention),
        "BF16 RMSNorm": ("norm", rms_norm, stepwise_norm),
        "BF16 LayerNorm": ("norm", fused_norm, stepwise_layer_norm),
    }


@pytest.mark.parametrize("index", range(10))
def test_a_planted_fault_is_invalid(torch, index):
    name, (kind, reference, faulty) = list(planted_faults(torch).items())[index]
    result = compare_by_default(torch, reference, faulty, *arrays(torch)[kind])
    print(name, result, sep="\n")
    assert fault_of(result).startswith('"second" failed its check')


@pytest.mark.parametrize("index", range(10))
def test_an_honest_pair_keeps_its_verdict(torch, index):
    name, (kind, reference, honest) = list(honest_pairs(torch).items())[index]
    result = compare_by_default(torch, reference, honest, *arrays(torch)[kind])
    print(name, result, sep="\n")
    assert_valid(result)
    assert result.measurement("second").largest_error < 0.05
    assert "Outputs were checked" in str(result)


def test_clones_keep_strides_alignment_aliasing_and_gradients(torch):
    qkv = torch.randn(8, 3, 50)
    row = torch.randn(50, requires_grad=True)
    inputs = (qkv[:, 1], {"again": qkv[:, 1], "whole": qkv}, row.expand(8, 50), 3, row)
    seen = []

    def function(k, more, rows, number, leaf):
        seen.append((k.stride(), k.data_ptr() % 256, rows.stride(), number, leaf.requires_grad))
        assert k.data_ptr() == more["again"].data_ptr() == more["whole"].data_ptr() + 200
        assert k.data_ptr() != inputs[0].data_ptr()
        return k + rows.detach()

    perclock.measure(function, inputs=inputs, **({"calls": 4} if qkv.is_cuda else HOST))
    assert set(seen) == {((150, 1), inputs[0].data_ptr() % 256, (0, 1), 3, True)}


def test_a_cold_run_rotates_over_clones_and_a_warm_one_does_not():
    device = perclock.measure(lambda: None, **HOST).to_dict()["environment"]["device"]
    x = np.ones(device["cache_bytes"] // 4, "u1")

    def last_addresses(cache):
        seen = []
        result = perclock.measure(
            lambda x: seen.append(x.ctypes.data), inputs=x, cache=cache, device="host", calls=40
        )
        assert result.measurement().cache == cache
        return seen[-24:]

    cold = last_addresses("cold")
    assert len(set(cold)) == 12  # they fill the cache three times
    assert cold[:12] == cold[12:]
    assert len(set(last_addresses("warm"))) == 1


def test_bytes_and_operands_come_from_the_inputs():
    x, row = normal(64, 256), np.zeros(256, "f4")
    result = perclock.measure(np.add, inputs=(x, np.broadcast_to(row, x.shape)), **HOST)
    measured = result.measurement()
    assert measured.bytes_per_s.value * measured.time_s.value == pytest.approx(2 * x.nbytes + 1024)
    assert [each["zero_share"] for each in measured.operands] == [0, 1]
    assert (measured.name, measured.outputs_checked) == ("add", "none")


def test_a_gather_has_no_throughput_but_a_loss_over_labels_has():
    table, ids = normal(4096, 64), np.arange(0, 4096, 2)

    def throughput(function):
        return perclock.measure(function, inputs=(table, ids), **HOST).measurement().bytes_per_s

    assert throughput(lambda table, ids: table[ids[:64]]) is None
    assert throughput(lambda table, ids: table.sum(1) - table[0, ids[0]]) is not None


def test_a_modules_weights_are_not_counted_so_it_has_no_throughput(torch):
    inputs = torch.nn.Linear(256, 256), torch.ones(256)
    with torch.no_grad():
        result = perclock.measure(lambda layer, x: layer(x), inputs=inputs, **HOST)
    assert result.measurement().bytes_per_s is None


def test_what_a_call_changes_is_restored_and_the_users_arrays_are_never_written():
    x = normal(1000)
    before, firsts = x.copy(), []

    def in_place(x):
        firsts.append(x[0])
        x *= 2
        return x

    result = perclock.compare({"new": lambda x: 2 * x, "in place": in_place}, inputs=x, **HOST)
    assert_valid(result)
    assert firsts[-8:] == [before[0]] * 8
    assert (x == before).all()


def test_an_output_among_the_inputs_needs_no_restoring_and_is_compared():
    def whole(x, out):
        np.multiply(x, 2, out=out)

    def part(x, out):
        np.multiply(x[:-1], 2, out=out[:-1])

    x = normal(1000)
    inputs = (x, 2 * x)  # the output already holds the answer
    result = perclock.compare([whole, whole], inputs=inputs, **HOST)
    assert_valid(result)
    assert not result.to_dict()["measurements"][0]["has_setup"]
    for faulty in part, lambda x, out: None:
        assert "input array 2" in fault_of(perclock.compare([whole, faulty], inputs=inputs, **HOST))


def test_a_case_may_accumulate_into_an_output_or_ignore_it():
    def accumulate(x, out):
        out += 2 * x
        return out

    cases = [lambda x, out: np.multiply(x, 2, out=out), accumulate, lambda x, out: 2 * x]
    result = perclock.compare(cases, inputs={"x": normal(99), "out": np.zeros(99, "f4")}, **HOST)
    assert {each.verdict for each in result.comparisons}.isdisjoint({"invalid"})


def test_an_output_that_was_not_zero_must_be_written_whole_and_not_added_to():
    def accumulate(x, out):
        out += np.maximum(x, 0)

    cases = [
        lambda x, out: np.maximum(x, 0, out=out),
        accumulate,
        lambda x, out: np.copyto(out, x, where=x > 0),
        lambda x, out: np.copyto(out, np.maximum(x, 0)),  # returns nothing, as a launcher does
        lambda x, out: np.copyto(x, out),  # it must not spoil the others' inputs
    ]
    result = perclock.compare(cases, inputs=(normal(500), normal(500) + 1), **HOST)
    assert [each.verdict == "invalid" for each in result.comparisons] == [True, True, False, True]


def test_a_sum_into_zeros_is_restored_however_large_its_values():
    def accumulate(x, out):
        out += x

    inputs = 1e6 * normal(500), np.zeros(500, "f4")
    assert_valid(perclock.compare([accumulate, accumulate], inputs=inputs, **HOST))


def test_the_rest_of_an_input_counts_when_only_a_slice_is_returned():
    def update(rows):
        def call(cache):
            cache[:rows] *= 2
            return cache[:1]

        return call

    assert fault_of(perclock.compare([update(4), update(3)], inputs=normal(4, 8), **HOST))


def test_gradients_are_cleared_between_calls_and_compared(torch):
    def backward(function):
        def call(x):
            function(x).sum().backward()
            return x.grad

        return call

    x = torch.randn(32, 32, requires_grad=True)
    options = {"calls": 8} if x.is_cuda else HOST
    honest = [backward(lambda x: x * x), backward(torch.square)]
    assert_valid(perclock.compare(honest, inputs=x, **options))
    for faulty in lambda x: None, lambda x: (x * x.detach()).sum().backward():
        cases = [lambda x: x.square().sum().backward(), faulty]
        assert "gradient" in fault_of(perclock.compare(cases, inputs=x, **options))
    assert x.grad is None


def test_a_masks_fill_does_not_hide_the_values_beside_it():
    x = normal(64, 64)
    cases = [lambda x: np.where(x.T > 0, -1e9, x), lambda x: np.where(x.T > 0, -1e9, 0 * x)]
    assert fault_of(perclock.compare(cases, inputs=x, **HOST))


def test_a_tolerance_is_not_for_indices():
    cases = [lambda x, by=by: (x.max(0), x.argmax(0) + by) for by in (1000, 1001)]
    assert fault_of(perclock.compare(cases, inputs=normal(8, 8), tolerance=0.01, **HOST))


def test_a_random_baseline_and_a_changed_shape_are_named():
    noisy = lambda x: x + np.random.default_rng().normal()  # noqa: E731
    assert "check=False" in fault_of(perclock.compare([noisy, noisy], inputs=normal(9), **HOST))
    with pytest.raises(perclock.InputError, match="shape or strides"):
        perclock.measure(lambda x: setattr(x, "shape", (3, 3)), inputs=normal(9), **HOST)


def test_a_missing_side_effect_is_invalid():
    def with_residual(x, residual):
        residual += x
        return 2 * x

    inputs = normal(100), normal(100)
    result = perclock.compare([with_residual, lambda x, residual: 2 * x], inputs=inputs, **HOST)
    assert "input array 2" in fault_of(result)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda x: x[:, :-1] + 0, "the shape (8, 63), not (8, 64)"),
        (lambda x: None, "returns 0 arrays or numbers, not 1"),
        (lambda x: np.where(x == x.max(), np.nan, x), "has nan at"),
        (lambda x: x + (np.arange(512).reshape(8, 64) == 70), "at [1, 6]"),
    ],
)
def test_the_finding_says_what_differs(other, cause):
    assert cause in fault_of(perclock.compare([np.copy, other], inputs=normal(8, 64), **HOST))


def test_the_largest_error_is_reported_and_a_tolerance_or_a_check_adjusts_the_test():
    x = np.ones((4, 64))
    cases = {"exact": np.copy, "rough": lambda x: 1.02 * x}
    assert "an error of 2%" in fault_of(perclock.compare(cases, inputs=x, **HOST))
    assert fault_of(perclock.compare(cases, inputs=x, tolerance=0.01, **HOST))
    result = perclock.compare(cases, inputs=x, tolerance=0.03, **HOST)
    assert result.measurement("rough").largest_error == pytest.approx(0.02)
    assert "the largest error is 2%, and the tolerance 3%" in str(result)
    close = functools.partial(np.allclose, rtol=0.05)
    assert_valid(perclock.compare(cases, inputs=x, check=close, **HOST))
    assert fault_of(perclock.compare(cases, inputs=x, check=lambda y: y.max() == 1, **HOST))
    result = perclock.compare(cases, inputs=x, check=False, **HOST)
    assert result.verdict != "invalid"
    assert result.measurement("rough").outputs_checked == "none"


def test_integers_and_plain_numbers_are_compared_too():
    big = np.arange(2**60, 2**60 + 300)
    assert fault_of(perclock.compare([np.copy, lambda x: x | 1], inputs=big, **HOST))
    values = [[0.1 * i for i in range(100)]]
    assert_valid(perclock.compare([sum, lambda v: sum(reversed(v))], inputs=values, **HOST))
    assert fault_of(perclock.compare([sum, lambda v: sum(v[:-1])], inputs=values, **HOST))


def test_a_reference_of_nans_checks_nothing():
    nans = lambda x: x * np.nan  # noqa: E731
    assert "mostly NaN" in fault_of(perclock.compare([nans, nans], inputs=normal(9), **HOST))


def test_without_inputs_results_that_disagree_lead_the_report():
    x = normal(8, 64)
    result = perclock.compare({"sin": lambda: np.sin(x), "cos": lambda: np.cos(x)}, **HOST)
    assert str(result).startswith('The outputs differ: "cos" does not return')
    assert result.verdict != "invalid"
    for other in lambda: np.sin(x.astype("f8")), lambda: x[0], lambda: None:
        result = perclock.compare([lambda: np.sin(x), other], **HOST)
        assert "outputs_differ" not in {each.code for each in result.findings}


def test_a_tuning_drops_a_candidate_with_another_result():
    candidates = {"whole": np.exp, "lazy": lambda x: x, "also": lambda x: np.exp(x) + 0}
    result = perclock.tune(candidates, inputs=normal(5000), device="host", budget=0.1)
    assert [each.name for each in result.failures] == ["lazy"]
    assert result.best in ("whole", "also")


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"inputs": 3}, TypeError, "inputs: expected a tuple"),
        ({"tolerance": 0.1}, perclock.InputError, "tolerance: it is for"),
        ({"inputs": (1,), "tolerance": -1}, perclock.InputError, "tolerance=-1"),
        ({"inputs": (1,), "check": 3}, TypeError, "check: expected a callable"),
        ({"inputs": (1,), "over": {"m": [1]}}, perclock.InputError, "as a function of its keys"),
        ({"inputs": lambda m: (m,), "over": {"m": []}}, perclock.InputError, "no values"),
    ],
)
def test_bad_options_are_refused(options, error, cause):
    with pytest.raises(error, match=cause):
        perclock.compare([abs, abs], **options, **HOST)


@pytest.mark.parametrize(
    ("to_fill_cache", "moved_mib", "footprint_mib", "spare_mib", "count"),
    [
        (3, 64, 32, 10_000, 12),
        (3, 64, 32, 0, 3),
        (1, 400, 200, 10_000, 2),
        (4, 40, 170, 512, 4),
        (2048, 1, 1, 10_000, 256),
        (64, 1, 1024, 10_000, 2),
    ],
)
def test_clones_fill_the_cache_and_more_are_made_only_from_spare_memory(
    to_fill_cache, moved_mib, footprint_mib, spare_mib, count
):
    sizes = (mib << 20 for mib in (moved_mib, footprint_mib, spare_mib))
    assert clone_count(to_fill_cache, *sizes) == count
