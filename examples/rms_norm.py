"""A Triton RMSNorm against eager PyTorch and torch.compile, over sizes. It writes report.html."""

import torch
import triton
import triton.language as tl

import perclock


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def eager(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * w


@triton.jit
def rms_norm_row(x: tl.tensor, w: tl.tensor, out: tl.tensor, width: tl.constexpr) -> None:
    at = tl.program_id(0) * width + tl.arange(0, width)
    row = tl.load(x + at).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + 1e-6)
    tl.store(out + at, row * scale * tl.load(w + tl.arange(0, width)))


def mine(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    rms_norm_row[(len(x),)](x, w, out, len(w), num_warps=8)
    return out


result = perclock.compare(
    {"eager": eager, "compiled": torch.compile(eager, dynamic=False), "mine": mine},
    inputs=lambda m: (randn(m, 4096), randn(4096)),
    over={"m": [16, 512, 16384]},
)
print(result)
result.save("report.html")
