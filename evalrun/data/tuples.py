"""Tells a tuple, such as `[start, end, label]` or `[lat, lon]`, from a list whose order means nothing."""

from collections.abc import Sequence
from typing import Any

from evalrun.core.jsontext import is_number

MOST_POSITIONS = 6  # of a box in three dimensions; a longer list of numbers is a series


def look_like_tuples(lists: Sequence[list[Any]]) -> bool:
    """Whether these values of one field are all short, equally long and flat, and each holds a number.

    An empty list stands for no value. One list alone is no evidence of a fixed length.
    """
    filled = [items for items in lists if items]
    if len(filled) < 2 or not 2 <= len(filled[0]) <= MOST_POSITIONS:
        return False
    return all(len(items) == len(filled[0]) and _is_flat_with_a_number(items) for items in filled)


def _is_flat_with_a_number(items: list[Any]) -> bool:
    return any(map(is_number, items)) and not any(isinstance(item, dict | list) for item in items)
