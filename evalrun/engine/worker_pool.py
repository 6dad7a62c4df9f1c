"""`WorkerPool`, which asks a classifier about many rows concurrently until all are done or it must stop."""

import asyncio
import contextlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent import futures
from time import monotonic

from evalrun.calls.caller import Caller
from evalrun.calls.open_files import fit_concurrency_to_file_limit
from evalrun.core.errors import StopRun, count, signal_kind
from evalrun.core.threads import CALL_LOOP
from evalrun.engine.options import Progress
from evalrun.records import Example, Prediction, Stop
from evalrun.verdict.gate import too_many_errors

# Once a run stops, calls in flight get this long to reach the cache, or twice the slowest latency if more.
GRACE_SECONDS = 10
# A worker yields to the event loop after this many attempts. Otherwise a long series of cached answers, which
# never wait, would starve the calls in flight.
YIELD_EVERY = 32

Predict = Callable[[Example, int], Awaitable[Prediction]]
RunBatch = Callable[[Callable[[int, int], None]], Awaitable[None]]  # its argument reports progress


class WorkerPool(ABC):
    """A pool of asyncio tasks that take attempts from one queue. An attempt is one repeat of one example.

    It shows progress, and stops on a signal, on `StopRun` or after more than `max_errors` errors. A subclass
    says what becomes of each prediction. `run_batch`, if it is given, runs before the first attempt, so that
    the attempts find their replies in the cache.
    """

    noun = "examples"  # what the progress bar and the messages count

    def __init__(
        self,
        examples: Sequence[Example],
        predict: Predict,
        run_batch: RunBatch | None,
        *,
        caller: Caller,
        progress: Progress,
        concurrency: int,
        max_errors: int,
        repeats: int = 1,
    ) -> None:
        self._examples = examples
        self._predict = predict
        self._run_batch = run_batch
        self._caller = caller
        self._progress = progress
        self._concurrency = fit_concurrency_to_file_limit(concurrency, len(caller.apis))
        self._max_errors = max_errors
        self._repeats = repeats

        self._started = 0
        self._finished = 0
        self._errors = 0
        self._batch_progress: tuple[int, int] | None = None
        self._stop: Stop | None = None
        self._is_interrupted = False

    # These methods run on the calling thread, which shows progress and receives Ctrl-C.

    def _work(self) -> None:
        """Run the workers on the event loop, and show progress until they end."""
        self._caller.start(planned=len(self._examples) * self._repeats)
        streams = sys.stdout, sys.stderr
        running = CALL_LOOP.start(self._supervise())
        try:
            self._show_progress()
            while not futures.wait([running], timeout=0.1).done:
                self._show_progress()
            running.result()
        except KeyboardInterrupt as interrupt:
            self._interrupt(running, signal_kind(interrupt))
        finally:
            self._progress.stop()
            sys.stdout, sys.stderr = (
                streams  # user code that redirects them on threads can leave them swapped
            )

    def _reason_for_stopping(self) -> Stop | None:
        """Return why the work was cut short, or that its bills exceeded `--max-cost`. Otherwise None."""
        budget = self._caller.budget
        if self._stop is None and budget.overspent:
            return Stop("max_cost", f"the replies cost more than --max-cost ${budget.limit:g}.")
        return self._stop

    def _show_progress(self) -> None:
        batch = self._batch_progress
        if batch:
            self._progress.update("batch", *batch)
        else:
            self._progress.update(self.noun, self._finished, len(self._examples))

    def _interrupt(self, running: futures.Future[None], kind: str) -> None:
        """Stop the run after a signal. An event loop that does not stop within two seconds is abandoned."""
        self._is_interrupted = self._caller.is_stopping = True
        self._stop = Stop(kind, f"{kind} after {self._finished:,} of {len(self._examples):,} {self.noun}.")
        with contextlib.suppress(KeyboardInterrupt):
            futures.wait([running], timeout=2)
        if not running.done():
            CALL_LOOP.abandon(CALL_LOOP.loop)

    # The rest run on the event loop.

    async def _supervise(self) -> None:
        """Run every example, and then finish with the API clients and close their connections and the cache.

        If the server refused some requests at the end, one more call checks that it still answers others.
        Only then are those refusals blamed on the requests, and cached.
        """
        try:
            await self._run_until_stopping(self._run_all())
            if self._stop is None or self._stop.by_errors:
                self._caller.is_stopping = (
                    self._is_interrupted
                )  # the workers are gone, so allow the last call
                await self._run_until_stopping(self._caller.confirm_rejections())
        finally:
            await self._caller.close()

    async def _run_until_stopping(self, job: Coroutine[None, None, None]) -> None:
        """Run `job` until it ends, or cancel it if the run is told to stop.

        API calls that are already under way get time to finish first, since they are paid for.
        """
        work = asyncio.create_task(job)
        while not work.done() and not self._caller.is_stopping:
            await asyncio.wait([work], timeout=0.02)
        await self._wait_for_calls_in_flight()
        work.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await work

    async def _wait_for_calls_in_flight(self) -> None:
        """Give calls in flight time to reach the cache, since they are paid for. A signal ends the wait."""
        caller = self._caller
        deadline = monotonic() + max(GRACE_SECONDS, 2 * caller.slowest_latency)
        while caller.calls_in_flight and monotonic() < deadline and not (self._stop and self._stop.by_signal):
            await asyncio.sleep(0.01)
        if caller.calls_in_flight and not self._run_batch:
            lost = count(caller.calls_in_flight, "call")
            caller.notify(f"Stopped with {lost} in flight, which may be billed but not cached.")

    async def _run_all(self) -> None:
        """Run the batch, if there is one, and then the examples."""
        if self._run_batch:
            try:
                await self._run_batch(self._note_batch_progress)
            except StopRun as error:
                self._end_on(error)
                return
            self._batch_progress = None
        await self._run_rows()

    async def _run_rows(self) -> None:
        """Run every example. A subclass may choose among them."""
        await self._run_examples(range(len(self._examples)))

    async def _run_examples(self, indexes: Sequence[int]) -> None:
        """Run every repeat of the examples at these indexes, with a pool of workers."""
        queue = ((index, repeat) for index in indexes for repeat in range(self._repeats))
        async with asyncio.TaskGroup() as group:
            for _ in range(min(self._concurrency, len(indexes) * self._repeats)):
                group.create_task(self._worker(queue, group))

    def _note_batch_progress(self, done: int, total: int) -> None:
        self._batch_progress = (done, total)

    async def _worker(self, queue: Iterator[tuple[int, int]], group: asyncio.TaskGroup) -> None:
        """Be one worker: take attempts from the shared queue until it is empty or the run is stopping."""
        for taken, (index, repeat) in enumerate(queue, 1):
            if not await self._admits(index):
                continue
            if self._caller.is_stopping:
                return
            self._started += 1
            try:
                prediction = await self._predict(self._examples[index], repeat)
            except StopRun as error:
                self._end_on(error)
                return
            await self._receive(index, repeat, prediction, group)
            if taken % YIELD_EVERY == 0:
                await asyncio.sleep(0)

    async def _admits(self, index: int) -> bool:
        """Return whether the example at `index` is still needed."""
        return True

    @abstractmethod
    async def _receive(
        self, index: int, repeat: int, prediction: Prediction, group: asyncio.TaskGroup
    ) -> None:
        """Take one attempt's prediction, and call `_count` once its example is finished.

        Slow work can be added to `group`, so that it does not hold up the worker's next call.
        """

    def _count(self, *, is_error: bool) -> None:
        """Count a finished example, and stop if there are now too many errors."""
        self._finished += 1
        self._errors += is_error
        if self._errors > self._max_errors:
            self._end(too_many_errors(self._max_errors))

    def _end_on(self, error: StopRun) -> None:
        self._end(Stop(error.kind, error.message, error.detail))

    def _end(self, stop: Stop) -> None:
        """Stop the run. If it is already stopping, the first reason stands."""
        if not self._caller.is_stopping:
            self._stop = stop
            self._caller.is_stopping = True
