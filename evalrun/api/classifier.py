"""`evalrun.load()`, and the `Classifier` that it returns for use in an application."""

import asyncio
import os
import weakref
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

from evalrun.config.load import Config
from evalrun.config.source import ConfigSource
from evalrun.core.errors import CallError, UnusableAnswer, UsageError
from evalrun.core.threads import run_in_thread
from evalrun.engine.live import LiveClassifier
from evalrun.records import Prediction
from evalrun.records.answer import Answer
from evalrun.records.rows import MODEL_ERROR_KINDS


def load(config: str | os.PathLike[str] | Mapping[str, Any], variant: str | None = None) -> "Classifier":
    """Return a config's classifier, for use in an application.

    It sends the same requests as `evalrun run`. It reads no dataset, caches no reply, saves no run and prints
    nothing. The config's files and environment variables are read now, and any few-shot examples are
    embedded now, so load it once, at start-up.

    Args:
        config: The path of a YAML config, or the same settings as a dict. In a dict, paths are relative to
            the working directory, and `function` and `schema` may be the Python objects themselves.
        variant: The name of one of the config's `variants`, to load in place of the base classifier.

    Returns:
        The classifier. Call it with the config's input columns as keyword arguments.

    Raises:
        UsageError: The config is invalid, its API key is missing, or its provider is `recorded`, which cannot
            answer a new input. Its `problems` attribute lists the problems.

    Example:
        ```python
        import evalrun

        classify = evalrun.load("evalrun.yaml")
        answer = classify(text="I was charged twice")
        print(answer.label, answer.confidence, answer.cost)
        ```
    """
    source = ConfigSource.read(config if isinstance(config, Mapping) else Path(config))
    return Classifier(LiveClassifier(source, variant))


class Classifier:
    """A config's classifier, as `evalrun.load()` returns it.

    It may be shared by threads, event loops and forked processes. It keeps its connections open until
    `close()`, or the end of a `with` or `async with` block. A process may also exit without closing it.
    """

    def __init__(self, live: LiveClassifier) -> None:
        self._live = live
        self._has_files = bool(live.config.file_columns)
        weakref.finalize(self, live.close).atexit = False

    def __call__(self, /, *args: Any, **columns: Any) -> Answer:
        """Classify one input, and wait for the answer.

        Args:
            **columns: A value for each column in the config's `dataset.input`, which is `text` by default. A
                conversation is a list of turns. An attachment is a path inside `dataset.files`.

        Returns:
            The answer, with its `label`, `confidence`, `output` and `cost`.

        Raises:
            UsageError: A keyword is missing or unknown, a value cannot be sent, or the classifier is closed.
            CallError: No answer came, even after the retries. Its subclass `UnusableAnswer` means that the
                model refused, was cut off, or did not keep to the schema.

        Example:
            ```python
            answer = classify(text="I was charged twice")
            ```
        """
        self._refuse_positional(args)
        running = self._live.start(self._live.read(columns))
        try:
            prediction = running.result()
        finally:
            running.cancel()  # if Ctrl-C cut the wait short
        return _to_answer(prediction, self._live.config)

    async def aio(self, /, *args: Any, **columns: Any) -> Answer:
        """Classify one input without blocking the event loop. Cancelling the task cancels the call.

        The arguments, result and errors are the same as for calling the classifier.

        Example:
            ```python
            answers = await asyncio.gather(*(classify.aio(text=text) for text in texts))
            ```
        """
        self._refuse_positional(args)
        read = partial(self._live.read, columns)
        example = await asyncio.wrap_future(run_in_thread(read)) if self._has_files else read()
        return _to_answer(await asyncio.wrap_future(self._live.start(example)), self._live.config)

    def _refuse_positional(self, args: tuple[Any, ...]) -> None:
        if args:
            keywords = ", ".join(f"{column}=..." for column in self._live.config.dataset.input)
            raise UsageError(f"input: pass it by keyword, as in classify({keywords}).")

    def close(self) -> None:
        """Wait for the calls in progress, and close the connections. Any later call raises `UsageError`."""
        if closed := self._live.close():
            closed.result()

    async def aclose(self) -> None:
        """Do what `close()` does, without blocking the event loop."""
        if closed := self._live.close():
            await asyncio.wrap_future(closed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<evalrun.Classifier {self._live.config.name}>"


def _to_answer(prediction: Prediction, config: Config) -> Answer:
    """Convert a prediction to its public form, or raise its error as a `CallError`."""
    if failure := prediction.error:
        # The error is built afresh here, so its traceback has no frame that held the API key.
        error = (UnusableAnswer if failure.kind in MODEL_ERROR_KINDS else CallError)(
            failure.kind, failure.message
        )
        if failure.traceback:
            error.add_note(failure.traceback.rstrip())
        raise error
    cut_off = config.classifier.min_confidence
    return Answer(
        config.output.typed_output(prediction),
        label=(prediction.output or {}).get(config.output.label_field or ""),
        confidence=prediction.confidence,
        cost=prediction.total_cost,
        escalated=prediction.first is not None,
        covered=cut_off is None or prediction.is_covered(cut_off),
        rejected=prediction.rejected,
    )
