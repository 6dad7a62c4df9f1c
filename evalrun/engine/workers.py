"""Works through a plan's examples, many at a time, until all are done or something ends the run."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from concurrent import futures
from time import monotonic
from typing import NamedTuple

from evalrun.core.errors import Halt, count, signal_kind
from evalrun.engine import loop
from evalrun.engine.plan import Plan
from evalrun.records import Attempt, Example, Result, Stop
from evalrun.verdict.early import EarlyGate
from evalrun.verdict.gate import too_many_errors

GRACE = 10  # seconds for calls in flight to reach the cache once the run has ended; more for a slow model
LOOKAHEAD = 4  # how far, in calls in flight, an early run may get ahead of its slowest answer
YIELD_EVERY = 32  # attempts; answers that need no waiting would otherwise starve the calls in flight

MakeAttempt = Callable[[Example, int], Awaitable[Attempt]]
BuyBatch = Callable[[Callable[[int, int], None]], Awaitable[None]]  # it is given a way to report progress


class Work(NamedTuple):
    results: list[Result]  # in the dataset's order
    stop: Stop | None
    started: int  # attempts, finished or not
    settled: dict[str, bool | None] | None  # the early gate's verdicts, if it ended the work


class Workers:
    """To stop `early`, the examples must be in a random order. `buy_batch` runs before the first attempt."""

    def __init__(
        self,
        plan: Plan,
        examples: list[Example],
        attempt: MakeAttempt,
        early: EarlyGate | None = None,
        buy_batch: BuyBatch | None = None,
    ) -> None:
        self._plan = plan
        self._examples = examples
        self._attempt = attempt
        self._early = early
        self._buy_batch = buy_batch
        self._traffic = plan.caller.traffic
        self._repeats = plan.config.run.repeats
        self._max_errors = plan.setup.config.max_errors

        self._results: list[Result | None] = [None] * len(examples)
        self._repeats_so_far: dict[int, dict[int, Attempt]] = {}
        self._started = 0
        self._finished = 0
        self._errors = 0
        self._batch_progress: tuple[int, int] | None = None
        self._early_advanced = asyncio.Event()
        self._stop: Stop | None = None
        self._decided_early = False

    # These run on the caller's thread, which shows progress and hears Ctrl-C.

    def run(self) -> Work:
        self._plan.caller.start()
        running = loop.start(self._supervise())
        try:
            while not futures.wait([running], timeout=0.1).done:
                self._show_progress()
            running.result()
        except KeyboardInterrupt as interrupt:
            self._interrupt(running, signal_kind(interrupt))
        finally:
            self._plan.options.progress.stop()
        counted = self._results
        settled = None
        if self._early and self._decided_early:
            counted = self._results[: self._early.seen]
            settled = self._early.settled
        results = sorted(filter(None, counted), key=lambda result: result.example.row)
        return Work(results, self._stop, self._started, settled)

    def _show_progress(self) -> None:
        batch = self._batch_progress
        if batch:
            self._plan.options.progress.update("batch", *batch)
        else:
            self._plan.options.progress.update("examples", self._finished, len(self._examples))

    def _interrupt(self, running: futures.Future[None], kind: str) -> None:
        self._traffic.closing = True
        self._stop = Stop(kind, f"{kind} after {self._finished:,} of {len(self._examples):,} examples.")
        with contextlib.suppress(KeyboardInterrupt):
            futures.wait([running], timeout=2)
        if not running.done():
            loop.abandon()

    # The rest run on the event loop.

    async def _supervise(self) -> None:
        work = asyncio.create_task(self._work_through())
        try:
            while not work.done() and not self._traffic.closing:
                await asyncio.wait([work], timeout=0.02)
            await self._let_calls_land()
            work.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await work
        finally:
            await self._plan.caller.close()

    async def _let_calls_land(self) -> None:
        """Calls in flight are paid for, so they get time to reach the cache. Ctrl-C does not wait."""
        traffic = self._traffic
        deadline = monotonic() + max(GRACE, 2 * traffic.slowest)
        while traffic.in_flight and monotonic() < deadline and not (self._stop and self._stop.by_signal):
            await asyncio.sleep(0.01)
        if traffic.in_flight and not self._buy_batch:
            lost = count(traffic.in_flight, "call")
            traffic.notify(f"Stopped with {lost} in flight, which may be billed but not cached.")

    async def _work_through(self) -> None:
        if self._buy_batch:
            try:
                await self._buy_batch(self._note_batch_progress)
            except Halt as halt:
                self._end(Stop(halt.kind, halt.message, halt.detail))
                return
            self._batch_progress = None
        size = len(self._examples)
        queue = ((index, repeat) for index in range(size) for repeat in range(self._repeats))
        async with asyncio.TaskGroup() as group:
            for _ in range(min(self._plan.config.run.concurrency, size * self._repeats)):
                group.create_task(self._take_from(queue))

    def _note_batch_progress(self, done: int, total: int) -> None:
        self._batch_progress = (done, total)

    async def _take_from(self, queue: Iterator[tuple[int, int]]) -> None:
        """One worker. They all share the queue."""
        most_ahead = LOOKAHEAD * self._plan.config.run.concurrency
        for taken, (index, repeat) in enumerate(queue, 1):
            while self._early and index >= self._early.seen + most_ahead:
                await self._early_advanced.wait()
            if self._traffic.closing:
                return
            self._started += 1
            try:
                attempt = await self._attempt(self._examples[index], repeat)
            except Halt as halt:
                self._end(Stop(halt.kind, halt.message, halt.detail))
                return
            if not self._traffic.closing:
                self._collect(index, repeat, attempt)
            if taken % YIELD_EVERY == 0:
                await asyncio.sleep(0)

    def _collect(self, index: int, repeat: int, attempt: Attempt) -> None:
        if self._repeats == 1:
            self._finish(index, (attempt,))
            return
        so_far = self._repeats_so_far.setdefault(index, {})
        so_far[repeat] = attempt
        if len(so_far) == self._repeats:
            del self._repeats_so_far[index]
            self._finish(index, tuple(so_far[number] for number in range(self._repeats)))

    def _finish(self, index: int, attempts: tuple[Attempt, ...]) -> None:
        result = Result(self._examples[index], attempts)
        self._results[index] = result
        self._finished += 1
        self._errors += result.error is not None
        if self._errors > self._max_errors:
            self._end(too_many_errors(self._max_errors))
        elif self._early:
            self._advance(self._early)

    def _advance(self, early: EarlyGate) -> None:
        """In the shuffled order, never as they complete: the slow answers may be the wrong ones."""
        size = len(self._examples)
        while early.seen < size and (result := self._results[early.seen]):
            is_settled = early.add(result)
            if is_settled and early.seen < size:  # with every row seen, it is simply a whole run
                self._decided_early = True
                self._traffic.closing = True
                return
        self._early_advanced.set()
        self._early_advanced.clear()

    def _end(self, stop: Stop) -> None:
        """The first reason to end the run is the one that counts."""
        if not self._traffic.closing:
            self._stop = stop
            self._traffic.closing = True
