"""Arrays of PyTorch, NumPy and CuPy, in memory that the judge's processes share."""

import ctypes
import importlib
import mmap
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from perclock import _native
from perclock._bench.clones import home_of, is_array
from perclock._layers.arrays import Home, dtype_of

Copies = list[tuple[int, int, int]]  # to, from, and bytes

_ALIGNMENT = 512  # as PyTorch's allocator has it
_PAGE = 2 << 20  # smaller allocations on a GPU share one, and so would be opened together


class Rejected(Exception):
    """The verdict `invalid`."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code, self.reason = code, reason


class Place(NamedTuple):
    """Of an array in an arena. `size` is the bytes from its first element to past its last."""

    framework: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    size: int


def end_of(places: list[Place]) -> int:
    return max((each.offset + each.size for each in places), default=0)


def lay_out(arrays: list[Any]) -> tuple[list[Place], list[int]]:
    """Their places, one after another, and their present addresses."""
    places: list[Place] = []
    addresses, offset = [], 0
    for array in arrays:
        home, shape = Home(str(home_of(array)), None), tuple(array.shape)
        strides = tuple(map(int, home.strides(array)))
        last = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
        size = 0 if 0 in shape else (last + 1) * array.dtype.itemsize
        places.append(Place(home.framework, dtype_of(array), shape, strides, offset, size))
        addresses.append(home.address(array))
        offset += -(-size // _ALIGNMENT) * _ALIGNMENT
    return places, addresses


def copies_to(arena: "Arena", places: list[Place], addresses: list[int]) -> Copies:
    pairs = zip(places, addresses, strict=True)
    return [(arena.address + place.offset, address, place.size) for place, address in pairs]


def copied(array: Any) -> Any:
    return Home(str(home_of(array)), None).copy(array)


def contiguous(array: Any) -> Any:
    return Home(str(home_of(array)), None).contiguous(array)


def plain_array(name: str, array: Any, gpu: int | None) -> Any:
    """One whose memory holds its values. It is the array itself, unless that needs work."""
    framework = home_of(array)
    module = sys.modules.get(framework or "")
    is_torch = framework == "torch"
    kinds = (module.Tensor, module.nn.Parameter) if module and is_torch else ()
    if type(array) not in (*kinds, getattr(module, "ndarray", None)):
        raise Rejected("lazy", f"{name} is a {type(array).__name__}, which is no plain array")
    if is_torch:
        is_there = array.device.type == ("cpu" if gpu is None else "cuda")
    else:
        is_there = (framework == "numpy") == (gpu is None)
    if not is_there:
        where = array.device if is_torch else "the host" if framework == "numpy" else "a GPU"
        raise Rejected("form", f"{name} is on {where}, and not on the device that is judged")
    if is_torch:
        return array.to_dense().resolve_conj().resolve_neg()
    return array if all(x >= 0 and x % array.itemsize == 0 for x in array.strides) else array.copy()


def leaves_of(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The arrays and numbers of a result, each with the way to it."""
    if isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield from leaves_of(f"{name}[{key!r}]", value[key])
    elif isinstance(value, list | tuple):
        for index, part in enumerate(value):
            yield from leaves_of(f"{name}[{index}]", part)
    elif is_array(value) or is_number(value):
        yield name, value
    elif value is not None:
        raise Rejected("lazy", f"{name} is a {type(value).__name__}, which is no array or number")


def is_number(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    kinds = (numpy.floating, numpy.integer, numpy.bool_) if numpy else ()
    return type(value) in (bool, int, float) or isinstance(value, kinds)


class Arena:
    """Memory on the host or the current GPU. With its `key`, another process opens it."""

    def __init__(self, size: int, gpu: int | None, key: str | bytes | None = None) -> None:
        self.size, self._gpu = -(-max(size, 1) // _PAGE) * _PAGE, gpu
        self._storages: dict[tuple[int, int], Any] = {}
        if gpu is not None:
            self._memory = _native.SharedGpuMemory(key if isinstance(key, bytes) else self.size)
            self.key, self.address = key or self._memory.handle, self._memory.address
            return
        if key is None:
            descriptor = _native.memfd_create()
            os.ftruncate(descriptor, self.size)
            key = f"/proc/{os.getpid()}/fd/{descriptor}"
        with Path(str(key)).open("r+b") as file:
            self._map = mmap.mmap(file.fileno(), self.size)
        self.key, self.address = key, ctypes.addressof(ctypes.c_char.from_buffer(self._map))

    def view(self, place: Place) -> Any:
        """A new object each time, which shares nothing else with any other."""
        module = importlib.import_module(place.framework)
        if place.framework == "torch":
            dtype = getattr(module, place.dtype)
            device = "cpu" if self._gpu is None else f"cuda:{self._gpu}"
            if place.size == 0:
                return module.empty(place.shape, dtype=dtype, device=device)
            empty = module.empty(0, dtype=dtype, device=device)
            return empty.set_(self._storage(module, place), 0, place.shape, place.strides)
        strides = [each * module.dtype(place.dtype).itemsize for each in place.strides]
        if place.framework == "numpy":
            return module.ndarray(place.shape, place.dtype, self._map, place.offset, strides)
        memory = module.cuda.UnownedMemory(self.address + place.offset, place.size, self, self._gpu)
        return module.ndarray(
            place.shape, place.dtype, module.cuda.MemoryPointer(memory, 0), strides
        )

    def bits(self, place: Place, width: int | None = None) -> Any:
        """All the memory of an array, as integers of so many bytes, or the widest that fit."""
        width = width or next(each for each in (8, 4, 2, 1) if place.size % each == 0)
        shape = (place.size // width,)
        return self.view(place._replace(dtype=f"int{8 * width}", shape=shape, strides=(1,)))

    def _storage(self, torch: Any, place: Place) -> Any:
        if (found := self._storages.get(span := (place.offset, place.size))) is not None:
            return found
        if self._gpu is None:
            data = torch.frombuffer(self._map, dtype=torch.uint8, count=span[1], offset=span[0])
        else:
            address = self.address + place.offset
            about = {
                "shape": (place.size,),
                "typestr": "|u1",
                "data": (address, False),
                "version": 2,
            }
            source = SimpleNamespace(__cuda_array_interface__=about)
            data = torch.as_tensor(source, device=f"cuda:{self._gpu}")
        return self._storages.setdefault(span, data.untyped_storage())
