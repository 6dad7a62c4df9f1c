"""The terminal report of `predict`: each label's share, the errors, and what the calls cost."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from evalrun.config.output import OutputSpec
from evalrun.core.errors import clip, count
from evalrun.core.files import display_path
from evalrun.core.jsontext import as_text
from evalrun.data.cells.answers import field_labels
from evalrun.engine.unlabelled import NOT_ASKED, PredictedRows, UnlabelledPlan
from evalrun.records import Json, Prediction
from evalrun.records.rows import MODEL_ERROR_KINDS
from evalrun.reports.blocks import Block, Paragraph, Table
from evalrun.reports.report import Report, Section
from evalrun.reports.run_report import usage_phrases

_MESSAGE_WIDTH = 200


def summary_of(plan: UnlabelledPlan) -> tuple[str, str]:
    """Return the report's title and subject: the classifier, and the rows."""
    variant = f" ({plan.options.variant})" if plan.options.variant else ""
    files = len(plan.rows.starts)
    origin = plan.rows.dataset.name if files <= 3 else count(files, "file")
    return f"{plan.config.name}{variant}", f"{count(len(plan.examples), 'row')}, from {origin}"


def predict_report(
    plan: UnlabelledPlan, predicted: PredictedRows, output: Path, concealed: set[int], is_written: bool
) -> Report:
    """Build the report. It quotes nothing about the rows at the positions in `concealed`."""
    predictions = predicted.predictions
    answers = [prediction.output for prediction in predictions if prediction.output is not None]
    errors = Counter(prediction.error.kind for prediction in predictions if prediction.error)
    unusable = sum(errors[kind] for kind in MODEL_ERROR_KINDS)
    no_reply = errors.total() - unusable
    stop = predicted.stop

    is_complete = is_written and not no_reply and stop is None
    clauses = [f"{len(answers):,} of {count(len(predictions), 'row')} labelled"]
    if unusable:
        clauses.append(f"{unusable:,} refused or unusable")
    if no_reply:
        clauses.append(f"{no_reply:,} with no reply")
    place = f"written to {display_path(output)}" if is_written else "but not written"
    verdict = f"{'DONE' if is_complete else 'INCOMPLETE'}: {', '.join(clauses)}, {place}"

    notes = [Paragraph(note, "warn") for note in predicted.notes]
    if stop:
        detail = "" if concealed else stop.detail
        notes.append(Paragraph(f"Stopped: {stop.message} {detail}".strip(), "warn"))
    usage = Paragraph(", ".join(usage_phrases(predicted.counts, predicted.spend)), "dim", gap=True)
    sections = [
        Section("overview", "", [*_shares(answers, plan.config.output), *_coverage(plan, predictions)]),
        Section("notes", "", [note._replace(gap=not index) for index, note in enumerate(notes)]),
        Section("errors", "", list(_errors(errors, predictions, concealed))),
        Section("calls", "", [usage]),
    ]
    code = 0 if is_complete else 3
    return Report(*summary_of(plan), verdict, code, "good" if is_complete else "warn", sections, json=list)


def _shares(answers: list[Json], output: OutputSpec) -> Iterator[Block]:
    """Yield a table for each field that holds labels, with the commonest label first."""
    for field in output.shape.names if answers else ():
        rows_with = dict.fromkeys(map(as_text, field_labels(output, field)), 0)
        if not rows_with:
            continue
        for answer in answers:
            value = answer.get(field)
            for label in set(map(as_text, value if isinstance(value, list) else [value])):
                if label in rows_with:
                    rows_with[label] += 1
        ranked = sorted(rows_with.items(), key=lambda item: -item[1])
        rows = [[label, f"{number:,}", f"{number / len(answers):.1%}"] for label, number in ranked]
        yield Table("", [field, "rows", "share"], rows, min_rows=20)


def _coverage(plan: UnlabelledPlan, predictions: list[Prediction]) -> Iterator[Block]:
    """Yield how many answers fell short of `min_confidence`, or went to a cascade's fallback."""
    cut_off = plan.config.classifier.min_confidence
    if cut_off is None:
        return
    if fallback := plan.config.classifier.fallback:
        number = sum(prediction.first is not None for prediction in predictions)
        outcome = f"Escalated to {fallback}"
    else:
        number = sum(prediction.needs_fallback(cut_off) for prediction in predictions)
        outcome = "Not covered"
    share = f"{count(number, 'row')} ({number / len(predictions):.1%})"
    yield Paragraph(f"{outcome}: {share}, below min_confidence {cut_off:g}.", gap=True)


def _errors(errors: Counter[str], predictions: list[Prediction], concealed: set[int]) -> Iterator[Block]:
    """Yield a line for each kind of error, with its first message."""
    first_messages: dict[str, str] = {}
    for position, prediction in enumerate(predictions if errors else ()):
        if prediction.error and position not in concealed and prediction.error.kind != NOT_ASKED:
            first_messages.setdefault(prediction.error.kind, prediction.error.message)
    for index, (kind, number) in enumerate(errors.most_common()):
        first = f". The first: {clip(first_messages[kind], _MESSAGE_WIDTH)}" if kind in first_messages else ""
        yield Paragraph(f"{kind}: {count(number, 'row')}{first}", "warn", gap=not index)
