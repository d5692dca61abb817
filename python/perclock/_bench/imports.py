"""Keeps scripts apart, so that old/bench.py and new/bench.py each import their own kernel.py."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType


class Imports:
    """The search path of the scripts in one folder, and the modules that they found through it.

    Only one is entered at a time. Modules from anywhere else, such as PyTorch, are common to all.
    """

    def __init__(self, folder: Path) -> None:
        self._entries = [str(folder)]
        self._modules: dict[str, ModuleType] = {}
        self._outer_path: list[str] = []
        self._outer_names: set[str] = set()

    def enter(self) -> None:
        self._outer_path, self._outer_names = list(sys.path), set(sys.modules)
        sys.path[:0] = self._entries
        sys.modules.update(self._modules)

    def leave(self) -> None:
        self._note_entries()
        for name in sys.modules.keys() - self._outer_names:
            if name in self._modules or self._is_own(name):
                self._modules[name] = sys.modules.pop(name)
        sys.path[:] = self._outer_path

    def shadowed(self) -> str | None:
        """Describes a module that the path offers, but that was imported from elsewhere."""
        self._note_entries()
        for name in sys.modules.keys() - sys.stdlib_module_names - {"__main__", "perclock"}:
            spec = None if "." in name else PathFinder.find_spec(name, self._entries)
            imported = _file_of(name)
            if (
                spec
                and spec.origin
                and imported
                and Path(spec.origin).resolve() != imported.resolve()
            ):
                return f"{imported} is already imported, and would run in place of {spec.origin}"
        return None

    def _note_entries(self) -> None:
        added = list(sys.path)
        for entry in reversed(self._outer_path):
            if entry in added:
                del added[len(added) - 1 - added[::-1].index(entry)]
        self._entries = list(dict.fromkeys(added))

    def _is_own(self, name: str) -> bool:
        top, file = name.partition(".")[0], _file_of(name)
        for entry in self._entries:
            place = Path(entry, top).resolve()
            if file is None:
                if place.is_dir():  # a package without an __init__.py
                    return True
            elif place in file.resolve().parents or (
                file.parent.resolve() == place.parent and file.name.partition(".")[0] == top
            ):
                return True
        return False


def _file_of(name: str) -> Path | None:
    file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
    return Path(file) if isinstance(file, str) else None
