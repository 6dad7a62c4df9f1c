"""Draws blocks for a terminal or a CI log."""

import re
from collections.abc import Iterable
from typing import TextIO

from rich import table as rich_table
from rich.console import Console, JustifyMethod
from rich.padding import Padding
from rich.text import Text as RichText

from evalrun.reports.blocks import Block, Cases, Table, Text, plain
from evalrun.reports.report import Report
from evalrun.reports.streams import defuse, write

MAX_WIDTH = 120
_TRAILING_SPACES = re.compile(r"(?<! ) +$", re.M)
_STYLES = {"": "", "strong": "bold", "dim": "dim", "good": "green", "warn": "yellow", "bad": "red"}


def _table(block: Table) -> rich_table.Table:
    table = rich_table.Table(box=None, pad_edge=False, header_style="bold")
    for index, heading in enumerate(block.header):
        words = index in block.words
        justify: JustifyMethod = "left" if words else "right"
        table.add_column(RichText(plain(heading)), justify=justify, no_wrap=not words, overflow="fold")
    for index, row in enumerate(block.rows):
        cells = [RichText(plain(cell)) for cell in row]
        table.add_row(*cells, style=_STYLES[block.tone_of(index)])
    return table


def _indented(text: str, depth: int, style: str = "") -> Padding:
    return Padding(RichText(plain(text), style), (0, 0, 0, depth))


def _draw(console: Console, block: Block) -> None:
    if isinstance(block, Text):
        if block.gap:
            console.line()
        console.print(RichText(plain(block.text), _STYLES[block.tone]))
        return
    console.line()
    if block.title:
        console.print(RichText(plain(block.title), "bold"))
    if isinstance(block, Table):
        console.print(_table(block))
    elif isinstance(block, Cases):
        for heading, *lines in block.cases:
            console.print(_indented(heading, 2))
            for line in lines:
                console.print(_indented(line, 4, "dim"))
    else:
        lines = [plain(line) for line in block.text.rstrip().split("\n")]
        console.print(RichText("\n".join(lines)), soft_wrap=True)


def show(stream: TextIO, blocks: Iterable[Block], last: Text | None = None) -> None:
    console = Console(file=stream, highlight=False, markup=False, emoji=False)
    console.width = min(console.width, MAX_WIDTH)
    with console.capture() as capture:
        for block in blocks:
            _draw(console, block)
        if last:  # never wrapped, so that `tail -1` gives all of it
            console.line()
            console.print(RichText(plain(last.text), f"bold {_STYLES[last.tone]}"), soft_wrap=True)
    text = _TRAILING_SPACES.sub("", capture.get().lstrip("\n"))
    write(stream, defuse(text))


def show_report(stream: TextIO, report: Report) -> None:
    blocks: list[Block] = [Text(f"{report.title}: {report.subject}", "strong")]
    for section in report.sections:
        blocks += section.for_text()
    show(stream, blocks, last=Text(report.verdict, report.tone))
