"""Loads and checks the config of a cascade's fallback: the variant that `classifier.fallback` names."""

from evalrun.config.load import Config, load_config
from evalrun.config.overrides import BASE, fallback_source
from evalrun.core.errors import Problems, UsageError, suggest
from evalrun.providers.registry import PROVIDER_KEYS


def fallback_config(config: Config, variant: str | None, problems: Problems) -> Config | None:
    """Load the fallback's config. `variant` is the variant already applied to `config`, if any.

    Returns None if there is no fallback, or if it is invalid, which is added to `problems`.
    """
    name = config.classifier.fallback
    if name is None:
        return None
    place = config.source.where("classifier", "fallback")
    with problems.collect():
        names = [other for other in (BASE, *config.settings.variants) if other != (variant or BASE)]
        if name not in names:
            raise UsageError(f"{place}: '{name}' is not another variant. {suggest(name, names)}")
        source = fallback_source(config.source, name, PROVIDER_KEYS, from_a_variant=variant is not None)
        fallback = load_config(source, PROVIDER_KEYS, problems)
        fault = _incompatibility(config, fallback)
        if fault:
            raise UsageError(f"{place}: '{name}' {fault}")
        return fallback
    return None


def _incompatibility(config: Config, fallback: Config) -> str | None:
    """Return why a variant cannot be this config's fallback, or None if it can.

    Both classifiers' answers are scored in the same way, so their labels must mean the same.
    """
    if fallback.classifier.fallback is not None:
        return "has a fallback of its own, and a cascade has only two steps. Remove one."
    ours = config.output
    theirs = fallback.output
    if (ours.label_field, ours.reject_label) != (theirs.label_field, theirs.reject_label):
        return "has another label_field or reject_label. Give both the same."
    if set(ours.labels) != set(theirs.labels):
        return "has other labels. Give both the same."
    classes = [one.input_model and one.input_model.origin for one in (config, fallback)]
    if config.input_schema != fallback.input_schema or classes[0] != classes[1]:
        return "has another input_schema. Give both the same."
    return None
