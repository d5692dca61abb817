"""JAX keeps a stream of its own."""

import os

import pytest

import perclock

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("no GPU")
    return jax


def test_a_call_takes_as_long_as_its_kernels_whether_or_not_it_waits(jax):
    x = jax.random.normal(jax.random.key(0), (4096, 4096))
    softmax = jax.jit(jax.nn.softmax)
    for call in lambda: softmax(x), lambda: softmax(x).block_until_ready():
        result = perclock.measure(call, budget=0.1)
        print(result)
        measured = result.measurement()
        assert measured.launch == "traced"
        assert measured.time_s.value == pytest.approx(measured.kernel_s, rel=0.15)
        assert "escaped_stream" not in {each.code for each in result.findings}


def test_its_arrays_can_be_inputs(jax):
    x = jax.random.normal(jax.random.key(0), (1024, 1024), "bfloat16")
    cases = {
        "fused": jax.jit(jax.nn.softmax),
        "by steps": lambda x: jax.numpy.exp(x) / jax.numpy.exp(x).sum(-1, keepdims=True),
        "wrong": jax.jit(lambda x: jax.nn.softmax(x, 0)[::-1]),
    }
    result = perclock.compare(cases, inputs=(x,), budget=0.1)
    print(result)
    assert [each.verdict for each in result.comparisons] == ["slower", "invalid"]
