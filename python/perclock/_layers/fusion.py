"""Packed layers that share an input, and so share one matrix and one launch. It needs PyTorch."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Tensors = dict[str, Tensor]


class Fusion:
    """Each part stays a module with its own name and bias. Their buffers are the same tensor.

    This is also a forward pre-hook of the parts' parent. Within one call of the parent, the first
    part computes all outputs, and the others collect theirs. Anywhere else a part computes the
    whole product for itself, so nothing stale can be returned.
    """

    def __init__(self, parts: Sequence[torch.nn.Linear], may_stride: bool) -> None:
        self.sizes = [part.out_features for part in parts]
        self.starts = [0, *itertools.accumulate(self.sizes)]
        self.rows = self.starts[-1]
        # Not the parts themselves: a cycle would keep the weights alive until the collector runs.
        self.buffers = [part._buffers for part in parts]
        self._parameters = [part._parameters for part in parts]
        self._may_stride = may_stride
        self._is_open = False
        self._held: tuple[Tensor, object, Sequence[Tensor]] | None = None

    def __call__(self, _parent: torch.nn.Module, _args: object) -> None:
        # A parametrized bias is no longer among the parameters, and only its own part knows it.
        self._is_open, self._held = all("bias" in each for each in self._parameters), None

    def output(self, part: Any, x: Tensor, product: Callable[[Tensor, Any], Tensor]) -> Tensor:
        """`product` takes x and a bias for all rows."""
        index: int = part._place
        # A replica, as DataParallel makes, has parameters of its own.
        if not self._is_open or self._parameters[index] is not part._parameters:
            biases = [part.bias if i == index else None for i in range(len(self.sizes))]
            y = product(x, self._joined(biases))
            return y.narrow(-1, self.starts[index], self.sizes[index]).contiguous()
        held, state = self._held, (_version_of(x), part._format)
        if held is not None and held[0] is x and held[1] == state:
            outputs = held[2]
        else:
            y = product(x, self._joined([each["bias"] for each in self._parameters]))
            outputs = y.split_with_sizes(self.sizes, -1)
            self._held = x, state, outputs
        if index == len(self.sizes) - 1:
            self._is_open, self._held = False, None
        if outputs[index].requires_grad:  # autograd forbids writing to one view of several
            return outputs[index].clone(memory_format=torch.contiguous_format)
        return outputs[index] if self._may_stride else outputs[index].contiguous()

    def _joined(self, biases: list[Tensor | None]) -> Tensor | None:
        given = [each for each in biases if each is not None]
        if not given:
            return None
        pairs = zip(biases, self.sizes, strict=True)
        return torch.cat([given[0].new_zeros(size) if x is None else x for x, size in pairs])

    def share(self, image: Tensor) -> None:
        for buffers in self.buffers:
            buffers["packed_weight"] = image

    def part_of(self, whole: Tensors, index: int, row_scale: str) -> Tensors:
        """Of the stored tensors. `row_scale` names the one with a scale for all rows, or each."""

        def share_of(tensor: Tensor) -> Tensor:  # block scales have fewer rows
            start, end = (x * len(tensor) // self.rows for x in self.starts[index : index + 2])
            return tensor[start:end]

        own = {name: (share_of(x) if x.ndim else x).clone() for name, x in whole.items()}
        scales = own.get(row_scale)
        if scales is not None and not scales.is_meta and bool((scales == scales.max()).all()):
            own[row_scale] = scales.max()
        return own

    def __deepcopy__(self, memo: dict[int, Any]) -> "Fusion":
        clone: Fusion = memo.setdefault(id(self), object.__new__(Fusion))
        vars(clone).update(copy.deepcopy(vars(self) | {"_held": None}, memo))
        return clone

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled parts are separate layers. `{}.get` is a pre-hook that returns the arguments."""
        return getattr, ({}, "get")


def joined(parts: Sequence[Tensors], row_scale: str) -> Tensors:
    """The stored tensors of the parts' rows, one after another."""
    whole = {}
    for name, first in parts[0].items():
        some = [part[name].to(first.device) for part in parts]
        if name == row_scale:
            rows = (len(part["weight"]) for part in parts)
            pairs = zip(some, rows, strict=True)
            whole[name] = torch.cat([x.float().reshape(-1).expand(count) for x, count in pairs])
        elif first.itemsize == 1:  # PyTorch cannot join FP8 on every device
            whole[name] = torch.cat([x.view(torch.uint8) for x in some]).view(first.dtype)
        else:
            whole[name] = torch.cat(some)
    return whole


def _version_of(x: Tensor) -> int | None:
    """It shows a write between two parts. Their parent's code is known to have none of its own."""
    return None if torch.compiler.is_compiling() or x.is_inference() else int(x._version)
