"""`perclock.lossless.Linear`. It is imported on first use, since it needs PyTorch."""

from typing import Any

import torch
from torch import Tensor

from perclock import _native
from perclock._errors import InputError
from perclock._layers.fp8_scales import BLOCK_SCALES, ROW_SCALES, are_block_scales, grid_of
from perclock._layers.fusion import Tensors
from perclock._layers.module import PackedLinear, check_convertible, plain_tensor
from perclock._layers.operators import LOSSLESS, image_of
from perclock.lossless._packed import Packed, pack, packing_of, unpack

_FP8 = torch.float8_e4m3fn


class Linear(PackedLinear):
    """A `torch.nn.Linear` with frozen, packed weights. Its state_dict holds the original `weight`.

    Args:
        weight: (out_features, in_features): a tensor to pack, or a Packed, which it shares.
        bias: (out_features,).
        device: By default that of `weight`. From the CPU it goes there packed, and never whole.
    """

    __module__ = "perclock.lossless"
    _STORED_NAMES = ("weight", ROW_SCALES, BLOCK_SCALES)
    _ROW_SCALE = ROW_SCALES
    _format = LOSSLESS

    def __init__(self, weight: Any, bias: Any = None, *, device: Any = None) -> None:
        weight = plain_tensor(weight)
        if getattr(weight, "is_meta", False) and weight.ndim == 2:
            image = _meta_image(weight)
        else:
            weight = weight if isinstance(weight, Packed) else pack(weight)
            # A tensor of its own, so that offloading this layer leaves the Packed where it is.
            image = weight._image
            image = image.detach() if isinstance(image, Tensor) else torch.from_dlpack(image)
            image = image if device is None else image.to(device)
        super().__init__(image, weight.shape, bias, torch.bfloat16)

    @classmethod
    def from_linear(cls, layer: torch.nn.Linear, *, device: Any = None) -> "Linear":
        """Packs a layer's weights. The layer itself is left as it is."""
        check_convertible(layer)
        weight = (isinstance(layer, Linear) and layer.packed) or layer.weight
        scales = getattr(layer, BLOCK_SCALES, getattr(layer, ROW_SCALES, None))
        if (
            isinstance(weight, Tensor)
            and weight.dtype == _FP8
            and scales is not None
            and not weight.is_meta
        ):
            weight = pack(plain_tensor(weight), plain_tensor(scales))
        made = cls(weight, layer.bias, device=device)
        made.training = layer.training
        return made

    @property
    def packed(self) -> Packed | None:
        """The weights for `lossless.linear` and `unpack`, in the same memory unless fused."""
        if not self._holds_values():
            return None
        return self._packed() if self._fusion is None else pack(*self._stored().values())

    def _packed(self) -> Packed:
        return Packed(image_of(self.packed_weight).detach(), self._image_shape()[:2])

    def _layout(self) -> "_native.LosslessWeights":
        return _native.LosslessWeights(self._image_shape(), 0, None)

    def _can_overwrite_with(self, image: Tensor) -> bool:
        return False  # a Packed may share the memory, and the size seldom stays the same

    def _names_with(self, arrived: Tensors) -> tuple[str, ...]:
        weight = arrived.get("weight")
        is_fp8 = self._layout().is_fp8 if weight is None else getattr(weight, "dtype", 0) == _FP8
        names = [name for name in (BLOCK_SCALES, ROW_SCALES) if name in arrived]
        return ("weight", (*names, self._scales_name())[0]) if is_fp8 else ("weight",)

    def _unpack(self) -> Tensors:
        packed = self._packed()
        stored = {"weight": unpack(packed)}
        if stored["weight"].dtype == _FP8:
            scales = packed._distinct_scales().clone(memory_format=torch.contiguous_format)
            stored[self._scales_name()] = scales.reshape(self._scales_shape())
        return stored

    def _scales_name(self) -> str:
        return BLOCK_SCALES if self._layout().has_block_scales else ROW_SCALES

    def _scales_shape(self) -> tuple[int, ...]:
        if self._layout().has_block_scales:
            return grid_of(self._image_shape())
        start, end = self._layout().scale_bytes
        return () if end - start == torch.float32.itemsize else (self._image_rows(), 1)

    def _blank(self, device: torch.device) -> Tensors:
        shape = self._image_shape()[:2]
        if not self._layout().is_fp8:
            return {"weight": torch.zeros(shape, dtype=torch.bfloat16, device=device)}
        return {
            "weight": torch.zeros(shape, dtype=_FP8, device=device),
            self._scales_name(): torch.ones(
                self._scales_shape(), dtype=torch.float32, device=device
            ),
        }

    def _checked(self, stored: Tensors) -> Tensors:
        weight, rows = stored["weight"], self.out_features
        self._check_stored("weight", weight, [(rows, self.in_features)])
        if weight.dtype != _FP8:
            is_exact = weight.dtype == torch.bfloat16
            return {"weight": weight if is_exact or weight.is_meta else _exactly_bf16(weight)}
        names = list(stored.keys() - {"weight"})
        if len(names) > 1:  # the one that the layer lacks is the newer
            names.remove(self._scales_name())
        if not names:
            return stored | {ROW_SCALES: torch.ones((), device=weight.device)}
        scales, grid = stored[names[0]], grid_of(weight.shape)
        shapes: list[tuple[int, ...]] = [(rows, 1), (rows,), (1,), (), grid]
        self._check_stored(names[0], scales, shapes[::-1] if names[0] == BLOCK_SCALES else shapes)
        by_blocks = scales.shape == grid and (
            names[0] == BLOCK_SCALES or are_block_scales(scales, weight.shape)
        )
        return {"weight": weight, BLOCK_SCALES if by_blocks else ROW_SCALES: scales}

    @classmethod
    def _pack(cls, stored: Tensors, device: torch.device, native: bool = False) -> Tensor:
        by_blocks = BLOCK_SCALES in stored
        weight, scales = stored["weight"], stored.get(BLOCK_SCALES if by_blocks else ROW_SCALES)
        if device.type == "meta":
            return _meta_image(weight, by_blocks)
        if scales is not None:
            scales = scales.to(weight.device, torch.float32)
        return packing_of(weight, scales, None, True, by_blocks)()._image.to(device)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._was_conv1d:
            destination[f"{prefix}weight"] = destination[f"{prefix}weight"].t().contiguous()

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        if self._was_conv1d and getattr(given := state.get(f"{prefix}weight"), "ndim", 0) == 2:
            state = {**state, f"{prefix}weight": given.t()}
        super()._load_from_state_dict(state, prefix, *args)


def _exactly_bf16(weight: Tensor) -> Tensor:
    narrow = weight.bfloat16()
    if weight.itemsize == 1 or not ((narrow == weight) | weight.isnan()).all():
        raise InputError(
            f"weight: it is {weight.dtype}, and a lossless layer holds only bfloat16 or "
            "float8_e4m3fn; to round it, cast it first"
        )
    return narrow


def _meta_image(weight: Tensor, by_blocks: bool = False) -> Tensor:
    """As large as it can become."""
    length = _native.lossless_length(
        weight.shape[0], weight.shape[1], weight.dtype == _FP8, by_blocks
    )
    return torch.empty(length, dtype=torch.uint8, device="meta")
