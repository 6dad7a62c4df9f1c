"""The one or two classifiers of a sample: plans them, and gets their answers for a pool's rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from evalrun.calls.account import Account
from evalrun.commands.audit.sampled_config import as_sampled, check_one_label, title_of
from evalrun.config.load import Config
from evalrun.config.overrides import BASE, Assignment, apply_overrides, assigned_values
from evalrun.config.source import ConfigSource
from evalrun.core.errors import UsageError, listing, suggest
from evalrun.core.jsontext import as_text
from evalrun.data.readers.sources import FetchedFile
from evalrun.engine.compared_plan import plan_compared
from evalrun.engine.options import RunOptions
from evalrun.engine.planning.git_reference import GitReference
from evalrun.engine.planning.unprepared import classifier_record
from evalrun.engine.unlabelled import PredictedRows, UnlabelledPlan, plan_unlabelled, predict_unlabelled
from evalrun.providers.registry import PROVIDER_KEYS
from evalrun.records import ConfigRecord, Example, Prediction
from evalrun.records.pool_sample import RowAnswers, SampledClassifier
from evalrun.records.rows import MODEL_ERROR_KINDS
from evalrun.verdict.gate import error_budget


class Side(NamedTuple):
    """One classifier of a sample, ready to be asked."""

    name: str
    plan: UnlabelledPlan
    record: ConfigRecord
    check_answers: Callable[[], None] = lambda: None  # raises `UsageError` if they turn out to be unfair

    @property
    def sampled(self) -> SampledClassifier:
        return replace(as_sampled(self.record, self.name), is_recorded=self.plan.is_recorded)

    def label_in(self, prediction: Prediction) -> str | None:
        """Return the label of one of its predictions, or None if that has none."""
        output = self.plan.config.output
        if prediction.rejected:
            return output.reject_label
        label = (prediction.output or {}).get(output.label_field or "")
        return None if prediction.error or label is None else as_text(label)


@contextmanager
def plan_sides(
    config: Path, files: Sequence[FetchedFile], options: RunOptions, against: str | None, *, preview: bool
) -> Iterator[list[Side]]:
    """Plan the config's classifier, and after it any that `against` names. Makes no call.

    They can be asked until the end of the `with` block. Raises `UsageError`.
    """
    original = ConfigSource.read(config)
    source = apply_overrides(original, options.overrides, options.variant, PROVIDER_KEYS)
    plan = plan_unlabelled(source, files, options, Account(options.max_cost), preview=preview)
    record = classifier_record(plan.config, options.variant)
    current = Side(title_of(plan.config, options.variant), plan, record)
    if against is None:
        yield [current]
    elif reference := GitReference.parse(against):
        # Imported here, to keep it out of the start-up time of other commands.
        from evalrun.engine.merge_base.earlier_unlabelled import earlier_classifier

        if reference.path:
            raise UsageError(f"--against {against}: a run file has no answers for these rows. Write git:REF.")
        with earlier_classifier(plan, reference, files, preview=preview) as earlier:
            yield _comparable(
                current, Side(earlier.name, earlier.plan, earlier.record, earlier.check_files_used)
            )
    else:
        _check_variant(against, plan.config, options.variant, options.overrides)
        variant = None if against == BASE else against
        other = plan_compared(
            variant_source(original, options.overrides, against), variant, files, plan, preview=preview
        )
        yield _comparable(
            current, Side(against, other._replace(notes=[]), classifier_record(other.config, variant))
        )


def variant_source(original: ConfigSource, overrides: Sequence[Assignment], name: str) -> ConfigSource:
    """Return the config of the variant that `--against` names.

    As in a sweep, a variant inherits the command line's changes to the classifier. `base` does not, so that
    `--model M --against base` compares M with the config's own model.
    """
    if name == BASE:
        return apply_overrides(original, _outside_the_classifier(overrides), None, PROVIDER_KEYS)
    return apply_overrides(apply_overrides(original, overrides, None, PROVIDER_KEYS), (), name, PROVIDER_KEYS)


def _outside_the_classifier(overrides: Sequence[Assignment]) -> list[Assignment]:
    return [
        one for one in overrides if not any(key.startswith("classifier") for key in assigned_values([one]))
    ]


def _check_variant(name: str, config: Config, variant: str | None, overrides: Sequence[Assignment]) -> None:
    names = [BASE, *config.settings.variants]
    if name not in names:
        raise UsageError(f"--against {name}: is neither a variant nor git:REF. {suggest(name, names)}")
    if name == (variant or BASE) and len(_outside_the_classifier(overrides)) == len(overrides):
        raise UsageError(f"--against {name}: is the classifier that is sampled. Name another variant.")


def _comparable(current: Side, other: Side) -> list[Side]:
    """Return the two sides, or raise `UsageError` if one person's labels cannot score both."""
    check_one_label(other.plan.config)
    own, others = (list(map(as_text, side.plan.config.output.options)) for side in (current, other))
    # Otherwise renaming a label would make all its earlier answers wrong, and look like an improvement.
    if gone := [label for label in others if label not in own]:
        raise UsageError(
            f"--against {other.name}: can answer {listing(gone)}, which {current.name} cannot, so no "
            "decision in the queue would count that as right. Give both the same labels."
        )
    if len(other.plan.examples) != len(current.plan.examples):
        raise UsageError(
            f"--against {other.name}: reads other rows from the files. Give both the same dataset keys."
        )
    return [current, other]


def for_rows(side: Side, rows: Sequence[Example]) -> UnlabelledPlan:
    """Return a side's plan for some of the pool's rows, as that side reads them."""
    examples = side.plan.rows.dataset.examples
    return side.plan._replace(examples=[examples[row.row] for row in rows])


def ask(sides: Sequence[Side], rows: Sequence[Example], pool_size: int) -> list[PredictedRows]:
    """Ask each side about some rows of a pool. If one is cut short, it is the last in the result."""
    results = []
    for side in sides:
        plan = for_rows(side, rows)._replace(max_errors=_error_limit(side.plan, pool_size))
        results.append(predict_unlabelled(plan))
        if results[-1].stop:
            break
        side.check_answers()
    return results


def _error_limit(plan: UnlabelledPlan, pool_size: int) -> int:
    """Return how many errors a pool may have. They are part of what is measured, so the default is half."""
    if plan.is_recorded:
        return pool_size
    limit = plan.config.run.max_errors
    return max(error_budget(None, pool_size), pool_size // 2) if limit is None else limit


def has_failed(prediction: Prediction) -> bool:
    """Return whether a row got no reply, so that its answer might have been right or wrong."""
    return prediction.error is not None and prediction.error.kind not in MODEL_ERROR_KINDS


def row_answers(sides: Sequence[Side], predictions: Sequence[Prediction]) -> RowAnswers:
    """Return what a sample records of one row's predictions, of which there is one for each side."""
    own = predictions[0]
    cut_off = sides[0].plan.config.classifier.min_confidence
    covered = cut_off is None or (not own.stages[0].error and own.stages[0].is_confident(cut_off))
    answer = sides[0].label_in(own)
    if len(sides) == 1:
        return RowAnswers(answer, failed=has_failed(own), covered=covered)
    other = predictions[1]
    return RowAnswers(answer, sides[1].label_in(other), has_failed(own), has_failed(other), covered)
