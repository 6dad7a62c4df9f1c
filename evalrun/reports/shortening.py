"""Cuts a report on many labels, fields or slices down to one screen."""

from collections.abc import Callable
from typing import TypeGuard

from evalrun.reports.blocks import Block, Cases, Table

LINES = 60
ROWS = 10  # of a table, at most


def shortened(blocks: list[Block], room: int, height: Callable[[Block], int]) -> list[Block]:
    """Takes rows off the end of the tallest list until all fit in `room` lines. Each has its worst first.

    If that is not enough, the last lists go altogether. A line of text always stays.
    """
    blocks = [block.cut(max(ROWS, block.keep)) if _can_be_cut(block) else block for block in blocks]
    heights = [0 if _was_asked_for(block) else height(block) for block in blocks]
    while sum(heights) > room:
        lists = {place: block for place, block in enumerate(blocks) if _can_be_cut(block)}
        longer = [place for place, block in lists.items() if block.shown > block.keep]
        if longer:
            place = max(reversed(longer), key=heights.__getitem__)
            blocks[place] = lists[place].cut(lists[place].shown - 1)
            heights[place] = height(blocks[place])
        elif lists:
            place = max(lists)
            del blocks[place], heights[place]
        else:
            break
    return blocks


def _was_asked_for(block: Block) -> bool:
    return isinstance(block, Cases) and block.asked_for


def _can_be_cut(block: Block) -> TypeGuard[Table | Cases]:
    return isinstance(block, Table | Cases) and not _was_asked_for(block)
