"""`perclock.moe.forward`, and its launch on a GPU."""

import functools
import math
import sys
from typing import Any

from perclock import _native
from perclock._errors import InputError
from perclock._layers.arrays import Home, dtype_of, home_of, require
from perclock._layers.fp4 import Choice
from perclock._layers.fp4_tensor import INPUT_TYPES
from perclock._layers.linear import TYPES, needs_gradient, outputs_of, rows_of
from perclock.moe._image import Spec
from perclock.moe._prepared import Prepared


def forward(
    x: Any,
    experts: Prepared,
    ids: Any,
    weights: Any,
    *,
    out: Any = None,
    workspace: Any = None,
    variant: str = "auto",
) -> Any:
    """For each token, the sum of its experts' outputs times their weights.

    On a GPU it runs on the current stream and never waits, so a graph can capture it. On the CPU it
    dequantizes, and takes any type of float.

    Args:
        x: (..., H): bfloat16 or float16. The result has its shape and type.
        ids: (..., top_k): int32 or int64. One that names no expert, such as −1, skips its slot.
        weights: (..., top_k): bfloat16, float16 or float32.
        out: Contiguous. Given one, no input is copied, so each must be contiguous and aligned.
        workspace: uint8, of `choose(...).workspace_bytes` or more, for one stream at a time.
        variant: Forces "gemv", "mma" or "wgmma".
    """
    is_plain = out is None and workspace is None and variant == "auto"
    torch = sys.modules.get("torch")
    if is_plain and torch is not None and torch.compiler.is_compiling():
        return _by_operator(x, experts, ids, weights)
    home = _checked_home(x, experts, ids, weights)
    if home.gpu is not None:
        plan = plan_for(experts._spec, experts._image, x, ids, weights, variant)
        if not needs_gradient(x, weights, out):
            return launch(plan, experts._image, x, ids, weights, home, out, workspace)[0]
    if not is_plain:
        cause = "on the CPU" if home.gpu is None else "with gradients"
        raise InputError(f"out=, workspace= and variant= do not work {cause}; leave them out")
    return _by_operator(x, experts, ids, weights)


def choose(x: Any, experts: Prepared, ids: Any, weights: Any, *, variant: str = "auto") -> Choice:
    """What `forward` would run, why, and its workspace for any routing of this shape."""
    if _checked_home(x, experts, ids, weights).gpu is None:
        raise InputError("experts: they are on the CPU, where no kernel runs")
    return Choice(*plan_for(experts._spec, experts._image, x, ids, weights, variant).choice)


def _by_operator(x: Any, experts: Prepared, ids: Any, weights: Any) -> Any:
    from perclock.moe._operators import mixture

    return mixture(x, ids, weights, experts._image, experts._text)


def _checked_home(x: Any, experts: Prepared, ids: Any, weights: Any) -> Home:
    if not isinstance(experts, Prepared):
        raise InputError(f"experts: expected what prepare returns, not a {type(experts).__name__}")
    home = home_of(x, "x")
    is_on_gpu = home.gpu is not None
    if home.gpu != experts.gpu or (not is_on_gpu and home != experts._home):
        raise InputError(f"x: it is in {home}, and the experts are in {experts._home}")
    floats = (*INPUT_TYPES, *(() if is_on_gpu else ("float64",)))
    require("x", x, home, *(TYPES if is_on_gpu else floats))
    require("ids", ids, home, "int32", "int64")
    require("weights", weights, home, *floats)
    check_shapes(experts._spec, x, ids, weights)
    return home


def check_shapes(spec: Spec, x: Any, ids: Any, weights: Any) -> None:
    if tuple(x.shape[-1:]) != (spec.hidden,):
        raise InputError(f"x: expected (..., {spec.hidden}), and it is {tuple(x.shape)}")
    if ids.ndim != x.ndim or tuple(ids.shape[:-1]) != tuple(x.shape[:-1]) or not ids.shape[-1]:
        leading = "".join(f"{size}, " for size in x.shape[:-1])
        raise InputError(f"ids: expected ({leading}top_k), and it is {tuple(ids.shape)}")
    if tuple(weights.shape) != tuple(ids.shape):
        raise InputError(
            f"weights: expected the shape {tuple(ids.shape)} of ids, not {tuple(weights.shape)}"
        )


def plan_for(
    spec: Spec, image: Any, x: Any, ids: Any, weights: Any, variant: str = "auto"
) -> _native.MoePlan:
    if not isinstance(variant, str):
        raise InputError(f'variant={variant!r}: expected a name, or "auto"')
    types = TYPES[dtype_of(x)], dtype_of(ids), INPUT_TYPES[dtype_of(weights)]
    routing = math.prod(ids.shape[:-1]), ids.shape[-1]
    return _plan(home_of(image, "experts").gpu, spec, len(image), routing, types, variant)


@functools.lru_cache(maxsize=4096)
def _plan(
    gpu: int,
    spec: Spec,
    length: int,
    routing: tuple[int, int],
    types: tuple[str, str, str],
    variant: str,
) -> _native.MoePlan:
    activation = spec.activation, spec.limit, spec.alpha
    return _native.MoePlan(gpu, spec.shape, length, activation, routing, types, variant)


def launch(
    plan: _native.MoePlan,
    image: Any,
    x: Any,
    ids: Any,
    weights: Any,
    home: Home,
    out: Any = None,
    workspace: Any = None,
) -> tuple[Any, bool]:
    """The output, and whether a graph has captured the call."""
    with home.current():
        needed, shape = plan.choice[3], tuple(x.shape)
        outputs = outputs_of(home, shape, dtype_of(x), out, None, workspace, needed)
        if 0 in shape:
            return outputs.out, False
        # They must live until their addresses have been used.
        rows, dense = (
            rows_of(x, home, out is None),
            [home.contiguous(ids), home.contiguous(weights)],
        )
        apart, along = home.strides(rows)
        if out is not None and (dense[0] is not ids or dense[1] is not weights or along != 1):
            raise InputError("with out=, ids, weights and each row of x must be contiguous")
        y, _, _, scratch = outputs.arguments
        is_captured = plan.launch(
            (home.address(rows), int(apart)),
            home.address(dense[0]),
            home.address(dense[1]),
            home_of(image, "experts").address(image),
            y,
            scratch,
            out is not None or workspace is not None,
            home.stream() or 0,
        )
    return outputs.out, is_captured
