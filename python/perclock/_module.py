"""What `nvfp4.Linear` and `lossless.Linear` share. It needs PyTorch."""

import warnings
import weakref
from typing import Any

import torch

from perclock._errors import InputError

# An operator takes only tensors and numbers, and a number would make torch.compile trace each layer
# anew. So a layer passes a tensor of one byte, whose address stands for its weights.
_by_key: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def weights_of(key: torch.Tensor, owner: str) -> Any:
    weights = _by_key.get(key.data_ptr())
    if weights is None:
        raise InputError(f"{owner} cannot move to another device; make it anew there")
    return weights


class KeyedLinear(torch.nn.Module):  # type: ignore[misc]
    """A layer whose weights are no tensor, and stay on their GPU."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self._label = label

    def _bind(self, weights: Any, bias: Any) -> None:
        self._weights = weights
        self.out_features, self.in_features = weights.shape
        device = torch.device("cuda", weights.gpu)
        if bias is not None:
            bias = torch.as_tensor(bias).detach().to(device, copy=True)
            if bias.shape != (self.out_features,):
                raise InputError(f"bias: expected ({self.out_features},), not {tuple(bias.shape)}")
        self.register_buffer("bias", bias)
        key = torch.zeros(1, dtype=torch.uint8, device=device)
        self.register_buffer("_key", key, persistent=False)
        _by_key[key.data_ptr()] = weights

    def _bias_for(self, x: torch.Tensor) -> torch.Tensor | None:
        return None if self.bias is None else self.bias.to(x.dtype)

    def extra_repr(self) -> str:
        features = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{features}, bias={self.bias is not None}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _by_key[self._key.data_ptr()] = self._weights

    def _apply(self, *args: Any, **options: Any) -> Any:
        """A key that moved away gives up its address, which another layer's may then take."""
        before = self._key.data_ptr()
        super()._apply(*args, **options)
        if self._key.data_ptr() != before:
            _by_key.pop(before, None)
            _by_key.pop(self._key.data_ptr(), None)
            if self._key.device == torch.device("cuda", self._weights.gpu):
                _by_key[self._key.data_ptr()] = self._weights
        return self

    def _save_to_state_dict(self, *args: Any) -> None:
        warnings.warn(
            f"a state_dict does not hold {self._label}'s weights; keep the model it came from",
            stacklevel=2,
        )
        super()._save_to_state_dict(*args)
