"""The names of measures, and the thresholds that a config sets on them."""

import math
from dataclasses import dataclass
from typing import Any

from evalrun.config.load import Config, columns_of
from evalrun.config.output import fold
from evalrun.core.errors import Problems, UsageError, suggest
from evalrun.core.jsontext import as_text, is_number
from evalrun.core.yamltext import Plain, typed
from evalrun.records import Task, Threshold

CEILINGS = {"brier", "ece", "error_rate", "false_rejection_rate", "latency_p50", "latency_p95", "cost_usd"}
_RANGES = {
    **dict.fromkeys(("mcc", "kappa", "lift"), (-1.0, 1.0)),
    **dict.fromkeys(("latency_p50", "latency_p95", "cost_usd"), (0.0, math.inf)),
}
_AVERAGES = ("macro_recall", "macro_precision", "macro_f1", "weighted_f1")
_PER_LABEL = ("recall", "precision", "f1")
_ALWAYS = ("score", "pass_rate", "error_rate", "latency_p50", "latency_p95", "cost_usd")
_NEEDS = {
    "a label: one enum in the schema (or classifier.label_field), with expected values": (
        *("accuracy", "baseline", "lift", "mcc", "kappa", *_AVERAGES, *_PER_LABEL),
    ),
    "a confidence: a number named `confidence` in the schema, or `confidence: logprobs`": (
        "brier",
        "ece",
        "auroc",
    ),
    "classifier.reject_label": ("rejection_recall", "false_rejection_rate"),
    "run.repeats of 2 or more": ("consistency",),
    "dataset.slices": ("slice",),
}
BUILT_IN = {*_ALWAYS, "field", *(name for names in _NEEDS.values() for name in names)}


def is_rate(name: str) -> bool:
    """False for a further number from the user's metric, which may have any range."""
    root, _, key = name.partition(".")
    return root in BUILT_IN or key in ("", "pass_rate")


@dataclass(frozen=True)
class Names:
    """The measures that a run will have. A group, such as a bare `recall`, stands for several."""

    single: set[str]
    groups: dict[str, list[str]]
    metrics: list[str]  # the user's own, whose further keys are known only once they run

    def is_extra(self, name: str) -> bool:
        return name.partition(".")[0] in self.metrics and name not in self.single

    def check(self, name: str) -> str:
        """The name as the run spells it."""
        known = [*sorted(self.single), *self.groups]
        if name in known or self.is_extra(name):
            return name
        if len(alike := [other for other in known if fold(other) == fold(name)]) == 1:
            return alike[0]
        root = name.partition(".")[0]
        for need, names in _NEEDS.items():
            if root in names and root not in known:
                raise UsageError(f"'{root}' needs {need}.")
        raise UsageError(f"no such measure. {suggest(name, self.groups.get(root) or known)}")


def measure_names(
    config: Config, task: Task, gold: dict[str, set[str]], leaves: set[str], slices: set[str]
) -> Names:
    """`gold` holds the labels that the whole file has at each label field, `leaves` its expected paths."""
    single, groups = set(_ALWAYS), dict[str, list[str]]()
    label_sets = [(task.prefix(path), path, labels) for path, labels in task.multi_labels.items()]
    if task.label_field:
        single |= {"accuracy", "baseline", "lift", "mcc", "kappa"}
        label_sets.insert(0, ("", task.label_field, task.labels))
    for prefix, path, labels in label_sets:
        single |= set(() if prefix else _AVERAGES)
        for kind in _PER_LABEL:
            single |= {f"{kind}.{prefix}{label}" for label in labels}
            members = [f"{kind}.{prefix}{label}" for label in labels if label in gold.get(path, ())]
            for group in {kind, f"{kind}.{prefix}".rstrip(".")}:
                groups.setdefault(group, []).extend(members)
    if task.reject_label is not None:
        single |= {"rejection_recall", "false_rejection_rate"}
        if task.reject_label in gold.get(task.label_field or "", ()):
            groups["recall"].append("rejection_recall")
    if _has_confidence(config):
        single |= {"brier", "ece", "auroc"}
    if task.repeats > 1:
        single.add("consistency")
    single |= {name for metric in task.metrics for name in (metric, f"{metric}.pass_rate")} | slices
    for column in config.dataset.slices:
        groups[f"slice.{column}"] = sorted(name for name in slices if name.startswith(f"slice.{column}."))
        groups.setdefault("slice", []).extend(groups[f"slice.{column}"])
    for leaf in sorted(leaves):
        single.add(f"field.{leaf}")
        parts = ["field", *leaf.split(".")]
        for end in range(1, len(parts)):
            groups.setdefault(".".join(parts[:end]), []).append(f"field.{leaf}")
    return Names(single, groups, task.metrics)


def _has_confidence(config: Config) -> bool:
    classifier, field = config.classifier, config.output.confidence_field
    if classifier.provider == "local" or classifier.confidence or field in config.output.shape.names:
        return True
    if classifier.provider == "recorded" and isinstance(classifier.output, dict):
        return field in classifier.output
    return classifier.provider == "python" or bool(columns_of(classifier.output))


def resolve(config: Config, names: Names | None, problems: Problems) -> list[Threshold]:
    """One threshold for each measure, from the most specific line that covers it.

    Without `names`, as when the dataset cannot be read, only the bounds are checked.
    """
    chosen: dict[str, tuple[int, Threshold]] = {}
    for line, limit in config.settings.thresholds.items():
        with problems.gather(config.source.where("thresholds", line)):
            name = line
            with problems.gather(config.source.where("thresholds", line)):
                name = names.check(line) if names else line
            low, high = _bounds(name, limit)
            group = names is not None and name in names.groups and name not in names.single
            members = names.groups[name] if names and group else [name]
            if not members:
                raise UsageError(
                    "no row has an expected value for this, so it would gate nothing. Remove it."
                )
            rank = len(name) if group else 1_000_000
            for metric in members:
                if metric in chosen and chosen[metric][0] == rank:
                    raise UsageError(f"'{chosen[metric][1].line}' sets the same measure. Keep one.")
                if metric not in chosen or chosen[metric][0] < rank:
                    chosen[metric] = (rank, Threshold(metric, low, high, line=name))
    return [threshold for _, threshold in chosen.values()]


def _bounds(name: str, limit: Any) -> tuple[float | None, float | None]:
    bounds = limit if isinstance(limit, dict) else {"max" if name in CEILINGS else "min": limit}
    bounds = {
        side: typed(Plain(value)) if isinstance(value, str) else value for side, value in bounds.items()
    }
    if not bounds or set(bounds) - {"min", "max"}:
        raise UsageError(
            f"write a number, or {{min: 0.8, max: 1}}. For one label, write `{name}.LABEL: 0.8`."
        )
    lowest, highest = _RANGES.get(name, (0.0, 1.0)) if is_rate(name) else (-math.inf, math.inf)
    for value in bounds.values():
        if not is_number(value) or not -1e300 < value < 1e300:
            written = f"'{value}' is not a number" if value is not None else "has no value"
            raise UsageError(f"{written}. Write a number such as 0.85.")
        if not lowest <= value <= highest:
            fix = f"Did you mean {value / 100:g}?" if highest < value <= 100 else "Change it."
            raise UsageError(f"{as_text(value)} is outside {lowest:g} to {highest:g}. {fix}")
    if bounds.get("min", -math.inf) > bounds.get("max", math.inf):
        raise UsageError("min is above max, so nothing could pass. Swap them.")
    return bounds.get("min"), bounds.get("max")


def shown_measures(config: Config, names: Names, problems: Problems) -> list[str]:
    """The measures that `metrics` asks for."""
    shown: list[str] = []
    for index, metric in enumerate(config.settings.metrics):
        with problems.gather(config.source.where("metrics", index)):
            if metric.function is None:
                shown.append(names.check(metric.name))
            elif metric.name in BUILT_IN or "." in metric.name or names.metrics.count(metric.name) > 1:
                raise UsageError(f"'{metric.name}' is taken, or holds a dot. Choose another name.")
    return shown
