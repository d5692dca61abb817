"""The layers' weights survive saving, loading, copying and moving."""

import copy
import io
import itertools
import pickle

import pytest
from bounds import assert_within_bound
from checkpoints import FIXTURES, read
from conftest import ROOT
from layers import assert_equal_states, both_classes, every_kind, make, tokens, torch

from perclock import InputError, lossless, nvfp4

LAYER = "model.layers.0.mlp.down_proj"
pytestmark = pytest.mark.usefixtures("torch_anywhere")


def assert_alike(a, b):
    x = tokens(5, k=a.in_features)
    assert torch.equal(a(x), b(x))
    assert_equal_states(a.state_dict(), b.state_dict())


@pytest.mark.parametrize("dialect", ["modelopt", "compressed_tensors"])
def test_a_checkpoints_layer_matches_what_its_own_library_decodes(dialect):
    layer = nvfp4.Linear(nvfp4.load(FIXTURES / dialect, LAYER), device=torch.get_default_device())
    decoded = read(FIXTURES / f"{dialect}_decoded.safetensors")[f"{LAYER}.weight"]
    x = tokens(7, k=layer.in_features)
    assert_within_bound(layer(x), x, torch.tensor(decoded))


def test_modelopts_tensors_go_in_and_come_out_unchanged():
    stored = pytest.importorskip("safetensors.torch").load_file(
        FIXTURES / "modelopt/model.safetensors"
    )
    state = {key[len(LAYER) + 1 :]: each for key, each in stored.items() if key.startswith(LAYER)}
    rows, pairs = state["weight"].shape
    layer = nvfp4.Linear(torch.randn(rows, 2 * pairs))
    layer.load_state_dict(state)
    found = layer.half().state_dict()
    assert_equal_states(dict(sorted(found.items())), dict(sorted(state.items())))


@pytest.mark.parametrize("shape", [(1, 16), (63, 112), (65, 144), (130, 400)])
def test_every_code_and_positive_scale_comes_back(shape):
    rows, columns = shape
    codes = torch.randint(256, (rows, columns // 2), dtype=torch.uint8)
    scales = (torch.arange(rows * columns // 16) % 127 + 1).byte().view(rows, -1)
    state = nvfp4.Linear(nvfp4.Quantized(codes, scales, 0.5)).state_dict()
    assert torch.equal(state["weight"], codes)
    assert torch.equal(state["weight_scale"].view(torch.uint8), scales)
    assert state["weight_scale_2"].tolist() == 0.5


def test_scales_that_are_negative_or_zero_keep_their_values():
    codes = torch.full((1, 24), 0x9B, dtype=torch.uint8)  # -1.5 and -0.5
    scales = torch.tensor([[0xB8, 0x00, 0x80]], dtype=torch.uint8)  # -1, 0 and -0
    assert nvfp4.Linear(nvfp4.Quantized(codes, scales, 2.0)).weight.tolist() == [
        [3, 1] * 8 + [0] * 32
    ]


def test_a_lossless_state_is_that_of_the_layer_it_came_from():
    dense = torch.nn.Linear(320, 96, dtype=torch.bfloat16)
    assert_equal_states(lossless.Linear.from_linear(dense).state_dict(), dense.state_dict())


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        *itertools.product(["nvfp4", "nvfp4 by rows"], repeat=2),
        *itertools.product(["lossless", "fp8", "fp8 by rows"], repeat=2),
    ],
)
def test_loading_a_state_makes_two_layers_equal(source, target, assign):
    a, b = make(source)[0], make(target)[0]
    b.load_state_dict(a.state_dict(), assign=assign)
    assert_alike(a, b)


@pytest.mark.parametrize(("source", "target"), [("nvfp4", "nvfp4"), ("fp8 by rows", "lossless")])
def test_a_state_may_come_in_shards_of_any_order(source, target):
    a, _ = make(source)
    for order in itertools.permutations(a.state_dict().items()):
        b, _ = make(target)
        if target == "nvfp4":  # under these, packing drops the codes
            b.load_state_dict(
                {"weight_scale": torch.zeros(96, 20, dtype=torch.uint8)}, strict=False
            )
            b.load_state_dict(b.state_dict())
        for name, tensor in order:
            b.load_state_dict({name: tensor}, strict=False)
        assert_alike(a, b)


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("nvfp4", {"weight_scale_2": None}, 'Missing key.*"0.weight_scale_2"'),
        ("nvfp4", {"weight_global_scale": 1.0}, 'Unexpected key.*"0.weight_global_scale"'),
        ("nvfp4", {"weight": [[1.0] * 320] * 96}, "0.weight: it is torch.float32 and not quant"),
        ("nvfp4", {"weight_scale": [[1] * 10] * 96}, r"0.weight_scale: expected .*\(96, 20\)"),
        ("nvfp4", {"weight_scale_2": float("nan")}, "0.weight: .*global scale"),
        ("lossless", {"weight": [[0.1] * 320] * 96}, "0.weight: .*to round it, cast it first"),
        ("lossless", {"weight_scale": 1.0}, 'Unexpected key.*"0.weight_scale"'),
        ("fp8", {"weight_scale": [[1.0] * 4]}, r"0.weight_scale: expected the shape \(96, 1\)"),
    ],
)
def test_a_state_that_does_not_fit_is_named_and_changes_no_weight(kind, change, message):
    model = torch.nn.Sequential(make(kind)[0])
    before = copy.deepcopy(model[0])
    state = model.state_dict() | {f"0.{name}": value for name, value in change.items()}
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict({k: torch.as_tensor(v) for k, v in state.items() if v is not None})
    assert_alike(model[0], before)


def saved_and_loaded(layer, map_location=None, **options):
    torch.save(layer, file := io.BytesIO(), **options)
    return torch.load(io.BytesIO(file.getvalue()), map_location, weights_only=False)


@every_kind
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, saved_and_loaded, lambda it: pickle.loads(pickle.dumps(it))]
)
def test_a_copy_is_equal_and_its_own(kind, duplicate):
    layer, _ = make(kind)
    clone, x = duplicate(layer), tokens(2)
    assert_alike(layer, clone)
    y = layer(x)
    clone.load_state_dict(make(kind)[0].state_dict())
    assert torch.equal(layer(x), y)


@both_classes
def test_a_pickle_follows_map_location_and_is_never_read_unfilled(kind):
    layer, _ = make(kind)
    assert saved_and_loaded(layer, "cpu").weight.device.type == "cpu"
    assert saved_and_loaded(layer, "meta").weight.is_meta
    with pytest.raises(InputError, match="_use_new_zipfile_serialization"):
        saved_and_loaded(layer, _use_new_zipfile_serialization=False)


def test_pickles_of_the_first_release_that_had_them_still_open():
    path = ROOT / "tests/fixtures/layers_1.pt"
    for layer, x, values, bias in torch.load(path, torch.get_default_device(), weights_only=False):
        assert_within_bound(layer(x), x, values, bias.double())


@both_classes
def test_offloading_by_data_brings_each_layer_its_own_weights(kind):
    (a, _), (b, _), x = make(kind), make(kind), tokens(3)
    expected = b(x)

    def move(layer, device):
        for tensor in (*layer.parameters(), *layer.buffers()):
            tensor.data = tensor.data.to(device, copy=True)

    move(a, "cpu")
    move(b, "cpu")
    torch.testing.assert_close(b(x.cpu()), expected.cpu(), atol=0.01, rtol=0.01)
    move(b, x.device)
    assert torch.equal(b(x), expected)
    tensors = dict(b.named_parameters()) | dict(b.named_buffers())
    assert torch.equal(torch.func.functional_call(a, tensors, x), expected)


@every_kind
def test_a_layer_moves_to_the_cpu_and_back(kind):
    (layer, values), x = make(kind), tokens(3)
    before = copy.deepcopy(layer)
    assert_within_bound(layer.cpu()(x.cpu()), x.cpu(), values.cpu(), layer.bias.double())
    assert_alike(layer.to(x.device), before)


@every_kind
@pytest.mark.parametrize("route", ["assign", "to_empty"])
def test_a_layer_on_the_meta_device_has_shapes_and_takes_a_state(kind, route):
    source, _ = make(kind)
    state = source.state_dict()
    with torch.device("meta"):
        made = type(source).from_linear(torch.nn.Linear(320, 96, dtype=torch.bfloat16))
    moved = copy.deepcopy(source).to("meta")
    shapes = {name: each.shape for name, each in state.items()}
    assert {name: each.shape for name, each in moved.state_dict().items()} == shapes
    for layer in made, moved, pickle.loads(pickle.dumps(moved)):
        assert layer(tokens(3).to("meta")).shape == (3, 96)
        if route == "to_empty":
            layer.to_empty(device=torch.get_default_device())
        layer.load_state_dict(state, assign=route == "assign")
        assert_alike(layer, source)


@every_kind
def test_after_to_empty_a_layer_says_that_it_has_no_weights(kind):
    layer, _ = make(kind)
    device, names = layer.weight.device, list(layer.state_dict())
    before = copy.deepcopy(layer)
    layer._apply(lambda t: torch.empty_like(t, device=device) if t.is_meta else t)
    assert_alike(layer, before)
    assert list(layer.to_empty(device=device).state_dict()) == names
    with pytest.raises(InputError, match="no weights yet"):
        layer(tokens(1))


def test_layers_share_the_memory_of_a_packed_matrix():
    packed = lossless.pack(torch.randn(96, 320).bfloat16())
    a, b = lossless.Linear(packed), lossless.Linear(packed)
    assert a.packed_weight.data_ptr() == b.packed_weight.data_ptr()
    values = lossless.unpack(packed)
    a.load_state_dict({"weight": -values})
    assert torch.equal(lossless.unpack(b.packed), values)
