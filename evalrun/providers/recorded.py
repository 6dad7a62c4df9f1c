"""The `recorded` provider: answers that are already in the dataset."""

from typing import Any

from evalrun.config.kinds import AnswerColumns, Columns, key
from evalrun.config.settings import KeyRules, ProviderOptions
from evalrun.core.errors import Unusable
from evalrun.core.jsontext import digest
from evalrun.providers.provider import FEATURES, Capabilities, Context, Provider
from evalrun.records import Example, Failure, Json, Prediction

REMEMBERED = 10_000  # distinct answers; validating is slow, and most files repeat a few


class RecordedOptions(ProviderOptions):
    output: Columns = key(
        ...,
        "The answers' columns (`recorded`) or paths in the reply (`http`), shaped like `dataset.expected`.",
    )

    key_rules = KeyRules(ignored_elsewhere=("output",), need_a_provider=("output",))

    def answer_columns(self) -> AnswerColumns | None:
        columns: AnswerColumns | None = self.output
        return columns


class Recorded(Provider[RecordedOptions]):
    Options = RecordedOptions
    capabilities = Capabilities(spending="none", takes=FEATURES)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._answers = context.dataset.recorded
        self._known: dict[str, Prediction] = {}

    def identity(self) -> Json:
        rows = zip(self.context.dataset.examples, self._answers, strict=True)
        answers = digest(sorted(f"{example.id} {answer!r}" for example, answer in rows))
        return {"output": self.options.output, "answers": answers}

    def has_confidence(self) -> bool:
        columns = self.options.output
        # A lone column may hold whole objects, each with a confidence.
        return super().has_confidence() or isinstance(columns, str) or self.output.confidence_field in columns

    async def predict(self, example: Example, repeat: int) -> Prediction:
        answer = self._answers[example.row]
        spelling = repr(answer)
        prediction = self._known.get(spelling)
        if prediction is None:
            prediction = self._accept(answer)
            if len(self._known) < REMEMBERED:
                self._known[spelling] = prediction
        return prediction

    def _accept(self, answer: Any) -> Prediction:
        if answer is None or (isinstance(answer, str) and not answer.strip()):
            return Prediction(error=Failure("missing", "the row has no recorded answer"))
        try:
            return self.output.accept(self.output.wrap(answer), loose=True)
        except Unusable as error:
            return Prediction(error=Failure.of(error, traceback=False))


PROVIDER = Recorded
