"""`BackgroundLoop`, an event loop that one long-lived object owns, in a process that may fork."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

from evalrun.core.threads import fork_safe_lock, run_in_thread

T = TypeVar("T")
_LOCK = fork_safe_lock()  # so that a loop starts only once, and takes no work after it is told to close


class LoopClosed(Exception):
    """Work was given to a `BackgroundLoop` after `close`."""


class _Running(NamedTuple):
    """The loop that one process has started."""

    process: int
    loop: asyncio.AbstractEventLoop
    closing: asyncio.Event
    ended: Future[None]


class BackgroundLoop:
    """An event loop on a daemon thread, which each process starts for itself on first use.

    `clean_up` runs on the loop when it closes. Until then the thread's stack refers to it, and so to the
    connections that it would close. Python never unwinds that stack in a forked child, or at exit. So a child
    never finalizes its parent's connections, which would also unregister them from the parent's epoll, and a
    process that exits without `close` gets no warning of unclosed connections.
    """

    def __init__(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        self._clean_up = clean_up
        self._running: _Running | None = None
        self._is_closed = False

    def start(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        """Run `work` on the loop, from any thread. Cancelling the future cancels it. Raises `LoopClosed`."""
        with _LOCK:
            if self._is_closed:
                raise LoopClosed
            running = self._running
            if running is None or running.process != os.getpid():
                loop, closing = asyncio.new_event_loop(), asyncio.Event()
                ended = run_in_thread(partial(self._serve, loop, closing))
                running = self._running = _Running(os.getpid(), loop, closing, ended)
            return asyncio.run_coroutine_threadsafe(work(), running.loop)

    def close(self) -> Future[None] | None:
        """Take no more work, and end the thread once the work in progress is done.

        Returns a future for that moment, or None if this process has started no loop.
        """
        with _LOCK:
            was_closed, self._is_closed = self._is_closed, True
            running = self._running
            if running is None or running.process != os.getpid():
                return None
            if not was_closed:
                running.loop.call_soon_threadsafe(running.closing.set)
            return running.ended

    def _serve(self, loop: asyncio.AbstractEventLoop, closing: asyncio.Event) -> None:
        loop.set_default_executor(_DaemonThreads())
        main = loop.create_task(self._until_closed(closing))
        while not main.done():
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # raised by a task of the user's code
                loop.run_until_complete(main)
        loop.close()

    async def _until_closed(self, closing: asyncio.Event) -> None:
        await closing.wait()
        while in_progress := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(in_progress)
        await self._clean_up()


class _DaemonThreads(ThreadPoolExecutor):
    """Runs each of a loop's blocking jobs, such as a DNS lookup, on a daemon thread.

    The usual executor refuses jobs once the main thread has ended, although the application's other threads
    may go on working. It also makes the exit wait for a job that hangs.
    """

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return run_in_thread(partial(function, *args, **kwargs))
