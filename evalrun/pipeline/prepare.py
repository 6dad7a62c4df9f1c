"""Does all that can be done before the first call, and raises every problem that it finds at once."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from evalrun.analysis import early
from evalrun.calls.cache import Cache
from evalrun.config import thresholds
from evalrun.config.load import Config, load_config
from evalrun.config.source import Source
from evalrun.core import schemas
from evalrun.core.errors import Problems, UsageError, count
from evalrun.core.jsontext import digest
from evalrun.data import selection
from evalrun.data.examples import Dataset, load_dataset, load_shots
from evalrun.data.survey import assume, survey
from evalrun.evaluators.scorer import Scorer
from evalrun.pipeline import identity, parts
from evalrun.pipeline.options import Options
from evalrun.providers import Provider, offline
from evalrun.providers.model import Model
from evalrun.providers.session import Session
from evalrun.records import Example, Run
from evalrun.store import file
from evalrun.store import saved as store


@dataclass
class Job:
    config: Config
    options: Options
    dataset: Dataset
    examples: list[Example]  # those chosen for this run
    unasked: set[int]  # the rows that the input schema rejects
    session: Session
    provider: Provider
    scorer: Scorer
    outline: Run  # the run, with no results yet
    early: bool
    before: Run | None
    inputs: list[Path]


def prepare(source: Source, options: Options, *, calling: bool = True, saved: Run | None = None) -> Job:
    """With `calling` off, no key is needed and no model is loaded. `saved` supplies the answers."""
    options.check()
    problems, downloads = Problems(), parts.Downloads()
    config = load_config(source, options.overrides, options.variant, problems)
    dataset, shots, found = None, Dataset("", "", []), assume(config)
    with problems.gather():
        loaded = load_dataset(config)
        dataset, found = loaded, survey(config, loaded)
    with problems.gather():
        shots = load_shots(config)
    names = thresholds.measure_names(config, found.task, found.gold, found.leaves, found.slices)
    named = dataset is not None or not config.dataset.slices  # a slice's name comes from the rows
    gate = thresholds.resolve(config, names if named else None, problems)
    shown = thresholds.shown_measures(config, names, problems) if named else []

    cache = Cache(durable=options.cache, ttl=config.run.cache_ttl, warn=options.notify)
    session = Session(
        config.run, cache, options.notify, options.traceback, options.retry_errors, options.max_cost
    )
    provider: Provider | None = None
    with problems.gather(source.where("classifier", *["function"][: config.classifier.provider == "python"])):
        recorded = dataset.recorded if dataset else []
        provider = (
            offline.Saved(saved)
            if saved
            else parts.provider(config, session, shots.examples, recorded, downloads)
        )
    scorer = parts.scorer(config, session, found, downloads, problems)
    if calling:
        problems.extend(
            f"{source.name}: {model.endpoint.missing}" for model in session.models if model.endpoint.missing
        )
    unasked = _check_rows(config, dataset, scorer, problems) if dataset else set()
    overlap = _check_shots(dataset, shots, problems) if dataset else []
    problems.check()
    assert dataset
    assert provider

    notes = [*dataset.notes, *shots.notes, *overlap]
    has_holdout = bool(config.dataset.holdout or config.dataset.split_column)
    rows = _split(config, dataset, options.split, has_holdout)
    whole = selection.sample(rows, options.limit) if options.limit and options.limit < len(rows) else rows
    examples = selection.shard(whole, *options.shard) if options.shard else whole
    obstacle = (
        "a comparison needs every row" if options.against is not None else early.obstacle(found.task, gate)
    )
    if options.early and obstacle:
        notes.append(f"--early was not used: {obstacle}.")
    settings = identity.settings(config, dataset, shots)
    budget = config.run.max_errors
    outline = Run(
        id="",
        name=config.name,
        created="",
        config={
            "file": source.name,
            "key": identity.key(config),
            "classifier": digest(settings["classifier"]),
            "data": options.shard
            and digest([(row.id, row.row, row.fingerprint, row.slices) for row in whole]),
            "max_errors": max(5, len(whole) // 100) if budget is None else budget,
            "show": shown,
            "settings": settings,
        },
        task=found.task,
        examples=[],
        thresholds=gate,
        counts={"planned": len(examples), "selected": len(whole), "rows": len(rows)},
        notes=notes,
        variant=options.variant,
        split=options.split if has_holdout else None,
        sample={"kind": "limit", "of": len(rows)} if len(whole) < len(rows) else None,
        shard=list(options.shard) if options.shard else None,
    )
    before, before_path = find_before(options.against, outline)
    inputs = [*identity.input_files(config), *filter(None, [before_path])]
    use_early = options.early and not obstacle
    job = Job(
        config,
        options,
        dataset,
        examples,
        unasked,
        session,
        provider,
        scorer,
        outline,
        use_early,
        before,
        inputs,
    )
    _check_spending(job)
    for download in downloads if calling else ():
        with problems.gather(source.name):
            download()
    problems.check()
    return job


def same_config(run: Run) -> Callable[[Run], bool]:
    """Picks out the runs that `last` may mean, for a comparison with this one."""

    def fits(other: Run) -> bool:
        alike = other.config["key"] == run.config["key"] and other.split == run.split
        return alike and other.variant in (None, run.variant) and other.complete and not other.sample

    return fits


def find_before(against: str | Run | None, run: Run) -> tuple[Run | None, Path | None]:
    if not isinstance(against, str):
        return against, None
    path = store.locate(against, same_config(run))
    return file.read(path), path


def _split(config: Config, dataset: Dataset, split: str, has_holdout: bool) -> list[Example]:
    rows = [row for row in dataset.examples if dataset.holdout[row.row] == (split == "holdout")]
    if not rows:
        fix = "Add rows, or change the share." if has_holdout else "Set dataset.holdout, such as 0.2."
        raise UsageError(f"{config.source.where('dataset', 'holdout')}: the {split} split has no rows. {fix}")
    return rows


def _check_rows(config: Config, dataset: Dataset, scorer: Scorer, problems: Problems) -> set[int]:
    """Returns the rows that the input schema rejects."""
    fault = schemas.validator(config.input_schema) if config.input_schema else None
    unasked = {row.row for row in dataset.examples if fault(row.input)} if fault else set()
    for row in dataset.examples if config.prompt else ():
        if row.row not in unasked:
            try:
                config.render(row.input)
            except UsageError as error:
                problems.append(f"{dataset.where(row)}: {error}")
    for row in dataset.examples if config.settings.evaluators else ():
        problems.extend(f"{dataset.where(row)}: {fault}" for fault in scorer.rules.unusable(row.expected))
    return unasked


def _check_shots(dataset: Dataset, shots: Dataset, problems: Problems) -> list[str]:
    """A few-shot example in the holdout is a problem. Returns a note on any that are in the dataset."""
    by_key = {selection.input_key(shot.input): shot for shot in shots.examples}
    rows = dataset.examples if by_key else ()
    both = [(shot, row) for row in rows if (shot := by_key.get(selection.input_key(row.input)))]
    problems.extend(
        f"{shots.where(shot)}: this few-shot example is in the holdout, at {dataset.where(row)}. Use another."
        for shot, row in both
        if dataset.holdout[row.row]
    )
    if not both:
        return []
    return [
        f"The few-shot examples give away the answer to {count(len(both), 'row')}, which flatters the score: "
        + "; ".join(f"{shots.where(shot)} is {dataset.where(row)}" for shot, row in both[:5])
        + "."
    ]


def _check_spending(job: Job) -> None:
    name, options = job.config.source.name, job.options
    if options.batch and not isinstance(job.provider, Model):
        raise UsageError(f"{name}: --batch needs the anthropic or openai provider. Drop it.")
    if options.batch and any(one.metric.startswith("latency_p") for one in job.outline.thresholds):
        raise UsageError(f"{name}: a batch has no latency, so that threshold would fail. Drop it or --batch.")
    if options.max_cost is None:
        return
    if isinstance(job.provider, offline.Python):
        raise UsageError(f"{name}: --max-cost cannot see what a Python function spends. Drop it.")
    for model in job.session.models:
        if model.price is None:
            raise UsageError(
                f"{name}: --max-cost needs a price, and that of '{model.settings.model}' is unknown. "
                "Add `price: {input: 1, output: 5}`, in USD per million tokens."
            )
