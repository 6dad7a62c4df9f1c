"""When a failed try is worth another, and how long to wait for it."""

import asyncio
import random

from tenacity import AsyncRetrying, RetryCallState

from evalrun.calls.faults import Temporary
from evalrun.calls.pacing import Pacer
from evalrun.calls.traffic import Traffic

FIRST_BACKOFF = 0.25  # seconds; it doubles with each failure
MOST_DOUBLINGS = 5
MOST_TIMEOUTS = 2  # a request that timed out may have been paid for, so it gets one more try at most
DEAD_AFTER = 8  # requests that used up their retries on a server that has never answered


class RetryPolicy:
    """Serves all the requests to one endpoint."""

    def __init__(self, traffic: Traffic, pacer: Pacer) -> None:
        self.traffic = traffic
        self.pacer = pacer
        self.exhausted = 0  # requests that were given up on

    @property
    def server_is_dead(self) -> bool:
        return self.exhausted >= DEAD_AFTER and not self.pacer.answered

    def loop(self, *, repeatable: bool) -> AsyncRetrying:
        """The loop for one request. One that is not `repeatable` is sent again only after a 429."""
        tries = _Tries(self, self.traffic.settings.retries if repeatable else 0)
        return AsyncRetrying(retry=tries.should_retry, wait=tries.wait, sleep=self._sleep, reraise=True)

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self.traffic.retries += 1


class _Tries:
    def __init__(self, policy: RetryPolicy, retries: int) -> None:
        self._policy = policy
        self._retries = retries
        self._failures = 0
        self._timeouts = 0

    def should_retry(self, state: RetryCallState) -> bool:
        error = _error_of(state)
        if error is None:
            return False
        # A throttled request was turned away unprocessed, so it is safe to send again and uses no retry.
        if error.kind == "rate_limit":
            return not self._policy.pacer.stalled
        return self._has_retry_left(error)

    def _has_retry_left(self, error: Temporary) -> bool:
        self._failures += 1
        if error.kind == "timeout":
            self._timeouts += 1
        if self._failures > self._retries or self._timeouts >= MOST_TIMEOUTS or self._policy.server_is_dead:
            self._policy.exhausted += 1
            return False
        return True

    def wait(self, state: RetryCallState) -> float:
        error = _error_of(state)
        if error is None or error.kind == "rate_limit":
            return 0  # the pacer holds every request back
        backoff: float = FIRST_BACKOFF * 2 ** min(self._failures - 1, MOST_DOUBLINGS)
        return max(error.wait or 0, backoff * random.uniform(0.5, 1))


def _error_of(state: RetryCallState) -> Temporary | None:
    """The last try's failure, if waiting may fix it."""
    error = state.outcome.exception() if state.outcome else None
    return error if isinstance(error, Temporary) else None
