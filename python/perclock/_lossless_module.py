"""`perclock.lossless.Linear`. It is imported on first use, since it needs PyTorch."""

from typing import Any

import torch

from perclock._errors import InputError
from perclock._lossless import Packed, linear, pack
from perclock._module import KeyedLinear, weights_of


@torch.library.custom_op("perclock::lossless_linear", mutates_args=())
def _operator(
    x: torch.Tensor, key: torch.Tensor, bias: torch.Tensor | None, rows: int
) -> torch.Tensor:
    return linear(x, weights_of(key, "a lossless.Linear"), bias)


@_operator.register_fake
def _shape_only(
    x: torch.Tensor, key: torch.Tensor, bias: torch.Tensor | None, rows: int
) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], rows))


class Linear(KeyedLinear):
    """A `torch.nn.Linear` for inference, with packed weights on one GPU. It passes no gradient.

    Args:
        weight: (out_features, in_features): a Packed on a GPU, or a tensor, which is packed. From
            the CPU it goes to the current GPU.
        bias: (out_features,).
    """

    def __init__(self, weight: Any, bias: Any = None) -> None:
        super().__init__("a lossless.Linear")
        self.packed = weight if isinstance(weight, Packed) else pack(weight, device="cuda")
        if self.packed.gpu is None:
            raise InputError('weight: it lies on the CPU; pack it with device="cuda"')
        self._bind(self.packed, bias)

    @classmethod
    def from_linear(cls, layer: torch.nn.Linear) -> "Linear":
        """Packs a layer's weights. The layer itself is left as it is."""
        return cls(layer.weight.detach(), layer.bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return _operator(x.detach(), self._key, self._bias_for(x), self.out_features)
