"""Asks for and scores each example, many at a time, until all are done or something ends the run."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from concurrent import futures
from dataclasses import replace
from functools import cache
from itertools import product
from time import monotonic

from evalrun.analysis.early import EarlyGate
from evalrun.analysis.gate import too_many_errors
from evalrun.core.errors import Halt, Terminated, count
from evalrun.core.usercode import in_thread
from evalrun.data.selection import shuffled
from evalrun.pipeline.prepare import Job
from evalrun.providers import offline
from evalrun.providers.model import Model, Request
from evalrun.records import Attempt, Result, Stop

GRACE = 10  # seconds for calls in flight to reach the cache once the run has ended; more for a slow model
LOOKAHEAD = 4  # how far, in calls in flight, an early run may get ahead of its slowest answer


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One loop for all of a process's runs, on a thread of its own that never ends.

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


def uncached(job: Job, model: Model) -> tuple[dict[str, Request], int]:
    """The distinct requests that must be paid for, and how many others the cache answers."""
    needed, cached = {}, 0
    for example, repeat in product(job.examples, range(job.config.run.repeats)):
        if example.row not in job.unasked:
            if model.cached((request := model.request(example.input, repeat)).key):
                cached += 1
            else:
                needed[request.key] = request
    return needed, cached


class Execution:
    def __init__(self, job: Job) -> None:
        self.job, self.session, self.repeats = job, job.session, job.config.run.repeats
        self.gate = EarlyGate(job.outline, job.examples) if job.early else None
        self.order = shuffled(job.examples, job.outline.config["classifier"]) if job.early else job.examples
        self.results: list[Result | None] = [None] * len(self.order)
        self.started = self.finished = self.errors = 0
        self.stop: Stop | None = None
        self.settled = False  # by the early gate
        self.batch_progress: tuple[int, int] | None = None
        self._repeats_so_far: dict[int, dict[int, Attempt]] = {}
        self._interrupted = False
        self._counted = asyncio.Event()

    def run(self) -> list[Result]:
        loop = asyncio.run_coroutine_threadsafe(self._main(), _loop(os.getpid()))
        try:
            while not futures.wait([loop], timeout=0.1).done:
                batch = self.batch_progress
                self.job.options.progress(
                    "batch" if batch else "examples", *batch or (self.finished, len(self.order))
                )
            loop.result()
        except KeyboardInterrupt as interrupt:
            kind = "terminated" if isinstance(interrupt, Terminated) else "interrupted"
            self._interrupted = self.session.closing = True
            self.stop = Stop(kind, f"{kind} after {self.finished:,} of {len(self.order):,} examples.")
            with contextlib.suppress(KeyboardInterrupt):
                futures.wait([loop], timeout=2)
            if not loop.done():  # user code is blocking it, so a later run needs another
                _loop.cache_clear()
        counted = self.results[: self.gate.seen] if self.gate and self.settled else self.results
        return sorted(filter(None, counted), key=lambda result: result.example.row)

    def _end(self, stop: Stop | None) -> None:
        if not self.session.closing:
            self.stop, self.settled, self.session.closing = stop, stop is None, True

    async def _main(self) -> None:
        work = asyncio.create_task(self._all())
        try:
            while not work.done() and not self.session.closing:
                await asyncio.wait([work], timeout=0.02)
            deadline = monotonic() + max(GRACE, 2 * self.session.slowest)
            while self.session.in_flight and not self._interrupted and monotonic() < deadline:
                await asyncio.sleep(0.01)
            if self.session.in_flight and not self.job.options.batch:
                lost = count(self.session.in_flight, "call")
                self.session.notify(f"Stopped with {lost} in flight, which may be billed but not cached.")
            work.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await work
        finally:
            for model in self.session.models:
                await model.close()
            self.session.cache.close()

    async def _all(self) -> None:
        try:
            if self.job.options.batch and isinstance(self.job.provider, Model):
                await self._buy_batch(self.job.provider)
        except Halt as halt:
            return self._end(Stop(halt.kind, halt.message, halt.detail))
        queue = ((index, repeat) for index in range(len(self.order)) for repeat in range(self.repeats))
        async with asyncio.TaskGroup() as workers:
            for _ in range(min(self.job.config.run.concurrency, len(self.order) * self.repeats)):
                workers.create_task(self._work(queue))

    async def _buy_batch(self, model: Model) -> None:
        from evalrun.providers.batch import Batches

        def progress(done: int, total: int) -> None:
            self.batch_progress = done, total

        self.session.cache.open()
        if not self.session.cache.durable:
            raise Halt("batch", "--batch needs a cache that works, or a kill would lose paid replies.")
        batches = Batches(model, progress)
        try:
            await batches.fill(uncached(self.job, model)[0])
        finally:
            self.batch_progress = None
            if advice := batches.how_to_cancel():
                self.session.notify(advice)

    async def _work(self, queue: Iterator[tuple[int, int]]) -> None:
        job, session = self.job, self.session
        ahead = LOOKAHEAD * job.config.run.concurrency
        unasked = replace(offline.rejection(job.config.output), unasked=True)
        for step, (index, repeat) in enumerate(queue, 1):
            while self.gate and index >= self.gate.seen + ahead:
                await self._counted.wait()
            if session.closing:
                return
            example = self.order[index]
            self.started += 1
            try:
                prediction = (
                    unasked if example.row in job.unasked else await job.provider.predict(example, repeat)
                )
                attempt = Attempt(prediction, await job.scorer.score(example, prediction))
            except Halt as halt:
                return self._end(Stop(halt.kind, halt.message, halt.detail))
            if not session.closing:
                self._record(index, repeat, attempt)
            if step % 32 == 0:  # answers that need no waiting would starve the calls in flight
                await asyncio.sleep(0)

    def _record(self, index: int, repeat: int, attempt: Attempt) -> None:
        attempts: tuple[Attempt, ...] = (attempt,)
        if self.repeats > 1:
            so_far = self._repeats_so_far.setdefault(index, {})
            so_far[repeat] = attempt
            if len(so_far) < self.repeats:
                return
            attempts = tuple(attempt for _, attempt in sorted(self._repeats_so_far.pop(index).items()))
        result = self.results[index] = Result(self.order[index], attempts)
        self.finished += 1
        self.errors += result.error is not None
        if self.errors > (budget := self.job.outline.config["max_errors"]):
            self._end(too_many_errors(budget))
        elif self.gate:
            self._count(self.gate)

    def _count(self, gate: EarlyGate) -> None:
        """In the shuffled order, never as they complete: the slow answers may be the wrong ones."""
        while gate.seen < len(self.order) and (result := self.results[gate.seen]):
            if gate.add(result) and gate.seen < len(self.order):
                return self._end(None)
        self._counted.set()
        self._counted.clear()
