"""The report of `evalrun review`: the queue of rows for a person to decide, as CSV and in the terminal."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from evalrun.commands.review.label_errors import Suspect
from evalrun.core.errors import clip, count
from evalrun.core.jsontext import as_text
from evalrun.data import review_queue
from evalrun.records import Example, Task
from evalrun.records.attachments import with_file_names
from evalrun.records.ratings import given_labels
from evalrun.reports.blocks import Cases, CsvRows, Paragraph, format_count
from evalrun.reports.report import Content, Report, Section

ROWS_PRINTED = 5  # when the whole queue goes to a file
MAX_PRINTED_LENGTH = 200
_COLUMNS_BEFORE_INPUTS = [review_queue.KEY, "id"]
_COLUMNS_AFTER_INPUTS = ["expected", "suggested", "why", review_queue.DECISION]


class ReviewQueue(NamedTuple):
    """The rows to review, and counts of the rows that were left out."""

    task: Task
    inputs: list[str]  # the names of the input columns
    suspects: list[Suspect]  # the most likely label errors first
    more: int  # suspect rows beyond --top
    decided: int  # suspect rows that a correction already decides
    concealed: int  # holdout rows


def queue_report(queue: ReviewQueue, title: str, subject: str, file: str | None) -> Report:
    """Build the report. The terminal lists only the first few rows if the queue is written to `file`."""
    cases = [_case(queue.task, suspect) for suspect in queue.suspects]
    contents: list[Content] = [CsvRows(lambda: _csv_rows(queue))]
    if cases:
        contents.append(Cases("Likeliest to be wrong", cases).truncated(ROWS_PRINTED if file else len(cases)))
    contents += [Paragraph(note, "dim", gap=index == 0) for index, note in enumerate(_notes(queue, file))]
    rows = count(len(queue.suspects), "row")
    verdict = f"QUEUED: {rows} in {file}" if file else f"DONE: {rows} to review. --csv FILE writes the queue"
    return Report(
        title=title,
        subject=subject,
        verdict=verdict,
        exit_code=0,
        tone="strong",
        sections=[Section("examples", "Queue", contents)],
        json=list,
    )


def _notes(queue: ReviewQueue, file: str | None) -> Iterator[str]:
    if queue.more:
        yield f"Less likely, and not queued: {count(queue.more, 'row')}. --top N lists more."
    if queue.decided:
        yield f"Skipped because they are already decided: {count(queue.decided, 'row')}."
    if queue.concealed:
        yield f"Left out because they are held out: {count(queue.concealed, 'row')}. --reveal includes them."
    if file and queue.suspects:
        yield (
            f"Under `{review_queue.DECISION}`, write a label, several with ; between them, "
            f"{review_queue.KEEP} or {review_queue.DROP}. "
            "Then name the file in dataset.corrections, and run `evalrun rescore`."
        )


def _case(task: Task, suspect: Suspect) -> list[str]:
    """Return the lines that show one suspect row in the terminal."""
    example = suspect.example
    expected = _expected(task, example) or "nothing"
    text = " | ".join(map(as_text, with_file_names(example.input).values()))
    heading = f"{example.id}: expected {expected}, suggested {suspect.suggested}"
    return [heading, f'"{clip(text, MAX_PRINTED_LENGTH)}"', _evidence(suspect)]


def queue_header(queue: ReviewQueue) -> list[str]:
    """Return the CSV's header. An input column whose name is already taken gets the prefix `input.`."""
    taken = {*_COLUMNS_BEFORE_INPUTS, *_COLUMNS_AFTER_INPUTS}
    return [
        *_COLUMNS_BEFORE_INPUTS,
        *review_queue.input_headings(queue.inputs, taken),
        *_COLUMNS_AFTER_INPUTS,
    ]


def _csv_rows(queue: ReviewQueue) -> Iterator[list[Any]]:
    task = queue.task
    yield queue_header(queue)
    for suspect in queue.suspects:
        example = suspect.example
        cells = with_file_names(example.input)
        yield [
            review_queue.review_key(example, task.label_field or ""),
            example.id,
            *(clip(as_text(cells.get(name, "")), review_queue.MAX_CELL_LENGTH) for name in queue.inputs),
            _expected(task, example),
            suspect.suggested,
            _evidence(suspect),
            None,
        ]


def _expected(task: Task, example: Example) -> str:
    """Return the row's accepted labels as one cell, which is empty for a tied row."""
    return "" if example.tied else "; ".join([task.gold_label(example) or "", *example.also_accept])


def _evidence(suspect: Suspect) -> str:
    """Describe how the annotators and the classifiers voted on a row."""
    example = suspect.example
    reasons = []
    if example.ratings:
        votes = ", ".join(
            f"{label} {times}" for label, times in Counter(given_labels(example.ratings)).most_common()
        )
        reasons.append(f"the annotators {'tie' if example.tied else 'say'}: {votes}")
    if suspect.votes_for_suggested:
        reasons.append(_classifier_evidence(suspect))
    return "; ".join(reasons)


def _classifier_evidence(suspect: Suspect) -> str:
    if suspect.classifiers_answering > 1:
        votes = format_count(suspect.votes_for_suggested)
        text = f"{votes} of {suspect.classifiers_answering} classifiers say {suspect.suggested}"
    elif round(suspect.votes_for_suggested, 6) < 1:
        text = f"the classifier says {suspect.suggested} {suspect.votes_for_suggested:.0%} of the time"
    else:
        text = f"the classifier says {suspect.suggested}"
    if suspect.confidence is not None:
        text += f" at confidence {suspect.confidence:.2f}"
    if suspect.classifiers_answering > 1 and suspect.votes_for_gold:
        text += f", and {format_count(suspect.votes_for_gold)} as expected"
    return text
