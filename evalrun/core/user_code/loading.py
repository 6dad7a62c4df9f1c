"""Imports the user's functions and classes, and finds the files that they come from.

Relative references start from `folder`, the config's folder.
"""

import contextlib
import functools
import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol, TypeVar

from evalrun.core.errors import UsageError, suggest
from evalrun.core.files import MAX_CONFIG_BYTES, display_path, read_bytes
from evalrun.core.secrets import redact, remember_environment
from evalrun.core.user_code import edits, guest
from evalrun.core.user_code.modules import Import, ModuleSearch, find_module, imports_in

CodeReference = str | Callable[..., Any]  # "file.py:name", "package.module:name", or the object itself
_modules: dict[str, types.ModuleType] = {}  # the files that have been run, by a hash of path and content
ADDED_PATH_ENTRIES: set[str] = set()  # the entries added to `sys.path` for a config's code
# Each environment variable that importing the user's code has changed, with its values before and after.
_changed_variables: dict[str, tuple[str | None, str | None]] = {}
T = TypeVar("T")


class CodeHost(Protocol):
    """Another process in which the user's code is found, loaded and run."""

    def do(self, job: str, reference: CodeReference, folder: Path) -> Any:
        """Run one of evalrun's functions in the other process, and return its result.

        `job` names the function, as `module:name`, and `reference` and `folder` are its arguments.
        """


_host: ContextVar[CodeHost | None] = ContextVar("host", default=None)


@contextlib.contextmanager
def loaded_by(host: CodeHost) -> Iterator[None]:
    """Within the `with` block, load the user's code in another process, `host`, and not in this one.

    `load` then returns stand-ins that forward each call to that process.
    """
    token = _host.set(host)
    try:
        yield
    finally:
        _host.reset(token)


def delegate_to_host(function: Callable[[CodeReference, Path], T]) -> Callable[[CodeReference, Path], T]:
    """Decorate a function so that, inside a `loaded_by` block, it runs in that block's other process."""

    @functools.wraps(function)
    def dispatch(reference: CodeReference, folder: Path) -> T:
        host = _host.get()
        job = f"{function.__module__}:{function.__name__}"
        found: T = host.do(job, reference, folder) if host else function(reference, folder)
        return found

    return dispatch


def split_reference(reference: str) -> tuple[str, str]:
    """Split `file.py:name` or `package.module:name` into the file or module, and the name."""
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise UsageError(f"'{reference}' must be written as file.py:name or package.module:name.")
    return where, name


@delegate_to_host
def source_file(reference: CodeReference, folder: Path) -> Path | None:
    """Return the source file for a reference such as `app.py:classify`, without running the file.

    Returns None if the module cannot be found, or if `reference` is a function or class and not a string.
    """
    if not isinstance(reference, str):
        return None
    where, _ = split_reference(reference)
    if where.endswith(".py"):
        return folder / where
    module = find_module(where, [str(folder)])
    return module.file if module else None


@delegate_to_host
def imported_files(reference: CodeReference, folder: Path) -> list[Path]:
    """Return the files of the user's own modules that some code imports, without running that code.

    The list is empty if `reference` is the function itself, and not a string such as `app.py:classify`.
    """
    found = find_imports(reference, folder) if isinstance(reference, str) else {}
    return [file for file, _ in found.values()]


def find_imports(reference: str, folder: Path) -> dict[str, tuple[Path, bytes]]:
    """Find the user's own modules that loading a reference such as `app.py:classify` would import.

    Returns each module's file and source, by module name. The module that the reference itself names is left
    out, since `describe` covers it.
    """
    where, _ = split_reference(reference)
    if where.endswith(".py"):
        file = folder / where
        search = ModuleSearch([str(file.parent)], "", through_packages=True)
        search.follow(imports_in(read_bytes(file, MAX_CONFIG_BYTES)), "")
    else:
        search = ModuleSearch([str(folder)], where.partition(".")[0], through_packages=True)
        search.follow([Import(where)], "")
        search.found.pop(where, None)
    return search.found


@delegate_to_host
def load(reference: CodeReference, folder: Path) -> Any:
    """Import and return the function or class that a reference such as `app.py:classify` names.

    This runs its module. Raises `UsageError` if the import fails, or the module has no such function or
    class.
    """
    if not isinstance(reference, str):
        return reference
    where, name = split_reference(reference)
    if guest.is_guest():
        module = _import_as_a_guest(reference, folder)
    else:
        if edits.forget_outdated(_importable_modules(reference, folder)):
            _forget_files()
        module = import_module(where, folder)
    found = getattr(module, name, None)
    if not callable(found):
        names = [key for key, value in vars(module).items() if callable(value)]
        raise UsageError(f"{where} has no function or class '{name}'. {suggest(name, names)}")
    return found


@delegate_to_host
def may_differ_from_source(reference: CodeReference, folder: Path) -> bool:
    """Whether code that `load` has returned could behave otherwise than its source files say.

    That is so if it was given as an object, or if the calling program has had the chance to change it.
    """
    if not isinstance(reference, str):
        return True
    own_file = source_file(reference, folder)
    return edits.program_can_reach([*filter(None, [own_file]), *imported_files(reference, folder)])


def _importable_modules(reference: str, folder: Path) -> dict[str, tuple[Path, bytes]]:
    """Return the result of `find_imports`, with the reference's own module unless that is run as a file."""
    where, _ = split_reference(reference)
    found = find_imports(reference, folder)
    if not where.endswith(".py") and (file := source_file(reference, folder)):
        found[where] = file, read_bytes(file, MAX_CONFIG_BYTES)
    return found


def _import_as_a_guest(reference: str, folder: Path) -> types.ModuleType:
    """Import a reference's module under `evalrun.load`, leaving the application's own imports as they are."""
    where, _ = split_reference(reference)
    own_file = source_file(reference, folder)
    is_file = where.endswith(".py")
    module = guest.already_imported(own_file) if own_file else None
    if module and module not in _modules.values():  # `_run_file` notices an edit to those that it ran
        return module
    modules = {name: file for name, (file, _) in find_imports(reference, folder).items()}
    if own_file and not is_file:
        modules[where] = own_file
    with guest.importing_from((folder / where).parent if is_file else folder, modules):
        return import_module(where, folder)


def environment_before_imports() -> dict[str, str]:
    """Return the environment variables, without the changes that importing the user's code made."""
    undone = {name: old for name, (old, new) in _changed_variables.items() if os.environ.get(name) == new}
    return {name: value for name, value in {**os.environ, **undone}.items() if value is not None}


def import_module(where: str, folder: Path) -> types.ModuleType:
    """Import a file or a module, and record the environment variables that it changes.

    Raises `UsageError` if the import fails.
    """
    before = environment_before_imports()
    try:
        if where.endswith(".py"):
            return _run_file(folder / where)
        _add_to_path(folder)
        return importlib.import_module(where)
    except (UsageError, KeyboardInterrupt):
        raise
    except BaseException as error:  # A module may call `sys.exit`, which raises no Exception.
        raise UsageError(
            f"importing {_failing_place(where, error)} failed: {describe_exception(error)}"
        ) from None
    finally:
        for name, _ in before.items() ^ os.environ.items():
            _changed_variables[name] = before.get(name), os.environ.get(name)


def _failing_place(where: str, error: BaseException) -> str:
    """Return `file:line` for the last line of the user's file in the traceback, or else just `where`."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename.endswith(Path(where).name):
            return f"{where}:{frame.lineno}"
    return where


def _add_to_path(folder: Path) -> None:
    entry = str(folder.resolve())
    if entry not in sys.path:
        sys.path.insert(0, entry)
        ADDED_PATH_ENTRIES.add(entry)


def _run_file(path: Path) -> types.ModuleType:
    """Run a file as a module, or return the module from an earlier call if the file is unchanged."""
    # The source is compiled here, because Python's bytecode cache misses a quick edit of equal length.
    source = read_bytes(path, MAX_CONFIG_BYTES)
    name = "evalrun_user_" + hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:12]
    if name not in _modules:
        _add_to_path(path.parent)
        module = types.ModuleType(path.stem if _imports_as_itself(path) else name)
        module.__file__ = str(path.resolve())
        sys.modules[module.__name__] = module
        try:
            exec(compile(source, display_path(path), "exec"), vars(module))
        except BaseException:
            sys.modules.pop(module.__name__, None)  # As `import` does, so that nothing uses half a module.
            raise
        _modules[name] = module
        edits.note_loaded({module.__name__: (path, source)})
    return _modules[name]


def _forget_files() -> None:
    """Have every file run again, since any of them may hold parts of a module that has been edited."""
    for module in _modules.values():
        if sys.modules.get(module.__name__) is module:
            del sys.modules[module.__name__]
    _modules.clear()


def _imports_as_itself(path: Path) -> bool:
    """Whether `import <the file's stem>` would load this very file.

    If so, the module is registered under that name, so that a `multiprocessing` worker can find it.
    """
    if path.stem in sys.modules or path.stem in sys.stdlib_module_names:
        return False
    # In an application, the file must not take the name of a module that is further along the path.
    if guest.is_guest() and guest.is_shadowing(path):
        return False
    found = importlib.machinery.PathFinder.find_spec(path.stem)
    return found is not None and found.origin == str(path.resolve())


def signature_mismatch(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str | None:
    """Return why a function cannot be called with these arguments, or None if it can."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    except ValueError:
        pass  # Some built-ins have no signature to check.
    return None


def describe_exception(error: BaseException) -> str:
    """Return an exception's type and message as one string, with secrets masked."""
    remember_environment()
    return redact(f"{type(error).__name__}: {error}")
