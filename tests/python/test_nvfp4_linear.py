import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from bounds import assert_within_bound
from checkpoints import FIXTURES, read
from conftest import on_gpu

from perclock import DeviceError, InputError, lossless, nvfp4

LAYER = "model.layers.0.mlp.down_proj"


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


@pytest.mark.parametrize("dialect", ["modelopt", "compressed_tensors"])
def test_a_checkpoints_layer_matches_what_its_own_library_decodes(torch, dialect):
    layer = nvfp4.Linear(nvfp4.load(FIXTURES / dialect, LAYER))
    decoded = read(FIXTURES / f"{dialect}_decoded.safetensors")[f"{LAYER}.weight"]
    x = torch.randn(7, layer.in_features, device="cuda").bfloat16()
    assert_within_bound(layer(x), x, torch.tensor(decoded, device="cuda"))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_layers_of_one_shape_share_a_compiled_graph_and_keep_their_weights(torch, mode):
    dense = [torch.nn.Linear(256, 72, device="cuda", dtype=torch.bfloat16) for _ in range(2)]
    layers = [nvfp4.Linear.from_linear(each) for each in dense]
    torch.compiler.reset()
    run = torch.compile(lambda layer, x: layer(x), fullgraph=True, mode=mode)
    with torch.no_grad(), torch._dynamo.config.patch(error_on_recompile=True):
        for i in [0, 1] * 3:
            x = torch.randn(5, 256, device="cuda").bfloat16()
            values = nvfp4.dequantize(nvfp4.quantize(dense[i].weight))
            assert_within_bound(run(layers[i], x), x, values, dense[i].bias.double())


def test_it_compiles_behind_a_layer_that_wants_a_gradient(torch):
    layer = nvfp4.Linear(torch.randn(32, 32, device="cuda"))
    model = torch.nn.Sequential(torch.nn.LayerNorm(32), layer).cuda().bfloat16()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for m in 3, 40, 300:
        x = torch.randn(m, 32, device="cuda").bfloat16()
        assert torch.equal(compiled(x), model(x))


def test_a_module_can_be_copied_and_cast_but_not_moved_or_saved(torch):
    layer = nvfp4.Linear(torch.randn(32, 32, device="cuda"), quantize_input=True)
    x = torch.randn(3, 32, device="cuda").half()
    y = layer(x)
    assert torch.equal(copy.deepcopy(layer).half()(x), y)
    with pytest.warns(UserWarning, match="does not hold"):
        layer.state_dict()
    with pytest.raises(InputError, match="cannot move"):
        layer.cpu()(x.cpu())
    assert torch.equal(layer.cuda()(x), y)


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


@pytest.mark.parametrize("package", [nvfp4, lossless])
def test_without_a_gpu_a_module_says_so(package):
    torch = pytest.importorskip("torch")
    if torch.cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(DeviceError, match="GPU"):
        package.Linear.from_linear(torch.nn.Linear(32, 8, dtype=torch.bfloat16))


def test_what_is_not_a_matrix_of_weights_is_refused():
    with pytest.raises(InputError, match="expected a Quantized"):
        nvfp4.prepare(np.ones((4, 16), "f4"))
    q = nvfp4.quantize(np.ones((2, 4, 16), "f4"))
    with pytest.raises(InputError, match=r"expected the shape \(N, K\)"):
        nvfp4.prepare(q)
    with pytest.raises(InputError, match="expected what prepare returns"):
        nvfp4.linear(q, q)
