"""What the corrections did to a run's accuracy."""

from collections import Counter
from dataclasses import dataclass

from evalrun.measures.evidence import Evidence
from evalrun.measures.labels import ACCURACY
from evalrun.measures.values import UNDEFINED, Measure
from evalrun.records import Result


@dataclass(frozen=True)
class Corrected:
    relabelled: int
    dropped: int
    kept: int
    accuracy_before: Measure  # by the dataset's own labels, with the dropped rows

    @property
    def made(self) -> str:
        return f"{self.relabelled:,} relabelled, {self.dropped:,} dropped, {self.kept:,} kept"

    @property
    def changes_a_row(self) -> bool:
        return bool(self.relabelled or self.dropped)


def corrected(evidence: Evidence) -> Corrected | None:
    """None if no row has a decision."""
    results = [*evidence.results, *(evidence.set_aside or ())]
    decisions = Counter(result.example.decision for result in results if result.example.correction)
    if not decisions:
        return None
    before = UNDEFINED
    dropped = [result for result in evidence.set_aside or () if result.example.decision == "dropped"]
    if evidence.set_aside is not None and not any(result.unknown for result in dropped):
        as_written = (Result(result.example.uncorrected, result.attempts) for result in results)
        rows = Evidence(evidence.facts, [result for result in as_written if not result.example.tied])
        before = ACCURACY.estimate(rows)[ACCURACY.key]
    return Corrected(decisions["relabelled"], decisions["dropped"], decisions["kept"], before)
