"""Turns the `thresholds` section of a config into one `Threshold` for each measure that it gates."""

import math
from typing import Any

from evalrun.config.load import Config
from evalrun.core.errors import Problems, UsageError
from evalrun.core.jsontext import as_text, is_number
from evalrun.core.yamltext import UnquotedScalar, to_plain_data
from evalrun.measures import catalog
from evalrun.measures.names import MeasureNames
from evalrun.measures.spec import MeasureSpec
from evalrun.records import Threshold


def resolve_thresholds(config: Config, names: MeasureNames | None, problems: Problems) -> list[Threshold]:
    """Return a threshold for each gated measure, and add any mistakes in the config to `problems`.

    A line such as `recall: 0.7` covers several measures. Each measure takes the most specific line that
    covers it. If `names` is None, as when the dataset cannot be read, only the limits are checked.
    """
    chosen: dict[str, Threshold] = {}
    specificity: dict[str, float] = {}
    for written, limit in config.settings.thresholds.items():
        place = config.source.where("thresholds", written)
        name = None
        if names:
            with problems.collect(place):
                name = names.check(written)
        is_known = name is not None
        name = name or written
        with problems.collect(place):
            low, high = parse_limits(catalog.spec_of(name), name, limit, is_known=is_known)
            metrics, own_specificity = _measures_covered(name, names)
            for metric in metrics:
                if specificity.get(metric) == own_specificity:
                    raise UsageError(f"'{chosen[metric].line}' sets the same measure. Keep one.")
                if specificity.get(metric, 0) < own_specificity:
                    chosen[metric] = Threshold(metric, low, high, line=name)
                    specificity[metric] = own_specificity
    return list(chosen.values())


def _measures_covered(name: str, names: MeasureNames | None) -> tuple[list[str], float]:
    """Return the measures that a config line covers, and a number that grows with how specific it is.

    A single measure is the most specific. Among groups of measures, a longer name is a narrower group.
    """
    members = names.members(name) if names else None
    if members is None:
        return [name], math.inf
    if not members:
        raise UsageError("no row has an expected value for this, so it would gate nothing. Remove it.")
    return members, len(name)


def parse_limits(
    spec: MeasureSpec, name: str, limit: Any, *, is_known: bool = True
) -> tuple[float | None, float | None]:
    """Return a threshold's (min, max). A bare number is a minimum, unless lower values are better."""
    if not isinstance(limit, dict):
        if spec.better is None and is_known:
            number = _parse_number(limit, spec)
            raise UsageError(f"could be a floor or a ceiling. Write {{min: {number}}} or {{max: {number}}}.")
        side = "max" if spec.better == "lower" else "min"
        limit = {side: limit}
    if not limit or set(limit) - {"min", "max"}:
        raise UsageError(
            f"write a number, or {{min: 0.8, max: 1}}. For one label, write `{name}.LABEL: 0.8`."
        )
    bounds = {side: _parse_number(value, spec) for side, value in limit.items()}
    if bounds.get("min", -math.inf) > bounds.get("max", math.inf):
        raise UsageError("min is above max, so nothing could pass. Swap them.")
    return bounds.get("min"), bounds.get("max")


def _parse_number(written: Any, spec: MeasureSpec) -> float:
    """Return a limit as a number. Raises `UsageError` if it is no number, or the measure cannot reach it."""
    value: float = to_plain_data(UnquotedScalar(written)) if isinstance(written, str) else written
    if value is None:
        raise UsageError("has no value. Write a number such as 0.85.")
    if not is_number(value) or not -1e300 < value < 1e300:
        raise UsageError(f"'{value}' is not a number. Write a number such as 0.85.")
    lowest, highest = spec.bounds
    if not lowest <= value <= highest:
        could_be_percent = highest < value <= 100
        fix = f"Did you mean {value / 100:g}?" if could_be_percent else "Change it."
        raise UsageError(f"{as_text(value)} is outside {lowest:g} to {highest:g}. {fix}")
    return value
