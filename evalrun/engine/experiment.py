"""One config, from its file to a saved run. Each workflow is a short loop over this."""

from evalrun.calls.budget import Budget
from evalrun.config.overrides import overridden
from evalrun.config.source import Source
from evalrun.core.errors import Problems
from evalrun.data.dataset import DatasetLoader
from evalrun.engine.decide import decide, keep
from evalrun.engine.logbook import futile_comparison
from evalrun.engine.options import RunOptions
from evalrun.engine.plan import Plan, Purpose, make_plan
from evalrun.engine.predict import predict_and_score
from evalrun.engine.rescore import score_again, with_todays_scoring
from evalrun.providers.registry import PROVIDER_KEYS
from evalrun.records import Results
from evalrun.verdict.run import Run


class Experiment:
    """Loads the dataset once for all its plans, and holds all its runs to one budget.

    Several experiments can share a `budget`. By default each has its own, of `options.max_cost`.
    """

    def __init__(self, source: Source, options: RunOptions, budget: Budget | None = None) -> None:
        options.check()
        self._source = source
        self._options = options
        self._budget = budget or Budget(options.max_cost)
        self._datasets = DatasetLoader()

    def plan(self, purpose: Purpose = "run") -> Plan:
        """Does all that needs no call, and raises every problem that it finds at once."""
        options = self._options
        source = overridden(self._source, options.overrides, options.variant, PROVIDER_KEYS)
        return make_plan(source, options, purpose, self._datasets, self._budget)

    def plan_variants(self, purpose: Purpose = "run") -> list[Plan]:
        """The base, then each variant. Overrides change the base, which the variants build on."""
        base = self.plan(purpose)
        plans = [base]
        problems = Problems()
        for name in base.config.settings.variants:
            with problems.gather(f"variant {name}"):
                source = overridden(base.config.source, (), name, PROVIDER_KEYS)
                options = self._options._replace(variant=name)
                plans.append(make_plan(source, options, purpose, self._datasets, self._budget))
        problems.check()
        return plans

    def run(self, plan: Plan) -> Run:
        """Asks for each answer and scores it, then decides and saves the run."""
        plan = with_todays_scoring(plan)
        spends = plan.judged or plan.provider.capabilities.spending != "none"
        if spends and (nothing := futile_comparison(plan)):
            return self._conclude(plan, nothing, reference=None)
        return self._conclude(plan, predict_and_score(plan), plan.reference)

    def rescore(self, plan: Plan, earlier: Run) -> Run:
        """The same for a saved run's answers. Only a judge can spend anything."""
        plan = with_todays_scoring(plan)
        if plan.judged and (nothing := futile_comparison(plan)):
            return self._conclude(plan, nothing, reference=None)
        return self._conclude(plan, score_again(plan, earlier), plan.reference)

    def _conclude(self, plan: Plan, results: Results, reference: Run | None) -> Run:
        run = decide(plan.setup, results, reference, self._options.requirement)
        return keep(run, self._options)
