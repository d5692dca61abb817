"""Layers of experts with random codes, and what they compute by their definition, in float64."""

from checkpoints import E2M1
from layers import torch

from perclock import lossless, mxfp4, nvfp4

F = torch.nn.functional
GATES = {
    "silu": lambda gate, up: F.silu(gate) * up,
    "gelu": lambda gate, up: F.gelu(gate) * up,
    "gelu_tanh": lambda gate, up: F.gelu(gate, approximate="tanh") * up,
    "clamped_swiglu": lambda gate, up: (
        gate.clamp(max=7) * torch.sigmoid(1.702 * gate.clamp(max=7)) * (up.clamp(-7, 7) + 1)
    ),
}


def random_fp8(rows, columns, by_blocks):
    """Codes, their scales, and the values."""
    codes = (torch.randn(rows, columns) * 100).clamp(-448, 448).to(torch.float8_e4m3fn)
    shape = (-(-rows // 128), -(-columns // 128)) if by_blocks else (rows, 1)
    scales = (torch.rand(shape) + 0.2) / 1000
    block = torch.ones((128, 128) if by_blocks else (1, columns))
    return codes, scales, codes.double() * torch.kron(scales, block)[:rows, :columns]


def random_matrix(kind, rows, columns):
    """As `prepare` takes it, and its values."""
    if kind == "lossless":
        weights = (torch.randn(rows, columns) / 12).bfloat16()
        return weights, weights.double()
    if kind in ("fp8", "fp8_block"):
        codes, scales, values = random_fp8(rows, columns, kind == "fp8_block")
        return lossless.pack(codes, scales), values
    codes = torch.randint(16, (rows, columns), dtype=torch.uint8)
    pairs, values = codes[:, ::2] | codes[:, 1::2] << 4, torch.tensor(E2M1).double()[codes.long()]
    if kind == "mxfp4":
        scales = torch.randint(122, 126, (rows, columns // 32), dtype=torch.uint8)
        factors = (scales.double() - 127).exp2().repeat_interleave(32, 1)
        return mxfp4.Quantized(pairs, scales), values * factors
    scales = torch.randint(0x28, 0x40, (rows, columns // 16), dtype=torch.uint8)
    scale = torch.rand(()) / 8 + 0.05
    factors = scales.view(torch.float8_e4m3fn).double().repeat_interleave(16, 1)
    return nvfp4.Quantized(pairs, scales, scale), values * factors * scale


class Layer:
    """`arguments` and `options` are for `prepare`. Gate and up have scales of their own."""

    def __init__(self, kind, activation="silu", biases=False, count=5, hidden=160, intermediate=96):
        self.activation, self.hidden, self.count = activation, hidden, count
        halves = 1 if activation == "relu2" else 2
        first = [
            [random_matrix(kind, intermediate, hidden) for _ in range(halves)] for _ in range(count)
        ]
        second = [random_matrix(kind, hidden, intermediate) for _ in range(count)]
        self.gate_up = [torch.cat([values for _, values in each]) for each in first]
        self.down = [values for _, values in second]
        gate_up = [tuple(q for q, _ in each) if halves == 2 else each[0][0] for each in first]
        self.arguments = gate_up, [q for q, _ in second], activation
        sizes = {"gate_up_bias": halves * intermediate, "down_bias": hidden}
        self.biases = {
            name: (biases * torch.randn(count, n)).bfloat16() for name, n in sizes.items()
        }
        self.options = self.biases if biases else {}

    def inputs(self, *batch, top_k=2, dtype=torch.bfloat16):
        ids = torch.randint(-1, self.count + 1, (*batch, top_k))
        return torch.randn(*batch, self.hidden).to(dtype), ids, torch.rand(*batch, top_k)

    def __call__(self, x, ids, weights):
        y = 0
        for expert in range(self.count):
            sums = x.double() @ self.gate_up[expert].T + self.biases["gate_up_bias"][expert]
            gate = GATES.get(self.activation)
            hidden = gate(*sums.chunk(2, -1)) if gate else sums.relu() ** 2
            share = (weights.double() * (ids == expert)).sum(-1, keepdim=True)
            y = y + share * (hidden @ self.down[expert].T + self.biases["down_bias"][expert])
        return y
