"""Reads the config of a sample again, since it may have been edited after the rows were drawn."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evalrun.commands.audit.decisions import FilledQueue
from evalrun.commands.audit.sampled_config import (
    current_classifier,
    load_source,
    load_with,
    sample_task,
    sample_thresholds,
)
from evalrun.commands.audit.sides import variant_source
from evalrun.config.load import Config
from evalrun.config.overrides import BASE
from evalrun.config.source import ConfigSource
from evalrun.core.errors import listing
from evalrun.core.files import display_path
from evalrun.records import Threshold
from evalrun.records.costs import Costs
from evalrun.records.pool_sample import PoolSample
from evalrun.verdict.compare.accept_entries import AcceptEntries


class ConfigToday(NamedTuple):
    """What an audit takes from the config, and whether that still has the classifier that was sampled."""

    file: str
    config: Config | None  # None if the file was not found
    thresholds: Sequence[Threshold]
    accept: AcceptEntries
    score_is_accuracy: bool  # A run's `score` would depend only on whether the label is right.
    costs: Costs | None
    options: Sequence[str] = ()  # those with which `sample --more` would find this file and these thresholds
    changed: bool = False  # A classifier has changed since the draw.
    unchecked: str = ""  # why it is not known whether one has


def read_config_today(queue: FilledQueue, given: Path | None, overrides: Sequence[str]) -> ConfigToday:
    """Read the config at the path `given`, or else the one that the queue was drawn with.

    A queue may be sent to someone who has no config. Then the thresholds are those of the draw.
    Raises `UsageError` if the config is invalid.
    """
    sample = queue.sample
    command = sample.command
    stored = Path(os.path.normpath(queue.path.parent.resolve() / command.config))
    # A queue that was moved to another folder of the project must still meet the project's config.
    path = given or next(filter(os.path.lexists, [stored, Path(stored.name)]), stored)
    file = display_path(path)
    if not (given or overrides or os.path.lexists(path)):
        task = sample.task
        as_drawn = ConfigToday(
            file, None, sample.thresholds, sample.accept, not task.beyond_label, task.costs
        )
        return as_drawn._replace(unchecked=f"{file} was not found")
    config = load_with(path, [*command.overrides, *overrides], command.variant)
    thresholds = [] if sample.earlier else sample_thresholds(config, command.variant)
    options = [] if path == stored else ["--config", file]
    options += [word for one in overrides if one.startswith("thresholds") for word in ("--set", one)]
    task = sample_task(config)
    today = ConfigToday(file, config, thresholds, config.accept, not task.beyond_label, task.costs, options)
    set_again = {override.partition("=")[0].strip() for override in overrides}
    if missing := [key for key in command.unstored_overrides if key not in set_again]:
        return today._replace(unchecked=f"the draw's --set {listing(missing, 2)} was not stored")
    changed = _has_changed(sample, config) or _other_has_changed(sample, path, overrides)
    return today._replace(changed=changed)


def _has_changed(sample: PoolSample, config: Config) -> bool:
    """Return whether the config could now give other answers than those in the sample."""
    now, then = sample_task(config), sample.task
    return (
        (now.all_labels, now.min_confidence) != (then.all_labels, then.min_confidence)
        or tuple(config.dataset.input) != sample.columns.inputs
        or not current_classifier(config, sample.command.variant).is_same_as(sample.classifier)
    )


def _other_has_changed(sample: PoolSample, path: Path, overrides: Sequence[str]) -> bool:
    """Return whether the variant that `--against` named has been edited. A commit cannot be.

    A variant that has since been removed does not count, since the config's classifier may have replaced it.
    """
    against = sample.command.against or ""
    original = ConfigSource.read(path)
    if not sample.earlier or against not in (BASE, *(original.tree.get("variants") or ())):
        return False
    other = load_source(variant_source(original, [*sample.command.overrides, *overrides], against))
    return not current_classifier(other, None if against == BASE else against).is_same_as(sample.earlier)
