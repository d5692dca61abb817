"""The GEMM of NVFP4 weights. `perclock.nvfp4` is its public home."""

import math
from dataclasses import dataclass
from typing import Any

from perclock import _native
from perclock._arrays import Home, dtype_of, home_of, require
from perclock._errors import InputError
from perclock._nvfp4_format import Quantized, dense, view_of

_TYPES = {"bfloat16": "bf16", "float16": "f16"}
_ALIGNMENT = 16


class Prepared:
    """Weights that `prepare` has repacked, in memory of their own on one GPU.

    Any stream or thread may use them. They must outlive a graph that has captured their use.
    """

    def __init__(self, weights: "_native.Nvfp4Weights") -> None:
        if not isinstance(weights, _native.Nvfp4Weights):
            raise InputError("a Prepared comes from nvfp4.prepare")
        self._weights = weights
        self.shape: tuple[int, int] = (weights.rows, weights.columns)
        self.nbytes: int = weights.bytes
        self.gpu: int = weights.gpu

    def __repr__(self) -> str:
        return f"<prepared NVFP4 {self.shape}, on cuda:{self.gpu}>"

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


def prepare(weights: Quantized, *, native: bool = True) -> Prepared:
    """Repacks weights of shape (N, K) for `linear`, and waits for that.

    They stay on their GPU. From the CPU they go to the current one. With `native`, a card with FP4
    tensor cores keeps a second copy for them, which only NVFP4 activations use.
    """
    if not isinstance(weights, Quantized):
        raise InputError(f"weights: expected a Quantized, and this is a {type(weights).__name__}")
    if len(weights.shape) != 2:
        raise InputError(f"weights: expected the shape (N, K), and they have {weights.shape}")
    home = weights._check()
    with home.current():
        kept = dense(weights, home)
        return Prepared(_native.Nvfp4Weights(view_of(kept, home), home.stream(), bool(native)))


def choose(
    x: Any, weights: Prepared, bias: Any = None, *, dtype: Any = None, variant: str = "auto"
) -> Choice:
    """The variant that `linear` would run, why, and the workspace that it needs."""
    home = _home_of(x, weights)
    return _choose(x, weights, bias, _output_type(x, home, dtype, None, bias), variant)


def linear(
    x: Any,
    weights: Prepared,
    bias: Any = None,
    *,
    dtype: Any = None,
    out: Any = None,
    workspace: Any = None,
    variant: str = "auto",
) -> Any:
    """x · weightsᵀ + bias, summed in FP32, on the current stream. It has no gradient.

    Args:
        x: (..., K): bfloat16 or float16, or a Quantized with one global scale.
        bias: (N,), of the output's type.
        dtype: bfloat16 or float16. By default that of `out`, `x` or `bias`.
        out: (..., N), contiguous. Given one, `x` is never copied, so it must be aligned.
        workspace: uint8, of `choose(...).workspace_bytes` or more, for one stream at a time.
        variant: Forces one, in place of the dispatcher's choice.
    """
    home = _home_of(x, weights)
    y_type = _output_type(x, home, dtype, out, bias)
    shape = (*x.shape[:-1], weights.shape[0])
    with home.current():
        needed = _choose(x, weights, bias, y_type, variant).workspace_bytes
        if workspace is None and needed > 0:
            workspace = home.empty((needed,), "uint8")
        may_copy = out is None
        if out is None:
            out = home.empty(shape, y_type)
        if may_copy and bias is not None:
            bias = _aligned(bias, home)
        # It must live until its address has been used.
        kept = (_dense_of if isinstance(x, Quantized) else _rows_of)(x, home, may_copy)
        weights._weights.linear(
            view_of(kept, home) if isinstance(kept, Quantized) else _matrix_view(kept, home),
            _address_of("out", out, home, y_type, shape),
            _TYPES[y_type],
            None if bias is None else _address_of("bias", bias, home, y_type, shape[-1:]),
            _workspace_view(workspace, home, needed),
            variant,
            home.stream() or 0,
        )
    return out


def _home_of(x: Any, weights: Prepared) -> Home:
    if not isinstance(weights, Prepared):
        raise InputError(f"weights: expected what prepare returns, not a {type(weights).__name__}")
    home = x._check() if isinstance(x, Quantized) else home_of(x, "x")
    if home.gpu != weights.gpu:
        raise InputError(f"x: it is in {home}, and the weights are on cuda:{weights.gpu}")
    if not isinstance(x, Quantized):
        require("x", x, home, *_TYPES)
    if tuple(x.shape[-1:]) != weights.shape[1:]:
        raise InputError(f"x: expected (..., {weights.shape[1]}), and it is {tuple(x.shape)}")
    return home


def _output_type(x: Any, home: Home, dtype: Any, out: Any, bias: Any) -> str:
    for what, array in (("out", out), ("bias", bias)):
        if array is not None:
            require(what, array, home, *_TYPES)
    if dtype is not None:
        name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
        if name not in _TYPES:
            raise InputError(f"dtype: expected {' or '.join(_TYPES)}, and it is {name}")
        return name
    for array in (out, x, bias):
        if array is not None and not isinstance(array, Quantized):
            return dtype_of(array)
    return "bfloat16" if home.framework == "torch" else "float16"


def _choose(x: Any, weights: Prepared, bias: Any, y_type: str, variant: str) -> Choice:
    if not isinstance(variant, str):
        raise InputError(f'variant={variant!r}: expected a name, or "auto"')
    x_type = "e2m1" if isinstance(x, Quantized) else _TYPES[dtype_of(x)]
    tokens = math.prod(x.shape[:-1])
    return Choice(
        *weights._weights.choose(tokens, x_type, _TYPES[y_type], bias is not None, variant)
    )


def _aligned(array: Any, home: Home) -> Any:
    array = home.contiguous(array)
    return array if home.address(array) % _ALIGNMENT == 0 else home.copy(array)


def _dense_of(x: Quantized, home: Home, may_copy: bool) -> Any:
    kept = dense(x, home)
    parts = (x.codes, kept.codes), (x.scales, kept.scales), (x.global_scale, kept.global_scale)
    if not may_copy and any(given is not used for given, used in parts):
        raise InputError("x: with out=, its parts must be contiguous arrays, the global scale too")
    return kept


def _rows_of(x: Any, home: Home, may_copy: bool) -> Any:
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    if not may_copy and rows.shape[0] > 0 and home.address(rows) != home.address(x):
        raise InputError("x: with out=, its rows must be evenly spaced; make it contiguous")
    apart, along = home.strides(rows)
    is_usable = along == 1 and apart % 8 == 0 and apart >= x.shape[-1]
    if is_usable and home.address(rows) % _ALIGNMENT == 0:
        return rows
    return _aligned(rows, home) if may_copy else rows


def _matrix_view(rows: Any, home: Home) -> tuple[int, str, int, int, int]:
    apart, along = home.strides(rows) if rows.shape[0] > 0 else (0, 1)
    return home.address(rows), _TYPES[dtype_of(rows)], rows.shape[0], int(apart), int(along)


def _address_of(what: str, array: Any, home: Home, dtype: str, shape: tuple[int, ...]) -> int:
    require(what, array, home, dtype)
    if tuple(array.shape) != shape:
        raise InputError(f"{what}: expected the shape {shape}, and it has {tuple(array.shape)}")
    if home.contiguous(array) is not array:
        raise InputError(f"{what}: it must be contiguous")
    return home.address(array)


def _workspace_view(workspace: Any, home: Home, needed: int) -> tuple[int, int]:
    if workspace is None:
        return 0, 0
    require("workspace", workspace, home, "uint8")
    shape = tuple(workspace.shape)
    if math.prod(shape) < needed:
        raise InputError(f"workspace: it has {math.prod(shape)} bytes, and this needs {needed}")
    return _address_of("workspace", workspace, home, "uint8", shape), math.prod(shape)
