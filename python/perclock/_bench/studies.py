"""sweep and tune."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from perclock._bench.api import CompareOptions, cases_of
from perclock._bench.case import Case, Work
from perclock._bench.options import RunOptions, read_options, wrong_type
from perclock._bench.run import study
from perclock._bench.script import _literal
from perclock._errors import InputError
from perclock._result import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

Grid = Mapping[str, Iterable[Any]]
_MOST_VALUES = 10_000


def sweep(
    work: Callable[..., Work | Case] | str,
    over: Grid,
    **keywords: "Unpack[RunOptions]",
) -> Result:
    """Says which factor matters, and whether it acts through cycles or the clock.

        sweep(lambda m: Case(partial(kernel, x[:m]), flops=2 * m * n * k), over={"m": [1, 16, 256]})

    On a GPU this runs sustained, for about 15 s a case. A case that raises or fails its check goes
    into the result's `failures`, and the rest go on. The other options are those of `measure`.

    Args:
        work: A workload string; or a function that takes one value of each key, by name, and
            returns a callable, a list of them, or a `Case`. A case may be made again.
        over: Each key's values. Several keys make a grid, whose first case is the baseline. The key
            "window" is perclock's own: the seconds for which a case runs after idling.
    """
    options, _ = read_options("sweep", keywords)
    grid = _grid(over, work)
    return Result(study("sweep", _maker(work, grid), _labels(grid), None, options))


def tune(
    candidates: Mapping[str, Work | Case] | Callable[..., Work | Case] | str,
    objective: Literal["time", "energy"] = "time",
    *,
    over: Grid | None = None,
    **keywords: "Unpack[CompareOptions]",
) -> Result:
    """Picks the best of any number of candidates. The result's `best` is its name.

    All are screened interleaved. The best few then run sustained, because a kernel's power moves
    its clock, and the winner is measured afresh. On a GPU that takes about a minute and a half. One
    that raises or fails its check goes into the result's `failures`, and is dropped.

    Args:
        candidates: A mapping of them by name, which takes the options of `compare`; or a function
            or a workload string with `over`, as for `sweep`. A lone gemm stands for its algorithms.
        objective: What to make least, for one call.
    """
    options, details = read_options("tune", keywords, CompareOptions)
    if isinstance(candidates, Mapping):
        if over is not None:
            raise InputError("over: it is for a function or a workload string, not for a mapping")
        if not candidates:
            raise InputError("there are no candidates")
        grid = _grid({"workload": [str(name) for name in candidates]})
        cases = dict(zip(grid["workload"], cases_of(candidates, details), strict=True))
        outcome = study("tune", lambda v: cases[v["workload"]], _labels(grid), objective, options)
        return Result(outcome)
    for option, value in details.items():
        if value is not None:
            raise InputError(
                f"{option}: it is for a mapping of candidates; a function returns a Case"
            )
    grid = _grid(over or {}, candidates)
    return Result(study("tune", _maker(candidates, grid), _labels(grid), objective, options))


def _grid(over: Grid, work: object = None) -> dict[str, dict[str, Any]]:
    """Each key's values, by the labels that name their cases."""
    if not isinstance(over, Mapping):
        raise wrong_type("over", 'a mapping such as {"m": [1, 16]}', over)
    is_script = isinstance(work, str) and work.partition(",")[0].strip().lower() == "py"
    grid: dict[str, dict[str, Any]] = {}
    for key, values in over.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise wrong_type(f"over[{key!r}]", "a list of values", values)
        labelled = grid[str(key)] = {}
        for value in values:
            label = str(getattr(value, "__name__", value)).encode(errors="replace").decode()
            if is_script and str(key).lower() != "window":
                label = _script_spelling(key, value, label)
            if label in labelled:
                raise InputError(f"over[{key!r}]: two values are both written {label}")
            if len(labelled) == _MOST_VALUES:
                raise InputError(f"over[{key!r}]: a key has at most {_MOST_VALUES:,} values")
            labelled[label] = value
    return grid


def _script_spelling(key: str, value: object, label: str) -> str:
    """A script gets only the label, and must read the same value from it."""
    if isinstance(value, str) and (_literal(label) != label or label != label.strip()):
        return repr(label)
    if isinstance(value, float) and math.isnan(value):
        raise InputError(f'over[{key!r}]: a script cannot be given nan; give it the string "nan"')
    if isinstance(value, float) and math.isinf(value):
        return "1e999" if value > 0 else "-1e999"
    return label


def _labels(grid: dict[str, dict[str, Any]]) -> list[tuple[str, list[str]]]:
    return [(key, list(values)) for key, values in grid.items()]


def _maker(
    work: Callable[..., Work | Case] | str, grid: dict[str, dict[str, Any]]
) -> Callable[[dict[str, str]], Case] | str:
    if isinstance(work, str):
        return work
    if not callable(work):
        raise wrong_type("work", "a workload string, or a function that makes each case", work)

    if (
        "window" in grid
        and inspect.isfunction(work)
        and "window" in inspect.getargs(work.__code__).args
    ):
        raise InputError('over: the key "window" is perclock\'s own; give yours another name')

    def make(labels: dict[str, str]) -> Case:
        made = work(**{key: grid[key][label] for key, label in labels.items() if key != "window"})
        return made if isinstance(made, Case) else Case(made)

    return make
