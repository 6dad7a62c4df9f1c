"""Runs made from saved ones, with no call to the classifier: a rescore, and a merge of shards."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from evalrun.analysis import gate
from evalrun.analysis.changes import settings_changed
from evalrun.config.source import Source
from evalrun.core.errors import Problems, UsageError, listing
from evalrun.core.files import shown
from evalrun.pipeline.finish import perform
from evalrun.pipeline.options import Options
from evalrun.pipeline.prepare import Job, prepare
from evalrun.providers import prices
from evalrun.records import Run, Stop
from evalrun.store.holdout import conceal


def prepare_rescore(run: Run, source: Source, options: Options) -> Job:
    if run.concealed:
        raise UsageError(f"this file conceals its holdout rows. Name the saved run instead: {run.id}.")
    shard, limit = run.shard and (run.shard[0], run.shard[1]), run.counts["selected"]
    options = replace(
        options, variant=run.variant, split=run.split or "dev", shard=shard or None, limit=limit
    )
    job = prepare(source, options, saved=run)
    old, new = (
        {name: one.config["settings"][name] for name in ("classifier", "repeats")}
        for one in (run, job.outline)
    )
    rows = {example.id: example for example in job.examples}
    problems = Problems(
        f"{source.name}: differs from the run in {change}" for change in settings_changed(old, new)
    )
    if other := [
        result.id for result in run.examples if result.id not in rows or rows[result.id].input != result.input
    ]:
        problems.append(
            f"{job.dataset.name}: inputs were edited or removed since the run: {listing(other, 5)}."
        )
    elif (size := job.outline.counts["rows"]) != run.counts["rows"]:
        problems.append(
            f"{job.dataset.name}: has {size:,} inputs, but had {run.counts['rows']:,} in the run."
        )
    if problems:
        raise UsageError(
            *problems, "Saved answers hold only for the same classifier and inputs. Use `evalrun run`."
        )
    job.examples = [rows[result.id] for result in run.examples]
    return job


def rescore(run: Run, job: Job) -> Run:
    def inherit(new: Run) -> Run:
        unfinished = len(run.examples) < run.counts["planned"]
        return replace(
            new,
            counts=new.counts | {"planned": run.counts["planned"]},
            notes=[*new.notes, f"Rescored from the answers of run {run.id}."],
            price=prices.configured(job.config.classifier) or run.price,
            # An early verdict was about the old thresholds; for new ones these rows are a plain sample.
            sample=run.sample and {"kind": "limit", "of": run.sample["of"]},
            stop=new.stop
            or run.stop
            or (Stop("unfinished", "the run was not finished.") if unfinished else None),
        )

    return perform(job, inherit)


def merge(files: list[tuple[Path, Run]]) -> Run:
    """The judged whole. The error budget is the whole run's, however the errors fell among the shards."""
    _check_shards(files)
    shards = sorted((run for _, run in files), key=lambda run: run.shard or [])
    if any(run.concealed for run in shards):
        shards = [conceal(run) for run in shards]
    first, counts = shards[0], Counter[str]()
    for run in shards:
        counts.update(run.counts)
    spent = [run.spend["usd"] for run in shards]
    ages = filter(None, (run.spend["oldest_cached_seconds"] for run in shards))
    stop = next((run.stop for run in shards if run.stop), None)
    whole = replace(
        first,
        examples=sorted(
            (result for run in shards for result in run.examples), key=lambda result: result.example.row
        ),
        counts={**counts, "rows": first.counts["rows"], "selected": first.counts["selected"]},
        notes=[
            *dict.fromkeys(note for run in shards for note in run.notes),
            f"Merged from {len(shards)} shards.",
        ],
        spend={
            "usd": None if None in spent else sum(spent),
            "seconds": max(run.spend["seconds"] for run in shards),
            "oldest_cached_seconds": max(ages, default=None),
        },
        shard=None,
        stop=stop,
    )
    if whole.counts["planned"] != first.counts["selected"]:
        raise UsageError(
            "the shards do not add up to the dataset. Run them all again with one release of evalrun."
        )
    return gate.judge(whole)


def _check_shards(files: list[tuple[Path, Run]]) -> None:
    def marks(run: Run) -> dict[str, object]:
        settings = {**run.config["settings"], "dataset": None}  # its place may differ between machines
        bounds = [(threshold.metric, threshold.min, threshold.max) for threshold in run.thresholds]
        return {
            "number of shards": (run.shard or [0, 0])[1],
            "data, split or sample": (run.config["data"], run.split, run.sample),
            "config": (settings, run.task, bounds, run.config["max_errors"]),
            "price": run.price,
        }

    Problems(
        f"{shown(path)}: is not a shard. Make one with `run --shard 1/8`."
        for path, run in files
        if not run.shard
    ).check()
    (first_path, first), problems, seen = files[0], Problems(), dict[int, Path]()
    for path, run in files:
        assert run.shard
        if different := [what for what, mark in marks(run).items() if mark != marks(first)[what]]:
            problems.append(
                f"{shown(path)}: its {different[0]} differs from that of {shown(first_path)}. Run it again."
            )
        elif run.shard[0] in seen:
            problems.append(
                f"{shown(path)}: repeats shard {run.shard[0]}, as in {shown(seen[run.shard[0]])}. Drop one."
            )
        seen[run.shard[0]] = path
    assert first.shard
    if missing := [
        f"{number}/{first.shard[1]}" for number in range(1, first.shard[1] + 1) if number not in seen
    ]:
        problems.append(f"shards are missing: {listing(missing)}. Name every shard's file.")
    problems.check()
