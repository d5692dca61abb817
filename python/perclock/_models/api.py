"""`perclock.convert` and `perclock.from_pretrained`. Each imports PyTorch when it is called."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from perclock._errors import InputError
from perclock._layers.fp4_tensor import FP4_BLOCKS
from perclock._models.account import Conversion

Format = Literal["nvfp4", "mxfp4", "lossless"]
_CHOICES = '"nvfp4", "mxfp4" or "lossless"'


@dataclass(frozen=True)
class Request:
    weights: str | None
    skip: tuple[str, ...]
    converts_head: bool
    fuses: bool

    @property
    def rounds(self) -> bool:
        return self.weights in FP4_BLOCKS


def _request(weights: object, skip: Iterable[str] | str | None, head: bool, fuse: bool) -> Request:
    if weights not in (None, *FP4_BLOCKS, "lossless"):
        raise InputError(f"weights={weights!r}: expected {_CHOICES}")
    patterns = (skip,) if isinstance(skip, str) else tuple(skip or ())
    if not all(isinstance(each, str) for each in patterns):
        raise InputError('skip: expected patterns of names, such as ["mlp.down_proj"]')
    if weights is None and (patterns or head):
        raise InputError(f"skip= and convert_head= need weights={_CHOICES}")
    return Request(None if weights is None else str(weights), patterns, bool(head), bool(fuse))


def convert(
    model: Any,
    weights: Format,
    *,
    skip: Iterable[str] | str | None = None,
    convert_head: bool = False,
    fuse: bool = True,
) -> Conversion:
    """Replaces the linear layers of a `torch.nn.Module` in place, and returns an account.

    It leaves out the output head, embeddings, tied weights, routers and LoRA adapters.

    Args:
        weights: "nvfp4" rounds them to 4.5 bits, and "mxfp4" to 4.25 with more error. "lossless"
            packs BF16 into about 70% of its size.
        skip: More layers to leave out. A pattern matches whole parts of a name, with * and ?.
        convert_head: Also converts the output head, unless it is tied.
        fuse: Runs layers that share an input, such as q, k and v, in one launch.
    """
    if weights is None:
        raise InputError(f"weights=None: expected {_CHOICES}")
    request = _request(weights, skip, convert_head, fuse)
    from perclock._models.in_memory import convert_in_place

    return convert_in_place(model, request)


def from_pretrained(
    name_or_path: str | os.PathLike[str],
    weights: Format | None = None,
    *,
    skip: Iterable[str] | str | None = None,
    convert_head: bool = False,
    fuse: bool = True,
    **options: Any,
) -> Any:
    """Loads a model of transformers from a hub or a folder, one layer at a time.

    Layers in FP4 or FP8 run as they are stored. The account is the result's `conversion`.

    Args:
        weights: What the other linear layers become, as for `convert`. With None they stay.
        options: For transformers' `from_pretrained`, such as `device_map`, `dtype` or `revision`.
    """
    request = _request(weights, skip, convert_head, fuse)
    try:
        from perclock.integrations._transformers import load
    except ImportError as error:
        raise ImportError(
            f"perclock.from_pretrained needs PyTorch and transformers 5.17 or newer: {error}"
        ) from error
    return load(os.path.expanduser(name_or_path), request, options)  # noqa: PTH111 (it may be no path)
