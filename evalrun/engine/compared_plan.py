"""Plans a second classifier on the same unlabelled rows as a first, so that their answers can be compared."""

from collections.abc import Sequence

from evalrun.config.source import ConfigSource
from evalrun.data.readers.sources import FetchedFile
from evalrun.engine.unlabelled import UnlabelledPlan, plan_unlabelled


def plan_compared(
    source: ConfigSource,
    variant: str | None,
    files: Sequence[FetchedFile],
    first: UnlabelledPlan,
    *,
    preview: bool,
) -> UnlabelledPlan:
    """Plan the classifier of `source`, to which `variant` has been applied. Raises `UsageError`.

    It shares the cache and the budget of the `first` plan, and uses `--batch` only if it can.
    """
    options = first.options._replace(overrides=(), variant=variant, batch=False)
    caller = first.caller
    plan = plan_unlabelled(source, files, options, caller.account, preview=preview, share_cache_with=caller)
    # A reply that the first side has just paid for is fresh for this side too, whatever the cache's TTL.
    plan.caller.continue_from(caller)
    return plan._replace(
        options=options._replace(batch=first.options.batch and plan.provider.capabilities.batch)
    )
