"""A report as Markdown, for a pull-request comment or a step summary."""

import re
from collections.abc import Iterator

from evalrun.reports.blocks import Block, Cases, Table, Text, plain
from evalrun.reports.report import Report

MARK = "<!-- evalrun -->\n"  # by which a later command knows the file, and a bot its comment
COMMENT_BYTES = 60_000  # GitHub takes 65,536 characters in a comment
TABLE_ROWS = 30
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#=/]")
# No escape stops a mention, an issue link or a bare URL, but a space of no width inside one does.
_LINKED = re.compile(r"(@|[#!](?=\d)|:(?=//)|\bwww(?=\.)|\bGH-(?=\d))", re.I)


def escape(text: str) -> str:
    text = _LINKED.sub("\\1\u200b", plain(text).strip())
    text = re.sub(r"^(\d+)(?=[.)] )", r"\1\\", _MARKUP.sub(r"\\\g<0>", text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _table(block: Table) -> Iterator[str]:
    if block.title:
        yield f"**{escape(block.title)}**\n"
    yield "| " + " | ".join(map(escape, block.header)) + " |"
    yield "|" + "".join(":--|" if index in block.words else "--:|" for index in range(len(block.header)))
    for index, row in enumerate(block.rows[:TABLE_ROWS]):
        bold = bool(block.tones) and block.tones[index] == "bad"
        yield "| " + " | ".join(f"**{cell}**" if bold and cell else cell for cell in map(escape, row)) + " |"
    if len(block.rows) > TABLE_ROWS:
        yield f"\nAnd {len(block.rows) - TABLE_ROWS:,} more rows."


def _lines(block: Block) -> Iterator[str]:
    if isinstance(block, Text):
        yield f"**{escape(block.text)}**" if block.tone == "strong" else escape(block.text)
    elif isinstance(block, Table):
        yield from _table(block)
    elif isinstance(block, Cases):
        yield f"<details><summary>{escape(block.title).replace(chr(92), '')}</summary>\n"
        yield from ("- " + "<br>".join(map(escape, case)) for case in block.cases)
        yield "\n</details>"
    else:
        yield f"{escape(block.title)}\n"
        yield from (f"    {plain(line)}" for line in block.text.rstrip().split("\n"))


def render(report: Report, room: int = COMMENT_BYTES) -> str:
    """The verdict and the thresholds come first, so they are the last to be left out for want of `room`."""
    gate = [block for block in report.blocks if isinstance(block, Table) and block.header[0] == "threshold"]
    parts = [f"### {escape(report.title)}: {escape(report.verdict)}", escape(report.subject)]
    parts += [
        "\n".join(_lines(block)) for block in [*gate, *(one for one in report.blocks if one not in gate)]
    ]
    cut = "Some sections were too long to include."
    kept, room = [], room - len(cut) - 2
    for part in parts:
        if (size := len(part.encode()) + 2) <= room:
            kept.append(part)
            room -= size
    return "\n\n".join(kept + [cut] * (len(kept) < len(parts))) + "\n" if kept else ""
