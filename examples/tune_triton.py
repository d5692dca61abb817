"""Tunes a Triton GEMM over 20 configurations, some of which need too much memory to compile."""

from itertools import product

import torch
import triton
import triton.language as tl

import perclock

SIZE = 4096
TILES = ((64, 64), (64, 256), (128, 128), (128, 256), (256, 128))
DEPTHS_AND_STAGES = ((32, 4), (64, 3), (64, 4), (128, 4))
CONFIGS = [
    triton.Config({"rows": m, "columns": n, "depth": k}, num_stages=stages, num_warps=8)
    for (m, n), (k, stages) in product(TILES, DEPTHS_AND_STAGES)
]


@triton.autotune(CONFIGS, key=["size"])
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


if __name__ == "__main__":
    a, b, c = (torch.randn(SIZE, SIZE, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    result = perclock.tune(gemm[grid], inputs=(a, b, c, SIZE), flops=2 * SIZE**3)
    print(result)
    print(result.best_config)
