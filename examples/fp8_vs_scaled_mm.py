"""An FP8 kernel against torch._scaled_mm. It needs sm_89 or newer."""

import torch
import triton
import triton.language as tl

import perclock

SIZE, TILE = 4096, 128


@triton.jit
def fp8_linear(
    x: tl.tensor,
    w: tl.tensor,
    x_scale: tl.tensor,
    w_scale: tl.tensor,
    out: tl.tensor,
    size: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    i = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    j = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, size, tile):
        k = start + tl.arange(0, tile)
        # Hopper's FP8 sums keep few bits, so each tile's is added in FP32, as _scaled_mm does.
        total += tl.dot(tl.load(x + i * size + k[None, :]), tl.load(w + j * size + k[:, None]))
    tl.store(out + i * size + j, (total * tl.load(x_scale) * tl.load(w_scale)).to(tl.bfloat16))


def quantized_normal() -> tuple[torch.Tensor, torch.Tensor]:
    values = torch.randn(SIZE, SIZE, device="cuda")
    scale = values.abs().max() / torch.finfo(torch.float8_e4m3fn).max
    return (values / scale).to(torch.float8_e4m3fn), scale


(x, x_scale), (w, w_scale) = quantized_normal(), quantized_normal()
expected = (x.double() * x_scale) @ (w.double() * w_scale).T


def library() -> torch.Tensor:
    return torch._scaled_mm(x, w.T, x_scale, w_scale, out_dtype=torch.bfloat16)


def mine() -> torch.Tensor:
    out = torch.empty(SIZE, SIZE, device="cuda", dtype=torch.bfloat16)
    tiles = SIZE // TILE
    fp8_linear[tiles, tiles](x, w, x_scale, w_scale, out, SIZE, TILE, num_warps=8, num_stages=4)
    return out


result = perclock.compare(
    {"_scaled_mm": library, "mine": mine},
    flops=2 * SIZE**3,
    dtype=torch.float8_e4m3fn,
    operands={"_scaled_mm": [x, w], "mine": [x, w]},
    check=lambda out: torch.allclose(out.double(), expected, rtol=0.01, atol=1),
)
print(result)
