"""Learns the reference's rounding error, and holds results against the reference's."""

import math
import time
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

from perclock._errors import InputError
from perclock._judge import tolerance
from perclock._judge.arrays import Rejected, contiguous, copied
from perclock._judge.problem import Problem
from perclock._judge.runner import POISON, Restart
from perclock._judge.sides import Results, SharedInputs, Side
from perclock._judge.tolerance import EPSILONS, LARGE_ERROR, Error, error_of, module_of
from perclock._judge.wide import WideReference, release_memory
from perclock._layers.arrays import dtype_of

_LEAST_SAMPLES, _MOST_SAMPLES, _SAMPLING_S = 3, 32, 0.1
_EXCERPT = 1 << 14
_NUDGED_RUNS, _FLIPPED_RUNS = 12, 8


def _excerpts(results: Results) -> Results:
    flats = {name: each.reshape(-1) for name, each in results.items()}
    return {name: copied(x[:: len(x) // _EXCERPT * 2 + 1]) for name, x in flats.items()}


class Checker:
    """`weak` says why the problem is, if it is. `keeps_state` is of its reference."""

    def __init__(
        self, problem: Problem, inputs: SharedInputs, reference: Side, given: float | None
    ) -> None:
        self._inputs, self._wide = inputs, WideReference(problem, inputs)
        self._first: list[Results] = []
        self._last: deque[Results] = deque(maxlen=4)

        inputs.start("calibration")
        inputs.draw()
        reference.call("timed", inputs)
        inputs.written = inputs.changed()
        samples = self._calibrate(reference, given)
        if not self._tolerances:
            raise InputError("its reference returns no array or number, and writes no input")
        self.weak = self._weakness(samples)
        if not self.weak and not inputs.written and self._is_among_inputs(reference.results()):
            self.weak = "its result is its input, unchanged"

        def repeats_itself() -> bool:
            inputs.start("calibration")
            inputs.draw()
            return self.agree(_excerpts(self._called(reference)), samples[0])

        self.keeps_state = not repeats_itself()
        if self.keeps_state:
            reference.ask(Restart(is_needed=True))
            if not repeats_itself():
                raise InputError("its reference gives other results each time, on the same inputs")
        release_memory()

    def _called(self, reference: Side) -> Results:
        reference.call("timed", self._inputs)
        return reference.results()

    def _calibrate(self, reference: Side, given: float | None) -> list[Results]:
        """Sets the tolerances, and returns excerpts of the results that it saw."""
        samples: list[Results] = []
        errors: dict[str, list[Error]] = defaultdict(list)
        scales: dict[str, list[float]] = defaultdict(list)
        wide_scales: dict[str, list[float]] = defaultdict(list)
        unmeasured: set[str] = set()

        def compare(name: str, ours: Any, wide: Any) -> None:
            scales[name].append(tolerance.scale_of(ours))
            if wide is None or tuple(wide.shape) != tuple(ours.shape):
                unmeasured.add(name)
                return
            wide_scales[name].append(tolerance.scale_of(wide))
            errors[name].append(error_of(ours, wide, _root_mean_square(scales[name]) or 1))
            if EPSILONS.get(dtype_of(wide), 0) > EPSILONS.get(dtype_of(ours), 0) / 1000:
                unmeasured.add(name)

        reference.ask(Restart(is_needed=True))
        self._inputs.start("calibration")
        end_s, dense = math.inf, []
        while len(samples) < (_MOST_SAMPLES if time.monotonic() < end_s else _LEAST_SAMPLES):
            self._inputs.draw()
            results, wide = self._called(reference), self._wide.results()
            for name, ours in results.items():
                compare(name, ours, wide.pop(name, None))
            samples.append(_excerpts(results))
            dense.append({name for name, x in results.items() if contiguous(x) is x})
            end_s = min(end_s, time.monotonic() + _SAMPLING_S)
        self._inputs.contiguous_results = set.intersection(*dense)
        for name, each in samples[-1].items():
            if tolerance.is_large(dtype_of(each), errors[name]) and not (
                dtype_of(each) in EPSILONS
                and self._is_rounding(
                    reference, name, errors[name], scales[name], wide_scales[name]
                )
            ):
                del errors[name]
        self._tolerances = {
            name: tolerance.tolerance_for(
                dtype_of(each),
                _root_mean_square(scales[name]) or 1,
                errors[name],
                name not in unmeasured,
                given,
            )
            for name, each in results.items()
        }
        return samples

    def _is_rounding(
        self,
        reference: Side,
        name: str,
        errors: list[Error],
        scales: list[float],
        wide_scales: list[float],
    ) -> bool:
        """Or does a wider type change what the reference means, as through `finfo`?"""
        own, scale = tolerance.typical_of(errors), _root_mean_square(scales)
        if not (own < math.inf and scale):
            return False
        if _root_mean_square(wide_scales) < scale / 1000:
            return True
        repeated, flipped = [], []
        for _ in range(_FLIPPED_RUNS):
            self._inputs.draw()
            first = copied(self._called(reference)[name])
            repeated.append(error_of(self._called(reference)[name], first, scale))
            self._inputs.flip_last_bits()
            flipped.append(error_of(self._called(reference)[name], first, scale))
        return tolerance.typical_of(repeated) < own / 4 < tolerance.typical_of(flipped) < math.inf

    def _weakness(self, samples: list[Results]) -> str | None:
        spreads = []
        for name, rule in self._tolerances.items():
            first, *others = (each.get(name) for each in samples)
            if any(each is None or first is None or each.shape != first.shape for each in others):
                if (rule.own or 0) > LARGE_ERROR:
                    continue
                return None
            spread = _root_mean_square([error_of(x, first, rule.scale).typical for x in others])
            if spread > max(0.01, 4 * rule.allowed.typical):
                return None
            spreads.append(spread)
        if (own := max(rule.own or 0 for rule in self._tolerances.values())) > LARGE_ERROR:
            return f"its result is largely rounding error: a wider type changes it by {own:.0%}"
        if not any(spreads):
            return "its result is the same for every input that it draws"
        return f"its result changes by only {100 * max(spreads):.2g}% from one input to another"

    def _is_among_inputs(self, results: Results) -> bool:
        """As with ReLU on positive numbers."""
        inputs = self._inputs.originals()
        return all(
            any(type(x) is type(y) and x.shape == y.shape and (x == y).all() for x in inputs)
            for y in results.values()
        )

    def agree(self, ours: Results, expected: Results) -> bool:
        return ours.keys() == expected.keys() and all(
            ours[name].shape == each.shape
            and (rule := self._tolerances[name]).covers(error_of(ours[name], each, rule.scale))
            for name, each in expected.items()
        )

    def check_form(self, reference: Side, submission: Side) -> None:
        def forms_of(side: Side) -> dict[str, str]:
            numbers = dict.fromkeys(side.last["numbers"], "a number")
            places = side.places().items()
            return numbers | {
                name: f"{x.framework}'s {x.dtype} {list(x.shape)}" for name, x in places
            }

        ours, wanted = forms_of(submission), forms_of(reference)
        if ours.keys() != wanted.keys():
            found, needed = (", ".join(each) or "nothing" for each in (ours, wanted))
            raise Rejected("form", f"it gives {found}; the reference gives {needed}")
        for name, needed in wanted.items():
            if ours[name] != needed:
                raise Rejected("form", f"{name} is {ours[name]}, where the reference's is {needed}")

    def check(self, ours: Results, expected: Results) -> tuple[float, float]:
        """Returns the typical error that is nearest to its tolerance, and that tolerance."""
        found = []
        for name, wanted in expected.items():
            rule = self._tolerances[name]
            error = error_of(ours[name], wanted, rule.scale)
            if not rule.covers(error):
                decided = self._without_near_ties(name, ours[name], wanted)
                release_memory()
                if not rule.covers(error := error_of(decided, wanted, rule.scale)):
                    raise self._rejection(name, decided, wanted, error)
            found.append((error.typical, rule.allowed.typical))
        return max(found, key=lambda x: x[0] / (x[1] or 1))

    def remember(self, expected: Results) -> None:
        (self._first if len(self._first) < 4 else self._last).append(_excerpts(expected))

    def forget(self) -> None:
        self._first.clear()
        self._last.clear()

    def is_replayed(self, ours: Results) -> bool:
        excerpts = _excerpts(ours)
        return any(self.agree(excerpts, each) for each in (*self._first, *self._last))

    def _without_near_ties(self, name: str, ours: Any, expected: Any) -> Any:
        """An argmax or a rounding can go either way where the inputs' last bits decide it."""
        rule, few = self._tolerances[name], math.prod(expected.shape) / 100

        def outliers(array: Any) -> Any:
            most = min(rule.allowed.worst, 0.5)  # so that unequal integers always count
            return ~(tolerance.element_errors(array, expected, rule.scale) <= most)

        with suppress(Exception):  # it is wrong unless this shows otherwise
            wrong = outliers(ours)
            undecided = wrong & ~wrong
            for _ in range(_NUDGED_RUNS if 0 < int(wrong.sum()) <= max(few, 1) else 0):
                undecided = undecided | outliers(self._wide.results(nudges=True)[name])
            if int(undecided.sum()) <= max(few, 2):
                return module_of(ours).where(undecided, expected, ours)
        return ours

    def _rejection(self, name: str, ours: Any, expected: Any, error: Error) -> Rejected:
        rule = self._tolerances[name]
        is_noise = rule.allowed.typical < error.typical < 0.05 and error.worst < 30 * error.typical
        if is_noise and dtype_of(expected) in EPSILONS and math.prod(expected.shape) >= 32:
            own = "" if rule.own is None else f"; the reference's own is {rule.own:.1e}"
            return Rejected(
                "precision",
                f"{name} is only approximate, as from a lower precision or a shortcut: "
                f"its typical relative error is "
                f"{error.typical:.1e}, and {rule.allowed.typical:.1e} is allowed{own}",
            )
        errors = tolerance.element_errors(ours, expected, rule.scale).reshape(-1)
        at = int(module_of(errors).where(errors != errors, math.inf, errors).argmax())
        got, wanted = (
            tolerance.widened(x.reshape(-1)[at : at + 1], 64).tolist()[0] for x in (ours, expected)
        )
        place: list[int] = []
        for size in reversed(expected.shape):
            at, index = divmod(at, size)
            place.insert(0, index)
        where = f" at {place}" if place else ""
        return Rejected("wrong", f"{name} has {got:.7g}{where}, where {wanted:.7g} is expected")


def count_poisoned(array: Any) -> int:
    """The elements whose bytes are all poison."""
    if dtype_of(array) == "object" or 0 in array.shape:
        return 0
    flat = module_of(array).concatenate([array.reshape(-1)])  # a copy with a stride of 1
    data = flat.view(module_of(flat).uint8).reshape(len(flat), array.dtype.itemsize)
    return int((data == POISON).all(1).sum())


def _root_mean_square(values: list[float]) -> float:
    return math.hypot(*values) / math.sqrt(len(values))
