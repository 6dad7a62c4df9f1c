"""Hashes a function as it is in memory: its bytecode, and the values that it can reach.

The source files do not identify a function that a running program hands over. Two closures, partials or bound
methods can share their source, and a module that was imported before an edit still runs the old code.
"""

import copyreg
import dis
import functools
import hashlib
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

from evalrun.core.user_code.earlier_imports import LIBRARY_FOLDERS
from evalrun.core.user_code.installed import modules_installed_from_folders
from evalrun.core.user_code.notebook import READS_A_GLOBAL

_DECLARATIONS = ("__doc__", "__annotations__", "__dataclass_fields__", "__pydantic_fields__")


def state_digest(function: Any) -> str | None:
    """Return a hash of a callable's code and of the values that it holds, captures or reads as globals.

    A library's functions and classes count by name, and a part that cannot be read, such as a lock or a
    socket, counts by type. Returns None if the state cannot be hashed, as when another thread changes it.
    """
    hashed = hashlib.sha256()
    try:
        _StateWriter(SimpleNamespace(write=hashed.update), protocol=4).dump(function)
    except Exception:  # Reading the user's objects can raise any error.
        return None
    return hashed.hexdigest()


class _StateWriter(pickle.Pickler):
    """Writes any object in a form that is only ever hashed. The pickler handles plain data and cycles."""

    def persistent_id(self, obj: Any) -> Any:
        # The order of a set of strings differs between processes.
        if type(obj) in (set, frozenset) and all(type(item) is str for item in obj):
            return repr(sorted(obj))
        # The pickler writes equal strings differently if they are one object.
        return obj.encode(errors="surrogatepass").hex() if type(obj) is str else None

    def reducer_override(self, obj: Any) -> Any:
        return NotImplemented if obj is tuple else (tuple, (), list(_parts(obj)))


def _parts(value: Any) -> Iterator[Any]:
    """Yield the values that make up an object."""
    kind = type(value)  # `isinstance` would ask the user's object for its `__class__`
    if kind is FunctionType:
        yield from _function_parts(value)
    elif kind is CodeType:
        yield from (value.co_code, value.co_names, value.co_varnames, value.co_consts)
    elif kind is CellType:
        with suppress(ValueError):  # The variable has no value yet.
            yield value.cell_contents
    elif issubclass(kind, ModuleType):
        yield value.__name__
    elif issubclass(kind, type):
        yield value.__module__, value.__qualname__
        if _is_the_users(getattr(sys.modules.get(value.__module__), "__dict__", {})):
            yield value.__bases__
            yield [item for item in vars(value).items() if _defines_a_class(*item)]
    elif kind is MappingProxyType:
        yield dict(value)
    elif kind is property:
        yield value.fget
    elif kind in (staticmethod, classmethod):
        yield value.__func__
    else:
        yield from _instance_parts(value)


def _defines_a_class(name: str, value: Any) -> bool:
    """Whether a class's attribute is one that its author wrote, and not Python's own bookkeeping."""
    return callable(value) or not name.startswith("__") or name in _DECLARATIONS


def _instance_parts(value: Any) -> Iterator[Any]:
    """Yield an object's class and what pickling it would save, or else its attributes."""
    yield type(value)
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        saved = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:
        saved = None
    if isinstance(saved, tuple):
        yield from (list(part) if isinstance(part, Iterator) else part for part in saved)
    else:  # It cannot be pickled, or only by its name.
        yield from (saved, getattr(value, "__wrapped__", None) if saved else getattr(value, "__dict__", None))


def _function_parts(function: FunctionType) -> Iterator[Any]:
    """Yield a function's name and bound values and, if it is the user's, its code and its globals."""
    yield function.__module__, function.__qualname__
    yield from (function.__defaults__, function.__kwdefaults__, function.__closure__)
    namespace = function.__globals__
    if not _is_the_users(namespace):
        return
    yield from (function.__code__, vars(function))
    steps = list(_instructions(function.__code__))
    names = dict.fromkeys(step.argval for step in steps if step.opname in READS_A_GLOBAL)
    read = [namespace[name] for name in names if name in namespace]
    yield read
    # Of the user's modules, only the attributes that this code names can matter, as in `settings.MODEL`.
    attributes = dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname)
    imported = [sys.modules.get(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
    modules = [*read, *imported, *(part for cell in function.__closure__ or () for part in _parts(cell))]
    seen = set()
    for module in modules:
        if type(module) is ModuleType and module not in seen and _is_the_users(vars(module)):
            seen.add(module)
            found = [vars(module)[name] for name in attributes if name in vars(module)]
            modules += found
            yield found


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of a function, and of the functions that are defined inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_the_users(namespace: dict[str, Any]) -> bool:
    """Whether these globals belong to the user's own code, such as a notebook, and not to a library."""
    return _is_user_module(str(namespace.get("__name__")).partition(".")[0], namespace.get("__file__"))


@functools.cache
def _is_user_module(package: str, file: str | None) -> bool:
    if package in sys.stdlib_module_names or package == "evalrun":
        return False
    libraries = next((folder for folder in Path(file or "").parents if folder.name in LIBRARY_FOLDERS), None)
    return libraries is None or package in modules_installed_from_folders(libraries)
