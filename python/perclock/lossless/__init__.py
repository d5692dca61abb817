"""BF16 and FP8 weights, packed without loss, and a GEMM that decodes them as it reads them.

    packed = perclock.lossless.pack(w)
    y = perclock.lossless.linear(x, packed)

Arrays are NumPy's (with ml_dtypes), PyTorch's or CuPy's. `pack` and `unpack` also work on the CPU.
On a GPU the work goes to the current stream and only `pack` waits for it, so a graph can capture
the rest. `Linear` is a `torch.nn.Module`, and alone needs PyTorch.
"""

from typing import TYPE_CHECKING, Any

from perclock._layers.fp4 import Choice
from perclock._layers.linear import module_class
from perclock.lossless._model import pack_model
from perclock.lossless._packed import Packed, choose, linear, pack, unpack, workspace_bytes

__all__ = [
    "Choice",
    "Packed",
    "choose",
    "linear",
    "pack",
    "pack_model",
    "unpack",
    "workspace_bytes",
]

if TYPE_CHECKING:
    from perclock.lossless._module import Linear as Linear
else:

    def __getattr__(name: str) -> Any:
        return module_class(__name__, name)
