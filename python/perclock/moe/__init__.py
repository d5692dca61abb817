"""Mixture-of-experts layers on FP4 or lossless weights, from the router's choice to the output.

    experts = perclock.moe.prepare(gate_up, down, activation="silu")
    y = perclock.moe.forward(x, experts, ids, weights)

Arrays and streams are treated as in `nvfp4`. Only `Experts` needs PyTorch.
"""

from typing import TYPE_CHECKING, Any

from perclock._layers.fp4 import Choice
from perclock._layers.linear import module_class
from perclock.moe._forward import choose, forward
from perclock.moe._prepared import Prepared, prepare

__all__ = ["Choice", "Prepared", "choose", "forward", "prepare"]

if TYPE_CHECKING:
    from perclock.moe._module import Experts as Experts
else:

    def __getattr__(name: str) -> Any:
        return module_class(__name__, name, "Experts")
