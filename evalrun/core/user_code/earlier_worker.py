"""The worker process in which an earlier commit's code runs. `earlier_code.py` starts it and sends it
requests.

Requests arrive pickled. Replies go back as lines of JSON, because unpickling one of the user's objects would
make the parent import the working tree's version of its class.
"""

import dataclasses
import inspect
import json
import os
import pickle
import pkgutil
import re
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from evalrun.core.errors import ExampleError, Rejected, UsageError
from evalrun.core.threads import CALL_LOOP
from evalrun.core.user_code import loading, model_classes, modules
from evalrun.core.user_code.calling import UserCall, as_plain_data
from evalrun.core.user_code.earlier_imports import EarlierImports

PROXY_KEY = "__evalrun_stands_for__"  # marks a JSON object that stands for a path, function or other object
_NO_DEADLINE = 365 * 86400  # The parent process enforces the timeout.


class FunctionHandle(NamedTuple):
    """The number by which the parent process refers to a function or class loaded in the worker."""

    number: int


class _Worker:
    """Loads and calls an earlier commit's code as the parent process asks, and sends back the results."""

    def __init__(self, replies: BinaryIO, imports: EarlierImports) -> None:
        self._imports = imports
        self._replies = replies
        self._writing = threading.Lock()
        self._loaded: list[Callable[..., Any]] = []

    def take(
        self, request: int, job: str | FunctionHandle, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """Carry out one request from the parent process. `request` is the number to put on the reply.

        If `job` is a handle, this starts a call of the user's function that it refers to. Otherwise `job`
        names a function that has `loading.delegate_to_host`. That runs on the main thread, because it may
        import a module that expects to be imported there.
        """
        if isinstance(job, FunctionHandle):
            CALL_LOOP.start(self._call(request, self._loaded[job.number], args, kwargs))
            return
        if ".py:" not in args[0]:
            self._imports.own_packages.add(re.split("[.:]", args[0])[0])
        try:
            value = pkgutil.resolve_name(job)(*args)
            value = self._function(value) if callable(value) else value
            self._reply(request, "value", value, self._path_or_function)
        except UsageError as error:
            self._reply(request, "problems", error.problems)
        except Exception as error:
            self._reply(request, "problems", [loading.describe_exception(error)])

    async def _call(
        self, request: int, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """Call one of the user's functions or classes, and reply with its result or error."""
        try:
            value = await UserCall("exception", _NO_DEADLINE).run(function, *args, **kwargs)
            if list(kwargs) == ["config"] and hasattr(value, "evaluate"):  # The call built an evaluator.
                value = {PROXY_KEY: "evaluator", "evaluate": self._function(value.evaluate)}
            self._reply(request, "value", value, self._as_data)
        except Rejected as error:
            self._reply(request, "rejected", str(error))
        except ExampleError as error:
            self._reply(request, "raised", error.message)
        except Exception as error:  # The result cannot be written as JSON.
            self._reply(request, "raised", loading.describe_exception(error))

    def _reply(
        self, request: int, kind: str, value: Any, default: Callable[[Any], Any] | None = None
    ) -> None:
        """Write one reply as a line of JSON. `default` converts values that JSON has no form for."""
        line = json.dumps([request, kind, value], default=default).encode() + b"\n"
        with self._writing, suppress(OSError):  # The parent may have exited.
            self._replies.write(line)
            self._replies.flush()

    def _path_or_function(self, item: Path | Callable[..., Any]) -> dict[str, Any]:
        return self._function(item) if callable(item) else {PROXY_KEY: "path", "path": os.path.abspath(item)}

    def _function(self, function: Callable[..., Any]) -> dict[str, Any]:
        """Keep a loaded function for later calls, and return a JSON description of it for the parent.

        The description holds the function's number and parameters, from which the parent builds a stand-in.
        """
        with self._writing:
            self._loaded.append(function)
            number = len(self._loaded) - 1
        parameters = None
        with suppress(ValueError, TypeError):  # Some built-ins have no signature.
            declared = inspect.signature(function).parameters.values()
            parameters = [(each.name, each.kind.name, each.default is not each.empty) for each in declared]
        return {PROXY_KEY: "function", "number": number, "parameters": parameters}

    def _as_data(self, item: Any) -> Any:
        """Convert an object that the user's code returned to JSON data, to send to the parent process.

        For an object with no JSON form, only its type's name and its value as a float, if it has one, are
        sent.
        """
        if isinstance(item, Mapping):
            return dict(item)
        for kind in type(item).__mro__:  # The parent can rebuild evalrun's own dataclasses, such as `Answer`.
            if kind.__module__.startswith("evalrun.") and dataclasses.is_dataclass(kind):
                values = {one.name: getattr(item, one.name) for one in dataclasses.fields(kind) if one.init}
                return {PROXY_KEY: "record", "class": f"{kind.__module__}:{kind.__name__}", "values": values}
        with suppress(TypeError):
            data = as_plain_data(item)
            if isinstance(data, dict) and (origins := model_classes.origins_of(item)):
                with suppress(TypeError, ValueError):
                    held = model_classes.values_of(item)
                    return {PROXY_KEY: "instance", "dump": data, "held": held, "origins": origins}
            return data
        number = float(item) if hasattr(item, "__float__") else None
        return {PROXY_KEY: "object", "type": type(item).__name__, "number": number}


def serve(imports: EarlierImports) -> None:
    """Answer the parent's requests on stdin and stdout, until stdin is closed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the parent ends this process.
    modules.REDIRECTS.append(imports.redirected)
    # Move the protocol off stdin and stdout, so that a `print` in the user's code cannot corrupt a reply.
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    worker = _Worker(replies, imports)
    with suppress(EOFError):
        while True:
            worker.take(*pickle.load(requests))
    sys.stdout.flush()
    os._exit(0)  # A normal exit would wait for any thread that the user's code left running.
