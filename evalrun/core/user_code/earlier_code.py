"""Loads and calls an earlier commit's code in a worker process, which cannot import the working tree's code.

This is the parent's side. `earlier_worker` is the worker's, and `earlier_imports` redirects its imports.
"""

import inspect
import itertools
import json
import os
import pickle
import pkgutil
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from evalrun.core.errors import Rejected, UsageError
from evalrun.core.export import CommitExport
from evalrun.core.threads import run_in_thread
from evalrun.core.user_code import earlier_imports, installed, loading
from evalrun.core.user_code.earlier_imports import MISSING_FILE, REFUSED_FILE, SETTINGS_FILE, ImportSettings
from evalrun.core.user_code.earlier_worker import PROXY_KEY, FunctionHandle
from evalrun.core.user_code.model_classes import RemoteInstance

_START = """
import sys
from sitecustomize import IMPORTS
sys.path[:] = map(IMPORTS.in_the_export, IMPORTS.settings.path)
from evalrun.core.user_code.earlier_worker import serve
serve(IMPORTS)
"""
_ENDED = "the process that runs the earlier code has ended"
_IGNORED_FOLDERS = {".git", "__pycache__"}
_Reply = tuple[str, Any]  # its kind and its value


class EarlierCode:
    """Loads and runs the Python code that an earlier commit's config names, in a worker process.

    It implements `loading.CodeHost`. The worker starts only when the config first refers to code.
    """

    def __init__(self, export: CommitExport, working_folder: Path) -> None:
        self._export = export
        self._working_folder = working_folder
        self._process: _WorkerProcess | None = None
        self._folder = Path(tempfile.mkdtemp(dir=export.scratch))

    def do(self, job: str, reference: loading.CodeReference, folder: Path) -> Any:
        """Run one of evalrun's functions in the worker process, and return its result.

        `job` names the function, as `module:name`, and `reference` and `folder` are its arguments. Raises
        `UsageError` if it fails.
        """
        if self._process is None:
            self._process = self._start(folder)
            weakref.finalize(self, self._process.end)
        kind, value = self._process.ask(job, (reference, folder), {})
        if kind != "value":
            raise UsageError(*(value if kind == "problems" else [value]))
        return value

    def refused_file(self) -> str | None:
        """Return the first working-tree file that the earlier code was stopped from importing or reading."""
        record = self._folder / REFUSED_FILE
        return os.fsdecode(record.read_bytes().splitlines()[0]) if record.exists() else None

    def missing_ignored_path(self) -> Path | None:
        """Return a git-ignored file or folder that the earlier code looked for and did not find, if any.

        The working tree has that path, such as a folder of weights, so code that carried on without it may
        not behave as it really did. A path that the code went on to create, such as a cache or a log, does
        not count.
        """
        export, record = self._export, self._folder / MISSING_FILE
        for line in record.read_bytes().splitlines() if record.exists() else ():
            path = Path(os.fsdecode(line))
            original = export.working_tree_path(path)
            if os.path.lexists(path) or not os.path.exists(original):
                continue
            name = path.relative_to(export.root)
            is_new = any(f"{file}/".startswith(f"{name.as_posix()}/") for file in export.working_tree_files)
            if not is_new and _IGNORED_FOLDERS.isdisjoint(name.parts):
                return original
        return None

    def close(self) -> None:
        if self._process:
            self._process.end()

    @cached_property
    def installed_files(self) -> dict[str, str]:
        """The files in site-packages that are installed copies of this repository's code.

        Each file's absolute path is mapped to its path within site-packages.
        """
        export = self._export
        current_projects = installed.project_files(export.commit.root, export.working_tree_files)
        declared = installed.installed_copies(export.commit.root, [*self._projects, *current_projects])
        return declared | installed.packages_with_copies_of(
            export.commit.root / name for name in export.edited
        )

    @cached_property
    def _projects(self) -> list[Path]:
        """The files that declare a Python project in the earlier commit."""
        return installed.project_files(self._export.root, self._export.files)

    def _start(self, config_folder: Path) -> "_WorkerProcess":
        """Start the worker process, with a hook that makes it import the earlier commit's code.

        The hook is `earlier_imports`, copied as `sitecustomize.py` so that Python runs it at start-up.
        """
        (self._folder / SETTINGS_FILE).write_text(json.dumps(self._settings()._asdict()), "ascii")
        shutil.copyfile(earlier_imports.__file__, self._folder / "sitecustomize.py")
        self._working_folder.mkdir(parents=True, exist_ok=True)
        for folder in (self._working_folder, config_folder, *config_folder.parents):
            # An untracked `.env` counts as part of the shared environment.
            self._export.link_untracked(folder / ".env")
        # A variable that the working tree's code set on import must not reach the earlier code.
        env = loading.environment_before_imports()
        python_path = os.pathsep.join(filter(None, [str(self._folder), env.get("PYTHONPATH")]))
        env |= {"PYTHONPATH": python_path, "PWD": str(self._working_folder)}
        pipe = subprocess.PIPE
        command = [sys.executable, "-P", "-c", _START]
        return _WorkerProcess(
            subprocess.Popen(command, cwd=self._working_folder, env=env, stdin=pipe, stdout=pipe)
        )

    def _settings(self) -> ImportSettings:
        """Collect the paths that the worker's import hook needs."""
        export = self._export
        root = export.commit.root
        package = Path(__file__).resolve().parents[2]
        own = [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix, package, export.scratch)]
        folders = dict.fromkeys(file.parent for file in self._projects)
        return ImportSettings(
            working_tree=str(root),
            export=str(export.root),
            shared=[str(folder) for folder in own if root in folder.parents],
            path=[_absolute(entry) for entry in sys.path if entry not in loading.ADDED_PATH_ENTRIES],
            evalrun=str(package.parent),
            projects=[str(one) for folder in folders for one in (folder / "src", folder) if one.is_dir()],
            modules=sorted(name for name in export.files if name.endswith(".py")),
            installed=list(self.installed_files),
            changed=sorted(export.changed),
        )


def _absolute(entry: str) -> str:
    """Make an entry of `sys.path` absolute, unless it is not a path, such as an editable install's marker."""
    return os.path.abspath(entry) if os.path.exists(entry or os.curdir) else entry


class _WorkerProcess:
    """The connection to the worker process that runs an earlier commit's code.

    Any thread can send a request and wait for its reply.
    """

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin
        assert process.stdout
        self._process = process
        self._requests: IO[bytes] = process.stdin
        self._replies: IO[bytes] = process.stdout
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[_Reply]] = {}
        self._sending = threading.Lock()
        self._has_ended = False
        run_in_thread(self._receive)

    def ask(self, job: str | FunctionHandle, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Reply:
        """Send a request and block until its reply, or until the worker ends."""
        number = next(self._numbers)
        reply = self._waiting[number] = Future()
        request = pickle.dumps((number, job, args, kwargs))
        with self._sending, suppress(OSError, ValueError):  # `_receive` answers for a process that has ended
            self._requests.write(request)
            self._requests.flush()
        return ("raised", f"SystemExit: {_ENDED}") if self._has_ended else reply.result()

    def _receive(self) -> None:
        """Hand each reply to the thread that waits for it. If the worker ends, fail the other requests."""
        try:
            with self._replies:
                for line in self._replies:
                    number, kind, value = json.loads(line, object_hook=self._decode_proxy)
                    self._waiting.pop(number).set_result((kind, value))
        finally:
            self._has_ended = True
            for reply in list(self._waiting.values()):
                reply.set_result(("raised", f"SystemExit: {_ENDED}"))

    def _decode_proxy(self, data: dict[str, Any]) -> Any:
        """Rebuild a value in the worker's reply that JSON cannot express, such as a path or a function.

        The worker sends such a value as a JSON object with `PROXY_KEY`. A function or other object becomes a
        local stand-in for it. Any other JSON object is returned unchanged.
        """
        match data.get(PROXY_KEY):
            case "path":
                return Path(data["path"])
            case "function":
                return _RemoteFunction(self, FunctionHandle(data["number"]), data["parameters"])
            case "evaluator":
                return SimpleNamespace(evaluate=data["evaluate"])
            case "instance":
                return RemoteInstance(data["dump"], data["held"], data["origins"])
            case "record":
                return pkgutil.resolve_name(data["class"])(**data["values"])
            case "object":
                methods = {} if data["number"] is None else {"__float__": lambda self: data["number"]}
                return type(data["type"], (), methods)()
        return data

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._requests.close()


class _RemoteFunction:
    """A stand-in for a function or class that is loaded in the worker process.

    It has the same signature, and calling it runs the real one in the worker.
    """

    def __init__(self, process: _WorkerProcess, handle: FunctionHandle, parameters: list[Any] | None) -> None:
        self._process = process
        self._handle = handle
        if parameters is not None:
            parameter = inspect.Parameter
            self.__signature__ = inspect.Signature(
                [
                    parameter(name, getattr(parameter, kind), default=None if optional else parameter.empty)
                    for name, kind, optional in parameters
                ]
            )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        kind, value = self._process.ask(self._handle, args, kwargs)
        if kind == "rejected":
            raise Rejected(value)
        if kind == "raised":
            name, _, message = value.partition(": ")
            raise type(name, (Exception,), {})(message)  # so that reports show the original type's name
        return value
