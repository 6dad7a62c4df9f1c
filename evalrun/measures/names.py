"""Checks the measure names in a config, before any call is made."""

from collections import defaultdict

from evalrun.config.load import Config
from evalrun.config.output import fold_text
from evalrun.core.errors import Problems, UsageError, suggest
from evalrun.data.profile import DatasetProfile
from evalrun.measures import catalog
from evalrun.measures.evidence import RunFacts
from evalrun.records.keys import SHARES, MeasureKey


class MeasureNames:
    """The names of the measures that a run will have, and of the groups that stand for several of them."""

    def __init__(self, facts: RunFacts, profile: DatasetProfile) -> None:
        self._metrics = facts.task.metrics
        self._single: set[str] = set()
        groups: dict[str, list[str]] = defaultdict(list)
        for spec in catalog.specs_for(facts):
            offer = spec.offer(spec.key, profile)
            self._single.update(key.name for key in offer.keys)
            for group, members in offer.groups.items():
                groups[group.name].extend(key.name for key in members)
        self._groups = dict(groups)

    def members(self, name: str) -> list[str] | None:
        """Return the measures that a group such as `recall` stands for, or None for any other name."""
        return None if name in self._single else self._groups.get(name)

    def check(self, name: str) -> str:
        """Return the name as the run spells it, or raise UsageError if the run will have no such measure."""
        known = [*sorted(self._single), *self._groups]
        family = MeasureKey.parse(name).family
        # A user's metric can return extra numbers, whose names are known only once it has run.
        if name in known or family in self._metrics:
            return name
        alike = [other for other in known if fold_text(other) == fold_text(name)]
        if len(alike) == 1:
            return alike[0]
        if family == SHARES.family:
            raise UsageError(
                "only `evalrun audit` measures a true share. Remove this, and audit with --set instead."
            )
        need = catalog.spec_of(name).needs.description
        if need and family not in known:
            raise UsageError(f"'{family}' needs {need}.")
        raise UsageError(f"no such measure. {suggest(name, self._groups.get(family) or known)}")


def shown_measures(config: Config, names: MeasureNames, problems: Problems) -> list[str]:
    """Return the measures that the config's `metrics` asks to show.

    An unknown name, or an invalid name for one of the user's own metrics, is added to `problems`.
    """
    own = [metric.name for metric in config.settings.metrics if metric.function]
    shown = []
    for index, metric in enumerate(config.settings.metrics):
        with problems.collect(config.source.where("metrics", index)):
            if metric.function is None:
                shown.append(names.check(metric.name))
                continue
            has_dot = MeasureKey.parse(metric.name).member is not None
            if has_dot or catalog.is_built_in(metric.name) or own.count(metric.name) > 1:
                raise UsageError(f"'{metric.name}' is taken, or holds a dot. Choose another name.")
    return shown
