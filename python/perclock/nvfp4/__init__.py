"""NVFP4: an exact quantizer, a reader of checkpoints, and a GEMM for any GPU from sm_80 up.

    weights = perclock.nvfp4.prepare(perclock.nvfp4.quantize(w))
    y = perclock.nvfp4.linear(x, weights)

Arrays are NumPy's, PyTorch's or CuPy's, and come back in the same framework, on the same device.
On a GPU the work goes to the current stream and only `prepare` waits for it, so a graph can capture
the rest. `Linear` is a `torch.nn.Module`, and alone needs PyTorch.
"""

from typing import TYPE_CHECKING, Any

from perclock._layers.fp4 import Choice, Prepared, choose, linear, prepare
from perclock._layers.linear import module_class
from perclock.nvfp4._format import Quantized, dequantize, quantize
from perclock.nvfp4._load import load

__all__ = [
    "Choice",
    "Prepared",
    "Quantized",
    "choose",
    "dequantize",
    "linear",
    "load",
    "prepare",
    "quantize",
]

if TYPE_CHECKING:
    from perclock.nvfp4._module import Linear as Linear
else:

    def __getattr__(name: str) -> Any:
        return module_class(__name__, name)
