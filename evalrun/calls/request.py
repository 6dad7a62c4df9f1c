"""What is sent to an endpoint."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

MAX_REPLY_BYTES = 10_000_000

Load = Mapping[str, float]  # what a call takes from each of a server's rate limits, such as "tokens"
ONE_REQUEST: Load = {"requests": 1}


class Request(NamedTuple):
    """A POST whose reply is cached."""

    key: str  # in the cache
    body: bytes
    text: str = ""  # the input that the body was made from


class Call(NamedTuple):
    """One HTTP exchange, with its retries."""

    path: str
    content: bytes | None = None  # None for a GET
    content_type: str | None = None  # JSON by default
    repeatable: bool = True  # False where a second try could be paid for twice
    timeout: float | None = None  # `run.timeout` by default
    max_bytes: int = MAX_REPLY_BYTES
    accept: Callable[[str], bool] | None = None  # whether the body of a 2xx reply is an answer
