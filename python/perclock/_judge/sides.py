"""The referee's view of the runners, and of the inputs that they share."""

import importlib
import math
import random
import signal
import socket
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from perclock import _native
from perclock._judge.arrays import Arena, Place, Rejected, copies_to, end_of, lay_out, plain_array
from perclock._judge.problem import Problem
from perclock._judge.processes import Failed, Process
from perclock._judge.runner import Call, CopyAgain, Inputs, Mode, Setup

Results = dict[str, Any]  # by the way to each array; a number is an array without axes


class Window(NamedTuple):
    elapsed_s: float
    cycles: float | None
    host_s: float | None
    is_late: bool  # the blocking kernel gave up, so it holds some of the host's time


class GrowingArena:
    """Runners may still have the earlier ones open, so those stay."""

    def __init__(self, gpu: int | None) -> None:
        self._gpu = gpu
        self._all = [Arena(0, gpu)]

    @property
    def now(self) -> Arena:
        return self._all[-1]

    @property
    def name(self) -> tuple[str | bytes, int]:
        return self.now.key, self.now.size

    def grow(self, size: int) -> bool:
        """Returns whether it had to."""
        if is_short := size > self.now.size:
            self._all.append(Arena(max(size, 3 * self.now.size // 2), self._gpu))
        return is_short


class SharedInputs:
    """The runners read them from one place, so that no address favours either."""

    def __init__(self, problem: Problem, gpu: int | None, seed: int) -> None:
        self._problem, self._gpu = problem, gpu
        self._seed = seed
        self._original, self._shared = GrowingArena(gpu), GrowingArena(gpu)
        self.written: list[int] = []
        self.contiguous_results: set[str] = set()
        self.shapes_vary = False
        self._places: list[Place] = []

    def start(self, series: str) -> None:
        """Each series has inputs of its own, which the run's seed decides."""
        self._seeds = random.Random(f"{self._seed} {series}")

    def draw(self) -> None:
        self.pickled, arrays = self._problem.inputs(self._seeds.getrandbits(31))
        self.call_seed = self._seeds.getrandbits(31)
        arrays = [plain_array(f"input {i}", each, self._gpu) for i, each in enumerate(arrays)]
        places, addresses = lay_out(arrays)
        self.shapes_vary |= bool(self._places) and places != self._places
        self._places = places
        for arena in self._original, self._shared:
            arena.grow(end_of(self._places))
        self._copy(copies_to(self._original.now, self._places, addresses))

    def originals(self) -> list[Any]:
        return [self._original.now.view(each) for each in self._places]

    def flip_last_bits(self) -> None:
        """Of each real number."""
        for place in self._places:
            if "float" in place.dtype and place.size:
                self._original.now.bits(place, self._original.now.view(place).dtype.itemsize)[
                    ...
                ] ^= 1

    def withdraw(self) -> Inputs:
        """Erases their values, so that a runner can prepare a call but not begin it."""
        for place in self._places:
            self._shared.now.bits(place)[...] = 0
        self._copy([])
        return Inputs(
            self._shared.name,
            self._places,
            self.pickled,
            self.call_seed,
            self.written,
            self.contiguous_results,
        )

    def offer(self) -> None:
        self._copy([(self._shared.now.address, self._original.now.address, end_of(self._places))])

    def changed(self) -> list[int]:
        """By the last call, and not among the results."""
        return [
            index
            for index, place in enumerate(self._places)
            if index not in self.written
            and (self._shared.now.bits(place) != self._original.now.bits(place)).any()
        ]

    def _copy(self, copies: list[tuple[int, int, int]]) -> None:
        _native.copy_memory(self._gpu is not None, copies)
        if self._gpu is not None:
            _native.wait_for_gpu()


class Side:
    """A runner. It is stopped between its turns, so its threads cannot disturb the other's."""

    def __init__(
        self,
        launcher: socket.socket,
        setup: Setup,
        results: GrowingArena,
        timeout_s: float | None = None,
        memory_bytes: int | None = None,
    ) -> None:
        self.process = Process(
            launcher, "perclock._judge.runner", timeout_s=timeout_s, memory_bytes=memory_bytes
        )
        self.process.send(setup)
        self._results = results
        self.last: dict[str, Any] = {}
        self.blocking_timeout_s: float | None = None  # with one, its calls are gated
        self.most_result_bytes = math.inf
        self.was_copied_late = False  # the last result had no room at first

    def receive(self) -> dict[str, Any]:
        answer: dict[str, Any] = self.process.receive()
        if "failed" in answer:
            raise Failed(*answer["failed"])
        if "rejected" in answer:
            raise Rejected(*answer["rejected"])
        return answer

    def ask(self, request: object) -> dict[str, Any]:
        self.process.send(request)
        return self._resume()

    def _resume(self) -> dict[str, Any]:
        self.process.signal(signal.SIGCONT)
        answer = self.receive()
        self.process.signal(signal.SIGSTOP)
        return answer

    def call(self, mode: Mode, inputs: SharedInputs) -> None:
        self.ask(Call(mode, inputs.withdraw(), self._results.name, self.blocking_timeout_s))
        inputs.offer()
        self.process.answer_ready()
        self.last = self._resume()
        if (size := end_of(list(self.places().values()))) > self.most_result_bytes:
            raise Rejected("form", f"its result has {size:,} bytes, far more than the reference's")
        self.was_copied_late = self._results.grow(size)
        if self.was_copied_late:
            self.copy_again()

    def window(self, which: Literal["timing", "empty"] = "timing") -> "Window":
        return Window(*self.last[which])

    def gate_if_it_can(self, call: Callable[[], object]) -> None:
        """Not if it waits for the GPU. But an early call may still load kernels, or capture."""
        self.blocking_timeout_s = min(0.05 + 4 * (self.window().host_s or 0), 0.25)
        for _ in range(3):
            call()
            if not self.window().is_late:
                return
        self.blocking_timeout_s = None

    def copy_again(self, after_s: float = 0) -> None:
        self.last |= self.ask(CopyAgain(self._results.name, after_s))

    def places(self) -> dict[str, Place]:
        return {name: Place(*each) for name, each in self.last["arrays"].items()}

    def results(self) -> Results:
        """Views, which the next call overwrites."""
        found = {name: self._results.now.view(place) for name, place in self.places().items()}
        for name, (value, kind) in self.last["numbers"].items():
            found[name] = importlib.import_module("numpy").asarray(
                value, None if kind == "int" else kind
            )
        return found
