"""Delimited text and workbooks. The config's column names locate the header and the separator."""

import csv
import datetime
import io
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from evalrun.core.errors import Problems, UsageError, count, listing, suggest
from evalrun.core.files import MAX_DATASET_BYTES
from evalrun.data.table import MAX_CELL, DataFile, Row, find, missing_column

Line = tuple[int, list[Any]]
HEADER_SEARCH = 50  # rows
MAX_SHEET_CELLS = 100_000_000


class _ErrorCell(str):
    """A formula's error, such as #N/A."""


def _header(lines: list[Line], columns: Sequence[str]) -> tuple[tuple[float, ...], Line]:
    """The line most like the header, after how well it fits."""
    if columns:
        fits = [
            (sum(bool(find(name, map(str, cells))) for name in columns), (at, cells)) for at, cells in lines
        ]
        fit, line = max(fits, key=lambda pair: pair[0], default=(0, (1, [])))
        if fit:
            return (fit, 0, 0), line
    # With no names to go by, the header is the first line as wide as most rows.
    widths = [max((at for at, cell in enumerate(cells, 1) if cell != ""), default=0) for _, cells in lines]
    common = Counter(width for width in widths if width > 1).most_common(1)
    width = common[0][0] if common else 1
    line = next((line for line, size in zip(lines, widths, strict=True) if size >= width), (1, []))
    return (0, sum(len(cells) == len(line[1]) > 1 for _, cells in lines), width), line


def _rows(
    table: DataFile, header: Line, lines: Iterator[Line], columns: list[str], problems: Problems
) -> DataFile:
    at, names = header[0], [str(cell) for cell in header[1]]
    if not any(names):
        raise UsageError(f"{table.name}: is empty. Add a header and rows.")
    places, faults = {}, Problems()
    for column in columns or [name.strip() for name in names if name.strip()]:
        found = find(column, names)
        if len(found) == 1:
            places[column] = names.index(found[0])
        else:
            fault = (
                f"{len(found)} columns are named '{column}'. Rename one."
                if found
                else missing_column(column, names)
            )
            faults.append(f"{table.where(at)}: {fault}")
    faults.check()
    needed, width = max(places.values(), default=0) + 1, len(names)

    def miscounted(number: int, size: int) -> None:
        problems.append(
            f"{table.where(number)}: {count(size, 'cell')}, but the header has {width}. "
            "Put double quotes around text that holds the separator or a line break."
        )

    def rows() -> Iterator[Row]:
        sizes: dict[int, list[int]] = defaultdict(list)
        for number, cells in lines:
            if not any(cell.strip() for cell in cells):
                continue
            row = {column: cells[index] for column, index in places.items() if index < len(cells)}
            if len(cells) < needed or any(cells[width:]):
                miscounted(number, len(cells))
            elif columns and (
                broken := next((cell for cell in row.values() if isinstance(cell, _ErrorCell)), None)
            ):
                problems.append(f"{table.where(number)}: a cell holds the error {broken}. Fix its formula.")
            else:
                sizes[len(cells)].append(number)
                yield number, row
        # Empty cells past the header are padding if every row has them, and else the sign of a shift.
        for size, numbers in sizes.items():
            for number in numbers if size > max(width, min(sizes)) else ():
                miscounted(number, size)

    table.rows = rows()
    if at > 1:
        table.notes.append(f"The header is at {table.where(at)}; what is above it is not data.")
    return table


def _split(lines: Iterator[str], separator: str, first: int, **dialect: Any) -> Iterator[Line]:
    reader, number = csv.reader(lines, delimiter=separator, **dialect), first
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        raise _BadQuoting(number, str(error)) from None


class _BadQuoting(Exception):
    pass


def _lines(text: str, first: int = 1) -> Iterator[str]:
    # Unlike str.splitlines, this leaves U+2028 and its kin inside their cell.
    return islice(
        (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)), first - 1, None
    )


def _is_raw_tsv(text: str, first: int, width: int) -> bool:
    """Whether quotes are plain text here, as in a TSV that a database or a script wrote."""
    lines = [line for line in _lines(text, first) if line.strip()]
    if any(line.count("\t") != width - 1 for line in lines):
        return False
    cells = (cell for line in lines for cell in line.rstrip("\r\n").split("\t"))
    return any(cell.startswith('"') and not re.fullmatch(r'"(?:[^"]|"")*+"', cell) for cell in cells)


def _is_spaced(text: str, top: list[str], header: Line, separator: str) -> bool:
    """Whether a space after each separator is the file's style, as when typed by hand, and not its data."""
    at, names = header
    typed = all(f"{separator} " in line for line in top[at - 1 :] if separator in line)
    return typed and all(name.startswith(" ") for name in names[1:]) and not re.search(r"(?m)^ ", text)


def read_delimited(
    text: str, name: str, columns: list[str], likely: Sequence[str], problems: Problems
) -> DataFile:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    top = [line[:100_000] for line in islice(_lines(text), HEADER_SEARCH)]

    def candidate(separator: str) -> tuple[tuple[float, ...], Line, str]:
        # A heading may hold a line break and a title a stray quote, so try records, then single lines.
        records = list(_split(iter(top), separator, 1))
        alone = [line for at, text in enumerate(top, 1) for line in _split(iter([text]), separator, at)]
        return (
            *max(
                _header(records, columns or likely),
                _header(alone, columns or likely),
                key=lambda pair: pair[0][0],
            ),
            separator,
        )

    _, header, separator = max(map(candidate, ",;\t|"), key=lambda found: found[0])
    raw = separator == "\t" and _is_raw_tsv(text, header[0], len(header[1]))

    def lines() -> Iterator[Line]:
        quoting, spaced = (
            csv.QUOTE_NONE if raw else csv.QUOTE_MINIMAL,
            _is_spaced(text, top, header, separator),
        )
        dialect = {"strict": True, "quoting": quoting, "skipinitialspace": spaced}
        try:
            yield from islice(_split(_lines(text, header[0]), separator, header[0], **dialect), 1, None)
        except _BadQuoting as error:
            number, reason = error.args
            fix = "a quote is not closed, or text follows it. Double each quote inside a quoted cell."
            problems.append(
                f"{name}:{number}: "
                + (f"a cell is over the limit of {MAX_CELL:,} characters." if "limit" in reason else fix)
            )

    return _rows(DataFile(name, f"{name}:", iter(()), textual=True), header, lines(), columns, problems)


def _cell_text(value: Any) -> str:
    """A cell as the spreadsheet would export it."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e21 else f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return _ErrorCell(value.value) if hasattr(value, "value") else str(value)


def _check_size(data: bytes, name: str) -> None:
    """A small workbook can unpack to gigabytes, or reach them with one cell in the far corner."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        if sum(part.file_size for part in book.infolist()) > MAX_DATASET_BYTES:
            raise UsageError(
                f"{name}: unpacks past the limit of {MAX_DATASET_BYTES // 10**6} MB. Export a CSV."
            )
        for part in book.namelist():
            if "worksheets/" in part and part.endswith(".xml"):
                rows = columns = 0
                for cell in re.finditer(rb'\br="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>', book.read(part)):
                    column = sum((letter - 64) * 26**power for power, letter in enumerate(cell[1][::-1]))
                    rows, columns = max(rows, int(cell[2])), max(columns, column)
                if rows * columns > MAX_SHEET_CELLS:
                    raise UsageError(
                        f"{name}: a sheet spans over the limit of {MAX_SHEET_CELLS:,} cells. "
                        "Delete the stray ones."
                    )


def read_workbook(
    data: bytes, name: str, sheet: str | None, columns: list[str], likely: Sequence[str], problems: Problems
) -> DataFile:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        _check_size(data, name)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        titles = [
            entry.name
            for entry in book.sheets_metadata
            if entry.typ == SheetTypeEnum.WorkSheet and (sheet or entry.visible == SheetVisibleEnum.Visible)
        ]
        if sheet is not None and not find(sheet, titles):
            raise UsageError(f"{name}: no sheet '{sheet}'. {suggest(sheet, titles)}")
        grids: dict[str, Any] = {
            title: book.get_sheet_by_name(title, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for title in (titles if sheet is None else find(sheet, titles))
        }
    except (UsageError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a panic in the Rust reader is no Exception
        raise UsageError(
            f"{name}: cannot be opened as a workbook ({error}). Save it again, with no password."
        ) from None

    def lines(title: str) -> Iterator[Line]:
        return ((at, [_cell_text(cell) for cell in cells]) for at, cells in enumerate(grids[title], 1))

    headers = {
        title: _header(list(islice(lines(title), HEADER_SEARCH)), columns or likely) for title in grids
    }
    if not headers:
        raise UsageError(f"{name}: has no visible sheet. Name one with dataset.sheet.")
    fitting = [
        title
        for title, (fit, _) in headers.items()
        if (fit[0] == len(columns) if columns else fit[0] > 1 or fit[1] > 2)
    ]
    if len(fitting) > 1:
        raise UsageError(
            f"{name}: several sheets could hold the rows: {listing(fitting)}. "
            "Name one with dataset.sheet (--sheet for init)."
        )
    title = max(headers, key=lambda title: headers[title][0])
    table = DataFile(name, f"{name}, sheet {title}, row ", iter(()), textual=True)
    header = headers[title][1]
    return _rows(table, header, islice(lines(title), header[0], None), columns, problems)
