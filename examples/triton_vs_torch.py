"""A Triton GEMM against torch.mm: which is faster, and is it the cycles or the clock?"""

import torch
import triton
import triton.language as tl

import perclock

SIZE = 4096


@triton.autotune(
    [
        triton.Config({"rows": 128, "columns": 128, "depth": 64}, num_warps=4, num_stages=3),
        triton.Config({"rows": 128, "columns": 256, "depth": 64}, num_warps=8, num_stages=3),
    ],
    key=["size"],
    do_bench=perclock.do_bench,
)
@triton.jit
def gemm(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    size: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    i = tl.program_id(0) * rows + tl.arange(0, rows)[:, None]
    j = tl.program_id(1) * columns + tl.arange(0, columns)[None, :]
    total = tl.zeros((rows, columns), tl.float32)
    for start in range(0, size, depth):
        k = start + tl.arange(0, depth)
        total = tl.dot(
            tl.load(a + i * size + k[None, :]), tl.load(b + k[:, None] * size + j), total
        )
    tl.store(c + i * size + j, total.to(tl.bfloat16))


def grid(tile: dict[str, int]) -> tuple[int, int]:
    return SIZE // tile["rows"], SIZE // tile["columns"]


def mine(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    c = torch.empty_like(a)
    gemm[grid](a, b, c, SIZE)
    return c


a, b = torch.randn(2, SIZE, SIZE, device="cuda", dtype=torch.bfloat16)
print(perclock.compare({"torch.mm": torch.mm, "triton": mine}, inputs=(a, b), flops=2 * SIZE**3))
