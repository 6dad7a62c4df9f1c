"""The retry policy: which failed tries are repeated, after an exponential backoff with jitter."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from evalrun.calls.context import CallContext
from evalrun.calls.faults import RateLimited, TransientError
from evalrun.calls.rate_limits.rate_limiter import RateLimiter

T = TypeVar("T")
FIRST_BACKOFF = 0.25  # seconds; it doubles with each failure
MAX_DOUBLINGS = 5
MAX_TIMEOUTS = 2  # a request that timed out may have been billed, so it gets one more try at most
# A server that has never answered is taken for dead once this many requests have used up their retries.
DEAD_AFTER = 8
MAX_BRIEF_WAIT = 30  # seconds that `retry_briefly` spends between the tries of one request, in all


def _backoff(error: TransientError, earlier_failures: int) -> float:
    """Return the seconds to wait after a failed try: an exponential backoff, or longer if the server asks."""
    backoff: float = FIRST_BACKOFF * 2 ** min(earlier_failures, MAX_DOUBLINGS)
    return max(error.wait or 0, backoff * random.uniform(0.5, 1))


async def retry_briefly(one_try: Callable[[], Awaitable[T]], retries: int) -> T:
    """Await `one_try` again after each `TransientError`, for a caller who cannot wait out an outage.

    Unlike `RetryPolicy`, it knows nothing of other requests, and a 429 uses a retry like any other failure.
    """
    failures = timeouts = 0
    waited = 0.0
    while True:
        try:
            return await one_try()
        except TransientError as error:
            wait = _backoff(error, failures)
            failures += 1
            timeouts += error.kind == "timeout"
            waited += wait
            if failures > retries or timeouts >= MAX_TIMEOUTS or waited > MAX_BRIEF_WAIT:
                raise
        await asyncio.sleep(wait)


class RetryPolicy:
    """Retries the requests to one endpoint, and stops retrying once the server seems to be dead."""

    def __init__(self, context: CallContext, limiter: RateLimiter) -> None:
        self.limiter = limiter
        self.exhausted_requests = 0
        self._context = context

    @property
    def server_is_dead(self) -> bool:
        """Whether the server seems to be down for good, so that further retries are pointless.

        A server that is known to be reachable is dead once an outage has outlasted `run.patience`. Any other
        is dead once several requests have used up their retries.
        """
        outages = self.limiter.outages
        return outages.is_out_of_patience if outages.is_reachable else self.exhausted_requests >= DEAD_AFTER

    async def run(self, one_try: Callable[[], Awaitable[T]], *, repeatable: bool = True) -> T:
        """Await `one_try` again after each `TransientError`, and raise the last one if no retry is left.

        A request that is not `repeatable` is sent again only after a 429, which shows it was not processed.
        """
        tries = _RequestTries(self, self._context.settings.retries if repeatable else 0)
        while True:
            try:
                return await one_try()
            except TransientError as error:
                wait = tries.wait_after(error)
                if wait is None:
                    raise
            await asyncio.sleep(wait)
            self._context.counts.retries += 1


class _RequestTries:
    """Counts the failed tries of one request."""

    def __init__(self, policy: RetryPolicy, max_retries: int) -> None:
        self._policy = policy
        self._outages = policy.limiter.outages
        self._max_retries = max_retries
        self._failures = 0
        self._retries_used = 0
        self._timeouts = 0
        # If the server's count of answers rises above this, it has answered others while this one failed.
        self._answers_before = self._outages.answers

    def wait_after(self, error: TransientError) -> float | None:
        """Record a failed try, and return the seconds until the next one, or None to give up."""
        if isinstance(error, RateLimited):
            # A 429 uses no retry and needs no wait of its own, since the rate limiter pauses every request.
            return None if self._policy.limiter.has_given_up else 0
        if not self._failures and not error.could_be_the_input:
            self._answers_before = self._outages.answers
        wait = _backoff(error, self._failures)
        self._failures += 1
        if error.kind == "timeout":
            self._timeouts += 1
        self._retries_used += 1
        if self._is_in_an_outage(error):  # then `run.patience` limits the tries, in place of `run.retries`
            self._outages.notify_waiting("is failing", wait)
            if self._retries_used > self._max_retries:
                self._retries_used = 0
        is_exhausted = self._retries_used > self._max_retries or self._timeouts >= MAX_TIMEOUTS
        if is_exhausted or self._policy.server_is_dead:
            self._policy.exhausted_requests += 1
            return None
        return wait

    def _is_in_an_outage(self, error: TransientError) -> bool:
        """Whether this failure is part of an outage that should be waited out.

        A request that keeps failing while others are answered may be at fault itself, so it does not start an
        outage. A failure that may have been billed is never waited out, since each try could cost money.
        """
        outages = self._outages
        if error.may_be_billed or not self._max_retries or not outages.is_reachable:
            return False
        if outages.answers == self._answers_before:
            outages.is_in_outage = True
        return outages.is_in_outage
