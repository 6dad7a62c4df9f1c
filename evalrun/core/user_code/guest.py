"""Rules for loading a config inside the user's own application, whose imports must be left as they are.

A run owns its process, so it puts the config's folder on `sys.path` and reloads edited modules. Under
`evalrun.load`, `loading` asks this module what to do instead.
"""

import contextlib
import csv
import importlib.machinery
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path

from evalrun.core.errors import UsageError
from evalrun.core.files import display_path

_is_guest = ContextVar("is_guest", default=False)


@contextlib.contextmanager
def as_a_guest() -> Iterator[None]:
    """Within the `with` block, load the user's code by this module's rules.

    The process's limit on a CSV cell, which reading a file of few-shot examples raises, is restored too.
    """
    cell_limit = csv.field_size_limit()
    token = _is_guest.set(True)
    try:
        yield
    finally:
        _is_guest.reset(token)
        csv.field_size_limit(cell_limit)


def is_guest() -> bool:
    return _is_guest.get()


def already_imported(file: Path) -> types.ModuleType | None:
    """Return the application's own module for a source file, if it has imported that file.

    Running the file again would repeat its side effects, and make a second copy of each of its classes.
    """
    for module in list(sys.modules.values()):
        # Not `getattr`, which would make a lazy module load itself.
        name = object.__getattribute__(module, "__dict__").get("__file__") if _is_module(module) else None
        if isinstance(name, str) and name.endswith(file.name) and Path(name).resolve() == file.resolve():
            return module
    return None


def _is_module(entry: object) -> bool:
    return issubclass(type(entry), types.ModuleType)


def _other_module_named(name: str, file: Path) -> Path | None:
    """Return the file that `import name` gives the application, if that is not `file`."""
    theirs = getattr(sys.modules.get(name), "__file__", None)
    if theirs is None and (spec := importlib.machinery.PathFinder.find_spec(name)):
        theirs = spec.origin
    return Path(theirs) if theirs and Path(theirs).resolve() != file.resolve() else None


def is_shadowing(file: Path) -> bool:
    """Whether a folder on `sys.path` other than the file's own has a module of the same name."""
    others = [entry for entry in sys.path if Path(entry).resolve() != file.resolve().parent]
    return importlib.machinery.PathFinder.find_spec(file.stem, others) is not None


@contextlib.contextmanager
def importing_from(folder: Path, modules: Mapping[str, Path]) -> Iterator[None]:
    """Let the user's code import from its own folder in the `with` block, and leave `sys.path` as it was.

    `modules` has the file of each of the user's modules that the code imports, by name. Those that it imports
    only when it is called stay importable. Raises `UsageError` if the application has another module of the
    same name, since one of the two would be given the wrong code.
    """
    for name, file in modules.items():
        if "." not in name and (theirs := _other_module_named(name, file)):
            raise UsageError(
                f"it needs {display_path(file)}, but in this application `import {name}` gives "
                f"{display_path(theirs)}. Rename one of them."
            )
    entry = str(folder.resolve())
    is_added = entry not in sys.path
    if is_added:
        sys.path.insert(0, entry)
    wrote_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_no_bytecode
        if is_added:
            with contextlib.suppress(ValueError):
                sys.path.remove(entry)
            _LATE_IMPORTS.allow({name.partition(".")[0] for name in modules} - set(sys.modules), entry)


class _LateImports:
    """The import system's last resort, which finds the modules that a function imports in its body."""

    def __init__(self) -> None:
        self._folders: dict[str, str] = {}  # by the module's name

    def allow(self, names: set[str], folder: str) -> None:
        self._folders |= dict.fromkeys(names, folder)
        if names and self not in sys.meta_path:
            sys.meta_path.append(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        folder = self._folders.get(name)
        return importlib.machinery.PathFinder.find_spec(name, [folder]) if folder else None


_LATE_IMPORTS = _LateImports()
