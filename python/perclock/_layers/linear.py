"""What the functions `linear` share: mostly, their arguments."""

import importlib
import math
import sys
from dataclasses import dataclass
from typing import Any

from perclock._errors import InputError
from perclock._layers.arrays import Home, dtype_of, require

TYPES = {"bfloat16": "bf16", "float16": "f16"}
_ALIGNMENT = 16


def output_type(x: Any, home: Home, dtype: Any, out: Any, bias: Any) -> str:
    """Any of the arrays may be None."""
    for what, array in (("out", out), ("bias", bias)):
        if array is not None:
            require(what, array, home, *TYPES)
    if dtype is not None:
        name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
        if name not in TYPES:
            raise InputError(f"dtype: expected {' or '.join(TYPES)}, and it is {name}")
        return name
    for array in (out, x, bias):
        if array is not None:
            return dtype_of(array)
    return "bfloat16" if home.framework == "torch" else "float16"


def needs_gradient(x: Any, bias: Any, out: Any) -> bool:
    if not any(getattr(each, "requires_grad", False) for each in (x, bias, out)):
        return False
    is_recorded: bool = sys.modules["torch"].is_grad_enabled()
    if is_recorded and out is not None:
        raise InputError("out: no gradient passes it; leave it out, or use torch.no_grad()")
    return is_recorded


def check_x(x: Any, home: Home, columns: int, gpu: int) -> None:
    if home.gpu != gpu:
        raise InputError(f"x: it is in {home}, and the weights are on cuda:{gpu}")
    if tuple(x.shape[-1:]) != (columns,):
        raise InputError(f"x: expected (..., {columns}), and it is {tuple(x.shape)}")


@dataclass(frozen=True)
class Outputs:
    """What a call writes, and its bias. It keeps alive the arrays whose addresses it gives."""

    out: Any
    arguments: tuple[int, str, int | None, tuple[int, int]]
    kept: tuple[Any, Any]


def outputs_of(
    home: Home, shape: tuple[int, ...], dtype: str, out: Any, bias: Any, workspace: Any, needed: int
) -> Outputs:
    """Allocates what is not given. Only without `out` may it copy the bias."""
    if workspace is None and needed > 0:
        workspace = home.empty((needed,), "uint8")
    if out is None:
        out = home.empty(shape, dtype)
        bias = None if bias is None else aligned(bias, home)
    arguments = (
        address_of("out", out, home, dtype, shape),
        TYPES[dtype],
        None if bias is None else address_of("bias", bias, home, dtype, shape[-1:]),
        _workspace_view(workspace, home, needed),
    )
    return Outputs(out, arguments, (bias, workspace))


def check_variant(variant: object) -> None:
    if not isinstance(variant, str):
        raise InputError(f'variant={variant!r}: expected a name, or "auto"')


def check_dependent_launch(given: object) -> None:
    if not isinstance(given, bool | None):
        raise InputError(f"dependent_launch={given!r}: expected True, False or None")


def aligned(array: Any, home: Home) -> Any:
    array = home.contiguous(array)
    return array if home.address(array) % _ALIGNMENT == 0 else home.copy(array)


def rows_of(x: Any, home: Home, may_copy: bool) -> Any:
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    if not may_copy and rows.shape[0] > 0 and home.address(rows) != home.address(x):
        raise InputError("x: with out=, its rows must be evenly spaced; make it contiguous")
    apart, along = home.strides(rows)
    is_usable = along == 1 and apart % 8 == 0 and apart >= x.shape[-1]
    if is_usable and home.address(rows) % _ALIGNMENT == 0:
        return rows
    return aligned(rows, home) if may_copy else rows


def matrix_view(rows: Any, home: Home) -> tuple[int, str, int, int, int]:
    apart, along = home.strides(rows) if rows.shape[0] > 0 else (0, 1)
    if rows.shape[1] == 1:
        along = 1  # an axis of one element may have any stride
    return home.address(rows), TYPES[dtype_of(rows)], rows.shape[0], int(apart), int(along)


def address_of(what: str, array: Any, home: Home, dtype: str, shape: tuple[int, ...]) -> int:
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
    return address_of("workspace", workspace, home, "uint8", shape), math.prod(shape)


def module_class(public: str, name: str, layer: str = "Linear") -> Any:
    """The `__getattr__` of a public module, whose layer alone needs PyTorch."""
    if name != layer:
        raise AttributeError(f"module {public!r} has no attribute {name!r}")
    kernel = public.removeprefix("perclock.")
    try:
        return getattr(importlib.import_module(f"{public}._module"), layer)
    except ModuleNotFoundError as error:
        raise AttributeError(f"{kernel}.{layer} needs PyTorch 2.4 or newer: {error}") from error
