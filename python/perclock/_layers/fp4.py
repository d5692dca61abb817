"""The GEMM of NVFP4 and MXFP4 weights."""

import math
from dataclasses import dataclass, replace
from typing import Any

from perclock import _native
from perclock._errors import InputError
from perclock._layers.arrays import Allocation, Home, dtype_of, home_of, require
from perclock._layers.fp4_tensor import Fp4Tensor, ImageShape
from perclock._layers.linear import (
    TYPES,
    aligned,
    check_dependent_launch,
    check_variant,
    check_x,
    matrix_view,
    needs_gradient,
    output_type,
    outputs_of,
    rows_of,
)


class Prepared:
    """Weights that `prepare` has repacked, in memory of their own on one GPU.

    Any stream or thread may use them. They must outlive a graph that has captured their use.
    """

    def __init__(
        self,
        weights: "_native.Fp4Weights",
        kind: type[Fp4Tensor] = Fp4Tensor,
        pre_quant_scale: Any = None,
        owner: Any = None,
    ) -> None:
        if not isinstance(weights, _native.Fp4Weights):
            raise InputError("a Prepared comes from nvfp4.prepare or mxfp4.prepare")
        self._weights, self._owner, self._pre_quant_scale = weights, owner, pre_quant_scale
        self._kind = kind
        self._pre_quant_scale_in: dict[Home, Any] = {}
        self.shape: tuple[int, int] = (weights.rows, weights.columns)
        self.nbytes: int = weights.bytes
        self.gpu: int = weights.gpu

    def __repr__(self) -> str:
        return f"<prepared {self._kind._FORMAT.upper()} {self.shape}, on cuda:{self.gpu}>"

    def __deepcopy__(self, memo: object) -> "Prepared":
        return self  # nothing changes it

    def __reduce__(self) -> str:
        raise InputError("prepared weights live in memory only; store the Quantized they came from")


@dataclass(frozen=True)
class Choice:
    """What `linear` does with some arguments, and why."""

    variant: str
    plan: str
    reason: str
    workspace_bytes: int

    def __str__(self) -> str:
        return f"{self.variant}{f' ({self.plan})' if self.plan else ''}, because {self.reason}"


def prepare(weights: Fp4Tensor, *, native: bool = False) -> Prepared:
    """Repacks weights of shape (N, K) for `linear`, and waits for that.

    They stay on their GPU. From the CPU they go to the current one. With `native`, a card with FP4
    tensor cores keeps a second copy of NVFP4, which only NVFP4 activations use.
    """
    home = _checked_matrix(weights)
    with home.current():
        kept = aligned_dense(weights, home)
        prepared = _native.Fp4Weights(kept._view(home), home.stream(), bool(native))
    return Prepared(prepared, type(weights), getattr(weights, "pre_quant_scale", None))


def pack_image(weights: Fp4Tensor, native: bool) -> Any:
    """What `prepare` makes, as an array of bytes beside the weights, on the CPU too."""
    home = _checked_matrix(weights)
    image = Allocation(home)
    with home.current():
        kept = aligned_dense(weights, home)
        _native.fp4_pack(kept._view(home), home.stream(), native, image)
    return image.array


def unpack_image(kind: type[Fp4Tensor], shape: ImageShape, address: int, home: Home) -> Any:
    with home.current():
        out = kind._empty(shape, home)
        _native.fp4_unpack(shape, address, out._view(home), home.stream())
    return out


def _checked_matrix(weights: Fp4Tensor) -> Home:
    if not isinstance(weights, Fp4Tensor):
        raise InputError(f"weights: expected a Quantized, and this is a {type(weights).__name__}")
    if len(weights.shape) != 2:
        raise InputError(f"weights: expected the shape (N, K), and they have {weights.shape}")
    return weights._check()


def aligned_dense(weights: Fp4Tensor, home: Home) -> Any:
    """A tensor that is mapped from a checkpoint can start anywhere."""
    kept = weights._dense(home)
    return replace(kept, codes=aligned(kept.codes, home))


def choose(
    x: Any, weights: Prepared, bias: Any = None, *, dtype: Any = None, variant: str = "auto"
) -> Choice:
    """The variant that `linear` would run, why, and the workspace that it needs."""
    home = _home_of(x, weights)
    return _choose(x, weights, bias, output_type(_plain(x), home, dtype, None, bias), variant)


def linear(
    x: Any,
    weights: Prepared,
    bias: Any = None,
    *,
    dtype: Any = None,
    out: Any = None,
    workspace: Any = None,
    variant: str = "auto",
    dependent_launch: bool | None = None,
) -> Any:
    """x · weightsᵀ + bias, summed in FP32, on the current stream.

    Args:
        x: (..., K): bfloat16 or float16, or an nvfp4.Quantized with one global scale.
        bias: (N,), of the output's type.
        dtype: bfloat16 or float16. By default that of `out`, `x` or `bias`.
        out: (..., N), contiguous. Given one, `x` is never copied, so it must be aligned.
        workspace: uint8, of `choose(...).workspace_bytes` or more, for one stream at a time.
        variant: Forces one, in place of the dispatcher's choice.
        dependent_launch: Whether it may start before the kernel ahead of it ends. By default it
            does in a graph, straight after another of these GEMMs.
    """
    check_dependent_launch(dependent_launch)
    home = _home_of(x, weights)
    is_recorded = needs_gradient(x, bias, out)
    if weights._pre_quant_scale is not None:
        x = _smoothed(x, weights, home)
    options = dtype, out, workspace, variant, dependent_launch
    if not is_recorded:
        return _launch(x, weights, bias, home, *options)
    from perclock._layers.operators import with_gradient

    length, address = weights._weights.image
    return with_gradient(
        _plain(x),
        bias,
        lambda: _launch(x, weights, bias, home, *options),
        lambda: unpack_image(weights._kind, (*weights.shape, length), address, home)._values(),
    )


def _smoothed(x: Any, weights: Prepared, home: Home) -> Any:
    if isinstance(x, Fp4Tensor):
        raise InputError(
            "x: the weights have a pre_quant_scale, which must multiply x before it is quantized; "
            "use nvfp4.Linear with quantize_input=True"
        )
    with home.current():
        if home not in weights._pre_quant_scale_in:
            weights._pre_quant_scale_in[home] = home.take(weights._pre_quant_scale)
        smoothed = home.empty(x.shape, dtype_of(x))
        smoothed[...] = x * weights._pre_quant_scale_in[home]
    return smoothed


def _launch(
    x: Any,
    weights: Prepared,
    bias: Any,
    home: Home,
    dtype: Any,
    out: Any,
    workspace: Any,
    variant: str,
    dependent_launch: bool | None,
) -> Any:
    y_type = output_type(_plain(x), home, dtype, out, bias)
    shape = (*x.shape[:-1], weights.shape[0])
    with home.current():
        choice = _choose(x, weights, bias, y_type, variant)
        # Stream-K's workspace is optional, so whoever gives their own memory gets no allocation.
        is_optional = choice.variant.startswith("wgmma") and not isinstance(x, Fp4Tensor)
        allocates = out is None and workspace is None
        needed = choice.workspace_bytes if allocates or not is_optional else 0
        outputs = outputs_of(home, shape, y_type, out, bias, workspace, needed)
        # It must live until its address has been used.
        kept = (_dense_of if isinstance(x, Fp4Tensor) else rows_of)(x, home, out is None)
        weights._weights.linear(
            kept._view(home) if isinstance(kept, Fp4Tensor) else matrix_view(kept, home),
            *outputs.arguments,
            variant,
            dependent_launch,
            home.stream() or 0,
        )
    return outputs.out


def _home_of(x: Any, weights: Prepared) -> Home:
    if not isinstance(weights, Prepared):
        raise InputError(f"weights: expected what prepare returns, not a {type(weights).__name__}")
    home = x._check() if isinstance(x, Fp4Tensor) else home_of(x, "x")
    check_x(x, home, weights.shape[1], weights.gpu)
    if not isinstance(x, Fp4Tensor):
        require("x", x, home, *TYPES)
    elif x._FORMAT != "nvfp4":
        raise InputError("x: quantized activations must be NVFP4; dequantize these")
    return home


def _plain(x: Any) -> Any:
    return None if isinstance(x, Fp4Tensor) else x


def _choose(x: Any, weights: Prepared, bias: Any, y_type: str, variant: str) -> Choice:
    check_variant(variant)
    x_type = "e2m1" if isinstance(x, Fp4Tensor) else TYPES[dtype_of(x)]
    tokens = math.prod(x.shape[:-1])
    return Choice(
        *weights._weights.choose(tokens, x_type, TYPES[y_type], bias is not None, variant)
    )


def _dense_of(x: Any, home: Home, may_copy: bool) -> Any:
    kept = x._dense(home)
    parts = (x.codes, kept.codes), (x.scales, kept.scales), (x.global_scale, kept.global_scale)
    if not may_copy and any(given is not used for given, used in parts):
        raise InputError("x: with out=, its parts must be contiguous arrays, the global scale too")
    return kept
