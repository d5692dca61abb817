"""Helion hands over its best candidates together, when it times them again."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from helion.autotuner.benchmarking import interleaved_bench
from helion.runtime.settings import Settings

from perclock._bench.autotuning import race
from perclock._bench.case import Call
from perclock._bench.run import can_run


def benchmark(fns: Sequence[Call], **options: Any) -> list[float]:
    """A race stops when it has its answer, so ranks of a collective would fall out of step."""
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    if is_distributed or not can_run():
        return list(interleaved_bench(fns, **options))
    return race(fns)


def install(undo: ExitStack) -> None:
    own_init = Settings.__init__

    def init(settings: Any, **given: Any) -> None:
        own_init(settings, **{"autotune_benchmark_fn": benchmark, **given})

    undo.enter_context(mock.patch.object(Settings, "__init__", init))
