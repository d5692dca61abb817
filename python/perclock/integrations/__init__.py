"""perclock inside other tools.

perclock.integrations.enable("triton", "inductor", "helion")
"""

import importlib
from contextlib import ExitStack

from perclock._errors import InputError

__all__ = ["disable", "enable"]

_AUTOTUNERS = ("triton", "inductor", "helion")
_enabled: dict[str, ExitStack] = {}


def _checked(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in _AUTOTUNERS:
            raise InputError(f"{name!r}: expected one of {', '.join(_AUTOTUNERS)}")
    return names


def enable(*autotuners: str) -> None:
    """Makes "triton", "inductor" or "helion" time its candidates through perclock.

    Call it before the kernels are defined. It raises ImportError if one is not installed.
    """
    if not autotuners:
        raise InputError(f"name some of {', '.join(_AUTOTUNERS)}")
    modules = {
        name: importlib.import_module(f"{__name__}._{name}") for name in _checked(autotuners)
    }
    for name, module in modules.items():
        if name not in _enabled:
            with ExitStack() as undo:
                module.install(undo)
                _enabled[name] = undo.pop_all()


def disable(*autotuners: str) -> None:
    """Gives them, or by default all, their own timers back. What they have picked stays."""
    for name in _checked(autotuners) or tuple(_enabled):
        _enabled.pop(name, ExitStack()).close()
