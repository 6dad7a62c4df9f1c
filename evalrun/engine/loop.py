"""The event loop on which all of a process's runs make their calls."""

import asyncio
import contextlib
import os
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any

from evalrun.core.usercode import in_thread


def start(work: Coroutine[Any, Any, None]) -> Future[None]:
    return asyncio.run_coroutine_threadsafe(work, _loop(os.getpid()))


def abandon() -> None:
    """For when user code is blocking the loop, so that a later run gets another."""
    _loop.cache_clear()


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One loop for each process, on a thread of its own that never ends.

    The caller's thread may hold a notebook's loop, and must hear Ctrl-C at once. An async classifier's
    clients stay bound to the loop that first used them. And pyreqwest 0.15 crashes if it is used after the
    thread that imported it is gone.
    """
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # from a task that user code started
                loop.run_forever()

    in_thread(serve)
    return loop
