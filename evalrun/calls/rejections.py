"""Caches the HTTP errors that are about one request, so that a rerun cannot roll them again.

A refusal that we know by its code is cached at once. A rejection that we do not know may be a new kind of
refusal, or a fault of the account. It is cached only once the server has answered a later request, which
rules out the account.
"""

import json
from time import monotonic
from typing import NamedTuple

from evalrun.calls.cache import Cache, CachedReply
from evalrun.calls.faults import Rejection
from evalrun.core.errors import Unusable

# The cache holds an error as an object with one of these keys, whose value is the message.
_REFUSAL = "evalrun_refusal"
_REJECTION = "evalrun_rejection"


class _Unconfirmed(NamedTuple):
    key: str
    error: Unusable
    received: float


class Rejections:
    """The errors that one service has met."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.unconfirmed: list[_Unconfirmed] = []

    def note(self, key: str, error: Unusable) -> None:
        """Takes any failure of a request. Those that are the server's or the network's are passed over."""
        if error.kind == "refusal":
            self._store(key, _REFUSAL, error)
        elif isinstance(error, Rejection) and self._cache.durable:
            self.unconfirmed.append(_Unconfirmed(key, error, monotonic()))

    def confirm(self, answered_request_sent: float) -> None:
        """Caches the rejections that came before a request was sent which the server then answered."""
        while self.unconfirmed and self.unconfirmed[0].received <= answered_request_sent:
            key, error, _ = self.unconfirmed.pop(0)
            self._store(key, _REJECTION, error)

    def _store(self, key: str, kind: str, error: Unusable) -> None:
        self._cache.put(key, json.dumps({kind: error.message}), error.latency)


def cached_error(cached: CachedReply) -> Unusable | None:
    """The error that a cache entry holds, or None if it holds a reply."""
    if not cached.body.startswith((f'{{"{_REFUSAL}"', f'{{"{_REJECTION}"')):
        return None
    try:
        stored = json.loads(cached.body)
    except ValueError:  # in a damaged file
        return None
    if _REFUSAL in stored:
        error = Unusable("refusal", str(stored[_REFUSAL]))
    else:
        error = Rejection("http", str(stored[_REJECTION]))
    error.latency = cached.latency
    return error
