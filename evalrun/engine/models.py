"""Gives the evaluators their models, so that they need not know the providers."""

from collections.abc import Awaitable, Callable
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from evalrun.calls.caller import Caller
from evalrun.config.kinds import Keys
from evalrun.config.output import Output
from evalrun.providers import embedding, judges
from evalrun.records import Prediction

K = TypeVar("K", bound=Keys)


class EvaluatorModels:
    def __init__(self, caller: Caller, folder: Path) -> None:
        self._caller = caller
        self._folder = folder
        self.has_judge = False
        self._embedders: list[Callable[[], embedding.Embedder]] = []

    def with_model_keys(self, section: type[K]) -> type[K]:
        return judges.with_model_keys(section)

    def chat(self, options: Keys, system: str, output: Output) -> Callable[[str], Awaitable[Prediction]]:
        self.has_judge = True
        return judges.open_model(options, system, output, self._caller)

    def similarity(self, model: str | None) -> Callable[[str, str], float]:
        embedding.require_extra()
        embedder = cache(partial(embedding.load, model, self._folder))
        self._embedders.append(embedder)
        return lambda a, b: embedder().similarity(a, b)

    def load(self) -> None:
        """Fetches the embedding models, which checking a config does not."""
        for embedder in self._embedders:
            embedder()
