"""`evalrun init`: writes a config for a dataset that has none, or a starter project."""

import json
import os
import re
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from evalrun.config.prompt import variable
from evalrun.config.settings import DatasetSettings
from evalrun.config.source import Source
from evalrun.config.validate import validate
from evalrun.core.errors import Problems, UsageError, listing
from evalrun.core.files import shown, write_atomic
from evalrun.data.guessing import Guess, Roles, guess_columns
from evalrun.engine.experiment import Experiment
from evalrun.engine.options import RunOptions
from evalrun.providers import starters
from evalrun.providers.python import answering_with
from evalrun.providers.starters import Starter

STARTER_DATASET = "examples.csv"
_NOT_TEXT_IN_YAML = {"true", "false", "yes", "no", "on", "off", "y", "n", "null", ".nan", ".inf"}


class Choices(NamedTuple):
    """What the user's flags settle."""

    columns: Roles
    provider: str | None
    model: str | None
    reading: dict[str, str]  # sheet, records and encoding


def write_config(dataset: Path | None, target: Path, choices: Choices) -> list[str]:
    """Writes the config, and returns what to tell the user."""
    starter = starters.choose(choices.provider, choices.model, own_dataset=dataset is not None)
    project = [] if dataset else [target.with_name(name) for name in (STARTER_DATASET, *starter.files)]
    for path in (target, *project):
        if os.path.lexists(path):
            raise UsageError(
                f"{shown(path)}: already exists, and init never overwrites. Choose another place with -o."
            )
    try:
        for path in project:
            write_atomic(path, [(resources.files("evalrun") / "starter" / path.name).read_text("utf-8")])
        notes = _write(dataset or project[0], target, choices, starter)
    except OSError as error:
        raise UsageError(
            f"{shown(target)}: cannot be written ({error.strerror}). Choose another place with -o."
        ) from None
    if starter.note:
        notes.append(starter.note)
    return [f"Wrote {listing(shown(path) for path in (target, *project))}.", *notes]


def _write(dataset: Path, target: Path, choices: Choices, starter: Starter) -> list[str]:
    written = {"path": str(dataset), **choices.reading}
    settings = validate(DatasetSettings, written, Source.read({}), ("dataset",), Problems())
    guess = guess_columns(settings, choices.columns)
    lines = [
        "# Run it with `evalrun run`. `evalrun schema` describes every key.",
        f"name: {_quoted(dataset.stem)}",
        *_dataset_lines({"path": _path_from(target, dataset), **choices.reading}, guess),
        *_classifier_lines(starter, guess),
        *_threshold_lines(guess),
    ]
    text = "\n".join(lines) + "\n"
    # It is tried before it is written, with a classifier that needs nothing installed.
    target.parent.mkdir(parents=True, exist_ok=True)
    trial = RunOptions(overrides=answering_with(lambda **_: None))
    plan = Experiment(Source.parse(text, target), trial).plan("preview")
    write_atomic(target, [text])
    return [*_notes(starter, guess), *plan.notes]


def _path_from(config: Path, dataset: Path) -> str:
    """Relative to the config, unless an absolute path was given for a file that is far from it."""
    relative = Path(os.path.relpath(dataset.resolve(), config.parent.resolve())).as_posix()
    if dataset.is_absolute() and relative.startswith("../.."):
        return dataset.as_posix()
    return relative


def _dataset_lines(reading: dict[str, str], guess: Guess) -> list[str]:
    inputs = ", ".join(map(_quoted, guess.inputs))
    if len(guess.inputs) > 1:
        inputs = f"[{inputs}]"
    lines = ["dataset:"]
    lines += [f"  {key}: {_quoted(value)}" for key, value in reading.items()]
    lines.append(f"  input: {inputs}  # all that the classifier sees")
    lines.append(f"  expected: {_quoted(guess.label)}")
    if guess.id:
        lines.append(f"  id: {_quoted(guess.id)}")
    return lines


def _classifier_lines(starter: Starter, guess: Guess) -> list[str]:
    lines = ["classifier:", f"  provider: {starter.provider}"]
    if starter.model:
        lines.append(f"  model: {_quoted(starter.model)}")
    if starter.function:
        lines.append(f"  function: {starter.function}")
    if starter.prompted:
        lines.append("  system: Choose the one label that fits the text best.")
    if starter.prompted and len(guess.inputs) > 1:
        lines.append("  prompt: |")
        lines += [f"    {name}: {{{{ {name} }}}}" for name in map(variable, guess.inputs)]
    lines.append("  labels:  # after each colon, you can say what the label means")
    lines += [f"    {_quoted(label)}:" for label in guess.labels]
    return lines


def _threshold_lines(guess: Guess) -> list[str]:
    baseline = max(guess.labels.values()) / sum(guess.labels.values())
    halfway = (1 + baseline) / 2
    # Rounding must not bring it down to the baseline, where a constant answer passes, nor up to 1.
    digits = next((places for places in range(2, 12) if baseline < round(halfway, places) < 1), 2)
    return [
        "thresholds:",
        f"  accuracy: {halfway:.{digits}f}  # halfway from the baseline, {baseline:.{digits}f}, to perfect",
        "  # recall: 0.5  # a floor for every label",
    ]


def _notes(starter: Starter, guess: Guess) -> list[str]:
    notes = [
        f"Input: {listing(guess.inputs)}. Label: {guess.label}, with {len(guess.labels):,} labels. "
        f"Provider: {starter.provider}."
    ]
    rare = [label for label, rows in guess.labels.items() if rows == 1]
    if rare:
        notes.append(f"Labels with one row, which may be typos: {listing(rare)}.")
    return notes


def _quoted(text: str) -> str:
    """As YAML, which any other reader would also take for text."""
    is_simple = re.fullmatch(r"[A-Za-z_.][\w./-]*( [\w./-]+)*", text)
    if is_simple and text.lower() not in _NOT_TEXT_IN_YAML:
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())
