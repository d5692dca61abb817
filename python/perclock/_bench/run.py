"""Hands a run to the engine."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from perclock import _native
from perclock._bench.case import Case, Prepared, details_of
from perclock._bench.frameworks import Frameworks, current_device
from perclock._bench.options import text
from perclock._bench.script import Scripts
from perclock._errors import InputError
from perclock._result import Result

# The engine has a lock too, but a thread would wait for that one while holding the GIL.
_lock = threading.RLock()


@contextmanager
def _turn() -> Iterator[None]:
    # A thread that Python did not start, such as autograd's, is one that the run is waiting for.
    may_wait = not threading.current_thread().name.startswith("Dummy-")
    if not _lock.acquire(blocking=may_wait):
        raise InputError(
            "a run cannot start inside another's backward pass; if a kernel tunes itself there, "
            "call it once before you measure it"
        )
    try:
        yield
    finally:
        _lock.release()


def run(job: str, cases: Sequence[Case], options: dict[str, Any]) -> _native.Outcome:
    device = options.get("device") or current_device()
    with _turn(), Frameworks() as frameworks, Scripts(frameworks) as scripts:
        on_host = device.strip().lower() == "host"
        requests = [(text("name", case.name), _work(case, on_host, frameworks)) for case in cases]
        gpu, stream = _native.gpu_index(device), options.get("stream")
        if gpu is not None and any(_calls_python(case) for case in cases):
            stream = frameworks.bind(gpu, stream)
        outcome = _native.run(job, requests, options, device, stream, scripts.load)
    return _unless_it_failed(outcome)


def study(
    job: str,
    work: str | Callable[[dict[str, str]], Case],
    over: Sequence[tuple[str, Sequence[str]]],
    objective: str | None,
    options: dict[str, Any],
) -> _native.Outcome:
    """`work` is a workload string, or makes the case for one value of each key."""
    device = options.get("device") or current_device()
    workload = text("workload", work) if isinstance(work, str) else None
    with _turn(), Frameworks() as frameworks, Scripts(frameworks) as scripts:
        gpu, stream = _native.gpu_index(device), options.get("stream")
        if gpu is not None and (workload is None or _calls_python(Case(workload))):
            stream = frameworks.bind(gpu, stream)

        def make(values: dict[str, str]) -> Prepared | str:
            assert callable(work)
            return _work(work(values), gpu is None, frameworks)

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


def _work(case: Case, on_host: bool, frameworks: Frameworks) -> Prepared | str:
    if not isinstance(case.work, str):
        try:
            return Prepared(case, on_host=on_host, frameworks=frameworks)
        except (InputError, TypeError) as error:
            if case.name is None:
                raise
            raise type(error)(f'"{case.name}": {error}') from None
    if details := details_of(case):
        raise InputError(
            f"{case.work}: a workload string describes itself, and takes no {details[0]}"
        )
    return case.work.encode(errors="replace").decode()
