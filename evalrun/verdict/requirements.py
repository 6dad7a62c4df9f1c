"""What `--require` can ask of a change, given how each measure moved."""

import re
from typing import NamedTuple

from evalrun.core.errors import UsageError, listing
from evalrun.measures import catalog, fields, rejection
from evalrun.measures.values import Change
from evalrun.records import Setup
from evalrun.stats.basic import at_least
from evalrun.verdict.outcomes import Status

DEFAULT = "not-worse"
ALPHA = 0.05  # shared among the headline and the guards
LARGE_DROP = 0.05  # in an overall measure: too much to pass, even within noise
LABEL_COLLAPSE = 0.5  # the same for a label, as a share of the recall that it had
FEW_ROWS = 3  # a label with fewer says nothing either way


class Ruling(NamedTuple):
    status: Status
    reason: str


def check_requirement(require: str) -> str:
    if require not in ("not-worse", "better") and not re.fullmatch(r"within:(0|0?\.\d+)", require):
        raise UsageError(
            f"--require: '{require}' is not known. Use not-worse, better, or such as within:0.02."
        )
    return require


class Requirements:
    """Holds the changes in the measures to a requirement."""

    def __init__(self, setup: Setup, delta: dict[str, Change]) -> None:
        self.delta = delta
        self.headline = setup.task.headline
        # For a plain label, the scores would only repeat accuracy.
        scores = [] if setup.plain else [fields.SCORE.name, fields.PASS_RATE.name]
        self.overall = list(dict.fromkeys([self.headline, *scores]))
        guards = {name: catalog.spec_of(name).guard for name in delta}
        self.labels = [name for name in delta if guards[name] == "label" and delta[name].value is not None]
        self.other_guards = [name for name in delta if guards[name] == "measure"]
        self.watched = [*self.overall, *self.labels, *self.other_guards]
        self.alpha = ALPHA / (1 + len(self.labels) + len(self.other_guards))

    def rule(self, require: str) -> Ruling:
        unknown = [name for name in self.other_guards if self.delta[name].value is None]
        if unknown:
            return Ruling("incomplete", f"cannot tell: {_some(unknown)} is undefined on these rows")
        if require == "not-worse":
            return self._not_worse()
        if require == "better":
            return self._better()
        return self._within(float(require.removeprefix("within:")))

    def _not_worse(self) -> Ruling:
        worse = [name for name in self.watched if is_worse_beyond_noise(name, self.delta[name], self.alpha)]
        if worse:
            return Ruling("failed", f"{_worsened(worse)} beyond noise")
        doubtful = [name for name in self.overall if at_least(-self._gain(name), LARGE_DROP)]
        doubtful += [name for name in self.labels if _collapsed(self.delta[name])]
        if doubtful:
            return Ruling("incomplete", f"cannot tell: {_worsened(doubtful)} a lot, on too few rows")
        return Ruling("passed", "no drop beyond noise")

    def _better(self) -> Ruling:
        if at_least(0, self._gain(self.headline)):
            return Ruling("failed", f"{self.headline} did not rise")
        worse = [name for name in self.watched if not at_least(self._gain(name), 0)]
        if worse:
            return Ruling("failed", _worsened(worse))
        return Ruling("passed", f"{self.headline} rose and no label fell")

    def _within(self, margin: float) -> Ruling:
        # These show what the headline cannot. Their intervals are too wide to hold to the margin.
        by_value = [fields.PASS_RATE.name, rejection.REJECTION_RECALL.name, *self.other_guards]
        for name in self.overall:
            low = self.delta[name].low or 0
            if name not in by_value and not at_least(low, -margin):
                return Ruling("failed", f"the loss in {name} could be as large as {-low:.3f}")
        for name in by_value:
            if name in self.delta and not at_least(self._gain(name), -margin):
                return Ruling("failed", f"{_worsened([name])} by {-self._gain(name):.3f}")
        return Ruling("passed", f"any loss in {self.headline} is under the margin")

    def _gain(self, name: str) -> float:
        return catalog.spec_of(name).gain(self.delta[name])


def is_worse_beyond_noise(name: str, change: Change, alpha: float) -> bool:
    p = catalog.spec_of(name).p_worse(change)
    return p is not None and p <= alpha


def _collapsed(change: Change) -> bool:
    if change.n < FEW_ROWS or not change.before:
        return False
    return at_least(change.before * (1 - LABEL_COLLAPSE), change.after or 0)


def _some(names: list[str]) -> str:
    return listing(names, 2)


def _worsened(names: list[str]) -> str:
    all_fell = all(catalog.spec_of(name).better == "higher" for name in names)
    return f"{_some(names)} {'fell' if all_fell else 'got worse'}"
