"""`over=`: the values of each key, and the labels that stand for them in a result."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from perclock._bench.options import wrong_type
from perclock._bench.script import _literal
from perclock._errors import InputError
from perclock._result import label_of

Grid = Mapping[str, Iterable[Any]]
Labelled = dict[str, dict[str, Any]]
_MOST_VALUES = 10_000


def labelled_grid(over: Grid, work: object = None) -> Labelled:
    """Each key's values, by the labels that name their cases."""
    if not isinstance(over, Mapping):
        raise wrong_type("over", 'a mapping such as {"m": [1, 16]}', over)
    is_script = isinstance(work, str) and work.partition(",")[0].strip().lower() == "py"
    grid: Labelled = {}
    for key, values in over.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise wrong_type(f"over[{key!r}]", "a list of values", values)
        labelled = grid[str(key)] = {}
        for value in values:
            label = label_of(value)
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


def points_of(grid: Labelled) -> Iterator[tuple[list[tuple[str, str]], dict[str, Any]]]:
    """The labels and the values of each combination. The last key runs fastest."""
    for labels in itertools.product(*grid.values()):
        terms = list(zip(grid, labels, strict=True))
        yield terms, {key: grid[key][label] for key, label in terms}


def count_points(grid: Labelled) -> int:
    for key, values in grid.items():
        if not values:
            raise InputError(f"over[{key!r}]: it has no values")
    count = math.prod(map(len, grid.values()))
    if not grid or count > _MOST_VALUES:
        raise InputError(
            f"over: expected 1 to {_MOST_VALUES:,} combinations, not {count * bool(grid):,}"
        )
    return count
