"""Compares two classifiers in production, from labels on only the rows where they disagree."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from evalrun.commands.audit import row_values
from evalrun.commands.audit.cost_guard import check_cost
from evalrun.commands.audit.estimates import Estimate, MeanMeasure, PoolRate, estimate_of
from evalrun.commands.audit.evidence import (
    HIGH,
    LOW,
    AuditEvidence,
    RowMeasure,
    all_hold,
    check_both,
)
from evalrun.commands.audit.strata import MIN_DRAWS, lost_answers
from evalrun.stats.basic import at_least, critical_z, wilson
from evalrun.stats.paired import smallest_possible_p, tarone_level
from evalrun.stats.stratified import StratumValues, score_lower_bound, score_upper_bound, stratified_mean
from evalrun.verdict.compare.requirements import HEADLINE_ALPHA, RISE_ALPHA, margin_of

_DISAGREEMENT = PoolRate(row_values.disagreement)
_SIGN_CHANGE = 2  # the step from a loss to a gain, for the continuity correction of McNemar's test
_GUARD_ALPHA = 0.025  # shared by the tests that a label lost right answers
# A label that lost half its answers is unharmed only if its net loss of right answers is shown to be under
# this share of those lost.
_TOLERATED_LOSS = 0.25


class LabelLoss(NamedTuple):
    """A label that lost half its earlier answers, or that lost significantly many right ones."""

    label: str
    earlier: int  # the pool's rows to which the earlier classifier gave the label
    lost: int  # those of them that no longer get it
    halved: bool
    harmless: bool | None  # None if the labelled rows show neither harm nor that there is none


def difference(evidence: AuditEvidence) -> Estimate:
    """Estimate the accuracy of the config's classifier less that of the other."""
    value, low, high, rows = estimate_of(evidence, _gains(evidence))
    scale = 1 / _in_scope(evidence)
    low, high = max(-1.0, low * scale), min(1.0, high * scale)
    return Estimate(None if value is None else min(high, max(low, value * scale)), low, high, rows)


def disagreement(evidence: AuditEvidence) -> Estimate:
    """Estimate the share of rows on which the two disagree. A failed call raises only the upper end."""
    return estimate_of(evidence, _DISAGREEMENT)


def needs_no_labels(evidence: AuditEvidence, margin: float) -> bool:
    """Whether the upper bound on disagreement is under `margin`, overall and for each earlier label."""
    z = evidence.z(HEADLINE_ALPHA)
    if any(_DISAGREEMENT.bound(one, HIGH, z) >= margin * _in_scope(one) for one in evidence.variants):
        return False
    losses = lost_answers(evidence.sample).values()
    group_size = evidence.sample.group_size
    return all(wilson(lost / earlier, earlier / group_size, z)[HIGH] < margin for lost, earlier in losses)


def check_comparison(evidence: AuditEvidence, require: str, accepted: Collection[str] = ()) -> bool | None:
    """Return whether the config's classifier meets `require`, or None if the evidence does not settle it.

    `accepted` holds the labels whose losses the config's `accept` allows.
    """
    holds = all_hold([check_difference(evidence, require), check_cost(evidence, margin_of(require) or 0.0)])
    if holds and any(
        not one.harmless and one.label not in accepted for one in label_losses(evidence, require)
    ):
        return None
    return holds


def check_difference(evidence: AuditEvidence, require: str) -> bool | None:
    """Return whether the difference in accuracy meets `require`, or None if the evidence does not settle it.

    These are the rules for a sample. A pass takes each unknown row at its worst, and a failure at its best.
    """
    margin = margin_of(require)
    if margin is None:
        return check_both(evidence, partial(_check_gain, must_rise=require == "better"))
    if needs_no_labels(evidence, margin):
        return True
    holds = check_both(evidence, partial(_check_margin, margin=margin))
    is_unlabelled = evidence.blanks_at is None and evidence.blanks and not evidence.labelled
    return None if holds and is_unlabelled else holds


def _check_gain(evidence: AuditEvidence, *, must_rise: bool) -> bool | None:
    """Pass on a significant rise. Fail on a significant drop, or with `must_rise` on no rise at all."""
    if not evidence.parts:
        return None
    worst, effects = evidence.observe(_gains(evidence).rows, LOW)
    if score_lower_bound(worst, evidence.z(RISE_ALPHA), -1, effects, _SIGN_CHANGE) > 0:
        return True
    best, effects = evidence.observe(_gains(evidence).rows, HIGH)
    if must_rise:
        return False if at_least(0, stratified_mean(best)) else None
    highest = score_upper_bound(best, evidence.z(HEADLINE_ALPHA), 1, effects, _SIGN_CHANGE)
    return False if highest < 0 else None


def _check_margin(evidence: AuditEvidence, margin: float) -> bool | None:
    """Pass if the confidence interval rules out a loss over the margin. Fail if the loss is over it."""
    if not evidence.parts:
        return None
    margin *= _in_scope(evidence)
    if at_least(_gains(evidence).bound(evidence, LOW, evidence.z(HEADLINE_ALPHA)), -margin):
        return True
    best, _ = evidence.observe(_gains(evidence).rows, HIGH)
    return None if at_least(stratified_mean(best), -margin) else False


def label_losses(evidence: AuditEvidence, require: str) -> list[LabelLoss]:
    """Return the labels that lost half their earlier answers or significantly many right ones, worst first.

    Under `within:M`, a significant loss must be over M times the label's earlier answers.
    """
    margin = margin_of(require) or 0.0
    answers = lost_answers(evidence.sample)
    lowest = {label: _smallest_possible_p(evidence, label) for label, (lost, _) in answers.items() if lost}
    # A smaller level would make a pass easier, so this one is not divided for later draws.
    level = tarone_level(list(lowest.values()), _GUARD_ALPHA)
    losses = []
    for label, lowest_p in lowest.items():
        lost, earlier = answers[label]
        loss = LabelLoss(label, earlier, lost, halved=2 * lost >= earlier, harmless=None)
        z = critical_z(level) if lowest_p <= level else None
        if loss.halved or z:
            harmless = all_hold(_is_harmless(one, loss, margin, z) for one in evidence.variants)
            if loss.halved or not harmless:
                losses.append(loss._replace(harmless=harmless))
    return sorted(losses, key=lambda loss: (bool(loss.harmless), -loss.lost / loss.earlier, -loss.lost))


def _smallest_possible_p(evidence: AuditEvidence, label: str) -> float:
    """Return the mid-p value of a sign test if every change in the label's right answers were a loss."""
    measure = RowMeasure.of_label(row_values.label_gain, label)
    rows = (one for part in evidence.parts + evidence.examples for one in part.observed.seen_by(measure))
    changed = sum(count for row, count in rows if any(measure.values(row)))
    return smallest_possible_p({-1: round(changed / evidence.growth)})


def _is_harmless(evidence: AuditEvidence, loss: LabelLoss, margin: float, z: float | None) -> bool | None:
    """Return whether a label kept enough of its right answers, or None if that depends on unseen labels.

    `z` is the critical value for a significant loss, or None if too few rows changed for any to be.
    """
    if not evidence.parts:
        return None
    measure = RowMeasure.of_label(row_values.label_gain, loss.label)
    worst = evidence.observe(measure, LOW)
    allowed = -margin * loss.earlier / evidence.rows
    # Harm is shown if it remains with the unknown rows at their best, and possible if it does at their worst.
    for end, outcome in ((HIGH, False), (LOW, None)):
        strata, effects = worst if end == LOW else evidence.observe(measure, end)
        # Projecting a small chance loss onto many more draws must not make it significant.
        effects = effects._replace(draws=effects.draws * evidence.growth)
        if z and stratified_mean(strata) < allowed and score_upper_bound(strata, z, 1, effects) < allowed:
            return outcome
        # The rows that kept the label are never drawn, so all of them may be right, or none.
        kept_right = loss.earlier - loss.lost if end == HIGH else 0
        if loss.halved and _recall_halves(strata, kept_right):
            has_enough_rows = _labelled_losses(evidence, loss.label) >= min(MIN_DRAWS, loss.lost)
            return outcome if has_enough_rows else None
    if not loss.halved:
        return True
    is_census = all(at_least(1, one.stratum.weight) for one in worst.strata if one.stratum.lowest < 0)
    if is_census and sum(one.counts.get(1, 0) - one.counts.get(-1, 0) for one in worst.strata) >= 0:
        return True  # Every row that it lost was drawn, and it made up for any that were right.
    lowest = score_lower_bound(worst.strata, evidence.z(RISE_ALPHA), -1, worst.effects)
    return lowest * evidence.rows > -_TOLERATED_LOSS * loss.lost or None


def _labelled_losses(evidence: AuditEvidence, label: str) -> float:
    """Count the rows with a gold label that had this label as their earlier answer."""
    rows = (one for part in evidence.parts for one in part.observed.counts.items())
    return sum(count for row, count in rows if row.earlier == label and row.gold is not None)


def _recall_halves(strata: list[StratumValues], kept_right: int) -> bool:
    """Whether a label's estimated number of right answers fell by half or more."""
    lost, gained = (sum(one.stratum.weight * one.counts.get(value, 0) for one in strata) for value in (-1, 1))
    return lost > 0 and 2 * (kept_right + gained) <= kept_right + lost


def _gains(evidence: AuditEvidence) -> MeanMeasure:
    """Return the measure of the right answers gained less those lost, as a share of all the rows."""
    return MeanMeasure(RowMeasure(partial(row_values.gain, evidence.sample.task.reject_label)), lowest=-1.0)


def _in_scope(evidence: AuditEvidence) -> float:
    """Estimate the share of the rows that may be in scope, of which the difference is a share.

    Rows that both classifiers reject are left out, as are those on which they disagree and that expect a
    rejection. So is a row whose label is blank, since that makes a loss larger.
    """
    reject_label = evidence.sample.task.reject_label
    if reject_label is None or not evidence.parts:
        return 1.0
    strata, _ = evidence.observe(RowMeasure(partial(row_values.out_of_scope, reject_label)), HIGH)
    return max(1 - stratified_mean(strata), 1 / evidence.rows)
