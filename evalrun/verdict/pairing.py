"""Which rows two runs can be compared on, and whether those are enough."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from evalrun.data.clusters import clustered
from evalrun.data.selection import same_input_key
from evalrun.measures.evidence import Evidence, Facts, PairedRows, Pairs
from evalrun.records import Attempt, Example, Failure, Prediction, Result, RunLog, Score, Settled, Setup
from evalrun.verdict.outcomes import Comparison, RowChanges
from evalrun.verdict.run import Run

MIN_OVERLAP = 0.5  # the share of rows that must pair up, overall and for each label
FEW_ROWS = 3  # a label with fewer says nothing either way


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
    pairs: Pairs
    rows: RowChanges
    unanswered: PairedRows  # rows that are not paired, since the earlier run left them unknown
    given_away: PairedRows  # rows that have since become few-shot examples, each now with a wrong answer

    def with_unanswered(self) -> Pairs:
        pairs = self.pairs
        return pairs_of(pairs.before.facts, pairs.after.facts, pairs.rows + self.unanswered)

    def with_given_away(self) -> Pairs:
        pairs = self.pairs
        return pairs_of(pairs.before.facts, pairs.after.facts, pairs.rows + self.given_away)


class Matcher:
    """Finds a later row's answers in the earlier run, with only as many repeats as both runs have."""

    def __init__(self, before: Run, setup: Setup) -> None:
        self.repeats = min(before.task.repeats, setup.task.repeats)
        self.earlier = {result.id: self.shortened(result) for result in before.examples}
        self._label_field = setup.task.label_field
        self._old_columns = before.setup.config.settings.dataset.get("input", [])
        self._new_columns = setup.config.settings.dataset.get("input", [])

    def shortened(self, result: Result) -> Result:
        if len(result.attempts) == self.repeats:
            return result
        return Result(result.example, result.attempts[: self.repeats])

    def is_same_row(self, was: Example, now: Example) -> bool:
        if (was.correction or now.correction) and self._labels_of(was) != self._labels_of(now):
            return False
        return self.is_same_in_the_dataset(was, now)

    def _labels_of(self, example: Example) -> tuple[object, set[str]]:
        return example.expected.get(self._label_field or ""), set(example.also_accept)

    def is_same_in_the_dataset(self, was: Example, now: Example) -> bool:
        if was.fingerprint == now.fingerprint:
            return True
        # A fingerprint depends on the order of the columns. A concealed row has only that left.
        if was.digest:
            return was.fingerprint == _in_order(now, self._old_columns).fingerprint
        return _in_order(was, self._new_columns).fingerprint == now.fingerprint

    def is_corrected_otherwise(self, now: Example) -> bool:
        was = self.earlier.get(now.id)
        if was is None or not (was.example.correction or now.correction):
            return False
        return self.is_same_in_the_dataset(was.example, now) and not self.is_same_row(was.example, now)

    def pairs_up(self, example: Example) -> bool:
        was = self.earlier.get(example.id)
        return was is not None and not was.unknown and self.is_same_row(was.example, example)


def _in_order(example: Example, columns: list[str]) -> Example:
    if set(columns) != example.input.keys():
        return example
    return replace(example, input={column: example.input[column] for column in columns})


def join(before: Run, after: Candidate, *, with_unknown: bool = False) -> Joined:
    """Pairs the rows that have the same id and content in both runs.

    Only `with_unknown` does that include those to which the earlier run had no reply.
    """
    matcher = Matcher(before, after.setup)
    unmatched = dict(matcher.earlier)
    rows = RowChanges(added=[], removed=[], edited=[], fixed=[], broken=[])
    paired = []
    unanswered = []
    for now in map(matcher.shortened, _with_clusters(after)):
        was = unmatched.pop(now.id, None)
        if was is None:
            rows.added.append(now.id)
        elif not matcher.is_same_row(was.example, now.example):
            rows.edited.append(now.id)
        elif was.unknown and not with_unknown:
            unanswered.append((_in_slices_of(now.example, was), now))
        else:
            paired.append((_in_slices_of(now.example, was), now))
            if now.pass_rate > was.pass_rate:
                rows.fixed.append(now.id)
            elif now.pass_rate < was.pass_rate:
                rows.broken.append(now.id)
    left_out = [unmatched.pop(row) for row in after.log.given_away if row in unmatched]
    if not after.log.sample:  # a sample leaves rows out on purpose
        rows.removed.extend(unmatched)

    today = replace(after.setup.task, repeats=matcher.repeats)
    then = replace(before.task, repeats=matcher.repeats, mix=today.mix, costs=today.costs)
    earlier = Facts.of(then, before.examples)
    later = Facts.of(today, after.examples)
    earlier = earlier._replace(sliced=later.sliced)
    return Joined(pairs_of(earlier, later, paired), rows, unanswered, _newly_given_away(before, left_out))


def earlier_results(before: Run, setup: Setup, examples: list[Example]) -> dict[str, Result]:
    """By id, for those of these examples that `join` will pair."""
    matcher = Matcher(before, setup)
    return {one.id: _in_slices_of(one, matcher.earlier[one.id]) for one in examples if matcher.pairs_up(one)}


def _in_slices_of(example: Example, result: Result) -> Result:
    """Today's slices are guarded even against a run that had none, or others."""
    if result.example.slices == example.slices:
        return result
    return Result(replace(result.example, slices=example.slices), result.attempts)


def pairs_of(earlier: Facts, later: Facts, rows: PairedRows) -> Pairs:
    return Pairs(Evidence(earlier, [was for was, _ in rows]), Evidence(later, [now for _, now in rows]))


def _with_clusters(run: Candidate) -> list[Result]:
    """A run from the first edition of the scoring did not record which of its rows have equal inputs."""
    examples = [result.example for result in run.examples]
    if run.setup.task.scoring > 1 or any(example.digest for example in examples):
        return run.examples
    return [
        Result(one, result.attempts) for one, result in zip(clustered(examples), run.examples, strict=True)
    ]


def _newly_given_away(before: Run, left_out: list[Result]) -> PairedRows:
    # The first edition scored a row that was a few-shot example, and that row is no news.
    # One that was scored with its example withheld is, since that was a fair test.
    classifier = before.setup.config.settings.classifier
    shots = [] if "withholds" in classifier else classifier.get("examples", [])
    given_already = {same_input_key(given) for given, _ in shots}
    rows = []
    for was in left_out:
        if not was.unknown and same_input_key(was.input) not in given_already:
            rows.append((was, Result(_renumbered(was.example), tuple(map(_made_wrong, was.attempts)))))
    return rows


def _renumbered(example: Example) -> Example:
    """Gives a row of the earlier run negative links, so that none is taken for one of the later run's."""
    cluster, group, duplicates = (
        None if number is None else -1 - number
        for number in (example.cluster, example.group, example.duplicates)
    )
    return replace(example, cluster=cluster, group=group, duplicates=duplicates)


def _made_wrong(attempt: Attempt) -> Attempt:
    fields = tuple(field._replace(score=0.0, passed=False) for field in attempt.score.fields)
    return Attempt(Prediction(error=Failure("refusal", "")), Score(0.0, False, fields))


def obstacle(before: Run, setup: Setup, examples: list[Example], *, sampled: bool) -> str | None:
    """Why a run of these examples can get no verdict against `before`. It needs none of their answers."""
    if before.decision.stop:
        return "the earlier run is incomplete"
    if before.setup.shard:
        return "the earlier run is one shard"
    if setup.shard:
        return "the later run is one shard"
    if not before.setup.scored_like(setup):
        return _scored_differently(before, setup)

    matcher = Matcher(before, setup)
    if any(map(matcher.is_corrected_otherwise, examples)):
        return f"the runs have other corrections. {_how_to_rescore(before)}"

    shared = list(filter(matcher.pairs_up, examples))
    # A sample was meant to leave out rows of the earlier run.
    size = len(examples) if sampled else max(len(examples), len(before.examples))
    if len(shared) < MIN_OVERLAP * size:
        return f"too little overlap: {len(shared):,} of {size:,} rows are the same"

    gold = setup.task.gold
    in_both_runs = Counter(gold(result.example) for result in before.examples) & Counter(map(gold, examples))
    paired_rows = Counter(map(gold, shared))
    for label, rows in in_both_runs.items():
        if rows >= FEW_ROWS and paired_rows[label] < MIN_OVERLAP * rows:
            return f"too little overlap: {paired_rows[label]:,} of {rows:,} rows of '{label}' are the same"
    return None


def _scored_differently(before: Run, setup: Setup) -> str:
    if before.task.scoring > setup.task.scoring:
        return "the runs are scored differently: the later one by an older release. Rescore it"
    return f"the runs are scored differently. {_how_to_rescore(before)}"


def _how_to_rescore(before: Run) -> str:
    name = before.id if before.concealed or before.file is None else before.file
    command = shlex.join(["evalrun", "rescore", name, before.setup.config.file, "--json", "rescored.json"])
    return f"With the earlier one's classifier in the config, run `{command}`"
