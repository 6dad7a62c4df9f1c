"""Points to `evalrun sample` when a config's dataset cannot be read because it has no labels."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from evalrun.config.load import Config, columns_of
from evalrun.core.errors import Problems, UsageError
from evalrun.data.cells.values import is_blank
from evalrun.data.readers.sources import fetch, open_rows
from evalrun.data.table import ReadOptions


@contextmanager
def suggesting_a_sample(config: Config) -> Iterator[None]:
    """Add a suggestion to a `UsageError` from the `with` block, if the dataset has inputs but no label."""
    try:
        yield
    except UsageError as error:
        name = _unlabelled_file(config)
        if name is None:
            raise
        first, *others = error.problems
        command = f"evalrun sample {shlex.quote(name)} --csv queue.csv"
        raise UsageError(
            f"{first} If no row is labelled yet, draw some to label: `{command}`.", *others
        ) from None


def _unlabelled_file(config: Config) -> str | None:
    """Return the name of the config's dataset file if it has rows, and none of them has a label."""
    settings = config.dataset
    if settings.path is None or config.source.data is not None or not config.output.label_field:
        return None
    gold = columns_of(settings.gold_columns)
    wanted = ReadOptions(settings.input, settings.columns, optional_columns=gold)
    try:
        file = open_rows(fetch(settings, config.source.folder), settings, wanted, Problems())
        unlabelled = {all(is_blank(row.get(column)) for column in gold) for _, row in file.rows}
    except UsageError:
        return None
    return file.name if unlabelled == {True} else None
