"""Signs that a file's rows are not what they seem: a header that is a row, or rows that were rejected."""

import re

from evalrun.config.output import fold
from evalrun.core.errors import UsageError, listing
from evalrun.data.guessing.columns import INPUT_NAMES, LABEL_NAMES, WHOLE_LABEL_NAMES, Column, Columns

_PRODIGY_ANSWERS = {"accept", "reject", "ignore"}
_ACCEPTS = re.compile(r"accept(ed)?|approved?|confirmed|verified")
_REJECTS = re.compile(r"reject(ed)?|ignored?|skip(ped)?|discard(ed)?|cancell?ed|pending")
_VERDICT_NAMES = r"accept|approv|confirm|verified|valid|reject|ignore|skip|discard|cancel"
_YES_AND_NO = ({"true", "false"}, {"yes", "no"}, {"1", "0"}, {"y", "n"})
_CODE_NAME = re.compile(r"[^\W\d]\w*[\d_]\w*")  # such as v1 or customer_note
_LONGEST_HEADING = 3  # words
_ENOUGH_ROWS = 20  # for it to be no accident that the first line is the shortest


def check_header(file: Columns) -> None:
    """Stops unless something shows that the first line is a header. Taken for one, a row would be lost."""
    if any(map(_is_a_heading, file.all)) and not any(map(_heads_its_own_value, file.all)):
        return
    if any(column.is_named("label|text") for column in file.all):
        return
    wordiest = max(file.all, key=lambda column: column.words)
    rest = [column for column in file.all if column is not wordiest]
    label = min(rest, key=lambda column: len(column.distinct), default=None)
    known = {wordiest: "text", label: "label"}
    names = [known.get(column, f"column{number}") for number, column in enumerate(file.all, 1)]
    cells = listing(column.path for column in file.all)
    raise UsageError(
        f"{file.name}: its first line may be data, with no header row: {cells}. "
        f"If so, name the cells in order, as in --columns {','.join(names)}. If it is a header, add --label."
    )


def _heads_its_own_value(column: Column) -> bool:
    return fold(column.path) in column.distinct


def _is_a_heading(column: Column) -> bool:
    heading = fold(column.path)
    if re.fullmatch(f"id|{WHOLE_LABEL_NAMES}|{INPUT_NAMES}", heading):
        return True
    if _is_unlike_its_texts(heading, column):
        return True
    if column.distinct and all(map(_is_a_number, column.distinct)):
        return re.search(r"\d", heading) is None or _CODE_NAME.fullmatch(heading) is not None
    # A name as programs give them, over cells that are prose.
    return _CODE_NAME.fullmatch(heading) is not None and column.words >= 2


def _is_unlike_its_texts(heading: str, column: Column) -> bool:
    """A few words with no full stop, over texts that are all longer."""
    words = len(heading.split())
    if words > _LONGEST_HEADING or not heading[-1].isalnum():
        return False
    is_shortest = all(len(text.split()) > words for text in column.texts)
    is_named_like_one = re.search(rf"\b({INPUT_NAMES})$", heading) is not None
    return is_shortest and (is_named_like_one or len(column.texts) >= _ENOUGH_ROWS)


def _is_a_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?\d[\d.,]*", text) is not None


def is_a_verdict(column: Column) -> bool:
    """Whether it may say that a row's label was accepted or rejected."""
    if column.is_nested or column.is_a_models or column.hints_at(LABEL_NAMES):
        return False
    values = column.distinct
    if values and values <= _PRODIGY_ANSWERS:
        return True
    in_words = any(map(_ACCEPTS.fullmatch, values)) and any(map(_REJECTS.fullmatch, values))
    is_few = len(values) <= 6
    return (in_words and is_few) or (column.hints_at(_VERDICT_NAMES) and values in _YES_AND_NO)


def accepted_only(file: Columns, others: list[Column]) -> dict[str, list[str | None]]:
    """The `where` that keeps only accepted rows. It stops where a column may or may not mean that."""
    conditions: dict[str, list[str | None]] = {}
    for column in filter(is_a_verdict, others):
        if not column.distinct <= _PRODIGY_ANSWERS:
            values = listing(sorted(column.distinct))
            raise UsageError(
                f"{file.name}: '{column.path}' may say which labels were rejected: {values}. "
                f"Name the rows to keep with --where '{column.path}=VALUE', once for each value."
            )
        conditions[column.path] = ["accept"]
    return conditions
