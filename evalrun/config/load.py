"""Reads a config and the files that it names, and checks all that needs no dataset."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evalrun.config import output
from evalrun.config.prompt import Render, compile_prompt, variable
from evalrun.config.settings import (
    HTTP_PROVIDERS,
    ClassifierSettings,
    DatasetSettings,
    EvaluatorsSettings,
    RunSettings,
    Settings,
)
from evalrun.config.source import Assignment, Source
from evalrun.config.validate import validate
from evalrun.core import jsontext, schemas, yamltext
from evalrun.core.errors import Problems, UsageError
from evalrun.core.files import read_text, shown
from evalrun.core.schemas import Schema


@dataclass(frozen=True)
class Config:
    source: Source
    settings: Settings
    variant: str | None
    output: output.Output
    input_schema: Schema | None
    system: str | None
    prompt: str | None
    render: Render

    @property
    def name(self) -> str:
        return self.settings.name or (self.source.path.stem if self.source.path else "eval")

    @property
    def dataset(self) -> DatasetSettings:
        return self.settings.dataset

    @property
    def classifier(self) -> ClassifierSettings:
        return self.settings.classifier

    @property
    def run(self) -> RunSettings:
        return self.settings.run or RunSettings()

    @property
    def evaluators(self) -> EvaluatorsSettings:
        return self.settings.evaluators or EvaluatorsSettings()


def columns_of(mapping: str | dict[str, str] | None) -> list[str]:
    """The columns that `dataset.expected` or `classifier.output` names."""
    return [] if mapping is None else [mapping] if isinstance(mapping, str) else list(mapping.values())


def load_config(
    source: Source, assignments: Sequence[Assignment], variant: str | None, problems: Problems
) -> Config:
    """Adds mistakes to `problems`, and raises them only when the dataset cannot be checked too."""
    source.override(assignments, variant)
    settings = validate(Settings, source.tree, source, (), problems)
    if "thresholds" in source.tree and not settings.thresholds:
        problems.append(
            f"{source.where('thresholds')}: is empty. Add one, such as `accuracy: 0.8`, or remove it."
        )
    for name, changes in settings.variants.items():
        with problems.gather():
            validate(ClassifierSettings, changes, source, ("variants", name), problems)
    if "base" in settings.variants:
        problems.append(
            f"{source.where('variants', 'base')}: is what a sweep calls the config itself. Rename it."
        )
    _check_provider(settings.classifier, source, problems)

    blocking = Problems()
    _check_dataset(settings, source, blocking)
    classifier = settings.classifier
    if (classifier.labels is None) == (classifier.output_schema is None):
        blocking.append(
            f"{source.where('classifier')}: needs either `labels: [a, b]` or `schema:`, not both."
        )
    schema = _read_schema(classifier.output_schema, "schema", source, blocking)
    input_schema = _read_schema(classifier.input_schema, "input_schema", source, blocking)
    resolved = None if blocking else output.resolve(classifier, schema, source, blocking)
    system = _read_prompt(classifier.system, classifier.system_file, "system", source, problems)
    prompt = _read_prompt(classifier.prompt, classifier.prompt_file, "prompt", source, problems)

    render: Render = jsontext.dumps
    if classifier.provider in HTTP_PROVIDERS:
        with problems.gather(
            source.where("classifier", "prompt_file" if classifier.prompt_file else "prompt")
        ):
            render = compile_prompt(prompt, settings.dataset.input)
        if any(
            re.search(rf"\{{\{{\s*{variable(name)}\s*\}}\}}", system or "") for name in settings.dataset.input
        ):
            problems.append(
                f"{source.where('classifier', 'system')}: is sent as written. Move the input to `prompt`."
            )
    for name in schemas.Shape(input_schema).names if input_schema else ():
        if name not in settings.dataset.input:
            problems.append(
                f"{source.where('classifier', 'input_schema')}: '{name}' is not in dataset.input. Add it."
            )
    if blocking or resolved is None:
        raise UsageError(*dict.fromkeys([*problems, *blocking]))
    return Config(source, settings, variant, resolved, input_schema, system, prompt, render)


def _check_dataset(settings: Settings, source: Source, problems: Problems) -> None:
    dataset = settings.dataset
    if (dataset.path is None) == (dataset.url is None):
        problems.append(f"{source.where('dataset')}: needs either `path` or `url`, not both.")
    if dataset.holdout and dataset.split_column:
        problems.append(f"{source.where('dataset', 'holdout')}: set either this or `split_column`, not both.")
    answers = {
        output.fold(name) for name in (*columns_of(dataset.expected), *columns_of(dataset.also_accept))
    }
    for name in dataset.input:
        if output.fold(name) in answers:
            problems.append(
                f"{source.where('dataset', 'input')}: '{name}' holds the expected answer, "
                "which the classifier must not see. Remove it from the input."
            )


def _check_provider(classifier: ClassifierSettings, source: Source, problems: Problems) -> None:
    def problem(key: str, message: str) -> None:
        problems.append(f"{source.where('classifier', key)}: {message}")

    provider = classifier.provider
    needed = {"anthropic": "model", "openai": "model", "recorded": "output", "python": "function"}.get(
        provider
    )
    if needed and not getattr(classifier, needed):
        problem(needed, f"is missing. The {provider} provider needs it.")
    if "provider" not in classifier.model_fields_set and classifier.model_fields_set & {
        *("model", "base_url", "system", "system_file", "prompt", "prompt_file", "function", "output")
    }:
        problem("provider", "is missing. Choose from: anthropic, openai, local, recorded, python.")
    only = {"examples": (*HTTP_PROVIDERS, "local"), "min_similarity": ("local",), "confidence": ("openai",)}
    for key, providers in only.items():
        if getattr(classifier, key) is not None and provider not in providers:
            problem(key, f"works only with: {', '.join(providers)}. Remove it, or change the provider.")
    for key in ("input_schema", "min_similarity"):
        if getattr(classifier, key) is not None and classifier.reject_label is None:
            problem(key, "rejects inputs, so it needs `reject_label`, such as `reject_label: rejected`.")


def _read_prompt(
    text: str | None, file: str | None, key: str, source: Source, problems: Problems
) -> str | None:
    with problems.gather(source.where("classifier", f"{key}_file")):
        if text is not None and file is not None:
            raise UsageError(f"set either this or `{key}`, not both.")
        if file is not None and not (text := read_text(source.folder / file)).strip():
            raise UsageError("the file is empty. Write the prompt in it.")
    return text


def _read_schema(schema: Any, key: str, source: Source, problems: Problems) -> Schema | None:
    with problems.gather(source.where("classifier", key)):
        if isinstance(schema, str):
            path = source.folder / schema
            text = read_text(path)
            try:
                json = path.suffix.lower() == ".json"
                schema = (
                    jsontext.loads(text) if json else schemas.from_yaml(yamltext.parse(text, shown(path)))
                )
            except ValueError as error:
                raise UsageError(f"{shown(path)}: not valid JSON: {error}.") from None
            if not isinstance(schema, dict):
                raise UsageError(f"{shown(path)}: must hold one JSON Schema object.")
        if schema is not None:
            schemas.check(schema)
            return dict(schema)
    return None
