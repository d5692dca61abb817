"""Triton asks for one configuration's time after another, and compares them only at the end.

So each gets a promise, and the first comparison races them all.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any
from unittest import mock

from triton.backends.nvidia.driver import CudaDriver
from triton.runtime.autotuner import Autotuner

from perclock._bench.autotuning import race
from perclock._bench.case import Call
from perclock._bench.run import can_run

_waiting = threading.local()


class _Timing(list[float]):
    """One time for each quantile that was asked for. It is empty until it is first read."""

    def __init__(self, call: Call, quantiles: int) -> None:
        super().__init__()
        self._call: Call | None = call
        self._quantiles = quantiles
        self._rivals = _waiting.__dict__.setdefault("timings", [])
        self._rivals.append(self)

    def _settled(self) -> list[float]:
        if self._call is not None:
            _waiting.__dict__.pop("timings", None)
            times = race([each._call for each in self._rivals])
            for each, time in zip(self._rivals, times, strict=True):
                each.extend([time] * each._quantiles)
                each._call = None
        return self.copy()

    def __lt__(self, other: list[float]) -> bool:
        return self._settled() < list(other)

    def __gt__(self, other: list[float]) -> bool:
        return self._settled() > list(other)

    def __iter__(self) -> Iterator[float]:
        return iter(self._settled())

    def __getitem__(self, index: Any) -> Any:
        return self._settled()[index]


def install(undo: ExitStack) -> None:
    own_timer = CudaDriver.get_benchmarker
    own_prune = Autotuner.prune_configs
    own_cache: Any = getattr(Autotuner, "check_disk_cache", None)

    def get_benchmarker(driver: Any) -> Callable[..., Any]:
        def timer(call: Call, quantiles: Sequence[float] | None = None, **options: Any) -> Any:
            if not quantiles or options or not can_run():
                return own_timer(driver)(call, quantiles=quantiles, **options)
            call()  # Triton expects the errors of compiling here
            timing = _Timing(call, len(quantiles))
            # Nothing will compare it, and its call holds the kernel's arguments.
            return list(timing) if getattr(_waiting, "is_lone", False) else timing

        return timer

    def prune_configs(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        """A tuning starts with this. One that raised may have left promises behind."""
        _waiting.__dict__.pop("timings", None)
        configs = own_prune(tuner, *args, **kwargs)
        _waiting.is_lone = len(configs) == 1
        return configs

    def check_disk_cache(tuner: Any, key: tuple[Any, ...], configs: Any, bench: Any) -> Any:
        """The key leaves out the timer, so one timer's picks would pass for the other's."""
        return own_cache(tuner, key and (*key, "perclock"), configs, bench)

    undo.enter_context(mock.patch.object(CudaDriver, "get_benchmarker", get_benchmarker))
    undo.enter_context(mock.patch.object(Autotuner, "prune_configs", prune_configs))
    if own_cache is not None:
        undo.enter_context(mock.patch.object(Autotuner, "check_disk_cache", check_disk_cache))
