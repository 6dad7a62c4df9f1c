"""Pairs the rows of two runs, under today's test and under the earlier one."""

import math
import shlex
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from evalrun.data.clusters import clustered
from evalrun.measures.evidence import Evidence, Facts, PairedRows, Pairs
from evalrun.records import Example, Result, RunLog, Settled, Setup, Task
from evalrun.verdict.matching import match_rows
from evalrun.verdict.outcomes import Comparison, RowChanges
from evalrun.verdict.reference import Reference
from evalrun.verdict.renames import Renames
from evalrun.verdict.rescoring import (
    Rescorer,
    expect_the_same,
    have_the_same_rules,
    made_right,
    made_wrong,
    on_fields,
)
from evalrun.verdict.run import Run

MIN_OVERLAP = 0.5  # the share of rows that must pair up
FREE_TO_LEAVE = 0.01  # the share of the earlier rows that may leave without counting as wrong
FREE_IN_A_PART = 0.1  # and of any one label's or slice's


class Candidate(NamedTuple):
    """The later of two runs. It may have no verdict yet, since the comparison is part of that."""

    id: str
    setup: Setup
    log: RunLog
    examples: list[Result]
    set_aside: Sequence[Result]
    measured: list[str]  # the names of its measures, in order
    stopped: bool
    settled: Settled | None = None  # by an early stop
    own_comparison: Comparison | None = None  # that a saved run made when it ran

    @classmethod
    def of(cls, run: Run) -> "Candidate":
        return cls(
            id=run.id,
            setup=run.setup,
            log=run.log,
            examples=run.examples,
            set_aside=run.set_aside,
            measured=list(run.metrics),
            stopped=bool(run.decision.stop),
            own_comparison=run.decision.comparison,
        )


class Joined(NamedTuple):
    """Both runs' results, scored by one test."""

    setup: Setup  # of that test
    pairs: Pairs
    unanswered: PairedRows  # rows that are not paired, since the earlier run left them unknown

    def with_unanswered(self) -> Pairs:
        pairs = self.pairs
        return pairs_of(pairs.before.facts, pairs.after.facts, pairs.rows + self.unanswered)


class _Row(NamedTuple):
    """A row that the later run scores, and the earlier run asked."""

    saved: Result  # as the earlier run has it
    was: Result  # the same, under today's names for the labels
    now: Example


class Pairing:
    """What two runs' tests share, and how they differ. That needs none of the later run's answers.

    `rows` are those that the later run asks, with any that it sets aside.
    """

    def __init__(self, reference: Reference, setup: Setup, rows: Sequence[Example], *, sampled: bool) -> None:
        self.reference = reference
        self.before = before = reference.run
        self.setup = setup
        self.sampled = sampled
        self.repeats = min(before.task.repeats, setup.task.repeats)
        asked = [*_with_clusters(before.examples, before.task), *before.set_aside, *reference.unasked]
        self._earlier = {result.id: self._shortened(result) for result in asked}
        self._scored = [example for example in rows if not example.set_aside]
        self.matched = self._match(rows)
        both = [(self._earlier[self.matched[now.id]], now) for now in self._scored if now.id in self.matched]
        self.renames = Renames(before.task, setup.task, ((was.example, now) for was, now in both))
        self._rows = [_Row(was, self.renames.applied_to(was), now) for was, now in both]

        shared = [name for name in setup.task.fields if name in before.task.fields]
        self._today = on_fields(setup, shared)
        # The earlier test is taken in the later run's edition of the scoring, since no user chose that.
        tuples = before.task.tuples if before.task.scoring == setup.task.scoring else setup.task.tuples
        reject = before.task.reject_label
        reject = self.renames.of_the_label.get(reject or "", reject)
        self._as_saved = before.setup._replace(task=replace(before.task, reject_label=reject))
        task = replace(self._as_saved.task, scoring=setup.task.scoring, tuples=tuples, metrics=[])
        self._then = before.setup._replace(task=task)
        self._to_todays_test = Rescorer(self._today, self._as_saved, reference.by_todays_rules)

    def _match(self, rows: Sequence[Example]) -> dict[str, str]:
        earlier = [result.example for result in self._earlier.values()]
        return match_rows(earlier, rows, self.before.setup, self.setup)

    def _shortened(self, result: Result) -> Result:
        """With only as many repeats as both runs have."""
        if len(result.attempts) == self.repeats:
            return result
        return Result(result.example, result.attempts[: self.repeats])

    def earlier_result(self, later_id: str) -> Result | None:
        return self._earlier.get(self.matched.get(later_id, ""))

    # How the tests differ

    @cached_property
    def left(self) -> list[Result] | None:
        """The rows that the earlier test scored and today's does not. None if a sample hides which."""
        kept: Iterable[str] = (row.saved.id for row in self._rows)
        if self.sampled and self.reference.todays_rows is not None:
            kept = self._match([one for one in self.reference.todays_rows if not one.set_aside]).values()
        elif self.sampled:
            digests = {self.before.setup.config.rows, self.setup.config.rows}
            return [] if len(digests) == 1 or None in digests else None
        stayed = set(kept)
        return [one for one in self._earlier.values() if one.id not in stayed and not one.example.set_aside]

    @cached_property
    def left_and_wrong(self) -> list[Result]:
        """The rows that have left, unless they are few enough to leave freely."""
        left = self.left or []
        scored = [result for result in self._earlier.values() if not result.example.set_aside] if left else []
        lost, had = (Counter(self._parts_of(results)) for results in (left, scored))
        are_few = len(left) <= FREE_TO_LEAVE * len(scored)
        return [] if are_few and all(lost[part] <= FREE_IN_A_PART * had[part] for part in lost) else left

    def _parts_of(self, results: list[Result]) -> Iterable[Hashable]:
        """The labels and slices that each row counts toward."""
        task = self.before.task
        for result in results:
            yield "label", task.gold(result.example)
            yield from result.example.slices
            for name in task.multi_labels:
                if isinstance(labels := result.expected.get(name), list):
                    yield from ((name, str(label)) for label in labels)

    @cached_property
    def relabelled(self) -> list[str]:
        """The ids of the rows whose expected answers were edited, other than by a correction."""
        rows = ((self._corrected(row), row.now) for row in self._rows)
        return [now.id for was, now in rows if was.set_aside or not expect_the_same(was, now, self._today)]

    def _corrected(self, row: _Row) -> Example:
        """The earlier row, with today's correction of its label, which applies to both tests."""
        was, now = row.was.example, row.now
        field = self.before.task.label_field
        if now.decision != "relabelled" or field != self.setup.task.label_field or field is None:
            return was
        expected = {**was.expected, field: now.expected[field]}
        return replace(was, expected=expected, also_accept=now.also_accept, correction=now.correction)

    @cached_property
    def tests_differ(self) -> bool:
        """Whether the earlier test could give another verdict. Added rows and fields change neither."""
        then, today = self._then.task, self.setup.task
        return bool(
            self.left is None
            or self.left_and_wrong
            or self.renames
            or self.relabelled
            or (then.label_field, then.mix, then.costs) != (today.label_field, today.mix, today.costs)
            or not have_the_same_rules(self._as_saved, self.setup, then.fields)
            or self.edited_columns()
        )

    def _clusters_differ(self) -> bool:
        groups = [setup.config.settings.dataset.get("group") for setup in (self.before.setup, self.setup)]
        if groups[0] != groups[1]:
            return True
        earlier = [row.was.example for row in self._rows]
        if groups[0] and all(example.group is None for example in earlier):
            return False  # An older release recorded only clusters, in which equal inputs had joined groups.
        return _links(earlier) != _links([row.now for row in self._rows])

    @property
    def is_edited(self) -> bool:
        """Whether the tests differ at all, if only by added rows or by a few that have left."""
        return self.tests_differ or bool(self.left) or len(self._rows) < len(self._scored)

    def edited_columns(self) -> list[str]:
        """Names what differs in the rows' own slices and groups."""
        slices = any(row.was.example.slices != row.now.slices for row in self._rows)
        return ["other slices"] * slices + ["other groups"] * self._clusters_differ()

    @property
    def rescores_the_earlier_run(self) -> bool:
        return self._to_todays_test.scores_all_again

    @property
    def earlier_rows(self) -> int:
        return len(self.before.examples) + len(self.reference.unasked)

    def unfinished(self) -> str | None:
        """Why one of the runs is no whole, if it is not."""
        if self.before.decision.stop:
            return "the earlier run is incomplete"
        if self.before.setup.shard:
            return "the earlier run is one shard"
        return "the later run is one shard" if self.setup.shard else None

    def obstacle(self) -> str | None:
        """Why the two runs cannot be compared by today's test, whatever the later answers are."""
        if not self._today.task.fields:
            return "no field is scored in both runs"
        if not self._to_todays_test.is_able:
            if self.before.task.scoring > self.setup.task.scoring:
                return "the runs are scored differently: the later one by an older release. Rescore it"
            return f"the runs are scored differently. {self.how_to_rescore()}"
        shared = sum(not row.was.unknown for row in self._rows)
        # Added rows need no pair, but a sample on either side must cover the later run's rows.
        is_sample = self.sampled or self.before.log.sample
        size = len(self._scored) if is_sample else self.earlier_rows
        if shared < MIN_OVERLAP * size:
            return f"too little overlap: {shared:,} of {size:,} rows are the same"
        return None

    def how_to_rescore(self) -> str:
        before = self.before
        name = before.id if before.concealed or before.file is None else before.file
        command = shlex.join(
            ["evalrun", "rescore", name, before.setup.config.file, "--json", "rescored.json"]
        )
        return f"With the earlier one's classifier in the config, run `{command}`"

    def row_changes(self, pairs: Pairs) -> RowChanges:
        new = [example.id for example in self._scored if example.id not in self.matched]
        still_asked = set(self.matched.values())
        gone = [result.id for result in self.left or () if result.id not in still_asked]
        edited = set(new).intersection(gone)
        return RowChanges(
            added=[row for row in new if row not in edited],
            removed=[row for row in gone if row not in edited],
            edited=[row for row in new if row in edited],
            fixed=[now.id for was, now in pairs.rows if now.pass_rate > was.pass_rate],
            broken=[now.id for was, now in pairs.rows if now.pass_rate < was.pass_rate],
        )

    # The answers, by each test

    def earlier_results(self) -> dict[str, Result]:
        """The earlier results by today's test, by the later row's id. An unknown one counts as right."""
        results = (self._to_todays_test.rescored(row.was, row.now, None) for row in self._rows)
        return {one.id: made_right(one, self._today.task) if one.unknown else one for one in results}

    def by_todays_test(self, after: Candidate, *, with_unknown: bool = False) -> Joined:
        """Only `with_unknown` does it pair the rows to which the earlier run had no reply."""
        later = self._later_results(after)
        own = Rescorer(self._today, self.setup, None)
        rows = []
        for row in self._rows:
            now = own.rescored(later[row.now.id], later[row.now.id].example, None)
            stale = self.renames.may_change_the_score(row.saved)
            rows.append((self._to_todays_test.rescored(row.was, now.example, now, stale=stale), now))
        return self._joined(self._today, rows, after, with_unknown=with_unknown)

    def by_the_earlier_test(self, after: Candidate, *, with_unknown: bool = False) -> Joined:
        """Rows that have left count as now wrong, unless they are few."""
        later = self._later_results(after)
        score = self.reference.by_earlier_rules
        own = Rescorer(self._then, self._as_saved, score)
        theirs = Rescorer(self._then, self.setup, score)
        rows = []
        for row in self._rows:
            example = self._corrected(row)
            if not example.set_aside:
                was = own.rescored(row.was, example, None, stale=self.renames.may_change_the_score(row.saved))
                now = theirs.rescored(later[row.now.id], example, was)
                rows.append(self._under_the_old_label(row.saved, was, now))
        for saved in self.left_and_wrong:
            renamed = self.renames.applied_to(saved)
            was = own.rescored(renamed, renamed.example, None, stale=self.renames.may_change_the_score(saved))
            now = Result(was.example, tuple(map(made_wrong, was.attempts)))
            rows.append(self._under_the_old_label(saved, was, now))
        then = self.before.task
        task = replace(
            self._then.task, reject_label=then.reject_label, costs=self.renames.in_costs(then.costs)
        )
        return self._joined(self._then._replace(task=task), rows, after, with_unknown=with_unknown)

    def _under_the_old_label(self, saved: Result, was: Result, now: Result) -> tuple[Result, Result]:
        example = self.renames.under_its_old_label(was.example, self.before.task.gold(saved.example))
        return Result(example, was.attempts), Result(example, now.attempts)

    def _later_results(self, after: Candidate) -> dict[str, Result]:
        return {one.id: self._shortened(one) for one in _with_clusters(after.examples, after.setup.task)}

    def _joined(self, test: Setup, rows: PairedRows, after: Candidate, *, with_unknown: bool) -> Joined:
        task = _with_the_labels_of(test.task, self.before.task, self.setup.task)
        mix = task.mix if self.sampled else _mix_among(task, (now.example for _, now in rows))
        task = replace(task, repeats=self.repeats, mix=mix)
        sliced = bool(rows and rows[0][1].example.slices)
        earlier, later = (
            Facts.of(_for_the_classifier_of(own, task), results)._replace(sliced=sliced)
            for own, results in ((self.before.task, self.before.examples), (self.setup.task, after.examples))
        )
        paired = [(was, now) for was, now in rows if with_unknown or not was.unknown]
        unanswered = [] if with_unknown else [(was, now) for was, now in rows if was.unknown]
        return Joined(test._replace(task=later.task), pairs_of(earlier, later, paired), unanswered)


def pairing_of(reference: Reference, after: Candidate) -> Pairing:
    rows = [
        result.example for result in (*_with_clusters(after.examples, after.setup.task), *after.set_aside)
    ]
    return Pairing(reference, after.setup, rows, sampled=bool(after.log.sample) or after.stopped)


def pairs_of(earlier: Facts, later: Facts, rows: PairedRows) -> Pairs:
    return Pairs(Evidence(earlier, [was for was, _ in rows]), Evidence(later, [now for _, now in rows]))


def _with_clusters(results: list[Result], task: Task) -> list[Result]:
    """A run from the first edition of the scoring did not record which of its rows have equal inputs."""
    if task.scoring > 1 or any(result.example.digest for result in results):
        return results
    examples = clustered([result.example for result in results])
    return [Result(one, result.attempts) for one, result in zip(examples, results, strict=True)]


def _links(examples: list[Example]) -> list[list[int]]:
    """Which of these rows share a cluster, a group or an input, in a form that does not depend on numbers."""
    kinds = (
        [one.cluster for one in examples],
        [one.group for one in examples],
        [one.duplicates for one in examples],
    )
    links = []
    for numbers in kinds:
        first: dict[int, int] = {}
        links.append(
            [place if one is None else first.setdefault(one, place) for place, one in enumerate(numbers)]
        )
    return links


def _with_the_labels_of(task: Task, *runs: Task) -> Task:
    """Either run's answers may hold a label that the test does not list."""
    others = [label for run in runs if run.label_field == task.label_field for label in run.all_labels]
    labels = [label for label in dict.fromkeys([*task.labels, *others]) if label != task.reject_label]
    multi_labels = {
        path: list(
            dict.fromkeys([*own, *(label for run in runs for label in run.multi_labels.get(path, ()))])
        )
        for path, own in task.multi_labels.items()
    }
    return replace(task, labels=labels, multi_labels=multi_labels)


def _mix_among(task: Task, examples: Iterable[Example]) -> dict[str, float] | None:
    """The mix without the labels that have no paired row, such as a new one. The rest keep their ratios."""
    if not task.mix:
        return None
    present = set(map(task.gold, examples))
    kept = {label: share for label, share in task.mix.items() if label in present}
    has_others = len(present) > len(kept)
    if len(kept) == len(task.mix) and (has_others or task.mix_is_whole):
        return task.mix
    total = math.fsum(kept.values()) + (max(0.0, 1 - math.fsum(task.mix.values())) if has_others else 0)
    return {label: share / total for label, share in kept.items()} or None


def _for_the_classifier_of(own: Task, test: Task) -> Task:
    """The test, with the settings that belong to one run's classifier."""
    return replace(
        test,
        metrics=[name for name in own.metrics if test.metrics],
        min_confidence=own.min_confidence,
        confidence_required=own.confidence_required,
        cascade=own.cascade,
    )
