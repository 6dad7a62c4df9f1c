"""What a command has to say, in the one shape that every format reads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, get_args

from evalrun.core.errors import count
from evalrun.reports.blocks import MANY, Block, Check, Drawing, Either, Sheet, Table, Text, Tone
from evalrun.verdict.run import Run

# What a section is for. Every format has them in this order, with what the reader must act on first.
Kind = Literal[
    "overview", "thresholds", "notes", "errors", "comparison", "detail", "examples", "calls", "accept"
]
Content = Block | Either | Check | Sheet


class Section(NamedTuple):
    kind: Kind
    heading: str  # on the page
    contents: Sequence[Content]

    def for_text(self, *, brief: bool = False) -> Iterator[Block]:
        for content in self.contents:
            if isinstance(content, Either):
                yield from content.brief if brief and content.brief is not None else content.text
            elif isinstance(content, Block):
                yield content

    def for_page(self) -> Iterator[Block | Drawing]:
        for content in self.contents:
            if isinstance(content, Either):
                yield from content.page
            elif isinstance(content, Block):
                yield content

    def without_text(self) -> "Section":
        """It stays on the page, and in JUnit and the CSV."""
        return self._as(Either(page=list(self.for_page()), text=[]))

    def left_out_when_short(self) -> "Section":
        return self._as(Either(page=list(self.for_page()), text=list(self.for_text()), brief=[]))

    def _as(self, forms: Either) -> "Section":
        rest = [content for content in self.contents if isinstance(content, Check | Sheet)]
        return self._replace(contents=[forms, *rest])


def are_crowded(sections: Iterable[Section]) -> bool:
    blocks = (block for section in sections for block in section.for_text())
    return any(isinstance(block, Table) and block.shown > MANY for block in blocks)


class Report(NamedTuple):
    title: str
    subject: str
    verdict: str
    code: int
    tone: Tone
    sections: list[Section]
    json: Callable[[], Iterable[str]]
    run: Run | None = None  # if it is about one
    brief: bool = False  # whether the terminal shortens it

    def in_order(self) -> list[Section]:
        return sorted(self.sections, key=lambda section: get_args(Kind).index(section.kind))

    def _contents(self) -> Iterator[Content]:
        for section in self.sections:
            yield from section.contents

    @property
    def checks(self) -> list[Check]:
        return [content for content in self._contents() if isinstance(content, Check)]

    @property
    def sheets(self) -> list[Sheet]:
        return [content for content in self._contents() if isinstance(content, Sheet)]


def of_problems(title: str, problems: list[str], code: int = 2) -> Report:
    """For a command that ended before it had a run."""
    check = Check(title, "the config and the dataset are usable", "error", " ".join(problems))
    return Report(
        title=title,
        subject="",
        verdict=f"NOT RUN: {count(len(problems), 'problem')}",
        code=code,
        tone="warn",
        sections=[Section("overview", "", [*map(Text, problems), check])],
        json=list,
    )
