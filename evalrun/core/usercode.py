"""Loading and calling the user's own functions and classes."""

import ast
import asyncio
import contextlib
import hashlib
import importlib
import importlib.machinery
import inspect
import sys
import threading
import traceback
import types
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from evalrun.core.errors import Rejected, Unusable, UsageError, suggest
from evalrun.core.files import MAX_CONFIG_BYTES, read_bytes, shown
from evalrun.core.secrets import redact, remember_environment

Reference = str | Callable[..., Any]  # "file.py:name", "package.module:name", or the object itself
_modules: dict[str, types.ModuleType] = {}


def _split(reference: str) -> tuple[str, str]:
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise UsageError(f"'{reference}' must be written as file.py:name or package.module:name.")
    return where, name


def source_file(reference: Reference, folder: Path) -> Path | None:
    """The file that holds the code, found without running it."""
    if not isinstance(reference, str):
        return None
    where = _split(reference)[0]
    if where.endswith(".py"):
        return folder / where
    search, origin = [str(folder), *sys.path], None
    for part in where.split("."):
        if (spec := importlib.machinery.PathFinder.find_spec(part, search)) is None:
            return None
        search, origin = list(spec.submodule_search_locations or ()), spec.origin
    return Path(origin) if origin else None


def describe(reference: Reference, folder: Path) -> dict[str, str]:
    """The code's name and a digest of its source, so that an edit counts as a change."""
    if isinstance(reference, str):
        path = source_file(reference, folder)
        name, source = reference, read_bytes(path, MAX_CONFIG_BYTES) if path else b""
    else:
        name, source = getattr(reference, "__qualname__", type(reference).__name__), b""
        with contextlib.suppress(OSError, TypeError, KeyError, SyntaxError):
            source = inspect.getsource(reference).encode()
            source += _needed_by(name, inspect.getsource(sys.modules[reference.__module__])).encode()
    return {"name": name, "source": hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:12]}


def _needed_by(name: str, module: str) -> str:
    """The module's top-level statements that `name` rests on, such as its constants and helpers."""

    def names(*nodes: ast.AST) -> set[str]:
        return {node.id for root in nodes for node in ast.walk(root) if isinstance(node, ast.Name)}

    def binds(statement: ast.stmt) -> set[str]:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return {statement.name}
        return names(
            *(node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
        )

    statements, wanted = ast.parse(module).body, {name}
    while not (used := names(*(one for one in statements if binds(one) & wanted))) <= wanted:
        wanted |= used
    return "\n".join(ast.unparse(one) for one in statements if binds(one) & wanted)


def load(reference: Reference, folder: Path) -> Any:
    if not isinstance(reference, str):
        return reference
    where, name = _split(reference)
    try:
        if where.endswith(".py"):
            module = _run_file(folder / where)
        else:
            _add_to_path(folder)
            module = importlib.import_module(where)
    except UsageError:
        raise
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            raise
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename.endswith(Path(where).name)
        ]
        place = f"{where}:{lines[-1]}" if lines else where
        raise UsageError(f"importing {place} failed: {summary(error)}") from None
    if not callable(found := getattr(module, name, None)):
        names = [key for key, value in vars(module).items() if callable(value)]
        raise UsageError(f"{where} has no function or class '{name}'. {suggest(name, names)}")
    return found


def _add_to_path(folder: Path) -> None:
    if (entry := str(folder.resolve())) not in sys.path:
        sys.path.insert(0, entry)


def _run_file(path: Path) -> types.ModuleType:
    # Compiled from source each time it changes: Python's bytecode cache misses a quick edit of equal length.
    source = read_bytes(path, MAX_CONFIG_BYTES)
    name = "evalrun_user_" + hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:12]
    if name not in _modules:
        _add_to_path(path.parent)
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(path.resolve())
        exec(compile(source, shown(path), "exec"), vars(module))
        _modules[name] = module
    return _modules[name]


def misfit(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str | None:
    """Why the function cannot be called with these arguments, if it cannot."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    except ValueError:
        pass  # a built-in with no signature
    return None


def summary(error: BaseException) -> str:
    remember_environment()
    return redact(f"{type(error).__name__}: {error}")


def in_thread(function: Callable[[], Any]) -> Future[Any]:
    """Runs on a daemon thread: an executor would wait at exit for code that hangs."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


async def call(kind: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls sync or async user code. Whatever it raises, `sys.exit(0)` too, is an error of `kind`."""

    def start() -> Any:
        try:
            return function(*args, **kwargs)
        except StopIteration as error:  # a future cannot carry this one
            raise RuntimeError("StopIteration") from error

    try:
        value = (
            start() if inspect.iscoroutinefunction(function) else await asyncio.wrap_future(in_thread(start))
        )
        return await value if inspect.isawaitable(value) else value
    except BaseException as error:
        ours = isinstance(error, GeneratorExit) or ((task := asyncio.current_task()) and task.cancelling())
        if ours or (isinstance(error, Rejected) and kind == "exception"):
            raise
        raise Unusable(kind, summary(error), "".join(traceback.format_exception(error))) from None
