"""The judge's processes. A *launcher* imports PyTorch once, and forks them on request.

Each has a supervisor, which keeps the end of its output, watches its memory, and ends it and its
own children once the requester hangs up. Requests are pickles, but replies are JSON, so a
submission cannot run code in the process that reads them.
"""

import atexit
import ctypes
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

READY = b"\0\0\0\2{}"  # an empty reply, as a Connection frames it
_LOG_BYTES = 4000
_WATCH_S = 0.02
_PR_SET_CHILD_SUBREAPER = 36

_PROGRAM = """
import sys
descriptor, preloads, *sys.path[:] = sys.argv[1:]
del sys.argv[1:]
from perclock._judge.processes import serve
serve(int(descriptor), preloads)
"""


class Failed(Exception):
    """A process could not do what it was asked."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code, self.reason = code, reason


class _Start(NamedTuple):
    module: str  # whose `main` it runs
    memory_bytes: int | None
    environment: dict[str, str]
    folder: str
    path: list[str]


_launchers: dict[tuple[str, str | None], tuple["subprocess.Popen[bytes]", socket.socket]] = {}


@atexit.register
def _end_launchers() -> None:
    for process, requests in _launchers.values():
        requests.close()
        process.kill()  # in a fork of its parent, this does nothing
        process.wait()


def _search_path() -> list[str]:
    """The current folder comes last, since submissions there may be called copy.py."""
    return sorted(map(str, sys.path), key=lambda each: Path(each).resolve() == Path.cwd())


def launcher_with(preloads: str, environment: dict[str, str]) -> socket.socket:
    """It stays for later calls, and ends with this process. `preloads` is a module, or empty."""
    key = preloads, environment.get("OMP_NUM_THREADS")  # which an import reads
    if key not in _launchers or _launchers[key][0].poll() is not None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), preloads, *_search_path()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the caller alone
            )
        _launchers[key] = process, ours
    return _launchers[key][1]


class Process:
    """Runs `main(connection, launcher)` of a module. `timeout_s` is for all its replies."""

    def __init__(
        self,
        launcher: socket.socket,
        module: str,
        *,
        timeout_s: float | None = None,
        memory_bytes: int | None = None,
        environment: dict[str, str] | None = None,
    ) -> None:
        self.waited_s, self.log = 0.0, ""
        self.timeout_s = timeout_s
        self._pid: int | None = None
        self._ending: list[str] | None = None
        (data, their_data), (status, their_status) = socket.socketpair(), socket.socketpair()
        with their_data, their_status:
            ends = [their_data.fileno(), their_status.fileno(), launcher.fileno()]
            socket.send_fds(launcher, [b"."], ends)
        self._data, self._status = Connection(data.detach()), Connection(status.detach())
        self._status.send(
            _Start(
                module,
                memory_bytes,
                environment or dict(os.environ),
                str(Path.cwd()),
                _search_path(),
            )
        )

    def send(self, request: object) -> None:
        with suppress(OSError):  # `receive` says why
            self._data.send(request)

    def answer_ready(self) -> None:
        """Native code waits for this one byte, once it has sent READY."""
        with suppress(OSError):
            os.write(self._data.fileno(), b".")

    def receive(self) -> Any:
        start_s = time.monotonic()
        try:
            if self._pid is None:
                self._pid = self._status.recv()
            left_s = None if self.timeout_s is None else max(self.timeout_s - self.waited_s, 0)
            ready = wait([self._data, self._status], left_s)
            if not ready:
                raise Failed("timeout", f"it did not finish within {self.timeout_s:g} s")
            if self._data in ready:
                return json.loads(self._data.recv_bytes())
        except (EOFError, OSError, ValueError):
            self._status.poll(5)
        finally:
            self.waited_s += time.monotonic() - start_s
        raise Failed(*self.close())

    def signal(self, number: int) -> None:
        if self._pid is not None and self._ending is None:
            with suppress(ProcessLookupError):
                os.killpg(self._pid, number)

    def close(self) -> list[str]:
        """Waits until it has gone, and so has left the GPU. Returns why it ended."""
        if self._ending is None:
            self._ending = ["crash", "its process was lost"]
            with self._data, self._status, suppress(EOFError, OSError):
                with suppress(OSError):
                    self._status.send(None)
                if self._pid is None:
                    self._status.recv()
                self._ending, self.log = self._status.recv()
        return self._ending


def reply(connection: Connection, message: object) -> None:
    connection.send_bytes(json.dumps(message).encode())


def serve(descriptor: int, preloads: str) -> None:
    """The launcher. It runs nothing of what it imports, so that it has no threads to fork."""
    for name in preloads, "perclock._judge.referee":
        with suppress(Exception):  # a process that needs it says why
            importlib.import_module(name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=descriptor) as requests:
        while ends := socket.recv_fds(requests, 1, 3)[1]:
            if os.fork() == 0:
                try:
                    requests.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _supervise(*ends)
                finally:
                    os._exit(0)
            for each in ends:
                os.close(each)
    os._exit(0)


def _supervise(data: int, status_descriptor: int, launcher: int) -> None:
    status = Connection(status_descriptor)
    start: _Start = status.recv()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    log_out, log_in = os.pipe()
    if (pid := os.fork()) == 0:
        status.close()
        _work(start, data, launcher, log_in)
    os.close(data)
    os.set_blocking(log_out, False)
    ending, log = None, b""
    try:
        status.send(pid)
        while ending is None:
            is_dismissed = status in wait([status, log_out], _WATCH_S)
            ending = _ending_of(pid, start.memory_bytes) or (["", ""] if is_dismissed else None)
            with suppress(BlockingIOError):
                log = (log + os.read(log_out, 1 << 16))[-_LOG_BYTES:]
    finally:
        _kill_descendants(pid)
    status.send((ending, log.decode(errors="replace")))
    status.poll(None)  # to close with an unread message would reset the connection


def _kill_descendants(worker: int) -> None:
    """Not just its process group, since ninja gives each compiler one of its own."""
    with suppress(ProcessLookupError):
        os.killpg(worker, signal.SIGKILL)
    children = [worker]
    while children:  # their own children become ours
        for each in children:
            os.kill(each, signal.SIGKILL)
            os.waitpid(each, 0)
        children = [
            int(x.name) for x in Path("/proc").glob("[0-9]*") if _parent_of(x) == os.getpid()
        ]


def _parent_of(process: Path) -> int | None:
    with suppress(OSError, IndexError):
        return int((process / "stat").read_bytes().rpartition(b")")[2].split()[1])
    return None


def _ending_of(pid: int, memory_bytes: int | None) -> list[str] | None:
    """Why it has ended, or must."""
    if ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if ended.si_code == os.CLD_EXITED:
            return ["crash", f"it exited with the code {ended.si_status}"]
        return ["crash", f"it was ended by a signal: {signal.strsignal(ended.si_status)}"]
    with suppress(OSError, ValueError):
        _, resident, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
        if memory_bytes and (resident - shared) * os.sysconf("SC_PAGE_SIZE") > memory_bytes:
            return ["memory", f"it took more than {memory_bytes / 1e9:.3g} GB of the host's memory"]
    return None


def _work(start: _Start, data: int, launcher: int, log: int) -> NoReturn:
    try:
        os.setsid()
        for stream in sys.stdout, sys.stderr:
            os.dup2(log, stream.fileno())
            stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        for each in data, launcher:
            os.set_inheritable(each, False)
        os.environ.clear()
        os.environ.update(start.environment)
        os.chdir(start.folder)
        sys.path[:] = start.path
        importlib.import_module(start.module).main(Connection(data), socket.socket(fileno=launcher))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
