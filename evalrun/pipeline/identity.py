"""What a run records of its config: settings with no secret in them, and digests that tell runs apart."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalrun.config.load import Config
from evalrun.config.settings import HTTP_PROVIDERS, EvaluatorSettings
from evalrun.core import secrets, usercode
from evalrun.core.errors import UsageError
from evalrun.core.files import home
from evalrun.core.jsontext import digest
from evalrun.data.examples import Dataset
from evalrun.providers.embedding import DEFAULT_MODEL
from evalrun.records import Json

_ANSWERING = {  # the settings that each provider reads, beside those that shape any answer
    **dict.fromkeys(HTTP_PROVIDERS, ("model", "base_url", "max_tokens", "headers", "params", "confidence")),
    "local": ("min_similarity",),
    "recorded": ("output",),
    "python": (),
}


def _public(settings: Json) -> Json:
    """Without header values, or a URL's credentials and query."""
    shown = {key: value for key, value in settings.items() if value not in (None, {}, [])}
    for key in shown.keys() & {"url", "base_url"}:
        shown[key] = secrets.public_url(str(shown[key]))
    if isinstance(shown.get("headers"), dict):
        shown["headers"] = sorted(shown["headers"])
    return shown


def classifier(config: Config, dataset: Dataset, shots: Dataset) -> Json:
    """All that decides the answers. Files are read in, so moving a prompt into one changes nothing."""
    settings, output, provider = config.classifier, config.output, config.classifier.provider
    found: Json = {"provider": provider, **{key: getattr(settings, key) for key in _ANSWERING[provider]}}
    found |= {
        key: getattr(output, key) for key in ("schema", "label_field", "confidence_field", "reject_label")
    }
    found |= {
        "input_schema": config.input_schema,
        "examples": [[s.input, s.expected] for s in shots.examples],
    }
    if provider in HTTP_PROVIDERS:
        found |= {"system": config.system, "prompt": config.prompt}
    elif provider == "local":
        found["model"] = settings.model or DEFAULT_MODEL
    elif provider == "python":
        found["function"] = usercode.describe(settings.function, config.source.folder)
    else:
        answers = zip(dataset.examples, dataset.recorded, strict=True)
        found["answers"] = digest(sorted(f"{example.id} {answer!r}" for example, answer in answers))
    return _public(found)


def _code(config: Config, reference: usercode.Reference) -> Json:
    # Only the object and what it uses: its file may also hold the classifier, which is meant to change.
    return usercode.describe(usercode.load(reference, config.source.folder), config.source.folder)


def _evaluator(config: Config, settings: EvaluatorSettings) -> Json:
    found = settings.model_dump(exclude={"custom"})
    # A custom class's options are its own business, and may hold anything.
    found["config"] = digest(repr(settings.config)) if settings.custom else _public(settings.config)
    return _public({**found, "class": settings.custom and _code(config, settings.custom)})


def settings(config: Config, dataset: Dataset, shots: Dataset) -> Json:
    rules = {"default": config.evaluators.default, **config.evaluators.field_overrides}
    metrics = {
        metric.name: _code(config, metric.function) for metric in config.settings.metrics if metric.function
    }
    return {
        "classifier": classifier(config, dataset, shots),
        "dataset": _public(config.dataset.model_dump()),
        "evaluators": {path: _evaluator(config, rule) for path, rule in rules.items() if rule},
        "metrics": metrics,
        "repeats": config.run.repeats,
    }


def key(config: Config) -> str:
    """The same for each run of one config, wherever the project is checked out."""
    path = config.source.path
    with contextlib.suppress(ValueError):  # on another Windows drive
        path = path and Path(os.path.relpath(path.resolve(), home().resolve()))
    return digest(path.as_posix() if path else config.name)


def input_files(config: Config) -> Iterator[Path]:
    """Every file that the config reads, so that no output overwrites one."""
    folder, own, rules = config.source.folder, config.classifier, config.evaluators
    names: list[Any] = [config.dataset.path, own.system_file, own.prompt_file, own.examples]
    yield from (
        folder / name for name in (*names, own.output_schema, own.input_schema) if isinstance(name, str)
    )
    code = [own.function, *(metric.function for metric in config.settings.metrics)]
    for reference in filter(
        None, code + [rule.custom for rule in (rules.default, *rules.field_overrides.values()) if rule]
    ):
        with contextlib.suppress(UsageError):
            yield from filter(None, [usercode.source_file(reference, folder)])
    yield from filter(None, [config.source.path])
