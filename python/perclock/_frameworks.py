"""Points PyTorch and CuPy at perclock's streams, if the user has imported them."""

import gc
import sys
from contextlib import AbstractContextManager, ExitStack
from typing import Any


class _Torch:
    def __init__(self, torch: Any) -> None:
        self._cuda = torch.cuda
        self._pool: Any = None

    def on_device(self, index: int) -> Any:
        return self._cuda.device(index)

    def stream(self) -> int:
        return int(self._cuda.current_stream().cuda_stream)

    def on_stream(self, handle: int) -> Any:
        stream = self._cuda.ExternalStream(handle) if handle else self._cuda.default_stream()
        return self._cuda.stream(stream)

    def in_own_pool(self) -> Any:
        if self._pool is None:
            self._pool = self._cuda.MemPool()
        return self._cuda.use_mem_pool(self._pool)


class _CuPy:
    def __init__(self, cupy: Any) -> None:
        self._cuda = cupy.cuda
        self._pool = cupy.cuda.MemoryPool()

    def on_device(self, index: int) -> Any:
        return self._cuda.Device(index)

    def stream(self) -> int:
        return int(self._cuda.get_current_stream().ptr)

    def on_stream(self, handle: int) -> Any:
        if not handle:
            return self._cuda.Stream.null
        if hasattr(self._cuda.Stream, "from_external"):
            return self._cuda.Stream.from_external(_StreamHandle(handle))
        return self._cuda.ExternalStream(handle)

    def in_own_pool(self) -> Any:
        return self._cuda.using_allocator(self._pool.malloc)


class _StreamHandle:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


def current_device() -> str:
    """PyTorch can have chosen a GPU that CUDA has not yet been told of."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        return f"cuda:{torch.cuda.current_device()}"
    return "cuda"


class Frameworks(AbstractContextManager["Frameworks"]):
    """The frameworks during one run. At its end they are as they were."""

    def __init__(self) -> None:
        self._known: dict[str, _Torch | _CuPy] = {}
        self._bindings = ExitStack()

    def __exit__(self, *_: object) -> None:
        self._bindings.close()
        self._known.clear()

    def bind(self, gpu: int, stream: int | None) -> int:
        """Makes a GPU and a stream current in each, and returns the stream.

        By default that is the current one, PyTorch's before CuPy's.
        """
        frameworks = self._in_use()
        for framework in frameworks:
            self._bindings.enter_context(framework.on_device(gpu))
        if stream is None:
            stream = next((each.stream() for each in frameworks if each.stream()), 0)
        self._bindings.enter_context(self.redirect(stream, capturing=False))
        return stream

    def redirect(self, stream: int, capturing: bool) -> ExitStack:
        """Sends their launches to a stream, until the stack is closed."""
        with ExitStack() as stack:
            for framework in self._in_use():
                if framework.stream() != stream:
                    stack.enter_context(framework.on_stream(stream))
                # A graph goes on using memory that its calls have freed, so nobody else may get it.
                if capturing:
                    stack.enter_context(framework.in_own_pool())
            # A collection could free GPU memory, which would spoil the capture.
            if capturing and gc.isenabled():
                gc.disable()
                stack.callback(gc.enable)
            return stack.pop_all()

    def _in_use(self) -> list[_Torch | _CuPy]:
        """Asked each time, because a callable may import its framework at its first call."""
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        if "torch" not in self._known and torch is not None and torch.cuda.is_available():
            self._known["torch"] = _Torch(torch)
        if "cupy" not in self._known and cupy is not None and cupy.cuda.is_available():
            self._known["cupy"] = _CuPy(cupy)
        return list(self._known.values())
