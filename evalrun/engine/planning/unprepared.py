"""Builds a config's classifier only to learn about it, which needs no API key and makes no call."""

from evalrun.calls.account import Account
from evalrun.config.load import Config
from evalrun.core.errors import Problems
from evalrun.engine.options import RunOptions
from evalrun.engine.planning import classifier, identity
from evalrun.engine.planning.plan import build_caller
from evalrun.engine.planning.row_selection import Selection
from evalrun.providers.provider import AnyProvider
from evalrun.records import ConfigRecord

_NO_ROWS = Selection([], [], 0, 0, 0, None, None, None, "", [])


def unprepared_classifier(
    config: Config, variant: str | None, read_rows: classifier.ReadRows | None = None
) -> AnyProvider:
    """Return a classifier that can say what it is and which rows it cannot tell apart, but cannot answer."""
    problems = Problems()
    caller = build_caller(config, RunOptions(cache=False), Account(None))
    provider = classifier.build_classifier(config, caller, problems, read_rows, variant=variant).provider
    problems.raise_if_any()
    assert provider is not None  # It is None only if a key is missing, and then the config does not load.
    return provider


def classifier_record(config: Config, variant: str | None) -> ConfigRecord:
    """Return the record that identifies the config's classifier, whatever rows it is asked about."""
    return identity.config_record(config, unprepared_classifier(config, variant), _NO_ROWS, [])
