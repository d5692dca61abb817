"""Copies of a user's arrays that a kernel cannot tell from the originals.

They keep shapes, strides and alignment, and arrays that share memory still share it.
"""

import copy
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

# No kernel needs more, and every allocator gives this much.
_ALIGNMENT = 256
_INTEGERS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


def home_of(array: object) -> str | None:
    """The framework, if it is one whose arrays perclock can write."""
    homes = {kind.__module__.partition(".")[0] for kind in type(array).__mro__}
    return next(iter(homes & {"numpy", "torch", "cupy"}), None)


def is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__")


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """Through tuples, lists, dicts and dataclasses. Anything else is passed on as it is."""
    if is_array(value):
        return function(value)
    if type(value) is dict:
        return {key: map_arrays(function, part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_arrays(function, part) for part in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map_arrays(function, part) for part in value)
    if is_dataclass(value) and not isinstance(value, type) and not callable(value):
        value = copy.copy(value)
        for name in (each.name for each in fields(value) if hasattr(value, each.name)):
            object.__setattr__(value, name, map_arrays(function, getattr(value, name)))
    return value


def has_strides(array: Any) -> bool:
    """Whether it is a plain view of memory, unlike a sparse tensor or one of a subclass."""
    home = home_of(array)
    if home == "torch":
        torch = sys.modules["torch"]
        return (
            type(array) in (torch.Tensor, torch.nn.Parameter)
            and array.layout == torch.strided
            and not (array.is_nested or array.is_quantized or array.is_meta)
            and not (array.is_conj() or array.is_neg())
        )
    return home is not None and type(array) is sys.modules[home].ndarray and array.dtype.kind != "O"


def _strides(array: Any) -> list[int]:
    """In bytes."""
    if home_of(array) == "torch":
        return [stride * array.itemsize for stride in array.stride()]
    return list(array.strides)


def _address(array: Any) -> int:
    home = home_of(array)
    if home == "torch":
        return int(array.data_ptr())
    return int(array.data.ptr if home == "cupy" else array.__array_interface__["data"][0])


def extent_of(array: Any) -> range:
    """The addresses from its first byte to its last. Empty if it has none that are known."""
    if not has_strides(array) or 0 in array.shape:
        return range(0)
    steps = [(size - 1) * stride for size, stride in zip(array.shape, _strides(array), strict=True)]
    start = _address(array)
    return range(
        start + sum(each for each in steps if each < 0),
        start + sum(each for each in steps if each > 0) + array.itemsize,
    )


def overlap(a: Any, b: Any) -> bool:
    ours, theirs = extent_of(a), extent_of(b)
    return max(ours.start, theirs.start) < min(ours.stop, theirs.stop)


def has_layout_of(array: Any, other: Any) -> bool:
    if not has_strides(array) or not has_strides(other) or 0 in other.shape:
        return getattr(array, "shape", None) == getattr(other, "shape", None)
    return bool(array.shape == other.shape and _strides(array) == _strides(other))


def is_same_view(a: Any, b: Any) -> bool:
    return overlap(a, b) and extent_of(a) == extent_of(b) and has_layout_of(a, b)


def gradient_of(array: Any) -> Any:
    return array.grad if home_of(array) == "torch" and array.is_leaf else None


def _bits(array: Any) -> Any:
    """Each distinct element once, as an integer where there is one of its size."""
    if not has_strides(array):
        return array
    home = home_of(array) or ""
    array = array.detach() if home == "torch" else array
    array = array[(*(slice(None if stride else 1) for stride in _strides(array)), ...)]
    integer = _INTEGERS.get(array.itemsize)
    return array.view(getattr(sys.modules[home], integer)) if integer else array


def bytes_of(array: Any) -> int:
    """A broadcast element counts once, and the gaps of a slice not at all."""
    return int(math.prod(_bits(array).shape) * array.dtype.itemsize)


def assign(target: Any, source: Any) -> None:
    """Between a clone and its original."""
    if has_strides(target):
        _bits(target)[...] = _bits(source)
    else:
        (target.detach() if home_of(target) == "torch" else target)[...] = source


def is_changed(clone: Any, original: Any) -> bool:
    """An array that is not a plain view of memory counts as constant."""
    return has_strides(clone) and bool((_bits(clone) != _bits(original)).any())


def snapshot(array: Any) -> Any:
    """Its values, in any layout."""
    if home_of(array) == "torch":
        return array.detach().clone()
    return array.copy() if hasattr(array, "copy") else array


def _blocks(arrays: list[Any]) -> Iterator[tuple[range, list[Any]]]:
    """The arrays that share memory, with the addresses that they reach together."""
    by_place = defaultdict(list)
    for array in arrays:
        if extent_of(array):
            by_place[home_of(array), str(getattr(array, "device", ""))].append(array)
    for some in by_place.values():
        blocks: list[tuple[range, list[Any]]] = []
        for array in sorted(some, key=lambda each: extent_of(each).start):
            own, members = extent_of(array), [array]
            if blocks and own.start < blocks[-1][0].stop:
                last, earlier = blocks.pop()
                own, members = range(last.start, max(last.stop, own.stop)), earlier + members
            blocks.append((own, members))
        yield from blocks


def _allocate_beside(array: Any, size: int) -> Any:
    home = home_of(array)
    if home == "torch":
        torch = sys.modules["torch"]
        pinned = array.is_cpu and torch.cuda.is_initialized() and array.is_pinned()
        return torch.zeros(size, dtype=torch.uint8, device=array.device, pin_memory=pinned)
    return sys.modules[home or ""].zeros(size, dtype="uint8")


def _view_like(array: Any, block: Any, offset: int) -> Any:
    home = home_of(array)
    if home == "torch":
        view = block.new_empty(0, dtype=array.dtype)
        view.set_(block.untyped_storage(), offset // array.itemsize, array.shape, array.stride())
        return view.requires_grad_(array.requires_grad)
    if home == "cupy":
        return type(array)(array.shape, array.dtype, block.data + offset, array.strides)
    return type(array)(array.shape, array.dtype, block, offset, array.strides)


class Cloner:
    """Clones one set of arguments, as often as it is asked to."""

    def __init__(self, arguments: Any) -> None:
        self._arguments = arguments
        found: dict[int, Any] = {}
        map_arrays(lambda array: found.setdefault(id(array), array), arguments)
        self.originals = list(found.values())
        self._blocks = list(_blocks(self.originals))

    def footprint(self) -> int:
        """The bytes that a clone takes, the gaps of its slices included."""
        others = (array for array in self.originals if not has_strides(array))
        return sum(len(extent) for extent, _ in self._blocks) + sum(map(bytes_of, others))

    def clone(self, values: Mapping[int, Any] | None = None) -> tuple[Any, list[Any]]:
        """The arguments, and their arrays in the order of `originals`.

        `values` holds other contents for some of those, by their index.
        """
        clones = {}
        for extent, members in self._blocks:
            block = _allocate_beside(members[0], len(extent) + _ALIGNMENT)
            start = (extent.start - _address(block)) % _ALIGNMENT
            for array in members:
                view = _view_like(array, block, start + _address(array) - extent.start)
                assign(view, array)
                clones[id(array)] = view
        for array in self.originals:
            if id(array) not in clones:
                clones[id(array)] = snapshot(array)
        for index, contents in (values or {}).items():
            key = id(self.originals[index])
            if has_strides(clones[key]):
                _overwrite(clones[key], contents)
            else:
                clones[key] = contents
        arguments = map_arrays(lambda array: clones[id(array)], self._arguments)
        return arguments, [clones[id(array)] for array in self.originals]


def _overwrite(target: Any, contents: Any) -> None:
    """`contents` has the target's shape and type, but no broadcast elements."""
    distinct = (*(slice(None if stride else 1) for stride in _strides(target)), ...)
    (target.detach() if home_of(target) == "torch" else target)[distinct] = contents[distinct]
