"""`evalrun sample`: draws the rows of a pool that people should label, and writes them as a blind queue."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from evalrun.commands.audit import drawing, queue_file, sample_report
from evalrun.commands.audit.drawing import OpenSample
from evalrun.commands.audit.known_rows import PoolHoldout
from evalrun.commands.audit.pool import Pool, fetch_pool
from evalrun.commands.audit.pool_answers import answer_rows
from evalrun.commands.audit.sampled_config import (
    check_one_label,
    load_with,
    sample_task,
    sample_thresholds,
    split_overrides,
)
from evalrun.commands.audit.sides import Side, plan_sides
from evalrun.commands.input_files import InputFiles
from evalrun.config.load import Config, columns_of
from evalrun.core.files import portable_key
from evalrun.core.jsontext import digest
from evalrun.data import review_queue
from evalrun.engine.options import RunOptions
from evalrun.engine.planning.git_reference import GitReference
from evalrun.records.pool_sample import DatasetColumns, PoolRecord, PoolSample, SampleCommand
from evalrun.reports import console
from evalrun.store import draw_log, sample_file

DEFAULT_SIZE = 200


class SampleRequest(NamedTuple):
    """The arguments of `evalrun sample` that say what to draw. None stands for one that was not given."""

    queue: Path
    files: Sequence[Path] = ()
    config: Path | None = None
    size: int | None = None
    seed: int | None = None
    limit: int | None = None
    against: str | None = None
    dry_run: bool = False
    brief: bool = True


def draw_sample(request: SampleRequest, config_path: Path, options: RunOptions) -> int:
    """Make the first draw of a queue, and return the exit code.

    The code is 3, and nothing is written, if the classifier's answers were cut short. Raises `UsageError`.
    """
    options.check()
    config = load_with(config_path, options.overrides, options.variant)
    check_one_label(config)
    thresholds = sample_thresholds(config, options.variant)
    read = [*InputFiles([config_path], options.overrides).files(), *request.files]
    queue_file.check_new_queue(request.queue, config.dataset.input, read)
    files = fetch_pool(request.files)
    with plan_sides(config_path, files, options, request.against, preview=request.dry_run) as sides:
        command = _as_stored(request, config_path, options)
        pool = Pool(sides[0].plan.rows, command.seed, command.limit)
        holdout = PoolHoldout(config, [side.plan.provider for side in sides])
        if request.dry_run:
            return sample_report.show_dry_run(sides, pool.rows, holdout)
        answers = answer_rows(sides, pool, range(len(pool.rows)), holdout)
    if answers.stop:
        return sample_report.show_stop(sides[0].name, answers)

    empty = replace(_empty_sample(command, sides, pool), thresholds=tuple(thresholds))
    counted = drawing.with_answers(OpenSample(empty, [0] * len(pool.rows)), answers.rows, command.size)
    columns = stored_columns(stage.config for side in sides for stage in side.plan.provider.stages)
    sample = drawing.with_draws(_identified(counted), pool, command.size, columns).closed()
    with queue_file.locked(request.queue):
        sample = numbered(sample, [sample.id, command.files, pool.order_digest], request.queue, pool, holdout)
        queue_file.write_new_queue(request.queue, sample, read)
    report = sample_report.queue_report(sample, request.queue, config, answers)
    return console.publish(report._replace(brief=request.brief), {}, to_github=False)


def numbered(sample: PoolSample, draw: object, queue: Path, pool: Pool, holdout: PoolHoldout) -> PoolSample:
    """Log a draw, and return its sample with its number among the draws on the pool.

    `draw` is JSON data which is the same only if the same command has drawn the same rows for this `queue`.
    """
    name = digest([draw, portable_key(queue)])
    hashes = pool.cell_hashes(holdout.labels)
    beside = sample_file.read_each(sample_file.paths_in(queue.parent))
    draws = draw_log.record_draw(name, hashes, (other.pool for other in beside), sample.pool.draws)
    record = replace(sample.pool, sketch=draw_log.sketch_of(hashes), draws=draws)
    return replace(sample, number=draws[name], pool=record)


def stored_columns(configs: Iterable[Config]) -> list[str]:
    """Return the columns that `run` would need beside a row's id, inputs and gold label."""
    names = []
    for config in configs:
        dataset, classifier = config.dataset, config.classifier
        names += [*columns_of(classifier.answer_columns()), *columns_of(classifier.cost_column_name())]
        names += [*dataset.slices, *dataset.where, *columns_of(dataset.group)]
    return list(dict.fromkeys(names))


def _as_stored(request: SampleRequest, config: Path, options: RunOptions) -> SampleCommand:
    def relative(path: Path) -> str:
        return Path(
            os.path.relpath(path.parent.resolve() / path.name, request.queue.parent.resolve())
        ).as_posix()

    overrides, unstored = split_overrides(options.overrides)
    return SampleCommand(
        config=relative(config),
        files=tuple(map(relative, request.files)),
        size=request.size or DEFAULT_SIZE,
        seed=request.seed or 0,
        limit=request.limit,
        variant=options.variant,
        against=request.against,
        overrides=overrides,
        unstored_overrides=unstored,
    )


def _empty_sample(command: SampleCommand, sides: Sequence[Side], pool: Pool) -> PoolSample:
    """Return a sample that describes its classifiers and its pool, but has counted no row."""
    current, *others = sides
    config = current.plan.config
    dataset = config.dataset
    label = dataset.expected if isinstance(dataset.expected, str) else "label"
    at_a_commit = GitReference.parse(command.against) is not None
    return PoolSample(
        id="",
        number=0,
        command=command,
        classifier=current.sampled,
        task=sample_task(config),
        options=config.output.options,
        columns=DatasetColumns(tuple(dataset.input), label, dataset.id),
        strata=(),
        lines=(),
        earlier=others[0].sampled if others else None,
        accept=config.accept,
        earlier_accept=others[0].plan.config.accept if at_a_commit else {},
        group_size=pool.group_size,
        rows_read=len(pool.read.dataset.examples),
        pool=PoolRecord(pool.digest([side.plan.rows for side in (sides[:1] if at_a_commit else sides)])),
    )


def _identified(counted: OpenSample) -> OpenSample:
    """Return the sample with its id, which is a hash of all that decides its draws and its estimate."""
    sample = counted.sample
    command = sample.command
    classifiers = [repr((one.classifier, one.digests)) for one in (sample.classifier, sample.earlier) if one]
    drawn_from = [sample.pool.digest, command.seed, command.limit, command.size, counted.places]
    name = review_queue.sample_id([classifiers, drawn_from, repr(sample.strata), repr(list(sample.counts))])
    return counted._replace(sample=replace(sample, id=name))
