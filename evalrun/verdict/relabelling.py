"""Gives the earlier of two runs the later one's corrections, so that both are held to the same labels."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from evalrun.measures.corrected import corrected
from evalrun.measures.evidence import Evidence, Pairs
from evalrun.measures.labels import is_right
from evalrun.records import Attempt, Example, FieldScore, Prediction, Result, Score, Setup, Task
from evalrun.verdict.pairing import Candidate, Matcher
from evalrun.verdict.run import Run

ScoreAgain = Callable[[Example, Prediction], Score]


def with_corrections_of(
    before: Run, setup: Setup, later: list[Example], score: ScoreAgain | None = None
) -> Run:
    """`later` has the rows that are set aside, too.

    More than a plain label takes the config's evaluators, in `score`. Without them such a row stays as it is,
    and `pairing.obstacle` refuses the comparison.
    """
    decided = {result.id for result in before.asked if result.example.correction}
    todays = {example.id: example for example in later if example.correction or example.id in decided}
    if not todays or not before.setup.evaluated_like(setup):
        return before
    matcher = Matcher(before, setup)

    def as_today(result: Result) -> Result:
        now = todays.get(result.id)
        if now is None or not matcher.is_same_in_the_dataset(result.example, now):
            return result
        return _relabelled(before.setup, result, now, score)

    results = sorted(map(as_today, before.asked), key=lambda result: result.example.row)
    return replace(
        before,
        examples=[result for result in results if not result.example.set_aside],
        set_aside=[result for result in results if result.example.set_aside],
    )


def _relabelled(setup: Setup, result: Result, now: Example, score: ScoreAgain | None) -> Result:
    was = result.example
    field = setup.task.label_field or ""
    expected = {**was.expected, field: now.expected[field]}
    example = replace(was, expected=expected, also_accept=now.also_accept, correction=now.correction)
    if example.set_aside or (expected, example.also_accept) == (was.expected, was.also_accept):
        return Result(example, result.attempts)
    if setup.plain and not setup.task.metrics:
        return Result(example, tuple(_by_its_label(setup.task, example, one) for one in result.attempts))
    if score:
        return Result(example, tuple(Attempt(one, score(example, one)) for one, _ in result.attempts))
    return result


def _by_its_label(task: Task, example: Example, attempt: Attempt) -> Attempt:
    right = is_right(task, example, attempt)
    field = FieldScore(task.label_field or "", float(right), right)
    return attempt._replace(score=Score(float(right), right, (field,)))


def note_on_corrections(before: Run, after: Candidate, pairs: Pairs) -> Iterator[str]:
    """Correcting only one run's mistakes favours it, so this gives the change without the corrections too."""
    if not any("corrections" in setup.config.settings.dataset for setup in (before.setup, after.setup)):
        return
    note = "Both runs are measured with the later one's corrections to the labels"
    earlier = {result.id: result for result in before.set_aside}
    shared = [result for result in after.set_aside if result.id in earlier]
    was = corrected(Evidence(pairs.before.facts, pairs.before.results, [earlier[one.id] for one in shared]))
    now = corrected(Evidence(pairs.after.facts, pairs.after.results, shared))
    if was is None or now is None:
        yield f"{note}."
        return
    yield f"{note}: {now.made}."
    start, end = was.accuracy_before.value, now.accuracy_before.value
    all_asked = all(len(run.set_aside) >= run.log.counts.set_aside for run in (before, after))
    if now.changes_a_row and all_asked and start is not None and end is not None:
        yield f"Before the corrections, accuracy went from {start:.3f} to {end:.3f}."
