"""`evalrun sample --more N`: adds rows to a queue, and leaves its decisions as they are.

The sample file has every row's answers, so further rows are drawn with no call. The exception is `--more 0`,
which asks again about the rows whose calls failed.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evalrun.commands.audit import drawing, queue_file, sample_report
from evalrun.commands.audit.drawing import OpenSample
from evalrun.commands.audit.known_rows import PoolHoldout
from evalrun.commands.audit.pool import Pool, fetch_pool, unpack_places
from evalrun.commands.audit.pool_answers import PoolAnswers, answer_rows
from evalrun.commands.audit.sample_command import SampleRequest, numbered, stored_columns
from evalrun.commands.audit.sampled_config import (
    current_classifier,
    load_source,
    load_with,
    sample_thresholds,
)
from evalrun.commands.audit.sides import plan_sides, variant_source
from evalrun.commands.audit.strata import MIN_DRAWS
from evalrun.config.load import Config
from evalrun.config.overrides import BASE, Assignment, assigned_values
from evalrun.config.source import ConfigSource
from evalrun.core.errors import UsageError, count, listing
from evalrun.core.files import display_path
from evalrun.data.unlabelled import read_unlabelled
from evalrun.engine.options import RunOptions
from evalrun.engine.planning.git_reference import GitReference
from evalrun.engine.planning.unprepared import unprepared_classifier
from evalrun.records.pool_sample import PoolSample, QueueLine, SampledClassifier
from evalrun.reports import console
from evalrun.store import sample_file
from evalrun.store.sample_queue import read_queue

_DRAW_AGAIN = "Restore it, or draw a new queue under another name."


def extend_sample(request: SampleRequest, more: int, options: RunOptions) -> int:
    """Draw `more` further rows for a queue, and return the exit code. Raises `UsageError`."""
    options.check()
    return _Extension(request, options).add(more)


class _Extension:
    """A queue's sample, with its config and pool read again and found to be unchanged."""

    def __init__(self, request: SampleRequest, options: RunOptions) -> None:
        self._request = request
        self._queue = queue = request.queue
        self._stored, _ = read_queue(queue)
        command = self._stored.command
        _check_same_arguments(request, options, self._stored)
        queue_file.check_extendable(queue, self._stored)
        self._options = options._replace(
            overrides=[*command.overrides, *options.overrides], variant=command.variant
        )
        self._config_path = request.config or _still_there(queue, command.config, "with --config")
        self._configs = self._load_configs(options.overrides)
        paths = request.files or [_still_there(queue, name, "as FILE...") for name in command.files]
        self._files = fetch_pool(paths)
        readings = [read_unlabelled(self._files, config) for config in self._configs]
        self._pool = Pool(readings[0], command.seed, command.limit)
        if self._pool.digest(readings) != self._stored.pool.digest:
            raise UsageError(
                f"{readings[0].dataset.name}: its rows or recorded answers have changed since "
                f"{display_path(queue)} was drawn from the {count(self._stored.rows_read, 'row')} of "
                f"{listing(command.files)}. {_DRAW_AGAIN}"
            )
        self._sample = OpenSample(self._stored, unpack_places(self._stored.pool.places))
        if len(self._sample.places) != len(self._pool.rows) or not self._sample.fits_its_places():
            raise sample_file.damaged(sample_file.path_beside(queue))
        provider = unprepared_classifier(self._configs[0], command.variant, lambda _: readings[0].dataset)
        self._holdout = PoolHoldout(self._configs[0], [provider])
        self._columns = stored_columns([*(stage.config for stage in provider.stages), *self._configs])

    def _load_configs(self, given: Sequence[Assignment]) -> list[Config]:
        """Load the sample's config, and that of a variant which it is compared with, and check both.

        They cannot be checked if the first draw had an override that was neither stored nor `given` again.
        That does no harm, since the answers are the stored ones, and `_ask_again` checks before any call.
        """
        sample, overrides = self._stored, self._options.overrides
        command = sample.command
        configs = [load_with(self._config_path, overrides, command.variant)]
        pairs = [(sample.classifier, current_classifier(configs[0], command.variant))]
        if sample.earlier and command.against and not GitReference.parse(command.against):
            source = variant_source(ConfigSource.read(self._config_path), overrides, command.against)
            configs.append(load_source(source))
            variant = None if command.against == BASE else command.against
            pairs.append((sample.earlier, current_classifier(configs[1], variant)))
        if assigned_values(given).keys() >= set(command.unstored_overrides):
            for then, now in pairs:
                self._check_unchanged(then, now)
        return configs

    def _check_unchanged(self, then: SampledClassifier, now: SampledClassifier) -> None:
        if not then.is_same_as(now):
            unstored = self._stored.command.unstored_overrides
            repeat = (
                f" If it is the same, repeat the first draw's --set for {listing(unstored)}."
                if unstored
                else ""
            )
            raise UsageError(
                f"{display_path(self._config_path)}: the classifier {then.name} has changed since "
                f"{display_path(self._queue)} was drawn. {_DRAW_AGAIN}{repeat}"
            )

    def add(self, more: int) -> int:
        """Draw `more` rows, or with 0 ask about the failed rows again. Returns the exit code."""
        sample = self._stored
        missing = self._missing_lines(sample)
        latest = sample.lines[len(sample.lines) - sample.pool.last_lines :]
        if sample.pool.extensions[-1:] == (more,) and latest and all(line in missing for line in latest):
            return self._save(sample, None)  # The same command ended before it could write the queue.
        if more == 0:
            return self._ask_again() if sample.failed else self._save(sample, None)
        if len(sample.draws) == sum(stratum.rows for stratum in sample.strata) and not missing:
            fix = "a larger --limit" if sample.rows < sample.rows_read else "more rows"
            raise UsageError(
                f"{display_path(self._queue)}: already has every row that can be drawn. "
                f"Draw a new queue with {fix}."
            )
        # A label that has been given a precision threshold since the first draw gets strata of its own now.
        thresholds = sample_thresholds(self._configs[0], sample.command.variant)
        before = self._sample._replace(sample=replace(sample, thresholds=tuple(thresholds)))
        return self._draw(drawing.with_split_strata(before, more), more, more, None)

    def _ask_again(self) -> int:
        """Ask about the rows whose calls failed, and draw from those now answered as from the others."""
        sample = self._stored
        positions = [
            position for position, place in enumerate(self._sample.places) if place == drawing.FAILED
        ]
        # The name of a commit stays true after its branch has moved.
        against = sample.earlier.name if sample.earlier else None
        preview = self._request.dry_run
        with plan_sides(self._config_path, self._files, self._options, against, preview=preview) as sides:
            for then, side in zip((sample.classifier, sample.earlier), sides, strict=False):
                self._check_unchanged(then or side.sampled, side.sampled)
            self._holdout = PoolHoldout(self._configs[0], [side.plan.provider for side in sides])
            if preview:
                return sample_report.show_dry_run(
                    sides, [self._pool.rows[at] for at in positions], self._holdout
                )
            answers = answer_rows(sides, self._pool, positions, self._holdout)
        if answers.stop:
            return sample_report.show_stop(sample.classifier.name, answers)
        drawable = sum(stratum.rows for stratum in sample.strata)
        new = sum(drawing.is_drawable(row, sample) for row in answers.rows)
        in_proportion = math.ceil(len(sample.draws) * new / drawable) if drawable else sample.command.size
        size = min(new, max(MIN_DRAWS, in_proportion))
        return self._draw(drawing.with_answers(self._sample, answers.rows, size), size, 0, answers)

    def _draw(self, before: OpenSample, size: int, more: int, answers: PoolAnswers | None) -> int:
        """Draw `size` rows for `--more more`, and save them."""
        drawn = drawing.with_draws(before, self._pool, size, self._columns).closed()
        if (drawn.draws, drawn.failed) == (self._stored.draws, self._stored.failed):
            return self._save(self._stored, answers)  # Nothing new was seen, so this is no further draw.
        record = replace(drawn.pool, extensions=(*drawn.pool.extensions, more))
        return self._save(replace(drawn, pool=record), answers)

    def _missing_lines(self, sample: PoolSample) -> list[QueueLine]:
        """Return the sample's lines that the queue does not have, as it is on disk now."""
        stored, lines = read_queue(self._queue)
        if stored != self._stored:
            raise UsageError(
                f"{display_path(self._queue)}: another command has just changed it. Run this again."
            )
        present = {line.key for line in lines}
        return sorted((line for line in sample.lines if line.key not in present), key=lambda line: line.key)

    def _save(self, sample: PoolSample, answers: PoolAnswers | None) -> int:
        """Add the sample's missing lines to the queue, write both files, and print the report."""
        if self._request.dry_run:
            lines = count(len(self._lines_to_add(sample)), "line")
            console.print_line(f"DRY RUN: {lines} would be added, with no call")
            return 0
        with queue_file.locked(self._queue):
            added = self._lines_to_add(sample)
            if sample is not self._stored:
                draw = [sample.id, sample.pool.extensions, sample.pool.places]
                sample = numbered(sample, draw, self._queue, self._pool, self._holdout)
            queue_file.write_extended_queue(self._queue, sample, added)
        report = sample_report.queue_report(sample, self._queue, self._configs[0], answers, added=len(added))
        return console.publish(report._replace(brief=self._request.brief), {}, to_github=False)

    def _lines_to_add(self, sample: PoolSample) -> list[QueueLine]:
        """Return the lines that the queue lacks. Raises `UsageError` if they cannot be added to it."""
        lines = self._missing_lines(sample)
        queue_file.extended_queue(self._queue, sample, lines)  # so that a draw that is refused is not logged
        rows = self._pool.read.dataset.examples
        concealed = {drawing.key_of(rows[row], self._stored, self._pool) for row in self._holdout.labels}
        if any(line.key in concealed for line in lines):
            raise UsageError(
                f"{display_path(self._queue)}: since it was drawn, the holdout has gained rows that this "
                "would show. Draw a new queue under another name."
            )
        return lines


def _still_there(queue: Path, name: str, how: str) -> Path:
    """Return the path of a file that the first draw read, or raise `UsageError` saying `how` to name it."""
    path = queue.parent / name
    if not path.exists():
        raise UsageError(
            f"{display_path(queue)}: was drawn with {display_path(path)}, which is no longer there. "
            f"--more needs the config and the pool, so name it {how}."
        )
    return path


def _check_same_arguments(request: SampleRequest, options: RunOptions, sample: PoolSample) -> None:
    """Raise `UsageError` for an option that `--more` must take from the first draw, if it differs."""
    given = request._asdict() | {"variant": options.variant}
    for name in ("size", "seed", "limit", "against", "variant"):
        first = getattr(sample.command, name)
        if given[name] not in (None, first):
            had = "none" if first is None else first
            raise UsageError(f"--{name}: --more continues the first draw, which had {had}. Drop --{name}.")
