"""Turns rows into examples, with every problem named by its row."""

import contextlib
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from evalrun.config.load import Config, columns_of
from evalrun.config.settings import DatasetSettings
from evalrun.core.errors import Problems, UsageError, suggest
from evalrun.core.jsontext import as_text, digest
from evalrun.core.schemas import Shape
from evalrun.core.yamltext import typed
from evalrun.data import cells, documents
from evalrun.data.cells import BadCell, is_blank
from evalrun.data.selection import held_out, input_key
from evalrun.data.sources import open_table
from evalrun.data.table import MAX_CELL, DataFile, Row, find
from evalrun.records import Example, Json


@dataclass
class Dataset:
    """The whole file. The lists are parallel, and `Example.row` indexes them."""

    name: str
    place: str
    notes: list[str]
    examples: list[Example] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # line or record numbers
    holdout: list[bool] = field(default_factory=list)
    recorded: list[Any] = field(default_factory=list)

    def where(self, example: Example) -> str:
        return f"{self.place}{self.numbers[example.row]}"


def load_dataset(config: Config) -> Dataset:
    settings = config.dataset
    recorded = config.classifier.output if config.classifier.provider == "recorded" else None
    _check_fields(config, settings.expected, ("dataset", "expected"))
    _check_fields(config, recorded, ("classifier", "output"), config.output.confidence_field)
    columns = [*settings.input, *columns_of(settings.expected), *columns_of(recorded), *settings.slices]
    columns += [name for name in (settings.id, settings.also_accept, settings.split_column) if name]
    problems = Problems()
    table = open_table(settings, config.source.folder, list(dict.fromkeys(columns)), problems)
    return _Reader(config, settings, recorded, table).read(problems)


def load_shots(config: Config) -> Dataset:
    """The few-shot examples, which have the dataset's input and expected columns."""
    if not (given := config.classifier.examples):
        return Dataset("", "", [])
    path = given if isinstance(given, str) else None
    settings = DatasetSettings(path=path, input=config.dataset.input, expected=config.dataset.expected)
    columns, problems = list(dict.fromkeys([*settings.input, *columns_of(settings.expected)])), Problems()
    if path:
        table = open_table(settings, config.source.folder, columns, problems)
    else:
        table = documents.read_document(given, config.source.name, None, columns, problems)
    return _Reader(config, settings, None, table).read(problems)


def _check_fields(config: Config, mapping: Any, keys: tuple[str, str], extra: str | None = None) -> None:
    shape = config.output.shape
    Problems(
        f"{config.source.where(*keys, name)}: the schema has no such field. {suggest(name, shape.names)}"
        for name in (mapping if isinstance(mapping, dict) else ())
        if name != extra and not shape.child(name)
    ).check()


class _Reader:
    def __init__(self, config: Config, settings: DatasetSettings, recorded: Any, table: DataFile) -> None:
        self.settings, self.recorded, self.table, self.output = settings, recorded, table, config.output
        self.input_shape = Shape(config.input_schema) if config.input_schema else None
        self.marks: dict[str, set[str]] = defaultdict(set)
        self.answers: dict[tuple[bool, str], Json] = {}  # most files repeat a few labels
        self.ids: dict[str, int] = {}
        self.copies: Counter[str] = Counter()

    def read(self, problems: Problems) -> Dataset:
        dataset = Dataset(self.table.name, self.table.place, self.table.notes)
        for number, row in self.with_marks(self.table.rows):
            hidden = bool(self.settings.holdout or self.settings.split_column)
            try:
                given = self.input(row)
                hidden = self.is_holdout(row, given)
                example = Example(
                    self.id(row, given, number, hidden),
                    given,
                    self.answer(row, self.settings.expected, gold=True),
                    len(dataset.examples),
                    self.also_accept(row),
                    tuple(self.slice(row, column) for column in self.settings.slices),
                )
            except BadCell as error:
                value = "the value" if hidden else f"'{error.value}'"
                problems.append(f"{self.table.where(number)}: {error.message.replace('{}', value, 1)}")
                continue
            dataset.examples.append(example)
            dataset.numbers.append(number)
            dataset.holdout.append(hidden)
            if self.recorded is not None:
                dataset.recorded.append(self.answer(row, self.recorded, gold=False))
        label = self.output.label_field
        if label and any(label in example.expected for example in dataset.examples):
            problems.extend(
                f"{dataset.where(example)}: has no label. Fill it in, or delete the row."
                for example in dataset.examples
                if example.expected.get(label) is None
            )
        problems.check()
        if not dataset.examples:
            raise UsageError(f"{dataset.name}: has no rows. Add at least one example.")
        if all(is_blank(value) for example in dataset.examples for value in example.input.values()):
            raise UsageError(f"{dataset.name}: every row's input is empty. Check dataset.input.")
        self.conceal_slices(dataset)
        return dataset

    def conceal_slices(self, dataset: Dataset) -> None:
        """A slice's name is shown, so it must not be made from input that only the holdout has."""
        for index, column in enumerate(self.settings.slices):
            if find(column, self.settings.input):
                dev = {
                    example.slices[index] for example in dataset.examples if not dataset.holdout[example.row]
                }
                for example in dataset.examples:
                    if example.slices[index] not in dev:
                        slices = (*example.slices[:index], f"slice.{column}.*", *example.slices[index + 1 :])
                        dataset.examples[example.row] = replace(example, slices=slices)

    def with_marks(self, rows: Iterator[Row]) -> Iterable[Row]:
        """Reads ahead for the decimal marks of number columns: `1,250` alone does not say what it is."""
        shape, columns = self.output.shape, []
        for mapping in (self.settings.expected, self.recorded):
            pairs = (
                mapping.items()
                if isinstance(mapping, dict)
                else [(self.bare_field(mapping), mapping)]
                if mapping
                else []
            )
            columns += [column for name, column in pairs if name and (self.shape_of(name) or shape).is_number]
        if self.input_shape:
            columns += [
                name for name in self.input_shape.names if (self.input_shape.child(name) or shape).is_number
            ]
        if not columns:
            return rows
        kept = list(rows)
        for _, row in kept:
            for column in columns:
                if isinstance(cell := row.get(column), str) and (mark := cells.decimal_mark(cell)):
                    self.marks[column].add(mark)
        everywhere = set(chain.from_iterable(self.marks.values()))
        self.marks.update({column: self.marks[column] or everywhere for column in columns})
        return kept

    def input(self, row: Json) -> Json:
        given = {}
        for column in self.settings.input:
            value = cells.spelt(row.get(column))
            if value is None and self.input_shape is None:
                raise BadCell(f"has no '{column}'. Fill it in, or delete the row.")
            if len(value if isinstance(value, str) else as_text(value)) > MAX_CELL:
                raise BadCell(f"'{column}' is over the limit of {MAX_CELL:,} characters. Shorten it.")
            shape = self.input_shape.child(column) if self.input_shape else None
            if shape and isinstance(value, str) and shape.types and "string" not in shape.types:
                with contextlib.suppress(BadCell):  # left as text, for the input schema to reject
                    value = cells.conform(value, shape, self.marks[column], "")
            given[column] = value
        return given

    def is_holdout(self, row: Json, given: Json) -> bool:
        if column := self.settings.split_column:
            if (split := as_text(row.get(column)).strip().lower()) not in ("dev", "holdout"):
                raise BadCell(f"'{column}' must be dev or holdout. Fix the row.")
            return split == "holdout"
        return self.settings.holdout is not None and held_out(input_key(given), self.settings.holdout)

    def id(self, row: Json, given: Json, number: int, hidden: bool) -> str:
        column = self.settings.id
        if column and is_blank(row.get(column)):
            raise BadCell(f"has no '{column}'. Give the row an id.")
        if not column or (hidden and find(column, given)):  # an id is shown even for a holdout row
            name = digest(sorted(as_text(value).replace("\r\n", "\n") for value in given.values()))[:12]
            self.copies[name] += 1
            return name if self.copies[name] == 1 else f"{name}-{self.copies[name]}"
        value = row[column]
        name = as_text(
            int(value) if isinstance(value, float) and value.is_integer() else cells.spelt(value)
        ).strip()
        if self.ids.setdefault(name, number) != number:
            raise BadCell(
                f"the id '{name}' is also at {self.table.where(self.ids[name])}. Give each row its own."
            )
        return name

    def shape_of(self, name: str) -> Shape | None:
        extra = Shape({"type": "number"}) if name == self.output.confidence_field else None
        return self.output.shape.child(name) or extra

    def bare_field(self, column: str) -> str | None:
        """The output field that a lone column fills, when its cells are not whole objects."""
        named = find(column, self.output.shape.names)
        return named[0] if named else next(iter(self.output.wrap(None) or ()), None)

    def answer(self, row: Json, mapping: str | dict[str, str], *, gold: bool) -> Any:
        if isinstance(mapping, dict):
            return {
                name: self.value(row.get(column), name, column, gold=gold) for name, column in mapping.items()
            }
        cell = row.get(mapping)
        if type(cell) is str and (gold, cell) in self.answers:
            return self.answers[gold, cell]
        try:
            answer = self.whole(cell, mapping, gold=gold)
        except BadCell:
            if gold:
                raise
            return typed(cell)  # a bad recorded answer is the classifier's error, not the dataset's
        if type(cell) is str and len(self.answers) < 10_000:
            self.answers[gold, cell] = answer
        return answer

    def is_unanswered(self, cell: Any) -> bool:
        """Blank, unless it spells a label, as an unquoted `null` may."""
        return is_blank(cell) and not (cell is not None and str(cell) in self.output.options)

    def whole(self, cell: Any, column: str, *, gold: bool) -> Json:
        if self.is_unanswered(cell):
            noun = "label" if self.output.label_field else f"'{column}'"
            raise BadCell(f"has no {noun}. Fill it in, or delete the row.")
        name = self.bare_field(column)
        if isinstance(cell, str) and cell.lstrip().startswith("{") and cell not in self.output.options:
            cell = cells.parse_json(cell)
        shape = self.shape_of(name) if name and find(column, [name]) else None
        if isinstance(cell, dict) and not (shape and "object" in shape.types):
            keys = {key: next(iter(find(key, self.output.shape.names)), key) for key in cell}
            return {keys[key]: self.value(item, keys[key], "", gold=gold) for key, item in cell.items()}
        if name is None:
            raise BadCell("{} is not an object. Write dataset.expected as {output field: column}.", cell)
        return {name: self.value(cell, name, column, gold=gold)}

    def value(self, cell: Any, name: str, column: str, *, gold: bool) -> Any:
        """One top-level field. `column` is empty for a value that came inside an object."""
        shape = self.output.shape.child(name) if gold else self.shape_of(name)
        try:
            if shape is None:
                raise BadCell(f"the schema has no field '{name}'. {suggest(name, self.output.shape.names)}")
            if name == self.output.label_field:
                return None if self.is_unanswered(cell) else cells.label(cell, self.output.options)
            if column and self.table.textual and is_blank(cell):
                # A blank is an empty value only where the schema allows nothing emptier.
                needed = name in self.output.shape.required and not shape.nullable and not shape.enum
                return (
                    ([] if "array" in shape.types else cell if "string" in shape.types else None)
                    if needed
                    else None
                )
            return cells.conform(cell, shape, self.marks[column], f"{name}.")
        except BadCell:
            if gold:
                raise
            return typed(cell)

    def also_accept(self, row: Json) -> tuple[str, ...]:
        if not (column := self.settings.also_accept):
            return ()
        return tuple(map(as_text, cells.label_list(row.get(column), self.output.options)))

    def slice(self, row: Json, column: str) -> str:
        value = row.get(column)
        return sys.intern(
            f"slice.{column}.{'(blank)' if is_blank(value) else as_text(cells.spelt(value)).strip()}"
        )
