"""`perclock.nvfp4.Linear`. It is imported on first use, since it needs PyTorch."""

import warnings
import weakref
from typing import Any

import torch

from perclock._errors import InputError
from perclock._nvfp4_format import Quantized, quantize
from perclock._nvfp4_linear import Prepared, linear, prepare

# An operator takes only tensors and numbers, and a number would make torch.compile trace each layer
# anew. So a layer passes a tensor of one byte, whose address stands for its weights.
_by_key: weakref.WeakValueDictionary[int, Prepared] = weakref.WeakValueDictionary()


@torch.library.custom_op("perclock::nvfp4_linear", mutates_args=())
def _operator(
    x: torch.Tensor, key: torch.Tensor, bias: torch.Tensor | None, rows: int, quantizes: bool
) -> torch.Tensor:
    weights = _by_key.get(key.data_ptr())
    if weights is None:
        raise InputError("an nvfp4.Linear cannot move to another device; make it anew there")
    return linear(quantize(x) if quantizes else x, weights, bias, dtype=x.dtype)


@_operator.register_fake
def _shape_only(
    x: torch.Tensor, key: torch.Tensor, bias: torch.Tensor | None, rows: int, quantizes: bool
) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], rows))


class Linear(torch.nn.Module):  # type: ignore[misc]
    """A `torch.nn.Linear` for inference, with NVFP4 weights on one GPU. It passes no gradient.

    Args:
        weight: (out_features, in_features): a tensor, which is quantized, or a Quantized.
        bias: (out_features,).
        quantize_input: Quantizes each input too (W4A4), which pays only on FP4 tensor cores.
    """

    def __init__(self, weight: Any, bias: Any = None, *, quantize_input: bool = False) -> None:
        super().__init__()
        quantized = weight if isinstance(weight, Quantized) else quantize(weight)
        self.prepared = prepare(quantized, native=quantize_input)
        self.out_features, self.in_features = self.prepared.shape
        self.quantize_input = quantize_input
        device = torch.device("cuda", self.prepared.gpu)
        if bias is not None:
            bias = torch.as_tensor(bias).detach().to(device, copy=True)
            if bias.shape != (self.out_features,):
                raise InputError(f"bias: expected ({self.out_features},), not {tuple(bias.shape)}")
        self.register_buffer("bias", bias)
        key = torch.zeros(1, dtype=torch.uint8, device=device)
        self.register_buffer("_key", key, persistent=False)
        _by_key[key.data_ptr()] = self.prepared

    @classmethod
    def from_linear(cls, layer: torch.nn.Linear, *, quantize_input: bool = False) -> "Linear":
        """Quantizes a layer's weights. The layer itself is left as it is."""
        return cls(layer.weight.detach(), layer.bias, quantize_input=quantize_input)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        bias = None if self.bias is None else self.bias.to(x.dtype)
        return _operator(x.detach(), self._key, bias, self.out_features, self.quantize_input)

    def extra_repr(self) -> str:
        features = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{features}, bias={self.bias is not None}, quantize_input={self.quantize_input}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _by_key[self._key.data_ptr()] = self.prepared

    def _apply(self, *args: Any, **options: Any) -> Any:
        """A key that moved away gives up its address, which another layer's may then take."""
        before = self._key.data_ptr()
        super()._apply(*args, **options)
        if self._key.data_ptr() != before:
            _by_key.pop(before, None)
            _by_key.pop(self._key.data_ptr(), None)
            if self._key.device == torch.device("cuda", self.prepared.gpu):
                _by_key[self._key.data_ptr()] = self.prepared
        return self

    def _save_to_state_dict(self, *args: Any) -> None:
        warnings.warn(
            "a state_dict does not hold an nvfp4.Linear's weights; keep the model it came from",
            stacklevel=2,
        )
        super()._save_to_state_dict(*args)
