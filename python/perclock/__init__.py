"""Is your kernel faster, or was it the clock?

result = perclock.compare({"old": old, "new": new}, inputs=(x,))
print(result)
"""

import sys as _sys
from pathlib import Path as _Path

from perclock import _native, integrations, lossless, moe, mxfp4, nvfp4
from perclock._bench.api import compare, measure
from perclock._bench.case import Case
from perclock._bench.do_bench import do_bench
from perclock._bench.studies import sweep, tune
from perclock._errors import DeviceError, FindingWarning, InputError
from perclock._judge.api import judge
from perclock._judge.result import Judgement, Submission
from perclock._models.account import Conversion
from perclock._models.api import convert, from_pretrained
from perclock._result import (
    Comparison,
    Estimate,
    Failure,
    Finding,
    Kernel,
    Measurement,
    Result,
    load,
)

__version__ = _native.version()

# torch.export.load needs the layers' operators, and they need PyTorch 2.4.
if hasattr(_sys.modules.get("torch.library"), "register_fake"):
    from perclock._layers import operators as _operators  # noqa: F401
    from perclock.moe import _operators as _moe_operators  # noqa: F401

__all__ = [
    "Case",
    "Comparison",
    "Conversion",
    "DeviceError",
    "Estimate",
    "Failure",
    "Finding",
    "FindingWarning",
    "InputError",
    "Judgement",
    "Kernel",
    "Measurement",
    "Result",
    "Submission",
    "compare",
    "convert",
    "do_bench",
    "from_pretrained",
    "get_include",
    "integrations",
    "judge",
    "load",
    "lossless",
    "measure",
    "moe",
    "mxfp4",
    "nvfp4",
    "sweep",
    "tune",
]


def get_include() -> str:
    """The folder to give a compiler, so that a plug-in can include <perclock/plugin.h>."""
    return str(_Path(__file__).parent / "include")
