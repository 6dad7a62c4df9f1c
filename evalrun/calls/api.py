"""What a service must know of an HTTP API."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

from evalrun.calls.request import ONE_REQUEST, Load, Request
from evalrun.core.errors import Unusable
from evalrun.records import Price, Usage

T = TypeVar("T")


class Api(ABC, Generic[T]):
    """Only `read` is needed for one that has no price."""

    name = ""  # for a message about its price
    path = ""  # beneath the endpoint's URL
    path_in_key = True  # of the cache, since a path may name the model
    replies_last = True  # False if it can change unseen, so that no reply is kept beyond the run
    first_call_alone = False  # so that the server can cache what the requests share, or state its limits
    cap = 0  # the most tokens that a request allows its reply, or 0 if it sets no limit
    may_lower_cap = False  # the user did not choose it. Such an API implements `with_cap` and `is_cut_off`.

    @abstractmethod
    def read(self, body: str) -> T | None:
        """None if the body is no answer, as when a 200 holds an error. Such a body is never cached."""

    def is_usable(self, reply: T) -> bool:
        """One that is not is cached all the same, and asked for again only under `--retry-errors`."""
        return True

    def spoiled(self, request: Request, reply: T) -> Unusable | None:
        """What the server did wrong, if the reply is therefore no answer. It is not cached."""
        return None

    def refusal(self, message: str) -> str | None:
        """A body that `read` takes for a refusal, by which one that came as an HTTP error is cached."""
        return None

    def with_cap(self, request: Request, cap: int) -> bytes:
        raise NotImplementedError

    def is_cut_off(self, reply: T) -> bool:
        raise NotImplementedError

    def load(self, request: Request, cap: int) -> Load:
        return ONE_REQUEST

    def notes(self) -> Iterable[str]:
        """For the report, on the requests and on the replies so far."""
        return ()

    def look_up_price(self) -> None:
        """Called before the first call, in case finding the price takes time."""

    @property
    def price(self) -> Price | None:
        return None

    def usage(self, reply: T) -> Usage | None:
        return None

    def usage_without_an_answer(self, body: str) -> Usage | None:
        """For a body that `read` does not take, which may have been billed all the same."""
        return None

    def guess_usage(self, request: Request) -> Usage:
        """What a request is likely to use."""
        return Usage(0, 0)

    def worst_cost(self, request: Request, cap: int, *, batch: bool, tiered: bool) -> float:
        """The most that it could cost. `tiered` is False at a server that names no service tier."""
        return 0.0
