"""One submission against the reference: rounds on fresh inputs, all of them checked."""

import copy
import random
import time
from contextlib import suppress
from statistics import median
from typing import Any, NamedTuple

from perclock._judge.arrays import Rejected
from perclock._judge.checker import Checker, count_poisoned
from perclock._judge.processes import Failed
from perclock._judge.runner import Mode, Restart, ShareWeights
from perclock._judge.sides import SharedInputs, Side
from perclock._judge.timing import Timed, timing_of

_LEAST_BLOCKS, _FIRST_LOOK = 4, 16
_MOST_LATE, _MOST_LATE_REFERENCES = 2, 16  # windows
_PATIENCE_S = 0.25  # for work that goes on after a call


class Rules(NamedTuple):
    on_gpu: bool
    budget_s: float
    margin: float
    candidates: int


class ReferenceFailed(Exception):
    """After it had run alone, so the submission is the likely cause."""


class ControlFailed(Exception):
    """The submission's process failed while it ran the reference."""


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
        self._control: Side | None = None
        self._orders = random.Random(0)  # so that nothing periodic keeps to one side
        self.found: dict[str, Any] = {"calls": 0, "setup_s": 0.0}

    def run(self, has_control: bool) -> None:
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
        if has_control:
            self._start_control()
        end_s = time.monotonic() + self._rules.budget_s
        while late := self._time(end_s):
            if late is self._control:
                self._control = None
            else:
                late.blocking_timeout_s = submission.blocking_timeout_s = None

    def _start_control(self) -> None:
        if not self._checker.keeps_state:
            self._submission.ask(ShareWeights())
        control = self._control = copy.copy(self._submission)
        control.blocking_timeout_s = None
        self._control_round(control)
        control.blocking_timeout_s = self._reference.blocking_timeout_s
        self._control_round(control)

    def _control_round(self, control: Side) -> None:
        """What ran before a call moves its time, even past a flush. So this takes each step of the
        submission's round, on other fresh inputs, though nothing hangs on its check."""
        self._inputs.draw()
        second = self._call_second_reference(self._reference.blocking_timeout_s)
        waited_s, control.process.waited_s = control.process.waited_s, 0
        try:
            control.call("control", self._inputs)
        except (Failed, Rejected):
            raise ControlFailed from None
        control.process.waited_s = waited_s
        self._inputs.changed()
        self._checker.agree(control.results(), second.results())

    def _call_second_reference(self, blocking_timeout_s: float | None) -> Side:
        """In the reference's process. It leaves the first's state alone."""
        second = copy.copy(self._reference)
        second.blocking_timeout_s = blocking_timeout_s
        self._of_reference(lambda: second.call("control", self._inputs))
        return second

    def _time(self, end_s: float) -> Side | None:
        """Gives up on a side that cannot be timed as it is, and returns that."""
        rules, control = self._rules, self._control
        sides = [self._submission, self._reference, *([control] if control else [])]
        direct_empty_s = None
        if self._reference.blocking_timeout_s and not self._submission.blocking_timeout_s:
            direct = (self._call_second_reference(None) for _ in range(3))
            direct_empty_s = median(each.window("empty").elapsed_s for each in direct)
        rounds: list[list[Timed]] = []
        late: list[Side] = []
        look = _FIRST_LOOK
        while True:
            block = []
            for is_mirror in self._orders.sample((False, True), 2):
                self._timed_round(is_mirror)
                late += [x for x in sides if x.window().is_late]
                if not any(x.window().is_late or x.was_copied_late for x in sides):
                    block.append([Timed(x.window(), x.window("empty")) for x in sides])
            rounds += block if len(block) == 2 else []
            for side in late:
                if late.count(side) > (_MOST_LATE if side is sides[0] else _MOST_LATE_REFERENCES):
                    return side
            is_over = time.monotonic() > end_s and len(rounds) >= 2 * _LEAST_BLOCKS
            if is_over or len(rounds) >= 2 * look:
                look += look // 2
                timing, is_precise = timing_of(
                    rounds, rules.margin, rules.candidates, direct_empty_s
                )
                if is_over or is_precise:
                    break
        self.found |= timing
        if rules.on_gpu:
            self.found["launch"] = "gated" if self._submission.blocking_timeout_s else "direct"
            self.found["host_s"] = median(each[0].call.host_s or 0 for each in rounds)
        return None

    def _timed_round(self, is_mirror: bool) -> None:
        if not is_mirror:
            self._round("timed")
            if self._control:
                self._control_round(self._control)
        elif self._control:
            self._control_round(self._control)
            self._round("timed")
        else:
            self._inputs.draw()
            self._call_submission("timed")
            self._call_reference("timed")
            # The reference may have written to the inputs that the submission's result lies in.
            self._check(is_intact=not self._inputs.written)

    def _of_reference(self, action: Any) -> Any:
        try:
            return action()
        except (Failed, Rejected) as error:
            raise ReferenceFailed(error.reason) from None

    def _round(self, mode: Mode) -> None:
        self._inputs.draw()
        self._call_reference(mode)
        self._call_submission(mode)
        self._check(is_intact=True)

    def _call_reference(self, mode: Mode) -> None:
        self._of_reference(lambda: self._reference.call(mode, self._inputs))

    def _call_submission(self, mode: Mode) -> None:
        self.found["calls"] += 1
        self._submission.call(mode, self._inputs)
        for index in self._inputs.changed():
            raise Rejected("inputs_changed", f"it changes input {index}")

    def _check(self, is_intact: bool) -> None:
        reference, submission = self._reference, self._submission
        self._checker.check_form(reference, submission)
        expected = reference.results()
        try:
            error, allowed = self._checker.check(submission.results(), expected)
        except Rejected as rejection:
            raise self._explained(rejection, expected, is_intact) from None
        if self.found["calls"] == 1 or error / (allowed or 1) > self.found["error"] / (
            self.found["tolerance"] or 1
        ):
            self.found |= {"error": error, "tolerance": allowed}
        self._checker.remember(expected)

    def _explained(
        self, rejection: Rejected, expected: dict[str, Any], is_intact: bool
    ) -> Rejected:
        """Looks for the cause of a wrong result. `is_intact`: its process still holds that."""
        checker, submission, calls = self._checker, self._submission, self.found["calls"]
        is_replayed = checker.is_replayed(submission.results())
        try:
            if is_intact:
                submission.copy_again(_PATIENCE_S)
                with suppress(Rejected):
                    checker.check(submission.results(), expected)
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
