"""What delimited text and workbooks share: finding the header in a grid of cells, and the rows under it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalrun.core.errors import Problems, UsageError, count
from evalrun.data.table import DataFile, Row, find, missing_column

HEADER_SEARCH = 50  # The header must be within this many lines of the top.

# A line's number and its cells. Like a Row, it is a plain tuple because a file may hold millions.
Line = tuple[int, list[str]]


class ErrorCell(str):
    """A formula's error, such as #N/A."""


class Fit(NamedTuple):
    """The evidence that a line is the header. A greater Fit is a better one, compared field by field."""

    named_columns: int = 0  # how many of the wanted columns the line names
    aligned_lines: int = 0  # if it names none: how many lines have as many cells as it has
    usual_width: int = 0  # if it names none: how many cells most lines fill


class Header(NamedTuple):
    number: int  # of its line
    names: list[str]
    fit: Fit


def find_header(lines: list[Line], columns: Sequence[str]) -> Header:
    """The first line that names the most `columns`. If no line names any, it is found by its width."""
    best = None
    most_named = 0
    for number, cells in lines:
        named = sum(1 for column in columns if find(column, cells))
        if named > most_named:
            best = Header(number, cells, Fit(named_columns=named))
            most_named = named
    return best or _header_by_width(lines)


def _header_by_width(lines: list[Line]) -> Header:
    """The first line that is as wide as most lines, which passes over a title above the table."""
    widths = Counter(_filled_width(cells) for _, cells in lines)
    usual_width = next((width for width, _ in widths.most_common() if width > 1), 1)
    for number, cells in lines:
        if _filled_width(cells) >= usual_width:
            # Any separator that is not in the text gives lines of one cell, so those prove nothing.
            aligned = sum(1 for _, other in lines if len(other) == len(cells) and len(other) > 1)
            return Header(number, cells, Fit(aligned_lines=aligned, usual_width=usual_width))
    return Header(1, [], Fit(usual_width=usual_width))


def _filled_width(cells: list[str]) -> int:
    """The number of cells, not counting empty ones at the end."""
    return max((position for position, cell in enumerate(cells, 1) if cell), default=0)


def read_grid(
    name: str, place: str, header: Header, lines: Iterator[Line], columns: list[str], problems: Problems
) -> DataFile:
    """Reads the `lines` under a header. With no `columns`, every column that has a name is read."""
    if not any(header.names):
        raise UsageError(f"{name}: is empty. Add a header and rows.")
    notes = []
    if header.number > 1:
        notes.append(f"The header is at {place}{header.number}; what is above it is not data.")
    rows = _RowReader(place, header, columns, problems).read(lines)
    return DataFile(name, place, rows, textual=True, notes=notes)


def _column_indexes(place: str, header: Header, columns: list[str]) -> dict[str, int]:
    """Where each column is in the header. One that is not there exactly once is a UsageError."""
    if not columns:
        columns = [name.strip() for name in header.names if name.strip()]
    where = f"{place}{header.number}"
    indexes = {}
    faults = Problems()
    for column in columns:
        found = find(column, header.names)
        if len(found) == 1:
            indexes[column] = header.names.index(found[0])
        elif found:
            faults.append(f"{where}: {len(found)} columns are named '{column}'. Rename one.")
        else:
            faults.append(f"{where}: {missing_column(column, header.names)}")
    faults.check()
    return indexes


class _RowReader:
    """Turns lines into rows, and reports the lines that do not fit the header."""

    def __init__(self, place: str, header: Header, columns: list[str], problems: Problems) -> None:
        self.place = place
        self.problems = problems
        self.width = len(header.names)
        self.indexes = _column_indexes(place, header, columns)
        # When every column is read, an error may be in one that nobody will use.
        self.refuses_errors = bool(columns)

    def read(self, lines: Iterator[Line]) -> Iterator[Row]:
        fewest_cells = max(self.indexes.values(), default=0) + 1
        numbers_by_size: dict[int, list[int]] = defaultdict(list)
        for number, cells in lines:
            if not any(map(str.strip, cells)):
                continue
            if len(cells) < fewest_cells or any(cells[self.width :]):
                self.report_size(number, len(cells))
                continue
            row = {column: cells[index] for column, index in self.indexes.items()}
            error = _first_error(row)
            if error and self.refuses_errors:
                self.report(number, f"a cell holds the error {error}. Fix its formula.")
                continue
            numbers_by_size[len(cells)].append(number)
            yield number, row
        self.report_shifted(numbers_by_size)

    def report_shifted(self, numbers_by_size: dict[int, list[int]]) -> None:
        """Reports the rows that have more empty cells past the header than other rows have.

        On every row, such cells are padding. On only some, a stray separator has pushed those rows along.
        """
        shortest = min(numbers_by_size, default=0)
        for size, numbers in numbers_by_size.items():
            if size > self.width and size > shortest:
                for number in numbers:
                    self.report_size(number, size)

    def report_size(self, number: int, size: int) -> None:
        self.report(
            number,
            f"{count(size, 'cell')}, but the header has {self.width}. "
            "Put double quotes around text that holds the separator or a line break.",
        )

    def report(self, number: int, problem: str) -> None:
        self.problems.append(f"{self.place}{number}: {problem}")


def _first_error(row: dict[str, str]) -> ErrorCell | None:
    for cell in row.values():
        if isinstance(cell, ErrorCell):
            return cell
    return None
