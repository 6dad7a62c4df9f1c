"""The measures that need all the examples at once.

Each family turns an attempt into a small item, and a weighted pool of items into measures. A comparison
reweights the same pool for its bootstrap.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from evalrun.analysis.rates import credited, label_sets
from evalrun.records import Attempt, Example, Result, Run, Task
from evalrun.stats import calibration, classification
from evalrun.stats.basic import quantile, ratio
from evalrun.stats.classification import Tally, Values

Pool = Mapping[Any, float]
UNKNOWN = "unknown"  # an item that leaves its family's measures undefined


class Family(NamedTuple):
    item: Callable[[Run, Example, Attempt], Hashable]  # None if the attempt does not count
    values: Callable[[Task, Pool], Values]

    def items(self, run: Run, result: Result) -> tuple[Hashable, ...]:
        return tuple([self.item(run, result.example, attempt) for attempt in result.attempts])

    def pool(self, run: Run) -> Pool:
        return spread(Counter(self.items(run, result) for result in run.examples).items())


def spread(examples: Iterable[tuple[tuple[Hashable, ...], float]]) -> Pool:
    """Shares each example's weight among its repeats."""
    pool: dict[Hashable, float] = defaultdict(float)
    for items, weight in examples:
        for item in items:
            if item is not None:
                pool[item] += weight / len(items)
    return pool


def _label_item(run: Run, example: Example, attempt: Attempt) -> Hashable:
    task = run.task
    return (
        (task.gold(example), credited(task, example, attempt), example.also_accept)
        if task.label_field
        else None
    )


def confusion(pool: Pool) -> dict[tuple[str, str | None], float]:
    cells: dict[tuple[str, str | None], float] = defaultdict(float)
    for (gold, answer, _), weight in pool.items():
        cells[gold, answer] += weight
    return cells


def label_tallies(task: Task, pool: Pool) -> dict[str, Tally]:
    kept = {pair: weight for pair, weight in confusion(pool).items() if pair[0] != task.reject_label}
    return classification.tallies(kept, task.labels)


def best_constant(task: Task, pool: Pool) -> tuple[str, float]:
    """The label that is right most often, and the weight of the rows where it is."""
    right = dict.fromkeys(task.labels, 0.0)
    for (gold, _, also), weight in pool.items():
        for label in {gold, *also} & right.keys() if gold != task.reject_label else ():
            right[label] += weight
    return max(right.items(), key=lambda pair: pair[1])


def _label_values(task: Task, pool: Pool) -> Values:
    if not task.label_field:
        return {}
    counts, constant = label_tallies(task, pool), best_constant(task, pool)[1]
    total = math.fsum(tally.support for tally in counts.values())
    return {
        "baseline": ratio(constant, total),
        "lift": ratio(math.fsum(tally.hits for tally in counts.values()) - constant, total),
        **classification.averages(counts),
        **classification.agreement(counts),
        **classification.per_label(counts),
    }


def _set_item(run: Run, example: Example, attempt: Attempt) -> Hashable:
    task = run.task
    if not task.multi_labels or (task.label_field and task.gold(example) == task.reject_label):
        return None
    return tuple(label_sets(task, example, attempt, path) for path in task.multi_labels)


def set_tallies(task: Task, pool: Pool) -> dict[str, Tally]:
    sums: dict[str, list[float]] = {}
    for index, (path, labels) in enumerate(task.multi_labels.items()):
        own = {label: [0.0, 0.0, 0.0] for label in labels}
        for item, weight in pool.items():
            expected, got = item[index]
            for place, chosen in enumerate((set(expected) & set(got), expected, got)):
                for label in own.keys() & chosen:
                    own[label][place] += weight
        sums |= {task.prefix(path) + label: cell for label, cell in own.items()}
    return {name: Tally(*cell) for name, cell in sums.items()}


def _set_values(task: Task, pool: Pool) -> Values:
    counts = set_tallies(task, pool)
    alone = any(not task.prefix(path) for path in task.multi_labels)
    return classification.per_label(counts) | (classification.averages(counts) if alone else {})


def _confidence_item(run: Run, example: Example, attempt: Attempt) -> Hashable:
    task, prediction = run.task, attempt.prediction
    gold = task.gold(example)
    if task.label_field and gold == task.reject_label:
        return None
    right = credited(task, example, attempt) == gold if task.label_field else attempt.score.passed
    if attempt.error or (prediction.rejected and prediction.confidence is None):
        return 1.0, right
    return UNKNOWN if prediction.confidence is None else (prediction.confidence, right)


def _confidence_values(task: Task, pool: Pool) -> Values:
    if UNKNOWN in pool:
        return dict.fromkeys(("brier", "ece", "auroc"))
    squares = math.fsum(weight * (confidence - right) ** 2 for (confidence, right), weight in pool.items())
    brier = ratio(squares, math.fsum(pool.values()))
    return {"brier": brier, "ece": calibration.ece(pool), "auroc": calibration.auroc(pool)}


def _latency_values(task: Task, pool: Pool) -> Values:
    return {f"latency_p{share}": quantile(pool, share / 100) if pool else None for share in (50, 95)}


def _cost_item(run: Run, example: Example, attempt: Attempt) -> Hashable:
    prediction, price = attempt.prediction, run.price
    if price and prediction.usage:
        return price.cost(prediction.usage)
    return 0.0 if price and (price.free or prediction.error or prediction.unasked) else UNKNOWN


def _cost_values(task: Task, pool: Pool) -> Values:
    if UNKNOWN in pool or not pool:
        return {"cost_usd": None}
    return {"cost_usd": task.repeats * math.fsum(cost * weight for cost, weight in pool.items())}


LABELS = Family(_label_item, _label_values)
SETS = Family(_set_item, _set_values)
CONFIDENCE = Family(_confidence_item, _confidence_values)
LATENCY = Family(lambda run, example, attempt: attempt.prediction.latency, _latency_values)
COST = Family(_cost_item, _cost_values)


def families(run: Run) -> list[Family]:
    """Those that apply to this run."""
    attempts = (attempt for result in run.examples for attempt in result.attempts)
    confident = any(attempt.prediction.confidence is not None for attempt in attempts)
    optional = ((LABELS, run.task.label_field), (SETS, run.task.multi_labels), (CONFIDENCE, confident))
    return [*(family for family, applies in optional if applies), LATENCY, COST]
