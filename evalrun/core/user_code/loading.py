"""Imports the user's functions and classes, and hashes their source so that an edit counts as a change.

Code is identified by the hashes of whole modules. Any edit to a module counts, even to a comment or to an
unrelated function, because missing a real change could let a regression pass.

A classifier that the config names is hashed without being run (`describe` and `imported_modules`), so that a
rescore need not import it. Evaluators, metrics and objects are hashed once loaded (`describe_loaded` and
`modules_of_loaded`). Relative references start from `folder`, the config's folder.
"""

import contextlib
import functools
import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol, TypeVar

from evalrun.core.errors import UsageError, suggest
from evalrun.core.files import MAX_CONFIG_BYTES, display_path, read_bytes
from evalrun.core.jsontext import digest
from evalrun.core.secrets import redact, remember_environment
from evalrun.core.user_code import guest, notebook
from evalrun.core.user_code.modules import Import, ModuleSearch, find_module, imports_in

CodeReference = str | Callable[..., Any]  # "file.py:name", "package.module:name", or the object itself
_modules: dict[str, types.ModuleType] = {}  # the files that have been run, by a hash of path and content
_loaded: dict[str, str] = {}  # a digest of each of the user's modules, as it was at the latest `load`
_imported_by_the_program: set[str] = set()  # the user's modules that were running before any `load`
_CHANGES_THE_PATH = re.compile(rb"\bsys\.path\b|\baddsitedir\b")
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


def _split(reference: str) -> tuple[str, str]:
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
    where, _ = _split(reference)
    if where.endswith(".py"):
        return folder / where
    module = find_module(where, [str(folder)])
    return module.file if module else None


@delegate_to_host
def describe(reference: CodeReference, folder: Path) -> dict[str, str]:
    """Return the name of a classifier's function and a digest of its source, as a run records them.

    For a string such as `app.py:classify`, the digest covers the whole file, which is read but not run. If
    `reference` is the function itself, see `describe_loaded`. `imported_modules` gives the rest of the
    classifier's identity.
    """
    if not isinstance(reference, str):
        return describe_loaded(reference, folder)
    path = source_file(reference, folder)
    return {"name": reference, "source": _hash_source(read_bytes(path, MAX_CONFIG_BYTES) if path else b"")}


@delegate_to_host
def imported_modules(reference: CodeReference, folder: Path) -> dict[str, str]:
    """Return a digest of each of the user's own modules that a classifier imports, by module name.

    Indirect imports count too. If `reference` is the function itself and not a string such as
    `app.py:classify`, see `modules_of_loaded`.
    """
    if not isinstance(reference, str):
        return modules_of_loaded(reference, folder)
    found = _find_imports(reference, folder)
    own_file = source_file(reference, folder)
    sources = [source for _, source in found.values()]
    sources += [read_bytes(own_file, MAX_CONFIG_BYTES)] if own_file else []
    if any(map(_CHANGES_THE_PATH.search, sources)):
        # The code edits `sys.path`, so some of its modules can be found only after it has run.
        with contextlib.suppress(UsageError):
            load(reference, folder)
        found = _find_imports(reference, folder)
    return {name: _hash_source(source) for name, (_, source) in sorted(found.items())}


@delegate_to_host
def imported_files(reference: CodeReference, folder: Path) -> list[Path]:
    """Return the files of the user's own modules that some code imports, without running that code.

    The list is empty if `reference` is the function itself, and not a string such as `app.py:classify`.
    """
    found = _find_imports(reference, folder) if isinstance(reference, str) else {}
    return [file for file, _ in found.values()]


def _hash_source(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:12]


def _find_imports(reference: str, folder: Path) -> dict[str, tuple[Path, bytes]]:
    """Find the user's own modules that loading a reference such as `app.py:classify` would import.

    Returns each module's file and source, by module name. The module that the reference itself names is left
    out, since `describe` covers it.
    """
    where, _ = _split(reference)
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
def describe_loaded(reference: CodeReference, folder: Path) -> dict[str, str]:
    """Load a function or class, and return its name and a digest of its own definition.

    The digest tells apart objects that come from one file, such as two closures from one factory. It does
    not cover the rest of that file, so it identifies the code only together with `modules_of_loaded`.
    """
    code = load(reference, folder)
    name = getattr(code, "__qualname__", type(code).__name__)
    variable = _split(reference)[1] if isinstance(reference, str) else name
    return {"name": name, "source": digest([variable, _definitions(code), _bound_constants(code)])}


@delegate_to_host
def modules_of_loaded(reference: CodeReference, folder: Path) -> dict[str, str]:
    """Load a function or class, and return a digest of each whole module that it could depend on.

    Those are the module that the reference names, the module that defines the object (usually the same),
    and the user modules that either imports. The first is keyed by its file's name, and the others by module
    name. Code that has no file, as in a notebook, has none.
    """
    modules = [sys.modules.get(getattr(_unwrap_partial(load(reference, folder)), "__module__", ""))]
    if isinstance(reference, str):
        modules.insert(0, _import(_split(reference)[0], folder))
    sources: dict[Path, tuple[str, bytes]] = {}  # by file, so that a module which is imported too counts once
    for module in filter(None, modules):
        try:
            file = Path(module.__file__ or "")
            source = file.read_bytes()
        except (AttributeError, OSError):
            continue
        sources.setdefault(file.resolve(), (module.__name__ if sources else file.name, source))
        package = module.__package__ or ""
        # A package's `__init__` often imports the classifier, which must not become part of an evaluator.
        search = ModuleSearch([], package.partition(".")[0], through_packages=False)
        search.follow(imports_in(source), package)
        for name, (imported, text) in search.found.items():
            sources.setdefault(imported.resolve(), (name, text))
    return {name: _hash_source(source) for name, source in sorted(sources.values())}


def _unwrap_partial(code: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(code, functools.partial):
        code = code.func
    return code


def _definitions(code: Callable[..., Any]) -> list[str]:
    """Return the texts to hash for a function or class: its source, or nothing if that is unavailable.

    Code that was defined in a notebook has no source file, so `notebook.fingerprint` supplies its texts.
    """
    code = _unwrap_partial(code)
    if notebook.has_no_file(code):
        return list(notebook.fingerprint(code, seen=set()))
    try:
        return [inspect.getsource(code)]
    except (OSError, TypeError, SyntaxError):
        return []


def _bound_constants(code: Callable[..., Any]) -> list[str]:
    """Return the `repr` of each string, number and path that a partial or a closure has captured.

    They are hashed with the source, to tell apart two functions that differ only in these values.
    """
    values: list[Any] = []
    if isinstance(code, functools.partial):
        values += [*code.args, *code.keywords.values()]
    for cell in getattr(code, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    return [repr(value) for value in values if isinstance(value, str | int | float | Path)]


@delegate_to_host
def load(reference: CodeReference, folder: Path) -> Any:
    """Import and return the function or class that a reference such as `app.py:classify` names.

    This runs its module. Raises `UsageError` if the import fails, or the module has no such function or
    class.
    """
    if not isinstance(reference, str):
        return reference
    where, name = _split(reference)
    if guest.is_guest():
        module = _import_as_a_guest(reference, folder)
    else:
        _forget_edited_modules(reference, folder)
        module = _import(where, folder)
    found = getattr(module, name, None)
    if not callable(found):
        names = [key for key, value in vars(module).items() if callable(value)]
        raise UsageError(f"{where} has no function or class '{name}'. {suggest(name, names)}")
    return found


@delegate_to_host
def may_differ_from_source(reference: CodeReference, folder: Path) -> bool:
    """Whether code that `load` has returned could behave otherwise than its source files say.

    That is so if it was given as an object, or if the calling program had imported one of its modules itself.
    The program may have changed that module, or imported it before an edit.
    """
    if not isinstance(reference, str):
        return True
    return not _imported_by_the_program.isdisjoint(_importable_modules(reference, folder))


def _importable_modules(reference: str, folder: Path) -> dict[str, tuple[Path, bytes]]:
    """Return the result of `_find_imports`, with the reference's own module unless that is run as a file."""
    where, _ = _split(reference)
    found = _find_imports(reference, folder)
    if not where.endswith(".py") and (file := source_file(reference, folder)):
        found[where] = file, read_bytes(file, MAX_CONFIG_BYTES)
    return found


def _import_as_a_guest(reference: str, folder: Path) -> types.ModuleType:
    """Import a reference's module under `evalrun.load`, leaving the application's own imports as they are."""
    where, _ = _split(reference)
    own_file = source_file(reference, folder)
    is_file = where.endswith(".py")
    module = guest.already_imported(own_file) if own_file else None
    if module and module not in _modules.values():  # `_run_file` notices an edit to those that it ran
        return module
    modules = {name: file for name, (file, _) in _find_imports(reference, folder).items()}
    if own_file and not is_file:
        modules[where] = own_file
    with guest.importing_from((folder / where).parent if is_file else folder, modules):
        return _import(where, folder)


def _forget_edited_modules(reference: str, folder: Path) -> None:
    """Make Python import the code afresh if it was edited since it was last loaded or compiled.

    Otherwise a run would record the new code's digest, but test the old code.
    """
    found = _importable_modules(reference, folder)
    digests = {name: _hash_source(source) for name, (_, source) in found.items()}
    _imported_by_the_program.update(name for name in found if name in sys.modules and name not in _loaded)
    if any(_loaded.get(name, now) != now for name, now in digests.items()):
        _modules.clear()
        for name in digests:
            sys.modules.pop(name, None)
            _imported_by_the_program.discard(name)
    _loaded.update(digests)
    for file, _ in found.values():
        # Python's bytecode cache misses an edit of equal length within one second.
        compiled = Path(importlib.util.cache_from_source(str(file)))
        with contextlib.suppress(OSError):
            if compiled.stat().st_mtime_ns < file.stat().st_mtime_ns:
                compiled.unlink()


def environment_before_imports() -> dict[str, str]:
    """Return the environment variables, without the changes that importing the user's code made."""
    undone = {name: old for name, (old, new) in _changed_variables.items() if os.environ.get(name) == new}
    return {name: value for name, value in {**os.environ, **undone}.items() if value is not None}


def _import(where: str, folder: Path) -> types.ModuleType:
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
    return _modules[name]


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
