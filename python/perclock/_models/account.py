"""What a conversion did."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field

_WORST = 3


@dataclass(frozen=True)
class LeftOut:
    name: str
    bytes: int
    reason: str


@dataclass(frozen=True, repr=False)
class Conversion:
    """The account of `convert` or `from_pretrained`. Printing it gives a summary.

    Attributes:
        bytes_before: Of the parameters and buffers; for `from_pretrained`, of the checkpoint.
        bytes_after: Of the parameters and buffers.
        layers: The format of each, by its name: "nvfp4", "mxfp4", "lossless" or "fp8".
        errors: Of each layer that was rounded: the norm of its error over that of its weights.
        fused: The names of the layers in each launch that has several.
        left_out: The matrices and stacks that stay as they were, and why.
        notes: Anything else that bears on speed or values.
    """

    __module__ = "perclock"

    bytes_before: int
    bytes_after: int
    layers: dict[str, str]
    errors: dict[str, float]
    fused: list[tuple[str, ...]]
    left_out: list[LeftOut]
    notes: list[str] = field(default_factory=list)

    @property
    def mean_error(self) -> float | None:
        return statistics.fmean(self.errors.values()) if self.errors else None

    def __repr__(self) -> str:
        formats = list(self.layers.values())
        counts = " and ".join(f"{formats.count(x)} {x}" for x in dict.fromkeys(formats))
        lines = [
            f"{counts or 'No packed'} layer{'' if len(formats) == 1 else 's'}: "
            f"{size_text(self.bytes_before)} became {size_text(self.bytes_after)}."
        ]
        if self.fused:
            lines.append(
                f"{sum(map(len, self.fused))} of them run fused, in {len(self.fused)} launches."
            )
        if self.errors:
            lines.append(f"Weight error: {self.mean_error:.1%} on average. The worst:")
            worst = sorted(self.errors.items(), key=lambda each: -each[1])[:_WORST]
            lines += [f"  {error:.1%}  {_plain(name)}" for name, error in worst]
        if self.left_out:
            lines += ["Left out:", *(f"  {line}" for line in lines_by_reason(self.left_out))]
        return "\n".join(lines + self.notes)


def lines_by_reason(left_out: list[LeftOut]) -> list[str]:
    """The heaviest first."""
    groups = defaultdict(list)
    for each in left_out:
        groups[each.reason].append(each)
    lines = []
    for reason, some in groups.items():
        total = sum(each.bytes for each in some)
        more = f" and {len(some) - 1} more" if len(some) > 1 else ""
        lines.append((total, f"{size_text(total)}  {_plain(some[0].name)}{more}: {reason}"))
    return [line for _, line in sorted(lines, reverse=True)]


def size_text(count: float) -> str:
    for unit in "B", "kB", "MB", "GB":
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def _plain(name: str) -> str:
    return name if name.isprintable() else ascii(name)
