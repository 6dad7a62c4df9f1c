"""Escapes CSV cells that a spreadsheet would run as formulas, in a way that evalrun can undo.

Such a cell gets a leading apostrophe. So does a cell that already looks escaped, such as `'@x`, so that
removing one apostrophe always gives the original.
"""

import re

BYTE_ORDER_MARK = "\ufeff"  # without it, Excel reads UTF-8 as a Windows code page
# A formula starts with =, +, - or @, or one of their fullwidth forms.
_FORMULA = r"[\t\r]|\s*[-=+@\uff1d\uff0b\uff0d\uff20]"
_NEEDS_ESCAPING = re.compile(rf"'*(?:{_FORMULA})|'+\s*\Z")
# It starts as a formula may, but a spreadsheet reads it as the number that it is.
NEGATIVE_NUMBER = re.compile(r"-[0-9]+(?:[.,][0-9]+)?(?:[eE][-+]?[0-9]+)?")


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


def is_formula(cell: str) -> bool:
    """Return whether a spreadsheet could run this cell, which shows that it has not been escaped."""
    return bool(re.match(_FORMULA, cell)) and not NEGATIVE_NUMBER.fullmatch(cell)
