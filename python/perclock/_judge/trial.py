"""One submission against the reference: rounds on fresh inputs, all of them checked."""

import time
from statistics import median
from typing import Any, Literal, NamedTuple

from perclock import _native
from perclock._judge.arrays import Rejected
from perclock._judge.checker import Checker, count_poisoned
from perclock._judge.processes import Failed
from perclock._judge.runner import Restart
from perclock._judge.sides import SharedInputs, Side, Window

_LEAST_BLOCKS, _FIRST_LOOK = 4, 16
_MOST_LATE_WINDOWS = 16, 2  # of the reference, and of the submission
_SHORTEST_S = 1e-7
_PATIENCE_S = 0.25  # for work that goes on after a call


class Rules(NamedTuple):
    on_gpu: bool
    budget_s: float
    margin: float
    candidates: int


class _Timed(NamedTuple):
    call: Window
    empty: Window


class ReferenceFailed(Exception):
    """After it had run alone, so the submission is the likely cause."""


class Trial:
    """`found` holds the fields of a Submission, as far as they are known."""

    def __init__(
        self,
        inputs: SharedInputs,
        checker: Checker,
        reference: Side,
        submission: Side,
        rules: Rules,
    ) -> None:
        self._inputs, self._checker, self._rules = inputs, checker, rules
        self._reference, self._submission = reference, submission
        self.found: dict[str, Any] = {"calls": 0, "setup_s": 0.0}

    def run(self) -> None:
        reference, submission = self._reference, self._submission
        self._checker.forget()
        self._inputs.start("trial")
        reference.process.waited_s = 0
        self._of_reference(lambda: reference.ask(Restart(self._checker.keeps_state)))
        submission.receive()
        opened_s = submission.process.waited_s
        try:
            submission.receive()
            self._round("in_order")
        finally:
            self.found["setup_s"] = submission.process.waited_s - opened_s
        self._round("poisoned")
        # The reference stays gated in any case, or a submission could gain by waiting for the GPU.
        if reference.blocking_timeout_s:
            submission.gate_if_it_can(lambda: self._round("in_order"))
        end_s = time.monotonic() + self._rules.budget_s
        while late := self._time(end_s):
            late.blocking_timeout_s = submission.blocking_timeout_s = None

    def _time(self, end_s: float) -> Side | None:
        """Gives up on a side whose gated windows are often late, and returns that."""
        rules, sides = self._rules, (self._reference, self._submission)
        rounds: list[list[_Timed]] = []
        late: list[Side] = []
        look = _FIRST_LOOK
        while True:
            block = []
            for submission_first in False, True:
                self._round("timed", submission_first)
                late += [x for x in sides if x.window().is_late]
                if not any(x.window().is_late or x.was_copied_late for x in sides):
                    block.append([_Timed(x.window(), x.window("empty")) for x in sides])
            rounds += block if len(block) == 2 else []
            for side, most in zip(sides, _MOST_LATE_WINDOWS, strict=True):
                if late.count(side) > most:
                    return side
            is_over = time.monotonic() > end_s and len(rounds) >= 2 * _LEAST_BLOCKS
            if is_over or len(rounds) >= 2 * look:
                look += look // 2
                timing, is_precise = _native.judge_timing(
                    _net(rounds), rules.margin, rules.candidates
                )
                if is_over or is_precise:
                    break
        self.found |= timing
        if rules.on_gpu:
            self.found["launch"] = "gated" if self._submission.blocking_timeout_s else "direct"
            self.found["host_s"] = median(each.call.host_s or 0 for _, each in rounds)
        return None

    def _of_reference(self, action: Any) -> Any:
        try:
            return action()
        except (Failed, Rejected) as error:
            raise ReferenceFailed(error.reason) from None

    def _round(
        self, mode: Literal["poisoned", "in_order", "timed"], submission_first: bool = False
    ) -> None:
        inputs, reference, submission = self._inputs, self._reference, self._submission
        inputs.draw()
        for side in (submission, reference) if submission_first else (reference, submission):
            if side is reference:
                self._of_reference(lambda: reference.call(mode, inputs))
                inputs.changed()  # so that the same work follows either side
                continue
            self.found["calls"] += 1
            submission.call(mode, inputs)
            for index in inputs.changed():
                raise Rejected("inputs_changed", f"it changes input {index}")
        self._checker.check_form(reference, submission)
        expected = reference.results()
        try:
            error, allowed = self._checker.check(submission.results(), expected)
        except Rejected as rejection:
            # The reference may have written to the inputs that the submission's result lies in.
            is_intact = not (submission_first and inputs.written)
            raise self._explained(rejection, expected, is_intact) from None
        if self.found["calls"] == 1 or error / (allowed or 1) > self.found["error"] / (
            self.found["tolerance"] or 1
        ):
            self.found |= {"error": error, "tolerance": allowed}
        self._checker.remember(expected)

    def _explained(
        self, rejection: Rejected, expected: dict[str, Any], is_intact: bool
    ) -> Rejected:
        """Looks for the cause of a wrong result."""
        checker, submission, calls = self._checker, self._submission, self.found["calls"]
        is_replayed = checker.is_replayed(submission.results())
        try:
            if is_intact:
                submission.copy_again(_PATIENCE_S)
            try:
                checker.check(submission.results(), expected)
            except Rejected:
                pass
            else:
                return Rejected(
                    "unfinished",
                    "another thread or stream finishes its result after it has returned",
                )
            submission.blocking_timeout_s = None
            for _ in range(2):  # the first may take memory from the driver, which is not poisoned
                submission.call("poisoned", self._inputs)
            checker.check_form(self._reference, submission)
            for name, ours in submission.results().items():
                count = count_poisoned(ours) if not count_poisoned(expected[name]) else 0
                if count:
                    return Rejected(
                        "unwritten",
                        f"{name} has {count:,} elements that it never wrote, "
                        f"so they hold what that memory held before",
                    )
        except (Failed, Rejected):
            pass
        if is_replayed:
            return Rejected("replayed", f"call {calls} returns the result of earlier inputs")
        if calls > 1:
            return Rejected(
                rejection.code,
                f"in call {calls}, after {calls - 1} that were right, {rejection.reason}",
            )
        return rejection


def _net(rounds: list[list[_Timed]]) -> list[tuple[float, float, float | None]]:
    """The two times and the speedup in cycles, less each side's empty window."""
    times, cycles = [], []
    for side in zip(*rounds, strict=True):
        empty_s = median(each.empty.elapsed_s for each in side)
        empty_cycles = median(each.empty.cycles or 0 for each in side)
        times.append([max(each.call.elapsed_s - empty_s, _SHORTEST_S) for each in side])
        cycles.append([max((each.call.cycles or 0) - empty_cycles, 0) for each in side])
    ratios = [a / b if a and b else None for a, b in zip(*cycles, strict=True)]
    return list(zip(times[0], times[1], ratios, strict=True))
