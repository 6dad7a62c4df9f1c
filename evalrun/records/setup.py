"""What a run records about its config and plan. All of it is known before the first call."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from evalrun.records.origin import Origin
from evalrun.records.rows import Json
from evalrun.records.task import Task


class Shard(NamedTuple):
    """One part of a run that is split over several jobs, as in `--shard 2/8`."""

    number: int  # counting from 1
    of: int


class Threshold(NamedTuple):
    """A floor, a ceiling or both on one measure."""

    metric: str
    min: float | None = None
    max: float | None = None
    line: str = ""  # the config key that it comes from, such as a bare `recall`

    @property
    def limits(self) -> list[float]:
        """The bounds that are set."""
        return [limit for limit in (self.min, self.max) if limit is not None]

    def margin(self, value: float | None) -> float:
        """Return the distance from a value to the nearer bound. It is negative if the threshold is missed."""
        if value is None:
            return -math.inf
        above = math.inf if self.min is None else value - self.min
        below = math.inf if self.max is None else self.max - value
        return min(above, below)

    @property
    def requirement(self) -> str:
        """The bounds as text, such as `>= 0.8`."""
        parts = []
        if self.min is not None:
            parts.append(f">= {self.min:.12g}")
        if self.max is not None:
            parts.append(f"<= {self.max:.12g}")
        return " and ".join(parts)


class OutdatedDigest(str):
    """A stored digest of the user's code that this release cannot compute again.

    It can equal another outdated digest, but never a current one. So against a current run the code counts as
    changed, though whether it really changed is unknown.
    """


@dataclass(frozen=True)
class SettingsRecord:
    """The settings that decide a run's answers and scores, without secrets.

    The sections are free-form JSON, because each provider and evaluator has its own keys.
    """

    classifier: Json
    dataset: Json
    evaluators: Json
    metrics: Json
    repeats: int

    @property
    def user_code(self) -> dict[str, Json]:
        """The name and digest of each of the user's functions and classes, by config key."""
        fallback = self.classifier.get("fallback", {})
        found = {
            "classifier": self.classifier.get("function"),
            "classifier.fallback": fallback.get("function"),
        }
        for section, stage in (("classifier", self.classifier), ("classifier.fallback", fallback)):
            models = {key: code for key, code in stage.items() if key.endswith(".class")}
            found |= {f"{section}.{key.removesuffix('.class')}": code for key, code in models.items()}
        for path, rule in self.evaluators.items():
            key = path if path == "default" else f"field_overrides.{path}"
            found[f"evaluators.{key}"] = rule.get("class")
        found |= {f"metrics.{name}": code for name, code in self.metrics.items()}
        return {key: code for key, code in found.items() if isinstance(code, dict)}

    @property
    def classifier_title(self) -> str:
        """A name for the classifier in reports: its provider, with its model or function if it has one."""
        stages = filter(None, [self.classifier, self.classifier.get("fallback")])
        return ", then ".join(map(_title, stages))


def _title(classifier: Json) -> str:
    function = classifier.get("function")
    name = classifier.get("model") or (function["name"] if isinstance(function, dict) else "")
    return f"{classifier['provider']} {name}".strip()


@dataclass(frozen=True)
class Digests:
    """Hashes of things that affect a classifier's answers or an evaluator's scores, but cannot be stored.

    They are either secret, like a header's value, or too large, like a module.
    """

    address: str | None = None  # a digest of the server's URL and query, with variables expanded
    # a digest of each header's value, except an API key's
    headers: dict[str, str] = field(default_factory=dict)
    # a digest of each module of the user's code, or of each file of a local model
    files: dict[str, str] = field(default_factory=dict)

    def changed_headers(self, other: "Digests") -> list[str]:
        """Return the names of the HTTP headers that are both here and in `other`, with different values.

        An added or removed header already shows in the settings. A header may also be missing here just
        because it has been declared as the API key.
        """
        return [name for name, value in self.headers.items() if other.headers.get(name, value) != value]

    def changed_files(self, other: "Digests") -> list[str]:
        """Return the names of the files that were added, removed or edited."""
        return sorted({name for name, _ in self.files.items() ^ other.files.items()})

    def differ_from(self, other: "Digests") -> bool:
        """Whether the server's URL, an HTTP header's value or a code or model file differs in `other`."""
        return bool(self.address != other.address or self.changed_headers(other) or self.changed_files(other))


# The keys under `accept` that are not measures.
ACCEPT_TEST = "test"
ACCEPT_REFERENCE = "reference"
# Stored in place of a digest when an environment variable that the value needs is not set.
UNSET_VARIABLE = "unset"


@dataclass(frozen=True)
class ConfigRecord:
    """What a run records about its config.

    A classifier's identity is `classifier` together with the `digests` under "classifier". Comparisons,
    `rescore`, `merge` and the holdout record all go by it. `engine/planning/identity.py` builds it.
    """

    file: str
    key: str  # identifies the config file, and is the same for all its runs
    classifier: str  # a digest of the classifier's settings
    data: str | None  # for a shard, a digest of the rows in all the shards together
    max_errors: int
    show: list[str]  # the measures that `metrics` asks for
    settings: SettingsRecord
    # A run file may lack the fields below. The default then means "none" or "unknown".
    rows: str | None = None  # a digest of the split's rows, regardless of order
    classifier_keys: tuple[str, ...] = ()  # the keys that the config's `classifier` section sets
    overridden: tuple[str, ...] = ()  # the classifier's keys that the command line overrode
    other: Json | None = None  # the settings that affect no answer or score
    # The few-shot example files, as the config names them, so that no report overwrites one.
    examples_files: tuple[str, ...] = ()
    priced_fallback: bool = False  # whether a cascade's fallback had a `price` in the config
    accept: dict[str, float | str] | None = None  # the entries of the config's `accept` section
    # By config key, such as `classifier.fallback` or `evaluators.default`. None if unknown.
    digests: dict[str, Digests] | None = None

    def digests_under(self, section: str) -> dict[str, Digests]:
        """Return the digests of one config section: "classifier", "evaluators" or "metrics"."""
        return {key: one for key, one in (self.digests or {}).items() if key.partition(".")[0] == section}

    def changed_digests(self, after: "ConfigRecord", section: str) -> dict[str, tuple[Digests, Digests]]:
        """Find the config keys in a section whose URL, headers or files changed between this run and `after`.

        Returns the (earlier, later) digests for each such key. Only keys that both runs have are compared, so
        a run with unknown digests shows no change.
        """
        theirs = after.digests_under(section)
        both = {key: (own, theirs[key]) for key, own in self.digests_under(section).items() if key in theirs}
        return {key: (own, other) for key, (own, other) in both.items() if own.differ_from(other)}

    @property
    def outdated_code(self) -> set[str]:
        """The config keys that name user code whose stored hash this release cannot compute again."""
        described = self.settings.user_code
        return {key for key, code in described.items() if isinstance(code.get("source"), OutdatedDigest)}

    def unverifiable_code(self, other: "ConfigRecord") -> list[str]:
        """Return the config keys that name user code which may or may not have changed between two runs.

        Both runs have code at such a key, but just one has an `OutdatedDigest` of it, so their hashes cannot
        be compared.
        """
        in_both = self.settings.user_code.keys() & other.settings.user_code.keys()
        return sorted(in_both & (self.outdated_code ^ other.outdated_code))

    def evaluators_edited_with_classifier(self, after: "ConfigRecord") -> list[str]:
        """Return the config keys of the user's evaluators that share an edited module with the classifier.

        The module was edited between this run and `after`, so the edit may have been to the classifier alone.
        """
        described = after.settings.user_code
        classifier_files = set()
        for key, digests in after.digests_under("classifier").items():
            classifier_files |= {described.get(key, {}).get("source"), *digests.files.values()}
        unverifiable = self.unverifiable_code(after)
        return [
            key
            for key, (old, new) in self.changed_digests(after, "evaluators").items()
            if key in described and key not in unverifiable
            if any(
                new.files[name] in classifier_files for name in old.changed_files(new) if name in new.files
            )
        ]

    def has_same_classifier(self, other: "ConfigRecord") -> bool:
        """Whether two runs have the same classifier identity."""
        return self.classifier == other.classifier and not self.changed_digests(other, "classifier")


@dataclass(frozen=True)
class Checkout:
    """The state of the git repository that holds the config, when the run was made."""

    commit: str
    dirty: bool  # A tracked file has uncommitted edits, or the run read an untracked file.

    def __str__(self) -> str:
        return self.commit[:7] + ("-dirty" if self.dirty else "")


class Setup(NamedTuple):
    """Everything about a run that is fixed before it starts: its name, config, task and thresholds."""

    name: str
    variant: str | None
    split: str | None  # None where the dataset has no holdout
    shard: Shard | None
    config: ConfigRecord
    task: Task
    thresholds: list[Threshold]
    git: Checkout | None = None
    origin: Origin | None = None  # None if the run file does not record it
    has_group_links: bool = True  # False if its examples record `cluster`, but not `group` and `duplicates`

    @property
    def title(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name

    @property
    def is_plain_classification(self) -> bool:
        """Whether only a label is scored, and only as right or wrong."""
        return self.task.label_only and not self.config.settings.evaluators

    def has_same_evaluators(self, other: "Setup") -> bool:
        """Whether two runs have the same label field, reject label and evaluators."""
        return (
            self.task.label_field == other.task.label_field
            and self.task.reject_label == other.task.reject_label
            and self.config.settings.evaluators == other.config.settings.evaluators
            and not self.config.changed_digests(other.config, "evaluators")
        )

    def has_same_scoring(self, other: "Setup") -> bool:
        """Whether the same answer would get the same score in both runs."""
        same_fields = set(self.task.fields) == set(other.task.fields)
        # All scoring versions agree on plain classification.
        same_version = self.task.scoring == other.task.scoring or self.is_plain_classification
        same_tuples = self.task.tuples == other.task.tuples
        return self.has_same_evaluators(other) and same_fields and same_version and same_tuples
