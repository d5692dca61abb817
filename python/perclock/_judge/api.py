"""`perclock.judge`, and the command of that name."""

import json
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from perclock import _native
from perclock._bench.frameworks import current_device
from perclock._bench.options import quantity, read_options, wrong_type
from perclock._errors import DeviceError, InputError
from perclock._judge.result import Judgement, Submission

File = str | os.PathLike[str]

_lock = threading.Lock()  # two at once would disturb each other's times


def judge(
    problem: File,
    submissions: File | Iterable[File] | Mapping[str, File],
    *,
    device: object = None,
    margin: float | str | None = None,
    budget: float | str = 1.0,
    timeout: float | str = 180.0,
    memory: int | str | None = None,
    tolerance: float | str | None = None,
    seed: int | None = None,
) -> Judgement:
    """Checks each submission against a problem's reference, times it against that, and ranks them.

    Each runs in a process of its own, but with your rights: this is no security sandbox.

    Args:
        problem: A Python file with KernelBench's `Model`, `get_inputs` and `get_init_inputs`; or
            with `reference(*inputs)` and `make_inputs(seed)`.
        submissions: Files with `ModelNew`, or `kernel(*inputs)`. A mapping gives their names.
        device: "cuda:N", a GPU's UUID, or "host". By default the current GPU.
        margin: Smaller differences are ties. By default 1%, and 5% on the host.
        budget: The most time for timing each, in seconds or as "300ms".
        timeout: For each, with its import and compilation.
        memory: For each, in bytes or as "8GB". By default half of the host's, and of the GPU's.
        tolerance: The typical error that is allowed. By default it follows the reference's own.
        seed: For the inputs and weights. By default a new one, which no submission can know.

    Raises:
        InputError: The request or the problem was wrong.
        DeviceError: There is no usable GPU, or too little memory for the problem.
        KeyboardInterrupt: Its `perclock_result` holds those that were judged.
    """
    from perclock._judge.referee import Request

    options = read_options("judge", {"device": device, "seed": seed})[0]
    chosen = options.get("device") or current_device()
    problem_path, files = _existing("problem", problem), _named(submissions)
    memory_bytes = _amount("memory", memory, _native.parse_bytes, 1e6, 1e15, "1MB to 1000TB")
    half_of_host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2
    with (
        _lock,
        tempfile.TemporaryDirectory(prefix="perclock-", ignore_cleanup_errors=True) as folder,
    ):
        timeout_s = (
            _amount("timeout", timeout, _native.parse_seconds, 1e-3, 86400, "1ms to a day") or 180.0
        )
        request = Request(
            problem_path,
            [_existing("submission", each) for each in files.values()],
            chosen,
            _core_for(chosen),
            options.get("seed", secrets.randbits(53)),  # any reader of JSON holds so many
            _amount("margin", margin, _native.parse_percent, 1e-5, 1, "0.001% to 100%"),
            _amount("budget", budget, _native.parse_seconds, 1e-3, 1800, "1ms to 30min") or 1.0,
            timeout_s,
            max(timeout_s, 600),
            None if memory_bytes is None else int(memory_bytes),
            int(memory_bytes or half_of_host),
            _amount("tolerance", tolerance, _native.parse_percent, 0, 1, "0% to 100%"),
            Path(folder),
        )
        return _run(request, os.fspath(problem), files)


def _core_for(device: str) -> int | None:
    """One for both sides. On a busy host, a team of threads can take a hundred times as long."""
    if device.strip().lower() != "host" or "OMP_NUM_THREADS" in os.environ:
        return None
    return secrets.choice(list(os.sched_getaffinity(0)))


def _run(request: Any, problem: str, files: dict[str, File]) -> Judgement:
    from perclock._judge.processes import Failed, Process, launcher_with

    def receive() -> dict[str, Any]:
        try:
            answer: dict[str, Any] = referee.receive()
        except Failed as error:
            raise DeviceError(f"{problem}: while it was checked, {error.reason}") from None
        for key, kind in ("input_error", InputError), ("device_error", DeviceError):
            if key in answer:
                raise kind(_printable(answer[key]))
        return answer

    def judgement() -> Judgement:
        about = {"schema": "perclock-judge/1", "problem": problem, "seed": request.seed, **facts}
        whole = about | {"complete": len(judged) == len(files), "submissions": judged}
        return Judgement(_printable(json.dumps(whole, ensure_ascii=False)))

    environment = dict(os.environ) | ({} if request.core is None else {"OMP_NUM_THREADS": "1"})
    launcher = launcher_with(
        "torch" if b"torch" in request.problem.read_bytes() else "", environment
    )
    referee = Process(
        launcher,
        "perclock._judge.referee",
        timeout_s=request.problem_timeout_s,
        environment=environment,
    )
    facts: dict[str, Any] = {}
    judged: list[dict[str, Any]] = []
    try:
        referee.send(request)
        facts = receive()
        referee.timeout_s = None
        for name, file in files.items():
            judged.append(asdict(Submission(name, os.fspath(file), **receive())))
    except BaseException as error:
        with suppress(AttributeError):
            if facts:
                error.perclock_result = judgement()  # type: ignore[attr-defined]
        raise
    finally:
        referee.close()
    return judgement()


def _printable(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text.encode(errors="replace").decode()


def _existing(what: str, file: object) -> Path:
    if not isinstance(file, str | os.PathLike):
        raise wrong_type(what, "the path of a Python file", file)
    path = Path(file).expanduser().absolute()
    try:
        path.open("rb").close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(_printable(f"{what} {os.fspath(file)!r:.200}: {cause}")) from None
    return path


def _named(given: File | Iterable[File] | Mapping[str, File]) -> dict[str, File]:
    """By their files' stems; or, where two share one, by their paths."""
    if isinstance(given, Mapping):
        named = {str(name): file for name, file in given.items()}
    else:
        is_one = isinstance(given, str | os.PathLike) or not isinstance(given, Iterable)
        files: list[Any] = [given] if is_one else list(given)  # type: ignore[arg-type]
        stems = [_existing("submission", each).stem for each in files]
        named = {}
        for stem, file in zip(stems, files, strict=True):
            name = first = stem if stems.count(stem) == 1 else os.fspath(file)
            for repeat in range(2, len(named) + 2):
                name = f"{first} ({repeat})" if name in named else name
            named[name] = file
    if not named:
        raise InputError("submissions: there are none")
    return named


def _amount(
    option: str, value: object, parse: Callable[[str], float], least: float, most: float, span: str
) -> float | None:
    amount = None if value is None else quantity(parse, option, value)
    if amount is not None and not least <= amount <= most:
        raise InputError(f"{option}={value}: it must be from {span}")
    return amount


def judge_for_command_line(files: list[Path], typed: dict[str, str]) -> tuple[str, str, str]:
    """A judgement's JSON; or else the words of an InputError, or of a DeviceError."""
    options: dict[str, Any] = typed | ({"seed": int(typed["seed"])} if "seed" in typed else {})
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        return judge(files[0], files[1:], **options)._listing.json, "", ""
    except InputError as error:
        return "", str(error), ""
    except (DeviceError, OSError) as error:
        return "", "", str(error)
    except KeyboardInterrupt as interrupt:
        if (so_far := getattr(interrupt, "perclock_result", None)) is None:
            sys.stderr.write("interrupted\n")
            os._exit(130)
        return so_far._listing.json, "", ""
