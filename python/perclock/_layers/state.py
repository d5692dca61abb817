"""How packed layers are moved and pickled. It needs PyTorch."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from perclock._errors import InputError


def discards_values(fn: Callable[[Tensor], Tensor], image: Tensor) -> bool:
    """Whether `fn` is `to_empty`'s. Kernels must never follow the offsets in what that leaves."""
    try:
        if fn(image.new_empty(1, device="meta")).is_meta:
            return False
    except RuntimeError:
        return False  # it copies, and a meta tensor has nothing to copy
    if image.is_meta:
        return True
    token = list(os.urandom(8))
    return bool(fn(image.new_tensor(token)).tolist() != token)


def is_filling_up(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    free, total = torch.cuda.mem_get_info(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return bool(free + cached < total / 4)


def put_in_pickle(state: dict[str, Any], stored: dict[str, Tensor]) -> None:
    """The stored tensors take the place of `packed_weight`."""
    # A marker stays, so that torch.load's map_location moves it.
    token = list(os.urandom(8))
    marker = state["_buffers"]["packed_weight"].new_tensor(token)
    state["_buffers"] = state["_buffers"] | {"packed_weight": marker}
    # `pickle` cannot load FP8.
    as_bytes = {
        name: ((each.view(torch.uint8) if each.itemsize == 1 else each).cpu(), each.dtype)
        for name, each in stored.items()
    }
    state["stored"] = as_bytes, token


def take_from_pickle(state: dict[str, Any]) -> dict[str, Tensor] | None:
    """The stored tensors, if it has any. `packed_weight` then tells only their device."""
    stored, token = state.pop("stored", (None, None))
    if stored is None:
        return None
    marker = state["_buffers"]["packed_weight"]
    if not marker.is_meta and marker.tolist() != token:
        raise InputError(
            "this file fills its tensors only after a packed layer has read them; "
            "save it without _use_new_zipfile_serialization=False"
        )
    return {name: data.view(dtype) for name, (data, dtype) in stored.items()}
