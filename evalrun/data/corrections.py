"""Applies the reviewers' decisions in `dataset.corrections` to the loaded examples. No file is changed."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from evalrun.config.load import Config
from evalrun.config.output import fold_text, match_option
from evalrun.core.errors import Problems, UsageError, clip, suggest
from evalrun.core.jsontext import as_text
from evalrun.data import review_queue
from evalrun.data.cells.labels import read_label_list
from evalrun.data.cells.values import BadCell
from evalrun.data.review_queue import DROP, KEEP
from evalrun.records import Correction, Example

SHOWN_LENGTH = 60  # characters of a bad decision
_APOSTROPHE = re.compile(r"(?:^|(?<=[;|,]))\s*'")  # at the start of a label


class ReviewDecision(NamedTuple):
    """A reviewer's decision on one row: relabel it, keep it or drop it."""

    labels: list[Any]  # the new gold label, then any others that count as right. Empty for no change.
    drop: bool = False


class _DecisionLine(NamedTuple):
    """A parsed decision, with its row's review key and its place in the review queue."""

    key: str
    decision: ReviewDecision
    place: str


def apply_corrections(
    examples: list[Example], config: Config, where: Callable[[Example], str], left_out: Iterable[str]
) -> list[Example]:
    """Return the examples with the reviewers' decisions applied.

    Raises UsageError for an invalid decision, or for a stale one, whose row has changed or is gone. `where`
    gives an example's place for messages. `left_out` holds the ids of the rows that `dataset.where` filtered
    out, whose decisions are ignored.
    """
    field = config.output.label_field or ""
    problems = Problems()
    unused = _lines_by_row(config, problems)
    rows = []
    for example in examples:
        lines = unused.get(review_queue.key_prefix(example.id))
        line = lines.pop(review_queue.review_key(example, field), None) if lines else None
        rows.append(_apply_decision(example, line.decision, field) if line else example)
    for row_id in left_out:
        unused.pop(review_queue.key_prefix(row_id), None)
    stale = [line for lines in unused.values() for line in lines.values()]
    if stale:
        places = {review_queue.key_prefix(example.id): where(example) for example in examples}
        problems.extend(
            _stale_message(line, places.get(review_queue.prefix_of_key(line.key))) for line in stale
        )
    problems.raise_if_any()
    return rows


def _lines_by_row(config: Config, problems: Problems) -> dict[str, dict[str, _DecisionLine]]:
    """Read the reviewers' decisions from every file in `dataset.corrections`, and index them by row.

    The outer key is the first half of a line's review key, which is a hash of the row's id. The inner key is
    the whole review key, which also covers the row's input and labels at the time of the review.
    """
    found: dict[str, dict[str, _DecisionLine]] = defaultdict(dict)
    for name in config.dataset.corrections:
        decided = []
        with problems.collect():
            decided = review_queue.read_decisions(config.source.folder / name)
        for key, cell, place in decided:
            with problems.collect(place):
                line = _DecisionLine(key, parse_decision(cell, config.output.options), place)
                first = found[review_queue.prefix_of_key(key)].setdefault(key, line)
                if key and first.decision != line.decision:
                    raise UsageError(f"{first.place} has another decision for this row. Clear one of them.")
    return found


def parse_decision(cell: Any, options: list[Any], *, may_keep: bool = True) -> ReviewDecision:
    """Parse a `decision` cell: one or more labels, `(keep)` or `(drop)`.

    Raises UsageError for anything else. Its message offers `(keep)` only with `may_keep`.
    """
    if isinstance(cell, str) and match_option(cell, options, loose=True) is None:
        # The queue escapes a label that looks like a formula with an apostrophe, which reviewers copy too.
        cell = _APOSTROPHE.sub("", cell).strip()
        if fold_text(cell) in (KEEP, DROP):
            return ReviewDecision([], drop=fold_text(cell) == DROP)
    words = [KEEP, DROP] if may_keep else [DROP]
    try:
        labels = read_label_list(cell, options)
    except BadCell as error:
        raise UsageError(_unknown_label(as_text(error.value), options, words)) from None
    if not labels:
        raise UsageError(_unknown_label(as_text(cell), options, words))
    return ReviewDecision(labels)


def _unknown_label(text: str, options: list[Any], words: list[str]) -> str:
    """Return the error message for a decision that is none of the labels, and none of the `words`."""
    if "\ufffd" in text:
        return "the decision is not UTF-8 text. Save the file as CSV UTF-8, or as a workbook."
    if fold_text(text) in (KEEP, DROP):
        return f"{fold_text(text)} cannot be combined with anything else. Clear the rest of the cell."
    fix = suggest(text, [*words, *map(as_text, options)])
    allowed = ", ".join(["one of the labels", *words[:-1]]) + f" or {words[-1]}"
    return f"the decision '{clip(text, SHOWN_LENGTH)}' is not {allowed}. {fix}"


def _apply_decision(example: Example, decision: ReviewDecision, field: str) -> Example:
    """Return the example with a decision applied, and its original labels kept in its `correction`."""
    correction = Correction("kept", {field: example.expected[field]}, example.also_accept)
    if decision.drop:
        return replace(example, correction=replace(correction, decision="dropped"))
    if not decision.labels:
        return replace(example, correction=correction)
    gold, *others = decision.labels
    also_accept = tuple(map(as_text, others))
    same_gold = as_text(gold) == as_text(example.expected[field])
    if same_gold and set(also_accept) == set(example.also_accept) and not example.tied:
        return replace(example, correction=correction)
    return replace(
        example,
        expected={**example.expected, field: gold},
        also_accept=also_accept,
        correction=replace(correction, decision="relabelled"),
    )


def _stale_message(line: _DecisionLine, row: str | None) -> str:
    """Return the error message for a reviewer's decision whose row has since changed or gone.

    `row` is the location of the row that now has the same id, such as `data.csv:12`, or None if no row has.
    """
    if not line.key:
        return f"{line.place}: has a decision, but no key. Copy the row's line from a queue."
    if review_queue.is_sample_key(line.key):
        return (
            f"{line.place}: is from `evalrun sample`, and not `evalrun review`. "
            "To use its labels, write them as a dataset with `evalrun audit --dataset`."
        )
    fix = "Undo any change to dataset.id or dataset.input. Or clear the decision, and review the row again."
    if row:
        return f"{line.place}: its row, at {row}, has changed since it was reviewed. {fix}"
    return f"{line.place}: no row has this key, so its row has changed or is gone. {fix}"
