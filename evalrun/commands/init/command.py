"""`evalrun init`: writes a config for a dataset that has none, or a starter project."""

import os
import shlex
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from evalrun.calls.account import Account
from evalrun.commands import DEFAULT_CONFIG
from evalrun.commands.init.answers import AnswerProposal
from evalrun.commands.init.roles import ColumnFlags, ColumnGuess, guess_columns
from evalrun.config.overrides import apply_overrides
from evalrun.config.prompt import variable_name
from evalrun.config.settings import DatasetSettings
from evalrun.config.source import ConfigSource
from evalrun.config.validate import validate
from evalrun.core.errors import Problems, UsageError, listing
from evalrun.core.files import display_path
from evalrun.core.yamlwriting import block, inline, quoted
from evalrun.data.unlabelled import fetch_files
from evalrun.engine.experiment import Experiment
from evalrun.engine.options import RunOptions
from evalrun.engine.unlabelled import plan_unlabelled
from evalrun.providers import starters
from evalrun.providers.python import function_overrides
from evalrun.providers.registry import PROVIDER_KEYS
from evalrun.providers.starters import Starter
from evalrun.records import Json
from evalrun.reports import console, outputs

STARTER_DATASET = "examples.csv"
MAX_LISTED_COLUMNS = 40
UNLABELLED_ACCURACY = 0.8  # the first threshold where no labels show what a constant answer would get


class InitOptions(NamedTuple):
    """The command-line options of `init`, which take precedence over its guesses."""

    columns: ColumnFlags
    provider: str | None
    model: str | None
    reading: Json  # values for the dataset keys `sheet`, `records`, `encoding` and `columns`
    where: list[str]  # each as COLUMN=VALUE
    labels: Sequence[str] = ()  # the labels to choose from, for a file that has none


def init_project(dataset: Path | None, target: Path, options: InitOptions) -> None:
    """Write a config for `dataset` to `target`, and print what was chosen and the command to run next."""
    lines = write_config(dataset, target, options)
    config = [] if target == DEFAULT_CONFIG else [display_path(target)]
    command = ["run", *config]
    if dataset and options.labels:
        command = ["sample", display_path(dataset), "--csv", "queue.csv", *(config and ["--config", *config])]
    for line in (*lines, f"Next: evalrun {shlex.join(command)}"):
        console.print_line(line)


def write_config(dataset: Path | None, target: Path, options: InitOptions) -> list[str]:
    """Write a config for `dataset` to `target`, and return the lines to show the user.

    With no dataset, this also writes a starter project's files beside the config. No existing file is
    overwritten.
    """
    if options.labels and dataset is None:
        raise UsageError("--labels: name the file of unlabelled rows too, as in `evalrun init logs.csv`.")
    if options.labels and options.columns.labels:
        raise UsageError("--labels is for a file with no labels, and --label names their column. Drop one.")
    if options.labels and options.where:
        raise UsageError("--where: a file with no labels is always read whole. Filter it first.")
    starter = starters.choose_starter(options.provider, options.model, own_dataset=dataset is not None)
    project = [] if dataset else [target.with_name(name) for name in (STARTER_DATASET, *starter.files)]
    outputs.check({outputs.CONFIG: path} for path in (target, *project)).problems.raise_if_any()
    try:
        for path in project:
            outputs.create(path, [(resources.files("evalrun") / "starter" / path.name).read_text("utf-8")])
        notes = _write(dataset or project[0], target, options, starter)
    except OSError as error:
        raise UsageError(
            f"{display_path(target)}: cannot be written ({error.strerror}). Choose another place with -o."
        ) from None
    return [f"Wrote {listing(display_path(path) for path in (target, *project))}.", *notes]


def _write(dataset: Path, target: Path, options: InitOptions, starter: Starter) -> list[str]:
    """Guess the dataset's columns, build the config, check that it loads, and write it.

    Returns notes for the user.
    """
    written = {"path": str(dataset), **options.reading, "where": _parse_where_flags(options.where)}
    settings = validate(DatasetSettings, written, ConfigSource.read({}), ("dataset",), Problems())
    guess = guess_columns(settings, options.columns, options.labels)
    need = _why_prompt_is_needed(guess)
    if need and not starter.prompted:
        starter = starters.vendor_starter(options.provider, options.model, need)
    reading = {} if options.labels else {"path": _path_relative_to(target, dataset)}
    reading |= options.reading
    if guess.special.folder:
        reading["files"] = _path_relative_to(target, guess.special.folder)
    use = "Draw rows to label with `evalrun sample`" if options.labels else "Run it with `evalrun run`"
    lines = [
        f"# {use}. `evalrun schema` describes every key.",
        f"name: {quoted(dataset.stem)}",
        *_dataset_lines(reading, guess),
        *_classifier_lines(starter, guess),
        *_threshold_lines(guess.answer),
    ]
    text = "\n".join(lines) + "\n"
    target.parent.mkdir(parents=True, exist_ok=True)
    trial_notes = _try_config(ConfigSource.parse(text, target), dataset if options.labels else None)
    outputs.create(target, [text])
    return [*_notes(starter, guess), *trial_notes, *filter(None, [starter.note])]


def _try_config(source: ConfigSource, unlabelled: Path | None) -> list[str]:
    """Check a config against its dataset, or the `unlabelled` file, and return notes. Raises UsageError.

    It uses a stub classifier, which needs no key or extra package.
    """
    trial = RunOptions(overrides=function_overrides(lambda **_: None))
    if unlabelled is None:
        return Experiment(source, trial).plan("preview").notes
    source = apply_overrides(source, trial.overrides, None, PROVIDER_KEYS)
    return plan_unlabelled(source, fetch_files([unlabelled]), trial, Account(None), preview=True).notes


def _why_prompt_is_needed(guess: ColumnGuess) -> str | None:
    """Return what this dataset needs that only a prompted model can give, or None if it needs no such thing.

    The result is a phrase for a message, such as "more than one label to a row".
    """
    if guess.special.messages or guess.special.attachments:
        return "an answer to a conversation or a file"
    return "more than one label to a row" if guess.answer.schema else None


def _parse_where_flags(flags: list[str]) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for flag in flags:
        column, equals, value = flag.partition("=")
        if not column or not equals:
            raise UsageError("--where: write it as COLUMN=VALUE, such as answer=accept.")
        conditions.setdefault(column, []).append(value)
    return conditions


def _path_relative_to(config: Path, dataset: Path) -> str:
    """Return the dataset's path as the config should have it, which is normally relative to the config.

    A path that was given as absolute stays so if the relative one would climb two or more folders.
    """
    try:
        relative = Path(os.path.relpath(dataset.resolve(), config.parent.resolve())).as_posix()
    except ValueError:  # on another Windows drive
        return dataset.resolve().as_posix()
    if dataset.is_absolute() and relative.startswith("../.."):
        return dataset.as_posix()
    return relative


def _dataset_lines(reading: Json, guess: ColumnGuess) -> list[str]:
    lines = ["dataset:"]
    lines += [f"  {key}: {inline(value)}" for key, value in reading.items()]
    if guess.where:
        conditions = {column: _one_or_list(values) for column, values in guess.where.items()}
        lines.append(f"  where: {inline(conditions)}  # other rows are left out")
    lines.append(f"  input: {inline(_one_or_list(guess.inputs))}  # all that the classifier sees")
    if guess.answer.expected is None:
        lines.append(
            "  # path: labelled.csv  # for `evalrun run`, once `evalrun audit --dataset` has written it"
        )
    else:
        lines.append(f"  expected: {inline(guess.answer.expected)}")
    if guess.id:
        lines.append(f"  id: {quoted(guess.id)}")
    return lines


def _one_or_list(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _classifier_lines(starter: Starter, guess: ColumnGuess) -> list[str]:
    lines = ["classifier:", f"  provider: {starter.provider}"]
    if starter.model:
        lines.append(f"  model: {quoted(starter.model)}")
    if starter.function:
        lines.append(f"  function: {starter.function}")
    schema = guess.answer.schema
    if starter.prompted:
        lines += _prompt_lines(guess)
    if schema:
        return [*lines, "  schema:  # a `description` can say what a field means", *block(schema, depth=2)]
    lines.append("  labels:  # after each colon, you can say what the label means")
    lines += [f"    {quoted(label)}:" for label in guess.answer.labels]
    return lines


def _prompt_lines(guess: ColumnGuess) -> list[str]:
    messages, attachments, _ = guess.special
    noun = "input" if messages or attachments else "text"
    if guess.answer.schema:
        lines = [f"  system: Fill in each field from the {noun}. Give only what the {noun} supports."]
    else:
        lines = [f"  system: Choose the one label that fits the {noun} best."]
    if messages:
        lines.append(f"  messages: {quoted(messages)}  # sent as turns")
    if attachments:
        lines.append(f"  attachments: {inline(attachments)}  # files in dataset.files")
    texts = [column for column in guess.inputs if column not in (messages, *attachments)]
    if len(texts) > 1:
        lines.append("  prompt: |")
        lines += [f"    {name}: {{{{ {name} }}}}" for name in map(variable_name, texts)]
    return lines


def _threshold_lines(answer: AnswerProposal) -> list[str]:
    """Return the `thresholds` section, with a floor halfway between the baseline and a perfect score."""
    if answer.expected is None:
        return ["thresholds:", f"  accuracy: {UNLABELLED_ACCURACY}  # change it to what you need"]
    baseline = answer.baseline
    halfway = (1 + baseline) / 2
    # Use enough decimals that the floor rounds neither to 1 nor to the baseline, where a constant answer
    # would pass.
    digits = next((places for places in range(2, 12) if baseline < round(halfway, places) < 1), 2)
    limit = f"{halfway:.{digits}f}  # halfway from the baseline, {baseline:.{digits}f}, to perfect"
    if answer.schema:
        return ["thresholds:", f"  pass_rate: {limit}", "  # field: 0.5  # a floor for every field"]
    return ["thresholds:", f"  accuracy: {limit}", "  # recall: 0.5  # a floor for every label"]


def _notes(starter: Starter, guess: ColumnGuess) -> list[str]:
    taken, *remarks = guess.answer.notes
    notes = [f"Input: {listing(guess.inputs)}. {taken} Provider: {starter.provider}.", *remarks]
    if guess.special.folder:
        notes.append(
            f"The model will be sent the files that the rows name in {display_path(guess.special.folder)}."
        )
    if guess.unused_columns:
        notes.append(f"Columns left out: {listing(guess.unused_columns, MAX_LISTED_COLUMNS)}.")
    return notes
