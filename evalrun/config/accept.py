"""The config's `accept` section, which lists the regressions and test changes that a comparison allows."""

import math

from evalrun.config.source import ConfigSource
from evalrun.core.errors import Problems
from evalrun.core.jsontext import is_number
from evalrun.core.yamltext import to_plain_data
from evalrun.records import Json, MeasureKey
from evalrun.records.setup import ACCEPT_REFERENCE, ACCEPT_TEST

# `answers.spam` lets the label `spam` lose its earlier answers, in the one change that `evalrun audit` names.
ANSWERS = MeasureKey("answers")
# The entries that take text, each with the fix to suggest when its value is invalid.
_TEXT_ENTRIES = {
    ACCEPT_TEST: "say in a sentence why the test changed",
    ACCEPT_REFERENCE: "write the earlier classifier's id, as the blocked verdict gives it",
}


def read_accept(written: Json, source: ConfigSource, problems: Problems) -> dict[str, float | str]:
    """Parse the config's `accept` section, and add each invalid entry to `problems`.

    The keys `test`, `reference` and `answers.LABEL` take text. Any other key is the name of a measure, and
    takes the worst value that the measure may have. Measure names are not validated, because an entry such
    as `recall.spam` may stay in the config after that label has been removed.
    """
    entries: dict[str, float | str] = {}
    for key, value in written.items():
        parsed = to_plain_data(value)
        text_fix = _TEXT_ENTRIES.get(key)
        if MeasureKey.parse(key).family == ANSWERS.family:
            text_fix = "write the change's id, as `evalrun audit` gives it"
        # A user's own metric may be named `answers` too, so a number is allowed under that name.
        if key not in _TEXT_ENTRIES and is_number(parsed) and math.isfinite(parsed):
            entries[key] = float(parsed)
        elif text_fix and isinstance(value, str) and value.strip() and not isinstance(parsed, bool | None):
            entries[key] = str(value).strip()
        else:
            fix = text_fix or "write the worst value that this measure may have, such as 0.45"
            problems.append(f"{source.where('accept', key)}: {fix}.")
    return entries
