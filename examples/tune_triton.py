"""Tunes a Triton GEMM over 50 configurations, some of which need too much memory to compile."""

from itertools import product

import torch
import triton
import triton.language as tl

import perclock

SIZE = 4096
TILES = ((64, 64), (64, 256), (128, 128), (128, 256), (256, 128))
DEPTHS_AND_STAGES = ((32, 4), (64, 3), (64, 4), (128, 3), (128, 4))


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


def candidates() -> dict[str, perclock.Case]:
    a, b, c = (torch.randn(SIZE, SIZE, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    expected = a.double() @ b.double()

    def case(rows: int, columns: int, depth: int, stages: int, warps: int) -> perclock.Case:
        launch = gemm[SIZE // rows, SIZE // columns]
        return perclock.Case(
            lambda: launch(a, b, c, SIZE, rows, columns, depth, num_stages=stages, num_warps=warps),
            flops=2 * SIZE**3,
            dtype="bf16",
            outputs=[c],
            check=lambda: torch.allclose(c.double(), expected, rtol=0.01, atol=0.05),
        )

    return {
        f"{m}x{n}x{k}, {stages} stages, {warps} warps": case(m, n, k, stages, warps)
        for (m, n), (k, stages), warps in product(TILES, DEPTHS_AND_STAGES, (4, 8))
    }


if __name__ == "__main__":
    print(perclock.tune(candidates()))
