"""What the layers compute: eagerly, backward, compiled and exported."""

import dataclasses
import subprocess
import sys

import pytest
from bounds import assert_within_bound
from conftest import on_gpu
from layers import both_classes, every_kind, make, relative_error, tokens, torch

from perclock import InputError, lossless, nvfp4

pytestmark = pytest.mark.usefixtures("torch_anywhere")


def requested_bytes():
    """Unlike memory_allocated, it does not depend on which blocks were free."""
    return torch.cuda.memory_stats()["requested_bytes.all.current"]


def assert_right(layer, x, values, run=None):
    y = layer(x) if run is None else run(x)
    assert (y.dtype, y.device, y.is_contiguous()) == (x.dtype, x.device, True)
    assert_within_bound(y, x, values, 0 if layer.bias is None else layer.bias.to(x.dtype).double())


@every_kind
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad, torch.inference_mode])
def test_any_batch(kind, bias, mode):
    layer, values = make(kind, n=161, k=1056 if kind == "mxfp4" else 1040, bias=bias)
    with mode():
        for batch in (), (0,), (1,), (3, 5), (40,), (700,):
            assert_right(layer, tokens(*batch, k=layer.in_features), values)


@pytest.mark.parametrize("kind", ["nvfp4", "nvfp4 by rows"])
def test_a_batch_so_large_that_the_weights_are_expanded(kind):
    layer, values = make(kind, n=64, k=48, bias=False)
    assert_right(layer, tokens(9000, k=48), values)


@both_classes
@torch.no_grad()
def test_any_strides_and_alignment(kind):
    layer, values = make(kind, k=64)
    wide = tokens(64, k=200)
    for x in wide[:, 8:72], wide[:, :64].T, wide[:1, :64].expand(9, 64), wide.view(-1)[1:65]:
        assert_right(layer, x, values)


def test_a_transposed_column():
    layer, values = make("lossless", k=1)
    assert_right(layer, tokens(1, k=5).T, values)


@every_kind
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_a_cast_layer_takes_that_type_and_keeps_its_weights(kind, dtype):
    layer, values = make(kind)
    for cast in layer.to, layer.type:
        cast(dtype)
        x = tokens(3).to(dtype)
        assert layer(x).dtype == layer.weight.dtype == layer.bias.dtype == dtype
        error = relative_error(layer(x).detach(), x.double() @ values.T + layer.bias.detach())
        assert error < (1e-3 if dtype == torch.float16 else 1e-6)


@every_kind
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_behind_a_layer_norm_under_autocast(kind, dtype):
    layer, values = make(kind)
    x = torch.nn.LayerNorm(320)(torch.randn(4, 320))
    with torch.autocast(x.device.type, dtype):
        y = layer(x)
        assert y.dtype == torch.nn.Linear(320, 1)(x).dtype == dtype
    assert relative_error(y.detach(), (x.double() @ values.T + layer.bias).detach()) < 0.01


@both_classes
def test_each_mistake_is_named(kind):
    layer, _ = make(kind)
    for x, message in [
        (tokens(2, k=64), r"x: expected \(..., 320\), and it is \(2, 64\)"),
        (tokens(2).int(), "x: expected a floating-point type"),
        (tokens(2).to("meta"), "x: it is on meta, and the weights are on c"),
    ]:
        with pytest.raises(InputError, match=message):
            layer(x)
    with pytest.raises(InputError, match=r"bias: expected \(96,\), not \(3,\)"):
        type(layer)(layer.weight, torch.ones(3))
    layer.packed_weight = layer.packed_weight[:1024].clone()
    with pytest.raises(InputError, match="its 1024 bytes are no weights"):
        layer(tokens(2))


def test_quantized_inputs():
    dense = torch.nn.Linear(320, 96, dtype=torch.bfloat16)
    layer, x = nvfp4.Linear.from_linear(dense, quantize_input=True), tokens(2, 9)
    rounded, values = (
        nvfp4.dequantize(nvfp4.quantize(each.detach())) for each in (x, dense.weight)
    )
    assert_within_bound(layer(x), rounded, values, dense.bias.double())


def test_a_pre_quant_scale_multiplies_the_input_and_is_saved():
    q, smoothing = nvfp4.quantize(torch.randn(24, 32)), 2.0 ** torch.randint(-3, 3, (32,))
    layer = nvfp4.Linear(dataclasses.replace(q, pre_quant_scale=smoothing))
    other = nvfp4.Linear(torch.randn(24, 32))
    other.load_state_dict(layer.state_dict())
    values = nvfp4.dequantize(q) * smoothing
    for each in layer, other, nvfp4.Linear.from_linear(layer):
        assert_right(each, tokens(3, k=32), values)
    assert torch.equal(layer.weight, values.bfloat16())


@every_kind
@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_backward_gives_the_gradients_of_the_dense_weights_and_keeps_no_copy(kind, backend):
    layer, values = make(kind)
    torch.compiler.reset()
    run = torch.compile(layer, backend=backend, fullgraph=True) if backend else layer
    x, grad, kept = tokens(2, 7).requires_grad_(), tokens(2, 7, k=96), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.dtype) or t, lambda t: t):
        y = run(x)
    y.backward(grad)
    assert kept == [torch.uint8]
    assert relative_error(x.grad, grad.double() @ values) < 2**-8
    assert relative_error(layer.bias.grad, grad.double().sum((0, 1))) < 2**-8


@both_classes
def test_first_and_second_derivatives_match_finite_differences(kind):
    layer = make(kind, n=3, k=16)[0].double()
    x = torch.randn(2, 16, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(layer, x)
    assert torch.autograd.gradgradcheck(layer, x)


@both_classes
def test_function_transforms_give_the_weights_as_the_jacobian(kind):
    layer, values = make(kind, n=8, k=16)
    x = torch.randn(4, 16)
    assert relative_error(torch.func.jacrev(layer.float())(x[0]).detach(), values) < 1e-6
    torch.testing.assert_close(torch.vmap(layer)(x), layer(x))


@both_classes
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@torch.no_grad()
def test_layers_of_one_shape_share_a_compiled_graph_and_keep_their_weights(kind, mode):
    made = [make(kind, n=256, k=512) for _ in range(4)]
    assert kind == "nvfp4" or len({len(layer.packed_weight) for layer, _ in made}) > 2
    torch.compiler.reset()
    run = torch.compile(lambda layer, x: layer(x), fullgraph=True, mode=mode)
    for turn, (layer, values) in enumerate(3 * made):
        # The lengths of lossless weights differ, which PyTorch learns from the second.
        with torch._dynamo.config.patch(error_on_recompile=turn > (kind == "lossless")):
            assert_right(layer, tokens(5, k=512), values, lambda x, it=layer: run(it, x))


@both_classes
def test_it_compiles_for_any_batch_under_autocast(kind):
    model = torch.nn.Sequential(torch.nn.LayerNorm(320), make(kind)[0])
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager", dynamic=True)
    for m in 3, 40:
        x = torch.randn(m, 320)
        with torch.autocast(x.device.type, torch.bfloat16):
            assert torch.equal(compiled(x), model(x))


@both_classes
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@torch.no_grad()
def test_a_tracer_records_the_call(kind):
    from torch.fx.experimental.proxy_tensor import make_fx

    layer, values = make(kind)
    for traced in make_fx(layer)(tokens(3)), torch.jit.trace(layer, tokens(3)):
        assert_right(layer, tokens(3), values, traced)
    assert_right(layer, tokens(3), values, torch.fx.symbolic_trace(layer))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_runs_in_another_process(tmp_path, strict):
    model = torch.nn.Sequential(make("nvfp4")[0], make("lossless", k=96)[0])
    any_batch = [{0: torch.export.Dim("m")}]
    program = torch.export.export(model, (tokens(3),), dynamic_shapes=any_batch, strict=strict)
    torch.export.save(program, tmp_path / "model.pt2")
    x = tokens(20).requires_grad_()
    torch.save((x, model(x), *torch.autograd.grad(model(x).sum(), x)), tmp_path / "x.pt")
    script = """
import torch, perclock
x, y, grad = torch.load("x.pt")
found = torch.export.load("model.pt2").module()(x)
assert torch.equal(found, y) and torch.equal(*torch.autograd.grad(found.sum(), x), grad)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@torch.no_grad()
def test_a_compiled_layer_sees_weights_that_were_loaded_since():
    (layer, _), (other, values) = make("lossless"), make("lossless")
    torch.export.export(layer, (tokens(3),))
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    compiled(tokens(3))
    layer.load_state_dict(other.state_dict())
    assert_right(layer, tokens(3), values, compiled)


def test_a_layout_of_another_release_is_refused():
    layer, _ = make("nvfp4")
    with pytest.raises(InputError, match="export the model again"):
        torch.ops.perclock.linear(tokens(1), layer.packed_weight, None, 96, 320, "nvfp4/0")


@both_classes
def test_weight_reads_as_the_dequantized_weights_and_refuses_writes(kind):
    layer, values = make(kind)
    assert (layer.weight.shape, layer.weight.device) == (values.shape, values.device)
    assert torch.equal(layer.weight.T[3], values.float().bfloat16()[:, 3])
    assert layer.weight.tolist() == values.float().bfloat16().tolist()
    for write in (
        lambda: layer.weight.data.add_(1),
        lambda: layer.weight[0].zero_(),
        lambda: layer.weight.__setitem__(0, 1),
        lambda: setattr(layer.weight, "data", values),
        lambda: torch.mul(values.bfloat16(), 2, out=layer.weight),
        layer.reset_parameters,
        lambda: layer.weight.requires_grad_(),
        lambda: setattr(layer.weight, "requires_grad", True),
        lambda: setattr(layer, "weight", torch.nn.Parameter(values)),
    ):
        with pytest.raises(InputError, match="read-only"):
            write()
    layer.weight.requires_grad = False
    with pytest.warns(UserWarning, match="cannot be trained"):
        layer.requires_grad_()


@both_classes
def test_a_layer_that_was_made_in_inference_mode_passes_gradients(kind):
    with torch.inference_mode():
        layer, values = make(kind)
    x, grad = tokens(2).requires_grad_(), tokens(2, k=96)
    layer(x).backward(grad)
    assert relative_error(x.grad, grad.double() @ values) < 2**-8


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_a_parent_that_reads_its_childs_weight_works(mode):
    block = torch.nn.TransformerEncoderLayer(64, 2, 128, batch_first=True).bfloat16().eval()
    x = tokens(2, 5, k=64)
    expected = block(x).detach()
    for name in "linear1", "linear2", "self_attn.out_proj":
        block.set_submodule(name, lossless.Linear.from_linear(block.get_submodule(name)))
    with mode():
        assert relative_error(block(x).detach(), expected) < 0.01


@both_classes
def test_a_first_call_can_be_captured_and_a_layer_dropped_meanwhile(kind):
    on_gpu("torch")
    (layer, values), doomed = make(kind), make(kind)[0].cuda()
    layer, x = layer.cuda().requires_grad_(False), tokens(40).cuda()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer(x)
        del doomed  # a wait for the GPU would spoil the capture
    x.normal_()
    graph.replay()
    assert_within_bound(y, x, values.cuda(), layer.bias.double())


@both_classes
@torch.no_grad()
def test_the_functions_take_a_layers_weights_and_pytorch_counts_them(kind):
    on_gpu("torch")
    layer, values = make(kind, n=1024, k=1024, bias=False)
    layer.cpu()
    before = requested_bytes()
    layer.cuda()
    taken = requested_bytes() - before
    assert taken / 2**20 == pytest.approx(4.5 / 8 if kind == "nvfp4" else 1.4, rel=0.02)
    package, weights = (nvfp4, layer.prepared) if kind == "nvfp4" else (lossless, layer.packed)
    assert requested_bytes() - before == taken
    x = tokens(3, k=1024).cuda()
    assert_within_bound(package.linear(x, weights), x, values.cuda())
