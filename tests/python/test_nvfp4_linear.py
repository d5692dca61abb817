import dataclasses
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from bounds import assert_within_bound
from conftest import on_gpu

from perclock import InputError, nvfp4


@pytest.fixture
def torch():
    module = on_gpu("torch")
    module.manual_seed(0)
    return module


def weights_of(torch, n, k):
    q = nvfp4.quantize(torch.randn(n, k, device="cuda") / 16)
    return nvfp4.prepare(q), nvfp4.dequantize(q)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("batch", [(), (0,), (3, 5), (700,)])
def test_any_batch_with_a_bias(torch, dtype, batch):
    prepared, values = weights_of(torch, 161, 1040)
    x = torch.randn(*batch, 1040, device="cuda").to(getattr(torch, dtype))
    bias = torch.randn(161, device="cuda").to(x.dtype)
    for variant in "auto", "mma", "expand":
        y = nvfp4.linear(x, prepared, bias, variant=variant)
        assert y.dtype == x.dtype
        assert_within_bound(y, x, values, bias.double())


def test_quantized_activations_and_a_scale_for_each_column(torch):
    q = nvfp4.quantize(torch.randn(96, 256, device="cuda"))
    fused = nvfp4.Quantized(q.codes, q.scales, q.global_scale * torch.rand(96, device="cuda"))
    x = nvfp4.quantize(torch.randn(2, 9, 256, device="cuda"), scale_layout="128x4")
    y = nvfp4.linear(x, nvfp4.prepare(fused), dtype=torch.float16)
    assert y.dtype == torch.float16
    assert_within_bound(y, nvfp4.dequantize(x), nvfp4.dequantize(fused))


def test_a_view_is_copied_only_if_no_output_is_given(torch):
    prepared, values = weights_of(torch, 64, 64)
    wide = torch.randn(64, 200, device="cuda").bfloat16()
    for x in wide[:, 8:72], wide[:, 1:65], wide[:, :64].T, wide[:1, :64].expand(64, 64):
        assert_within_bound(nvfp4.linear(x, prepared), x, values)
    with pytest.raises(InputError, match="x: its address must be a multiple of 16"):
        nvfp4.linear(wide[:, 1:65], prepared, out=wide.new_empty(64, 64))
    with pytest.raises(InputError, match="evenly spaced"):
        nvfp4.linear(wide.view(8, 8, 200)[:, :5, :64], prepared, out=wide.new_empty(8, 5, 64))


@pytest.mark.parametrize("variant", ["auto", "expand"])
def test_with_its_output_and_workspace_it_neither_allocates_nor_waits(torch, variant):
    prepared, values = weights_of(torch, 512, 512)
    x = torch.randn(48, 512, device="cuda").bfloat16()
    out = torch.empty_like(x)
    needed = nvfp4.choose(x, prepared, variant=variant).workspace_bytes
    workspace = torch.empty(needed, dtype=torch.uint8, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        assert nvfp4.linear(x, prepared, out=out, workspace=workspace, variant=variant) is out
        assert torch.cuda.memory_stats()["allocation.all.allocated"] == before
    x.normal_()
    graph.replay()
    assert_within_bound(out, x, values)


def test_each_mistake_is_named(torch):
    prepared, _ = weights_of(torch, 24, 32)
    x = torch.ones(4, 32, device="cuda").bfloat16()
    for arguments, message in [
        ({"x": x.float()}, "x: expected bfloat16 or float16, and it is float32"),
        ({"x": x.cpu()}, "x: it is in torch on the CPU, and the weights are on cuda:0"),
        ({"x": x[:, :16]}, r"x: expected \(..., 32\), and it is \(4, 16\)"),
        ({"bias": x[0]}, r"bias: expected the shape \(24,\)"),
        ({"bias": x[0, :24].half()}, "bias: expected bfloat16"),
        ({"out": x.new_empty(24, 4).T}, "out: it must be contiguous"),
        ({"dtype": torch.float32}, "dtype: expected bfloat16 or float16"),
        ({"variant": "wgma"}, "did you mean wgmma"),
        ({"variant": "cublaslt"}, "variant=cublaslt: it needs"),
        ({"variant": "expand", "workspace": x.new_empty(0, dtype=torch.uint8)}, "workspace: it"),
    ]:
        with pytest.raises(InputError, match=message):
            nvfp4.linear(**{"x": x, "weights": prepared, **arguments})
    with pytest.raises(InputError, match="in memory only"):
        pickle.dumps(prepared)


def test_cupy_arrays_come_back_as_cupy_arrays():
    cupy = on_gpu("cupy")
    rng = np.random.default_rng(0)
    weights = rng.choice(np.array([-6, -1, 0.5, 3], "f4"), (40, 64))
    weights[:, ::16] = 6
    x = rng.integers(-3, 4, (5, 64)).astype("f2")
    y = nvfp4.linear(cupy.array(x), nvfp4.prepare(nvfp4.quantize(cupy.array(weights), 1.0)))
    assert isinstance(y, cupy.ndarray)
    assert y.tolist() == (x @ weights.T).tolist()


def test_the_gradient_is_that_of_the_dequantized_weights(torch):
    prepared, values = weights_of(torch, 72, 144)
    x, bias = (torch.randn(*shape, device="cuda").bfloat16() for shape in ((5, 144), (72,)))
    grad = torch.randn(5, 72, device="cuda").bfloat16()
    nvfp4.linear(x.requires_grad_(), prepared, bias.requires_grad_()).backward(grad)
    assert_within_bound(x.grad, grad, values.bfloat16().T)
    assert torch.equal(bias.grad, grad.sum(0))
    with pytest.raises(InputError, match="out: no gradient"):
        nvfp4.linear(x, prepared, out=grad)


def test_a_pre_quant_scale_multiplies_the_input(torch):
    q = nvfp4.quantize(np.random.default_rng(0).normal(size=(24, 32)).astype("f4"))
    smoothing = 2 ** np.arange(32, dtype="f4").clip(max=3)
    prepared = nvfp4.prepare(dataclasses.replace(q, pre_quant_scale=smoothing))
    x = torch.randn(3, 32, device="cuda").bfloat16()
    values = torch.tensor(nvfp4.dequantize(q) * smoothing, device="cuda")
    assert_within_bound(nvfp4.linear(x, prepared), x, values)
    with pytest.raises(InputError, match="pre_quant_scale"):
        nvfp4.linear(nvfp4.quantize(x), prepared)


def test_without_a_gpu_prepare_says_so_and_pytorch_is_not_imported():
    program = """
import sys, numpy, perclock
try:
    perclock.nvfp4.prepare(perclock.nvfp4.quantize(numpy.ones((4, 16), "f4")))
except perclock.DeviceError as error:
    print(error, "torch" in sys.modules)
"""
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert "needs a GPU" in done.stdout, done.stderr
    assert done.stdout.endswith("False\n")


def test_what_is_not_a_matrix_of_weights_is_refused():
    with pytest.raises(InputError, match="expected a Quantized"):
        nvfp4.prepare(np.ones((4, 16), "f4"))
    q = nvfp4.quantize(np.ones((2, 4, 16), "f4"))
    with pytest.raises(InputError, match=r"expected the shape \(N, K\)"):
        nvfp4.prepare(q)
    with pytest.raises(InputError, match="expected what prepare returns"):
        nvfp4.linear(q, q)
