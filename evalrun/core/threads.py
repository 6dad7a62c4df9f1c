"""Runs functions and event loops on daemon threads, which never keep the process from exiting."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def run_in_thread(function: Callable[[], T]) -> Future[T]:
    """Start a function on a daemon thread, and return a future for its result.

    A `ThreadPoolExecutor` will not do, because at exit it waits for user code that hangs.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def fork_safe_lock() -> threading.RLock:
    """Return a reentrant lock that a fork waits for, so that no child inherits it locked.

    The lock is never freed, so make one for a module and not for each object.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):  # Windows has no fork.
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


class LoopThread:
    """An event loop on its own thread, started on first use.

    The loop lasts as long as the process, because an async HTTP client stays bound to the first loop it ran
    on.
    """

    def __init__(self) -> None:
        # by process id, because a forked child inherits no threads
        self._loops: dict[int, asyncio.AbstractEventLoop] = {}

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        process = os.getpid()
        if process not in self._loops:
            loop = asyncio.new_event_loop()
            if self._loops.setdefault(process, loop) is loop:
                run_in_thread(lambda: _serve(loop))
            else:  # Another thread has just started one.
                loop.close()
        return self._loops[process]

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Schedule a coroutine on the loop, from any thread, and return a future for its result."""
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def abandon(self, stuck: asyncio.AbstractEventLoop) -> None:
        """Stop using a loop that is blocked, so that later work gets a new loop."""
        if self.loop is stuck:
            self._loops.clear()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    """Run the loop for ever."""
    while True:
        with contextlib.suppress(SystemExit, KeyboardInterrupt):  # raised by a task of the user's code
            loop.run_forever()


# The loop on which every run makes its API calls. The caller's own thread will not do: it may already be
# running a notebook's loop, and it must stay free to respond to Ctrl-C.
CALL_LOOP = LoopThread()
