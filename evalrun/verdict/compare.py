"""The verdict on a change: two runs, joined on id, and held to a requirement."""

import math
from collections.abc import Callable, Iterator

from evalrun.core.errors import count, listing
from evalrun.measures import catalog, cut_off, fields, labels, missing
from evalrun.measures.evidence import Pairs
from evalrun.measures.mean import SIDES, MeanEstimator, Side
from evalrun.measures.pooled_share import PooledShare
from evalrun.measures.shift import Shift
from evalrun.measures.spec import MeasureSpec
from evalrun.measures.values import Change
from evalrun.records import Setup
from evalrun.stats import paired
from evalrun.stats.basic import z_point
from evalrun.verdict.gate import errors_decide, unknown_rows_decide
from evalrun.verdict.guards import GUARDS_ALPHA
from evalrun.verdict.history import model_changes
from evalrun.verdict.outcomes import Comparison
from evalrun.verdict.pairing import Candidate, Joined, join, obstacle
from evalrun.verdict.relabelling import note_on_corrections, with_corrections_of
from evalrun.verdict.requirements import HEADLINE_ALPHA, Aim, Rows, Ruling, margin_of, rule, shown_early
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
    if ruling.status == "passed" and not _sample_can_pass(before, after, require):
        reason = (
            "the later run stopped early, and its sample may lack the rows at fault. Run it with --against"
        )
        ruling = Ruling("incomplete", reason)

    delta = _changes(pairs, after.measured, means_only=means_only)
    notes = [
        *_notes_on_the_runs(before, after),
        *note_on_corrections(before, after, pairs),
        *_notes_on_the_rows(joined),
    ]
    if shift and _spans_zero(delta[headline]):
        notes.append(_why_the_interval_spans_zero(aim, shift))
        notes += _notes_on_the_averages(headline, delta)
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
        p_value=shift.p_two_sided() if shift else None,
        was={was.id: before.task.describe(was.worst) for was, _ in pairs.rows if was.id in flipped},
        notes=notes,
        alpha=ruling.level or GUARDS_ALPHA,
        sampled=sampled,
        fell=tuple(ruling.fell),
    )


def _sample_can_pass(before: Run, after: Candidate, require: str) -> bool:
    """Only the early rule passes a run that stopped early: now, or earlier with no wider a margin."""
    if after.settled or after.log.sample is None or after.log.sample.kind != "early":
        return True
    own = after.own_comparison
    if own is None or own.status != "passed" or own.before != before.id:
        return False
    shown, wanted = margin_of(own.require), margin_of(require)
    return shown is not None and wanted is not None and shown <= wanted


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
    doubt = _what_a_pass_rests_on(setup, joined, ruling_on) if ruling.status == "passed" else None
    return Ruling("incomplete", f"cannot tell: {doubt}", level=ruling.level) if doubt else ruling


def _what_a_pass_rests_on(
    setup: Setup, joined: Joined, ruling_on: Callable[[Pairs, Side | None], Ruling]
) -> str | None:
    """Names the missing answers without which a change would not surely pass, if there are any."""
    if joined.unanswered or joined.pairs.after.errors:
        # A pass must not rest on a failed call in the earlier run, or an unusable answer in the later.
        every = joined.with_unanswered()
        unsettled = Pairs(every.before, missing.with_unknown(every.after))
        if any(ruling_on(unsettled, side).status != "passed" for side in SIDES):
            return errors_decide(every)
    lacking = _what_a_guard_lacks(setup, joined.pairs)
    if lacking and ruling_on(joined.pairs, "worst").status != "passed":
        return f"it depends on {lacking}"
    if joined.given_away and ruling_on(joined.with_given_away(), "worst").status != "passed":
        given = count(len(joined.given_away), "row")
        return (
            f"the few-shot examples newly give away {given}, which would stop it if wrong. "
            "Take the examples from other rows"
        )
    return None


def _what_a_guard_lacks(setup: Setup, pairs: Pairs) -> str | None:
    """Names the later answers that a guarded share may be leaving out, such as those with no confidence."""
    for spec in catalog.specs_for(pairs.after.facts):
        if isinstance(spec.estimator, PooledShare) and is_tested(setup, spec):
            for gap in spec.gaps:
                if rows := missing.rows_with(pairs.after, gap):
                    return f"{count(rows, 'row')} {gap.words}"
    return None


def is_tested(setup: Setup, spec: MeasureSpec) -> bool:
    if spec.name == setup.task.headline:
        return True
    if spec is cut_off.COVERED_ACCURACY and setup.task.cascade:
        return False  # the fallback answers the other rows, so the headline covers all that users get
    only_repeats_the_headline = spec in fields.SPECS and setup.plain
    only_repeats_the_score = spec is fields.FIELD and setup.task.label_only
    return spec.guard is not None and not only_repeats_the_headline and not only_repeats_the_score


def tested(setup: Setup, pairs: Pairs, side: Side | None = None) -> dict[str, Shift | None]:
    """The headline and the guards, by name. None is for one that is undefined on these rows."""
    shifts: dict[str, Shift | None] = {}
    for spec in catalog.specs_for(pairs.after.facts):
        if not is_tested(setup, spec):
            continue
        assert isinstance(spec.estimator, MeanEstimator | PooledShare)  # or it could not be a guard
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


def _why_the_interval_spans_zero(aim: Aim, shift: Shift) -> str:
    """Says what the rows do show of a measure whose 95% interval includes no change."""
    gains = shift.gains
    if shift.shows_a_gain(aim.rise_alpha):
        least, _ = shift.gain_interval(z_point(aim.rise_alpha))
        return (
            f"The 95% interval is two-sided, and includes 0. The one-sided {1 - aim.rise_alpha:.0%} interval "
            f"shows a gain in {aim.measure} of at least {least:.2g}."
        )
    if gains.p_drop() <= HEADLINE_ALPHA:
        return (
            f"The 95% interval of {aim.measure} includes 0, since it allows for changes that these rows "
            "did not show. Those that they did show are losses beyond noise."
        )
    smallest = paired.detectable((gains.disjoint or gains).totals(), gains.n, HEADLINE_ALPHA)
    if not shift.has_an_exact_test:  # the interval may then reach much further than the test does
        least, _ = shift.gain_interval()
        smallest = max(smallest, gains.mean - least) if math.isfinite(least) else smallest
    return (
        f"These rows cannot tell the two runs' {aim.measure} apart. The smallest change that they "
        f"could detect is about {smallest:.3f}."
    )


def _notes_on_the_averages(headline: str, delta: dict[str, Change]) -> Iterator[str]:
    """Explains an average over labels that shows a change where the headline does not."""
    names = [
        spec.name for spec in labels.AVERAGES if spec.name in delta and not _spans_zero(delta[spec.name])
    ]
    if names:
        yield (
            f"The interval excludes 0 for {listing(names)}, but not for {headline}, which is what is tested. "
            "An average weighs the labels differently, and its interval rests on the changes within each."
        )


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
        ids = listing((was.id for was, _ in joined.unanswered), 6)
        yield f"Not paired, for want of an earlier reply or score: {rows} ({ids})."
    if joined.given_away:
        ids = listing((was.id for was, _ in joined.given_away), 6)
        rows = count(len(joined.given_away), "row")
        yield f"Not paired, since the few-shot examples now hold them: {rows} ({ids})."


def _obstacle_after_the_run(before: Run, after: Candidate) -> str | None:
    if before.complete and after.stopped:
        return "the later run is incomplete"
    examples = [result.example for result in after.examples]
    return obstacle(before, after.setup, examples, sampled=bool(after.log.sample))
