"""Finds the earlier run that `--against` names, and holds it to today's corrections."""

from pathlib import Path

from evalrun.core.threads import CALLS
from evalrun.evaluators.scorer import Scorer
from evalrun.records import Example, Prediction, Score, Setup
from evalrun.store import reading, saved
from evalrun.verdict.relabelling import with_corrections_of
from evalrun.verdict.run import Run, Summary


def find_reference(against: str | Run | None, setup: Setup) -> tuple[Run | None, list[Path]]:
    """The run, and its file if it was read from one."""
    if not isinstance(against, str):
        return against, []

    def could_be_last(other: Summary) -> bool:
        same_config = other.setup.config.key == setup.config.key and other.setup.split == setup.split
        same_or_base = other.setup.variant in (None, setup.variant)
        # Otherwise a second try at a regression would be compared with the first, and pass.
        compared = other.decision.comparison
        held_its_own = compared is None or compared.status == "passed"
        return same_config and same_or_base and other.whole and held_its_own

    path = saved.locate(against, could_be_last)
    return reading.read(path), [path]


def with_todays_corrections(reference: Run, setup: Setup, rows: list[Example], scorer: Scorer | None) -> Run:
    """`scorer` is None where it cannot be used for free."""
    same_metrics = reference.setup.config.settings.metrics == setup.config.settings.metrics
    same_metrics &= not reference.setup.config.changed_digests(setup.config, "metrics")
    if scorer is None or reference.concealed or not same_metrics or not reference.setup.scored_like(setup):
        return with_corrections_of(reference, setup, rows)

    def score(example: Example, prediction: Prediction) -> Score:
        return CALLS.start(scorer.score(example, prediction)).result()

    return with_corrections_of(reference, setup, rows, score)
