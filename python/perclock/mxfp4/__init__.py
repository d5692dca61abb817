"""MXFP4, the format of gpt-oss: a quantizer, a reader of checkpoints, and the GEMM of `nvfp4`.

    weights = perclock.mxfp4.prepare(perclock.mxfp4.quantize(w))
    y = perclock.mxfp4.linear(x, weights)

Arrays and streams are treated as in `nvfp4`. Only `Linear` needs PyTorch.
"""

from typing import TYPE_CHECKING, Any

from perclock._layers.fp4 import Choice, Prepared, choose, linear, prepare
from perclock._layers.linear import module_class
from perclock.mxfp4._format import Quantized, dequantize, load, quantize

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
    from perclock.mxfp4._module import Linear as Linear
else:

    def __getattr__(name: str) -> Any:
        return module_class(__name__, name)
