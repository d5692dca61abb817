"""The referee's view of the runners, and of the inputs that they share."""

import importlib
import random
import signal
import socket
from typing import Any, Literal

from perclock import _native
from perclock._judge.arrays import Arena, Place, Rejected, copies_to, end_of, lay_out, plain_array
from perclock._judge.problem import Problem
from perclock._judge.processes import Failed, Process
from perclock._judge.runner import Call, CopyAgain, Inputs, Setup

Results = dict[str, Any]  # by the way to each array; a number is an array without axes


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
        self._seeds = random.Random(seed)
        self._original, self._shared = GrowingArena(gpu), GrowingArena(gpu)
        self.written: list[int] = []

    def new_seed(self) -> int:
        return self._seeds.getrandbits(31)

    def draw(self, seed: int | None = None) -> None:
        seed = self.new_seed() if seed is None else seed
        self.pickled, arrays = self._problem.inputs(seed)
        self.call_seed = random.Random(seed).getrandbits(31)
        arrays = [plain_array(f"input {i}", each, self._gpu) for i, each in enumerate(arrays)]
        self._places, addresses = lay_out(arrays)
        for arena in self._original, self._shared:
            arena.grow(end_of(self._places))
        self._copy(copies_to(self._original.now, self._places, addresses))

    def originals(self) -> list[Any]:
        return [self._original.now.view(each) for each in self._places]

    def offer(self) -> Inputs:
        self._copy([(self._shared.now.address, self._original.now.address, end_of(self._places))])
        return Inputs(self._shared.name, self._places, self.pickled, self.call_seed, self.written)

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
        self.process.signal(signal.SIGCONT)
        answer = self.receive()
        self.process.signal(signal.SIGSTOP)
        return answer

    def call(
        self,
        mode: Literal["poisoned", "in_order", "timed"],
        inputs: SharedInputs,
        blocking_timeout_s: float | None = None,
    ) -> None:
        self.last = self.ask(Call(mode, inputs.offer(), self._results.name, blocking_timeout_s))
        self.was_copied_late = self._results.grow(end_of(list(self.places().values())))
        if self.was_copied_late:
            self.copy_again()

    def copy_again(self, after_s: float = 0) -> None:
        self.last |= self.ask(CopyAgain(self._results.name, after_s))

    def places(self) -> dict[str, Place]:
        return {name: Place(*each) for name, each in self.last["arrays"].items()}

    def results(self) -> Results:
        """Views, which the next call overwrites."""
        found = {name: self._results.now.view(place) for name, place in self.places().items()}
        for name, (value, kind) in self.last["numbers"].items():
            found[name] = importlib.import_module("numpy").asarray(value, kind)
        return found
