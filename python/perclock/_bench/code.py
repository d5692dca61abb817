"""Names a callable, and tells when two differ only in the arrays that they use."""

import dis
import functools
import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any


def label(function: Callable[..., object]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def code_id(function: Callable[..., object]) -> str:
    """Equal, within a process, for the same code on arrays of equal shapes, strides and types."""
    return hashlib.sha256(repr(_outline(function)).encode()).hexdigest()[:16]


def _outline(function: Callable[..., object]) -> object:
    if isinstance(function, functools.partial):
        keywords = [(key, _value(value)) for key, value in function.keywords.items()]
        return _value(function.func), [_value(each) for each in function.args], keywords
    if isinstance(function, FunctionType):
        return list(_steps(function))
    return _value(function)


def _steps(function: FunctionType) -> Iterator[object]:
    """Its instructions, with each variable from outside replaced by its value."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    outside = {name: each.default for name, each in parameters.items()}
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            outside[name] = cell.cell_contents
        except ValueError:  # not yet assigned
            outside[name] = cell
    yield [_value(value) for value in outside.values()]  # inner functions may be their only users

    for step in dis.get_instructions(code):
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if step.opname == "LOAD_GLOBAL":
            yield _value(function.__globals__.get(step.argval, step.argval))
        elif step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            yield [_value(outside.get(name, name)) for name in names]
        else:
            yield step.opname, step.argrepr


def _value(value: Any) -> object:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, MethodType):
        return id(value.__func__), id(value.__self__)
    if hasattr(type(value), "__dlpack__"):
        with suppress(Exception):  # sparse and nested tensors refuse these
            strides = value.stride() if hasattr(value, "stride") else value.strides
            return type(value).__name__, tuple(value.shape), strides, str(value.dtype)
    return "object", id(value)
