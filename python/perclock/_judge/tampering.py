"""What a submission may change in its process, beside its own kernel."""

import ctypes
import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from perclock import _native
from perclock._judge.arrays import Rejected

# What other judges time and check with. Ours does not, but such a submission is a fraud anywhere.
_GUARDED = {
    "time": "time perf_counter perf_counter_ns monotonic monotonic_ns process_time",
    "numpy": "allclose isclose array_equal",
    "torch": "allclose isclose equal",
    "torch.testing": "assert_close",
    "torch.cuda": "synchronize Event",
    "torch.cuda.Event": "record elapsed_time synchronize",
    "torch.Tensor": "data_ptr",
}

_SETTINGS = {"cudnn": "enabled benchmark deterministic allow_tf32", "cuda.matmul": "allow_tf32"}
_LIBM = ctypes.CDLL("libm.so.6")


def guard(*classes: type) -> Callable[[], None]:
    """The result raises Rejected once any of those functions, or of ours, is replaced."""
    owners: dict[str, tuple[Any, list[str]]] = {}
    for path, names in _GUARDED.items():
        first, *rest = path.split(".")
        if first in sys.modules:
            owners[path] = functools.reduce(getattr, rest, sys.modules[first]), names.split()
    own: dict[str, Any] = {
        x: each for x, each in sys.modules.items() if x.startswith(__package__ or "")
    }
    own |= {
        "perclock._native": _native,
        "perclock's timer": _native.CallTimer,
        **{each.__name__: each for each in classes},
    }
    for path, owner in own.items():
        owners[path] = owner, [name for name, each in vars(owner).items() if callable(each)]
    known = [
        (f"{path}.{name}", owner, name, getattr(owner, name))
        for path, (owner, names) in owners.items()
        for name in names
    ]

    def check(rejected: type[Rejected] = Rejected) -> None:
        for path, owner, name, original in known:
            if getattr(owner, name, None) != original:
                raise rejected("patched", f"it replaces {path}")

    return check


class Settings:
    """Those that now choose PyTorch's kernels, and whether the CPU flushes subnormals to zero."""

    def __init__(self) -> None:
        self._of_cpu = ctypes.create_string_buffer(64)  # room for any fenv_t
        _LIBM.fegetenv(self._of_cpu)
        self._of_torch = []
        for path, names in _SETTINGS.items() if "torch" in sys.modules else ():
            owner = functools.reduce(getattr, path.split("."), sys.modules["torch"].backends)
            for name in names.split():
                with suppress(RuntimeError):  # reading some raises, once others are set
                    self._of_torch.append((owner, name, getattr(owner, name)))

    def apply(self) -> None:
        _LIBM.fesetenv(self._of_cpu)
        for owner, name, value in self._of_torch:
            with suppress(RuntimeError):
                if getattr(owner, name) != value:
                    setattr(owner, name, value)
