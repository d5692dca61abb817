"""The PyTorch operators behind expert layers, and their gradients. It needs PyTorch.

`image` is a uint8 tensor in the kernels' own layout, and `spec` is the text that describes it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from perclock import _native
from perclock._errors import InputError
from perclock._layers.arrays import Home, dtype_of
from perclock._layers.captures import note_capture
from perclock._layers.linear import TYPES
from perclock._layers.operators import image_of
from perclock.moe._forward import check_shapes, launch, plan_for
from perclock.moe._image import PROJECTIONS, Image, Projection, Spec, spec_of


def activate(spec: Spec, sums: Tensor) -> Tensor:
    """Of the first GEMM's sums, with the gate's first."""
    if not spec.is_gated:
        return sums.relu().square()
    gate, up = _clamped(spec, sums)
    return _gate_of(spec, gate) * up


def _clamped(spec: Spec, sums: Tensor) -> tuple[Tensor, Tensor]:
    """The gate's input, and what multiplies its output."""
    (gate, up), limit = sums.chunk(2, -1), _constants(spec)[0]
    return gate.clamp(max=limit), up.clamp(-limit, limit) + (spec.activation == "clamped_swiglu")


def _constants(spec: Spec) -> tuple[float, float]:
    """The limit and alpha."""
    return _native.moe_activation(spec.activation, spec.limit, spec.alpha)[1:]


_GELUS = {"gelu": "none", "gelu_tanh": "tanh"}


def _gate_of(spec: Spec, gate: Tensor) -> Tensor:
    if spec.activation in _GELUS:
        return torch.nn.functional.gelu(gate, approximate=_GELUS[spec.activation])
    return gate * torch.sigmoid(_constants(spec)[1] * gate)


def _activation_gradient(spec: Spec, sums: Tensor, grad: Tensor) -> Tensor:
    if not spec.is_gated:
        return 2 * sums.relu() * grad
    (gate, up), (limit, alpha) = _clamped(spec, sums), _constants(spec)
    if spec.activation in _GELUS:
        of_gate = torch.ops.aten.gelu_backward(grad * up, gate, approximate=_GELUS[spec.activation])
    else:
        of_gate = torch.ops.aten.silu_backward(grad * up, alpha * gate)
    raw_gate, raw_up = sums.chunk(2, -1)
    of_up = grad * _gate_of(spec, gate)
    return torch.cat([of_gate * (raw_gate <= limit), of_up * (raw_up.abs() <= limit)], -1)


class _Dequantized:
    """One expert, for the CPU and for gradients. It takes and gives float32 or float64."""

    def __init__(
        self, image: Image, biases: dict[Projection, Tensor], expert: int, dtype: torch.dtype
    ) -> None:
        def layer(projection: Projection) -> tuple[Tensor, Tensor | int]:
            bias = biases[projection][expert] if biases else 0
            return image.values(expert, projection).to(dtype), bias

        self._spec = image.spec
        self._gate_up, self._gate_up_bias = layer("gate_up")
        self._down, self._down_bias = layer("down")

    def sums(self, x: Tensor) -> Tensor:
        return _product(x, self._gate_up.T) + self._gate_up_bias

    def output(self, sums: Tensor) -> Tensor:
        return _product(activate(self._spec, sums), self._down.T) + self._down_bias

    def input_gradient(self, sums: Tensor, grad: Tensor) -> Tensor:
        of_hidden = _product(grad, self._down)
        return _product(_activation_gradient(self._spec, sums, of_hidden), self._gate_up)


def _product(x: Tensor, weights: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        return (x.to(weights.dtype) @ weights).to(x.dtype)


class _Slots(NamedTuple):
    """Those that an expert computes. With a mask, it keeps only some."""

    index: Tensor
    tokens: Tensor
    mask: Tensor | None

    def put(self, rows: Tensor, values: Tensor) -> None:
        rows[self.index] = values if self.mask is None else values.where(self.mask, rows)


def _by_expert(
    x: Tensor, ids: Tensor, image: Tensor, spec: Spec
) -> Iterator[tuple[_Dequantized, _Slots]]:
    """A graph cannot wait for the routing, so there every expert computes every slot."""
    # Like the kernels, a CPU takes the weights unrounded. A GPU would lose its tensor cores.
    dtype = x.dtype if x.is_cuda and x.dtype == torch.bfloat16 else _wide(x).dtype
    packed, flat = Image(spec, image_of(image)), ids.flatten()
    biases = {each: packed.biases(each) for each in PROJECTIONS if spec.has_biases}
    if is_captured := x.is_cuda and torch.cuda.is_current_stream_capturing():
        note_capture(image)
    for expert in range(spec.experts) if is_captured else flat.unique().tolist():
        if 0 <= expert < spec.experts:
            mask = flat == expert
            index = (
                torch.arange(len(flat), device=x.device) if is_captured else mask.nonzero()[:, 0]
            )
            slots = _Slots(index, index // ids.shape[-1], mask[:, None] if is_captured else None)
            yield _Dequantized(packed, biases, expert, dtype), slots


def _wide(x: Tensor) -> Tensor:
    """As a matrix."""
    return x.reshape(-1, x.shape[-1]).to(torch.promote_types(x.dtype, torch.float32))


def _sum_of_slots(values: Tensor, like: Tensor, top_k: int) -> Tensor:
    return values.view(-1, top_k, values.shape[-1]).sum(1).to(like.dtype).view(like.shape)


def _check(x: Tensor, ids: Tensor, weights: Tensor, image: Tensor, spec: Spec) -> None:
    check_shapes(spec, x, ids, weights)
    for what, tensor in ("x", x), ("ids", ids), ("weights", weights):
        if tensor.device != image.device:
            raise InputError(f"{what}: it is on {tensor.device}, and the experts on {image.device}")
        if what != "ids" and not tensor.is_floating_point():
            raise InputError(f"{what}: expected a floating-point type, and it is {tensor.dtype}")
    if ids.dtype not in (torch.int32, torch.int64):
        raise InputError(f"ids: expected int32 or int64, and it is {ids.dtype}")


@torch.library.custom_op("perclock::moe", mutates_args=())
def mixture(x: Tensor, ids: Tensor, weights: Tensor, image: Tensor, spec: str) -> Tensor:
    about = spec_of(spec)
    _check(x, ids, weights, image, about)
    x_type = TYPES.get(dtype_of(x))
    if x.is_cuda and x_type and _native.moe_fits(about.shape, len(image), x_type):
        weights = weights.float() if weights.dtype == torch.float64 else weights
        plan, home = plan_for(about, image, x, ids, weights), Home("torch", x.device.index)
        y, is_captured = launch(plan, image_of(image), x, ids, weights, home)
        if is_captured:
            note_capture(image)
        return y

    rows, shares = _wide(x), weights.reshape(-1, 1).to(_wide(x).dtype)
    outputs = rows.new_zeros(ids.numel(), about.hidden)
    for expert, slots in _by_expert(x, ids, image, about):
        slots.put(outputs, expert.output(expert.sums(rows[slots.tokens])) * shares[slots.index])
    return _sum_of_slots(outputs, x, ids.shape[-1])


@torch.library.custom_op("perclock::moe_backward", mutates_args=())
def _gradients(
    grad: Tensor, x: Tensor, ids: Tensor, weights: Tensor, image: Tensor, spec: str
) -> tuple[Tensor, Tensor]:
    """Of x and the router's weights. It computes the forward pass again."""
    about, rows, grads = spec_of(spec), _wide(x), _wide(grad)
    shares = weights.reshape(-1, 1).to(rows.dtype)
    of_slots, of_shares = rows.new_zeros(ids.numel(), about.hidden), rows.new_zeros(ids.shape)
    for expert, slots in _by_expert(x, ids, image, about):
        sums, own = expert.sums(rows[slots.tokens]), grads[slots.tokens]
        slots.put(of_shares.view(-1, 1), (expert.output(sums) * own).sum(1, keepdim=True))
        slots.put(of_slots, expert.input_gradient(sums, own * shares[slots.index]))
    return _sum_of_slots(of_slots, x, ids.shape[-1]), of_shares.to(weights.dtype)


def _output_shape(x: Tensor, ids: Tensor, weights: Tensor, image: Tensor, spec: str) -> Tensor:
    _check(x, ids, weights, image, spec_of(spec))
    return x.new_empty(x.shape)


def _gradient_shapes(
    grad: Tensor, x: Tensor, ids: Tensor, weights: Tensor, image: Tensor, spec: str
) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), weights.new_empty(weights.shape)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, image, ctx.spec = inputs
    # Autograd refuses to save what was made under inference_mode, as a conversion may be.
    ctx.unsaved = (image,) if image.is_inference() else ()
    ctx.save_for_backward(*tensors, *(() if ctx.unsaved else (image,)))


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    of_x, of_weights = _gradients(grad, *ctx.saved_tensors, *ctx.unsaved, ctx.spec)
    return of_x, None, of_weights, None, None


mixture.register_fake(_output_shape)
mixture.register_autograd(_backward, setup_context=_keep)
_gradients.register_fake(_gradient_shapes)
