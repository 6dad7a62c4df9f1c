"""Recognises a report that any release of evalrun wrote, from how its file begins.

`outputs.py` uses this to tell an old report, which it may overwrite, from a file of the user's.
"""

import csv
import re
from pathlib import Path

from evalrun.data.answer_files import is_answer_file
from evalrun.data.table import MAX_CELL_LENGTH
from evalrun.store.migrations import UNMARKED_REPORT_STARTS

_CHARACTERS_READ = 1_000_000  # large, since a CSV header has two columns for each scored field
_RUN_ID = r'"\d{8}-\d{6}-[0-9a-f]+"'
_TEXT = r'"(?:[^"\\]|\\.)*"'

_RUN_START = rf'"format": \d+, "status": "\w+", "verdict": {_TEXT}, "id": '
# The first keys of each kind of JSON report. A space matches any whitespace, in case it was reformatted.
_JSON_STARTS = [
    _RUN_START,
    r'"passed": \w+, "added": \d+, "removed": ',  # a comparison
    r'"passed": false, "status": "incomplete", "reason": ',  # `improve`, cut short
    rf'"status": "\w+", "best": (?:null|{_TEXT}), "cheapest": ',  # a sweep
    r'"exit_code": \d+, "runs": \[ \{ "config": ',  # several configs
    rf'"runs": \[ (?:\] \}} \Z|\{{ "id": {_RUN_ID})',  # `runs`
    rf'"verdict": {_TEXT}, "(?:run|cheap)": {_RUN_ID}',  # `route`
    rf'"passed": \w+, "status": "\w+", "verdict": {_TEXT}, "queue": ',  # `audit`
    r'"dry_run": true, "request": ',
]
# A committed run file may start with a git conflict marker. Writing it again is how to resolve the conflict.
_CONFLICT = r"(?:<{7}.*\n)?"
_CSV_STARTS = [
    r'"id",(?:"(?:input|expected|output)\.(?:[^"]|"")*",)+"passed","score","confidence","differences",',
    r'"variant","run","classifier","status",',  # a sweep
    r'"config","status","exit_code","verdict"',  # several configs
    r'"line","id",(?:"input\.(?:[^"]|"")*",)+"expected","predicted",(?:"was",)?"passed","draws"\n',  # audit
]


def _json_pattern(starts: list[str]) -> str:
    return _CONFLICT + rf" \{{ (?:{'|'.join(starts)})".replace(" ", r"\s*")


_STARTS = {
    "json": _json_pattern(_JSON_STARTS),
    "sample file": _json_pattern([r'"format": \d+, "kind": "evalrun\ssample"']),
    "csv": rf"\ufeff(?:{'|'.join(_CSV_STARTS)})",
    "junit": r'<\?xml[^>]*>\s*<testsuites name="evalrun"',
    "markdown": r"<!-- evalrun -->",
    "html": r'<!doctype html>\s*<html lang="en">\s*<head>\s*<meta charset="utf-8">\s*<meta '
    r'name="generator" content="evalrun"',
}
_LAST_FIXED_COLUMN = "latency"  # in a CSV of examples; the user's custom measures follow it
_OPTIONAL_COLUMNS = ("escalated", "change", "was")


def is_own_report(kind: str, path: Path) -> bool:
    """Return whether a regular file holds an evalrun report of this kind. Raises `OSError`."""
    if kind == "answers":
        return is_answer_file(path)
    starts = "|".join(filter(None, [_STARTS[kind], UNMARKED_REPORT_STARTS.get(kind)]))
    return _begins_with(starts, path) and (kind != "csv" or not _has_added_notes(path))


def is_run_file(path: Path) -> bool:
    """Return whether a regular file holds a run, as `--json` writes it. Raises `OSError`."""
    return _begins_with(_json_pattern([_RUN_START]), path)


def _begins_with(pattern: str, path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        return re.match(pattern, file.read(_CHARACTERS_READ)) is not None


def _has_added_notes(path: Path) -> bool:
    """Return whether someone has edited a CSV report, such as by adding a column of notes."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        # This reader gives a float for each unquoted cell, and refuses one that is not a number.
        rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
        try:
            header = next(rows)
            first = header.index(_LAST_FIXED_COLUMN) + 1 if header[0] == "id" else len(header)
            measures = [
                index for index in range(first, len(header)) if header[index] not in _OPTIONAL_COLUMNS
            ]
            return any(
                len(row) != len(header)
                or any(isinstance(row[index], str) and row[index] for index in measures)
                for row in rows
            )
        except (ValueError, csv.Error):
            return True
