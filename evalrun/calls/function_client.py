"""`FunctionClient`, which calls the user's own function in place of a server, with the same cache."""

import json
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from evalrun.calls.api import Api, Bill
from evalrun.calls.api_client import ApiAnswer, ApiClient, NoAnswer
from evalrun.calls.request import Request
from evalrun.core.errors import ExampleError
from evalrun.records.attachments import AttachedFile

T = TypeVar("T")


class CacheScope(NamedTuple):
    """Says which runs may share a function's cached answers: those whose scopes have the same `name`.

    An API's reply depends only on the request, but a function's answer also depends on the files around it.
    """

    name: str
    # Whether the function has so far found the files that it needs, so that its answers are fit to cache.
    is_sound: Callable[[], bool] = lambda: True


class FunctionApi(Api[T]):
    """Describes the user's function as an API, whose reply is the function's result written as text."""

    scope: CacheScope

    @abstractmethod
    async def call(self, request: Request) -> tuple[str, float]:
        """Call the function, and return its reply and latency. Raises `ExampleError` if it gives none."""

    def finish(self) -> None:
        """Do whatever is needed after the run's last call."""


class FunctionCosts:
    """Adds up the costs that the user's function reports for the calls of one run."""

    def __init__(self) -> None:
        self.reported = False  # whether any answer has had a cost
        self._total = 0.0
        self._unknown = 0  # calls that have begun and have reported no cost

    def begin_call(self) -> None:
        """Note a call, whose cost is unknown until `end_call` gives it."""
        self._unknown += 1

    def end_call(self, cost: float) -> None:
        self.reported = True
        self._unknown -= 1
        self._total += cost

    def spent(self) -> float | None:
        """Return the USD that the calls have cost, or None if the cost of any is unknown."""
        return None if self._unknown else self._total


class FunctionClient(ApiClient[T]):
    """Fetches the answers of the user's function, from the cache or else by calling it.

    A function has no retries, rate limits or budget, since evalrun does not see the calls that it makes.
    """

    api: FunctionApi[T]

    def build_request(
        self, body: bytes, repeat: int, text: str = "", files: tuple[AttachedFile, ...] = ()
    ) -> Request:
        """Wrap the function's arguments, `body`, in a `Request`. Its key covers the scope and `files` too."""
        context = json.dumps([self.api.scope.name, [file.sha256 for file in files]]).encode()
        return super().build_request(context + body, repeat, text, files)._replace(body=body)

    async def close(self) -> None:
        self.api.finish()

    async def _call(self, request: Request) -> ApiAnswer[T] | NoAnswer:
        context = self._context
        await self._store.cache.check_before_paying()
        context.calls_in_flight += 1
        try:
            body, latency = await self.api.call(request)
        except ExampleError as error:
            self._store.save_failure(request.key, error)
            return NoAnswer(error)
        finally:
            context.calls_in_flight -= 1
        context.slowest_latency = max(context.slowest_latency, latency)
        if self.api.scope.is_sound():
            return self._to_answer(request, self._store.save_reply(request.key, body, latency))
        context.counts.calls += 1
        reply = self._store.parse(body)
        assert reply is not None
        return ApiAnswer(reply, latency, Bill())
