"""Hands a run to the engine."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from perclock import _native
from perclock._bench.case import Case, Prepared, details_of
from perclock._bench.code import label
from perclock._bench.frameworks import Frameworks, current_device
from perclock._bench.inputs import Inputs
from perclock._bench.options import text
from perclock._bench.outputs import FirstResult
from perclock._bench.script import Scripts
from perclock._errors import InputError
from perclock._result import Result

# The engine has a lock too, but a thread would wait for that one while holding the GIL.
_lock = threading.RLock()


def _acquire() -> bool:
    # A thread that Python did not start, such as autograd's, is one that the run is waiting for.
    return _lock.acquire(blocking=not threading.current_thread().name.startswith("Dummy-"))


def can_run() -> bool:
    """False in the backward pass of a call that is being measured."""
    if acquired := _acquire():
        _lock.release()
    return acquired


@contextmanager
def _turn() -> Iterator[None]:
    if not _acquire():
        raise InputError(
            "a run cannot start inside another's backward pass; if a kernel tunes itself there, "
            "call it once before you measure it"
        )
    try:
        yield
    finally:
        _lock.release()


def run(
    job: str, cases: Sequence[Case], options: dict[str, Any], inputs: Inputs | None = None
) -> _native.Outcome:
    device = options.get("device") or current_device()
    with _turn(), Frameworks() as frameworks, Scripts(frameworks) as scripts:
        compares = len(cases) > 1 and "race" not in options
        work = _Preparer(device.strip().lower() == "host", frameworks, inputs, compares)
        # Without inputs, a mistake in a case is named even where there is no GPU.
        prepared = [] if inputs else [work(case) for case in cases]
        gpu, stream = _native.gpu_index(device), options.get("stream")
        if gpu is not None and any(_calls_python(case) for case in cases):
            stream = frameworks.bind(gpu, stream)
        if inputs:
            inputs.open(frameworks, device, options.get("cache"))
            prepared = [work(case) for case in cases]
        requests = [(text("name", x.name), each) for x, each in zip(cases, prepared, strict=True)]
        outcome = _native.run(job, requests, options, device, stream, scripts.load)
    return _unless_it_failed(outcome)


def study(
    job: str,
    work: str | Callable[[dict[str, str]], Case],
    over: Sequence[tuple[str, Sequence[str]]],
    objective: str | None,
    options: dict[str, Any],
    inputs: Inputs | None = None,
) -> _native.Outcome:
    """`work` is a workload string, or makes the case for one value of each key."""
    device = options.get("device") or current_device()
    workload = text("workload", work) if isinstance(work, str) else None
    with _turn(), Frameworks() as frameworks, Scripts(frameworks) as scripts:
        gpu, stream = _native.gpu_index(device), options.get("stream")
        if gpu is not None and (workload is None or _calls_python(Case(workload))):
            stream = frameworks.bind(gpu, stream)
        if inputs:
            inputs.open(frameworks, device, options.get("cache"))
            options = {"cache": "warm" if gpu is None else "cold", **options}
        prepare = _Preparer(gpu is None, frameworks, inputs, compares=job == "tune")

        def make(values: dict[str, str]) -> Prepared | str:
            assert callable(work)
            return prepare(work(values))

        outcome = _native.study(
            job, workload, over, make, objective, options, device, stream, scripts.load
        )
    return _unless_it_failed(outcome)


def _unless_it_failed(outcome: _native.Outcome) -> _native.Outcome:
    """Raises whatever ended the run early, with what it had measured as `perclock_result`."""
    try:
        outcome.raise_failure()
    except BaseException as error:
        with suppress(AttributeError):
            error.perclock_result = Result(outcome)  # type: ignore[attr-defined]
        raise
    return outcome


def _calls_python(case: Case) -> bool:
    return not isinstance(case.work, str) or case.work.split(",")[0].strip().lower() == "py"


class _Preparer:
    def __init__(
        self, on_host: bool, frameworks: Frameworks, inputs: Inputs | None, compares: bool
    ) -> None:
        self._on_host = on_host
        self._frameworks = frameworks
        self._inputs = inputs
        self._first = FirstResult() if compares else None

    def __call__(self, case: Case) -> Prepared | str:
        if isinstance(case.work, str):
            if details := details_of(case) or (["inputs"] if self._inputs else []):
                raise InputError(
                    f"{case.work}: a workload string describes itself, and takes no {details[0]}"
                )
            return case.work.encode(errors="replace").decode()
        if self._inputs and callable(case.work):
            return self._inputs.prepare(case, case.name or label(case.work))
        try:
            if self._inputs:
                raise TypeError("with inputs, a case is one function of them, not a list")
            # A check of the user's own knows better what may differ.
            remark = self._first.remark_on if self._first and case.check is None else None
            return Prepared(case, on_host=self._on_host, frameworks=self._frameworks, remark=remark)
        except (InputError, TypeError) as error:
            if case.name is None:
                raise
            raise type(error)(f'"{case.name}": {error}') from None
