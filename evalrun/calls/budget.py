"""The spending limit, and the queue that holds calls to it."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from evalrun.core.errors import Halt
from evalrun.stats.basic import at_least

ROUNDING = 1e-9  # the share by which a sum of costs may pass the limit and still fit


class Budget:
    """`--max-cost`, in USD. One serves all the runs of a command."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.spent = 0.0

    def charge(self, cost: float | None) -> None:
        # A reply of unknown cost could have used up any budget.
        self.spent += math.inf if cost is None else cost

    @property
    def overspent(self) -> bool:
        return self.limit is not None and not at_least(self.limit, self.spent)


class Reservations:
    """Holds each of a run's calls back until it and those in flight fit in the budget."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._reserved = 0.0
        self._open = 0
        self._ended = 0
        self._changed = asyncio.Condition()

    @asynccontextmanager
    async def reserve(self, estimate: Callable[[], float | None]) -> AsyncIterator[None]:
        """`estimate` gives None until some reply has shown what a call costs."""
        async with self._changed:
            while not self._has_room(cost := estimate()):
                if not self._open:
                    raise self._exhausted()
                await self._changed.wait()
            self._reserved += cost or 0
            self._open += 1
        try:
            yield
        finally:
            self._reserved -= cost or 0
            self._open -= 1
            self._ended += 1
            async with self._changed:
                self._changed.notify_all()

    def _has_room(self, cost: float | None) -> bool:
        limit = self._budget.limit
        if limit is None:
            return True
        # Calls go one at a time until a cost is known. After that no more are in flight than have ended,
        # in case the first replies were unusually cheap.
        most_open = 1 if cost is None else max(1, self._ended)
        committed = self._budget.spent + self._reserved + (cost or 0)
        return self._open < most_open and committed <= limit * (1 + ROUNDING)

    def _exhausted(self) -> Halt:
        if self._budget.spent == math.inf:
            reason = "a reply gave no token counts, so it cannot be held to"
        else:
            reason = "another call would pass"
        return Halt("max_cost", f"{reason} --max-cost ${self._budget.limit:g}.")
