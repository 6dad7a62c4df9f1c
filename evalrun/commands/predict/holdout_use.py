"""Counts `predict` as a try on the holdout, if its files hold rows of the holdout.

Otherwise it would be a way to score one classifier after another on the holdout, with none of them counted.
The rows are still answered and written, since they came from the user's own file and none may be lost.
"""

from evalrun.calls.account import Account
from evalrun.core.errors import UsageError, count
from evalrun.data.dataset import DatasetLoader
from evalrun.data.selection import input_hash
from evalrun.engine.planning.plan import Plan, make_plan
from evalrun.engine.run_log import record_holdout_use
from evalrun.engine.unlabelled import UnlabelledPlan
from evalrun.records import Attempt, Prediction, Result, Score


class HoldoutOverlap:
    """The rows to predict that are also in the config's holdout.

    Attributes:
        rows: Their positions. Nothing of these rows is printed.
        notes: What to tell the user about them.
    """

    def __init__(self, plan: UnlabelledPlan) -> None:
        self._plan = plan
        self._holdout_run: Plan | None = None
        self.notes: list[str] = []
        try:
            holdout = DatasetLoader().holdout_inputs(plan.config)
        except UsageError:
            holdout = set()
            self.notes.append(
                "The dataset cannot be read, so these rows were not checked against its holdout. "
                "`evalrun check` says why."
            )
        hashes = ((example.row, input_hash(example.input)) for example in plan.examples) if holdout else ()
        self._hashes = {row: key for row, key in hashes if key in holdout}
        self.rows = set(self._hashes)
        if self.rows:
            self.notes.append(
                f"The holdout has {len(self.rows):,} of these rows, so do not tune the classifier on the "
                "answers."
            )

    def record_try(self) -> None:
        """Log the classifier as tried on the holdout, as `run --split holdout` does before its first call."""
        plan = self._plan
        # Recorded answers were in the file already, so reading them reveals nothing.
        if not self.rows or plan.is_recorded:
            return
        # The holdout record knows a classifier by its identity in a run's plan.
        options = plan.options._replace(split="holdout", batch=False, max_cost=None)
        self._holdout_run = make_plan(plan.config.source, options, "preview", DatasetLoader(), Account(None))
        self._record(self._holdout_run, None)

    def record_answers(self, predictions: list[Prediction]) -> None:
        """Log the answers of a classifier that can change while its config does not, such as a service."""
        run = self._holdout_run
        if run is None or not run.provider.capabilities.opaque:
            return
        by_input = {key: predictions[row] for row, key in self._hashes.items()}
        answers = ((example, by_input.get(input_hash(example.input))) for example in run.selection.examples)
        unscored = Score(0, passed=False)
        self._record(run, [Result(row, (Attempt(answer, unscored),)) for row, answer in answers if answer])

    def _record(self, run: Plan, results: list[Result] | None) -> None:
        use = record_holdout_use(run, results)
        assert use is not None  # The plan is of the holdout.
        self.notes[1:] = [
            f"This counts as a try on the holdout, which has had {count(use.tried, 'classifier')}."
        ]
