"""Hashes the source of the user's functions and classes, so that an edit counts as a change.

Code is identified by the hashes of whole modules. Any edit to a module counts, even to a comment or to an
unrelated function, because missing a real change could let a regression pass.

A classifier that the config names is hashed without being run (`describe` and `imported_modules`), so that a
rescore need not import it. Evaluators, metrics and objects are hashed once loaded (`describe_loaded` and
`modules_of_loaded`).
"""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evalrun.core.errors import UsageError
from evalrun.core.files import MAX_CONFIG_BYTES, read_bytes
from evalrun.core.jsontext import digest
from evalrun.core.user_code import edits, notebook
from evalrun.core.user_code.loading import (
    CodeReference,
    delegate_to_host,
    find_imports,
    import_module,
    load,
    source_file,
    split_reference,
)
from evalrun.core.user_code.modules import ModuleSearch, imports_in

_CHANGES_THE_PATH = re.compile(rb"\bsys\.path\b|\baddsitedir\b")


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
    found = find_imports(reference, folder)
    own_file = source_file(reference, folder)
    sources = [source for _, source in found.values()]
    sources += [read_bytes(own_file, MAX_CONFIG_BYTES)] if own_file else []
    if any(map(_CHANGES_THE_PATH.search, sources)):
        # The code edits `sys.path`, so some of its modules can be found only after it has run.
        with contextlib.suppress(UsageError):
            load(reference, folder)
        found = find_imports(reference, folder)
    return {name: _hash_source(source) for name, (_, source) in sorted(found.items())}


@delegate_to_host
def describe_loaded(reference: CodeReference, folder: Path) -> dict[str, str]:
    """Load a function or class, and return its name and a digest of its own definition.

    The digest tells apart objects that come from one file, such as two closures from one factory. It does
    not cover the rest of that file, so it identifies the code only together with `modules_of_loaded`.
    """
    code = load(reference, folder)
    name = getattr(code, "__qualname__", type(code).__name__)
    variable = split_reference(reference)[1] if isinstance(reference, str) else name
    return {"name": name, "source": digest([variable, _definitions(code), _bound_constants(code)])}


@delegate_to_host
def modules_of_loaded(reference: CodeReference, folder: Path) -> dict[str, str]:
    """Load a function or class, and return a digest of each whole module that it could depend on.

    Those are the module that the reference names, the module that defines the object (usually the same),
    and the user modules that either imports. The first is keyed by its file's name, and the others by module
    name. Code that has no file, as in a notebook, has none. An object cannot be imported afresh, so if it may
    be older than its files, it does not get their digests.
    """
    modules = [sys.modules.get(getattr(_unwrap_partial(load(reference, folder)), "__module__", ""))]
    if isinstance(reference, str):
        modules.insert(0, import_module(split_reference(reference)[0], folder))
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
    digests = {
        name: _hash_source(source if isinstance(reference, str) else source + edits.mark_if_in_doubt(file))
        for file, (name, source) in sources.items()
    }
    return dict(sorted(digests.items()))


def _hash_source(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:12]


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
