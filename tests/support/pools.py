"""Draw from a pool whose gold labels are known, as `evalrun sample` does, with no files and no calls."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from evalrun.commands.audit import strata
from evalrun.commands.audit.evidence import AuditEvidence
from evalrun.records.pool_sample import (
    AnswerCount,
    DatasetColumns,
    DrawnRow,
    PoolSample,
    PoolStratum,
    RowAnswers,
    SampleCommand,
    SampledClassifier,
)
from support.drawn import task_of

CLASSIFIER = SampledClassifier("config", "recorded", "")


class Row(NamedTuple):
    """A row of a pool. Its `gold` is None if the person who is asked for its label would leave it blank."""

    gold: str | None
    answer: str | None
    confidence: float | None = None
    earlier: str | None = None
    group: int | None = None


def counts_of(pairs):
    """Return an `AnswerCount` for each distinct (answer, earlier answer)."""
    return tuple(AnswerCount(RowAnswers(*pair), rows) for pair, rows in Counter(pairs).items())


def sample_of(parts=(), *, compares=False, number=1, **more):
    """Return a `PoolSample` with these strata, and with placeholders for what the statistics do not read."""
    command, columns = SampleCommand("evalrun.yaml", (), 0), DatasetColumns(("text",))
    earlier = CLASSIFIER if compares else None
    return PoolSample(
        "", number, command, CLASSIFIER, task_of("ab"), [], columns, tuple(parts), (), earlier, **more
    )


class Pool:
    """A pool that has been divided into strata for a first draw of `size` rows."""

    def __init__(self, rows, size, *, compares=False, thresholds=(), **more):
        self.size = size
        self.rows = [row for row in rows if not compares or row.answer != row.earlier]
        agreed = counts_of(
            (row.answer, row.earlier) for row in rows if compares and row.answer == row.earlier
        )
        shared = {pair: RowAnswers(*pair) for pair in {(row.answer, row.earlier) for row in self.rows}}
        self._answers = [shared[row.answer, row.earlier] for row in self.rows]
        whole = PoolStratum("", counts_of((row.answer, row.earlier) for row in self.rows), 1)
        empty = sample_of([whole], compares=compares, number=0, agreed=agreed, thresholds=thresholds, **more)
        confidences = [row.confidence for row in self.rows]
        found = strata.form_strata(
            self._answers, confidences, size, strata.focus_labels(empty), compares=compares
        )
        self._members = [[] for _ in found.names]
        for position, stratum in enumerate(found.of_row):
            self._members[stratum].append(position)
        parts = [
            PoolStratum(
                name, counts_of((self.rows[at].answer, self.rows[at].earlier) for at in members), share
            )
            for name, share, members in zip(found.names, found.shares, self._members, strict=True)
        ]
        self.undrawn = replace(empty, strata=tuple(parts))
        self._first_stratum = {id(count): at for at, part in enumerate(parts) for count in part.counts}

    def draw(self, chance):
        """Make the first draw, and return it with its labels."""
        return self._add(self.undrawn, self.size, chance)

    def extend(self, evidence, more, chance):
        """Draw `more` further rows, and return all the draws with their labels."""
        sample = evidence.sample
        return self._add(replace(sample, strata=strata.split_strata(sample, more)), more, chance)

    def _add(self, sample, more, chance):
        parts = []
        for part, further in zip(sample.strata, strata.allocate(sample.strata, more), strict=True):
            taken = {int(draw.key) for draw in part.draws}
            shuffled = chance.sample(
                members := self._members_of(part), min(len(members), further + len(taken))
            )
            new = [at for at in shuffled if at not in taken][:further]
            draws = tuple(DrawnRow(str(at), self._answers[at], self.rows[at].group) for at in new)
            parts.append(replace(part, draws=part.draws + draws))
        sample = replace(sample, strata=tuple(parts), number=sample.number + 1)
        golds = {draw.key: self.rows[int(draw.key)].gold for draw in sample.draws}
        return AuditEvidence.of(sample, {key: (gold,) for key, gold in golds.items() if gold is not None})

    def _members_of(self, part):
        members = self._members[self._first_stratum[id(part.counts[0])]]
        if len(members) == part.rows:
            return members
        answers = {count.answers for count in part.counts}
        return [at for at in members if self._answers[at] in answers]
