"""What all packed layers share. It needs PyTorch."""

import copy
import warnings
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from perclock import _native
from perclock._errors import InputError
from perclock._layers.captures import UNSEEN_BY_GRAPH, is_captured
from perclock._layers.fusion import Fusion, Tensors, joined
from perclock._layers.operators import LOSSLESS, NVFP4_W4A4, compute, is_differentiated, linear
from perclock._layers.state import discards_values, is_filling_up, put_in_pickle, take_from_pickle
from perclock._layers.weight_view import WeightView, refuse_writing


def plain_tensor(weight: Any) -> Any:
    if isinstance(weight, WeightView):
        return weight.clone()
    return weight.detach() if isinstance(weight, Tensor) else weight


def check_convertible(layer: Any) -> None:
    """Its `weight` and `bias` must be all that it computes with."""
    is_plain = getattr(type(layer), "forward", None) is torch.nn.Linear.forward
    if not (is_plain or isinstance(layer, PackedLinear)):
        raise InputError(
            f"layer: expected a torch.nn.Linear, and a {type(layer).__name__} has a forward of its "
            "own; pass Linear its weight as (out_features, in_features). Conv1D's is weight.T"
        )
    if layer.weight.is_meta and "forward" in vars(layer):
        raise InputError("layer: its weights are offloaded; convert the model before that")


class LayerFacts(NamedTuple):
    out_features: int
    in_features: int
    bias: Tensor | None
    dtype: torch.dtype


class PackedLinear(torch.nn.Linear):  # type: ignore[misc]
    """A layer whose weights are the buffer `packed_weight`, in a kernel's own layout.

    That is the same on every device, and says all about the weights, so it may be moved or swapped
    like any tensor. It never leaves in a state_dict or a pickle: those hold the *stored* tensors,
    in a published layout. After `to_empty` its shape is (0, length), until weights are loaded.
    In a fused layer it holds the rows of all the parts.
    """

    _format: str
    _STORED_NAMES: tuple[str, ...]
    _ROW_SCALE = ""  # any stored tensor with a scale for all rows, or for each
    _fusion: Fusion | None = None
    _place = 0  # among its fusion's parts
    _was_conv1d = False  # GPT-2's, whose floats are stored as (in_features, out_features)

    def __init__(self, image: Tensor, shape: tuple[int, ...], bias: Any, dtype: Any) -> None:
        self._set_up(image, shape, bias, dtype)

    @classmethod
    def _from_stored(
        cls,
        parts: Sequence[Tensors],
        originals: Sequence[LayerFacts],
        device: torch.device,
        may_stride: bool = False,
    ) -> list["PackedLinear"]:
        """One layer, or the parts of a fused one. `originals` give the shapes, biases and types."""
        image = cls._pack(parts[0] if len(parts) == 1 else joined(parts, cls._ROW_SCALE), device)
        layers = [object.__new__(cls) for _ in parts]
        for layer, original in zip(layers, originals, strict=True):
            shape = original.out_features, original.in_features
            layer._set_up(image, shape, original.bias, original.dtype)
        fusion = Fusion(layers, may_stride) if len(layers) > 1 else None
        for place, layer in enumerate(layers):
            layer._fusion, layer._place = fusion, place
        return layers

    def _set_up(self, image: Tensor, shape: tuple[int, ...], bias: Any, dtype: Any) -> None:
        torch.nn.Module.__init__(self)
        self.out_features, self.in_features = shape
        self._dtype = dtype
        self._alias = SimpleNamespace(buffers=self._buffers)
        self._arrived: Tensors = {}  # from shards, while the rest of the stored tensors are to come
        self.register_buffer("packed_weight", image, persistent=False)
        if bias is not None:
            is_trained = getattr(bias, "requires_grad", False)
            bias = torch.as_tensor(bias, device=image.device).detach().clone()
            if bias.shape != (self.out_features,):
                raise InputError(f"bias: expected ({self.out_features},), not {tuple(bias.shape)}")
            bias = torch.nn.Parameter(bias, requires_grad=is_trained)
        self.register_parameter("bias", bias)
        self._arrive()

    # What each format supplies.

    def _checked(self, stored: Tensors) -> Tensors:
        """Raises InputError, which starts with the tensor's name, for one that does not fit."""
        raise NotImplementedError

    @classmethod
    def _pack(cls, stored: Tensors, device: torch.device, native: bool = False) -> Tensor:
        raise NotImplementedError

    def _unpack(self) -> Tensors:
        raise NotImplementedError

    def _blank(self, device: torch.device) -> Tensors:
        """Stored tensors of the right shapes, for a layer that holds no values."""
        raise NotImplementedError

    def _can_overwrite_with(self, image: Tensor) -> bool:
        raise NotImplementedError

    def _names_with(self, arrived: Tensors) -> tuple[str, ...]:
        """Of the stored tensors that go with these, or else with the layer's own."""
        return self._STORED_NAMES

    def _get_name(self) -> str:
        """For `print(model)`, where a bare "Linear" would look unconverted."""
        return f"{type(self).__module__.removeprefix('perclock.')}.{type(self).__name__}"

    def _arrive(self) -> None:
        """The weights have come to a device."""
        if self.packed_weight.is_cuda:
            gpu = self.packed_weight.device.index
            with torch.cuda.device(gpu):
                _native.ready_gpu(gpu, self._format != LOSSLESS, self._format == NVFP4_W4A4)

    # Computing.

    def forward(self, input: Tensor) -> Tensor:
        if self._fusion is None:
            return self._product(input, self.bias)
        return self._fusion.output(self, input, self._product)

    def _image_rows(self) -> int:
        return self.out_features if self._fusion is None else self._fusion.rows

    def _product(self, input: Tensor, bias: Tensor | None) -> Tensor:
        buffers = self._buffers
        if torch.compiler.is_compiling():
            # It takes the length of whatever it finds through `_buffers` as fixed. Each lossless
            # layer has its own, and so would be compiled anew.
            if self._alias.buffers is buffers:
                buffers = self._alias.buffers
            run = torch.ops.perclock.linear.default
        elif not _needs_dispatcher(input, buffers["packed_weight"], bias):
            run = compute
        elif torch._C._are_functorch_transforms_active():
            run = linear  # they cannot enter an autograd.Function from inside an operator
        else:
            run = torch.ops.perclock.linear.default
        weight = buffers["packed_weight"]
        return run(input, weight, bias, self._image_rows(), self.in_features, self._format)

    @property
    def weight(self) -> Tensor:
        """The dequantized weights, read-only. Only computing with them costs anything."""
        if torch.compiler.is_compiling():
            return self._values()
        shape = self.out_features, self.in_features
        return WeightView(self._values, shape, self._dtype, self.packed_weight.device)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            refuse_writing()
        super().__setattr__(name, value)

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        if requires_grad:
            warnings.warn(
                "a packed layer's weights cannot be trained; leave this one unconverted",
                stacklevel=2,
            )
        return super().requires_grad_(requires_grad)

    def _values(self) -> Tensor:
        values = torch.ops.perclock.dequantize(
            self.packed_weight, self._image_rows(), self.in_features, self._format, self._dtype
        )
        start = 0 if self._fusion is None else self._fusion.starts[self._place]
        return values[start : start + self.out_features]

    # Moving.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        image, buffers = self.packed_weight, list(self._buffers.values())
        probe = fn(image.new_empty(0, dtype=self._dtype))

        def convert(tensor: Tensor) -> Tensor:
            if tensor is image and discards_values(fn, image):
                return torch.empty((0, image.shape[-1]), dtype=torch.uint8, device=probe.device)
            is_buffer = any(tensor is each for each in buffers)
            if is_buffer and fn(tensor.new_empty(0)).dtype != tensor.dtype:
                return tensor.to(probe.device)  # a cast would spoil bytes, and round scales
            return fn(tensor)

        super()._apply(convert, recurse)
        self._dtype = probe.dtype
        self._share()
        if self.packed_weight.device != image.device:
            self._arrive()
        return self

    def _share(self) -> None:
        if self._fusion is not None:
            self._fusion.share(self.packed_weight)

    # Saving and loading.

    def _holds_values(self) -> bool:
        return not self.packed_weight.is_meta and self.packed_weight.numel() > 0

    def _image_shape(self) -> tuple[int, int, int]:
        return self._image_rows(), self.in_features, self.packed_weight.shape[-1]

    def _whole(self) -> Tensors:
        return self._unpack() if self._holds_values() else self._blank(self.packed_weight.device)

    def _stored(self) -> Tensors:
        if self._fusion is None:
            return self._whole()
        return self._fusion.part_of(self._whole(), self._place, self._ROW_SCALE)

    def _image_with(self, stored: Tensors, device: torch.device) -> Tensor:
        """With these in place of its own weights."""
        stored, fusion = self._checked(stored), self._fusion
        if fusion is not None:
            whole = self._whole()
            if whole["weight"].is_meta:
                whole = self._blank(device)
            if stored["weight"].itemsize != whole["weight"].itemsize:
                raise InputError(
                    f"weight: it is {stored['weight'].dtype}, and the layers that it is fused with "
                    f"are {whole['weight'].dtype}; convert the model with fuse=False"
                )
            for name in whole.keys() - stored.keys():
                raise InputError(
                    f"{name}: the layers that it is fused with have it, and this one has other "
                    "scales; convert the model with fuse=False"
                )
            parts = [fusion.part_of(whole, i, self._ROW_SCALE) for i in range(len(fusion.sizes))]
            parts[self._place] = stored
            stored = joined(
                [{n: part[n].to(device) for n in whole} for part in parts], self._ROW_SCALE
            )
        return self._pack(stored, device, self._format == NVFP4_W4A4)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # These are copies, and those of a whole model may not fit beside it.
        to_host = is_filling_up(self.packed_weight.device)
        for name, tensor in self._stored().items():
            destination[prefix + name] = tensor.cpu() if to_host else tensor
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state: Any,
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)
        given = {
            name: plain_tensor(state[prefix + name])
            for name in self._STORED_NAMES
            if prefix + name in state
        }
        arrived = self._arrived | given
        names = self._names_with(arrived)
        missing += [prefix + name for name in names if name not in given]
        for name in given.keys() & names:
            if prefix + name in unexpected:
                unexpected.remove(prefix + name)
        if not given:
            return
        is_whole = arrived.keys() >= set(names)
        assigns = metadata.get("assign_to_params_buffers", False)
        device = next(iter(given.values())).device if assigns else self.packed_weight.device
        if device.type == "meta" and not assigns:
            warnings.warn(
                f"for {prefix}weight: loading into a layer on the meta device does nothing; "
                "pass assign=True",
                stacklevel=2,
            )
        try:
            taken = {name: arrived[name] for name in names if name in arrived}
            image = self._image_with(taken if is_whole else self._stored() | taken, device)
        except InputError as error:
            errors.append(f"{prefix}{error}")
            return
        if not assigns and self._can_overwrite_with(image):
            image = self.packed_weight.copy_(image)  # so a graph sees the new weights
        elif not assigns and is_captured(self.packed_weight):
            errors.append(f"{prefix}weight: {UNSEEN_BY_GRAPH}")
            return
        self._arrived = {} if is_whole else {name: each.clone() for name, each in arrived.items()}
        self._replace(image)

    def _replace(self, image: Tensor) -> None:
        self.packed_weight = image
        self._share()
        self._arrive()

    def _check_stored(self, name: str, tensor: Any, shapes: list[tuple[int, ...]]) -> None:
        if not isinstance(tensor, Tensor):
            raise InputError(f"{name}: expected a tensor, and this is a {type(tensor).__name__}")
        if tuple(tensor.shape) not in shapes:
            raise InputError(f"{name}: expected the shape {shapes[0]}, not {tuple(tensor.shape)}")

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        del state["_alias"]
        state.pop("_fusion", None)
        if self._fusion is not None and not self._holds_values():
            image = self._pack(self._stored(), torch.device("meta"))
            if not self.packed_weight.is_meta:
                image = self.packed_weight.new_empty((0, len(image)))
            state["_buffers"] = self._buffers | {"packed_weight": image}
        if self._holds_values():
            put_in_pickle(state, self._stored())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        stored = take_from_pickle(state)
        super().__setstate__(state)
        self._alias = SimpleNamespace(buffers=self._buffers)
        if stored is not None:
            self._replace(self._image_with(stored, self.packed_weight.device))

    def __deepcopy__(self, memo: dict[int, Any]) -> "PackedLinear":
        clone: PackedLinear = memo.setdefault(id(self), object.__new__(type(self)))
        clone.__setstate__(copy.deepcopy(super().__getstate__(), memo))
        return clone


def _needs_dispatcher(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether autograd, autocast, a tracer or a tensor's subclass must see the call."""
    return bool(
        type(x) is not Tensor
        or type(weight) is not Tensor
        or not x.is_cuda
        or is_differentiated(x, bias)
        or torch.is_autocast_enabled("cuda")
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    )
