"""Walks an answer and its expected value down to their leaves, pairing list items on the way."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

from evalrun.core.errors import clip
from evalrun.core.jsontext import dumps, unordered
from evalrun.evaluators.rules import Rules
from evalrun.records import FieldScore, Json, Score
from evalrun.stats.assignment import best_pairs
from evalrun.stats.basic import at_least


class Leaf(NamedTuple):
    path: str
    score: float
    difference: str | None  # None if it passes


def _shown(value: Any) -> str:
    return clip(dumps(value), 120)


def unmatched(value: Any, path: str, word: str) -> list[Leaf]:
    """A 0 for each leaf of a value that the other side lacks."""
    if isinstance(value, dict):
        return [leaf for name, item in value.items() for leaf in unmatched(item, f"{path}.{name}", word)]
    if isinstance(value, list):
        return [leaf for item in value for leaf in _unmatched_item(item, path, word)]
    return [] if value is None else [Leaf(path, 0.0, f"{word} {_shown(value)}")]


def _unmatched_item(item: Any, path: str, word: str) -> list[Leaf]:
    # An item with nothing in it still costs, or padding a list would be free.
    return unmatched(item, path, word) or [Leaf(path, 0.0, f"{word} item {_shown(item)}")]


async def compare(got: Any, expected: Any, path: str, given: Json, rules: Rules) -> list[Leaf]:
    if isinstance(got, dict) and isinstance(expected, dict):
        leaves = []
        for name in {**expected, **got}:
            leaves += await compare(got.get(name), expected.get(name), f"{path}.{name}", given, rules)
        return leaves
    if isinstance(got, list) and isinstance(expected, list):
        return await _compare_lists(got, expected, path, given, rules)
    if got is None or expected is None:
        return unmatched(expected, path, "missing") + unmatched(got, path, "extra")
    if isinstance(got, dict | list) or isinstance(expected, dict | list):
        wrong = Leaf(path, 0.0, f"expected {_shown(expected)}, got {_shown(got)}")
        return (
            unmatched(expected, path, "missing") or [wrong] if isinstance(expected, dict | list) else [wrong]
        )
    rule = rules.at(path)
    score, passed, reason = await rule.evaluator(got, expected, given, path)
    if at_least(score, rule.pass_at) if passed is None else passed:
        return [Leaf(path, score, None)]
    reason = f" ({clip(reason, 300)})" if reason else ""
    return [Leaf(path, score, f"expected {_shown(expected)}, got {_shown(got)}{reason}")]


def _canonical(item: Any) -> tuple[str, str]:
    return unordered(item), dumps(item)


async def _compare_lists(
    got: list[Any], expected: list[Any], path: str, given: Json, rules: Rules
) -> list[Leaf]:
    if rules.at(path).ordered:
        pairs = [(index, index) for index in range(min(len(got), len(expected)))]
        scored = {(a, b): await compare(got[b], expected[a], path, given, rules) for a, b in pairs}
    else:
        # Sorted, so that a tie between pairings cannot depend on the order of the items.
        got, expected = sorted(got, key=_canonical), sorted(expected, key=_canonical)
        rows, columns = range(len(expected)), range(len(got))
        scored = {
            (a, b): await compare(got[b], expected[a], path, given, rules) for a in rows for b in columns
        }
        pairs = best_pairs([[_gain(scored[a, b], rules) for b in columns] for a in rows])
    leaves = [leaf for pair in pairs for leaf in scored[pair]]
    for side, items, word in ((0, expected, "missing"), (1, got, "extra")):
        paired = {pair[side] for pair in pairs}
        leaves += [
            leaf
            for at, item in enumerate(items)
            if at not in paired
            for leaf in _unmatched_item(item, path, word)
        ]
    return leaves


def _gain(leaves: list[Leaf], rules: Rules) -> float:
    """A pair's score. Between equal totals, the pairing in which more leaves pass wins."""
    passing = sum(leaf.difference is None for leaf in leaves) / len(leaves) if leaves else 1
    return summarise(leaves, rules).value + 1e-7 * passing


def summarise(leaves: list[Leaf], rules: Rules) -> Score:
    """One score for each path, and their weighted mean."""
    by_path: dict[str, list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        by_path[leaf.path].append(leaf)
    fields = []
    for path, group in by_path.items():
        differences = tuple(leaf.difference for leaf in group if leaf.difference is not None)
        fields.append(
            FieldScore(
                path, math.fsum(leaf.score for leaf in group) / len(group), not differences, differences
            )
        )
    weights = [rules.at(field.path).weight for field in fields]
    weights = weights if any(weights) else [1.0] * len(fields)
    total = math.fsum(weight * field.score for weight, field in zip(weights, fields, strict=True))
    value = total / math.fsum(weights) if fields else 1.0
    return Score(value, all(field.passed for field in fields), tuple(fields))
