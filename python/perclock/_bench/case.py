"""What to measure: as the user describes it, and as the engine takes it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal, TypeAlias

from perclock._bench.code import code_id, label
from perclock._bench.frameworks import Frameworks
from perclock._bench.options import number, wrong_type
from perclock._bench.outputs import Named, Outputs, Remarks, tensor_of
from perclock._errors import InputError

Call: TypeAlias = Callable[[], object]
Work: TypeAlias = Callable[..., object] | Sequence[Call] | str
Check: TypeAlias = Callable[..., object] | Literal[False]
Arrays: TypeAlias = Any  # an array that supports DLPack, a sequence of them, or a mapping by name

_DTYPE_NAMES = {
    "bfloat16": "bf16",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
}


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """Something to measure, with all that is known of it.

    `measure` and `compare` take these fields as options too. A function behind a `py` workload
    returns a Case to give them.

    Attributes:
        work: A callable that takes the run's `inputs`, or else no argument; a list of callables
            that do the same work on different inputs, and take turns; or a workload string, which
            takes only a name.
        name: Labels the case. By default it is the callable's name.
        setup: Runs before each call, and is not timed.
        check: Returns False or raises AssertionError if the outputs are wrong. It is asked before
            timing and after it. If it takes an argument, that is what the call returned. With a
            list, it is asked once all have run, and gets the last one's. With `inputs`, a second
            argument is the first case's result. False turns off all comparing of results.
        outputs: Arrays to poison before each checked call. A call that leaves any of their
            elements unwritten is wrong. They must not also be inputs.
        operands: The input arrays, which are read so that unrealistic or unequal values are named.
        flops: Floating-point operations in one call.
        bytes: Bytes that one call reads and writes, each counted once.
        units: An amount of any work in one call. It gives SM cycles per unit.
        dtype: With `flops`, it chooses the peak behind the efficiency: "bf16", "e4m3" and so on.
        accumulate: The accumulator's type, where it is not the usual one for `dtype`.
    """

    work: Work
    _: KW_ONLY
    name: str | None = None
    setup: Call | None = None
    check: Check | None = None
    outputs: Arrays = None
    operands: Arrays = None
    flops: float | None = None
    bytes: float | None = None
    units: float | None = None
    dtype: object = None
    accumulate: object = None

    def __repr__(self) -> str:
        return f"<perclock.Case {self.name or self.work!r}>"


def details_of(case: Case) -> list[str]:
    """The fields that were given, beyond the work and its name."""
    return [field.name for field in fields(case)[2:] if getattr(case, field.name) is not None]


class Prepared:
    """A checked case with callables. python/src/python_case.cpp reads its attributes."""

    def __init__(
        self,
        case: Case,
        *,
        on_host: bool,
        frameworks: Frameworks,
        remark: Callable[[object], Remarks] | None = None,
        cloned_for: Callable[..., object] | None = None,
        bytes_counted: bool = False,
    ) -> None:
        """`cloned_for` is the function that the case's callables call on clones of its inputs."""
        self.cloned = cloned_for is not None
        self.bytes_counted = bytes_counted
        self.calls: list[Call] = case.work if self.cloned else _calls(case.work)  # type: ignore[assignment]
        self.label = label(cloned_for or self.calls[0])
        self.code_id = code_id(cloned_for or self.calls[0])
        self.frameworks = frameworks
        self.enter: Call | None = None  # comes before each window, untimed
        self.setup = None if case.setup is None else _call("setup", case.setup)
        check = None if case.check is False else case.check
        if check is not None and not callable(check):
            raise wrong_type("check", "a callable", check)
        self.introspection = Outputs(
            self.calls[-1],
            check,
            check_takes_result=check is not None and _needs_an_argument(check),
            on_host=on_host,
            frameworks=frameworks,
            remark=remark,
        )
        self.check = None if check is None else self.introspection.judge
        self.operands = _tensors("operands", case.operands, on_host)
        self.operands_are_writable = all(tensor.is_writable for _, tensor in self.operands)
        self.outputs = _tensors("outputs", case.outputs, on_host)
        if not all(tensor.is_writable for _, tensor in self.outputs):
            raise InputError("outputs: a read-only array cannot be poisoned")
        self.flops = None if case.flops is None else number("flops", case.flops)
        self.bytes = None if case.bytes is None else number("bytes", case.bytes)
        self.units = None if case.units is None else number("units", case.units)
        self.dtype = _dtype_name(case.dtype)
        self.accumulate = _dtype_name(case.accumulate)


def _needs_an_argument(function: Callable[..., object]) -> bool:
    # A wrapper's own parameters count, if it shows them. Many built-in functions show none.
    for follow_wrapped in False, True:
        try:
            signature = inspect.signature(function, follow_wrapped=follow_wrapped)
        except (TypeError, ValueError):
            continue
        try:
            signature.bind()
        except TypeError:
            return True
        break
    return False


def check_function(option: str, function: object) -> None:
    lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(function) for test in lazy):
        raise TypeError(f"{option}: calling an async function or a generator runs none of its code")


def _call(option: str, function: object) -> Call:
    if not callable(function):
        raise wrong_type(option, "a callable such as lambda: kernel(x)", function)
    check_function(option, function)
    if _needs_an_argument(function):
        way = "give them as inputs=, or wrap" if option == "work" else "wrap"
        raise TypeError(f"{option}: {label(function)} needs arguments; {way} its call in a lambda")
    return function


def _calls(work: Work) -> list[Call]:
    calls = [_call("work", each) for each in (work if isinstance(work, list | tuple) else [work])]
    if not calls:
        raise InputError("the list of callables is empty")
    return calls


def _tensors(option: str, arrays: Arrays, on_host: bool) -> Named:
    if arrays is None:
        return []
    if isinstance(arrays, Mapping):
        named = [(str(name), array) for name, array in arrays.items()]
    else:
        named = [
            ("", array) for array in (arrays if isinstance(arrays, list | tuple) else [arrays])
        ]

    tensors = []
    for position, (name, array) in enumerate(named):
        try:
            tensor = tensor_of(array)
            if on_host and not tensor.is_on_host:
                raise InputError("it is on a GPU, and the host is being measured")
        except InputError as error:
            raise InputError(f"{option}[{name or position!r}]: {error}") from None
        tensors.append((name, tensor))
    return tensors


def _dtype_name(dtype: object) -> str | None:
    """Also takes a framework's own types."""
    if dtype is None:
        return None
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    return _DTYPE_NAMES.get(name, name)
