"""Packed layers, each with its weights from a source other than the layer."""

import pytest
from checkpoints import E2M1

from perclock import lossless, mxfp4, nvfp4

torch = pytest.importorskip("torch")

KINDS = ["nvfp4", "nvfp4 by rows", "mxfp4", "lossless", "fp8", "fp8 by rows"]
every_kind = pytest.mark.parametrize("kind", KINDS)
both_classes = pytest.mark.parametrize("kind", ["nvfp4", "lossless"])


def make(kind, n=96, k=320, bias=True):
    """A layer on the default device, and its exact weights in float64."""
    bias = torch.nn.Parameter(torch.randn(n).bfloat16()) if bias else None
    scale = torch.rand(n, 1) / 64 + 0.01 if kind.endswith("rows") else torch.rand(()) / 64 + 0.01
    if kind.startswith("nvfp4"):
        codes = torch.randint(16, (n, k), dtype=torch.uint8)
        scales = torch.randint(0x28, 0x40, (n, k // 16), dtype=torch.uint8)
        blocks = scales.view(torch.float8_e4m3fn).double().repeat_interleave(16, 1)
        values = torch.tensor(E2M1)[codes.long()] * blocks * scale
        q = nvfp4.Quantized(codes[:, ::2] | codes[:, 1::2] << 4, scales, scale)
        return nvfp4.Linear(q, bias), values
    if kind == "mxfp4":
        codes = torch.randint(16, (n, k), dtype=torch.uint8)
        scales = torch.randint(118, 123, (n, k // 32), dtype=torch.uint8)
        values = torch.tensor(E2M1)[codes.long()] * (
            scales.double() - 127
        ).exp2().repeat_interleave(32, 1)
        return mxfp4.Linear(
            mxfp4.Quantized(codes[:, ::2] | codes[:, 1::2] << 4, scales), bias
        ), values
    if kind == "lossless":
        weight = (torch.randn(n, k) / 16).bfloat16()
        return lossless.Linear(weight, bias), weight.double()
    codes = (4 * torch.randn(n, k)).to(torch.float8_e4m3fn)
    return lossless.Linear(lossless.pack(codes, scale), bias), codes.double() * scale


def tokens(*batch, k=320):
    return torch.randn(*batch, k).bfloat16()


def assert_equal_states(a, b):
    assert list(a) == list(b)
    for name, tensor in a.items():
        other = b[name].to(tensor.device)
        assert (tensor.dtype, tensor.shape) == (other.dtype, other.shape), name
        assert torch.equal(*(x.reshape(-1).view(torch.uint8) for x in (tensor, other))), name


def relative_error(found, expected):
    return float((found.double() - expected.double()).norm() / expected.double().norm())
