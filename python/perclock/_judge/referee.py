"""The process that draws the inputs and checks the results. No submission's code runs in it."""

import socket
import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from perclock import _native
from perclock._errors import DeviceError, InputError, describe, shortage_behind
from perclock._judge.arrays import Rejected
from perclock._judge.checker import Checker
from perclock._judge.problem import Problem
from perclock._judge.processes import Failed, reply
from perclock._judge.runner import Setup
from perclock._judge.sides import GrowingArena, SharedInputs, Side
from perclock._judge.trial import ControlFailed, ReferenceFailed, Rules, Trial

_LONGEST_REASON = 300


class Request(NamedTuple):
    problem: Path
    submissions: list[Path]
    device: str
    core: int | None  # of the host, if both sides are to keep to one
    seed: int
    margin: float | None
    budget_s: float
    timeout_s: float
    problem_timeout_s: float
    memory_bytes: int | None
    host_memory_bytes: int
    tolerance: float | None
    folder: Path  # for scratch files


class _Referee:
    def __init__(self, request: Request, launcher: socket.socket) -> None:
        self._request, self._launcher = request, launcher
        self._gpu = gpu = _native.gpu_index(request.device)
        device = _native.choose_device(gpu)
        # Other code or weights lie at other addresses, which no interval covers.
        margin = (0.05 if gpu is None else 0.01) if request.margin is None else request.margin
        self._rules = Rules(gpu is not None, request.budget_s, margin, len(request.submissions))
        self._expected, self._found = GrowingArena(gpu), GrowingArena(gpu)
        # A submission gets this seed, which tells nothing of the inputs'.
        self._weights_seed = request.seed * 2654435761 % 2**31
        self._reference = self._side(None, 0)
        problem = Problem(request.problem, gpu, self._weights_seed)
        self._inputs = SharedInputs(problem, gpu, request.seed)
        self._await_reference()
        self._checker = Checker(problem, self._inputs, self._reference, request.tolerance)
        self._found.grow(self._expected.now.size)
        self._gate_reference()
        if (torch := sys.modules.get("torch")) is not None:
            torch.set_num_threads(1)  # the others would spin while a side is timed
        self.about = {"device": device, "margin": margin, "weak": self._checker.weak}

    def _side(self, path: Path | None, number: int, has_control: bool = True) -> Side:
        request = self._request
        folder = str(request.folder / str(number))
        setup = Setup(
            request.problem,
            path,
            self._gpu,
            request.core,
            self._weights_seed,
            request.memory_bytes,
            folder,
            has_control,
        )
        if path is None:
            return Side(self._launcher, setup, self._expected, request.problem_timeout_s)
        side = Side(
            self._launcher, setup, self._found, request.timeout_s, request.host_memory_bytes
        )
        side.most_result_bytes = 8 * self._expected.now.size + (64 << 20)
        return side

    def _gate_reference(self) -> None:
        if self._gpu is not None:
            self._reference.gate_if_it_can(lambda: self._reference.call("timed", self._inputs))

    def _await_reference(self) -> None:
        self._reference.receive()
        self._reference.receive()

    def _renew_reference(self) -> None:
        old = self._reference
        old.process.close()
        self._reference = self._side(None, 0)
        self._reference.blocking_timeout_s = old.blocking_timeout_s
        self._await_reference()

    def judge(self, path: Path, number: int) -> dict[str, Any]:
        """Where shapes vary, both sides must meet the same ones, with equally empty caches."""
        if not self._inputs.shapes_vary:
            with suppress(ControlFailed):
                found = self._try(path, number, has_control=True)
                if found.get("code") != "memory":  # which the control takes too
                    return found
        return self._try(path, number, has_control=False)

    def _try(self, path: Path, number: int, has_control: bool) -> dict[str, Any]:
        start_s = time.monotonic()
        if self._inputs.shapes_vary:
            self._renew_reference()
        side = self._side(path, number, has_control)
        trial = Trial(self._inputs, self._checker, self._reference, side, self._rules)
        found, lost_reference = trial.found, False
        try:
            trial.run(has_control)
        except ControlFailed:
            raise
        except (Failed, Rejected) as error:
            verdict = "failed" if isinstance(error, Failed) else "invalid"
            found |= {"verdict": verdict, "code": error.code, "reason": error.reason}
        except ReferenceFailed as error:
            reason, lost_reference = f"the reference failed beside it: {error}", True
            found |= {"verdict": "failed", "code": "error", "reason": reason}
        except Exception as error:
            code = "memory" if shortage_behind(error) == "memory" else "error"
            reason = f"its result could not be checked: {describe(error)}"
            found |= {"verdict": "failed", "code": code, "reason": reason}
        finally:
            side.process.close()
        if lost_reference:
            self._renew_reference()
        if "reason" in found:
            reason = " ".join(str(found["reason"]).split())
            is_long = len(reason) > _LONGEST_REASON
            found["reason"] = f"{reason[:_LONGEST_REASON]}…" if is_long else reason
            found |= {"error": None, "tolerance": None}
        judging_s = time.monotonic() - start_s - found["setup_s"]
        return found | {"judging_s": judging_s, "log": side.process.log}

    def close(self) -> None:
        self._reference.process.close()


def main(connection: Connection, launcher: socket.socket) -> None:
    """It replies once for the problem, and then for each submission."""
    request: Request = connection.recv()
    try:
        referee = _Referee(request, launcher)
        reply(connection, referee.about)
        for number, path in enumerate(request.submissions, 1):
            found = referee.judge(path, number)
            if number == len(request.submissions):
                referee.close()
            reply(connection, found)
    except DeviceError as error:
        reply(connection, {"device_error": str(error)})
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        is_plain = isinstance(error, InputError | Failed | Rejected)
        is_short = shortage_behind(error) or getattr(error, "code", "") == "memory"
        cause = f"{request.problem}: {error if is_plain else describe(error, request.problem)}"
        reply(connection, {"device_error" if is_short else "input_error": cause})
    connection.poll(None)
