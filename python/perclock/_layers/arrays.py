"""Reads and makes the arrays of NumPy, PyTorch and CuPy, without copying or waiting."""

import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from perclock._errors import DeviceError, InputError


def dtype_of(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


@dataclass(frozen=True)
class Home:
    """Where an array lives: a framework and one of its devices."""

    framework: str
    gpu: int | None

    def __str__(self) -> str:
        return f"{self.framework} on {'the CPU' if self.gpu is None else f'cuda:{self.gpu}'}"

    @property
    def _module(self) -> Any:
        return sys.modules[self.framework]

    def current(self) -> AbstractContextManager[Any]:
        """Makes its GPU the current one. The other methods need that."""
        if self.gpu is None:
            return nullcontext()
        cuda = self._module.cuda
        chosen: AbstractContextManager[Any] = (
            cuda.device(self.gpu) if self.framework == "torch" else cuda.Device(self.gpu)
        )
        return chosen

    def stream(self) -> int | None:
        if self.gpu is None:
            return None
        cuda = self._module.cuda
        if self.framework == "torch":
            return int(cuda.current_stream().cuda_stream)
        return int(cuda.get_current_stream().ptr)

    def _options(self, dtype: str) -> dict[str, Any]:
        if self.framework != "torch":
            return {"dtype": dtype}
        device = "cpu" if self.gpu is None else f"cuda:{self.gpu}"
        return {"dtype": getattr(self._module, dtype), "device": device}

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        return self._module.empty(tuple(shape), **self._options(dtype))

    def zeros(self, shape: Sequence[int], dtype: str) -> Any:
        return self._module.zeros(tuple(shape), **self._options(dtype))

    def take(self, array: Any) -> Any:
        """The array itself if it lies here, and otherwise a copy."""
        if self.framework == "torch":
            return self._module.as_tensor(array, device=self._options("uint8")["device"])
        is_on_cpu = home_of(array, "array") == Home("torch", None)
        return self._module.asarray(array.numpy() if is_on_cpu else array)

    def view(self, array: Any, dtype: str) -> Any:
        return array.view(self._options(dtype)["dtype"])

    def scalar(self, value: float) -> Any:
        return self._module.full((), value, **self._options("float32"))

    def contiguous(self, array: Any) -> Any:
        if self.framework == "torch":
            return array.contiguous()
        return array if array.flags.c_contiguous else array.copy(order="C")

    def copy(self, array: Any) -> Any:
        return array.clone() if self.framework == "torch" else array.copy()

    def address(self, array: Any) -> int:
        if self.framework == "torch":
            return int(array.data_ptr())
        return int(array.data.ptr if self.framework == "cupy" else array.ctypes.data)

    def strides(self, array: Any) -> list[float]:
        """In elements. A field of a NumPy record can have a fraction of one."""
        if self.framework == "torch":
            return list(array.stride())
        return [stride / array.itemsize for stride in array.strides]


class Allocation:
    """Lets C++ allocate an array of bytes, once it knows the length."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self.array: Any = None

    def __call__(self, length: int) -> int:
        self.array = self._home.zeros((length,), "uint8")
        return self._home.address(self.array)


def home_of(array: object, what: str) -> Home:
    """Raises InputError for anything but a dense array on the CPU or an NVIDIA GPU."""
    torch, cupy, numpy = (sys.modules.get(name) for name in ("torch", "cupy", "numpy"))
    if numpy is not None and isinstance(array, numpy.ndarray | numpy.generic):
        return Home("numpy", None)
    if cupy is not None and isinstance(array, cupy.ndarray):
        return Home("cupy", array.device.id)
    if torch is not None and type(array) in (torch.Tensor, torch.nn.Parameter):
        tensor: Any = array
        if tensor.device.type in ("cpu", "cuda") and tensor.layout == torch.strided:
            return Home("torch", tensor.device.index if tensor.is_cuda else None)
    raise InputError(
        f"{what}: expected a dense array of NumPy, PyTorch or CuPy, on the CPU or an NVIDIA GPU, "
        f"and this {type(array).__name__} is none; from_dlpack converts another framework's"
    )


def require(what: str, array: Any, home: Home, *dtypes: str) -> None:
    if (found := home_of(array, what)) != home:
        raise InputError(f"{what}: it is in {found}, and the rest in {home}")
    if dtype_of(array) not in dtypes:
        raise InputError(f"{what}: expected {' or '.join(dtypes)}, and it is {dtype_of(array)}")


def target_of(device: Any, home: Home) -> Home:
    """Where a `device=` argument puts weights that are packed from arrays in `home`."""
    if device is None or (str(device), home.gpu) == ("cpu", None):
        return home
    match = re.fullmatch(
        r"cuda(?::(\d+))?", f"cuda:{device}" if type(device) is int else str(device)
    )
    if not match and str(device) != "cpu":
        raise InputError(f'device={device!r}: expected "cpu", "cuda" or "cuda:N"')
    if match and home.gpu is not None and match[1] in (None, str(home.gpu)):
        return home
    if not match or home != Home("torch", None):
        raise InputError(
            f"device={device!r}: the weights are in {home}, and only a PyTorch tensor on the CPU "
            "can be packed onto another device"
        )
    cuda = sys.modules["torch"].cuda
    count = cuda.device_count()
    if int(match[1] or 0) >= count:
        raise DeviceError(f"device={device!r}: PyTorch sees {count} GPUs")
    return Home("torch", int(match[1] or cuda.current_device()))
