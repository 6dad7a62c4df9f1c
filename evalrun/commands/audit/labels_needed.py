"""Says what would settle a check that a labelled sample leaves open, such as how many more labels."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from evalrun.commands.audit.evidence import (
    HIGH,
    LOW,
    OTHER_LABEL,
    AuditedRow,
    AuditEvidence,
    PoolPart,
    RowCounts,
)
from evalrun.commands.audit.strata import MIN_DRAWS, allocate, focus_labels, split_strata
from evalrun.records.pool_sample import AnswerCount, PoolSample
from evalrun.stats.basic import critical_z

SampleCheck = Callable[[AuditEvidence], bool | None]  # It returns None if the evidence does not settle it.

_ROUNDING_ERROR = 1e-9
_POWER = 0.8  # the chance that the advised labels settle the check, if the estimates are right
_ROUND_NUMBERS = [digits * 10**power for power in range(4) for digits in (10, 15, 20, 25, 30, 40, 50, 60, 80)]


class LabelsNeeded(NamedTuple):
    """What stands in the way of a verdict.

    | `reason` | Meaning |
    |---|---|
    | `blanks` | Labels for the queue's `rows` blank or dropped lines could settle it. |
    | `more` | About `rows` more draws would, with any blanks filled. |
    | `failed_calls` | No number of labels would, until the failed calls have answers. |
    | `small_pool` | The pool has too few rows left to draw. A larger one would do. |
    | `too_close` | No number would do: the estimate is at the limit, or the measure has no rows. |
    """

    reason: Literal["blanks", "more", "failed_calls", "small_pool", "too_close"]
    rows: int = 0


def labels_needed(evidence: AuditEvidence, check: SampleCheck, labels: Collection[str] = ()) -> LabelsNeeded:
    """Find what would settle a check that is still open.

    A number of labels assumes that further rows are like the labelled ones, and allows for the stricter level
    of the next draw. `labels` are those that the check is about. Where such a label or a focus label has too
    few labelled rows, the classifier's answers are assumed to be right.
    """
    if evidence.blanks and (
        not evidence.labelled
        or any(check(replace(evidence, blanks_at=end)) is not None for end in (LOW, HIGH))
    ):
        return LabelsNeeded("blanks", evidence.blanks)

    assumed_right = focus_labels(evidence.sample) | set(labels)

    def is_enough(sample: PoolSample, more: int, *, power: float = _POWER) -> bool:
        return (
            check(_projected(AuditEvidence.of(sample, evidence.labels), more, assumed_right, power))
            is not None
        )

    sample = evidence.sample
    drawable = sum(stratum.rows for stratum in sample.strata)
    left = min(drawable - len(sample.draws), _ROUND_NUMBERS[-1])
    if left and is_enough(sample, left, power=0.5):
        options = [number for number in _ROUND_NUMBERS if number < left]
        place = bisect_left(options, True, key=lambda more: is_enough(sample, more))
        return LabelsNeeded("more", [*options, left][place])
    if sample.failed and is_enough(replace(sample, failed=()), left, power=0.5):
        return LabelsNeeded("failed_calls")
    larger = _repeated(sample, math.ceil(_ROUND_NUMBERS[-1] / max(1, drawable)))
    return LabelsNeeded("small_pool" if is_enough(larger, _ROUND_NUMBERS[-1], power=0.5) else "too_close")


def _projected(evidence: AuditEvidence, more: int, assumed_right: set[str], power: float) -> AuditEvidence:
    """Return the evidence that `more` further draws would give, with every blank filled."""
    sample = replace(evidence.sample, strata=split_strata(evidence.sample, more))
    now = AuditEvidence.of(sample, evidence.labels)
    further = allocate(sample.strata, more)
    parts = [
        _grown(part, len(stratum.draws) + extra, assumed_right, compares=sample.earlier is not None)
        for part, stratum, extra in zip(now.parts, sample.strata, further, strict=False)
    ]
    total = len(sample.draws) + sum(further)
    return replace(
        now,
        parts=(*parts, *now.parts[len(parts) :]),
        number=now.number + 1,
        # Only the new draws can still move the estimate.
        extra_z=critical_z(1 - power) * math.sqrt(sum(further) / max(1, total)),
        growth=total / max(1, len(sample.draws)),
    )


def _grown(part: PoolPart, draws: int, labels: set[str], *, compares: bool) -> PoolPart:
    """Return a stratum with this many draws, all labelled, in the proportions of its labelled ones.

    For those of `labels` with too few labelled rows to go by, the further draws are taken to be right.
    """

    def label_of(row: AuditedRow) -> str | None:
        return row.earlier if compares else row.answer

    def by_label(counts: Mapping[AuditedRow, float]) -> dict[str | None, float]:
        totals: dict[str | None, float] = defaultdict(float)
        for row, count in counts.items():
            totals[label_of(row)] += count
        return totals

    seen = {row: count for row, count in part.observed.counts.items() if row.gold is not None}
    in_pool, in_seen = by_label(part.pool.counts), by_label(seen)
    # One wrong answer says little about a precision, but would suggest that a label is harmed beyond repair.
    enough = MIN_DRAWS if compares else 1
    scarce = {label for label in in_pool if not seen or (label in labels and in_seen[label] < enough)}
    counts = [(row, count) for row, count in seen.items() if label_of(row) in scarce]
    for row, rows in part.pool.counts.items():
        if (label := label_of(row)) in scarce:
            share_drawn = draws / part.pool.total - in_seen[label] / in_pool[label]
            counts.append((row._replace(gold=row.answer or OTHER_LABEL), rows * share_drawn))
    counts = [(row, count) for row, count in counts if count > _ROUNDING_ERROR]
    others = {row: count for row, count in seen.items() if label_of(row) not in scarce}
    if (left := draws - sum(count for _, count in counts)) > _ROUNDING_ERROR and others:
        scale = left / sum(others.values())
        counts += [(row, count * scale) for row, count in others.items()]
    return replace(part, observed=RowCounts(counts), is_drawn=True) if counts else part


def _repeated(sample: PoolSample, times: int) -> PoolSample:
    """Return the same draws from a pool that is so many times as large, and has no failed calls."""

    def larger(counts: tuple[AnswerCount, ...]) -> tuple[AnswerCount, ...]:
        return tuple(replace(count, rows=count.rows * times) for count in counts)

    # Draws from so large a pool would seldom share a group.
    strata = tuple(
        replace(one, counts=larger(one.counts), draws=tuple(replace(draw, group=None) for draw in one.draws))
        for one in sample.strata
    )
    return replace(sample, strata=strata, agreed=larger(sample.agreed), failed=())
