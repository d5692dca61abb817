"""PyTorch's tensors and modules, measured on the host. Any build of PyTorch will do."""

import numpy as np
import pytest

import perclock
from perclock._bench.code import code_id

QUICK = {"device": "host", "calls": 10}


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


def nothing():
    pass


def codes(result):
    return [finding.code for finding in result.findings]


def test_an_honest_gemm_is_checked_and_raises_nothing(torch, validate):
    a, b, out = (torch.randn(64, 64).bfloat16() for _ in range(3))
    expected = a @ b
    result = perclock.measure(
        lambda: torch.mm(a, b, out=out), flops=2 * 64**3, dtype=torch.bfloat16, operands=[a, b],
        outputs=[out], check=lambda: (out == expected).all(), **QUICK,
    )  # fmt: skip
    validate(result.to_dict())
    assert codes(result) == []
    (m,) = result.to_dict()["measurements"]
    assert m["arithmetic"] == {"dtype": "bf16", "accumulate": "f32"}


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        ("bfloat16", "bf16"),
        ("float16", "f16"),
        ("float32", "f32"),
        ("float64", "f64"),
        ("float8_e4m3fn", "e4m3"),
        ("float8_e5m2", "e5m2"),
        ("int8", "int8"),
        ("int64", "int64"),
    ],
)
def test_the_statistics_of_a_strided_tensor_are_pytorchs(torch, dtype, name):
    view = (torch.randn(100, 100) * 9 + 2).clamp(min=0).to(getattr(torch, dtype)).T[5::3, 1::2]
    (seen,) = perclock.measure(nothing, operands={"w": view}, **QUICK).measurement().operands
    exact = view.double()
    assert (seen["dtype"], seen["elements"]) == (name, view.numel())
    assert seen["zero_share"] == pytest.approx((exact == 0).double().mean().item())
    assert seen["mean"] == pytest.approx(exact.mean().item())
    assert seen["spread"] == pytest.approx(exact.std().item(), rel=1e-3)


@pytest.mark.parametrize("zeroed", [True, False])
def test_zero_weights_against_normal_ones_are_named(torch, zeroed):
    x, old = torch.randn(128, 128), torch.randn(128, 128)
    new = torch.zeros_like(old) if zeroed else torch.randn(128, 128)
    result = perclock.compare(
        {"old": lambda: x @ old, "new": lambda: x @ new},
        operands={"old": [x, old], "new": [x, new]},
        **QUICK,
    )
    assert set(codes(result)) == ({"operands_differ", "degenerate_operands"} if zeroed else set())


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float8_e4m3fn"])
def test_a_callable_that_skips_its_work_after_the_first_call_is_invalid(torch, dtype):
    x = torch.randn(32, 32).to(getattr(torch, dtype))
    out, done = torch.empty_like(x), []

    def honest():
        out.copy_(x)

    def cached():
        if not done:
            done.append(honest())

    result = perclock.compare([honest, cached], outputs=[out], **QUICK)
    assert result.verdict == "invalid"
    assert [(f.code, f.subject) for f in result.findings] == [("wrong_output", "cached")]


def test_poison_stays_inside_a_view(torch):
    whole = torch.ones(8, 8)
    assert codes(perclock.measure(nothing, outputs=[whole[2:, ::2]], **QUICK)) == ["wrong_output"]
    assert whole[:2].eq(1).all()
    assert whole[:, 1::2].eq(1).all()


def test_a_check_can_be_pytorchs_assertion_about_the_returned_tensor(torch):
    x = torch.randn(100)

    def check(y):
        torch.testing.assert_close(y, x + x)

    assert codes(perclock.measure(lambda: 2 * x, check=check, **QUICK)) == []
    (finding,) = perclock.measure(lambda: 3 * x, check=check, **QUICK).findings
    assert (finding.code, "not close" in finding.message) == ("wrong_output", True)
    with pytest.raises(TypeError, match="True, False or None"):
        perclock.measure(lambda: 3 * x, check=lambda y: (y - 2 * x).abs().max(), **QUICK)


def test_a_backward_pass_takes_parameters_as_operands_and_a_setup(torch):
    layer, x = torch.nn.Linear(64, 32), torch.randn(16, 64)
    result = perclock.measure(
        lambda: layer(x).sum().backward(),
        setup=layer.zero_grad,
        operands=dict(layer.named_parameters()),
        **QUICK,
    )
    seen = {each["name"]: each["elements"] for each in result.measurement().operands}
    assert seen == {"weight": 64 * 32, "bias": 32}
    assert layer.bias.grad.tolist() == [16] * 32  # of one call alone


def test_a_sparse_tensor_can_be_measured_but_is_no_operand(torch):
    sparse, x = torch.eye(64).to_sparse(), torch.ones(64, 64)
    result = perclock.measure(lambda: sparse @ x, check=lambda y: torch.equal(y, x), **QUICK)
    assert codes(result) == []
    for tensor in sparse, torch.ones(4, device="meta"):
        with pytest.raises(perclock.InputError, match=r"operands\['w'\]: .* DLPack"):
            perclock.measure(nothing, operands={"w": tensor}, **QUICK)


def test_a_tensor_and_numpys_view_of_it_are_one_buffer(torch):
    x = torch.randn(10, 10)
    before = x.numpy().copy()
    with pytest.raises(perclock.InputError, match="an operand too"):
        perclock.measure(nothing, operands=[x.numpy()], outputs=[x.T], **QUICK)
    assert np.array_equal(x, before)


def test_callables_share_a_code_id_only_if_their_tensors_differ_in_values_alone(torch):
    def doubling(x):
        return code_id(lambda: 2 * x)

    ones = torch.ones(4, 4)
    assert doubling(torch.zeros(4, 4)) == doubling(ones)
    assert len({doubling(x) for x in (ones, ones.T, ones.half(), ones[:2], ones.to_sparse())}) == 5
