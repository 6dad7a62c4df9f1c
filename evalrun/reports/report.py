"""What a command has to say, in the one shape that every format reads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from evalrun.core.errors import count
from evalrun.reports.blocks import Block, Check, Drawing, Either, Sheet, Text, Tone
from evalrun.verdict.run import Run

# What a section is for. A format may move a kind of section to suit its readers.
Kind = Literal["overview", "thresholds", "notes", "comparison", "detail", "examples", "calls"]
Content = Block | Either | Check | Sheet


class Section(NamedTuple):
    kind: Kind
    heading: str  # on the page
    contents: Sequence[Content]

    def for_text(self) -> Iterator[Block]:
        for content in self.contents:
            if isinstance(content, Either):
                yield from content.text
            elif isinstance(content, Block):
                yield content

    def for_page(self) -> Iterator[Block | Drawing]:
        for content in self.contents:
            if isinstance(content, Either):
                yield from content.page
            elif isinstance(content, Block):
                yield content


class Report(NamedTuple):
    title: str
    subject: str
    verdict: str
    code: int
    tone: Tone
    sections: list[Section]  # in the terminal's order
    json: Callable[[], Iterable[str]]
    run: Run | None = None  # if it is about one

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
