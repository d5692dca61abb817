"""What perclock raises and warns of, and how it words the user's own exceptions."""

import errno
import sys
import traceback
from pathlib import Path

from perclock._native import DeviceError, InputError

__all__ = ["DeviceError", "FindingWarning", "InputError", "describe"]

InputError.__doc__ = "The request was wrong, or asks for what this device lacks."
DeviceError.__doc__ = "The request was valid, but the device or its environment failed."
InputError.__module__ = DeviceError.__module__ = "perclock"

_CUDA_OUT_OF_MEMORY = 2  # PyTorch gives it as `error_code`, and CuPy as `status`


class FindingWarning(UserWarning):
    """A finding from `do_bench`, which has no result to put it in. It starts with the code."""


def shortage_behind(error: BaseException | None) -> str:
    """What ran out, if that caused the error: "memory", "space" on a disk, or else ""."""
    out_of_memory = getattr(sys.modules.get("torch.cuda"), "OutOfMemoryError", MemoryError)
    for _ in range(16):  # a compiler wraps the errors of its cache
        if isinstance(error, (MemoryError, out_of_memory)):
            return "memory"
        if getattr(error, "error_code", getattr(error, "status", None)) == _CUDA_OUT_OF_MEMORY:
            return "memory"
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return "space"
        error = None if error is None else error.__cause__ or error.__context__
    return ""


def describe(error: BaseException, file: Path | None = None) -> str:
    """One line, such as "ValueError: too wide (bench.py, line 12)". It prefers that file."""
    text = " ".join(traceback.format_exception_only(error)[-1].split())
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not Path(frame.filename).is_relative_to(Path(__file__).parent)
    ]
    frames = [frame for frame in frames if Path(frame.filename) == file] or frames
    if isinstance(error, SyntaxError) and error.filename:
        text += f" ({Path(error.filename).name}, line {error.lineno})"
    elif frames:
        # The deepest line of the file that was entered first is the user's own.
        own = [frame for frame in frames if frame.filename == frames[0].filename][-1]
        text += f" ({Path(own.filename).name}, line {own.lineno})"
    return text.encode(errors="replace").decode()
