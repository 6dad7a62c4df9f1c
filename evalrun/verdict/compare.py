"""The verdict on a change: two runs, joined on id, and held to a requirement."""

from collections import Counter
from typing import NamedTuple

from evalrun.measures import catalog
from evalrun.measures.evidence import Evidence, Facts, Pairs
from evalrun.measures.mean import MeanEstimator, steps_of
from evalrun.measures.values import Change
from evalrun.records import Example, Result, RunLog, Setup
from evalrun.stats import paired
from evalrun.verdict.outcomes import Comparison, RowChanges
from evalrun.verdict.requirements import FEW_ROWS, Requirements, Ruling
from evalrun.verdict.run import Run
from evalrun.verdict.settings_diff import settings_changed

MIN_OVERLAP = 0.5  # the share of rows that must pair up, overall and for each label


class Candidate(NamedTuple):
    """The later of two runs. It may have no verdict yet, since the comparison is part of that."""

    id: str
    setup: Setup
    log: RunLog
    examples: list[Result]
    measured: list[str]  # the names of its measures, in order
    stopped: bool

    @classmethod
    def of(cls, run: Run) -> "Candidate":
        return cls(run.id, run.setup, run.log, run.examples, list(run.metrics), bool(run.decision.stop))


def compare(before: Run, after: Candidate, require: str, *, means_only: bool = False) -> Comparison:
    """`means_only` leaves out the pooled measures, which are slow and on which no verdict depends."""
    pairs, rows = _join(before, after)
    delta = _changes(pairs, after.measured, means_only=means_only)
    requirements = Requirements(after.setup, delta)
    headline = after.setup.task.headline
    steps = _headline_steps(pairs)

    reason = _obstacle_after_the_run(before, after)
    if reason:
        ruling = Ruling("incomplete", reason)
    elif not steps:
        ruling = Ruling("incomplete", "no row can be compared")
    else:
        ruling = requirements.rule(require)

    notes = _notes_on_the_runs(before, after)
    if steps and _spans_zero(delta[headline]):
        notes.append(
            f"These rows cannot tell the two runs' {headline} apart. The smallest change that they "
            f"could detect is about {paired.detectable(steps, requirements.alpha):.3f}."
        )
    flipped = {*rows.fixed, *rows.broken}
    return Comparison(
        before=before.id,
        after=after.id,
        require=require,
        status=ruling.status,
        reason=ruling.reason,
        headline=headline,
        changes=settings_changed(vars(before.setup.config.settings), vars(after.setup.config.settings)),
        rows=rows,
        paired=len(pairs.rows),
        delta=delta,
        p_value=paired.p_two_sided(steps) if steps else None,
        was={was.id: before.task.describe(was.worst) for was, _ in pairs.rows if was.id in flipped},
        notes=notes,
        alpha=requirements.alpha,
        sampled=bool(before.log.sample or after.log.sample),
    )


def _join(before: Run, after: Candidate) -> tuple[Pairs, RowChanges]:
    """Pairs the rows that have the same id and content in both runs."""
    unmatched = {result.id: result for result in before.examples}
    rows = RowChanges(added=[], removed=[], edited=[], fixed=[], broken=[])
    earlier = []
    later = []
    for now in after.examples:
        was = unmatched.pop(now.id, None)
        if was is None:
            rows.added.append(now.id)
        elif was.example.fingerprint != now.example.fingerprint:
            rows.edited.append(now.id)
        else:
            earlier.append(was)
            later.append(now)
            if now.pass_rate > was.pass_rate:
                rows.fixed.append(now.id)
            elif now.pass_rate < was.pass_rate:
                rows.broken.append(now.id)
    rows.removed.extend(unmatched)
    pairs = Pairs(
        Evidence(Facts.of(before.task, before.examples), earlier),
        Evidence(Facts.of(after.setup.task, after.examples), later),
    )
    return pairs, rows


def _changes(pairs: Pairs, order: list[str], *, means_only: bool) -> dict[str, Change]:
    if not pairs.rows:
        return {}
    found = {}
    for spec in catalog.specs_for(pairs.after.facts):
        if means_only and not isinstance(spec.estimator, MeanEstimator):
            continue
        for key, change in spec.changes(pairs).items():
            found[key.name] = change
    for name in order:
        if catalog.spec_of(name).guard == "measure":  # one that cannot be compared must not go unnoticed
            found.setdefault(name, Change(None, None))
    return {name: found[name] for name in order if name in found}


def _headline_steps(pairs: Pairs) -> Counter[float]:
    """How many rows changed the headline by each amount."""
    spec = catalog.spec_of(pairs.after.task.headline)
    assert isinstance(spec.estimator, MeanEstimator)
    return steps_of(spec.estimator.moves(spec, pairs).get(None) or Counter())


def _spans_zero(change: Change) -> bool:
    return (change.low or 0) <= 0 <= (change.high or 0)


def _notes_on_the_runs(before: Run, after: Candidate) -> list[str]:
    notes = []
    for side, log in (("earlier", before.log), ("later", after.log)):
        if log.sample:
            notes.append(f"The {side} run is a sample: {log.counts.planned:,} of {log.sample.of:,} rows.")
    own = before.decision.comparison
    if own and own.status != "passed":
        notes.append(f"The earlier run did not pass its own comparison with {own.before}.")
    return notes


def _obstacle_after_the_run(before: Run, after: Candidate) -> str | None:
    if before.complete and after.stopped:
        return "the later run is incomplete"
    examples = [result.example for result in after.examples]
    return obstacle(before, after.setup, examples, sampled=bool(after.log.sample))


def obstacle(before: Run, setup: Setup, examples: list[Example], *, sampled: bool) -> str | None:
    """Why a run of these examples can get no verdict against `before`. It needs none of their answers."""
    if before.decision.stop:
        return "the earlier run is incomplete"
    if before.setup.shard:
        return "the earlier run is one shard"
    if setup.shard:
        return "the later run is one shard"
    if not before.setup.scored_like(setup):
        return "the runs are scored differently; rescore the earlier one"

    earlier = {result.id: result.example for result in before.examples}
    shared = [one for one in examples if one.id in earlier and earlier[one.id].fingerprint == one.fingerprint]
    # A sample was meant to leave out rows of the earlier run.
    size = len(examples) if sampled else max(len(examples), len(earlier))
    if len(shared) < MIN_OVERLAP * size:
        return f"too little overlap: {len(shared):,} of {size:,} rows are the same"

    gold = setup.task.gold
    in_both_runs = Counter(map(gold, earlier.values())) & Counter(map(gold, examples))
    paired_rows = Counter(map(gold, shared))
    for label, rows in in_both_runs.items():
        if rows >= FEW_ROWS and paired_rows[label] < MIN_OVERLAP * rows:
            return f"too little overlap: {paired_rows[label]:,} of {rows:,} rows of '{label}' are the same"
    return None
