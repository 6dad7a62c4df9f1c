"""Holds two runs' results, paired under one test, to a requirement."""

from collections.abc import Callable, Mapping

from evalrun.core.errors import count
from evalrun.measures import catalog, cut_off, fields, missing
from evalrun.measures.evidence import Pairs
from evalrun.measures.mean import SIDES, MeanEstimator, Side
from evalrun.measures.pooled_share import PooledShare
from evalrun.measures.shift import Shift
from evalrun.measures.spec import MeasureSpec
from evalrun.records import Setup
from evalrun.verdict.gate import errors_decide, unknown_rows_decide
from evalrun.verdict.pairing import Joined
from evalrun.verdict.requirements import Aim, Rows, Ruling, rule


def ruling_by(
    joined: Joined, require: str, aim: Aim, accepted: Mapping[str, float], *, sampled: bool
) -> Ruling:
    """The verdict of one test. It must not depend on rows whose answers are unknown."""
    setup = joined.setup
    rows = Rows(sampled, grouped="group" in setup.config.settings.dataset)

    def ruling_on(pairs: Pairs, side: Side | None) -> Ruling:
        shifts = tested(setup, pairs, side)
        if shifts.get(aim.measure) is None:
            return Ruling("incomplete", "no row can be compared")
        if aim.measure != setup.task.headline and not catalog.spec_of(setup.task.headline).guard:
            shifts.pop(setup.task.headline, None)  # cheaper mistakes may well be more of them
        return rule(require, aim, shifts, rows, accepted)

    ruling = ruling_on(joined.pairs, None)
    unknown = joined.pairs.before.unknown + joined.pairs.after.unknown
    if unknown and any(ruling_on(joined.pairs, side).status != ruling.status for side in SIDES):
        return Ruling("incomplete", f"cannot tell: {unknown_rows_decide(unknown)}", level=ruling.level)
    doubt = _what_a_pass_rests_on(joined, ruling_on) if ruling.status == "passed" else None
    return Ruling("incomplete", f"cannot tell: {doubt}", level=ruling.level) if doubt else ruling


def _what_a_pass_rests_on(joined: Joined, ruling_on: Callable[[Pairs, Side | None], Ruling]) -> str | None:
    """Names the missing answers without which a change would not surely pass, if there are any."""
    if joined.unanswered or joined.pairs.after.errors:
        # A pass must not rest on a failed call in the earlier run, or an unusable answer in the later.
        every = joined.with_unanswered()
        unsettled = Pairs(every.before, missing.with_unknown(every.after))
        if any(ruling_on(unsettled, side).status != "passed" for side in SIDES):
            return errors_decide(every)
    lacking = _what_a_guard_lacks(joined.setup, joined.pairs)
    if lacking and ruling_on(joined.pairs, "worst").status != "passed":
        return f"it depends on {lacking}"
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
