"""The Python side of `py,file=bench.py,fn=make` workloads."""

import ast
import gc
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from types import ModuleType
from typing import Any

from perclock._bench.case import Case, Prepared
from perclock._bench.frameworks import Frameworks
from perclock._bench.imports import Imports
from perclock._errors import InputError

_numbers = itertools.count()


class Scripts(AbstractContextManager["Scripts"]):
    """Loads the scripts of one run. Each case runs its file anew, so that cases share no state."""

    def __init__(self, frameworks: Frameworks) -> None:
        self._frameworks = frameworks
        self._imports: dict[Path, Imports] = {}
        self._entered: Imports | None = None
        self._modules: set[str] = set()
        self._in_use = weakref.WeakValueDictionary[str, Prepared]()

    def __exit__(self, *_: object) -> None:
        self._enter(None)
        for name in self._modules:
            sys.modules.pop(name, None)

    def load(
        self, file: str, function: str, arguments: dict[str, str], on_host: bool
    ) -> Prepared | str | BaseException:
        """Returns the case, or else why there is none, in words or as what the script raised."""
        path = Path(file).absolute()
        imports = self._imports.setdefault(path.parent.resolve(), Imports(path.parent))
        self._enter(imports)
        self._free_finished()
        name = f"perclock_script_{next(_numbers)}"
        try:
            make = getattr(self._run(path, name), function, None)
            if not callable(make):
                return f"{file} has no function named {function}; name one with fn="
            made = make(**_keywords(make, arguments))
        except (Exception, SystemExit) as error:
            return error
        if clash := imports.shadowed():
            return f"{clash}; keep each version's script in a folder of its own"

        case = made if isinstance(made, Case) else Case(made)
        if not callable(case.work) and not isinstance(case.work, list | tuple):
            return (
                f"{function} returned {type(case.work).__name__}; it must return a callable, "
                "a list of them, or a perclock.Case"
            )
        try:
            prepared = Prepared(case, on_host=on_host, frameworks=self._frameworks)
        except (InputError, TypeError) as error:
            return str(error)
        prepared.enter = lambda: self._enter(imports)  # a call may import, too
        self._in_use[name] = prepared
        return prepared

    def _free_finished(self) -> None:
        """In a study, or a script's own tensors would pile up with each case."""
        finished = self._modules - set(self._in_use)
        self._modules -= finished
        for name in finished:
            sys.modules.pop(name, None)
        if finished:
            gc.collect()  # a module and its functions hold each other

    def _enter(self, imports: Imports | None) -> None:
        if imports is self._entered:
            return
        if self._entered is not None:
            self._entered.leave()
        if imports is not None:
            imports.enter()
        self._entered = imports

    def _run(self, path: Path, name: str) -> ModuleType:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        self._modules.add(name)
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        return module


def _keywords(function: Callable[..., object], arguments: dict[str, str]) -> dict[str, Any]:
    """Keys arrive in lower case, and take the spelling of the function's parameters."""
    names = inspect.signature(function).parameters
    spelling = {name.lower(): name for name in names if name.lower() not in names}
    return {spelling.get(key, key): _literal(value) for key, value in arguments.items()}


def _literal(text: str) -> Any:
    """A number, True, False or None where the text spells one, and else the text."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError, TypeError):
        return text
