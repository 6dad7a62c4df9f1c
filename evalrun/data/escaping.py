"""Escapes CSV cells that a spreadsheet would run as formulas, in a way that evalrun can undo.

Such a cell gets a leading apostrophe. So does a cell that already looks escaped, such as `'@x`, so that
removing one apostrophe always gives the original.

In anyone else's CSV a leading apostrophe is data. So a file says that its cells are escaped by how its header
is written: after a byte-order mark, every heading is in quotes except the last. Every CSV reader accepts that
header, and no other CSV writer produces it, since they quote either all text or only what needs it.
"""

import re
from collections.abc import Sequence

BYTE_ORDER_MARK = "\ufeff"  # without it, Excel reads UTF-8 as a Windows code page
# A formula starts with =, +, - or @, or one of their fullwidth forms.
_FORMULA = r"[\t\r]|\s*[-=+@\uff1d\uff0b\uff0d\uff20]"
_NEEDS_ESCAPING = re.compile(rf"'*(?:{_FORMULA})|'+\s*\Z")
_MARKED_HEADER = re.compile(
    BYTE_ORDER_MARK.encode() + rb'(?:"(?:[^"]|"")*+",)*"[^",;\t\r\n]*",[^",;\t\r\n]+\r?\n'
)


class BlankText(str):
    """Text that is empty or all spaces, where a blank cell would otherwise be read as a missing value."""


def escape(text: str) -> str:
    """Return text as a CSV cell that a spreadsheet does not run: `=1+1` becomes `'=1+1`."""
    return f"'{text}" if isinstance(text, BlankText) or _NEEDS_ESCAPING.match(text) else text


def unescape(cell: str) -> str:
    """Return the text that `escape` turned into this cell."""
    if not cell.startswith("'"):
        return cell
    text = cell[1:]
    if not text.strip():
        return BlankText(text)
    return text if _NEEDS_ESCAPING.match(text) else cell


def marked_header(headings: Sequence[str]) -> str:
    """Return the first line of a CSV file whose cells evalrun unescapes when it reads them.

    There must be two headings or more, and the last two must hold no quote, separator or line break.
    Otherwise the line is still a valid header, but it does not mark the file.
    """
    cells = ['"' + escape(heading).replace('"', '""') + '"' for heading in headings]
    if not re.search(r'[",\r\n]', headings[-1]):
        cells[-1] = escape(headings[-1])
    return BYTE_ORDER_MARK + ",".join(cells) + "\r\n"


def marked_header_in(data: bytes) -> bytes | None:
    """Return the line from `marked_header` that a file starts with, or None if it starts otherwise."""
    found = _MARKED_HEADER.match(data)
    return found[0] if found else None
