"""Draws blocks for a terminal or a CI log."""

import contextlib
import os
import re
from collections.abc import Iterable
from typing import TextIO

from rich import table as rich_table
from rich.console import Console
from rich.padding import Padding
from rich.text import Text as RichText

from evalrun.reports.blocks import Block, Cases, Code, Table, Text, plain
from evalrun.reports.report import Report

_STYLES = {"": "", "strong": "bold", "dim": "dim", "good": "green", "warn": "yellow", "bad": "red"}
# Applied after wrapping, which can move any word to the start of a line.
_COMMAND_START = re.compile(r"^((?:\s|\x1b\[[\d;]*m)*:)(?=:)", re.M)
_COMMAND_ANYWHERE = re.compile(r"##(?=\w*\[)")


def defuse(text: str) -> str:
    """So that no CI runner takes a line of the log for a command."""
    return _COMMAND_ANYWHERE.sub("# #", _COMMAND_START.sub(r"\1 ", text))


def write(stream: TextIO, text: str) -> None:
    """Whatever the stream's encoding, and whether or not anyone still reads it."""
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError:
        # Python would flush again at exit, fail, and change the exit code.
        with contextlib.suppress(OSError, ValueError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(stream: TextIO, message: str) -> None:
    write(stream, defuse(plain(message)) + "\n")


def _table(block: Table) -> rich_table.Table:
    table = rich_table.Table(box=None, pad_edge=False, header_style="bold")
    for index, heading in enumerate(block.header):
        words = index in block.words
        table.add_column(
            RichText(plain(heading)), justify="left" if words else "right", no_wrap=not words, overflow="fold"
        )
    for index, row in enumerate(block.rows):
        table.add_row(
            *(RichText(plain(cell)) for cell in row), style=_STYLES[block.tones[index] if block.tones else ""]
        )
    return table


def _draw(console: Console, block: Block) -> None:
    if isinstance(block, Text):
        console.line(block.gap)
        console.print(RichText(plain(block.text), _STYLES[block.tone]))
        return
    console.line()
    if block.title:
        console.print(RichText(plain(block.title), "bold"))
    if isinstance(block, Table):
        console.print(_table(block))
    elif isinstance(block, Cases):
        for heading, *lines in block.cases:
            console.print(Padding(RichText(plain(heading)), (0, 0, 0, 2)))
            for line in lines:
                console.print(Padding(RichText(plain(line), "dim"), (0, 0, 0, 4)))
    elif isinstance(block, Code):
        console.print(RichText("\n".join(map(plain, block.text.rstrip().split("\n")))), soft_wrap=True)


def show(stream: TextIO, blocks: Iterable[Block], last: Text | None = None) -> None:
    console = Console(file=stream, highlight=False, markup=False, emoji=False)
    console.width = min(console.width, 120)
    with console.capture() as capture:
        for block in blocks:
            _draw(console, block)
        if last:  # never wrapped, so that `tail -1` gives all of it
            console.line()
            console.print(RichText(plain(last.text), f"bold {_STYLES[last.tone]}"), soft_wrap=True)
    write(stream, defuse(re.sub(r"(?m)(?<! ) +$", "", capture.get().lstrip("\n"))))


def show_report(stream: TextIO, report: Report) -> None:
    opening = Text(f"{report.title}: {report.subject}", "strong")
    show(stream, [opening, *report.blocks], Text(report.verdict, report.tone))
