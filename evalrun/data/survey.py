"""What the whole file says about the task: the fields it has values for, and the labels it uses."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from evalrun.config.load import Config
from evalrun.core.errors import UsageError
from evalrun.core.jsontext import as_text
from evalrun.core.schemas import Shape
from evalrun.data.examples import Dataset
from evalrun.records import Task


@dataclass(frozen=True)
class Survey:
    task: Task
    leaves: set[str]  # the dotted paths that have expected values
    gold: dict[str, set[str]]  # the labels in use at the label field and at each multi-label one
    slices: set[str]
    known: set[str]  # the paths in the schema or in the dev rows

    def name(self, path: str) -> str:
        """Any other key is a model's words or the holdout's, and is reported as `*`."""
        parent = path
        while parent not in self.known and "." in parent:
            parent = parent.rpartition(".")[0]
        return path if parent == path else f"{parent}.*"


def _multi_labels(shape: Shape | None, path: str, depth: int = 8) -> dict[str, list[str]]:
    if shape is None or not depth:
        return {}
    if "array" in shape.types:
        return {path: [as_text(value) for value in shape.item.enum]} if shape.item.enum else {}
    found = (_multi_labels(shape.child(name), f"{path}.{name}", depth - 1) for name in shape.names)
    return {key: labels for part in found for key, labels in part.items()}


def _task(config: Config, fields: list[str], label: str | None) -> Task:
    output = config.output
    multi = {
        path: labels
        for name in fields
        for path, labels in _multi_labels(output.shape.child(name), name).items()
    }
    metrics = [metric.name for metric in config.settings.metrics if metric.function]
    return Task(
        fields, label, output.labels if label else [], output.reject_label, multi, metrics, config.run.repeats
    )


def assume(config: Config) -> Survey:
    """The most that the schema allows, so that the config can be checked even when the dataset is bad."""
    output = config.output
    task = _task(config, output.shape.names, output.label_field)
    gold = {output.label_field or "": task.labels, **task.multi_labels}
    leaves = {path for path, _ in output.shape.paths()}
    return Survey(task, leaves, {path: set(labels) for path, labels in gold.items()}, set(), leaves)


def survey(config: Config, dataset: Dataset) -> Survey:
    output = config.output
    distinct = {id(example.expected): example.expected for example in dataset.examples}.values()
    given = {name for expected in distinct for name, value in expected.items() if value is not None}
    if not given:
        raise UsageError(
            f"{config.source.where('dataset', 'expected')}: no row has a value to score. Fill some in."
        )
    fields = [name for name in output.shape.names if name in given] + sorted(given - set(output.shape.names))
    label = output.label_field if output.label_field in given else None
    for section, key in (("classifier", "reject_label"), ("dataset", "also_accept")):
        if label is None and getattr(getattr(config, section), key) is not None:
            raise UsageError(
                f"{config.source.where(section, key)}: needs expected labels. Add them, or remove it."
            )

    task = _task(config, fields, label)
    leaves: set[str] = set()
    gold: dict[str, set[str]] = defaultdict(set)
    known = {path for path, _ in output.shape.paths()}

    def visit(value: Any, path: str, *, dev: bool) -> None:
        if dev:
            known.add(path)
        if isinstance(value, dict):
            for name, item in value.items():
                visit(item, f"{path}.{name}" if path else name, dev=dev)
        elif isinstance(value, list):
            for item in value:
                visit(item, path, dev=dev)
        elif value is not None:
            leaves.add(path)
            if path == label or path in task.multi_labels:
                gold[path].add(as_text(value))

    for (_, held), expected in {
        (id(one.expected), dataset.holdout[one.row]): one.expected for one in dataset.examples
    }.items():
        visit(expected, "", dev=not held)
    # The headline leaves out the rows that expect rejection, so they make no slice.
    sliced = (
        one for one in dataset.examples if one.slices and not (label and task.gold(one) == task.reject_label)
    )
    found = Survey(task, leaves, gold, {name for example in sliced for name in example.slices}, known)
    return replace(found, leaves=set(map(found.name, leaves)))
