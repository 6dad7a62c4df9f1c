"""Decides an audit: whether one classifier meets its thresholds, or one of two meets `--require`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

from evalrun.commands.audit import difference, estimates
from evalrun.commands.audit.config_today import ConfigToday
from evalrun.commands.audit.cost_guard import check_cost
from evalrun.commands.audit.decisions import FilledQueue
from evalrun.commands.audit.difference import LabelLoss
from evalrun.commands.audit.evidence import AuditEvidence, all_hold
from evalrun.commands.audit.labels_needed import LabelsNeeded, SampleCheck, labels_needed
from evalrun.config.accept import ANSWERS
from evalrun.core.jsontext import digest
from evalrun.engine.planning.git_reference import GitReference
from evalrun.measures.values import UNDEFINED, Change, Measure
from evalrun.records import MeasureKey, Threshold
from evalrun.records.pool_sample import PoolSample
from evalrun.verdict.compare.accept_entries import AcceptEntries
from evalrun.verdict.compare.requirements import margin_of
from evalrun.verdict.outcomes import Status, ThresholdOutcome

STATUSES: dict[bool | None, Status] = {True: "passed", False: "failed", None: "incomplete"}
RECALL = MeasureKey("recall")
_ID_DIGITS = 8


class Obstacle(NamedTuple):
    """What keeps an audit from a verdict."""

    needed: LabelsNeeded
    by_examples: bool  # There would be one without the rows that equal few-shot examples.


class ClassifierAudit(NamedTuple):
    """The estimates for one classifier, and how they compare with its thresholds."""

    metrics: dict[str, Measure]
    outcomes: list[ThresholdOutcome]
    inestimable: list[str]  # the gated measures that no number of labels would estimate
    obstacle: Obstacle | None  # None unless some other threshold is undecided, and none has failed


class ComparisonAudit(NamedTuple):
    """The estimated difference between two classifiers, and whether it meets the requirement."""

    require: str
    passed: bool | None
    headline_passed: bool | None  # by the difference in accuracy alone, without the guard on each label
    cost_held: bool | None  # whether `mistake_cost` did not rise significantly. True without `costs`.
    change: Change  # in accuracy
    disagreement: Measure
    needs_no_labels: bool  # They disagree too seldom for any loss to reach the margin.
    losses: list[LabelLoss]
    accepted: dict[str, float | str]  # the `accept` entries that excuse a loss
    to_accept: dict[str, float | str]  # an entry for each loss that is neither excused nor harmless
    obstacle: Obstacle | None  # None if there is a verdict, or if only `accept` could give one


def audit_classifier(queue: FilledQueue, today: ConfigToday) -> ClassifierAudit:
    """Estimate one classifier's measures from the queue's labels, and check each threshold."""
    thresholds = tuple(today.thresholds)
    # Today's thresholds decide which labels a further draw would favour.
    task = replace(queue.sample.task, beyond_label=not today.score_is_accuracy)
    queue = queue._replace(sample=replace(queue.sample, task=task, thresholds=thresholds))
    evidence = _evidence(queue.sample, queue)
    found = estimates.estimate_all(evidence, queue.sample.task.all_labels)
    for name in (one.metric for one in thresholds if one.metric not in found):
        if (estimate := estimates.estimate(evidence, name)) is not None:
            found[name] = estimate
    metrics = {name: Measure(*estimate) for name, estimate in found.items()}

    def check(one: AuditEvidence, threshold: Threshold) -> bool | None:
        return estimates.check_threshold(one, threshold, len(thresholds))

    outcomes = [
        ThresholdOutcome(
            threshold,
            metrics.get(threshold.metric, UNDEFINED).value,
            check(evidence, threshold) if threshold.metric in metrics else None,
        )
        for threshold in thresholds
    ]
    inestimable = [one.metric for one in thresholds if one.metric not in metrics]
    undecided = [one.threshold for one in outcomes if one.passed is None and one.metric in metrics]
    if not undecided or any(one.passed is False for one in outcomes):
        return ClassifierAudit(metrics, outcomes, inestimable, None)

    def check_all(one: AuditEvidence) -> bool | None:
        return all_hold(check(one, threshold) for threshold in undecided)

    labels = [label for one in undecided if (label := MeasureKey.parse(one.metric).member)]
    return ClassifierAudit(metrics, outcomes, inestimable, _obstacle(queue, check_all, labels))


def audit_comparison(queue: FilledQueue, require: str, today: ConfigToday) -> ComparisonAudit:
    """Estimate the difference between two classifiers from the queue's labels, and apply `require`."""
    accept = today.accept
    queue = queue._replace(sample=replace(queue.sample, task=replace(queue.sample.task, costs=today.costs)))
    evidence = _evidence(queue.sample, queue)
    losses = difference.label_losses(evidence, require)
    change_id = _change_id(queue.sample)
    doubtful = [loss for loss in losses if not loss.harmless]
    excuses = {
        loss.label: key for loss in doubtful if (key := _excuse(loss.label, accept, queue.sample, change_id))
    }
    blocking = {ANSWERS.with_member(one.label).name: one for one in doubtful if one.label not in excuses}

    def check(one: AuditEvidence) -> bool | None:
        return difference.check_comparison(one, require, excuses)

    passed = check(evidence)
    headline_passed = difference.check_difference(evidence, require)
    obstacle = None
    if passed is None and all(loss.harmless is None for loss in blocking.values()):
        obstacle = _obstacle(queue, check, [loss.label for loss in blocking.values()])
    if (
        passed is None
        and headline_passed is None
        and (obstacle is None or obstacle.needed.reason == "too_close")
    ):
        # `accept` can excuse a label's loss, but the accuracy has to be settled either way.
        obstacle = _obstacle(queue, partial(difference.check_difference, require=require), ())
    value, low, high, rows = difference.difference(evidence)
    margin = margin_of(require)
    return ComparisonAudit(
        require=require,
        passed=passed,
        headline_passed=headline_passed,
        cost_held=check_cost(evidence, margin or 0.0),
        change=Change(None, None, value, low, high, rows),
        disagreement=Measure(*difference.disagreement(evidence)),
        needs_no_labels=margin is not None and difference.needs_no_labels(evidence, margin),
        losses=losses,
        accepted={key: accept[key] for key in excuses.values()},
        to_accept={} if passed is False else dict.fromkeys(blocking, change_id),
        obstacle=obstacle,
    )


def _excuse(label: str, accept: AcceptEntries, sample: PoolSample, change_id: str) -> str | None:
    """Return the key of the `accept` entry that lets a label lose its answers in this change, if any does.

    Rows on which the two agree are never labelled, so 0 is the only limit that a recall is sure to meet. As
    in a run, such an entry must be new: since `git:REF`, or else since the draw.
    """
    answers, recall = (family.with_member(label).name for family in (ANSWERS, RECALL))
    if re.match(rf"{change_id}\b", str(accept.get(answers))):  # A reason may follow the id.
        return answers
    earlier = sample.earlier_accept if GitReference.parse(sample.command.against) else sample.accept
    return recall if accept.get(recall) == 0 != earlier.get(recall) else None


def _evidence(sample: PoolSample, queue: FilledQueue) -> AuditEvidence:
    return AuditEvidence.of(sample, {key: (label,) for key, label in queue.labels.items()})


def _obstacle(queue: FilledQueue, check: SampleCheck, labels: Sequence[str]) -> Obstacle:
    """Find what it would take for an undecided `check`, which is about these labels, to be decided."""
    sample = queue.sample
    by_examples = bool(sample.examples) and check(_evidence(replace(sample, examples=()), queue)) is not None
    evidence = _evidence(sample, queue)
    # A call costs far less than a label, so repeating the failed ones comes first if that could be enough.
    if sample.failed and check(evidence.without_failed_calls()) is not None:
        return Obstacle(LabelsNeeded("failed_calls"), by_examples)
    return Obstacle(labels_needed(evidence, check, labels), by_examples)


def _change_id(sample: PoolSample) -> str:
    """Return the text that ties an `accept` entry to this change, such as "change 3fa9c1d2".

    It hashes both classifiers, and their answers too, because recorded answers or a model can change while
    the config does not. Extending or redrawing the sample leaves it the same.
    """
    answers: Counter[str] = Counter()
    for count in sample.counts:
        answers[repr((count.answers.earlier, count.answers.answer))] += count.rows
    classifiers = [
        [one.classifier, {key: asdict(digests) for key, digests in one.digests.items()}]
        for one in (sample.earlier, sample.classifier)
        if one
    ]
    return f"change {digest([classifiers, sorted(answers.items())])[:_ID_DIGITS]}"
