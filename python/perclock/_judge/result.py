"""What `perclock.judge` returns."""

import json
import os
import shutil
import sys
from dataclasses import dataclass, field
from typing import Any

from perclock import _native
from perclock._result import Estimate


@dataclass(frozen=True)
class Submission:
    """How one fared. docs/guides/judge.md describes each field. What is unknown is None."""

    name: str
    file: str
    verdict: str
    code: str | None = None
    reason: str | None = None
    rank: int | None = None
    speedup: Estimate | None = None
    cycle_speedup: Estimate | None = None
    time_s: float | None = None
    reference_time_s: float | None = None
    host_s: float | None = None
    baseline: str | None = None
    launch: str | None = None
    error: float | None = None
    tolerance: float | None = None
    calls: int = 0
    setup_s: float = 0
    judging_s: float = 0
    log: str = field(default="", repr=False)

    @property
    def is_accepted(self) -> bool:
        return self.verdict not in ("invalid", "failed")


def _field(value: Any) -> Any:
    return Estimate(**value) if isinstance(value, dict) else value


class Judgement:
    """`print` gives the report that the command line prints.

    Attributes:
        submissions: In the order that they were given.
        ranking: The accepted ones, the fastest first. Those that tie share their `rank`.
        weak: Why the problem's result hardly depends on its inputs; None if it does.
        seed: Gives the same inputs and weights again.
    """

    __module__ = "perclock"

    def __init__(self, text: str) -> None:
        self._listing = _native.judge_listing(text)
        data = self.to_dict()
        self.weak: str | None = data["weak"]
        self.seed: int = data["seed"]
        self.submissions = tuple(
            Submission(**{key: _field(value) for key, value in each.items()})
            for each in data["submissions"]
        )
        accepted = (each for each in self.submissions if each.is_accepted)
        self.ranking = tuple(sorted(accepted, key=lambda x: (x.rank, -float(x.speedup or 0))))

    def to_dict(self) -> dict[str, Any]:
        """The contents of a perclock-judge/1 file."""
        data: dict[str, Any] = json.loads(self._listing.json)
        return data

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes that file atomically, or a report if the name ends in .html, .md or .csv."""
        self._listing.save(os.path.expanduser(path))  # noqa: PTH111 (Path drops a trailing slash)

    def __str__(self) -> str:
        on_terminal = sys.stdout is not None and sys.stdout.isatty()
        return self._listing.text(
            shutil.get_terminal_size().columns if on_terminal else None
        ).rstrip()

    def __repr__(self) -> str:
        return f"<perclock.Judgement: {len(self.ranking)} of {len(self.submissions)} accepted>"

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return Judgement, (self._listing.json,)
