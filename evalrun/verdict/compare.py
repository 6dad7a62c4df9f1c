"""The verdict on a change: two runs, joined on id, and held to a requirement."""

from collections.abc import Iterator

from evalrun.core.errors import count, listing
from evalrun.measures import catalog, fields
from evalrun.measures.evidence import Pairs
from evalrun.measures.mean import SIDES, MeanEstimator, Side
from evalrun.measures.shift import Shift
from evalrun.measures.spec import MeasureSpec
from evalrun.measures.values import Change
from evalrun.records import Setup
from evalrun.stats import paired
from evalrun.verdict.gate import unknown_rows_decide
from evalrun.verdict.guards import GUARDS_ALPHA
from evalrun.verdict.history import model_changes
from evalrun.verdict.outcomes import Comparison
from evalrun.verdict.pairing import Candidate, Joined, join, obstacle
from evalrun.verdict.relabelling import note_on_corrections, with_corrections_of
from evalrun.verdict.requirements import HEADLINE_ALPHA, Aim, Rows, Ruling, rule, shown_early
from evalrun.verdict.run import Run
from evalrun.verdict.settings_diff import config_changes


def compare(
    before: Run,
    after: Candidate,
    require: str,
    *,
    means_only: bool = False,
    aim: Aim | None = None,
    with_unknown: bool = False,
) -> Comparison:
    """`means_only` leaves out the pooled measures, which are slow and on which no verdict depends.

    By default the `aim` is the headline. Any other must be a guard.
    `with_unknown` pairs the rows that the earlier run left unknown, and the verdict must not depend on them.
    """
    later = [result.example for result in (*after.examples, *after.set_aside)]
    before = with_corrections_of(before, after.setup, later)
    joined = join(before, after, with_unknown=with_unknown)
    pairs = joined.pairs
    sampled = bool(before.log.sample or after.log.sample)
    aim = aim or Aim(after.setup.task.headline)
    headline = aim.measure
    shift = tested(after.setup, pairs).get(headline)

    if after.settled and not after.stopped:
        ruling = shown_early(after.settled.requirement_holds, after.settled.fell, headline)
    elif reason := _obstacle_after_the_run(before, after):
        ruling = Ruling("incomplete", reason)
    elif shift is None:
        ruling = Ruling("incomplete", "no row can be compared")
    else:
        ruling = _ruling(
            after.setup,
            joined,
            require,
            aim,
            Rows(sampled, grouped="group" in after.setup.config.settings.dataset),
        )
    if after.failed_early and ruling.status == "passed":
        ruling = Ruling("incomplete", "the later run failed early, and its sample may lack the rows at fault")

    delta = _changes(pairs, after.measured, means_only=means_only)
    notes = [
        *_notes_on_the_runs(before, after),
        *note_on_corrections(before, after, pairs),
        *_notes_on_the_rows(joined),
    ]
    if shift and _spans_zero(delta[headline]):
        smallest = paired.detectable(shift.steps.totals(), shift.steps.n, HEADLINE_ALPHA)
        notes.append(
            f"These rows cannot tell the two runs' {headline} apart. The smallest change that they "
            f"could detect is about {smallest:.3f}."
        )
    flipped = {*joined.rows.fixed, *joined.rows.broken}
    return Comparison(
        before=before.id,
        after=after.id,
        require=require,
        status=ruling.status,
        reason=ruling.reason,
        headline=headline,
        changes=config_changes(before.setup, after.setup),
        rows=joined.rows,
        paired=len(pairs.rows),
        delta=delta,
        p_value=paired.p_two_sided(shift.steps.totals()) if shift else None,
        was={was.id: before.task.describe(was.worst) for was, _ in pairs.rows if was.id in flipped},
        notes=notes,
        alpha=ruling.level or GUARDS_ALPHA,
        sampled=sampled,
        fell=tuple(ruling.fell),
    )


def _ruling(setup: Setup, joined: Joined, require: str, aim: Aim, rows: Rows) -> Ruling:
    """It must not depend on rows whose answers are unknown, or that were taken out of the test."""

    def ruling_on(pairs: Pairs, side: Side | None) -> Ruling:
        shifts = tested(setup, pairs, side)
        if aim.measure != setup.task.headline and not catalog.spec_of(setup.task.headline).guard:
            shifts.pop(setup.task.headline, None)  # cheaper mistakes may well be more of them
        return rule(require, aim, shifts, rows)

    ruling = ruling_on(joined.pairs, None)
    unknown = joined.pairs.before.unknown + joined.pairs.after.unknown
    if unknown and any(ruling_on(joined.pairs, side).status != ruling.status for side in SIDES):
        return Ruling("incomplete", f"cannot tell: {unknown_rows_decide(unknown)}", level=ruling.level)
    if joined.given_away and ruling.status == "passed":
        counted_wrong = ruling_on(joined.with_given_away(), "worst")
        if counted_wrong.status != "passed":
            given = count(len(joined.given_away), "row")
            reason = (
                f"cannot tell: the few-shot examples newly give away {given}, which would stop it if wrong. "
                "Take the examples from other rows"
            )
            return Ruling("incomplete", reason, level=ruling.level)
    return ruling


def is_tested(setup: Setup, spec: MeasureSpec) -> bool:
    if spec.name == setup.task.headline:
        return True
    only_repeats_the_headline = spec in fields.SPECS and setup.plain
    only_repeats_the_score = spec is fields.FIELD and setup.task.label_only
    return spec.guard is not None and not only_repeats_the_headline and not only_repeats_the_score


def tested(setup: Setup, pairs: Pairs, side: Side | None = None) -> dict[str, Shift | None]:
    """The headline and the guards, by name. None is for one that is undefined on these rows."""
    shifts: dict[str, Shift | None] = {}
    for spec in catalog.specs_for(pairs.after.facts):
        if not is_tested(setup, spec):
            continue
        assert isinstance(spec.estimator, MeanEstimator)  # or it could not be a guard
        found = {}
        if not spec.cannot_be_had(pairs.before, pairs.after):
            found = spec.estimator.shifts(spec, pairs if spec.by_mix else pairs.unweighted, side)
        shifts |= {key.name: shift for key, shift in found.items()}
        if not found and spec.guard == "measure":  # one that cannot be compared must not go unnoticed
            shifts[spec.name] = None
    return shifts


def _changes(pairs: Pairs, order: list[str], *, means_only: bool) -> dict[str, Change]:
    if not pairs.rows:
        return {}
    found = {}
    for spec in catalog.specs_for(pairs.after.facts):
        if means_only and not isinstance(spec.estimator, MeanEstimator):
            continue
        for key, change in spec.changes(pairs).items():
            found[key.name] = change
    # A field that only the earlier run invented comes last.
    return {name: found[name] for name in (*order, *found) if name in found}


def _spans_zero(change: Change) -> bool:
    return (change.low or 0) <= 0 <= (change.high or 0)


def _notes_on_the_runs(before: Run, after: Candidate) -> Iterator[str]:
    for side, log in (("earlier", before.log), ("later", after.log)):
        if log.sample:
            yield f"The {side} run is a sample: {log.counts.planned:,} of {log.sample.of:,} rows."
    yield from model_changes(before.log.served, after.log.served)
    task = after.setup.task
    if (task.mix, task.costs) != (before.task.mix, before.task.costs):
        yield "Both runs are measured with the later one's costs and mix."
    own = before.decision.comparison
    if own and own.status != "passed":
        yield f"The earlier run did not pass its own comparison with {own.before}."
    repeats = {before.task.repeats, after.setup.task.repeats}
    if len(repeats) > 1:
        yield f"Compared on the {count(min(repeats), 'repeat')} that both runs have."


def _notes_on_the_rows(joined: Joined) -> Iterator[str]:
    if joined.unanswered:
        rows = count(len(joined.unanswered), "row")
        yield f"Not paired, for want of an earlier reply or score: {rows} ({listing(joined.unanswered, 6)})."
    if joined.given_away:
        ids = listing((was.id for was, _ in joined.given_away), 6)
        rows = count(len(joined.given_away), "row")
        yield f"Not paired, since the few-shot examples now hold them: {rows} ({ids})."


def _obstacle_after_the_run(before: Run, after: Candidate) -> str | None:
    if before.complete and after.stopped:
        return "the later run is incomplete"
    examples = [result.example for result in after.examples]
    return obstacle(before, after.setup, examples, sampled=bool(after.log.sample))
