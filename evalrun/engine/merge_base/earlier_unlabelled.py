"""Plans the earlier side of `--against git:REF` for rows that have no gold label.

Both sides answer today's files, so the merge base supplies only the classifier. Where `run` would go on with
no reference, this raises `UsageError`, since there would be nothing to draw.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from evalrun.config.load import Config
from evalrun.config.overrides import Assignment, apply_overrides
from evalrun.config.source import ConfigSource
from evalrun.core.errors import UsageError
from evalrun.core.export import CommitExport, export_commit
from evalrun.core.user_code import loading
from evalrun.core.user_code.earlier_code import EarlierCode
from evalrun.data.readers.sources import FetchedFile
from evalrun.engine.compared_plan import plan_compared
from evalrun.engine.merge_base import earlier_side, shared_environment
from evalrun.engine.merge_base.cached_answers import keep_answers_apart
from evalrun.engine.merge_base.earlier_config import find_earlier_config
from evalrun.engine.merge_base.working_tree import check_working_tree_code
from evalrun.engine.planning.git_reference import GitReference
from evalrun.engine.planning.unprepared import classifier_record
from evalrun.engine.unlabelled import UnlabelledPlan
from evalrun.providers.registry import PROVIDER_KEYS
from evalrun.records import ConfigRecord, Json
from evalrun.verdict.compare.reference import NoReference

_READING_KEYS = {"records", "sheet", "encoding", "columns"}
_USE_A_VARIANT = "Compare with a variant instead, or with answers that `evalrun predict` wrote at that commit"


class EarlierClassifier(NamedTuple):
    """The merge base's classifier, ready to be asked about today's rows."""

    name: str  # such as "git:3fa9c1d"
    plan: UnlabelledPlan
    record: ConfigRecord
    export: CommitExport
    code: EarlierCode

    def check_files_used(self) -> None:
        """Raise `UsageError` if its code has used a file of today's, or has missed one that git ignores."""
        obstacle = earlier_side.refused_file_reason(self.code) or earlier_side.missing_file_reason(self.code)
        if obstacle:
            raise _cannot_compare(self.name, self.export, obstacle.problem)


@contextmanager
def earlier_classifier(
    current: UnlabelledPlan, against: GitReference, files: Sequence[FetchedFile], *, preview: bool
) -> Iterator[EarlierClassifier]:
    """Export the merge base, and plan its classifier on the `files` of the `current` plan. Makes no call.

    The export and the process that runs its code last until the end of the `with` block. Raises `UsageError`
    if the two sides cannot be compared fairly.
    """
    path = Path(str(current.config.source.path))
    commit = against.commit(path.parent)
    name = f"git:{commit.short}"
    with ExitStack() as cleanup:
        with against.prefix_errors():
            export = cleanup.enter_context(export_commit(commit, current.caller.account))
            file = find_earlier_config(path, export, name)
        if isinstance(file, NoReference):
            raise UsageError(f"--against {against}: {file.reason}, so there is nothing to compare with.")
        with closing(EarlierCode(export, earlier_side.working_folder(path, file, export))) as code:
            check_working_tree_code(current, export, code)
            try:
                with loading.loaded_by(code):
                    plan = _plan(file, current, files, preview=preview)
                    record = classifier_record(plan.config, plan.options.variant)
                    unfair = shared_environment.why_not_comparable(plan, current, export)
                    sources = shared_environment.code_files(plan)
            except UsageError as error:
                problems = (f"--against {name}: {export.with_git_paths(one)}" for one in error.problems)
                raise UsageError(*problems) from None
            if unfair := unfair or _same_recorded_answers(plan, current):
                raise _cannot_compare(name, export, unfair)
            keep_answers_apart(plan, current, export, code)
            sources += shared_environment.code_files(current)
            notes = list(shared_environment.shared_variable_notes(plan, current, sources))
            if plan.options.variant != current.options.variant:
                notes.append(
                    f"The earlier config has no variant '{current.options.variant}', so its base is used."
                )
            earlier = EarlierClassifier(name, plan._replace(notes=notes), record, export, code)
            earlier.check_files_used()
            yield earlier


def _plan(
    file: Path, current: UnlabelledPlan, files: Sequence[FetchedFile], *, preview: bool
) -> UnlabelledPlan:
    source = ConfigSource.read(file)
    variants = source.tree.get("variants")
    variant = current.options.variant
    if not (isinstance(variants, dict) and variant in variants):
        variant = None
    source = apply_overrides(source, _todays_settings(source, current.config), variant, PROVIDER_KEYS)
    return plan_compared(source, variant, files, current, preview=preview)


def _todays_settings(earlier: ConfigSource, current: Config) -> list[Assignment]:
    """Return the overrides with which the earlier config reads today's files, and calls today's servers."""
    dataset: Json = {"path": None, "url": None, "corrections": []}
    dataset |= current.dataset.model_dump(include=_READING_KEYS)
    written = earlier.tree.get("dataset")
    if current.dataset.files and isinstance(written, dict) and written.get("files"):
        dataset["files"] = str((current.source.folder / current.dataset.files).resolve())
    run = current.run.model_dump(include={*earlier_side.SHARED_RUN_SETTINGS, "max_errors"})
    sections = {"dataset": dataset, "run": run}
    return [(f"{name}.{key}", value) for name, keys in sections.items() for key, value in keys.items()]


def _same_recorded_answers(earlier: UnlabelledPlan, current: UnlabelledPlan) -> str | None:
    columns = [
        [stage.config.classifier.answer_columns() for stage in plan.provider.stages]
        for plan in (earlier, current)
    ]
    if columns[0] == columns[1] and None not in columns[0]:
        return "both sides would read the same recorded answers"
    return None


def _cannot_compare(name: str, export: CommitExport, problem: str) -> UsageError:
    return UsageError(f"--against {name}: {export.with_git_paths(problem)}. {_USE_A_VARIANT}.")
