"""`perclock.nvfp4.Linear`. It is imported on first use, since it needs PyTorch."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor

from perclock import _native
from perclock._errors import InputError
from perclock._layers.arrays import home_of
from perclock._layers.fusion import Tensors
from perclock._layers.module import PackedLinear, check_convertible, plain_tensor
from perclock._layers.operators import NVFP4, NVFP4_W4A4, image_of
from perclock.nvfp4._format import Quantized, quantize
from perclock.nvfp4._linear import Prepared, pack_image, prepare, unpack_image


class Linear(PackedLinear):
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
    quantize_input = False

    def __init__(
        self, weight: Any, bias: Any = None, *, quantize_input: bool = False, device: Any = None
    ) -> None:
        weight, smoothing = plain_tensor(weight), None
        dtype = weight.dtype if isinstance(weight, Tensor) else torch.bfloat16
        if getattr(weight, "is_meta", False) and weight.ndim == 2:
            image = _meta_image(*weight.shape)
        else:
            if not isinstance(weight, Quantized):
                home_of(weight, "weight")
                weight = quantize(weight)
            device = _device_of(weight.codes) if device is None else device
            image = _image_on(device, weight, quantize_input)
            if weight.pre_quant_scale is not None:
                smoothing = _tensor_on(device, weight.pre_quant_scale).clone()
        super().__init__(image, weight.shape, bias, dtype)
        self.quantize_input = quantize_input
        self.pre_quant_scale = smoothing

    def _set_up(self, *args: Any) -> None:
        super()._set_up(*args)
        self.register_buffer("pre_quant_scale", None)  # AWQ's, which multiplies the input
        self.register_buffer("input_scale", None)  # kept only to be saved again

    @classmethod
    def from_linear(
        cls, layer: torch.nn.Linear, *, quantize_input: bool = False, device: Any = None
    ) -> "Linear":
        """Quantizes a layer's weights. The layer itself is left as it is."""
        check_convertible(layer)
        is_quantized = isinstance(layer, Linear) and layer._holds_values()
        weight = layer._quantized() if is_quantized else layer.weight
        made = cls(weight, layer.bias, quantize_input=quantize_input, device=device)
        made._dtype, made.training = layer.weight.dtype, layer.training
        return made

    @property
    def _format(self) -> str:  # type: ignore[override]
        return NVFP4_W4A4 if self.quantize_input else NVFP4

    @property
    def prepared(self) -> Prepared | None:
        """The weights for `nvfp4.linear`, in the same memory unless fused. None off a GPU."""
        if not (self.packed_weight.is_cuda and self._holds_values()):
            return None
        if self._fusion is not None:
            return prepare(self._quantized())
        image = image_of(self.packed_weight).detach()
        with torch.cuda.device(image.device):
            shape = self.out_features, self.in_features, image.numel()
            weights = _native.Nvfp4Weights(shape, image.data_ptr())
        return Prepared(weights, self.pre_quant_scale, image)

    def forward(self, input: Tensor) -> Tensor:
        if (smoothing := self._buffers["pre_quant_scale"]) is not None:
            input = (input * smoothing).to(input.dtype)
        return PackedLinear.forward(self, input)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, quantize_input={self.quantize_input}"

    def _values(self) -> Tensor:
        values, smoothing = super()._values(), self.pre_quant_scale
        return values if smoothing is None else (values * smoothing).to(values.dtype)

    def _quantized(self) -> Quantized:
        codes, scales, global_scale = self._stored().values()
        smoothing = None if self.pre_quant_scale is None else self.pre_quant_scale.float()
        return Quantized(codes, scales, global_scale, pre_quant_scale=smoothing)

    def _unpack(self) -> Tensors:
        image = image_of(self.packed_weight)
        shape = self._image_rows(), self.in_features, image.numel()
        return stored_of(unpack_image(shape, image.data_ptr(), home_of(image, "packed_weight")))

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
        codes, scales, global_scale = (stored[name] for name in self._STORED_NAMES)
        if isinstance(codes, Tensor) and codes.shape == (rows, columns):
            raise InputError(
                f"weight: it is {codes.dtype} and not quantized; load it into a torch.nn.Linear, "
                "and convert that with from_linear"
            )
        self._check_stored("weight", codes, [(rows, columns // 2)])
        self._check_stored("weight_scale", scales, [(rows, columns // 16)])
        self._check_stored("weight_scale_2", global_scale, [(), (1,), (rows,), (rows, 1)])
        return stored

    @staticmethod
    def _pack(stored: Tensors, device: torch.device, native: bool = False) -> Tensor:
        codes, scales, global_scale = (stored[name] for name in Linear._STORED_NAMES)
        if device.type == "meta":
            return _meta_image(len(codes), 2 * codes.shape[1])
        try:
            parts = (each.to(device) for each in (codes, scales, global_scale.float()))
            return pack_image(Quantized(*parts), native)
        except InputError as error:
            raise InputError(f"weight: {error}") from None

    def _replace(self, image: Tensor, in_place: bool) -> None:
        """A graph that has captured the layer then sees the new weights."""
        if in_place and image.shape == self.packed_weight.shape:
            self.packed_weight.copy_(image)
            self._share()  # accelerate moves each part's buffer apart
        else:
            super()._replace(image, in_place)

    def _apply(self, *args: Any, **options: Any) -> Any:
        was_on_gpu = self.packed_weight.is_cuda
        super()._apply(*args, **options)
        has_arrived = self.packed_weight.is_cuda and not was_on_gpu
        if self.quantize_input and has_arrived and self._holds_values():
            self._replace(self._pack(self._unpack(), self.packed_weight.device, True), False)
        return self

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        for name, shape in ("pre_quant_scale", (self.in_features,)), ("input_scale", ()):
            if self._buffers[name] is None and isinstance(
                given := state.get(prefix + name), Tensor
            ):
                self._buffers[name] = self.packed_weight.new_ones(shape, dtype=given.dtype)
        super()._load_from_state_dict(state, prefix, *args)


def stored_of(q: Quantized) -> Tensors:
    """ModelOpt's tensors, from PyTorch's arrays with scales in rows."""
    parts = q.codes, q.scales.view(torch.float8_e4m3fn), q.global_scale
    return dict(zip(Linear._STORED_NAMES, parts, strict=True))


def _meta_image(rows: int, columns: int) -> Tensor:
    return torch.empty(_native.nvfp4_length(rows, columns), dtype=torch.uint8, device="meta")


def _device_of(codes: Any) -> Any:
    home = home_of(codes, "weight")
    if home.gpu is not None:
        return torch.device("cuda", home.gpu)
    return "cuda" if home.framework == "numpy" and torch.cuda.is_available() else "cpu"


def _tensor_on(device: Any, array: Any) -> Tensor:
    if isinstance(array, Tensor):
        return array.to(device)
    if array.itemsize == 1:
        array = array.view("uint8")  # PyTorch does not know ml_dtypes
    return torch.tensor(array, device=device)


def _image_on(device: Any, weight: Quantized, native: bool) -> Tensor:
    if torch.device(device).type == "meta":
        return _meta_image(*weight.shape)
    scale = weight.global_scale
    there = Quantized(
        _tensor_on(device, weight.codes),
        _tensor_on(device, weight.scales),
        scale if isinstance(scale, Real) else _tensor_on(device, scale),
        weight.scale_layout,
    )
    return pack_image(there, native)
