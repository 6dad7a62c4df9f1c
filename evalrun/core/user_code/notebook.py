"""Identifies code that has no file, such as a function defined in a notebook.

Other code is identified by hashes of its modules. Here the whole "module" is an interactive session, which
changes with every cell, so only the globals that the code reads are taken.
"""

import contextlib
import dis
import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_CachedFunction = type(functools.cache(len))
READS_A_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


def has_no_file(code: Any) -> bool:
    """Return whether a function or class was defined in a module that has no source file."""
    module = sys.modules.get(getattr(code, "__module__", ""))
    is_built_in = getattr(module, "__spec__", None) is not None
    return isinstance(code, FunctionType | type) and not is_built_in and not hasattr(module, "__file__")


def fingerprint(value: Any, seen: set[int]) -> Iterator[str]:
    """Yield texts that describe a notebook's function, class or other value, to hash as its identity.

    The globals that its code reads are described too, so that editing a helper or a constant changes the
    hash. `seen` holds the ids of the functions and classes that have been described already.
    """
    if wrapped := _wrapped_by(value):
        for part in wrapped:
            yield from fingerprint(part, seen)
    elif has_no_file(value):
        if id(value) not in seen:
            seen.add(id(value))
            for part in _parts(value):
                yield from fingerprint(part, seen)
    elif isinstance(value, ModuleType | FunctionType | type):
        yield value.__name__
        with contextlib.suppress(OSError, TypeError):  # A compiled module has no source.
            yield inspect.getsource(inspect.getmodule(value) or value)
    else:
        yield repr(sorted(map(repr, value)) if isinstance(value, set | frozenset) else value)


def _wrapped_by(value: Any) -> list[Any]:
    """Return the functions and arguments inside a method, property, partial or cached function, if any."""
    # Types are tested, because asking the user's object for an attribute can raise any error.
    if isinstance(value, staticmethod | classmethod | MethodType):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    return [value.__wrapped__] if isinstance(value, _CachedFunction) else []


def _parts(code: FunctionType | type) -> Iterator[Any]:
    """Yield everything that determines how a notebook's class or function behaves, for `fingerprint`.

    For a class, that is its bases and attributes. For a function, it is its default arguments, captured
    variables and bytecode, and the globals that it reads.
    """
    if isinstance(code, type):
        yield from code.__bases__
        yield from (one for name, one in vars(code).items() if callable(one) or not name.startswith("__"))
        return
    yield code.__defaults__, code.__kwdefaults__
    for cell in code.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
    yield from _instructions(code.__code__, code.__globals__)


def _instructions(code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """Yield a function's bytecode, its constants and the values of the globals it reads, for hashing.

    Functions that are defined inside it are included. `namespace` holds the globals.
    """
    yield code.co_code, code.co_names
    # `co_names` would not do: it has attributes too, and an unrelated global may share the name of one.
    names = (one.argval for one in dis.get_instructions(code) if one.opname in READS_A_GLOBAL)
    yield from (namespace[name] for name in dict.fromkeys(names) if name in namespace)
    for constant in code.co_consts:
        yield from _instructions(constant, namespace) if isinstance(constant, CodeType) else [constant]
