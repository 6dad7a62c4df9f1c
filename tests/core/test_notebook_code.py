"""An evaluator in a notebook counts as edited when anything that it reads changes, and not otherwise."""

import sys
import types
from pathlib import Path

import pytest

from evalrun.core.user_code import hashing

CELLS = """
import math
TOLERANCE = 0.1
SYNONYMS = {"a": {"b", "c"}}
unrelated = 1

def is_close(one, other):
    return any(math.isclose(one, x, abs_tol=TOLERANCE) for x in [other]) or is_close(other, one)

class Base:
    weight = 1

class Close(Base):
    def __init__(self):
        super().__init__()

    @staticmethod
    def known(word, default=None):
        return SYNONYMS.get(word, default)

    def evaluate(self, expected, actual):
        return self.weight * is_close(expected, actual) > 0.5
"""


def describe(monkeypatch, cells):
    session = types.ModuleType("session")
    monkeypatch.setitem(sys.modules, "session", session)
    exec(cells, vars(session))
    return hashing.describe_loaded(session.Close, Path())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("TOLERANCE = 0.1", "TOLERANCE = 9"),
        ('"c"}', '"d"}'),
        ("any(", "all("),
        ("weight = 1", "weight = 2"),
        ("default=None", "default=1"),
        ("> 0.5", "< 0.5"),
        ("import math", "import cmath as math"),
    ],
)
def test_an_edit_to_what_the_class_reads_is_seen(monkeypatch, old, new):
    assert describe(monkeypatch, CELLS) != describe(monkeypatch, CELLS.replace(old, new))


def test_another_cell_changes_nothing(monkeypatch):
    assert describe(monkeypatch, CELLS) == describe(monkeypatch, CELLS.replace("unrelated = 1", "x = 2\n\n"))


def test_a_global_that_only_shares_its_name_with_an_attribute_changes_nothing(monkeypatch):
    assert describe(monkeypatch, CELLS) == describe(monkeypatch, CELLS + "weight = 5\nget = 1\n")


def test_a_global_may_raise_any_error_for_an_unknown_attribute(monkeypatch):
    cells = CELLS + "class Dotted(dict):\n    __getattr__ = dict.__getitem__\nSYNONYMS = Dotted(a='b')\n"
    assert describe(monkeypatch, cells) != describe(monkeypatch, cells.replace("a='b'", "a='c'"))


@pytest.mark.parametrize("wrapped", ["functools.cache(is_close)", "functools.partial(is_close)"])
def test_an_edit_to_what_a_wrapped_function_reads_is_seen(monkeypatch, wrapped):
    session = types.ModuleType("session")
    monkeypatch.setitem(sys.modules, "session", session)
    exec(f"{CELLS}\nimport functools\nis_close = {wrapped}", vars(session))
    before = hashing.describe_loaded(session.Close, Path())
    session.TOLERANCE = 9
    assert hashing.describe_loaded(session.Close, Path()) != before
