"""`Workers`, the worker pool of a run, which scores each prediction and may stop at an early verdict."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from evalrun.core.errors import StopRun
from evalrun.engine.ordered_results import OrderedResults
from evalrun.engine.planning.plan import Plan
from evalrun.engine.worker_pool import Predict, RunBatch, WorkerPool
from evalrun.records import Attempt, EarlyOutcome, Example, Prediction, Result, Stop
from evalrun.verdict.early.gate import EarlyStopRule


class WorkOutcome(NamedTuple):
    """The results that the workers produced, and why they stopped if they did not finish."""

    results: list[Result]  # in the dataset's order
    stop: Stop | None
    started: int  # how many attempts were started, whether or not they finished
    settled: EarlyOutcome | None  # the early verdict, if one ended the work
    further: Sequence[Result] = ()  # results beyond an early verdict's random sample; not in `results`
    set_aside: Sequence[Result] = ()


class Workers(WorkerPool):
    """Predicts and scores a plan's examples.

    The rows in `set_aside` have no gold label. They are predicted last, and their errors do not count toward
    `max_errors`. With a `stop_rule`, the examples must be in a random order.
    """

    def __init__(
        self,
        plan: Plan,
        examples: list[Example],
        set_aside: list[Example],
        predict: Predict,
        stop_rule: EarlyStopRule | None = None,
        run_batch: RunBatch | None = None,
    ) -> None:
        super().__init__(
            [*examples, *set_aside],
            predict,
            run_batch,
            caller=plan.caller,
            progress=plan.options.progress,
            concurrency=plan.config.run.concurrency,
            max_errors=plan.setup.config.max_errors,
            repeats=plan.config.run.repeats,
        )
        self._scorer = plan.scorer
        self._labelled_count = len(examples)
        self._ordered = OrderedResults(stop_rule, examples, self._concurrency) if stop_rule else None
        self._results: list[Result | None] = [None] * len(self._examples)
        self._repeats_so_far: dict[int, dict[int, Attempt]] = {}
        self._decided_early = False

    def run(self) -> WorkOutcome:
        """Run the workers until they end, and return their results."""
        self._work()
        stop = self._reason_for_stopping()
        ordered = self._ordered
        if not ordered or not self._decided_early:
            results = _in_order(self._results[: self._labelled_count])
            set_aside = _in_order(self._results[self._labelled_count :])
            return WorkOutcome(results, stop, self._started, None, set_aside=set_aside)
        sample = _in_order(self._results[: ordered.sample_size])
        return WorkOutcome(sample, stop, self._started, ordered.rule.settled, ordered.further)

    # The rest run on the event loop.

    async def _run_rows(self) -> None:
        await self._run_examples(range(self._labelled_count if self._ordered else len(self._examples)))
        if self._ordered and not self._caller.is_stopping:
            # The rows that the stop rule chose did not settle the verdict, so run all the remaining rows.
            self._ordered = None
            await self._run_examples([index for index, result in enumerate(self._results) if result is None])

    async def _admits(self, index: int) -> bool:
        return self._ordered is None or await self._ordered.admits(index)

    async def _receive(
        self, index: int, repeat: int, prediction: Prediction, group: asyncio.TaskGroup
    ) -> None:
        if self._scorer.is_slow_to_score(self._examples[index], prediction):
            group.create_task(self._score(index, repeat, prediction))  # so that the next call can go
        else:
            await self._score(index, repeat, prediction)

    async def _score(self, index: int, repeat: int, prediction: Prediction) -> None:
        try:
            score = await self._scorer.score(self._examples[index], prediction)
        except StopRun as error:  # from a judge
            self._end_on(error)
            return
        if not self._caller.is_stopping:
            self._collect(index, repeat, Attempt(prediction, score))

    def _collect(self, index: int, repeat: int, attempt: Attempt) -> None:
        """Store one repeat's scored answer, and record the example's result once every repeat is in."""
        if self._repeats == 1:
            self._finish(index, (attempt,))
            return
        so_far = self._repeats_so_far.setdefault(index, {})
        so_far[repeat] = attempt
        if len(so_far) == self._repeats:
            del self._repeats_so_far[index]
            self._finish(index, tuple(so_far[number] for number in range(self._repeats)))

    def _finish(self, index: int, attempts: tuple[Attempt, ...]) -> None:
        """Record an example's result, and stop the run on too many errors or an early verdict."""
        result = Result(self._examples[index], attempts)
        self._results[index] = result
        self._count(is_error=result.error is not None and index < self._labelled_count)
        if self._stop is None and self._ordered and self._ordered.advance(self._results):
            # A verdict that needed every row is not early.
            self._decided_early = self._ordered.seen < self._labelled_count
            if self._decided_early:
                self._caller.is_stopping = True


def _in_order(results: list[Result | None]) -> list[Result]:
    """Return the finished results in the dataset's order."""
    return sorted(filter(None, results), key=lambda result: result.example.row)
