"""The process that calls a submission, or the reference. It never sees an expected value."""

import ctypes
import functools
import os
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal, NamedTuple

from perclock import _native
from perclock._bench.frameworks import Frameworks
from perclock._errors import InputError, describe, shortage_behind
from perclock._judge.arrays import (
    Arena,
    Copies,
    Place,
    Rejected,
    contiguous,
    copies_to,
    end_of,
    is_number,
    lay_out,
    leaves_of,
    plain_array,
)
from perclock._judge.problem import Problem, arguments_of, share_weights
from perclock._judge.processes import READY, reply
from perclock._judge.tampering import Settings, guard

POISON = 0xFF
_LONGEST_JOIN_S = 2.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

ArenaName = tuple[str | bytes, int]  # its key and its size
Mode = Literal["poisoned", "in_order", "timed", "control"]


class Setup(NamedTuple):
    problem: Path
    submission: Path | None
    gpu: int | None
    core: int | None
    seed: int
    memory_bytes: int | None
    build_folder: str
    has_control: bool


class Inputs(NamedTuple):
    arena: ArenaName
    places: list[Place]
    pickled: bytes
    seed: int  # for the random numbers of the call itself
    written: list[int]  # the arrays that the reference changes, and so are results too
    contiguous_results: set[str]  # as the reference's are. To make one so is part of a call


class Call(NamedTuple):
    """`poisoned` leaves it only poisoned memory. `in_order` copies its result as the next kernel on
    its stream would see it. `timed` copies that once the window has ended. `control` is
    `timed`, with the reference's second instance in its place.

    The runner replies twice. After the first time it waits, in the timer, for the inputs' values.
    """

    mode: Mode
    inputs: Inputs
    results: ArenaName
    blocking_timeout_s: float | None


class CopyAgain(NamedTuple):
    results: ArenaName
    after_s: float


class Restart(NamedTuple):
    """Gives a model back its first state, if it keeps any or if that is quick."""

    is_needed: bool


class ShareWeights(NamedTuple):
    """Lets the control read the submission's weights, where they equal its own."""


def _keep_freed_memory() -> None:
    """Otherwise the heap's history decides which calls pay for page faults. The threshold is the
    one that glibc's own adjustment ends at."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, -1)
    mallopt(_M_MMAP_THRESHOLD, 32 << 20)


def _pin_process_group(core: int) -> None:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getpgid(int(process.name)) == os.getpgrp():
                for thread in (process / "task").iterdir():
                    with suppress(ProcessLookupError):
                        os.sched_setaffinity(int(thread.name), {core})


class _Runner:
    def __init__(self, setup: Setup, connection: Connection) -> None:
        _keep_freed_memory()
        self._handshake = connection.fileno(), READY
        self._setup, self._gpu, self._core = setup, setup.gpu, setup.core
        _native.choose_device(setup.gpu)
        self._timer = _native.CallTimer(setup.gpu is not None)
        self._open = functools.cache(lambda key, size: Arena(size, setup.gpu, key))
        self._frameworks = Frameworks()
        # Submissions reuse their extensions' names, and one that is killed leaves its lock behind.
        os.environ.setdefault("TORCH_EXTENSIONS_DIR", setup.build_folder)
        self._problem = Problem(setup.problem, setup.gpu, setup.seed)
        if setup.gpu is not None:
            self._frameworks.bind(setup.gpu, None)
        torch = sys.modules.get("torch")
        if torch is not None and setup.gpu is not None and setup.submission is not None:
            total = torch.cuda.get_device_properties(setup.gpu).total_memory
            share = min((setup.memory_bytes or total / 2) / total, 1.0)
            torch.cuda.set_per_process_memory_fraction(share, setup.gpu)
        self._control = self._problem.reference() if setup.has_control else None
        self._problems_settings = Settings()
        self._leaves: list[tuple[str, Any]] = []
        self._about: dict[str, Any] = {}
        self._earlier_threads: set[threading.Thread] = set()

    def load(self) -> None:
        path, problem = self._setup.submission, self._problem
        start_s = time.monotonic()
        self._function = problem.submission(path) if path else problem.reference()
        self._is_quick_to_load = time.monotonic() - start_s < 0.25
        self._own_settings = Settings()

    def serve(self, request: Call | CopyAgain | Restart | ShareWeights) -> dict[str, Any]:
        if isinstance(request, Restart):
            if request.is_needed or self._is_quick_to_load:
                del self._function
                self._function = self._problem.reference()
            return {}
        if isinstance(request, ShareWeights):
            if self._problem.is_model:
                share_weights(self._function, self._control)
            return {}
        results = self._open(*request.results)
        if isinstance(request, CopyAgain):
            if request.after_s:
                time.sleep(request.after_s)
                self._join_new_threads()
            self._wait()
            self._copy(self._describe(results))
            self._wait()
            return self._about
        self._earlier_threads = set(threading.enumerate())
        if request.mode == "control":
            self._problems_settings.apply()
            return self._call(self._control, request, results)
        self._own_settings.apply()
        answer = self._call(self._function, request, results)
        self._own_settings = Settings()
        if self._core is not None:  # only now, so that it could compile on all of them
            _pin_process_group(self._core)
            self._core = None
        return answer

    def _join_new_threads(self) -> None:
        """Those that the last call started. Some never end, such as a compiler's."""
        end_s = time.monotonic() + _LONGEST_JOIN_S
        for each in set(threading.enumerate()) - self._earlier_threads:
            with suppress(RuntimeError):  # Python cannot join one that it did not start
                each.join(max(end_s - time.monotonic(), 0))

    def _call(self, function: Any, request: Call, results: Arena) -> dict[str, Any]:
        inputs, timeout_s = request.inputs, request.blocking_timeout_s
        arrays = [self._open(*inputs.arena).view(each) for each in inputs.places]
        arguments = arguments_of(inputs.pickled, arrays)
        written = [(f"input {index}", arrays[index]) for index in inputs.written]
        self._leaves = []  # frees the last result, so that every call gets the same addresses
        self._problem.seed(inputs.seed)

        def plain(name: str, leaf: Any) -> Any:
            if is_number(leaf):
                return leaf
            array = plain_array(name, leaf, self._gpu)
            return contiguous(array) if name in inputs.contiguous_results else array

        def take(leaves: list[tuple[str, Any]]) -> Copies:
            self._leaves = [(name, plain(name, each)) for name, each in leaves]
            return self._describe(results)

        def run() -> Copies:
            result = function(*arguments)
            copies = take([*leaves_of("the result", result), *written])
            if request.mode == "in_order":
                self._copy(copies)
            return [] if request.mode == "in_order" else copies

        def time_call() -> tuple[float, float | None, float | None, bool]:
            return self._timer.time(run, timeout_s, self._handshake)

        if request.mode == "poisoned":
            self._frameworks.poison_free_memory(POISON)
            with self._frameworks.poisoning_allocations(POISON):
                timing = _native.on_poisoned_heap(time_call)
        else:
            timing = time_call()
        about = self._about | {"timing": timing}
        if request.mode in ("timed", "control"):  # the same window, with nothing left to do
            about["empty"] = self._timer.time(lambda: take(self._leaves)[:0], timeout_s, None)
        return about

    def _describe(self, results: Arena) -> Copies:
        """Notes the form of the last result, and says how to copy it."""
        leaves = self._leaves
        named = [(name, each) for name, each in leaves if not is_number(each)]
        places, addresses = lay_out([each for _, each in named])
        self._about = {
            "arrays": {name: place for (name, _), place in zip(named, places, strict=True)},
            "numbers": {
                name: (getattr(each, "item", lambda x=each: x)(), type(each).__name__)
                for name, each in leaves
                if is_number(each)
            },
        }
        return copies_to(results, places, addresses) if end_of(places) <= results.size else []

    def _copy(self, copies: Copies) -> None:
        _native.copy_memory(self._gpu is not None, copies)

    def _wait(self) -> None:
        if self._gpu is not None:
            _native.wait_for_gpu()


def main(connection: Connection, _launcher: socket.socket) -> None:
    """It replies once its device is open, once it has loaded, and then to each request."""
    send, code, check_guard = reply, "error", None
    setup: Setup = connection.recv()
    try:
        runner = _Runner(setup, connection)
        send(connection, {})
        code, check_guard = "import", guard(_Runner)
        runner.load()
        code = "error"
        answer: dict[str, Any] = {}
        while True:
            check_guard()
            send(connection, answer)
            answer = runner.serve(connection.recv())
    except Rejected as rejection:
        send(connection, {"rejected": [rejection.code, rejection.reason]})
    except BaseException as error:
        traceback.print_exc()
        reason = (
            str(error)
            if isinstance(error, InputError)
            else describe(error, setup.submission or setup.problem)
        )
        send(
            connection,
            {"failed": ["memory" if shortage_behind(error) == "memory" else code, reason]},
        )
    connection.poll(None)
