"""The guard on `mistake_cost` in an audit of two classifiers, for a config that has `costs`."""

from functools import cache, partial

from evalrun.commands.audit import row_values
from evalrun.commands.audit.evidence import (
    HIGH,
    LOW,
    AuditedRow,
    AuditEvidence,
    Range,
    RowMeasure,
    check_both,
)
from evalrun.records.costs import Costs
from evalrun.stats.basic import critical_z
from evalrun.stats.stratified import score_upper_bound, stratified_mean

# It is not divided for later draws, since a smaller level would make a pass easier.
_ALPHA = 0.025


def check_cost(evidence: AuditEvidence, margin: float) -> bool | None:
    """Return False if the mean cost of mistakes rose significantly more than `margin`, as in a run.

    Returns None if it did so only with the unknown rows at their worst, and otherwise True.
    """
    task = evidence.sample.task
    if task.costs is None:
        return True
    measure = RowMeasure(cache(partial(_cost_saved, task.costs, task.all_labels)))
    highest = max(task.costs.max_cost(label, (), task.all_labels) for label in task.all_labels)

    def check(one: AuditEvidence) -> bool | None:
        for end, outcome in ((HIGH, False), (LOW, None)):
            strata, effects = one.observe(measure, end)
            # Projecting a small chance rise onto many more draws must not make it significant.
            effects = effects._replace(draws=effects.draws * one.growth)
            if (
                stratified_mean(strata) < -margin
                and score_upper_bound(strata, critical_z(_ALPHA), highest, effects) < -margin
            ):
                return outcome
        return True

    return check_both(evidence, check) if evidence.parts else None


def _cost_saved(costs: Costs, labels: list[str], row: AuditedRow) -> Range:
    """Return the least and the most by which a row's later answer could cost less than its earlier one."""
    if row_values.disagreement(row) == (0, 0):
        return 0, 0

    def cost(gold: str, answer: str | None, failed: bool) -> Range:
        if answer is None:  # An error costs as much as the worst mistake, but a failed call could be right.
            worst = costs.max_cost(gold, (), labels)
            return 0 if failed else worst, worst
        known = 0 if answer == gold else costs.cost_of_answer(gold, answer)
        return known, known

    pairs = [
        (cost(gold, row.earlier, row.earlier_failed), cost(gold, row.answer, row.failed))
        for gold in (labels if row.gold is None else [row.gold])
    ]
    return min(was[LOW] - now[HIGH] for was, now in pairs), max(was[HIGH] - now[LOW] for was, now in pairs)
