"""Asks a sample's classifiers about rows of its pool, and keeps what a draw needs from their answers."""

from collections.abc import Sequence
from typing import NamedTuple

from evalrun.commands.audit.drawing import AnsweredRow
from evalrun.commands.audit.known_rows import PoolHoldout, example_labels
from evalrun.commands.audit.pool import Pool
from evalrun.commands.audit.sides import Side, ask, has_failed, row_answers
from evalrun.core.errors import clip, count
from evalrun.engine.unlabelled import BAD_INPUT, NOT_ASKED, PredictedRows
from evalrun.records import Example, Stop

_MESSAGE_WIDTH = 200


class PoolAnswers(NamedTuple):
    """The answers for some rows of a pool. If there is a `stop`, there are none to draw from."""

    rows: list[AnsweredRow]
    stop: Stop | None  # Its `detail` is empty if it could quote a holdout row.
    results: list[PredictedRows]  # each side's, for the calls that it made
    notes: list[str]
    may_retry: bool = False  # Some call failed, which might succeed another time.


def answer_rows(
    sides: Sequence[Side], pool: Pool, positions: Sequence[int], holdout: PoolHoldout
) -> PoolAnswers:
    """Ask each side about the rows at these `positions` of the pool's random order."""
    # The order of the files keeps similar requests together, as in `predict`.
    positions = sorted(positions, key=lambda position: pool.rows[position].row)
    rows = [pool.rows[position] for position in positions]
    results = ask(sides, rows, len(pool.rows))
    notes = list(dict.fromkeys(note for result in results for note in result.notes))
    notes += _first_failure(rows, results, holdout)
    stop = results[-1].stop
    if stop is None and any(
        all(map(has_failed, one.predictions)) for one in results if len(rows) == len(pool.rows)
    ):
        stop = Stop("no_answers", "no row got an answer.")
    if stop:
        return PoolAnswers([], Stop(stop.kind, stop.message) if holdout.labels else stop, results, notes)

    for side in sides:
        side.plan.caller.mark_run_finished()
    examples = example_labels(sides[0].plan.config, [side.plan.provider for side in sides])
    answered = [
        AnsweredRow(
            position,
            row_answers(sides, predictions),
            predictions[0].stages[0].confidence,  # In a cascade, only the first answer's is on one scale.
            holdout.labels.get(row.row),
            examples.get(row.row),
        )
        for position, row, *predictions in zip(
            positions, rows, *(one.predictions for one in results), strict=True
        )
    ]
    notes += _record_tries(sides, pool, answered, holdout)
    return PoolAnswers(answered, None, results, notes, any(map(_has_failed_calls, sides, results)))


def _has_failed_calls(side: Side, result: PredictedRows) -> bool:
    errors = {one.error.kind for one in result.predictions if one.error and has_failed(one)}
    return not side.plan.is_recorded and bool(errors - {BAD_INPUT})


def _first_failure(
    rows: Sequence[Example], results: Sequence[PredictedRows], holdout: PoolHoldout
) -> list[str]:
    """Return a note that quotes the first failed call which is not a holdout row's, if there is one."""
    for result in results:
        for row, prediction in zip(rows, result.predictions, strict=True):
            error = prediction.error
            if error and has_failed(prediction) and error.kind != NOT_ASKED and row.row not in holdout.labels:
                return [f"The first row with no answer ({error.kind}): {clip(error.message, _MESSAGE_WIDTH)}"]
    return []


def _record_tries(
    sides: Sequence[Side], pool: Pool, answered: Sequence[AnsweredRow], holdout: PoolHoldout
) -> list[str]:
    """Log each side as tried on the holdout, if any of its rows is scored. Returns a note if so."""
    held_out = {
        pool.input_of(pool.rows[row.position]): row.answers for row in answered if row.held_out is not None
    }
    if not held_out:
        return []
    tried = 0
    for number, side in enumerate(sides):
        answers = {name: one.earlier if number else one.answer for name, one in held_out.items()}
        can_change = side.plan.provider.capabilities.opaque or side.plan.is_recorded
        tried = holdout.record_try(side.record, answers if can_change else None)
    return [f"This counts as a try on the holdout, which has had {count(tried, 'classifier')}."]
