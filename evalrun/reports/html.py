"""A report as one page that needs nothing from the network."""

import base64
import hashlib
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, FunctionLoader, StrictUndefined

from evalrun.reports import blocks
from evalrun.reports.blocks import Block, Drawing
from evalrun.reports.report import Kind, Report

# A page is read from the top, so the gate comes first. In a terminal it comes last.
_ORDER: list[Kind] = ["overview", "thresholds", "notes", "comparison", "detail", "examples"]


class _Part(NamedTuple):
    """One or more sections under one heading."""

    kind: Kind
    heading: str
    contents: list[Block | Drawing]


def _asset(name: str) -> str:
    return (files("evalrun.reports") / "page" / name).read_text("utf-8")


def _parts(report: Report) -> list[_Part]:
    parts: list[_Part] = []
    for kind in _ORDER:
        for section in report.sections:
            contents = list(section.for_page()) if section.kind == kind else []
            if not contents:
                continue
            if parts and parts[-1].heading == section.heading:
                parts[-1].contents.extend(contents)
            else:
                parts.append(_Part(kind, section.heading, contents))
    return parts


def _macro(content: Block | Drawing) -> str:
    """The name of the template's macro that draws it."""
    return type(content).__name__.lower() if isinstance(content, Block) else content.macro


def render(report: Report) -> str:
    environment = Environment(
        loader=FunctionLoader(_asset),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        plain=blocks.plain,
        number=blocks.number,
        interval=blocks.interval,
        amount=blocks.amount,
        dollars=blocks.dollars,
        macro=_macro,
    )
    script = _asset("page.js")
    return environment.get_template("page.html").render(
        report=report,
        parts=_parts(report),
        footer=[one for section in report.sections if section.kind == "calls" for one in section.for_page()],
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
