"""The test of a winner: it and the original each run once on the holdout, on the record."""

from dataclasses import replace
from typing import NamedTuple

from evalrun.engine.experiment import Experiment
from evalrun.engine.logbook import record_winner
from evalrun.engine.plan import Plan
from evalrun.search.trials import SearchEnded, objective_of
from evalrun.store.concealing import conceal
from evalrun.verdict.compare import compare
from evalrun.verdict.outcomes import Comparison
from evalrun.verdict.pairing import Candidate
from evalrun.verdict.requirements import RISE_ALPHA, Aim
from evalrun.verdict.run import Run


class Proof(NamedTuple):
    before: Run
    after: Run
    comparison: Comparison
    number: int  # of this winner, among those on this holdout


def level_for(number: int) -> float:
    """However many winners are tried, their levels add up to under twice the first's."""
    return RISE_ALPHA / (number * (number + 1) / 2)


def prove(experiment: Experiment, original: Plan, winner: Plan) -> Proof:
    """Raises `SearchEnded` if either run is cut short.

    The experiment must reveal the rows, which a guard may read. Nothing that leaves here does.
    """
    number = record_winner(winner)  # first, so that a try that is abandoned counts too
    before = _whole(experiment.run(original))
    after = _whole(experiment.run(winner))
    if not any(result.unknown for result in after.examples):  # or a rerun that only fills gaps would count
        number = record_winner(winner, after.examples)
    aim = Aim(objective_of(winner.setup.task).name, level_for(number))
    comparison = compare(before, Candidate.of(after), "better", aim=aim)
    return Proof(conceal(before), conceal(after), comparison, number)


def _whole(run: Run) -> Run:
    if run.decision.stop:
        raise SearchEnded(replace(run.decision.stop, detail=""))
    return run
