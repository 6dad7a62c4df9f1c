"""Divides a pool's rows into strata, and a number of draws among those strata.

A focus label is one that needs enough draws of its own: a label with a precision threshold or, when two
classifiers are compared, one that lost half its earlier answers. A row belongs to the label that the
classifier gave it or, in a comparison, to the label that the earlier classifier gave it.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from evalrun.core.errors import listing
from evalrun.records import MeasureKey
from evalrun.records.pool_sample import PoolSample, PoolStratum, RowAnswers
from evalrun.records.setup import Threshold
from evalrun.stats.allocation import apportion, quotas

RATES_BY_FIFTH = (2, 1.5, 1.2, 1, 1)  # a row's relative chance of being drawn, from the lowest confidence up
FOCUS_SHARE = 0.4  # of the draws, or the focus labels' share of the rows if that is larger
MIN_DRAWS = 10  # in a stratum, unless it is drawn whole

Key = TypeVar("Key")
Label = str | None  # None for an answer with no label, such as a refusal


class Stratification(NamedTuple):
    """The strata of a pool, each with its name and its share of the draws."""

    names: list[str]
    shares: list[float]
    of_row: list[int]  # the stratum of each row, as a position in the other two lists


class _LabelGroup(NamedTuple):
    """The labels of one stratum, and the number of draws that it is meant to get."""

    labels: list[Label]
    quota: float


def precision_labels(thresholds: Iterable[Threshold]) -> set[str]:
    """Return the labels that have a precision threshold."""
    keys = (MeasureKey.parse(threshold.metric) for threshold in thresholds)
    return {key.member for key in keys if key.family == "precision" and key.member is not None}


def lost_answers(sample: PoolSample) -> dict[str, tuple[int, int]]:
    """Return (lost, earlier) for each label: the rows that no longer get it, out of those that did.

    A failed call is taken at its worst, as a row that had the label and lost it. That goes for a label that
    no answer has too, since the calls may have failed on all of its rows.
    """
    earlier: Counter[str] = Counter()
    lost: Counter[str] = Counter()
    unknown: Counter[Label] = Counter()  # the rows with no earlier answer, by their later one
    for count in sample.counts:
        answers = count.answers
        if answers.earlier_failed:
            unknown[answers.answer] += count.rows
        elif answers.earlier is not None:
            earlier[answers.earlier] += count.rows
            lost[answers.earlier] += count.rows * (answers.answer != answers.earlier)
    doubtful = {label: unknown.total() - unknown[label] for label in {*earlier, *sample.task.all_labels}}
    return {
        label: (lost[label] + rows, earlier[label] + rows)
        for label, rows in sorted(doubtful.items())
        if earlier[label] + rows
    }


def halved_labels(sample: PoolSample) -> set[str]:
    """Return the labels that lost at least half their earlier answers."""
    return {label for label, (lost, earlier) in lost_answers(sample).items() if 2 * lost >= earlier}


def focus_labels(sample: PoolSample) -> set[str]:
    """Return the labels that get draws of their own in this sample."""
    return halved_labels(sample) if sample.earlier else precision_labels(sample.thresholds)


def label_of(answers: RowAnswers, *, compares: bool) -> Label:
    """Return the label by which a row is stratified."""
    return answers.earlier if compares else answers.answer


def form_strata(
    answers: Sequence[RowAnswers],
    confidences: Sequence[float | None],
    size: int,
    focus: Collection[str],
    *,
    compares: bool,
) -> Stratification:
    """Divide the rows that may be drawn into strata. The order of the rows makes no difference.

    The focus labels get strata of their own. The other rows are divided by fifths of confidence, or by label
    if their confidences do not differ. In a comparison they stay together.

    Args:
        answers: The answers for each row.
        confidences: The confidence of each row. A row with none counts as the least confident.
        size: The number of rows to draw.
        focus: The focus labels.
        compares: Whether two classifiers are compared, so that these are the rows on which they disagree.
    """
    labels = [label_of(one, compares=compares) for one in answers]
    sizes = Counter(labels)
    draws = min(size, len(labels))
    groups = _focus_groups(sizes, focus, draws)
    others = {label: rows for label, rows in sizes.items() if label not in focus}
    if _least_draws([*(group.labels for group in groups), others], sizes) > draws:
        groups, others = [], sizes  # There are too few draws to set any label apart.
    rest = max(1.0, draws - sum(group.quota for group in groups))

    ranks = [-math.inf if confidence is None else confidence for confidence in confidences]
    ranked = sorted(rank for rank, label in zip(ranks, labels, strict=True) if label in others)
    bands: list[_ConfidenceBand] = []
    if ranked and compares:
        groups.append(_LabelGroup(list(others), rest))
    elif ranked and ranked[0] == ranked[-1]:
        groups += _merge_labels({label: rest * rows / len(ranked) for label, rows in others.items()})
    elif ranked:
        bands = _confidence_bands(ranked, rest)

    place = {label: position for position, group in enumerate(groups) for label in group.labels}
    tops = [band.top for band in bands]
    of_row = [
        place[label] if label in place else len(groups) + bisect_left(tops, rank)
        for label, rank in zip(labels, ranks, strict=True)
    ]
    names = [_name(group.labels, compares=compares) for group in groups] + [band.name for band in bands]
    meant = [group.quota for group in groups] + [band.quota for band in bands]
    return Stratification(names, [quota / sum(meant) for quota in meant], of_row)


def allocate(strata: Sequence[PoolStratum], more: int) -> list[int]:
    """Return how many further rows to draw from each stratum. They add up to `more`, or to all that are left.

    Every stratum is first brought up to `MIN_DRAWS`. The rest brings the strata's draws toward their shares.
    """
    drawn = [len(stratum.draws) for stratum in strata]
    sizes = [stratum.rows for stratum in strata]
    floors = [max(draws, min(MIN_DRAWS, rows)) for draws, rows in zip(drawn, sizes, strict=True)]
    total = sum(drawn) + more
    if sum(floors) > total:
        floors, sizes = [max(1, draws) for draws in drawn], floors
    totals = apportion([stratum.share for stratum in strata], total, floors, sizes)
    return [after - before for after, before in zip(totals, drawn, strict=True)]


def split_strata(sample: PoolSample, more: int) -> tuple[PoolStratum, ...]:
    """Return the sample's strata, with merged focus labels set apart as far as `more` further draws allow.

    Without this, a rare label that the first draw had to merge would hardly ever be drawn. The weights stay
    valid, since a random sample of a stratum holds a random sample of each of its parts.
    """
    compares = sample.earlier is not None
    focus = focus_labels(sample)
    total = len(sample.draws) + more
    strata: list[PoolStratum] = []
    for stratum in sample.strata:
        parts = _split(stratum, focus, stratum.share * total, compares=compares)
        lacking = sum(max(0, min(MIN_DRAWS, part.rows) - len(part.draws)) for part in parts)
        if len(parts) > 1 and lacking <= more:
            strata += parts
            more -= lacking
        else:
            strata.append(stratum)
    return tuple(strata)


def _split(stratum: PoolStratum, focus: set[str], draws: float, *, compares: bool) -> list[PoolStratum]:
    """Divide one stratum as if it were a pool from which `draws` rows are to be drawn."""
    sizes: Counter[Label] = Counter()
    for count in stratum.counts:
        sizes[label_of(count.answers, compares=compares)] += count.rows
    groups = _focus_groups(sizes, focus, draws)
    if others := [label for label in sizes if label not in focus]:
        groups.append(_LabelGroup(others, max(1.0, draws - sum(group.quota for group in groups))))
    if len(groups) == 1:
        return [stratum]
    meant = sum(group.quota for group in groups)
    parts = []
    for labels, quota in groups:
        members = set(labels)
        counts = tuple(one for one in stratum.counts if label_of(one.answers, compares=compares) in members)
        drawn = tuple(one for one in stratum.draws if label_of(one.answers, compares=compares) in members)
        parts.append(
            PoolStratum(_name(labels, compares=compares), counts, stratum.share * quota / meant, drawn)
        )
    return parts


def _focus_groups(sizes: Mapping[Label, int], focus: Collection[str], draws: float) -> list[_LabelGroup]:
    """Share the focus labels' draws equally among them, and merge the labels that would get too few."""
    labels = sorted((label for label in sizes if label in focus), key=str)
    rows = [sizes[label] for label in labels]
    if not labels:
        return []
    budget = draws * max(FOCUS_SHARE, sum(rows) / sum(sizes.values()))
    shared = dict(zip(labels, quotas([1] * len(rows), budget, [0] * len(rows), rows), strict=True))
    # Labels of a like size are merged, since a large one would take all the draws from a small one.
    ordered = sorted(shared.items(), key=lambda item: sizes[item[0]])
    whole = [(label, quota) for label, quota in ordered if quota >= sizes[label]]
    return [_LabelGroup(*group) for group in _merge(whole) + _merge(ordered[len(whole) :])]


def _merge_labels(quota_of: Mapping[Label, float]) -> list[_LabelGroup]:
    """Give each label a stratum, except that the smallest labels are merged until they have enough draws."""
    ordered = sorted(quota_of.items(), key=lambda item: (item[1], repr(item[0])))
    return [_LabelGroup(*group) for group in _merge(ordered)]


def _merge(ordered: Iterable[tuple[Key, float]]) -> list[tuple[list[Key], float]]:
    """Merge neighbouring (key, quota) pairs until each group's quota reaches `MIN_DRAWS`."""
    groups: list[tuple[list[Key], float]] = []
    for key, quota in ordered:
        groups.append(([key], quota))
        if len(groups) > 1 and _is_too_few(groups[-2][1]):
            groups[-2:] = [(groups[-2][0] + [key], groups[-2][1] + quota)]
    if len(groups) > 1 and _is_too_few(groups[-1][1]):
        groups[-2:] = [(groups[-2][0] + groups[-1][0], groups[-2][1] + groups[-1][1])]
    return groups


def _is_too_few(quota: float) -> bool:
    return round(quota, 6) < MIN_DRAWS


def _least_draws(groups: Iterable[Iterable[Label]], sizes: Mapping[Label, int]) -> int:
    """Return the fewest draws with which each of these groups of labels could be a stratum."""
    return sum(min(MIN_DRAWS, sum(sizes[label] for label in labels)) for labels in groups)


class _ConfidenceBand(NamedTuple):
    """A stratum of one or more neighbouring fifths of confidence."""

    name: str
    top: float  # its highest confidence
    quota: float


def _confidence_bands(ranked: Sequence[float], draws: float) -> list[_ConfidenceBand]:
    """Divide sorted confidences into fifths, and merge the fifths that would get too few of the draws.

    Rows with the same confidence stay together, in the fifth that holds the middle one of them.
    """

    def fifth_of(confidence: float) -> int:
        middle = (bisect_left(ranked, confidence) + bisect_right(ranked, confidence)) / 2
        return int(len(RATES_BY_FIFTH) * middle / len(ranked))

    ends = [bisect_right(ranked, fifth, key=fifth_of) for fifth in range(len(RATES_BY_FIFTH))]
    sizes = {fifth: end - start for fifth, (start, end) in enumerate(zip([0, *ends], ends, strict=False))}
    fifths = [fifth for fifth, rows in sizes.items() if rows]
    shares = [RATES_BY_FIFTH[fifth] * sizes[fifth] for fifth in fifths]
    meant = quotas(shares, draws, [0] * len(fifths), [sizes[fifth] for fifth in fifths])
    bands = []
    for merged, quota in _merge(zip(fifths, meant, strict=True)):
        span = f"fifth {merged[0] + 1}" if len(merged) == 1 else f"fifths {merged[0] + 1} to {merged[-1] + 1}"
        bands.append(_ConfidenceBand(f"confidence, {span}", ranked[ends[merged[-1]] - 1], quota))
    return bands


def _name(labels: Iterable[Label], *, compares: bool) -> str:
    names = sorted("no label" if label is None else label for label in labels)
    return f"{'earlier answer' if compares else 'answer'} {listing(names, 2)}"
