"""Untimed calls on clones of the inputs, to learn what a function computes and what it writes."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from perclock._bench.agreement import (
    Agreement,
    Leaves,
    compare,
    default_tolerance,
    is_floating,
    leaves_of,
    type_of,
)
from perclock._bench.clones import (
    Cloner,
    bytes_of,
    gradient_of,
    has_layout_of,
    has_strides,
    home_of,
    is_changed,
    is_same_view,
    overlap,
    snapshot,
)
from perclock._errors import InputError

Function = Callable[..., object]
_Pair = tuple[str, Any, Any, float]  # a name, ours, the expected one, and its default tolerance
_INDEX_TYPES = ("int32", "int64", "uint32", "uint64")


@dataclass
class Outcome:
    """What one call left. Inputs are known by their index."""

    result: Any  # as it was returned, for the user's check
    returned: Leaves  # its arrays and numbers, copied
    after: list[Any]  # the inputs
    changed: set[int]
    returns: list[int | None]  # for each of `returned`, the input that it is
    new_arrays: list[Any]  # those of the result that share no memory with an input


def _scaled(array: Any, factor: float, offset: float = 0) -> Any:
    if home_of(array) == "torch":
        wide = array.detach().float() if array.itemsize == 1 else array.detach()
        return (wide * factor + offset).to(array.dtype)
    return (array * factor + offset).astype(array.dtype)


def far_from(array: Any) -> Any:
    """Values that no rounding of it comes near, and that nothing added to it would leave alone."""
    wide = array.detach().float() if home_of(array) == "torch" and array.itemsize == 1 else array
    return _scaled(array, -0.5, 1 + 2 * abs(wide).max().item())


def _reversed(array: Any) -> Any:
    return (
        sys.modules["torch"].flip(array.detach(), [0]) if home_of(array) == "torch" else array[::-1]
    )


class Trials:
    def __init__(self, cloner: Cloner, tolerance: float | None, wait: Callable[[], None]) -> None:
        self.cloner = cloner
        self._tolerance = tolerance
        self._wait = wait
        self._floats = {
            index: array
            for index, array in enumerate(cloner.originals)
            if is_floating(array) and (has_strides(array) or home_of(array) is None)
        }

    def run(self, function: Function, values: Mapping[int, Any] | None = None) -> Outcome:
        (args, kwargs), arrays = self.cloner.clone(values)
        before = self.cloner.clone(values)[1] if values else self.cloner.originals
        self._wait()
        result = function(*args, **kwargs)
        self._wait()
        if not all(map(has_layout_of, arrays, before)):
            raise InputError("a call changed an input's shape or strides in place; work on a view")
        leaves = list(leaves_of("its result", result))
        return Outcome(
            result,
            [(name, snapshot(leaf)) for name, leaf in leaves],
            arrays,
            {index for index, array in enumerate(arrays) if is_changed(array, before[index])},
            [
                next((i for i, array in enumerate(arrays) if is_same_view(array, leaf)), None)
                for _, leaf in leaves
            ],
            [
                leaf
                for _, leaf in leaves
                if getattr(leaf, "shape", ()) and not any(overlap(leaf, x) for x in arrays)
            ],
        )

    def variations(self) -> Iterator[dict[int, Any]]:
        """Other values for the floating-point inputs, with the same signs, zeros and infinities.

        Each has a factor of its own, so that no input is still a copy of another. A norm ignores
        those, but not the order of its rows.
        """
        yield {i: _scaled(x, 0.5 + 0.07 * (i % 6)) for i, x in self._floats.items()}
        yield {i: _reversed(x) for i, x in self._floats.items() if x.shape}

    def overwritten(self, function: Function, first: Outcome, written: set[int]) -> set[int]:
        """Those of the `written` inputs whose earlier contents make no difference.

        Other values in an array of integers could be wild indices, so those count as read.
        """

        def is_ignored(index: int) -> bool:
            other = self.run(function, {index: far_from(first.after[index])})
            return (
                _judge(self._pairs(other.returned, other.after, first, written), None).fault is None
            )

        return {index for index in written if index in self._floats and is_ignored(index)}

    def gathers(self, function: Function, first: Outcome, written: set[int]) -> bool:
        """Whether there are indices, and a NaN in the largest input can go unnoticed."""
        originals = self.cloner.originals
        index = max(self._floats, key=lambda i: bytes_of(originals[i]), default=None)
        has_indices = any(type_of(each) in _INDEX_TYPES for each in originals)
        if index is None or index in written or not has_indices or not first.returned:
            return False
        table = originals[index]
        if not has_strides(table) or not table.shape or 0 in table.shape:
            return False
        for share in 0.17, 0.41, 0.63, 0.89:
            marked = snapshot(table)
            marked[int(share * len(table))] = math.nan
            with suppress(Exception):  # then it did notice
                other = self.run(function, {index: marked})
                if not self.judge(other.returned, other.after, first, written).fault:
                    return True
        return False

    def judge(
        self, returned: Leaves, after: list[Any], expected: Outcome, written: set[int]
    ) -> Agreement:
        """Compares the results, if one is expected, the `written` inputs, and gradients."""
        return _judge(self._pairs(returned, after, expected, written), self._tolerance)

    def _pairs(
        self, returned: Leaves, after: list[Any], expected: Outcome, written: set[int]
    ) -> list[_Pair] | str:
        """Or else why they cannot be paired."""
        pairs = [(*ours, x) for ours, (_, x) in zip(returned, expected.returned, strict=False)]
        if not returned and None not in expected.returns:
            # A launcher writes the `out` that PyTorch's own function also returns.
            written = written | {index for index in expected.returns if index is not None}
        elif expected.returned and len(returned) != len(expected.returned):
            return f"it returns {len(returned)} arrays or numbers, not {len(expected.returned)}"
        for i in sorted(written):
            name = f"input array {i + 1}, which that case writes,"
            pairs.append((name, after[i], expected.after[i]))
        for i, theirs in enumerate(map(gradient_of, expected.after)):
            if theirs is not None and gradient_of(after[i]) is None:
                return f"input array {i + 1} gets no gradient"
            if theirs is not None:
                pairs.append((f"the gradient of input array {i + 1}", after[i].grad, theirs))
        originals = self.cloner.originals
        return [(*each, default_tolerance(each[2], originals)) for each in pairs]


def _judge(pairs: list[_Pair] | str, tolerance: float | None) -> Agreement:
    if isinstance(pairs, str):
        return Agreement(fault=pairs)
    has_floats = any(default for *_, default in pairs)
    worst = Agreement(0)
    for name, ours, theirs, default in pairs:
        # Beside floating-point values, integers are indices, and the tolerance is not for them.
        given = tolerance if default or not has_floats else None
        own = compare(name, ours, theirs, default if given is None else given, strict=given is None)
        if own.fault:
            return own
        worst = max(worst, own, key=lambda each: (each.error, each.tolerance))
    return worst
