"""A layer's experts as one array of bytes in the kernels' layout, the same on every device."""

import functools
import itertools
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from perclock import _native, mxfp4, nvfp4
from perclock._errors import InputError
from perclock._layers.arrays import Home, home_of
from perclock._layers.fp4 import aligned_dense
from perclock._layers.fp4_tensor import FP4_BLOCKS
from perclock._layers.fp8_scales import PANEL_ROWS, SCALE_BLOCK, grid_of
from perclock.moe._lossless import LOSSLESS_TYPES, LosslessMatrix

Projection = Literal["gate_up", "down"]
PROJECTIONS: tuple[Projection, Projection] = "gate_up", "down"
MatrixOf = Callable[[int, Projection], Any]
FORMATS: dict[str, Any] = {"nvfp4": nvfp4, "mxfp4": mxfp4}

# An exported program holds this. A new layout takes a new number, so that it refuses the old.
_LAYOUT = "experts/1"
_MOST_FLAGS = 3  # which the array's length holds, beyond its bytes


class Spec(NamedTuple):
    """All about a layer but its values."""

    format: str
    experts: int
    hidden: int
    intermediate: int
    activation: str = "silu"
    limit: float | None = None
    alpha: float | None = None
    has_biases: bool = False

    @property
    def is_gated(self) -> bool:
        return self.activation != "relu2"

    @property
    def is_lossless(self) -> bool:
        return self.format in LOSSLESS_TYPES

    @property
    def shape(self) -> tuple[str, int, int, int, bool, bool]:
        sizes = self.experts, self.hidden, self.intermediate
        return self.format, *sizes, self.is_gated, self.has_biases

    @property
    def nbytes(self) -> int:
        """Without lossless exceptions. Raises InputError for sizes that the kernels cannot take."""
        return _native.moe_bytes(self.shape)

    def matrix_shape(self, projection: Projection) -> tuple[int, int]:
        if projection == "down":
            return self.hidden, self.intermediate
        return (2 if self.is_gated else 1) * self.intermediate, self.hidden

    def scales_shape(self, shape: tuple[int, int]) -> tuple[int, int]:
        """Of FP8 weights of that shape."""
        return grid_of(shape) if self.format == "fp8_block" else (shape[0], 1)

    def text(self) -> str:
        return json.dumps([_LAYOUT, *self])


@functools.cache
def spec_of(text: str) -> Spec:
    layout, *fields = json.loads(text)
    if layout != _LAYOUT:
        raise InputError(
            f"the experts are in the layout {layout!r} of another release of perclock; "
            "export the model again"
        )
    return Spec(*fields)


class Image:
    """Reads and writes one expert's matrix at a time, in its array's own framework and device.

    `interleaved` tells how the rows of gate and up lie in what is given and returned.
    """

    def __init__(self, spec: Spec, array: Any, interleaved: bool = False) -> None:
        self.spec, self.array, self._interleaved = spec, array, interleaved
        self.home = home_of(array, "packed_weight")
        more = len(array) - spec.nbytes
        if more < 0 or (more > _MOST_FLAGS and not spec.is_lossless):
            raise InputError(f"packed_weight: its {len(array)} bytes are no experts of this shape")

    def _place(self, expert: int, projection: Projection) -> tuple[int, int, str, bool]:
        return self.home.address(self.array), expert, projection, self._interleaved

    def pack(self, expert: int, projection: Projection, matrix: Any) -> int:
        """Of FP4. Returns the flags that the array's length must have for these values."""
        with self.home.current():
            kept = aligned_dense(matrix, self.home)
            place, view = self._place(expert, projection), kept._view(self.home)
            return _native.moe_pack(self.spec.shape, place, view, self.home.stream())

    def matrix(self, expert: int, projection: Projection) -> Any:
        """In NVFP4, with a global scale for each row."""
        if self.spec.is_lossless:
            weights, scales = self._lossless(expert, projection)
            by_blocks = self.spec.format == "fp8_block"
            return LosslessMatrix(
                weights, scales[::SCALE_BLOCK] if by_blocks else scales, by_blocks
            )
        home, (rows, columns) = self.home, self.spec.matrix_shape(projection)
        with home.current():
            codes = home.empty((rows, columns // 2), "uint8")
            scales = home.empty((rows, columns // FP4_BLOCKS[self.spec.format]), "uint8")
            by_row = [home.empty((rows,), "float32")] if self.spec.format == "nvfp4" else []
            out = FORMATS[self.spec.format].Quantized(codes, scales, *by_row)
            place = self._place(expert, projection)
            _native.moe_unpack(self.spec.shape, place, out._view(home), home.stream())
        return out

    def values(self, expert: int, projection: Projection) -> Any:
        """In PyTorch, and in the narrowest type that holds them."""
        if not self.spec.is_lossless:
            return self.matrix(expert, projection)._values()
        weights, scales = self._lossless(expert, projection)
        if scales is None:
            return weights
        return (weights.float().view(*scales.shape, -1) * scales[..., None]).flatten(1)

    def _lossless(self, expert: int, projection: Projection) -> tuple[Any, Any]:
        """In PyTorch. FP8's scales are by row, since another order of rows breaks up its blocks."""
        home, spec, (rows, columns) = self.home, self.spec, self.spec.matrix_shape(projection)

        def in_order(array: Any) -> Any:
            halves = 2 if self._has_halves(projection) else 1
            return array.reshape(-1, halves, array.shape[1]).transpose(0, 1).flatten(0, 1)

        with home.current():
            out = home.empty((rows, columns), LOSSLESS_TYPES[spec.format])
            place = self._place(expert, projection)
            first = _native.moe_unpack_lossless(spec.shape, place, home.address(out), home.stream())
        weights = in_order(home.view(out, "uint8")).view(out.dtype)
        if spec.format == "lossless":
            return weights, None
        stored = home.view(self.array[first:], "float32")
        if spec.format == "fp8":
            return weights, in_order(stored[:rows, None].clone())
        # Each panel has them for its even and its odd rows.
        panels, blocks = rows // PANEL_ROWS, columns // SCALE_BLOCK
        pairs = stored[: 2 * panels * blocks].view(panels, 1, blocks, 2).mT
        return weights, in_order(pairs.expand(-1, PANEL_ROWS // 2, -1, -1).flatten(0, 2))

    def _has_halves(self, projection: Projection) -> bool:
        return projection == "gate_up" and self.spec.is_gated and not self._interleaved

    def _bias_views(self, projection: Projection) -> list[Any]:
        """Of all the experts' biases, as float32: the gate's and up's, or else one."""
        first, rows = (
            _native.moe_biases(self.spec.shape, projection),
            self.spec.matrix_shape(projection)[0],
        )
        by_expert = self.array[: self.spec.nbytes].reshape(self.spec.experts, -1)
        view = self.home.view(by_expert, "float32")[:, first // 4 : first // 4 + rows]
        return [view[:, ::2], view[:, 1::2]] if self._has_halves(projection) else [view]

    def pack_biases(self, projection: Projection, biases: Any) -> None:
        views = self._bias_views(projection)
        with self.home.current():
            for expert in range(self.spec.experts):
                for view, part in zip(
                    views, self.home.take(biases[expert]).reshape(len(views), -1), strict=True
                ):
                    view[expert] = part

    def biases(self, projection: Projection) -> Any:
        """A copy, for all the experts."""
        views, rows = self._bias_views(projection), self.spec.matrix_shape(projection)[0]
        with self.home.current():
            out = self.home.empty((self.spec.experts, len(views), rows // len(views)), "float32")
            for half, view in enumerate(views):
                out[:, half] = view
        return out.reshape(-1, rows)


def blank_image(spec: Spec, home: Home) -> Any:
    """Long enough for any flags."""
    return home.zeros((spec.nbytes + (0 if spec.is_lossless else _MOST_FLAGS),), "uint8")


def pack_image(
    spec: Spec,
    home: Home,
    matrix_of: MatrixOf,
    biases: dict[Projection, Any],
    interleaved: bool,
) -> Any:
    """It asks for one matrix at a time, which may lie on the host."""
    with home.current():
        image = Image(spec, blank_image(spec, home), interleaved)
        for projection, values in biases.items():
            image.pack_biases(projection, values)
        array = (_pack_lossless if spec.is_lossless else _pack_fp4)(image, matrix_of)
    ready(spec, home)
    return array


def _pack_fp4(image: Image, matrix_of: MatrixOf) -> Any:
    flags = 0
    for place in itertools.product(range(image.spec.experts), PROJECTIONS):  # each waits
        flags |= image.pack(*place, moved(matrix_of(*place), image.home))
    return image.array[: image.spec.nbytes + flags]


def _pack_lossless(image: Image, matrix_of: MatrixOf) -> Any:
    spec, home = image.spec, image.home
    packer = _native.MoeLosslessPacker(spec.shape)
    for place in itertools.product(range(spec.experts), PROJECTIONS):
        weights, scales, _ = matrix_of(*place).dense_in(home, spec.format == "fp8_block")
        address = None if scales is None else home.address(scales)
        packer.pack(image._place(*place), home.address(weights), address, home.stream())
    whole = home.empty((spec.nbytes + packer.side_bytes,), "uint8")
    packer.finish(home.address(image.array), home.address(whole), home.stream())
    return whole


def ready(spec: Spec, home: Home) -> None:
    """Does a first call's set-up now, since that call may come during graph capture."""
    if home.gpu is not None:
        with home.current():
            _native.moe_ready_gpu(home.gpu, spec.format)


def moved(matrix: Any, home: Home) -> Any:
    source = matrix._check()
    with source.current():
        matrix = matrix._dense(source)
    parts = {name: source.view(getattr(matrix, name), "uint8") for name in ("codes", "scales")}
    if isinstance(matrix, nvfp4.Quantized):
        parts["global_scale"] = matrix.global_scale
    return replace(matrix, **{name: home.take(each) for name, each in parts.items()})


def part_of(q: Any, index: int, count: int) -> Any:
    """One of `count` equal runs of the rows, as a matrix. Its scales must lie in rows."""

    def part(array: Any, columns: int) -> Any:
        return array.reshape(count, -1, columns)[index]

    parts = {name: part(x, x.shape[-1]) for name, x in (("codes", q.codes), ("scales", q.scales))}
    scale = getattr(q, "global_scale", None)
    if any(size > 1 for size in getattr(scale, "shape", ())):
        parts["global_scale"] = part(scale, 1)[:, 0]
    return replace(q, **parts)


def joined(gate: Any, up: Any) -> Any:
    """One matrix of both halves, each under its own scales."""
    if isinstance(gate, LosslessMatrix):
        return gate.above(up)
    home, rows = gate._check(), gate.shape[0]
    with home.current():
        parts = {
            name: home.empty((2 * rows, getattr(gate, name).shape[1]), "uint8")
            for name in ("codes", "scales")
        }
        if isinstance(gate, nvfp4.Quantized):
            parts["global_scale"] = home.empty((2 * rows,), "float32")
        for first, half in (0, moved(gate, home)), (rows, moved(up, home)):
            for name, whole in parts.items():
                part = getattr(half, name)
                whole[first : first + rows] = part.reshape(-1) if whole.ndim == 1 else part
    return replace(gate, **parts)
