"""Which of the dataset's rows a run takes: a split, then perhaps a sample, then perhaps a shard."""

from typing import NamedTuple

from evalrun.config.load import Config
from evalrun.core.errors import UsageError
from evalrun.core.jsontext import digest
from evalrun.data import selection
from evalrun.data.examples import Dataset
from evalrun.engine.options import RunOptions
from evalrun.records import Example, Sample


class Selection(NamedTuple):
    examples: list[Example]  # that this run scores
    selected: int  # examples in all its shards together
    rows: int  # in the split
    split: str | None  # None where the dataset has no holdout
    sample: Sample | None
    shared_out: str | None  # for a shard, a digest of the rows in all the shards


def select(config: Config, dataset: Dataset, options: RunOptions) -> Selection:
    has_holdout = bool(config.dataset.holdout or config.dataset.split_column)
    held = options.split == "holdout"
    rows = [example for example in dataset.examples if dataset.holdout[example.row] == held]
    if not rows:
        fix = "Add rows, or change the share." if has_holdout else "Set dataset.holdout, such as 0.2."
        place = config.source.where("dataset", "holdout")
        raise UsageError(f"{place}: the {options.split} split has no rows. {fix}")

    selected = rows
    sample = None
    if options.limit and options.limit < len(rows):
        selected = selection.sample(rows, options.limit)
        sample = Sample("limit", of=len(rows))

    examples = selected
    shared_out = None
    if options.shard:
        examples = selection.shard(selected, options.shard.number, options.shard.of)
        shared_out = digest([(one.id, one.row, one.fingerprint, one.slices) for one in selected])

    split = options.split if has_holdout else None
    return Selection(examples, len(selected), len(rows), split, sample, shared_out)
