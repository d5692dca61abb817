"""Packs all the matrices of a model. `perclock.lossless` is its public home."""

import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from perclock._arrays import dtype_of
from perclock._errors import InputError
from perclock._lossless import FP8, WEIGHT_TYPES, Packed, pack

_SCALE_SUFFIXES = ("_scale", "_scale_inv")  # both multiply


def pack_model(
    model: Any, *, device: Any = None, progress: bool | Callable[[int, int], object] = True
) -> dict[str, Packed]:
    """Packs each BF16 and FP8 matrix, and leaves the other tensors out. Tied ones are packed once.

    Args:
        model: A `torch.nn.Module`, or a mapping of names to arrays, as a safetensors file gives.
            The scales of an FP8 matrix NAME are NAME_scale or NAME_scale_inv.
        device: As for `pack`.
        progress: Whether to follow it on standard error; or a function, which is given the bytes
            that are done and the bytes in all.
    """
    tensors = model.state_dict() if hasattr(model, "state_dict") else model
    if not isinstance(tensors, Mapping):
        raise InputError(
            "model: expected a torch.nn.Module, or a mapping of names to arrays, "
            f"and this is a {type(model).__name__}"
        )
    jobs = {name: _scales_of(name, tensors) for name in tensors if _is_weight(name, tensors[name])}
    if not jobs:
        raise InputError("model: it has no matrix of bfloat16 or float8_e4m3fn")
    report = progress if callable(progress) else _Meter() if progress else lambda *_: None
    total = sum(tensors[name].nbytes for name in jobs)

    packed: dict[str, Packed] = {}
    tied: dict[object, tuple[Packed, Any]] = {}  # the array is kept, so that its address is too
    done = 0
    report(done, total)
    for name, scales in jobs.items():
        weights = tensors[name]
        key = _identity(weights), None if scales is None else _identity(scales)
        if key not in tied:
            try:
                tied[key] = pack(weights, scales, device=device), weights
            except InputError as error:
                raise InputError(f"{name!r}: {error}") from None
        packed[name] = tied[key][0]
        done += weights.nbytes
        report(done, total)
    return packed


def _is_weight(name: object, array: Any) -> bool:
    shape = getattr(array, "shape", ())
    is_matrix = len(shape) == 2 and 0 not in shape and dtype_of(array) in WEIGHT_TYPES
    return is_matrix and not str(name).endswith(_SCALE_SUFFIXES)


def _scales_of(name: str, tensors: Mapping[str, Any]) -> Any:
    if dtype_of(tensors[name]) != FP8:
        return None
    for suffix in _SCALE_SUFFIXES:
        if f"{name}{suffix}" in tensors:
            return tensors[f"{name}{suffix}"]
    raise InputError(f"{name!r}: it is FP8, and the model has no {f'{name}_scale'!r}")


def _identity(array: Any) -> object:
    """A state_dict has a tensor of its own for each name, even where they share their memory."""
    if not hasattr(array, "data_ptr"):
        return id(array)
    return array.device, array.data_ptr(), array.dtype, array.shape, array.stride()


class _Meter:
    """Redraws one line on a terminal. Elsewhere it writes one every few seconds, and the last."""

    def __init__(self) -> None:
        self._start_s = self._drawn_s = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        if sys.stderr is None:
            return
        now_s = time.monotonic()
        is_terminal = sys.stderr.isatty()
        if done < total and now_s - self._drawn_s < (0.1 if is_terminal else 5):
            return
        self._drawn_s = now_s
        line = (
            f"packed {done / 1e6:,.0f} of {total / 1e6:,.0f} MB ({done / total:.0%}) "
            f"in {now_s - self._start_s:.1f} s"
        )
        end = "\r" if is_terminal and done < total else "\n"
        print(line, end=end, file=sys.stderr, flush=True)
