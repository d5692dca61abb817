"""Which packed weights a user's CUDA graphs read. It needs PyTorch.

A graph holds their address and their layout, and the layout can depend on the values.
"""

import time
import traceback

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from perclock import _native

UNSEEN_BY_GRAPH = (
    "a CUDA graph has captured this layer, and could not read these values; "
    "delete the graph, load them, and capture the layer again"
)

# Their graphs are never replayed once a weight has moved.
_SAFE_CAPTURERS = {
    "torch._inductor.cudagraph_trees",
    "perclock._models.step_graph",
    "perclock._bench.run",
}

_graphs = WeakIdKeyDictionary()  # by storage


def note_capture(weight: Tensor) -> None:
    """The current stream is capturing a call that reads it."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    if _SAFE_CAPTURERS.isdisjoint(callers):
        stream = torch.cuda.current_stream(weight.device).cuda_stream
        _graphs[weight.untyped_storage()] = [_native.GraphLifetime(stream), *_graphs_of(weight)]


def _graphs_of(weight: Tensor) -> list[_native.GraphLifetime]:
    return [each for each in _graphs.get(weight.untyped_storage(), ()) if not each.has_ended]


def is_captured(weight: Tensor) -> bool:
    if not _graphs_of(weight):
        return False
    # CUDA reports a graph's end from a thread of its own, once the last replay is over.
    torch.cuda.synchronize(weight.device)
    time.sleep(0.02)
    return bool(_graphs_of(weight))
