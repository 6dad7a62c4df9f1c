"""Every measure that there is, and the way from a measure's name to its spec."""

from importlib import import_module

from evalrun.measures import user_metrics
from evalrun.measures.evidence import Facts
from evalrun.measures.spec import MeasureSpec
from evalrun.records import MeasureKey

# The modules of this package that declare measures, each in a list named SPECS.
MODULES = [
    "labels",
    "label_sets",
    "fields",
    "confidence",
    "execution",
    "rejection",
    "slices",
]

BUILT_IN: list[MeasureSpec] = [
    spec for module in MODULES for spec in import_module(f"evalrun.measures.{module}").SPECS
]
# Where two specs share a family, as for one label and for an array of them, they describe it alike.
_BY_FAMILY = {spec.key.family: spec for spec in BUILT_IN}


def is_built_in(name: str) -> bool:
    return MeasureKey.parse(name).family in _BY_FAMILY


def spec_of(name: str) -> MeasureSpec:
    """Any name that is not built in belongs to one of the user's metrics."""
    key = MeasureKey.parse(name)
    return _BY_FAMILY.get(key.family) or user_metrics.spec_of(key)


def specs_for(facts: Facts) -> list[MeasureSpec]:
    """The measures that apply to a run."""
    return [spec for spec in (*BUILT_IN, *user_metrics.specs(facts)) if spec.needs.met(facts)]
