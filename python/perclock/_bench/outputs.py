"""Judges what a callable wrote, and finds the memory that a check looks at."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any, TypeAlias

from perclock import _native
from perclock._bench.frameworks import Frameworks
from perclock._bench.options import text, wrong_type
from perclock._errors import InputError

Named: TypeAlias = list[tuple[str, _native.Tensor]]

# NumPy and malloc each keep up to seven freed blocks of any size below this, and reuse them as they
# are. malloc itself poisons the rest.
_SMALL_BYTES = 2048


def tensor_of(array: Any) -> _native.Tensor:
    return _native.Tensor(array.detach() if hasattr(array, "requires_grad") else array)


class Outputs:
    """The Python side of src/bench/workloads/user/callable_check.hpp."""

    def __init__(
        self,
        call: Callable[[], object],
        check: Callable[..., object] | None,
        *,
        check_takes_result: bool,
        on_host: bool,
        frameworks: Frameworks,
    ) -> None:
        self.check_takes_result = check_takes_result
        self._call = call
        self._check = check
        self._on_host = on_host
        self._frameworks = frameworks
        self._result: object = None
        self._poison = 0
        self._small: list[tuple[Any, int]] = []
        self._knows_allocators = True

    def call_and_keep(self) -> None:
        with self._frameworks.poisoning_allocations(self._poison):
            self._result = self._call()

    def judge(self) -> str | None:
        """What is wrong, if anything is."""
        assert self._check is not None
        try:
            answer = self._check(self._result) if self.check_takes_result else self._check()
        except AssertionError as error:
            said = " ".join(str(error).split())[:300].rstrip(".")
            return text("check", said or "an assertion failed")
        if answer is None:
            return None
        # A number could be an error's size, and would pass exactly when it should not.
        if not isinstance(answer, bool) and "bool" not in str(getattr(answer, "dtype", "")):
            raise wrong_type("check", "it to return True, False or None", answer)
        return None if answer else "the check returned False"

    def returned(self) -> Named:
        return self._tensors(_arrays_in("the result", self._result))

    def known_to_check(self) -> Named:
        return self._tensors(_arrays_known_to(self._check))

    def poison_free_memory(self, poison: int) -> bool:
        self._poison = poison
        self._note_allocators()
        self._result = None
        for module, size in self._small:
            blocks = [module.full((size,), poison, dtype=module.uint8) for _ in range(16)]
            del blocks
        self._frameworks.poison_free_memory(poison)
        return self._knows_allocators

    def _note_allocators(self) -> None:
        self._small = []
        for _, array in _arrays_in("", self._result):
            homes = {kind.__module__.partition(".")[0] for kind in type(array).__mro__}
            home = next(iter(homes & {"numpy", "torch", "cupy"}), None)
            if home is None:
                self._knows_allocators = False
            elif _is_small_on_host(array, home):
                self._small.append((sys.modules[home], array.nbytes))

    def _tensors(self, arrays: Iterator[tuple[str, Any]]) -> Named:
        tensors = []
        for name, array in arrays:
            with suppress(InputError):  # it does not share its memory, as a sparse one
                tensor = tensor_of(array)
                if 0 not in array.shape and (tensor.is_on_host or not self._on_host):
                    tensors.append((text("check", name) or "", tensor))
        return tensors


def _is_small_on_host(array: Any, home: str) -> bool:
    if home == "cupy" or (
        home == "torch" and (not array.is_cpu or "strided" not in str(array.layout))
    ):
        return False
    return bool(array.nbytes < _SMALL_BYTES)


def _arrays_in(name: str, value: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    if hasattr(type(value), "__dlpack__"):
        yield name, value
        return
    parts: Any = ()
    if isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, list | tuple):
        parts = enumerate(value)
    elif is_dataclass(value) and not isinstance(value, type):
        parts = ((field.name, getattr(value, field.name, None)) for field in fields(value))
    for key, part in parts if depth > 0 else ():
        if not isinstance(part, int | float | str):
            yield from _arrays_in(f"{name}[{key!r}]", part, depth - 1)


def _arrays_known_to(function: Any, depth: int = 2) -> Iterator[tuple[str, Any]]:
    """Those in its variables, in the attributes of them that its code names, and in its helpers."""
    variables: dict[str, Any] = {}
    while isinstance(function, functools.partial):
        variables |= {f"argument {i + 1}": each for i, each in enumerate(function.args)}
        variables |= function.keywords
        function = function.func
    if inspect.ismethod(function):
        variables["self"], function = function.__self__, function.__func__
    attributes: tuple[str, ...] = ()
    home = getattr(function, "__module__", None)
    if inspect.isfunction(function):
        attributes = function.__code__.co_names
        with suppress(ValueError):  # a variable of its closure is not yet assigned
            outside = inspect.getclosurevars(function)
            variables |= {**outside.globals, **outside.nonlocals}
        parameters = inspect.signature(function, follow_wrapped=False).parameters
        variables = {name: each.default for name, each in parameters.items()} | variables
    for name, value in variables.items():
        yield from _arrays_in(name, value, depth=1)
        if depth > 0 and inspect.isfunction(value) and value.__module__ == home:
            yield from _arrays_known_to(value, depth - 1)
        for attribute in attributes:
            held = inspect.getattr_static(value, attribute, None)
            yield from _arrays_in(f"{name}.{attribute}", held, depth=1)
