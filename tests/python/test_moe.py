"""`perclock.moe`, on the CPU and on a GPU. tests/kernels/moe_test.cpp has the kernels' bound."""

import copy
import io
import pickle
from dataclasses import replace

import pytest
from conftest import on_gpu
from experts import GATES, Layer, random_matrix
from layers import assert_equal_states, relative_error, torch

from perclock import InputError, moe, mxfp4, nvfp4

both_formats = pytest.mark.parametrize("kind", ["nvfp4", "mxfp4"])
every_activation = pytest.mark.parametrize("activation", [*GATES, "relu2"])
anywhere = pytest.mark.usefixtures("torch_anywhere")


@pytest.fixture
def cuda():
    on_gpu("torch").manual_seed(0)
    with torch.device("cuda"):
        yield


def prepared(layer):
    return moe.prepare(*layer.arguments, **layer.options)


def module_of(layer):
    return moe.Experts(*layer.arguments, **layer.options)


@anywhere
@both_formats
@every_activation
def test_it_computes_the_definition(kind, activation):
    layer = Layer(kind, activation, biases=activation != "silu")
    experts = prepared(layer)
    assert experts.shape == (5, 160, 96)
    for batch, dtype in ((), torch.bfloat16), ((3, 7), torch.float16), ((300,), torch.bfloat16):
        x, ids, weights = layer.inputs(*batch, top_k=8, dtype=dtype)
        y = moe.forward(x, experts, ids.int(), weights.to(dtype))
        assert (y.shape, y.dtype) == (x.shape, dtype)
        assert relative_error(y, layer(x, ids, weights.to(dtype))) < torch.finfo(dtype).eps
    x, ids, weights = layer.inputs(0)
    assert moe.forward(x, experts, ids, weights).shape == (0, 160)


@anywhere
@both_formats
def test_a_list_a_stack_and_interleaved_rows_are_the_same_layer(kind):
    module = nvfp4 if kind == "nvfp4" else mxfp4
    w, down, bias = torch.randn(3, 64, 96) / 8, torch.randn(3, 96, 32) / 8, torch.randn(3, 64)
    quantize = (lambda x: nvfp4.quantize(x, 2**-10)) if kind == "nvfp4" else module.quantize
    order = torch.arange(64).view(2, 32).T.flatten()
    layers = [
        moe.prepare([*map(quantize, w)], [*map(quantize, down)], gate_up_bias=list(bias)),
        moe.prepare(quantize(w), quantize(down), gate_up_bias=bias),
        moe.prepare(
            quantize(w[:, order]), quantize(down), gate_up_bias=bias[:, order], interleaved=True
        ),
    ]
    inputs = torch.randn(9, 96).bfloat16(), torch.randint(3, (9, 2)), torch.rand(9, 2)
    first, *others = (moe.forward(inputs[0], each, *inputs[1:]) for each in layers)
    assert first.any()
    assert all(torch.equal(first, each) for each in others)


def test_arrays_of_numpy_as_load_gives_them_are_taken():
    layer = Layer("nvfp4", "relu2", biases=True)
    matrices = (
        [nvfp4.Quantized(q.codes.numpy(), q.scales.numpy(), float(q.global_scale)) for q in each]
        for each in layer.arguments[:2]
    )
    biases = {name: each.float().numpy() for name, each in layer.biases.items()}
    experts, (x, ids, weights) = (
        moe.prepare(*matrices, "relu2", device="cpu", **biases),
        layer.inputs(4),
    )
    assert torch.equal(*(moe.forward(x, each, ids, weights) for each in (experts, prepared(layer))))


@anywhere
@every_activation
def test_gradients_reach_the_tokens_and_the_routers_weights(activation):
    layer = Layer("nvfp4", activation, biases=True)
    x, ids, weights = layer.inputs(2, 6, dtype=torch.float32)
    inputs, grad = (x.requires_grad_(), weights.requires_grad_()), torch.randn(2, 6, 160)
    with torch.inference_mode():
        module = module_of(layer)
    found = torch.autograd.grad(module(x, ids, weights), inputs, grad)
    for ours, exact in zip(
        found, torch.autograd.grad(layer(x, ids, weights), inputs, grad), strict=True
    ):
        assert relative_error(ours, exact) < 1e-5
    x = x.detach().bfloat16().requires_grad_()
    y = moe.forward(x, module.prepared, ids, weights)
    ours, exact = (torch.autograd.grad(each, x, grad)[0] for each in (y, layer(x, ids, weights)))
    assert relative_error(ours, exact) < 0.05


@anywhere
def test_it_compiles_and_exports_whole():
    layer = Layer("mxfp4")
    module, inputs = module_of(layer), layer.inputs(6)
    experts, expected = module.prepared, module(*inputs)
    for run in module, lambda x, ids, weights: moe.forward(x, experts, ids, weights):
        assert torch.equal(
            torch.compile(run, backend="aot_eager", fullgraph=True)(*inputs), expected
        )
    assert torch.equal(torch.export.export(module, inputs).module()(*inputs), expected)


@anywhere
@both_formats
def test_the_state_dict_holds_each_matrix_as_it_was_given(kind):
    layer = Layer(kind, biases=True)
    module, inputs = module_of(layer), layer.inputs(6)
    state = module.state_dict()
    (gate, up), down = layer.arguments[0][3], layer.arguments[1][3]
    for name, q in ("gate", gate), ("up", up), ("down", down):
        assert torch.equal(state[f"3.{name}_proj.weight"], q.codes)
        assert torch.equal(state[f"3.{name}_proj.weight_scale"].view(torch.uint8), q.scales)
        assert kind == "mxfp4" or torch.equal(
            state[f"3.{name}_proj.weight_scale_2"], q.global_scale
        )
    assert torch.equal(state["gate_up_proj_bias"], layer.biases["gate_up_bias"])

    other, device = module_of(Layer(kind, biases=True)), inputs[0].device
    address = other.packed_weight.data_ptr()
    for name, tensor in state.items():  # as from shards
        other.load_state_dict({name: tensor}, strict=False)
    assert other.packed_weight.data_ptr() == address
    (empty := copy.deepcopy(module).to("meta").to_empty(device=device)).load_state_dict(state)
    (assigned := copy.deepcopy(module).to("meta")).load_state_dict(state, assign=True)
    for each in other, empty, assigned, pickle.loads(pickle.dumps(module)), copy.deepcopy(module):
        assert_equal_states(each.state_dict(), state)
        assert torch.equal(each(*inputs), module(*inputs))
    assert torch.equal(module.type(torch.float32)(*inputs), other(*inputs))
    torch.save(other, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=False)
    assert relative_error(loaded(*(x.cpu() for x in inputs)), layer(*inputs).cpu()) < 0.005


@anywhere
def test_a_failed_load_names_the_tensor_and_changes_nothing():
    module, state = module_of(Layer("nvfp4")), module_of(Layer("nvfp4")).state_dict()
    before = module.state_dict()
    for name, tensor, cause in (
        ("4.up_proj.weight", torch.zeros(96, 160), r"4\.up_proj\.weight: expected NVFP4 bytes"),
        ("0.up_proj.weight_scale", torch.ones(96, 10).to(torch.float8_e5m2), "e5m2"),
        ("4.down_proj.weight_scale_2", torch.tensor(-1.0), r"down\[4\].*global scale"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            module.load_state_dict(state | {name: tensor})
        assert_equal_states(module.state_dict(), before)
    del state["0.gate_proj.weight"]
    problems = module.load_state_dict(state | {"5.up_proj.weight": tensor}, strict=False)
    assert tuple(problems) == (["0.gate_proj.weight"], ["5.up_proj.weight"])


@anywhere
def test_bad_input_is_refused_by_name():
    layer = Layer("nvfp4")
    (gate_up, down, _), (x, ids, weights) = layer.arguments, layer.inputs(4)
    experts, other = prepared(layer), random_matrix("mxfp4", 160, 96)[0]
    smoothed = replace(down[1], pre_quant_scale=torch.ones(96))
    for cause, call in {
        "5 and 4 matrices": lambda: moe.prepare(gate_up, down[:4]),
        "gate_up: expected a Quantized or BF16 matrix for each": lambda: moe.prepare([], []),
        r"down\[0\]: expected a Quantized.*Tensor": lambda: moe.prepare(gate_up, layer.down),
        r"down\[1\]: expected nvfp4": lambda: moe.prepare(gate_up[:2], [down[0], other]),
        r"down\[1\]: it has a pre_quant": lambda: moe.prepare(gate_up[:2], [down[0], smoothed]),
        r"gate_up\[0\]: expected .*\(192, 160\)": lambda: moe.prepare([gate_up[0][0]], down[:1]),
        "activation.*swish.*silu": lambda: moe.prepare(gate_up, down, "swish"),
        "silu has none": lambda: moe.prepare(gate_up, down, alpha=1.7),
        "limit=-1": lambda: moe.prepare(gate_up, down, limit=-1),
        r"down_bias.*\(5, 160\)": lambda: moe.prepare(gate_up, down, down_bias=torch.zeros(160)),
        r"x: expected \(\.\.\., 160\)": lambda: moe.forward(x[:, :96], experts, ids, weights),
        r"ids: expected \(4, top_k\)": lambda: moe.forward(x, experts, ids[:3], weights[:3]),
        "ids: expected int32 or int64": lambda: moe.forward(x, experts, weights, ids),
        "weights: expected the shape": lambda: moe.forward(x, experts, ids, weights[:, :1]),
        "what prepare returns": lambda: moe.forward(x, down, ids, weights),
    }.items():
        with pytest.raises(InputError, match=cause):
            call()


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    ("count", "dtype"), [(1, "bfloat16"), (40, "float16"), (900, "bfloat16"), (9, "float32")]
)
def test_one_graph_takes_any_routing_and_new_weights(count, dtype):
    layers = [Layer("mxfp4", biases=True) for _ in range(2)]
    module, inputs = (
        module_of(layers[0]),
        layers[0].inputs(count, top_k=3, dtype=getattr(torch, dtype)),
    )
    torch.ones(2, 2) @ torch.ones(2, 2)  # cuBLAS cannot start in a capture
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = module(*inputs)
    for layer in layers:
        module.load_state_dict(module_of(layer).state_dict())
        for ids in torch.randint(5, (count, 3)), torch.full((count, 3), 4):
            inputs[1].copy_(ids)
            graph.replay()
            assert relative_error(y, layer(*inputs)) < 0.005
            assert dtype == "float32" or torch.equal(y, module(*inputs))


@pytest.mark.usefixtures("cuda")
def test_with_its_own_memory_a_call_neither_allocates_nor_waits():
    layer = Layer("nvfp4")
    experts, (x, ids, weights) = prepared(layer), layer.inputs(70)
    out, size = torch.empty_like(x), moe.choose(x, experts, ids, weights).workspace_bytes
    workspace, busy = torch.empty(size, dtype=torch.uint8), torch.cuda.Event()
    expected = moe.forward(x, experts, ids, weights)
    allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
    torch.cuda._sleep(10**9)
    busy.record()
    assert moe.forward(x, experts, ids, weights, out=out, workspace=workspace) is out
    assert not busy.query()
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations
    assert torch.equal(out, expected)
    for cause, options in {
        "out: it overlaps x": {"out": x},
        "workspace: it has": {"workspace": workspace[1:]},
        "unknown variant": {"variant": "fast"},
    }.items():
        with pytest.raises(InputError, match=cause):
            moe.forward(x, experts, ids, weights, **options)


@pytest.mark.usefixtures("cuda")
def test_scales_that_fp16_cannot_hold_are_refused_and_a_layer_dequantizes():
    layer = Layer("mxfp4", "relu2")
    layer.arguments[1][0].scales[:, 0] = 60
    layer.down[0][:, :32] = 0
    module, inputs = module_of(layer), layer.inputs(30, dtype=torch.float16)
    with pytest.raises(InputError, match="too far apart for f16; use bf16"):
        moe.forward(inputs[0], module.prepared, *inputs[1:])
    assert relative_error(module(*inputs), layer(*inputs)) < 0.001


def test_cupy_needs_no_pytorch_tensor():
    cupy = on_gpu("cupy")
    gate_up, down = (nvfp4.quantize(cupy.ones((2, n, 32), "float16") * 3, 2**-9) for n in (32, 32))
    experts = moe.prepare(gate_up, down, "relu2", down_bias=cupy.ones((2, 32), "float32"))
    x, ids = cupy.full((3, 32), 2**-5, "float16"), cupy.array([[0], [1], [-1]])
    y = moe.forward(x, experts, ids, cupy.full((3, 1), 2, "float32"))
    assert y[:, 0].tolist() == [2 * (32 * 3 * 3**2 + 1)] * 2 + [0]
