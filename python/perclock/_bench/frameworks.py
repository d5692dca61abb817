"""Reaches the streams and allocators of PyTorch and CuPy, if the user has imported them."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from perclock import _native

# For the flush buffer, graphs and their memory, and CUPTI's records.
_WANTED_FREE_BYTES = 1 << 30


class _Torch:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._cuda = torch.cuda
        self._pool: Any = None

    def on_device(self, index: int) -> Any:
        return self._cuda.device(index)

    def stream(self) -> int:
        return int(self._cuda.current_stream().cuda_stream)

    def synchronize(self) -> None:
        self._cuda.synchronize()

    def on_stream(self, handle: int) -> Any:
        stream = self._cuda.ExternalStream(handle) if handle else self._cuda.default_stream()
        return self._cuda.stream(stream)

    @contextmanager
    def in_own_pool(self) -> Iterator[None]:
        if self._pool is None:
            self._pool = self._cuda.MemPool()
        # The pool takes only this thread's allocations, and backward has a thread of its own.
        one_thread = self._torch.autograd.set_multithreading_enabled(False)
        with one_thread, self._cuda.use_mem_pool(self._pool):
            yield

    def captured_bytes_in_use(self) -> int:
        # MemPool.snapshot drops a reference to the pool's id that it does not own (PyTorch 2.11).
        # From the 257th pool on, that id is an ordinary object, and Python's heap is corrupted.
        if self._pool is None:
            return 0
        ours = tuple(self._pool.id)
        segments = self._cuda.memory_snapshot()
        return sum(s["allocated_size"] for s in segments if tuple(s["segment_pool_id"]) == ours)

    def trim_cache(self) -> None:
        if self._cuda.mem_get_info()[0] < _WANTED_FREE_BYTES:
            self._cuda.empty_cache()

    def borrow(self, size: int) -> Any:
        with suppress(self._cuda.OutOfMemoryError):
            return self._torch.empty(size, dtype=self._torch.uint8, device="cuda")
        return None

    def poisoning_allocations(self, poison: int) -> Any:
        return nullcontext()

    def poison_free_memory(self, poison: int) -> None:
        """Allocates every free block, so that none is written while another thread owns it."""
        self._cuda.synchronize()
        held = []
        for size, stream, is_ours in sorted(self._free_blocks(), reverse=True):
            with self.on_stream(stream), self.in_own_pool() if is_ours else nullcontext():
                if (block := self.borrow(size)) is not None:
                    held.append(block.fill_(poison))
        self._cuda.synchronize()

    def _free_blocks(self) -> Iterator[tuple[int, int, bool]]:
        """The size and stream of each, and whether it is in the pool for captured calls."""
        if self._cuda.get_allocator_backend() != "native":
            if free := self._cuda.memory_reserved() - self._cuda.memory_allocated():
                yield free, self.stream(), False
            return
        ours = None if self._pool is None else tuple(self._pool.id)
        for segment in self._cuda.memory_snapshot():
            pool = tuple(segment["segment_pool_id"])
            if segment["device"] != self._cuda.current_device() or pool not in ((0, 0), ours):
                continue
            for block in segment["blocks"]:
                if block["state"] == "active_allocated":
                    continue
                # A request for over 1 MiB never goes to a small segment.
                piece = 1 << 20 if segment["segment_type"] == "small" else block["size"]
                for start in range(0, block["size"], piece):
                    yield min(piece, block["size"] - start), segment["stream"], pool == ours

    def forget_captured_events(self) -> None:
        """A pinned tensor that was freed in a capture leaves an event that can never be queried.

        The host allocator raises once for each, in whichever allocation comes next.
        """
        for _ in range(4096):
            with suppress(RuntimeError):
                self._torch.empty(1, device="cpu", pin_memory=True)
                return


class _CuPy:
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self._cuda = cupy.cuda
        self._pool = cupy.cuda.MemoryPool()

    def on_device(self, index: int) -> Any:
        return self._cuda.Device(index)

    def stream(self) -> int:
        return int(self._cuda.get_current_stream().ptr)

    def synchronize(self) -> None:
        self._cuda.runtime.deviceSynchronize()

    def on_stream(self, handle: int) -> Any:
        if not handle:
            return self._cuda.Stream.null
        if hasattr(self._cuda.Stream, "from_external"):
            return self._cuda.Stream.from_external(_StreamHandle(handle))
        return self._cuda.ExternalStream(handle)

    def in_own_pool(self) -> Any:
        return self._cuda.using_allocator(self._pool.malloc)

    def captured_bytes_in_use(self) -> int:
        return int(self._pool.used_bytes())

    def trim_cache(self) -> None:
        if self._cuda.runtime.memGetInfo()[0] < _WANTED_FREE_BYTES:
            self._cupy.get_default_memory_pool().free_all_blocks()

    def borrow(self, size: int) -> Any:
        with suppress(self._cuda.memory.OutOfMemoryError):
            return self._cupy.empty(size, dtype="uint8")
        return None

    def poisoning_allocations(self, poison: int) -> Any:
        def fill(_: object, mem_ptr: int, mem_size: int, **__: object) -> None:
            if mem_ptr:
                self._cuda.runtime.memsetAsync(mem_ptr, poison, mem_size, self.stream())

        members = {"name": "perclock", "malloc_postprocess": fill}
        return type("Poisoner", (self._cuda.MemoryHook,), members)()

    def poison_free_memory(self, poison: int) -> None:
        """Its pool does not list free blocks, so each is poisoned as it is handed out."""

    def forget_captured_events(self) -> None:
        """Its pool of pinned memory takes no harm from a capture."""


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
        self._on_gpu = False
        self._held: dict[int, object] = {}

    def __exit__(self, *_: object) -> None:
        self._held.clear()
        self._bindings.close()
        self._known.clear()

    def bind(self, gpu: int, stream: int | None) -> int:
        """Makes a GPU and a stream current in each, and returns the stream.

        By default that is the current one, PyTorch's before CuPy's.
        """
        self._on_gpu = True
        frameworks = self._in_use()
        for framework in frameworks:
            self._bindings.enter_context(framework.on_device(gpu))
            framework.trim_cache()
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
                    stack.callback(framework.forget_captured_events)
            if capturing:
                self._held.clear()
                stack.callback(self._held.clear)
            # A collection could free GPU memory, which would spoil the capture.
            if capturing and gc.isenabled():
                gc.disable()
                stack.callback(gc.enable)
            return stack.pop_all()

    def holding_results(self, calls: Sequence[Callable[[], object]]) -> list[Callable[[], object]]:
        """Each result is kept until its call comes round again, so that outputs rotate too.

        An allocator would otherwise give every call the block that the last one left in L2.
        """
        held = self._held

        def call_and_hold(index: int, call: Callable[[], object]) -> object:
            held[index] = None
            held[index] = result = call()
            return result

        return [partial(call_and_hold, index, call) for index, call in enumerate(calls)]

    def synchronize(self) -> None:
        for framework in self._in_use() if self._on_gpu else ():
            framework.synchronize()

    def captured_bytes_in_use(self) -> int:
        return sum(framework.captured_bytes_in_use() for framework in self._in_use())

    def borrow(self, size: int) -> _native.Tensor | None:
        """GPU memory from a cache that could not be emptied, since its blocks are partly in use."""
        arrays = (framework.borrow(size) for framework in self._in_use())
        return next((_native.Tensor(array) for array in arrays if array is not None), None)

    def poison_free_memory(self, poison: int) -> None:
        """With `poisoning_allocations`, it leaves the next call only poisoned GPU memory."""
        self._held.clear()
        for framework in self._in_use() if self._on_gpu else ():
            framework.poison_free_memory(poison)

    def poisoning_allocations(self, poison: int) -> ExitStack:
        with ExitStack() as stack:
            for framework in self._in_use() if self._on_gpu else ():
                stack.enter_context(framework.poisoning_allocations(poison))
            return stack.pop_all()

    def _in_use(self) -> list[_Torch | _CuPy]:
        """Asked each time, because a callable may import its framework at its first call."""
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        if "torch" not in self._known and torch is not None and torch.cuda.is_available():
            self._known["torch"] = _Torch(torch)
        if "cupy" not in self._known and cupy is not None and cupy.cuda.is_available():
            self._known["cupy"] = _CuPy(cupy)
        return list(self._known.values())
