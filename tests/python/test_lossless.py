import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
from bounds import assert_within_bound
from checkpoints import write
from conftest import on_gpu

from perclock import DeviceError, InputError, lossless

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


def gaussian(shape, dtype=BF16, seed=0):
    values = np.random.default_rng(seed).standard_normal(shape, "f4")
    return (values * (80 if dtype is FP8 else 0.02)).astype(dtype)


@pytest.fixture
def torch():
    module = on_gpu("torch")
    module.manual_seed(0)
    return module


def weights_of(torch, n, k, fp8):
    """The arguments of pack, and the values that they stand for."""
    w = torch.randn(n, k, device="cuda") / 16
    if not fp8:
        return (w.bfloat16(),), w.bfloat16().double()
    scales = w.abs().amax(1, keepdim=True) / 448
    codes = (w / scales).to(torch.float8_e4m3fn)
    return (codes, scales), codes.double() * scales.double()


@pytest.mark.parametrize(("dtype", "most"), [(BF16, 0.70), (FP8, 0.90)])
def test_a_round_trip_on_the_cpu(dtype, most):
    w = gaussian((512, 2048), dtype)
    packed = lossless.pack(w)
    assert (packed.shape, packed.dtype, packed.gpu) == ((512, 2048), w.dtype.name, None)
    assert packed.is_compressed
    assert packed.nbytes < most * w.nbytes
    back = lossless.unpack(packed)
    assert (back.dtype, back.tobytes()) == (w.dtype, w.tobytes())


def test_any_view_of_an_array():
    w = gaussian((256, 512))
    for view in w.T, w[::2], w[:, ::3], w[::-1], w[:1], w[:, :1], np.broadcast_to(w[0], (64, 512)):
        assert lossless.unpack(lossless.pack(view)).tobytes() == view.tobytes()


def test_scales_come_back_one_for_each_row():
    w = gaussian((3, 8), FP8)
    by_row = np.array([1, -2, 0.5], "f4")
    for given in by_row, by_row[:, None], by_row.astype(BF16):
        assert lossless.pack(w, given).scales.tolist() == [1, -2, 0.5]
    for given in 0.25, np.float32(0.25), np.full((1,), 0.25, "f4"):
        assert lossless.pack(w, given).scales.tolist() == [0.25] * 3
    assert lossless.pack(w).scales.tolist() == [1] * 3
    assert lossless.pack(gaussian((3, 8))).scales is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lossless.pack(np.zeros((4, 4), "f2")), "expected bfloat16 or float8_e4m3fn"),
        (lambda: lossless.pack([[1.0]]), "expected a dense array"),
        (lambda: lossless.pack(gaussian((2, 4, 4))), r"the shape \(N, K\)"),
        (lambda: lossless.pack(gaussian((0, 4))), "must be from 1"),
        (lambda: lossless.pack(gaussian((4, 4)), 2.0), "only FP8"),
        (lambda: lossless.pack(gaussian((4, 4), FP8), np.ones((2, 2), "f4")), "each of 4 rows"),
        (lambda: lossless.pack(gaussian((4, 4), FP8), np.ones(4)), "scales: expected float32"),
        (lambda: lossless.pack(gaussian((4, 4)), device="cuda"), "only a PyTorch tensor"),
        (lambda: lossless.pack(gaussian((4, 4)), device="gpu"), 'expected "cpu", "cuda"'),
        (lambda: lossless.pack(gaussian((4, 4), FP8), 1e60), "a finite FP32 number"),
        (lambda: lossless.unpack(gaussian((4, 4))), "expected what pack returns"),
        (lambda: lossless.linear(gaussian((1, 4)), lossless.pack(gaussian((4, 4)))), "on the CPU"),
        (lambda: pickle.dumps(lossless.pack(gaussian((4, 4)))), "memory only"),
        (lambda: lossless.pack_model("model.safetensors"), "a mapping of names"),
        (lambda: lossless.pack_model({"w": np.ones((4, 4), "f4")}), "no matrix of .* float32"),
        (lambda: lossless.pack_model({"w": gaussian((4, 4), FP8)}), "has no 'w_scale'"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_model_is_packed_with_progress(capsys):
    tied = gaussian((64, 128))
    model = {
        "embedding": tied,
        "head": tied,
        "norm": gaussian((128,)),
        "up": gaussian((32, 128), FP8),
        "up_scale": np.full((32, 1), 3, BF16),
    }
    steps = []
    packed = lossless.pack_model(model, progress=lambda *step: steps.append(step))
    assert list(packed) == ["embedding", "head", "up"]
    assert packed["embedding"] is packed["head"] is copy.deepcopy(packed["head"])
    assert packed["up"].scales.tolist() == [3] * 32
    assert steps == [(0, 36864), (16384, 36864), (32768, 36864), (36864, 36864)]

    lossless.pack_model(model, progress=False)
    assert capsys.readouterr().err == ""
    lossless.pack_model(model)
    assert "(100%)" in capsys.readouterr().err


def test_many_matrices_keep_their_names():
    model = {f"w{i}": gaussian((32 + 32 * (i % 3), 256), seed=i) for i in range(30)}
    packed = lossless.pack_model(model, progress=False)
    assert list(packed) == list(model)
    assert all(lossless.unpack(packed[name]).tobytes() == w.tobytes() for name, w in model.items())


def test_what_a_model_cannot_have_packed_is_named_before_any_work():
    w = gaussian((256, 256), FP8)
    model = {"a": gaussian((4, 4)), "b": w, "b_scale_inv": np.ones((4, 2), "f4")}
    with pytest.raises(InputError, match="'b': scales: expected one, or one for each of 256"):
        lossless.pack_model(model, progress=lambda *_: pytest.fail("it began"))
    with pytest.warns(UserWarning, match="such as 'experts'"):
        assert list(lossless.pack_model({"a": model["a"], "experts": gaussian((2, 4, 4))})) == ["a"]


def test_inspect_gives_the_size_that_pack_does(perclock):
    noise = np.random.default_rng(0).integers(0, 2**16, (256, 256), "u2").view(BF16)
    model = {
        "large.weight": gaussian((4200, 1100)),  # several pieces, and the last panel is short
        "noise.weight": noise,
        "fp8.weight": gaussian((320, 640), FP8),
        "fp8.weight_scale": np.arange(1, 321, dtype="f4")[:, None],
        "even.weight": gaussian((320, 64), FP8),
        "even.weight_scale": np.ones((320, 1), "f4"),
        "grid.weight": gaussian((320, 640), FP8),
        "grid.weight_scale_inv": np.ones((3, 5), "f4"),
    }
    kinds = {
        "bfloat16": ("BF16", "u2"),
        "float8_e4m3fn": ("F8_E4M3", "u1"),
        "float32": ("F32", "f4"),
    }
    stored = {
        name: (kinds[w.dtype.name][0], w.view(kinds[w.dtype.name][1])) for name, w in model.items()
    }
    stored["norm.weight"] = "BF16", np.ones(64)
    stored["half.weight"] = "F16", np.ones((64, 64))
    stored["blocks.weight"] = "F8_E4M3", np.ones((256, 256))
    stored["blocks.weight_scale_inv"] = "F32", np.ones((4, 4))
    result = perclock.result("inspect", write(perclock.folder / "w.safetensors", stored))

    sizes = {name: each.nbytes for name, each in lossless.pack_model(model, progress=False).items()}
    found = {each["name"]: each for each in result["tensors"]}
    assert {name: each["packed_bytes"] for name, each in found.items()} == {
        **sizes,
        "half.weight": None,
        "norm.weight": None,
        "blocks.weight": None,
    }
    assert found["noise.weight"]["packed_share"] == 1
    assert "for each 128×128" in found["blocks.weight"]["unknown"]["packed_bytes"]
    whole = sum(w.nbytes for w in model.values())
    assert result["total"]["packed_bytes"] == sum(sizes.values())
    assert result["total"]["packed_share"] == pytest.approx(sum(sizes.values()) / whole)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_any_view_of_a_tensor_comes_back_bit_for_bit_on_its_device(torch_anywhere, dtype):
    torch = torch_anywhere
    w = torch.nn.Parameter((torch.randn(255, 1021) * 20).to(getattr(torch, dtype)))
    assert lossless.pack(w).is_compressed
    for view in w, w.T, w[::2], w[:, 1::3], w[7:8], w[:1].expand(64, 1021):
        back = lossless.unpack(lossless.pack(view))
        assert (back.dtype, back.device) == (w.dtype, w.device)
        assert torch.equal(back.view(torch.uint8), view.detach().contiguous().view(torch.uint8))


def test_a_tensors_scales_come_back_as_float32(torch_anywhere):
    torch = torch_anywhere
    codes = torch.randn(3, 8).to(torch.float8_e4m3fn)
    by_row = torch.tensor([1, -2, 0.5])
    for given in by_row, by_row[:, None], by_row.bfloat16(), torch.nn.Parameter(by_row):
        assert torch.equal(lossless.pack(codes, given).scales, by_row)
    with pytest.raises(InputError, match="scales: it is in numpy"):
        lossless.pack(codes, np.ones(3, "f4"))


def test_a_modules_tied_weights_are_packed_once(torch_anywhere):
    torch = torch_anywhere
    layers = torch.nn.Embedding(320, 256), torch.nn.Linear(256, 320), torch.nn.Linear(320, 256)
    model = torch.nn.Sequential(*layers).bfloat16()
    model[1].weight = model[0].weight
    packed = lossless.pack_model(model, progress=False)
    assert list(packed) == ["0.weight", "1.weight", "2.weight"]
    assert packed["0.weight"] is packed["1.weight"]
    for name, each in packed.items():
        assert torch.equal(lossless.unpack(each), model.get_parameter(name))


def test_a_gpu_that_pytorch_does_not_see_is_named():
    torch = pytest.importorskip("torch")
    count = torch.cuda.device_count()
    with pytest.raises(DeviceError, match=f"PyTorch sees {count} GPUs"):
        lossless.pack(torch.ones(4, 4).bfloat16(), device=f"cuda:{count}")


@pytest.mark.parametrize("fp8", [False, True])
@pytest.mark.parametrize("k", [1024, 1021])
def test_any_batch_with_a_bias(torch, fp8, k):
    arguments, values = weights_of(torch, 255, k, fp8)
    packed = lossless.pack(*arguments)
    assert packed.is_compressed
    assert torch.equal(lossless.unpack(packed).view(torch.uint8), arguments[0].view(torch.uint8))
    for dtype in (torch.bfloat16, torch.float16)[: 1 + fp8]:
        for batch in (), (0,), (3, 5), (700,):
            x = torch.randn(*batch, k, device="cuda").to(dtype)
            bias = torch.randn(255, device="cuda").to(dtype)
            y = lossless.linear(x, packed, bias)
            assert y.dtype == dtype
            assert_within_bound(y, x, values, bias.double())


@pytest.mark.parametrize("variant", ["mma", "wgmma", "expand"])
def test_a_variant_can_be_forced_and_is_explained(torch, variant):
    arguments, values = weights_of(torch, 320, 1024, fp8=False)
    packed, x = lossless.pack(*arguments), torch.randn(70, 1024, device="cuda").bfloat16()
    if variant == "wgmma" and lossless.choose(x, packed).variant != variant:
        with pytest.raises(InputError, match="it needs sm_90"):
            lossless.linear(x, packed, variant=variant)
        return
    choice = lossless.choose(x, packed, variant=variant)
    assert (choice.variant, choice.reason) == (variant, "it was asked for")
    assert_within_bound(lossless.linear(x, packed, variant=variant), x, values)
    with pytest.raises(InputError, match="mma, wgmma"):
        lossless.choose(x, packed, variant="wmma")


def test_a_workspace_for_many_tokens_serves_fewer_and_any_stride(torch):
    arguments, values = weights_of(torch, 1024, 4096, fp8=False)
    packed, wide = lossless.pack(*arguments), torch.randn(2000, 4099, device="cuda").bfloat16()
    for x in wide[:, :4096].contiguous(), wide[:200, :4096]:
        workspace = x.new_empty(lossless.workspace_bytes(x, packed), dtype=torch.uint8)
        for rows in x, x[:130], x[:17]:
            out = x.new_empty(len(rows), 1024)
            lossless.linear(rows, packed, out=out, workspace=workspace)
            assert_within_bound(out, rows, values)


def test_a_module_on_the_cpu_goes_to_the_gpu_packed(torch):
    model = torch.nn.Sequential(torch.nn.Embedding(320, 256), torch.nn.Linear(256, 320)).bfloat16()
    model[1].weight = model[0].weight
    packed = lossless.pack_model(model, device="cuda", progress=False)
    assert packed["0.weight"] is packed["1.weight"]
    x = torch.randn(256, 4, device="cuda").bfloat16().T  # which must be copied
    assert_within_bound(lossless.linear(x, packed["1.weight"]), x, model[1].weight.detach().cuda())

    (codes, scales), _ = weights_of(torch, 64, 128, fp8=True)
    moved = lossless.pack(codes.cpu(), scales.cpu(), device="cuda")
    assert torch.equal(moved.scales, scales[:, 0])


@pytest.mark.parametrize("m", [4, 100])
def test_a_graph_that_allocates_nothing(torch, m):
    arguments, values = weights_of(torch, 512, 1024, fp8=True)
    packed = lossless.pack(*arguments)
    x = torch.zeros(m, 1024, device="cuda", dtype=torch.bfloat16)
    out = x.new_empty(m, 512)
    workspace = x.new_empty(lossless.workspace_bytes(x, packed), dtype=torch.uint8)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        assert lossless.linear(x, packed, out=out, workspace=workspace) is out
        assert torch.cuda.memory_stats()["allocation.all.allocated"] == before
    x.normal_()
    graph.replay()
    assert_within_bound(out, x, values)


@pytest.mark.parametrize("fp8", [False, True])
def test_the_gradient_is_that_of_the_unpacked_weights(torch, fp8):
    arguments, values = weights_of(torch, 64, 512, fp8)
    x, grad = (torch.randn(5, each, device="cuda").bfloat16() for each in (512, 64))
    lossless.linear(x.requires_grad_(), lossless.pack(*arguments)).backward(grad)
    assert_within_bound(x.grad, grad, values.float().bfloat16().T)


def test_a_transposed_column_is_taken(torch):
    w, x = (
        torch.randn(8, 1, device="cuda").bfloat16(),
        torch.randn(1, 5, device="cuda").bfloat16().T,
    )
    assert_within_bound(lossless.linear(x, lossless.pack(w)), x, w)


def test_a_wrong_x_is_refused(torch):
    packed = lossless.pack(*weights_of(torch, 32, 64, fp8=False)[0])
    x = torch.ones(2, 64, device="cuda", dtype=torch.bfloat16)
    for wrong, message in (x.half(), "expected bfloat16"), (x.cpu(), "cuda:"), (x[:, :8], "64"):
        with pytest.raises(InputError, match=message):
            lossless.linear(wrong, packed)


def test_cupy_takes_weights_that_pytorch_packed(torch):
    cupy = on_gpu("cupy")
    arguments, values = weights_of(torch, 96, 512, fp8=True)
    x = torch.randn(3, 512, device="cuda").half()
    y = lossless.linear(cupy.from_dlpack(x), lossless.pack(*arguments))
    assert_within_bound(torch.from_dlpack(y), x, values)
