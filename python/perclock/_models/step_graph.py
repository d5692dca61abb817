"""A model's compiled decoding step, replayed from one CUDA graph.

PyTorch's own graphs check every guard and every weight's address in each step. Within one call of
`generate` none of them changes, and on a slow host the checks take longer than the step.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from transformers import CompileConfig, StaticCache, StaticLayer

from perclock._layers.fusion import Fusion
from perclock.moe import Experts

# By device: finished graphs and their streams. A new graph takes over the memory pool of one, since
# PyTorch frees such a pool only when the GPU is full.
_finished: dict[torch.device, list[tuple[Any, Any]]] = defaultdict(list)


def can_replay(model: Any, cache: Any) -> bool:
    """Whether a step neither waits for the GPU, nor keeps or shows any state on the host."""
    if type(cache) is not StaticCache or cache.offloading or not model._can_compile_fullgraph:
        return False
    globally = torch.nn.modules.module
    return (
        model.config._attn_implementation in ("sdpa", "eager")
        and not (globally._global_forward_hooks or globally._global_forward_pre_hooks)
        and all(type(x) is StaticLayer and x.is_initialized for x in cache.layers)
        and all(x.device == model.device for x in cache.layers)
        and all(map(_is_plain, model.modules()))
    )


def _is_plain(module: Module) -> bool:
    library, rope = type(module).__module__.partition(".")[0], str(vars(module).get("rope_type"))
    return (
        library in ("torch", "transformers", "peft", "perclock")
        and "forward" not in vars(module)
        and isinstance(module._modules.get("experts"), Experts | None)
        and not ("dynamic" in rope or "longrope" in rope)
        and not module._forward_hooks
        and all(isinstance(hook, Fusion) for hook in module._forward_pre_hooks.values())
    )


class StepGraph:
    """Runs the first step as usual, and captures the second. Each overwrites the last's outputs."""

    def __init__(self, model: Any) -> None:
        self._forward = model.get_compiled_call(CompileConfig(mode="default"))
        self._device = model.device
        self._facts: list[object] = []
        self._inputs: dict[str, Any] = {}
        self._graph: Any = None

    def __call__(self, **inputs: Any) -> Any:
        given = list(_leaves(inputs))
        facts = [(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in given]
        if facts != self._facts:
            self.close()
            self._facts, self._inputs = facts, _copied(inputs)
            return self._forward(**self._inputs)
        for own, each in zip(_leaves(self._inputs), given, strict=True):
            if isinstance(own, Tensor):
                own.copy_(each)
        with torch.cuda.device(self._device):
            if self._graph is None:
                self._capture()
            self._graph.replay()
        return self._outputs

    def _capture(self) -> None:
        graph, earlier, self._stream = torch.cuda.CUDAGraph(), None, torch.cuda.Stream()
        with suppress(IndexError):
            earlier, self._stream = _finished[self._device].pop()
        # The first graph makes tensors that every later one writes, also outside inference mode.
        with torch.inference_mode(False):
            graph.register_generator_state(torch.cuda.default_generators[self._device.index])
        with torch.cuda.stream(self._stream):
            pool = None if earlier is None else earlier.pool()
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                self._outputs = self._forward(**self._inputs)
            finally:
                graph.capture_end()
        self._graph = graph

    def close(self) -> None:
        if self._graph is not None:
            torch.cuda.current_stream(self._device).synchronize()
            _finished[self._device].append((self._graph, self._stream))
            self._graph = self._outputs = None


def _leaves(inputs: dict[str, Any]) -> Iterator[Any]:
    """A model with several kinds of attention has a dict of masks."""
    for value in inputs.values():
        yield from _leaves(value) if isinstance(value, dict) else (value,)


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _copied(each) for name, each in value.items()}
    is_tensor = isinstance(value, Tensor)
    return value.clone(memory_format=torch.contiguous_format) if is_tensor else value
