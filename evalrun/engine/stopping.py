"""Whether a plan can stop early, and by which rule."""

from evalrun.engine.plan import Plan
from evalrun.verdict import early, early_comparison


def why_not_early(plan: Plan) -> list[str]:
    """A note, if `--early` was asked for and cannot be used."""
    if not plan.options.early:
        return []
    selection = plan.selection
    if plan.reference is None:
        obstacle = early.obstacle(plan.setup)
    else:
        obstacle = early_comparison.obstacle(
            plan.reference, plan.setup, selection.examples, selection.given_away
        )
    return [f"--early was not used: {obstacle}."] if obstacle else []


def early_verdict(plan: Plan) -> early.EarlyVerdict:
    examples = plan.selection.examples
    if plan.reference is None:
        return early.EarlyGate(plan.setup, examples)
    return early_comparison.EarlyComparison(plan.reference, plan.setup, examples, plan.options.requirement)
