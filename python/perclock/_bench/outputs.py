"""Judges what a callable wrote, and finds the memory that a check looks at."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from perclock import _native
from perclock._bench.agreement import compare, default_tolerance, leaves_of
from perclock._bench.clones import home_of, is_array, snapshot
from perclock._bench.frameworks import Frameworks
from perclock._bench.options import text, wrong_type
from perclock._errors import InputError

Named: TypeAlias = list[tuple[str, _native.Tensor]]

# NumPy and malloc each keep up to seven freed blocks of any size below this, and reuse them as they
# are. malloc itself poisons the rest.
_SMALL_BYTES = 2048


def tensor_of(array: Any) -> _native.Tensor:
    return _native.Tensor(array.detach() if hasattr(array, "requires_grad") else array)


def can_be_read(array: Any, *, on_host: bool) -> bool:
    """A sparse array does not share its memory, for one."""
    with suppress(InputError):
        return 0 not in array.shape and (tensor_of(array).is_on_host or not on_host)
    return False


def answer_of(check: Callable[[], object]) -> str | None:
    """What a user's check finds wrong, if anything."""
    try:
        answer = check()
    except AssertionError as error:
        said = " ".join(str(error).split())[:300].rstrip(".")
        return text("check", said or "an assertion failed")
    if answer is None:
        return None
    # A number could be an error's size, and would pass exactly when it should not.
    if not isinstance(answer, bool) and "bool" not in str(getattr(answer, "dtype", "")):
        raise wrong_type("check", "it to return True, False or None", answer)
    passed = answer if isinstance(answer, bool) else answer.all()  # type: ignore[attr-defined]
    return None if passed else "the check returned False"


@dataclass(frozen=True)
class Remarks:
    """ResultRemarks of src/bench/workloads/user/callable_check.hpp."""

    own_stream: bool = False
    difference: str | None = None
    largest_error: float | None = None
    tolerance: float | None = None


class FirstResult:
    """Without `inputs`, cases may be meant to differ, so a difference is only remarked on."""

    def __init__(self) -> None:
        self._arrays: list[Any] | None = None

    def remark_on(self, result: object) -> Remarks:
        ours = list(_arrays_in("its result", result))
        # A remark is not worth a run: the memory may be full, or the type have no arithmetic.
        with suppress(Exception):
            if self._arrays is None:
                self._arrays = []
                self._arrays = [snapshot(array) for _, array in ours]
                return Remarks()
            for (name, array), first in zip(ours, self._arrays, strict=False):
                if array.shape != first.shape:
                    continue
                tolerance = max(default_tolerance(each, ()) for each in (array, first))
                if fault := compare(name, array, first, tolerance, strict=False).fault:
                    return Remarks(difference=text("check", fault))
        return Remarks()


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
        remark: Callable[[object], Remarks] | None,
    ) -> None:
        self._remark = remark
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
        arguments = [self._result] if self.check_takes_result else []
        return answer_of(functools.partial(self._check, *arguments))

    def remarks(self) -> Remarks:
        result, self._result = self._result, None
        remarks = self._remark(result) if self._remark else Remarks()
        return replace(remarks, own_stream=any(not home_of(x) for _, x in _arrays_in("", result)))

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
            home = home_of(array)
            if home is None:
                self._knows_allocators = False
            elif _is_small_on_host(array, home):
                self._small.append((sys.modules[home], array.nbytes))

    def _tensors(self, arrays: Iterator[tuple[str, Any]]) -> Named:
        return [
            (text("check", name) or "", tensor_of(array))
            for name, array in arrays
            if can_be_read(array, on_host=self._on_host)
        ]


def _is_small_on_host(array: Any, home: str) -> bool:
    if home == "cupy" or (
        home == "torch" and (not array.is_cpu or "strided" not in str(array.layout))
    ):
        return False
    return bool(array.nbytes < _SMALL_BYTES)


def _arrays_in(name: str, value: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    return ((way, leaf) for way, leaf in leaves_of(name, value, depth) if is_array(leaf))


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
