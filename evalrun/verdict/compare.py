"""The verdict on a change: it must meet a requirement by today's test, and by the earlier one too."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from evalrun.core.errors import count, listing
from evalrun.measures import catalog
from evalrun.measures.evidence import Pairs
from evalrun.measures.mean import MeanEstimator
from evalrun.measures.values import Change
from evalrun.records.setup import ACCEPT_REFERENCE, ACCEPT_TEST
from evalrun.verdict import accepting, comparison_notes, same_classifier
from evalrun.verdict.accepting import Accepted
from evalrun.verdict.guards import GUARDS_ALPHA
from evalrun.verdict.outcomes import Comparison, RowChanges
from evalrun.verdict.pairing import Candidate, Joined, Pairing, pairing_of
from evalrun.verdict.reference import NoReference, Reference, classifier_id
from evalrun.verdict.requirements import DEFAULT, Aim, Ruling, margin_of, shown_early
from evalrun.verdict.rescoring import is_unscored
from evalrun.verdict.ruling import ruling_by, tested
from evalrun.verdict.run import Run
from evalrun.verdict.settings_diff import config_changes, edits_to_the_test

_THRESHOLDS_ALONE = "so only the thresholds gate it"


def compare(
    before: Run | Reference | NoReference,
    after: Candidate,
    require: str,
    *,
    means_only: bool = False,
    aim: Aim | None = None,
    with_unknown: bool = False,
) -> Comparison:
    """Compares two runs. The figures are those of today's test.

    `means_only` leaves out the pooled measures, which are slow and on which no verdict depends.
    By default the `aim` is the headline. Any other must be a guard.
    `with_unknown` pairs the rows that the earlier run left unknown, and the verdict must not depend on them.
    """
    if isinstance(before, NoReference):
        return _without_a_reference(before, after, require)
    reference = Reference(before) if isinstance(before, Run) else before
    pairing = pairing_of(reference, after)
    joined = pairing.by_todays_test(after, with_unknown=with_unknown)
    judgement = _Judgement(pairing, joined, after, require, aim, with_unknown=with_unknown)
    ruling = judgement.ruling()

    pairs = joined.pairs
    aim = judgement.aim_in(joined)
    shift = tested(joined.setup, pairs).get(aim.measure)
    delta = _changes(pairs, after.measured, means_only=means_only)
    notes = [
        *comparison_notes.on_the_runs(pairing, after),
        *comparison_notes.on_the_test(pairing, joined, after),
    ]
    notes += comparison_notes.on_the_interval(aim, shift, delta) if shift else []
    rows = pairing.row_changes(pairs)
    flipped = {*rows.fixed, *rows.broken}
    earlier = reference.run.setup
    return Comparison(
        before=reference.name or reference.run.id,
        after=after.id,
        require=require,
        status=ruling.status,
        reason=ruling.reason,
        headline=aim.measure,
        changes=config_changes(earlier, after.setup),
        rows=rows,
        paired=len(pairs.rows),
        delta=delta,
        p_value=shift.p_two_sided() if shift else None,
        was={was.id: pairs.before.task.describe(was.worst) for was, _ in pairs.rows if was.id in flipped},
        notes=notes,
        alpha=ruling.level or GUARDS_ALPHA,
        sampled=judgement.sampled,
        fell=tuple(ruling.fell),
        accepted=judgement.used if ruling.status == "passed" and judgement.used else None,
        to_accept=judgement.to_accept() or None if ruling.status != "passed" else None,
        weakened=tuple(accepting.weakened_thresholds(earlier, after.setup, pairing.renames.of_the_label)),
    )


def _without_a_reference(earlier: NoReference, after: Candidate, require: str) -> Comparison:
    offer = {ACCEPT_REFERENCE: earlier.classifier} if earlier.classifier else {}
    is_waived = bool(offer) and Accepted.since(earlier.accept, after.setup).reference == earlier.classifier
    passes = earlier.is_new or is_waived
    reason = f"{earlier.reason}, {_THRESHOLDS_ALONE}" if passes else earlier.reason
    return Comparison(
        before=earlier.name,
        after=after.id,
        require=require,
        status="passed" if passes else "incomplete",
        reason=reason + (_naming(offer) if is_waived else ""),
        headline=after.setup.task.headline,
        changes=[],
        rows=RowChanges([], [], [], [], []),
        paired=0,
        delta={},
        p_value=None,
        was={},
        notes=[],
        alpha=GUARDS_ALPHA,
        sampled=bool(after.log.sample),
        accepted={**offer} if is_waived else None,
        to_accept=None if passes else {**offer} or None,
        has_a_reference=False,
    )


def why_futile(pairing: Pairing, require: str) -> str | None:
    """Why a run would get no verdict whatever its answers, so that it need make no call."""
    before = pairing.before
    if Accepted.since(before.setup.config.accept or {}, pairing.setup).reference == classifier_id(
        before.setup.config
    ):
        return None
    may_be_free = _allows_no_gain(require) and same_classifier.may_be_the_same(before.setup, pairing.setup)
    return pairing.unfinished() or (None if may_be_free else pairing.obstacle())


def _allows_no_gain(require: str) -> bool:
    return require == DEFAULT or margin_of(require) is not None


def _naming(entries: Mapping[str, float | str]) -> str:
    return "; accepted: " + ", ".join(accepting.in_words(key, value) for key, value in entries.items())


class _Judgement:
    """Works out the verdict, the `accept` entries that it used, and those that would let it pass."""

    def __init__(
        self,
        pairing: Pairing,
        today: Joined,
        after: Candidate,
        require: str,
        aim: Aim | None,
        *,
        with_unknown: bool,
    ) -> None:
        self._pairing = pairing
        self._before = pairing.before
        self._today = today
        self._after = after
        self._require = require
        self._aim = aim
        self._with_unknown = with_unknown
        self._earlier_entries = self._before.setup.config.accept or {}
        self._accepted = Accepted.since(self._earlier_entries, after.setup)
        self._obstacle = pairing.unfinished() or pairing.obstacle()
        self._latest: Ruling | None = None  # by today's test
        self.sampled = bool(self._before.log.sample or after.log.sample)
        self.used: dict[str, float | str] = {}

    def aim_in(self, joined: Joined) -> Aim:
        return self._aim or Aim(joined.setup.task.headline)

    @cached_property
    def _is_the_same_classifier(self) -> bool:
        return same_classifier.is_the_same(self._pairing, self._after)

    def ruling(self) -> Ruling:
        after = self._after
        if after.settled and not after.stopped:
            headline = self.aim_in(self._today).measure
            return shown_early(after.settled.requirement_holds, after.settled.fell, headline)
        if after.stopped and self._before.complete:
            return Ruling("incomplete", "the later run is incomplete")
        ruling = self._past_an_obstacle(self._obstacle) if self._obstacle else self._by_both_tests()
        if ruling.status != "passed":
            return ruling
        if not _sample_can_pass(self._pairing.reference, after, self._require):
            reason = "the later run stopped early, and its sample may lack the rows at fault"
            return Ruling("incomplete", f"{reason}. Run it with --against")
        return ruling._replace(reason=ruling.reason + _naming(self.used)) if self.used else ruling

    def _past_an_obstacle(self, obstacle: str) -> Ruling:
        if self._after.stopped or self._after.setup.shard:
            return Ruling("incomplete", obstacle)
        if self._accepted.reference == classifier_id(self._before.setup.config):
            self.used[ACCEPT_REFERENCE] = self._accepted.reference
            return Ruling("passed", f"the runs were not compared, {_THRESHOLDS_ALONE}")
        if not self._pairing.unfinished() and _allows_no_gain(self._require) and self._is_the_same_classifier:
            return Ruling("passed", f"the classifier is unchanged and the test is not, {_THRESHOLDS_ALONE}")
        return Ruling("incomplete", obstacle)

    def _by_both_tests(self) -> Ruling:
        measures = self._accepted.measures
        self._latest = ruling = self._by(self._today, measures)
        if ruling.status != "passed":
            return ruling
        self.used = {name: measures[name] for name in ruling.waived}
        pairing = self._pairing
        if pairing.is_edited and self._is_the_same_classifier:
            return ruling._replace(
                reason="the classifier is unchanged, so the edits to the test are left to the thresholds"
            )
        if pairing.tests_differ and self._accepted.test:
            self.used[ACCEPT_TEST] = self._accepted.test
        elif pairing.tests_differ and (cause := self._why_the_earlier_test_blocks(measures)):
            return Ruling("incomplete", f"cannot tell: {cause}", level=ruling.level)
        return ruling

    def _by(self, joined: Joined, measures: Mapping[str, float]) -> Ruling:
        ruling = ruling_by(joined, self._require, self.aim_in(joined), measures, sampled=self.sampled)
        rows = [*joined.pairs.rows, *joined.unanswered] if ruling.status == "incomplete" else []
        unscored = sum(is_unscored(was) or is_unscored(now) for was, now in rows)
        if not unscored:
            return ruling
        reason = f"cannot tell: it depends on {count(unscored, 'row')} that the runs score differently"
        return ruling._replace(
            reason=f"{reason}. {self._pairing.how_to_rescore()}" if joined is self._today else reason
        )

    @cached_property
    def _earlier(self) -> Joined:
        return self._pairing.by_the_earlier_test(self._after, with_unknown=self._with_unknown)

    def _why_the_earlier_test_blocks(self, measures: Mapping[str, float]) -> str | None:
        pairing = self._pairing
        if pairing.left is None and self._has_passed_this_reference():
            return None
        if pairing.left is None or (pairing.sampled and pairing.left_and_wrong):
            return "the test's rows changed too, and a sample cannot allow for that. Run every row"
        ruling = self._by(self._earlier, accepting.with_old_names(measures, pairing.renames.of_the_label))
        if ruling.status == "passed":
            return None
        edits = listing(self._edits(), 3)
        earlier = "By the earlier test" + (
            ", where removed rows count as wrong" if pairing.left_and_wrong else ""
        )
        if ruling.blocking or ruling.status == "failed":
            found = ruling.reason.removeprefix("cannot tell: ").partition("; ")[0]
            return f"it passes only by the edited test ({edits}). {earlier}, {found}"
        if pairing.left_and_wrong:
            return f"it passes only by the edited test ({edits}). {earlier}, it does not"
        found = ruling.reason.removeprefix("cannot tell: ")
        return f"the test was edited too ({edits}). {earlier}, {found}"

    def _has_passed_this_reference(self) -> bool:
        """Whether the later run did when it was made, with its whole dataset at hand."""
        own = self._after.own_comparison
        return own is not None and own.status == "passed" and own.before == self._before.id

    def _edits(self) -> Iterator[str]:
        pairing = self._pairing
        if pairing.left_and_wrong:
            yield f"{count(len(pairing.left_and_wrong), 'row')} removed"
        if pairing.relabelled:
            yield f"other expected answers in {count(len(pairing.relabelled), 'row')}"
        if pairing.renames:
            yield "other labels"
        yield from edits_to_the_test(self._before.setup, self._after.setup) or pairing.edited_columns()

    def to_accept(self) -> dict[str, float | str]:
        """The further entries with which a blocked change would pass. Empty if none would do."""
        if self._after.stopped or self._after.setup.shard or self._after.settled:
            return {}
        if self._obstacle:
            return {ACCEPT_REFERENCE: classifier_id(self._before.setup.config)}
        ruling = self._latest
        further: dict[str, float] = {}
        shifts = tested(self._today.setup, self._today.pairs)
        while ruling and ruling.status != "passed":
            new = {
                name: shift for name in ruling.blocking if name not in further and (shift := shifts.get(name))
            }
            if not new or self.sampled:
                return {}
            further |= {
                name: accepting.just_past(name, shift.after, self._earlier_entries)
                for name, shift in new.items()
            }
            ruling = self._by(self._today, self._accepted.measures | further)
        needs_no_more = not self._pairing.tests_differ or self._accepted.test or self._is_the_same_classifier
        if needs_no_more or not self._why_the_earlier_test_blocks(self._accepted.measures | further):
            return {**further}
        return {
            **further,
            ACCEPT_TEST: accepting.reason_for(listing(self._edits(), 3), self._earlier_entries),
        }


def _sample_can_pass(reference: Reference, after: Candidate, require: str) -> bool:
    """Only the early rule passes a run that stopped early: now, or earlier with no wider a margin."""
    if after.settled or after.log.sample is None or after.log.sample.kind != "early":
        return True
    own = after.own_comparison
    if own is None or own.status != "passed" or own.before != reference.run.id:
        return False
    shown, wanted = margin_of(own.require), margin_of(require)
    return shown is not None and wanted is not None and shown <= wanted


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
