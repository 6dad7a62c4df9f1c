"""Sorts a pool's answered rows into the parts of a sample, and draws rows from its strata."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from evalrun.commands.audit import strata
from evalrun.commands.audit.known_rows import KnownLabel
from evalrun.commands.audit.pool import Pool, pack_places
from evalrun.core.jsontext import digest
from evalrun.data import review_queue
from evalrun.data.paths import ABSENT, value_at
from evalrun.records import Example
from evalrun.records.attachments import with_file_names
from evalrun.records.pool_sample import AnswerCount, DrawnRow, PoolSample, PoolStratum, QueueLine, RowAnswers

# The places of the rows that are in no stratum.
NOT_DRAWABLE = -1
FAILED = -2


class AnsweredRow(NamedTuple):
    """A row's answers, with what else decides its part of the sample."""

    position: int  # in the pool's random order
    answers: RowAnswers
    confidence: float | None
    held_out: KnownLabel | None  # its label, if it equals a holdout row
    example: KnownLabel | None  # its label, if it equals a few-shot example


class OpenSample(NamedTuple):
    """A sample that is being drawn or extended. `places` are its `PoolRecord.places`, uncompressed."""

    sample: PoolSample
    places: list[int]

    @property
    def strata_counts(self) -> list[AnswerCount]:
        """The counts that `places` refer to."""
        return [count for stratum in self.sample.strata for count in stratum.counts]

    def fits_its_places(self) -> bool:
        """Return whether the places agree with the sample's counts, as they do unless its file was edited."""
        expected = Counter(dict(enumerate(count.rows for count in self.strata_counts)))
        expected[FAILED] = sum(count.rows for count in self.sample.failed)
        expected[NOT_DRAWABLE] = self.sample.rows - expected.total()
        return Counter(self.places) == expected

    def closed(self) -> PoolSample:
        """Return the sample as it is stored."""
        return replace(self.sample, pool=replace(self.sample.pool, places=pack_places(self.places)))


def with_answers(before: OpenSample, rows: Sequence[AnsweredRow], size: int) -> OpenSample:
    """Return the sample with new `rows` counted. They take the place of all its failed rows, if it has any.

    Those that may be drawn form new strata, which are meant to get `size` draws.
    """
    sample = before.sample
    parts: dict[str, list[AnsweredRow]] = defaultdict(list)
    for row in rows:
        parts[_part_of(row, sample)].append(row)
    places = list(before.places)
    for row in rows:
        places[row.position] = FAILED if _has_failed(row.answers) else NOT_DRAWABLE
    sample = replace(
        sample,
        failed=_counted((row.answers, None) for row in parts["failed"]),
        held_out=sample.held_out + _counted((row.answers, row.held_out) for row in parts["held_out"]),
        examples=sample.examples + _counted((row.answers, _example_label(row)) for row in parts["examples"]),
        agreed=sample.agreed + _counted((row.answers, None) for row in parts["agreed"]),
    )
    return _with_new_strata(OpenSample(sample, places), parts["drawable"], size)


def is_drawable(row: AnsweredRow, sample: PoolSample) -> bool:
    return _part_of(row, sample) == "drawable"


def _example_label(row: AnsweredRow) -> KnownLabel | None:
    """Return the label of a row that is a few-shot example. It is unknown if the holdout gives another."""
    is_disputed = row.example and row.held_out and row.example.gold != row.held_out.gold
    return KnownLabel() if is_disputed else row.example


def _has_failed(answers: RowAnswers) -> bool:
    return answers.failed or answers.earlier_failed


def _part_of(row: AnsweredRow, sample: PoolSample) -> str:
    if _has_failed(row.answers):
        return "failed"
    if row.example is not None:  # Even if it is a holdout row, the classifier has seen its answer.
        return "examples"
    if row.held_out is not None:
        return "held_out"
    return "agreed" if sample.earlier and row.answers.answer == row.answers.earlier else "drawable"


def _counted(rows: Iterable[tuple[RowAnswers, KnownLabel | None]]) -> tuple[AnswerCount, ...]:
    """Count rows by their answers and known label. They are sorted, so that no row's position shows."""
    counts = sorted(Counter(rows).items(), key=lambda item: repr(item[0]))
    return tuple(
        AnswerCount(answers, number, *(label or KnownLabel())) for (answers, label), number in counts
    )


def _with_new_strata(before: OpenSample, rows: Sequence[AnsweredRow], size: int) -> OpenSample:
    sample, places = before
    answers = [row.answers for row in rows]
    whole = replace(sample, agreed=sample.agreed + _counted((one, None) for one in answers))
    formed = strata.form_strata(
        answers,
        [row.confidence for row in rows],
        size,
        strata.focus_labels(whole),
        compares=sample.earlier is not None,
    )
    # The old strata keep their draws so far, and the new ones get their part of any later draw.
    part = size / (size + len(sample.draws)) if rows else 0
    all_strata = [replace(stratum, share=stratum.share * (1 - part)) for stratum in sample.strata]
    members = defaultdict(list)
    for row, number in zip(rows, formed.of_row, strict=True):
        members[number].append(row)
    first = len(before.strata_counts)
    for number, own in sorted(members.items()):
        counts = _counted((row.answers, None) for row in own)
        place_of = {count.answers: place for place, count in enumerate(counts, first)}
        for row in own:
            places[row.position] = place_of[row.answers]
        all_strata.append(PoolStratum(formed.names[number], counts, formed.shares[number] * part))
        first += len(counts)
    return OpenSample(replace(sample, strata=tuple(all_strata)), places)


def with_split_strata(before: OpenSample, more: int) -> OpenSample:
    """Return the sample with any rare labels set apart that `more` further draws leave room for."""
    after = OpenSample(replace(before.sample, strata=strata.split_strata(before.sample, more)), [])
    # The same objects are regrouped, and two of them may be equal.
    new_place = {id(count): place for place, count in enumerate(after.strata_counts)}
    moved = [new_place[id(count)] for count in before.strata_counts]
    return after._replace(places=[moved[place] if place >= 0 else place for place in before.places])


def with_draws(before: OpenSample, pool: Pool, size: int, columns: Sequence[str]) -> OpenSample:
    """Return the sample with `size` more rows drawn, or all that are left, and a line for each new input.

    `columns` are those besides the inputs whose cells are stored with each line.
    """
    sample = before.sample
    counts = before.strata_counts
    stratum_at = [number for number, stratum in enumerate(sample.strata) for _ in stratum.counts]
    members = defaultdict(list)
    for row, place in zip(pool.rows, before.places, strict=True):
        if place >= 0:
            members[stratum_at[place]].append((row, counts[place].answers))
    drawn = []
    firsts: dict[str, Example] = {}
    for number, (stratum, more) in enumerate(
        zip(sample.strata, strata.allocate(sample.strata, size), strict=True)
    ):
        draws = []
        for row, answers in members[number][len(stratum.draws) :][:more]:
            key = key_of(row, sample, pool)
            firsts.setdefault(key, row)
            draws.append(DrawnRow(key, answers, _group_number(pool.group_of(row))))
        drawn.append(replace(stratum, draws=(*stratum.draws, *draws)))
    lines = _new_lines(firsts, sample, pool, columns)
    record = replace(sample.pool, last_lines=len(lines))
    return before._replace(
        sample=replace(sample, strata=tuple(drawn), lines=sample.lines + lines, pool=record)
    )


def key_of(row: Example, sample: PoolSample, pool: Pool) -> str:
    """Return the key that a row of the pool has, or would have, in the sample's queue."""
    return review_queue.sample_key(sample.id, pool.input_of(row))


def _group_number(name: str | None) -> int | None:
    return None if name is None else int(digest(name)[:12], 16)


def _new_lines(
    rows: Mapping[str, Example], sample: PoolSample, pool: Pool, columns: Sequence[str]
) -> tuple[QueueLine, ...]:
    lines = []
    # Keys are hashes. The pool's own random order would put the strata that are drawn most heavily last.
    for key in sorted(rows.keys() - {line.key for line in sample.lines}):
        row = rows[key]
        whole = pool.read.whole_rows[row.row]
        cells = {name: cell for name in columns if (cell := value_at(whole, name)) is not ABSENT}
        lines.append(QueueLine(key, row.id, with_file_names(row.input), cells))
    return tuple(lines)
