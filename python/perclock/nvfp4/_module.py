"""`perclock.nvfp4.Linear`. It is imported on first use, since it needs PyTorch."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from perclock import _native
from perclock._layers.captures import UNSEEN_BY_GRAPH, is_captured
from perclock._layers.fp4_module import Fp4Linear, tensor_on
from perclock._layers.fusion import Tensors
from perclock._layers.module import PackedLinear
from perclock._layers.operators import NVFP4, NVFP4_W4A4
from perclock.nvfp4._format import Quantized, quantize


class Linear(Fp4Linear):
    """A `torch.nn.Linear` with frozen NVFP4 weights. Its state_dict holds ModelOpt's tensors.

    Args:
        weight: (out_features, in_features): a tensor, which is quantized, or a Quantized.
        bias: (out_features,).
        quantize_input: Quantizes each input too (W4A4), which pays only on FP4 tensor cores.
        device: By default that of `weight`. NumPy's arrays go to the current GPU, if there is one.
    """

    __module__ = "perclock.nvfp4"
    _STORED_NAMES = ("weight", "weight_scale", "weight_scale_2")
    _ROW_SCALE = "weight_scale_2"
    _QUANTIZED = Quantized
    _quantize = staticmethod(quantize)
    quantize_input = False

    def __init__(
        self, weight: Any, bias: Any = None, *, quantize_input: bool = False, device: Any = None
    ) -> None:
        weight = self._start(weight, bias, device, quantize_input)
        self.quantize_input = quantize_input
        if (smoothing := getattr(weight, "pre_quant_scale", None)) is not None:
            self.pre_quant_scale = tensor_on(self.packed_weight.device, smoothing).clone()

    def _set_up(self, *args: Any) -> None:
        super()._set_up(*args)
        self.register_buffer("pre_quant_scale", None)  # AWQ's, which multiplies the input
        self.register_buffer("input_scale", None)  # kept only to be saved again

    @classmethod
    def from_linear(
        cls, layer: torch.nn.Linear, *, quantize_input: bool = False, device: Any = None
    ) -> "Linear":
        """Quantizes a layer's weights. The layer itself is left as it is."""
        made: Linear = cls._from_linear(layer, quantize_input=quantize_input, device=device)
        return made

    @property
    def _format(self) -> str:  # type: ignore[override]
        return NVFP4_W4A4 if self.quantize_input else NVFP4

    def forward(self, input: Tensor) -> Tensor:
        if (smoothing := self._buffers["pre_quant_scale"]) is not None:
            input = (input * smoothing).to(input.dtype)
        return PackedLinear.forward(self, input)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, quantize_input={self.quantize_input}"

    def _values(self) -> Tensor:
        values, smoothing = super()._values(), self.pre_quant_scale
        return values if smoothing is None else (values * smoothing).to(values.dtype)

    def _quantized(self) -> Any:
        smoothing = None if self.pre_quant_scale is None else self.pre_quant_scale.float()
        return replace(super()._quantized(), pre_quant_scale=smoothing)

    @staticmethod
    def _stored_of(q: Quantized) -> Tensors:
        parts = q.codes, q.scales.view(torch.float8_e4m3fn), q.global_scale
        return dict(zip(Linear._STORED_NAMES, parts, strict=True))

    def _blank(self, device: torch.device) -> Tensors:
        rows, columns, _ = shape = self._image_shape()
        by_row = (rows,) if _native.nvfp4_has_row_scales(shape) else ()
        parts = (
            torch.zeros(rows, columns // 2, dtype=torch.uint8, device=device),
            torch.ones(rows, columns // 16, dtype=torch.float8_e4m3fn, device=device),
            torch.ones(by_row, dtype=torch.float32, device=device),
        )
        return dict(zip(self._STORED_NAMES, parts, strict=True))

    def _checked(self, stored: Tensors) -> Tensors:
        rows, columns = self.out_features, self.in_features
        super()._checked(stored)
        self._check_stored("weight_scale", stored["weight_scale"], [(rows, columns // 16)])
        self._check_stored(
            "weight_scale_2", stored["weight_scale_2"], [(), (1,), (rows,), (rows, 1)]
        )
        return stored

    def _apply(self, *args: Any, **options: Any) -> Any:
        was_on_gpu = self.packed_weight.is_cuda
        super()._apply(*args, **options)
        has_arrived = self.packed_weight.is_cuda and not was_on_gpu
        if self.quantize_input and has_arrived and self._holds_values():
            self._replace(self._pack(self._unpack(), self.packed_weight.device, True))
        return self

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        adds_smoothing = self.pre_quant_scale is None and f"{prefix}pre_quant_scale" in state
        if adds_smoothing and is_captured(self.packed_weight):
            errors = args[-1]
            errors.append(f"{prefix}pre_quant_scale: {UNSEEN_BY_GRAPH}")
            return
        for name, shape in ("pre_quant_scale", (self.in_features,)), ("input_scale", ()):
            if self._buffers[name] is None and isinstance(
                given := state.get(prefix + name), Tensor
            ):
                self._buffers[name] = self.packed_weight.new_ones(shape, dtype=given.dtype)
        super()._load_from_state_dict(state, prefix, *args)
