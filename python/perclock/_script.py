"""The Python side of `py,file=bench.py,fn=make` workloads."""

import ast
import itertools
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from types import ModuleType
from typing import Any

from perclock._case import Case, Prepared
from perclock._errors import InputError, describe
from perclock._frameworks import Frameworks

_numbers = itertools.count()


class Scripts(AbstractContextManager["Scripts"]):
    """Loads the scripts of one run. Each case runs its file anew, so that cases share no state."""

    def __init__(self, frameworks: Frameworks) -> None:
        self._frameworks = frameworks
        self._folders: list[Path] = []
        self._modules: list[str] = []
        self._imported_before = set(sys.modules)

    def __exit__(self, *_: object) -> None:
        self._forget_neighbours()
        for folder in self._folders:
            if str(folder) in sys.path:
                sys.path.remove(str(folder))
        for name in self._modules:
            sys.modules.pop(name, None)

    def load(
        self, file: str, function: str, arguments: dict[str, str], on_host: bool
    ) -> Prepared | str:
        """Returns the case, or says why there is none."""
        try:
            make = getattr(self._run(Path(file).absolute()), function, None)
            if not callable(make):
                return f"{file} has no function named {function}; name one with fn="
            made = make(**{key: _literal(value) for key, value in arguments.items()})
        except (Exception, SystemExit) as error:
            return describe(error)

        case = made if isinstance(made, Case) else Case(made)
        if not callable(case.work) and not isinstance(case.work, list | tuple):
            return (
                f"{function} returned {type(case.work).__name__}; it must return a callable, "
                "a list of them, or a perclock.Case"
            )
        try:
            return Prepared(case, on_host=on_host, redirect=self._frameworks.redirect)
        except (InputError, TypeError) as error:
            return str(error)

    def _run(self, path: Path) -> ModuleType:
        if self._folders[-1:] != [path.parent]:
            self._forget_neighbours()
            self._folders.append(path.parent)
            sys.path.insert(0, str(path.parent))
        module = ModuleType(f"perclock_script_{next(_numbers)}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module
        self._modules.append(module.__name__)
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        return module

    def _forget_neighbours(self) -> None:
        """Or old/bench.py and new/bench.py would both import the first one's kernel.py."""
        if not self._folders:
            return
        for name in sys.modules.keys() - self._imported_before:
            top = self._folders[-1] / name.partition(".")[0]
            file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            if file == top.with_suffix(".py") or top in file.parents:
                del sys.modules[name]


def _literal(text: str) -> Any:
    """A number, True, False or None where the text spells one, and else the text."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError, TypeError):
        return text
