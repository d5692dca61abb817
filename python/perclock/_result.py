"""The result of a run. Times, cycles and energy are per call, in SI units."""

import html
import json
import os
import shutil
import sys
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias, TypeVar

from perclock import _native

Regime: TypeAlias = Literal["interleaved", "sustained", "from_idle"]
Verdict: TypeAlias = Literal["faster", "slower", "same", "unresolved", "invalid"]
_Record = TypeVar("_Record", "Measurement", "Comparison", "Finding")


@dataclass(frozen=True, repr=False)
class Estimate:
    """A value with its 95% interval. One sample gives no interval."""

    value: float
    low: float | None
    high: float | None

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __repr__(self) -> str:
        if self.low is None or self.high is None:
            return f"{self.value:.5g} (no interval)"
        return f"{self.value:.5g} (95%: {self.low:.5g} to {self.high:.5g})"


@dataclass(frozen=True)
class Kernel:
    """One launch, as CUPTI recorded it. Registers are per thread, and shared bytes per block."""

    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    registers: int
    shared_bytes: int
    duration_s: float

    @property
    def short_name(self) -> str:
        """Without namespaces, template arguments and parameters, as the report prints it."""
        return _native.short_kernel_name(self.name)


@dataclass(frozen=True)
class Measurement:
    """One case in one regime. What could not be measured is None, and `unknown` says why.

    Attributes:
        efficiency: A fraction of the card's peak per cycle.
        dram_share: A fraction of the memory's nominal bandwidth.
        largest_error: With `inputs`: against the first case, as a fraction of the values' scale.
        cycles_per_unit: cycles × SMs / units.
        clock_sensitivity: 1 is SM-bound, and 0 is memory-bound.
        host_s: What the host spends in one call.
        kernel_s: The sum of the kernels' own durations in one call, on a rested GPU.
        overlapped_s: If calls overlap back to back, their period then. `time_s` is the latency.
        outputs_checked: "values"; "written" (only that every element is); "unpoisoned" (by a check
            that may have seen an earlier call's answer); or "none".
        operands: What each input held, with the keys of the result file.
        factors: In a sweep, the values that this case has, as text.
        experiment: In a tuning, "screen", "decide" or "confirm".
    """

    name: str
    regime: Regime
    time_s: Estimate | None
    cycles: Estimate | None
    clock_hz: Estimate | None
    cache: Literal["cold", "warm"]
    launch: Literal["graph", "gated", "direct", "traced"]
    blocks: int = field(repr=False)
    flops_per_s: Estimate | None = field(repr=False)
    bytes_per_s: Estimate | None = field(repr=False)
    efficiency: Estimate | None = field(repr=False)
    cycles_per_unit: Estimate | None = field(repr=False)
    energy_j: Estimate | None = field(repr=False)
    power_w: Estimate | None = field(repr=False)
    clock_sensitivity: Estimate | None = field(repr=False)
    host_s: float | None = field(repr=False)
    kernel_s: float | None = field(repr=False)
    kernels: list[Kernel] | None = field(repr=False)
    operands: list[dict[str, Any]] = field(repr=False)
    factors: dict[str, str] = field(repr=False)
    experiment: str = field(repr=False)
    unknown: dict[str, str] = field(repr=False)
    overlapped_s: float | None = field(repr=False)
    outputs_checked: Literal["none", "unpoisoned", "written", "values"] = field(repr=False)
    dram_share: Estimate | None = field(repr=False)
    largest_error: float | None = field(repr=False)


@dataclass(frozen=True)
class Comparison:
    """A candidate against a baseline. speedup = cycle_speedup × clock_ratio.

    Attributes:
        speedup: The baseline's time over the candidate's, so above 1 is faster.
        cycle_speedup: The baseline's cycles over the candidate's.
        clock_ratio: The candidate's clock over the baseline's.
        loop_speedup: The speedup in a plain loop, which the slower of host and GPU paces. Rough.
        factors: In a sweep or with `over`, the values that the candidate has, as text.
    """

    baseline: str
    candidate: str
    regime: Regime
    verdict: Verdict
    speedup: Estimate | None
    cycle_speedup: Estimate | None
    clock_ratio: Estimate | None
    unknown: dict[str, str] = field(repr=False)
    loop_speedup: float | None = field(repr=False)
    factors: dict[str, str] = field(repr=False)


@dataclass(frozen=True)
class Finding:
    """A warning about a case or the device. Its code is stable, and its wording is not."""

    code: str
    subject: str
    message: str
    advice: str = field(repr=False)
    evidence: dict[str, float] = field(repr=False)

    def __str__(self) -> str:
        return f"{self.code}: {self.message} {self.advice}"


@dataclass(frozen=True)
class Failure:
    """A case of a sweep or a tuning that could not be measured. The others went on."""

    name: str
    message: str


class Result:
    """All that a run found. `print` gives the report that the command line prints.

    Attributes:
        measurements: Each case in each regime.
        comparisons: Each candidate against the first case of its size, in each regime.
        findings: The instrument's warnings, the gravest first.
        failures: The cases of a sweep or a tuning that were left out.
        best: The name of a tuning's pick, or None.
        best_config: The `triton.Config` of that pick, if a Triton kernel was tuned.
        notes: Choices that perclock made for you.
        complete: False if the run ended early.
    """

    def __init__(self, outcome: _native.Outcome) -> None:
        data = json.loads(outcome.estimates_json())
        self._outcome = outcome
        self._summary: list[str] = data["summary"]
        experiments = [each["name"] for each in data.get("experiments", [{"name": ""}])]
        self.measurements = [_measurement(each, experiments) for each in data["measurements"]]
        self.failures = [Failure(f["name"], f["message"]) for f in data.get("failures", [])]
        self.best: str | None = (data.get("best") or {}).get("name")
        self.best_config: Any = None
        self.comparisons = [_record(Comparison, each) for each in data["comparisons"]]
        self.findings = [_record(Finding, each) for each in data["findings"]]
        self.notes: list[str] = data["notes"]
        self.complete: bool = data["complete"]

    def measurement(
        self, name: str | None = None, regime: Regime | None = None, **size: object
    ) -> Measurement:
        """One case's figures: sustained by default, where that ran. A lone case needs no name.

        With `over`, give the size too: `measurement("mine", m=16)`.
        """
        return self.measurements[self._outcome.measurement_index(name or "", regime, _terms(size))]

    def comparison(
        self,
        candidate: str | None = None,
        regime: Regime | None = None,
        *,
        against: str | None = None,
        **size: object,
    ) -> Comparison:
        """One candidate's: sustained by default, where that ran. A lone one needs no name.

        `against` takes any other case as the baseline: `comparison("mine", against="eager", m=16)`.
        """
        text = self._outcome.comparison_json(candidate or "", regime, _terms(size), against)
        return _record(Comparison, json.loads(text))

    @property
    def verdict(self) -> Verdict | None:
        """That of the one candidate, or None if nothing was compared. Of several, name one."""
        return self.comparison().verdict if self.comparisons else None

    def to_dict(self) -> dict[str, Any]:
        """The contents of a perclock/1 result file, raw windows included."""
        data: dict[str, Any] = json.loads(self._outcome.json())
        return data

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes that file atomically, or a report if the name ends in .html, .md or .csv."""
        self._outcome.save(os.path.expanduser(path))  # noqa: PTH111 (Path drops a trailing slash)

    def details(self) -> str:
        """What `print` gives, and every regime, every finding and the method too."""
        return self._text(details=True)

    def __str__(self) -> str:
        return self._text(details=False)

    def _text(self, *, details: bool) -> str:
        on_terminal = sys.stdout is not None and sys.stdout.isatty()
        width = shutil.get_terminal_size().columns if on_terminal else None
        return self._outcome.text(width, details).rstrip()

    def __repr__(self) -> str:
        codes = ", ".join(dict.fromkeys(finding.code for finding in self.findings))
        answer = "".join(
            c if c.isprintable() else repr(c)[1:-1] for c in " ".join(self._summary[:1])
        )
        return f"<perclock.Result: {answer} Findings: {codes or 'none'}>"

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        # In a frame, so that the report's styles and scripts stay apart from the notebook's.
        return (
            '<iframe title="perclock report" sandbox="allow-scripts" '
            'style="width:100%;height:44rem;border:0" '
            f'srcdoc="{html.escape(self._outcome.html())}"></iframe>'
        )

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return _from_json, (self._outcome.json(),)


def load(path: str | os.PathLike[str]) -> Result:
    """Opens a result file, as `Result.save` or `--json` wrote it. Raises InputError."""
    return Result(_native.Outcome.load(os.path.expanduser(path)))  # noqa: PTH111


def label_of(value: object) -> str:
    """How a result spells a value of `over`."""
    return str(getattr(value, "__name__", value)).encode(errors="replace").decode()


def _terms(size: dict[str, object]) -> list[tuple[str, str]]:
    return [(key, label_of(value)) for key, value in size.items()]


def _from_json(text: str) -> Result:
    return Result(_native.Outcome.from_json(text))


def _record(kind: type[_Record], data: dict[str, Any]) -> _Record:
    values = {each.name: data.get(each.name, {}) for each in fields(kind)}
    for key, value in values.items():
        if isinstance(value, dict) and value.keys() == {"value", "low", "high"}:
            values[key] = Estimate(**value)
    return kind(**values)


def _measurement(data: dict[str, Any], experiments: list[str]) -> Measurement:
    eager, trace = data["eager"], data["trace"]
    kernels = trace and [
        Kernel(**{**each, "grid": tuple(each["grid"]), "block": tuple(each["block"])})
        for each in trace["kernels"]
    ]
    names = {"eager": "host_s", "trace": "kernels"}
    unknown = {names.get(key, key): reason for key, reason in data.get("unknown", {}).items()}
    extra = {"host_s": eager and eager["host_s"], "kernels": kernels, "unknown": unknown}
    extra["largest_error"] = data["check"]["largest_error"]
    return _record(
        Measurement, data | extra | {"experiment": experiments[data.get("experiment", 0)]}
    )
