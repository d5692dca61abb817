"""Inductor needs each candidate's time at once, so each is sampled from a rested GPU."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch._inductor.runtime import benchmarking

from perclock._bench.autotuning import sample
from perclock._bench.case import Call
from perclock._bench.do_bench import gradient_clearer, summarise
from perclock._bench.run import can_run

_SAMPLING_MS = 50


def install(undo: ExitStack) -> None:
    own_timer = benchmarking.benchmarker.benchmark_gpu

    def benchmark_gpu(
        call: Call,
        *,
        quantiles: Sequence[float] | None = None,
        grad_to_none: Iterable[Any] | None = None,
        **options: Any,
    ) -> Any:
        # In its deterministic mode, Inductor's own timer decides what may be timed at all.
        is_banned = getattr(torch._inductor.config, "deterministic", False)
        if is_banned or not torch.cuda.is_available() or not can_run():
            asked = {"quantiles": quantiles, "grad_to_none": grad_to_none}
            return own_timer(call, **options, **{k: v for k, v in asked.items() if v is not None})
        times = sample(call, gradient_clearer(grad_to_none), _SAMPLING_MS)
        return summarise(times, quantiles and quantiles[:1], options.get("return_mode", "median"))

    undo.enter_context(mock.patch.object(benchmarking.benchmarker, "benchmark_gpu", benchmark_gpu))
