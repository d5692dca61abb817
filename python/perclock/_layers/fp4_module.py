"""What `nvfp4.Linear` and `mxfp4.Linear` share. It needs PyTorch."""

from dataclasses import fields, replace
from numbers import Real
from typing import Any, ClassVar

import torch
from torch import Tensor

from perclock import _native
from perclock._errors import InputError
from perclock._layers.arrays import home_of
from perclock._layers.fp4 import Prepared, pack_image, prepare, unpack_image
from perclock._layers.fp4_tensor import Fp4Tensor
from perclock._layers.fusion import Tensors
from perclock._layers.module import PackedLinear, check_convertible, plain_tensor
from perclock._layers.operators import image_of


class Fp4Linear(PackedLinear):
    _QUANTIZED: ClassVar[Any]  # its class, whose first fields are the stored tensors
    _quantize: ClassVar[Any]

    @staticmethod
    def _stored_of(q: Any) -> Tensors:
        raise NotImplementedError

    def _start(self, weight: Any, bias: Any, device: Any, native: bool = False) -> Any:
        """The constructors' common part. Returns the weight, quantized unless it has no values."""
        weight = plain_tensor(weight)
        dtype = weight.dtype if isinstance(weight, Tensor) else torch.bfloat16
        if getattr(weight, "is_meta", False) and weight.ndim == 2:
            device = "meta"
        elif not isinstance(weight, self._QUANTIZED):
            if isinstance(weight, Fp4Tensor):
                raise InputError(f"weight: it is {weight._FORMAT}, which has a Linear of its own")
            if isinstance(weight, torch.nn.Module):
                raise InputError("weight: it is a module, which from_linear takes")
            home_of(weight, "weight")
            weight = self._quantize(weight)
        device = torch.device(_device_of(weight.codes) if device is None else device)
        if device.type == "meta":
            image = self._meta_image(*weight.shape)
        else:
            image = pack_image(_moved(weight, device), native)
        PackedLinear.__init__(self, image, weight.shape, bias, dtype)
        return weight

    @classmethod
    def _from_linear(cls, layer: torch.nn.Linear, **options: Any) -> Any:
        check_convertible(layer)
        is_quantized = isinstance(layer, cls) and layer._holds_values()
        weight = layer._quantized() if is_quantized else layer.weight
        made = cls(weight, layer.bias, **options)
        made._dtype, made.training = layer.weight.dtype, layer.training
        return made

    @classmethod
    def _meta_image(cls, rows: int, columns: int) -> Tensor:
        length = _native.fp4_length(cls._QUANTIZED._FORMAT, rows, columns)
        return torch.empty(length, dtype=torch.uint8, device="meta")

    @property
    def prepared(self) -> Prepared | None:
        """The weights for `linear`, in the same memory unless fused. None off a GPU."""
        if not (self.packed_weight.is_cuda and self._holds_values()):
            return None
        if self._fusion is not None:
            return prepare(self._quantized())
        image = image_of(self.packed_weight).detach()
        with torch.cuda.device(image.device):
            shape = self.out_features, self.in_features, image.numel()
            weights = _native.Fp4Weights(self._QUANTIZED._FORMAT, shape, image.data_ptr())
        return Prepared(weights, self._QUANTIZED, self._buffers.get("pre_quant_scale"), image)

    def _quantized(self) -> Any:
        return self._QUANTIZED(*self._stored().values())

    def _unpack(self) -> Tensors:
        image = image_of(self.packed_weight)
        shape, home = (
            (self._image_rows(), self.in_features, image.numel()),
            home_of(image, "packed_weight"),
        )
        return self._stored_of(unpack_image(self._QUANTIZED, shape, image.data_ptr(), home))

    def _checked(self, stored: Tensors) -> Tensors:
        rows, columns, codes = self.out_features, self.in_features, stored["weight"]
        if isinstance(codes, Tensor) and codes.shape == (rows, columns):
            raise InputError(
                f"weight: it is {codes.dtype} and not quantized; load it into a torch.nn.Linear, "
                "and convert that with from_linear"
            )
        self._check_stored("weight", codes, [(rows, columns // 2)])
        return stored

    @classmethod
    def _pack(cls, stored: Tensors, device: torch.device, native: bool = False) -> Tensor:
        codes, scales, *others = (stored[name] for name in cls._STORED_NAMES)
        if device.type == "meta":
            return cls._meta_image(len(codes), 2 * codes.shape[1])
        try:
            parts = (each.to(device) for each in (codes, scales, *(x.float() for x in others)))
            return pack_image(cls._QUANTIZED(*parts), native)
        except InputError as error:
            raise InputError(f"weight: {error}") from None

    def _can_overwrite_with(self, image: Tensor) -> bool:
        return bool(image.shape == self.packed_weight.shape)


def _device_of(codes: Any) -> Any:
    home = home_of(codes, "weight")
    if home.gpu is not None:
        return torch.device("cuda", home.gpu)
    return "cuda" if home.framework == "numpy" and torch.cuda.is_available() else "cpu"


def tensor_on(device: Any, array: Any) -> Tensor:
    if isinstance(array, Tensor):
        return array.to(device)
    if array.itemsize == 1:
        array = array.view("uint8")  # PyTorch does not know ml_dtypes
    return torch.tensor(array, device=device)


def _moved(q: Any, device: torch.device) -> Any:
    parts = {each.name: getattr(q, each.name) for each in fields(q)}
    arrays = {name: x for name, x in parts.items() if not isinstance(x, Real | str | None)}
    return replace(q, **{name: tensor_on(device, each) for name, each in arrays.items()})
