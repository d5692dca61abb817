"""The engine. python/src implements it."""

import os
from collections.abc import Callable, Sequence
from typing import overload

from perclock._bench.case import Prepared

# (file, function, arguments, on the host) to a case, or to the reason why there is none.
_ScriptLoader = Callable[[str, str, dict[str, str], bool], Prepared | str | BaseException]

class InputError(ValueError): ...
class DeviceError(RuntimeError): ...

class Tensor:
    def __init__(self, array: object, /) -> None: ...
    @property
    def is_writable(self) -> bool: ...
    @property
    def is_on_host(self) -> bool: ...

class Outcome:
    @staticmethod
    def from_json(text: str, /) -> Outcome: ...
    @staticmethod
    def gathering(name: str, /) -> Outcome: ...
    def gather(self, name: str, run: Outcome, /) -> None: ...
    def mark_stopped(self, why: str, /) -> None: ...
    def raise_failure(self) -> None: ...
    def json(self) -> str: ...
    def html(self) -> str: ...
    def estimates_json(self) -> str: ...
    def text(self, width: int | None, /) -> str: ...
    def save(self, path: str | os.PathLike[str], /) -> None: ...
    def measurement_index(self, name: str, regime: str | None, /) -> int: ...
    def comparison_index(self, candidate: str, regime: str | None, /) -> int: ...
    def call_times_s(self) -> list[float]: ...

class RegressionCheck:
    def __init__(
        self, old: str | os.PathLike[str], margin: str, spread: str | None, allowed: str | None, /
    ) -> None: ...
    def judge(self, new: Outcome, width: int, /) -> tuple[bool, str]: ...

def check_defaults(device: str | None, regime: str | None, budget: str | None, /) -> None: ...
def check_writable(path: str | os.PathLike[str], /) -> None: ...
def run(
    job: str,
    cases: Sequence[tuple[str | None, Prepared | str]],
    options: dict[str, object],
    device: str,
    stream: int | None,
    load_script: _ScriptLoader,
    /,
) -> Outcome: ...
def study(
    job: str,
    workload: str | None,
    over: Sequence[tuple[str, Sequence[str]]],
    make: Callable[[dict[str, str]], Prepared | str],
    objective: str | None,
    options: dict[str, object],
    device: str,
    stream: int | None,
    load_script: _ScriptLoader,
    /,
) -> Outcome: ...
def command_line(words: Sequence[bytes], load_script: _ScriptLoader, /) -> int: ...
def gpu_index(device: str, /) -> int | None: ...
def parse_seconds(text: str, /) -> float: ...
def parse_percent(text: str, /) -> float: ...
def version() -> str: ...

# Rows, columns, the layout, three addresses, and whether each row has a global scale.
_Nvfp4View = tuple[int, int, str, int, int, int, bool]
_ImageShape = tuple[int, int, int]

def nvfp4_scale_bytes(rows: int, columns: int, layout: str, /) -> int: ...
def nvfp4_quantize(
    data: int,
    dtype: str,
    row_stride: int,
    out: _Nvfp4View,
    scale: float | None,
    scale_address: int | None,
    stream: int | None,
    /,
) -> None: ...
def nvfp4_dequantize(quantized: _Nvfp4View, values: int, stream: int | None, /) -> None: ...
def nvfp4_load(
    path: str | os.PathLike[str],
    name: str,
    quantize: bool | None,
    scale_layout: str | None,
    nibble_order: str | None,
    /,
) -> tuple[list[int], bytearray, bytearray, bytearray, bytearray]: ...
def nvfp4_pack(
    weights: _Nvfp4View, stream: int | None, native: bool, allocate: Callable[[int], int], /
) -> None: ...
def nvfp4_unpack(
    shape: _ImageShape, image: int, out: _Nvfp4View, stream: int | None, /
) -> None: ...
def nvfp4_length(rows: int, columns: int, /) -> int: ...
def nvfp4_has_row_scales(shape: _ImageShape, /) -> bool: ...
def lossless_pack(
    weights: tuple[int, str, int, int, int],
    columns: int,
    scales: int | None,
    compress: bool,
    stream: int | None,
    target_stream: int | None,
    allocate: Callable[[int], int],
    /,
) -> int: ...
def lossless_length(rows: int, columns: int, is_fp8: bool, /) -> int: ...

class Plan:
    workspace_bytes: int
    def launch(
        self, x: int, weights: int, bias: int, y: int, workspace: int, stream: int, /
    ) -> None: ...

def nvfp4_plan(
    gpu: int, weights: _ImageShape, call: tuple[int, str, bool], quantizes_x: bool, /
) -> Plan: ...
def lossless_plan(gpu: int, weights: _ImageShape, call: tuple[int, str, bool], /) -> Plan: ...
def ready_gpu(gpu: int, for_nvfp4: bool, quantizes_x: bool, /) -> None: ...

class Nvfp4Weights:
    rows: int
    columns: int
    bytes: int
    gpu: int
    image: tuple[int, int]
    @overload
    def __init__(self, weights: _Nvfp4View, stream: int | None, native: bool, /) -> None: ...
    @overload
    def __init__(self, shape: _ImageShape, image: int, /) -> None: ...
    def choose(
        self, tokens: int, x_type: str, y_type: str, has_bias: bool, variant: str, /
    ) -> tuple[str, str, str, int]: ...
    def linear(
        self,
        x: _Nvfp4View | tuple[int, str, int, int, int],
        out: int,
        y_type: str,
        bias: int | None,
        workspace: tuple[int, int],
        variant: str,
        stream: int,
        /,
    ) -> None: ...

class LosslessWeights:
    is_fp8: bool
    is_compressed: bool
    scale_bytes: tuple[int, int]
    def __init__(self, shape: _ImageShape, image: int, gpu: int | None, /) -> None: ...
    def unpack(self, out: int, stream: int | None, /) -> None: ...
    def workspace_bytes(self, tokens: int, x_type: str, y_type: str, has_bias: bool, /) -> int: ...
    def linear(
        self,
        x: tuple[int, str, int, int, int],
        out: int,
        y_type: str,
        bias: int | None,
        workspace: tuple[int, int],
        stream: int,
        /,
    ) -> None: ...
