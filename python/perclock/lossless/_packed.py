"""One packed matrix."""

import math
from collections.abc import Callable
from typing import Any

from perclock import _native
from perclock._errors import InputError
from perclock._layers.arrays import Allocation, Home, dtype_of, home_of, require, target_of
from perclock._layers.fp4 import Choice
from perclock._layers.fp8_scales import (
    PANEL_ROWS,
    SCALE_BLOCK,
    are_block_scales,
    check_scales,
    full_scales,
    grid_of,
    scaled,
)
from perclock._layers.linear import (
    TYPES,
    check_dependent_launch,
    check_variant,
    check_x,
    matrix_view,
    needs_gradient,
    output_type,
    outputs_of,
    rows_of,
)

FP8 = "float8_e4m3fn"
WEIGHT_TYPES = {"bfloat16": "bf16", FP8: "e4m3"}


class Packed:
    """A matrix that `pack` has packed, in an array of its framework.

    Any stream or thread may use it. It must outlive all work on it, a captured graph's too.
    """

    def __init__(self, image: Any, shape: tuple[int, int], nbytes: int | None = None) -> None:
        self._home = home = home_of(image, "image")
        self._image, self._shape, self._nbytes = image, shape, nbytes or len(image)
        self._weights = _native.LosslessWeights((*shape, len(image)), home.address(image), home.gpu)

    @property
    def shape(self) -> tuple[int, int]:
        """(N, K)."""
        return self._shape

    @property
    def dtype(self) -> str:
        """Either "bfloat16" or "float8_e4m3fn"."""
        return FP8 if self._weights.is_fp8 else "bfloat16"

    @property
    def nbytes(self) -> int:
        """All that it takes, with its scales and side tables."""
        return self._nbytes

    @property
    def is_compressed(self) -> bool:
        """False if the weights are stored uncompressed."""
        return self._weights.is_compressed

    @property
    def gpu(self) -> int | None:
        """Where it lies; None for the CPU."""
        return self._home.gpu

    @property
    def scales(self) -> Any:
        """A copy of FP8's multipliers in float32: N, or the matrix of blocks. None for BF16."""
        if self.dtype != FP8:
            return None
        with self._home.current():
            return full_scales(self._distinct_scales(), self._home, self._shape, self._by_blocks)

    @property
    def _by_blocks(self) -> bool:
        return self._weights.has_block_scales

    def _distinct_scales(self) -> Any:
        """A view of one, of N, or of the blocks'."""
        stored = self._home.view(self._image[slice(*self._weights.scale_bytes)], "float32")
        if not self._by_blocks:
            return stored
        return stored.reshape(-1, grid_of(self._shape)[1], 2)[:: SCALE_BLOCK // PANEL_ROWS, :, 0]

    def __repr__(self) -> str:
        return f"<packed {self.dtype} {self._shape}, {self.nbytes} bytes, in {self._home}>"

    def __copy__(self) -> "Packed":
        return self

    def __deepcopy__(self, memo: object) -> "Packed":
        return self  # nothing changes it

    def __reduce__(self) -> str:
        raise InputError("packed weights live in memory only; store what unpack gives")


def pack(weights: Any, scales: Any = None, *, device: Any = None, compress: bool = True) -> Packed:
    """Packs a matrix without losing a bit, and waits for that. A GPU codes one that lies there.

    Args:
        weights: (N, K): bfloat16 or float8_e4m3fn.
        scales: For FP8, what multiplies each row, as (N,) or (N, 1); each block of 128×128, as
            (⌈N/128⌉, ⌈K/128⌉); or all. By default 1.
        device: Where the result lies; by default beside `weights`. With "cuda" or "cuda:N", a
            PyTorch tensor on the CPU goes to the GPU packed, and never whole.
        compress: Without it the weights are kept as they are, and `linear` is a plain matvec.
    """
    return packing_of(weights, scales, device, compress)()


def packing_of(
    weights: Any, scales: Any, device: Any, compress: bool, by_blocks: bool = False
) -> Callable[[], Packed]:
    """The long part of `pack`. Any thread may run it, and it reads on this thread's stream."""
    home = home_of(weights, "weights")
    require("weights", weights, home, *WEIGHT_TYPES)
    if len(weights.shape) != 2:
        raise InputError(
            f"weights: expected the shape (N, K), and they have {tuple(weights.shape)}"
        )
    rows, columns = weights.shape
    dtype = dtype_of(weights)
    if scales is not None and dtype != FP8:
        raise InputError("scales: only FP8 weights have them")
    if scales is not None:
        check_scales(scales, home, weights.shape)
    by_blocks = by_blocks or are_block_scales(scales, weights.shape)
    target = target_of(device, home)
    with home.current():
        apart, along = home.strides(weights)
        if along != 1 or apart < columns or apart % 1:
            weights, apart = home.contiguous(weights), columns
        kept = None if scales is None else full_scales(scales, home, weights.shape, by_blocks)
        stream = home.stream()

    def run() -> Packed:
        view = home.address(weights), WEIGHT_TYPES[dtype], rows, int(apart), 1
        address = None if kept is None else home.address(kept)
        image = Allocation(target)
        with target.current():
            nbytes = _native.lossless_pack(
                view, columns, address, by_blocks, bool(compress), stream, target.stream(), image
            )
        return Packed(image.array, (rows, columns), nbytes)

    return run


def unpack(weights: Packed) -> Any:
    """The bits that were packed, in their framework. Those of FP8 are without `weights.scales`."""
    home = _checked(weights)._home
    with home.current():
        out = home.empty(weights.shape, weights.dtype)
        weights._weights.unpack(home.address(out), home.stream())
    return out


def values_of(weights: Packed) -> Any:
    """Of PyTorch's: BF16 as it is, and FP8 times its scales, in float32."""
    values = unpack(weights)
    return (
        values
        if weights.dtype != FP8
        else scaled(values, weights._distinct_scales(), weights._by_blocks)
    )


def workspace_bytes(x: Any, weights: Packed, bias: Any = None, *, dtype: Any = None) -> int:
    """What `linear` needs with these arguments: none up to 16 tokens."""
    home = _home_of(x, weights)
    y_type = output_type(x, home, dtype, None, bias)
    # With out=, x is not copied, and its stride may rule out a variant.
    strides = [weights.shape[1]]
    if any(stride % 8 for stride in home.strides(x)[:-1]):
        strides.append(weights.shape[1] + 1)
    with home.current():
        choices = [_choose(x, each, weights, bias, y_type, "auto") for each in strides]
    return max(each.workspace_bytes for each in choices)


def choose(
    x: Any, weights: Packed, bias: Any = None, *, dtype: Any = None, variant: str = "auto"
) -> Choice:
    """The variant that `linear` would run on a contiguous x, why, and its workspace."""
    home = _home_of(x, weights)
    y_type = output_type(x, home, dtype, None, bias)
    with home.current():
        return _choose(x, weights.shape[1], weights, bias, y_type, variant)


def linear(
    x: Any,
    weights: Packed,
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
        x: (..., K): bfloat16; or, with FP8 weights, float16.
        bias: (N,), of the output's type.
        dtype: bfloat16 or float16. By default that of `out` or `x`.
        out: (..., N), contiguous. Given one, `x` is never copied, so it must be aligned.
        workspace: uint8, of `workspace_bytes(...)` or more, for one stream at a time.
        variant: Forces "mma", "wgmma" or "expand", in place of the dispatcher's choice.
            `choose` gives the workspace that it needs.
        dependent_launch: Whether "wgmma" may start before the kernel ahead of it ends. By default
            it does in a graph, straight after another of these GEMMs.
    """
    check_dependent_launch(dependent_launch)
    home = _home_of(x, weights)
    if needs_gradient(x, bias, out):
        from perclock._layers.operators import with_gradient

        return with_gradient(
            x,
            bias,
            lambda: linear(
                x,
                weights,
                bias,
                dtype=dtype,
                workspace=workspace,
                variant=variant,
                dependent_launch=dependent_launch,
            ),
            lambda: values_of(Packed(home.take(weights._image), weights.shape)),
        )
    y_type = output_type(x, home, dtype, out, bias)
    shape = (*x.shape[:-1], weights.shape[0])
    with home.current():
        rows = rows_of(x, home, out is None)
        view = matrix_view(rows, home)
        choice = _choose(x, max(view[3], weights.shape[1]), weights, bias, y_type, variant)
        # wgmma can do without stream-K, and so without a workspace.
        is_optional = choice.variant == "wgmma" and (workspace is not None or out is not None)
        needed = 0 if is_optional else choice.workspace_bytes
        outputs = outputs_of(home, shape, y_type, out, bias, workspace, needed)
        stream = home.stream() or 0
        weights._weights.linear(view, *outputs.arguments, variant, dependent_launch, stream)
    return outputs.out


def _checked(weights: Packed) -> Packed:
    if not isinstance(weights, Packed):
        raise InputError(f"weights: expected what pack returns, not a {type(weights).__name__}")
    return weights


def _home_of(x: Any, weights: Packed) -> Home:
    if (gpu := _checked(weights).gpu) is None:
        raise InputError(
            "weights: they lie on the CPU; linear needs them packed from an array on a GPU, "
            'or from a PyTorch tensor with device="cuda"'
        )
    home = home_of(x, "x")
    check_x(x, home, weights.shape[1], gpu)
    require("x", x, home, *(TYPES if weights.dtype == FP8 else [weights.dtype]))
    return home


def _choose(x: Any, stride: int, weights: Packed, bias: Any, y_type: str, variant: str) -> Choice:
    check_variant(variant)
    tokens, types = math.prod(x.shape[:-1]), (TYPES[dtype_of(x)], TYPES[y_type])
    return Choice(*weights._weights.choose(tokens, stride, *types, bias is not None, variant))
