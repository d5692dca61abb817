"""The PyTorch operators behind all packed layers, and their gradients. It needs PyTorch.

A weight is a uint8 tensor in a kernel's own layout, and `format` names that layout.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from perclock import _native
from perclock._errors import InputError
from perclock._layers.arrays import home_of
from perclock._layers.captures import note_capture
from perclock._layers.fp4 import unpack_image
from perclock._layers.fp4_tensor import Fp4Tensor
from perclock.lossless._packed import Packed, values_of
from perclock.mxfp4 import _format as mxfp4
from perclock.nvfp4 import _format as nvfp4

# An exported program holds these. A new layout takes a new number, so that it refuses the old.
NVFP4, NVFP4_W4A4, MXFP4, LOSSLESS = "nvfp4/1", "nvfp4-w4a4/1", "mxfp4/1", "lossless/1"

_FP4: dict[str, type[Fp4Tensor]] = {
    NVFP4: nvfp4.Quantized,
    NVFP4_W4A4: nvfp4.Quantized,
    MXFP4: mxfp4.Quantized,
}
_KERNEL_TYPES = {torch.bfloat16: "bf16", torch.float16: "f16"}


def dense(tensor: Tensor) -> Tensor:
    """As the kernels read it."""
    if tensor.is_contiguous() and not tensor.data_ptr() % 16:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def image_of(weight: Tensor) -> Tensor:
    if weight.dtype != torch.uint8:
        raise InputError(f"packed_weight: expected uint8, and it is {weight.dtype}")
    if not weight.untyped_storage().nbytes() and weight.numel():
        raise InputError("packed_weight: its memory has been freed")
    return dense(weight)


def _check_format(format: str) -> None:
    if format not in (*_FP4, LOSSLESS):
        raise InputError(
            f"the weights are in the layout {format!r} of another release of perclock; "
            "export the model again"
        )


def _values(weight: Tensor, rows: int, columns: int, format: str) -> Tensor:
    """In the narrowest type that holds them."""
    _check_format(format)
    image = image_of(weight)
    if weight.is_cuda and torch.cuda.is_current_stream_capturing():
        note_capture(weight)
    if format == LOSSLESS:
        return values_of(Packed(image, (rows, columns)))
    shape = rows, columns, image.numel()
    return unpack_image(
        _FP4[format], shape, image.data_ptr(), home_of(image, "packed_weight")
    )._values()


class _Facts(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


def _check_call(x: Any, device: torch.device, bias: Any, rows: int, columns: int) -> None:
    if not x.dtype.is_floating_point:
        raise InputError(f"x: expected a floating-point type, and it is {x.dtype}")
    if not x.shape or x.shape[-1] != columns:
        raise InputError(f"x: expected (..., {columns}), and it is {tuple(x.shape)}")
    if x.device != device:
        raise InputError(f"x: it is on {x.device}, and the weights are on {device}")
    if bias is not None and (tuple(bias.shape) != (rows,) or bias.device != device):
        raise InputError(
            f"bias: expected ({rows},) on {device}, and it is {tuple(bias.shape)} on {bias.device}"
        )


class _Launch(NamedTuple):
    run: Callable[[int, int, int, int, int, int], bool]
    gpu: int
    shape: tuple[int, ...]
    workspace_bytes: int


@functools.lru_cache(maxsize=4096)
def _plan(
    x_facts: Any, weight_facts: Any, bias_facts: Any, rows: int, columns: int, format: str
) -> _Launch | None:
    """Checks a call. None if no kernel takes it."""
    x, weight = _Facts(*x_facts), _Facts(*weight_facts)
    _check_format(format)
    _check_call(x, weight.device, bias_facts and _Facts(*bias_facts), rows, columns)
    tokens, gpu = math.prod(x.shape[:-1]), x.device.index
    if x.device.type != "cuda" or x.dtype not in _KERNEL_TYPES or weight.dtype != torch.uint8:
        return None
    image = rows, columns, math.prod(weight.shape)
    if tokens == 0 or (
        format == LOSSLESS
        and x.dtype == torch.float16
        and not _native.LosslessWeights(image, 0, None).is_fp8
    ):
        return None
    call = tokens, _KERNEL_TYPES[x.dtype], bias_facts is not None
    with torch.cuda.device(gpu):
        if format == LOSSLESS:
            plan = _native.lossless_plan(gpu, image, call)
        else:
            plan = _native.fp4_plan(gpu, _FP4[format]._FORMAT, image, call, format == NVFP4_W4A4)
    return _Launch(plan.launch, gpu, (*x.shape[:-1], rows), plan.workspace_bytes)


def compute(
    x: Tensor, weight: Tensor, bias: Tensor | None, rows: int, columns: int, format: str
) -> Tensor:
    """x · weightsᵀ + bias, unseen by PyTorch's dispatcher. Decoding calls it for each layer."""
    launch = _plan(
        (x.shape, x.dtype, x.device),
        (weight.shape, weight.dtype, weight.device),
        None if bias is None else (bias.shape, bias.dtype, bias.device),
        rows,
        columns,
        format,
    )
    if launch is None:
        return _by_dequantizing(x, weight, bias, rows, columns, format)
    run, gpu, shape, workspace_bytes = launch
    # torch.cuda's public forms of these two calls take as long as the launch.
    if gpu != torch._C._cuda_getDevice():
        with torch.cuda.device(gpu):
            return compute(x, weight, bias, rows, columns, format)
    stream = torch._C._cuda_getCurrentRawStream(gpu)
    x, image = dense(x), dense(weight)
    if bias is not None:
        bias = dense(bias if bias.dtype is x.dtype else bias.to(x.dtype))
    y = x.new_empty(shape)
    workspace = weight.new_empty(workspace_bytes) if workspace_bytes else None
    is_captured = run(
        x.data_ptr(),
        image.data_ptr(),
        0 if bias is None else bias.data_ptr(),
        y.data_ptr(),
        0 if workspace is None else workspace.data_ptr(),
        stream,
    )
    if is_captured:
        note_capture(weight)
    return y


def _by_dequantizing(
    x: Tensor, weight: Tensor, bias: Tensor | None, rows: int, columns: int, format: str
) -> Tensor:
    if x.numel() == 0:
        return x.new_empty((*x.shape[:-1], rows))
    values, dtype = _values(weight, rows, columns, format), x.dtype
    # Like the kernels, a CPU takes the weights unrounded. A GPU would lose its tensor cores.
    wide = dtype if x.is_cuda else torch.promote_types(dtype, values.dtype)
    if format == NVFP4_W4A4:
        x = nvfp4.dequantize(nvfp4.quantize(x.float()))
    if bias is not None:
        bias = bias.to(dtype).to(wide)
    with torch.autocast(x.device.type, enabled=False):
        y = torch.nn.functional.linear(x.to(wide), values.to(wide), bias)
    # Autograd forbids writing to a view that a custom function returned.
    return y.to(dtype, memory_format=torch.contiguous_format, copy=True)


def _gradients(ctx: Any, grad: Tensor, values: Callable[[], Tensor]) -> tuple[Any, Any]:
    """Of x and the bias. Autograd gives each its own type."""
    needs_x, needs_bias = ctx.needs_input_grad[:2]
    return (
        grad @ values() if needs_x else None,
        grad.reshape(-1, grad.shape[-1]).sum(0) if needs_bias else None,
    )


class _Layer(torch.autograd.Function):  # type: ignore[misc]
    """It keeps only the packed weights, and dequantizes them again in backward."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, bias: Tensor | None, weight: Tensor, about: tuple[Any, ...]) -> Tensor:
        return torch.ops.perclock.linear_forward(x, weight, bias, *about)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, _, weight, ctx.about = inputs
        # Autograd refuses to save what was made under inference_mode, as a conversion may be.
        ctx.unsaved = (weight,) if weight.is_inference() else ()
        if not ctx.unsaved:
            ctx.save_for_backward(weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        def values() -> Tensor:
            (weight,) = ctx.unsaved or ctx.saved_tensors
            return torch.ops.perclock.dequantize(weight, *ctx.about, grad.dtype)

        return *_gradients(ctx, grad, values), None, None


class _Call(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, x: Any, bias: Any, run: Callable[[], Tensor], values: Callable[[], Tensor]
    ) -> Tensor:
        ctx.values = values
        return run()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        return *_gradients(ctx, grad, lambda: ctx.values().to(grad.dtype)), None, None


def with_gradient(x: Any, bias: Any, run: Callable[[], Any], values: Callable[[], Any]) -> Any:
    """The result of `run`, which is x · values()ᵀ + bias, as autograd must know it."""
    return _Call.apply(x, bias, run, values)


def is_differentiated(x: Tensor, bias: Tensor | None) -> bool:
    """Or may be: forward mode and torch.func do not mark their tensors so."""
    return bool(
        (torch.is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad)))
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def autocast(x: Tensor) -> Tensor:
    device = x.device.type
    is_cast = x.is_floating_point() and x.dtype != torch.float64 and device != "meta"
    if is_cast and torch.is_autocast_enabled(device):
        return x.to(torch.get_autocast_dtype(device))
    return x


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, *about: Any) -> Tensor:
    x = autocast(x)
    if is_differentiated(x, bias):
        return _Layer.apply(x, bias, weight, about)
    return torch.ops.perclock.linear_forward(x, weight, bias, *about)


def _dequantize(weight: Tensor, rows: int, columns: int, format: str, dtype: torch.dtype) -> Tensor:
    return _values(weight, rows, columns, format).to(dtype)


# `linear` is what a traced program holds. torch.compile sees through it to `linear_forward`, which
# has no autograd kernel: one written in Python would double the cost of a call.
_library = torch.library.Library("perclock", "DEF")
_ABOUT = "int rows, int columns, str format"
for _name in "linear", "linear_forward":
    _library.define(f"{_name}(Tensor x, Tensor weight, Tensor? bias, {_ABOUT}) -> Tensor")
_library.define(f"dequantize(Tensor weight, {_ABOUT}, ScalarType dtype) -> Tensor")
_library.impl("linear", linear, "CompositeImplicitAutograd")
for _device in "CPU", "CUDA":
    _library.impl("linear_forward", compute, _device)
    _library.impl("dequantize", _dequantize, _device)


@torch.library.register_fake("perclock::linear_forward", lib=_library)
def _linear_shape(
    x: Tensor, weight: Tensor, bias: Tensor | None, rows: int, columns: int, format: str
) -> Tensor:
    _check_call(x, weight.device, bias, rows, columns)
    return x.new_empty((*x.shape[:-1], rows))


@torch.library.register_fake("perclock::dequantize", lib=_library)
def _values_shape(
    weight: Tensor, rows: int, columns: int, format: str, dtype: torch.dtype
) -> Tensor:
    return weight.new_empty((rows, columns), dtype=dtype)
