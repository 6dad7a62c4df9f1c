"""Which evaluator, weight and pass mark apply at each path."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from evalrun.config.load import Config
from evalrun.config.settings import EvaluatorSettings
from evalrun.config.validate import validate
from evalrun.core import usercode
from evalrun.core.errors import Problems, UsageError, suggest
from evalrun.evaluators import Evaluator, builtin
from evalrun.evaluators.custom import CustomEvaluator
from evalrun.evaluators.judge import Ask, Judge

BUILT_IN: dict[str, Any] = {
    "exact": builtin.Exact,
    "contains": builtin.Contains,
    "regex": builtin.Regex,
    "levenshtein": builtin.Levenshtein,
    "numeric": builtin.Numeric,
    "text_similarity": builtin.TextSimilarity,
    "judge": Judge,
}


@dataclass(frozen=True)
class Rule:
    evaluator: Evaluator
    settings: EvaluatorSettings  # where the evaluator was named
    weight: float = 1
    pass_at: float = 1
    ordered: bool = False


@dataclass(frozen=True)
class Services:
    """What evaluators need from the providers."""

    judge: Callable[[Judge], Ask]
    similarity: Callable[[str | None], Callable[[str, str], float]]


class Rules:
    def __init__(self, config: Config, leaves: set[str], services: Services, problems: Problems) -> None:
        self.config, self.services = config, services
        self._rules = {"": Rule(builtin.Exact(), EvaluatorSettings(type="exact"))}
        if default := config.evaluators.default:
            self._add("", default, ("evaluators", "default"), problems)
        shape = config.output.shape
        for path, settings in sorted(config.evaluators.field_overrides.items()):  # parents first
            keys = ("evaluators", "field_overrides", path)
            if not any(leaf == path or leaf.startswith(f"{path}.") for leaf in leaves):
                if not path or shape.at(path) is None:
                    paths = (name for name, _ in shape.paths())
                    problems.append(
                        f"{config.source.where(*keys)}: the schema has no such path. {suggest(path, paths)}"
                    )
                    continue
                if not any(leaf.split(".")[0] == path.split(".")[0] for leaf in leaves):
                    problems.append(
                        f"{config.source.where(*keys)}: no row has an expected value for it, so it would "
                        "never be scored. Add it to dataset.expected, or remove the override."
                    )
            self._add(path, settings, keys, problems)

    def at(self, path: str) -> Rule:
        while path not in self._rules:
            path = path.rpartition(".")[0]
        return self._rules[path]

    def _add(self, path: str, settings: EvaluatorSettings, keys: tuple[str, ...], problems: Problems) -> None:
        rule = self.at(path)
        with problems.gather():
            if settings.type or settings.custom:
                # A pass mark belongs to its evaluator's scale, so a new evaluator does not inherit one.
                rule = replace(
                    rule, evaluator=self._build(settings, keys, problems), settings=settings, pass_at=1
                )
            elif settings.config:
                merged = rule.settings.model_copy(
                    update={"config": {**rule.settings.config, **settings.config}}
                )
                rule = replace(rule, evaluator=self._build(merged, keys, problems), settings=merged)
        given = {key: getattr(settings, key) for key in ("weight", "pass_at", "ordered")}
        self._rules[path] = replace(rule, **{key: value for key, value in given.items() if value is not None})

    def _build(self, settings: EvaluatorSettings, keys: tuple[str, ...], problems: Problems) -> Evaluator:
        source, faults = self.config.source, Problems()
        options = None
        if not settings.custom:
            options = validate(
                BUILT_IN[settings.type or "exact"], dict(settings.config), source, (*keys, "config"), problems
            )
        with faults.gather(source.where(*keys)):
            if options is None:
                if settings.type:
                    raise UsageError("set either `type` or `class`, not both.")
                return CustomEvaluator(usercode.load(settings.custom, source.folder), settings.config)
            if isinstance(options, Judge):
                return options.using(self.services.judge(options))
            if isinstance(options, builtin.TextSimilarity):
                return options.using(self.services.similarity(options.model))
            evaluator: Evaluator = options
            return evaluator
        raise UsageError(*faults)

    def unusable(self, value: Any, path: str = "") -> Iterator[str]:
        """What is wrong with a row's expected values, for the evaluators that will read them."""
        if isinstance(value, dict):
            for name, item in value.items():
                yield from self.unusable(item, f"{path}.{name}" if path else name)
        elif isinstance(value, list):
            for item in value:
                yield from self.unusable(item, path)
        elif value is not None:
            evaluator = self.at(path).evaluator
            if isinstance(evaluator, builtin.Numeric) and builtin.as_decimal(value) is None:
                yield f"'{path}' is not a number, which its numeric evaluator needs. Fix the row."
            elif isinstance(evaluator, builtin.Regex):
                try:
                    evaluator.compiled(value)
                except re.error as error:
                    yield f"the pattern for '{path}' is not a regular expression ({error.msg}). Fix it."
