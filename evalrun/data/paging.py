"""Signs that a URL's reply is only one page of a dataset."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from evalrun.core.errors import UsageError
from evalrun.core.jsontext import is_number
from evalrun.core.yamltext import Plain, typed
from evalrun.data.table import Row

_MORE = re.compile(
    r"(has|is)?(more|next|truncated|continuation)(page|cursor|records)?(url|uri|link|token|cursor|page|offset)?"
)
_CURSOR = re.compile(r"offset|cursor|after")  # which some APIs also give on their last page
_LAST = re.compile(r"done|(is)?last(page)?")
_TOTAL = re.compile(r"(num)?(rows)?total(count|items|records|results|rows|elements|size)?|count")
_PAGES = re.compile(r"totalpages|pages|pagecount|lastpage")


def _entries(node: Any) -> Iterator[tuple[str, str, Any]]:
    """Each key outside the rows: as written, reduced to its letters, and its value."""
    for key, value in node.items() if isinstance(node, Mapping) else ():
        if not isinstance(value, list):
            name = re.sub(r"^@odata|^x-(wp-|pagination-)?|[^a-z]", "", key.lower())
            yield key, name, typed(Plain(value)) if isinstance(value, str) else value
            yield from _entries(value)


def check(name: str, envelope: Any, size: int) -> None:
    """`envelope` is the document around `size` rows, or the reply's headers."""
    entries = list(_entries(envelope))
    ended = any(_MORE.fullmatch(key) and value is False for _, key, value in entries)
    for written, key, value in entries:
        if key == "contentrange" and (found := re.fullmatch(r"(?:items )?\d+-\d+/(\d+)", str(value))):
            key, value = "total", int(found[1])
        if (
            (_MORE.fullmatch(key) and value)
            or (_CURSOR.fullmatch(key) and value and not ended)
            or (_LAST.fullmatch(key) and value is False)
            or (_TOTAL.fullmatch(key) and is_number(value) and value > size)
            or (_PAGES.fullmatch(key) and is_number(value) and value > 1)
            or (key == "link" and re.search(r'rel="?next', str(value)))
        ):
            raise UsageError(
                f"{name}: the reply says there are more pages ('{written}'), and part of a dataset would "
                "mislead. Ask for every row in one page, or export them to a file."
            )


def checked(name: str, headers: Mapping[str, str], rows: Iterator[Row]) -> Iterator[Row]:
    """The rows, and then the check of the headers against their number."""
    size = 0
    for size, row in enumerate(rows, 1):  # noqa: B007
        yield row
    check(name, headers, size)
