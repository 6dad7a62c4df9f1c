"""Excel workbooks. The config's column names locate the sheet and its header."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from evalrun.core.errors import Problems, UsageError, listing, suggest
from evalrun.core.files import MAX_DATASET_BYTES
from evalrun.data.grids import HEADER_SEARCH, ErrorCell, Fit, Header, Line, find_header, read_grid
from evalrun.data.table import DataFile, find

MAX_SHEET_CELLS = 100_000_000

# This matches the XML tag of a cell with content, such as `<c r="B7">`. An empty cell's tag ends in `/>`.
_FILLED_CELL = re.compile(rb'\br="(?P<column>[A-Z]{1,3})(?P<row>\d{1,9})"[^>]*(?<!/)>')

_SheetValues = list[list[Any]]  # a sheet's rows, with the types that the workbook gives its cells


def read_workbook(
    data: bytes, name: str, sheet: str | None, columns: list[str], likely: Sequence[str], problems: Problems
) -> DataFile:
    """Reads the named sheet, or else the visible one that has the columns.

    With no `columns` all are read, and the `likely` names help to find the header.
    """
    try:
        _check_size(data, name)
        sheets = _load_sheets(data, name, sheet)
    except (UsageError, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic in the Rust reader is no Exception.
        raise UsageError(
            f"{name}: cannot be opened as a workbook ({error}). Save it again, with no password."
        ) from None
    headers = {}
    for title, values in sheets.items():
        top = list(islice(_lines(values), HEADER_SEARCH))
        headers[title] = find_header(top, columns or likely)
    title = _choose_sheet(headers, name, columns)
    header = headers[title]
    under_header = islice(_lines(sheets[title]), header.number, None)
    return read_grid(name, f"{name}, sheet {title}, row ", header, under_header, columns, problems)


def _check_size(data: bytes, name: str) -> None:
    """Refuses a workbook that would fill memory, by unpacking to gigabytes or by a cell in a far corner."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        if sum(part.file_size for part in book.infolist()) > MAX_DATASET_BYTES:
            raise UsageError(
                f"{name}: unpacks past the limit of {MAX_DATASET_BYTES // 10**6} MB. Export a CSV."
            )
        for path in book.namelist():
            is_sheet = "worksheets/" in path and path.endswith(".xml")
            if is_sheet and _cells_spanned(book.read(path)) > MAX_SHEET_CELLS:
                raise UsageError(
                    f"{name}: a sheet spans over the limit of {MAX_SHEET_CELLS:,} cells. "
                    "Delete the stray ones."
                )


def _cells_spanned(sheet_xml: bytes) -> int:
    """The size of the rectangle from A1 that holds every filled cell, all of which the reader allocates."""
    last_row = 0
    last_column = 0
    for cell in _FILLED_CELL.finditer(sheet_xml):
        last_row = max(last_row, int(cell["row"]))
        last_column = max(last_column, _column_number(cell["column"]))
    return last_row * last_column


def _column_number(letters: bytes) -> int:
    """A is 1, Z is 26 and AA is 27."""
    number = 0
    for letter in letters:
        number = number * 26 + (letter - ord("A") + 1)
    return number


def _load_sheets(data: bytes, name: str, sheet: str | None) -> dict[str, _SheetValues]:
    """The sheets that may hold the rows, by title. A hidden sheet counts only if it is named."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    worksheets = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
    titles = [entry.name for entry in worksheets if sheet or entry.visible == SheetVisibleEnum.Visible]
    if sheet is not None:
        named = find(sheet, titles)
        if not named:
            raise UsageError(f"{name}: no sheet '{sheet}'. {suggest(sheet, titles)}")
        titles = named
    sheets: dict[str, _SheetValues] = {}
    for title in titles:
        worksheet = book.get_sheet_by_name(title, load_merged_cells=False)
        # Empty rows at the top are kept, so that row numbers are those that the user sees.
        sheets[title] = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
    return sheets


def _choose_sheet(headers: dict[str, Header], name: str, columns: list[str]) -> str:
    """The title of the sheet whose header fits best. It is a UsageError if several could hold the rows."""
    if not headers:
        raise UsageError(f"{name}: has no visible sheet. Name one with dataset.sheet.")
    fitting = [title for title, header in headers.items() if _could_hold_rows(header.fit, columns)]
    if len(fitting) > 1:
        raise UsageError(
            f"{name}: several sheets could hold the rows: {listing(fitting)}. "
            "Name one with dataset.sheet (--sheet for init)."
        )
    return max(headers, key=lambda title: headers[title].fit)


def _could_hold_rows(fit: Fit, columns: list[str]) -> bool:
    if columns:
        return fit.named_columns == len(columns)
    # With no columns to look for, two likely names or three lines of a table are enough.
    return fit.named_columns >= 2 or fit.aligned_lines >= 3


def _lines(values: _SheetValues) -> Iterator[Line]:
    for number, row in enumerate(values, 1):
        yield number, [_cell_text(value) for value in row]


def _cell_text(value: Any) -> str:
    """A cell as the spreadsheet would export it."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        if value.is_integer() and abs(value) < 1e21:
            return str(int(value))
        return f"{value:.15g}"  # A spreadsheet keeps 15 significant digits.
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if hasattr(value, "value"):  # Of the reader's types, only a formula's error has this attribute.
        return ErrorCell(value.value)
    return str(value)
