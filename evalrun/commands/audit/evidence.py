"""A pool's sample with the labels that people gave it, in the form that the statistics use.

Each measure but a cost gives a row the value -1, 0 or 1. Where a label or an answer is unknown, the row has a
lowest and a highest possible value. A confidence interval takes one for its low end, and one for its high.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

from evalrun.records.pool_sample import AnswerCount, PoolSample, PoolStratum, RowAnswers
from evalrun.stats.basic import Z, critical_z
from evalrun.stats.sample import ClusteredSample, Observation, Stratum
from evalrun.stats.stratified import DesignEffects, StratumValues
from evalrun.stats.student_t import critical_t

Range = tuple[float, float]  # the lowest and the highest value that a row could have
End = Literal[0, 1]  # a position in a `Range`
LOW: End = 0
HIGH: End = 1
OTHER_LABEL = "\0"  # stands for any label but the one that is being measured
_MIN_EXPECTED_DRAWS = 6  # in each part of a stratum that is divided after the draw


class AuditedRow(NamedTuple):
    """A row's answers and its gold label, which is None if it is unknown.

    An answer that is also accepted for the row has been replaced by the gold label, as in a run.
    """

    answer: str | None
    earlier: str | None
    gold: str | None
    failed: bool = False
    earlier_failed: bool = False
    covered: bool = True

    @classmethod
    def of(cls, answers: RowAnswers, labels: Sequence[str] = ()) -> "AuditedRow":
        """Build a row from its answers and its right labels, of which the first is the gold label."""
        gold = labels[0] if labels else None
        return cls(
            gold if answers.answer in labels else answers.answer,
            gold if answers.earlier in labels else answers.earlier,
            gold,
            answers.failed,
            answers.earlier_failed,
            answers.covered,
        )


class RowMeasure(NamedTuple):
    """How a measure values a row."""

    values: Callable[[AuditedRow], Range]
    # If set, rows that name this label nowhere must be valued alike, which lets them be counted together.
    label: str | None = None

    @classmethod
    def of_label(cls, values: Callable[[str, AuditedRow], Range], label: str) -> "RowMeasure":
        return cls(partial(values, label), label)


class RowCounts:
    """How many rows there are of each kind, indexed so that a label's measure need not visit them all."""

    def __init__(self, counts: Iterable[tuple[AuditedRow, float]]) -> None:
        self.counts: dict[AuditedRow, float] = defaultdict(float)
        for row, count in counts:
            self.counts[row] += count
        self.total = sum(self.counts.values())

    def seen_by(self, measure: RowMeasure) -> Iterable[tuple[AuditedRow, float]]:
        """Return the counts, with the rows that the measure cannot tell apart merged into a few."""
        if measure.label is None:
            return self.counts.items()
        by_label, anonymous = self._index
        rest = dict(anonymous)
        named = by_label.get(measure.label, [])
        for row, count in named:
            rest[_anonymous(row)] -= count
        return [*named, *((row, count) for row, count in rest.items() if count > self.total * 1e-12)]

    @cached_property
    def _index(self) -> tuple[dict[str, list[tuple[AuditedRow, float]]], dict[AuditedRow, float]]:
        by_label = defaultdict(list)
        anonymous: dict[AuditedRow, float] = defaultdict(float)
        for row, count in self.counts.items():
            anonymous[_anonymous(row)] += count
            for label in {row.answer, row.earlier, row.gold}:
                if label is not None:
                    by_label[label].append((row, count))
        return by_label, anonymous


def _anonymous(row: AuditedRow) -> AuditedRow:
    """Return a row with the same gaps as this one, whose labels are none of the task's."""
    gold = None if row.gold is None else OTHER_LABEL
    return AuditedRow(OTHER_LABEL, OTHER_LABEL, gold, row.failed, row.earlier_failed)


@dataclass(frozen=True)
class PoolPart:
    """A stratum with its draws, or a part of the pool that is counted whole and needs no person."""

    pool: RowCounts  # every row. In a stratum, none has a gold label.
    observed: RowCounts
    is_drawn: bool = False
    grouped: Sequence[tuple[AuditedRow, int | None]] = ()  # with `dataset.group`, each draw and its group

    @classmethod
    def whole(cls, counts: Iterable[AnswerCount]) -> "PoolPart":
        rows = RowCounts(
            (AuditedRow.of(one.answers, () if one.gold is None else (one.gold, *one.also_accept)), one.rows)
            for one in counts
        )
        return cls(rows, rows)

    @classmethod
    def drawn(cls, stratum: PoolStratum, labels: Mapping[str, Sequence[str]]) -> "PoolPart":
        pool = RowCounts((AuditedRow.of(one.answers), one.rows) for one in stratum.counts)
        rows = [(AuditedRow.of(draw.answers, labels.get(draw.key, ())), draw.group) for draw in stratum.draws]
        if not rows:
            return cls(pool, pool)
        grouped = rows if any(group is not None for _, group in rows) else []
        return cls(pool, RowCounts((row, 1) for row, _ in rows), True, grouped)

    @property
    def weight(self) -> float:
        """The number of the pool's rows that each observed row stands for."""
        return self.pool.total / self.observed.total

    def split_by_answer(self) -> list["PoolPart"]:
        """Divide a stratum into a part for each common answer, and one for the rest.

        Which answers are common is decided from the pool. Deciding it from the draws would be a bias.
        """
        if not self.is_drawn:
            return [self]
        rows_with: dict[str | None, float] = defaultdict(float)
        for row, rows in self.pool.counts.items():
            rows_with[row.answer] += rows
        least = _MIN_EXPECTED_DRAWS * self.weight
        common = sorted((one for one in rows_with if rows_with[one] >= least), key=rows_with.__getitem__)
        if self.pool.total - sum(rows_with[answer] for answer in common) < least:
            common = common[1:]  # The rest are too few, so the least common of these joins them.
        parts = [self._only(lambda row, answer=answer: row.answer == answer) for answer in common]
        parts.append(self._only(lambda row: row.answer not in common))
        return parts if all(part.observed.total for part in parts) else [self]

    def _only(self, is_wanted: Callable[..., bool]) -> "PoolPart":
        pool, observed = (
            RowCounts((row, count) for row, count in rows.counts.items() if is_wanted(row))
            for rows in (self.pool, self.observed)
        )
        return PoolPart(pool, observed, True, [(row, group) for row, group in self.grouped if is_wanted(row)])


class Observations(NamedTuple):
    """A measure's values in each part of the pool, with unknown rows at one end of their range."""

    strata: list[StratumValues]
    effects: DesignEffects


@dataclass(frozen=True)
class AuditEvidence:
    """What is known of a pool's rows. Build it with `of`.

    The rows that equal a few-shot example are not among `parts`. `variants` puts them back for a verdict.
    """

    sample: PoolSample
    labels: Mapping[str, Sequence[str]]
    parts: tuple[PoolPart, ...]
    examples: tuple[PoolPart, ...]
    number: int  # which draw on the pool this is, counting from 1
    # The rest serve `labels_needed`, which asks what other evidence would show.
    blanks_at: End | None = None  # if set, every blank row takes this end of its range
    extra_z: float = 0.0  # added to each critical value
    growth: float = 1.0  # how many times as many draws these counts stand for

    @classmethod
    def of(cls, sample: PoolSample, labels: Mapping[str, Sequence[str]]) -> "AuditEvidence":
        """Join a sample and its labels.

        `labels` maps the key of each labelled line of the queue to its right labels, the gold label first. A
        line that is blank or dropped is left out.
        """
        drawn = [PoolPart.drawn(stratum, labels) for stratum in sample.strata]
        whole = [PoolPart.whole(part) for part in (sample.failed, sample.held_out, sample.agreed) if part]
        examples = (PoolPart.whole(sample.examples),) if sample.examples else ()
        return cls(sample, labels, (*drawn, *whole), examples, sample.number)

    @cached_property
    def labelled(self) -> int:
        """The number of the queue's lines that have a label."""
        return len({draw.key for draw in self.sample.draws if self.labels.get(draw.key)})

    @cached_property
    def blanks(self) -> int:
        """The number of the queue's lines that are blank or dropped."""
        return len({draw.key for draw in self.sample.draws}) - self.labelled

    @property
    def rows(self) -> float:
        """The number of the pool's rows that the estimates are about."""
        return sum(part.pool.total for part in self.parts)

    @cached_property
    def variants(self) -> list["AuditEvidence"]:
        """This evidence, and the same with the few-shot examples if the pool has any. A pass needs both."""
        return [self, replace(self, parts=self.parts + self.examples, examples=())][: 1 + len(self.examples)]

    def without_failed_calls(self) -> "AuditEvidence":
        """Return the evidence of a pool that lacks the rows whose calls failed."""
        return AuditEvidence.of(replace(self.sample, failed=()), self.labels)

    @cached_property
    def post_stratified(self) -> "AuditEvidence":
        """This evidence with its strata divided by answer, which is known for every row of the pool.

        A label's true share is then uncertain only as far as the classifier makes mistakes.
        """
        return replace(self, parts=tuple(side for part in self.parts for side in part.split_by_answer()))

    def level(self, alpha: float) -> float:
        """Return the level of a test at the k-th draw on the pool: `alpha` divided by k(k+1)/2."""
        return alpha / (self.number * (self.number + 1) / 2)

    def z(self, alpha: float) -> float:
        """Return the critical value of a one-sided test at `level(alpha)`."""
        return critical_z(self.level(alpha)) + self.extra_z

    def observe(self, measure: RowMeasure, end: End) -> Observations:
        """Return a measure's values, with each unknown row at its lowest or at its highest."""
        strata = []
        for part in self.parts:
            counts: dict[float, float] = defaultdict(float)
            for row, count in part.observed.seen_by(measure):
                counts[self._value(measure, part, row, end)] += count
            possible = list(counts)
            if part.is_drawn:
                possible += [value for row, _ in part.pool.seen_by(measure) for value in measure.values(row)]
            strata.append(StratumValues(Stratum(part.weight, min(possible), max(possible)), counts))
        among_draws = self._design_effect(measure, end)
        # The rows of a group may well all fall in one stratum, so in the pool a group counts as one row.
        return Observations(strata, DesignEffects(among_draws, max(among_draws, self.sample.group_size)))

    def known_totals(self, measure: RowMeasure) -> dict[float, float]:
        """Estimate how many of the pool's rows have each value, leaving out the failed calls.

        A blank draw is imputed from the labelled draws of its stratum that had the same possible values, or
        else from those of every stratum. The result is empty if no draw has a label.
        """
        if self.blanks and not self.labelled:
            return {}
        totals: dict[float, float] = defaultdict(float)
        every_stratum = _Imputation()
        for part in self.parts:
            stratum = _Imputation()
            for row, count in part.observed.seen_by(measure):
                lowest, highest = measure.values(row)
                possible = measure.values(row._replace(gold=None))
                if part.is_drawn and possible[LOW] < possible[HIGH]:
                    stratum.add(possible, None if row.gold is None else lowest, count * part.weight)
                elif lowest == highest and not (row.failed or row.earlier_failed):
                    totals[lowest] += count * part.weight
            for possible, value, rows in stratum.completed():
                every_stratum.add(possible, value, rows)
        for _, value, rows in every_stratum.completed():
            if value is not None:
                totals[value] += rows
        return totals

    def labelled_values(self, measure: RowMeasure) -> Counter[float]:
        """Count the rows that have a gold label by their value, without weights."""
        counts: Counter[float] = Counter()
        for part in self.parts:
            for row, count in part.observed.seen_by(measure):
                if row.gold is not None:
                    counts[measure.values(row)[LOW]] += round(count)
        return counts

    def _value(self, measure: RowMeasure, part: PoolPart, row: AuditedRow, end: End) -> float:
        return measure.values(row)[end if self.blanks_at is None or not part.is_drawn else self.blanks_at]

    def _design_effect(self, measure: RowMeasure, end: End) -> float:
        """Return the design effect of the draws that share a `dataset.group`."""
        clusters: dict[object, list[Observation]] = defaultdict(list)
        for part in self.parts:
            for row, group in part.grouped:
                value = self._value(measure, part, row, end)
                clusters[object() if group is None else group].append(
                    Observation(value, Stratum(part.weight, 0, 1))
                )
        if not clusters:
            return 1.0
        sample = ClusteredSample((cluster, 1) for cluster in clusters.values())
        values, draws = sample.totals_by_weight()
        effect = sample.weighted_design_effect({weight: values[weight] / draws[weight] for weight in draws})
        groups = sample.effective_clusters
        if failed := sum(count.rows for count in self.sample.failed):
            # The failed calls could be what would show that a group's rows go together, so assume they do.
            share_seen = (sample.n + failed) / (sum(part.rows for part in self.sample.strata) + failed)
            effect = max(effect, sample.n / groups, 1 + (self.sample.group_size - 1) * share_seen)
            groups = (sample.n + failed) / effect
        if effect > 1:
            # The effect is estimated from the groups, so a few groups call for Student's t.
            effect *= (critical_t(max(1, round(groups) - 1)) / Z) ** 2
        return 1 + (effect - 1) * self.growth  # more draws put proportionally more in each group


class _Imputation:
    """Counts rows by their possible values and their actual value, which is None for a blank row."""

    def __init__(self) -> None:
        self._rows: dict[Range, dict[float | None, float]] = defaultdict(lambda: defaultdict(float))

    def add(self, possible: Range, value: float | None, rows: float) -> None:
        self._rows[possible][value] += rows

    def completed(self) -> Iterator[tuple[Range, float | None, float]]:
        """Yield the counts, with blank rows shared out among any known rows of their kind."""
        for possible, counts in self._rows.items():
            known = {value: rows for value, rows in counts.items() if value is not None} or counts
            for value, rows in known.items():
                yield possible, value, rows * (sum(counts.values()) / sum(known.values()))


def check_both(evidence: AuditEvidence, check: Callable[[AuditEvidence], bool | None]) -> bool | None:
    """Apply a check without and with the few-shot examples. They neither earn a pass nor hide a failure."""
    return all_hold(map(check, evidence.variants))


def all_hold(outcomes: Iterable[bool | None]) -> bool | None:
    """Return False if any outcome is False, or else None if any is None, or else True."""
    found = set(outcomes)
    return False if False in found else None if None in found else True
