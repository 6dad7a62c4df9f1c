"""The spending limit, which holds a call back until its worst case fits."""

import asyncio
import math

from evalrun.stats.basic import at_least

ROUNDING = 1e-9  # the share by which a sum of costs may pass the limit and still fit


class Budget:
    """`--max-cost`, in USD. One serves all the runs of a command."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.spent = 0.0
        self._reserved: list[float] = []
        self._released = asyncio.Event()

    @property
    def left(self) -> float:
        return math.inf if self.limit is None else self.limit * (1 + ROUNDING) - self.spent

    @property
    def overspent(self) -> bool:
        return self.limit is not None and not at_least(self.limit, self.spent)

    def charge(self, cost: float) -> None:
        self.spent += cost

    async def reserve(self, worst: float) -> bool:
        """Waits until this much fits beside the calls in flight. False if it does not fit even alone."""
        while sum(self._reserved) + worst > self.left:
            if not self._reserved:
                return False
            await self._released.wait()
        self._reserved.append(worst)
        return True

    def settle(self, worst: float, cost: float) -> None:
        """Replaces a reservation with what the call cost."""
        self._reserved.remove(worst)
        self.charge(cost)
        self._released.set()
        self._released.clear()
