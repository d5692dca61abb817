"""sweep and tune."""

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from perclock._bench.api import CompareOptions, cases_of, inputs_of
from perclock._bench.autotuned import Autotuned
from perclock._bench.case import Case, Work
from perclock._bench.grid import Grid, Labelled, labelled_grid
from perclock._bench.inputs import arguments_of
from perclock._bench.options import RunOptions, read_options, wrong_type
from perclock._bench.run import study
from perclock._errors import InputError
from perclock._result import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack


def sweep(
    work: Callable[..., Work | Case] | str,
    over: Grid,
    **keywords: "Unpack[RunOptions]",
) -> Result:
    """Says which factor matters, and whether it acts through cycles or the clock.

        sweep(lambda m: Case(partial(kernel, x[:m]), flops=2 * m * n * k), over={"m": [1, 16, 256]})

    On a GPU this runs sustained, for a second a case, or 15 s at the power limit. A case that
    raises or fails its check goes into the result's `failures`, and the rest go on. The other
    options are those of `measure`.

    Args:
        work: A workload string; or a function that takes one value of each key, by name, and
            returns a callable, a list of them, or a `Case`. A case may be made again.
        over: Each key's values. Several keys make a grid, whose first case is the baseline. The key
            "window" is perclock's own: the seconds for which a case runs after idling.
    """
    options, _ = read_options("sweep", keywords)
    grid = labelled_grid(over, work)
    return Result(study("sweep", _maker(work, grid), _labels(grid), None, options))


def tune(
    candidates: Mapping[str, Work | Case] | Callable[..., Work | Case] | str,
    objective: Literal["time", "energy"] = "time",
    *,
    over: Grid | None = None,
    grid: Any = None,
    **keywords: "Unpack[CompareOptions]",
) -> Result:
    """Picks the best of any number of candidates. The result's `best` is its name.

    All are screened interleaved. The best few then run sustained, because a kernel's power moves
    its clock, and the winner is measured afresh. That takes seconds, or a minute and a half
    at the power limit. One that raises or fails its check goes into the result's `failures`.

        tune(kernel[grid], inputs=(a, b, c, m, n, k)).best_config

    Args:
        candidates: A mapping of them by name, which takes the options of `compare`; or a function
            or a workload string with `over`, as for `sweep`. A lone gemm stands for its algorithms,
            and a kernel under `triton.autotune` for its configurations.
        objective: What to make least, for one call.
        grid: That of a Triton kernel, if it is not given as `kernel[grid]`.
    """
    options, details = read_options("tune", keywords, CompareOptions)
    given, tolerance = details.pop("inputs", None), details.pop("tolerance", None)
    configs, voters = {}, None
    if kernel := Autotuned.find_in(candidates, grid):
        if given is None:
            raise InputError("give the kernel's arguments as inputs=")
        given = given() if callable(given) else given
        configs = kernel.configs(*arguments_of(given))
        candidates = voters = {name: kernel.launcher(config) for name, config in configs.items()}
    inputs = inputs_of(given, tolerance, compares=True, voters=voters)
    if isinstance(candidates, Mapping):
        if over is not None:
            raise InputError("over: it is for a function or a workload string, not for a mapping")
        if not candidates:
            raise InputError("there are no candidates")
        names = labelled_grid({"workload": [str(name) for name in candidates]})
        cases = dict(zip(names["workload"], cases_of(candidates, details), strict=True))
        result = Result(
            study(
                "tune", lambda v: cases[v["workload"]], _labels(names), objective, options, inputs
            )
        )
        result.best_config = configs.get(result.best or "")
        return result
    for option, value in details.items():
        if value is not None:
            raise InputError(
                f"{option}: it is for a mapping of candidates; a function returns a Case"
            )
    if inputs and isinstance(candidates, str):
        raise InputError("inputs: they are for functions; workload strings describe themselves")
    values = labelled_grid(over or {}, candidates)
    make = _maker(candidates, values)
    return Result(study("tune", make, _labels(values), objective, options, inputs))


def _labels(grid: Labelled) -> list[tuple[str, list[str]]]:
    return [(key, list(values)) for key, values in grid.items()]


def _maker(
    work: Callable[..., Work | Case] | str, grid: Labelled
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
