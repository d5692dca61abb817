"""Packs all the matrices of a model."""

import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any, TextIO

from perclock._errors import InputError
from perclock._layers.arrays import dtype_of, home_of
from perclock._layers.fp8_scales import check_scales
from perclock.lossless._packed import FP8, WEIGHT_TYPES, Packed, packing_of

_SCALE_SUFFIXES = ("_scale", "_scale_inv")  # both multiply
_MOST_AT_ONCE = 8
_BYTES_AT_ONCE = 128 << 20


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
    jobs = _jobs_of(tensors)
    total = sum(tensors[name].nbytes for name in jobs)
    packed: dict[str, Packed] = {}
    with closing(_Meter(sys.stderr if progress else None)) as meter, ThreadPoolExecutor() as pool:
        report = progress if callable(progress) else meter
        report(done := 0, total)
        for name, future in _started(tensors, jobs, device, pool):
            with _naming(name):
                packed[name] = future.result()
            report(done := done + tensors[name].nbytes, total)
    return packed


def _started(
    tensors: Mapping[str, Any], jobs: dict[str, Any], device: Any, pool: ThreadPoolExecutor
) -> Iterator[tuple[str, "Future[Packed]"]]:
    """In order. One small matrix cannot fill the cores, so up to 128 MiB are packed at once."""
    known: dict[object, tuple[Future[Packed], Any]] = {}  # a kept array keeps its address
    ahead: deque[tuple[str, Future[Packed], int]] = deque()
    for name, scales in jobs.items():
        weights = tensors[name]
        while ahead and (
            len(ahead) == _MOST_AT_ONCE
            or weights.nbytes + sum(each[2] for each in ahead) > _BYTES_AT_ONCE
        ):
            yield ahead.popleft()[:2]
        key = _identity(weights), None if scales is None else _identity(scales)
        if key not in known:
            known[key] = pool.submit(packing_of(weights, scales, device, True)), weights
        ahead.append((name, known[key][0], weights.nbytes))
    yield from (each[:2] for each in ahead)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name!r}: {error}") from None


def _jobs_of(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """The scales of each matrix. They are checked now, so that no packing is done in vain."""
    arrays = {name: each for name, each in tensors.items() if hasattr(each, "dtype")}
    jobs, stacks = {}, []
    for name, array in arrays.items():
        if dtype_of(array) not in WEIGHT_TYPES or str(name).endswith(_SCALE_SUFFIXES):
            continue
        if len(array.shape) > 2:
            stacks.append(name)
        elif len(array.shape) == 2 and 0 not in array.shape:
            with _naming(name):
                jobs[name] = _scales_of(name, tensors)
    if not jobs:
        types = ", ".join(sorted({dtype_of(each) for each in arrays.values()}))
        found = f"its arrays are of {types}" if types else "its values are no arrays"
        raise InputError(f"model: it has no matrix of bfloat16 or float8_e4m3fn; {found}")
    if stacks:
        warnings.warn(
            f"pack_model leaves out tensors of over two axes, such as {stacks[0]!r} "
            f"({len(stacks)} in all); give each matrix of a stack a name of its own",
            stacklevel=3,
        )
    return jobs


def _scales_of(name: str, tensors: Mapping[str, Any]) -> Any:
    weights = tensors[name]
    home = home_of(weights, "weights")
    if dtype_of(weights) != FP8:
        return None
    for suffix in _SCALE_SUFFIXES:
        if (scales := tensors.get(f"{name}{suffix}")) is not None:
            check_scales(scales, home, weights.shape)
            return scales
    raise InputError(f"it is FP8, and the model has no {f'{name}_scale'!r}")


def _identity(array: Any) -> object:
    """A state_dict has a tensor of its own for each name, even where they share their memory."""
    if not hasattr(array, "data_ptr"):
        return id(array)
    return array.device, array.data_ptr(), array.dtype, array.shape, array.stride()


class _Meter:
    """Redraws one line on a terminal. Elsewhere it writes one every few seconds, and the last."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._start_s = self._drawn_s = time.monotonic()
        self._is_open = False

    def __call__(self, done: int, total: int) -> None:
        if self._stream is None:
            return
        now_s = time.monotonic()
        is_terminal = self._stream.isatty()
        is_due = now_s - self._drawn_s >= (0.1 if is_terminal else 5)
        if not (is_due or done == total or (is_terminal and done == 0)):
            return
        self._drawn_s, self._is_open = now_s, is_terminal
        line = (
            f"packed {done / 1e6:,.0f} of {total / 1e6:,.0f} MB ({done / total:.0%}) "
            f"in {now_s - self._start_s:.1f} s"
        )
        self._stream.write(f"\r{line}" if is_terminal else f"{line}\n")
        self._stream.flush()

    def close(self) -> None:
        if self._is_open:
            print(file=self._stream)
