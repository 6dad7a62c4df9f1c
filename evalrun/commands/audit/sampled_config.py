"""What `sample` and `audit` read from a config, with no dataset, call or API key."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evalrun.config.load import Config, load_config
from evalrun.config.overrides import Assignment, apply_overrides, assigned_values
from evalrun.config.source import ConfigSource
from evalrun.core import secrets
from evalrun.core.errors import Problems, UsageError, listing, suggest
from evalrun.core.inline_secrets import FREE_FORM_SETTINGS, keys_in
from evalrun.data.examples import Dataset
from evalrun.data.profile import DatasetProfile, profile_from_schema
from evalrun.engine.planning.requested_measures import resolve_requested_measures
from evalrun.engine.planning.unprepared import classifier_record
from evalrun.measures import catalog
from evalrun.measures.spec import RATE
from evalrun.providers.registry import PROVIDER_KEYS
from evalrun.records import ConfigRecord, Task, Threshold
from evalrun.records.keys import SHARES, SLICES, MeasureKey
from evalrun.records.pool_sample import SampledClassifier
from evalrun.verdict.thresholds import parse_limits

# The config keys whose values may hold a credential, or the text of rows.
_PRIVATE_KEYS = {"url", "base_url", "headers", "api_key_env", "examples", "config", *FREE_FORM_SETTINGS}


def load_with(path: Path, overrides: Sequence[Assignment], variant: str | None) -> Config:
    """Load a config file with a variant and overrides applied. Raises `UsageError`."""
    return load_source(apply_overrides(ConfigSource.read(path), overrides, variant, PROVIDER_KEYS))


def load_source(source: ConfigSource) -> Config:
    """Load a config that has been read. Raises `UsageError`."""
    problems = Problems()
    config = load_config(source, PROVIDER_KEYS, problems)
    problems.raise_if_any()
    return config


def check_one_label(config: Config) -> None:
    """Raise `UsageError` unless the config's classifier gives one label to a row.

    Other fields are allowed if they are only text, such as a reason, or if the config singles out the label.
    """
    output = config.output
    expected = config.dataset.expected
    place = f"{config.source.where('classifier')}: `sample` is for one label to a row"
    if output.label_field is None:
        raise UsageError(f"{place}. Use classifier.labels, or name an enum in classifier.label_field.")
    names = [name for name in output.shape.names if name not in (output.label_field, output.confidence_field)]
    if isinstance(expected, dict):
        others = [name for name in names if name in expected]
    elif config.classifier.label_field or "expected" in config.dataset.model_fields_set:
        others = []
    elif output.tools:
        others = names if any(tool.schema.get("properties") for tool in output.tools) else []
    else:
        shapes = {name: output.shape.child(name) for name in names}
        others = [name for name, one in shapes.items() if not one or one.enum or "string" not in one.types]
    if others:
        raise UsageError(
            f"{place}, and this answer also has {listing(others)}. "
            f"To measure only '{output.label_field}', add --set dataset.expected={output.label_field}."
        )


def sample_task(config: Config) -> Task:
    """Return the task of a sample: the label alone, in the mix that the pool itself has.

    Its `beyond_label` says whether a run's `score` could depend on more than the label being right.
    """
    task = profile_from_schema(config).task
    beyond_label = task.beyond_label or config.settings.evaluators is not None
    return replace(task, fields=[task.label_field or ""], beyond_label=beyond_label, repeats=1, mix=None)


def sample_thresholds(config: Config, variant: str | None = None) -> list[Threshold]:
    """Return a threshold for each measure that the config gates. Raises `UsageError` for a mistake in one.

    A line such as `recall: 0.7` covers every label, since a pool may hold any of them.
    """
    profile = profile_from_schema(config)
    problems = Problems()
    lines = config.settings.thresholds
    # Slices are named after a dataset's rows, so without any a line such as `slice: 0.7` is kept as written.
    on_slices = {name: limit for name, limit in lines.items() if _is_on_slices(name)}
    on_shares = {name: limit for name, limit in lines.items() if _is_share(name, profile)}
    others = {name: limit for name, limit in lines.items() if name not in on_slices | on_shares}
    thresholds = _resolve(config, others, [], variant, profile, problems)
    for name, limit in on_shares.items():
        with problems.collect(config.source.where("thresholds", name)):
            thresholds.append(_share_threshold(name, limit, profile.task))
    if on_slices:
        thresholds += _resolve(config, on_slices, config.dataset.slices, variant, profile, problems)
    problems.raise_if_any()
    return thresholds


def _is_on_slices(name: str) -> bool:
    return MeasureKey.parse(name).family == SLICES.family


def _is_share(name: str, profile: DatasetProfile) -> bool:
    """Return whether this names a label's true share, and not a user's metric that is called `share`."""
    return MeasureKey.parse(name).family == SHARES.family and SHARES.family not in profile.task.metrics


def _share_threshold(name: str, limit: object, task: Task) -> Threshold:
    """Return the threshold on a true share, which must say whether it is a floor or a ceiling."""
    names = [SHARES.with_member(label).name for label in task.all_labels]
    if name not in names:
        raise UsageError(f"no such measure. {suggest(name, names)}")
    spec = replace(catalog.spec_of(name), better=None, bounds=RATE)
    return Threshold(name, *parse_limits(spec, name, limit), line=name)


def _resolve(
    config: Config,
    thresholds: dict[str, object],
    slices: list[str],
    variant: str | None,
    profile: DatasetProfile,
    problems: Problems,
) -> list[Threshold]:
    """Resolve some of the config's thresholds, as if its `dataset.slices` were `slices`."""
    dataset = config.dataset.model_copy(update={"slices": slices})
    own = [metric for metric in config.settings.metrics if metric.function]
    settings = config.settings.model_copy(
        update={"dataset": dataset, "thresholds": thresholds, "metrics": own}
    )
    part = config._replace(settings=settings)
    return resolve_requested_measures(part, variant, Dataset.empty(), profile, True, problems).thresholds


def as_sampled(record: ConfigRecord, name: str) -> SampledClassifier:
    """Return the part of a config's record that a sample stores. The settings may quote few-shot examples."""
    title = record.settings.classifier_title
    return SampledClassifier(name, title, record.classifier, record.digests_under("classifier"))


def title_of(config: Config, variant: str | None) -> str:
    return f"{config.name} ({variant})" if variant else config.name


def current_classifier(config: Config, variant: str | None = None) -> SampledClassifier:
    """Return the identity of the config's classifier today, to compare with a sample's."""
    return as_sampled(classifier_record(config, variant), title_of(config, variant))


def split_overrides(overrides: Sequence[Assignment]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the overrides that a sample file may store, as `KEY=VALUE`, and the keys of the others."""
    stored, unstored = [], []
    for override in overrides:
        text = override if isinstance(override, str) else "=".join(map(str, override))
        [(key, value)] = assigned_values([text]).items()
        is_private = not _PRIVATE_KEYS.isdisjoint([*key.split("."), *_keys_within(value)])
        if key.startswith(("thresholds", "accept")) or not (
            is_private or keys_in({key: value}) or secrets.redact(text) != text
        ):
            stored.append(text)
        else:
            unstored.append(key)
    return tuple(stored), tuple(unstored)


def _keys_within(value: object) -> list[str]:
    """Return the keys of a mapping, and of all the mappings nested in it."""
    if not isinstance(value, dict):
        return []
    return [name for key, item in value.items() for name in (str(key), *_keys_within(item))]
