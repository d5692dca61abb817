"""`perclock.nvfp4.Linear`. It is imported on first use, since it needs PyTorch."""

from typing import Any

import torch

from perclock._module import KeyedLinear, weights_of
from perclock._nvfp4_format import Quantized, quantize
from perclock._nvfp4_linear import linear, prepare


@torch.library.custom_op("perclock::nvfp4_linear", mutates_args=())
def _operator(
    x: torch.Tensor, key: torch.Tensor, bias: torch.Tensor | None, rows: int, quantizes: bool
) -> torch.Tensor:
    weights = weights_of(key, "an nvfp4.Linear")
    return linear(quantize(x) if quantizes else x, weights, bias, dtype=x.dtype)


@_operator.register_fake
def _shape_only(
    x: torch.Tensor, key: torch.Tensor, bias: torch.Tensor | None, rows: int, quantizes: bool
) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], rows))


class Linear(KeyedLinear):
    """A `torch.nn.Linear` for inference, with NVFP4 weights on one GPU. It passes no gradient.

    Args:
        weight: (out_features, in_features): a tensor, which is quantized, or a Quantized.
        bias: (out_features,).
        quantize_input: Quantizes each input too (W4A4), which pays only on FP4 tensor cores.
    """

    def __init__(self, weight: Any, bias: Any = None, *, quantize_input: bool = False) -> None:
        super().__init__("an nvfp4.Linear")
        quantized = weight if isinstance(weight, Quantized) else quantize(weight)
        self.prepared = prepare(quantized, native=quantize_input)
        self.quantize_input = quantize_input
        self._bind(self.prepared, bias)

    @classmethod
    def from_linear(cls, layer: torch.nn.Linear, *, quantize_input: bool = False) -> "Linear":
        """Quantizes a layer's weights. The layer itself is left as it is."""
        return cls(layer.weight.detach(), layer.bias, quantize_input=quantize_input)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        bias = self._bias_for(x)
        return _operator(x.detach(), self._key, bias, self.out_features, self.quantize_input)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, quantize_input={self.quantize_input}"
