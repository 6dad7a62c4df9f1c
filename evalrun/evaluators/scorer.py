"""Scores one prediction: rejection first, then its fields, then the user's metrics."""

from collections.abc import Callable
from dataclasses import replace

from evalrun.config.load import Config
from evalrun.core import usercode
from evalrun.core.errors import Problems, Unusable
from evalrun.core.jsontext import as_text
from evalrun.evaluators import fields
from evalrun.evaluators.custom import CustomMetric
from evalrun.evaluators.rules import Rules
from evalrun.records import Example, Failure, FieldScore, Prediction, Score, Task


class Scorer:
    def __init__(
        self,
        config: Config,
        task: Task,
        rules: Rules,
        name: Callable[[str], str],
        problems: Problems,
        *,
        traceback: bool,
    ) -> None:
        """`name` gives the path under which a field is reported."""
        self.task, self.rules, self.name, self.traceback = task, rules, name, traceback
        self.metrics = []
        for index, metric in enumerate(config.settings.metrics):
            with problems.gather(config.source.where("metrics", index, "function")):
                if metric.function:
                    self.metrics.append(
                        CustomMetric(metric.name, usercode.load(metric.function, config.source.folder))
                    )
        # A plain label has few outcomes, and a million rows can share their scores.
        plain = task.label_only and not self.metrics and not config.settings.evaluators
        self._known: dict[tuple[object, ...], Score] | None = {} if plain else None

    async def score(self, example: Example, prediction: Prediction) -> Score:
        if prediction.error:
            return self._all_or_nothing(example, right=False)
        if self._known is not None and prediction.output:
            label = self.task.label_field or ""
            key = (repr(example.expected[label]), repr(prediction.output.get(label)), example.also_accept)
            if key not in self._known:
                self._known[key] = await self._score(example, prediction)
            return self._known[key]
        try:
            return await self._score(example, prediction)
        except Unusable as error:
            return replace(
                self._all_or_nothing(example, right=False), error=Failure.of(error, self.traceback)
            )

    async def _score(self, example: Example, prediction: Prediction) -> Score:
        task, output, expected = self.task, prediction.output or {}, example.expected
        if task.label_field:
            gold, answer = task.gold(example), as_text(output.get(task.label_field))
            if task.reject_label in (gold, answer):
                return self._all_or_nothing(example, right=answer == gold or answer in example.also_accept)
            if answer in example.also_accept:
                expected = {**expected, task.label_field: output[task.label_field]}
        leaves = []
        for name in task.fields:
            leaves += await fields.compare(
                output.get(name), expected.get(name), name, example.input, self.rules
            )
        score = fields.summarise(leaves, self.rules)
        if any(self.name(field.path) != field.path for field in score.fields):
            score = replace(
                score, fields=fields.summarise(list(map(self._renamed, leaves)), self.rules).fields
            )
        if not self.metrics:
            return score
        values = {
            name: value
            for metric in self.metrics
            for name, value in (await metric(example, prediction)).items()
        }
        return replace(score, metrics=values)

    def _renamed(self, leaf: fields.Leaf) -> fields.Leaf:
        if (path := self.name(leaf.path)) == leaf.path:
            return leaf
        return fields.Leaf(path, leaf.score, leaf.difference and f"{leaf.difference} at {leaf.path}")

    def _all_or_nothing(self, example: Example, *, right: bool) -> Score:
        """For an error or a rejection, with no fields to compare. It stays in each field's denominator."""
        task, value = self.task, float(right)
        names = (
            [task.label_field]
            if task.label_field and task.gold(example) == task.reject_label
            else task.fields
        )
        leaves = (leaf for name in names for leaf in fields.unmatched(example.expected.get(name), name, ""))
        scores = tuple(
            FieldScore(path, value, right) for path in dict.fromkeys(self.name(leaf.path) for leaf in leaves)
        )
        metrics = {name: value for metric in task.metrics for name in (metric, f"{metric}.pass_rate")}
        return Score(value, right, scores, metrics or None)
