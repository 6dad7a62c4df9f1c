"""The Python entry point."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from evalrun.config.source import Assignment, Source
from evalrun.pipeline.finish import perform
from evalrun.pipeline.options import Options
from evalrun.pipeline.prepare import prepare
from evalrun.records import Run


def run(
    config: str | os.PathLike[str] | Mapping[str, Any],
    *,
    classifier: Callable[..., Any] | None = None,
    evaluators: Mapping[str, type] | None = None,
    overrides: Mapping[str, Any] | None = None,
    variant: str | None = None,
    limit: int | None = None,
    split: Literal["dev", "holdout"] = "dev",
    reveal: bool = False,
    against: str | os.PathLike[str] | Run | None = None,
    require: str | None = None,
    early: bool = False,
    batch: bool = False,
    cache: bool = True,
    retry_errors: bool = False,
    max_cost: float | None = None,
    traceback: bool = False,
) -> Run:
    """Runs a config, given as a file's path or as a dict, and returns the judged run.

    `classifier` replaces the config's provider with a function, sync or async. `evaluators` maps field paths
    to evaluator classes. `overrides` maps dotted keys to values, as `--set` does. The rest are the options of
    `evalrun run`. A mistake in the config or the dataset raises `UsageError` before any call.
    """
    changes: list[Assignment] = list((overrides or {}).items())
    if classifier is not None:
        changes += [("classifier.provider", "python"), ("classifier.function", classifier)]
    for path, cls in (evaluators or {}).items():
        changes += [
            (f"evaluators.field_overrides.{path}.{key}", value)
            for key, value in (("class", cls), ("type", None))
        ]
    options = Options(
        overrides=changes,
        variant=variant,
        limit=limit,
        split=split,
        reveal=reveal,
        against=against if against is None or isinstance(against, Run) else os.fspath(against),
        require=require,
        early=early,
        batch=batch,
        cache=cache,
        retry_errors=retry_errors,
        max_cost=max_cost,
        traceback=traceback,
    )
    finished = perform(prepare(Source.read(config if isinstance(config, Mapping) else Path(config)), options))
    if finished.stop and finished.stop.kind == "interrupted":
        raise KeyboardInterrupt  # now that the finished work is saved
    return finished
