"""Proposes a config for a dataset that has none."""

import json
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from evalrun.config.output import fold
from evalrun.config.prompt import variable
from evalrun.config.settings import HTTP_PROVIDERS, DatasetSettings
from evalrun.config.source import Source
from evalrun.config.validate import validate
from evalrun.core.errors import Problems, UsageError, listing
from evalrun.core.files import shown, write_atomic
from evalrun.core.jsontext import as_text
from evalrun.data import cells
from evalrun.data.sources import open_table
from evalrun.data.table import find, missing_column
from evalrun.pipeline.options import Options
from evalrun.pipeline.prepare import prepare
from evalrun.providers.model import WIRES

MODELS = {"anthropic": "claude-haiku-5-5", "openai": "gpt-6-luna"}
MAX_LABELS = 1000
_LABEL_NAMES = r"label|category|class|intent|sentiment|target|gold|expected|truth|topic"
_INPUT_NAMES = r"text|input|message|review|sentence|utterance|content|body|query|question|comment|tweet"
_NOT_GOLD = r"predict|output|model|guess"
Columns = dict[str, list[str]]


@dataclass(frozen=True)
class Choices:
    """What the user's flags settle."""

    inputs: list[str]
    label: str | None
    id: str | None
    provider: str | None
    model: str | None
    reading: dict[str, str]  # sheet, records and encoding


def write_config(dataset: Path | None, target: Path, choices: Choices) -> list[str]:
    """Writes the config, and returns what to tell the user."""
    vendor = {"claude": "anthropic", "gpt": "openai"}.get((choices.model or "").partition("-")[0])
    provider = choices.provider or vendor or _provider_with_key() or "local"
    if provider not in (*MODELS, "local"):
        raise UsageError(f"--provider: choose from {listing(MODELS)}, local.")
    embedded, starter = find_spec("onnxruntime") is not None, []
    if dataset is None:
        provider = "python" if provider == "local" and not embedded and not choices.provider else provider
        starter = ["examples.csv", *["classifier.py"][: provider == "python"]]
        dataset = target.with_name(starter[0])
    for path in (target, *map(target.with_name, starter)):
        if os.path.lexists(path):
            raise UsageError(
                f"{shown(path)}: already exists, and init never overwrites. Choose another place with -o."
            )
    try:
        for name in starter:
            write_atomic(target.with_name(name), [(files("evalrun") / "starter" / name).read_text("utf-8")])
        text, notes = _draft(dataset, target, choices, provider)
        # Tried before it is written, with a provider that needs nothing installed.
        trial = [("classifier.provider", "python"), ("classifier.function", lambda **_: None)]
        target.parent.mkdir(parents=True, exist_ok=True)
        notes += prepare(Source.parse(text, target), Options(overrides=trial), calling=False).outline.notes
        write_atomic(target, [text])
    except OSError as error:
        raise UsageError(
            f"{shown(target)}: cannot be written ({error.strerror}). Choose another place with -o."
        ) from None
    if provider == "local" and not embedded:
        notes.append("`local` needs its extra. In a clone of evalrun, run: pip install '.[local]'")
    return [f"Wrote {listing(shown(path) for path in (target, *map(target.with_name, starter)))}.", *notes]


def _provider_with_key() -> str | None:
    keyed = (
        name
        for name, wire in WIRES.items()
        if any(os.environ.get(key, "").strip() for key in wire.key_variables)
    )
    return next(keyed, None)


def _read(dataset: Path, choices: Choices) -> tuple[str, Columns]:
    problems, source = Problems(), Source.read({})
    settings = validate(
        DatasetSettings, {"path": str(dataset), **choices.reading}, source, ("dataset",), problems
    )
    flagged = [*choices.inputs, *filter(None, (choices.label, choices.id))]
    likely = [*flagged, "id", *_LABEL_NAMES.split("|"), *_INPUT_NAMES.split("|")]
    table = open_table(settings, Path(), [], problems, likely)
    rows = [row for _, row in table.rows]
    problems.check()
    if not rows:
        raise UsageError(f"{table.name}: has no rows. Add at least one example.")
    names = dict.fromkeys(name for row in rows for name in row)
    return table.name, {
        name: [
            "" if cells.is_blank(row.get(name)) else as_text(cells.spelt(cells.unwrapped(row[name])))
            for row in rows
        ]
        for name in names
    }


def _named(name: str, columns: Columns, flag: str) -> str:
    if not (found := find(name, columns)):
        raise UsageError(f"{flag}: {missing_column(name, columns, fix='')}")
    return found[0]


def _one(candidates: list[str], hints: str) -> list[str]:
    """Narrows the candidates by name, as far as that leaves any."""
    for test in (re.compile(hints).fullmatch, re.compile(hints).search):
        if named := [name for name in candidates if test(fold(name))]:
            return named
    return candidates


def _choose(name: str, columns: Columns, choices: Choices) -> tuple[list[str], str, str | None]:
    inputs = [_named(column, columns, "--input") for column in choices.inputs]
    distinct = {column: {fold(value) for value in values} - {""} for column, values in columns.items()}
    size = len(next(iter(columns.values())))
    ids = [
        column for column in columns if re.fullmatch(r"(.*[ _-])?id", fold(column)) and column not in inputs
    ]
    unique = next((column for column in ids if len(distinct[column]) == size), None)
    free = [column for column in columns if column not in inputs and column != unique and distinct[column]]
    if choices.label:
        label = _named(choices.label, columns, "--label")
    else:
        few = [
            column
            for column in free
            if 2 <= len(distinct[column]) <= MAX_LABELS
            and (len(distinct[column]) < size or re.fullmatch(_LABEL_NAMES, fold(column)))
            and not re.fullmatch(_INPUT_NAMES, fold(column))
            and not re.search(_NOT_GOLD, fold(column))
        ]
        few = [column for column in few if fold(column) == "label"] or _one(few, _LABEL_NAMES)
        if len(few) != 1:
            raise UsageError(
                f"{name}: cannot tell which column holds the label: {listing(few or columns)}. Add --label."
            )
        label = few[0]
    if fold(label) in distinct[label]:
        raise UsageError(
            f"{name}: '{label}' is both the label column's heading and one of its values. "
            "Give the file one header row, at the top."
        )
    if any(value.startswith(("{", "[")) for value in distinct[label]):
        raise UsageError(
            f"{name}: '{label}' holds lists or objects, and init proposes only plain labels. "
            "Export a CSV with one label to a row, or write a config with a `schema`."
        )
    if not 2 <= len(distinct[label]) <= MAX_LABELS:
        raise UsageError(
            f"{name}: '{label}' does not hold 2 to {MAX_LABELS:,} plain labels. Name another with --label."
        )
    if not inputs:
        length = {column: sum(map(len, columns[column])) for column in free if column != label}
        long = [column for column in length if 2 * length[column] >= max(length.values())]
        inputs = [column for column in length if fold(column) == "text"] or _one(long, _INPUT_NAMES)
        if len(inputs) != 1:
            raise UsageError(
                f"{name}: cannot tell which column is the input: {listing(inputs or columns)}. Add --input."
            )
    return inputs, label, _named(choices.id, columns, "--id") if choices.id else unique


def _quoted(text: str) -> str:
    """As YAML, which any other reader would also take for text."""
    plain = re.fullmatch(r"[A-Za-z_.][\w./-]*( [\w./-]+)*", text) and text.lower() not in _RESERVED
    return text if plain else json.dumps(text, ensure_ascii=not text.isprintable())


_RESERVED = {"true", "false", "yes", "no", "on", "off", "y", "n", "null", ".nan", ".inf"}


def _draft(dataset: Path, target: Path, choices: Choices, provider: str) -> tuple[str, list[str]]:
    name, columns = _read(dataset, choices)
    inputs, label, id_column = _choose(name, columns, choices)
    spellings = defaultdict[str, Counter[str]](Counter)
    for value in filter(None, columns[label]):
        value = re.sub(r"^(-?\d+)\.0$", r"\1", value.strip())  # as a data frame writes a whole number
        spellings[fold(value)][value] += 1
    labels = {found.most_common(1)[0][0]: found.total() for _, found in sorted(spellings.items())}
    baseline = max(labels.values()) / sum(labels.values())
    path = Path(os.path.relpath(dataset.resolve(), target.parent.resolve())).as_posix()

    lines = ["# Run it with `evalrun run`. `evalrun schema` describes every key."]
    lines += [f"name: {_quoted(dataset.stem)}", "dataset:"]
    reading = {
        "path": dataset.as_posix() if dataset.is_absolute() and path.startswith("../..") else path,
        **choices.reading,
    }
    lines += [f"  {key}: {_quoted(value)}" for key, value in reading.items()]
    listed = _quoted(inputs[0]) if len(inputs) == 1 else f"[{', '.join(map(_quoted, inputs))}]"
    lines += [f"  input: {listed}  # all that the classifier sees", f"  expected: {_quoted(label)}"]
    lines += [f"  id: {_quoted(id_column)}"] if id_column else []
    lines += ["classifier:", f"  provider: {provider}"]
    lines += [f"  model: {_quoted(model)}"] if (model := choices.model or MODELS.get(provider)) else []
    lines += ["  function: classifier.py:classify"] if provider == "python" else []
    if provider in HTTP_PROVIDERS:
        lines += ["  system: Choose the one label that fits the text best."]
        if len(inputs) > 1:
            lines += [
                "  prompt: |",
                *(f"    {variable(column)}: {{{{ {variable(column)} }}}}" for column in inputs),
            ]
    lines += ["  labels:  # after each colon, you can say what the label means"]
    lines += [f"    {_quoted(one)}:" for one in labels]
    lines += [
        "thresholds:",
        f"  accuracy: {(1 + baseline) / 2:.2f}  # halfway from the baseline, {baseline:.2f}, to perfect",
        "  # recall: 0.5  # a floor for every label",
    ]
    notes = [f"Input: {listing(inputs)}. Label: {label}, with {len(labels):,} labels. Provider: {provider}."]
    if rare := [one for one, rows in labels.items() if rows == 1]:
        notes.append(f"Labels with one row, which may be typos: {listing(rare)}.")
    return "\n".join(lines) + "\n", notes
