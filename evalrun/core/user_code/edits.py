"""Keeps a long-lived program, such as a notebook, from testing code that has been edited since its import.

A run records the hashes of the files on disk, but Python runs the modules that it has in memory. If the two
differed, the old code's answers would be recorded and cached as the new code's.
"""

import contextlib
import functools
import importlib.util
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from evalrun.core.user_code import guest, state

Sources = Mapping[str, tuple[Path, bytes]]  # each module's file and source, by the module's name


class _Version(NamedTuple):
    """A module's file as it was at one time."""

    file: Path
    source: bytes
    saved_at: float  # This shows an edit that was undone, which the program may have imported meanwhile.


_loaded: dict[str, _Version] = {}  # each of the user's modules, as it was at its latest load
_loaded_together: set[frozenset[str]] = set()  # the names of the modules of each load
_within_reach: set[Path] = set()  # the files of the modules that the calling program may have changed
_is_in_a_program = ContextVar("is_in_a_program", default=False)


@contextlib.contextmanager
def called_by_a_program() -> Iterator[None]:
    """Mark a run that the user's program has started. Afterwards it can change what the run imported."""
    token = _is_in_a_program.set(True)
    try:
        yield
    finally:
        _is_in_a_program.reset(token)
        _within_reach.update(version.file for version in _loaded.values())


def is_in_a_program() -> bool:
    return _is_in_a_program.get()


def program_can_reach(files: Iterable[Path]) -> bool:
    """Whether the calling program may have changed any of these modules in memory, as by patching it."""
    return not _within_reach.isdisjoint(file.resolve() for file in files)


def note_loaded(sources: Sources) -> None:
    """Remember the source that these modules are run from."""
    _loaded.update(_versions(sources))
    if guest.is_guest():
        _within_reach.update(file.resolve() for file, _ in sources.values())


def _versions(sources: Sources) -> dict[str, _Version]:
    return {
        name: _Version(file.resolve(), source, _saved_at(file)) for name, (file, source) in sources.items()
    }


def forget_outdated(sources: Sources) -> bool:
    """Make Python import these modules afresh if any is older than its source. Returns whether one was.

    `sources` has all of the user's modules that some function or class needs.
    """
    now = _versions(sources)
    programs_own = {name: now[name] for name in now if _was_imported_by_the_program(name)}
    _within_reach.update(version.file for version in programs_own.values())
    outdated = {name for name in now.keys() - programs_own if _loaded.get(name, now[name]) != now[name]}
    if not outdated and not _are_up_to_date(programs_own):
        outdated = set(programs_own)
    _loaded_together.add(frozenset(now))
    # A module that imports an outdated one holds its old functions, although its own file is unchanged.
    for name in {name for names in _loaded_together if names & outdated for name in names}:
        _forget(name)
    _loaded.update(now)
    for file, _ in sources.values():
        # Python's bytecode cache misses an edit of equal length within one second.
        compiled = Path(importlib.util.cache_from_source(str(file)))
        with contextlib.suppress(OSError):
            if compiled.stat().st_mtime_ns < file.stat().st_mtime_ns:
                compiled.unlink()
    return bool(outdated)


def _forget(name: str) -> None:
    _loaded.pop(name, None)
    sys.modules.pop(name, None)
    package, _, last = name.rpartition(".")
    if package in sys.modules and not getattr(sys.modules[package], "__file__", None):
        # A package with no `__init__.py` is kept, and `from package import name` would find the attribute.
        vars(sys.modules[package]).pop(last, None)


def _was_imported_by_the_program(name: str) -> bool:
    return name in sys.modules and not (name in _loaded and _loaded[name].file == _file_of(name))


def _file_of(name: str) -> Path | None:
    """Return the file that an imported module came from."""
    file = getattr(sys.modules[name], "__file__", None)
    return Path(file).resolve() if file else None


def _are_up_to_date(modules: Mapping[str, _Version]) -> bool:
    """Whether modules that the program imported itself are known to be what their files now say.

    Python does not record what it ran. So if a file may have been saved after the import, the sources are run
    again and the results compared. Simply replacing the modules would leave the program with other classes
    than the run's.
    """
    # A module with no file is a stand-in that the program has put there, such as a mock.
    versions = {name: version for name, version in modules.items() if _file_of(name)}
    if any(_file_of(name) != version.file for name, version in versions.items()):
        return False
    if all(version.saved_at < _start_time() for version in versions.values()):
        return True
    return all(_equals_its_source(sys.modules[name], version) for name, version in versions.items())


def _equals_its_source(module: ModuleType, version: _Version) -> bool:
    """Whether a module has the same code and values as its source gives when it is run now."""
    copy = {key: value for key, value in vars(module).items() if key.startswith("__")}
    try:
        exec(compile(version.source, version.file, "exec"), copy)
    except (Exception, SystemExit):  # Importing it afresh will report the error.
        return False
    names = [key for key in copy if not key.startswith("__")]
    held: list[Any] = [vars(module).get(key) for key in names]
    digest = state.state_digest(held)
    return digest is not None and digest == state.state_digest([copy[key] for key in names])


def mark_if_in_doubt(file: Path) -> bytes:
    """Return a mark for this very import of a module if its file may have been saved since, or else none."""
    module = guest.already_imported(file) if _saved_at(file) >= _start_time() else None
    # `importlib.reload` gives a module a new spec.
    return f"{os.getpid()} {_start_time()} {id(module.__spec__)}".encode() if module else b""


def _saved_at(file: Path) -> float:
    status = file.stat()
    return max(status.st_mtime, status.st_ctime)  # Renaming a file changes only its ctime.


@functools.cache
def _start_time() -> float:
    """Return the time at which this process started, or 0 if that is unknown."""
    with contextlib.suppress(OSError, ValueError):
        if sys.platform == "linux":
            ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19]) + 1
            return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
        command = ["ps", "-o", "lstart=", "-p", str(os.getpid())]
        environment = {**os.environ, "LC_ALL": "C"}
        started = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        return time.mktime(time.strptime(started.stdout.strip()))
    return 0
