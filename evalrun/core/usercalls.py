"""Calling the user's code. It never runs on the loop that makes the calls, so it cannot hold that up."""

import asyncio
import inspect
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from evalrun.core.errors import Rejected, Unusable
from evalrun.core.threads import LoopThread, in_thread
from evalrun.core.usercode import summary

_THEIR_LOOP = LoopThread()


async def call(kind: str, deadline: float, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls sync or async code. Whatever it raises, `sys.exit(0)` too, is an error of `kind`.

    Raises `TimeoutError` after `deadline` seconds.
    """

    def start() -> Any:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            raise _as_ours(kind, error) from None

    if inspect.iscoroutinefunction(function):
        value = start()
    else:
        async with asyncio.timeout(deadline):
            value = await asyncio.wrap_future(in_thread(start))
    if inspect.isawaitable(value):
        return await _on_their_loop(kind, deadline, value)
    return value


async def _on_their_loop(kind: str, deadline: float, work: Awaitable[Any]) -> Any:
    """Code that blocks stops the whole loop. Work that was only queued behind it moves to a new one."""
    claim = threading.Lock()  # taken by whichever loop begins the work
    # The task's own result would come too late, since the next piece of work may block the loop first.
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    async def attempt() -> None:
        if not claim.acquire(blocking=False):
            return
        try:
            outcome.set_result(await work)
        except BaseException as error:
            outcome.set_exception(_as_ours(kind, error))

    while True:
        loop = _THEIR_LOOP.loop
        running = _THEIR_LOOP.start(attempt())
        try:
            async with asyncio.timeout(deadline):
                return await asyncio.wrap_future(outcome)
        except TimeoutError:
            if claim.locked():
                raise
            _THEIR_LOOP.abandon(loop)
        finally:
            if not outcome.done():
                running.cancel()


def _as_ours(kind: str, error: BaseException) -> BaseException:
    # Only a classifier, whose errors are of the kind "exception", may refuse its input.
    if isinstance(error, Rejected) and kind == "exception":
        return error
    return Unusable(kind, summary(error), "".join(traceback.format_exception(error)))
