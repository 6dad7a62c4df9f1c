"""Settles the gate's verdict on the whole dataset from a random prefix of it."""

import math
from collections import Counter
from dataclasses import dataclass

from evalrun.analysis.rates import observer
from evalrun.core.errors import listing
from evalrun.records import Example, Result, Run, Task, Threshold
from evalrun.stats.basic import at_least
from evalrun.stats.sequential import reaches

ALPHA = 0.01


def _populations(task: Task, examples: list[Example]) -> dict[str, int]:
    """The per-example rates, each with the number of rows that it is over."""
    sizes = dict.fromkeys(("pass_rate", "error_rate"), len(examples))
    if task.label_field:
        gold = Counter(task.gold(example) for example in examples)
        sizes["rejection_recall"] = gold[task.reject_label]
        sizes["accuracy"] = sizes["false_rejection_rate"] = len(examples) - gold[task.reject_label]
        sizes |= {f"recall.{label}": gold[label] for label in task.labels}
    return sizes


def obstacle(task: Task, thresholds: list[Threshold]) -> str | None:
    """Why this gate cannot be decided early, if it cannot."""
    rates = _populations(task, [])
    if others := [threshold.metric for threshold in thresholds if threshold.metric not in rates]:
        return f"it covers only per-example rates, not {listing(others, 4)}"
    if task.repeats > 1:
        return "with run.repeats an example is not simply right or wrong"
    return None if thresholds else "there is no threshold to settle"


def _fewest(share: float, size: int) -> int:
    """The fewest of `size` rows that make up `share`, as the gate rounds."""
    rows = math.ceil(share * size)
    return rows - 1 if rows and at_least((rows - 1) / size, share) else rows


@dataclass
class _Count:
    threshold: Threshold
    size: int
    hits: int = 0
    seen: int = 0

    def verdict(self, alpha: float) -> bool | None:
        if not self.size:
            return False  # the measure will be undefined
        low, high, sides = self.threshold.min, self.threshold.max, []
        if low is not None:
            sides.append((_fewest(low, self.size), self.hits))
        if high is not None:  # a ceiling on hits is a floor on misses
            sides.append((_fewest(1 - high, self.size), self.seen - self.hits))
        found = {reaches(goal, self.size, hits, self.seen, alpha / len(sides)) for goal, hits in sides}
        return False if False in found else None if None in found else True


class EarlyGate:
    def __init__(self, run: Run, examples: list[Example]) -> None:
        sizes = _populations(run.task, examples)
        self.counts = {
            threshold.metric: _Count(threshold, sizes[threshold.metric]) for threshold in run.thresholds
        }
        self.alpha = ALPHA / len(self.counts)
        self.settled = {name: count.verdict(self.alpha) for name, count in self.counts.items()}
        self.observe, self.size, self.budget = observer(run), len(examples), run.config["max_errors"]
        self.seen = self.errors = 0
        self.answered = False

    def add(self, result: Result) -> bool:
        """Takes the next result in the shuffled order, and says whether the verdict is now settled."""
        self.seen += 1
        self.errors += result.error is not None
        self.answered = self.answered or not (result.error or result.worst.prediction.unasked)
        for name, value in self.observe(result).items():
            if count := self.counts.get(name):
                count.seen += 1
                count.hits += int(value)
                self.settled[name] = count.verdict(self.alpha)
        # At this rate of errors a whole run would end with no verdict at all.
        if not self.answered or self.errors * self.size > self.budget * self.seen:
            return False
        return False in self.settled.values() or all(self.settled.values())
