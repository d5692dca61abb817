"""Two backends run the same kernel, and one seems faster: it never initialised its weights.

Fresh GPU memory holds zeros, which draw less power, and so let the card hold a higher clock.
"""

import torch

import perclock

SIZE = 8192

x = torch.randn(SIZE, SIZE, device="cuda", dtype=torch.bfloat16)
loaded = torch.randn(SIZE, SIZE, device="cuda", dtype=torch.bfloat16)
empty = torch.empty(SIZE, SIZE, device="cuda", dtype=torch.bfloat16)

result = perclock.compare(
    {"old backend": lambda: x @ loaded.T, "new backend": lambda: x @ empty.T},
    flops=2 * SIZE**3,
    dtype="bf16",
    operands={"old backend": {"x": x, "w": loaded}, "new backend": {"x": x, "w": empty}},
)
print(result)
