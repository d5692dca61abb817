"""The `perclock` fixture, and options to save its measurements and check for regressions."""

import shutil
import sys
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from perclock import _native
from perclock._bench.api import compare, measure
from perclock._bench.studies import sweep
from perclock._errors import InputError
from perclock._result import Result

_DEFAULTS = {
    "device": "cuda:N, a GPU's UUID, or host",
    "regime": "interleaved, sustained or both",
    "budget": "the time for each measurement, such as 0.3s",
}
_VOIDING = ("wrong_output", "no_work")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("perclock")
    for name, about in _DEFAULTS.items():
        group.addoption(f"--perclock-{name}", help=f"{about}; a test's own argument comes first")
    group.addoption("--perclock-save", metavar="FILE", help="write all measurements to this file")
    group.addoption("--perclock-gate", metavar="FILE", help="fail on a regression from this file")
    group.addoption(
        "--perclock-margin", default="0.5%", help="for regressions (default %(default)s)"
    )
    group.addoption("--perclock-spread", help="of the regression check, as for perclock diff")
    group.addoption(
        "--perclock-allow", metavar="LIST", help="missing, incomplete, unlike or inconclusive"
    )


class _CheckTest(pytest.Item):
    """The regression check as the last test, so that pytest's totals and JUnit files show it."""

    def __init__(self, *, judge: Callable[[], tuple[bool, str]], **node: Any) -> None:
        super().__init__(**node)
        self._judge = judge

    def runtest(self) -> None:
        holds, text = self._judge()
        if not holds:
            pytest.fail(text.partition("\n\n")[0], pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, "perclock's regression check"


class _Recorder:
    """Keeps a session's results. At its end it saves them, and judges them."""

    def __init__(self, config: pytest.Config) -> None:
        self._run = _native.Outcome.gathering("pytest")
        self._has_measured = False
        self._report: list[str] = []
        _native.check_defaults(*(config.getoption(f"perclock_{each}") for each in _DEFAULTS))
        self._save, old = (_path(config, f"perclock_{each}") for each in ("save", "gate"))
        if (self._save or old) and config.getoption("numprocesses", None):
            raise InputError("measurements cannot run side by side; leave out -n")
        if self._save and old and self._save.resolve() == old.resolve():
            raise InputError("--perclock-save would replace the run that --perclock-gate reads")
        if self._save:
            _native.check_writable(self._save)
        rules = (config.getoption(f"perclock_{each}") for each in ("margin", "spread", "allow"))
        self._check = _native.RegressionCheck(old, *rules) if old else None

    def add(self, test: str, result: Result) -> None:
        self._has_measured = True
        self._run.gather(test, result._outcome)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield  # to whatever selects or shuffles the tests
        if check := self._check:
            judge = partial(check.judge, self._run, sys.maxsize)
            items.append(
                _CheckTest.from_parent(session, name="gate", nodeid="perclock::gate", judge=judge)
            )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.config.getoption("collectonly"):
            return
        if session.exitstatus == pytest.ExitCode.INTERRUPTED or session.shouldfail:
            self._run.mark_stopped("pytest ended early")
        passes = self._saved(self._save) if self._save else True
        if self._check:
            holds, text = self._check.judge(self._run, shutil.get_terminal_size().columns)
            passes &= holds
            self._report.append(text)
        elif self._has_measured:
            self._report += map(_printable, _times_of(Result(self._run)))
        if self._has_measured:
            self._report += map(_printable, _warnings_of(Result(self._run)))
        if not passes and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _saved(self, path: Path) -> bool:
        if not self._has_measured:
            self._report.append(f"Nothing was measured, so {path} is left as it was.")
            return False
        try:
            self._run.save(path)
        except (OSError, InputError) as error:
            self._report.append(f"The measurements could not be saved: {error}")
            return False
        self._report.append(f"The measurements are in {path}.")
        return True

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._report:
            terminalreporter.section("perclock")
            terminalreporter.write_line("\n".join(each.rstrip() for each in self._report))


_RECORDER = pytest.StashKey[_Recorder]()


def _path(config: pytest.Config, option: str) -> Path | None:
    given = config.getoption(option)
    return None if given is None else config.invocation_params.dir / Path(given).expanduser()


def _times_of(result: Result) -> list[str]:
    return [
        f"{each.time_s.value * 1e6:12.3f} µs  {each.regime:11}  {each.experiment}: {each.name}"
        for each in result.measurements
        if each.time_s
    ]


def _warnings_of(result: Result) -> list[str]:
    return list(dict.fromkeys(f"{each.code}: {each.message}" for each in result.findings))


def _printable(line: str) -> str:
    return line if line.isprintable() else repr(line)[1:-1]


def pytest_configure(config: pytest.Config) -> None:
    try:
        config.stash[_RECORDER] = _Recorder(config)
    except (InputError, OSError) as error:
        raise pytest.UsageError(f"perclock: {error}") from None
    config.pluginmanager.register(config.stash[_RECORDER], "perclock-recorder")


class Bench:
    """`perclock.measure`, `compare` and `sweep`, whose results are kept under the test's name.

    A wrong output, or a call that did no work, fails the test.
    """

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._test = request.node.nodeid
        self._recorder = request.config.stash[_RECORDER]
        given = {name: request.config.getoption(f"perclock_{name}") for name in _DEFAULTS}
        self._defaults = {name: value for name, value in given.items() if value is not None}

    def measure(self, work: Any, **options: Any) -> Result:
        return self._run(measure, work, options)

    def compare(self, cases: Any, **options: Any) -> Result:
        return self._run(compare, cases, options)

    def sweep(self, make: Any, **options: Any) -> Result:
        return self._run(sweep, make, options)

    __call__ = measure

    def _run(self, job: Callable[..., Result], work: Any, options: dict[str, Any]) -> Result:
        defaults = dict(self._defaults)
        if "calls" in options:  # which fixes both
            defaults.pop("budget", None)
            defaults.pop("regime", None)
        try:
            result = job(work, **defaults | options)
        except BaseException as error:
            if so_far := getattr(error, "perclock_result", None):
                self._recorder.add(self._test, so_far)
            raise
        self._recorder.add(self._test, result)
        faults = [each.message for each in result.findings if each.code in _VOIDING]
        faults += [f"{each.name!r} failed: {each.message}" for each in result.failures]
        if faults:
            pytest.fail("\n".join(faults), pytrace=False)
        return result


@pytest.fixture
def perclock(request: pytest.FixtureRequest) -> Bench:
    """Measures a callable or a workload: `perclock(fn)`, `perclock.compare({...})`."""
    return Bench(request)
