"""`perclock.mxfp4.Linear`. It is imported on first use, since it needs PyTorch."""

from typing import Any

import torch

from perclock._layers.fp4_module import Fp4Linear
from perclock._layers.fusion import Tensors
from perclock._layers.operators import MXFP4
from perclock.mxfp4._format import Quantized, quantize


class Linear(Fp4Linear):
    """A `torch.nn.Linear` with frozen MXFP4 weights. Its state_dict holds ModelOpt's tensors.

    Args:
        weight: (out_features, in_features): a tensor, which is quantized, or a Quantized.
        bias: (out_features,).
        device: By default that of `weight`. NumPy's arrays go to the current GPU, if there is one.
    """

    __module__ = "perclock.mxfp4"
    _format = MXFP4
    _STORED_NAMES = ("weight", "weight_scale")
    _QUANTIZED = Quantized
    _quantize = staticmethod(quantize)

    def __init__(self, weight: Any, bias: Any = None, *, device: Any = None) -> None:
        self._start(weight, bias, device)

    @classmethod
    def from_linear(cls, layer: torch.nn.Linear, *, device: Any = None) -> "Linear":
        """Quantizes a layer's weights. The layer itself is left as it is."""
        made: Linear = cls._from_linear(layer, device=device)
        return made

    @staticmethod
    def _stored_of(q: Quantized) -> Tensors:
        return {"weight": q.codes, "weight_scale": q.scales}

    def _blank(self, device: torch.device) -> Tensors:
        rows, columns, _ = self._image_shape()
        return {
            name: torch.zeros(rows, columns // each, dtype=torch.uint8, device=device)
            for name, each in zip(self._STORED_NAMES, (2, 32), strict=True)
        }

    def _checked(self, stored: Tensors) -> Tensors:
        super()._checked(stored)
        shape = self.out_features, self.in_features // 32
        self._check_stored("weight_scale", stored["weight_scale"], [shape])
        return stored
