"""Plans and gets a classifier's predictions for rows that have no gold label. Nothing is scored or saved."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from evalrun.calls.account import Account
from evalrun.calls.caller import Caller
from evalrun.calls.context import CallCounts
from evalrun.config.load import Config, load_config
from evalrun.config.source import ConfigSource
from evalrun.core.errors import Problems
from evalrun.core.jsontext import digest
from evalrun.data.examples import Dataset
from evalrun.data.readers.sources import FetchedFile
from evalrun.data.unlabelled import UnlabelledRows, read_unlabelled
from evalrun.engine.options import RunOptions
from evalrun.engine.planning import checks, classifier
from evalrun.engine.planning.plan import build_caller
from evalrun.engine.worker_pool import Predict, RunBatch, WorkerPool
from evalrun.providers.provider import AnyProvider
from evalrun.providers.registry import PROVIDER_KEYS
from evalrun.records import Example, Failure, Prediction, Spend, Stop
from evalrun.records.rows import MODEL_ERROR_KINDS
from evalrun.verdict.gate import error_budget

BAD_INPUT = "bad_input"  # the kind of error of a row that cannot be sent
NOT_ASKED = "not_asked"  # the kind of error of a row that was still unanswered when the work stopped


class UnlabelledPlan(NamedTuple):
    """A checked classifier, and the unlabelled rows to ask it about."""

    config: Config
    options: RunOptions
    rows: UnlabelledRows
    examples: Sequence[Example]  # the rows to ask about: all of them, unless the caller replaces this
    provider: AnyProvider
    caller: Caller
    max_errors: int  # one more error than this stops the work
    notes: list[str]

    @property
    def is_recorded(self) -> bool:
        """Whether every answer is read from the files, so that no classifier is called."""
        return _is_recorded(self.provider)

    def attempts(self) -> Iterator[tuple[Example, int]]:
        """Yield each example that the provider will be asked, with 0: a row is asked only once."""
        unsent = self.provider.context.rejected_rows.union(self.rows.unsendable)
        return ((example, 0) for example in self.examples if example.row not in unsent)


class PredictedRows(NamedTuple):
    """A prediction for every planned row. A row with no answer has one whose `error` says why."""

    predictions: list[Prediction]  # in the order of the plan's `examples`
    stop: Stop | None  # why the work was cut short, if it was
    counts: CallCounts
    spend: Spend
    notes: list[str]


def plan_unlabelled(
    source: ConfigSource,
    files: Sequence[FetchedFile],
    options: RunOptions,
    account: Account,
    *,
    preview: bool = False,
    share_cache_with: Caller | None = None,
) -> UnlabelledPlan:
    """Read the files' rows, and build the config's classifier as it would be shipped. Makes no API call.

    Args:
        source: The config, with its overrides and `options.variant` already applied.
        files: The files of rows, from `fetch_files`.
        options: The command's options.
        account: The command's spending limits.
        preview: True for `--dry-run`, which needs no API key and downloads nothing.
        share_cache_with: The caller of another plan in the same command, whose cache this plan uses.

    Raises:
        UsageError: With every problem in the config and the files.
    """
    problems = Problems()
    config = load_config(source, PROVIDER_KEYS, problems)
    caller = build_caller(config, options, account, share_cache_with)
    readings: list[UnlabelledRows] = []

    def read_rows(stage: Config) -> Dataset:
        # A cascade's fallback reads the rows in the same way, unless it has recorded answers of its own.
        if not readings or stage.classifier.answer_columns():
            readings.append(read_unlabelled(files, stage))
        return readings[-1].dataset

    provider, example_notes = classifier.checked_classifier(
        config,
        caller,
        problems,
        read_rows,
        variant=options.variant,
        traceback=options.traceback,
        preview=preview,
    )
    checks.check_spending(None, options, provider, caller)

    rows = readings[0]
    readable = (example for example in rows.dataset.examples if example.row not in rows.unsendable)
    refused = {example.row: reason for example, reason in classifier.unsendable_inputs(provider, readable)}
    rows.unsendable.update(refused)
    if not preview:
        classifier.load_classifier(provider)
    if share_cache_with is None:
        # The rows and the classifier need not be in the key, since they are in each reply's own key.
        caller.run_key = digest([options.command, source.name, options.variant, rows.dataset.name])
    notes = [*rows.dataset.notes, *example_notes, *provider.notes()]
    examples = rows.dataset.examples
    # Recorded errors cost nothing, so they are no reason to leave the other rows unread.
    max_errors = (
        len(examples) if _is_recorded(provider) else error_budget(config.run.max_errors, len(examples))
    )
    return UnlabelledPlan(config, options, rows, examples, provider, caller, max_errors, notes)


def _is_recorded(provider: AnyProvider) -> bool:
    return all(stage.config.classifier.answer_columns() for stage in provider.stages)


def predict_unlabelled(plan: UnlabelledPlan) -> PredictedRows:
    """Ask the classifier about each planned row, with a run's cache, rate limits, budget and progress.

    Work that is cut short, as by the budget or Ctrl-C, still returns a prediction for every row, and a `Stop`
    that says why. Call `plan.caller.mark_run_finished()` once the command has nothing left to resume.
    """
    provider = plan.provider

    async def run_batch(progress: Callable[[int, int], None]) -> None:
        await provider.run_batch(plan.attempts(), progress)

    if not plan.options.batch:
        provider.warn_of_open_batches()
    unsendable = plan.rows.unsendable
    sendable = [example for example in plan.examples if example.row not in unsendable]
    batch = run_batch if plan.options.batch else None
    workers = _PredictionWorkers(plan, sendable, provider.predict_or_reject, batch)
    answered, stop = workers.run()
    not_asked = Prediction(error=Failure(NOT_ASKED, stop.message if stop else ""))

    def prediction_for(example: Example) -> Prediction:
        if example.row in unsendable:
            message = f"{plan.rows.where(example)}: {unsendable[example.row]}"
            return Prediction(error=Failure(BAD_INPUT, message))
        return answered.get(example.row, not_asked)

    caller = plan.caller
    predictions = list(map(prediction_for, plan.examples))
    return PredictedRows(predictions, stop, caller.counts, caller.spend(), [*plan.notes, *caller.notes()])


class _PredictionWorkers(WorkerPool):
    """The worker pool that keeps each prediction as it is."""

    noun = "rows"

    def __init__(
        self, plan: UnlabelledPlan, examples: list[Example], predict: Predict, run_batch: RunBatch | None
    ) -> None:
        super().__init__(
            examples,
            predict,
            run_batch,
            caller=plan.caller,
            progress=plan.options.progress,
            concurrency=plan.config.run.concurrency,
            max_errors=plan.max_errors,
        )
        self._predictions: dict[int, Prediction] = {}
        self._has_own_limit = plan.config.run.max_errors is not None
        self._answers = self._unusable = 0

    def run(self) -> tuple[dict[int, Prediction], Stop | None]:
        """Run the workers until they end. Returns the predictions by row, and why they stopped, if early."""
        self._work()
        return self._predictions, self._reason_for_stopping()

    async def _receive(
        self, index: int, repeat: int, prediction: Prediction, group: asyncio.TaskGroup
    ) -> None:
        # Unlike a run, this keeps the answers that arrive while it is stopping, since they are paid for.
        self._predictions[self._examples[index].row] = prediction
        self._count(is_error=self._counts_as_an_error(prediction))

    def _counts_as_an_error(self, prediction: Prediction) -> bool:
        """Return whether a prediction counts towards `max_errors`.

        An unusable reply is cached, so it would stop every later try at the same row. Unless the user set the
        limit, it counts only while such replies outnumber the answers, which suggests a broken config.
        """
        if prediction.error is None:
            self._answers += 1
            return False
        if self._has_own_limit or prediction.error.kind not in MODEL_ERROR_KINDS:
            return True
        self._unusable += 1
        return self._unusable > self._answers
