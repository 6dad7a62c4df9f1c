"""Plans and runs the earlier side of `--against git:REF`: the config as it was at the merge base.

"Current" refers to the other side, which is the config in the working tree.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from evalrun.config.overrides import apply_overrides
from evalrun.config.source import ConfigSource
from evalrun.core.errors import UsageError, clip
from evalrun.core.export import CommitExport, export_commit
from evalrun.core.files import display_path
from evalrun.core.user_code import loading
from evalrun.core.user_code.earlier_code import EarlierCode
from evalrun.data.dataset import DatasetLoader
from evalrun.engine.decide import decide
from evalrun.engine.merge_base import shared_environment
from evalrun.engine.merge_base.cached_answers import keep_answers_apart
from evalrun.engine.merge_base.earlier_config import (
    find_earlier_config,
    read_text_or_empty,
    unloadable_config_id,
)
from evalrun.engine.merge_base.working_tree import check_working_tree_code
from evalrun.engine.planning import checks
from evalrun.engine.planning.git_reference import GitReference, read_accept_entries
from evalrun.engine.planning.plan import EarlierSide, Plan, Purpose, make_plan
from evalrun.engine.planning.reference import blocking_scorer
from evalrun.engine.predict import predict_and_score
from evalrun.engine.run_log import build_counts
from evalrun.providers.registry import PROVIDER_KEYS
from evalrun.records import Attempt, Checkout, Failure, Prediction, Result, Results, RunLog
from evalrun.verdict.compare.matching import match_rows
from evalrun.verdict.compare.reference import NoReference, Reference, classifier_id
from evalrun.verdict.run import Run

# These `run` settings depend on the servers as they are now, and affect no answer. So both sides use the
# current values.
SHARED_RUN_SETTINGS = {"concurrency", "requests_per_minute", "retries", "patience", "cache_ttl"}
_USE_A_RUN_FILE = "Commit a run file, and use --against git:REF:PATH"
_NOT_ASKED = Prediction(error=Failure("missing", "the earlier side was not asked about this row"))


class Obstacle(NamedTuple):
    """A reason why the config at the merge base cannot be compared with, and any detail and advice."""

    problem: str
    detail: str = ""
    advice: str = ""

    def as_reference(
        self, name: str, export: CommitExport, classifier: str, accept: dict[str, float | str]
    ) -> NoReference:
        """Return a `NoReference` that gives this reason for having no earlier run to compare with.

        Paths into `export`, the temporary copy of the earlier commit, are shown as git writes them, such as
        `3fa9c1d:evalrun.yaml`.
        """
        problem, detail = map(export.with_git_paths, (self.problem, self.detail))
        return NoReference(
            name, problem, classifier=classifier, accept=accept, detail=detail, advice=self.advice
        )


def with_earlier_side(current: Plan, against: GitReference, purpose: Purpose) -> Plan:
    """Return the `current` plan, extended to also run the config as it was at the merge base.

    That earlier run will be the reference for `--against git:REF`. If it cannot be made, the returned plan's
    `reference` says why. Raises `UsageError` for a mistake in the command, or if the current run would not
    test the working tree's code.
    """
    path = _config_file(current, against)
    commit = against.commit(path.parent)
    name = f"git:{commit.short}"
    with ExitStack() as cleanup:
        with against.prefix_errors():
            export = cleanup.enter_context(export_commit(commit, current.caller.account))
            file = find_earlier_config(path, export, name)
        if isinstance(file, NoReference):
            return current._replace(reference=file)

        code = cleanup.enter_context(closing(EarlierCode(export, working_folder(path, file, export))))
        check_working_tree_code(current, export, code)
        side = _plan_earlier_side(name, file, current, export, code, purpose)
        if isinstance(side, NoReference):
            return current._replace(reference=side)
        earlier = side.plan
        keep_answers_apart(earlier, current, export, code)
        try:
            checks.check_spending(earlier.setup, earlier.options, earlier.provider, earlier.caller)
        except UsageError as error:
            raise UsageError(*map(export.with_git_paths, error.problems)) from None
        side.cleanup.push(cleanup.pop_all())
    return current._replace(earlier=side)


def _plan_earlier_side(
    name: str, file: Path, current: Plan, export: CommitExport, code: EarlierCode, purpose: Purpose
) -> EarlierSide | NoReference:
    """Plan the run of `file`, which is the config as it was at the merge base.

    Returns a `NoReference` with the reason if comparing with that run would be impossible or unfair.
    """
    try:
        with loading.loaded_by(code):
            earlier = _plan_earlier_config(file, current, export, purpose)
            unfair = shared_environment.why_not_comparable(earlier, current, export)
            sources = shared_environment.code_files(earlier)
    except UsageError as error:
        unloadable = Obstacle("the earlier config cannot be loaded", detail=_first_problem(error))
        waiver = unloadable_config_id(read_text_or_empty(file))
        reason = refused_file_reason(code) or unloadable
        return reason.as_reference(name, export, waiver, read_accept_entries(file))
    sources += shared_environment.code_files(current)
    notes = [
        *_config_notes(earlier, current, export),
        *shared_environment.shared_environment_notes(earlier, current, export, sources),
    ]
    side = _restrict_to_shared_rows(EarlierSide(name, earlier, [], export, code, notes, ExitStack()), current)
    obstacle = refused_file_reason(code) or (Obstacle(unfair, advice=_USE_A_RUN_FILE) if unfair else None)
    return _no_reference(side, obstacle) if obstacle else side


def _config_notes(earlier: Plan, current: Plan, export: CommitExport) -> Iterator[str]:
    """Yield report notes on anything surprising about which earlier config the run is compared with.

    The config may have been renamed, it may have lacked the variant, or the commit may be the current one.
    """
    old, new = (Path(str(plan.config.source.path)).resolve() for plan in (earlier, current))
    if export.contains(old) and export.working_tree_path(old) != new:
        yield f"The config is taken to be {export.with_git_paths(str(old))}, renamed."
    if current.setup.git == Checkout(export.commit.id, dirty=False) and not current.options.overrides:
        yield "The merge base is HEAD, and no edit is uncommitted, so that commit is compared with itself."
    if current.setup.variant != earlier.setup.variant:
        yield f"The earlier config has no variant '{current.setup.variant}', so its base was run."


def _config_file(current: Plan, against: GitReference) -> Path:
    """Return the current config's path. Raises `UsageError` if the config or its code is not in a file."""
    path = current.config.source.path
    objects = any(callable(one[1]) for one in current.options.overrides if not isinstance(one, str))
    if path is None or objects:
        given = "a config that is a dict" if path is None else "a function or a class that is passed in"
        raise UsageError(
            f"--against {against}: git has no earlier version of {given}. "
            f"Name it in a config file, or use {against}:PATH with a committed run file."
        )
    return path


def working_folder(config: Path, earlier: Path, export: CommitExport) -> Path:
    """Return the folder to run the merge base's code in, within `export`, the temporary copy of that commit.

    It is normally the copy of the current directory. But if the user is in the folder of `config`, it is the
    folder of that config's `earlier` version, which differs if the config has since moved.
    """
    here = Path.cwd().resolve()
    if here == config.parent.resolve():
        return earlier.parent
    return export.exported_path(here)


def _first_problem(error: UsageError) -> str:
    return clip(error.problems[0], 600).removesuffix(".")


def _plan_earlier_config(file: Path, current: Plan, export: CommitExport, purpose: Purpose) -> Plan:
    """Plan the earlier config file, sharing the current side's cache, budget and `run` settings."""
    source = ConfigSource.read(file)._replace(data=current.config.source.data)
    dataset, variants = (source.tree.get(key) for key in ("dataset", "variants"))
    for name in shared_environment.data_paths(dataset if isinstance(dataset, dict) else {}):
        export.link_untracked(source.folder / name)
    has_the_variant = isinstance(variants, dict) and current.options.variant in variants
    variant = current.options.variant if has_the_variant else None
    no_file = [] if source.data is None else [("dataset.path", None), ("dataset.url", None)]
    source = apply_overrides(source, no_file, variant, PROVIDER_KEYS)
    # `--batch` and `--max-cost` are checked later. A problem with them is a usage error, and not a sign that
    # the earlier config is broken.
    options = current.options._replace(
        overrides=(), variant=variant, limit=None, early=False, batch=False, max_cost=None, against=None
    )
    plan = make_plan(
        source, options, purpose, DatasetLoader(), current.caller.account, share_cache_with=current.caller
    )

    run = plan.config.run.model_copy(update=current.config.run.model_dump(include=SHARED_RUN_SETTINGS))
    plan.caller.use_settings(run)
    max_errors = max(plan.setup.config.max_errors, current.setup.config.max_errors)
    batch = current.options.batch and plan.provider.capabilities.batch
    return plan._replace(
        config=plan.config._replace(run=run),
        options=options._replace(batch=batch, max_cost=current.options.max_cost),
        setup=plan.setup._replace(config=replace(plan.setup.config, max_errors=max_errors)),
    )


def _restrict_to_shared_rows(side: EarlierSide, current: Plan) -> EarlierSide:
    """Limit the run of the merge base's config to the rows that the current run also asks.

    So a row that has since been removed from the dataset is never sent to a classifier.
    """
    earlier = side.plan
    selection = earlier.selection
    # Recorded answers need no call, so every row stays.
    if earlier.config.classifier.answer_columns() is not None:
        return side
    matched = match_rows(selection.asked, current.selection.asked, earlier.setup, current.setup)
    scored = {matched[row.id] for row in current.selection.examples if row.id in matched}
    asked = set(matched.values())
    examples = [row for row in selection.examples if row.id in scored]
    selection = selection._replace(
        examples=examples,
        set_aside=[row for row in selection.set_aside if row.id in asked],
        selected=len(examples),
    )
    unasked = [row for row in earlier.selection.examples if row.id not in scored]
    return side._replace(plan=earlier._replace(selection=selection), unasked=unasked)


def refused_file_reason(code: EarlierCode) -> Obstacle | None:
    """Return a reason not to compare if the merge base's code tried to use a file of the working tree.

    With today's file, that code would not behave as it did at the time. Returns None if it tried no such
    file.
    """
    file = code.refused_file()
    if not file:
        return None
    return Obstacle(f"the earlier code would use today's {display_path(Path(file))}", advice=_USE_A_RUN_FILE)


def missing_file_reason(code: EarlierCode) -> Obstacle | None:
    """Return a reason not to compare if the merge base's code looked in vain for a file that git ignores.

    No commit has such a file, as with model weights, so the code may not have behaved as it did at the time.
    """
    path = code.missing_ignored_path()
    if path is None:
        return None
    problem = f"the earlier code looked for {display_path(path)}, which git does not hold"
    return Obstacle(problem, advice=_USE_A_RUN_FILE)


def _no_reference(side: EarlierSide, obstacle: Obstacle) -> NoReference:
    config = side.plan.setup.config
    return obstacle.as_reference(side.name, side.export, classifier_id(config), config.accept or {})


def run_both_sides(side: EarlierSide, current: Plan) -> tuple[Results, Reference | NoReference | None]:
    """Run the config as it was at the merge base (`side`), and then as it is now (`current`).

    Returns the current results, whose log counts the calls of both runs, and the earlier run as the reference
    to compare them with. The earlier run is never saved. If a signal, the budget or a cache failure stops it,
    the results are empty and there is no reference.
    """
    earlier = predict_and_score(side.plan)
    stop = earlier.stop
    if stop and (stop.by_signal or stop.by_budget_or_cache):
        counts = build_counts(current, [], planned=len(current.selection.examples))
        log = RunLog(counts, current.selection.sample, None, current.caller.spend(), None, current.notes, [])
        stop = replace(stop, message=f"on the earlier side, {stop.message}")
        return Results([], _add_earlier_calls(earlier.log, log), stop), None
    reference = _reference_from(earlier, side, current)
    # Let the current side reuse the replies that the earlier side just paid for, whatever the cache's TTL.
    current.caller.continue_from(side.plan.caller)
    results = predict_and_score(current._replace(reference=reference))
    return results._replace(log=_add_earlier_calls(earlier.log, results.log)), reference


def _reference_from(results: Results, side: EarlierSide, current: Plan) -> Reference | NoReference:
    """Turn the results of the merge base's config into the reference that the current run is compared with.

    Returns a `NoReference` with the reason if that run stopped, or its code could not run as it once did.
    """
    earlier = side.plan
    run = decide(earlier.setup, results, None, current.options.requirement)
    if not earlier.selection.examples:  # No row is shared, so the lack of answers is no failure.
        run = replace(run, decision=run.decision._replace(stop=None))
    reason = refused_file_reason(side.code) or missing_file_reason(side.code) or _failure_reason(run, current)
    if reason:
        return _no_reference(side, reason)
    # Some earlier rows were not asked, so the accuracy before the current corrections is unknown. Counting
    # more set-aside rows than were answered makes the comparison leave that figure out.
    counts = run.log.counts
    counts = replace(
        counts, set_aside=counts.set_aside + (len(current.selection.set_aside) if side.unasked else 0)
    )
    score = blocking_scorer(earlier.scorer)
    repeats = earlier.config.run.repeats
    return Reference(
        run=replace(run, id=side.name, log=run.log._replace(counts=counts)),
        name=side.name,
        unasked=[
            Result(row, (Attempt(_NOT_ASKED, score(row, _NOT_ASKED)),) * repeats) for row in side.unasked
        ],
        current_rows=current.whole_split,
        score_by_current_rules=None if current.has_judge else blocking_scorer(current.scorer),
        score_by_earlier_rules=None if earlier.has_judge else score,
        notes=side.notes,
    )


def _failure_reason(run: Run, current: Plan) -> Obstacle | None:
    """Return why the earlier run stopped, without quoting holdout text. None if it did not stop."""
    stop = run.decision.stop
    if stop is None:
        return None
    error = next((result.error for result in run.examples if result.error), None)
    cause = f"{error.kind}: {error.message}" if error and stop.by_errors else stop.detail
    may_quote = current.setup.split != "holdout" or current.options.reveal
    detail = f" ({clip(cause, 300)})" if cause and may_quote else ""
    return Obstacle("the earlier classifier cannot be run", detail=stop.message.removesuffix(".") + detail)


def _add_earlier_calls(earlier: RunLog, log: RunLog) -> RunLog:
    """Return the current run's `log`, with the calls, retries and spending of the merge base's run added."""
    old, new = earlier.counts, log.counts
    counts = replace(new, calls=new.calls + old.calls, retries=new.retries + old.retries)
    amounts = [one.spend.usd for one in (earlier, log) if one.counts.calls]
    usd = None if None in amounts else sum(filter(None, amounts))
    spend = replace(log.spend, usd=usd) if old.calls else log.spend
    return log._replace(counts=counts, spend=spend)
