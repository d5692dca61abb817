"""`perclock.moe.prepare`."""

import functools
import importlib
import importlib.util
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

from perclock import _native
from perclock._errors import InputError
from perclock._layers.arrays import Home, dtype_of, home_of, target_of
from perclock._layers.fp4_tensor import Fp4Tensor
from perclock.lossless._packed import Packed, unpack
from perclock.moe._image import PROJECTIONS, Projection, Spec, joined, pack_image, part_of
from perclock.moe._lossless import LosslessMatrix

Activation = Literal["silu", "gelu", "gelu_tanh", "clamped_swiglu", "relu2"]


class Prepared:
    """A layer's experts, which `prepare` has repacked into one array of their framework.

    Any stream or thread may use them. They must outlive a graph that has captured their use.

    Attributes:
        shape: The experts, the hidden size and the intermediate size.
        gpu: Where they lie; None for the CPU.
    """

    __module__ = "perclock.moe"

    def __init__(self, spec: Spec, image: Any) -> None:
        if not isinstance(spec, Spec):
            raise InputError("a Prepared comes from moe.prepare")
        self._spec, self._text, self._image = spec, spec.text(), image
        self._home = home_of(image, "experts")
        self.shape = spec.experts, spec.hidden, spec.intermediate
        self.nbytes = len(image) if spec.is_lossless else spec.nbytes
        self.gpu = self._home.gpu

    def __repr__(self) -> str:
        spec = self._spec
        kind = spec.format if spec.is_lossless else spec.format.upper()
        return (
            f"<{spec.experts} prepared {kind} experts, hidden {spec.hidden}, "
            f"intermediate {spec.intermediate}, {spec.activation}, in {self._home}>"
        )

    def __deepcopy__(self, memo: object) -> "Prepared":
        return self  # nothing changes it

    def __reduce__(self) -> str:
        raise InputError("prepared experts live in memory only; store the matrices they came from")


def prepare(
    gate_up: Any,
    down: Any,
    activation: Activation = "silu",
    *,
    gate_up_bias: Any = None,
    down_bias: Any = None,
    limit: float | None = None,
    alpha: float | None = None,
    interleaved: bool = False,
    device: Any = None,
) -> Prepared:
    """Repacks a layer's experts for `forward`, and waits for that.

    A matrix is a Quantized; or, to be kept without loss, a BF16 array or a `lossless.Packed`. All
    have one format.

    Args:
        gate_up: For each expert, a matrix (2I, H) with the gate's rows first, or a pair
            (gate, up) of (I, H) each. Or one stack (E, 2I, H). "relu2" has only the I of up.
        down: For each expert a matrix (H, I); or one stack (E, H, I).
        activation: "silu", "gelu" or "gelu_tanh" of the gate, times up; gpt-oss's
            "clamped_swiglu"; or "relu2".
        gate_up_bias: (E, 2I), in the order of the rows.
        down_bias: (E, H).
        limit: Clamps the gate to at most this, and up to ± this. It is 7 for "clamped_swiglu".
        alpha: Only for "clamped_swiglu", where it is 1.702.
        interleaved: The rows are gate, up, gate, up and so on, as in gpt-oss.
        device: By default that of the weights. NumPy's go to PyTorch's current GPU, if it has one.
    """
    name = checked_activation(activation, limit, alpha)
    lists = {"gate_up": _matrices("gate_up", gate_up), "down": _matrices("down", down)}
    if len(lists["gate_up"]) != len(lists["down"]):
        raise InputError(
            f"gate_up and down have {len(lists['gate_up'])} and {len(lists['down'])} matrices, "
            "and need one for each expert"
        )
    first = _checked("down[0]", lists["down"][0])
    given = dict(zip(PROJECTIONS, (gate_up_bias, down_bias), strict=True))
    spec = Spec(
        _layer_format(first, lists["gate_up"][0]),
        len(lists["down"]),
        first.shape[0],
        first.shape[1],
        name,
        None if limit is None else float(limit),
        None if alpha is None else float(alpha),
        any(each is not None for each in given.values()),
    )
    if interleaved and not spec.is_gated:
        raise InputError("interleaved: relu2 has no gate")
    biases = {x: _biases(spec, x, each) for x, each in given.items() if each is not None}

    def matrix_of(expert: int, projection: Projection) -> Any:
        what, matrix = f"{projection}[{expert}]", lists[projection][expert]
        if projection == "gate_up" and isinstance(matrix, tuple | list):
            return _pair(what, matrix, spec, bool(interleaved))
        return _taken(what, matrix, spec, spec.matrix_shape(projection))

    home = _target(device, _home_of(first))
    return Prepared(spec, pack_image(spec, home, matrix_of, biases, bool(interleaved)))


def checked_activation(name: object, limit: object, alpha: object) -> str:
    if not isinstance(name, str):
        raise InputError(f'activation={name!r}: expected a name, such as "silu"')
    for what, value in ("limit", limit), ("alpha", alpha):
        if not isinstance(value, Real | None):
            raise InputError(f"{what}={value!r}: expected a number")
    numbers = (float(x) if isinstance(x, Real) else None for x in (limit, alpha))
    return _native.moe_activation(name, *numbers)[0]


def _matrices(what: str, given: Any) -> Sequence[Any]:
    if isinstance(given, Fp4Tensor) and len(given.shape) == 3:
        _require_rows(what, given)
        given = [part_of(given, i, given.shape[0]) for i in range(given.shape[0])]
    elif getattr(given, "ndim", 0) == 3:
        given = list(given)
    if not isinstance(given, Sequence) or not given:
        raise InputError(
            f"{what}: expected a Quantized or BF16 matrix for each expert, or one of three axes"
        )
    return given


def _checked(what: str, matrix: Any) -> Any:
    dtype = dtype_of(matrix) if hasattr(matrix, "dtype") else None
    if not isinstance(matrix, Fp4Tensor | Packed) and dtype != "bfloat16":
        found = f"a {type(matrix).__name__}{f' of {dtype}' if dtype else ''}"
        raise InputError(
            f"{what}: expected a Quantized, a bfloat16 array or a Packed, and this is {found}; "
            "nvfp4.quantize makes one of FP4, and lossless.pack(codes, scales) one of FP8"
        )
    if len(matrix.shape) != 2:
        raise InputError(f"{what}: expected a matrix, and its shape is {matrix.shape}")
    if getattr(matrix, "pre_quant_scale", None) is not None:
        raise InputError(f"{what}: it has a pre_quant_scale, which experts cannot have")
    return matrix


def _format_of(matrix: Any) -> str:
    if isinstance(matrix, Fp4Tensor):
        return matrix._FORMAT
    if dtype_of(matrix) == "bfloat16":
        return "lossless"
    return "fp8_block" if matrix._by_blocks else "fp8"


def _layer_format(down: Any, gate_up: Any) -> str:
    """A matrix of one block has a single scale, and so does not tell."""
    has_blocks = getattr(gate_up, "_by_blocks", False) and _format_of(down) == "fp8"
    return "fp8_block" if has_blocks else _format_of(down)


def _home_of(matrix: Any) -> Home:
    if isinstance(matrix, Fp4Tensor):
        return matrix._check()
    return matrix._home if isinstance(matrix, Packed) else home_of(matrix, "down[0]")


def _taken(what: str, matrix: Any, spec: Spec, shape: tuple[int, int]) -> Any:
    """As an image packs it."""
    found = _format_of(_checked(what, matrix))
    if (found, spec.format) == ("fp8", "fp8_block") and len(matrix._distinct_scales()) == 1:
        found = spec.format
    if (found, tuple(matrix.shape)) != (spec.format, shape):
        raise InputError(
            f"{what}: expected {spec.format} of the shape {shape}, "
            f"and it is {found} of {tuple(matrix.shape)}; down[0] sets the format and the sizes"
        )
    if not isinstance(matrix, Packed):
        return LosslessMatrix(matrix) if spec.is_lossless else matrix
    scales = None if found == "lossless" else matrix._distinct_scales()
    return LosslessMatrix(unpack(matrix), scales, found == "fp8_block")


def _require_rows(what: str, q: Any) -> None:
    if getattr(q, "scale_layout", "rows") != "rows":
        raise InputError(f'{what}: a stack or a pair needs scale_layout="rows"')


def _pair(what: str, pair: Sequence[Any], spec: Spec, interleaved: bool) -> Any:
    if interleaved or not spec.is_gated or len(pair) != 2:
        raise InputError(f"{what}: a pair is (gate, up), and excludes interleaved and relu2")
    for half in pair:
        _require_rows(what, half)
    shape = spec.intermediate, spec.hidden
    return joined(*(_taken(f"a half of {what}", half, spec, shape) for half in pair))


def _biases(spec: Spec, projection: Projection, given: Any) -> Sequence[Any]:
    what, shape = f"{projection}_bias", (spec.experts, spec.matrix_shape(projection)[0])
    if not isinstance(given, Sequence):
        home_of(given, what)
    rows = list(given) if getattr(given, "ndim", 1) > 0 else []
    for row in rows:
        home_of(row, what)
        if "float" not in dtype_of(row):
            raise InputError(f"{what}: expected floats, and it is {dtype_of(row)}")
    if len(rows) != shape[0] or any(tuple(row.shape) != shape[1:] for row in rows):
        raise InputError(f"{what}: expected the shape {shape}")
    return [
        row.astype("float32") if hasattr(row, "astype") else row.detach().float() for row in rows
    ]


@functools.cache
def _has_pytorch() -> bool:
    return importlib.util.find_spec("torch") is not None


def _target(device: Any, home: Home) -> Home:
    if home.framework != "numpy":
        return target_of(device, home)
    if not _has_pytorch():
        raise InputError("experts of NumPy need PyTorch to run; or pass arrays of CuPy")
    has_gpu = importlib.import_module("torch").cuda.is_available()
    return target_of("cuda" if device is None and has_gpu else device, Home("torch", None))
