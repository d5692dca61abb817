"""perclock.convert, on modules in memory."""

import copy
import weakref

import pytest
from layers import assert_equal_states, both_classes, relative_error, torch
from models import dequantized, every_family, logits_of, tiny, values_in

import perclock
from perclock import InputError, lossless, nvfp4

pytestmark = pytest.mark.usefixtures("torch_anywhere")
nn = torch.nn


def reasons_of(account):
    return {each.name: each.reason for each in account.left_out}


def test_the_search_finds_the_best_of_all_scales_and_the_same_bytes_on_any_device():
    weight = (torch.randn(64, 256) * torch.rand(64, 1)).bfloat16()
    q = nvfp4.quantize(weight, search=True)
    on_cpu = nvfp4.quantize(weight.cpu(), search=True)
    assert torch.equal(q.codes.cpu(), on_cpu.codes)
    assert torch.equal(q.scales.cpu(), on_cpu.scales)

    scales = torch.arange(1, 127, dtype=torch.uint8).view(torch.float8_e4m3fn).double()
    levels = scales[:, None] * torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]) * q.global_scale
    gaps = weight.double().abs().view(-1, 16, 1, 1) - levels
    least = gaps.square().amin(-1).sum(1).amin(-1).sum().sqrt() / weight.double().norm()
    assert least <= relative_error(nvfp4.dequantize(q), weight) < 1.005 * least
    assert relative_error(nvfp4.dequantize(nvfp4.quantize(weight)), weight) > 1.1 * least


@pytest.mark.parametrize("size", [0, 1e-30, 1, 1e30])
def test_the_search_is_never_worse_than_the_usual_scale(size):
    weight = torch.randn(32, 64) * torch.logspace(-7, 0, 32)[:, None] * size
    usual, searched = (
        (nvfp4.dequantize(nvfp4.quantize(weight, search=x)).double() - weight)
        .view(-1, 16)
        .norm(dim=1)
        for x in (False, True)
    )
    assert (searched <= usual * (1 + 1e-5)).all()


@every_family
@both_classes
def test_a_converted_model_gives_the_logits_of_its_dequantized_copy(family, kind):
    original = tiny(family)
    model = copy.deepcopy(original)
    account = perclock.convert(model, kind)
    reference = dequantized(original, model)
    exact, rounded = logits_of(reference), logits_of(copy.deepcopy(reference).bfloat16())
    assert relative_error(logits_of(model), exact) < 1.5 * relative_error(rounded, exact)
    assert len(account.layers) == {"gpt2": 8, "t5": 32}.get(family, 14)
    assert set(reasons_of(account).values()) <= {"an embedding", "the output head"}
    is_tied = original.get_output_embeddings().weight is original.get_input_embeddings().weight
    assert (model.get_output_embeddings().weight is model.get_input_embeddings().weight) == is_tied
    if kind == "lossless":
        assert_equal_states(model.state_dict(), original.state_dict())
        model.load_state_dict(original.state_dict())
        assert_equal_states(model.state_dict(), original.state_dict())


def test_the_account_gives_bytes_errors_and_what_was_left_out():
    original = tiny(hidden_size=128, intermediate_size=256, head_dim=64)
    model = copy.deepcopy(original)
    account = perclock.convert(model, "nvfp4", skip=["layers.1.*.down_proj"])
    for size, each in (account.bytes_before, original), (account.bytes_after, model):
        assert size == sum(x.nbytes for x in (*each.parameters(), *each.buffers()))
    assert account.bytes_after < 0.45 * account.bytes_before
    state = model.state_dict()
    for name, error in account.errors.items():
        expected = relative_error(values_in(state, name), original.get_submodule(name).weight.data)
        assert error == pytest.approx(expected, rel=1e-4)
    assert reasons_of(account) == {
        "model.embed_tokens": "an embedding",
        "model.layers.1.mlp.down_proj": "skip=",
        "lm_head": "the output head",
    }
    assert max(account.errors, key=account.errors.get) in str(account)
    # vLLM takes one global scale for each of these groups.
    for group in ("self_attn.q", "self_attn.k", "self_attn.v"), ("mlp.gate", "mlp.up"):
        assert len({float(state[f"model.layers.0.{x}_proj.weight_scale_2"]) for x in group}) == 1


def test_the_head_is_converted_on_request_unless_it_is_tied():
    assert "lm_head" in perclock.convert(tiny(), "nvfp4", convert_head=True).layers
    assert "lm_head" not in perclock.convert(tiny("gemma"), "nvfp4", convert_head=True).layers


@both_classes
def test_tied_and_shared_layers_stay_so_and_the_originals_are_freed(kind):
    shared, a, b = (nn.Linear(32, 32).bfloat16() for _ in range(3))
    b.weight = a.weight
    model, original = nn.Sequential(shared, a, b, shared), weakref.ref(shared.weight)
    del shared
    assert reasons_of(perclock.convert(model, kind)) == {"1": "tied to another weight"}
    assert model[0] is model[3]
    assert isinstance(model[0], nvfp4.Linear if kind == "nvfp4" else lossless.Linear)
    assert model[1].weight is model[2].weight
    assert original() is None


def test_large_weights_that_cannot_be_converted_raise_a_warning():
    with pytest.warns(UserWarning, match="experts.gate_up_proj and 3 more: the kernels"):
        account = perclock.convert(tiny("qwen3_moe", hidden_act="relu"), "nvfp4")
    assert reasons_of(account)["model.layers.0.mlp.gate"] == "a router"

    hooked = nn.Linear(32, 32)
    hooked.register_forward_hook(lambda _layer, _x, y: 2 * y)
    model = nn.Sequential(nn.Linear(24, 32), hooked, nn.TransformerEncoderLayer(32, 2, 64)).eval()
    x = torch.randn(3, 1, 24)
    expected = model(x).detach()
    with pytest.warns(UserWarning, match="could not be converted"):
        account = perclock.convert(model, "nvfp4")
    assert list(account.layers) == ["2.linear1", "2.linear2"]
    assert list(reasons_of(account)) == [
        "0",
        "1",
        "2.self_attn.in_proj_weight",
        "2.self_attn.out_proj",
    ]
    assert relative_error(model(x).detach(), expected) < 0.05
    assert "cast the model to bfloat16" in str(account)


def test_bad_input_is_refused_before_anything_changes():
    model = tiny()
    model.model.layers[1].mlp.up_proj.weight.data[3, 5] = float("inf")
    before = copy.deepcopy(model.state_dict())
    for arguments, options, message in (
        ((model, "int4"), {}, 'expected "nvfp4", "mxfp4" or "lossless"'),
        ((model, "nvfp4"), {"skip": ["down"]}, "'down' matches no layer"),
        ((model, "nvfp4"), {}, r"layers\.1\.mlp\.up_proj\.weight: it holds NaN or infinity"),
        ((tiny(dtype=torch.float32), "lossless"), {}, "is float32, and lossless packs.*; cast it"),
        ((model.lm_head, "nvfp4"), {}, "from_linear"),
        ((before, "nvfp4"), {}, "expected a torch.nn.Module"),
    ):
        with pytest.raises(InputError, match=message):
            perclock.convert(*arguments, **options)
    assert_equal_states(model.state_dict(), before)


@both_classes
def test_a_skeleton_on_the_meta_device_takes_a_state_dict(kind):
    def make():
        return tiny("qwen2").model.layers[0]

    layer = make()
    with torch.device("meta"):
        skeleton = make()
    for each in layer, skeleton:
        perclock.convert(each, kind)
    skeleton.load_state_dict(layer.state_dict(), assign=True)
    assert_equal_states(skeleton.state_dict(), layer.state_dict())


@both_classes
def test_an_output_may_be_changed_in_place_under_autograd(kind):
    model = torch.nn.Sequential(torch.nn.Linear(32, 16), torch.nn.ReLU(inplace=True)).bfloat16()
    perclock.convert(model, kind)
    x = torch.randn(2, 3, 32, requires_grad=True)
    (y := model(x)).sum().backward()
    assert relative_error(x.grad, (y > 0).float() @ model[0].weight.float()) < 0.01


def test_fp8_weights_get_no_advice_to_cast_them():
    model = torch.nn.Sequential(torch.nn.Linear(32, 32)).to(torch.float8_e4m3fn)
    with pytest.raises(InputError, match=r"float8_e4m3fn, and lossless packs bfloat16\)$"):
        perclock.convert(model, "lossless")
