"""One pace for all the workers that call a server."""

import asyncio
import math
import random
from collections import deque
from time import monotonic


class Pacer:
    """Unlimited until the first 429. Then everyone pauses, resumes just under the rate that was being
    accepted, and speeds up again with each answer."""

    def __init__(self, per_minute: float | None, patience: int) -> None:
        self.cap = per_minute / 60 if per_minute else math.inf
        self.patience = max(1, patience)
        self.rate = math.inf  # calls a second
        self.answered = False  # ever
        self._accepted: deque[float] = deque(maxlen=10_000)  # when recent calls were sent
        self._queue = asyncio.Lock()
        self._next = self._paused_until = 0.0
        self._throttled_at = -math.inf
        self._pauses = self._stalls = 0
        self._progress = self._measure = False

    @property
    def stalled(self) -> bool:
        """Pause after pause has brought no answer, so more waiting is not worth it."""
        return self._stalls > self.patience

    async def turn(self) -> float:
        """Waits until a call may go, and returns that time."""
        if self.cap < math.inf or (self._pauses and not self.stalled):
            async with self._queue:
                while (wait := max(self._next, self._paused_until) - monotonic()) > 0:
                    await asyncio.sleep(wait)
                if self._measure:
                    self._slow_down()
                rate = self.cap if self.stalled else min(self.rate, self.cap)
                # Counted from the slot and not from now, or each late wake-up would lower the rate.
                self._next = max(self._next, monotonic() - 0.005) + 1 / rate
        self._accepted.append(now := monotonic())
        return now

    def _slow_down(self) -> None:
        # Measured after the pause, when the refusals of the calls then in flight have all come back.
        self._measure = False
        window = max(1.0, self._paused_until - self._throttled_at)
        accepted = sum(sent > self._throttled_at - window for sent in self._accepted) / window
        estimate = accepted if self.rate == math.inf else min(self.rate, max(accepted, self.rate / 2))
        self.rate = max(0.92 * estimate, 1 / window)

    def succeeded(self) -> None:
        self.answered = self._progress = True
        self._stalls = 0
        if self._pauses and self.rate < 1e6:
            # The first estimate may be far too low, so grow fast. Later, creep up, faster as time passes.
            calm = monotonic() - self._paused_until
            step = 2 if self._pauses == 1 else 0.2 / self.rate + (calm / 100) ** 2
            self.rate += min(step, self.rate / 2)

    def throttled(self, sent: float, wait: float | None) -> None:
        now = monotonic()
        if sent in self._accepted:
            self._accepted.remove(sent)
        if sent > self._throttled_at:  # otherwise it was in flight when this pause began
            self._stalls = 0 if self._progress else self._stalls + 1
            self._throttled_at, self._progress, self._measure = now, False, True
            self._pauses += 1
            # A server that has answered and names no wait may count by the minute, so outlast one.
            growth = 3 if self.answered and wait is None else 2
            wait = max(wait or 0, min(60, 0.15 * growth ** min(self._stalls, 10)) * random.uniform(1, 1.25))
        if not self.stalled:
            self._paused_until = max(self._paused_until, now + (wait or 0))
