"""Gathers what many runs said of the same rows. It keeps no run, so that many large ones fit in memory."""

from collections import defaultdict
from dataclasses import replace

from evalrun.core.errors import UsageError
from evalrun.core.jsontext import digest
from evalrun.records import Example, Task
from evalrun.records.attachments import by_content
from evalrun.verdict.pairing import MIN_OVERLAP
from evalrun.verdict.run import Run
from evalrun.verdict.suspects import Voice, Vote


class Ballot:
    """Add the newest run first. It says what each row holds today, and which rows are gone."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.examples: dict[str, Example] = {}
        self.held_out: set[str] = set()
        self._voices: dict[str, dict[str, list[Vote]]] = defaultdict(lambda: defaultdict(list))
        self._whole: set[str | None] = set()  # the splits of which a run has listed every row
        self._has_splits = False

    @property
    def voices(self) -> list[Voice]:
        return list(self._voices.values())

    def add(self, run: Run) -> None:
        if not set(run.task.all_labels) & set(self.task.all_labels):
            raise UsageError("has other labels than the newest run. Name runs on the same rows.")
        split = run.setup.split
        if split == "holdout":
            self.held_out.update(result.id for result in run.asked)
        # A run from before there was a holdout must not bring that holdout's rows back in.
        is_listed = split in self._whole or None in self._whole or (split is None and self._has_splits)
        voice = self._voices[digest(run.setup.config.settings.classifier)]
        labels = {label: label for label in self.task.all_labels}  # so that the votes share their strings
        matched = 0
        for result in run.asked:
            if not self._admits(result.example, is_new_row_possible=not is_listed):
                continue
            matched += 1
            for attempt in result.attempts:
                label = labels.get(run.task.answer(attempt) or "")
                if attempt.answered and label is not None:
                    voice[result.id].append(Vote(label, attempt.prediction.confidence))
        if matched < MIN_OVERLAP * len(run.asked):
            raise UsageError(
                f"only {matched:,} of its {len(run.asked):,} rows are in the newer runs. "
                "Name runs on the same rows."
            )
        self._has_splits |= split is not None
        if run.whole:
            self._whole.add(split)

    def _admits(self, example: Example, *, is_new_row_possible: bool) -> bool:
        """An answer holds as long as the input does, whatever has become of the label."""
        known = self.examples.get(example.id)
        if known is None:
            is_usable = is_new_row_possible and self.task.label_field in example.expected
            if is_usable:
                self.examples[example.id] = example
            return is_usable
        if example.correction and not known.correction and example.fingerprint == known.fingerprint:
            self.examples[example.id] = replace(example, row=known.row)
        return by_content(known.input) == by_content(example.input)
