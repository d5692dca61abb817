"""`inputs=`: turns functions of some arrays into cases that run cold, and check each other."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from perclock import _native
from perclock._bench.agreement import is_floating, is_mostly_nan, leaves_of, type_of
from perclock._bench.case import Call, Case, Prepared, check_function
from perclock._bench.clones import (
    Cloner,
    assign,
    bytes_of,
    gradient_of,
    is_array,
    map_arrays,
    snapshot,
)
from perclock._bench.frameworks import Frameworks
from perclock._bench.options import number, wrong_type
from perclock._bench.outputs import Remarks, answer_of, can_be_read
from perclock._bench.trials import Function, Outcome, Trials, far_from
from perclock._errors import InputError

# Each costs a Python call in every graph. Where so many do not fill the cache, flushes help.
_MOST_CLONES = 256

# A memory-bound kernel's time depends on its buffers' addresses. So many clones average that out.
_CLONES_TO_AVERAGE = 12

# A float32 product may or may not use TF32, so its peak is not implied.
_PEAK_TYPES = {"bfloat16", "float16", "float64", "float8_e4m3fn", "float8_e5m2"}


@dataclass
class _Reference:
    """What the others must compute."""

    name: str
    function: Function
    outcome: Outcome
    compared: set[int]  # the inputs that it writes, and does not return
    bytes: int
    varied: tuple[dict[int, Any], Outcome] | None = None  # inputs on which it gives another answer
    blanks: dict[int, Any] = field(default_factory=dict)  # for the inputs that it overwrites
    moves_those_bytes: bool = True


def arguments_of(given: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if callable(given):
        given = given()
    if isinstance(given, Mapping):
        return (), dict(given)
    if isinstance(given, list | tuple):
        return tuple(given), {}
    if is_array(given):
        return (given,), {}
    raise wrong_type("inputs", "a tuple of arguments, or a function that returns one", given)


def clone_count(to_fill_cache: int, moved: int, footprint: int, spare: int) -> int:
    """More than fill the cache must fit in `spare` bytes. A slice's `footprint` can be huge."""
    affordable = max(1, (2 << 30) // max(footprint, 1))
    to_average = min(_CLONES_TO_AVERAGE, min(spare, 1 << 30) // max(moved, footprint))
    return max(min(to_fill_cache, _MOST_CLONES, affordable), to_average)


class Inputs:
    """The inputs of one run. The reference is the first function that it prepares.

    With `voters`, it is instead one of those whose answer the most others share.
    """

    def __init__(
        self,
        given: object,
        tolerance: object,
        *,
        compares: bool,
        voters: Mapping[str, Function] | None = None,
    ) -> None:
        self._arguments = arguments_of(given)
        self._voters = voters
        self._tolerance = None if tolerance is None else number("tolerance", tolerance)
        if self._tolerance is not None and not 0 <= self._tolerance < float("inf"):
            raise InputError(f"tolerance={tolerance}: expected a fraction, such as 0.01")
        self._compares = compares
        self._reference: _Reference | None = None
        self._rotation: list[tuple[Any, list[Any]]] = []

    def open(self, frameworks: Frameworks, device: str, cache: str | None) -> None:
        """Once the GPU and the stream are current."""
        self._frameworks = frameworks
        self._device = device
        self._on_host = _native.gpu_index(device) is None
        self._is_cold = cache == "cold" if self._on_host else cache != "warm"
        self._trials = Trials(Cloner(self._arguments), self._tolerance, frameworks.synchronize)
        self._elect(self._voters or {})

    def _elect(self, functions: Mapping[str, Function]) -> None:
        groups: list[tuple[Outcome, list[str]]] = []
        for name, function in functions.items():
            try:
                ours = self._trials.run(function)
            except Exception:
                continue
            for theirs, members in groups:
                written = ours.changed | theirs.changed
                if not self._trials.judge(ours.returned, ours.after, theirs, written).fault:
                    members.append(name)
                    break
            else:
                groups = [*sorted(groups, key=lambda each: -len(each[1]))[:2], (ours, [name])]
        if groups:
            name = max((members for _, members in groups), key=len)[0]
            self._reference = self._study(name, functions[name])

    def prepare(self, case: Case, name: str) -> Prepared:
        function = case.work
        assert callable(function)
        check_function("work", function)
        if self._reference is None:
            self._reference = self._study(name, function)
        reference, trials = self._reference, self._trials
        outcome = trials.run(function, reference.blanks)
        outputs = trials.overwritten(function, outcome, outcome.changed)
        restored = outcome.changed - outputs

        if restored:
            clones = [trials.cloner.clone(reference.blanks)]
        elif outputs <= {*reference.blanks}:
            clones = self._shared_clones()
        else:  # it writes what the others read
            count = self._clone_count(spare=0)
            clones = [trials.cloner.clone(reference.blanks) for _ in range(count)]
        arrays = clones[-1][1]
        saved = trials.cloner.clone(reference.blanks)[1] if restored else []

        def restore() -> None:
            for index in restored:
                assign(arrays[index], saved[index])
            if case.setup is not None:
                case.setup()

        # A result that needs a gradient would keep all its activations alive.
        holds = len(clones) > 1 and not any(
            getattr(each, "requires_grad", False) for each in outcome.new_arrays
        )
        calls: list[Call] = [partial(function, *args, **kwargs) for (args, kwargs), _ in clones]
        if any(gradient_of(each) is not None for each in outcome.after):
            calls = [_without_gradients(x, own) for x, (_, own) in zip(calls, clones, strict=True)]
        readable = {i for i, each in enumerate(arrays) if can_be_read(each, on_host=self._on_host)}
        operands = {
            f"input {i + 1}": arrays[i] for i in sorted(readable - outputs - {*reference.blanks})
        }
        checker = _Checker(trials, reference, case.check, arrays, function)
        gradients = [each for each in reference.outcome.after if gradient_of(each) is not None]
        expects = self._compares and (reference.outcome.returned or reference.compared or gradients)
        if checks := expects if case.check is None else case.check:
            checker.try_out(outcome)
        moved = reference.bytes + sum(bytes_of(arrays[index]) for index in restored)
        counted = moved if reference.moves_those_bytes else 0
        bound = replace(
            case,
            work=self._frameworks.holding_results(calls) if holds else calls,
            setup=restore if restored else case.setup,
            check=checker.check if checks else None,
            outputs=[arrays[i] for i in sorted(outputs & readable)],
            operands=operands if case.operands is None else case.operands,
            bytes=counted or None if case.bytes is None else case.bytes,
            dtype=self._peak_type() if case.dtype is None and case.flops else case.dtype,
        )
        return Prepared(
            bound,
            on_host=self._on_host,
            frameworks=self._frameworks,
            remark=lambda _: checker.remarks,
            cloned_for=function,
            bytes_counted=case.bytes is None,
        )

    def _study(self, name: str, function: Function) -> _Reference:
        trials = self._trials
        outcome = trials.run(function)
        written, varied = set(outcome.changed), None
        for values in trials.variations() if self._compares else ():
            with suppress(Exception):  # it may need more of its inputs than their signs
                other = trials.run(function, values)
                written |= other.changed  # an output may have held the answer already
                if trials.judge(other.returned, other.after, outcome, written).fault:
                    varied = values, other
                    break
        overwritten = trials.overwritten(function, outcome, written)
        moved = sum(map(bytes_of, trials.cloner.originals + outcome.new_arrays))
        outcome.result = map_arrays(snapshot, outcome.result)
        # So that none holds the answer already. Zeros stay, since a case may add to them.
        originals = trials.cloner.originals
        blanks = {
            index: far_from(outcome.after[index])
            if (originals[index] != 0).any()
            else originals[index]
            for index in overwritten
        }
        compared = written - {*outcome.returns}
        is_counted = not (self._has_a_module() or trials.gathers(function, outcome, written))
        return _Reference(name, function, outcome, compared, moved, varied, blanks, is_counted)

    def _has_a_module(self) -> bool:
        """It is passed as it is, so its weights are neither cloned nor counted."""
        args, kwargs = self._arguments
        return any(hasattr(each, "state_dict") for each in (*args, *kwargs.values()))

    def _shared_clones(self) -> list[tuple[Any, list[Any]]]:
        """All cases use the same, because where a buffer lies affects its speed."""
        if not self._rotation:
            assert self._reference is not None
            count = self._clone_count(spare=0 if self._on_host else _native.free_gpu_bytes() // 8)
            clone = self._trials.cloner.clone
            self._rotation = [clone(self._reference.blanks) for _ in range(count)]
        return self._rotation

    def _clone_count(self, spare: int) -> int:
        assert self._reference is not None
        moved = self._reference.bytes
        if not (self._is_cold and moved):
            return 1
        needed = _native.copies_to_fill_cache(self._device, moved)
        return clone_count(needed, moved, self._trials.cloner.footprint(), spare)

    def _peak_type(self) -> object:
        floats = [each for each in self._trials.cloner.originals if is_floating(each)]
        largest = type_of(max(floats, key=bytes_of)) if floats else None
        return largest if largest in _PEAK_TYPES else None


def _without_gradients(call: Call, arrays: list[Any]) -> Call:
    """Each backward pass would otherwise add to those of the last."""
    leaves = [each for each in arrays if getattr(each, "requires_grad", False)]

    def clear_and_call() -> object:
        for each in leaves:
            each.grad = None
        return call()

    return clear_and_call


def _required_arguments(function: Callable[..., object]) -> int:
    try:
        parameters: Iterable[inspect.Parameter] = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return 2
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(each.kind in positional and each.default is each.empty for each in parameters)


class _Checker:
    """Holds one case to the reference, or to the user's check."""

    def __init__(
        self, trials: Trials, reference: _Reference, own: Any, arrays: list[Any], function: Function
    ) -> None:
        if own not in (None, False) and not callable(own):
            raise wrong_type("check", "a callable, or False", own)
        self.remarks = Remarks()
        self._trials = trials
        self._reference = reference
        self._own = own
        self._function = function
        self._arrays = arrays
        self._fault: str | None = None

    def try_out(self, outcome: Outcome) -> None:
        """On clones of its own, where no other case has left an answer."""
        self._fault = self._fault_of(outcome.result, outcome.after)
        reference = self._reference
        if self._fault or self._own or reference.varied is None:
            return
        values, expected = reference.varied
        with suppress(Exception):  # it may need more of its inputs than the reference does
            ours = self._trials.run(self._function, {**values, **reference.blanks})
            judge = partial(
                self._trials.judge, ours.returned, ours.after, written=reference.compared
            )
            if judge(expected).fault and not judge(reference.outcome).fault:
                self._fault = "on other inputs it gave the same result again, so that is stale"

    def check(self, result: object) -> None:
        if fault := self._fault or self._fault_of(result, self._arrays):
            raise AssertionError(fault)

    def _fault_of(self, result: object, after: list[Any]) -> str | None:
        reference = self._reference
        expected = reference.outcome
        if self._own:
            pair = result, expected.result
            if not expected.returned and reference.compared:
                written = sorted(reference.compared)
                ours, theirs = ([arrays[i] for i in written] for arrays in (after, expected.after))
                pair = (ours, theirs) if len(written) > 1 else (ours[0], theirs[0])
            return answer_of(partial(self._own, *pair[: _required_arguments(self._own)]))
        if any(is_mostly_nan(leaf) for _, leaf in expected.returned):
            return f'the result of "{reference.name}" is mostly NaN, so nothing can be checked'
        returned = list(leaves_of("its result", result))
        agreement = self._trials.judge(returned, after, expected, reference.compared)
        if agreement.error is not None and agreement.error >= (self.remarks.largest_error or 0):
            self.remarks = Remarks(largest_error=agreement.error, tolerance=agreement.tolerance)
        if agreement.fault and self._function is reference.function:
            return (
                f"two of its calls disagree (if it is random, pass check=False): {agreement.fault}"
            )
        return agreement.fault and f'against "{reference.name}", {agreement.fault}'
